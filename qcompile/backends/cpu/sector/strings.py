"""The strings of a sector's blocks, their places in a plane, and the pairs that an operation links."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile.ir.masks import wires_of
from qcompile.ir.sector import COLUMNS, ROWS, Groups, SectorGeometry


class Transition(NamedTuple):
    """It flips some wires of each string whose `tested` wires have exactly those `ones`."""

    tested: int
    ones: int
    flips: int
    signs: int
    """Its sign is the parity of these wires."""

    def on(self, wires: int) -> "Transition":
        return Transition(self.tested & wires, self.ones & wires, self.flips & wires, self.signs & wires)


class Linked(NamedTuple):
    """The numbers of the strings that a transition leads from and to. Those with a plus sign come first."""

    firsts: Array
    seconds: Array
    positive: int

    @property
    def signs(self) -> Array:
        return np.where(np.arange(len(self.firsts)) < self.positive, 1, -1)


def strings_of(groups: Groups, fixed: int) -> Array:
    """The strings with each group's number of ones and with the `fixed` wires at 1, in ascending order."""
    strings = np.array([fixed], np.uint64)
    for mask, ones in groups:
        by_count = [strings] + [strings[:0]] * ones
        for left, wire in reversed(list(enumerate(wires_of(mask)))):
            for count in range(ones, max(ones - left, 1) - 1, -1):  # fewer could not reach `ones` any more
                by_count[count] = np.concatenate(
                    [by_count[count], by_count[count - 1] | np.uint64(1 << wire)]
                )
        strings = by_count[ones]
    return np.sort(strings)


def link(sources: Array, targets: Array, transition: Transition) -> Linked:
    tested, ones, flips, signs = map(np.uint64, transition)
    firsts = np.flatnonzero(sources & tested == ones)
    is_negative = np.bitwise_count(sources[firsts] & signs) & 1
    firsts = firsts[np.argsort(is_negative, kind="stable")]
    return Linked(firsts, np.searchsorted(targets, sources[firsts] ^ flips), int((is_negative == 0).sum()))


class StoredBlock(NamedTuple):
    strings: tuple[Array, Array]
    start: int
    stride: int
    """Both in reals."""


class Plane:
    """Where each amplitude lies in an array of reals. Rows and columns are padded to whole vectors."""

    def __init__(self, geometry: SectorGeometry, start_ones: int, lanes: int) -> None:
        self.geometry, self.lanes, self._start_ones = geometry, lanes, start_ones
        self._wires = ~geometry.sides[COLUMNS] & (1 << 64) - 1, geometry.sides[COLUMNS]
        fixed = start_ones & self._wires[ROWS] & ~geometry.sides[ROWS]
        self.blocks: list[StoredBlock] = []
        self.length = 0
        for rows, columns in geometry.blocks:
            strings = strings_of(rows, fixed), strings_of(columns, 0)
            # With an even number of vectors in a row, a strip could fall into few of the cache's sets.
            stride = (self.strips(len(strings[COLUMNS])) | 1) * lanes
            self.blocks.append(StoredBlock(strings, self.length, stride))
            self.length += self.strips(len(strings[ROWS])) * lanes * stride
        self._linked: dict[tuple[int, int, Transition], Linked] = {}

    def strips(self, strings: int) -> int:
        return -(-strings // self.lanes)

    def shift(self, transition: Transition) -> int:
        """How many blocks further on a transition leads."""
        flips = transition.flips & self._wires[ROWS]
        return flips.bit_count() - 2 * (flips & transition.ones).bit_count()

    def linked(self, number: int, side: int, transition: Transition) -> Linked:
        """One side's part of a transition from a block. Equal parts give the same object."""
        key = number, side, transition.on(self._wires[side])
        if key not in self._linked:
            sources, targets = (self.blocks[each] for each in (number, number + self.shift(transition)))
            self._linked[key] = link(sources.strings[side], targets.strings[side], key[2])
        return self._linked[key]

    def start_position(self) -> int:
        ones = self._start_ones
        for strings, start, stride in self.blocks:
            row, column = (
                np.flatnonzero(strings[side] == ones & self._wires[side]) for side in (ROWS, COLUMNS)
            )
            if len(row) and len(column):
                return int(start + row[0] * stride + column[0])
        raise AssertionError("the start lies in its own sector")

    def _signs_of(self, states: Array) -> Array:
        """The sign with which each of some basis states is stored."""
        is_odd = np.zeros(states.shape, np.uint8)
        rows, columns = self.geometry.sides
        for wire in wires_of(rows) if self.geometry.is_reordered else ():
            if passed := columns & (1 << wire) - 1:
                is_odd ^= np.bitwise_count(states & np.uint64(passed)) & (states >> np.uint64(wire)).astype(
                    np.uint8
                )
        return 1 - 2 * (is_odd & 1).astype(np.int8)

    @cached_property
    def basis(self) -> tuple[Array, Array, Array]:
        """The masks of the basis states in the order of a state vector, their positions and their signs."""
        states, ranks, positions = [], [], []
        for (rows, columns), start, stride in self.blocks:
            states.append(np.bitwise_or.outer(rows, columns).ravel())
            ranks.append(np.bitwise_or.outer(_bits_reversed(rows), _bits_reversed(columns)).ravel())
            positions.append(
                np.add.outer(start + stride * np.arange(len(rows)), np.arange(len(columns))).ravel()
            )
        order = np.argsort(np.concatenate(ranks))
        in_order = np.concatenate(states)[order]
        start_sign = self._signs_of(np.array([self._start_ones], np.uint64))  # the start is stored as 1
        return in_order, np.concatenate(positions)[order], self._signs_of(in_order) * start_sign


def _bits_reversed(strings: Array) -> Array:
    """Wire 0 is the lowest bit of a mask, and the highest digit of an index."""
    bits = np.unpackbits(strings.astype("<u8").view(np.uint8), bitorder="little")
    return np.packbits(bits, bitorder="big").view(">u8").astype(np.uint64)
