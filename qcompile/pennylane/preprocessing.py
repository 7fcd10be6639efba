"""The transforms that bring a tape to what the device runs. A tape that needs none is only looked over."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from operator import is_, itemgetter
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements
from pennylane.devices.preprocess import device_resolve_dynamic_wires, validate_device_wires

from qcompile.pennylane.decomposition import decomposed
from qcompile.pennylane.deferral import deferred
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.gates import has_angles
from qcompile.pennylane.higher_derivatives import refusing_second_derivatives
from qcompile.pennylane.observables import diagonalizing_gates
from qcompile.pennylane.outline import OUTPUTS, PREPARATIONS
from qcompile.pennylane.sampling import SHADOWS
from qcompile.pennylane.trained import Amplitudes, is_traced
from qcompile.pennylane.wire_order import default_wire_order

Expansion = tuple[Sequence[Any], Callable[[Sequence[Any]], Any]]
_ENTROPIES = (measurements.VnEntropyMP, measurements.MutualInfoMP)


def prepare(tape: Any, wires: Any, config: Any) -> Expansion:
    with qml.QueuingManager.stop_recording():
        tapes, postprocess = _expanded(tape, wires, config)
    if config.gradient_method == "adjoint" and config.interface.value == "torch":
        return tapes, refusing_second_derivatives(tapes, postprocess)
    return tapes, postprocess


def _expanded(tape: Any, wires: Any, config: Any) -> Expansion:
    is_adjoint = config.gradient_method == "adjoint"
    if is_adjoint and tape.shots:
        raise UnsupportedError("Finite shots are not supported with the adjoint method on qcompile.qubit")
    if is_adjoint and config.derivative_order > 1:  # PennyLane would take the higher derivatives as zero
        raise UnsupportedError(
            "the adjoint method on qcompile.qubit gives only first derivatives; for higher ones, "
            'use diff_method="best" or "parameter-shift"'
        )
    tape = _with_checked_measurements(tape)
    is_plain = all(map(has_angles, tape.operations))
    if not is_plain and any(isinstance(each, qml.allocation.Allocate) for each in tape.operations):
        (tape,), _ = device_resolve_dynamic_wires(tape, wires, allow_resets=True)
    (tape,), _ = validate_device_wires.tape_transform(tape, wires)
    if wires is None:
        tape = _with_listed_wires(tape)
    if not is_plain:
        tape = _with_plain_gates(tape, is_adjoint)
    if tape.shots or not any(map(_is_derived, tape.measurements)):
        return _with_rows(tape, config)
    tapes, join = _underived(tape, wires)
    expansions = [_with_rows(each, config) for each in tapes]

    def postprocess(results: Sequence[Any]) -> Any:
        remaining = iter(results)
        return join([finish(tuple(next(remaining) for _ in parts)) for parts, finish in expansions])

    return [part for parts, _ in expansions for part in parts], postprocess


def _with_plain_gates(tape: Any, is_adjoint: bool) -> Any:
    tape, end = deferred(tape)
    first, *rest = tape.operations or [qml.Identity()]
    start: list[Any] = []
    if isinstance(first, qml.BasisState):  # as angles, so that other bits need no other program
        start = [qml.RY(np.pi * first.data[0][..., place], wire) for place, wire in enumerate(first.wires)]
    elif isinstance(first, qml.StatePrep):
        start = [Amplitudes.of(first) if is_adjoint and is_traced(first.data[0]) else first]
    else:
        rest = [first, *rest]
    operations = start + (decomposed(rest, is_traced, first_order=True) if is_adjoint else decomposed(rest))
    return tape.copy(operations=[each if has_angles(each) else _detached(each) for each in operations + end])


def _detached(operator: Any) -> Any:
    """PennyLane's arrays count as trainable by default, which a constant matrix must not."""
    if not any(map(_is_trainable_by_default, operator.data)):
        return operator
    values = [value.unwrap() if _is_trainable_by_default(value) else value for value in operator.data]
    return qml.ops.functions.bind_new_parameters(operator, values)


def _is_trainable_by_default(value: Any) -> bool:
    return isinstance(value, qml.numpy.tensor) and bool(value.ndim and value.requires_grad)


def _with_checked_measurements(tape: Any) -> Any:
    accepted = (measurements.SampleMeasurement, *SHADOWS) if tape.shots else measurements.StateMeasurement
    listed = list(tape.measurements)
    for number, each in enumerate(listed):
        if not isinstance(each, accepted):
            mode = "with finite shots" if tape.shots else "without shots"
            raise UnsupportedError(f"the measurement {type(each).__name__} is not accepted {mode}")
        if each.obs is not None and (detached := _detached(each.obs)) is not each.obs:
            listed[number] = copy(each)
            listed[number].obs = detached
    return tape if all(map(is_, listed, tape.measurements)) else tape.copy(measurements=listed)


def _with_listed_wires(tape: Any) -> Any:
    """On a device without wires, a measurement of all of them is in the order that default.qubit gives."""
    if all(each.obs is not None or each.wires for each in tape.measurements):
        return tape
    order = qml.wires.Wires(default_wire_order(tape))
    listed = list(map(copy, tape.measurements))
    for measurement in listed:
        if measurement.obs is None and not measurement.wires:
            measurement._wires = order
    return tape.copy(measurements=listed)


