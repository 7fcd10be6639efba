"""Pauli words, as a letter for each of a list of wires."""

from qcompile._support.errors import InvalidValueError
from qcompile.formats.json_form.document import Field
from qcompile.formats.limits import MAX_TERM_WIRES
from qcompile.frontend.gates.table import Wires, word_masks
from qcompile.ir.expression import Expression


def read_word(field: Field, wires: Wires) -> str:
    word = field.text()
    if len(word) != len(wires) or word.strip("XYZ"):
        raise field.unexpected(f"one of the letters X, Y, Z for each of the {len(wires)} wires")
    return word


class Words:
    """The weights of an observable that is being read. Equal words add up."""

    def __init__(self) -> None:
        self.weights: dict[tuple[int, int, tuple[Expression, ...]], complex] = {}
        self._size = 0

    def add(self, number: complex, word: str, wires: Wires, factors: tuple[Expression, ...] = ()) -> None:
        self._size += max(wires, default=0)
        if self._size > MAX_TERM_WIRES:
            raise InvalidValueError(f"the terms times their wires are over the limit of {MAX_TERM_WIRES:,}")
        key = (*word_masks(word, wires), factors)
        self.weights[key] = self.weights.get(key, 0) + number
