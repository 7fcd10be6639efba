"""The product rule, for any order.

A *jet* is a list of a quantity's mixed derivatives along some directions. Bit j of an item's position says
whether it is differentiated along direction j, so the first item is the quantity itself.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add

from qcompile._support.arrays import Array

Jet = Sequence[Array]


def subsets(mask: int) -> Iterator[int]:
    return (part for part in range(mask + 1) if part & mask == part)


def derivative_of_product(
    multiply: Callable[[Array, Array], Array], left: Jet, right: Jet, along: int
) -> Array:
    """One item of `product`."""
    return reduce(add, (multiply(left[part], right[along ^ part]) for part in subsets(along)))


def product(multiply: Callable[[Array, Array], Array], left: Jet, right: Jet) -> list[Array]:
    """The jet of a product. `multiply` must be linear in each factor, over the reals."""
    return [derivative_of_product(multiply, left, right, along) for along in range(len(left))]
