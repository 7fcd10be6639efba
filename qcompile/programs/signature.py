"""A program's parameters: check the values of a call against them, and flatten values into one vector.

The IR has only real parameters. There, a complex one has a last axis for its real and imaginary parts, and an
integer is a whole float. The functions here convert between that form and the user's.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from qcompile._support.arrays import Array, Shape, finite_array, split
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.frontend.circuits.recording import MAX_ITERATIONS
from qcompile.methods.arguments import Arguments

_NO_NAMES: frozenset[str] = frozenset()
_MOST_LISTED = 20
"""An error message lists at most this many parameters."""


class Layout:
    """The places of named arrays in one flat vector, where they follow each other in the order of `shapes`.

    With `is_bare`, there is only one array, and the caller passes and gets it without a dict around it.
    An entry of a complex array takes two places: its real part, and then its imaginary part.
    """

    def __init__(
        self, shapes: dict[str, Shape], *, is_bare: bool = False, complex_names: Collection[str] = ()
    ) -> None:
        self.shapes = shapes
        self.is_bare = is_bare
        self.complex_names = complex_names
        self._real_shapes = {
            name: (*shape, 2) if name in complex_names else shape for name, shape in shapes.items()
        }
        self.size = sum(math.prod(shape) for shape in self._real_shapes.values())

    def flatten(self, arrays: Any) -> Array:
        """Copy arrays of the right shapes into a new vector."""
        if self.is_bare:
            return (_as_pairs(arrays) if self.complex_names else np.asarray(arrays)).flatten()
        if self.complex_names:
            arrays = {**arrays, **{name: _as_pairs(arrays[name]) for name in self.complex_names}}
        return np.concatenate([np.empty(0), *(arrays[name].ravel() for name in self.shapes)])

    def unflatten(self, vector: Array) -> Any:
        """Copy a vector into new arrays. Any axes before the vector's last are kept, as a batch."""
        if self.is_bare:
            (shape,) = self._real_shapes.values()
            array = vector.reshape(vector.shape[:-1] + shape).copy()
            return _from_pairs(array) if self.complex_names else array
        arrays = split(vector.copy(), self._real_shapes)
        for name in self.complex_names:
            arrays[name] = _from_pairs(arrays[name])
        return arrays


def _as_pairs(array: Any) -> Array:
    return np.stack([np.real(array), np.imag(array)], axis=-1, dtype=np.float64)


def _from_pairs(pairs: Array) -> Array:
    return pairs.astype(np.float64, order="C", copy=False).view(np.complex128)[..., 0]


def keyed_by_name(user: str, values: Mapping[Any, Any]) -> dict[Any, Any]:
    """A SymPy symbol stands for the parameter of its name, as in a circuit from Cirq."""
    result = {}
    for key, value in values.items():
        name = key.name if getattr(key, "is_Symbol", False) else key
        if name in result:
            raise InvalidValueError(f"{user}: parameter {name!r} has two values, by its name and by a symbol")
        result[name] = value
    return result


