"""Measurements and resets as channels, and channels as matrices on a density matrix."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile.errors import InvalidValueError
from qcompile.ir.expression import Expression, Scalar, apply
from qcompile.ir.operations import Branch, Channel, Constant, Measure, Stochastic, Summand

MOST_CHANNEL_LEVELS = 32
"""A channel's superoperator has the fourth power of this many entries."""


def jump(dimension: int, after: int, before: int) -> tuple[Summand, ...]:
    """|after⟩⟨before|, as a sum of one matrix."""
    matrix = np.zeros((dimension, dimension))
    matrix[after, before] = 1
    return (Summand(1.0, Constant(matrix)),)


def check_levels(user: str, levels: int) -> None:
    if levels > MOST_CHANNEL_LEVELS:
        raise InvalidValueError(
            f"{user}: it acts on {levels} levels at once, and the limit for noise, resets and measurements "
            f"before the end is {MOST_CHANNEL_LEVELS}; act on fewer or smaller wires"
        )


def as_channel(operation: Stochastic, dims: tuple[int, ...]) -> Channel:
    if isinstance(operation, Channel):
        return operation
    levels, is_measurement = dims[operation.wire], isinstance(operation, Measure)
    check_levels("measure" if is_measurement else "reset", levels)
    branches = tuple(
        Branch(1.0, jump(levels, level * is_measurement, level), level) for level in range(levels)
    )
    bit = operation.bit if isinstance(operation, Measure) else None
    return Channel((operation.wire,), branches, bit, operation.controls)


def gathered(terms: Iterable[tuple[Scalar, NDArray[np.complex128]]]) -> tuple[Summand, ...]:
    """A sum of weighted matrices with each symbolic weight once, and all constant ones multiplied in."""
    sums: dict[Scalar, NDArray[np.complex128]] = {}
    for weight, matrix in terms:
        key, part = (weight, matrix) if isinstance(weight, Expression) else (1.0, weight * matrix)
        sums[key] = sums[key] + part if key in sums else part
    return tuple(Summand(weight, Constant(_without_rounding(matrix))) for weight, matrix in sums.items())


def _without_rounding(matrix: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """Sums of roots of unity leave traces where there should be zeros, and kernels skip only true zeros."""
    parts = np.ascontiguousarray(matrix, np.complex128).view(np.float64)
    return np.where(np.abs(parts) < 2e-15 * np.abs(parts).max(), 0.0, parts).view(np.complex128)


def superoperator(channel: Channel, bit_levels: int) -> tuple[Summand, ...]:
    """The channel as a matrix on its wires' rows, then their columns, then its bit."""

    def terms() -> Iterable[tuple[Scalar, NDArray[Any]]]:
        for weight, summands, outcome in channel.branches:
            record = np.zeros((bit_levels, bit_levels))
            record[outcome if channel.bit is not None else 0] = 1
            for first, (left, rows) in enumerate(summands):
                for second, (right, columns) in enumerate(summands):
                    pair = apply("multiply", *((left, right) if first < second else (right, left)))
                    matrix = np.kron(np.kron(rows.array, columns.array.conj()), record)
                    yield apply("multiply", weight, pair), matrix

    return gathered(terms())
