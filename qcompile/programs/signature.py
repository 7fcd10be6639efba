"""A program's parameters: check the values of a call against them, and flatten values into one vector."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from qcompile._support.arrays import Array, Shape, finite_array, split
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.methods.arguments import Arguments

_NO_NAMES: frozenset[str] = frozenset()
_MOST_LISTED = 20
"""An error message lists at most this many parameters."""


class Layout:
    """The places of named arrays in one flat vector, where they follow each other in the order of `shapes`.

    With `is_bare`, there is only one array, and the caller passes and gets it without a dict around it.
    """

    def __init__(self, shapes: dict[str, Shape], *, is_bare: bool = False) -> None:
        self.shapes = shapes
        self.is_bare = is_bare
        self.size = sum(math.prod(shape) for shape in shapes.values())

    def flatten(self, arrays: Any) -> Array:
        """Copy arrays of the right shapes into a new vector."""
        if self.is_bare:
            return np.asarray(arrays).flatten()
        return np.concatenate([np.empty(0), *(arrays[name].ravel() for name in self.shapes)])

    def unflatten(self, vector: Array) -> Any:
        """Copy a vector into new arrays. Any axes before the vector's last are kept, as a batch."""
        if self.is_bare:
            (shape,) = self.shapes.values()
            return vector.reshape(vector.shape[:-1] + shape).copy()
        return split(vector.copy(), self.shapes)


class Signature:
    """A program's parameters. `bound` has the values of the fixed ones, and `shapes` lists the others."""

    def __init__(self, parameters: Iterable[tuple[str, Shape]], bound: Mapping[str, Array]) -> None:
        self._declared = dict(parameters)
        self.bound = bound
        self.shapes = {name: shape for name, shape in self._declared.items() if name not in bound}

    def _describe(self) -> str:
        if not self.shapes:
            return "there are no parameters"
        listed = [f"{name!r} of shape {shape}" for name, shape in self.shapes.items()]
        if len(listed) > _MOST_LISTED:
            listed[_MOST_LISTED:] = ["..."]
        return f"the parameters are {', '.join(listed)}"

    def check_names(self, user: str, names: Iterable[object], also: str | None = None) -> None:
        """Refuse any name that is not that of an unbound parameter. The name `also` is accepted too."""
        for name in names:
            if not isinstance(name, str):
                raise InvalidValueError(
                    f"{user}: unknown parameter {show(name)} of type {type(name).__name__}, where a string "
                    f"is needed; {self._describe()}"
                )
            if name not in self.shapes and name != also:
                problem = "bound" if name in self.bound else "unknown"
                raise InvalidValueError(f"{user}: {problem} parameter {show(name)}; {self._describe()}")

    def checked(self, user: str, values: Any, *, partial: bool = False) -> dict[str, Array]:
        """Return the values as arrays by name. With `partial`, some parameters may be left out."""
        if values is None:
            values = {}
        elif isinstance(values, np.ndarray) or not isinstance(values, Mapping):
            if len(self.shapes) != 1:
                raise InvalidTypeError(
                    f"{user} must be a dict by name, got {show(values)}; {self._describe()}"
                )
            values = {next(iter(self.shapes)): values}
        if values.keys() != self.shapes.keys():
            self.check_names(user, values)
            if not partial:
                missing = next(name for name in self.shapes if name not in values)
                raise InvalidValueError(f"{user}: parameter {missing!r} has no value; {self._describe()}")
        arrays = {}
        for name, shape in self.shapes.items():
            if name in values:
                array = finite_array(f"parameter {name!r}", values[name])
                if array.shape != shape and array.shape[1:] != shape:
                    raise InvalidValueError(
                        f"parameter {name!r} has shape {shape}, got a value of shape {array.shape}; "
                        "a batch has one more axis, in front"
                    )
                arrays[name] = array
        return arrays

    def arguments(self, values: Any, initial_state: Array | None) -> Arguments:
        """Check the values of a call, add the bound ones, and find which of them are batches."""
        arrays = self.checked("values", values)
        if self.bound:
            arrays = {
                name: self.bound[name] if name in self.bound else arrays[name] for name in self._declared
            }
        sizes = {name: len(array) for name, array in arrays.items() if array.ndim > len(self._declared[name])}
        if initial_state is not None:
            arrays[INITIAL_STATE] = initial_state
            if initial_state.ndim > 1:
                sizes[INITIAL_STATE] = len(initial_state)
        if not sizes:
            return Arguments(arrays, _NO_NAMES, 1)
        if len(set(sizes.values())) > 1:
            listed = ", ".join(f"{name!r} has {size}" for name, size in sizes.items())
            raise InvalidValueError(
                f"batch sizes disagree: {listed} rows; give them the same number, or drop the first axis of "
                "a value that all rows share"
            )
        return Arguments(arrays, frozenset(sizes), next(iter(sizes.values())))

    def flatten(self, values: Any) -> Array:
        arrays = self.checked("flatten: values", values)
        for name, array in arrays.items():
            if array.shape != self.shapes[name]:
                raise InvalidValueError(f"flatten: parameter {name!r} is a batch; flatten one row at a time")
        return Layout(self.shapes).flatten(arrays)

    def unflatten(self, vector: Any) -> dict[str, Array]:
        array = finite_array("unflatten: the vector", vector)
        layout = Layout(self.shapes)
        if array.shape != (layout.size,):
            raise InvalidValueError(
                f"unflatten: the vector must have shape ({layout.size},), got {array.shape}; "
                f"{self._describe()}"
            )
        return dict(layout.unflatten(array))
