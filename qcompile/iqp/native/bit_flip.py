"""Products and sums over the pairs of a gate and an operator that meet in an odd number of wires."""

from qcompile.backends.common.native.primitives import Pointer, native
from qcompile.iqp.native.bits import parity, pop_lowest


@native
def odd_products(
    first: int, last: int, gates: int, starts: Pointer, wires: Pointer,
    masks: Pointer, groups: int, factors: Pointer, products: Pointer,
) -> None:  # fmt: skip
    """Multiply each operator's product by its gates' factors. An item is a group of 64 operators."""
    for group in range(first, last):
        for gate in range(gates):
            members = parity(gate, starts, wires, masks, groups, group)
            while members:
                member, members = pop_lowest(members)
                products[64 * group + member] *= factors[gate]


@native
def odd_sums(
    first: int, last: int, starts: Pointer, wires: Pointer,
    masks: Pointer, groups: int, terms: Pointer, sums: Pointer,
) -> None:  # fmt: skip
    """Add to each gate's sum its operators' terms. An item is a gate."""
    for gate in range(first, last):
        for group in range(groups):
            members = parity(gate, starts, wires, masks, groups, group)
            while members:
                member, members = pop_lowest(members)
                sums[gate] += terms[64 * group + member]
