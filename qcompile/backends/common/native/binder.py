"""The binder. Before a sweep it turns the angles into the kernels' coefficients. After the sweep it turns the
kernels' sums into results and cotangents.

Each thread binds its own copy just before the sweep. That needs no barrier, and memory for one sweep only.
A CPU calls the routines of blocks and sums by address, and a GPU by number, so each passes its own
`call_routine`.
"""

import math
from typing import Any

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import (
    Pointer,
    add_to,
    advance,
    count_ones,
    double_array,
    doubles,
    expanded,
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
    NONE,
    SETTING,
    SUM_RECORD,
    SWEEP,
    TERM,
    TERM_LIST,
    TERM_LIST_SIZE,
    TERM_SIZE,
    TO_COTANGENT,
)
from qcompile.backends.common.native.trigonometry import sine_and_cosine, wrapped

SMALLEST_SCALE, SMALLEST_SINGLE_COSINE, SMALLEST_DOUBLE_COSINE = 2.0**-8, 2.0**-25, 2.0**-60
"""The bounds on the deferred scale and on its factors. `RescaleStep` gives their reasons."""


@expanded
def bind_sweep(call_routine: Any, frame: Pointer, sweep: Pointer, tile: int) -> None:
    scale = 1.0  # the deferred scale: the true amplitudes are this much times those in the registers
    binding = integers(frame[SETTING.code], sweep[SWEEP.bindings])
    for number in range(sweep[SWEEP.binding_count]):
        double_array(frame, ARRAY.scales, number)[0] = scale
        kind, record = binding[BINDING.kind], integers(frame[SETTING.code], binding[BINDING.record])
        if kind == records.ROTATION:
            scale *= _fill_rotation(frame, sweep, binding)
        elif kind == records.RESCALE or kind == records.RESCALE_IF_SMALL:
            factor = double_array(frame, ARRAY.staging, binding[BINDING.first_table])
            factor[0] = 1.0
            if kind == records.RESCALE or abs(scale) < SMALLEST_SCALE:
                factor[0], scale = scale, 1.0
        elif kind == records.FACTOR:
            scale *= doubles(frame[SETTING.reals], record[0])[0]
        elif kind == records.MATRIX or kind == records.DIAGONAL:
            if record[MATRIX_RECORD.routine]:
                inverts = sweep[SWEEP.is_backward] and not record[MATRIX_RECORD.is_replayed]
                action = records.BUILD_INVERSE if inverts else records.BUILD
                call_routine(record[MATRIX_RECORD.routine], frame, binding, action)
            _fill_matrix(frame, binding)
        elif kind == records.SUM:
            call_routine(record[SUM_RECORD.routine], frame, binding, records.BUILD)
        elif kind != records.WEIGHTS or sweep[SWEEP.seeds]:  # a sweep that only measures needs no weights
            _fill_table(frame, sweep, binding, tile)
        binding = advance(binding, BINDING_SIZE)
    if frame[SETTING.real_bytes] == 4:  # in double precision, `coefficients` is `staging`
        coefficients, staging = (
            single_array(frame, ARRAY.coefficients, 0),
            double_array(frame, ARRAY.staging, 0),
        )
        for index in range(sweep[SWEEP.coefficient_count]):
            coefficients[index] = staging[index]


@expanded
def _fill_rotation(frame: Pointer, sweep: Pointer, binding: Pointer) -> float:
    """A single rotation runs as ψ + tan·Kψ. Return the cosine that this leaves out."""
    term = integers(frame[SETTING.code], binding[BINDING.record] + TERM_LIST_SIZE)
    half = -0.5 if sweep[SWEEP.is_backward] else 0.5
    angle = half * term[TERM.sign] * double_array(frame, ARRAY.nodes, term[TERM.node])[0]
    sine, cosine = sine_and_cosine(wrapped(angle))
    smallest = SMALLEST_SINGLE_COSINE if frame[SETTING.real_bytes] == 4 else SMALLEST_DOUBLE_COSINE
    cosine = math.copysign(max(abs(cosine), smallest), cosine)
    tangent, signs = sine / cosine, doubles(frame[SETTING.reals], term[TERM.lanes])
    table, width = double_array(frame, ARRAY.staging, binding[BINDING.first_table]), binding[BINDING.width]
    for row in range(binding[BINDING.rows]):
        for lane in range(width):
            table[row * width + lane] = tangent * signs[lane]
        tangent = -tangent
    return cosine


