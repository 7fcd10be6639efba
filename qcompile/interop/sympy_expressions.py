"""Convert SymPy expressions to angles and coefficients, by walking their trees. No text is evaluated."""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, TypeAlias

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile._support.extras import import_extra
from qcompile._support.validation import check_real, show
from qcompile.frontend.symbolic.arrays import Symbolic

Real: TypeAlias = float | Symbolic

_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "cot": lambda x: np.cos(x) / np.sin(x),  # SymPy rewrites tan(x + π/2) as a cotangent
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "exp": np.exp,
    "log": np.log,
    "conjugate": lambda x: x,  # every symbol is real
    "re": lambda x: x,
    "im": lambda x: 0.0,
}
_BEFORE_JUMP = 2.0**-40
"""A remainder jumps to 0 this share of a period early, so that rounding cannot put a multiple before it."""


def real_value(expression: Any, value_of_symbol: Callable[[Any], Real]) -> Real:
    """Convert a real number or a real SymPy expression."""
    sympy = import_extra("sympy", "cirq")
    if not isinstance(expression, sympy.Basic):
        return check_real("an expression", "a constant", expression)
    functions = {getattr(sympy, name): function for name, function in _FUNCTIONS.items()}

    @cache  # a tree that shares its branches can be exponentially larger than it looks
    def walk(node: Any) -> Any:
        if node.is_Symbol:
            return value_of_symbol(node)
        if getattr(node, "is_number", False):
            return _constant(node)
        if node.is_Add or node.is_Mul:
            return reduce(operator.add if node.is_Add else operator.mul, map(walk, node.args))
        if node.is_Pow:
            return _power(walk(node.base), walk(node.exp))
        if node.func is sympy.Mod and node.args[1].is_number:
            return _remainder(*map(walk, node.args))
        if node.func in functions and len(node.args) == 1:
            return functions[node.func](walk(node.args[0]))
        raise InvalidValueError(
            f"{type(node).__name__} in the expression {show(expression)} is not supported; an angle may use "
            f"+ - * / **, % by a number, sqrt, {', '.join(_FUNCTIONS)}"
        )

    value: Real = walk(expression)
    return value


def complex_parts(expression: Any, value_of_symbol: Callable[[Any], Real]) -> tuple[Real, Real]:
    """Convert the real and the imaginary part of a SymPy expression whose symbols are real."""
    sympy = import_extra("sympy", "cirq")
    if getattr(expression, "is_number", False):
        return _constant(sympy.re(expression)), _constant(sympy.im(expression))
    if not expression.has(sympy.I):
        return real_value(expression, value_of_symbol), 0.0

    def parts(value: Any) -> tuple[Any, Any]:
        real, rest = sympy.expand_mul(value).as_independent(sympy.I, as_Add=True)
        return real, sympy.expand_mul(rest / sympy.I)

    def euler(exponent: Any) -> Any:
        size, angle = parts(exponent)
        return sympy.exp(size) * (sympy.cos(angle) + sympy.I * sympy.sin(angle))

    expression = expression.replace(sympy.conjugate, lambda value: value.subs(sympy.I, -sympy.I))
    real, imaginary = parts(expression.replace(sympy.exp, euler))
    return real_value(real, value_of_symbol), real_value(imaginary, value_of_symbol)


def _constant(node: Any) -> float:
    try:
        value = complex(node)
    except TypeError:
        value = complex("nan")
    if value.imag or not np.isfinite(value):
        raise InvalidValueError(f"the constant {show(node)} in an expression is not a finite real number")
    return value.real


def _remainder(value: Any, period: float) -> Any:
    """Expressions have no %, but the arctangent of a tangent is the same sawtooth."""
    offset = 0.5 - _BEFORE_JUMP
    return period * (np.arctan(np.tan(np.pi * (value / period - offset))) / np.pi + offset)


def _power(base: Any, exponent: Any) -> Any:
    """SymPy writes square roots and quotients as powers."""
    if isinstance(exponent, float) and exponent in (0.5, -1):
        return np.sqrt(base) if exponent == 0.5 else 1 / base
    return np.power(base, exponent)
