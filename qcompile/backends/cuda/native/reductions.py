"""Readouts that sum over some wires, and their cotangents. A thread takes one part of one entry's sum."""

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import Pointer, add_to, doubles, native, singles
from qcompile.backends.common.native.records import ARRAY, OFFSETS, SWEEP, TO_COTANGENT, TO_TARGET
from qcompile.backends.cuda.native.access import (
    Thread,
    add,
    add_complex,
    address,
    header,
    in_code,
    offset,
    read,
    scratch,
)
from qcompile.backends.cuda.records import OVERLAPS, REDUCTION
from qcompile.codegen.cuda.calling import HEADER


@native
def _entry_and_part(thread: Thread, record: Pointer, index: int) -> tuple[int, int]:
    if record[REDUCTION.parts_first]:
        return index // record[REDUCTION.parts], index % record[REDUCTION.parts]
    count = in_code(thread, record[REDUCTION.entries])[OFFSETS.size]
    return index % count, index // count


@native
def _complex(start: int, index: int) -> complex:
    return complex(doubles(start, 2 * index)[0], doubles(start, 2 * index)[1])


@native
def _rest(thread: Thread, record: Pointer, part: int) -> range:
    """`max` proves to the compiler that the step is not zero, which would raise."""
    return range(part, in_code(thread, record[REDUCTION.rest])[OFFSETS.size], max(record[REDUCTION.parts], 1))


def reduce(thread: Thread, record: Pointer, backward: int, index: int) -> None:
    """Read a pure state. A fidelity's entries are columns, whose overlaps with the target go to scratch."""
    kind, result, levels = record[REDUCTION.kind], record[REDUCTION.result], record[REDUCTION.levels]
    entry, part = _entry_and_part(thread, record, index)
    state, cotangent, total = address(thread, ARRAY.state), address(thread, ARRAY.cotangent), 0j
    start, overlaps = offset(thread, record[REDUCTION.entries], entry), address(thread, ARRAY.matrices)
    given, target = address(thread, result + TO_COTANGENT), address(thread, result + TO_TARGET)
    partner = record[REDUCTION.partner]
    if kind == records.DENSITY:
        for column in range(levels):
            column_start, total = offset(thread, record[REDUCTION.entries], column), 0j
            for number in _rest(thread, record, part):
                rest = offset(thread, record[REDUCTION.rest], number)
                other = read(thread, state, (column_start + rest) ^ partner)
                if backward:
                    add(thread, cotangent, start + rest, _complex(given, entry * levels + column) * other)
                else:
                    total += read(thread, state, start + rest) * other.conjugate()
            if not backward:
                add_complex(address(thread, result), entry * levels + column, total)
    elif kind == records.PROBABILITIES:
        for number in _rest(thread, record, part):
            position = start + offset(thread, record[REDUCTION.rest], number)
            other = read(thread, state, position ^ partner)
            total += read(thread, state, position) * other.conjugate()
            if backward:
                add(thread, cotangent, position, 2 * doubles(given, entry)[0] * other)
        if not backward:
            add_to(doubles(address(thread, result), entry), total.real)
    elif kind == OVERLAPS:
        for number in _rest(thread, record, part):
            position = start + offset(thread, record[REDUCTION.rest], number)
            total += _complex(target, number).conjugate() * read(thread, state, position)
        add_complex(overlaps, entry, total)
    else:
        other = _complex(overlaps, entry ^ partner)
        if part == 0:
            add_to(doubles(address(thread, result), 0), (_complex(overlaps, entry) * other.conjugate()).real)
        if backward:
            for number in _rest(thread, record, part):
                position = start + offset(thread, record[REDUCTION.rest], number)
                add(thread, cotangent, position, 2 * doubles(given, 0)[0] * other * _complex(target, number))


def zero(thread: Thread, _: Pointer, __: int, index: int) -> None:
    """Empty one number of the readouts' scratch."""
    doubles(address(thread, ARRAY.matrices), index)[0] = 0.0


@native
def _weight(thread: Thread, record: Pointer, row: int) -> float:
    """An observation's one job has its sums first in the scratch, and then its coefficients."""
    start = scratch(thread) + 8 * in_code(thread, record[REDUCTION.sweep])[SWEEP.sum_count]
    return float(singles(start, row)[0] if header(thread)[HEADER.real_bytes] == 4 else doubles(start, row)[0])


def trace(thread: Thread, record: Pointer, backward: int, index: int) -> None:
    """Read a density matrix, as in `backends.cpu.native.traces`."""
    kind, result = record[REDUCTION.kind], record[REDUCTION.result]
    entry, part = _entry_and_part(thread, record, index)
    given, factor, seed = address(thread, result + TO_COTANGENT), 1 + 0j, 0j
    observes = kind == records.PAULI_SUM or kind == records.OBSERVED_MATRIX
    # A Pauli sum has a weight for each entry and one factor. A matrix has it the other way round.
    row = entry if kind == records.PAULI_SUM else 0
    if kind == records.FIDELITY:
        target, levels = address(thread, result + TO_TARGET), record[REDUCTION.levels]
        factor = _complex(target, entry // levels).conjugate() * _complex(target, entry % levels)
        seed = doubles(given, 0)[0] * factor.conjugate() if backward else 0j
    elif observes:
        factor = _complex(header(thread)[HEADER.reals] + 8 * record[REDUCTION.factors], entry - row)
        seed = 0.5 * _weight(thread, record, row) * factor.conjugate() if backward else 0j
    elif backward:
        seed = 0.5 * _complex(given, entry) if kind == records.DENSITY else doubles(given, entry)[0] + 0j
    start, total = offset(thread, record[REDUCTION.entries], entry), 0j
    for number in _rest(thread, record, part):
        position = start + offset(thread, record[REDUCTION.rest], number)
        total += factor * read(thread, address(thread, ARRAY.state), position)
        if backward:
            add(thread, address(thread, ARRAY.cotangent), position, seed)
    if observes:
        add_to(doubles(scratch(thread), row), total.real)
    elif kind == records.FIDELITY:
        add_to(doubles(address(thread, result), 0), total.real)
    elif not backward and kind == records.DENSITY:
        add_complex(address(thread, result), entry, total)
    elif not backward:
        add_to(
            doubles(address(thread, result), entry),
            max(total.real, 0.0) if kind == records.PROBABILITIES else total.real,
        )
