"""Run a circuit and print its likeliest outcomes, its counts, or an expectation value and its gradient."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import qcompile as qx
from qcompile import ir
from qcompile._support.errors import InvalidValueError, QCompileError
from qcompile._support.extras import import_extra
from qcompile._support.tables import table
from qcompile.cli import job
from qcompile.cli.numbers import decimal
from qcompile.ir.transform import cause_of_mixture

_MAX_OUTCOMES = 32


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
    from qcompile.programs.collective.checks import cluster_of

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
    output = None
    if isinstance(loaded.circuit, ir.Module):
        loaded = replace(loaded, circuit=_with_printable_readout(loaded.circuit, arguments.shots))
    elif loaded.observable is not None:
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
    elif isinstance(loaded.circuit, ir.Module):
        result = _of_module(program(values, seed=arguments.seed), loaded.circuit, loaded)
    elif loaded.observable is not None:
        result = {"expval": program(values, seed=arguments.seed)}
    elif arguments.shots:
        result = _commonest_first(program(values, seed=arguments.seed))
    else:
        levels = [bit._levels for bit in loaded.circuit._recording.visible_bits] or loaded.circuit.dims
        result = _likeliest(program(values), levels, loaded)
    return json.dumps(result) if arguments.json else _as_text(result)


def _with_printable_readout(module: ir.Module, shots: int | None) -> ir.Module:
    """As for a circuit, a state is shown by its probabilities, and --shots draws from those."""
    kinds = [readout.kind for readout in module.readouts]
    if kinds == ["state"] and not cause_of_mixture(module):
        wires = tuple(wire for wire in range(len(module.dims)) if not module.fresh >> wire & 1)
    elif kinds == ["probabilities"]:
        wires = module.readouts[0].wires
    elif shots:
        raise InvalidValueError("--shots needs IR whose only readout is the state or probabilities")
    else:
        return module
    readout = ir.Readout("samples", wires, shots) if shots else ir.Readout("probabilities", wires)
    return replace(module, readouts=(readout,))


def _of_module(returned: Any, module: ir.Module, loaded: job.Job) -> dict[str, Any]:
    readout, *others = module.readouts
    levels = tuple(module.dims[wire] for wire in readout.wires)
    if readout.kind == "probabilities" and not others:
        return _likeliest(returned, levels, loaded)
    if readout.kind == "samples" and not others:
        from qcompile.programs.results.shots import counts_by_key

        return _commonest_first(*counts_by_key([np.unique(returned, axis=0, return_counts=True)], levels))
    if readout.kind == "expval" and readout.size == 1 and not others:
        return {"expval": returned}
    # JSON has no complex numbers, so each is a pair of its real and imaginary parts.
    arrays = [
        np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else np.asarray(x)
        for x in (returned if others else [returned])
    ]
    return {
        "readouts": [{each.kind: array.tolist()} for each, array in zip(module.readouts, arrays, strict=True)]
    }


def _commonest_first(counts: dict[str, int]) -> dict[str, Any]:
    return {"counts": dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))}


def _differentiate(
    loaded: job.Job, program: qx.Program, values: dict[str, NDArray[np.float64]]
) -> dict[str, Any]:
    value, gradient = program.value_and_grad(values)
    if not loaded.angles:
        return {
            "expval": float(value),
            "gradient": {name: np.asarray(slopes).tolist() for name, slopes in gradient.items()},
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


def _likeliest(probabilities: NDArray[np.floating], levels: Sequence[int], loaded: job.Job) -> dict[str, Any]:
    """The first outcomes, and how many and how likely the others are, if there are any."""
    floor = _rounding_floor(loaded)
    separator = "," if max(levels) > 10 else ""  # as in counts
    count = min(probabilities.size, _MAX_OUTCOMES)
    largest = np.argpartition(probabilities, -count)[-count:].tolist()
    top = {index: float(probabilities[index]) for index in largest if probabilities[index] > floor}
    # Rounding keeps noise in the last digits from ordering outcomes that are equally likely.
    order = sorted(top, key=lambda index: (-float(f"{top[index]:.6g}"), index))
    result: dict[str, Any] = {
        "probabilities": {
            separator.join(map(str, np.unravel_index(index, levels))): top[index] for index in order
        }
    }
    is_other = probabilities > floor
    is_other[order] = False
    if is_other.any():
        total = float(probabilities.sum(where=is_other))
        result["others"] = {"outcomes": int(is_other.sum()), "probability": total}
    return result


def _rounding_floor(loaded: job.Job) -> float:
    """The probability that rounding errors can give an impossible outcome."""
    if loaded.arguments.dtype == "complex64":
        return 1e-12
    # An amplitude's error is squared, and that of a density matrix's entry is not.
    return 1e-15 if loaded.is_mixed() else 1e-26


def _as_text(result: dict[str, Any]) -> str:
    if "readouts" in result:
        return "\n".join(f"{kind}: {value}" for each in result["readouts"] for kind, value in each.items())
    if "counts" in result:
        return table([("outcome", "count"), *result["counts"].items()])
    if "probabilities" in result:
        shown = result["probabilities"]
        if "others" in result:
            shown = shown | {"others": result["others"]["probability"]}
        return table([("outcome", "probability"), *((key, decimal(value)) for key, value in shown.items())])
    text = decimal(result["expval"])
    if "angles" in result:
        rows = [
            (angle["gate"], angle["line"], decimal(angle["value"]), decimal(derivative))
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
            yield title, decimal(float(value)), decimal(float(gradient[index]))
