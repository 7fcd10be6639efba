"""Grow the state from a zero start, one wire at a time.

A wire is *inactive* until a gate moves it. It is then still at level 0, and adds nothing to the size of the
state, so every gate that can run before a qubit becomes active costs half as much. The costs form a geometric
series, so the order is chosen from the end: the last wire to become active is the one that the least work
has to wait for.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from qcompile.ir.geometry import Geometry
from qcompile.ir.masks import Span, mask_of, union, wires_of
from qcompile.ir.module import Exchange, Loop, Module, Node, Sweep, takes_module
from qcompile.ir.operations import Operation, Rotation
from qcompile.ir.transform import moved_wires, operations, still_zero

_SWEEP_WORK = 30
"""What one more pass over the state costs, in the units of `_work`."""
_LARGEST_RATIO = 64
"""A stage saves too little if its state is this many times smaller than the whole."""


def _work(operation: Operation) -> int:
    if not operation.moves:
        return 1
    return 3 if isinstance(operation, Rotation) else 3 * len(operation.directions) ** 2


def required_wires(run: Iterable[Operation], inactive: int) -> Iterator[int]:
    """For each operation, the inactive wires that it moves, or that one which it must follow moves."""
    after_moves: dict[int, int] = defaultdict(int)
    after_reads: dict[int, int] = defaultdict(int)
    for operation in run:
        moves, reads = wires_of(operation.moves), wires_of(operation.reads)
        required = operation.moves & inactive
        for wire in moves:
            required |= after_reads[wire]
        for wire in reads:
            required |= after_moves[wire]
        for wire in moves:
            after_moves[wire] |= required
        for wire in reads:
            after_reads[wire] |= required
        yield required


def _last_to_first(run: list[Operation], required: list[int]) -> Iterator[tuple[int, int]]:
    """The wires from the last to become active, each with the work that waits for it and no later wire."""
    waiting: Counter[int] = Counter()
    for operation, wires in zip(run, required, strict=True):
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


def activation_order(module: Module, inactive: int) -> list[int]:
    """The inactive wires that the module moves, from the last that has to become active to the first."""
    run = list(operations(module.body))
    return [wire for wire, _ in _last_to_first(run, list(required_wires(run, inactive)))]


def growth_stages(
    run: list[Operation], inactive: int, geometry: Geometry, smallest: int
) -> list[list[Operation]]:
    """Split a run into stages, each on a larger state than the one before."""
    required = list(required_wires(run, inactive))
    idle = inactive & ~union(required)
    vectors = whole = geometry.vectors // geometry.size(1 << wire for wire in wires_of(idle))
    groups = [0]  # for each stage, last first, the mask of the wires that become active in it
    group_vectors = vectors
    for wire, work in _last_to_first(run, required):
        if vectors <= max(whole // _LARGEST_RATIO, smallest):
            break
        if work * (group_vectors - vectors) > _SWEEP_WORK * vectors:
            groups.append(0)
            group_vectors = vectors
        groups[-1] |= 1 << wire
        vectors //= geometry.dims[wire]
    stages: list[list[Operation]] = [[] for _ in range(len(groups) + 1)]
    for operation, wires in zip(run, required, strict=True):
        latest = next((number for number, group in enumerate(groups) if wires & group), len(groups))
        stages[latest].append(operation)
    # The first stage, which needs none of those wires, may have too little work to pay for a sweep.
    if sum(map(_work, stages[-1])) * (group_vectors - vectors) <= _SWEEP_WORK * vectors:
        stages[-2:] = [stages[-1] + stages[-2]]
    return [stage for stage in reversed(stages) if stage]


def inactive_wires(module: Module) -> int:
    """The wires outside the lanes that start at level 0. The qubits of a packed qudit start as it does."""
    active = (qubits for wire, qubits in module.packed if not module.zero_wires >> wire & 1)
    wires = Geometry(module).outer_wires + module.global_wires
    return module.zero_wires & mask_of(wires) & ~union(map(mask_of, [*active, module.tangents]))


@takes_module
def skip_zero_tiles(module: Module) -> Module:
    """Mark the wires that are still at level 0 in each sweep, so that it skips the tiles that are empty.

    The marks hold for the backward pass too: a cotangent matters only where the state can be non-zero.
    """
    inactive, outer = inactive_wires(module), mask_of(Geometry(module).outer_wires)

    def mark(node: Node, zero: int) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=tuple(mark(inner, zero) for inner in node.body))
        if isinstance(node, Sweep):
            return replace(node, zero=zero & ~Span(node.tile).pivots)
        return replace(node, zero=zero) if isinstance(node, Exchange) else node

    body = []
    for node in module.body:
        zero = inactive & outer & ~moved_wires([node]) if inactive else 0
        body.append(mark(node, zero) if zero else node)
        inactive = still_zero(inactive, [node])
    return replace(module, body=tuple(body))
