"""Values and partial derivatives of expressions, in plain Python."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from qcompile.ir.expression import MODERATE, Expression, Scalar, finite_weight, postorder, saturating

Partials = dict[tuple[str, int], float]
"""By parameter name and flat position."""

_SLOPES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda x, y: (1.0, 1.0),
    "multiply": lambda x, y: (y, x),
    "divide": lambda x, y: (1 / y, -x / y / y),
    "power": lambda x, y: (y * x ** (y - 1) if y else 0.0, 0.0 if x == 0 and y > 0 else x**y * np.log(x)),
    "sin": lambda x: (math.cos(x),),
    "cos": lambda x: (-math.sin(x),),
    "tan": lambda x: (1 + math.tan(x) ** 2,),
    "arcsin": lambda x: (1 / np.sqrt(1 - x * x),),
    "arccos": lambda x: (-1 / np.sqrt(1 - x * x),),
    "arctan": lambda x: (1 / (1 + x * x),),
    "exp": lambda x: (np.exp(x),),
    "log": lambda x: (1 / x,),
    "sqrt": lambda x: (0.5 / np.sqrt(x),),
    "tanh": lambda x: (1 / np.cosh(x) ** 2,),
}


def differentiate(roots: Sequence[Expression], values: Mapping[str, Any]) -> list[tuple[float, Partials]]:
    """Each root's value and partial derivatives. No root may depend on a loop counter."""
    flat = {name: np.ravel(value) for name, value in values.items()}
    known: dict[Scalar, tuple[float, Partials]] = {}
    for node in postorder(roots):
        if node.operator == "entry":
            name, offset = node.payload
            known[node] = float(flat[name][offset]), {node.payload: 1.0}
            continue
        operands = [known[x] if isinstance(x, Expression) else (x, {}) for x in node.operands]
        value = saturating(node.operator, [number for number, _ in operands])
        partials: Partials = {}
        known[node] = value, partials
        if math.isinf(value):  # whatever absorbs an overflow is flat there
            continue
        with np.errstate(all="ignore"):
            slopes = _SLOPES[node.operator](*(np.float64(number) for number, _ in operands))
        for slope, (number, inner) in zip(slopes, operands, strict=True):
            if slope == 0 and abs(number) > MODERATE:  # the operand's own derivatives may have overflowed
                continue
            for key, derivative in inner.items():
                partials[key] = partials.get(key, 0.0) + float(slope) * derivative
    return [(finite_weight(known[root][0]), known[root][1]) for root in roots]
