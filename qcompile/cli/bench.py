"""Time what fusion and skipping empty tiles each gain, compare the results, and show where the time goes."""

import argparse
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import qcompile as qx
from qcompile._support.tables import table
from qcompile.cli import job
from qcompile.cli.numbers import decimal
from qcompile.passes.pipeline import FUSING_PASSES
from qcompile.programs.stats import Stats

_MAX_RUNS = 100
_ENOUGH_SECONDS = 1.0
_SKIPPING = frozenset({"skip_zero_tiles"})
_MODES = {
    "fused+skip": frozenset[str](),
    "fused": _SKIPPING,
    "unfused+skip": FUSING_PASSES - _SKIPPING,
    "unfused": FUSING_PASSES,
}
"""The passes that each program goes without. The first is the default, and the last is `fusion=False`."""


class _Measurement(NamedTuple):
    result: Any
    stats: Stats
    seconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job.add_arguments(parser)
    job.add_parameter_argument(parser)


def execute(arguments: argparse.Namespace) -> str:
    loaded = job.Job.load(arguments)
    modes = _MODES if arguments.fusion else {"unfused": FUSING_PASSES}
    values = loaded.values()
    # One program at a time holds a state. The first goes last, since its sweeps are timed too.
    runs = {}
    for name in reversed(modes):
        program = loaded.compile(disable=modes[name]).bind(values)
        runs[name] = _measure(program)
    columns = [runs[name] for name in modes]
    counts = ("gates", "operations", "sweeps", "kernels")
    text = table(
        [
            ("", *modes),
            *((name, *(getattr(run.stats, name) for run in columns)) for name in counts),
            ("compile (ms)", *(decimal(run.stats.compile_seconds * 1e3, 1) for run in columns)),
            ("run (ms)", *(decimal(run.seconds * 1e3, 3) for run in columns)),
        ]
    )
    if arguments.fusion:
        text += f"\n\n{_gains(runs)}"
    return f"{text}\n\n{_sweep_table(program)}"


def _gains(runs: dict[str, _Measurement]) -> str:
    """Each gain compares two programs that differ in that one respect."""

    def gain(slow: str, fast: str) -> str:
        return f"{decimal(runs[slow].seconds / runs[fast].seconds, 2)}x"

    difference = max(np.max(np.abs(run.result - runs["unfused"].result)) for run in runs.values())
    return (
        f"speed-up from fusion: {gain('unfused', 'fused')} alone, "
        f"{gain('unfused+skip', 'fused+skip')} when empty tiles are skipped\n"
        f"speed-up from skipping empty tiles: {gain('unfused', 'unfused+skip')} alone, "
        f"{gain('fused', 'fused+skip')} when gates are fused\n"
        f"speed-up from both: {gain('unfused', 'fused+skip')}\n"
        f"largest difference: {difference:.1e}"
    )


def _sweep_table(program: qx.Program) -> str:
    from qcompile.programs.profile import profile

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
                decimal(sweep.seconds * 1e3, 3),
                *(decimal(flops / 1e9, 1), _percent(flops / found.flops_ceiling)),
                *(decimal(bandwidth / 1e9, 1), _percent(bandwidth / found.bandwidth_ceiling)),
            )
        )
    return (
        f"{table(rows) if found.sweeps else 'There are no sweeps.'}\n\n"
        f"outside the sweeps: {decimal(found.other_seconds * 1e3, 3)} ms\n"
        f"ceilings on {found.threads} thread{'s' if found.threads > 1 else ''}: "
        f"{found.flops_ceiling / 1e9:.1f} GFLOP/s, {found.bandwidth_ceiling / 1e9:.1f} GB/s"
    )


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _measure(program: qx.Program) -> _Measurement:
    result = program()  # this call builds the kernels, so it is not timed
    times: list[float] = []
    while len(times) < _MAX_RUNS and sum(times) < _ENOUGH_SECONDS:
        start = perf_counter()
        program()
        times.append(perf_counter() - start)
    return _Measurement(result, program.stats, min(times))
