"""The suites that time something other than a steady call beside peers. Each yields tables."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.processes import Processes
from benchmarks.simulators import PRECISIONS, SIMULATORS, TOLERANCES
from benchmarks.workloads import QASMBENCH


@dataclass
class Table:
    title: str
    method: str
    columns: list[str]
    rows: list[list[str | float | None]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @contextmanager
    def attempt(self, subject: str) -> Iterator[None]:
        """Reports progress, and lets a child's failure cost only its own rows."""
        print(f"{self.title}, {subject}", end=": ", file=sys.stderr, flush=True)
        start, known = time.perf_counter(), len(self.rows)
        try:
            yield
        except subprocess.CalledProcessError as failure:
            print(failure.stderr, file=sys.stderr)
            errors = [line for line in failure.stderr.splitlines() if "Error" in line]
            self.failures.append(
                f"{subject}: {errors[-1] if errors else f'exit status {failure.returncode}'}"
            )
        print(*self.rows[known:], f"({time.perf_counter() - start:.1f} s in all)", file=sys.stderr)


def first(processes: Processes, repeats: int = 3) -> Iterator[Table]:
    table = Table(
        "First gradient",
        f"`local:10:16` with `scan` in complex64, from the start of a user's script; median of {repeats}.",
        ["Script", "Seconds", "Share of TensorCircuit's"],
    )
    scripts = {"qcompile, empty cache": "qcompile", "qcompile, warm cache": "qcompile"}
    if SIMULATORS["tensorcircuit"].versions():
        scripts["TensorCircuit"] = "tensorcircuit"
    else:
        table.method += " TensorCircuit is not installed."
    with table.attempt("`local:10:16`"):
        processes.new_cache(drivers=True)  # which leaves bytecode, as an installation would
        if "TensorCircuit" in scripts:
            processes.run("-c", "import jax, tensorcircuit; print(0)")
        times: dict[str, list[float]] = {title: [] for title in scripts}
        results = []
        for _ in range(repeats):
            cache = processes.new_cache(drivers=False)
            for title, script in scripts.items():
                started = time.time()
                finished, result = processes.run("-m", f"benchmarks.scripts.first_{script}", cache=cache)
                times[title].append(finished - started)
                results.append(result)
        if not np.allclose(results, results[-1], **TOLERANCES["complex64"]):
            table.failures.append("the scripts' results disagree")
        peer = median(times["TensorCircuit"]) if "TensorCircuit" in times else None
        table.rows += [
            [title, median(found), peer and median(found) / peer] for title, found in times.items()
        ]
    yield table


def loops(processes: Processes, widths: Sequence[int] = (10, 20)) -> Iterator[Table]:
    depths = (16, 1600)
    table = Table(
        "Compile time with scan",
        "Building the circuit and `stats.compile_seconds` for the gradient in complex128, in a new process "
        "with the drivers cached. Warm is the best of 3.",
        ["Workload", "Cache", *(f"{depth} layers (ms)" for depth in depths), "Ratio"],
    )
    for width in widths:
        with table.attempt(f"{width} qubits"):
            caches = {f"tfim:{width}:{depth}": processes.new_cache(drivers=True) for depth in depths}
            rounds = [
                [processes.probe("compile_time", cache, name, True, True) for name, cache in caches.items()]
                for _ in range(4)
            ]
            times = 1e3 * np.array(
                [[found["building"] + found["compiling"] for found in row] for row in rounds]
            )
            for state, (shallow, deep) in (
                ("no kernels", times[0].tolist()),
                ("warm", times[1:].min(0).tolist()),
            ):
                table.rows.append([f"`tfim:{width}`", state, shallow, deep, deep / shallow])
    yield table

    table = Table(
        "Gradient step with scan",
        "The best call of each. They take turns in one process, after a check that they agree.",
        ["Workload", "Precision", "scan (ms)", "Unrolled (ms)", "Ratio"],
    )
    for name, precision in product((f"tfim:{width}:16" for width in widths), PRECISIONS):
        with table.attempt(f"`{name}`, {precision}"):
            found = processes.probe("loop_steps", processes.new_cache(drivers=True), name, precision, 1.5)
            scan, unrolled = 1e3 * found["scan"], 1e3 * found["unrolled"]
            table.rows.append([f"`{name}`", precision, scan, unrolled, scan / unrolled])
    yield table


