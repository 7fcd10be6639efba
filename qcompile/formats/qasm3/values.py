"""Classical values, their conversions and their operators.

A value is a bool (which a bit is too), an int, a float or an `Angle`, a complex number, an `Expression` of
inputs, a `Duration`, a `Branch` over any of those, or a `BitString` of bits.
"""

from __future__ import annotations

import cmath
import math
import operator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple, Self

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_COMPARED_BITS, MAX_INTEGER_BITS
from qcompile.formats.qasm3 import durations
from qcompile.formats.qasm3.durations import Duration
from qcompile.formats.qasm3.outcomes import Branch, Truth, both, combine, negation
from qcompile.frontend.symbolic.sources import checked_apply
from qcompile.ir.expression import BINARY_OPERATORS, Expression, Scalar


class Type(NamedTuple):
    kind: str
    """One of bool, bit, int, uint, float, angle, complex and duration."""
    width: int | None = None

    @property
    def is_real(self) -> bool:
        return self.kind in ("float", "angle")

    def __str__(self) -> str:
        return self.kind if self.width is None else f"{self.kind}[{self.width}]"


BIT = Type("bit")
FLOAT = Type("float")


@dataclass(frozen=True)
class BitString:
    """Bits, least significant first. A tree for each of n bits compares in n cases, and one tree in 2ⁿ."""

    bits: tuple[Truth, ...]
    signed: bool = False


class Sized(int):
    """An integer that remembers its type, for the operators that depend on a width."""

    type: Type

    @classmethod
    def wrap(cls, number: int, kind: Type) -> Self:
        modulus = 1 << (kind.width or 64)
        lowest = -modulus // 2 if kind.kind == "int" else 0
        result = cls((number - lowest) % modulus + lowest)
        result.type = kind
        return result


class Angle(float):
    """The value of an `angle`: from 0 to 2π, and a whole number of steps of 2π / 2**width if it is sized."""

    width: int | None

    @classmethod
    def wrap(cls, radians: float, width: int | None) -> Self:
        if width is not None and width <= _FRACTION_BITS:
            if isinstance(radians, Angle) and radians.width:  # A tie must go to the even side.
                return cls.of_steps(round(Fraction(pattern(radians) << width, 1 << radians.width)), width)
            return cls.of_steps(round(radians % math.tau / math.tau * 2**width), width)
        result = cls(radians % math.tau)
        result.width = None
        return result

    @classmethod
    def of_steps(cls, steps: int, width: int) -> Self:
        result = cls(steps % 2**width * math.tau / 2**width)
        result.width = width
        return result

    def steps(self, width: int) -> int:
        return round(self / math.tau * (1 << width))


_FRACTION_BITS = 52
"""The precision of a double. A wider angle is kept as an unsized one."""
_FINE_ANGLE_BITS = 16
"""An input is never rounded to an angle's width. From this width on, the difference is below 5e-5."""
_PROMOTED_WIDTH = 32
"""The standard follows C99, where narrower integers are promoted before any arithmetic."""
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


def describe(value: object) -> str:
    match value:
        case Branch():
            return "a value that depends on a measurement"
        case Expression():
            return "a value that depends on an input"
        case BitString():
            return f"{len(value.bits)} bits"
        case Duration():
            return "a duration"
        case int() if value.bit_length() > 64:
            return f"an integer of {value.bit_length():,} bits"
        case int() | float():
            return str(value).lower()
    return str(value)


def number(value: Any) -> Any:
    """A bit string as the integer that it spells, and any other value as it is."""
    if not isinstance(value, BitString):
        return value
    _check_length(len(value.bits))
    total: Any = 0
    for place, bit in enumerate(value.bits):
        if bit is not False:
            weight = -(1 << place) if value.signed and place == len(value.bits) - 1 else 1 << place
            total = combine(lambda rest, bit, weight: rest + weight if bit else rest, total, bit, weight)
    if len(value.bits) < _PROMOTED_WIDTH:
        return total
    return combine(Sized.wrap, total, Type("int" if value.signed else "uint", len(value.bits)))


def integer(value: Any, role: str) -> int:
    value = number(value)
    if not isinstance(value, int):
        raise InvalidValueError(f"{role} must be an integer known before the run, not {describe(value)}")
    return int(checked(value))


def angle_width(width: int | None) -> int:
    if width is None or width > _FRACTION_BITS:
        raise InvalidValueError(f"the bits of an angle need it to have a size of at most {_FRACTION_BITS}")
    return width


def pattern(value: Any) -> int:
    """The integer that has the bits of an integer or an angle."""
    if isinstance(value, Angle):
        return value.steps(angle_width(value.width))
    return integer(value, "a value whose bits are used")


def real(value: Any) -> Scalar:
    if isinstance(value, Expression):
        return value
    if not isinstance(value, int | float):
        raise InvalidValueError(f"expected a real number, not {describe(value)}")
    if abs(value) > 1e300:
        raise InvalidValueError(f"{describe(value)} is too large")
    return float(value)


def truth(value: Any) -> Any:
    if isinstance(value, BitString):
        return negation(_equal(value.bits, (False,) * len(value.bits)))
    return combine(lambda leaf: bool(plain_number(leaf, "a condition")), value)


def checked(value: Any) -> Any:
    """Refuse a number that is too large."""
    if isinstance(value, int):
        _check_length(value.bit_length())
    elif isinstance(value, float | complex) and not cmath.isfinite(value):
        raise InvalidValueError("this number is too large")
    return value


