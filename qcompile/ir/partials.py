"""The values and partial derivatives of expressions, computed in Python."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qcompile.ir.expression import Expression, Scalar, finite_weight, postorder, saturating
from qcompile.ir.functions import MODERATE, NUMBERS, slope_by_first, slope_by_second

Partials = dict[tuple[str, int], float]
"""The derivative by each entry of a parameter, which is given by its name and flat position."""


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
        numbers = [number for number, _ in operands]
        value = saturating(node.operator, numbers)
        partials: Partials = {}
        known[node] = value, partials
        if math.isinf(value):  # whatever absorbs an overflow is flat there
            continue
        for rule, (number, inner) in zip((slope_by_first, slope_by_second), operands, strict=False):
            try:
                slope = rule(NUMBERS[node.operator], numbers[0], numbers[-1])
            except (ArithmeticError, ValueError):  # where machine code gives infinity or NaN
                slope = math.nan
            if slope == 0 and abs(number) > MODERATE:  # the operand's own derivatives may have overflowed
                continue
            for key, derivative in inner.items():
                partials[key] = partials.get(key, 0.0) + slope * derivative
    return [(finite_weight(known[root][0]), known[root][1]) for root in roots]
