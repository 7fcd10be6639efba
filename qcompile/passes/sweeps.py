"""Group operations into sweeps, each of which brings the state through the cache once."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from qcompile._support.errors import InvalidValueError
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import DEFAULT_LIMITS, Limits
from qcompile.ir.masks import mask_of
from qcompile.ir.module import Module, Node, Sweep, takes_module
from qcompile.ir.operations import Linear, Observe, Operation
from qcompile.ir.transform import map_runs, segments, still_asleep, walk
from qcompile.passes.grouping import Room, fill
from qcompile.passes.growth import growth_stages, sleeping_wires

_LOOKAHEAD, _PATIENCE = 128, 8
# A sweep's coefficients are bound together, so its length bounds their memory. Where the state is one
# tile, starting another sweep is free, and short ones keep the coefficients in the cache.
_LENGTH, _ONE_TILE_LENGTH, _LINEAR_WEIGHT = 1024, 256, 16


class _Tile(Room):
    def weight(self, operation: Operation) -> int:
        """An observable's table grows with its terms, and a replay keeps a tile for each linear map."""
        if isinstance(operation, Linear):
            return _LINEAR_WEIGHT
        return len(operation.terms) if isinstance(operation, Observe) else 1


@takes_module
def schedule_sweeps(
    module: Module, limits: Limits = DEFAULT_LIMITS, *, fuse: bool = True, grow: bool = True
) -> Module:
    """Reorder the operations into few sweeps. Without `fuse`, each gate is a sweep, in the given order.

    With `grow` and a zero start, the order also keeps the state small for as long as it can.
    """
    if any(isinstance(node, Sweep) for node in walk(module.body)):
        raise InvalidValueError("schedule_sweeps: the module has sweeps already; give it an earlier stage")
    geometry = Geometry(module)
    sleeping, outer = sleeping_wires(module) if grow else 0, mask_of(geometry.outer_wires)

    def schedule(run: list[Operation]) -> list[Sweep]:
        return _sweeps(run, sleeping, geometry, limits, fuse)

    body: list[Node] = []
    for segment in segments(module.body):
        stages: Sequence[Sequence[Node]] = [segment if isinstance(segment, list) else [segment]]
        if isinstance(segment, list) and fuse and sleeping & outer:
            stages = growth_stages(segment, sleeping & outer, geometry)
        for stage in stages:
            sleeping = still_asleep(sleeping, stage)
            body += map_runs(stage, schedule)
    readouts = tuple(
        readout
        if module.doubled  # a trace reads only a diagonal, which takes no sweep
        else replace(
            readout, body=map_runs(readout.body, lambda run: _sweeps(run, 0, geometry, limits, True))
        )
        for readout in module.readouts
    )
    return replace(module, body=tuple(body), readouts=readouts)


def _sweeps(
    run: list[Operation], sleeping: int, geometry: Geometry, limits: Limits, fuse: bool
) -> list[Sweep]:
    ascending = [1 << wire for wire in geometry.outer_wires if not sleeping >> wire & 1]
    vectors = geometry.size(ascending)
    tile = min(limits.tile, max(vectors // limits.workers, limits.shared_tile))
    length = 1 if not fuse else _LENGTH if vectors > tile else _ONE_TILE_LENGTH
    sweeps = []
    pending = deque(run)
    while pending:
        room = _Tile(geometry, tile, length)
        room.pad(ascending, limits.run)
        fill(room, pending, _LOOKAHEAD, _PATIENCE)
        room.pad(ascending, tile)
        sweeps.append(Sweep(room.span.reduced(), tuple(room.taken)))
    return sweeps
