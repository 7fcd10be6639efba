"""What names stand for, and where they can be seen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from qcompile._support.errors import InvalidValueError
from qcompile.formats.qasm3 import bit_patterns
from qcompile.formats.qasm3.outcomes import Truth
from qcompile.formats.qasm3.values import Type
from qcompile.formats.source import quote

_next_number = count().__next__


@dataclass(eq=False, slots=True)
class Cell:
    """The storage for one bit or number. Aliases and slices share it."""

    value: Any
    condition: Truth = True
    """The condition on measurements under which it was declared."""
    number: int = field(default_factory=_next_number)
    """A cell that is made later has a higher number."""
    is_assigned: bool = False
    """Whether the file gives it a value by an assignment, or by an initializer that is not all zeros."""


class BitOf(Cell):
    """One bit of an integer or an angle, which is stored in another cell."""

    def __init__(self, whole: Cell, kind: Type, place: int) -> None:
        self.whole, self.kind, self.place, self.condition = whole, kind, place, whole.condition

    @property
    def value(self) -> Any:
        return bit_patterns.bit_at(self.whole.value, self.place)


class Journal:
    """Writes cells, and notes for each open iteration of a loop what the cells from outside it held."""

    def __init__(self) -> None:
        self._open: list[tuple[int, dict[Cell, Any]]] = []

    @contextmanager
    def recording(self) -> Iterator[dict[Cell, Any]]:
        written: dict[Cell, Any] = {}
        self._open.append((_next_number(), written))
        try:
            yield written
        finally:
            self._open.pop()

    def write(self, cell: Cell, value: Any) -> None:
        if isinstance(cell, BitOf):
            value = bit_patterns.with_bit(cell.whole.value, cell.kind, cell.place, value)
            cell = cell.whole
        for start, written in self._open:
            if cell.number < start:
                written.setdefault(cell, cell.value)
        cell.value = value


@dataclass(eq=False)
class Variable:
    type: Type
    """The type of each cell."""
    cells: Any
    """One cell, or nested lists of them."""
    constant: bool = False
    used: bool = False
    """Whether any expression has named the variable."""

    @property
    def shape(self) -> tuple[int, ...]:
        lengths = []
        part = self.cells
        while isinstance(part, list):
            lengths.append(len(part))
            part = part[0]
        return tuple(lengths)

    def __str__(self) -> str:
        return f"an array of shape {self.shape}"


@dataclass(frozen=True)
class Qubits:
    wires: int | list[int]

    def __str__(self) -> str:
        return "a qubit" if isinstance(self.wires, int) else f"{len(self.wires)} qubits"


class Scope:
    def __init__(self, parent: Scope | None = None, *, sees_only_constants: bool = False) -> None:
        """The scope of a gate or a subroutine sees only the constants of the scopes around it."""
        self._parent = parent
        self._sees_only_constants = sees_only_constants
        self.array_entries: int = parent.array_entries if parent else 0
        """The entries of all the arrays and registers of bits that exist while this scope does."""
        self._names: dict[str, Variable | Qubits] = {}

    def declare(self, name: str, meaning: Variable | Qubits) -> None:
        if name in self._names:
            raise InvalidValueError(f"{quote(name)} is already declared")
        self._names[name] = meaning

    def find(self, name: str) -> Variable | Qubits | None:
        scope: Scope | None = self
        must_be_constant = False
        while scope and name not in scope._names:
            if scope._sees_only_constants:
                must_be_constant = True
            scope = scope._parent
        if scope is None:
            return None
        meaning = scope._names[name]
        if must_be_constant and not (isinstance(meaning, Variable) and meaning.constant):
            raise InvalidValueError(
                f"{quote(name)} is not a constant, so a gate or subroutine must take it as an argument"
            )
        return meaning


def flattened(items: Any) -> Iterator[Any]:
    if isinstance(items, list):
        for item in items:
            yield from flattened(item)
    else:
        yield items


def nested(items: list[Any], shape: Sequence[int]) -> Any:
    for length in reversed(shape):
        items = [items[start : start + length] for start in range(0, len(items), length)]
    return items[0]
