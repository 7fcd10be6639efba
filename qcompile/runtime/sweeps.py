"""Encode one sweep: its kernels, their addresses and their bindings."""

from collections import defaultdict
from typing import NamedTuple

from qcompile.codegen.cpu.library import load_kernel
from qcompile.codegen.placement import Placer
from qcompile.ir.module import Module, Sweep
from qcompile.runtime.addressing import Tiling
from qcompile.runtime.bindings import SweepBindings
from qcompile.runtime.native.records import ARRAY, CallRecord, SweepRecord
from qcompile.runtime.pools import Pools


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
        stops = tiling.route(sweep)
        buffered = stops[0].buffered_target
        places = {False: role.states, True: (ARRAY.state_tile, ARRAY.cotangent_tile)}
        bindings = SweepBindings(pools, geometry.width, self._parameter_numbers, tiling)
        calls, steps = [], 0
        for stop in stops:
            placed = self._placer.place(stop.kernel, sweep, role.paired)
            shape = placed.shape
            if role.result and buffered and stop is stops[0]:
                shape = shape._replace(copies_state=True)
            if role.interleaves and stop is stops[-1]:
                shape = shape._replace(interleaves=True)
            selectors = (
                stop.source,
                stop.target,
                *(selector for step in placed.steps for selector in step.selectors),
            )
            calls.append(
                CallRecord(
                    pools.address(load_kernel(shape)),
                    pools.records([bindings.add(step) for step in placed.steps]),
                    *tiling.encode(stop.kernel.slots, selectors),
                    len(selectors),
                    *places[stop.buffered_source],
                    *places[stop.buffered_target],
                )
            )
            self.need(ARRAY.starts, 8 * len(selectors))
            steps += placed.steps[0].rows if shape.looped else len(placed.steps)
        bindings.finish()
        self._reserve(bindings)
        self.accumulates |= bindings.sum_count > 0
        for array in places[True][: buffered * (1 + role.paired)]:
            self.need(array, tiling.vectors * self._vector_bytes)
        self.tiles = max(self.tiles, tiling.count)
        record = SweepRecord(
            nodes=pools.records(bindings.nodes),
            node_count=len(bindings.nodes),
            bindings=pools.records(bindings.bindings),
            binding_count=len(bindings.bindings),
            calls=pools.records(calls),
            call_count=len(calls),
            tiles=tiling.count,
            extents=pools.shared(tiling.extents),
            coefficient_count=bindings.coefficient_count,
            sum_count=bindings.sum_count,
            binds_each_tile=bindings.depends_on_tile,
            undo=role.paired and not role.result,
            seeds=role.paired and bool(role.result),
            share=role.share,
            result=role.result,
        )
        # Binding a step takes about as long as running it on fifty vectors.
        work = (1 + role.paired) * steps * (tiling.count * tiling.vectors + 50)
        return pools.append(record), work + len(bindings.nodes) * tiling.count**bindings.depends_on_tile

    def _reserve(self, bindings: SweepBindings) -> None:
        self.need(ARRAY.nodes, 8 * len(bindings.nodes))
        self.need(ARRAY.node_cotangents, 8 * len(bindings.nodes))
        self.need(ARRAY.scales, 8 * len(bindings.bindings))
        self.need(ARRAY.staging, 8 * bindings.coefficient_count)
        self.need(ARRAY.sums, 8 * bindings.sum_count)
        if self._placer.real_bytes == 4:
            self.need(ARRAY.coefficients, 4 * bindings.coefficient_count)
            self.need(ARRAY.partial_sums, 4 * bindings.sum_count)
