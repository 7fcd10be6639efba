"""Time each sweep of a forward run, and set it beside what the machine can do."""

import ctypes
import math
from collections import defaultdict
from time import perf_counter
from typing import NamedTuple

from qcompile.backends.common.execution import CpuExecutor
from qcompile.backends.cpu.ceilings import bandwidth_ceiling, flops_ceiling
from qcompile.backends.cpu.encoding import STARTING, Clock, encode
from qcompile.codegen.cpu.host import host
from qcompile.codegen.placement import Placer
from qcompile.codegen.work import flops
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Kernel, Sweep
from qcompile.ir.transform import operations
from qcompile.methods.arguments import Arguments
from qcompile.methods.compilation import Purpose
from qcompile.programs.engine import Engine

_MOST_RUNS, _ENOUGH_SECONDS = 20, 1.0


class SweepProfile(NamedTuple):
    """The figures of a sweep inside a loop are sums over its iterations."""

    operations: int
    kernels: int
    bytes: int
    flops: float
    seconds: float


class Profile(NamedTuple):
    sweeps: list[SweepProfile]
    other_seconds: float
    """Allocating, clearing and copying the state, and the call itself."""
    threads: int
    flops_ceiling: float
    bandwidth_ceiling: float


class _Stopwatch:
    def __init__(self) -> None:
        self.laps: dict[int, list[float]] = defaultdict(list)
        self._start = 0.0

    def stamp(self, sweep: int) -> None:
        if sweep == STARTING:
            self._start = perf_counter()
        else:
            self.laps[sweep].append(perf_counter() - self._start)


def profile(engine: Engine, arguments: Arguments) -> Profile | None:
    """The quickest of a few runs from a zero start, for exact outputs. None for histories, or a GPU."""
    if engine.options.device != "cpu" or engine.variant(Purpose()).form == "histories":
        return None
    (part,), stopwatch = engine.variant(Purpose()).parts, _Stopwatch()
    callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)(stopwatch.stamp)
    clock = Clock(ctypes.cast(callback, ctypes.c_void_p).value or 0, [])
    plan = encode(part.forward, None, part.placer, to_start=False, clock=clock)
    executor = CpuExecutor(plan, part.options.threads or host().cores, part.constants)
    runs: list[tuple[float, dict[int, list[float]]]] = []
    while len(runs) < _MOST_RUNS and sum(seconds for seconds, _ in runs) < _ENOUGH_SECONDS:
        stopwatch.laps, start = defaultdict(list), perf_counter()
        executor.forward(engine.inputs(arguments), None)
        runs.append((perf_counter() - start, stopwatch.laps))
    seconds, laps = min(runs, key=lambda run: run[0])
    sweeps = [_describe(sweep, laps[number], part.placer) for number, sweep in enumerate(clock.sweeps)]
    threads = executor.divide(1, False).threads
    return Profile(
        sweeps,
        seconds - sum(sweep.seconds for sweep in sweeps),
        threads,
        flops_ceiling(plan.real_bytes, threads),
        bandwidth_ceiling(plan.state_bytes, plan.real_bytes, threads),
    )


def _describe(sweep: Sweep, laps: list[float], placer: Placer) -> SweepProfile:
    geometry = placer.geometry
    amplitudes = len(laps) * geometry.amplitudes // math.prod(geometry.dims[w] for w in wires_of(sweep.zero))
    kernels = [node for node in sweep.body if isinstance(node, Kernel)]
    steps = (step for kernel in kernels for step in placer.place(kernel, sweep, False).steps)
    return SweepProfile(
        operations=len(laps) * sum(1 for _ in operations(sweep.body)),
        kernels=len(laps) * len(kernels),
        bytes=amplitudes * 2 * placer.real_bytes,
        flops=amplitudes * sum(flops(step, geometry) for step in steps),
        seconds=sum(laps),
    )
