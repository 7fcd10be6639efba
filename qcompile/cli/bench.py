"""Time a circuit with fusion on and off, compare the two results, and show where the time goes."""

import argparse
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import qcompile as qx
from qcompile.cli import job
from qcompile.drawing.table import table
from qcompile.engine.stats import Stats

_MAX_RUNS = 100
_ENOUGH_SECONDS = 1.0


class _Measurement(NamedTuple):
    result: Any
    stats: Stats
    seconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job.add_arguments(parser)
    job.add_parameter_argument(parser)


def execute(arguments: argparse.Namespace) -> str:
    loaded = job.Job.load(arguments)
    modes = {"fused": True, "unfused": False} if arguments.fusion else {"unfused": False}
    values = loaded.values()
    programs = [loaded.compile(fusion=fusion).bind(values) for fusion in modes.values()]
    runs = [_measure(program) for program in programs]
    counts = ("gates", "operations", "sweeps", "kernels")
    text = table(
        [
            ("", *modes),
            *((name, *(getattr(run.stats, name) for run in runs)) for name in counts),
            ("compile (ms)", *(f"{run.stats.compile_seconds * 1e3:.1f}" for run in runs)),
            ("run (ms)", *(f"{run.seconds * 1e3:.3f}" for run in runs)),
        ]
    )
    if arguments.fusion:
        fused, unfused = runs
        text += f"\n\nspeed-up from fusion: {unfused.seconds / fused.seconds:.2f}x"
        text += f"\nlargest difference: {np.max(np.abs(fused.result - unfused.result)):.1e}"
    return f"{text}\n\n{_sweep_table(programs[0])}"


def _sweep_table(program: qx.Program) -> str:
    from qcompile.engine.profile import profile

    found = profile(*program._prepare(None))
    if found is None:
        return "Sweeps are timed only on the CPU, and not where each history of outcomes runs its own."
    rows: list[tuple[object, ...]] = [
        ("sweep", "operations", "kernels", "MiB", "time (ms)", "GFLOP/s", "of ceiling", "GB/s", "of ceiling")
    ]
    for number, sweep in enumerate(found.sweeps, 1):
        flops, bandwidth = sweep.flops / sweep.seconds, sweep.bytes / sweep.seconds
        rows.append(
            (
                *(number, sweep.operations, sweep.kernels, f"{sweep.bytes / 2**20:.4g}"),
                f"{sweep.seconds * 1e3:.3f}",
                *(f"{flops / 1e9:.1f}", f"{flops / found.flops_ceiling:.0%}"),
                *(f"{bandwidth / 1e9:.1f}", f"{bandwidth / found.bandwidth_ceiling:.0%}"),
            )
        )
    return (
        f"{table(rows) if found.sweeps else 'There are no sweeps.'}\n\n"
        f"outside the sweeps: {found.other_seconds * 1e3:.3f} ms\n"
        f"ceilings on {found.threads} thread{'s' * (found.threads > 1)}: "
        f"{found.flops_ceiling / 1e9:.1f} GFLOP/s, {found.bandwidth_ceiling / 1e9:.1f} GB/s"
    )


def _measure(program: qx.Program) -> _Measurement:
    result = program()  # this call builds the kernels, so it is not timed
    times: list[float] = []
    while len(times) < _MAX_RUNS and sum(times) < _ENOUGH_SECONDS:
        start = perf_counter()
        program()
        times.append(perf_counter() - start)
    return _Measurement(result, program.stats, min(times))
