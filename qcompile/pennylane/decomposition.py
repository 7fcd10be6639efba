"""Break PennyLane's operations down to those that `gates` takes."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pennylane as qml

from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.gates import has_angles, has_constant

_WIDEST_GENERATOR = 8


def decomposed(operations: Iterable[Any], is_variable: Callable[[Any], bool]) -> list[Any]:
    """`is_variable` tells the parameters that must become angles, rather than enter a constant matrix."""
    done, waiting = [], list(operations)[::-1]
    with qml.QueuingManager.stop_recording():
        while waiting:
            operation = waiting.pop()
            if has_angles(operation):
                done.append(operation)
            elif (parts := _by_generator(operation)) is not None:
                waiting += parts[::-1]
            elif has_constant(operation) and not any(map(is_variable, operation.data)):
                done.append(operation)
            else:
                waiting += _parts(operation)[::-1]
    return done


def _parts(operation: Any) -> list[Any]:
    if isinstance(operation, qml.ops.Controlled):
        # PennyLane's own rules avoid controls, which cost nothing here.
        base = operation.base
        return [
            qml.ops.Controlled(part, operation.control_wires, operation.control_values)
            for part in _by_generator(base) or _parts(base)
        ]
    if operation.has_decomposition:
        return list(operation.decomposition())
    reason = "a trained parameter but no" if has_constant(operation) else "neither a small matrix nor a"
    raise UnsupportedError(
        f"the operation {operation.name} on wires {operation.wires.tolist()} is not supported: it has "
        f"{reason} decomposition"
    )


def _by_generator(operation: Any) -> list[Any] | None:
    """exp(ixG) as phases in the eigenbasis of G, for an operation that offers no other way."""
    wires = operation.wires
    if (
        isinstance(operation, qml.ops.Controlled)
        or not isinstance(operation, qml.operation.Operation)
        or operation.has_decomposition
        or len(operation.data) != 1
        or len(wires) > _WIDEST_GENERATOR
        or not operation.has_generator
    ):
        return None
    levels, basis = np.linalg.eigh(qml.matrix(operation.generator(), wire_order=wires))
    phases = [
        qml.ops.Controlled(qml.GlobalPhase(-float(level) * operation.data[0]), wires, digits)
        for level, digits in zip(levels, np.ndindex((2,) * len(wires)), strict=True)
    ]
    return [qml.QubitUnitary(basis.conj().T, wires), *phases, qml.QubitUnitary(basis, wires)]
