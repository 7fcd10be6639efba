"""Measurements that no output of a program gives directly, such as entropies.

Each is computed from an output by PennyLane's own arithmetic, which the caller's framework can differentiate.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import pennylane as qml
from pennylane import measurements

from qcompile.pennylane.decomposition import decompose
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.frameworks import is_traced
from qcompile.pennylane.observables import diagonalizing_gates
from qcompile.pennylane.structure import OUTPUTS

Expansion: TypeAlias = tuple[Sequence[Any], Callable[[Sequence[Any]], Any]]
"""The tapes that replace a tape, and the function that makes its result from theirs."""


def is_derived(measurement: Any) -> bool:
    return (
        type(measurement) not in OUTPUTS
        or (isinstance(measurement, measurements.ProbabilityMP) and measurement.obs is not None)
        or _is_moment_of_values(measurement)
    )


def expand_derived(tape: Any, device_wires: Any) -> Expansion:
    """Make a tape for each measurement, with the output from which that measurement follows."""
    tapes = []
    finishers: list[Callable[[Any], Any]] = []
    for measurement in tape.measurements:
        operations = tape.operations
        output = measurement
        finish = _unchanged
        if isinstance(measurement, measurements.VnEntropyMP | measurements.MutualInfoMP):
            output = measurements.DensityMatrixMP(measurement.wires)
            finish = partial(_entropy, measurement)
        elif type(measurement) not in OUTPUTS:  # it is of the user's own class
            order = qml.wires.Wires.all_wires([device_wires or [], tape.wires])
            output = measurements.StateMP(order)
            finish = partial(measurement.process_state, wire_order=order)
        elif _is_moment_of_values(measurement):
            output = _distribution_of_values(measurement)
            finish = partial(_mean_or_variance, measurement)
        elif is_derived(measurement):  # it asks for probabilities in an observable's eigenbasis
            operations = operations + _basis_change(measurement.obs)
            output = measurements.ProbabilityMP(wires=measurement.wires)
        tapes.append(tape.copy(operations=operations, measurements=[output]))
        finishers.append(finish)

    def join(results: Sequence[Any]) -> Any:
        finished = tuple(finish(result) for finish, result in zip(finishers, results, strict=True))
        return finished if len(finished) > 1 else finished[0]

    return tapes, join


def _unchanged(result: Any) -> Any:
    return result


def _is_moment_of_values(measurement: Any) -> bool:
    """Whether it is a mean or a variance of mid-circuit outcomes, or of trained eigenvalues."""
    is_moment = isinstance(measurement, measurements.ExpectationMP | measurements.VarianceMP)
    if not is_moment or measurement.obs is not None:
        return False
    return measurement.mv is not None or is_traced(measurement.eigvals())


def _distribution_of_values(measurement: Any) -> Any:
    if measurement.mv is None:
        return measurements.ProbabilityMP(wires=measurement.wires)
    return measurements.ProbabilityMP(
        [qml.ops.MeasurementValue([each]) for each in measurement.mv.measurements]
    )


def _eigenvalues(measurement: Any) -> Any:
    if measurement.mv is None:
        return measurement.eigvals()
    return 1.0 * qml.math.stack([value for _, value in measurement.mv.items()])  # `eigvals` drops a graph


def _basis_change(observable: Any) -> list[Any]:
    rotations = diagonalizing_gates(observable)
    is_trained = any(is_traced(value) and not qml.math.is_abstract(value) for value in observable.data)
    if is_trained and any(isinstance(each, qml.QubitUnitary) for each in rotations):
        raise UnsupportedError(
            f"probs cannot be differentiated by the eigenbasis of the {observable.name} on wires "
            f"{observable.wires.tolist()}; mark its parameters as not trainable"
        )
    return decompose(rotations, is_traced, "kept")


def _mean_or_variance(measurement: Any, probabilities: Any) -> Any:
    eigenvalues = _eigenvalues(measurement)
    mean = qml.math.dot(probabilities, eigenvalues)
    if isinstance(measurement, measurements.ExpectationMP):
        return mean
    return qml.math.dot(probabilities, eigenvalues**2) - mean**2


def _entropy(measurement: Any, density_matrix: Any) -> Any:
    """The entropy or the mutual information, from the density matrix of the measurement's own wires."""
    wire_of = {label: wire for wire, label in enumerate(measurement.wires)}
    return measurement.map_wires(wire_of).process_density_matrix(density_matrix, range(len(wire_of)))
