"""Checks of what users pass. Each returns plain data, or raises an error.

The error starts with `user`, the function that was called, and names the argument by its `role`.
"""

import math
import reprlib
from collections.abc import Collection, Iterable, Mapping, Set
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidTypeError, InvalidValueError

INITIAL_STATE = "initial_state"
"""The name under which a call's start stands among its values."""
MAX_WIRES = 1 << 16
MAX_DIMENSION = 1 << 10
MATRIX_TOLERANCE = 1e-5
"""How far from unitary or Hermitian a matrix may be. It admits single precision and six printed digits."""

_ROUNDING = 1e-13

_short = reprlib.Repr()
_short.maxother = _short.maxstring = 80


def show(value: object) -> str:
    """A value as it appears in an error message."""
    if isinstance(value, int) and value.bit_length() > 128:  # Python refuses to print the longest ones
        return f"an integer of {value.bit_length()} bits"
    return _short.repr(value)


def unwrapped(value: object) -> object:
    """The Python value inside a NumPy scalar or an array of no axes. Anything else is left alone."""
    return value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value


def check_flag(user: str, role: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InvalidTypeError(f"{user}: {role} must be True or False, got {show(value)}")
    return bool(value)


def check_choice(user: str, role: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InvalidValueError(
            f"{user}: {role} must be one of {', '.join(map(repr, choices))}, got {show(value)}"
        )
    return value


def check_integer(user: str, role: str, value: object, hint: str = "") -> int:
    if type(value) is int:
        return value
    number = unwrapped(value)
    if not isinstance(number, int) or isinstance(number, bool):
        hint = getattr(value, "_integer_hint", "") or hint  # a loop variable says why it cannot be one
        raise InvalidTypeError(f"{user}: {role} must be an integer, got {show(value)}{hint}")
    return int(number)


def check_count(user: str, role: str, value: object, least: int) -> int:
    if (number := check_integer(user, role, value)) < least:
        raise InvalidValueError(f"{user}: {role} must be at least {least}, got {show(number)}")
    return number


def check_real(user: str, role: str, value: object, wanted: str = "one real number") -> float:
    if isinstance(value, (float, int)) and not isinstance(value, bool) and abs(value) < 1e300:
        return float(value)  # a shortcut for the most common cases
    number = unwrapped(value)
    if not isinstance(number, Real) or isinstance(number, bool):
        raise InvalidTypeError(f"{user}: {role} must be {wanted}, got {show(value)}")
    try:
        if math.isfinite(2 * float(number)):  # a phase is doubled when it is lowered
            return float(number)
    except OverflowError:
        pass
    hint = "; so must twice its value" if isinstance(number, float) and math.isfinite(number) else ""
    raise InvalidValueError(f"{user}: {role} must be finite, got {show(value)}{hint}")


def check_seed(user: str, seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InvalidValueError(
            f"{user}: seed must be a non-negative integer or a NumPy Generator, got {show(seed)}"
        ) from None


def check_sequence(user: str, role: str, value: object) -> list[Any]:
    """The items of an ordered collection of at most MAX_WIRES items."""
    if (type(value) is list or type(value) is tuple) and len(value) <= MAX_WIRES:  # the most common cases
        return list(value)
    if not isinstance(unwrapped(value), Iterable) or isinstance(value, str | bytes | Mapping | Set):
        raise InvalidTypeError(f"{user}: {role} must be a list, got {show(value)}")
    assert isinstance(value, Iterable)
    items = [item for _, item in zip(range(MAX_WIRES + 1), value, strict=False)]
    if len(items) > MAX_WIRES:
        raise InvalidValueError(f"{user}: {role} has more than {MAX_WIRES} items, the limit on wires")
    return items


def check_wires(user: str, wires: Iterable[object], count: int, hint: str = "") -> tuple[int, ...]:
    """Distinct wires, each below `count`."""
    result = tuple([x if type(x) is int else check_integer(user, "a wire", x, hint) for x in wires])
    for wire in result:
        if not 0 <= wire < count:
            raise InvalidValueError(f"{user}: wire {show(wire)} is out of range; wires are 0 to {count - 1}")
    if len(result) > 1 and len(set(result)) < len(result):
        raise InvalidValueError(f"{user}: wires must be distinct, got {show(result)}")
    return result


def check_name(user: str, name: object) -> str:
    if not isinstance(name, str):
        raise InvalidTypeError(f"{user}: a parameter's name must be a string, got {show(name)}")
    if not name:
        raise InvalidValueError(f"{user}: a parameter's name must not be empty")
    if name == INITIAL_STATE:
        raise InvalidValueError(
            f"{user}: the name 'initial_state' is reserved for the state that a call starts from; "
            "choose another"
        )
    return str(name)


def check_array(user: str, value: Any, shape: tuple[int, ...]) -> NDArray[np.complex128]:
    """A finite complex copy of an array that must have the given shape."""
    try:
        array = np.asarray(value)
        result = array.astype(np.complex128) if array.dtype.kind in "biufcO" and array.ndim else None
    except (TypeError, ValueError, OverflowError):
        result = None
    if result is None:
        raise InvalidTypeError(f"{user}: expected an array of constant numbers, got {show(value)}")
    if result.shape != shape:
        raise InvalidValueError(
            f"{user}: these wires need an array of shape {show(shape)}, got {result.shape}"
        )
    if not np.isfinite(result).all():
        raise InvalidValueError(f"{user}: entries must be finite, got {result[~np.isfinite(result)][0]}")
    return result


def check_unitary(user: str, value: object, size: int) -> NDArray[np.complex128]:
    """The unitary nearest to a matrix that is one within the tolerance.

    The backward pass undoes a gate with its adjoint, so an error left here would grow with depth.
    """
    matrix = check_array(user, value, (size, size))
    for _ in range(4):  # each Newton step squares the error
        with np.errstate(all="ignore"):
            excess = matrix.conj().T @ matrix - np.eye(size)
            error = np.abs(excess).max()
        if not error <= MATRIX_TOLERANCE:
            raise InvalidValueError(
                f"{user}: the matrix is not unitary: its product with its adjoint differs from the identity "
                f"by {error:.3g}, and the limit is {MATRIX_TOLERANCE:g}"
            )
        if error <= _ROUNDING:
            break
        matrix = matrix - matrix @ excess / 2
    return matrix


def check_phases(user: str, value: object, size: int) -> NDArray[np.complex128]:
    """The diagonal of a unitary, corrected as `check_unitary` corrects a matrix."""
    entries = check_array(user, value, (size,))
    errors = np.abs(np.abs(entries) - 1)
    worst = int(errors.argmax())
    if errors[worst] > MATRIX_TOLERANCE:
        raise InvalidValueError(
            f"{user}: the matrix is not unitary: entry {worst} is {entries[worst]}, "
            f"and each must have magnitude 1 within {MATRIX_TOLERANCE:g}"
        )
    return entries if errors[worst] <= _ROUNDING else entries / np.abs(entries)
