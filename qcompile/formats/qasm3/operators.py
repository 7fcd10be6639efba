"""The operators on classical values, with the standard's rules for each type."""

from __future__ import annotations

import math
import operator
from fractions import Fraction
from functools import partial
from typing import Any

from qcompile._support.errors import InvalidValueError
from qcompile.formats.qasm3 import durations
from qcompile.formats.qasm3.durations import Duration
from qcompile.formats.qasm3.outcomes import combine, negation
from qcompile.formats.qasm3.values import (
    PROMOTED_WIDTH,
    Angle,
    BitString,
    Sized,
    Type,
    angle_width,
    check_length,
    checked,
    convert_leaf,
    describe,
    equal_bits,
    in_bits,
    integer,
    number,
    pattern,
    plain_number,
    real,
    truth,
)
from qcompile.frontend.symbolic.sources import checked_apply
from qcompile.ir.expression import BINARY_OPERATORS, Expression

_TYPED_BY_LEFT = ("**", "<<", ">>")
"""The operators whose result has the type of the left operand alone."""
_WITH_A_FLOAT = ({float}, {float, int})
"""The types of two plain numbers whose arithmetic is that of reals."""
_REAL = {symbol: name for name, symbol in BINARY_OPERATORS.items()}
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_EXACT = _BITWISE | {"+": operator.add, "-": operator.sub, "*": operator.mul, ">>": operator.rshift}
_ON_COMPLEX = {symbol: _EXACT[symbol] for symbol in "+-*"} | {
    "/": operator.truediv,
    "**": operator.pow,
    "==": operator.eq,
    "!=": operator.ne,
}


def unary(symbol: str, value: Any) -> Any:
    if symbol == "!":
        return negation(truth(value))
    if symbol == "-":
        return -real(value) if type(value) is float else binary("*", -1, value)
    if isinstance(value, BitString):
        return BitString(tuple(map(negation, value.bits)), value.signed)
    return combine(_complement, value)


def _complement(value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, Angle):
        return Angle.of_steps(~pattern(value), angle_width(value.width))
    result = ~integer(value, "the operand of '~'")
    return Sized.wrap(result, value.type) if isinstance(value, Sized) else result


def binary(symbol: str, left: Any, right: Any) -> Any:
    if symbol in _REAL and {type(left), type(right)} in _WITH_A_FLOAT:  # a shortcut for a constant angle
        return checked_apply(_REAL[symbol], real(left), real(right))
    if isinstance(right, BitString) and not isinstance(left, BitString) and symbol in ("==", "!=", *_BITWISE):
        left, right = right, left
    result = _bit_by_bit(symbol, left, right) if isinstance(left, BitString) else None
    if result is not None:
        return result
    return combine(partial(_arithmetic, symbol), number(left), number(right))


def _bit_by_bit(symbol: str, left: BitString, right: Any) -> Any:
    """Apply an operator to each bit apart. The result is None if the operands must be taken as numbers."""
    width = len(left.bits)
    if symbol in ("<<", ">>") and not left.signed and isinstance(right, int) and right >= 0:
        zeros = (False,) * min(right, width)
        return BitString((zeros + left.bits)[:width] if symbol == "<<" else (left.bits + zeros)[-width:])
    if symbol not in ("==", "!=", *_BITWISE) or not isinstance(right, int | BitString):
        return None
    # A signed string also matches its unsigned reading: the standard's own examples test `int[2](c) == 3`.
    other = None if isinstance(right, int) and right < 0 and not left.signed else in_bits(right, width)
    if symbol in _BITWISE:
        if other is None:
            return None
        return BitString(tuple(map(partial(combine, _BITWISE[symbol]), left.bits, other)), left.signed)
    if other is None and isinstance(right, BitString):
        return None
    equal = other is not None and equal_bits(left.bits, other)
    return equal if symbol == "==" else negation(equal)


def _arithmetic(symbol: str, left: Any, right: Any) -> Any:
    if isinstance(left, Duration) or isinstance(right, Duration):
        return _duration_arithmetic(symbol, left, right)
    if isinstance(left, complex) or isinstance(right, complex):
        return _complex_arithmetic(symbol, left, right)
    common = _common_type(symbol, left, right)
    # The standard gives a literal no width, so beside one an unsigned integer may go negative, as in `i - 1`.
    is_converted = (
        common is not None and symbol not in _TYPED_BY_LEFT and _has_width(left) and _has_width(right)
    )
    if common and is_converted:
        left, right = Sized.wrap(left, common), Sized.wrap(right, common)
    if symbol in ("==", "!=") and isinstance(left, Angle) != isinstance(right, Angle):
        width = left.width if isinstance(left, Angle) else right.width
        left, right = (Angle.wrap(plain_number(side, "a comparison"), width) for side in (left, right))
    if symbol in _COMPARISONS:
        return _COMPARISONS[symbol](plain_number(left, "a comparison"), plain_number(right, "a comparison"))
    if isinstance(left, int) and isinstance(right, int) and not (symbol == "**" and right < 0):
        result = checked(_integer_arithmetic(symbol, left, right))
        keeps_type = symbol == ">>" or (symbol in _BITWISE and _same_type(left, right))
        if keeps_type and isinstance(left, Sized):
            return Sized.wrap(result, left.type)
        if common is None or (result < 0 and common.kind == "uint" and not is_converted):
            return result
        return Sized.wrap(result, common)
    result = _angle_arithmetic(symbol, left, right)
    if result is not None:
        return result
    if symbol in _REAL:
        return checked_apply(_REAL[symbol], real(left), real(right))
    if symbol == "%":
        return checked_apply("fmod", real(plain_number(left, "'%'")), real(plain_number(right, "'%'")))
    hint = "; a power is written '**'" if symbol == "^" else ""
    raise InvalidValueError(f"{symbol!r} needs integers, not {describe(left)} and {describe(right)}{hint}")


