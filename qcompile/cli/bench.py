"""Time what fusion and each pass gain, compare the results, and show where the time goes."""

import argparse
import json
from collections.abc import Callable, Collection
from time import perf_counter
from typing import Any

import numpy as np

import qcompile as qx
from qcompile._support.errors import MemoryLimitError
from qcompile.cli import job
from qcompile.cli.bench_text import as_text

_MOST_RUNS = 100
_SECONDS_FOR_A_MODE, _SECONDS_FOR_A_PASS = 1.0, 0.3
_COUNTS = ("method", "gates", "operations", "sweeps", "kernels", "compile_seconds")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job.add_arguments(parser)
    job.add_parameter_argument(parser)
    parser.add_argument("--grad", action="store_true", help="time the gradient too, as 'run --grad' takes it")
    parser.add_argument("--json", action="store_true", help="print one JSON object, in full precision")


def execute(arguments: argparse.Namespace) -> str:
    loaded = job.Job.load(arguments, "--grad" if arguments.grad else None)
    report = _modes(loaded)
    if arguments.fusion:
        report["passes"] = _passes(loaded, report["modes"]["fused+skip"])
    report["profile"] = _profile(loaded.compile().bind(loaded.values()))
    return json.dumps(report) if arguments.json else as_text(report)


def _modes(loaded: job.Job) -> dict[str, Any]:
    """Time the program with and without fusion, and with and without the skipping of empty tiles."""
    from qcompile.passes.pipeline import FUSING_PASSES

    skipping = {"skip_zero_tiles"}
    disabled: dict[str, Collection[str]] = {"unfused": FUSING_PASSES}
    if loaded.arguments.fusion:
        disabled = {"fused+skip": (), "fused": skipping, "unfused+skip": FUSING_PASSES - skipping, **disabled}
    modes, reference, difference = {}, None, 0.0
    for name in reversed(disabled):  # the unfused results come first, and the others are held against them
        modes[name], results = _measure(
            loaded.compile(disable=disabled[name], tier="fused"), loaded, _SECONDS_FOR_A_MODE
        )
        reference = reference or results
        for ours, unfused in zip(results, reference, strict=True):
            difference = max(difference, float(np.max(np.abs(ours - unfused), initial=0)))
    return {"modes": {name: modes[name] for name in disabled}, "largest_difference": difference}


def _passes(loaded: job.Job, default: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each pass, the figures of the program that goes without that pass alone."""
    from qcompile.passes.pipeline import OPTIONAL_PASSES

    def schedules(program: qx.Program) -> list[str]:
        directions = (False, True) if loaded.arguments.grad else (False,)
        stage = "optimized" if loaded.arguments.method == "mps" else "scheduled"  # an MPS has no schedule
        return [program.ir(stage, adjoint=adjoint) for adjoint in directions]

    usual, report = schedules(loaded.compile()), {}
    for name in OPTIONAL_PASSES:
        program = loaded.compile(disable=[name], tier="fused")
        try:
            if schedules(program) == usual:
                report[name] = default | {"effect": "none"}
            else:
                report[name] = _measure(program, loaded, _SECONDS_FOR_A_PASS)[0] | {"effect": "measured"}
        except MemoryLimitError:
            report[name] = {"effect": "needed for memory"}
    return report


def _measure(program: qx.Program, loaded: job.Job, seconds: float) -> tuple[dict[str, Any], list[Any]]:
    """A program's figures, and the arrays that it returns, leaving out samples."""
    values = loaded.values()
    result = program(values, seed=0)  # this call builds the kernels, so it is not timed
    results = [np.asarray(each) for each in (result if isinstance(result, tuple) else [result])]
    figures = {name: getattr(program.stats, name) for name in _COUNTS}
    figures["seconds"] = _best_time(lambda: program(values), seconds)
    if loaded.arguments.grad:
        results += program.value_and_grad(values)[1].values()
        figures["gradient_seconds"] = _best_time(lambda: program.value_and_grad(values), seconds)
    return figures, [each for each in results if each.dtype.kind != "i"]


def _best_time(call: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    while len(times) < _MOST_RUNS and sum(times) < seconds:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)


def _profile(program: qx.Program) -> dict[str, Any] | None:
    from qcompile.programs.profile import profile

    found = profile(*program._prepare(None))
    if found is None:
        return None
    return found._asdict() | {"sweeps": [sweep._asdict() for sweep in found.sweeps]}
