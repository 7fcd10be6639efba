"""The child process of one simulator: it reads requests from stdin and answers each with a line of JSON.

Importing a peer can take longer than timing it. So the worker imports it once and forks for each request,
which still gives every measurement a process of its own that can be stopped in the middle of a call.
"""

import gc
import importlib
import json
import multiprocessing
import os
import signal
import sys
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.simulators import SIMULATORS, Setup
from benchmarks.suites import TASKS
from benchmarks.workloads import build

MOST_REPEATS = 5000
_DRAWS = 50
WARM_UP = "hea:2:1"
_GRACE = 0.3  # seconds past a cutoff, for the lazy imports and page faults of a first call


@dataclass(frozen=True)
class Job:
    suite: str
    task: str
    workload: str
    precision: str
    simulator: str
    threads: int
    seconds: float  # calls are repeated until they have taken this long in all; 0 for the first result only


@dataclass
class Measurement:
    form: str
    first_result_time: float  # by the wall clock
    first_call_seconds: float
    fingerprint: list[float]
    peak_bytes: int | None  # resident, above the baseline; qcompile on Linux only
    stats: dict[str, float]
    seconds: list[float] = field(default_factory=list)


def measure(adapter: ModuleType, job: Job, form: str, cutoff: float | None) -> Measurement | None:
    """None if the form does not apply. The process ends by SIGALRM if the first call outlasts `cutoff`."""
    simulator, setup = SIMULATORS[job.simulator], Setup(build(job.workload), job.precision, job.threads, form)
    baseline = None
    if not simulator.is_peer and job.seconds and setup.workload.data is None:
        # A small circuit loads the compiler and leaves behind no buffer that the real one could hide in.
        small = build(WARM_UP)
        getattr(adapter, job.task)(replace(setup, workload=small)).call(small.angles())
        baseline = memory_status("VmRSS")
    prepared = getattr(adapter, job.task)(setup)
    if prepared is None:
        return None

    def timed_call(values: object) -> tuple[float, object]:
        start = time.perf_counter()
        result = prepared.call(values)
        return time.perf_counter() - start, result

    signal.setitimer(signal.ITIMER_REAL, cutoff + _GRACE if cutoff else 0)
    first, result = timed_call(setup.workload.angles())
    signal.setitimer(signal.ITIMER_REAL, 0)
    finished, peak = time.time(), memory_status("VmHWM")
    fingerprint = TASKS[job.task].fingerprint(prepared.read(result)).tolist()
    del result
    peak_bytes = peak - baseline if peak and baseline else None
    seconds = [] if simulator.compiles else [first]
    # Drawn ahead: seeding a generator between calls would empty the caches that a short call runs from.
    total, draws = sum(seconds), [setup.workload.angles(draw) for draw in range(1, _DRAWS + 1)]
    while total < job.seconds and len(seconds) < MOST_REPEATS:
        seconds.append(timed_call(draws[len(seconds) % _DRAWS])[0])
        total += seconds[-1]
    return Measurement(form, finished, first, fingerprint, peak_bytes, prepared.stats(), seconds)


def pin(threads: int) -> None:
    if hasattr(os, "sched_setaffinity"):  # XLA sizes its thread pool by this, and by no variable
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def memory_status(key: str) -> int | None:
    """Bytes, from the kernel's account. `getrusage` would not do: its peak is inherited from the parent."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(key)), None)


def _answer(adapter: ModuleType, job: Job, form: str, cutoff: float | None, limit: float) -> dict[str, Any]:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(measure(adapter, job, form, cutoff)))
    child.start()
    sender.close()
    try:
        if not receiver.poll(limit):
            return {"outcome": "timeout"}
        found = receiver.recv()
        return {"outcome": "measured", "measurement": asdict(found)} if found else {"outcome": "no such form"}
    except EOFError:
        child.join()
        return {
            "outcome": "cut off" if child.exitcode == -signal.SIGALRM else f"exit status {child.exitcode}"
        }
    finally:
        child.kill()
        child.join()


def serve(module: str, threads: int) -> None:
    pin(threads)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a simulator prints must not pass for an answer
    adapter = importlib.import_module(f"benchmarks.simulators.{module}")
    gc.freeze()  # or a collection in the fork would copy every page of the imports
    for line in sys.stdin:
        job, *request = json.loads(line)
        print(json.dumps(_answer(adapter, Job(**job), *request)), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
