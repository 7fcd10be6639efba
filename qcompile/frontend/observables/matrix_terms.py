"""The terms of an observable that act on qudits.

They stay products of matrices until a circuit says how many levels each wire has.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.observables.weights import Factors, Weights, ordered_factors, product_of
from qcompile.frontend.observables.words import PAULI_MATRICES, letters_of
from qcompile.ir.interpreter import matrix_of
from qcompile.ir.operations import Constant, Dense, Summand

MAX_TERM_LEVELS = 1024
_ROUNDING = 1e-12
_PAULIS = {letter: Constant(matrix) for letter, matrix in PAULI_MATRICES.items()}


class MatrixTerm(NamedTuple):
    """The product of a number, symbolic factors and matrices. The last matrix acts first."""

    number: complex
    factors: Factors
    matrices: tuple[Dense, ...]

    @property
    def wires(self) -> tuple[int, ...]:
        return tuple(sorted({wire for matrix in self.matrices for wire in matrix.wires}))

    def times(self, other: MatrixTerm) -> MatrixTerm:
        factors = ordered_factors(self.factors + other.factors)
        return MatrixTerm(self.number * other.number, factors, self.matrices + other.matrices)

    def matrix(self, user: str, wires: Sequence[int], dims: Sequence[int]) -> NDArray[np.complex128]:
        """Multiply out the term, without its factors, on `wires`, which must include the term's own."""
        for part in self.matrices:
            shape = [dims[wire] for wire in part.wires]
            if math.prod(shape) != len(part.matrix.array):
                raise InvalidValueError(
                    f"{user}: wires {list(part.wires)} have the dimensions {shape}, so they need a "
                    f"matrix of {math.prod(shape)} rows, not {len(part.matrix.array)}"
                )
        return self.number * matrix_of(self.matrices[::-1], wires, dims)


def words_as_matrices(weights: Weights) -> Iterator[MatrixTerm]:
    for (flips, signs, factors), number in weights.items():
        matrices = tuple(Dense((wire,), _PAULIS[letter]) for wire, letter in letters_of(flips, signs))
        yield MatrixTerm(number, factors, matrices)


def hermitian_matrices(
    user: str, terms: Iterable[MatrixTerm], dims: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], Summand]]:
    """Add up the terms that share their wires and their factors. Each such sum must be Hermitian."""
    sums: dict[tuple[tuple[int, ...], Factors], tuple[NDArray[np.complex128], float]] = {}
    for term in terms:
        wires = term.wires
        levels = math.prod(dims[wire] for wire in wires)
        if levels > MAX_TERM_LEVELS:
            raise InvalidValueError(
                f"{user}: a term on the wires {list(wires)} has {levels:,} levels, and with a qudit among "
                f"them the limit is {MAX_TERM_LEVELS:,}; compute it from probabilities or density_matrix"
            )
        matrix = term.matrix(user, wires, dims)
        total, largest_entry = sums.get((wires, term.factors), (0, 0.0))
        sums[wires, term.factors] = total + matrix, max(largest_entry, float(np.abs(matrix).max()))
    for (wires, factors), (matrix, largest_entry) in sums.items():
        error = np.abs(matrix - matrix.conj().T).max()
        if not error <= _ROUNDING * largest_entry:  # written so that NaN is refused too
            raise InvalidValueError(
                f"{user}: the operator is not Hermitian: its part on the wires {list(wires)} differs from "
                f"its adjoint by {error:.3g}"
            )
        if matrix.any():
            yield wires, Summand(product_of(factors), Constant(matrix / 2 + matrix.conj().T / 2))
