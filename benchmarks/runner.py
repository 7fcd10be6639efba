"""Runs the jobs of a workload one after another, and checks that their results agree."""

import math
import sys
import time
from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks.processes import Processes, Worker
from benchmarks.simulators import SIMULATORS, TOLERANCES
from benchmarks.suites import SUITES
from benchmarks.worker import Job, Measurement
from benchmarks.workloads import build

FORM_PATIENCE = 1.5  # a peer's other forms matter only if they are faster
SCALING_SECONDS = 20


@dataclass
class Run:
    job: Job
    time_limit: float
    measurements: list[Measurement] = field(default_factory=list)  # one for each form
    first_results: dict[str, float] = field(default_factory=dict)  # seconds, by the state of the cache
    slower_than: float | None = None  # seconds: a form was cut off there
    timed_out: bool = False
    skipped: str | None = None  # why
    error: str | None = None
    reference: str | None = None  # what the results were compared with
    disagreement: str | None = None

    @property
    def best(self) -> Measurement | None:
        return min(self.measurements, key=lambda measurement: min(measurement.seconds), default=None)

    @property
    def seconds(self) -> float:
        return min(self.best.seconds) if self.best else math.inf


@dataclass
class Runner:
    processes: Processes
    patience: float  # a peer is cut off at this multiple of the best peer's time
    time_limit: float | None
    runs: list[Run] = field(default_factory=list)

    def execute(self, jobs: list[Job]) -> None:
        """Runs jobs that must give one result."""
        group: list[Run] = []
        for job in jobs:
            print(job.task, job.workload, job.precision, job.simulator, end=": ", file=sys.stderr, flush=True)
            start = time.perf_counter()
            run = Run(
                job, self.time_limit or SUITES[job.suite].time_limit or SIMULATORS[job.simulator].time_limit
            )
            run.skipped = self._reason_to_skip(job)
            if not run.skipped and SIMULATORS[job.simulator].is_peer:
                self._time_peer(run, group)
            elif not run.skipped:
                self._time_qcompile(run)
            print(f"{_outcome(run)} ({time.perf_counter() - start:.1f} s in all)", file=sys.stderr)
            group.append(run)
            self.runs.append(run)
        check_agreement(group)

    def _reason_to_skip(self, job: Job) -> str | None:
        workload = build(job.workload)
        if self.patience == math.inf or job.simulator == "qcompile":
            return None
        if job.simulator == "tensorcircuit" and not (workload.depth > 1 and workload.row_size):
            return "with no layer of parameters to scan, it compiles for too long"
        if job.suite != "scaling":
            too_wide = job.simulator == "unfused" and workload.width > 24
            return "over 24 qubits it takes too long" if too_wide else None
        calls = 1 + SIMULATORS[job.simulator].compiles
        for run in reversed(self.runs):
            if run.best and replace(run.job, workload=job.workload) == job:
                growth = 2 ** (workload.width - build(run.job.workload).width)
                # Overheads hide the growth of a short call.
                too_slow = run.seconds > 0.1 and calls * growth * run.seconds > SCALING_SECONDS
                return f"it would take over {SCALING_SECONDS} s" if too_slow else None
        return None

    def _time_peer(self, run: Run, earlier: list[Run]) -> None:
        job, simulator = run.job, SIMULATORS[run.job.simulator]
        rivals = [
            r for r in earlier if SIMULATORS[r.job.simulator].is_peer and r.job.precision == job.precision
        ]
        best = min((rival.seconds for rival in rivals), default=math.inf)
        for form in simulator.forms[SUITES[job.suite].kind][job.task]:
            cutoff = min(self.patience * best, FORM_PATIENCE * run.seconds)
            patient = math.inf in (cutoff, self.patience)
            found = _request(
                self.processes.peer(simulator.module), run, job, form, None if patient else cutoff
            )
            run.measurements += [found] if found else []
        if not (run.measurements or run.slower_than or run.timed_out or run.error):
            run.skipped = "it has no form of these gates"

    def _time_qcompile(self, run: Run) -> None:
        job = run.job
        (form,) = SIMULATORS[job.simulator].forms[SUITES[job.suite].kind][job.task]

        def request(cache: str, job: Job) -> Measurement | None:
            with self.processes.worker("qcompile", job.threads, cache) as worker:
                return _request(worker, run, job, form, None)

        cache, caches = self.processes.new_cache(drivers=True), {}
        if job.simulator == "qcompile" and SUITES[job.suite].first_results:
            caches = {"no kernels": cache, "warm": cache}  # the first process fills it
            if not any(earlier.job.suite == job.suite for earlier in self.runs):
                caches["empty"] = self.processes.new_cache(drivers=False)
        for state, folder in caches.items():
            started = time.time()
            if not (found := request(folder, replace(job, seconds=0))):
                return
            run.first_results[state] = found.first_result_time - started
        run.measurements = [found] if (found := request(cache, job)) else []


def _request(worker: Worker, run: Run, job: Job, form: str, cutoff: float | None) -> Measurement | None:
    """One measurement. The reason for none is recorded in `run`."""
    answer = worker.ask(job, form, cutoff, run.time_limit)
    match answer["outcome"]:
        case "measured":
            return Measurement(**answer["measurement"])
        case "cut off":
            run.slower_than = cutoff
        case "timeout":
            run.timed_out = True
        case outcome if outcome != "no such form":
            run.error = f"{outcome}\n{answer['log']}".strip()
    return None


def _outcome(run: Run) -> str:
    if run.error or run.skipped:
        return run.error or f"skipped, as {run.skipped}"
    if run.best:
        return f"{run.seconds * 1e3:.4g} ms, {run.best.form}"
    return f"> {run.slower_than * 1e3:.4g} ms" if run.slower_than else "timeout"


def check_agreement(runs: list[Run]) -> None:
    """Compares every result of one workload with that of a peer, in double precision if there is one."""
    finished = [run for run in runs if run.measurements]
    if len(finished) < 2:
        return
    reference = max(
        finished, key=lambda run: (SIMULATORS[run.job.simulator].is_peer, run.job.precision == "complex128")
    )
    # A single-precision reference would let double-precision results differ among themselves.
    doubles = [run for run in finished if run.job.precision == "complex128"]
    for run in finished:
        _compare(run, reference)
        if run in doubles and reference not in doubles and not run.disagreement:
            _compare(run, doubles[0])


def _compare(run: Run, reference: Run) -> None:
    title = f"{SIMULATORS[reference.job.simulator].title} {reference.job.precision}"
    run.reference = run.reference or title
    tolerance = TOLERANCES[
        "complex128" if run.job.precision == reference.job.precision == "complex128" else "complex64"
    ]
    expected = np.array(reference.measurements[0].fingerprint)
    for measurement in run.measurements:
        found = np.array(measurement.fingerprint)
        difference = np.abs(found - expected) if found.shape == expected.shape else np.inf
        if not np.all(difference <= tolerance["atol"] + tolerance["rtol"] * np.abs(expected)):
            run.disagreement = f"{measurement.form!r} differs from {title} by {np.max(difference):.2g}"
