"""Phase differences from local fields, and the transpose of each step.

`samples` has `words` words for each wire, and `masks` has `groups`: a group is 64 operators.
"""

from qcompile.backends.common.native.primitives import Pointer, advance, inlined, native
from qcompile.iqp.native.bits import add_signed, parity, pop_lowest, sum_signed


@native
def add_fields(
    first: int, last: int, chosen: Pointer, count: int, starts: Pointer, wires: Pointer,
    samples: Pointer, words: int, angles: Pointer, fields: Pointer,
) -> None:  # fmt: skip
    """Add the chosen gates to the fields of their wires. An item is a word of samples."""
    for number in range(count):
        gate = chosen[number]
        for word in range(first, last):
            bits = parity(gate, starts, wires, samples, words, word)
            for position in range(starts[gate], starts[gate + 1]):
                add_signed(advance(fields, 64 * (wires[position] * words + word)), bits, angles[gate])


@native
def pull_fields(
    first: int, last: int, chosen: Pointer, starts: Pointer, wires: Pointer,
    samples: Pointer, words: int, fields: Pointer, gradient: Pointer,
) -> None:  # fmt: skip
    """The transpose of `add_fields`. An item is a chosen gate."""
    for number in range(first, last):
        gate, total = chosen[number], 0.0
        for word in range(words):
            bits = parity(gate, starts, wires, samples, words, word)
            for position in range(starts[gate], starts[gate + 1]):
                total += sum_signed(advance(fields, 64 * (wires[position] * words + word)), bits)
        gradient[gate] += total


@inlined
def _met_twice(gate: int, starts: Pointer, wires: Pointer, masks: Pointer, groups: int, group: int) -> int:
    """The operators of a group that meet a gate in two wires or more."""
    once = twice = 0
    for position in range(starts[gate], starts[gate + 1]):
        members = masks[wires[position] * groups + group]
        twice |= once & members
        once |= members
    return twice


@inlined
def _excess(gate: int, starts: Pointer, wires: Pointer, masks: Pointer, groups: int, operator: int) -> int:
    """The fields count a gate once for each of the k wires that it meets, and k mod 2 times is right."""
    meetings = 0
    for position in range(starts[gate], starts[gate + 1]):
        meetings += masks[wires[position] * groups + (operator >> 6)] >> (operator & 63) & 1
    return meetings & ~1


@inlined
def _add_row(target: Pointer, source: Pointer, length: int) -> None:
    for index in range(length):
        target[index] += source[index]


@native
def differences(
    first: int, last: int, gates: int, starts: Pointer, wires: Pointer, samples: Pointer, words: int,
    masks: Pointer, groups: int, operators: int, width: int, angles: Pointer, fields: Pointer, rows: Pointer,
) -> None:  # fmt: skip
    """Set each operator's row to the sum of its wires' fields, less the excess. An item is a group."""
    length = 64 * words
    for group in range(first, last):
        for index in range(64 * group * length, min(64 * group + 64, operators) * length):
            rows[index] = 0.0
        for wire in range(width):
            members = masks[wire * groups + group]
            while members:
                member, members = pop_lowest(members)
                _add_row(
                    advance(rows, (64 * group + member) * length), advance(fields, wire * length), length
                )
        for gate in range(gates):
            members = _met_twice(gate, starts, wires, masks, groups, group)
            while members:
                member, members = pop_lowest(members)
                operator = 64 * group + member
                amount = -angles[gate] * _excess(gate, starts, wires, masks, groups, operator)
                for word in range(words):
                    bits = parity(gate, starts, wires, samples, words, word)
                    add_signed(advance(rows, operator * length + 64 * word), bits, amount)


@native
def pull_sums(
    first: int, last: int, masks: Pointer, groups: int, length: int, rows: Pointer, fields: Pointer
) -> None:
    """The transpose of `differences` in the fields. An item is a wire."""
    for group in range(groups):
        for wire in range(first, last):
            members = masks[wire * groups + group]
            while members:
                member, members = pop_lowest(members)
                _add_row(
                    advance(fields, wire * length), advance(rows, (64 * group + member) * length), length
                )


@native
def pull_excess(
    first: int, last: int, starts: Pointer, wires: Pointer, samples: Pointer, words: int,
    masks: Pointer, groups: int, rows: Pointer, gradient: Pointer,
) -> None:  # fmt: skip
    """The transpose of `differences` in the angles. An item is a gate."""
    for group in range(groups):
        for gate in range(first, last):
            members = _met_twice(gate, starts, wires, masks, groups, group)
            while members:
                member, members = pop_lowest(members)
                operator, total = 64 * group + member, 0.0
                for word in range(words):
                    bits = parity(gate, starts, wires, samples, words, word)
                    total += sum_signed(advance(rows, 64 * (operator * words + word)), bits)
                gradient[gate] -= total * _excess(gate, starts, wires, masks, groups, operator)
