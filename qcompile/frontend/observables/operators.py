"""The functions that observables are built from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import (
    MATRIX_TOLERANCE,
    MAX_WIRES,
    check_array,
    check_wires,
    unwrapped,
)
from qcompile.frontend.observables.matrix_terms import MatrixTerm
from qcompile.frontend.observables.pauli_sum import (
    HERMITIAN_TOLERANCE,
    POWERS_OF_I,
    PauliSum,
    Weights,
    as_observable,
    operator_product,
    sum_of,
)
from qcompile.ir.masks import mask_of
from qcompile.ir.operations import Constant, Dense

_SINGLE_ROUNDING = 1e-6
"""What arithmetic in single precision leaves in a matrix's zeros, relative to its other entries."""


def I(wire: int) -> PauliSum:  # noqa: E743
    """The identity on a wire."""
    return _pauli("I", wire)


def X(wire: int) -> PauliSum:
    """Pauli X on a wire."""
    return _pauli("X", wire)


def Y(wire: int) -> PauliSum:
    """Pauli Y on a wire."""
    return _pauli("Y", wire)


def Z(wire: int) -> PauliSum:
    """Pauli Z on a wire."""
    return _pauli("Z", wire)


def Hermitian(matrix: ArrayLike, *wires: int) -> PauliSum:
    """A Hermitian matrix on qubits or qudits. The first wire is the most significant digit."""
    wires = check_wires("Hermitian", wires, MAX_WIRES)
    if not wires:
        raise InvalidValueError("Hermitian: list the wires after the matrix, as in Hermitian(matrix, 0, 1)")
    size = max(len(matrix) if isinstance(unwrapped(matrix), Sized) else 0, 1 << len(wires))  # type: ignore[arg-type]
    array = check_array("Hermitian", matrix, (size, size))
    largest = np.abs(array).max()
    _check_hermitian(
        array, _rounding(array, is_single=np.asarray(matrix).dtype in (np.float32, np.complex64))
    )
    hermitian = array / 2 + array.conj().T / 2
    if size > 1 << len(wires):
        return _on_qudits(hermitian, wires)
    index = np.arange(size)
    return from_flip_rows(enumerate(hermitian[index[:, None] ^ index, index]), wires, largest)


def _rounding(matrix: NDArray[np.complex128], *, is_single: bool) -> float:
    """What arithmetic may leave in a matrix's zeros. A multiple of the identity adds only its last digit."""
    mean = np.mean(matrix.diagonal().real)
    spread = np.abs(matrix - mean * np.eye(len(matrix))).max()
    if is_single:
        return float(_SINGLE_ROUNDING * spread + 3e-7 * abs(mean))
    # An array of moderate doubles may still stem from a computation in single precision.
    return float(max(HERMITIAN_TOLERANCE * spread, _SINGLE_ROUNDING * min(spread, 100)) + 1e-15 * abs(mean))


def _check_hermitian(matrix: NDArray[np.complex128], rounding: float) -> None:
    """Each real or imaginary part is held against its own mirror image, so a large entry excuses no other."""
    for part, mirrored in ((matrix.real, matrix.real.T), (matrix.imag, -matrix.imag.T)):
        for row, column in np.argwhere(~np.isclose(part, mirrored, rtol=MATRIX_TOLERANCE, atol=rounding))[:1]:
            raise InvalidValueError(
                f"Hermitian: the matrix is not Hermitian: entry [{row}, {column}] is "
                f"{matrix[row, column]:.8g}, and entry [{column}, {row}] is {matrix[column, row]:.8g}; if "
                "its Hermitian part is meant, pass (m + m.conj().T) / 2"
            )


def _on_qudits(matrix: NDArray[np.complex128], wires: tuple[int, ...]) -> PauliSum:
    """A large multiple of the identity becomes a constant term, which costs the rest no precision."""
    mean = float(np.mean(matrix.diagonal().real))
    rest = matrix - mean * np.eye(len(matrix))
    if abs(mean) <= 100 * (np.abs(rest).max() or 1):
        rest, mean = matrix, 0.0
    term = MatrixTerm(1 + 0j, (), (Dense(wires, Constant(rest)),))
    return sum_of({(0, 0, ()): complex(mean)}, mask_of(wires), matrices=(term,))


def from_flip_rows(
    rows: Iterable[tuple[int, NDArray[Any]]], wires: Sequence[int], largest: float
) -> PauliSum:
    """A matrix as Pauli words. A row is (f, the entries at [j XOR f, j]), and rows of zeros may be left out.

    The Walsh-Hadamard transform of a row has the coefficient of each word that flips f.
    """
    size = 1 << len(wires)
    index, masks = np.arange(size), [0]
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
        # What is left of a sum that cancels is of the size of the row's last digits.
        noise = max(rounding, 4 * np.finfo(float).eps * np.abs(row).max())
        parts = row.view(float)
        parts[np.abs(parts) <= noise] = 0
        weights |= {(masks[flips], masks[z], ()): complex(row[z]) for z in np.flatnonzero(row).tolist()}
    return sum_of(weights, masks[-1])


def commutator(a: PauliSum, b: PauliSum) -> PauliSum:
    """`a @ b - b @ a`. For Hermitian `a` and `b`, `1j` times it is Hermitian."""
    a, b = as_observable("commutator", a), as_observable("commutator", b)
    return a @ b - b @ a if a._matrices or b._matrices else 2 * operator_product(a, b, anticommuting=True)


def _pauli(letter: str, wire: int) -> PauliSum:
    mask = 1 << check_wires(letter, (wire,), MAX_WIRES)[0]
    return sum_of({(mask * (letter in "XY"), mask * (letter in "YZ"), ()): 1 + 0j}, mask)
