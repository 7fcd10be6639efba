"""Decompose exponentials and powers of operators into rotations and matrices.

PennyLane's own rules for `Exp` are never used: they multiply the coefficient in place, drop its real part,
and cannot take a broadcast coefficient.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
import pennylane as qml
from scipy import linalg

from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.frameworks import is_complex, is_traced
from qcompile.pennylane.gates import MAX_MATRIX_WIRES, has_only_angles

IsVariable: TypeAlias = Callable[[Any], bool]
"""A test for the parameters that must become angles, and so may not enter a constant matrix."""

_MAX_EIGENBASIS_WIRES = 8
_ROUNDING = 1e-9


def exponential(operation: Any, is_variable: IsVariable) -> list[Any]:
    time = operation.param if isinstance(operation, qml.ops.Evolution) else 1j * operation.coeff
    return evolution(operation.base, time, is_variable)


def evolution(generator: Any, time: Any, is_variable: IsVariable) -> list[Any]:
    """The gates of the exact exp(-i·time·generator)."""
    wires, terms = generator.wires, generator.pauli_rep
    if terms is not None and all(a.commutes_with(b) for a, b in combinations(terms, 2)):
        angles, check = _real_angles([2 * _multiply(weight, time) for weight in terms.values()], wires)
        return [*map(_pauli_rotation, angles, terms), *check]
    if len(wires) > MAX_MATRIX_WIRES:
        raise UnsupportedError(
            f"the exponential on wires {wires.tolist()} is too wide for its matrix, and its terms are not "
            "commuting Pauli words; approximate it with qml.TrotterProduct"
        )
    is_trained = any(map(is_variable, generator.data))
    if not is_trained and generator.batch_size is None and len(wires) <= _MAX_EIGENBASIS_WIRES:
        matrix = qml.matrix(generator, wire_order=wires)
        if not qml.math.is_abstract(matrix):  # under `jax.jit`, even constant coefficients may give a tracer
            return _in_eigenbasis(qml.math.unwrap(matrix), time, wires)
    variables = [value for value in (time, *generator.data) if is_variable(value)]
    if variables and qml.math.get_interface(*variables) not in ("torch", "jax"):
        raise UnsupportedError(
            f"the exponential on wires {wires.tolist()} is trained through its matrix, which only PyTorch "
            "and JAX can differentiate; use one of those, or approximate it with qml.TrotterProduct"
        )
    matrix = qml.matrix(generator, wire_order=wires)
    factor = -1j * qml.math.reshape(time, (*qml.math.shape(time), 1, 1))
    factor, matrix = qml.math.coerce([factor, matrix], like=qml.math.get_interface(factor, matrix))
    return [qml.QubitUnitary(qml.math.expm(factor * matrix), wires)]


def power(operation: Any, is_variable: IsVariable) -> list[Any] | None:
    """The parts of a `Pow`, or None if PennyLane's own decomposition should be used.

    As on default.qubit, a fractional power is the principal one unless the base is trainable. PennyLane's
    decomposition scales an angle instead, which gives a different root if the angle is large.
    """
    base, exponent, wires = operation.base, operation.z, operation.wires
    if isinstance(base, qml.ops.Controlled):
        return [qml.ops.Controlled(qml.ops.Pow(base.base, exponent), base.control_wires, base.control_values)]
    is_constant = not is_traced(exponent) and qml.math.ndim(exponent) == 0
    is_integer = is_constant and float(exponent).is_integer()
    is_trainable = any(is_variable(value) or qml.math.requires_grad(value) for value in base.data)
    if not is_integer and not is_trainable and base.has_matrix and len(wires) <= MAX_MATRIX_WIRES:
        if is_constant:
            return [qml.QubitUnitary(qml.ops.Pow(base, float(exponent)).matrix(), wires)]
        if base.batch_size is None:
            return _in_eigenbasis(1j * linalg.logm(qml.math.unwrap(base.matrix())), exponent, wires)
    if isinstance(base, qml.ops.Exp):
        return [base.pow(exponent)]
    if not is_integer:
        return None
    if exponent == 0 and base.batch_size is not None:
        return [qml.GlobalPhase(np.zeros(base.batch_size))]  # the results keep their rows
    if exponent < 0:
        return [qml.ops.Adjoint(qml.ops.Pow(base, -int(exponent)))]
    if is_trainable and not has_only_angles(base):  # a matrix power may not be differentiable
        return [base] * int(exponent)
    return list(qml.ops.Pow(base, int(exponent)).decomposition())


def hidden_parameters(operation: Any) -> list[Any]:
    """The exponents and generators' coefficients in an operation, which a tape's parameters leave out."""
    if isinstance(operation, qml.ops.Evolution):
        return list(operation.base.data)
    if isinstance(operation, qml.ops.Pow):
        return [operation.z, *hidden_parameters(operation.base)]
    if isinstance(operation, qml.ops.SymbolicOp):
        return hidden_parameters(operation.base)
    if isinstance(operation, qml.ops.Prod):
        return [value for operand in operation.operands for value in hidden_parameters(operand)]
    return []


def _multiply(weight: Any, time: Any) -> Any:
    """The product is real if the weight has a complex type but no imaginary part."""
    if isinstance(weight, complex | np.ndarray | np.generic):
        weight = np.asarray(weight).item()
        weight = weight if weight.imag else weight.real
    return weight * time


def _pauli_rotation(angle: Any, word: Any) -> Any:
    if not word:
        return qml.GlobalPhase(angle / 2)
    return qml.PauliRot(angle, "".join(word.values()), list(word))


def _in_eigenbasis(generator: Any, time: Any, wires: Any) -> list[Any]:
    """Write exp(-i·time·generator) as a phase on each eigenvector, so that the time stays an angle."""
    triangle, basis = linalg.schur(np.asarray(generator, complex))
    if np.abs(np.triu(triangle, 1)).max() > _ROUNDING * np.abs(triangle).max():
        raise _not_unitary(wires)
    eigenvalues = np.diagonal(triangle)
    if np.abs(eigenvalues.imag).max() <= _ROUNDING * np.abs(eigenvalues).max():
        eigenvalues = eigenvalues.real
    angles, check = _real_angles([value * time for value in eigenvalues.tolist()], wires)
    phases = [
        qml.ops.Controlled(qml.GlobalPhase(angle), wires, digits)
        for angle, digits in zip(angles, np.ndindex((2,) * len(wires)), strict=True)
    ]
    return [qml.QubitUnitary(basis.conj().T, wires), *phases, qml.QubitUnitary(basis, wires), *check]


def _real_angles(angles: list[Any], wires: Any) -> tuple[list[Any], list[Any]]:
    """Return the angles' real parts and the operations that check them. An imaginary part is an error.

    Under `jax.jit` the values are not known yet. The check is then a phase whose angle is imaginary if any of
    these angles is not real, and that phase makes the results NaN.
    """
    imaginary = sum(
        qml.math.sum(qml.math.abs(qml.math.imag(qml.math.detach(angle))))
        for angle in angles
        if is_complex(angle)
    )
    real = [qml.math.real(angle) if is_complex(angle) else angle for angle in angles]
    if qml.math.is_abstract(imaginary):
        return real, [qml.GlobalPhase(1j * qml.math.where(imaginary > _ROUNDING, imaginary, 0.0))]
    if imaginary > _ROUNDING:
        raise _not_unitary(wires)
    return real, []


def _not_unitary(wires: Any) -> UnsupportedError:
    return UnsupportedError(f"the exponential or power on wires {wires.tolist()} is not unitary")
