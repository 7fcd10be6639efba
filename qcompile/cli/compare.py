"""Hold the examples' parity reports against those of a CPU reference."""

import argparse
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from qcompile._support.errors import FileError, InvalidValueError
from qcompile.formats import report, source
from qcompile.formats.report import Report

_ABSOLUTE, _RELATIVE = 5e-5, 2e-4
_SAMPLED = {"sample_total_variation": 0.02}
"""The tolerances of metrics that come from shots, which two back ends need not draw alike."""
_LABELLED_FOLDER = re.compile(f"(?P<backend>{'|'.join(report.BACKENDS)})(?P<fusion>-fusion)?")


class ComparisonFailed(Exception):
    """The reports were read, and they do not show parity."""

    def __init__(self, summary: str, failures: list[str]) -> None:
        super().__init__(summary, failures)
        self.summary, self.failures = summary, failures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", type=Path, metavar="REFERENCE_DIR", help="reports from the CPU")
    parser.add_argument(
        "candidates",
        type=Path,
        nargs="+",
        metavar="CANDIDATE_DIR",
        help="reports from another device or fusion setting",
    )
    parser.add_argument(
        "--example",
        dest="examples",
        action="append",
        metavar="NAME",
        help="compare this one, and any others so named; default: all that any directory has",
    )


def execute(arguments: argparse.Namespace) -> str:
    folders = [arguments.reference, *arguments.candidates]
    present = {folder: _examples_in(folder) for folder in folders}
    selection = sorted(set(arguments.examples or set().union(*present.values())))
    if not selection:
        raise InvalidValueError(
            f"there is nothing to compare: no reports in {', '.join(map(str, present))}; "
            "an example writes one with --report DIR"
        )

    failures: list[str] = []
    largest: dict[str, float | None] = {}
    for name in selection:
        reference, *candidates = paths = [folder / f"{name}.json" for folder in folders]
        reports = {
            path: report.read(source.from_file(path))
            for folder, path in zip(folders, paths, strict=True)
            if name in present[folder]
        }
        faults = [(path, fault) for path in paths for fault in _own_faults(name, reports.get(path))]
        differences: list[float] = []
        if expected := reports.get(reference):
            if expected.backend != "cpu":
                faults.append((reference, f"a reference must come from 'cpu', not {expected.backend!r}"))
            for path in filter(reports.__contains__, candidates):
                found = reports[path]
                faults += [(path, fault) for fault in _setting_faults(expected, found, path.parent)]
                faults += [(path, fault) for fault in _metric_faults(expected, found)]
                differences += _differences(expected, found).values()
        failures += [f"{path}: {fault}" for path, fault in faults]
        largest[name] = max(filter(math.isfinite, differences), default=None)

    result = {"passed": not failures, "largest_difference": largest, "failures": failures}
    summary = json.dumps(result, indent=2)
    if failures:
        raise ComparisonFailed(summary, failures)
    return summary


def _examples_in(folder: Path) -> set[str]:
    try:
        files = list(folder.iterdir())
    except OSError as error:
        raise FileError(f"{folder}: cannot be read as a directory of reports: {error.strerror}") from None
    # macOS leaves hidden files such as "._vqe.json" in archives.
    return {file.stem for file in files if file.suffix == ".json" and not file.name.startswith(".")}


def _own_faults(name: str, found: Report | None) -> Iterator[str]:
    if found is None:
        yield "the report is missing"
        return
    if found.example != name:
        yield f"it is the report of {found.example!r}, not of {name!r}"
    for metric, value in found.metrics.items():
        if not math.isfinite(value):
            yield f"the metric {metric!r} is not finite"


def _setting_faults(expected: Report, found: Report, folder: Path) -> Iterator[str]:
    for field in ("seed", "steps", "dtype"):
        if getattr(found, field) != getattr(expected, field):
            yield f"{field} is {getattr(found, field)!r}, and the reference's is {getattr(expected, field)!r}"
    setting = (found.backend, found.fusion)
    if setting == (expected.backend, expected.fusion):
        yield f"it ran on {_describe(*setting)}, as the reference did, so agreement would show nothing"
    if label := _LABELLED_FOLDER.fullmatch(os.path.basename(os.path.abspath(folder))):
        named = (label["backend"], bool(label["fusion"]))
        if setting != named:
            yield f"it ran on {_describe(*setting)}, but a directory {label[0]!r} is for {_describe(*named)}"


def _metric_faults(expected: Report, found: Report) -> Iterator[str]:
    for metric in sorted(expected.metrics.keys() ^ found.metrics.keys()):
        yield f"the metric {metric!r} is {'not' if metric in found.metrics else 'only'} in the reference"
    for metric, difference in _differences(expected, found).items():
        value, wanted = found.metrics[metric], expected.metrics[metric]
        allowed = _SAMPLED.get(metric, _ABSOLUTE + _RELATIVE * abs(wanted))
        if difference > allowed:
            yield (
                f"the metric {metric!r} is {value:.9g}, and the reference's is {wanted:.9g}: "
                f"they differ by {difference:.3g}, and may by {allowed:.3g}"
            )


def _differences(expected: Report, found: Report) -> dict[str, float]:
    """For the metrics that are finite in both."""
    return {
        metric: abs(found.metrics[metric] - wanted)
        for metric, wanted in expected.metrics.items()
        if math.isfinite(wanted) and math.isfinite(found.metrics.get(metric, math.nan))
    }


def _describe(backend: str, fusion: bool) -> str:
    return f"{backend} with fusion {'on' if fusion else 'off'}"
