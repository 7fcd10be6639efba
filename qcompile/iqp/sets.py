"""Common sets of gates and of observables. Each gate gets a parameter of its own."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, combinations, product
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile._support.memory import require
from qcompile._support.validation import check_count, check_flag, check_seed, check_sequence, show
from qcompile.iqp.arguments import check_between, check_width
from qcompile.iqp.paulis import LETTERS

_GATE_BYTES = 300
"""About what Python takes for an entry of the dict."""


def local_gates(num_wires: int, max_weight: int = 2) -> dict[int, list[list[int]]]:
    """Every subset of up to `max_weight` wires, by weight and then in lexicographic order."""
    user = "local_gates"
    width = check_width(user, num_wires)
    weights = range(1, min(check_count(user, "max_weight", max_weight, 1), width) + 1)
    _require_gates(user, _subset_count(width, weights))
    return _numbered(chain.from_iterable(combinations(range(width), weight) for weight in weights))


def lattice_gates(
    rows: int, columns: int, *, distance: int = 1, max_weight: int = 2, periodic: bool = False
) -> dict[int, list[list[int]]]:
    """Every subset of a site and fewer than `max_weight` others within `distance` steps of it on a grid.

    The site (r, c) is wire r·columns + c. The order is by weight, and then lexicographic.
    """
    user = "lattice_gates"
    rows = check_count(user, "rows", rows, 1)
    columns = check_count(user, "columns", columns, 1)
    check_width(user, rows * columns)
    distance = check_count(user, "distance", distance, 0)
    most = check_count(user, "max_weight", max_weight, 1)
    periodic = check_flag(user, "periodic", periodic)
    reach = (range(-min(distance, size), min(distance, size) + 1) for size in (rows, columns))
    steps = [(down, right) for down, right in product(*reach) if abs(down) + abs(right) <= distance]

    def neighbours(row: int, column: int) -> list[int]:
        places = ((row + down, column + right) for down, right in steps)
        sites = {
            r % rows * columns + c % columns
            for r, c in places
            if periodic or (0 <= r < rows and 0 <= c < columns)
        }
        return list(sites - {row * columns + column})

    most_neighbours = len(neighbours(rows // 2, columns // 2))
    sizes = range(min(most, most_neighbours + 1))
    _require_gates(user, rows * columns * _subset_count(most_neighbours, sizes))
    subsets: set[tuple[int, ...]] = set()
    for site in range(rows * columns):
        near = neighbours(*divmod(site, columns))
        subsets.update(tuple(sorted((site, *rest))) for size in sizes for rest in combinations(near, size))
    return _numbered(sorted(subsets, key=lambda subset: (len(subset), subset)))


def random_gates(
    num_wires: int, count: int, *, min_weight: int = 1, max_weight: int = 2, seed: Any = 0
) -> dict[int, list[list[int]]]:
    """Distinct subsets. Each has a uniform weight, among those not used up, and uniform wires."""
    user = "random_gates"
    width = check_width(user, num_wires)
    count = check_count(user, "count", count, 0)
    least = check_between(user, "min_weight", min_weight, 1, width)
    weights = list(range(least, min(check_count(user, "max_weight", max_weight, least), width) + 1))
    _require_gates(user, count)
    unused = {weight: _subset_count(width, [weight]) for weight in weights}
    if count > sum(unused.values()):
        raise InvalidValueError(
            f"{user}: {width} wires have only {sum(unused.values())} subsets of these weights, not {count}"
        )
    random = check_seed(user, seed)
    subsets: dict[tuple[int, ...], None] = {}
    for size in range(count):
        weight = weights[random.integers(len(weights))]
        while len(subsets) == size:  # draw until the subset is a new one
            subsets[tuple(sorted(random.choice(width, weight, replace=False).tolist()))] = None
        unused[weight] -= 1
        if not unused[weight]:
            weights.remove(weight)
    return _numbered(subsets)


def pauli_observables(num_wires: int, orders: Sequence[int] = (1,), bases: Sequence[str] = "Z") -> Array:
    """Rows of codes, 0 to 3 for I, X, Y, Z: for each order and basis, that letter on each subset so large."""
    user = "pauli_observables"
    width = check_width(user, num_wires)
    sizes = [check_between(user, "an order", x, 1, width) for x in check_sequence(user, "orders", orders)]
    letters = list(bases) if isinstance(bases, str) else check_sequence(user, "bases", bases)
    if not all(isinstance(letter, str) and letter in ("X", "Y", "Z") for letter in letters):
        raise InvalidValueError(f"{user}: bases must be among 'X', 'Y' and 'Z', got {show(bases)}")
    count = len(letters) * _subset_count(width, sizes)
    require(count * (width + 8 * max(sizes, default=0)), user, "use lower orders")
    codes = np.zeros((count, width), np.int8)
    start = 0
    for size, letter in product(sizes, letters):
        wires = np.fromiter(chain.from_iterable(combinations(range(width), size)), np.int64)
        subsets = wires.reshape(-1, size)
        np.put_along_axis(codes[start : start + len(subsets)], subsets, LETTERS.index(letter), axis=1)
        start += len(subsets)
    return codes


def _subset_count(width: int, weights: Iterable[int]) -> int:
    """Count the subsets of these weights. A count that is far beyond any memory may come out too low."""
    return sum(math.comb(width, min(weight, width - weight, 64)) for weight in weights)


def _require_gates(user: str, count: int) -> None:
    require(count * _GATE_BYTES, user, "ask for fewer gates, or for lower weights")


def _numbered(subsets: Iterable[tuple[int, ...]]) -> dict[int, list[list[int]]]:
    return {index: [list(subset)] for index, subset in enumerate(subsets)}
