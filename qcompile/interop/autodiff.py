"""A program in the form that PyTorch and JAX need: NumPy arrays by name, with batch axes that broadcast."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from qcompile._support.arrays import Array, OnDevice, Shape
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.programs.program import Program
from qcompile.programs.signature import keyed_by_name

Arrays: TypeAlias = Mapping[str, Array]
Tangents: TypeAlias = Sequence[Arrays]
Cotangents: TypeAlias = Sequence[Array | None]
Pullback: TypeAlias = Callable[[Cotangents], dict[str, Array]]


class BroadcastingProgram:
    """Flattens any number of batch axes to the single axis that a Program takes, and then restores them.

    The initial state is one more named value here. Results and cotangents are lists with an item for each
    output. A gradient is that of Re Σ conj(cotangent)·result, and has the shape of its value.
    If a value is on the GPU, so are the results.
    Derivatives treat the initial state as a vector that is not normalised.
    """

    def __init__(self, user: str, program: object) -> None:
        """`user` is the name that error messages start with."""
        if not isinstance(program, Program):
            raise InvalidTypeError(f"{user}: expected a Program from qx.compile, got {show(program)}")
        self.user = user
        self.program = program
        engine = program._engine
        program._require_exact(user, engine.results)
        if engine.draws:
            raise InvalidValueError(
                f"{user}: trajectories are drawn at random and have no gradient; compile with "
                "method='density'"
            )
        self.outputs = engine.results
        """Only each output's `shape` and `is_complex` are used."""
        self.check_names = program._signature.check_names
        self._is_tuple = program._is_tuple
        # A bound value may be a batch, so it is passed with each call and broadcasts with the other values.
        self.bound = dict(program._signature.bound)
        self._unbound_program = type(program)(engine, program._source, {})
        self._unbound_program._gives_floats = False
        self.backend = program._data.backend
        """It is None unless the program runs on a GPU."""
        self.shapes = self._unbound_program.parameters | {INITIAL_STATE: (engine.amplitudes,)}
        dtypes = program._signature.dtypes
        self.complex_names = {INITIAL_STATE, *(name for name in dtypes if dtypes[name] is complex)}
        self.check_differentiable = program._signature.check_differentiable
        self.dtype = engine.options.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return BroadcastingProgram, (self.user, self.program)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and a copy would lose the machine code

    def by_name(self, values: Any, initial_state: Any) -> dict[str, Any]:
        """The arguments of a call, by name. They may be arrays of any framework."""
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
        values = keyed_by_name(self.user, values)
        self.check_names(self.user, values)
        for name in names:
            if name not in values:
                raise InvalidValueError(f"{self.user}: parameter {name!r} has no value")
        start = {} if initial_state is None else {INITIAL_STATE: initial_state}
        return {name: values[name] for name in names} | start

    def like_output(self, items: Sequence[Any]) -> Any:
        """A tuple of the items if the program's output is a tuple, and otherwise the only item."""
        return tuple(items) if self._is_tuple else items[0]

    def batch_axes(self, name: str, value: Any) -> Shape:
        """The lengths of one value's batch axes."""
        shape, given = self.shapes[name], tuple(value.shape)
        count = len(given) - len(shape)
        if count < 0 or given[count:] != shape:
            raise InvalidValueError(
                f"{self.user}: {name!r} has shape {shape}, got a value of shape {given}; batch axes go in "
                "front"
            )
        return given[:count]

    def batch_shape(self, values: Mapping[str, Any]) -> Shape:
        """The shape to which the batch axes of all the values broadcast."""
        axes = {name: self.batch_axes(name, value) for name, value in {**self.bound, **values}.items()}
        distinct = set(axes.values()) - {()}
        if len(distinct) < 2:  # NumPy's function shows in the time of a small call
            return distinct.pop() if distinct else ()
        try:
            return np.broadcast_shapes(*distinct)
        except ValueError:
            listed = ", ".join(f"{name!r} has {shape}" for name, shape in axes.items() if shape)
            raise InvalidValueError(f"{self.user}: the batch axes do not broadcast: {listed}") from None

    def forward(self, values: Arrays) -> list[Array]:
        batch = self.batch_shape(values)
        return self._unflatten(self._unbound_program(**self._arguments(values, batch)), batch)

    def linearize(self, values: Arrays, wrt: Sequence[str]) -> tuple[list[Array], Pullback]:
        batch = self.batch_shape(values)
        results, pullback = self._unbound_program.linearize(**self._arguments(values, batch), wrt=wrt)
        return self._unflatten(results, batch), self._wrap_pullback(pullback, values, wrt, batch)

    def derivative(self, values: Arrays, tangents: Tangents) -> list[Array]:
        """The mixed derivative of the results along each of the tangents; with none, the results.

        A tangent is a dict by name, in which a name that is left out is zero. Its batch axes broadcast with
        those of the values.
        """
        if not tangents:
            return self.forward(values)
        batch = self._common_batch(values, tangents)
        results = self._unbound_program._derivative(
            tangents=[self._rows(tangent, batch) for tangent in tangents], **self._arguments(values, batch)
        )
        return self._unflatten(results, batch)

    def derivative_vjp(
        self, values: Arrays, tangents: Tangents, wrt: Sequence[str], cotangents: Cotangents
    ) -> dict[str, Array]:
        """The gradient of Re Σ conj(cotangent)·derivative by the values named in `wrt`."""
        batch = self._common_batch(values, tangents)
        arguments = self._arguments(values, batch)
        rows = [self._rows(tangent, batch) for tangent in tangents]

        def pullback(cotangent: Any) -> Any:
            if not tangents:
                return self._unbound_program.vjp(cotangent=cotangent, wrt=wrt, **arguments)
            return self._unbound_program._derivative_vjp(
                tangents=rows, cotangent=cotangent, wrt=wrt, **arguments
            )

        return self._wrap_pullback(pullback, values, wrt, batch)(cotangents)

    def _common_batch(self, values: Arrays, tangents: Tangents) -> Shape:
        axes = [self.batch_axes(name, array) for tangent in tangents for name, array in tangent.items()]
        return np.broadcast_shapes(self.batch_shape(values), *axes)

    def _rows(self, named: Arrays, batch: Shape) -> dict[str, Array]:
        """The arrays with one batch axis. An array with a single row is shared, and not repeated."""
        arrays = {}
        for name, array in named.items():
            if math.prod(self.batch_axes(name, array)) == 1:
                arrays[name] = array.reshape(self.shapes[name])
            else:
                arrays[name] = _flatten(array, batch, self.shapes[name])
        return arrays

    def _arguments(self, values: Arrays, batch: Shape) -> dict[str, Any]:
        """The keyword arguments for the program."""
        arrays = self._rows({**self.bound, **values}, batch)
        on_device = self.backend is not None and any(isinstance(each, OnDevice) for each in values.values())
        return {"initial_state": arrays.pop(INITIAL_STATE, None), "values": arrays, "on_device": on_device}

    def _unflatten(self, results: Any, batch: Shape) -> list[Array]:
        pairs = zip(results if self._is_tuple else [results], self.outputs, strict=True)
        return [result.reshape(batch + output.shape) for result, output in pairs]

    def _wrap_pullback(
        self, pullback: Callable[[Any], Arrays], values: Arrays, wrt: Sequence[str], batch: Shape
    ) -> Pullback:
        """Make the program's pullback take cotangents with the batch's axes, and give the values' shapes."""
        axes = {name: self.batch_axes(name, values[name]) for name in wrt}

        def wrapped(cotangents: Cotangents) -> dict[str, Array]:
            rows = [
                None if cotangent is None else _flatten(cotangent, batch, output.shape)
                for cotangent, output in zip(cotangents, self.outputs, strict=True)
            ]
            flat = pullback(self.like_output(rows))
            return {name: unbroadcast(flat[name], batch, axes[name], self.shapes[name]) for name in axes}

        return wrapped


def _flatten(array: Array, batch: Shape, shape: Shape) -> Array:
    """Broadcast the array to the batch, and make the batch one axis, or none if it has a single row."""
    count = math.prod(batch)
    full = array if array.shape == batch + shape else np.broadcast_to(array, batch + shape)
    return full.reshape(shape if count == 1 else (count, *shape))


def unbroadcast(gradient: Array, batch: Shape, value_axes: Shape, shape: Shape) -> Array:
    """Sum a gradient with a flat batch axis over the batch axes along which its value was repeated."""
    gradient = gradient[...]  # a NumPy scalar becomes an array
    if gradient.size != math.prod(value_axes + shape):  # the program sums that of a shared value itself
        padded = (1,) * (len(batch) - len(value_axes)) + value_axes
        repeated = tuple(axis for axis, length in enumerate(padded) if length == 1)
        gradient = gradient.reshape(batch + shape).sum(axis=repeated)[...]
    return gradient.reshape(value_axes + shape)
