"""The functions that observables are built from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcompile.errors import InvalidValueError
from qcompile.ir.masks import mask_of
from qcompile.ir.operations import Constant, Dense
from qcompile.observables.matrix_terms import MatrixTerm
from qcompile.observables.pauli_sum import (
    POWERS_OF_I,
    PauliSum,
    Weights,
    as_observable,
    operator_product,
    sum_of,
)
from qcompile.validation import (
    MATRIX_TOLERANCE,
    MAX_WIRES,
    check_array,
    check_wires,
    unwrapped,
)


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
    largest, error = np.abs(array).max(), np.abs(array - array.conj().T).max()
    if error > MATRIX_TOLERANCE * largest:
        raise InvalidValueError(
            f"Hermitian: the matrix is not Hermitian: it differs from its adjoint by {error:.3g}, "
            f"and the limit is {MATRIX_TOLERANCE:g} of its largest entry"
        )
    hermitian = array / 2 + array.conj().T / 2
    if size > 1 << len(wires):
        term = MatrixTerm(1 + 0j, (), (Dense(wires, Constant(hermitian)),))
        return sum_of({}, mask_of(wires), matrices=(term,))
    index = np.arange(size)
    return from_flip_rows(enumerate(hermitian[index[:, None] ^ index, index]), wires, largest)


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
