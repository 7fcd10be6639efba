"""Describe a sweep for the straight-line emitter: its phases, with every address as a constant."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from qcompile.backends.common.addressing import KernelCall
from qcompile.backends.common.native.records import ARRAY, SweepRecord
from qcompile.backends.common.replay import route_with_replay
from qcompile.backends.common.sweeps import Role, SweepEncoder
from qcompile.backends.cuda.phases import step_selectors
from qcompile.backends.cuda.records import STRAIGHT_STACK, WARP_SUMS, BindingJob
from qcompile.backends.cuda.tiling import BlockTiling
from qcompile.codegen.cuda.calling import LINE_BYTES, SHARED_BYTES, THREADS, WARP
from qcompile.codegen.cuda.limits import THREAD_AMPLITUDE_BYTES
from qcompile.codegen.cuda.straight_shapes import Affine, Place, StraightPhase, StraightStep, StraightSweep
from qcompile.codegen.placement import PlacedKernel, Selector
from qcompile.codegen.shapes import Mode, state_count
from qcompile.ir.module import Kernel, Sweep
from qcompile.ir.operations import Observe, ObserveMatrix
from qcompile.ir.transform import is_lossy

_STATE, _COTANGENT = 0, 1
_RESIDENT_BLOCKS = {256: 2, 128: 3}
"""By the threads of a block. These leave each thread 128 or 168 registers."""
_SMALL_SHARE = 64
"""A sweep that covers so many times less than the growing state seldom has blocks to fill the card with."""
_FEWEST_THREADS = 128
"""A block takes several rows, if each has fewer threads than this."""


class StraightPhases:
    def __init__(self, encoder: SweepEncoder, tiling: BlockTiling, sweep: Sweep, role: Role) -> None:
        self.jobs: list[SweepRecord] = []
        """The bindings of each phase."""
        self.outputs: list[int] = []
        """In an observable's sweep, the output that each sum belongs to."""
        self._encoder, self._tiling, self._sweep, self._role = encoder, tiling, sweep, role
        self._geometry, self._real_bytes = encoder.placer.geometry, encoder.placer.real_bytes
        self._stores = role.two_states or not role.observes
        self._on_stack: set[int] = set()
        """The numbers of a replay's buffers whose tile lies on the stack."""
        self._stack_tiles = 0
        self._shared_tiles: list[int] = []
        """The states that have a tile in shared memory."""
        calls = self._route()
        self._phases = [
            self._phase(call, following) for call, following in zip(calls, [*calls[1:], None], strict=True)
        ]

    def shape(self, jobs: Sequence[BindingJob]) -> StraightSweep:
        """The sweep, now that its jobs have their places in the scratch."""
        tiling, geometry, amplitude_bytes = self._tiling, self._geometry, 2 * self._real_bytes
        phases = tuple(
            phase._replace(steps=tuple(_relocated(step, job) for step in phase.steps))
            for phase, job in zip(self._phases, jobs, strict=True)
        )
        iterations = max(math.prod(phase.thread_extents) for phase in phases)
        threads = min(1 << (iterations - 1).bit_length(), THREADS)
        shared_bytes = len(self._shared_tiles) * tiling.tile_bytes
        if (
            shared_bytes and threads * amplitude_bytes < LINE_BYTES
        ):  # the rows of one warp start in different banks
            shared_bytes += threads * amplitude_bytes
        rows = max(_FEWEST_THREADS // threads, 1)
        while rows * shared_bytes > SHARED_BYTES and rows * threads > WARP and rows > 1:
            rows //= 2
        held = max(math.prod(phase.slot_extents) * len(phase.sources) for phase in phases) * amplitude_bytes
        tile_extents = tuple(map(geometry.extent, tiling.axes))
        is_small = (
            _SMALL_SHARE * math.prod(tile_extents) * tiling.tile_bytes
            <= geometry.amplitudes * amplitude_bytes
        )
        takes_all_registers = held > THREAD_AMPLITUDE_BYTES or is_small
        return StraightSweep(
            self._real_bytes,
            threads,
            rows,
            blocks=1 if takes_all_registers else _RESIDENT_BLOCKS.get(threads * rows, 1),
            shared_bytes=shared_bytes,
            stack_bytes=self._stack_tiles * tiling.tile_bytes,
            tile_extents=tile_extents,
            phases=phases,
            stack_array=STRAIGHT_STACK,
            scratch_array=ARRAY.staging,
            sums_array=WARP_SUMS,
        )

    def _route(self) -> list[KernelCall]:
        """The kernels, with an empty one at either end if the threads there would not take whole lines."""
        sweep, tiling = self._sweep, self._tiling
        kernels = [node for node in sweep.body if isinstance(node, Kernel)]
        registers = max(self._geometry.size(kernel.slots) for kernel in kernels)
        copier = tiling.copier(registers, threads=1)
        if self._role.two_states and is_lossy(sweep):
            return route_with_replay(replace(sweep, body=(copier, *sweep.body, copier)), tiling)
        calls, body = tiling.route(sweep, buffered=True), sweep.body
        best = self._amplitudes_in_a_line(copier, tiling.in_state)
        if self._amplitudes_in_a_line(kernels[0], calls[0].source) < best:
            body = (copier, *body)
        if self._stores and self._amplitudes_in_a_line(kernels[-1], calls[-1].target) < best:
            body = (*body, copier)
        return tiling.route(replace(sweep, body=body), buffered=True)

    def _amplitudes_in_a_line(self, kernel: Kernel, address: Selector) -> int:
        """How many of a cache line's amplitudes neighbouring threads can take in one instruction."""
        axes = self._tiling.free_axes(kernel)
        steps = self._tiling.along(address, axes)
        return self._geometry.size(axis for axis, step in zip(axes, steps, strict=True) if step < LINE_BYTES)

    def _phase(self, call: KernelCall, following: KernelCall | None) -> StraightPhase:
        tiling, role, kernel = self._tiling, self._role, call.kernel
        two_states = role.two_states and not call.replayed
        placed = self._encoder.placer.place(kernel, self._sweep, two_states)
        axes = tiling.iteration_axes(kernel, call.source)
        if not call.buffered_source or (self._stores and not call.buffered_target):
            address = call.target if call.buffered_source else call.source
            axes.sort(key=lambda axis: tiling.along(address, [axis]))

        def affine(selector: Selector) -> Affine:
            steps = (tuple(tiling.along(selector, each)) for each in (axes, tiling.axes, kernel.slots))
            return Affine(tiling.along(selector, [tiling.one])[0], *steps)

        mode: Mode = "forward" if call.cotangent_only else placed.shape.mode
        if role.observes:  # an empty kernel does not show it
            mode = "seed" if two_states else "measure"
        states = [_COTANGENT] if call.cotangent_only else [_STATE, _COTANGENT][: state_count(mode)]
        sources = tuple(self._source(state, call, affine(call.source)) for state in states)
        targets = tuple(self._target(state, call, following, affine(call.target)) for state in states)
        thread_extents, slot_extents = (
            tuple(map(self._geometry.extent, each)) for each in (axes, kernel.slots)
        )
        return StraightPhase(
            mode, thread_extents, slot_extents, sources, self._steps(call, placed, affine), targets
        )

    def _source(self, state: int, call: KernelCall, address: Affine) -> Place:
        if not call.buffered_source:
            return self._in_array(state, address)
        if state == _STATE and call.source_buffer in self._on_stack:
            return Place("stack", call.source_buffer * self._tiling.tile_bytes, address)
        return self._in_shared(state, address)

    def _target(
        self, state: int, call: KernelCall, following: KernelCall | None, address: Affine
    ) -> Place | None:
        if state == _STATE and self._role.observes and (call.buffered_source or not call.buffered_target):
            return None  # an observable leaves ψ as it is
        if not call.buffered_target:
            return self._in_array(state, address)
        if (
            state == _STATE
            and following
            and following.replayed
            and following.target_buffer > call.target_buffer
        ):
            self._on_stack.add(call.target_buffer)  # the backward pass will come back for this tile
            self._stack_tiles = call.target_buffer + 1
            return Place("stack", call.target_buffer * self._tiling.tile_bytes, address)
        if state == _STATE:
            self._on_stack.discard(call.target_buffer)
        return self._in_shared(state, address)

    def _in_array(self, state: int, address: Affine) -> Place:
        array = self._role.states[state]
        return Place("checkpoint" if array == ARRAY.state else "array", array, address)

    def _in_shared(self, state: int, address: Affine) -> Place:
        if state not in self._shared_tiles:
            self._shared_tiles.append(state)
        return Place("shared", self._shared_tiles.index(state) * self._tiling.tile_bytes, address)

    def _steps(
        self, call: KernelCall, placed: PlacedKernel, affine: Callable[[Selector], Affine]
    ) -> tuple[StraightStep, ...]:
        bindings, steps = self._encoder.new_bindings(sums_by_term=True), []
        for step in placed.steps:
            before = bindings.sum_count
            data = bindings.add(step, call.kernel, call.replayed)
            tables = data.first_table * self._real_bytes, data.second_table * self._real_bytes
            rows, controls = map(affine, step_selectors(step))
            words = tuple(row for row, _ in step.words)
            sums = bindings.sum_count - before
            steps.append(StraightStep(step.shape, tables, rows, controls, data.control_value, words, sums))
        for part in call.kernel.body:
            if isinstance(part, Observe):
                self.outputs += [term.output for term in part.terms]
            elif isinstance(part, ObserveMatrix):
                self.outputs.append(part.output)
        self.jobs.append(self._encoder.record(bindings, self._role))
        return tuple(steps)


def _relocated(step: StraightStep, job: BindingJob) -> StraightStep:
    first, second = step.tables
    return step._replace(tables=(job.coefficients + first, job.coefficients + second))