def convert(value: Any, target: Type) -> Any:
    """The value that a cast gives, or that a variable of this type takes."""
    kind, width = target
    if kind == "float" and type(value) in (float, int):  # a shortcut for the most common case
        return real(value)
    if kind == "bool":
        return truth(value)
    if kind == "bit":
        bits = _bits(value, width or 1)
        if bits is None:
            is_integer = combine(lambda leaf: isinstance(leaf, int), value) is True
            hint = (
                f"; to wrap an integer that may not fit, write uint[{width or 1}](...)" if is_integer else ""
            )
            raise InvalidValueError(f"{target} cannot hold {describe(value)}{hint}")
        return BitString(bits) if width else bits[0]
    if kind in ("int", "uint") and isinstance(value, BitString) and not value.signed:
        width = width or max(64, len(value.bits) + 1)
        return BitString((value.bits + (False,) * width)[:width], signed=kind == "int")
    if kind == "angle" and isinstance(value, BitString):
        if len(value.bits) != angle_width(width):
            raise InvalidValueError(f"{target} cannot hold {describe(value)}")
        return combine(Angle.of_steps, number(value), width)
    return combine(partial(_convert_leaf, target), number(value))


def _convert_leaf(target: Type, value: Any) -> Any:
    kind, width = target
    if kind == "duration":
        if not isinstance(value, Duration):
            raise InvalidValueError(f"expected a duration such as 10ns, not {describe(value)}")
        return value
    if kind == "complex":
        if isinstance(value, complex):
            return value
        return complex(plain_number(real(value), "a complex number"))
    if kind == "angle" and isinstance(value, Angle):
        return Angle.wrap(value, width)
    if kind in ("int", "uint"):
        if isinstance(value, Angle):
            raise InvalidValueError(
                f"{target} cannot hold an angle; convert it with bit[n](...) or float(...)"
            )
        whole = int(plain_number(value, str(target)))
        return whole if target == Type("int") else Sized.wrap(whole, target)
    value = real(value)
    if kind == "float":
        return value
    if isinstance(value, Expression):
        if width is not None and width < _FINE_ANGLE_BITS:
            raise InvalidValueError(f"{target} cannot round {describe(value)}; use a float")
        return value
    return Angle.wrap(value, width)


def _bits(value: Any, width: int) -> tuple[Truth, ...] | None:
    """The value in exactly this many bits, in two's complement. None if it does not fit."""
    if isinstance(value, BitString):
        return value.bits if len(value.bits) == width else None
    value = combine(lambda leaf: pattern(leaf) if getattr(leaf, "width", None) == width else leaf, value)
    fits = combine(lambda leaf: isinstance(leaf, int) and -(1 << width) // 2 <= leaf < 1 << width, value)
    if fits is not True:
        return None
    if isinstance(value, int):
        return tuple(digit == "1" for digit in reversed(f"{value % (1 << width):0{width}b}"))
    _check_length(width)
    return tuple(combine(lambda leaf, place: bool(leaf >> place & 1), value, place) for place in range(width))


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
    other = None if isinstance(right, int) and right < 0 and not left.signed else _bits(right, width)
    if symbol in _BITWISE:
        if other is None:
            return None
        return BitString(tuple(map(partial(combine, _BITWISE[symbol]), left.bits, other)), left.signed)
    if other is None and isinstance(right, BitString):
        return None
    equal = other is not None and _equal(left.bits, other)
    return equal if symbol == "==" else negation(equal)


def _equal(left: tuple[Truth, ...], right: tuple[Truth, ...]) -> Any:
    agreements = [combine(operator.eq, a, b) for a, b in zip(left, right, strict=True) if a is not b]
    if sum(isinstance(each, Branch) for each in agreements) > MAX_COMPARED_BITS:
        raise InvalidValueError(f"this compares more than {MAX_COMPARED_BITS} measured bits, the limit")
    return reduce(both, agreements, True)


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
        return checked(_ON_COMPLEX[symbol](*(_convert_leaf(Type("complex"), x) for x in (left, right))))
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
    types = [x.type for x in operands if isinstance(x, Sized) and (x.type.width or 0) >= _PROMOTED_WIDTH]
    if not types:
        return None
    for operand in operands:
        if not _has_width(operand) and operand.bit_length() >= _PROMOTED_WIDTH:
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
        _check_length((abs(left).bit_length() - 1) * right)
        return left**right
    if symbol == "<<":
        _check_length(right)
        return Sized.wrap(left << right, left.type) if isinstance(left, Sized) else left << right
    if not right:
        raise InvalidValueError("division by zero")
    quotient = math.trunc(Fraction(left, right))  # Division rounds towards zero, as in C.
    return quotient if symbol == "/" else left - quotient * right


def plain_number(value: Any, role: str) -> int | float:
    """Refuse a value that is no number, or is not known until the circuit runs."""
    if not isinstance(value, int | float):
        raise InvalidValueError(f"{role} cannot use {describe(value)}")
    return value


def _check_length(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise InvalidValueError(f"this integer is larger than the limit of {MAX_INTEGER_BITS:,} bits")


CONSTANTS = {"pi": math.pi, "π": math.pi, "tau": math.tau, "τ": math.tau, "euler": math.e, "ℇ": math.e}
