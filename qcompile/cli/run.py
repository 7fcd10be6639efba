"""Run a circuit and print its likeliest outcomes, its counts, or an expectation value and its gradient."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

import qcompile as qx
from qcompile.cli import job
from qcompile.drawing.table import table
from qcompile.errors import InvalidValueError, QCompileError
from qcompile.extras import import_extra

_MAX_OUTCOMES = 32
_NEGLIGIBLE = 1e-12  # above the square of an amplitude's rounding error, in either precision


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job.add_arguments(parser)
    job.add_parameter_argument(parser)
    parser.add_argument(
        "--grad",
        action="store_true",
        help="differentiate by the parameters or, if there are none, by each gate's angles in file order",
    )
    parser.add_argument(
        "--shots",
        type=job.whole_number(1),
        metavar="N",
        help="print N samples' counts, or measure each term N times",
    )
    parser.add_argument("--seed", type=job.whole_number(0), metavar="N", help="make the samples repeatable")
    parser.add_argument("--json", action="store_true", help="print one JSON object, in full precision")
    group = parser.add_argument_group("many machines")
    group.add_argument(
        "--mpi", action="store_true", help="share the work among the ranks that mpiexec starts"
    )
    group.add_argument(
        "--dry-run",
        type=job.whole_number(1),
        metavar="RANKS",
        help="run nothing, and print the memory and the traffic on so many ranks",
    )


def execute(arguments: argparse.Namespace) -> str:
    if not arguments.mpi:
        return _run(arguments, None)
    from qcompile.distributed.checks import cluster_of

    comm = import_extra("mpi4py.MPI", "mpi").COMM_WORLD
    try:
        with cluster_of(comm).together():  # a file may be missing on one machine alone
            text = _run(arguments, comm)
    except QCompileError:
        if comm.rank:  # rank 0 has the same error, and prints it
            raise SystemExit(2) from None
        raise
    if comm.rank:
        raise SystemExit(0)
    return text


def _run(arguments: argparse.Namespace, comm: Any) -> str:
    if arguments.shots and arguments.grad:
        raise InvalidValueError("--shots cannot be used with --grad, whose gradient is exact")
    loaded = job.Job.load(arguments, "--grad" if arguments.grad else None)
    if loaded.observable is not None:
        output = qx.expval(loaded.observable, shots=arguments.shots)
    else:
        output = qx.counts(arguments.shots) if arguments.shots else qx.probabilities()
    if arguments.dry_run:
        estimate = loaded.compile(output).estimate(arguments.dry_run, gradient=arguments.grad)
        return json.dumps(asdict(estimate)) if arguments.json else str(estimate)
    values, program = loaded.values(), loaded.compile(output, comm=comm)
    result: dict[str, Any]
    if arguments.grad:
        result = _differentiate(loaded, program, values)
    elif loaded.observable is not None:
        result = {"expval": program(values, seed=arguments.seed)}
    elif arguments.shots:
        counts = program(values, seed=arguments.seed)
        result = {"counts": dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))}
    else:
        result = {"probabilities": _likeliest(program(values), loaded.circuit)}
    return json.dumps(result) if arguments.json else _as_text(result)


def _differentiate(
    loaded: job.Job, program: qx.Program, values: dict[str, NDArray[np.float64]]
) -> dict[str, Any]:
    value, gradient = program.value_and_grad(values)
    if not loaded.angles:
        return {
            "expval": float(value),
            "gradient": {name: np.asarray(gradient[name]).tolist() for name in values},
            "parameters": {name: array.tolist() for name, array in values.items()},
        }
    return {
        "expval": float(value),
        "gradient": gradient[job.ANGLES].tolist(),
        "angles": [
            {"gate": angle.gate, "line": angle.line, "value": number}
            for angle, number in zip(loaded.angles, values[job.ANGLES].tolist(), strict=True)
        ],
    }


def _likeliest(probabilities: NDArray[np.floating], circuit: qx.Circuit) -> dict[str, float]:
    levels = [bit._levels for bit in circuit._recording.bits] or circuit.dims
    separator, count = "," * (max(levels) > 10), min(probabilities.size, _MAX_OUTCOMES)  # as in counts
    top = {
        int(index): float(probabilities[index]) for index in np.argpartition(probabilities, -count)[-count:]
    }
    # Rounding keeps noise in the last digits from ordering outcomes that are equally likely.
    order = sorted(top, key=lambda index: (-float(f"{top[index]:.6g}"), index))
    return {
        separator.join(map(str, np.unravel_index(index, levels))): top[index]
        for index in order
        if top[index] > _NEGLIGIBLE
    }


def _as_text(result: dict[str, Any]) -> str:
    if "counts" in result:
        return table([("outcome", "count"), *result["counts"].items()])
    if "probabilities" in result:
        shown = result["probabilities"]
        if len(shown) == _MAX_OUTCOMES and (rest := 1 - sum(shown.values())) > 1e-5:
            shown = shown | {"others": rest}
        return table([("outcome", "probability"), *((key, f"{value:.8f}") for key, value in shown.items())])
    text = f"{result['expval']:z.8f}"
    if "angles" in result:
        rows = [
            (angle["gate"], angle["line"], f"{angle['value']:z.8f}", f"{derivative:z.8f}")
            for angle, derivative in zip(result["angles"], result["gradient"], strict=True)
        ]
        text += "\n\n" + table([("gate", "line", "angle", "gradient"), *rows])
    elif "parameters" in result:
        text += "\n\n" + table([("parameter", "value", "gradient"), *_entries(result)])
    return text


def _entries(result: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    for name, values in result["parameters"].items():
        gradient = np.array(result["gradient"][name])
        for index, value in np.ndenumerate(values):
            title = f"{name}[{','.join(map(str, index))}]" if index else name
            yield title, f"{value:z.8f}", f"{gradient[index]:z.8f}"
