"""Encode one sweep for a GPU: its phases, and the jobs that bind them."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from qcompile.backends.common.addressing import Stop
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY, SweepRecord
from qcompile.backends.common.pools import Pools
from qcompile.backends.common.replay import route_with_replay
from qcompile.backends.common.sweeps import Role, SweepEncoder
from qcompile.backends.cuda.compiler import Kernel as DeviceKernel
from qcompile.backends.cuda.records import Job
from qcompile.backends.cuda.tiling import BlockTiling
from qcompile.codegen.cuda.calling import (
    PHASE,
    SHARED_BYTES,
    STEP,
    Phase,
    Section,
    StepRecord,
    SweepLaunch,
    SweepShape,
)
from qcompile.codegen.placement import PlacedKernel, PlacedStep, Placer, Selector
from qcompile.codegen.shapes import MatrixStep, Mode, PauliStep, RescaleStep, Step
from qcompile.ir.module import Module, Sweep
from qcompile.ir.transform import is_lossy

CopyKind = Literal["gather", "scatter"]


@dataclass
class Launch:
    """A kernel with its record, and what has to be bound before it runs."""

    kernel: DeviceKernel
    record: int
    threads: int = 0
    """For any kernel but a sweep, which has a block for each tile of its `grid`. Minus the number of a result
    asks for a thread for each of its shots."""
    grid: tuple[int, int] = (1, 1)
    shared_bytes: int = 0
    stack_bytes: int = 0
    jobs: list[Job] = field(default_factory=list)
    scratch_bytes: int = 0
    accumulators: int = 0
    """How many a sweep has, which are to be folded after it."""


class _Family(NamedTuple):
    """The sweeps that share one function. Keeping the kinds apart lets each have the fewest registers."""

    paired: bool
    observes: bool
    in_shared: bool


class DeviceSweeps(SweepEncoder):
    def __init__(self, module: Module, placer: Placer, pools: Pools, arrays: int) -> None:
        super().__init__(module, placer, pools)
        self._arrays = arrays
        self._block_tilings: dict[tuple[tuple[int, ...], int], BlockTiling] = {}
        self._launches: dict[_Family, list[Launch]] = defaultdict(list)
        self._uses: dict[_Family, list[tuple[int, Section, Step | None]]] = defaultdict(list)
        """Where in the code the number of a section, or of a step's case, is to go."""

    def launch(self, sweep: Sweep, role: Role) -> Launch:
        key, pools = (sweep.tile, sweep.zero), self._pools
        if key not in self._block_tilings:
            self._block_tilings[key] = BlockTiling(*key, self._placer.geometry, self._vector_bytes, pools)
        phases = _Phases(self, self._placer, self._block_tilings[key], sweep, role)
        launch = Launch(
            "", 0, grid=phases.tiling.grid, accumulators=sum(each.sum_count for each in phases.bound)
        )
        self.add_jobs(launch, phases.bound)
        buffer_bytes = phases.tiling.tile_bytes * (1 + role.paired)
        family = _Family(role.paired, bool(role.result), buffer_bytes <= SHARED_BYTES)
        launch.shared_bytes, below = (buffer_bytes, 0) if family.in_shared else (0, buffer_bytes)
        launch.stack_bytes = below + phases.stack_tiles * phases.tiling.tile_bytes
        encoded = []
        for section, phase, job, steps in phases.listed:
            position = pools.records(self._relocated(step, launch.jobs[job]) for _, step in steps)
            for number, (shape, _) in enumerate(steps):
                self._uses[family].append((position + number * len(STEP) + STEP.case, section, shape))
            encoded.append(phase._replace(offset=below + phase.offset, steps=position, step_count=len(steps)))
        position = pools.records(encoded)
        for number, (section, *_) in enumerate(phases.listed):
            self._uses[family].append((position + number * len(PHASE) + PHASE.section, section, None))
        arrays = ARRAY.state, ARRAY.staging, ARRAY.partial_sums, ARRAY.state_tile
        launch.record = pools.append(SweepLaunch(position, len(encoded), *arrays, launch.stack_bytes))
        self._launches[family].append(launch)
        return launch

    def add_jobs(self, launch: Launch, bound: list[SweepRecord]) -> None:
        """Lay out the scratch: all the sums, and then each job's coefficients and its private part."""
        sums, end = 0, 8 * sum(each.sum_count for each in bound)
        for each in bound:
            private = end + 8 * each.coefficient_count
            launch.jobs.append(Job(self._pools.append(each), sums, end, private))
            sums, end = sums + 8 * each.sum_count, private + self._private_bytes(each)
        launch.scratch_bytes = end

    def _private_bytes(self, job: SweepRecord) -> int:
        numbers = (
            records.FRAME_SIZE + self._arrays + 2 * job.node_count + job.binding_count + job.coefficient_count
        )
        return 8 * numbers + records.MATRICES_BYTES

    def _relocated(self, step: StepRecord, job: Job) -> StepRecord:
        first, second = (
            job.coefficients + table * self._placer.real_bytes
            for table in (step.first_table, step.second_table)
        )
        return step._replace(
            first_table=first, second_table=second, accumulators=job.sums // 8 + step.accumulators
        )

    def assign_shapes(self) -> None:
        """Number the sections and cases in a fixed order, so that circuits with the same ones share code."""
        geometry = self._placer.geometry
        mixed_radix = any(geometry.dims[wire] != 2 for wire in geometry.outer_wires)
        for family, uses in self._uses.items():
            found: dict[Section, set[Step]] = defaultdict(set)
            for _, section, step in uses:
                found[section].update([] if step is None else [step])
            cases = {
                section: {step: case for case, step in enumerate(sorted(found[section], key=repr))}
                for section in sorted(found)
            }
            numbers = {section: number for number, section in enumerate(cases)}
            for position, section, step in uses:
                self._pools.code[position] = numbers[section] if step is None else cases[section][step]
            sections = tuple((section, tuple(steps)) for section, steps in cases.items())
            for launch in self._launches[family]:
                launch.kernel = SweepShape(self._placer.real_bytes, mixed_radix, family.in_shared, sections)


