"""What the parser hands to the builder: a checked file whose gates are not yet expanded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from qcompile.formats.qasm2.formulas import Formula
from qcompile.formats.source import Source

Condition = tuple[()] | tuple[range, int]
"""A classical register, and the number that it must hold. Its first bit is the least significant."""


@dataclass(frozen=True, eq=False)
class Definition:
    """A gate that a file can apply."""

    name: str
    angle_count: int
    wire_count: int
    body: Callable[..., object] | list[Call] | None
    """A built-in gate's function of (circuit, *angles, *wires), a file's own calls, or None if opaque."""

    # What one application costs to expand. Knowing it here lets a file be refused before any expansion.
    gates: int = 1
    steps: int = 0
    depth: int = 0


class Call(NamedTuple):
    """A statement in a definition. Its wires are positions among the definition's own."""

    gate: Definition
    angles: list[Formula]
    wires: list[int]


class Application(NamedTuple):
    """A top-level statement. It stands for `repeats` gates if some operands are whole registers."""

    gate: Definition
    angles: list[float]
    operands: list[int | range]
    repeats: int
    source: Source
    offset: int
    condition: Condition = ()


class Measurement(NamedTuple):
    wires: range
    bits: range | None
    """None for a reset."""
    condition: Condition


@dataclass
class Listing:
    wire_count: int = 0
    statements: list[Application | Measurement] = field(default_factory=list)
    measured: dict[int, int] = field(default_factory=dict)
    """The first wire that each measured bit reads. Bits are numbered by register, then by index."""

    @property
    def applications(self) -> list[Application]:
        return [statement for statement in self.statements if isinstance(statement, Application)]
