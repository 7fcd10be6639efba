"""The NumPy functions that symbolic arrays take, by the way in which each is computed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.symbolic.complex_arithmetic import squared_magnitude

REARRANGING = (
    *("reshape", "ravel", "transpose", "broadcast_to", "swapaxes", "moveaxis", "expand_dims", "squeeze"),
    *("flip", "roll", "repeat", "tile", "diagonal"),
)
"""These only move the entries of one array, so NumPy applies them to the positions of the entries."""
JOINING = ("stack", "concatenate", "vstack", "hstack", "block")
"""These move the entries of a list of arrays."""
PADDING = ("diag", "triu", "tril")
"""These move the entries of one array, and fill the other places with zeros."""


def _dot(left: Any, right: Any) -> Any:
    if not left.ndim or not right.ndim:
        return left * right
    if right.ndim <= 2:
        return left @ right
    columns = np.moveaxis(right, -2, 0)
    return (left @ columns.reshape(len(columns), -1)).reshape(left.shape[:-1] + columns.shape[1:])


def _vdot(left: Any, right: Any) -> Any:
    return left.ravel().conj() @ right.ravel()


def _outer(left: Any, right: Any) -> Any:
    return left.ravel()[:, None] * right.ravel()


def _kron(left: Any, right: Any) -> Any:
    """Each axis of the left array goes just before the same axis of the right one, and the two are merged."""
    axes = max(left.ndim, right.ndim)
    left_shape, right_shape = ((1,) * (axes - each.ndim) + each.shape for each in (left, right))
    left = left.reshape([part for length in left_shape for part in (length, 1)])
    right = right.reshape([part for length in right_shape for part in (1, length)])
    return (left * right).reshape([a * b for a, b in zip(left_shape, right_shape, strict=True)])


OF_TWO_ARRAYS: dict[str, Callable[[Any, Any], Any]] = {
    "dot": _dot,
    "vdot": _vdot,
    "outer": _outer,
    "kron": _kron,
}


def _sum(array: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return array.sum(axis, keepdims=keepdims)


def _mean(array: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return array.mean(axis, keepdims=keepdims)


def _trace(array: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(array, offset, axis1, axis2).sum(-1)


def _norm(array: Any, ord: object = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None:
        raise InvalidValueError("norm: a symbolic array has only the default norm, so leave out ord")
    return np.sqrt(squared_magnitude(array).sum(axis, keepdims=keepdims))


OF_ONE_ARRAY: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _mean,
    "real": lambda array: array.real,
    "imag": lambda array: array.imag,
    "trace": _trace,
    "norm": _norm,
}

ENTRYWISE: dict[str, Callable[[Any], Any]] = {
    "negative": lambda array: -array,
    "positive": lambda array: array,
    "conjugate": lambda array: array.conj(),
    "absolute": abs,
    "square": lambda array: array**2,
}
"""The ufuncs that are not operators of the IR."""
