"""Angles as short text."""

import numpy as np

from qcompile.frontend.symbolic.scopes import Declarations
from qcompile.frontend.symbolic.selection import row_major_strides, strided
from qcompile.ir.expression import BINARY_OPERATORS, Expression, Scalar, add, postorder

_SUM, _PRODUCT, _POWER, _ATOM = 1, 2, 3, 4
_PRECEDENCE = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "**": _POWER}
_MAX_DEPTH = 4


def expression_text(value: Scalar, declared: Declarations, *, as_factor: bool = False) -> str:
    """Return a short form of an expression, with "..." for its deep parts. `as_factor` brackets a sum."""
    return _text(value, declared, _MAX_DEPTH, _PRODUCT if as_factor else _SUM)


def _text(value: Scalar, declared: Declarations, depth: int, context: int = _SUM) -> str:
    """Show `depth` levels of operators. The text is bracketed if its precedence is below `context`."""
    if not isinstance(value, Expression):
        digits = 9 if abs(value) < 1e9 and value % 1 == 0 else 4  # a whole number may be part of an index
        text = f"{value:.{digits}g}"
        precedence = _ATOM if value >= 0 else _PRODUCT
    elif value.operator == "entry":
        return _entry_text(value, declared)
    elif value.operator == "counter":
        return f"i{value.payload}"
    elif depth == 0:
        return "..."
    elif value.operator == "lookup":
        items = [_text(item, declared, 0) for item in value.payload[:2]]
        if len(value.payload) > 2:
            items.append("...")
        return f"[{','.join(items)}][{_text(value.operands[0], declared, depth - 1)}]"
    elif value.operator not in BINARY_OPERATORS:
        return f"{value.operator}({_text(value.operands[0], declared, depth - 1)})"
    else:
        symbol = BINARY_OPERATORS[value.operator]
        precedence = _PRECEDENCE[symbol]
        # (a**b)**c, a-(b-c) and a/(b/c) need their brackets, although the precedences are equal.
        left = _text(value.operands[0], declared, depth - 1, _ATOM if symbol == "**" else precedence)
        right_context = precedence + 1 if symbol in ("-", "/") else precedence
        right = _text(value.operands[1], declared, depth - 1, right_context)
        if symbol == "*" and value.operands[0] == -1:
            text = f"-{right}"
        elif symbol == "+" and right.startswith("-"):
            text = left + right
        else:
            text = left + symbol + right
    return f"({text})" if precedence < context else text


def _entry_text(node: Expression, declared: Declarations) -> str:
    """Show an entry by its indices if its counters step along the first axes, or else by flat position."""
    (name, offset), (shift,) = node.payload, node.operands
    shape, is_complex = declared[name].real_shape, declared[name].dtype is complex
    title = name if name.isprintable() else repr(name)
    counters = [part for part in postorder([shift]) if part.operator == "counter"]
    strides = row_major_strides(shape)[: min(len(counters), len(declared[name].shape))]
    if strided(strides, counters) != shift or (strides and offset >= strides[-1]):
        flat = ".view(float).flat" if is_complex else ".flat"
        return f"{title}{flat}[{expression_text(add(shift, float(offset)), declared)}]"
    indices = [f"i{part.payload}" for part in counters]
    indices += map(str, np.unravel_index(offset, shape)[len(counters) :])
    part = ""
    if is_complex:
        part = ".imag" if indices.pop() == "1" else ".real"
    return f"{title}[{','.join(indices)}]{part}" if indices else f"{title}{part}"
