"""The coefficients of a sum of Pauli words."""

from typing import Any, TypeAlias

import numpy as np

from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.ir.expression import Expression

Coefficient: TypeAlias = complex | np.number[Any] | Symbolic


def ordered_factors(factors: tuple[Expression, ...]) -> tuple[Expression, ...]:
    """The one order of a product's factors in this process. Plain entries have it in every process."""
    return tuple(sorted(factors, key=_rank))


def _rank(factor: Expression) -> tuple[str, str, int]:
    return factor.operator, str(factor.payload) if factor.operator == "entry" else "", id(factor)
