"""Time each sweep of a forward run, and set it beside what the machine can do."""

import ctypes
from collections import defaultdict
from time import perf_counter
from typing import NamedTuple

import numpy as np

from qcompile.backends.cpu.ceilings import bandwidth_ceiling, flops_ceiling
from qcompile.backends.cpu.encoding import STARTING, SweepTimer, encode
from qcompile.backends.cpu.execution import CpuExecutor
from qcompile.codegen.cpu.host import host
from qcompile.codegen.placement import Placer
from qcompile.codegen.work import flops
from qcompile.ir.module import Kernel, Sweep
from qcompile.ir.transform import operations
from qcompile.methods.arguments import Arguments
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
    """The quickest of a few runs from a zero start. None for histories, or a GPU."""
    parts = engine.variant().executable.parts
    if engine.options.device != "cpu" or len(parts) != 1:
        return None
    schedule, stopwatch = parts[0].schedule, _Stopwatch()
    callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)(stopwatch.stamp)
    timer = SweepTimer(ctypes.cast(callback, ctypes.c_void_p).value or 0, [])
    plan = encode(schedule, timer=timer)
    executor = CpuExecutor(plan, engine.options.threads or host().cores)
    runs: list[tuple[float, dict[int, list[float]]]] = []
    while len(runs) < _MOST_RUNS and sum(seconds for seconds, _ in runs) < _ENOUGH_SECONDS:
        stopwatch.laps, start = defaultdict(list), perf_counter()
        executor.forward(arguments.packed(), np.random.default_rng(0))
        runs.append((perf_counter() - start, stopwatch.laps))
    seconds, laps = min(runs, key=lambda run: run[0])
    sweeps = [_describe(sweep, laps[number], schedule.placer) for number, sweep in enumerate(timer.sweeps)]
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
    amplitudes = len(laps) * geometry.touched_by(sweep)
    kernels = [node for node in sweep.body if isinstance(node, Kernel)]
    steps = (step for kernel in kernels for step in placer.place(kernel, sweep, False).steps)
    return SweepProfile(
        operations=len(laps) * sum(1 for _ in operations(sweep.body)),
        kernels=len(laps) * len(kernels),
        bytes=amplitudes * 2 * placer.real_bytes,
        flops=amplitudes * sum(flops(step, geometry) for step in steps),
        seconds=sum(laps),
    )
