"""Complex arithmetic in terms of real arithmetic, since the IR's expressions are real.

The operands are symbolic arrays, real or complex. Each function returns the real and the imaginary part.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Parts: TypeAlias = tuple[Any, Any]


def _add(left: Any, right: Any) -> Parts:
    return left.real + right.real, left.imag + right.imag


def _subtract(left: Any, right: Any) -> Parts:
    return left.real - right.real, left.imag - right.imag


def _multiply(left: Any, right: Any) -> Parts:
    return left.real * right.real - left.imag * right.imag, left.real * right.imag + left.imag * right.real


def _matmul(left: Any, right: Any) -> Parts:
    return left.real @ right.real - left.imag @ right.imag, left.real @ right.imag + left.imag @ right.real


def _divide(left: Any, right: Any) -> Parts:
    if np.iscomplexobj(right):
        return _divide(left * right.conj(), squared_magnitude(right))
    return left.real / right, left.imag / right


def _exp(exponent: Any) -> Parts:
    magnitude = np.exp(exponent.real)
    return magnitude * np.cos(exponent.imag), magnitude * np.sin(exponent.imag)


RULES: dict[str, Callable[..., Parts]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "matmul": _matmul,
    "exp": _exp,
}


def whole_power(base: Any, exponent: int) -> Parts:
    """Multiply out a power by repeated squaring."""
    result, square = base * 0.0 + 1.0, base
    remaining = abs(exponent)
    while remaining:
        if remaining % 2:
            result = result * square
        square, remaining = square * square, remaining // 2
    if exponent < 0:
        result = 1.0 / result
    return result.real, result.imag


def squared_magnitude(array: Any) -> Any:
    real, imag = array.real, array.imag
    return real * real + imag * imag
