"""Check the CUDA back end on a real GPU, compare the examples with the CPU's, time it, and write a report."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import qcompile as qx
from benchmarks import gate_by_gate
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.workloads import build
from qcompile.backends.cuda import driver
from qcompile.backends.cuda.arrays import DeviceArray

ROOT = Path(__file__).resolve().parents[1]
WORKLOADS = [
    "gradient,tfim:20:10,complex64",
    "forward,qft:28,complex128",
    "forward,tfim:28:8,complex64",
    "gradient,tfim:26:8,complex64",
    "forward,volume:26:10,complex64",
    "gradient,hea:24:8,complex128",
    "forward,hea:30:4,complex64",
]
"""The first two are those with published figures."""
EXAMPLES = [
    "vqe",
    "qaoa_maxcut",
    "variational_classifier",
    "quantum_kernel",
    "born_machine",
    "hybrid_regression",
    "qudit_classifier",
    "grover_sat",
    "qnspsa_vqe",
    "differential_equation",
    "variational_evolution",
]
_DTYPES = ("complex128", "complex64")
_SHARDS = 8


def python(
    arguments: Sequence[str], seconds: float, prefix: Sequence[str] = ()
) -> subprocess.CompletedProcess[str]:
    """Run Python in another process. Running out of time is a failure like any other."""
    command = [*prefix, sys.executable, *arguments]
    if seconds > 0:
        with suppress(subprocess.TimeoutExpired):
            return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=seconds)
    return subprocess.CompletedProcess(command, 1, "", f"not finished in time: {' '.join(arguments)}")


def conformance(seconds: float, options: Sequence[str]) -> Iterator[tuple[bool, str]]:
    """Most of the time goes to compiling, so several processes share the tests."""

    def run(*arguments: str) -> tuple[bool, str]:
        done = python(["-m", "pytest", "-q", "-p", "no:cacheprovider", *options, *arguments], seconds)
        return done.returncode == 0, done.stdout + done.stderr

    collected, listing = run("--collect-only", "tests/backends/test_cuda_conformance.py")
    if not collected:
        yield False, listing
        return
    tests = [line for line in listing.splitlines() if "::" in line]
    shards = min(_SHARDS, os.cpu_count() or 1, len(tests))
    with ThreadPoolExecutor(shards) as pool:
        yield from pool.map(lambda shard: run(*tests[shard::shards]), range(shards))


def sanitizer(seconds: float, options: Sequence[str]) -> Iterator[tuple[bool, str]]:
    """NVIDIA's checks of memory, of races in shared memory and of barriers, on a few of those tests."""
    program = shutil.which("compute-sanitizer")
    if program is None:
        yield True, "- compute-sanitizer is not on the PATH, so it has not run"
        return
    tests = ["tests/backends/test_cuda_conformance.py", "-k", "small_tiles and random or density"]
    for tool in ("memcheck", "racecheck", "synccheck"):
        prefix = [program, "--error-exitcode", "1", "--tool", tool]
        done = python(["-m", "pytest", "-q", "-p", "no:cacheprovider", *options, *tests], seconds / 3, prefix)
        failure = f"```\n{done.stdout + done.stderr}\n```"
        yield done.returncode == 0, failure if done.returncode else f"- compute-sanitizer's {tool} passes"


def run_example(name: str, options: Sequence[str], seconds: float) -> tuple[bool, str]:
    done = python([f"examples/{name}.py", *options], seconds)
    return done.returncode == 0, done.stdout + done.stderr


def parity(examples: Sequence[str], deadline: float) -> Iterator[tuple[bool, str]]:
    """Each example must meet its mark on both devices, and `qcompile compare` must accept its reports."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = {
            (dtype, device): str(Path(scratch, dtype, f"{device}-fusion"))
            for dtype, device in product(_DTYPES, ("cpu", "cuda"))
        }

        def run(setting: tuple[str, str], name: str) -> tuple[bool, str]:
            options = ["--dtype", setting[0], "--device", setting[1], "--report", folders[setting]]
            met, output = run_example(name, options, deadline - time.monotonic())
            return met, f"`{name}` failed in {' on '.join(setting)}:\n\n```\n{output.strip()}\n```\n"

        for folder in folders.values():
            os.makedirs(folder)
        with ThreadPoolExecutor(min(_SHARDS, os.cpu_count() or 1)) as pool:
            runs = pool.map(lambda job: run(*job), product(folders, examples))
            yield from ((met, text) for met, text in runs if not met)

        columns = []
        for dtype in _DTYPES:
            compare = ["-m", "qcompile", "compare", folders[dtype, "cpu"], folders[dtype, "cuda"]]
            done = python([*compare, *(f"--example={name}" for name in examples)], 60)
            if done.returncode:
                yield False, f"```\n{done.stderr.strip()}\n```\n"
            columns.append(json.loads(done.stdout)["largest_difference"] if done.stdout else {})
    yield True, f"| Example | {' | '.join(_DTYPES)} |\n|---|--:|--:|"
    for name in examples:
        cells = ["missing" if column.get(name) is None else f"{column[name]:.1e}" for column in columns]
        yield True, f"| `{name}` | {' | '.join(cells)} |"


def best_time(call: Callable[[], Any]) -> tuple[float, Any]:
    """Of up to 20 calls or a second's worth, after one that compiles; and the result."""
    result, times = call(), list[float]()
    while len(times) < 20 and sum(times) < 1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times), result


