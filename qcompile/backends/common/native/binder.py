"""Turn a sweep's angles into its kernels' coefficients, and its accumulators into results and cotangents.

Each thread binds its own copy just before the sweep. That needs no barrier, and memory for one sweep only.
"""

import math

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import (
    Pointer,
    add_to,
    advance,
    call,
    count_ones,
    double_array,
    doubles,
    inlined,
    integers,
    native,
    single_array,
    summing,
)
from qcompile.backends.common.native.records import (
    ARRAY,
    BINDING,
    BINDING_SIZE,
    MATRIX_RECORD,
    SETTING,
    SWEEP,
    TERM,
    TERM_SIZE,
)
from qcompile.backends.common.native.trigonometry import sine_and_cosine, wrapped
from qcompile.codegen.shapes import SMALLEST_DOUBLE_COSINE, SMALLEST_SCALE, SMALLEST_SINGLE_COSINE


@native
def _walsh_transform(table: Pointer, rows: int, width: int) -> None:
    """Replace row r by the sum over rows s of (-1)^(r·s) times row s."""
    half = width
    while half < rows * width:
        start = 0
        while start < rows * width:
            low, high = advance(table, start), advance(table, start + half)
            for index in range(half):
                low[index], high[index] = low[index] + high[index], low[index] - high[index]
            start += 2 * half
        half *= 2


@inlined
def _sign(term: Pointer, tile: int) -> int:
    return int(term[TERM.sign] * (1 - 2 * (count_ones(term[TERM.tiles] & tile) & 1)))


def bind(frame: Pointer, sweep: Pointer, tile: int) -> None:
    nodes, staging = double_array(frame, ARRAY.nodes, 0), double_array(frame, ARRAY.staging, 0)
    smallest_cosine = SMALLEST_SINGLE_COSINE if frame[SETTING.real_bytes] == 4 else SMALLEST_DOUBLE_COSINE
    half = -0.5 if sweep[SWEEP.undo] else 0.5
    scale = 1.0  # the true amplitudes are this much times those in the registers
    binding = integers(frame[SETTING.code], sweep[SWEEP.bindings])
    for number in range(sweep[SWEEP.binding_count]):
        double_array(frame, ARRAY.scales, number)[0] = scale
        kind, rows, width = binding[BINDING.kind], binding[BINDING.rows], binding[BINDING.width]
        table = advance(staging, binding[BINDING.first_table])
        term = integers(frame[SETTING.code], binding[BINDING.detail])
        if kind == records.TANGENTS:
            sine, cosine = sine_and_cosine(wrapped(half * term[TERM.sign] * nodes[term[TERM.node]]))
            cosine = math.copysign(max(abs(cosine), smallest_cosine), cosine)
            scale *= cosine
            tangent, signs = sine / cosine, doubles(frame[SETTING.reals], term[TERM.lanes])
            for row in range(rows):
                for lane in range(width):
                    table[row * width + lane] = tangent * signs[lane]
                tangent = -tangent
        elif kind == records.RESCALE:
            table[0] = 1.0
            if binding[BINDING.option] or abs(scale) < SMALLEST_SCALE:
                table[0], scale = scale, 1.0
        elif kind == records.FACTOR:
            scale *= doubles(frame[SETTING.reals], binding[BINDING.detail])[0]
        elif kind == records.MATRIX or kind == records.DIAGONAL:
            if term[MATRIX_RECORD.routine]:
                call(
                    term[MATRIX_RECORD.routine], (frame, binding, sweep[SWEEP.undo] ^ binding[BINDING.option])
                )
            _gather(frame, binding)
        elif kind == records.SUM:
            call(term[0], (frame, binding, 0))
        elif kind == records.ROTATIONS or sweep[SWEEP.seeds]:
            for index in range(rows * width):
                table[index] = 0.0
            for _ in range(binding[BINDING.length]):
                value = _sign(term, tile) * nodes[term[TERM.node]]
                if kind == records.ROTATIONS:
                    value = wrapped(half * value)
                elif sweep[SWEEP.share]:  # 2 for an expectation value, since d⟨ψ|H|ψ⟩ = Re⟨2Hψ|dψ⟩
                    value *= (
                        sweep[SWEEP.share]
                        * double_array(frame, sweep[SWEEP.result] + 1, term[TERM.output])[0]
                    )
                signs = doubles(frame[SETTING.reals], term[TERM.lanes])
                for lane in range(width):
                    table[term[TERM.row] * width + lane] += value * signs[lane]
                term = advance(term, TERM_SIZE)
            _walsh_transform(table, rows, width)
            if kind == records.ROTATIONS:
                sines = advance(staging, binding[BINDING.second_table])
                for index in range(rows * width):
                    sines[index], table[index] = sine_and_cosine(table[index])
        binding = advance(binding, BINDING_SIZE)
    if frame[SETTING.real_bytes] == 4:  # in double precision, `coefficients` is `staging`
        coefficients = single_array(frame, ARRAY.coefficients, 0)
        for index in range(sweep[SWEEP.coefficient_count]):
            coefficients[index] = staging[index]


