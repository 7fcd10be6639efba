"""A symbolic matrix as an observable. What is built is its Hermitian part, so every weight is real.

That the matrix equals that part is checked when it gets its value, for which its scope holds it.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.observables.matrix_terms import MatrixTerm
from qcompile.frontend.observables.pauli_sum import PauliSum, sum_of
from qcompile.frontend.observables.weights import Factors, Weights
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic, complex_entries
from qcompile.ir.expression import Expression, Scalar, add, scale
from qcompile.ir.masks import mask_of
from qcompile.ir.operations import Constant, Dense

MOST_ROWS = 64
"""There is a term for each entry."""


def symbolic_hermitian(matrix: Symbolic, wires: tuple[int, ...]) -> PauliSum:
    qubit_size = 1 << len(wires)
    size = max(qubit_size, *matrix.shape[:1], 0)
    if matrix.shape != (size, size):
        raise InvalidValueError(
            f"Hermitian: these wires need an array of shape {(size, size)}, got {matrix.shape}"
        )
    if size > MOST_ROWS:
        raise InvalidValueError(
            f"Hermitian: a symbolic matrix can have {MOST_ROWS} rows, got {size:,}; write the observable as "
            "a sum of smaller ones"
        )
    entries = complex_entries(matrix)
    parts = tuple(part for pair in entries for part in pair)
    scope = scopes.merge(matrix._scope, scopes.hermitian(scopes.HermitianMatrix(wires, parts)))
    real, imag = (
        [parts[2 * size * row + start : 2 * size * (row + 1) : 2] for row in range(size)] for start in (0, 1)
    )
    if size > qubit_size:
        return sum_of({}, mask_of(wires), scope, tuple(_unit_matrices(real, imag, wires)))
    return sum_of(_pauli_words(real, imag, wires), mask_of(wires), scope)


_Rows = list[tuple[Scalar, ...]]


def _pauli_words(real: _Rows, imag: _Rows, wires: tuple[int, ...]) -> Weights:
    """The expansion of `from_flip_rows`, of which only the real part of each coefficient is kept."""
    size = len(real)
    masks = [0]  # for each index, the mask of the wires whose bits are set in it
    for wire in reversed(wires):
        masks += [mask | 1 << wire for mask in masks]
    weights: Weights = {}
    for flips in range(size):
        sums = [_walsh_hadamard([part[j ^ flips][j] for j in range(size)]) for part in (real, imag)]
        for signs in range(size):
            # The real part of (-i)^ys·(a + ib) is a, b, -a or -b.
            ys = (flips & signs).bit_count() % 4
            number, factors = _split(sums[ys % 2][signs], (1 if ys < 2 else -1) / size)
            weights[masks[flips], masks[signs], factors] = number
    return weights


def _walsh_hadamard(values: list[Scalar]) -> list[Scalar]:
    if len(values) == 1:
        return values
    half = len(values) // 2
    pairs = list(zip(_walsh_hadamard(values[:half]), _walsh_hadamard(values[half:]), strict=True))
    return [add(low, high) for low, high in pairs] + [add(low, scale(-1.0, high)) for low, high in pairs]


def _unit_matrices(real: _Rows, imag: _Rows, wires: tuple[int, ...]) -> Iterator[MatrixTerm]:
    """Each term is a weight times u + u†, where the matrix u has one entry."""
    size = len(real)
    units: list[tuple[int, int, complex, Scalar]] = [(j, j, 1, real[j][j]) for j in range(size)]
    for row, column in combinations(range(size), 2):
        units.append((row, column, 1, add(real[row][column], real[column][row])))
        units.append((row, column, 1j, add(imag[row][column], scale(-1.0, imag[column][row]))))
    for row, column, entry, weight in units:
        if weight != 0:
            unit = np.zeros((size, size), np.complex128)
            unit[row, column] = entry
            yield MatrixTerm(*_split(weight, 0.5), (Dense(wires, Constant(unit + unit.conj().T)),))


def _split(weight: Scalar, factor: float) -> tuple[complex, Factors]:
    """A multiple of a weight, as a term's number and its symbolic factors."""
    return (complex(factor), (weight,)) if isinstance(weight, Expression) else (complex(factor * weight), ())
