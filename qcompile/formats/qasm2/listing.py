"""What the parser hands to the builder: a checked file whose gates are not yet expanded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from qcompile.formats.qasm2.formulas import Formula
from qcompile.formats.source import Source
from qcompile.formats.standard_gates import StandardGate
from qcompile.frontend.gates.table import Location


@dataclass(frozen=True, eq=False)
class Definition:
    """A gate that a file can apply. An opaque gate is not built in, and has no body."""

    name: str
    angle_count: int
    wire_count: int
    built_in: StandardGate | None = None
    body: list[Call] | None = None

    # The size of one expansion, by which a file is refused before anything is expanded.
    gates: int = 1
    steps: int = 0
    depth: int = 0


class Call(NamedTuple):
    """A statement in a definition. Its wires are positions among the definition's own."""

    gate: Definition
    angles: list[Formula]
    wires: list[int]


class Condition(NamedTuple):
    """The test of an `if`. The register's first bit is the least significant bit of the value."""

    register: range
    value: int


class Application(NamedTuple):
    """A top-level call of a gate. It stands for `repeats` gates if some operands are whole registers."""

    gate: Definition
    # The garbage collector skips tuples of numbers. Lists would slow down a long file by a tenth.
    angles: tuple[float, ...]
    operands: tuple[int | range, ...]
    repeats: int
    condition: Condition | None
    location: Location
    source: Source
    offset: int


class Measurement(NamedTuple):
    wires: range
    bits: range
    condition: Condition | None
    location: Location


class Reset(NamedTuple):
    wires: range
    condition: Condition | None
    location: Location


@dataclass
class Listing:
    wire_count: int = 0
    statements: list[Application | Measurement | Reset] = field(default_factory=list)
    measured: dict[int, int] = field(default_factory=dict)
    """The first wire that is measured into each bit. Bits are numbered by register, then by index."""

    @property
    def applications(self) -> list[Application]:
        return [statement for statement in self.statements if isinstance(statement, Application)]
