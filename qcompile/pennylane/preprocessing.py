"""Rewrite a tape to the tapes that the device can run. A tape that needs no change is not copied."""

from copy import copy
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements
from pennylane.devices.preprocess import device_resolve_dynamic_wires, validate_device_wires

from qcompile.pennylane.decomposition import decompose
from qcompile.pennylane.deferral import defer_measurements
from qcompile.pennylane.derived_measurements import Expansion, expand_derived, is_derived
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.frameworks import is_traced
from qcompile.pennylane.gates import has_only_angles
from qcompile.pennylane.sampling import SHADOWS
from qcompile.pennylane.wire_order import default_wire_order


def preprocess(tape: Any, device_wires: Any, config: Any) -> Expansion:
    is_differentiated = config.gradient_method in ("backprop", "adjoint")
    if is_differentiated and tape.shots:
        raise UnsupportedError("Finite shots are not supported with the adjoint method on qcompile.qubit")
    _check_measurements(tape)
    with qml.QueuingManager.stop_recording():
        tape = _rewrite(tape, device_wires, is_differentiated)
        if config.gradient_method != "adjoint" or tape.batch_size is None:
            return _expand(tape, device_wires)
        rows, join_rows = qml.transforms.broadcast_expand(
            tape
        )  # PennyLane's Jacobians have no broadcast rows
        tapes, join_measurements = qml.transform(_expand)(rows, device_wires)
    return tapes, lambda results: join_rows(join_measurements(results))


def _expand(tape: Any, device_wires: Any) -> Expansion:
    if tape.shots or not any(map(is_derived, tape.measurements)):
        return [tape], itemgetter(0)
    return expand_derived(tape, device_wires)


def _rewrite(tape: Any, device_wires: Any, is_differentiated: bool) -> Any:
    is_supported = all(map(has_only_angles, tape.operations))
    if not is_supported and any(isinstance(each, qml.allocation.Allocate) for each in tape.operations):
        (tape,), _ = device_resolve_dynamic_wires(tape, device_wires, allow_resets=True)
    (tape,), _ = validate_device_wires.tape_transform(tape, _wires_with_auxiliary(tape, device_wires))
    if device_wires is None:
        tape = _with_explicit_wires(tape)
    return tape if is_supported else _with_supported_operations(tape, is_differentiated)


def _check_measurements(tape: Any) -> None:
    accepted = (measurements.SampleMeasurement, *SHADOWS) if tape.shots else measurements.StateMeasurement
    for measurement in tape.measurements:
        if not isinstance(measurement, accepted):
            mode = "with finite shots" if tape.shots else "without shots"
            raise UnsupportedError(f"the measurement {type(measurement).__name__} is not accepted {mode}")


def _wires_with_auxiliary(tape: Any, device_wires: Any) -> Any:
    """The device's wires, and for a Hadamard test, the auxiliary wire.

    `qml.gradients.quantum_fisher` adds that wire on every device but default.qubit, even if none is spare.
    """
    if device_wires is None or len(tape.operations) < 3 or len(tape.measurements) > 1:
        return device_wires
    first, last = tape.operations[0], tape.operations[-1]
    if type(first) is not qml.H or first.wires[0] in device_wires:
        return device_wires
    is_test = tape.measurements == [qml.expval(qml.X(first.wires))] and first.wires[0] in last.wires
    return device_wires + first.wires if is_test else device_wires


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


def _with_supported_operations(tape: Any, is_differentiated: bool) -> Any:
    tape, end = defer_measurements(tape)
    first, *rest = tape.operations or [qml.Identity()]
    start: list[Any] = []
    if isinstance(first, qml.BasisState):  # the bits become angles, so that other bits need no other program
        bits = first.data[0] if is_traced(first.data[0]) else np.asarray(qml.math.unwrap(first.data[0]))
        start = [qml.RY(np.pi * bits[..., place], label) for place, label in enumerate(first.wires)]
    elif isinstance(first, qml.StatePrep):
        start = [first]
    else:
        rest = [first, *rest]
    middle = decompose(rest, is_traced, "kept") if is_differentiated else decompose(rest)
    return tape.copy(operations=start + middle + end)
