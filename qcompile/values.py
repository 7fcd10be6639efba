"""Check the arguments of a call against a program's parameters, and find its batch axis."""

import cmath
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile.errors import InvalidTypeError, InvalidValueError
from qcompile.runtime.memory import require
from qcompile.validation import show

Array = NDArray[Any]
Shape = tuple[int, ...]

INITIAL_STATE = "initial_state"
_DOUBLE = np.dtype(np.float64)
_FEW_ENTRIES = 32
"""Python checks so many in less time than NumPy takes to start, which shows in a call on two qubits."""
_NO_NAMES: frozenset[str] = frozenset()


def number_array(role: str, value: Any, kinds: str) -> Array:
    """An array whose dtype is of one of NumPy's `kinds`. It may share memory with the value."""
    wanted = "numbers" if "c" in kinds else "real numbers"
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and all(isinstance(item, int | float) for item in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InvalidTypeError(f"{role} must be an array of {wanted}, got {show(value)} ({error})") from None
    if array.dtype.kind not in kinds or (
        isinstance(value, np.ndarray) and array is not value and np.ma.is_masked(value)
    ):
        found = "complex numbers" if array.dtype.kind == "c" else show(value)
        raise InvalidTypeError(f"{role} must be an array of {wanted}, got {found}")
    return array


def all_finite(array: Array) -> bool:
    if array.size <= _FEW_ENTRIES:
        return all(map(cmath.isfinite, array.ravel().tolist()))
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)


def real_array(role: str, value: Any) -> Array:
    """A float64 array, which may share memory with the value."""
    if type(value) is np.ndarray and value.dtype == _DOUBLE:
        return value
    return number_array(role, value, "fiub").astype(np.float64, copy=False)


def finite_array(role: str, value: Any, *, allow_complex: bool = False) -> Array:
    """An array of finite numbers, float64 unless it is complex. It may share memory with the value."""
    array: Array = value
    if type(value) is not np.ndarray or value.dtype != _DOUBLE:
        array = number_array(role, value, "fiubc" if allow_complex else "fiub")
    if array.size > _FEW_ENTRIES:  # a broadcast view can be far larger than the memory
        require(8 * array.size, f"a copy of {role}", "use fewer rows at a time")
    if array.dtype != _DOUBLE and array.dtype.kind != "c":
        array = array.astype(np.float64)
    if not all_finite(array):
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InvalidValueError(
            f"{role} must be finite, got {array[tuple(index)]}" + f" at {index}" * bool(index)
        )
    return array


@dataclass(slots=True)
class Arguments:
    """Checked arrays for every parameter, in declaration order, and for the initial state if there is one."""

    arrays: dict[str, Array]
    batched: frozenset[str]
    """The arrays that have a first axis for the rows."""
    rows: int

    def row(self, number: int) -> "Arguments":
        arrays = {
            name: array[number] if name in self.batched else array for name, array in self.arrays.items()
        }
        return Arguments(arrays, frozenset(), 1)

    def size_in_a_row(self, name: str) -> int:
        return math.prod(self.arrays[name].shape[name in self.batched :])

    def copied(self) -> "Arguments":
        return replace(self, arrays={name: array.copy() for name, array in self.arrays.items()})

    def sliced(self, rows: slice) -> "Arguments":
        arrays = {name: array[rows] if name in self.batched else array for name, array in self.arrays.items()}
        return Arguments(arrays, self.batched, len(range(self.rows)[rows]))

    def repeated(self, names: Iterable[str], rows: int) -> "Arguments":
        """One row many times over, with a copy of some arrays in each, so that each has its own gradient."""
        copies = {name: np.repeat(np.asarray(self.arrays[name])[None], rows, axis=0) for name in names}
        return replace(self, arrays=self.arrays | copies, batched=frozenset(copies), rows=rows)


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


def split(flat: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Cut the last axis into consecutive arrays of these shapes."""
    arrays, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        arrays[name], start = flat[..., start:stop].reshape(flat.shape[:-1] + shape), stop
    return arrays
