"""A program as PyTorch and JAX need it: NumPy arrays by name, with batch axes that broadcast."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from qcompile._support.arrays import Array, Shape, all_finite
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.programs.program import Program

Arrays: TypeAlias = Mapping[str, Array]
Cotangents: TypeAlias = Sequence[Array | None]
Pullback: TypeAlias = Callable[[Cotangents], dict[str, Array]]


class Differentiable:
    """The initial state is one more value here. Results and cotangents have an item for each output.

    A gradient is that of Re Σ conj(cotangent)·result, and has its value's shape.
    """

    def __init__(self, user: str, program: object) -> None:
        if not isinstance(program, Program):
            raise InvalidTypeError(f"{user}: expected a Program from qx.compile, got {show(program)}")
        engine = program._engine
        program._require_exact(user, engine.results)
        if engine.draws:
            raise InvalidValueError(
                f"{user}: trajectories are drawn at random and have no gradient; compile with "
                "method='density'"
            )
        self.user, self.program, self.results = user, program, engine.results
        self.shapes = dict(engine.module.parameters) | {INITIAL_STATE: (engine.amplitudes,)}
        # A bound value may be a batch, so it has to broadcast with the others.
        self._bound, self._unbound = program._signature.bound, type(program)(engine, program._source, {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Differentiable, (self.user, self.program)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # nothing in it changes, and a copy would lose the machine code

    def named(self, values: Any, initial_state: Any) -> dict[str, Any]:
        """The arguments of a call by name. They may be arrays of any framework."""
        names = self.program.parameters
        if values is None:
            values = {}
        elif not isinstance(values, Mapping):
            if len(names) != 1:
                raise InvalidTypeError(
                    f"{self.user}: values must be a dict by name, since the parameters are "
                    f"{show(list(names))}"
                )
            values = dict.fromkeys(names, values)
        self.program._signature.check_names(self.user, values)
        for name in names:
            if name not in values:
                raise InvalidValueError(f"{self.user}: parameter {name!r} has no value")
        start = {} if initial_state is None else {INITIAL_STATE: initial_state}
        return {name: values[name] for name in names} | start

    def packed(self, results: Sequence[Any]) -> Any:
        """The results in the form of the program's output."""
        return tuple(results) if self.program._is_tuple else results[0]

    def leading(self, name: str, value: Any) -> Shape:
        """The batch axes of one value."""
        shape, given = self.shapes[name], tuple(value.shape)
        count = len(given) - len(shape)
        if count < 0 or given[count:] != shape:
            raise InvalidValueError(
                f"{self.user}: {name!r} has shape {shape}, got a value of shape {given}; batch axes go in "
                "front"
            )
        return given[:count]

    def batch_shape(self, values: Mapping[str, Any]) -> Shape:
        axes = {name: self.leading(name, value) for name, value in {**self._bound, **values}.items()}
        try:
            return np.broadcast_shapes(*axes.values())
        except ValueError:
            listed = ", ".join(f"{name!r} has {shape}" for name, shape in axes.items() if shape)
            raise InvalidValueError(f"{self.user}: the batch axes do not broadcast: {listed}") from None

    def forward(self, values: Arrays) -> list[Array]:
        batch = self.batch_shape(values)
        return self._results(self._unbound(**self._arguments(values, batch)), batch)

    def linearize(self, values: Arrays, wrt: Sequence[str]) -> tuple[list[Array], Pullback]:
        batch = self.batch_shape(values)
        results, pullback = self._unbound.linearize(**self._arguments(values, batch), wrt=wrt)
        return self._results(results, batch), self._reshaping(pullback, values, wrt, batch)

    def vjp(self, values: Arrays, wrt: Sequence[str], cotangents: Cotangents) -> dict[str, Array]:
        batch = self.batch_shape(values)
        arguments = self._arguments(values, batch)
        return self._reshaping(
            lambda rows: self._unbound.vjp(cotangent=rows, wrt=wrt, **arguments), values, wrt, batch
        )(cotangents)

    def _arguments(self, values: Arrays, batch: Shape) -> dict[str, Any]:
        """Keyword arguments for the program. A value with a single row is shared, and not repeated."""
        rows = {
            name: value.reshape(self.shapes[name])
            if math.prod(self.leading(name, value)) == 1
            else _rows(value, batch, self.shapes[name])
            for name, value in {**self._bound, **values}.items()
        }
        return {"initial_state": rows.pop(INITIAL_STATE, None), "values": rows}

    def _results(self, returned: Any, batch: Shape) -> list[Array]:
        arrays = returned if self.program._is_tuple else [returned]
        return [
            np.reshape(array, batch + result.shape)
            for array, result in zip(arrays, self.results, strict=True)
        ]

    def _reshaping(
        self, pullback: Callable[[Any], Arrays], values: Arrays, wrt: Sequence[str], batch: Shape
    ) -> Pullback:
        """The program's pullback, from cotangents with the batch's axes to gradients with the values'."""
        axes = {name: self.leading(name, values[name]) for name in wrt}
        start = values[INITIAL_STATE].copy() if INITIAL_STATE in wrt else None

        def reshaped(cotangents: Cotangents) -> dict[str, Array]:
            if not all(each is None or all_finite(each) for each in cotangents):
                # Loss scaling counts on an overflow to reach the gradients, and skips that step.
                return {name: np.full(axes[name] + self.shapes[name], np.nan) for name in axes}
            rows = [
                None if each is None else _rows(each, batch, result.shape)
                for each, result in zip(cotangents, self.results, strict=True)
            ]
            found = pullback(self.packed(rows))
            gradients = {name: _summed(found[name], batch, axes[name], self.shapes[name]) for name in axes}
            if start is not None:
                gradients[INITIAL_STATE] = _through_normalization(gradients[INITIAL_STATE], start)
            return gradients

        return reshaped


def _through_normalization(gradient: Array, start: Array) -> Array:
    """The program divides a start by its norm, so a change along the start itself has no effect."""
    norms = np.linalg.norm(start, axis=-1, keepdims=True)
    unit = start / norms
    across: Array = (gradient - unit * np.vecdot(unit, gradient).real[..., None]) / norms
    return across if start.dtype.kind == "c" else across.real


def _rows(array: Array, batch: Shape, shape: Shape) -> Array:
    """The array broadcast to the batch, with one axis of rows, or with none if there is a single row."""
    count = math.prod(batch)
    full = array if array.shape == batch + shape else np.broadcast_to(array, batch + shape)
    return full.reshape(shape if count == 1 else (count, *shape))


def _summed(gradient: Array, batch: Shape, axes: Shape, shape: Shape) -> Array:
    """A gradient, summed over the batch axes along which its value, with these `axes`, was repeated."""
    if math.prod(axes) not in (1, math.prod(batch)):
        padded = (1,) * (len(batch) - len(axes)) + axes
        repeated = tuple(axis for axis, length in enumerate(padded) if length == 1)
        gradient = gradient.reshape(batch + shape).sum(axis=repeated)
    return np.reshape(gradient, axes + shape)
