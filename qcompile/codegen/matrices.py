"""Lay out matrices by register and lane, and find the entries that need no multiplication.

`rows` and `lanes` split a matrix's index into a part for each register and one for each lane. An entry of the
layout joins a row, a column and a shift of the lanes, as in `MatrixStep`.
"""

from functools import lru_cache
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.codegen.shapes import Part
from qcompile.ir.operations import Constant

_MOST_PERMUTED_LEVELS = 1024
"""A wide permutation is applied as a dense matrix."""

_LITERALS: dict[float, Part] = {-1: -1, 0: 0, 1: 1}
Pattern: TypeAlias = tuple[tuple[Part, Part], ...]


class Sparse(NamedTuple):
    """The numbers of an array of doubles that are not zero. They are held as bytes so that they hash."""

    positions: bytes
    values: bytes

    @classmethod
    def of(cls, positions: ArrayLike, values: ArrayLike) -> "Sparse":
        return cls(np.asarray(positions, np.int64).tobytes(), np.asarray(values, np.float64).tobytes())

    def arrays(self) -> tuple[Array, Array]:
        return np.frombuffer(self.positions, np.int64), np.frombuffer(self.values, np.float64)


@lru_cache(maxsize=256)
def sparse_parts(matrix: Constant) -> Sparse:
    """A matrix as an array in which each real part is followed by its imaginary part."""
    parts = matrix.array.view(np.float64).ravel()
    (positions,) = np.nonzero(parts)
    return Sparse.of(positions, parts[positions])


@lru_cache(maxsize=64)
def effective_matrix(
    source: Constant | tuple[int, ...], inverted: bool, may_scale: bool
) -> tuple[Constant, float]:
    """The matrix to apply, and a factor taken out of it if that leaves only additions, as it does for H."""
    if not isinstance(source, Constant) and len(source) > _MOST_PERMUTED_LEVELS:
        raise InvalidValueError(
            f"a swap or a reset of these wires permutes {len(source):,} levels at once, and the limit is "
            f"{_MOST_PERMUTED_LEVELS:,}; use smaller qudits"
        )
    matrix = source.array if isinstance(source, Constant) else np.eye(len(source), dtype=complex)[:, source]
    if inverted:
        matrix = np.ascontiguousarray(matrix.conj().T)
    parts = np.abs(np.stack([matrix.real, matrix.imag]))
    largest = float(parts.max())
    if may_scale and largest - parts[parts > 0].min() < 1e-15:
        return Constant(np.rint(matrix / largest)), largest
    return Constant(matrix), 1.0


@lru_cache(maxsize=1024)
def pattern_of(
    matrix: Constant | None, rows: tuple[int, ...], lanes: tuple[int, ...], shifts: tuple[int, ...]
) -> Pattern:
    """Which coefficients are 0 or ±1 in every lane, and so need no multiplication."""
    if matrix is None:
        return (("loaded", "loaded"),) * (len(rows) ** 2 * len(shifts))
    entries = matrix.array.tolist()

    def classify(values: set[float]) -> Part:
        return _LITERALS.get(values.pop(), "loaded") if len(values) == 1 else "loaded"

    pattern = []
    for row, column, shift in product(rows, rows, shifts):
        values = {entries[row + lanes[lane]][column + lanes[lane ^ shift]] for lane in range(len(lanes))}
        pattern.append(
            (classify({value.real for value in values}), classify({value.imag for value in values}))
        )
    return tuple(pattern)


class SumLayout(NamedTuple):
    pattern: Pattern
    loaded_parts: int
    tables: tuple[Sparse, ...]
    """What each matrix adds to the coefficients, which have a number for each loaded part and lane."""


@lru_cache(maxsize=256)
def sum_layout(
    matrices: tuple[tuple[Sparse, float | None], ...],
    rows: tuple[int, ...],
    lanes: tuple[int, ...],
    shifts: tuple[int, ...],
    adjoint: bool,
    loads_all: bool,
) -> SumLayout:
    """Lay out a weighted sum of matrices, each as `sparse_parts` gives it. None is a weight that varies."""
    size, width = len(rows) * len(shifts), len(lanes)
    row, column, shift, part, lane = np.ix_(rows, rows, shifts, (0, 1), range(width))
    row, column = row + np.take(lanes, lane), column + np.take(lanes, lane ^ shift)
    sources = 2 * (column * size + row if adjoint else row * size + column) + part
    places = np.argsort(sources, axis=None).reshape(2 * size * size, -1)  # where each number of a matrix goes
    fixed, varies = np.zeros(places.size), np.zeros(places.size, bool)
    layouts = []
    for matrix, weight in matrices:
        positions, values = matrix.arrays()
        if adjoint:
            values = np.where(positions % 2, -values, values)
        positions, values = places[positions].ravel(), np.repeat(values, places.shape[1])
        layouts.append((positions, values))
        if weight is None:
            varies[positions] = True
        else:
            fixed[positions] += weight * values
    if loads_all:
        return SumLayout((), places.size // width, tuple(Sparse.of(*layout) for layout in layouts))

    by_part = fixed.reshape(-1, width)
    is_literal = (by_part == by_part[:, :1]).all(axis=1) & np.isin(by_part[:, 0], (-1, 0, 1))
    loaded = varies.reshape(-1, width).any(axis=1) | ~is_literal
    parts: list[Part] = [
        "loaded" if load else _LITERALS[value] for load, value in zip(loaded, by_part[:, 0], strict=True)
    ]
    is_kept = np.repeat(loaded, width)
    renumbered = np.cumsum(is_kept) - 1
    tables = (Sparse.of(renumbered[at[is_kept[at]]], values[is_kept[at]]) for at, values in layouts)
    return SumLayout(tuple(zip(parts[::2], parts[1::2], strict=True)), int(loaded.sum()), tuple(tables))
