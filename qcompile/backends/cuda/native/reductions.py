"""Readouts that sum over some wires, and their cotangents. A thread takes one part of one entry's sum."""

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import Pointer, doubles, native, singles
from qcompile.backends.common.native.records import ARRAY, OFFSETS, SWEEP
from qcompile.backends.cuda.native.places import (
    Place,
    add,
    add_complex,
    add_together,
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
def _entry_and_part(place: Place, record: Pointer, index: int) -> tuple[int, int]:
    if record[REDUCTION.parts_first]:
        return index // record[REDUCTION.parts], index % record[REDUCTION.parts]
    count = in_code(place, record[REDUCTION.entries])[OFFSETS.size]
    return index % count, index // count


@native
def _complex(start: int, index: int) -> complex:
    return complex(doubles(start, 2 * index)[0], doubles(start, 2 * index)[1])


@native
def _rest(place: Place, record: Pointer, part: int) -> range:
    """`max` proves to the compiler that the step is not zero, which would raise."""
    return range(part, in_code(place, record[REDUCTION.rest])[OFFSETS.size], max(record[REDUCTION.parts], 1))


def reduce(place: Place, record: Pointer, backward: int, index: int) -> None:
    """Of a pure state. A fidelity's entries are columns, whose overlaps with the target are scratch."""
    kind, result, levels = record[REDUCTION.kind], record[REDUCTION.result], record[REDUCTION.levels]
    entry, part = _entry_and_part(place, record, index)
    state, cotangent, total = address(place, ARRAY.state), address(place, ARRAY.cotangent), 0j
    start, overlaps = offset(place, record[REDUCTION.entries], entry), address(place, ARRAY.matrices)
    given, target = address(place, result + 1), address(place, result + 2)
    if kind == records.DENSITY:
        for column in range(levels):
            other, total = offset(place, record[REDUCTION.entries], column), 0j
            for number in _rest(place, record, part):
                rest = offset(place, record[REDUCTION.rest], number)
                if backward:
                    weight = _complex(given, entry * levels + column)
                    add(place, cotangent, start + rest, weight * read(place, state, other + rest))
                else:
                    total += read(place, state, start + rest) * read(place, state, other + rest).conjugate()
            if not backward:
                add_complex(address(place, result), entry * levels + column, total)
    elif kind == records.PROBABILITIES:
        for number in _rest(place, record, part):
            position = start + offset(place, record[REDUCTION.rest], number)
            value = read(place, state, position)
            total += value * value.conjugate()
            if backward:
                add(place, cotangent, position, 2 * doubles(given, entry)[0] * value)
        if not backward:
            add_together(doubles(address(place, result), entry), total.real)
    elif kind == OVERLAPS:
        for number in _rest(place, record, part):
            position = start + offset(place, record[REDUCTION.rest], number)
            total += _complex(target, number).conjugate() * read(place, state, position)
        add_complex(overlaps, entry, total)
    else:
        total = _complex(overlaps, entry)
        if part == 0:
            add_together(doubles(address(place, result), 0), (total * total.conjugate()).real)
        if backward:
            for number in _rest(place, record, part):
                position = start + offset(place, record[REDUCTION.rest], number)
                add(place, cotangent, position, 2 * doubles(given, 0)[0] * total * _complex(target, number))


def zero(place: Place, _: Pointer, __: int, index: int) -> None:
    """Empty one number of the readouts' scratch."""
    doubles(address(place, ARRAY.matrices), index)[0] = 0.0


@native
def _weight(place: Place, record: Pointer, row: int) -> float:
    """An observation's one job has its sums first in the scratch, and then its coefficients."""
    start = scratch(place) + 8 * in_code(place, record[REDUCTION.sweep])[SWEEP.sum_count]
    return float(singles(start, row)[0] if header(place)[HEADER.real_bytes] == 4 else doubles(start, row)[0])


def trace(place: Place, record: Pointer, backward: int, index: int) -> None:
    """Of a density matrix, as in `runtime.native.traces`."""
    kind, result = record[REDUCTION.kind], record[REDUCTION.result]
    entry, part = _entry_and_part(place, record, index)
    given, factor, seed = address(place, result + 1), 1 + 0j, 0j
    row = entry if kind == records.PAULI_SUM else 0
    if kind == records.FIDELITY:
        target, levels = address(place, result + 2), record[REDUCTION.levels]
        factor = _complex(target, entry // levels).conjugate() * _complex(target, entry % levels)
        seed = doubles(given, 0)[0] * factor.conjugate() if backward else 0j
    elif kind >= records.PAULI_SUM:
        factor = _complex(header(place)[HEADER.reals] + 8 * record[REDUCTION.factors], entry - row)
        seed = 0.5 * _weight(place, record, row) * factor.conjugate() if backward else 0j
    elif backward:
        seed = 0.5 * _complex(given, entry) if kind == records.DENSITY else doubles(given, entry)[0] + 0j
    start, total = offset(place, record[REDUCTION.entries], entry), 0j
    for number in _rest(place, record, part):
        position = start + offset(place, record[REDUCTION.rest], number)
        total += factor * read(place, address(place, ARRAY.state), position)
        if backward:
            add(place, address(place, ARRAY.cotangent), position, seed)
    if kind >= records.PAULI_SUM:
        add_together(doubles(scratch(place), row), total.real)
    elif kind == records.FIDELITY:
        add_together(doubles(address(place, result), 0), total.real)
    elif not backward and kind == records.DENSITY:
        add_complex(address(place, result), entry, total)
    elif not backward:
        add_together(doubles(address(place, result), entry), max(total.real, 0.0))
