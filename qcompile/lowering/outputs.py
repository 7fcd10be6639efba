"""From the requests for outputs to results and their readouts."""

import math
from dataclasses import replace
from itertools import count

import numpy as np
from numpy.typing import NDArray

from qcompile.circuits.circuit import Circuit
from qcompile.circuits.outputs import Output
from qcompile.engine.options import Options
from qcompile.engine.results import (
    Counts,
    DensityMatrix,
    Estimates,
    Probabilities,
    Purity,
    Result,
    Samples,
    Variances,
    state_result,
)
from qcompile.errors import InvalidTypeError, InvalidValueError
from qcompile.ir.module import Readout
from qcompile.ir.operations import Constant, Observation, Observe, ObserveMatrix, Summand, Term
from qcompile.lowering.circuits import Lowered, bit_numbers
from qcompile.observables.observations import lower_observables
from qcompile.observables.pauli_sum import without_constant
from qcompile.validation import check_wires, show
from qcompile.values import unit_vectors


def lower_output(output: object, circuit: Circuit, lowered: Lowered, options: Options) -> Result:
    if not isinstance(output, Output):
        raise InvalidTypeError(
            "compile: the output must be made by a call such as qx.state() or qx.expval(observable), "
            f"or be a tuple of those; got {show(output)}"
        )
    if output._name == "state":
        result = _state(output, circuit, options)
    elif output._observables:
        result = _observed(output, circuit, options)
    elif output._name in ("probabilities", "samples", "counts"):
        result = _measured(output, circuit, lowered)
    else:
        result = _of_subsystem(output, circuit, options)
    cause = f"method={options.method!r}" if options.method in ("density", "trajectories") else None
    cause = lowered.mixed_by or cause
    return result.of_mixture(circuit.dims, cause) if cause else result


def _state(output: Output, circuit: Circuit, options: Options) -> Result:
    length = math.prod(circuit.dims) // (1 if output._gather else options.ranks)
    if not length:
        raise InvalidValueError(
            f"state: there are fewer amplitudes than the {options.ranks} ranks; use qx.state(gather=True)"
        )
    return state_result(length, options.dtype, gathers=output._gather)


def _wires(output: Output, circuit: Circuit) -> tuple[int, ...]:
    if output._wires is None:
        return tuple(range(circuit.num_wires))
    return check_wires(output._name, output._wires, circuit.num_wires)


def _measured(output: Output, circuit: Circuit, lowered: Lowered) -> Result:
    reads_bits = output._bits is not None or (output._wires is None and bool(lowered.holders))
    if output._bits is not None:
        wires = tuple(lowered.holders[number] for number in bit_numbers(circuit, output._bits))
    else:
        wires = lowered.holders if reads_bits else _wires(output, circuit)
    levels = tuple(lowered.module.dims[wire] for wire in wires)
    confusions = tuple(
        (column, matrix)
        for column, wire in enumerate(wires)
        if (matrix := _confusion(wire, reads_bits, circuit, lowered)) is not None
    )
    name, shots = output._name, output._shots
    if name == "probabilities":
        readout = Readout("probabilities", wires)
        return Probabilities(name, (readout,), (math.prod(levels),), levels=levels, confusions=confusions)
    kind, readout = Counts if name == "counts" else Samples, Readout("samples", wires, shots)
    return kind(name, (readout,), (shots, len(wires)), np.int64, levels=levels, confusions=confusions)


def _confusion(wire: int, as_bit: bool, circuit: Circuit, lowered: Lowered) -> NDArray[np.float64] | None:
    """The chance that a wire's level j is reported as k, at [j, k]; None if it is reported as it is."""
    error, levels = circuit._confusion, lowered.module.dims[wire]
    matrix = None
    if error is not None and len(error.array) == levels and wire not in lowered.misread:
        matrix = error.array.real
    if as_bit and wire in lowered.inverted:
        return (np.eye(levels) if matrix is None else matrix)[:, ::-1]
    return matrix


def _of_subsystem(output: Output, circuit: Circuit, options: Options) -> Result:
    name, wires = output._name, _wires(output, circuit)
    levels = math.prod(circuit.dims[wire] for wire in wires)
    if name == "density_matrix":
        return DensityMatrix(name, (Readout("density", wires),), (levels, levels), options.dtype)
    if name == "fidelity":
        target = unit_vectors("fidelity: the target", output._target, levels, np.complex128, batch=False)
        return Result(name, (Readout("fidelity", wires),), (), target=target)
    # The two parts of a pure state have the same purity.
    rest = tuple(sorted(set(range(circuit.num_wires)).difference(wires)))
    smaller = wires if levels**2 <= math.prod(circuit.dims) else rest
    return Purity(name, (Readout("density", smaller),), (), wires=wires)


def _observed(output: Output, circuit: Circuit, options: Options) -> Result:
    observables, dims = output._observables, circuit.dims
    for number, observable in enumerate(observables):
        circuit._check_observable(
            "observable" if len(observables) == 1 else f"observable {number}", observable
        )
    shape = (len(observables),) if output._listed else ()
    parts = lower_observables(observables, dims)
    if output._name == "variance":
        # A constant does not change a variance, and a large one would only cost it digits.
        centred = tuple(map(without_constant, observables))
        readouts = (Readout("variance", size=1, body=lower_observables([each], dims)) for each in centred)
        return Variances("variance", tuple(readouts), shape, observables=centred)
    if output._error and (
        options.trajectories == 1 or not (output._shots or options.method == "trajectories")
    ):
        raise InvalidValueError(
            "expval: error=True needs at least 2 shots, or 2 trajectories, to estimate it from; "
            "an exact value has no error"
        )
    if output._shots:
        return _estimates(parts, shape, output)
    return Result(
        "expval", (Readout("expval", size=len(observables), body=parts),), shape, with_error=output._error
    )


def _estimates(parts: tuple[Observation, ...], shape: tuple[int, ...], output: Output) -> Estimates:
    sums, numbers = [part for part in parts if isinstance(part, Observe)], count()
    terms = [term for part in sums for term in part.terms]
    body: list[Observation] = [
        replace(part, terms=tuple(Term(1.0, term.signs, next(numbers)) for term in part.terms))
        for part in sums
    ]
    eigenvalues = []
    for part in parts:
        if isinstance(part, ObserveMatrix):
            ((weight, matrix),) = part.summands
            values, vectors = np.linalg.eigh(matrix.array)
            starts = np.flatnonzero(np.diff(values) > 1e-12 * np.abs(values).max()) + 1
            eigenvalues.append(values[[0, *starts]])
            for basis in np.split(vectors, starts, axis=1):
                projector = Summand(1.0, Constant(basis @ basis.conj().T))
                body.append(ObserveMatrix(part.wires, (projector,), output=next(numbers)))
            terms.append(Term(weight, 0, part.output))
    if terms:
        body.append(Observe(0, tuple(Term(term.weight, 0, next(numbers)) for term in terms)))
    return Estimates(
        "expval with shots",
        (Readout("expval", size=next(numbers), body=tuple(body)),),
        shape,
        shots=output._shots,
        with_error=output._error,
        owners=tuple(term.output for term in terms),
        constant=tuple(not part.flips | term.signs for part in sums for term in part.terms),
        eigenvalues=tuple(eigenvalues),
    )
