"""The caller's parameters, an array or a dict of arrays, as the one vector that optimizers work on."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from qcompile._support.arrays import Array, Shape, finite_array, real_array, split
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show


class Layout:
    def __init__(self, params: Any, order: Iterable[str] = ()) -> None:
        """Names in `order` come first, so that the vector is in the order of a program's metric tensor."""
        self.is_named = isinstance(params, Mapping)
        if self.is_named:
            for name in params:
                if not isinstance(name, str):
                    raise InvalidTypeError(f"params: a name must be a string, got {show(name)}")
            names = dict.fromkeys([*(name for name in order if name in params), *sorted(params)])
            arrays = {name: finite_array(f"params[{name!r}]", params[name]) for name in names}
        else:
            arrays = {"": finite_array("params", params)}
        self.shapes: dict[str, Shape] = {name: array.shape for name, array in arrays.items()}
        self.start: Array = np.concatenate([np.empty(0), *(array.ravel() for array in arrays.values())])
        if not self.start.size:
            raise InvalidValueError("params is empty, so there is nothing to train")

    def params(self, vector: Array) -> Any:
        """A copy in the caller's form. Any axes before the last are kept, as a batch."""
        if self.is_named:
            return split(vector.copy(), self.shapes)
        return vector.reshape(vector.shape[:-1] + self.shapes[""]).copy()

    def vector(self, gradient: Any) -> Array:
        if not self.is_named:
            return _flat("the gradient", gradient, self.shapes[""])
        if not isinstance(gradient, Mapping) or gradient.keys() != self.shapes.keys():
            found = f"the keys {show(list(gradient))}" if isinstance(gradient, Mapping) else show(gradient)
            raise InvalidValueError(
                f"the gradient must be a dict with the keys of params, {show(list(self.shapes))}, got {found}"
            )
        return np.concatenate(
            [_flat(f"the gradient by {name!r}", gradient[name], shape) for name, shape in self.shapes.items()]
        )


def _flat(role: str, value: Any, shape: Shape) -> Array:
    array = real_array(role, value)
    if array.shape != shape:
        raise InvalidValueError(f"{role} must have the parameter's shape {shape}, got {array.shape}")
    return array.flatten()  # a copy, since an objective may fill the same array again
