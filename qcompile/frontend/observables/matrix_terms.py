"""The terms of an observable that act on qudits.

They stay products of matrices until a circuit says how many levels each wire has.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.symbolic.sources import checked_apply
from qcompile.ir.expression import Expression, Scalar
from qcompile.ir.interpreter import matrix_of
from qcompile.ir.operations import Constant, Dense, Summand

MAX_TERM_LEVELS = 1024
_ROUNDING = 1e-12


class MatrixTerm(NamedTuple):
    """number · the factors · the matrices, of which the last acts first."""

    number: complex
    factors: tuple[Expression, ...]
    matrices: tuple[Dense, ...]

    @property
    def wires(self) -> tuple[int, ...]:
        return tuple(sorted({wire for matrix in self.matrices for wire in matrix.wires}))

    def matrix(self, user: str, wires: Sequence[int], dims: Sequence[int]) -> NDArray[np.complex128]:
        """Without the factors, on some wires that include its own."""
        for part in self.matrices:
            shape = tuple(dims[wire] for wire in part.wires)
            if math.prod(shape) != len(part.matrix.array):
                raise InvalidValueError(
                    f"{user}: wires {list(part.wires)} have the dimensions {list(shape)}, so they need a "
                    f"matrix of {math.prod(shape)} rows, not {len(part.matrix.array)}"
                )
        return self.number * matrix_of(self.matrices[::-1], wires, dims)


def hermitian_matrices(
    user: str, terms: Iterable[MatrixTerm], dims: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], Summand]]:
    """One matrix for the terms that share their wires and their symbolic factors. Each must be Hermitian."""
    sums: dict[tuple[tuple[int, ...], tuple[Expression, ...]], tuple[NDArray[np.complex128], float]] = {}
    for term in terms:
        wires = term.wires
        if (levels := math.prod(dims[wire] for wire in wires)) > MAX_TERM_LEVELS:
            raise InvalidValueError(
                f"{user}: a term on the wires {list(wires)} has {levels:,} levels, and with a qudit among "
                f"them the limit is {MAX_TERM_LEVELS:,}; compute it from probabilities or density_matrix"
            )
        matrix = term.matrix(user, wires, dims)
        total, largest = sums.get((wires, term.factors), (0, 0.0))
        sums[wires, term.factors] = total + matrix, max(largest, float(np.abs(matrix).max()))
    for (wires, factors), (matrix, largest) in sums.items():
        if not (error := np.abs(matrix - matrix.conj().T).max()) <= _ROUNDING * largest:
            raise InvalidValueError(
                f"{user}: the operator is not Hermitian: its part on the wires {list(wires)} differs from "
                f"its adjoint by {error:.3g}"
            )
        if matrix.any():
            one: Scalar = 1.0
            weight = reduce(partial(checked_apply, "multiply"), factors, one)
            yield wires, Summand(weight, Constant(matrix / 2 + matrix.conj().T / 2))
