"""The child process: one simulator on one workload in one precision.

It appends a line of JSON to a file as each form finishes, so a time limit keeps the forms that ended in time.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from benchmarks.simulators import SIMULATORS, Prepared, Setup
from benchmarks.suites import SUITES
from benchmarks.workloads import build

MOST_REPEATS = 200
WARM_UP = "hea:4:1"


@dataclass(frozen=True)
class Job:
    suite: str
    workload: str
    precision: str
    simulator: str
    threads: int
    seconds: float  # calls are repeated until they have taken this long in all
    first_result_only: bool = False


@dataclass
class Measurement:
    form: str
    first_result_seconds: float  # since the process was started
    fingerprint: list[float]
    peak_bytes: int | None  # resident, above the baseline; qcompile on Linux only
    stats: dict[str, float]
    seconds: list[float] = field(default_factory=list)


def measure(job: Job, prepare: Callable[[Setup], Prepared], setup: Setup, started: float) -> Measurement:
    simulator = SIMULATORS[job.simulator]
    baseline = None
    if not simulator.is_peer and not job.first_result_only:
        # A small circuit loads the compiler and leaves behind no buffer that the real one could hide in.
        small = build(WARM_UP)
        prepare(replace(setup, workload=small)).call(small.angles())
        baseline = _memory("VmRSS")
    prepared = prepare(setup)

    def timed_call(draw: int) -> tuple[float, object]:
        values = setup.workload.angles(draw)
        start = time.perf_counter()
        result = prepared.call(values)
        return time.perf_counter() - start, result

    first, result = timed_call(0)
    first_result_seconds, peak = time.time() - started, _memory("VmHWM")
    fingerprint = SUITES[job.suite].fingerprint(prepared.read(result)).tolist()
    del result
    peak_bytes = peak - baseline if peak and baseline else None
    seconds = [] if simulator.compiles else [first]
    while not job.first_result_only and sum(seconds) < job.seconds and len(seconds) < MOST_REPEATS:
        seconds.append(timed_call(len(seconds) + 1)[0])
    return Measurement(setup.form, first_result_seconds, fingerprint, peak_bytes, prepared.stats(), seconds)


def _memory(key: str) -> int | None:
    """Bytes, from the kernel's account. `getrusage` would not do: its peak is inherited from the parent."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(key)), None)


def main(job: Job, output: Path, started: float) -> None:
    if hasattr(os, "sched_setaffinity"):  # XLA sizes its thread pool by this, and by no variable
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job.threads])
    simulator = SIMULATORS[job.simulator]
    prepare = getattr(importlib.import_module(f"benchmarks.simulators.{simulator.module}"), job.suite)
    workload = build(job.workload)
    for form in simulator.forms[job.suite]:
        measurement = measure(job, prepare, Setup(workload, job.precision, job.threads, form), started)
        with output.open("a") as file:
            print(json.dumps(asdict(measurement)), file=file)


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])), Path(sys.argv[2]), float(sys.argv[3]))