def _is_derived(measurement: Any) -> bool:
    return (
        type(measurement) not in OUTPUTS
        or (isinstance(measurement, measurements.ProbabilityMP) and measurement.obs is not None)
        or _has_trained_eigenvalues(measurement)
    )


def _has_trained_eigenvalues(measurement: Any) -> bool:
    """As in `expval(x * qml.measure(0))`, where x is not among the parameters of the tape."""
    is_moment = isinstance(measurement, measurements.ExpectationMP | measurements.VarianceMP)
    return is_moment and measurement.obs is None and is_traced(_eigenvalues(measurement))


def _eigenvalues(measurement: Any) -> Any:
    if measurement.mv is None:
        return measurement.eigvals()
    return qml.math.stack([value for _, value in measurement.mv.items()])  # `eigvals` drops PyTorch's graph


def has_complex_output(tape: Any) -> bool:
    """Whether a measurement is a state or a density matrix, or follows from one."""
    return any(
        type(each) not in OUTPUTS or isinstance(each, measurements.StateMP) for each in tape.measurements
    )


def _underived(tape: Any, wires: Any) -> Expansion:
    """A tape for each measurement, with an output of qcompile from which it follows."""
    tapes = []
    finishers: list[Callable[[Any], Any]] = []
    for measurement in tape.measurements:
        operations, plain, finish = tape.operations, measurement, lambda result: result
        if isinstance(measurement, _ENTROPIES):
            plain, finish = measurements.DensityMatrixMP(measurement.wires), partial(_entropy, measurement)
        elif type(measurement) not in OUTPUTS:  # the user's own class
            order = qml.wires.Wires.all_wires([wires or [], tape.wires])
            plain, finish = measurements.StateMP(order), partial(measurement.process_state, wire_order=order)
        elif _has_trained_eigenvalues(measurement):
            plain, finish = measurements.ProbabilityMP(wires=measurement.wires), partial(_moment, measurement)
        elif _is_derived(measurement):
            operations = operations + _basis_change(measurement.obs)
            plain = measurements.ProbabilityMP(wires=measurement.wires)
        tapes.append(tape.copy(operations=operations, measurements=[plain]))
        finishers.append(finish)

    def join(results: Sequence[Any]) -> Any:
        finished = tuple(finish(result) for finish, result in zip(finishers, results, strict=True))
        return finished if len(finished) > 1 else finished[0]

    return tapes, join


def _basis_change(observable: Any) -> list[Any]:
    rotations = diagonalizing_gates(observable)
    is_trained = any(is_traced(value) and not qml.math.is_abstract(value) for value in observable.data)
    if is_trained and any(isinstance(each, qml.QubitUnitary) for each in rotations):
        raise UnsupportedError(
            f"probs cannot be differentiated by the eigenbasis of the {observable.name} on wires "
            f"{observable.wires.tolist()}; mark its parameters as not trainable"
        )
    return decomposed(rotations)


def _moment(measurement: Any, probabilities: Any) -> Any:
    eigenvalues = _eigenvalues(measurement)
    mean = qml.math.dot(probabilities, eigenvalues)
    if isinstance(measurement, measurements.ExpectationMP):
        return mean
    return qml.math.dot(probabilities, eigenvalues**2) - mean**2


def _entropy(measurement: Any, reduced_state: Any) -> Any:
    """By PennyLane's own formula, which the caller's framework can differentiate."""
    places = {wire: place for place, wire in enumerate(measurement.wires)}
    return measurement.map_wires(places).process_density_matrix(reduced_state, range(len(places)))


def _with_rows(tape: Any, config: Any) -> Expansion:
    """Broadcast rows stay in one tape, unless PennyLane has no way to take their results or derivatives."""
    rowed = [each for each in tape.operations if _is_broadcast(each)]
    if not rowed:
        return [tape], itemgetter(0)
    fits = not has_broadcast_matrix(tape)
    fits &= not any(isinstance(each, SHADOWS) for each in tape.measurements)
    if config.gradient_method == "adjoint" and any(
        qml.math.ndim(value) and qml.math.requires_grad(value) for each in rowed for value in each.data
    ):
        fits &= bool(config.use_device_jacobian_product) and config.interface.value in ("autograd", "torch")
        if fits and config.interface.value == "torch":
            return _for_torch(tape)
    return ([tape], itemgetter(0)) if fits else qml.transforms.broadcast_expand(tape)


def has_broadcast_matrix(tape: Any) -> bool:
    """A matrix is a constant of the program, so each of its rows needs a tape."""
    return any(
        not has_angles(each) and not isinstance(each, PREPARATIONS) and _is_broadcast(each)
        for each in tape.operations
    )


def _is_broadcast(operation: Any) -> bool:
    """PennyLane's own test takes longer than a small simulation, so scalars are told apart first."""
    return any(getattr(value, "ndim", 0) for value in operation.data) and operation.batch_size is not None


def _for_torch(tape: Any) -> Expansion:
    """PennyLane stacks the gradients for torch, so every trained parameter must have a value for each row."""
    values = tape.get_parameters(trainable_only=False)
    trained = sorted(qml.math.get_trainable_indices(values))
    if trained[-1] >= sum(len(operation.data) for operation in tape.operations):
        expansion: Expansion = qml.transforms.broadcast_expand(tape)  # a coefficient cannot be broadcast
        return expansion
    spread = [values[slot].expand(tape.batch_size) for slot in trained]
    return [tape.bind_new_parameters(spread, trained)], itemgetter(0)
