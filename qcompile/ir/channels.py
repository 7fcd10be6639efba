"""Measurements and resets as channels, and channels as matrices on a density matrix."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidValueError
from qcompile.ir.expression import Expression, Scalar, apply
from qcompile.ir.operations import Assign, Branch, Channel, Constant, Measure, Stochastic, Summand

MOST_CHANNEL_LEVELS = 32
"""A channel's superoperator has the fourth power of this many entries."""
MOST_RECORDED_LEVELS = 10
"""The limit for a channel that writes a bit, whose superoperator has the sixth power of this."""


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
    if isinstance(operation, Assign):
        branch = Branch(1.0, jump(1, 0, 0), operation.value)
        return Channel((), (branch,), operation.bit, operation.controls, origins=operation.origins)
    levels, is_measurement = dims[operation.wire], isinstance(operation, Measure)
    check_levels("measure" if is_measurement else "reset", levels)
    branches = tuple(
        Branch(1.0, jump(levels, level if is_measurement else 0, level), level) for level in range(levels)
    )
    bit = operation.bit if isinstance(operation, Measure) else None
    return Channel((operation.wire,), branches, bit, operation.controls, origins=operation.origins)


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
    pairs: dict[tuple[Scalar, int], list[tuple[NDArray[Any], NDArray[Any]]]] = defaultdict(list)
    for weight, summands, outcome in channel.branches:
        for (first, (left, rows)), (second, (right, columns)) in product(enumerate(summands), repeat=2):
            both = apply("multiply", *((left, right) if first < second else (right, left)))
            key = apply("multiply", weight, both), 0 if channel.bit is None else outcome
            pairs[key].append((rows.array, columns.array.conj()))
    levels = len(channel.branches[0].summands[0].matrix.array)
    if bit_levels > MOST_RECORDED_LEVELS:
        raise InvalidValueError(
            f"measure: a density matrix can record the outcomes of at most {MOST_RECORDED_LEVELS} levels, "
            f"not {levels}; use method='statevector' or 'trajectories'"
        )

    def terms() -> Iterable[tuple[Scalar, NDArray[Any]]]:
        for (weight, outcome), matrices in pairs.items():
            record = np.zeros((bit_levels, bit_levels))
            record[outcome] = 1
            stacked = np.array(matrices)
            summed = np.tensordot(stacked[:, 0], stacked[:, 1], axes=(0, 0))
            yield weight, np.kron(summed.transpose(0, 2, 1, 3).reshape(levels**2, -1), record)

    return gathered(terms())
