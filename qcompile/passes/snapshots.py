"""Give each snapshot that is read a place of its own in the body, and drop the others."""

from collections import Counter
from dataclasses import replace

from qcompile.ir.module import Loop, Module, Node, Snapshot
from qcompile.passes.loops import inline_loops


def place_snapshots(module: Module) -> Module:
    """Afterwards no snapshot is in a loop, and each has its own number."""
    wanted = sorted({readout.at for readout in module.readouts if readout.at})
    numbers = {at: number for number, at in enumerate(wanted)}
    body: list[Node] = []
    passed: Counter[int] = Counter()
    read = _only(module.body, {number for number, _ in wanted})
    for node in inline_loops(read, lambda node: isinstance(node, Snapshot)):
        if not isinstance(node, Snapshot):
            body.append(node)
            continue
        at = node.number, passed[node.number]
        passed[node.number] += 1
        if at in numbers:
            body.append(Snapshot(numbers[at]))
    readouts = (replace(each, at=(numbers[each.at], 0)) if each.at else each for each in module.readouts)
    return replace(module, body=tuple(body), readouts=tuple(readouts))


def _only(body: tuple[Node, ...], numbers: set[int]) -> tuple[Node, ...]:
    """The body with no snapshots but these."""
    return tuple(
        replace(node, body=_only(node.body, numbers)) if isinstance(node, Loop) else node
        for node in body
        if not isinstance(node, Snapshot) or node.number in numbers
    )
