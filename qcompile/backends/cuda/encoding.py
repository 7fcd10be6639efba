"""Encode a schedule as scripts of kernel launches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from qcompile._support.errors import InvalidValueError
from qcompile.backends.common import views
from qcompile.backends.common.checkpoints import executed
from qcompile.backends.common.encoding import Encoder
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import (
    NONE,
    TO_COTANGENT,
    Instruction,
    OffsetsRecord,
    SweepRecord,
    TraceRecord,
)
from qcompile.backends.common.plan import Plan, result_array
from qcompile.backends.common.pools import Pools
from qcompile.backends.common.schedule import Schedule
from qcompile.backends.common.sweeps import Role
from qcompile.backends.common.traces import TraceEncoder
from qcompile.backends.cuda import records as device_records
from qcompile.backends.cuda.launches import GridLaunch, Launch, ShotsLaunch
from qcompile.backends.cuda.records import (
    ReductionRecord,
    SamplingRecord,
    TransferRecord,
    VarianceRecord,
)
from qcompile.backends.cuda.scripts import ScriptLine, ScriptWriter
from qcompile.backends.cuda.sweeps import DeviceSweepEncoder
from qcompile.codegen.cuda.calling import WARP
from qcompile.codegen.cuda.limits import Card
from qcompile.ir.module import Readout, Sweep

REDUCTION_THREADS = 1 << 16
"""The threads that share a sum: enough to fill a GPU, and few enough for cheap atomic additions."""
_MOST_LAUNCHES = 2_000_000


@dataclass(frozen=True)
class DevicePlan(Plan):
    """Its entry points are the numbers of scripts. The sizes of scratch are those for one row."""

    scripts: list[list[ScriptLine]]
    launches: list[Launch]
    pools: Pools
    arrays: int
    scratch_bytes: int
    readout_bytes: int
    accumulators: int
    sizes: dict[int, int]
    """Of the arrays of straight-line sweeps."""


def encode(schedule: Schedule, card: Card) -> DevicePlan:
    encoder = _DeviceEncoder(schedule, card)
    plan = encoder.plan()
    encoder.sweeps.assign_kernels()
    lines = [line for script in encoder.scripts for line in script]
    launches = list(dict.fromkeys(line.launch for line in lines))
    arrays = {array for launch in launches for array in launch.sizes}
    return DevicePlan(
        **vars(plan),
        scripts=encoder.scripts,
        launches=launches,
        sizes={array: max(launch.sizes.get(array, 0) for launch in launches) for array in sorted(arrays)},
        pools=encoder.pools,
        arrays=encoder.arrays,
        scratch_bytes=max((line.scratch + line.launch.scratch_bytes for line in lines), default=0),
        readout_bytes=encoder.readout_bytes,
        accumulators=max((line.launch.accumulators for line in lines), default=0),
    )


class _DevicePools(Pools):
    def block_routine(self) -> int:
        return device_records.BLOCK_ROUTINE

    def sum_routine(self) -> int:
        return device_records.SUM_ROUTINE


class _DeviceEncoder(Encoder):
    """It encodes each launch as a CALL instruction, whose subject is the launch's number."""

    def __init__(self, schedule: Schedule, card: Card) -> None:
        super().__init__(schedule)
        self.pools = _DevicePools(width=1)
        # After the readouts' arrays come two for a variance's backward sweeps: a result and a cotangent.
        self._variance_result = result_array(len(self.module.readouts))
        self.arrays = self._variance_result + 2
        self.sweeps = DeviceSweepEncoder(schedule, self.pools, self.arrays, card)
        self.scripts: list[list[ScriptLine]] = []
        self.readout_bytes = 0
        self._launches: list[Launch] = []

    def sweep(self, sweep: Sweep, role: Role, repeats: float) -> list[Instruction]:
        return [self._call(self.sweeps.launch(sweep, role))]

    def switch_copy(self) -> Instruction:
        return self._call(self._grid("vectors.switch", (self.state_bytes,), self.geometry.amplitudes))

    def variance_step(self, result: int, action: int) -> Instruction:
        threads = min(self.geometry.amplitudes, REDUCTION_THREADS)
        record = VarianceRecord(result, self._variance_result + TO_COTANGENT, threads)
        return self._call(self._grid("vectors.variance", record, threads), action)

    def variance_role(self, result: int, seed_factor: int) -> Role:
        return super().variance_role(self._variance_result, seed_factor)

    def transfer(self, state: int, array: int, action: int) -> Instruction:
        offsets, _ = views.split(self.outside_wires(), self.geometry, self.pools)
        record = TransferRecord(state, array, self.pools.append(offsets))
        return self._call(self._grid("vectors.transfer", record, offsets.size), action)

    def reduce(self, readout: Readout, result: int, backward: bool) -> Iterator[Instruction]:
        if readout.kind == "samples":
            yield from self._sampling(readout, result)
        elif self.module.doubled:
            for trace in self._traces(readout, result, backward):
                launch = self._reduction("reductions.trace", trace)
                if readout.kind == "expval":
                    fields = self.pools.code[trace.sweep : trace.sweep + len(SweepRecord._fields)]
                    self.sweeps.add_jobs(launch, [SweepRecord(*fields)])
                yield self._call(launch, backward)
        else:
            kept, rest = views.split(readout.wires, self.geometry, self.pools)
            kinds = [records.DENSITY if readout.kind == "density" else records.PROBABILITIES]
            if readout.kind == "fidelity":  # each level of the other wires has an overlap with the target
                kept, rest, kinds = rest, kept, [device_records.OVERLAPS, device_records.SQUARES]
                yield self._clear_scratch(2 * kept.size)
            for kind in kinds:
                record = TraceRecord(
                    kind, result, self.pools.append(kept), self.pools.append(rest), kept.size
                )
                yield self._call(self._reduction("reductions.reduce", record), backward)

    def finish(self, instructions: list[Instruction]) -> int:
        writer = ScriptWriter(self.pools)
        for count, (counters, instruction) in enumerate(executed(instructions)):
            if count > _MOST_LAUNCHES:
                raise InvalidValueError(
                    f"a call on a GPU may take at most {_MOST_LAUNCHES:,} sweeps; use fewer iterations, or "
                    "the CPU"
                )
            if instruction.opcode == records.CLEAR:
                clear = self._grid("vectors.clear", (instruction.subject,), self.geometry.amplitudes)
                writer.add(clear, instruction.value, counters)
            else:
                writer.add(self._launches[instruction.subject], instruction.step, counters)
        writer.end_batch()
        self.scripts.append(writer.lines)
        return len(self.scripts) - 1

    def _call(self, launch: Launch, action: int = 0) -> Instruction:
        self._launches.append(launch)
        return Instruction(records.CALL, len(self._launches) - 1, step=action)

    def _grid(self, kernel: str, record: tuple[int, ...], threads: int) -> GridLaunch:
        return GridLaunch(kernel, self.pools.shared(record), threads)

    def _traces(self, readout: Readout, result: int, backward: bool) -> Iterator[TraceRecord]:
        return TraceEncoder(self.module, self.geometry, self.sweeps, self.pools).encode(
            readout, result, backward
        )

    def _offsets(self, position: int) -> OffsetsRecord:
        return OffsetsRecord(*self.pools.code[position : position + len(OffsetsRecord._fields)])

    def _reduction(self, kernel: str, record: TraceRecord) -> GridLaunch:
        entries, rest = self._offsets(record.entries), self._offsets(record.rest)
        parts = min(max(REDUCTION_THREADS // entries.size, 1), rest.size)
        parts_first = rest.low_size > 1 and self.pools.code[rest.low + 1] == 1
        if parts_first:  # a whole warp then reads consecutive memory
            parts = max(parts, min(rest.size, WARP))
        reduction = ReductionRecord(*record, parts, parts_first, self.geometry.tangent_offset)
        return self._grid(kernel, reduction, entries.size * parts)

    def _clear_scratch(self, numbers: int) -> Instruction:
        self.readout_bytes = max(self.readout_bytes, 8 * numbers)
        return self._call(self._grid("reductions.zero", (0,), numbers))

    def _sampling(self, readout: Readout, result: int) -> Iterator[Instruction]:
        if self.module.doubled:
            (trace,) = self._traces(readout, result, backward=False)
            entries, rest = trace.entries, trace.rest
        else:
            offsets, _ = views.split(self.geometry.stored, self.geometry, self.pools)
            entries, rest = self.pools.append(offsets), NONE
        count = self._offsets(entries).size
        size = math.isqrt(count - 1) + 1
        record = SamplingRecord(result, entries, rest, chunks=-(-count // size), chunk_size=size)
        yield self._clear_scratch(record.chunks)
        yield self._call(self._grid("sampling.sample", record, record.chunks * WARP), device_records.WEIGH)
        yield self._call(self._grid("sampling.sample", record, 1), device_records.ACCUMULATE)
        yield self._call(
            ShotsLaunch("sampling.sample", self.pools.shared(record), result), device_records.DRAW
        )
