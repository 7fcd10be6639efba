"""Group operations into sweeps, each of which brings the state through the cache once."""

from collections import deque
from dataclasses import replace

from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import DEFAULT_LIMITS, Limits
from qcompile.ir.masks import Span, mask_of, union
from qcompile.ir.module import Loop, Module, Node, Sweep
from qcompile.ir.operations import Operation
from qcompile.ir.transform import map_runs, operations
from qcompile.passes.grouping import Room, fill

_LOOKAHEAD = 1024
# A sweep's coefficients are bound together, so its length bounds their memory. Where the state is one
# tile, starting another sweep is free, and short ones keep the coefficients in the cache.
_LENGTH, _ONE_TILE_LENGTH = 1024, 256


def schedule_sweeps(module: Module, limits: Limits = DEFAULT_LIMITS, *, fuse: bool = True) -> Module:
    """Reorder the operations into few sweeps. Without `fuse`, each gate is a sweep, in the given order."""
    geometry = Geometry(module)
    ascending = [1 << wire for wire in geometry.outer_wires]
    length = _LENGTH if geometry.vectors > limits.tile else _ONE_TILE_LENGTH

    def schedule(run: list[Operation], length: int) -> list[Sweep]:
        sweeps = []
        pending = deque(run)
        while pending:
            room = Room(geometry, limits.tile, length)
            room.pad(ascending, limits.run)
            fill(room, pending, _LOOKAHEAD)
            room.pad(ascending, limits.tile)
            sweeps.append(Sweep(room.span.reduced(), tuple(room.taken)))
        return sweeps

    body = map_runs(module.body, lambda run: schedule(run, length if fuse else 1))
    readouts = tuple(
        replace(readout, body=map_runs(readout.body, lambda run: schedule(run, length)))
        for readout in module.readouts
    )
    return replace(module, body=body, readouts=readouts)


def skip_zero_tiles(module: Module) -> Module:
    """Mark the wires that are still at level 0 in each sweep, so that the state grows as gates reach it.

    The marks hold for the backward pass too: a cotangent matters only where the state can be non-zero.
    """
    if module.start != "zero":
        return module
    untouched = mask_of(Geometry(module).outer_wires)

    def mark(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=tuple(map(mark, node.body)))
        assert isinstance(node, Sweep)
        return replace(node, zero=untouched & ~Span(node.tile).pivots)

    body = []
    for node in module.body:
        if untouched:
            untouched &= ~union(operation.moves for operation in operations([node]))
        body.append(mark(node) if untouched else node)
    return replace(module, body=tuple(body))
