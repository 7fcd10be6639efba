"""Gather the gates that follow one another on one pair of wires."""

from collections import defaultdict
from collections.abc import Iterable

from qcompile.ir.masks import wires_of
from qcompile.ir.operations import Gate, Operation


def group_pairs(run: Iterable[Operation]) -> list[list[Operation]]:
    """The same operations in an equivalent order. A group of several starts and ends on both its wires."""
    groups: list[list[Operation]] = []
    latest: dict[int, list[Operation] | None] = {}
    """For each wire, the group of a pair that can still take gates."""
    since: dict[int, list[list[Operation]]] = defaultdict(list)
    """For each wire, the groups of its one-wire gates since then."""
    for operation in run:
        wires, group = wires_of(operation.moves | operation.reads), [operation]
        is_gate = isinstance(operation, Gate)
        if is_gate and len(wires) == 1:
            since[wires[0]].append(group)
            groups.append(group)
            continue
        is_pair = is_gate and len(wires) == 2
        earlier = latest.get(wires[0]) if is_pair else None
        if earlier is not None and earlier is latest.get(wires[1]):
            earlier += [single.pop() for wire in wires for single in since[wire]] + group
            group = earlier
        else:
            groups.append(group)
        for wire in wires:
            latest[wire], since[wire] = group if is_pair else None, []
    return [group for group in groups if group]
