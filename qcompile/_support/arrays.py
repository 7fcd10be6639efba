"""Turn what users pass into checked NumPy arrays."""

import cmath
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.memory import require
from qcompile._support.validation import show

Array = NDArray[Any]
Shape = tuple[int, ...]

_DOUBLE = np.dtype(np.float64)
_FEW_ENTRIES = 32
"""Python checks so few entries in less time than a NumPy call takes, which shows on two qubits."""


class OnDevice(ABC):
    """An array in a device's memory. It stands in for a NumPy array, so that a call can leave it there."""

    @abstractmethod
    def all_finite(self) -> bool: ...


def number_array(role: str, value: Any, kinds: str) -> Array:
    """An array whose dtype is of one of NumPy's `kinds`. It may share memory with the value."""
    wanted = "numbers" if "c" in kinds else "real numbers"
    try:
        array: Any = value if isinstance(value, OnDevice) else np.asarray(value)
        if array.dtype.kind == "O" and all(isinstance(item, int | float) for item in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InvalidTypeError(f"{role} must be an array of {wanted}, got {show(value)} ({error})") from None
    if array.dtype.kind not in kinds or (
        isinstance(value, np.ndarray) and array is not value and np.ma.is_masked(value)
    ):
        found = "complex numbers" if array.dtype.kind == "c" else show(value)
        raise InvalidTypeError(f"{role} must be an array of {wanted}, got {found}")
    return cast(Array, array)


def all_finite(array: Array) -> bool:
    if type(array) is not np.ndarray and isinstance(array, OnDevice):
        return array.all_finite()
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
    if (
        array.size > _FEW_ENTRIES and type(array) is np.ndarray
    ):  # a broadcast view can be far larger than the memory
        require(8 * array.size, f"a copy of {role}", "use fewer rows at a time")
    if array.dtype != _DOUBLE and array.dtype.kind != "c":
        array = array.astype(np.float64)
    if not all_finite(array):
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        where = f" at {index}" if index else ""
        raise InvalidValueError(f"{role} must be finite, got {array[tuple(index)].item()}{where}")
    return array


def split(flat: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Cut the last axis into consecutive arrays of these shapes."""
    arrays, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        arrays[name], start = flat[..., start:stop].reshape(flat.shape[:-1] + shape), stop
    return arrays


def rounded_chances(chances: Array) -> Array:
    """Drop the last digits, which depend on the order of a sum. NumPy's draws can turn on them."""
    return np.round(chances, 13)
