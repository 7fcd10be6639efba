"""Angles as short text."""

import numpy as np

from qcompile.frontend.symbolic.scopes import Shapes
from qcompile.frontend.symbolic.selection import row_major_strides, strided
from qcompile.ir.expression import BINARY_OPERATORS, Expression, Scalar, add, postorder

_SUM, _PRODUCT, _POWER, _ATOM = 1, 2, 3, 4
_PRECEDENCE = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "**": _POWER}
_MAX_DEPTH = 4


def expression_text(value: Scalar, shapes: Shapes, *, as_factor: bool = False) -> str:
    """Return a short form of an expression, with "..." for its deep parts. `as_factor` brackets a sum."""
    return _text(value, shapes, _MAX_DEPTH, _PRODUCT if as_factor else _SUM)


def _text(value: Scalar, shapes: Shapes, depth: int, context: int = _SUM) -> str:
    """Show `depth` levels of operators. The text is bracketed if its precedence is below `context`."""
    if not isinstance(value, Expression):
        digits = 9 if abs(value) < 1e9 and value % 1 == 0 else 4  # a whole number may be part of an index
        text = f"{value:.{digits}g}"
        precedence = _ATOM if value >= 0 else _PRODUCT
    elif value.operator == "entry":
        return _entry_text(value, shapes)
    elif value.operator == "counter":
        return f"i{value.payload}"
    elif depth == 0:
        return "..."
    elif value.operator == "lookup":
        items = [_text(item, shapes, 0) for item in value.payload[:2]]
        if len(value.payload) > 2:
            items.append("...")
        return f"[{','.join(items)}][{_text(value.operands[0], shapes, depth - 1)}]"
    elif value.operator not in BINARY_OPERATORS:
        return f"{value.operator}({_text(value.operands[0], shapes, depth - 1)})"
    else:
        symbol = BINARY_OPERATORS[value.operator]
        precedence = _PRECEDENCE[symbol]
        # (a**b)**c, a-(b-c) and a/(b/c) need their brackets, although the precedences are equal.
        left = _text(value.operands[0], shapes, depth - 1, _ATOM if symbol == "**" else precedence)
        right_context = precedence + 1 if symbol in ("-", "/") else precedence
        right = _text(value.operands[1], shapes, depth - 1, right_context)
        if symbol == "*" and value.operands[0] == -1:
            text = f"-{right}"
        elif symbol == "+" and right.startswith("-"):
            text = left + right
        else:
            text = left + symbol + right
    return f"({text})" if precedence < context else text


def _entry_text(node: Expression, shapes: Shapes) -> str:
    """Show an entry by its indices if its counters step along the first axes, or else by flat position."""
    (name, offset), (shift,) = node.payload, node.operands
    shape = shapes[name]
    title = name if name.isprintable() else repr(name)
    counters = [part for part in postorder([shift]) if part.operator == "counter"]
    strides = row_major_strides(shape)[: len(counters)]
    if strided(strides, counters) != shift or (strides and offset >= strides[-1]):
        return f"{title}.flat[{expression_text(add(shift, float(offset)), shapes)}]"
    indices = [f"i{part.payload}" for part in counters]
    indices += map(str, np.unravel_index(offset, shape)[len(counters) :])
    return f"{title}[{','.join(indices)}]" if indices else str(title)
