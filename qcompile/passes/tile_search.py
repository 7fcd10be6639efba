"""Improve the wires of a tile by exchanging one at a time.

A greedy tile takes the wires of the first operations that it meets. On a ladder of CX gates, a window that
lies a few wires further on may hold twice as many.
"""

from collections.abc import Sequence
from itertools import product

from qcompile.ir.masks import union, wires_of
from qcompile.ir.operations import Operation

_LEAST_GAIN = 1.2
"""A new tile must hold this many times the operations. A smaller gain seldom saves a sweep."""


def better_wires(ahead: Sequence[Operation], wires: int, fixed: int) -> int:
    """Exchange some of the `wires`, but no `fixed` one, so that more of the operations `ahead` can run."""
    fixed |= ahead[0].moves  # a tile always takes the first operation, and would have to grow for it
    masks = [(operation.moves, operation.reads) for operation in ahead]
    useful = union(moves for moves, _ in masks)
    given = wires
    most = at_first = _runnable(masks, wires)
    while True:
        exchanges = product(wires_of(wires & ~fixed), wires_of(useful & ~wires))
        candidates = [wires & ~(1 << old) | 1 << new for old, new in exchanges]
        count, best = max(((_runnable(masks, each), each) for each in candidates), default=(0, 0))
        if count <= most:
            return wires if most >= _LEAST_GAIN * at_first else given
        most, wires = count, best


def _runnable(masks: Sequence[tuple[int, int]], wires: int) -> int:
    """Count the operations that move only these wires, and need not follow an operation that is left out."""
    count = moved = 0
    blocked = ~wires
    for moves, reads in masks:
        if moves & blocked or reads & moved:
            moved |= moves
            blocked |= reads
            if blocked == ~0:
                break
        elif moves:
            count += 1
    return count