@native
def _gather(frame: Pointer, binding: Pointer) -> None:
    """Lay out a matrix or a diagonal by register and lane."""
    record = integers(frame[SETTING.code], binding[BINDING.detail])
    entries = doubles(frame[SETTING.reals], record[MATRIX_RECORD.matrix])
    if record[MATRIX_RECORD.routine]:
        entries = double_array(frame, ARRAY.matrices, 0)
    offsets = integers(frame[SETTING.code], record[MATRIX_RECORD.row_offsets])
    lanes = integers(frame[SETTING.code], record[MATRIX_RECORD.lane_offsets])
    shifts = integers(frame[SETTING.code], record[MATRIX_RECORD.shifts])
    rows, width, size = binding[BINDING.rows], binding[BINDING.width], record[MATRIX_RECORD.size]
    table = double_array(frame, ARRAY.staging, binding[BINDING.first_table])
    sines = double_array(frame, ARRAY.staging, binding[BINDING.second_table])
    for row in range(rows):
        if binding[BINDING.kind] == records.DIAGONAL:  # the kernel multiplies by cosine - i·sine
            for lane in range(width):
                index = 2 * (offsets[row] + lanes[lane])
                table[row * width + lane], sines[row * width + lane] = entries[index], -entries[index + 1]
            continue
        for column in range(rows):
            for shift in range(record[MATRIX_RECORD.shift_count]):
                for lane in range(width):
                    index = 2 * (
                        (offsets[row] + lanes[lane]) * size + offsets[column] + lanes[lane ^ shifts[shift]]
                    )
                    table[lane], table[width + lane] = entries[index], entries[index + 1]
                table = advance(table, 2 * width)


@summing
def _dot(left: Pointer, right: Pointer, length: int) -> float:
    total = 0.0
    for index in range(length):
        total += left[index] * right[index]
    return total


@inlined
def _sum_words(frame: Pointer, binding: Pointer, sums: Pointer) -> None:
    """Leave in each row of the sums what the word of that row number adds up to, lane by lane."""
    rows, width = binding[BINDING.rows], frame[SETTING.width]
    if binding[BINDING.width] < width:
        ones = doubles(frame[SETTING.reals], 0)
        for row in range(rows):
            sums[row] = _dot(advance(sums, row * width), ones, width)
    _walsh_transform(sums, rows, binding[BINDING.width])


def collect(frame: Pointer, sweep: Pointer, tile: int) -> None:
    nodes, cotangents = double_array(frame, ARRAY.nodes, 0), double_array(frame, ARRAY.node_cotangents, 0)
    for number in range(sweep[SWEEP.node_count]):
        cotangents[number] = 0.0
    for number in range(sweep[SWEEP.binding_count]):
        binding = integers(frame[SETTING.code], sweep[SWEEP.bindings] + number * BINDING_SIZE)
        if binding[BINDING.sums] < 0:
            continue
        sums = double_array(frame, ARRAY.sums, binding[BINDING.sums])
        scale = double_array(frame, ARRAY.scales, number)[0]
        width, detail = binding[BINDING.width], integers(frame[SETTING.code], binding[BINDING.detail])
        if binding[BINDING.kind] == records.MATRIX:
            double_array(frame, ARRAY.matrices, 0)[0] = scale * scale
            call(detail[MATRIX_RECORD.routine], (frame, binding, records.DIFFERENTIATE))
            continue
        if binding[BINDING.kind] == records.SUM:
            call(detail[0], (frame, binding, records.DIFFERENTIATE))
            continue
        _sum_words(frame, binding, sums)
        for index in range(binding[BINDING.length]):
            term = advance(detail, index * TERM_SIZE)
            signs = doubles(frame[SETTING.reals], term[TERM.lanes])
            value = _sign(term, tile) * _dot(advance(sums, term[TERM.row] * width), signs, width)
            node = term[TERM.node]
            if binding[BINDING.kind] != records.WEIGHTS:
                cotangents[node] += 0.5 * scale * scale * value
                continue
            value *= binding[BINDING.option]
            add_to(double_array(frame, sweep[SWEEP.result], term[TERM.output]), nodes[node] * value)
            if sweep[SWEEP.share]:
                cotangent = double_array(frame, sweep[SWEEP.result] + 1, term[TERM.output])[0]
                cotangents[node] += 0.5 * sweep[SWEEP.share] * cotangent * value
