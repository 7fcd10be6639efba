"""Decompose PennyLane's operations into those that `gates.split` accepts."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import numpy as np
import pennylane as qml
from pennylane.ops.qubit.observables import BasisStateProjector

from qcompile.pennylane import exponentials, trained_arrays
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.exponentials import IsVariable
from qcompile.pennylane.gates import EXCITATIONS, has_only_angles, is_applied_as_array

Matrices: TypeAlias = Literal["kept", "linearized", "decomposed"]
"""What becomes of a variable matrix. The angles of a linearized one give only its first derivative."""


def decompose(
    operations: Iterable[Any], is_variable: IsVariable = lambda _: False, matrices: Matrices = "decomposed"
) -> list[Any]:
    done = []
    stack = list(operations)[::-1]
    with qml.QueuingManager.stop_recording():
        while stack:
            operation = stack.pop()
            parts = _parts(operation, is_variable, matrices)
            if parts is None:
                done.append(operation)
            else:
                stack += reversed(parts)
    return done


def _parts(operation: Any, is_variable: IsVariable, matrices: Matrices) -> list[Any] | None:
    """One step of the decomposition, or None for an operation that is accepted as it is."""
    if has_only_angles(operation) or isinstance(operation, trained_arrays.FixedUnitary):
        return None
    if type(operation) is qml.ops.MidMeasure:
        return None
    if isinstance(operation, BasisStateProjector):  # `qml.defer_measurements` writes a postselection so
        levels = zip(operation.wires, operation.data[0], strict=True)
        return [qml.ops.MidMeasure(qml.wires.Wires([wire]), postselect=int(level)) for wire, level in levels]
    if isinstance(operation, qml.ops.Conditional):
        parts = _parts(operation.base, is_variable, matrices)
        return parts and [qml.ops.Conditional(operation.meas_val, part) for part in parts]
    if isinstance(operation, qml.ops.Controlled):
        # PennyLane's own rules remove controls at the price of more gates, but controls cost nothing here.
        parts = _parts(operation.base, is_variable, matrices)
        if parts is None and type(operation) in (qml.ops.Controlled, qml.ops.ControlledOp):
            return None
        if parts is None:  # PennyLane loses a ControlledQubitUnitary's control values when it rebinds one
            parts = [operation.base]
        return [_controlled_like(operation, part) for part in parts]
    if isinstance(operation, qml.ops.Adjoint):
        base = operation.base
        if isinstance(base, qml.ops.Controlled):
            return [_controlled_like(base, qml.ops.Adjoint(base.base))]
        if type(base) in (qml.U2, qml.U3):  # PennyLane's rule uses %, which a symbolic angle lacks
            theta, phi, lam = base.data if type(base) is qml.U3 else (np.pi / 2, *base.data)
            return [qml.U3(-theta, -lam, -phi, base.wires)]
        if type(base) in EXCITATIONS:
            return [qml.ops.functions.bind_new_parameters(base, [-base.data[0]])]
        parts = _parts(base, is_variable, matrices)
        if parts is not None:
            return [qml.ops.Adjoint(part) for part in reversed(parts)]
    if isinstance(operation, qml.ops.Exp):
        return exponentials.exponential(operation, is_variable)
    if isinstance(operation, qml.ops.Pow):
        parts = exponentials.power(operation, is_variable)
        if parts is not None:
            return parts
    return _parts_of_gate(operation, is_variable, matrices)


def _parts_of_gate(operation: Any, is_variable: IsVariable, matrices: Matrices) -> list[Any] | None:
    if _is_known_by_generator(operation):
        return exponentials.evolution(operation.generator(), -operation.data[0], is_variable)
    if any(map(is_variable, operation.data)):
        if matrices == "kept" and is_applied_as_array(operation):
            return None
        if matrices == "linearized" and isinstance(operation, qml.QubitUnitary):
            return trained_arrays.linearized(operation)
        if isinstance(operation, qml.BasisState):
            return _bits_as_rotations(operation)
        operation = trained_arrays.checked_for_decomposition(operation)
    elif is_applied_as_array(operation):
        return None
    if operation.has_decomposition:
        return list(operation.decomposition())
    if is_applied_as_array(operation):
        reason = "it has a trained parameter but no decomposition"
    else:
        reason = "it has neither a small matrix nor a decomposition"
    raise UnsupportedError(
        f"the operation {operation.name} on wires {operation.wires.tolist()} is not supported: {reason}"
    )


def _bits_as_rotations(basis_state: Any) -> list[Any]:
    """Apply X to the power of each bit. PennyLane's rule tests `bit == 1`, which is false for a symbol."""
    parts = []
    for place, wire in enumerate(basis_state.wires):
        angle = np.pi * basis_state.data[0][..., place]
        parts += [qml.RX(angle, wire), qml.GlobalPhase(-angle / 2)]
    return parts


def _controlled_like(controlled: Any, base: Any) -> Any:
    return qml.ops.Controlled(base, controlled.control_wires, controlled.control_values)


def _is_known_by_generator(operation: Any) -> bool:
    """Whether the operation is exp(ixG) for its one parameter x, and offers no decomposition."""
    return bool(
        isinstance(operation, qml.operation.Operation)
        and len(operation.data) == 1
        and not operation.has_decomposition
        and operation.has_generator
    )
