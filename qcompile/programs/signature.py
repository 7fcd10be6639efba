"""Check the values of a call against a program's parameters, and find their batch axis."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from qcompile._support.arrays import Array, Shape, finite_array, split
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.methods.arguments import Arguments

_NO_NAMES: frozenset[str] = frozenset()


class Signature:
    """A program's parameters, some of which may be bound to values."""

    def __init__(self, parameters: Iterable[tuple[str, Shape]], bound: Mapping[str, Array]) -> None:
        self._declared, self.bound = dict(parameters), bound
        self.shapes = {name: shape for name, shape in self._declared.items() if name not in bound}

    def _describe(self) -> str:
        listed = ", ".join(f"{name!r} of shape {shape}" for name, shape in list(self.shapes.items())[:20])
        more = ", ..." * (len(self.shapes) > 20)
        return f"the parameters are {listed}{more}" if listed else "there are no parameters"

    def check_names(self, user: str, names: Iterable[object], also: str | None = None) -> None:
        for name in names:
            if not isinstance(name, str) or (name not in self.shapes and name != also):
                problem = "bound" if isinstance(name, str) and name in self.bound else "unknown"
                kind = (
                    ""
                    if isinstance(name, str)
                    else f" of type {type(name).__name__}, where a string is needed"
                )
                raise InvalidValueError(f"{user}: {problem} parameter {show(name)}{kind}; {self._describe()}")

    def checked(self, user: str, values: Any, *, partial: bool = False) -> dict[str, Array]:
        """The values by name: none unknown, none misshapen and, unless `partial`, none missing."""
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
                arrays[name] = array = finite_array(f"parameter {name!r}", values[name])
                if array.shape != shape and array.shape[1:] != shape:
                    raise InvalidValueError(
                        f"parameter {name!r} has shape {shape}, got a value of shape {array.shape}; "
                        "a batch has one more axis, in front"
                    )
        return arrays

    def arguments(self, values: Any, initial_state: Array | None) -> Arguments:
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
        return np.concatenate([np.empty(0), *(array.ravel() for array in arrays.values())])

    def unflatten(self, vector: Any) -> dict[str, Array]:
        array = finite_array("unflatten: the vector", vector)
        size = sum(map(math.prod, self.shapes.values()))
        if array.shape != (size,):
            raise InvalidValueError(
                f"unflatten: the vector must have shape ({size},), got {array.shape}; {self._describe()}"
            )
        return split(array.copy(), self.shapes)
