"""Markdown tables from a list of runs, and a description of the machine."""

import os
import platform
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.runner import Run
from benchmarks.simulators import PRECISIONS, SIMULATORS
from benchmarks.suites import SUITES
from benchmarks.worker import MOST_REPEATS
from benchmarks.workloads import build

Row = dict[str, Run]  # one workload in one precision, by simulator


def describe_machine(simulators: Iterable[str]) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    versions = {"python": platform.python_version(), "numpy": np.__version__}
    versions |= {found.name: found.version for found in metadata.distributions(name="qcompile-sim")}
    for name in simulators:
        versions |= SIMULATORS[name].versions() or {}
    return {
        "cpu": cpu.get("model name", platform.machine()),
        "vectors": [flag for flag in ("avx2", "avx512f") if flag in cpu.get("flags", "").split()],
        "cores": os.cpu_count(),
        "platform": platform.platform(),
        "versions": versions,
    }


def render(runs: list[Run], machine: dict[str, Any], missing: list[str]) -> str:
    job = runs[0].job
    blocks = [
        "# Benchmarks",
        f"{', '.join([machine['cpu'], *machine['vectors']])}; {job.threads} of {machine['cores']} cores. "
        f"{', '.join(f'{name} {version}' for name, version in machine['versions'].items())}.",
        f"Steady times are in milliseconds: the best of the calls that fill {job.seconds:g} s "
        f"(at least 1, at most {MOST_REPEATS}), in each simulator's fastest form, without compilation. "
        "A speed-up is the other's time over qcompile's.",
    ]
    if missing:
        blocks.append(f"Not installed: {', '.join(SIMULATORS[name].title for name in missing)}.")
    for suite in SUITES:
        for precision in PRECISIONS:
            rows: dict[str, Row] = {}
            for run in runs:
                if (run.job.suite, run.job.precision) == (suite, precision):
                    rows.setdefault(run.job.workload, {})[run.job.simulator] = run
            if rows:
                blocks += [f"## {SUITES[suite].title}, {precision}", _steady_table(rows), *_cost_table(rows)]
    if any(run.first_results for run in runs):
        blocks.append(
            "A first result is timed from the start of a new process, imports included, with the kernel "
            "cache empty (cold) or filled (warm). Peak memory is resident memory up to the first result, "
            "above that of the same process after a 4-qubit circuit; it includes the returned array."
        )
    return "\n\n".join([*blocks, "## Checks", "\n".join(f"- {note}" for note in _notes(runs))])


def _steady_table(rows: dict[str, Row]) -> str:
    simulators = list(next(iter(rows.values())))
    peers = [name for name in simulators if SIMULATORS[name].is_peer]
    rivals = {"best peer": peers} if peers else {}
    rivals |= {SIMULATORS[name].title: [name] for name in ("qsim", "unfused") if name in simulators}
    if "qcompile" not in simulators:
        rivals = {}
    speedups = [{name: _speedup(row, among) for name, row in rows.items()} for among in rivals.values()]
    lines = [["Workload", *(SIMULATORS[name].title for name in simulators), *(f"vs {r}" for r in rivals)]]
    for name, row in rows.items():
        ratios = [f"{ratio:.2f}×" if (ratio := column[name]) else "" for column in speedups]
        lines.append([f"`{name}`", *(_cell(row[simulator]) for simulator in simulators), *ratios])
    if rivals:
        lines.append(["Geometric mean", *[""] * len(simulators), *(_mean([*c.values()]) for c in speedups)])
    return _table(lines)


def _cost_table(rows: dict[str, Row]) -> Iterator[str]:
    titles = ["First result, cold (s)", "warm (s)", "Peak (states)", "Peak (MiB)", "Sweeps", "Kernels"]
    lines = [["qcompile", *titles, "Sweeps, fusion off"]]
    for name, row in rows.items():
        if "qcompile" not in row or not (best := (run := row["qcompile"]).best):
            continue
        state_bytes = np.dtype(run.job.precision).itemsize * 2 ** build(name).width
        peak, unfused = best.peak_bytes, row["unfused"].best if "unfused" in row else None
        lines.append(
            [
                f"`{name}`",
                *(f"{first.first_result_seconds:.2f}" for first in run.first_results.values()),
                *("" if peak is None else f"{peak / unit:.2f}" for unit in (state_bytes, 2**20)),
                *(f"{best.stats[key]:.0f}" for key in ("sweeps", "kernels")),
                f"{unfused.stats['sweeps']:.0f}" if unfused else "",
            ]
        )
    if len(lines) > 1:
        yield _table(lines)


def _notes(runs: list[Run]) -> Iterator[str]:
    references = sorted({run.reference for run in runs if run.reference})
    if references and not any(run.disagreement for run in runs):
        yield f"All results that could be compared agree with their reference ({', '.join(references)})."
    for run in runs:
        job = run.job
        subject = f"{SIMULATORS[job.simulator].title}, {job.suite} `{job.workload}`, {job.precision}"
        if run.disagreement:
            yield f"**Disagreement.** {subject}: {run.disagreement}."
        if run.error:
            yield f"**Failure.** {subject}: {run.error.splitlines()[-1]}"
        if run.timed_out:
            kept = (
                f"{len(run.measurements)} of its forms had finished" if run.measurements else "no time counts"
            )
            yield f"{subject}: stopped at the limit of {run.time_limit:g} s, compilation included; {kept}."
        if run.measurements and not run.reference:
            yield f"{subject}: unchecked, for want of a second result."


def _seconds(run: Run) -> float | None:
    return min(run.best.seconds) if run.best and not run.disagreement else None


def _speedup(row: Row, rivals: list[str]) -> float | None:
    ours = _seconds(row["qcompile"])
    theirs = min(filter(None, (_seconds(row[name]) for name in rivals)), default=None)
    return theirs / ours if ours and theirs else None


def _mean(speedups: list[float | None]) -> str:
    known = list(filter(None, speedups))
    partial = f" ({len(known)} of {len(speedups)})" if len(known) < len(speedups) else ""
    return f"**{geometric_mean(known):.2f}×**{partial}" if known else ""


def _cell(run: Run) -> str:
    if seconds := _seconds(run):
        return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"
    return "disagrees" if run.disagreement else "timeout" if run.timed_out else "failed"


def _table(lines: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) + " |"
        for first, *rest in (lines[0], rule, *lines[1:])
    )
