"""Angles as short text."""

import numpy as np

from qcompile.frontend.symbolic.scopes import Shapes
from qcompile.frontend.symbolic.selection import row_major_strides, strided
from qcompile.ir.expression import BINARY_OPERATORS, Expression, Scalar, add, postorder

_PRECEDENCE = {"add": 1, "subtract": 1, "multiply": 2, "divide": 2, "power": 3}
_ATOM = 4


def expression_text(value: Scalar, shapes: Shapes, enclosed: bool = False) -> str:
    """A short form of an expression, with "..." for its deep parts. `enclosed` brackets a sum."""
    return _text(value, shapes, 2 if enclosed else 0, depth=4)


def _text(value: Scalar, shapes: Shapes, context: int, depth: int) -> str:
    if not isinstance(value, Expression):
        digits = 9 if abs(value) < 1e9 and value % 1 == 0 else 4  # a whole number may be part of an index
        text, precedence = f"{value:.{digits}g}", _ATOM if value >= 0 else 2
    elif value.operator == "entry":
        return _entry_text(value, shapes)
    elif value.operator == "counter":
        return f"i{value.payload}"
    elif depth == 0:
        return "..."
    elif value.operator == "lookup":
        items = [_text(item, shapes, 0, 0) for item in value.payload[:2]] + ["..."] * (len(value.payload) > 2)
        return f"[{','.join(items)}][{_text(value.operands[0], shapes, 0, depth - 1)}]"
    elif value.operator not in BINARY_OPERATORS:
        return f"{value.operator}({_text(value.operands[0], shapes, 0, depth - 1)})"
    else:
        symbol, precedence = BINARY_OPERATORS[value.operator], _PRECEDENCE[value.operator]
        left = _text(value.operands[0], shapes, precedence + (symbol == "**"), depth - 1)
        right = _text(value.operands[1], shapes, precedence + (symbol in "-/"), depth - 1)
        if symbol == "*" and value.operands[0] == -1:
            text = f"-{right}"
        else:
            text = left + right if symbol == "+" and right.startswith("-") else left + symbol + right
    return f"({text})" if precedence < context else text


def _entry_text(node: Expression, shapes: Shapes) -> str:
    """An entry by its indices, if its counters step along the first axes, or else by its flat position."""
    (name, offset), (shift,) = node.payload, node.operands
    shape, title = shapes[name], name if name.isprintable() else repr(name)
    counters = [part for part in postorder([shift]) if part.operator == "counter"]
    strides = row_major_strides(shape)[: len(counters)]
    if strided(strides, counters) != shift or (strides and offset >= strides[-1]):
        return f"{title}.flat[{_text(add(shift, float(offset)), shapes, 0, depth=4)}]"
    indices = [f"i{part.payload}" for part in counters]
    indices += map(str, np.unravel_index(offset, shape)[len(counters) :])
    return f"{title}[{','.join(indices)}]" if indices else str(title)
