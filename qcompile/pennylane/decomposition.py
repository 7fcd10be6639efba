"""Break PennyLane's operations down to those that `gates` takes."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pennylane as qml

from qcompile.pennylane import exponentials, trained
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.gates import has_angles, has_constant

_PLAIN_CONTROLS = (qml.ops.Controlled, qml.ops.ControlledOp)


def decomposed(
    operations: Iterable[Any],
    is_variable: Callable[[Any], bool] = lambda _: False,
    *,
    first_order: bool = False,
) -> list[Any]:
    """`is_variable` tells the parameters that must become angles, rather than enter a constant matrix.

    With `first_order`, only the first derivatives by those parameters need to be right.
    """
    done, waiting = [], list(operations)[::-1]
    with qml.QueuingManager.stop_recording():
        while waiting:
            operation = waiting.pop()
            parts = _parts(operation, is_variable, first_order)
            if parts is None:
                done.append(operation)
            else:
                waiting += parts[::-1]
    return done


def _parts(operation: Any, is_variable: Callable[[Any], bool], first_order: bool) -> list[Any] | None:
    """One step of the decomposition, or None for an operation that is taken as it is."""
    if has_angles(operation) or isinstance(operation, trained.FixedUnitary):
        return None
    if isinstance(operation, qml.ops.Controlled):
        # PennyLane's own rules avoid controls, which cost nothing here.
        parts = _parts(operation.base, is_variable, first_order)
        if parts is None and type(operation) in _PLAIN_CONTROLS:
            return None
        # A ControlledQubitUnitary is rewritten too, since PennyLane loses its control values in rebinding it.
        return [_controlled_like(operation, part) for part in ([operation.base] if parts is None else parts)]
    if isinstance(operation, qml.ops.Adjoint):
        base = operation.base
        if isinstance(base, qml.ops.Controlled):
            return [_controlled_like(base, qml.ops.Adjoint(base.base))]
        if type(base) in (qml.U2, qml.U3):  # PennyLane's rule takes a remainder, which no symbol has
            theta, phi, lam = base.data if type(base) is qml.U3 else (np.pi / 2, *base.data)
            return [qml.U3(-theta, -lam, -phi, base.wires)]
        if (parts := _parts(base, is_variable, first_order)) is not None:
            return [qml.ops.Adjoint(part) for part in reversed(parts)]
    if isinstance(operation, qml.ops.Exp):
        return exponentials.exponential(operation, is_variable)
    if (
        isinstance(operation, qml.ops.Pow)
        and (parts := exponentials.power(operation, is_variable)) is not None
    ):
        return parts
    return _plain_parts(operation, is_variable, first_order)


def _plain_parts(operation: Any, is_variable: Callable[[Any], bool], first_order: bool) -> list[Any] | None:
    if _is_known_by_generator(operation):
        return exponentials.evolution(operation.generator(), -operation.data[0], is_variable)
    if any(map(is_variable, operation.data)):
        if first_order and isinstance(operation, qml.QubitUnitary):
            return trained.linearized(operation)
        if isinstance(operation, qml.BasisState):
            return _flips(operation)
        operation = trained.checked_for_decomposition(operation)
    elif has_constant(operation):
        return None
    if operation.has_decomposition:
        return list(operation.decomposition())
    reason = "a trained parameter but no" if has_constant(operation) else "neither a small matrix nor a"
    raise UnsupportedError(
        f"the operation {operation.name} on wires {operation.wires.tolist()} is not supported: it has "
        f"{reason} decomposition"
    )


def _flips(basis_state: Any) -> list[Any]:
    """X to the power of each bit. PennyLane's own rule compares the bit with 1, which no symbol equals."""
    parts = []
    for place, wire in enumerate(basis_state.wires):
        angle = np.pi * basis_state.data[0][..., place]
        parts += [qml.RX(angle, wire), qml.GlobalPhase(-angle / 2)]
    return parts


def _controlled_like(controlled: Any, base: Any) -> Any:
    return qml.ops.Controlled(base, controlled.control_wires, controlled.control_values)


def _is_known_by_generator(operation: Any) -> bool:
    """Whether it is exp(ixG) for its one parameter x, and offers no decomposition."""
    return bool(
        isinstance(operation, qml.operation.Operation)
        and len(operation.data) == 1
        and not operation.has_decomposition
        and operation.has_generator
    )
