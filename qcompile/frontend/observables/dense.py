"""The dense matrix of an observable. `needed_wires` is one more than its highest wire."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidValueError, MemoryLimitError
from qcompile._support.memory import require
from qcompile._support.validation import check_count, check_integer, check_sequence, show
from qcompile.frontend.observables.matrix_terms import MatrixTerm
from qcompile.frontend.observables.weights import Weights
from qcompile.frontend.observables.words import POWERS_OF_I, word_text
from qcompile.ir.masks import mask_of, wires_of

MAX_MATRIX_WIRES = 14
_COPIES_FOR_A_PRODUCT = 6
"""Multiplying out a term holds at most this many full matrices at once, the result included."""


def matrix_on_qubits(weights: Weights, needed_wires: int, num_wires: object) -> NDArray[np.complex128]:
    count = needed_wires if num_wires is None else check_count("matrix", "num_wires", num_wires, needed_wires)
    if count > MAX_MATRIX_WIRES:
        raise MemoryLimitError(
            f"matrix: {show(count)} wires are over the limit of {MAX_MATRIX_WIRES} for a dense matrix"
        )

    def index_bits(mask: int) -> int:
        """Wire 0 is the lowest bit of a mask, but the highest bit of an index."""
        return mask_of(count - 1 - wire for wire in wires_of(mask))

    result = _zero_matrix(1 << count, copies=1)
    columns = np.arange(1 << count)
    for (flips, signs, factors), number in weights.items():
        if factors:
            raise InvalidValueError(
                f"matrix: the coefficient of {word_text(flips, signs)} depends on a parameter"
            )
        value = number * POWERS_OF_I[(flips & signs).bit_count() % 4]
        is_negated = np.bitwise_count(columns & index_bits(signs)) % 2 == 1
        result[columns ^ index_bits(flips), columns] += np.where(is_negated, -value, value)
    return result


def check_dims(user: str, given: object, needed_wires: int) -> list[int]:
    dims = [check_integer(user, "a dimension", item) for item in check_sequence(user, "dims", given)]
    if len(dims) < needed_wires or min(dims, default=2) < 2:
        raise InvalidValueError(
            f"{user}: dims must list at least {needed_wires} dimensions from 2 up, got {show(dims)}"
        )
    return dims


def matrix_on_dims(terms: Iterable[MatrixTerm], needed_wires: int, given: object) -> NDArray[np.complex128]:
    dims = check_dims("matrix", given, needed_wires)
    rows = math.prod(dims)
    if rows > 1 << MAX_MATRIX_WIRES:
        raise MemoryLimitError(f"matrix: {show(rows)} rows are over the limit of {1 << MAX_MATRIX_WIRES:,}")
    result = _zero_matrix(rows, copies=_COPIES_FOR_A_PRODUCT)
    for term in terms:
        if term.factors:
            raise InvalidValueError("matrix: a coefficient depends on a parameter")
        result += term.matrix("matrix", range(len(dims)), dims)
    return result


def _zero_matrix(rows: int, copies: int) -> NDArray[np.complex128]:
    size = copies * rows**2 * np.dtype(np.complex128).itemsize
    require(size, f"matrix: building a dense matrix of {rows:,} rows", "use fewer wires")
    return np.zeros((rows, rows), np.complex128)
