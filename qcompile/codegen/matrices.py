"""Lay out matrices by register and lane, and find the entries that need no multiplication.

`rows` and `lanes` split a matrix's index into a part for each register and one for each lane. An entry of the
layout joins a row, a column and a shift of the lanes, as in `MatrixStep`.
"""

from functools import lru_cache
from itertools import product
from typing import TypeAlias

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile.codegen.shapes import Part
from qcompile.ir.operations import Constant

_MOST_PERMUTED_LEVELS = 1024
"""A wide permutation is applied as a dense matrix."""

_LITERALS: dict[float, Part] = {-1: -1, 0: 0, 1: 1}
Pattern: TypeAlias = tuple[tuple[Part, Part], ...]
Table: TypeAlias = bytes
"""Doubles: for each loaded part, its value in each lane."""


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


@lru_cache(maxsize=256)
def sum_tables(
    matrices: tuple[tuple[Constant, float | None], ...],
    rows: tuple[int, ...],
    lanes: tuple[int, ...],
    shifts: tuple[int, ...],
    adjoint: bool,
    looped: bool,
) -> tuple[Pattern, tuple[Table, ...]]:
    """The pattern of a weighted sum of matrices, and each one's table. None is a weight that varies."""
    row, column, shift, lane = np.ix_(rows, rows, shifts, range(len(lanes)))
    index = row + np.take(lanes, lane), column + np.take(lanes, lane ^ shift)
    layouts = []
    for matrix, _ in matrices:
        entries = (matrix.array.conj().T if adjoint else matrix.array)[index]
        layouts.append(np.stack([entries.real, entries.imag], axis=3).reshape(-1, len(lanes)))
    if looped:
        return (), tuple(layout.tobytes() for layout in layouts)
    fixed, loaded = np.zeros_like(layouts[0]), np.zeros(len(layouts[0]), bool)
    for layout, (_, weight) in zip(layouts, matrices, strict=True):
        if weight is None:
            loaded |= layout.any(axis=1)
        else:
            fixed += weight * layout
    loaded |= (fixed != fixed[:, :1]).any(axis=1) | ~np.isin(fixed[:, 0], (-1, 0, 1))
    parts: list[Part] = [
        "loaded" if load else _LITERALS[value] for load, value in zip(loaded, fixed[:, 0], strict=True)
    ]
    pattern = tuple(zip(parts[::2], parts[1::2], strict=True))
    return pattern, tuple(layout[loaded].tobytes() for layout in layouts)
