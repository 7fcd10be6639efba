"""Group operations into sweeps, each of which brings the state through the cache once."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from qcompile._support.errors import InvalidValueError
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import DEFAULT_LIMITS, Limits
from qcompile.ir.masks import Span, mask_of, union, wires_of
from qcompile.ir.module import Module, Node, Sweep, takes_module
from qcompile.ir.operations import LinearMap, Observation, Observe, Operation
from qcompile.ir.transform import map_runs, segments, still_zero
from qcompile.passes.grouping import Group, fill
from qcompile.passes.growth import growth_stages, inactive_wires
from qcompile.passes.tile_search import better_wires

_LOOKAHEAD, _PATIENCE = 128, 8
# A sweep's coefficients are bound together, so its length bounds their memory. Where the state is one
# tile, starting another sweep is free, and short ones keep the coefficients in the cache.
_ONE_TILE_LENGTH, _LINEAR_WEIGHT = 256, 16
_SEARCHED_OPERATIONS = 1024
_TILES_FOR_A_SEARCH = 16
"""A smaller state stays in the last cache, where a sweep costs less than the search for its wires."""


def _weight(operation: Operation) -> int:
    """An observable's table grows with its terms, and a replay keeps a tile for each linear map."""
    if isinstance(operation, LinearMap):
        return _LINEAR_WEIGHT
    return len(operation.terms) if isinstance(operation, Observe) else 1


class _Tile(Group):
    def weight(self, operation: Operation) -> int:
        return _weight(operation)


@takes_module
def schedule_sweeps(
    module: Module, limits: Limits = DEFAULT_LIMITS, *, fuse: bool = True, grow: bool = True
) -> Module:
    """Reorder the operations into few sweeps. Without `fuse`, each gate is a sweep, in the given order.

    With `grow` and a zero start, the order also keeps the state small for as long as it can.
    """
    if module.has(Sweep):
        raise InvalidValueError("schedule_sweeps: the module has sweeps already; give it an earlier stage")
    geometry = Geometry(module)
    inactive = inactive_wires(module) if grow else 0
    outer = mask_of(geometry.outer_wires)

    def schedule(run: list[Operation]) -> list[Sweep]:
        return sweeps_of(run, inactive, geometry, limits, fuse)

    body: list[Node] = []
    for segment in segments(module.body):
        stages: Sequence[Sequence[Node]] = [segment if isinstance(segment, list) else [segment]]
        if isinstance(segment, list) and fuse and inactive & outer:
            stages = growth_stages(segment, inactive & outer, geometry, limits.smallest_stage)
        for stage in stages:
            inactive = still_zero(inactive, stage)
            body += map_runs(stage, schedule)
    if module.doubled:  # its readouts are traces, which take no sweep
        return replace(module, body=tuple(body))
    readouts = tuple(
        replace(
            readout, body=map_runs(readout.body, lambda run: sweeps_of(run, 0, geometry, limits, fuse=True))
        )
        for readout in module.readouts
    )
    return replace(module, body=tuple(body), readouts=readouts)


def _cut(run: list[Operation]) -> Iterator[tuple[Operation, ...]]:
    """The operations in their own order, in parts that are short enough for a sweep."""
    part: list[Operation] = []
    load = 0
    for operation in run:
        part.append(operation)
        load += _weight(operation)
        if load >= _ONE_TILE_LENGTH:
            yield tuple(part)
            part, load = [], 0
    if part:
        yield tuple(part)


def _choose_wires(group: Group, ahead: list[Operation]) -> None:
    """Give an empty tile its wires, where the greedy choice is made of single qubits and can be improved."""
    geometry, lanes = group.geometry, group.geometry.lane_mask
    trial = _Tile(geometry, group.vectors, group.length, start=group.span.basis)
    fill(trial, deque(ahead), _LOOKAHEAD, _PATIENCE)
    greedy = union(trial.span.basis)
    if (
        greedy.bit_count() == len(trial.span)
        and not geometry.mixed_radix
        and not isinstance(ahead[0], Observation)
    ):
        wires = better_wires(ahead, greedy | lanes, union(group.span.basis) | lanes) & ~lanes
        if wires != greedy:
            group.span = Span(1 << wire for wire in wires_of(wires))


def sweeps_of(
    run: list[Operation], inactive: int, geometry: Geometry, limits: Limits, fuse: bool
) -> list[Sweep]:
    ascending = [1 << wire for wire in geometry.outer_wires if not inactive >> wire & 1]
    vectors = geometry.size(ascending)
    largest, smallest = (2 * size // geometry.parts for size in (limits.tile, limits.shared_tile))
    tile = min(largest, max(vectors // limits.workers, smallest))
    length = limits.sweep_operations if vectors > tile else min(limits.sweep_operations, _ONE_TILE_LENGTH)
    tangents = [1 << wire for wire in geometry.outer_wires if geometry.tangents >> wire & 1]
    if fuse and limits.is_general and vectors <= limits.tile:  # every operation fits the one tile
        return [Sweep(Span(ascending).reduced(), part) for part in _cut(run)]
    sweeps = []
    pending = deque(run)
    while pending:
        group = _Tile(geometry, tile, length if fuse else 1, start=tangents)
        group.pad(ascending, 2 * limits.run // geometry.parts)
        if fuse and not limits.is_general and vectors >= _TILES_FOR_A_SEARCH * limits.tile:
            _choose_wires(group, list(islice(pending, _SEARCHED_OPERATIONS)))
        fill(group, pending, _LOOKAHEAD, _PATIENCE)
        group.pad(ascending, tile)
        sweeps.append(Sweep(group.span.reduced(), tuple(group.taken)))
    return sweeps
