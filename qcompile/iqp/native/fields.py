"""The forward and backward passes of `differences.Fields`."""

from qcompile.backends.common.native.primitives import Pointer, advance, inlined, native
from qcompile.iqp.native.bits import add_signed, parity, pop_lowest, sum_signed


@native
def add_fields(
    first: int, last: int, sparse: Pointer, count: int, starts: Pointer, wires: Pointer,
    samples: Pointer, words: int, angles: Pointer, fields: Pointer,
) -> None:  # fmt: skip
    """Add the sparse gates to the fields of their wires. An item is a word of samples."""
    for number in range(count):
        gate = sparse[number]
        for word in range(first, last):
            bits = parity(gate, starts, wires, samples, words, word)
            for position in range(starts[gate], starts[gate + 1]):
                add_signed(advance(fields, 64 * (wires[position] * words + word)), bits, angles[gate])


@native
def fields_backward(
    first: int, last: int, sparse: Pointer, starts: Pointer, wires: Pointer,
    samples: Pointer, words: int, fields: Pointer, gradient: Pointer,
) -> None:  # fmt: skip
    """The backward pass of `add_fields`, with cotangents in `fields`. An item is a sparse gate."""
    for number in range(first, last):
        gate = sparse[number]
        total = 0.0
        for word in range(words):
            bits = parity(gate, starts, wires, samples, words, word)
            for position in range(starts[gate], starts[gate + 1]):
                total += sum_signed(advance(fields, 64 * (wires[position] * words + word)), bits)
        gradient[gate] += total


@inlined
def _met_twice(gate: int, starts: Pointer, wires: Pointer, masks: Pointer, groups: int, group: int) -> int:
    """Return a bit for each operator of a group, set if its mask meets the gate in two wires or more."""
    once = twice = 0
    for position in range(starts[gate], starts[gate + 1]):
        members = masks[wires[position] * groups + group]
        twice |= once & members
        once |= members
    return twice


@inlined
def _excess(gate: int, starts: Pointer, wires: Pointer, masks: Pointer, groups: int, operator: int) -> int:
    """Return k - k mod 2 for a gate that meets a mask in k wires: the fields count it so much too often."""
    meetings = 0
    for position in range(starts[gate], starts[gate + 1]):
        meetings += (masks[wires[position] * groups + (operator >> 6)] >> (operator & 63)) & 1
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
    """Set each operator's row to the sum of its wires' fields, with corrections. An item is a group."""
    length = 64 * words
    for group in range(first, last):
        for index in range(64 * group * length, min(64 * group + 64, operators) * length):
            rows[index] = 0.0
        for wire in range(width):
            members = masks[wire * groups + group]
            while members:
                member, members = pop_lowest(members)
                operator = 64 * group + member
                _add_row(advance(rows, operator * length), advance(fields, wire * length), length)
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
def sums_backward(
    first: int, last: int, masks: Pointer, groups: int, length: int, rows: Pointer, fields: Pointer
) -> None:
    """The backward pass of the sums in `differences`, from `rows` into `fields`. An item is a wire."""
    for group in range(groups):
        for wire in range(first, last):
            members = masks[wire * groups + group]
            while members:
                member, members = pop_lowest(members)
                operator = 64 * group + member
                _add_row(advance(fields, wire * length), advance(rows, operator * length), length)


@native
def corrections_backward(
    first: int, last: int, starts: Pointer, wires: Pointer, samples: Pointer, words: int,
    masks: Pointer, groups: int, rows: Pointer, gradient: Pointer,
) -> None:  # fmt: skip
    """The backward pass of the corrections in `differences`. An item is a gate."""
    for group in range(groups):
        for gate in range(first, last):
            members = _met_twice(gate, starts, wires, masks, groups, group)
            while members:
                member, members = pop_lowest(members)
                operator = 64 * group + member
                total = 0.0
                for word in range(words):
                    bits = parity(gate, starts, wires, samples, words, word)
                    total += sum_signed(advance(rows, 64 * (operator * words + word)), bits)
                gradient[gate] -= total * _excess(gate, starts, wires, masks, groups, operator)
