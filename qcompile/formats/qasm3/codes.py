"""Hold a value that depends on measurements in bits of the circuit, as its position in a list of values."""

from typing import Any

from qcompile.formats.qasm3.outcomes import Outcome, Truth, bit_of, combine, is_truth, leaves, size_of
from qcompile.formats.qasm3.tape import Tape

_SMALL_TREE = 32


class Code:
    def __init__(self, tape: Tape, value: Any) -> None:
        self._tape = tape
        self.values: list[Any] = [False, True] if is_truth(value) else []
        self._bits: list[Outcome] = []
        self.admit(value)

    def admit(self, value: Any) -> None:
        self.values = list(dict.fromkeys([*self.values, *leaves(value)]))
        while 2 ** len(self._bits) < len(self.values):
            self._bits.append(self._tape.new_outcome())

    def encoded(self, value: Any) -> list[tuple[Outcome, Truth]]:
        """Each bit, with what it has to become."""
        position = combine(self.values.index, value)
        return [
            (bit, combine(lambda leaf, place: bool(leaf >> place & 1), position, place))
            for place, bit in enumerate(self._bits)
        ]

    def store(self, value: Any) -> None:
        for bit, truth in self.encoded(value):
            self._tape.assign(bit, truth)

    def decoded(self, possible: list[Any]) -> Any:
        """The value that the bits stand for, given that it is one of `possible`."""

        def value_at(*levels: bool) -> Any:
            position = sum(level << place for place, level in enumerate(levels))
            is_possible = position < len(self.values) and self.values[position] in possible
            return self.values[position] if is_possible else possible[0]

        return combine(value_at, *map(bit_of, self._bits))


def compacted(tape: Tape, value: Any) -> Any:
    """Have the circuit compute a value that has many cases and few results, such as a count of outcomes."""
    if size_of(value) <= _SMALL_TREE or size_of(value) <= 4 * len(leaves(value)):
        return value
    code = Code(tape, value)
    code.store(value)
    return code.decoded(code.values)
