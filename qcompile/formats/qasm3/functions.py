"""The built-in functions."""

import cmath
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from qcompile._support.errors import InvalidValueError
from qcompile.formats.qasm3 import bit_patterns, operators, values
from qcompile.formats.qasm3.outcomes import combine
from qcompile.frontend.symbolic.sources import checked_apply
from qcompile.ir.expression import FUNCTIONS


class Function(NamedTuple):
    argument_count: int
    apply: Callable[..., Any]
    takes_reals: bool = True


_SPELLINGS = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "ln": "log", "ceiling": "ceil"}
_ON_COMPLEX = {"exp": cmath.exp, "sqrt": cmath.sqrt}


def _on_numbers(name: str, value: Any) -> Any:
    def leaf(argument: Any) -> Any:
        if isinstance(argument, complex) and name in _ON_COMPLEX:
            try:
                return _ON_COMPLEX[name](argument)
            except OverflowError:
                raise InvalidValueError("this number is too large") from None
        checked = argument if name in FUNCTIONS else values.plain_number(argument, name)
        return checked_apply(name, values.real(checked))

    return combine(leaf, values.number(value))


def _part(name: str, value: Any) -> Any:
    return combine(getattr, values.convert(value, values.Type("complex")), name)


BUILT_IN_FUNCTIONS = {
    **{
        name: Function(1, partial(_on_numbers, _SPELLINGS.get(name, name)))
        for name in (*FUNCTIONS, *_SPELLINGS, "floor")
    },
    "real": Function(1, partial(_part, "real")),
    "imag": Function(1, partial(_part, "imag")),
    "mod": Function(2, partial(operators.binary, "%"), takes_reals=False),
    "popcount": Function(1, bit_patterns.popcount, takes_reals=False),
    "rotl": Function(2, partial(bit_patterns.rotated, 1), takes_reals=False),
    "rotr": Function(2, partial(bit_patterns.rotated, -1), takes_reals=False),
}
