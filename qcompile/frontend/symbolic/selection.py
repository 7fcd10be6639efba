"""Expressions that use loop counters to pick a constant, an entry of a parameter, or another expression.

Native code does not check the indices that are made here. They are safe because each array has one axis for
each counter, exactly as long as that counter's loop.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qcompile.ir.expression import Expression, Scalar, add, apply, entry, is_trained, lookup, postorder, scale

Counters: TypeAlias = tuple[Expression, ...]


class Varying(NamedTuple):
    """An int64 array with a position for each value of some counters. It is held as bytes, to be hashable."""

    counters: Counters
    shape: tuple[int, ...]
    data: bytes


Position: TypeAlias = int | Varying


def position_of(positions: NDArray[Any], counters: Counters) -> Position:
    positions, counters = _without_constant_axes(positions, counters)
    if not counters:
        return int(positions)
    return Varying(counters, positions.shape, positions.astype(np.int64).tobytes())


def position_array(position: Position) -> tuple[NDArray[np.int64], Counters]:
    """The inverse of `position_of`."""
    if isinstance(position, int):
        return np.array(position, np.int64), ()
    return np.frombuffer(position.data, np.int64).reshape(position.shape), position.counters


def strided(strides: Sequence[int], counters: Sequence[Expression]) -> Scalar:
    """The sum of each counter times its stride."""
    total: Scalar = 0.0
    for stride, counter in zip(strides, counters, strict=False):
        total = add(total, scale(float(stride), counter))
    return total


def row_major_strides(shape: tuple[int, ...]) -> list[int]:
    return [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]


def pick_constant(values: NDArray[Any], counters: Counters) -> Scalar:
    values, counters = _without_constant_axes(values, counters)
    table = tuple(values.astype(np.float64).ravel().tolist())
    return lookup(table, strided(row_major_strides(values.shape), counters))


def pick_entry(name: str, positions: NDArray[Any], counters: Counters, shift: Scalar) -> Scalar:
    """Pick an entry of a parameter. Evenly spaced positions need no table."""
    first = int(positions.flat[0])
    steps = [np.diff(positions, axis=axis) for axis in range(positions.ndim)]
    if all(step.size and (step == step.flat[0]).all() for step in steps):
        return entry(name, first, add(shift, strided([step.flat[0] for step in steps], counters)))
    return entry(name, 0, add(shift, pick_constant(positions, counters)))


def pick_expression(items: Sequence[Scalar], positions: NDArray[Any], counters: Counters) -> Scalar:
    """Pick one of several expressions.

    Expressions have the same *form* if they differ only in their constants and in which entries of the
    parameters they read, as `2 * w[0]` and `3 * w[5]` do. Each form becomes one expression that looks those
    numbers up in tables. The result is the sum over the forms, each times a mask that is 1 where it applies.
    """
    forms: dict[Hashable, dict[int, list[float]]] = {}
    for position in np.unique(positions).tolist():
        form, blanks = _form(items[position])
        forms.setdefault(form, {})[position] = blanks
    total: Scalar = 0.0
    for members in forms.values():
        own = np.array(list(members))
        # An iteration that needs another form still evaluates this one. It is given the numbers of some
        # member, so that the value is finite, and the mask then discards the value.
        rows = np.searchsorted(own, positions).clip(max=len(own) - 1)
        columns = [column[rows] for column in np.array(list(members.values())).T]
        mask = pick_constant(own[rows] == positions, counters)
        total = add(total, apply("multiply", mask, _filled(items[own[0]], columns, counters)))
    return total


def _form(root: Scalar) -> tuple[Hashable, list[float]]:
    """Return an expression's form, in which constants and offsets are blank, and the numbers left out."""
    numbers: dict[Scalar, int] = {}
    blanks: list[float] = []

    def describe(value: Scalar) -> Hashable:
        if isinstance(value, Expression):
            return numbers.get(value, value)
        blanks.append(value)
        return None

    form: list[Hashable] = []
    for node in filter(is_trained, postorder([root])):
        if node.operator == "entry":
            form.append((node.operator, node.payload[0], node.operands[0]))
            blanks.append(node.payload[1])
        else:
            form.append((node.operator, *map(describe, node.operands)))
        numbers[node] = len(numbers)
    return (*form, describe(root)), blanks


def _filled(root: Scalar, columns: list[NDArray[Any]], counters: Counters) -> Scalar:
    """Return an expression of the form of `root`, in which each blank is looked up in its column."""
    blanks = iter(columns)
    done: dict[Scalar, Scalar] = {}

    def fill(value: Scalar) -> Scalar:
        if isinstance(value, Expression):
            return done.get(value, value)
        return pick_constant(next(blanks), counters)

    for node in filter(is_trained, postorder([root])):
        if node.operator == "entry":
            done[node] = pick_entry(node.payload[0], next(blanks), counters, node.operands[0])
        else:
            done[node] = apply(node.operator, *map(fill, node.operands))
    return fill(root)


def _without_constant_axes(array: NDArray[Any], counters: Counters) -> tuple[NDArray[Any], Counters]:
    """Drop the axes along which an array does not change, and the counters of those axes."""
    for axis in reversed(range(array.ndim)):
        if (array == array.take([0], axis)).all():
            array, counters = np.asarray(array.take(0, axis)), counters[:axis] + counters[axis + 1 :]
    return array, counters
