"""Evaluate terms on NumPy arrays, with reuse of the forward states and NaN in rows that are not finite."""

import math
from typing import Any

import numpy as np

from qcompile._support.arrays import Array, OnDevice, all_finite
from qcompile._support.errors import InvalidValueError, NotFiniteError
from qcompile.interop.autodiff import BroadcastingProgram, Pullback, unbroadcast
from qcompile.interop.terms import Term


class Evaluator:
    """Keeps the pullback of the latest plain call that announced a gradient, until the next derivative.

    The pullback is looked up by the values, so the outputs never depend on the order of the calls.
    """

    def __init__(self, model: BroadcastingProgram, *, always_nan: bool) -> None:
        """A row gives NaN if a tangent or a cotangent is not finite, as loss scaling expects.

        With `always_nan`, it does so too if a value, an angle or a gradient is not finite.
        """
        self.model = model
        self._always_nan = always_nan
        self._latest: tuple[object, Pullback] | None = None

    def __call__(self, term: Term) -> list[Array]:
        try:
            return self._with_reuse(term)
        except InvalidValueError as error:
            if self._always_nan:
                gives_nan = isinstance(error, NotFiniteError) or not _is_finite(term)
            else:
                gives_nan = not _is_finite(term._replace(values={}))
            if not gives_nan:
                raise
        return _with_nan_rows(self.model, term)

    def _with_reuse(self, term: Term) -> list[Array]:
        if not term.is_plain_call:
            pullback = self._take_pullback(term)
            if pullback is None:
                return _evaluate(self.model, term)
            gradients = pullback(_cotangent_list(self.model, term))
            return [gradients[name] for name in term.wrt]
        if not term.wrt:
            return self.model.forward(term.values)
        self._latest = None  # this frees the old states before the new ones are allocated
        results, pullback = self.model.linearize(term.values, term.wrt)
        self._latest = _key(term), pullback
        return results

    def _take_pullback(self, term: Term) -> Pullback | None:
        latest, self._latest = self._latest, None
        if latest is None or term.tangents:
            return None
        key, pullback = latest
        return pullback if key == _key(term) else None


def _key(term: Term) -> object:
    """It is the same for a plain call and a gradient if the call's pullback gives that gradient."""
    return set(term.wrt), [
        (name, each.dtype, each.shape, _Entries(each) if isinstance(each, OnDevice) else each.tobytes())
        for name, each in term.values.items()
    ]


class _Entries:
    """A copy of an array on a GPU, which is compared there."""

    def __init__(self, array: Any) -> None:
        self._array = array.copy()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Entries) and np.array_equal(self._array, other._array)


def _is_finite(term: Term) -> bool:
    return all(map(all_finite, term.arrays()))


def _cotangent_list(model: BroadcastingProgram, term: Term) -> list[Array | None]:
    return [term.cotangents.get(number) for number in range(len(model.outputs))]


def _evaluate(model: BroadcastingProgram, term: Term) -> list[Array]:
    if not term.cotangents:
        return model.derivative(term.values, term.tangents)
    gradients = model.derivative_vjp(term.values, term.tangents, term.wrt, _cotangent_list(model, term))
    return [gradients[name] for name in term.wrt]


def _with_nan_rows(model: BroadcastingProgram, term: Term) -> list[Array]:
    """Evaluate the rows that are finite. A gradient by a value that all rows share is their sum, so NaN."""
    batch = model.batch_shape(term.values)
    count = math.prod(batch)
    shapes = model.shapes | {number: output.shape for number, output in enumerate(model.outputs)}
    flat = term._replace(values=model.bound | term.values).mapped(
        lambda key, array: np.broadcast_to(array, batch + shapes[key]).reshape(count, *shapes[key])
    )
    is_finite = np.ones(count, bool)
    for array in flat.arrays():
        is_finite &= np.isfinite(array).all(axis=tuple(range(1, array.ndim)))

    outputs = []
    for key in term.output_keys(model):
        is_complex = key in model.complex_names if term.cotangents else model.outputs[key].is_complex
        outputs.append(np.full((count, *shapes[key]), complex(np.nan, np.nan) if is_complex else np.nan))
    _fill_rows(model, flat, np.flatnonzero(is_finite), outputs)
    if not term.cotangents:
        return [array.reshape(batch + array.shape[1:]) for array in outputs]
    return [
        unbroadcast(rows, batch, model.batch_axes(name, term.values[name]), shapes[name])
        for name, rows in zip(term.wrt, outputs, strict=True)
    ]


def _fill_rows(model: BroadcastingProgram, flat: Term, rows: Array, outputs: list[Array]) -> None:
    """An angle or a gradient may not be finite although its values are. Such rows are found by halving."""
    if not len(rows):
        return
    try:
        parts = _evaluate(model, flat.mapped(lambda _, array: array[rows]))
    except NotFiniteError:
        if len(rows) > 1:
            for half in np.array_split(rows, 2):
                _fill_rows(model, flat, half, outputs)
        return
    for output, part in zip(outputs, parts, strict=True):
        output[rows] = part
