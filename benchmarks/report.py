"""Markdown tables from runs and studies, and a description of the machine."""

import os
import platform
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.runner import Run
from benchmarks.simulators import SIMULATORS
from benchmarks.studies import Table
from benchmarks.suites import TASKS
from benchmarks.worker import MOST_REPEATS
from benchmarks.workloads import build

Row = dict[str, Run]  # one workload in one precision, by simulator


def describe_machine(simulators: Iterable[str], threads: int) -> dict[str, Any]:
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
        "threads": threads,
        "platform": platform.platform(),
        "versions": versions,
    }


def render(runs: list[Run], tables: list[Table], machine: dict[str, Any], notes: list[str]) -> str:
    blocks = [
        "# Benchmarks",
        f"{', '.join([machine['cpu'], *machine['vectors']])}; "
        f"{machine['threads']} of {machine['cores']} cores. "
        f"{', '.join(f'{name} {version}' for name, version in machine['versions'].items())}.",
    ]
    if runs:
        blocks.append(
            "Steady times are in milliseconds: the best of the calls that fill up to "
            f"{max(run.job.seconds for run in runs):g} s (at least 1, at most {MOST_REPEATS}), in each "
            "simulator's fastest form, without compilation. A speed-up is the other's time over qcompile's. "
            "A peer marked > was stopped in its first call, when it could no longer be the best."
        )
    sections: dict[tuple[str, str, str], dict[str, Row]] = {}
    for run in runs:
        rows = sections.setdefault((run.job.suite, run.job.task, run.job.precision), {})
        rows.setdefault(run.job.workload, {})[run.job.simulator] = run
    for (suite, task, precision), rows in sections.items():
        title = TASKS[task].title if suite == task else f"{suite.capitalize()}: {TASKS[task].title.lower()}"
        blocks += [f"## {title}, {precision}", _steady_table(rows), *_cost_table(rows)]
    if any(run.first_results for run in runs):
        blocks.append(
            "A first result is timed from the start of a new process, imports included, with the cache "
            "empty, holding the drivers but none of this circuit's kernels, or warm. Run once is `compile` "
            "and the first call with a warm cache, without imports or building the circuit; qsim's is its "
            "steady time. Peak memory is resident memory up to the first result, above that of the same "
            "process after a 2-qubit circuit; it includes the returned array."
        )
    for table in tables:
        lines = [table.columns, *([_figure(cell) for cell in row] for row in table.rows)]
        blocks += [f"## {table.title}", *([_table(lines)] if table.rows else []), table.method]
        notes = [*notes, *(f"**Failure.** {table.title}: {failure}" for failure in table.failures)]
    if notes := [*_notes(runs), *notes]:
        blocks += ["## Checks", "\n".join(f"- {note}" for note in notes)]
    return "\n\n".join(blocks)


def _steady_table(rows: dict[str, Row]) -> str:
    simulators = list(next(iter(rows.values())))
    peers = [name for name in simulators if SIMULATORS[name].is_peer]
    rivals = {"best peer": peers} if peers and peers != ["qsim"] else {}
    rivals |= {SIMULATORS[name].title: [name] for name in ("qsim", "unfused", "serial") if name in simulators}
    if "qcompile" not in simulators:
        rivals = {}
    speedups = [{name: _speedup(row, among) for name, row in rows.items()} for among in rivals.values()]
    lines = [["Workload", *(SIMULATORS[name].title for name in simulators), *(f"vs {r}" for r in rivals)]]
    for name, row in rows.items():
        ratios = [f"{ratio:.2f}×" if (ratio := column[name]) else "" for column in speedups]
        lines.append([f"`{name}`", *(_cell(row[simulator]) for simulator in simulators), *ratios])
    if rivals and len(rows) > 1:
        lines.append(["Geometric mean", *[""] * len(simulators), *(_mean([*c.values()]) for c in speedups)])
    return _table(lines)


def _cost_table(rows: dict[str, Row]) -> Iterator[str]:
    costs = {
        name: _costs(row) for name, row in rows.items() if "qcompile" in row and row["qcompile"].first_results
    }
    titles = [title for title in next(iter(costs.values()), ()) if any(c[title] for c in costs.values())]
    if titles:
        lines = [[f"`{name}`", *(_figure(cost[title]) for title in titles)] for name, cost in costs.items()]
        yield _table([["qcompile", *titles], *lines])


def _costs(row: Row) -> dict[str, float | None]:
    run = row["qcompile"]
    best, unfused = run.best, row["unfused"].best if "unfused" in row else None
    once = best and 1e3 * (best.stats["compile_call_seconds"] + best.first_call_seconds)
    qsim = _seconds(row["qsim"]) if "qsim" in row else None
    peak = best and best.peak_bytes
    return {
        "First result (s): empty cache": run.first_results.get("empty"),
        "no kernels": run.first_results.get("no kernels"),
        "warm": run.first_results.get("warm"),
        "Run once (ms)": once,
        "qsim once (ms)": qsim and 1e3 * qsim,
        "Peak (states)": peak
        and peak / np.dtype(run.job.precision).itemsize / build(run.job.workload).state_size,
        "Peak (MiB)": peak and peak / 2**20,
        "Sweeps": best and best.stats["sweeps"],
        "Kernels": best and best.stats["kernels"],
        "Sweeps, fusion off": unfused and unfused.stats["sweeps"],
    }


def _notes(runs: list[Run]) -> Iterator[str]:
    references = sorted({run.reference for run in runs if run.reference})
    if references and not any(run.disagreement for run in runs):
        yield f"All results that could be compared agree with their reference ({', '.join(references)})."
    for name, reason in dict.fromkeys((run.job.simulator, run.skipped) for run in runs if run.skipped):
        yield f"Skipped in places: {SIMULATORS[name].title}, as {reason}."
    for run in runs:
        job = run.job
        subject = f"{SIMULATORS[job.simulator].title}, {job.task} `{job.workload}`, {job.precision}"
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
        return _figure(seconds * 1e3)
    if run.disagreement or run.error:
        return "disagrees" if run.disagreement else "failed"
    return (
        f"> {_figure(run.slower_than * 1e3)}"
        if run.slower_than
        else "timeout"
        if run.timed_out
        else "skipped"
    )


def _figure(cell: str | float | None) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    return f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:.3g}"


def _table(lines: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) + " |"
        for first, *rest in (lines[0], rule, *lines[1:])
    )
