"""Read the Pauli words whose means are estimated, in any of the forms that a user may give."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_wires, show
from qcompile.frontend.observables.pauli_sum import PauliSum

LETTERS = "IXYZ"
"""A letter's position is its code."""
_X, _Y, _Z = 1, 2, 3


class PauliWords(NamedTuple):
    """Pauli words as boolean arrays, with a row for each wire and a column for each word.

    Between the Hadamard layers Z flips a bit and X gives a sign, which is the reverse of the IR's masks.
    """

    masks: Array
    """True for Z and Y."""
    signs: Array | None = None
    """True for X and Y. It is None if no word has either."""

    @property
    def size(self) -> int:
        return int(self.masks.shape[1])

    def part(self, span: slice) -> "PauliWords":
        return PauliWords(self.masks[:, span], None if self.signs is None else self.signs[:, span])


def check_pauli_words(user: str, observables: Any, width: int) -> PauliWords:
    """Read labels, rows of codes or observables, either in a list or alone."""
    if isinstance(observables, str | PauliSum):
        observables = [observables]
    if not isinstance(observables, Iterable) or getattr(observables, "ndim", 1) == 0:
        raise InvalidTypeError(f"{user}: observables must be a list of Pauli words, got {show(observables)}")
    if isinstance(observables, np.ndarray) and observables.ndim == 2:
        codes = _codes(user, observables, width, ndim=2)
    else:
        codes = np.array([_row(user, word, width) for word in observables], np.int8).reshape(-1, width)
    masks = (codes == _Z) | (codes == _Y)
    signs = (codes == _X) | (codes == _Y)
    return PauliWords(masks.T, signs.T if signs.any() else None)


def _row(user: str, word: object, width: int) -> Array:
    if isinstance(word, str):
        if len(word) != width or not set(word) <= set(LETTERS):
            raise InvalidValueError(
                f"{user}: a label must be {width} of the letters I, X, Y, Z, got {show(word)}"
            )
        return np.array(list(map(LETTERS.index, word)), np.int8)
    if not isinstance(word, PauliSum):
        return _codes(user, word, width, ndim=1)
    terms = word.terms
    if len(terms) != 1 or not all(isinstance(factor, float) and factor == 1 for factor in terms.values()):
        raise InvalidValueError(
            f"{user}: an observable must be one Pauli word with no factor, got {show(word)}; "
            "list the words of a sum, and weigh their means"
        )
    letters = dict(next(iter(terms)))
    row = np.zeros(width, np.int8)
    row[list(check_wires(user, letters, width))] = list(map(LETTERS.index, letters.values()))
    return row


def _codes(user: str, value: Any, width: int, ndim: int) -> Array:
    try:
        codes = np.asarray(value)
    except ValueError:
        codes = np.asarray(None)
    if codes.dtype.kind not in "iu" or codes.ndim != ndim:
        raise InvalidTypeError(
            f"{user}: each of the observables must be a label like 'ZIX', a word like Z(0) @ X(2) or a row "
            f"of integers like [3, 0, 1], got {show(value)}"
        )
    if codes.shape[-1] != width:
        raise InvalidValueError(f"{user}: an observable needs {width} codes, got {codes.shape[-1]}")
    for code in (codes.min(initial=0), codes.max(initial=0)):
        if not 0 <= code <= 3:
            raise InvalidValueError(f"{user}: a code must be 0, 1, 2 or 3, for I, X, Y or Z, got {code}")
    return codes
