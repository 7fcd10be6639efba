"""How the amplitudes of a sector lie in matrices.

The wires that move are divided between two *sides*. A *string* is a mask of the wires of one side that are at
1, and a basis state is a row's string together with a column's. For a molecule the sides are the two spins.
Where one group of wires is too large for a side it is split, and there is a *block* for each way to share its
ones between the sides.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, TypeAlias

from qcompile.ir.masks import mask_of, parity, union, wires_of
from qcompile.ir.module import Module
from qcompile.ir.operations import Excitation, ObserveIntegrals, Operation
from qcompile.ir.transform import operations

MOST_WIRES = 64
"""A string is one machine word."""
ROWS, COLUMNS = 0, 1

Groups: TypeAlias = tuple[tuple[int, int], ...]
"""Masks of wires, each with its number of ones."""
Move: TypeAlias = tuple[int, int]
"""The occupied and the empty wires of an excitation."""


def keeps_counts(move: Move, masks: Iterable[int]) -> bool:
    return all((move[0] & mask).bit_count() == (move[1] & mask).bit_count() for mask in masks)


def count_states(groups: Groups) -> int:
    return math.prod(math.comb(mask.bit_count(), ones) for mask, ones in groups)


class Block(NamedTuple):
    rows: Groups
    columns: Groups


class SectorGeometry:
    def __init__(self, module: Module) -> None:
        self.groups, self._body = module.sector, module.body
        self.amplitudes = count_states(self.groups)
        parts = (part for each in module.readouts for part in each.body)
        self.integrals = next((part for part in parts if isinstance(part, ObserveIntegrals)), None)
        rows = mask_of(self.integrals.wires[::2]) if self.integrals else _balanced_rows(self.groups)
        self.sides = rows, union(mask for mask, _ in self.groups) & ~rows
        """The wires of the rows and of the columns. The others keep the level that they start with."""

    @cached_property
    def blocks(self) -> list[Block]:
        """By the number of ones in the rows."""
        blocks = [Block((), ())]
        for mask, ones in self.groups:
            left, right = (mask & side for side in self.sides)
            shares = range(max(ones - right.bit_count(), 0), min(ones, left.bit_count()) + 1)
            blocks = [
                Block((*rows, (left, share)), (*columns, (right, ones - share)))
                for rows, columns in blocks
                for share in shares
            ]
        return blocks

    @cached_property
    def is_reordered(self) -> bool:
        """Whether an amplitude is stored with the sign of moving the rows' fermions before the columns'.

        A Jordan-Wigner string then no longer reaches across to the other side.
        """
        strings = [
            (each.signs, each.signs ^ self._crossings(each.moves), self.sides[1 - side])
            for each in operations(self._body)
            if isinstance(each, Excitation)
            for side in self.sides_for(each)
        ]
        gain = sum(bool(plain & other) - bool(reordered & other) for plain, reordered, other in strings)
        return self.integrals is not None or gain > 0

    def _crossings(self, flips: int) -> int:
        """The wires that an odd number of the `flips` cross, when the rows move before the columns."""
        rows, columns = self.sides
        passed = 0
        for wire in wires_of(flips):
            below = (1 << wire) - 1
            passed ^= columns & below if rows >> wire & 1 else rows & ~below
        return passed

    def stored_string(self, excitation: Excitation) -> tuple[int, int]:
        """The `signs` of an excitation as it acts on the stored amplitudes, and the sign of its angle."""
        if not self.is_reordered:
            return excitation.signs, 1
        flips = excitation.moves
        passed = self._crossings(flips)
        is_odd = parity(self._crossings(flips & self.sides[ROWS]) & flips) ^ parity(
            passed & excitation.occupied
        )
        return excitation.signs ^ (passed & ~flips), -1 if is_odd else 1

    def sides_for(self, operation: Operation) -> list[int]:
        """The sides in whose sweeps an operation can run. A phase runs with a side that it reads."""
        if operation.moves:
            return [side for side in (ROWS, COLUMNS) if not operation.moves & ~self.sides[side]]
        return [side for side in (ROWS, COLUMNS) if operation.reads & self.sides[side]] or [ROWS, COLUMNS]

    def stored_reads(self, operation: Operation) -> int:
        """The wires whose levels an operation depends on, as it acts on the stored amplitudes."""
        if not isinstance(operation, Excitation):
            return operation.reads
        controls = mask_of(wire for wire, _ in operation.controls)
        return operation.moves | self.stored_string(operation)[0] | controls


def _balanced_rows(groups: Groups) -> int:
    """Make the matrix as square as whole groups allow, and split the largest if it stays far from square."""
    masks, sizes = [0, 0], [1, 1]
    by_size = sorted(groups, key=lambda group: -count_states((group,)))
    for group in by_size:
        side = sizes.index(min(sizes))
        masks[side] |= group[0]
        sizes[side] *= count_states((group,))
    if sizes[ROWS] < 64 * sizes[COLUMNS] or sizes[COLUMNS] >= 64:
        return masks[ROWS]
    largest = wires_of(by_size[0][0])
    return masks[ROWS] & ~mask_of(largest[(len(largest) + 1) // 2 :])
