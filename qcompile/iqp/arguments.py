"""Checks of what users pass to the IQP models and their helpers."""

from typing import Any

import numpy as np

from qcompile._support.arrays import Array, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import MAX_WIRES, check_count, check_sequence, check_wires, show


def check_between(user: str, role: str, value: object, least: int, most: int) -> int:
    if (count := check_count(user, role, value, least)) > most:
        raise InvalidValueError(f"{user}: {role} must be at most {most:,}, got {show(count)}")
    return count


def check_width(user: str, value: object) -> int:
    return check_between(user, "the number of qubits", value, 1, MAX_WIRES)


def check_vector(user: str, role: str, value: object, size: int) -> Array:
    vector = finite_array(f"{user}: {role}", value)
    if vector.shape != (size,):
        raise InvalidValueError(f"{user}: {role} must have shape ({size},), got {vector.shape}")
    return vector


def check_visible(user: str, wires: object, width: int) -> Array:
    """Return the wire of each column of the data."""
    if wires is None:
        return np.arange(width)
    visible = check_wires(user, check_sequence(user, "wires", wires), width)
    if not visible:
        raise InvalidValueError(f"{user}: wires must list at least one wire")
    return np.array(visible)


def check_bits(user: str, role: str, value: Any, *, width: int | None, least: int) -> Array:
    """Turn rows of bits, or of Z's eigenvalues +1 and -1, into booleans. Without any -1 they are bits."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or (isinstance(value, np.ndarray) and np.ma.is_masked(value)):
        raise InvalidTypeError(
            f"{user}: {role} must be equally long rows of integers, booleans or floats, got {show(value)}"
        )
    if array.ndim != 2 or not array.shape[1] or width not in (None, array.shape[1]):
        raise InvalidValueError(
            f"{user}: {role} must have shape (rows, {width or 'wires'}), a column for each wire, "
            f"got {array.shape}"
        )
    if len(array) < least:
        raise InvalidValueError(f"{user}: {role} must have at least {least} rows, got {len(array)}")
    bit_0, bit_1 = (1, -1) if (array == -1).any() else (0, 1)
    bits: Array = array == bit_1
    valid = bits | (array == bit_0)
    if not valid.all():
        row, column = np.unravel_index(valid.argmin(), valid.shape)
        found = "both -1 and 0" if array[row, column] == 0 else array[row, column]
        raise InvalidValueError(
            f"{user}: {role} must be binary, all 0 and 1 or all +1 and -1, got {found} at [{row}, {column}]"
        )
    return bits


def check_data(user: str, value: Any, *, width: int, least: int) -> Array:
    """Like `check_bits`, but refuse data of nothing but ones, which could be bits or eigenvalues."""
    bits = check_bits(user, "data", value, width=width, least=least)
    array = np.asarray(value)
    if array.dtype.kind in "if" and array.min() == 1:
        raise InvalidValueError(
            f"{user}: every entry of data is 1, which is bit 1 among 0 and 1, but bit 0 among +1 and -1; "
            "pass booleans: data == 1 for the first, or data == -1 for the second"
        )
    return bits
