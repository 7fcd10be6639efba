"""The functions that observables are built from."""

from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MATRIX_TOLERANCE, MAX_WIRES, check_array, check_wires, unwrapped
from qcompile.frontend.observables.matrix_terms import MatrixTerm
from qcompile.frontend.observables.pauli_sum import (
    HERMITIAN_TOLERANCE,
    PauliSum,
    as_observable,
    operator_product,
    sum_of,
)
from qcompile.frontend.observables.symbolic_matrices import symbolic_hermitian
from qcompile.frontend.observables.weights import Weights
from qcompile.frontend.observables.words import POWERS_OF_I
from qcompile.frontend.symbolic.arrays import AnyArray, as_symbolic, constant_value, is_symbolic
from qcompile.ir.masks import mask_of
from qcompile.ir.operations import Constant, Dense

_SINGLE_ROUNDING = 1e-6
"""The error that arithmetic in single precision leaves in an entry, relative to the largest entries."""


def I(wire: int) -> PauliSum:  # noqa: E743
    """The identity on a wire."""
    return sum_of({(0, 0, ()): 1 + 0j}, _mask("I", wire))


def X(wire: int) -> PauliSum:
    """Pauli X on a wire."""
    mask = _mask("X", wire)
    return sum_of({(mask, 0, ()): 1 + 0j}, mask)


def Y(wire: int) -> PauliSum:
    """Pauli Y on a wire."""
    mask = _mask("Y", wire)
    return sum_of({(mask, mask, ()): 1 + 0j}, mask)


def Z(wire: int) -> PauliSum:
    """Pauli Z on a wire."""
    mask = _mask("Z", wire)
    return sum_of({(0, mask, ()): 1 + 0j}, mask)


def Hermitian(matrix: AnyArray, *wires: int) -> PauliSum:
    """A Hermitian matrix on qubits or qudits, constant or symbolic. The first wire is most significant."""
    wires = check_wires("Hermitian", wires, MAX_WIRES)
    if not wires:
        raise InvalidValueError("Hermitian: list the wires after the matrix, as in Hermitian(matrix, 0, 1)")
    if is_symbolic(matrix):
        symbolic = as_symbolic(matrix, "Hermitian")
        constant = constant_value(symbolic)
        return symbolic_hermitian(symbolic, wires) if constant is None else Hermitian(constant, *wires)
    size = qubit_size = 1 << len(wires)
    rows = unwrapped(matrix)
    if isinstance(rows, Sized):  # a larger matrix is for qudits, whose dimensions a circuit will give
        size = max(size, len(rows))
    array = check_array("Hermitian", matrix, (size, size))
    is_single = np.asarray(matrix).dtype in (np.float32, np.complex64)
    _check_hermitian(array, _rounding(array, is_single=is_single))
    hermitian = array / 2 + array.conj().T / 2
    if size > qubit_size:
        return _on_qudits(hermitian, wires)
    index = np.arange(size)
    return from_flip_rows(enumerate(hermitian[index[:, None] ^ index, index]), wires, np.abs(array).max())


def _rounding(matrix: NDArray[np.complex128], *, is_single: bool) -> float:
    """Estimate the rounding error of an entry. A multiple of the identity adds only its own last digit."""
    mean = np.mean(matrix.diagonal().real)
    spread = np.abs(matrix - mean * np.eye(len(matrix))).max()
    if is_single:
        return float(_SINGLE_ROUNDING * spread + 3e-7 * abs(mean))
    # An array of moderate doubles may still stem from a computation in single precision.
    return float(max(HERMITIAN_TOLERANCE * spread, _SINGLE_ROUNDING * min(spread, 100)) + 1e-15 * abs(mean))


def _check_hermitian(matrix: NDArray[np.complex128], rounding: float) -> None:
    """Compare each real and imaginary part with its mirror image, so that a large entry hides no error."""
    for part, mirrored in ((matrix.real, matrix.real.T), (matrix.imag, -matrix.imag.T)):
        differs = ~np.isclose(part, mirrored, rtol=MATRIX_TOLERANCE, atol=rounding)
        if differs.any():
            row, column = np.argwhere(differs)[0]
            raise InvalidValueError(
                f"Hermitian: the matrix is not Hermitian: entry [{row}, {column}] is "
                f"{matrix[row, column]:.8g}, and entry [{column}, {row}] is {matrix[column, row]:.8g}; if "
                "its Hermitian part is meant, pass (m + m.conj().T) / 2"
            )


def _on_qudits(matrix: NDArray[np.complex128], wires: tuple[int, ...]) -> PauliSum:
    """A large multiple of the identity is split off as a constant, so that the rest keeps its precision."""
    mean = float(np.mean(matrix.diagonal().real))
    rest = matrix - mean * np.eye(len(matrix))
    if abs(mean) <= 100 * (np.abs(rest).max() or 1):
        rest, mean = matrix, 0.0
    term = MatrixTerm(1 + 0j, (), (Dense(wires, Constant(rest)),))
    return sum_of({(0, 0, ()): complex(mean)}, mask_of(wires), matrices=(term,))


def from_flip_rows(
    rows: Iterable[tuple[int, NDArray[Any]]], wires: Sequence[int], largest: float
) -> PauliSum:
    """Expand a matrix into Pauli words. `largest` is the magnitude of its largest entry.

    The matrix is given by rows (f, the entries at [j XOR f, j] for every j). Rows of zeros may be left out.
    The Walsh-Hadamard transform of row f holds the coefficient of each word that flips the index bits f.
    """
    size = 1 << len(wires)
    index = np.arange(size)
    masks = [0]  # for each index, the mask of the wires whose bits are set in it
    for wire in reversed(wires):
        masks += [mask | 1 << wire for mask in masks]
    rounding = np.finfo(float).eps * largest / size
    weights: Weights = {}
    for flips, entries in rows:
        row = entries / size
        for bit in range(len(wires)):
            pairs = row.reshape(-1, 2, 1 << bit)
            pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
        row *= np.conj(POWERS_OF_I)[np.bitwise_count(flips & index) % 4]
        # A coefficient that should cancel to zero is left at about the size of the row's last digits.
        noise = max(rounding, 4 * np.finfo(float).eps * np.abs(row).max())
        parts = row.view(float)
        parts[np.abs(parts) <= noise] = 0
        weights |= {(masks[flips], masks[z], ()): complex(row[z]) for z in np.flatnonzero(row).tolist()}
    return sum_of(weights, masks[-1])


def commutator(a: PauliSum, b: PauliSum) -> PauliSum:
    """`a @ b - b @ a`. For Hermitian `a` and `b`, `1j` times it is Hermitian."""
    a, b = as_observable("commutator", a), as_observable("commutator", b)
    if a._matrices or b._matrices:
        return a @ b - b @ a
    return 2 * operator_product(a, b, only_anticommuting=True)


def _mask(user: str, wire: int) -> int:
    return mask_of(check_wires(user, (wire,), MAX_WIRES))
