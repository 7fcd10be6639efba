"""Encode sweeps for a GPU: write out their phases, lay out their scratch, and give each its kernel."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from qcompile.backends.common.bindings import SweepBindings
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY, NONE, SweepRecord
from qcompile.backends.common.pools import Pools
from qcompile.backends.common.schedule import Schedule
from qcompile.backends.common.sweeps import Role, SweepEncoder
from qcompile.backends.cuda.launches import GridLaunch, Launch, Share, StraightLaunch, TileLaunch
from qcompile.backends.cuda.phases import SweepPhases
from qcompile.backends.cuda.records import (
    ACROSS_PARTS,
    FOLDED_SUMS,
    STRAIGHT_STACK,
    WARP_SUMS,
    WITHIN_PARTS,
    BindingJob,
    FoldRecord,
)
from qcompile.backends.cuda.straight_phases import StraightPhases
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
from qcompile.codegen.cuda.limits import Card
from qcompile.codegen.shapes import Step
from qcompile.ir.expression import Expression
from qcompile.ir.limits import is_looped
from qcompile.ir.module import Sweep
from qcompile.ir.transform import operations

_PART_BYTES = 256 << 20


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
    def __init__(self, schedule: Schedule, pools: Pools, arrays: int, card: Card) -> None:
        super().__init__(schedule.forward, schedule.placer, pools)
        self._card, self._is_straight = card, schedule.is_straight
        self._frame_bytes = 8 * (records.FRAME_SIZE + arrays) + records.MATRICES_BYTES
        self._entries: dict[SweepRecord, list[tuple[Expression, int]]] = {}
        self._tilings: dict[tuple[tuple[int, ...], int], BlockTiling] = {}
        self._families: dict[_Family, _Members] = defaultdict(_Members)

    def record(self, bindings: SweepBindings, role: Role) -> SweepRecord:
        record = super().record(bindings, role)
        self._entries[record] = bindings.entries()
        return record

    def launch(self, sweep: Sweep, role: Role) -> Launch:
        """A matrix that is too wide for registers is applied in a loop, which only the general kernel has."""
        dims = self.placer.geometry.dims
        if self._is_straight and not any(is_looped(each, dims) for each in operations(sweep.body)):
            launch = self._straight_launch(sweep, role)
            if launch.shared_bytes <= self._card.block_shared_bytes:
                return launch
        return self._general_launch(sweep, role)

    def _straight_launch(self, sweep: Sweep, role: Role) -> StraightLaunch:
        """If the stacks or the warps' sums of all the tiles would take much memory, it runs in parts."""
        tiling = self._tiling(sweep)
        listing, launch = StraightPhases(self, tiling, sweep, role), StraightLaunch("", 0, tiling.count)
        self.add_jobs(launch, listing.jobs)
        launch.shares += [
            Share(8 * number, role.result, NONE, each) for number, each in enumerate(listing.outputs)
        ]
        launch.kernel = shape = listing.shape(launch.jobs)
        launch.shared_bytes = shape.rows * shape.shared_bytes
        tile_bytes = {
            STRAIGHT_STACK: shape.stack_bytes,
            WARP_SUMS: shape.warps * shape.sums * shape.real_bytes,
        }
        launch.tiles = min(tiling.count, max(_PART_BYTES // max(*tile_bytes.values(), 1), 1))
        launch.sizes = {array: launch.tiles * size for array, size in tile_bytes.items()}
        for first in range(0, tiling.count, launch.tiles):
            tiles = min(launch.tiles, tiling.count - first)
            if first:
                launch.followers.append(
                    (StraightLaunch(shape, 0, tiles, shared_bytes=launch.shared_bytes), first)
                )
            launch.followers += self._folds(shape.sums, tiles * shape.warps) if shape.sums else []
        return launch

    def _folds(self, sums: int, warps: int) -> list[tuple[Launch, int]]:
        parts = math.isqrt(warps)
        record, sizes = self.pools.shared(FoldRecord(sums, warps, parts)), {FOLDED_SUMS: 8 * parts * sums}
        return [
            (GridLaunch("sums.fold_warps", record, parts * sums, sizes=sizes), WITHIN_PARTS),
            (GridLaunch("sums.fold_warps", record, sums), ACROSS_PARTS),
        ]

    def _general_launch(self, sweep: Sweep, role: Role) -> TileLaunch:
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
        if launch.accumulators:
            launch.followers.append((GridLaunch("sums.fold_copies", 0, launch.accumulators), 0))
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
            if job.sum_count and (job.is_backward or job.seed_factor):
                launch.shares += self._gradient_shares(job, private)
        launch.scratch_bytes, launch.has_sums = end, sums > 0

    def _gradient_shares(self, job: SweepRecord, private: int) -> Iterator[Share]:
        cotangents = private + self._frame_bytes + 8 * job.node_count
        for entry, node in self._entries[job]:
            (name, offset), (shift,) = entry.payload, entry.operands
            yield Share(cotangents + 8 * node, ARRAY.gradient, self.parameter_numbers[name], offset, shift)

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
        """`native.binding.prepare` lays these out: the frame, the nodes, their cotangents, and the rest."""
        return self._frame_bytes + 8 * (2 * job.node_count + job.binding_count + job.coefficient_count)

    def _relocated(self, step: StepRecord, job: BindingJob) -> StepRecord:
        """A step with its offsets counted from the start of the sweep's scratch, and not of its job's."""
        return step._replace(
            first_table=job.coefficients + step.first_table * self.placer.real_bytes,
            second_table=job.coefficients + step.second_table * self.placer.real_bytes,
            accumulators=job.sums // 8 + step.accumulators,
        )
