"""Product formulas: the order and the length of the factors that approximate exp(-iHt)."""

from itertools import groupby

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_integer, show

MAX_ORDER = 10
"""Each two orders make a step five times as long."""


def check_order(user: str, value: object) -> int:
    order = check_integer(user, "order", value)
    if order != 1 and order not in range(2, MAX_ORDER + 1, 2):
        raise InvalidValueError(f"{user}: order must be 1, or even from 2 to {MAX_ORDER}, got {show(order)}")
    return order


def product_formula(terms: int, order: int) -> list[tuple[int, float]]:
    """One step, first factor first, as (the term's number, its share of the step's time)."""
    if order == 1:
        return [(term, 1.0) for term in range(terms)]
    shares = [1.0]
    for lower in range(2, order, 2):  # Suzuki: five steps of one order cancel its leading error
        outer = 1 / (4 - 4 ** (1 / (lower + 1)))
        shares = [part * share for part in (outer, outer, 1 - 4 * outer, outer, outer) for share in shares]
    there_and_back = [*range(terms), *reversed(range(terms))]
    factors = [(term, share / 2) for share in shares for term in there_and_back]
    return [(term, sum(share for _, share in run)) for term, run in groupby(factors, lambda pair: pair[0])]
