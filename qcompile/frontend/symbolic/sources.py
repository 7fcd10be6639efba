"""Where the entries of a symbolic array come from, and how an entry becomes an IR expression.

A `Formula` or a `Row` derives its entries from other sources. Its `inputs` lists the entries that one of its
own needs, `combine` builds the expression from theirs, and `known` keeps the expressions that were built.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidValueError, MemoryLimitError
from qcompile.frontend.symbolic.selection import (
    Position,
    pick_constant,
    pick_entry,
    pick_expression,
    position_array,
    position_of,
    strided,
)
from qcompile.ir.expression import Expression, Scalar, add, apply, entry

MAX_ENTRIES = 100_000_000

Positions: TypeAlias = NDArray[np.int32]


class Parameter(NamedTuple):
    """The entries of a parameter. Position p stands for the entry `name.flat[p + shift]`."""

    name: str
    in_order: Positions
    """The positions 0, 1, 2, .... The strides of a view of this array are distances between entries."""
    shift: Scalar = 0.0


class Formula:
    """An operator on arrays of one shape. "dot" sums their products along a last axis of length `width`."""

    __slots__ = ("known", "operands", "operator", "width")

    def __init__(self, operator: str, operands: list[tuple[Source, Positions]], width: int = 1) -> None:
        self.operator, self.operands, self.width = operator, operands, width
        self.known: dict[Position, Scalar] = {}

    def inputs(self, position: Position) -> list[tuple[Source, Position]]:
        if isinstance(position, int):
            span = slice(position * self.width, (position + 1) * self.width)
            return [(source, at) for source, own in self.operands for at in own.flat[span].tolist()]
        positions, counters = position_array(position)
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
    """The row of an array that a loop's counter selects."""

    __slots__ = ("counter", "known", "positions", "source")

    def __init__(self, source: Source, positions: Positions, counter: Expression) -> None:
        self.source, self.positions, self.counter = source, positions, counter
        self.known: dict[Position, Scalar] = {}

    def inputs(self, position: Position) -> list[tuple[Source, Position]]:
        if not len(self.positions):
            return []
        inner, counters = position_array(position)
        size = len(self.positions) * inner.size
        if size > MAX_ENTRIES:
            raise MemoryLimitError(
                f"scan: an entry of this row needs a table of {size:,} positions, over the limit of "
                f"{MAX_ENTRIES:,}; scan fewer rows, or slices of a parameter"
            )
        index: tuple[Any, ...] = (slice(None), *np.unravel_index(inner, self.positions.shape[1:]))
        return [(self.source, position_of(self.positions[index], (self.counter, *counters)))]

    def combine(self, inputs: list[Scalar]) -> Scalar:
        # A loop over no rows is dropped, so its body may be given any value. A constant could fold to an
        # error such as a division by zero, which the counter cannot.
        return inputs[0] if inputs else self.counter


Source: TypeAlias = Scalar | Parameter | list[Scalar] | NDArray[np.float64] | Formula | Row
"""One value for every position, a parameter, a table of values, or entries derived from other sources."""

_DERIVED = (Formula, Row)


def shifted_row(source: Source, positions: Positions, counter: Expression) -> Parameter | None:
    """For a slice of a parameter, return the source in which its first row stands for the counter's row.

    Such a row needs no table of positions. Any other array gives None.
    """
    if not (isinstance(source, Parameter) and positions.base is source.in_order and positions.size):
        return None
    stride = positions.strides[0] // positions.itemsize if len(positions) > 1 else 0
    return source._replace(shift=add(source.shift, strided([stride], [counter])))


def expression_at(source: Source, position: Position) -> Scalar:
    """Return the IR expression for the entry of a source at a position."""
    if isinstance(source, Parameter) and isinstance(position, int):  # the most common case
        return entry(source.name, position, source.shift)
    if not isinstance(source, _DERIVED):
        return _stored_at(source, position)
    stack = [(source, position)]  # formulas can nest deeper than Python can recurse
    while stack:
        derived, at = stack.pop()
        if at in derived.known:
            continue
        inputs = derived.inputs(at)
        missing = [
            (operand, index)
            for operand, index in inputs
            if isinstance(operand, _DERIVED) and index not in operand.known
        ]
        if missing:
            stack += [(derived, at), *missing]
        else:
            derived.known[at] = derived.combine([expression_at(*item) for item in inputs])
    return source.known[position]


def _stored_at(source: Scalar | Parameter | list[Scalar] | NDArray[np.float64], at: Position) -> Scalar:
    if isinstance(source, Parameter):
        return pick_entry(source.name, *position_array(at), source.shift)
    if isinstance(source, list):
        return source[at] if isinstance(at, int) else pick_expression(source, *position_array(at))
    if isinstance(source, np.ndarray):
        if isinstance(at, int):
            return float(source[at])
        positions, counters = position_array(at)
        return pick_constant(source[positions], counters)
    return source


def checked_apply(operator: str, *operands: Scalar) -> Scalar:
    if operator == "power" and operands[1] == 2 and _is_magnitude(operands[0]):
        return operands[0].operands[0]  # abs(z) has no derivative at 0, but its square has one
    return _finite(apply(operator, *operands))


def _is_magnitude(value: Scalar) -> TypeGuard[Expression]:
    """Whether this is the square root of a square, or of a sum of two, as `abs` writes it."""
    if not isinstance(value, Expression) or value.operator != "sqrt":
        return False
    (radicand,) = value.operands
    if isinstance(radicand, Expression) and radicand.operator == "add":
        return all(map(_is_square, radicand.operands))
    return _is_square(radicand)


def _is_square(value: Scalar) -> bool:
    if not isinstance(value, Expression):
        return value >= 0
    return value.operator == "multiply" and value.operands[0] is value.operands[1]


def _finite(value: Scalar) -> Scalar:
    """Refuse a node whose constants overflowed as they were folded."""
    for part in value.operands if isinstance(value, Expression) else (value,):
        if isinstance(part, float) and not math.isfinite(part):
            raise InvalidValueError(f"a constant in a parameter expression must be finite, got {part}")
    return value