def compile_times(
    processes: Processes, widths: Sequence[int] = (4, 16), counts: Sequence[int] = (1_000, 10_000, 100_000)
) -> Iterator[Table]:
    table = Table(
        "Compile time without scan",
        "`stats.compile_seconds` in complex128, in a new process with the drivers cached; building (or "
        "parsing) is counted apart. The kernel cost is the time with no kernels cached less the warm time. "
        "The largest size is compiled only once, on the cache that the size before it left, so its time "
        "includes the kernels that were missing there.",
        [
            "Workload",
            "Plan",
            "Gates",
            "Building (ms a gate)",
            "Warm (ms a gate)",
            "Kernels",
            "Missing",
            "Kernel cost (s)",
        ],
    )

    def add_row(name: str, plan: str, cache: str, *, fill_cache: bool) -> None:
        def probe() -> Any:
            return processes.probe("compile_time", cache, name, False, plan == "gradient")

        with table.attempt(f"`{name}`, {plan}"):
            cold = probe() if fill_cache else None
            entries, warm = _entries(cache), probe()
            by_gate = [1e3 * warm[stage] / warm["gates"] for stage in ("building", "compiling")]
            missing, cost = _entries(cache) - entries, cold and cold["compiling"] - warm["compiling"]
            table.rows.append([f"`{name}`", plan, warm["gates"], *by_gate, warm["kernels"], missing, cost])

    for family, width, plan in product(("hea", "mixed"), widths, ("forward", "gradient")):
        for count in counts:
            if fill_cache := count == counts[0] or count < counts[-1]:
                cache = processes.new_cache(drivers=True)
            size = round(count / (3 * width - 1)) if family == "hea" else count
            add_row(f"{family}:{width}:{size}", plan, cache, fill_cache=fill_cache)
    if QASMBENCH.is_dir():
        add_row("qasm:vqe_uccsd_n8", "forward", processes.new_cache(drivers=True), fill_cache=True)
    else:
        table.method += " `vqe_uccsd_n8` is skipped: ../shared/corpus is absent."
    yield table


def terms(
    processes: Processes, width: int = 16, counts: Sequence[int] = (1_000, 10_000, 100_000)
) -> Iterator[Table]:
    table = Table(
        "Observables of many terms",
        f"The expectation value after `hea:{width}:1` in complex128, checked against NumPy; the best of "
        f"5 calls. The terms are distinct, so one flip mask has at most {2**width:,}.",
        ["Flip masks", "Terms", "Call (ms)", "`from_labels` (ms)", "`compile` and first call (ms)"],
    )
    cache = processes.new_cache(drivers=True)
    for masks, count in [(1, 1), *product((1, 10, 100), counts)]:
        with table.attempt(f"{count} terms over {masks} masks"):
            found = processes.probe("many_terms", cache, width, count, masks)
            table.rows.append(
                [masks, found["terms"], *(1e3 * found[key] for key in ("steady", "building", "first"))]
            )
    yield table


def growth(
    processes: Processes,
    gates: Sequence[int] = (10**4, 10**5, 10**6),
    terms: Sequence[int] = (10**3, 10**4, 10**5),
) -> Iterator[Table]:
    table = Table(
        "Growth with gates and terms",
        "A ring of RY and CX gates on 12 qubits with random Pauli words, in complex128: building, compiling "
        "and a first gradient in a new process, then a second gradient, and what they add to the peak "
        "resident memory. Each size finds the kernels that the smaller ones left. Figures are for each "
        "gate, or for each term.",
        ["Gates", "Terms", "First (µs)", "Second (µs)", "Memory (bytes)"],
    )
    cache = processes.new_cache(drivers=True)
    for sizes in ([(count, 1) for count in gates], [(24, count) for count in terms]):
        with table.attempt(f"up to {sizes[-1]}"):
            processes.probe("growth", cache, *sizes[0])
            for size in sizes:
                found, count = processes.probe("growth", cache, *size), max(size)
                times = (1e6 * found[key] / count for key in ("first", "steady"))
                table.rows.append([*size, *times, found["bytes"] / count])
    yield table


def training(processes: Processes) -> Iterator[Table]:
    table = Table(
        "A training step",
        "Adam on `local:10:16`: the best mean of 200 steps. The two take turns in one process.",
        ["Precision", "`train` (ms)", "`value_and_grad` (ms)", "Ratio"],
    )
    for precision in PRECISIONS:
        with table.attempt(precision):
            step, bare = processes.probe("train_steps", processes.new_cache(drivers=True), precision, 200)
            table.rows.append([precision, 1e3 * step, 1e3 * bare, step / bare])
    yield table


def _entries(cache: str) -> int:
    return sum(path.is_file() for path in Path(cache).rglob("*"))


STUDIES = {
    "first": first,
    "loops": loops,
    "compile": compile_times,
    "terms": terms,
    "growth": growth,
    "training": training,
}
