"""The bits of integers and angles: reading and writing one, counting them and rotating them."""

from functools import partial, reduce
from typing import Any

from qcompile._support.errors import InvalidValueError
from qcompile.formats.qasm3 import operators, values
from qcompile.formats.qasm3.outcomes import Branch, combine
from qcompile.formats.qasm3.values import Angle, BitString, Sized, Type, describe


def type_of(value: Any) -> Type:
    """The type that an integer or an angle remembers. Any other integer is an `int`."""
    if isinstance(value, Angle):
        return Type("angle", value.width)
    return value.type if isinstance(value, Sized) else Type("int")


def width_of(value: Any, kind: Type) -> int:
    if kind.kind == "angle":
        return values.angle_width(kind.width)
    return len(value.bits) if isinstance(value, BitString) else kind.width or 64


def bit_at(value: Any, place: int) -> Any:
    if isinstance(value, BitString):
        return value.bits[place]
    return combine(lambda leaf: bool(values.pattern(leaf) >> place & 1), value)


def with_bit(value: Any, kind: Type, place: int, bit: Any) -> Any:
    """The value with one bit replaced."""
    if kind.kind != "angle" and (isinstance(value, BitString) or isinstance(bit, Branch)):
        bits = list(values.convert(value, Type("bit", width_of(value, kind))).bits)
        bits[place] = bit
        return values.convert(BitString(tuple(bits)), kind)

    def replaced(leaf: Any, level: bool) -> Any:
        return _from_pattern(values.pattern(leaf) & ~(1 << place) | level << place, kind)

    return combine(replaced, value, bit)


def _from_pattern(pattern: int, kind: Type) -> Any:
    if kind.kind == "angle":
        return Angle.of_steps(pattern, values.angle_width(kind.width))
    return Sized.wrap(pattern, kind)


def popcount(value: Any) -> Any:
    if isinstance(value, BitString):
        return reduce(partial(operators.binary, "+"), value.bits, 0)

    def count(leaf: Any) -> int:
        pattern = values.pattern(leaf)
        return (pattern % (1 << width_of(leaf, type_of(leaf))) if pattern < 0 else pattern).bit_count()

    return combine(count, value)


def rotated(direction: int, value: Any, distance: Any) -> Any:
    """The direction is 1 for `rotl`, which moves each bit to a more significant place, and -1 for `rotr`."""
    places = direction * values.integer(distance, "the distance of a rotation")
    if isinstance(value, BitString):
        cut = -places % len(value.bits)
        return BitString(value.bits[cut:] + value.bits[:cut], value.signed)

    def rotate(leaf: Any) -> Any:
        kind = type_of(leaf)
        if kind.width is None:
            raise InvalidValueError(
                f"a rotation needs bits, or a value with a size such as uint[8](...), not {describe(leaf)}"
            )
        shifted = values.pattern(leaf) % (1 << kind.width) << places % kind.width
        return _from_pattern(shifted | shifted >> kind.width, kind)

    return combine(rotate, value)
