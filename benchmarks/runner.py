"""Runs each job in a process of its own, one at a time, and checks that the results agree."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.simulators import SIMULATORS
from benchmarks.worker import WARM_UP, Job, Measurement

ROOT = Path(__file__).resolve().parent.parent
CACHE_VARIABLE = "QCOMPILE_CACHE_DIR"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "QULACS_NUM_THREADS")
TOLERANCES = {"complex64": (5e-5, 2e-4), "complex128": (1e-10, 0.0)}  # absolute, relative


@dataclass
class Run:
    job: Job
    time_limit: float
    measurements: list[Measurement] = field(default_factory=list)  # one for each form
    first_results: dict[str, Measurement] = field(default_factory=dict)  # by cache: "cold", "warm"
    timed_out: bool = False
    error: str | None = None
    reference: str | None = None  # what the results were compared with
    disagreement: str | None = None

    @property
    def best(self) -> Measurement | None:
        return min(self.measurements, key=lambda measurement: min(measurement.seconds), default=None)


@contextmanager
def child_environment(simulators: list[str], threads: int) -> Iterator[dict[str, str]]:
    """Variables for the children, with the simulators' bytecode ready, so that no job pays to compile it."""
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads)) | {"JAX_PLATFORMS": "cpu"}
    with TemporaryDirectory(prefix="qcompile-benchmark-") as folder:
        # Without bytecode, importing a peer takes longer than timing it. Keep it away from the sources.
        if environment.pop("PYTHONDONTWRITEBYTECODE", None):
            environment["PYTHONPYCACHEPREFIX"] = folder
        for module in {SIMULATORS[name].module for name in simulators}:
            command = [sys.executable, "-c", f"import benchmarks.worker, benchmarks.simulators.{module}"]
            subprocess.run(command, cwd=ROOT, env=environment, capture_output=True)  # jobs report a failure
        if any(not SIMULATORS[name].is_peer for name in simulators):  # it imports its compiler lazily
            job = Job("gradient", WARM_UP, "complex128", "qcompile", threads, 0, first_result_only=True)
            _spawn(Run(job, SIMULATORS["qcompile"].time_limit), job, environment | {CACHE_VARIABLE: folder})
        yield environment


def execute(job: Job, environment: dict[str, str], time_limit: float | None = None) -> Run:
    run = Run(job, time_limit or SIMULATORS[job.simulator].time_limit)
    with TemporaryDirectory(prefix="qcompile-benchmark-") as cache:
        environment = environment | {CACHE_VARIABLE: cache}
        # The first process finds the kernel cache empty, and fills it for those after it.
        for state in ("cold", "warm") if job.simulator == "qcompile" else ():
            found = _spawn(run, replace(job, first_result_only=True), environment)
            if not found:
                return run
            run.first_results[state] = found[0]
        run.measurements = _spawn(run, job, environment)
    return run


def _spawn(run: Run, job: Job, environment: dict[str, str]) -> list[Measurement]:
    """The measurements that one child finished. A timeout or a failure is recorded in `run`."""
    with TemporaryDirectory(prefix="qcompile-benchmark-") as folder:
        output = Path(folder, "measurements.jsonl")
        output.touch()
        arguments = [json.dumps(asdict(job)), str(output), str(time.time())]
        try:
            subprocess.run(
                [sys.executable, "-m", "benchmarks.worker", *arguments],
                cwd=ROOT,
                env=environment,
                capture_output=True,
                timeout=run.time_limit,
                check=True,
            )
        except subprocess.TimeoutExpired:
            run.timed_out = True
        except subprocess.CalledProcessError as failure:
            run.error = f"exit status {failure.returncode}\n{failure.stderr.decode(errors='replace')}".strip()
        complete_lines = output.read_text().split("\n")[:-1]
    return [Measurement(**json.loads(line)) for line in complete_lines]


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
    absolute, relative = max(TOLERANCES[run.job.precision], TOLERANCES[reference.job.precision])
    expected = np.array(reference.measurements[0].fingerprint)
    for measurement in (*run.measurements, *run.first_results.values()):
        found = np.array(measurement.fingerprint)
        difference = np.abs(found - expected) if found.shape == expected.shape else np.inf
        if not np.all(difference <= absolute + relative * np.abs(expected)):
            run.disagreement = f"{measurement.form!r} differs from {title} by {np.max(difference):.2g}"
