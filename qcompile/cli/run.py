"""Run a circuit and print its likeliest outcomes, its counts, or an expectation value and its gradient."""

import argparse
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

import qcompile as qx
from qcompile.cli import job
from qcompile.cli.table import table
from qcompile.errors import InvalidValueError
from qcompile.formats.source import quote

_MAX_OUTCOMES = 32
_NEGLIGIBLE = 1e-12  # above the square of an amplitude's rounding error, in either precision


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job.add_arguments(parser)
    parser.add_argument(
        "--param",
        action="append",
        default=[],
        type=_assignment,
        metavar="NAME=VALUE",
        help="a parameter's value: a number, or numbers separated by commas",
    )
    parser.add_argument(
        "--grad", action="store_true", help="differentiate by each gate's angles, in file order"
    )
    parser.add_argument(
        "--shots",
        type=job.whole_number(1),
        metavar="N",
        help="print N samples' counts, or measure each term N times",
    )
    parser.add_argument("--seed", type=job.whole_number(0), metavar="N", help="make the samples repeatable")
    parser.add_argument("--json", action="store_true", help="print one JSON object, in full precision")


def execute(arguments: argparse.Namespace) -> str:
    if arguments.shots and arguments.grad:
        raise InvalidValueError("--shots cannot be used with --grad, whose gradient is exact")
    values = dict(arguments.param)
    if len(values) < len(arguments.param):
        raise InvalidValueError("--param gives the same name twice")
    loaded = job.Job.load(arguments, "--grad" if arguments.grad else None)
    result: dict[str, Any]
    if arguments.grad:
        result = _differentiate(loaded, values)
    elif loaded.observable is not None:
        output = qx.expval(loaded.observable, shots=arguments.shots)
        result = {"expval": loaded.compile(output)(values, seed=arguments.seed)}
    elif arguments.shots:
        counts = loaded.compile(qx.counts(arguments.shots))(values, seed=arguments.seed)
        result = {"counts": dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))}
    else:
        result = {"probabilities": _likeliest(loaded.compile(qx.probabilities())(values))}
    return json.dumps(result) if arguments.json else _as_text(result)


def _assignment(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        numbers = [float(number) for number in value.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected NAME=NUMBER or NAME=NUMBER,NUMBER,..., not {quote(text)}"
        ) from None
    return name, numbers if len(numbers) > 1 else numbers[0]


def _differentiate(loaded: job.Job, given: dict[str, Any]) -> dict[str, Any]:
    point = np.atleast_1d(given.get(job.ANGLES, [angle.value for angle in loaded.angles]))
    value, gradient = loaded.compile().value_and_grad(given | {job.ANGLES: point})
    return {
        "expval": float(value),
        "gradient": gradient[job.ANGLES].tolist(),
        "angles": [
            {"gate": angle.gate, "line": angle.line, "value": number}
            for angle, number in zip(loaded.angles, point.tolist(), strict=True)
        ],
    }


def _likeliest(probabilities: NDArray[np.floating]) -> dict[str, float]:
    width, count = probabilities.size.bit_length() - 1, min(probabilities.size, _MAX_OUTCOMES)
    top = {
        int(index): float(probabilities[index]) for index in np.argpartition(probabilities, -count)[-count:]
    }
    # Rounding keeps noise in the last digits from ordering outcomes that are equally likely.
    order = sorted(top, key=lambda index: (-float(f"{top[index]:.6g}"), index))
    return {f"{index:0{width}b}": top[index] for index in order if top[index] > _NEGLIGIBLE}


def _as_text(result: dict[str, Any]) -> str:
    if "counts" in result:
        return table([("outcome", "count"), *result["counts"].items()])
    if "probabilities" in result:
        shown = result["probabilities"]
        if len(shown) == _MAX_OUTCOMES and (rest := 1 - sum(shown.values())) > 1e-5:
            shown = shown | {"others": rest}
        return table([("outcome", "probability"), *((key, f"{value:.8f}") for key, value in shown.items())])
    text = f"{result['expval']:z.8f}"
    if "gradient" in result:
        rows = [
            (angle["gate"], angle["line"], f"{angle['value']:z.8f}", f"{derivative:z.8f}")
            for angle, derivative in zip(result["angles"], result["gradient"], strict=True)
        ]
        text += "\n\n" + table([("gate", "line", "angle", "gradient"), *rows])
    return text
