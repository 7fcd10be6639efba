"""Check the values of a call against a program's parameters, and give gradients back in their form."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile.errors import InvalidTypeError, InvalidValueError
from qcompile.runtime.inputs import Inputs
from qcompile.validation import show

Array = NDArray[np.float64]
Shape = tuple[int, ...]


def real_array(role: str, value: Any) -> Array:
    """A float64 array of finite real numbers. It may share memory with the value."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and all(isinstance(item, int | float) for item in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InvalidTypeError(
            f"{role} must be an array of real numbers, got {show(value)} ({error})"
        ) from None
    if array.dtype.kind not in "fiub" or np.ma.is_masked(value):
        found = "complex numbers" if array.dtype.kind == "c" else show(value)
        raise InvalidTypeError(f"{role} must be an array of real numbers, got {found}")
    array = array.astype(np.float64, copy=False)
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InvalidValueError(
            f"{role} must be finite, got {array[tuple(index)]}" + f" at {index}" * bool(index)
        )
    return array


class Signature:
    """A program's parameters."""

    def __init__(self, parameters: tuple[tuple[str, Shape], ...]) -> None:
        self.shapes = dict(parameters)
        starts = [0, *accumulate(math.prod(shape) for shape in self.shapes.values())]
        self._positions = np.array([(start, 0) for start in starts[:-1]], np.int64)

    def _describe(self) -> str:
        listed = ", ".join(f"{name!r} of shape {shape}" for name, shape in list(self.shapes.items())[:20])
        return (
            f"the parameters are {listed}{', ...' * (len(self.shapes) > 20)}"
            if listed
            else "there are no parameters"
        )

    def check_names(self, user: str, names: Any) -> None:
        for name in names:
            if not isinstance(name, str) or name not in self.shapes:
                raise InvalidValueError(f"{user}: unknown parameter {show(name)}; {self._describe()}")

    def named(self, values: Any) -> Mapping[str, Any]:
        """The values by name, with none missing and none unknown."""
        if values is None:
            values = {}
        elif not isinstance(values, Mapping):
            if len(self.shapes) != 1:
                raise InvalidTypeError(
                    f"values must be a dict by name, got {show(values)}; {self._describe()}"
                )
            return {next(iter(self.shapes)): values}
        if values.keys() != self.shapes.keys():
            self.check_names("values", values)
            missing = next(name for name in self.shapes if name not in values)
            raise InvalidValueError(f"values: parameter {missing!r} has no value; {self._describe()}")
        return values  # type: ignore[no-any-return]

    def inputs(self, values: Any) -> Inputs:
        named, arrays = self.named(values), [np.empty(0)]
        for name, shape in self.shapes.items():
            array = real_array(f"parameter {name!r}", named[name])
            if array.shape != shape:
                raise InvalidValueError(
                    f"parameter {name!r} has shape {shape}, got a value of shape {array.shape}"
                )
            arrays.append(array.ravel())
        return Inputs(np.concatenate(arrays), self._positions, 1)

    def split(self, flat: Array, inputs: Inputs) -> dict[str, Array]:
        """An array laid out like the inputs' values, by name."""
        return {
            name: flat[start : start + math.prod(shape)].reshape(shape)
            for (name, shape), (start, _) in zip(self.shapes.items(), inputs.positions.tolist(), strict=True)
        }
