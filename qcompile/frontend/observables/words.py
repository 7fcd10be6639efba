"""Pauli words as pairs of masks."""

from typing import TypeAlias

from qcompile.ir.masks import wires_of

Word: TypeAlias = tuple[tuple[int, str], ...]


def letters_of(flips: int, signs: int) -> Word:
    return tuple((x, "IXZY"[(flips >> x & 1) + 2 * (signs >> x & 1)]) for x in wires_of(flips | signs))
