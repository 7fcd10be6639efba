"""Encode one sweep for the CPU: its kernels and their addresses."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from qcompile.backends.common.addressing import KernelCall, Tiling
from qcompile.backends.common.bindings import SweepBindings
from qcompile.backends.common.native.records import ARRAY, SweepRecord
from qcompile.backends.common.pools import Pools
from qcompile.backends.common.replay import route_with_replay, starts_with_map
from qcompile.backends.common.sweeps import Role, SweepEncoder
from qcompile.codegen.cpu.library import load_kernel
from qcompile.codegen.placement import PlacedKernel, Placer
from qcompile.ir.module import Module, Sweep
from qcompile.ir.transform import is_lossy

_VECTORS_PER_BINDING = 50
"""Binding a step takes about as long as running it on so many vectors."""


class _RoutedKernel(NamedTuple):
    """What the calls of a kernel share if they have the same tiles, sources and targets."""

    function: int
    other_fields: tuple[int, ...]
    """Those of a `CallRecord` after its steps."""
    steps: int


class CpuSweepEncoder(SweepEncoder):
    def __init__(self, module: Module, placer: Placer, pools: Pools) -> None:
        super().__init__(module, placer, pools)
        self.scratch: dict[int, int] = defaultdict(int)
        """The bytes that each thread needs of each scratch array."""
        self.most_tiles = 1
        self.has_sums = False
        self._tilings: dict[tuple[tuple[int, ...], int], Tiling] = {}
        self._routed: dict[tuple[Tiling, Role], dict[Hashable, _RoutedKernel]] = {}

    def need(self, array: int, size: int) -> None:
        self.scratch[array] = max(self.scratch[array], size)

    def encode(self, sweep: Sweep, role: Role) -> tuple[int, float]:
        """The position of the sweep's record, and a rough count of its vector operations."""
        pools, tiling = self.pools, self._tiling(sweep)
        replays = role.two_states and is_lossy(sweep)
        calls = route_with_replay(sweep, tiling) if replays else tiling.route(sweep)
        bindings = self.new_bindings(tiling.axes)
        encoded: list[int] = []
        steps, known = 0, self._routed.setdefault((tiling, role), {})
        for call in calls:
            kernel, replayed = call.kernel, call.replayed
            if replays and (starts_with_map(kernel) or not call.buffered_source):
                bindings.apply_deferred_scale()
            placed = self.placer.place(kernel, sweep, role.two_states and not replayed)
            is_first, is_last = call is calls[0], call is calls[-1]
            key = placed, call[1:], is_first, is_last
            routed = known.get(key)
            if routed is None:
                routed = known[key] = self._route(placed, call, role, tiling, is_first, is_last)
            data = pools.records([bindings.add(step, kernel, replayed) for step in placed.steps])
            encoded += (routed.function, data, *routed.other_fields)
            steps += routed.steps
        if calls[0].buffered_target:
            self.need(ARRAY.state_tile, tiling.tile_bytes * (1 + max(call.target_buffer for call in calls)))
            self.need(ARRAY.cotangent_tile, tiling.tile_bytes if role.two_states else 0)
        self.most_tiles = max(self.most_tiles, tiling.count)
        record = self.record(bindings, role)._replace(
            calls=pools.append(encoded),
            call_count=len(calls),
            tiles=tiling.count,
            extents=pools.shared(tiling.extents),
        )
        work = len(role.states_in_use) * steps * (tiling.count * tiling.vectors + _VECTORS_PER_BINDING)
        evaluations = tiling.count if bindings.depends_on_tile else 1
        return pools.append(record), work + len(bindings.nodes) * evaluations

    def _route(
        self,
        placed: PlacedKernel,
        call: KernelCall,
        role: Role,
        tiling: Tiling,
        is_first: bool,
        is_last: bool,
    ) -> _RoutedKernel:
        shape = placed.shape
        if role.observes and is_first and call.buffered_target:
            shape = shape._replace(copies_state=True)
        if call.cotangent_only:
            shape = shape._replace(mode="forward")
        if role.interleaves and is_last:
            shape = shape._replace(interleaves=True)
        selectors = (call.source, call.target, *(each for step in placed.steps for each in step.selectors))
        self.need(ARRAY.starts, 8 * len(selectors))
        addressing = tiling.encode(call.kernel.slots, selectors)
        return _RoutedKernel(
            self.pools.address(load_kernel(shape)),
            (*addressing, len(selectors), *_operands(call, role, tiling.tile_bytes)),
            steps=placed.steps[0].rows if shape.looped else len(placed.steps),
        )

    def record(self, bindings: SweepBindings, role: Role) -> SweepRecord:
        self.has_sums |= bindings.sum_count > 0
        self.need(ARRAY.nodes, 8 * len(bindings.nodes))
        self.need(ARRAY.node_cotangents, 8 * len(bindings.nodes))
        self.need(ARRAY.scales, 8 * len(bindings.bindings))
        self.need(ARRAY.staging, 8 * bindings.coefficient_count)
        self.need(ARRAY.sums, 8 * bindings.sum_count)
        if self.placer.real_bytes == 4:
            self.need(ARRAY.coefficients, 4 * bindings.coefficient_count)
            self.need(ARRAY.partial_sums, 4 * bindings.sum_count)
        return super().record(bindings, role)

    def _tiling(self, sweep: Sweep) -> Tiling:
        key = sweep.tile, sweep.zero
        if key not in self._tilings:
            self._tilings[key] = Tiling(*key, self.placer.geometry, self.vector_bytes, self.pools)
        return self._tilings[key]


def _operands(call: KernelCall, role: Role, tile_bytes: int) -> tuple[int, ...]:
    """The last fields of a `CallRecord`: the arrays that a kernel loads from and stores to."""

    def arrays(is_buffered: bool) -> tuple[int, int]:
        state, cotangent = (ARRAY.state_tile, ARRAY.cotangent_tile) if is_buffered else role.states
        return (cotangent, state) if call.cotangent_only else (state, cotangent)

    source_offset = call.source_buffer * tile_bytes if call.buffered_source else 0
    target_offset = call.target_buffer * tile_bytes if call.buffered_target else 0
    return *arrays(call.buffered_source), *arrays(call.buffered_target), source_offset, target_offset
