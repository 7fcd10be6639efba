"""Grow the state from a zero start, one wire at a time.

A wire that nothing has moved is at level 0, so it adds nothing to the size of the state. Every gate that
can run before a wire is woken costs half as much. The costs form a geometric series, so the order is chosen
from the end: the last wire to wake is the one that the least work has to wait for.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from qcompile.ir.geometry import Geometry
from qcompile.ir.masks import Span, mask_of, union, wires_of
from qcompile.ir.module import Exchange, Loop, Module, Node, Sweep, takes_module
from qcompile.ir.operations import Operation, Rotation
from qcompile.ir.transform import moved_wires, operations, still_asleep

_SWEEP_WORK = 30
"""What one more pass over the state costs, in the units of `_work`."""
_LARGEST_RATIO, _FEWEST_VECTORS = 64, 32
"""Stages that are smaller than this, beside the whole state or outright, save too little."""


def _work(operation: Operation) -> int:
    if not operation.moves:
        return 1
    return 3 if isinstance(operation, Rotation) else 3 * len(operation.directions) ** 2


def awaited_wires(run: Iterable[Operation], sleeping: int) -> Iterator[int]:
    """For each operation, the sleeping wires that it, or something that it must follow, moves."""
    after_moves: dict[int, int] = defaultdict(int)
    after_reads: dict[int, int] = defaultdict(int)
    for operation in run:
        moves, reads = wires_of(operation.moves), wires_of(operation.reads)
        awaited = operation.moves & sleeping
        for wire in moves:
            awaited |= after_reads[wire]
        for wire in reads:
            awaited |= after_moves[wire]
        for wire in moves:
            after_moves[wire] |= awaited
        for wire in reads:
            after_reads[wire] |= awaited
        yield awaited


def _last_to_first(run: list[Operation], awaited: list[int]) -> Iterator[tuple[int, int]]:
    """The wires from the last to wake, each with the work that waits for it and for no later one."""
    waiting: Counter[int] = Counter()
    for operation, wires in zip(run, awaited, strict=True):
        waiting[wires] += _work(operation)
    totals: Counter[int] = Counter()
    for wires, work in waiting.items():
        for wire in wires_of(wires):
            totals[wire] += work
    while totals:
        last = min(totals, key=lambda wire: (totals[wire], wire))
        yield last, totals[last]
        for wires in [wires for wires in waiting if wires >> last & 1]:
            work = waiting.pop(wires)
            for wire in wires_of(wires):
                totals[wire] -= work
        del totals[last]


def waking_order(module: Module, sleeping: int = -1) -> list[int]:
    """The sleeping wires that the module moves, from the last that needs to wake to the first."""
    run = list(operations(module.body))
    return [wire for wire, _ in _last_to_first(run, list(awaited_wires(run, sleeping)))]


def growth_stages(run: list[Operation], sleeping: int, geometry: Geometry) -> list[list[Operation]]:
    """Split a run into stages, each on a larger state than the one before."""
    awaited = list(awaited_wires(run, sleeping))
    idle = sleeping & ~union(awaited)
    vectors = whole = geometry.vectors // geometry.size(1 << wire for wire in wires_of(idle))
    groups, group_vectors = [0], vectors
    for wire, work in _last_to_first(run, awaited):
        if vectors <= max(whole // _LARGEST_RATIO, _FEWEST_VECTORS):
            break
        if work * (group_vectors - vectors) > _SWEEP_WORK * vectors:
            groups.append(0)
            group_vectors = vectors
        groups[-1] |= 1 << wire
        vectors //= geometry.dims[wire]
    stages: list[list[Operation]] = [[] for _ in range(len(groups) + 1)]
    for operation, wires in zip(run, awaited, strict=True):
        stages[next((number for number, group in enumerate(groups) if wires & group), -1)].append(operation)
    if sum(map(_work, stages[-1])) * (group_vectors - vectors) <= _SWEEP_WORK * vectors:
        stages[-2:] = [stages[-1] + stages[-2]]
    return [stage for stage in reversed(stages) if stage]


def sleeping_wires(module: Module) -> int:
    """The wires outside the lanes that start at level 0. The qubits of a packed qudit start as it does."""
    awake = (qubits for wire, qubits in module.packed if not module.asleep >> wire & 1)
    wires = Geometry(module).outer_wires + module.global_wires
    return module.asleep & mask_of(wires) & ~union(map(mask_of, awake))


@takes_module
def skip_zero_tiles(module: Module) -> Module:
    """Mark the wires that are still at level 0 in each sweep, so that it skips the tiles that are empty.

    The marks hold for the backward pass too: a cotangent matters only where the state can be non-zero.
    """
    sleeping, outer = sleeping_wires(module), mask_of(Geometry(module).outer_wires)

    def mark(node: Node, zero: int) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=tuple(mark(inner, zero) for inner in node.body))
        if isinstance(node, Sweep):
            return replace(node, zero=zero & ~Span(node.tile).pivots)
        return replace(node, zero=zero) if isinstance(node, Exchange) else node

    body = []
    for node in module.body:
        zero = sleeping and sleeping & outer & ~moved_wires([node])
        body.append(mark(node, zero) if zero else node)
        sleeping = still_asleep(sleeping, [node])
    return replace(module, body=tuple(body))
