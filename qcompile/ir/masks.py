"""Sets of wires as bit masks (bit w is wire w), and their linear algebra over GF(2).

A mask also names a direction in the index space: an operation that flips those wires pairs index i with
i XOR mask. Tiles and register blocks are spans of such directions.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache


def mask_of(wires: Iterable[int]) -> int:
    """The mask of some wires: the number whose bit w is set for each wire w."""
    mask = 0
    for wire in wires:
        mask |= 1 << wire
    return mask


@lru_cache(maxsize=4096)
def wires_of(mask: int) -> tuple[int, ...]:
    """The wires in a mask, in ascending order."""
    wires = []
    while mask:
        wires.append(first_wire(mask))
        mask &= mask - 1
    return tuple(wires)


def first_wire(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def parity(mask: int) -> int:
    return mask.bit_count() & 1


def parity_patterns(masks: Iterable[int], directions: Sequence[int]) -> list[int]:
    """For each mask, a number whose bit k says whether a step along direction k changes the mask's parity."""
    columns = [(direction, 1 << bit) for bit, direction in enumerate(directions)]
    return [sum([bit for direction, bit in columns if (mask & direction).bit_count() & 1]) for mask in masks]


def union(masks: Iterable[int]) -> int:
    result = 0
    for mask in masks:
        result |= mask
    return result


class Span:
    """A subspace, kept in echelon form. A vector's pivot is its first wire."""

    __slots__ = ("_rows", "basis", "pivots")

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        """The independent vectors, as they were given."""
        self.pivots = 0
        self._rows: dict[int, tuple[int, int]] = {}  # pivot bit -> (vector, the basis vectors it sums)
        for vector in vectors:
            self.add(vector)

    def __len__(self) -> int:
        return len(self.basis)

    def __contains__(self, vector: int) -> bool:
        return not self._reduce(vector)[0]

    def _reduce(self, vector: int) -> tuple[int, int]:
        combination = 0
        while shared := vector & self.pivots:
            row, parts = self._rows[shared & -shared]
            vector ^= row
            combination ^= parts
        return vector, combination

    def add(self, vector: int) -> None:
        rest, combination = self._reduce(vector)
        if rest:
            self._rows[rest & -rest] = (rest, combination | 1 << len(self.basis))
            self.pivots |= rest & -rest
            self.basis.append(vector)

    def extended(self, vectors: Iterable[int]) -> "Span":
        """The span with these vectors too: a new one, or this one if it holds them already."""
        missing = [vector for vector in vectors if self._reduce(vector)[0]]
        if not missing:
            return self
        span = Span()
        span.basis, span.pivots, span._rows = self.basis.copy(), self.pivots, self._rows.copy()
        for vector in missing:
            span.add(vector)
        return span

    def coordinates(self, vector: int) -> int:
        """The basis vectors, as a bit mask, that sum to a vector of the span."""
        rest, combination = self._reduce(vector)
        assert not rest, "the vector is outside the span"
        return combination

    def reduced(self) -> tuple[int, ...]:
        """The one basis in which each pivot belongs to a single vector, by pivot."""
        return tuple(pivot | self._reduce(row ^ pivot)[0] for pivot, (row, _) in sorted(self._rows.items()))
