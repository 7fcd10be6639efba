"""Encode scheduled modules as scripts of kernel launches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from qcompile._support.errors import InvalidValueError
from qcompile.backends.common import views
from qcompile.backends.common.checkpoints import executed
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import Instruction, OffsetsRecord, SweepRecord, TraceRecord
from qcompile.backends.common.plan import Encoder, Plan, result_array
from qcompile.backends.common.pools import Pools
from qcompile.backends.common.sweeps import Role
from qcompile.backends.common.traces import TraceEncoder
from qcompile.backends.cuda import records as device_records
from qcompile.backends.cuda.records import Job, ReductionRecord, SamplingRecord, TransferRecord
from qcompile.backends.cuda.sweeps import DeviceSweeps, Launch
from qcompile.codegen.placement import Placer
from qcompile.ir.module import Module, Readout, Sweep

STRANDS = 1 << 16
"""The threads that share a sum: enough to fill a GPU, and few enough for cheap atomic additions."""
_WINDOW_BYTES = 1 << 20
"""Sweeps are bound together, until their coefficients take so much for each row."""
_MOST_LAUNCHES = 2_000_000


class Line(NamedTuple):
    """One launch in a script."""

    launch: Launch
    request: int = 0
    slot: int = 0
    scratch: int = 0


@dataclass(frozen=True)
class DevicePlan(Plan):
    """Its lists of instructions are named by their numbers among the scripts."""

    scripts: list[list[Line]]
    launches: list[Launch]
    pools: Pools
    arrays: int
    scratch_bytes: int
    readout_bytes: int
    accumulators: int
    """The last three are for each row."""


def encode(module: Module, adjoint: Module | None, placer: Placer, *, to_start: bool) -> DevicePlan:
    encoder = _DeviceEncoder(module, placer)
    plan = encoder.plan(adjoint, to_start=to_start)
    encoder.sweeps.assign_shapes()
    lines = [line for script in encoder.scripts for line in script]
    return DevicePlan(
        **vars(plan),
        scripts=encoder.scripts,
        launches=list({id(line.launch): line.launch for line in lines}.values()),
        pools=encoder.pools,
        arrays=encoder.arrays,
        scratch_bytes=max((line.scratch + line.launch.scratch_bytes for line in lines), default=0),
        readout_bytes=encoder.readout_bytes,
        accumulators=max((line.launch.accumulators for line in lines), default=0),
    )


class _DevicePools(Pools):
    def routine(self, module: str, name: str) -> int:
        return {"block": device_records.BLOCK_ROUTINE, "combine": device_records.SUM_ROUTINE}[name]


class _DeviceEncoder(Encoder):
    """An instruction's subject is the number of its launch."""

    def __init__(self, module: Module, placer: Placer) -> None:
        super().__init__(module, placer.geometry, placer.real_bytes)
        self.pools = _DevicePools(1)
        # After the readouts' arrays come two for a variance's backward sweeps: a result and a cotangent.
        self._variance_result = result_array(len(module.readouts))
        self.arrays = self._variance_result + 2
        self.sweeps = DeviceSweeps(module, placer, self.pools, self.arrays)
        self.scripts: list[list[Line]] = []
        self.readout_bytes = 0
        self._launches: list[Launch] = []

    def _listed(self, launch: Launch, request: int = 0) -> Instruction:
        self._launches.append(launch)
        return Instruction(records.CALL, len(self._launches) - 1, step=request)

    def _grid(self, kernel: str, record: tuple[int, ...], threads: int, request: int = 0) -> Instruction:
        return self._listed(Launch(kernel, self.pools.shared(record), threads), request)

    def sweep(self, sweep: Sweep, role: Role, repeats: float) -> list[Instruction]:
        return [self._listed(self.sweeps.launch(sweep, role))]

    def call(self, name: str, record: tuple[int, ...], request: int) -> Instruction:
        if name == "switch":
            return self._grid("vectors.switch", record, self.geometry.amplitudes)
        strands = min(self.geometry.amplitudes, STRANDS)
        return self._grid("vectors.variance", (*record, self._variance_result + 1, strands), strands, request)

    def variance_role(self, result: int, share: int) -> Role:
        return super().variance_role(self._variance_result, share)

    def transfer(self, state: int, array: int, request: int) -> Instruction:
        offsets, _ = views.split(self.outside_wires(), self.geometry, self.pools)
        return self._grid(
            "vectors.transfer",
            TransferRecord(state, array, self.pools.append(offsets)),
            offsets.size,
            request,
        )

    def reduce(self, readout: Readout, result: int, backward: bool) -> Iterator[Instruction]:
        if readout.kind == "samples":
            yield from self._sampling(readout, result)
        elif self.module.doubled:
            traces = TraceEncoder(self.module, self.geometry, self.sweeps, self.pools)
            for record in traces.encode(readout, result, backward):
                yield self._reduction("reductions.trace", record, backward)
                if record.kind >= records.PAULI_SUM:
                    bound = self.pools.code[record.sweep : record.sweep + len(SweepRecord._fields)]
                    self.sweeps.add_jobs(self._launches[-1], [SweepRecord(*bound)])
        else:
            kept, rest = views.split(readout.wires, self.geometry, self.pools)
            kinds = [records.DENSITY if readout.kind == "density" else records.PROBABILITIES]
            if readout.kind == "fidelity":
                kept, rest, kinds = rest, kept, [device_records.OVERLAPS, device_records.SQUARES]
                yield self._empty_scratch(2 * kept.size)
            for kind in kinds:
                record = TraceRecord(
                    kind, result, self.pools.append(kept), self.pools.append(rest), kept.size
                )
                yield self._reduction("reductions.reduce", record, backward)

    def _offsets(self, position: int) -> OffsetsRecord:
        return OffsetsRecord(*self.pools.code[position : position + len(OffsetsRecord._fields)])

    def _reduction(self, kernel: str, record: TraceRecord, backward: bool) -> Instruction:
        entries, rest = self._offsets(record.entries), self._offsets(record.rest)
        parts = min(max(STRANDS // entries.size, 1), rest.size)
        parts_first = rest.low_size > 1 and self.pools.code[rest.low + 1] == 1
        if parts_first:  # a whole warp then reads consecutive memory
            parts = max(parts, min(rest.size, device_records.WARP))
        return self._grid(
            kernel, ReductionRecord(*record, parts, parts_first), entries.size * parts, backward
        )

    def _empty_scratch(self, numbers: int) -> Instruction:
        self.readout_bytes = max(self.readout_bytes, 8 * numbers)
        return self._grid("reductions.zero", (0,), numbers)

    def _sampling(self, readout: Readout, result: int) -> Iterator[Instruction]:
        if self.module.doubled:
            (trace,) = TraceEncoder(self.module, self.geometry, self.sweeps, self.pools).encode(
                readout, result, False
            )
            entries, rest = trace.entries, trace.rest
        else:
            offsets, _ = views.split(self.geometry.stored, self.geometry, self.pools)
            entries, rest = self.pools.append(offsets), -1
        count = self._offsets(entries).size
        size = math.isqrt(count - 1) + 1
        record = SamplingRecord(result, entries, rest, -(-count // size), size)
        yield self._empty_scratch(record.chunks)
        yield self._grid("sampling.sample", record, record.chunks * device_records.WARP, device_records.WEIGH)
        yield self._grid("sampling.sample", record, 1, device_records.ACCUMULATE)
        yield self._grid("sampling.sample", record, -result, device_records.DRAW)

    def finish(self, instructions: list[Instruction]) -> int:
        script = _Script(self.pools)
        for count, (counters, instruction) in enumerate(executed(instructions)):
            if count > _MOST_LAUNCHES:
                raise InvalidValueError(
                    f"a call on a GPU may take at most {_MOST_LAUNCHES:,} sweeps; use fewer iterations, or "
                    "the CPU"
                )
            if instruction.opcode == records.CLEAR:
                record = self.pools.shared((instruction.subject,))
                script.add(
                    Launch("vectors.clear", record, self.geometry.amplitudes), instruction.value, counters
                )
            else:
                script.add(self._launches[instruction.subject], instruction.step, counters)
        script.close_window()
        self.scripts.append(script.lines)
        return len(self.scripts) - 1


class _Script:
    """Launches in order, in windows: one launch binds all of a window's jobs, and one collects them."""

    def __init__(self, pools: Pools) -> None:
        self.lines: list[Line] = []
        self._pools, self._slot, self._used = pools, 0, 0
        self._window: list[Line] = []
        self._jobs: list[Job] = []
        self._collects = False

    def add(self, launch: Launch, request: int, counters: tuple[int, ...]) -> None:
        if launch.kernel == "vectors.switch":
            self._slot += request
            self._window += [Line(launch, slot=self._slot)] * (request > 0)
            return
        if (
            not launch.jobs or self._used > _WINDOW_BYTES
        ):  # it may need the window's results, or change its inputs
            self.close_window()
        if not launch.jobs:
            self.lines.append(Line(launch, request, self._slot))
            return
        start, position = self._used, self._pools.shared(counters)
        self._jobs += [
            Job(job.sweep, start + job.sums, start + job.coefficients, start + job.private, position)
            for job in launch.jobs
        ]
        self._window.append(Line(launch, request, self._slot, start))
        if launch.accumulators:
            self._window.append(Line(Launch("jobs.fold", 0, launch.accumulators), scratch=start))
        self._collects |= launch.accumulators > 0 or launch.kernel == "reductions.trace"
        self._used += launch.scratch_bytes

    def close_window(self) -> None:
        if self._jobs:
            table, count = self._pools.records(self._jobs), len(self._jobs)
            self._window.insert(0, Line(Launch("jobs.prepare", table, count)))
            self._window += [Line(Launch("jobs.finish", table, count))] * self._collects
        self.lines += self._window
        self._window, self._jobs, self._used, self._collects = [], [], 0, False
