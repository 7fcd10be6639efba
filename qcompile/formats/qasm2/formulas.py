"""Angle formulas: parsed into postfix order, then evaluated on numbers or on symbolic values."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_NESTING
from qcompile.formats.qasm2.tokens import Tokens
from qcompile.formats.source import quote


class Parameter(NamedTuple):
    """A parameter of the gate whose definition holds the formula."""

    position: int


Formula: TypeAlias = list[float | Parameter | str]
"""Constants, parameters and the names of operators, in postfix order."""

# For each name, the function for numbers and the function for symbolic values.
FUNCTIONS: dict[str, tuple[Any, Any]] = {
    "sin": (math.sin, np.sin),
    "cos": (math.cos, np.cos),
    "tan": (math.tan, np.tan),
    "asin": (math.asin, np.arcsin),
    "acos": (math.acos, np.arccos),
    "atan": (math.atan, np.arctan),
    "exp": (math.exp, np.exp),
    "ln": (math.log, np.log),
    "sqrt": (math.sqrt, np.sqrt),
}
_UNARY: dict[str, tuple[Any, Any]] = FUNCTIONS | {"negate": (operator.neg, operator.neg)}
_BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow}

# How tightly an operator binds its left and its right operand, so that -2^2 is -4 and 2^3^2 is 512.
_LEFT_BINDING = {"+": 1, "-": 1, "*": 3, "/": 3, "^": 7}
_RIGHT_BINDING = {"+": 2, "-": 2, "*": 4, "/": 4, "^": 6}
_SIGN_BINDING = 5


def parse_formula(
    tokens: Tokens, parameters: Mapping[str, int], least_binding: int = 0, depth: int = 0
) -> Formula:
    if depth > MAX_NESTING:
        raise tokens.error(f"this angle is nested deeper than the limit of {MAX_NESTING}")
    formula: Formula = []
    text = tokens.current
    if text in ("-", "+"):
        tokens.take()
        formula += parse_formula(tokens, parameters, _SIGN_BINDING, depth + 1)
        if text == "-":
            formula.append("negate")
    elif text == "(":
        tokens.take()
        formula += parse_formula(tokens, parameters, 0, depth + 1)
        tokens.expect(")")
    elif text in FUNCTIONS:
        tokens.take()
        tokens.expect("(")
        formula += parse_formula(tokens, parameters, 0, depth + 1)
        tokens.expect(")")
        formula.append(text)
    else:
        formula.append(_parse_atom(tokens, parameters))
    while tokens.current in _BINARY and _LEFT_BINDING[tokens.current] >= least_binding:
        symbol = tokens.take()
        formula += parse_formula(tokens, parameters, _RIGHT_BINDING[symbol], depth + 1)
        formula.append(symbol)
    return formula


def _parse_atom(tokens: Tokens, parameters: Mapping[str, int]) -> float | Parameter:
    text = tokens.current
    if tokens.accept("pi"):
        return math.pi
    if text in parameters:
        return Parameter(parameters[tokens.take()])
    if text.isidentifier():
        raise tokens.error(f"{quote(text)} is not 'pi', a function or a parameter of an enclosing gate")
    if not (text.isascii() and text.removeprefix(".")[:1].isdigit()):
        raise tokens.unexpected("an angle")
    number = float(text)
    if math.isinf(number):
        raise tokens.error(f"the number {quote(text)} is too large")
    tokens.take()
    return number


def evaluate(formula: Formula, arguments: Sequence[Any] = ()) -> Any:
    """The formula's value: a float, or a symbolic value if it depends on a symbolic argument."""
    stack: list[Any] = []
    for item in formula:
        if isinstance(item, float):
            stack.append(item)
        elif isinstance(item, Parameter):
            stack.append(arguments[item.position])
        elif item in _BINARY:
            right = stack.pop()
            stack.append(_apply(item, stack.pop(), right))
        else:
            stack.append(_apply(item, stack.pop()))
    return stack[0]


def _apply(name: str, *operands: Any) -> Any:
    if name in _BINARY:
        on_numbers = on_symbols = _BINARY[name]
    else:
        on_numbers, on_symbols = _UNARY[name]
    if not all(isinstance(operand, float) for operand in operands):
        return on_symbols(*operands)
    try:
        result = on_numbers(*operands)
    except (ArithmeticError, ValueError):
        result = math.nan
    if isinstance(result, float) and math.isfinite(result):
        return result
    shown = [f"{operand:.10g}" for operand in operands]
    text = f" {name} ".join(shown) if name in _BINARY else f"{name}({shown[0]})"
    raise InvalidValueError(f"{text} is not a finite real number")
