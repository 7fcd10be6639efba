"""List the phases in which a block takes one tile through a sweep. `codegen.cuda.calling` has the format."""

from dataclasses import replace
from typing import Literal, NamedTuple

from qcompile.backends.common.addressing import KernelCall
from qcompile.backends.common.native.records import SweepRecord
from qcompile.backends.common.replay import route_with_replay
from qcompile.backends.common.sweeps import Role, SweepEncoder
from qcompile.backends.cuda.tiling import BlockTiling
from qcompile.codegen.cuda.calling import STACK, THREADS, Phase, Section, StepRecord
from qcompile.codegen.placement import PlacedKernel, PlacedStep, Selector
from qcompile.codegen.shapes import OBSERVING_MODES, MatrixStep, PauliStep, RescaleStep, Step
from qcompile.ir.module import Sweep
from qcompile.ir.transform import is_lossy

CopyKind = Literal["gather", "scatter"]
_STATE, _COTANGENT = 0, 1
"""The numbers of the two tiles in a block's buffer."""


class ListedPhase(NamedTuple):
    section: Section
    phase: Phase
    steps: tuple[tuple[Step, StepRecord], ...] = ()
    job: int = 0
    """The number of the job that binds those steps."""


class SweepPhases:
    def __init__(self, encoder: SweepEncoder, tiling: BlockTiling, sweep: Sweep, role: Role) -> None:
        self.phases: list[ListedPhase] = []
        self.jobs: list[SweepRecord] = []
        """The bindings of each kernel of the sweep."""
        self.stack_tiles = 0
        self._encoder, self._tiling, self._sweep, self._role = encoder, tiling, sweep, role
        self._geometry = encoder.placer.geometry
        self._copier = tiling.copier(64 // encoder.placer.real_bytes, THREADS)

        gather, calls, scatter = self._route()
        self._free_stack_tile = max((call.target_buffer for call in calls), default=0)
        arrays = dict(enumerate(role.states_in_use))
        for tile, array in arrays.items():
            self._copy("gather", gather.source, gather.target, tile, array, barrier=tile == max(arrays))
        self._run_kernels(calls)
        if role.observes:  # an observable leaves ψ as it is
            del arrays[_STATE]
        for tile, array in arrays.items():
            self._copy("scatter", scatter.source, scatter.target, tile, array, barrier=False)

    def _route(self) -> tuple[KernelCall, list[KernelCall], KernelCall]:
        """The copy into the buffer, the sweep's kernels, and the copy out of the buffer."""
        sweep, tiling, copier = self._sweep, self._tiling, self._copier
        if self._role.two_states and is_lossy(sweep):
            gather, scatter = tiling.route(replace(sweep, body=(copier, copier)), buffered=True)
            calls = [call._replace(source=tiling.in_buffer) for call in route_with_replay(sweep, tiling)]
        else:
            with_copies = replace(sweep, body=(copier, *sweep.body, copier))
            gather, *calls, scatter = tiling.route(with_copies, buffered=True)
        return gather, calls, scatter

    def _run_kernels(self, calls: list[KernelCall]) -> None:
        """A block has one buffer for ψ, so the tiles that a replay keeps go to the block's stack."""
        saved: set[int] = set()
        for call in calls:
            if call.replayed and call.target_buffer > call.source_buffer:
                saved.add(call.source_buffer)
                self._copy_stack("scatter", _STATE, call.source_buffer)
            elif not (call.replayed or call.cotangent_only) and call.source_buffer in saved:
                saved.remove(call.source_buffer)
                self._copy_stack("gather", _STATE, call.source_buffer)
            if call.kernel.body:
                two_states = self._role.two_states and not call.replayed
                self._compute(call, self._encoder.placer.place(call.kernel, self._sweep, two_states))

    def _copy(
        self,
        kind: CopyKind,
        source: Selector,
        target: Selector,
        tile: int,
        array: int,
        *,
        barrier: bool,
        offset: int = 0,
    ) -> None:
        tiling, slots = self._tiling, self._copier.slots
        axes, registers = tiling.iteration_axes(self._copier, source), self._geometry.size(slots)
        phase = Phase(
            section=0,
            barrier=barrier,
            iterations=tiling.vectors // registers,
            registers=registers,
            source=tiling.selector(source, axes, slots),
            target=tiling.selector(target, axes, slots),
            first=tile * tiling.tile_bytes,
            array=array,
            offset=offset,
        )
        self.phases.append(ListedPhase(Section(kind, "forward", registers), phase))

    def _copy_stack(self, kind: CopyKind, tile: int, stack_tile: int) -> None:
        self.stack_tiles = max(self.stack_tiles, stack_tile + 1)
        address, offset = self._tiling.in_buffer, stack_tile * self._tiling.tile_bytes
        self._copy(kind, address, address, tile, STACK, barrier=True, offset=offset)

    def _compute(self, call: KernelCall, placed: PlacedKernel) -> None:
        tiling, slots = self._tiling, call.kernel.slots
        axes, registers = tiling.iteration_axes(call.kernel, call.source), self._geometry.size(slots)
        bindings, steps = self._encoder.new_bindings(), []
        for step in placed.steps:
            data = bindings.add(step, call.kernel, call.replayed)
            rows, controls = (tiling.selector(each, axes, slots) for each in step_selectors(step))
            tables = data.first_table, data.second_table
            steps.append(
                (step.shape, StepRecord(0, *tables, data.accumulators, data.control_value, rows, controls))
            )
        job = len(self.jobs)
        self.jobs.append(self._encoder.record(bindings, self._role))
        address = tiling.selector(call.source, axes, slots)
        phase = Phase(
            section=0,
            barrier=True,
            iterations=tiling.vectors // registers,
            registers=registers,
            source=address,
            target=address,
            first=tiling.tile_bytes if call.cotangent_only else 0,
            second=tiling.tile_bytes,
        )
        section = Section("compute", "forward" if call.cotangent_only else placed.shape.mode, registers)
        listed = ListedPhase(section, phase, tuple(steps), job)
        if placed.shape.looped:
            self._looped(call, listed)
        else:
            self.phases.append(listed)

    def _looped(self, call: KernelCall, listed: ListedPhase) -> None:
        """A wide matrix. The product of a gate goes to the stack, and another phase brings it back."""
        (matrix, record), mode = listed.steps[0], listed.section.mode
        assert isinstance(matrix, MatrixStep)
        listed = listed._replace(steps=((matrix._replace(accumulates=False, summed=False), record),))
        if mode in OBSERVING_MODES:
            self.phases.append(listed._replace(section=Section("looped", mode)))
            return
        if mode == "backward" and matrix.accumulates:
            section = Section("looped", mode, has_controls=matrix.guard.by_iteration)
            self.phases.append(listed._replace(section=section))
        if call.cotangent_only or (mode == "backward" and matrix.summed):  # a replay restores ψ
            tiles = [_COTANGENT]
        else:
            tiles = [_STATE, _COTANGENT] if mode == "backward" else [_STATE]
        section, size = (
            Section("looped", "forward", has_controls=matrix.guard.by_iteration),
            self._tiling.tile_bytes,
        )
        for tile in tiles:
            product = listed.phase._replace(first=tile * size, offset=self._free_stack_tile * size)
            self.phases.append(listed._replace(section=section, phase=product))
            self._copy_stack("gather", tile, self._free_stack_tile)


def step_selectors(step: PlacedStep) -> tuple[Selector, Selector]:
    """The selectors of the table's row and of the controls. Each is empty if the step has none."""
    if isinstance(step.shape, RescaleStep):
        return (), ()
    rows = step.selectors[0] if isinstance(step.shape, PauliStep) and step.shape.selects else ()
    controls = step.selectors[-1] if step.shape.guard.by_iteration else ()
    return rows, controls