def _duration_arithmetic(symbol: str, left: Any, right: Any) -> Any:
    if symbol == "*" and isinstance(right, Duration):
        left, right = right, left
    try:
        if isinstance(left, Duration) and isinstance(right, Duration):
            if symbol in ("+", "-"):
                return left.plus(right if symbol == "+" else right.times(Fraction(-1)))
            if symbol in _COMPARISONS:
                return _COMPARISONS[symbol](*durations.in_one_unit(left, right))
            if symbol == "/":
                return float(operator.truediv(*durations.in_one_unit(left, right)))
        elif isinstance(left, Duration) and symbol in ("*", "/"):
            factor = real(right)
            if isinstance(factor, Expression):
                return durations.UNKNOWN
            return left.times(Fraction(repr(factor)) ** (1 if symbol == "*" else -1))
    except ArithmeticError:
        raise InvalidValueError(f"this {symbol!r} of a duration has no finite value") from None
    raise InvalidValueError(f"{symbol!r} is not supported on {describe(left)} and {describe(right)}")


def _complex_arithmetic(symbol: str, left: Any, right: Any) -> Any:
    if symbol not in _ON_COMPLEX:
        raise InvalidValueError(f"{symbol!r} is not supported on complex numbers")
    try:
        return checked(_ON_COMPLEX[symbol](*(convert_leaf(Type("complex"), x) for x in (left, right))))
    except ArithmeticError:
        raise InvalidValueError(f"{left} {symbol} {right} is not a finite number") from None


def _has_width(value: Any) -> bool:
    return isinstance(value, Sized) and value.type.width is not None


def _same_type(left: Any, right: Any) -> bool:
    return isinstance(left, Sized) and isinstance(right, Sized) and left.type == right.type


def _common_type(symbol: str, left: Any, right: Any) -> Type | None:
    """The type in which two integers are combined. None unless one has a width that is not promoted."""
    if not (isinstance(left, int) and isinstance(right, int)):
        return None
    operands = [left] if symbol in _TYPED_BY_LEFT else [left, right]
    types = [x.type for x in operands if isinstance(x, Sized) and (x.type.width or 0) >= PROMOTED_WIDTH]
    if not types:
        return None
    for operand in operands:
        if not _has_width(operand) and operand.bit_length() >= PROMOTED_WIDTH:
            types.append(Type("int", max(64, operand.bit_length())))
    return max(types, key=lambda each: (each.width, each.kind == "uint"))


def _angle_arithmetic(symbol: str, left: Any, right: Any) -> Any:
    """The operations that the standard defines on the bits of angles. None for those on real numbers."""
    if symbol == "*" and isinstance(left, int):
        left, right = right, left
    if not isinstance(left, Angle):
        return None
    is_bitwise = symbol in _BITWISE and isinstance(right, Angle) and left.width == right.width
    if is_bitwise or (symbol in ("<<", ">>") and isinstance(right, int)):
        return Angle.of_steps(
            _integer_arithmetic(symbol, pattern(left), pattern(right)), angle_width(left.width)
        )
    if isinstance(right, Angle) and symbol in ("+", "-", "/"):
        width = max(left.width, right.width) if left.width and right.width else None
    elif isinstance(right, int) and symbol in ("*", "/"):
        width = left.width
    else:
        return None
    if width is None:
        result = checked_apply(_REAL[symbol], real(left), real(right))
        assert isinstance(result, float)
    else:
        operand = right.steps(width) if isinstance(right, Angle) else right
        result = _integer_arithmetic(symbol, left.steps(width), operand)
    if symbol == "/" and isinstance(right, Angle):
        return int(round(result, 9))  # A whole quotient of doubles may be a rounding error short.
    return Angle.wrap(result, None) if width is None else Angle.of_steps(int(result), width)


def _integer_arithmetic(symbol: str, left: int, right: int) -> Any:
    if symbol in ("<<", ">>") and right < 0:
        raise InvalidValueError(f"cannot shift by {describe(right)}")
    if symbol in _EXACT:
        return _EXACT[symbol](left, right)
    if symbol == "**":
        check_length((abs(left).bit_length() - 1) * right)
        return left**right
    if symbol == "<<":
        check_length(right)
        return Sized.wrap(left << right, left.type) if isinstance(left, Sized) else left << right
    if not right:
        raise InvalidValueError("division by zero")
    quotient = math.trunc(Fraction(left, right))  # Division rounds towards zero, as in C.
    return quotient if symbol == "/" else left - quotient * right
