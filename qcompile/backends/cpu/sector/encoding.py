"""Encode a scheduled sector as a plan, in the format of `native.sector_records`.

A step can run in two ways. On tiles, it works on whole vectors, but the state must first be copied into the
tiles. So tiles serve only a sweep that moves one side and has enough steps to pay for the copy. Any other
step works in place, on one pair of reals at a time. Early in a circuit most amplitudes are still zero, and
such a step is then given a list of only the pairs that the gates before it can have reached.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.backends.common.native.records import NONE
from qcompile.backends.cpu.native.sector_records import (
    INTEGRALS,
    PAIRS_AT_ONCE,
    PRODUCTS,
    ROTATE,
    STEP,
    STEP_SIZE,
    TILES,
    TWIST,
    VECTOR_BYTES,
    Pairs,
    Stage,
    Step,
)
from qcompile.backends.cpu.sector.actions import Action, Actions, Derivatives, Item
from qcompile.backends.cpu.sector.pools import SectorPools
from qcompile.backends.cpu.sector.strings import Linked, Plane, StoredBlock
from qcompile.ir.expression import Expression, entries_in_order, split_multiple
from qcompile.ir.masks import union
from qcompile.ir.module import Loop, Module, Node, Readout, Snapshot, Sweep
from qcompile.ir.operations import Excitation, Observe, ObserveIntegrals, Permutation, Rotation
from qcompile.ir.sector import COLUMNS, ROWS, SectorGeometry
from qcompile.ir.transform import operations

# Costs, in units of one step on one pair of single numbers.
_ROW_COST, _LISTED_COST = 8, 1.3
_VECTOR_COST, _STRIP_COST, _COPY_COSTS = 1.5, 10, {ROWS: 2, COLUMNS: 4}
_MOST_LISTED = 1 << 25
_SCRIPT_ENTRY_BYTES = 16
"""The script lists each stage once for each iteration, first in a list and then in an array."""
_NO_PAIRS = Pairs(0, 0, 0, 0)
_ONE_ROW = Linked(np.zeros(1, np.int64), np.zeros(1, np.int64), 1)


class SectorPlan(NamedTuple):
    plane: Plane
    planes: int
    real_bytes: int
    start: int
    pools: tuple[Array, Array, Array]
    steps: Array
    factors: Array
    script: Array
    weights: list[Expression]
    """What a call has to evaluate, with the entries of each parameter together and in order."""
    outputs: dict[int, slice]
    """For each expval and variance, where its values lie among a call's outputs."""
    stops: dict[int | None, int]
    """Where in the script each snapshot is, and under None its end."""
    variances: dict[int, tuple[int, int]]
    """The stages after the script's end that measure each variance's observable."""
    tile_vectors: int
    has_integrals: bool
    work: float


class _Part(NamedTuple):
    """What an item does in one block."""

    actions: list[Action]
    source: StoredBlock
    target: StoredBlock
    linked: tuple[Linked, Linked]

    @property
    def cost(self) -> float:
        rows, columns = (len(each.firsts) for each in self.linked)
        return len(self.actions) * rows * (columns * (_LISTED_COST if rows == 1 else 1) + _ROW_COST)


def encode(module: Module, real_bytes: int, along: Derivatives, *, has_gradient: bool) -> SectorPlan:
    """`along` differentiates a weight along each tangent. No weight may depend on a loop's counter."""
    return _Encoder(module, real_bytes, along, has_gradient).plan()


