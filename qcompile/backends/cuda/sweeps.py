"""Encode sweeps for a GPU: write out their phases, lay out their scratch, and give each its kernel."""

from collections import defaultdict
from typing import NamedTuple

from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY, SweepRecord
from qcompile.backends.common.pools import Pools
from qcompile.backends.common.sweeps import Role, SweepEncoder
from qcompile.backends.cuda.launches import Launch, TileLaunch
from qcompile.backends.cuda.phases import SweepPhases
from qcompile.backends.cuda.records import BindingJob
from qcompile.backends.cuda.tiling import BlockTiling
from qcompile.codegen.cuda.calling import (
    PHASE,
    SHARED_BYTES,
    STEP,
    Section,
    StepRecord,
    SweepLaunch,
    SweepShape,
)
from qcompile.codegen.placement import Placer
from qcompile.codegen.shapes import Step
from qcompile.ir.module import Module, Sweep


class _Family(NamedTuple):
    """The sweeps that share one kernel. Keeping the kinds apart lets each have the fewest registers."""

    two_states: bool
    observes: bool
    in_shared: bool


class _Members:
    """The launches of a family, and where in the code the numbers of its sections and steps will go."""

    def __init__(self) -> None:
        self.launches: list[TileLaunch] = []
        self.sections: list[tuple[int, Section]] = []
        self.steps: list[tuple[int, Section, Step]] = []


class DeviceSweepEncoder(SweepEncoder):
    def __init__(self, module: Module, placer: Placer, pools: Pools, arrays: int) -> None:
        super().__init__(module, placer, pools)
        self._arrays = arrays
        self._tilings: dict[tuple[tuple[int, ...], int], BlockTiling] = {}
        self._families: dict[_Family, _Members] = defaultdict(_Members)

    def launch(self, sweep: Sweep, role: Role) -> TileLaunch:
        """A launch that has no kernel until `assign_kernels` has seen all the sweeps."""
        pools, tiling = self.pools, self._tiling(sweep)
        listing = SweepPhases(self, tiling, sweep, role)
        buffer_bytes = tiling.tile_bytes * len(role.states_in_use)
        in_shared = buffer_bytes <= SHARED_BYTES
        stack_start = 0 if in_shared else buffer_bytes  # a buffer that is too large lies before the stack
        launch = TileLaunch(
            kernel="",
            record=0,
            grid=tiling.grid,
            stack_bytes=stack_start + listing.stack_tiles * tiling.tile_bytes,
            shared_bytes=buffer_bytes if in_shared else 0,
            accumulators=sum(job.sum_count for job in listing.jobs),
        )
        self.add_jobs(launch, listing.jobs)
        members = self._families[_Family(role.two_states, role.observes, in_shared)]
        members.launches.append(launch)
        phases = []
        for section, phase, steps, job in listing.phases:
            position = pools.records(self._relocated(record, launch.jobs[job]) for _, record in steps)
            for number, (step, _) in enumerate(steps):
                members.steps.append((position + number * len(STEP) + STEP.case, section, step))
            phases.append(
                phase._replace(offset=stack_start + phase.offset, steps=position, step_count=len(steps))
            )
        position = pools.records(phases)
        for number, listed in enumerate(listing.phases):
            members.sections.append((position + number * len(PHASE) + PHASE.section, listed.section))
        arrays = ARRAY.state, ARRAY.staging, ARRAY.partial_sums, ARRAY.state_tile
        launch.record = pools.append(SweepLaunch(position, len(phases), *arrays, launch.stack_bytes))
        return launch

    def add_jobs(self, launch: Launch, jobs: list[SweepRecord]) -> None:
        """Lay out the scratch: all the sums, and then each job's coefficients and its private part."""
        sums, end = 0, 8 * sum(job.sum_count for job in jobs)
        for job in jobs:
            private = end + 8 * job.coefficient_count
            launch.jobs.append(BindingJob(self.pools.append(job), sums, end, private))
            sums += 8 * job.sum_count
            end = private + self._private_bytes(job)
        launch.scratch_bytes = end

    def assign_kernels(self) -> None:
        """Number the sections and cases in a fixed order, so that circuits with the same ones share code."""
        code, placer = self.pools.code, self.placer
        for family, members in self._families.items():
            sections = sorted({section for _, section in members.sections})
            used = sorted(
                {(section, step) for _, section, step in members.steps}, key=lambda use: repr(use[1])
            )
            cases = {section: [step for owner, step in used if owner == section] for section in sections}
            numbers = {
                (section, step): number for section in sections for number, step in enumerate(cases[section])
            }
            for position, section in members.sections:
                code[position] = sections.index(section)
            for position, section, step in members.steps:
                code[position] = numbers[section, step]
            listed = tuple((section, tuple(steps)) for section, steps in cases.items())
            for launch in members.launches:
                launch.kernel = SweepShape(
                    placer.real_bytes, placer.geometry.mixed_radix, family.in_shared, listed
                )

    def _tiling(self, sweep: Sweep) -> BlockTiling:
        key = sweep.tile, sweep.zero
        if key not in self._tilings:
            self._tilings[key] = BlockTiling(*key, self.placer.geometry, self.vector_bytes, self.pools)
        return self._tilings[key]

    def _private_bytes(self, job: SweepRecord) -> int:
        """The frame and the scratch arrays that `native.binding.prepare` lays out."""
        frame = records.FRAME_SIZE + self._arrays
        numbers = frame + 2 * job.node_count + job.binding_count + job.coefficient_count
        return 8 * numbers + records.MATRICES_BYTES

    def _relocated(self, step: StepRecord, job: BindingJob) -> StepRecord:
        """A step with its offsets counted from the start of the sweep's scratch, and not of its job's."""
        return step._replace(
            first_table=job.coefficients + step.first_table * self.placer.real_bytes,
            second_table=job.coefficients + step.second_table * self.placer.real_bytes,
            accumulators=job.sums // 8 + step.accumulators,
        )
