"""Rewrite a tape to the tapes that the device can run. A tape that needs no change is not copied."""

from copy import copy
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements
from pennylane.devices.preprocess import device_resolve_dynamic_wires, validate_device_wires

from qcompile.pennylane.broadcasting import Expansion, expand_rows
from qcompile.pennylane.decomposition import decompose
from qcompile.pennylane.deferral import defer_measurements
from qcompile.pennylane.derived_measurements import expand_derived, is_derived
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.gates import has_only_angles
from qcompile.pennylane.higher_derivatives import refusing_second_derivatives
from qcompile.pennylane.sampling import SHADOWS
from qcompile.pennylane.trained_arrays import TrainedStatePrep, is_traced
from qcompile.pennylane.wire_order import default_wire_order


def preprocess(tape: Any, device_wires: Any, config: Any) -> Expansion:
    is_adjoint = config.gradient_method == "adjoint"
    if is_adjoint and tape.shots:
        raise UnsupportedError("Finite shots are not supported with the adjoint method on qcompile.qubit")
    if is_adjoint and config.derivative_order > 1:  # PennyLane would take the higher derivatives as zero
        raise UnsupportedError(
            "the adjoint method on qcompile.qubit gives only first derivatives; for higher ones, "
            'use diff_method="best" or "parameter-shift"'
        )
    with qml.QueuingManager.stop_recording():
        tapes, postprocess = _expand(_rewrite(tape, device_wires, is_adjoint), device_wires, config)
    if is_adjoint and config.interface.value == "torch":
        return tapes, refusing_second_derivatives(tapes, postprocess)
    return tapes, postprocess


def _rewrite(tape: Any, device_wires: Any, is_adjoint: bool) -> Any:
    tape = _with_checked_measurements(tape)
    is_supported = all(map(has_only_angles, tape.operations))
    if not is_supported and any(isinstance(each, qml.allocation.Allocate) for each in tape.operations):
        (tape,), _ = device_resolve_dynamic_wires(tape, device_wires, allow_resets=True)
    (tape,), _ = validate_device_wires.tape_transform(tape, device_wires)
    if device_wires is None:
        tape = _with_explicit_wires(tape)
    return tape if is_supported else _with_supported_operations(tape, is_adjoint)


def _expand(tape: Any, device_wires: Any, config: Any) -> Expansion:
    if tape.shots or not any(map(is_derived, tape.measurements)):
        return expand_rows(tape, config)
    by_measurement, join_measurements = expand_derived(tape, device_wires)
    tapes, join_rows = qml.transform(expand_rows)(by_measurement, config)
    return tapes, lambda results: join_measurements(join_rows(results))


def _with_checked_measurements(tape: Any) -> Any:
    """Refuse a measurement that does not suit the tape's shots, and make observables' arrays constants."""
    accepted = (measurements.SampleMeasurement, *SHADOWS) if tape.shots else measurements.StateMeasurement
    checked = list(tape.measurements)
    is_changed = False
    for position, measurement in enumerate(tape.measurements):
        if not isinstance(measurement, accepted):
            mode = "with finite shots" if tape.shots else "without shots"
            raise UnsupportedError(f"the measurement {type(measurement).__name__} is not accepted {mode}")
        if measurement.obs is not None and any(map(_is_trainable_by_default, measurement.obs.data)):
            checked[position] = copy(measurement)
            checked[position].obs = _with_constant_arrays(measurement.obs)
            is_changed = True
    return tape.copy(measurements=checked) if is_changed else tape


def _with_explicit_wires(tape: Any) -> Any:
    """Give a measurement of all wires the order that default.qubit gives it on a device without wires."""
    if all(each.obs is not None or each.wires for each in tape.measurements):
        return tape
    order = qml.wires.Wires(default_wire_order(tape))
    copies = list(map(copy, tape.measurements))
    for measurement in copies:
        if measurement.obs is None and not measurement.wires:
            measurement._wires = order
    return tape.copy(measurements=copies)


def _with_supported_operations(tape: Any, is_adjoint: bool) -> Any:
    tape, end = defer_measurements(tape)
    first, *rest = tape.operations or [qml.Identity()]
    start: list[Any] = []
    if isinstance(first, qml.BasisState):  # the bits become angles, so that other bits need no other program
        start = [qml.RY(np.pi * first.data[0][..., place], label) for place, label in enumerate(first.wires)]
    elif isinstance(first, qml.StatePrep):
        start = [TrainedStatePrep.of(first) if is_adjoint and is_traced(first.data[0]) else first]
    else:
        rest = [first, *rest]
    middle = decompose(rest, is_traced, first_order=True) if is_adjoint else decompose(rest)
    operations = [
        each if has_only_angles(each) else _with_constant_arrays(each) for each in start + middle + end
    ]
    return tape.copy(operations=operations)


def _with_constant_arrays(operator: Any) -> Any:
    if not any(map(_is_trainable_by_default, operator.data)):
        return operator
    values = [value.unwrap() if _is_trainable_by_default(value) else value for value in operator.data]
    return qml.ops.functions.bind_new_parameters(operator, values)


def _is_trainable_by_default(value: Any) -> bool:
    """PennyLane's own arrays count as trainable even if no derivative is being taken by them."""
    return isinstance(value, qml.numpy.tensor) and bool(value.ndim and value.requires_grad)
