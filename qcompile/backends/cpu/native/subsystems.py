"""The state as a matrix, whose rows are the levels of the kept wires, and the readout of a fidelity."""

import numpy as np

from qcompile.backends.common.native.primitives import (
    Pointer,
    advance,
    complex_array,
    double_array,
    inlined,
    integers,
    native,
    single_array,
)
from qcompile.backends.common.native.records import (
    ARRAY,
    FIDELITY_RECORD,
    FRAME,
    OFFSETS,
    SETTING,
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
def add_at_position(frame: Pointer, position: int, real: float, imaginary: float) -> None:
    """Add to the cotangent's amplitude whose real part lies at this position."""
    width = frame[SETTING.width]
    if frame[SETTING.real_bytes] == 4:
        single = single_array(frame, ARRAY.cotangent, position)
        single[0] += real
        single[width] += imaginary
    else:
        double = double_array(frame, ARRAY.cotangent, position)
        double[0] += real
        double[width] += imaginary


@inlined
def add_to_cotangent(frame: Pointer, amplitude: int, value: complex) -> None:
    add_at_position(frame, real_position(amplitude, frame[SETTING.width]), value.real, value.imag)


@native
def list_positions(
    frame: Pointer, table: Pointer, first: int, count: int, partner: int, out: Pointer
) -> None:
    """The real positions of some consecutive entries of a table of offsets, or of their partners.

    No two wires share a bit of a lane's number, so a row's position and a column's can be added.
    """
    code, width, low_size = frame[SETTING.code], frame[SETTING.width], table[OFFSETS.low_size]
    highs, lows = integers(code, table[OFFSETS.high]), integers(code, table[OFFSETS.low])
    high, low = first // low_size, first % low_size
    for index in range(count):
        out[index] = real_position((highs[high] + lows[low]) ^ partner, width)
        low += 1
        if low == low_size:
            high, low = high + 1, 0


@inlined
def _visit_column(frame: Pointer, record: Pointer, start: int, factor: complex) -> complex:
    """The target's overlap with a column. Or, given a factor, add that multiple of it to the cotangent."""
    code, target = frame[SETTING.code], complex_array(frame, record[FIDELITY_RECORD.result] + TO_TARGET, 0)
    rows, entries = (
        integers(code, record[FIDELITY_RECORD.rows]),
        integers(code, record[FIDELITY_RECORD.entries]),
    )
    row_lows, entry_lows = integers(code, rows[OFFSETS.low]), integers(code, entries[OFFSETS.low])
    total = 0j
    for high in range(record[FIDELITY_RECORD.high_size]):
        first = start + integers(code, rows[OFFSETS.high])[high]
        part = advance(target, integers(code, entries[OFFSETS.high])[high])
        for low in range(rows[OFFSETS.low_size]):
            if factor != 0:
                add_to_cotangent(frame, first + row_lows[low], factor * part[entry_lows[low]])
            else:
                total += part[entry_lows[low]].conjugate() * read_amplitude(frame, first + row_lows[low])
    return total


def fidelity(frame: Pointer, record: Pointer, backward: int) -> None:
    """Sum the squared overlaps of the target with each column."""
    code, result, partner = (
        frame[SETTING.code],
        record[FIDELITY_RECORD.result],
        record[FIDELITY_RECORD.partner],
    )
    columns = integers(code, record[FIDELITY_RECORD.columns])
    highs, lows = integers(code, columns[OFFSETS.high]), integers(code, columns[OFFSETS.low])
    member, team, count = frame[FRAME.member], frame[FRAME.team], columns[OFFSETS.size]
    first, low_size = count * member // team, columns[OFFSETS.low_size]
    total, high, low = 0.0, first // low_size, first % low_size
    for _ in range(first, count * (member + 1) // team):
        start = highs[high] + lows[low]
        overlap = other = _visit_column(frame, record, start, 0j)
        if partner:
            other = _visit_column(frame, record, start ^ partner, 0j)
        total += overlap.real * other.real + overlap.imag * other.imag
        if backward:
            _visit_column(frame, record, start, 2 * double_array(frame, result + TO_COTANGENT, 0)[0] * other)
        low += 1
        if low == low_size:
            high, low = high + 1, 0
    double_array(frame, result, 0)[0] = total
