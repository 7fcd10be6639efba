"""Pauli words.

Users write a word as (wire, letter) pairs. Inside, it is two masks of wires, as in the IR: a wire has X if it
is only in `flips`, Z if it is only in `signs`, and Y if it is in both.
"""

from typing import TypeAlias

import numpy as np

from qcompile.ir.masks import wires_of

Word: TypeAlias = tuple[tuple[int, str], ...]
Masks: TypeAlias = tuple[int, int]
"""(flips, signs)."""

POWERS_OF_I = (1, 1j, -1, -1j)
PAULI_MATRICES = {
    "I": np.array([[1, 0], [0, 1]]),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.array([[1, 0], [0, -1]]),
}
_LETTERS = {(1, 0): "X", (1, 1): "Y", (0, 1): "Z"}


def letters_of(flips: int, signs: int) -> Word:
    return tuple((wire, _LETTERS[flips >> wire & 1, signs >> wire & 1]) for wire in wires_of(flips | signs))


def word_text(flips: int, signs: int) -> str:
    return " @ ".join(f"{letter}({wire})" for wire, letter in letters_of(flips, signs)) or "the identity"
