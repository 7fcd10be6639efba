"""Readouts that see the state as a matrix, whose rows are the levels of the kept wires."""

import numpy as np

from qcompile.backends.common.native.primitives import (
    Pointer,
    advance,
    atomic_load,
    complex_array,
    double_array,
    inlined,
    integer_array,
    integers,
    native,
    single_array,
    summing,
)
from qcompile.backends.common.native.records import (
    ARRAY,
    COLUMNS_AT_ONCE,
    FRAME,
    OFFSETS,
    RUNNING,
    SETTING,
    STATUS,
    SUBSYSTEM,
    TO_COTANGENT,
    TO_TARGET,
)
from qcompile.backends.cpu.native.views import real_position


@inlined
def offset_of(frame: Pointer, table: Pointer, index: int) -> int:
    high, low = divmod(index, table[OFFSETS.low_size])
    code = frame[SETTING.code]
    return int(integers(code, table[OFFSETS.high])[high] + integers(code, table[OFFSETS.low])[low])


@inlined
def read_amplitude(frame: Pointer, amplitude: int) -> complex:
    width = frame[SETTING.width]
    if frame[SETTING.real_bytes] == 4:
        single = single_array(frame, ARRAY.state, real_position(amplitude, width))
        return complex(np.float64(single[0]), np.float64(single[width]))
    double = double_array(frame, ARRAY.state, real_position(amplitude, width))
    return complex(double[0], double[width])


@inlined
def add_to_cotangent(frame: Pointer, amplitude: int, value: complex) -> None:
    width = frame[SETTING.width]
    if frame[SETTING.real_bytes] == 4:
        single = single_array(frame, ARRAY.cotangent, real_position(amplitude, width))
        single[0] += value.real
        single[width] += value.imag
    else:
        double = double_array(frame, ARRAY.cotangent, real_position(amplitude, width))
        double[0] += value.real
        double[width] += value.imag


@native
def _overlap(frame: Pointer, target: Pointer, rows: Pointer, start: int) -> complex:
    total = 0j
    for row in range(rows[OFFSETS.size]):
        total += target[row].conjugate() * read_amplitude(frame, start + offset_of(frame, rows, row))
    return total


def fidelity(frame: Pointer, record: Pointer, backward: int) -> None:
    """Sum the squared overlaps of the target with each column."""
    rows = integers(frame[SETTING.code], record[SUBSYSTEM.rows])
    columns = integers(frame[SETTING.code], record[SUBSYSTEM.columns])
    result, count = record[SUBSYSTEM.result], columns[OFFSETS.size]
    member, team = frame[FRAME.member], frame[FRAME.team]
    target = complex_array(frame, result + TO_TARGET, 0)
    total = 0.0
    for column in range(count * member // team, count * (member + 1) // team):
        start = offset_of(frame, columns, column)
        overlap = other = _overlap(frame, target, rows, start)
        if record[SUBSYSTEM.partner]:
            other = _overlap(frame, target, rows, start ^ record[SUBSYSTEM.partner])
        total += overlap.real * other.real + overlap.imag * other.imag
        if backward:
            other *= 2 * double_array(frame, result + TO_COTANGENT, 0)[0]
            for row in range(rows[OFFSETS.size]):
                add_to_cotangent(frame, start + offset_of(frame, rows, row), other * target[row])
    double_array(frame, result, 0)[0] = total


@native
def _gather(
    frame: Pointer, rows: Pointer, columns: Pointer, first: int, partner: int, panel: Pointer
) -> None:
    """Copy a few columns into a panel: for each row, the real parts and then the imaginary parts."""
    for column in range(COLUMNS_AT_ONCE):
        exists = first + column < columns[OFFSETS.size]
        start = offset_of(frame, columns, first + column) ^ partner if exists else 0
        for row in range(rows[OFFSETS.size]):
            value = read_amplitude(frame, start + offset_of(frame, rows, row)) if exists else 0j
            entry = advance(panel, 2 * COLUMNS_AT_ONCE * row + column)
            entry[0], entry[COLUMNS_AT_ONCE] = value.real, value.imag


@summing
def _row_product(left: Pointer, right: Pointer) -> complex:
    real = imag = 0.0
    for column in range(COLUMNS_AT_ONCE):
        other = column + COLUMNS_AT_ONCE
        real += left[column] * right[column] + left[other] * right[other]
        imag += left[other] * right[column] - left[column] * right[other]
    return complex(real, imag)


def density(frame: Pointer, record: Pointer, backward: int) -> None:
    """Multiply the matrix by its adjoint. Backward, the input is the cotangent plus its own adjoint."""
    rows = integers(frame[SETTING.code], record[SUBSYSTEM.rows])
    columns = integers(frame[SETTING.code], record[SUBSYSTEM.columns])
    size, member, team = rows[OFFSETS.size], frame[FRAME.member], frame[FRAME.team]
    matrix = complex_array(frame, record[SUBSYSTEM.result] + (TO_COTANGENT if backward else 0), 0)
    panel, stride = double_array(frame, ARRAY.sums, 0), 2 * COLUMNS_AT_ONCE
    partner = record[SUBSYSTEM.partner]
    partners = advance(panel, stride * size if partner else 0)
    for first in range(0, columns[OFFSETS.size], COLUMNS_AT_ONCE):
        # Alone among the readouts, this takes far longer than a pass over the state.
        if atomic_load(integer_array(frame, ARRAY.signals, STATUS)) != RUNNING:
            return
        _gather(frame, rows, columns, first, partner, partners)
        if partner:
            _gather(frame, rows, columns, first, 0, panel)
        for row in range(size * member // team, size * (member + 1) // team):
            if not backward:
                for other in range(size):
                    matrix[row * size + other] += _row_product(
                        advance(panel, stride * row), advance(partners, stride * other)
                    )
                continue
            for column in range(min(COLUMNS_AT_ONCE, columns[OFFSETS.size] - first)):
                total = 0j
                for other in range(size):
                    entry = advance(partners, stride * other + column)
                    total += matrix[row * size + other] * complex(entry[0], entry[COLUMNS_AT_ONCE])
                add_to_cotangent(
                    frame, offset_of(frame, columns, first + column) + offset_of(frame, rows, row), total
                )