class _Encoder:
    def __init__(self, module: Module, real_bytes: int, along: Derivatives, has_gradient: bool) -> None:
        self._module, self._real_bytes = module, real_bytes
        self._geometry = geometry = SectorGeometry(module)
        if geometry.integrals is not None:
            from qcompile.backends.cpu.sector.integrals import require_tables  # SciPy is slow to import

            require_tables(geometry.integrals, geometry)
        ones = union(each.moves for each in module.body if isinstance(each, Permutation))
        self._plane = Plane(geometry, ones, VECTOR_BYTES // real_bytes)
        self._start = self._plane.start_position()
        self._parts = 1 if module.real else 2
        self._actions = Actions(geometry, self._parts, along)
        self._may_twist = not (module.real or along or has_gradient)
        self._pools = SectorPools(real_bytes)
        self._steps: list[int] = []
        self._factors: list[float] = []
        self._weights: dict[Expression, int] = {}
        self._lane_factors: dict[int, int] = {}
        self._script: list[int] = []
        self._outputs: dict[int, slice] = {}
        self._stops: dict[int | None, int] = {}
        self._tile_vectors, self._work, self._has_integrals = 0, 0.0, False
        self._reached: Array | None = None
        """Which amplitudes the gates so far can have made nonzero. None if that is not tracked."""
        gates = list(operations(module.body))
        is_mostly_tiled = 4 * sum(not geometry.sides_for(each) for each in gates) <= len(gates)
        if not is_mostly_tiled and self._plane.length < _MOST_LISTED:
            self._reached = np.zeros(self._plane.length, bool)
            self._reached[self._start] = True

    def plan(self) -> SectorPlan:
        readouts, total = self._module.readouts, 0
        for number, readout in enumerate(readouts):
            if readout.kind in ("expval", "variance"):
                self._outputs[number] = slice(total, total := total + readout.size)
        self._add_body(self._module.body)
        self._add_stop(None)
        variances = {}
        for number, readout in enumerate(readouts):
            if readout.kind == "variance":
                first = len(self._script)
                self._add_readout(readout, self._outputs[number].start)
                variances[number] = first, len(self._script)
        weights = entries_in_order(self._weights)
        renumbered = np.append(np.argsort([self._weights[each] for each in weights]), NONE).astype(np.int64)
        steps = np.array(self._steps, np.int64).reshape(-1, STEP_SIZE)
        steps[:, STEP.weight] = renumbered[steps[:, STEP.weight]]
        pools = self._pools
        return SectorPlan(
            self._plane,
            self._actions.planes,
            self._real_bytes,
            self._start,
            (np.array(pools.code, np.int64), pools.indices.array(), pools.reals.array()),
            steps,
            np.array(self._factors, np.float64),
            np.array(self._script, np.int64),
            weights,
            self._outputs,
            self._stops,
            variances,
            self._tile_vectors,
            self._has_integrals,
            self._work,
        )

    # The script

    def _add_body(self, body: Iterable[Node]) -> None:
        for node in body:
            if isinstance(node, Loop):
                self._reached = None
                first, work = len(self._script), self._work
                self._add_body(node.body)
                length = first + (len(self._script) - first) * node.count
                require(_SCRIPT_ENTRY_BYTES * length, "a loop in the sector", "use fewer iterations")
                self._script[first:] *= node.count
                self._work += (node.count - 1) * (self._work - work)
            elif isinstance(node, Snapshot):
                self._add_stop(node.number)
            elif isinstance(node, Sweep):
                gates = [each for each in node.body if isinstance(each, Excitation | Rotation)]
                sides = [side for side in (ROWS, COLUMNS) if self._geometry.sides[side] == union(node.tile)]
                items = map(self._actions.of_gate, gates)
                on_tiles = self._actions.with_twists(gates) if self._may_twist else None
                self._add_sweep(items, sides[0] if sides else None, on_tiles, reads=False)

    def _add_stop(self, snapshot: int | None) -> None:
        for number, readout in enumerate(self._module.readouts):
            if readout.kind == "expval" and (readout.at[0] if readout.at else None) == snapshot:
                self._add_readout(readout, self._outputs[number].start)
        self._stops[snapshot] = len(self._script)

    def _add_readout(self, readout: Readout, first_output: int) -> None:
        by_side: dict[int | None, list[Item]] = {ROWS: [], COLUMNS: [], None: []}
        for part in readout.body:
            if isinstance(part, ObserveIntegrals):
                self._add_integrals(part, first_output + part.output)
                continue
            assert isinstance(part, Observe)
            sides = self._geometry.sides_for(part)
            by_side[sides[0] if sides else None] += self._actions.of_observation(part, first_output)
        for side, items in by_side.items():
            self._add_sweep(items, side, None, reads=True)

    def _add_sweep(
        self, items: Iterable[Item], side: int | None, on_tiles: Iterable[Item] | None, *, reads: bool
    ) -> None:
        """`on_tiles` is a quicker form of the items, which only tiles can run."""
        parts = [part for item in items for part in self._in_blocks(item)]
        singly = parts if reads else [self._where_reached(part) for part in parts]
        cost = sum(part.cost for part in singly)
        if side is not None and (tiled_cost := self._tiled_cost(parts, side)) < cost:
            if on_tiles is not None:
                parts = [part for item in on_tiles for part in self._in_blocks(item)]
            for block in self._plane.blocks:
                self._add_tiles([part for part in parts if part.source is block], side, reads)
            self._work += tiled_cost
        elif cost:
            first = len(self._factors)
            for part in singly:
                self._add_products(part)
            self._add_stage(Stage(PRODUCTS, reads, first, len(self._factors) - first))
            self._work += cost

    def _in_blocks(self, item: Item) -> Iterator[_Part]:
        plane, shift = self._plane, self._plane.shift(item.transition)
        for number in range(max(-shift, 0), len(plane.blocks) - max(shift, 0)):
            rows, columns = (plane.linked(number, side, item.transition) for side in (ROWS, COLUMNS))
            if len(rows.firsts) and len(columns.firsts):
                yield _Part(item.actions, plane.blocks[number], plane.blocks[number + shift], (rows, columns))

    def _add_stage(self, stage: Stage) -> None:
        self._script.append(self._pools.record(stage))

    def _add_step(self, action: Action, places: Sequence[int], inner: Pairs, outer: Pairs) -> None:
        multiple, value = split_multiple(action.weight)
        weight = NONE if value is None else self._weights.setdefault(value, len(self._weights))
        if action.is_reversed:
            inner, outer = (Pairs(each.seconds, each.firsts, *each[2:]) for each in (inner, outer))
        self._steps += *Step(action.kind, weight, action.output, *places), *inner, *outer
        self._factors.append(action.factor * multiple)

    # One pair at a time

    def _add_products(self, part: _Part) -> None:
        if not part.cost:
            return
        outer, inner = map(self._pools.pairs, part.linked)
        for action in part.actions:
            x, y = (part.target, part.source) if action.is_reversed else (part.source, part.target)
            first, second = (
                action.first * self._plane.length + x.start,
                action.second * self._plane.length + y.start,
            )
            self._add_step(action, (first, second, x.stride, y.stride, NONE), inner, outer)

    def _where_reached(self, part: _Part) -> _Part:
        """The part as one row of just the pairs that may be other than zero, if that is cheaper.

        The backward pass can leave out the same pairs, since no earlier gate links them to the others.
        """
        reached, (rows, columns) = self._reached, part.linked
        if reached is None:
            return part
        firsts = np.add.outer(rows.firsts * part.source.stride + part.source.start, columns.firsts).ravel()
        seconds = np.add.outer(rows.seconds * part.target.stride + part.target.start, columns.seconds).ravel()
        live = np.flatnonzero(reached[firsts] | reached[seconds])
        reached[firsts[live]] = reached[seconds[live]] = True
        if self._pools.indices.length > 2 * _MOST_LISTED:
            self._reached = None
        if _LISTED_COST * len(live) * len(part.actions) >= part.cost:
            return part
        row, column = np.divmod(live, len(columns.firsts))
        is_positive = (row < rows.positive) == (column < columns.positive)
        live = np.concatenate([live[is_positive], live[~is_positive]])
        listed = Linked(firsts[live].astype(np.int32), seconds[live].astype(np.int32), int(is_positive.sum()))
        whole = StoredBlock(part.source.strings, 0, 0)
        return _Part(part.actions if len(live) else [], whole, whole, (_ONE_ROW, listed))

    # Tiles

    def _tiled_cost(self, parts: Sequence[_Part], side: int) -> float:
        plane = self._plane
        cost: float = self._actions.planes * plane.length / plane.lanes * _COPY_COSTS[side]
        for part in parts:
            strips = plane.strips(len(part.source.strings[1 - side]))
            cost += len(part.actions) * strips * (_VECTOR_COST * len(part.linked[side].firsts) + _STRIP_COST)
        return cost

    def _tiling(self, block: StoredBlock, side: int, tile_planes: int) -> Stage:
        plane, lanes = self._plane, self._plane.lanes
        strings, others = len(block.strings[side]), len(block.strings[1 - side])
        if side == COLUMNS:
            strings = plane.strips(strings) * lanes
        self._tile_vectors = max(self._tile_vectors, tile_planes * strings)
        start, stride = block.start // lanes, block.stride // lanes
        return Stage(TILES, False, 0, 0, start, stride, strings, plane.strips(others), side == COLUMNS)

    def _add_tiles(self, parts: Sequence[_Part], side: int, reads: bool) -> None:
        if not parts:
            return
        first, block = len(self._factors), parts[0].source
        for part in parts:
            factors = self._factors_of(part.linked[1 - side], len(block.strings[1 - side]))
            pairs = self._pools.pairs(part.linked[side])
            for action in part.actions:
                self._add_step(action, (action.first, action.second, 0, 0, factors), pairs, _NO_PAIRS)
                if action.kind == TWIST:
                    self._add_step(
                        Action(ROTATE, 0, 0, 1.0, action.axis), (0, 0, 0, 0, NONE), _NO_PAIRS, _NO_PAIRS
                    )
        stage = self._tiling(block, side, 2 * self._actions.planes)
        self._add_stage(stage._replace(reads=reads, first_step=first, steps=len(self._factors) - first))

    def _factors_of(self, linked: Linked, strings: int) -> int:
        if linked.positive == strings:
            return NONE
        if id(linked) not in self._lane_factors:  # the plane keeps it alive
            factors = np.zeros(strings)
            factors[linked.firsts] = linked.signs
            self._lane_factors[id(linked)] = self._pools.reals.add(factors) // self._plane.lanes
        return self._lane_factors[id(linked)]

    # Molecules

    def _add_integrals(self, integrals: ObserveIntegrals, output: int) -> None:
        from qcompile.backends.cpu.sector.integrals import IntegralTables  # SciPy is slow to import

        tables, first = IntegralTables(integrals, self._plane, self._pools), len(self._factors)
        actions = self._actions.products([(part, part, 1.0) for part in range(self._parts)], 1.0, output)
        for action in actions:
            self._add_step(action, (action.first, action.second, 0, 0, NONE), _NO_PAIRS, _NO_PAIRS)
        for block in self._plane.blocks:
            position = tables.record(block, (self._tiling(block, ROWS, 2), self._tiling(block, COLUMNS, 2)))
            self._add_stage(Stage(INTEGRALS, True, first, len(actions), tables=position))
            self._tile_vectors = max(
                self._tile_vectors, PAIRS_AT_ONCE * (block.stride // self._plane.lanes + 1)
            )
        self._has_integrals = True
        self._work += len(actions) * self._plane.length * len(integrals.two_body.array)