class _Phases:
    """The phases of one sweep. ψ and λ are tiles 0 and 1 of the block's buffer."""

    def __init__(
        self, encoder: SweepEncoder, placer: Placer, tiling: BlockTiling, sweep: Sweep, role: Role
    ) -> None:
        self.tiling, self._encoder, self._role, self._geometry = tiling, encoder, role, placer.geometry
        self.listed: list[tuple[Section, Phase, int, list[tuple[Step, StepRecord]]]] = []
        self.bound: list[SweepRecord] = []
        self.stack_tiles = 0
        self._copier = tiling.copier(64 // placer.real_bytes)
        if role.paired and is_lossy(sweep):
            gather, scatter = tiling.route(replace(sweep, body=(self._copier,) * 2), buffered=True)
            stops = [stop._replace(source=tiling.in_buffer) for stop in route_with_replay(sweep, tiling)]
        else:
            body = (self._copier, *sweep.body, self._copier)
            gather, *stops, scatter = tiling.route(replace(sweep, body=body), buffered=True)
        tiles = range(1 + role.paired)
        for tile in tiles:
            self._copy(
                "gather", gather.source, gather.target, tile, role.states[tile], barrier=tile == tiles[-1]
            )
        self._spare = max((stop.target_level for stop in stops), default=0)
        saved: set[int] = set()
        for stop in stops:
            if stop.replayed and stop.target_level > stop.source_level:
                saved.add(stop.source_level)
                self._through_stack("scatter", 0, stop.source_level)
            elif not (stop.replayed or stop.alone) and stop.source_level in saved:
                saved.remove(stop.source_level)
                self._through_stack("gather", 0, stop.source_level)
            if stop.kernel.body:
                self._compute(stop, placer.place(stop.kernel, sweep, role.paired and not stop.replayed))
        for tile in tiles[bool(role.result) :]:
            self._copy("scatter", scatter.source, scatter.target, tile, role.states[tile], barrier=False)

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
        tiling, slots = self.tiling, self._copier.slots
        axes, registers = tiling.iteration_axes(self._copier, source), self._geometry.size(slots)
        origin, goal = (tiling.selector(selector, axes, slots) for selector in (source, target))
        phase = Phase(
            0, barrier, tiling.vectors // registers, registers, origin, goal, tile * tiling.tile_bytes
        )
        self.listed.append(
            (Section(kind, "apply", registers), phase._replace(array=array, offset=offset), 0, [])
        )

    def _through_stack(self, kind: CopyKind, tile: int, level: int) -> None:
        self.stack_tiles, inside = max(self.stack_tiles, level + 1), self.tiling.in_buffer
        self._copy(kind, inside, inside, tile, -1, barrier=True, offset=level * self.tiling.tile_bytes)

    def _compute(self, stop: Stop, placed: PlacedKernel) -> None:
        tiling, slots, shape = self.tiling, stop.kernel.slots, placed.shape
        axes, registers = tiling.iteration_axes(stop.kernel, stop.source), self._geometry.size(slots)
        bindings, steps = self._encoder.new_bindings(), []
        for step in placed.steps:
            data = bindings.add(step, replayed=stop.replayed)
            rows, controls = (tiling.selector(each, axes, slots) for each in _selectors(step))
            record = StepRecord(
                0, data.first_table, data.second_table, data.accumulators, data.control_value, rows, controls
            )
            steps.append((step.shape, record))
        self.bound.append(self._encoder.record(bindings, self._role))
        address, job = tiling.selector(stop.source, axes, slots), len(self.bound) - 1
        phase = Phase(0, True, tiling.vectors // registers, registers, address, address, 0, tiling.tile_bytes)
        mode: Mode = "apply" if stop.alone else shape.mode
        if not shape.looped:
            phase = phase._replace(first=stop.alone * tiling.tile_bytes)
            self.listed.append((Section("compute", mode, registers), phase, job, steps))
            return
        # A looped section has one step. In place of a count of registers, it says whether that has controls.
        matrix = steps[0][0]
        assert isinstance(matrix, MatrixStep)
        steps = [(matrix._replace(accumulates=False, summed=False), steps[0][1])]
        if mode in ("measure", "seed"):
            self.listed.append((Section("looped", mode, 0), phase, job, steps))
            return
        only_cotangent = stop.alone or (matrix.summed and mode == "undo")
        for tile in range(only_cotangent, 1 + (shape.mode == "undo")):
            product = phase._replace(first=tile * tiling.tile_bytes, offset=self._spare * tiling.tile_bytes)
            self.listed.append((Section("looped", "apply", matrix.guard.by_iteration), product, job, steps))
            self._through_stack("gather", tile, self._spare)


def _selectors(step: PlacedStep) -> tuple[Selector, Selector]:
    """Those of the table's row and of the controls; an empty one where there is none."""
    if isinstance(step.shape, RescaleStep):
        return (), ()
    selects = isinstance(step.shape, PauliStep) and step.shape.selects
    return step.selectors[0] if selects else (), step.selectors[-1] if step.shape.guard.by_iteration else ()