@expanded
def _fill_table(frame: Pointer, sweep: Pointer, binding: Pointer, tile: int) -> None:
    """Sum the terms' weights, each with its sign, in every row and lane. Rotations take sines and cosines."""
    rows, width = binding[BINDING.rows], binding[BINDING.width]
    kind, half = binding[BINDING.kind], -0.5 if sweep[SWEEP.is_backward] else 0.5
    table = double_array(frame, ARRAY.staging, binding[BINDING.first_table])
    for index in range(rows * width):
        table[index] = 0.0
    terms = integers(frame[SETTING.code], binding[BINDING.record])
    for number in range(terms[TERM_LIST.length]):
        term = advance(terms, TERM_LIST_SIZE + number * TERM_SIZE)
        value = _sign(term, tile) * double_array(frame, ARRAY.nodes, term[TERM.node])[0]
        if kind == records.ROTATIONS:
            value = wrapped(half * value)
        elif kind == records.TANGENT:
            value *= half
        elif sweep[SWEEP.seed_factor]:
            cotangent = double_array(frame, sweep[SWEEP.result] + TO_COTANGENT, term[TERM.output])[0]
            value *= sweep[SWEEP.seed_factor] * cotangent
        signs = doubles(frame[SETTING.reals], term[TERM.lanes])
        for lane in range(width):
            table[term[TERM.row] * width + lane] += value * signs[lane]
    _walsh_transform(table, rows, width)
    second = double_array(frame, ARRAY.staging, binding[BINDING.second_table])
    if kind == records.ROTATIONS:
        for index in range(rows * width):
            second[index], table[index] = sine_and_cosine(table[index])
    elif kind == records.TANGENT:  # ψ changes where the tangent wires are all 1, and λ where they are all 0
        lanes = terms[TERM_LIST.tangent_lanes]
        for index in range(rows * width):
            second[index] = table[index] if index & lanes == 0 else 0.0
            table[index] = table[index] if index & lanes == lanes else 0.0


@native
def _fill_matrix(frame: Pointer, binding: Pointer) -> None:
    """Lay out a matrix or a diagonal by register and lane."""
    record = integers(frame[SETTING.code], binding[BINDING.record])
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
                    matrix_row = offsets[row] + lanes[lane]
                    index = 2 * (matrix_row * size + offsets[column] + lanes[lane ^ shifts[shift]])
                    table[lane], table[width + lane] = entries[index], entries[index + 1]
                table = advance(table, 2 * width)


@expanded
def collect_sweep(call_routine: Any, frame: Pointer, sweep: Pointer, tile: int) -> None:
    """Add the sums of observables to the result, and fill `node_cotangents` from all the sums."""
    for number in range(sweep[SWEEP.node_count]):
        double_array(frame, ARRAY.node_cotangents, number)[0] = 0.0
    for number in range(sweep[SWEEP.binding_count]):
        binding = integers(frame[SETTING.code], sweep[SWEEP.bindings] + number * BINDING_SIZE)
        if binding[BINDING.sums] == NONE:
            continue
        record = integers(frame[SETTING.code], binding[BINDING.record])
        scale = double_array(frame, ARRAY.scales, number)[0]  # a sum of products of ψ and λ has it twice
        if binding[BINDING.kind] == records.MATRIX:
            double_array(frame, ARRAY.matrices, 0)[0] = scale * scale
            call_routine(record[MATRIX_RECORD.routine], frame, binding, records.DIFFERENTIATE)
        elif binding[BINDING.kind] == records.SUM:
            call_routine(record[SUM_RECORD.routine], frame, binding, records.DIFFERENTIATE)
        else:
            _collect_terms(frame, sweep, binding, tile, scale)


@expanded
def _collect_terms(frame: Pointer, sweep: Pointer, binding: Pointer, tile: int, scale: float) -> None:
    nodes, cotangents = double_array(frame, ARRAY.nodes, 0), double_array(frame, ARRAY.node_cotangents, 0)
    sums = double_array(frame, ARRAY.sums, binding[BINDING.sums])
    rows, width, lanes = binding[BINDING.rows], binding[BINDING.width], frame[SETTING.width]
    by_term = sweep[SWEEP.sums_by_term]
    if width < lanes:  # every lane has the same signs, so the lanes are added up first
        ones = doubles(frame[SETTING.reals], 0)
        for row in range(rows):
            sums[row] = _dot(advance(sums, row * lanes), ones, lanes)
    terms = integers(frame[SETTING.code], binding[BINDING.record])
    tangent_lanes = terms[TERM_LIST.tangent_lanes]
    if tangent_lanes:
        for index in range(rows * width):
            sums[index] = sums[index] if index & tangent_lanes == tangent_lanes else 0.0
    if not by_term:
        _walsh_transform(sums, rows, width)  # row r now has the sum for the word whose signs are r
    for number in range(terms[TERM_LIST.length]):
        term = advance(terms, TERM_LIST_SIZE + number * TERM_SIZE)
        node, signs = term[TERM.node], doubles(frame[SETTING.reals], term[TERM.lanes])
        row = number if by_term else term[TERM.row]
        value = _sign(term, tile) * _dot(advance(sums, row * width), signs, width)
        if binding[BINDING.kind] != records.WEIGHTS:
            cotangents[node] += 0.5 * scale * scale * value
            continue
        value *= terms[TERM_LIST.multiplicity]
        if by_term:
            sums[number] = nodes[node] * value
        else:
            add_to(double_array(frame, sweep[SWEEP.result], term[TERM.output]), nodes[node] * value)
        if sweep[SWEEP.seed_factor]:
            cotangent = double_array(frame, sweep[SWEEP.result] + TO_COTANGENT, term[TERM.output])[0]
            cotangents[node] += 0.5 * sweep[SWEEP.seed_factor] * cotangent * value


@inlined
def _sign(term: Pointer, tile: int) -> int:
    return int(term[TERM.sign] * (1 - 2 * (count_ones(term[TERM.tiles] & tile) & 1)))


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


@summing
def _dot(left: Pointer, right: Pointer, length: int) -> float:
    total = 0.0
    for index in range(length):
        total += left[index] * right[index]
    return total
