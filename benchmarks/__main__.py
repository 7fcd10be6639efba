"""Times qcompile, with fusion on and off, beside whichever other simulators are installed.

Run it from the repository root, on a quiet machine. The peers are the dependency group `peers`.

    python -m benchmarks --json results.json
    python -m benchmarks --suites gradient --precisions complex64
    python -m benchmarks --workloads tfim:18:4 qft:20 --simulators qcompile qsim --threads 1

Markdown goes to stdout and progress to stderr. The exit status is 1 if results disagree or a simulator
fails. One that reaches its time limit is reported, and left out of the ratios.
"""

import argparse
import json
import os
import sys
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks import report, runner, workloads
from benchmarks.simulators import PRECISIONS, SIMULATORS
from benchmarks.suites import SUITES
from benchmarks.worker import Job


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    families = ", ".join(map(workloads.usage, workloads.FAMILIES))
    for option, choices in (("--suites", SUITES), ("--precisions", PRECISIONS), ("--simulators", SIMULATORS)):
        parser.add_argument(option, nargs="+", choices=list(choices), default=list(choices))
    parser.add_argument(
        "--workloads", nargs="+", metavar="NAME", help=f"in place of a suite's own: {families}"
    )
    parser.add_argument("--threads", type=int, default=cores, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1.0, help="repeat calls for this long; default: 1")
    parser.add_argument(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help=f"for each process; default: {SIMULATORS['qcompile'].time_limit}, "
        f"and {SIMULATORS['tensorcircuit'].time_limit} for TensorCircuit",
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="save the raw figures, hardware and versions"
    )
    return parser


def _plan(options: argparse.Namespace, installed: list[str]) -> list[list[Job]]:
    """The jobs, in groups that must give one result."""
    for name in ("threads", "seconds", "time_limit"):
        if (value := getattr(options, name)) is not None and not value > 0:
            raise ValueError(f"--{name.replace('_', '-')} must be positive, not {value}")
    groups = [
        [
            Job(suite, workload, precision, name, options.threads, options.seconds)
            for precision in options.precisions
            for name in installed
            if suite in SIMULATORS[name].forms and precision in SIMULATORS[name].precisions
        ]
        for suite in options.suites
        for workload in options.workloads or SUITES[suite].workloads
        if SUITES[suite].accepts(workloads.build(workload))
    ]
    if not any(groups):
        raise ValueError(
            "no installed simulator among those chosen runs these suites, workloads and precisions"
        )
    return groups


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    chosen = [name for name in SIMULATORS if name in options.simulators]
    installed = [name for name in chosen if SIMULATORS[name].versions()]
    missing = [name for name in chosen if name not in installed]
    try:
        groups = _plan(options, installed)
        if options.json:
            options.json.touch()  # a bad path is better found before the run than after it
    except (ValueError, OSError) as error:
        parser.error(str(error))

    machine = report.describe_machine(installed)
    runs: list[runner.Run] = []
    with runner.child_environment(installed, options.threads) as environment:
        for jobs in groups:
            group = [_execute(job, environment, options.time_limit) for job in jobs]
            runner.check_agreement(group)
            runs += group
            if options.json:  # after each workload, so that an interrupted run keeps its figures
                figures = {"machine": machine, "missing": missing, "runs": [asdict(run) for run in runs]}
                options.json.write_text(json.dumps(figures, indent=1) + "\n")
    print(report.render(runs, machine, missing))
    return int(any(run.error or run.disagreement for run in runs))


def _execute(job: Job, environment: dict[str, str], time_limit: float | None) -> runner.Run:
    print(job.suite, job.workload, job.precision, job.simulator, end=": ", file=sys.stderr, flush=True)
    start = time.perf_counter()
    run = runner.execute(job, environment, time_limit)
    outcome = f"{min(run.best.seconds) * 1e3:.4g} ms, {run.best.form}" if run.best else "timeout"
    print(f"{run.error or outcome} ({time.perf_counter() - start:.1f} s in all)", file=sys.stderr)
    return run


if __name__ == "__main__":
    sys.exit(main())