def bandwidth(qubits: int) -> str:
    """A sweep of one gate is bound by memory. Two depths tell its time from the rest of a call's."""
    source, target = (DeviceArray.empty((1 << qubits,), np.dtype("complex64")) for _ in range(2))

    def copy() -> None:
        with driver.gpu() as gpu:
            gpu.call("cuMemcpyDtoDAsync", target.address, source.address, source.nbytes, driver.stream())
            gpu.wait()

    copying, _ = best_time(copy)
    runs = []
    for depth in (1, 3):
        workload = build(f"tfim:{qubits}:{depth}")
        program = qx.compile(
            build_circuit(workload),
            energy(workload),
            dtype="complex64",
            device="cuda",
            method="statevector",
            fusion=False,
            tier="fused",
        )
        runs.append((best_time(partial(program, workload.angles()))[0], program.stats.sweeps))
    seconds, sweeps = np.subtract(runs[1], runs[0])
    gigabytes = 2 * source.nbytes / 1e9
    return (
        f"On {qubits} qubits in `complex64`, a copy moves {gigabytes / copying:.4g} GB/s, and a sweep of one "
        f"gate {gigabytes * sweeps / seconds:.4g} GB/s: {copying * sweeps / seconds:.0%} of the copy's rate."
    )


def measure(case: str, library: gate_by_gate.Library | None) -> tuple[bool, str]:
    """Whether the results agree, and a row of the table. The output is a number, so no state comes down."""
    task, name, dtype = case.split(",")
    workload = build(name)
    workload = replace(
        workload, observable=workload.observable or build(f"tfim:{workload.width}:1").observable
    )
    values = workload.angles() if workload.parameter_count else None
    times, results, sweeps = [], [], []
    for fusion in (True, False):
        program = qx.compile(
            build_circuit(workload),
            energy(workload),
            dtype=dtype,
            device="cuda",
            method="statevector",
            fusion=fusion,
            tier="fused",
        )
        seconds, result = best_time(
            partial(program.value_and_grad if task == "gradient" else program, values)
        )
        times.append(seconds)
        results.append(np.hstack(result) if task == "gradient" else result)
        sweeps.append(program.stats.sweeps)
        del program  # its buffers must go before the next one's come
    baseline = "not run"
    if library and task == "forward":
        seconds, result = best_time(partial(gate_by_gate.energy, library, workload, workload.angles(), dtype))
        library.release()
        results.append(result)
        baseline = f"{1e3 * seconds:.4g}"
    difference = max(np.max(np.abs(result - results[0])) for result in results)
    agrees = bool(difference <= (1e-10 if dtype == "complex128" else 5e-5) * len(workload.observable))
    cells = [task, f"`{name}`", dtype, f"{1e3 * times[0]:.4g}", sweeps[0], f"{1e3 * times[1]:.4g}", sweeps[1]]
    cells += [
        f"{times[1] / times[0]:.3g}×",
        baseline,
        f"{difference:.1e}{'' if agrees else ' **too large**'}",
    ]
    return agrees, f"| {' | '.join(map(str, cells))} |"


def report(arguments: argparse.Namespace, deadline: float) -> Iterator[tuple[bool, str]]:
    """Each part of the text, with whether what it tells of succeeded."""
    yield True, f"# qcompile on {driver.gpu().name}\n\n## Conformance\n"
    passed = True
    for succeeded, output in conformance(0.6 * arguments.seconds, arguments.pytest.split()):
        passed &= succeeded
        yield succeeded, f"- {output.strip().splitlines()[-1]}" if succeeded else f"```\n{output}\n```"
    if not passed:
        return
    yield from sanitizer(0.3 * arguments.seconds, arguments.pytest.split())
    yield True, "\n## Examples\n\nThe table gives each one's largest difference between the CPU and CUDA.\n"
    yield from parity(arguments.examples, deadline)
    library = gate_by_gate.find_library()
    yield True, f"\n## Speed\n\n{bandwidth(arguments.bandwidth_qubits)}\n"
    yield True, f"Times are in milliseconds. Baseline: {library.name if library else 'none is installed'}.\n"
    yield True, "The gain is that of fusion and of skipping empty tiles together.\n"
    yield (
        True,
        "| Task | Workload | dtype | Fused | Sweeps | Unfused | Sweeps | Gain | Baseline | Difference |",
    )
    yield True, "|---|---|---|" + "--:|" * 7
    for case in arguments.workloads:
        try:
            if time.monotonic() > deadline:
                raise TimeoutError("out of time")
            yield measure(case, library)
        except (TimeoutError, MemoryError) as error:
            yield True, f"| {case.replace(',', ' | ')} | left out: {error} |"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), help="the file to write")
    parser.add_argument("--seconds", type=float, default=420, help="then stop examples and start no workload")
    parser.add_argument("--examples", nargs="+", choices=EXAMPLES, default=EXAMPLES, metavar="NAME")
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS, metavar="TASK,NAME,DTYPE")
    parser.add_argument("--bandwidth-qubits", type=int, default=28)
    parser.add_argument("--pytest", default="--gpu", help="options for the conformance tests")
    arguments, passed = parser.parse_args(argv), True
    try:
        with arguments.report.open("w", encoding="utf-8") as file:
            for succeeded, text in report(arguments, time.monotonic() + arguments.seconds):
                passed &= succeeded
                for stream in (sys.stdout, file):
                    print(text, file=stream, flush=True)
    except (qx.QCompileError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
