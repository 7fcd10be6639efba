"""Angle formulas: parsed into postfix steps, then evaluated on numbers or on symbolic values."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_NESTING
from qcompile.formats.qasm2.tokens import Tokens
from qcompile.formats.source import quote

Formula: TypeAlias = list[float | int | str]
"""Postfix steps: a float is a constant, an int the position of a gate's parameter, a str an operation."""

# The function for numbers, and the one for symbolic values.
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
_UNARY = FUNCTIONS | {"negate": (operator.neg, operator.neg)}
_BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow}

# How tightly an operator holds its left and its right operand: -2^2 is -4 and 2^3^2 is 512.
_BINDING = {"+": (1, 2), "-": (1, 2), "*": (3, 4), "/": (3, 4), "^": (7, 6)}
_SIGN_BINDING = 5


def parse_formula(tokens: Tokens, parameters: Mapping[str, int]) -> Formula:
    steps: Formula = []

    def parse(binding: int, depth: int) -> None:
        if depth > MAX_NESTING:
            raise tokens.error(f"this angle is nested deeper than the limit of {MAX_NESTING}")
        text = tokens.current
        if text in ("-", "+"):
            tokens.take()
            parse(_SIGN_BINDING, depth + 1)
            if text == "-":
                steps.append("negate")
        elif text == "(" or text in FUNCTIONS:
            tokens.take()
            if text != "(":
                tokens.expect("(")
            parse(0, depth + 1)
            tokens.expect(")")
            if text != "(":
                steps.append(text)
        else:
            steps.append(_parse_atom(tokens, parameters))
        while tokens.current in _BINDING and _BINDING[tokens.current][0] >= binding:
            symbol = tokens.take()
            parse(_BINDING[symbol][1], depth + 1)
            steps.append(symbol)

    parse(0, 0)
    return steps


def _parse_atom(tokens: Tokens, parameters: Mapping[str, int]) -> float | int:
    text = tokens.current
    if text == "pi":
        value: float = math.pi
    elif text in parameters:
        value = parameters[text]
    elif text.isascii() and text.removeprefix(".")[:1].isdigit():
        value = float(text)
        if math.isinf(value):
            raise tokens.error(f"the number {quote(text)} is too large")
    elif text.isidentifier():
        raise tokens.error(f"{quote(text)} is not 'pi', a function or a parameter of an enclosing gate")
    else:
        raise tokens.unexpected("an angle")
    tokens.take()
    return value


def evaluate(formula: Formula, arguments: Sequence[Any] = ()) -> Any:
    """A float, or a symbolic value if it depends on a symbolic argument."""
    stack: list[Any] = []
    for step in formula:
        if isinstance(step, float):
            stack.append(step)
        elif isinstance(step, int):
            stack.append(arguments[step])
        elif step in _BINARY:
            stack[-2:] = [_apply(step, *stack[-2:])]
        else:
            stack[-1] = _apply(step, stack[-1])
    return stack[0]


def _apply(step: str, *operands: Any) -> Any:
    symbolic = not all(isinstance(operand, float) for operand in operands)
    function = _BINARY[step] if step in _BINARY else _UNARY[step][symbolic]
    if symbolic:
        return function(*operands)
    try:
        result = function(*operands)
    except (ArithmeticError, ValueError):
        result = math.nan
    if isinstance(result, float) and math.isfinite(result):
        return result
    shown = [f"{operand:.10g}" for operand in operands]
    text = f" {step} ".join(shown) if step in _BINARY else f"{step}({shown[0]})"
    raise InvalidValueError(f"{text} is not a finite real number")