class Signature:
    """A program's parameters. `bound` has the values of the fixed ones, and `shapes` lists the others.

    Both are in the user's form. `parameters` has the IR's shapes, and a name that `dtypes` lacks is real.
    """

    def __init__(
        self,
        parameters: Iterable[tuple[str, Shape]],
        bound: Mapping[str, Array],
        dtypes: Mapping[str, type] | None = None,
    ) -> None:
        self._declared = dict(parameters)
        self.bound = bound
        self.dtypes = {name: (dtypes or {}).get(name, float) for name in self._declared}
        """float, complex or int, for every parameter."""
        self.complex_names = [name for name, dtype in self.dtypes.items() if dtype is complex]
        self.shapes = {
            name: shape[:-1] if self.dtypes[name] is complex else shape
            for name, shape in self._declared.items()
            if name not in bound
        }
        self.differentiable = [name for name in self.shapes if self.dtypes[name] is not int]

    def only(self, names: Iterable[str]) -> "Signature":
        """The signature of some of the parameters."""
        return Signature([(name, self._declared[name]) for name in names], {}, self.dtypes)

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

    def check_differentiable(self, user: str, names: Iterable[str]) -> None:
        for name in names:
            if self.dtypes.get(name) is int:
                raise InvalidValueError(
                    f"{user}: parameter {name!r} is an integer, and has no derivative; leave it out, or fix "
                    "it with program.bind"
                )

    def checked(self, user: str, values: Any, *, partial: bool = False) -> dict[str, Array]:
        """Return the values as arrays by name, in the user's form. With `partial`, some may be left out."""
        if values is None:
            values = {}
        elif isinstance(values, np.ndarray) or not isinstance(values, Mapping):
            if len(self.shapes) != 1:
                raise InvalidTypeError(
                    f"{user} must be a dict by name, got {show(values)}; {self._describe()}"
                )
            values = {next(iter(self.shapes)): values}
        if values.keys() != self.shapes.keys():
            values = keyed_by_name(user, values)
            self.check_names(user, values)
            missing = [name for name in self.shapes if name not in values]
            if missing and not partial:
                raise InvalidValueError(f"{user}: parameter {missing[0]!r} has no value; {self._describe()}")
        arrays = {}
        for name, shape in self.shapes.items():
            if name in values:
                array = _checked_entries(f"parameter {name!r}", values[name], self.dtypes[name])
                if array.shape != shape and array.shape[1:] != shape:
                    raise InvalidValueError(
                        f"parameter {name!r} has shape {shape}, got a value of shape {array.shape}; "
                        "a batch has one more axis, in front"
                    )
                arrays[name] = array
        return arrays

    def tangent(self, user: str, tangent: Any, initial_state: Array | None) -> Arguments:
        """Check a tangent, which is like the values but may leave names out."""
        if isinstance(tangent, Mapping):
            self.check_differentiable(user, keyed_by_name(user, tangent))
        elif tangent is not None and len(self.shapes) == 1:
            self.check_differentiable(user, self.shapes)
        arrays = self.checked(user, tangent, partial=True)
        return self._with_rows(
            {name: self.to_ir(name, array) for name, array in arrays.items()}, initial_state
        )

    def to_ir(self, name: str, array: Array) -> Array:
        return _as_pairs(array) if self.dtypes.get(name) is complex else array

    def from_ir(self, name: str, array: Array) -> Array:
        """The user's form of an array whose last axes have a parameter's shape in the IR."""
        return _from_pairs(array) if self.dtypes.get(name) is complex else array

    def arguments(self, values: Any, initial_state: Array | None) -> Arguments:
        """Check the values of a call, add the bound ones, and find which of them are batches."""
        arrays = self.checked("values", values)
        if self.bound:
            arrays = {
                name: self.bound[name] if name in self.bound else arrays[name] for name in self._declared
            }
        for name in self.complex_names:
            arrays[name] = _as_pairs(arrays[name])
        return self._with_rows(arrays, initial_state)

    def _with_rows(self, arrays: dict[str, Array], initial_state: Array | None) -> Arguments:
        sizes = {}
        for name, array in arrays.items():
            if array.ndim > len(self._declared[name]):
                sizes[name] = len(array)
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

    def _layout(self) -> Layout:
        """Integers have no place in the vector, so that a gradient has the same layout as the values."""
        shapes = {name: self.shapes[name] for name in self.differentiable}
        return Layout(shapes, complex_names=[name for name in self.complex_names if name in shapes])

    def flatten(self, values: Any) -> Array:
        if isinstance(values, Mapping):  # a gradient has no entry for an integer
            integers = {name: np.zeros(self.shapes[name]) for name in self.shapes if self.dtypes[name] is int}
            values = {**integers, **values}
        arrays = self.checked("flatten: values", values)
        for name, array in arrays.items():
            if array.shape != self.shapes[name]:
                raise InvalidValueError(f"flatten: parameter {name!r} is a batch; flatten one row at a time")
        return self._layout().flatten(arrays)

    def unflatten(self, vector: Any) -> dict[str, Array]:
        array = finite_array("unflatten: the vector", vector)
        layout = self._layout()
        if array.shape != (layout.size,):
            raise InvalidValueError(
                f"unflatten: the vector must have shape ({layout.size},), got {array.shape}; "
                f"{self._describe()}"
            )
        return dict(layout.unflatten(array))


def _checked_entries(role: str, value: Any, dtype: type) -> Array:
    if dtype is complex:
        return finite_array(role, value, allow_complex=True).astype(np.complex128, copy=False)
    array = finite_array(role, value)
    if dtype is int:
        is_valid = (array >= 0) & (array <= MAX_ITERATIONS) & (array == np.floor(array))
        if not is_valid.all():
            raise InvalidValueError(
                f"{role} takes whole numbers from 0 to {MAX_ITERATIONS:,}, got {array[~is_valid][0]:.15g}"
            )
    return array
