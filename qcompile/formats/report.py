"""The parity report: what one run of an example measured, and on which back end, as JSON."""

import json
import math
from dataclasses import asdict, dataclass, fields
from typing import Any, get_origin

from qcompile._support.errors import InvalidValueError
from qcompile.formats.json_form import document
from qcompile.formats.source import Source, quote

VERSION = 1
BACKENDS = ("cpu", "cuda")

_KINDS = {str: "text", int: "a whole number", bool: "true or false", dict: "an object"}


@dataclass(frozen=True, kw_only=True)
class Report:
    example: str
    seed: int
    steps: int
    dtype: str
    backend: str
    adapter: str
    """The hardware's name."""
    fusion: bool
    metrics: dict[str, float]


_FIELDS = {field.name: get_origin(field.type) or field.type for field in fields(Report)}


def write(report: Report) -> str:
    """Return the report's text. The examples/harness.py that release 0.1.0 tells users to copy calls this."""
    # JSON has no NaN or infinity.
    metrics = {name: value if math.isfinite(value) else None for name, value in report.metrics.items()}
    return json.dumps({"version": VERSION, **asdict(report), "metrics": metrics}, indent=2) + "\n"


def read(source: Source) -> Report:
    root = document.parse(source)
    if isinstance(root.value, dict):
        for member in root.members().values():
            if isinstance(member.value, dict):
                member.members()  # this refuses a repeated key
    try:
        return _report(root.value)
    except (ValueError, OverflowError) as error:
        raise InvalidValueError(f"{source.name}: is not a parity report: {error}") from None


def _report(given: Any) -> Report:
    if not isinstance(given, dict):
        raise ValueError(f"expected an object with the keys {', '.join(_FIELDS)}")
    version = _typed("version", given.get("version", VERSION), int)
    if version != VERSION:
        raise ValueError(f"it has version {version}, and this release of qcompile reads version {VERSION}")
    if missing := [name for name in _FIELDS if name not in given]:
        raise ValueError(f"it lacks {', '.join(map(repr, missing))}")
    values = {name: _typed(name, given[name], kind) for name, kind in _FIELDS.items()}
    if values["backend"] not in BACKENDS:  # or "CPU" would pass for another back end than "cpu"
        raise ValueError(f"'backend' must be one of {', '.join(BACKENDS)}, not {quote(values['backend'])}")
    if not values["metrics"]:
        raise ValueError("it has no metrics")
    values["metrics"] = {name: _metric(name, value) for name, value in values["metrics"].items()}
    return Report(**values)


def _typed(name: str, value: Any, kind: Any) -> Any:
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)  # JSON does not tell 7 from 7.0
    if type(value) is not kind:
        raise ValueError(f"{name!r} must be {_KINDS[kind]}, not {quote(json.dumps(value))}")
    return value


def _metric(name: str, value: Any) -> float:
    if value is None:
        return math.nan
    if type(value) not in (int, float):
        raise ValueError(f"the metric {quote(name)} must be a number, not {quote(json.dumps(value))}")
    return float(value)
