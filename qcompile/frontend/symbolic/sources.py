"""Where the entries of a symbolic array come from, and how one becomes an IR expression, or is *closed*."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidValueError, MemoryLimitError
from qcompile.frontend.symbolic.selection import (
    Position,
    pick_constant,
    pick_entry,
    pick_expression,
    position_of,
    spread,
    strided,
)
from qcompile.ir.expression import Expression, Scalar, add, apply, entry

MAX_ENTRIES = 100_000_000

Positions: TypeAlias = NDArray[np.int32]


class Parameter(NamedTuple):
    """A parameter's entries, each `shift` past its position."""

    name: str
    in_order: Positions
    """0, 1, 2, ...: in a view of this array, the strides are distances between entries."""
    shift: Scalar = 0.0


class Formula:
    """An operator on arrays of one shape, or "dot": the sum of products along their last axis, of `width`."""

    __slots__ = ("closed", "operands", "operator", "width")

    def __init__(self, operator: str, operands: list[tuple[Source, Positions]], width: int) -> None:
        self.operator, self.operands, self.width = operator, operands, width
        self.closed: dict[Position, Scalar] = {}

    def inputs(self, position: Position) -> list[tuple[Source, Position]]:
        if isinstance(position, int):
            span = slice(position * self.width, (position + 1) * self.width)
            return [(source, at) for source, own in self.operands for at in own.flat[span].tolist()]
        positions, counters = spread(position)
        return [
            (source, position_of(own.flat[positions * self.width + term], counters))
            for source, own in self.operands
            for term in range(self.width)
        ]

    def combine(self, inputs: list[Scalar]) -> Scalar:
        if self.operator != "dot":
            return checked_apply(self.operator, *inputs)
        pairs = zip(inputs[: self.width], inputs[self.width :], strict=True)
        return _finite(reduce(add, [checked_apply("multiply", *pair) for pair in pairs] or [0.0]))


class Row:
    """The row of an array that a loop's counter is at."""

    __slots__ = ("closed", "counter", "positions", "source")

    def __init__(self, source: Source, positions: Positions, counter: Expression) -> None:
        self.source, self.positions, self.counter = source, positions, counter
        self.closed: dict[Position, Scalar] = {}

    def inputs(self, position: Position) -> list[tuple[Source, Position]]:
        if not len(self.positions):
            return []
        inner, counters = spread(position)
        if (size := len(self.positions) * inner.size) > MAX_ENTRIES:
            raise MemoryLimitError(
                f"scan: an entry of this row needs a table of {size:,} positions, over the limit of "
                f"{MAX_ENTRIES:,}; scan fewer rows, or slices of a parameter"
            )
        index: tuple[Any, ...] = (slice(None), *np.unravel_index(inner, self.positions.shape[1:]))
        return [(self.source, position_of(self.positions[index], (self.counter, *counters)))]

    def combine(self, inputs: list[Scalar]) -> Scalar:
        # A loop over no rows is dropped, so any value that cannot be folded serves for its body.
        return inputs[0] if inputs else self.counter


Source: TypeAlias = Scalar | Parameter | list[Scalar] | NDArray[np.float64] | Formula | Row
"""One value for every position, a parameter, a table of values, or entries derived from other sources."""

_DERIVED = (Formula, Row)


def shifted_row(source: Source, positions: Positions, counter: Expression) -> Parameter | None:
    """For a strided view of a parameter, the source that moves its first row to the counter's row."""
    if not (isinstance(source, Parameter) and positions.base is source.in_order and positions.size):
        return None
    stride = positions.strides[0] // positions.itemsize if len(positions) > 1 else 0
    return source._replace(shift=add(source.shift, strided([stride], [counter])))


def close(source: Source, position: Position) -> Scalar:
    if not isinstance(source, _DERIVED):
        return _close_stored(source, position)
    stack = [(source, position)]  # formulas can nest deeper than Python recurses
    while stack:
        derived, at = stack.pop()
        if at not in derived.closed:
            inputs = derived.inputs(at)
            if missing := [(x, i) for x, i in inputs if isinstance(x, _DERIVED) and i not in x.closed]:
                stack += [(derived, at), *missing]
            else:
                derived.closed[at] = derived.combine([close(*item) for item in inputs])
    return source.closed[position]


def _close_stored(source: Scalar | Parameter | list[Scalar] | NDArray[np.float64], at: Position) -> Scalar:
    if isinstance(source, Parameter):
        if isinstance(at, int):
            return entry(source.name, at, source.shift)
        return pick_entry(source.name, *spread(at), source.shift)
    if isinstance(source, list):
        return source[at] if isinstance(at, int) else pick_expression(source, *spread(at))
    if isinstance(source, np.ndarray):
        return float(source[at]) if isinstance(at, int) else pick_constant(source[spread(at)[0]], at.counters)
    return source


def checked_apply(operator: str, *operands: Scalar) -> Scalar:
    return _finite(apply(operator, *operands))


def _finite(value: Scalar) -> Scalar:
    """Refuse a node whose constants overflowed as they were folded."""
    for part in value.operands if isinstance(value, Expression) else (value,):
        if isinstance(part, float) and not math.isfinite(part):
            raise InvalidValueError(f"a constant in a parameter expression must be finite, got {part}")
    return value
