"""Encode one sweep: its kernels, their addresses and their bindings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from qcompile.backends.common.addressing import Tiling
from qcompile.backends.common.bindings import SweepBindings
from qcompile.backends.common.native.records import ARRAY, CallRecord, SweepRecord
from qcompile.backends.common.pools import Pools
from qcompile.backends.common.replay import route_with_replay, starts_with_map
from qcompile.codegen.cpu.library import load_kernel
from qcompile.codegen.placement import Placer
from qcompile.ir.module import Module, Sweep
from qcompile.ir.transform import is_lossy


class Role(NamedTuple):
    """What a sweep works on."""

    paired: bool = False
    """Whether it has a second state: to undo gates on, or to add the observable's image to."""
    states: tuple[int, int] = (ARRAY.state, ARRAY.cotangent)
    result: int = 0
    """Its readout's result array, if it has one."""
    share: int = 0
    """See `SweepRecord.share`."""
    interleaves: bool = False


class SweepEncoder:
    def __init__(self, module: Module, placer: Placer, pools: Pools) -> None:
        self.scratch: dict[int, int] = defaultdict(int)
        """The bytes that each thread needs of each scratch array."""
        self.tiles = 1
        """The most in any sweep."""
        self.accumulates = False
        self._placer, self._pools = placer, pools
        self._vector_bytes = 2 * placer.geometry.width * placer.real_bytes
        self._parameter_numbers = {name: number for number, (name, _) in enumerate(module.parameters)}
        self._tilings: dict[tuple[tuple[int, ...], int], Tiling] = {}

    def need(self, array: int, size: int) -> None:
        self.scratch[array] = max(self.scratch[array], size)

    def encode(self, sweep: Sweep, role: Role) -> tuple[int, float]:
        """The position of the sweep's record, and a rough count of its vector operations."""
        pools, geometry = self._pools, self._placer.geometry
        key = sweep.tile, sweep.zero
        if key not in self._tilings:
            self._tilings[key] = Tiling(*key, geometry, self._vector_bytes, pools)
        tiling = self._tilings[key]
        replays = role.paired and is_lossy(sweep)
        stops = route_with_replay(sweep, tiling) if replays else tiling.route(sweep)
        tile_bytes = tiling.vectors * self._vector_bytes
        buffered = stops[0].buffered_target
        places = {False: role.states, True: (ARRAY.state_tile, ARRAY.cotangent_tile)}
        bindings = self.new_bindings(tiling.axes)
        calls, steps = [], 0
        for stop in stops:
            if replays and (starts_with_map(stop.kernel) or not stop.buffered_source):
                bindings.settle()
            placed = self._placer.place(stop.kernel, sweep, role.paired and not stop.replayed)
            shape = placed.shape
            if role.result and buffered and stop is stops[0]:
                shape = shape._replace(copies_state=True)
            if stop.alone:
                shape = shape._replace(mode="apply")
            if role.interleaves and stop is stops[-1]:
                shape = shape._replace(interleaves=True)
            selectors = (
                stop.source,
                stop.target,
                *(selector for step in placed.steps for selector in step.selectors),
            )
            order = -1 if stop.alone else 1
            source, other_source = places[stop.buffered_source][::order]
            target, other_target = places[stop.buffered_target][::order]
            calls.append(
                CallRecord(
                    pools.address(load_kernel(shape)),
                    pools.records([bindings.add(step, replayed=stop.replayed) for step in placed.steps]),
                    *tiling.encode(stop.kernel.slots, selectors),
                    len(selectors),
                    *(source, other_source, target, other_target),
                    stop.buffered_source * stop.source_level * tile_bytes,
                    stop.buffered_target * stop.target_level * tile_bytes,
                )
            )
            self.need(ARRAY.starts, 8 * len(selectors))
            steps += placed.steps[0].rows if shape.looped else len(placed.steps)
        if buffered:
            self.need(ARRAY.state_tile, tile_bytes * (1 + max(stop.target_level for stop in stops)))
            self.need(ARRAY.cotangent_tile, tile_bytes * role.paired)
        self.tiles = max(self.tiles, tiling.count)
        record = self.record(bindings, role)._replace(
            calls=pools.records(calls),
            call_count=len(calls),
            tiles=tiling.count,
            extents=pools.shared(tiling.extents),
        )
        # Binding a step takes about as long as running it on fifty vectors.
        work = (1 + role.paired) * steps * (tiling.count * tiling.vectors + 50)
        return pools.append(record), work + len(bindings.nodes) * tiling.count**bindings.depends_on_tile

    def new_bindings(self, tile_axes: Sequence[int] = ()) -> SweepBindings:
        geometry = self._placer.geometry
        return SweepBindings(self._pools, geometry.width, self._parameter_numbers, tile_axes, geometry.raised)

    def record(self, bindings: SweepBindings, role: Role) -> SweepRecord:
        """A sweep with these bindings, and no kernels yet."""
        bindings.settle()
        self._reserve(bindings)
        self.accumulates |= bindings.sum_count > 0
        return SweepRecord(
            nodes=self._pools.records(bindings.nodes),
            node_count=len(bindings.nodes),
            bindings=self._pools.records(bindings.bindings),
            binding_count=len(bindings.bindings),
            calls=0,
            call_count=0,
            tiles=1,
            extents=0,
            coefficient_count=bindings.coefficient_count,
            sum_count=bindings.sum_count,
            binds_each_tile=bindings.depends_on_tile,
            undo=role.paired and not role.result,
            seeds=role.paired and bool(role.result),
            share=role.share,
            result=role.result,
        )

    def _reserve(self, bindings: SweepBindings) -> None:
        self.need(ARRAY.nodes, 8 * len(bindings.nodes))
        self.need(ARRAY.node_cotangents, 8 * len(bindings.nodes))
        self.need(ARRAY.scales, 8 * len(bindings.bindings))
        self.need(ARRAY.staging, 8 * bindings.coefficient_count)
        self.need(ARRAY.sums, 8 * bindings.sum_count)
        if self._placer.real_bytes == 4:
            self.need(ARRAY.coefficients, 4 * bindings.coefficient_count)
            self.need(ARRAY.partial_sums, 4 * bindings.sum_count)
