"""Rewrite a tape to the tapes that the device can run. A tape that needs no change is not copied."""

from copy import copy
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements
from pennylane.devices.preprocess import device_resolve_dynamic_wires, validate_device_wires

from qcompile.pennylane.decomposition import decompose
from qcompile.pennylane.derived_measurements import Expansion, expand_derived, is_derived
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.frameworks import is_traced
from qcompile.pennylane.gates import has_only_angles, is_accepted
from qcompile.pennylane.sampling import SHADOWS
from qcompile.pennylane.wire_order import default_wire_order

_MIXING_ROTATIONS = (qml.RX, qml.RY, qml.Rot, qml.U2, qml.U3)
"""A circuit that has one of these gates, whose angles become parameters, cannot run in a sector."""
_MAX_START_WIRES = 30
"""An initial state has an amplitude for each basis state of all wires, even of those outside a light cone."""


def is_raw(tape: Any, method: str | None) -> bool:
    """Whether a tape that was handed straight to the device needs `preprocess` before it can run."""
    operations = tape.operations[1:] if _has_initial_state(tape, method) else tape.operations
    if not all(map(is_accepted, operations)):
        return True
    if any(each.obs is None and not each.wires for each in tape.measurements):
        return True
    return not tape.shots and any(map(is_derived, tape.measurements))


def _has_initial_state(tape: Any, method: str | None) -> bool:
    """Whether the tape starts with a StatePrep that the call takes as it is. Any other becomes gates."""
    if not tape.operations or not isinstance(tape.operations[0], qml.StatePrep):
        return False
    return method not in ("mps", "cones") and len(tape.wires) <= _MAX_START_WIRES


def preprocess(tape: Any, device_wires: Any, config: Any, method: str | None) -> Expansion:
    is_differentiated = config.gradient_method in ("backprop", "adjoint")
    if is_differentiated and tape.shots:
        raise UnsupportedError("Finite shots are not supported with the adjoint method on qcompile.qubit")
    _check_measurements(tape)
    with qml.QueuingManager.stop_recording():
        tape = _rewrite(tape, device_wires, is_differentiated, method)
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


def _rewrite(tape: Any, device_wires: Any, is_differentiated: bool, method: str | None) -> Any:
    is_supported = all(map(has_only_angles, tape.operations))
    if not is_supported and any(isinstance(each, qml.allocation.Allocate) for each in tape.operations):
        (tape,), _ = device_resolve_dynamic_wires(tape, device_wires, allow_resets=True)
    (tape,), _ = validate_device_wires.tape_transform(tape, _wires_with_auxiliary(tape, device_wires))
    if device_wires is None:
        tape = _with_explicit_wires(tape)
    tape = _with_states_as_densities(tape)
    return tape if is_supported else _with_supported_operations(tape, is_differentiated, method)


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


def _with_states_as_densities(tape: Any) -> Any:
    """As on default.mixed, the state of a circuit that has channels is its density matrix."""
    if not any(type(each) is measurements.StateMP for each in tape.measurements):
        return tape
    if not any(isinstance(getattr(each, "base", each), qml.operation.Channel) for each in tape.operations):
        return tape
    return tape.copy(
        measurements=[
            measurements.DensityMatrixMP(each.wires) if type(each) is measurements.StateMP else each
            for each in tape.measurements
        ]
    )


def _with_supported_operations(tape: Any, is_differentiated: bool, method: str | None) -> Any:
    operations = tape.operations
    count = int(isinstance(operations[0], qml.BasisState) or _has_initial_state(tape, method))
    start, rest = operations[:count], operations[count:]
    rest = decompose(rest, is_traced, "kept") if is_differentiated else decompose(rest)
    if start and isinstance(start[0], qml.BasisState):
        start = _basis_state_gates(start[0], rest)
    return tape.copy(operations=start + rest)


def _basis_state_gates(basis_state: Any, rest: list[Any]) -> list[Any]:
    """X gates let the circuit run in a sector. Where it cannot, angles let all bits share one program."""
    bits = basis_state.data[0]
    if not is_traced(bits) and not qml.math.is_abstract(bits):
        bits = np.asarray(qml.math.unwrap(bits))
        if bits.ndim == 1 and not any(isinstance(each, _MIXING_ROTATIONS) for each in rest):
            return [
                (qml.X if bit else qml.I)(label) for bit, label in zip(bits, basis_state.wires, strict=True)
            ]
    return [qml.RY(np.pi * bits[..., place], label) for place, label in enumerate(basis_state.wires)]
