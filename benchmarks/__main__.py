"""Times qcompile, with fusion on and off, beside whichever other simulators are installed.

Run it from the repository root, on a quiet machine. The peers are the dependency group `peers`.

    python -m benchmarks --json results.json
    python -m benchmarks --suites gradient --precisions complex64
    python -m benchmarks --workloads tfim:18:4 qft:20 --simulators qcompile qsim --threads 1
    python -m benchmarks --suites qudits noise
    python -m benchmarks --suites noise --workloads noisy:6:2
    python -m benchmarks --suites scaling --json results.json
    python -m benchmarks.plots results.json --out plots

    forward, gradient  the state, and an energy with its gradient
    deep               the state after 24 to 48 layers, in complex64, beside qsim
    families           both, on chemistry, arithmetic, search and the QASMBench files
    batch, call        a batch of data rows; the overhead of one call
    qudits             the state of qutrits, and an energy with its gradient
    noise              an energy from a density matrix, alone and with its gradient
    scaling            4 to 28 qubits, on one thread and on all
    first              from the start of a process to its first gradient
    loops, compile     compile time with and without scan
    terms              observables of up to 100,000 terms
    growth             time and memory up to a million gates, and 100,000 terms
    training           a step of `train` beside a bare gradient

The last six have fixed workloads, precisions and simulators. The family `qutrits` runs only in the suite
`qudits`, and `noisy` only in `noise`.

Markdown goes to stdout and progress to stderr. The exit status is 1 if results disagree or a simulator
fails. One that is cut off or reaches its time limit is reported, and left out of the ratios.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from benchmarks import report, workloads
from benchmarks.processes import Processes
from benchmarks.runner import Runner
from benchmarks.simulators import PRECISIONS, SIMULATORS
from benchmarks.studies import STUDIES, Table
from benchmarks.suites import SUITES, TASKS
from benchmarks.worker import Job, pin


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    families = ", ".join([*map(workloads.usage, workloads.FAMILIES), "qasm:stem"])
    parser.add_argument("--suites", nargs="+", choices=[*SUITES, *STUDIES], default=["forward", "gradient"])
    for option, choices in (("--precisions", PRECISIONS), ("--simulators", SIMULATORS)):
        parser.add_argument(option, nargs="+", choices=list(choices), default=list(choices))
    parser.add_argument(
        "--workloads", nargs="+", metavar="NAME", help=f"in place of a suite's own: {families}"
    )
    parser.add_argument("--threads", type=int, default=cores, help="default: %(default)s")
    parser.add_argument(
        "--seconds", type=float, help="repeat calls for this long; default: 0.2 to 1, by suite"
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=3,
        metavar="FACTOR",
        help="stop a peer's first call at this multiple of the best peer's time so far; default: 3. "
        "With inf, nothing is stopped or skipped for being slow",
    )
    parser.add_argument(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help=f"for each form of a simulator; default: {SIMULATORS['qcompile'].time_limit}, "
        f"{SIMULATORS['tensorcircuit'].time_limit} for TensorCircuit, "
        f"and {SUITES['noise'].time_limit} for all with qudits or noise",
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="save the raw figures, hardware and versions"
    )
    return parser


def _check(options: argparse.Namespace) -> None:
    for name in ("threads", "seconds", "time_limit"):
        if (value := getattr(options, name)) is not None and not value > 0:
            raise ValueError(f"--{name.replace('_', '-')} must be positive, not {value}")
    if not options.patience >= 1:
        raise ValueError(f"--patience must be at least 1, not {options.patience}")


def _plan(
    name: str, options: argparse.Namespace, installed: list[str], notes: list[str]
) -> Iterator[list[Job]]:
    """A suite's jobs, in groups that must give one result."""
    suite = SUITES[name]
    for task, own in suite.workloads.items():
        if any(w.startswith("qasm:") for w in own) and not (
            workloads.QASMBENCH.is_dir() and find_spec("qiskit")
        ):
            notes.append("Skipped: the QASMBench files, which need ../shared/corpus and Qiskit.")
            own = tuple(workload for workload in own if not workload.startswith("qasm:"))
        entrants = [
            (precision, simulator, SIMULATORS[simulator].threads or options.threads)
            for precision in suite.precisions
            for simulator in installed
            if precision in options.precisions
            and precision in SIMULATORS[simulator].precisions
            and task in SIMULATORS[simulator].forms.get(suite.kind, ())
            and suite.includes(task, simulator)
        ]
        for workload in options.workloads or own:
            built = workloads.build(workload)
            if built.kind == suite.kind and TASKS[task].accepts(built) and entrants:
                yield [
                    Job(name, task, workload, *entrant, options.seconds or suite.seconds)
                    for entrant in entrants
                ]


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    chosen = [name for name in SIMULATORS if name in options.simulators]
    installed = [name for name in chosen if SIMULATORS[name].versions()]
    notes = [f"Not installed: {SIMULATORS[name].title}." for name in chosen if name not in installed]
    try:
        _check(options)
        plans = {
            name: list(_plan(name, options, installed, notes)) for name in options.suites if name in SUITES
        }
        if not any(plans.values()) and not STUDIES.keys() & options.suites:
            raise ValueError(
                "no installed simulator among those chosen runs these suites, workloads and precisions"
            )
        if options.json:
            options.json.touch()  # a bad path is better found before the run than after it
    except (ValueError, OSError) as error:
        parser.error(str(error))

    machine = report.describe_machine(installed, options.threads)
    tables: list[Table] = []
    pin(options.threads)

    def save() -> None:
        if options.json:  # often, so that an interrupted run keeps its figures
            figures = {"runs": [*map(asdict, runner.runs)], "tables": [*map(asdict, tables)]}
            options.json.write_text(
                json.dumps({"machine": machine, "notes": notes, **figures}, indent=1) + "\n"
            )

    with Processes(options.threads) as processes:
        runner = Runner(processes, options.patience, options.time_limit)
        for name in dict.fromkeys(options.suites):
            for jobs in plans.get(name, ()):
                runner.execute(jobs)
                save()
            for table in STUDIES[name](processes) if name in STUDIES else ():
                tables.append(table)
                save()
    print(report.render(runner.runs, tables, machine, notes))
    return int(any(run.error or run.disagreement for run in runner.runs) or any(t.failures for t in tables))


if __name__ == "__main__":
    sys.exit(main())
