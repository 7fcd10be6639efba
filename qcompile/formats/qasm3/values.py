"""Classical values and their conversions.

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
from qcompile.formats.qasm3.durations import Duration
from qcompile.formats.qasm3.outcomes import Branch, Truth, both, combine, negation
from qcompile.ir.expression import Expression, Scalar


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
PROMOTED_WIDTH = 32
"""The standard follows C99, where narrower integers are promoted before any arithmetic."""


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
    check_length(len(value.bits))
    total: Any = 0
    for place, bit in enumerate(value.bits):
        if bit is not False:
            weight = -(1 << place) if value.signed and place == len(value.bits) - 1 else 1 << place
            total = combine(lambda rest, bit, weight: rest + weight if bit else rest, total, bit, weight)
    if len(value.bits) < PROMOTED_WIDTH:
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
        return negation(equal_bits(value.bits, (False,) * len(value.bits)))
    return combine(lambda leaf: bool(plain_number(leaf, "a condition")), value)


def checked(value: Any) -> Any:
    """Refuse a number that is too large."""
    if isinstance(value, int):
        check_length(value.bit_length())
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
        bits = in_bits(value, width or 1)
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
    return combine(partial(convert_leaf, target), number(value))


def convert_leaf(target: Type, value: Any) -> Any:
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


def in_bits(value: Any, width: int) -> tuple[Truth, ...] | None:
    """The value in exactly this many bits, in two's complement. None if it does not fit."""
    if isinstance(value, BitString):
        return value.bits if len(value.bits) == width else None
    value = combine(lambda leaf: pattern(leaf) if getattr(leaf, "width", None) == width else leaf, value)
    fits = combine(lambda leaf: isinstance(leaf, int) and -(1 << width) // 2 <= leaf < 1 << width, value)
    if fits is not True:
        return None
    if isinstance(value, int):
        return tuple(digit == "1" for digit in reversed(f"{value % (1 << width):0{width}b}"))
    check_length(width)
    return tuple(combine(lambda leaf, place: bool(leaf >> place & 1), value, place) for place in range(width))


def equal_bits(left: tuple[Truth, ...], right: tuple[Truth, ...]) -> Any:
    agreements = [combine(operator.eq, a, b) for a, b in zip(left, right, strict=True) if a is not b]
    if sum(isinstance(each, Branch) for each in agreements) > MAX_COMPARED_BITS:
        raise InvalidValueError(f"this compares more than {MAX_COMPARED_BITS} measured bits, the limit")
    return reduce(both, agreements, True)


def plain_number(value: Any, role: str) -> int | float:
    """Refuse a value that is no number, or is not known until the circuit runs."""
    if not isinstance(value, int | float):
        raise InvalidValueError(f"{role} cannot use {describe(value)}")
    return value


def check_length(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise InvalidValueError(f"this integer is larger than the limit of {MAX_INTEGER_BITS:,} bits")


CONSTANTS = {"pi": math.pi, "π": math.pi, "tau": math.tau, "τ": math.tau, "euler": math.e, "ℇ": math.e}
