"""The statements, parameters and bits of a circuit under construction."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from qcompile._support.errors import InvalidAttributeError, InvalidTypeError, InvalidValueError
from qcompile.frontend.gates.statements import (
    Repetition,
    Statement,
    instructions,
    located,
    unrolled_size,
    written_bit,
)
from qcompile.frontend.gates.table import Instruction, Location
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.scopes import Declaration, Scope

MAX_DEPTH = 16
"""The limit on the nesting of loops."""
MAX_ITERATIONS = 10**12
"""The limit on a loop's count times the counts around it. Native code holds counters exactly as doubles."""


class Bit:
    """The outcome of a measurement. Pass it to `Circuit.when`, or to an output's `bits`."""

    __slots__ = ("_is_hidden", "_levels", "_number", "_wire")

    def __init__(self, number: int, wire: int, levels: int, is_hidden: bool = False) -> None:
        """A hidden bit is one that control flow needs. No output has it, and the user does not count it."""
        self._number, self._wire, self._levels, self._is_hidden = number, wire, levels, is_hidden

    def __bool__(self) -> NoReturn:
        raise InvalidTypeError(
            f"{self!r} has no value while the circuit is built; branch on it by `with circuit.when(bit, "
            "value):`, or read it with qx.samples or qx.counts"
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise InvalidAttributeError(
            f"a bit has no {name!r}: measure returns its bit, not the circuit, so it ends a chain of calls"
        )

    def __repr__(self) -> str:
        return f"<bit {self._number} from wire {self._wire}>"


@dataclass(eq=False)
class Block:
    """A `with` block of a circuit. Its name is that of the method that made it: scan, repeat or when."""

    _name: str


class Mark(NamedTuple):
    """How much a recording held at some moment. `Recording.roll_back` returns to that moment."""

    statements: int
    size: int
    parameters: int
    bits: int
    snapshots: int
    unitaries: int


class _OpenLoop(NamedTuple):
    times: int
    scope: Scope
    start: Mark
    given: str | None
    conditions: int
    """How many `when` blocks were open before it."""


class Recording:
    """What a circuit has recorded so far, and the loops and conditions that are open.

    `user` is the name of the public method that uses this recording, with which an error starts. A value's
    *scope* is the parameters and the loops that it was made from.
    """

    def __init__(self) -> None:
        self.parameters: dict[str, Declaration] = {}
        self.statements: list[Statement] = []
        """The body of an open loop lies at the end, and becomes one statement when the loop closes."""
        self.size = 0
        """The number of instructions, counting every iteration of their loops. A given count is 1."""
        self.bits: list[Bit] = []
        self.snapshots: list[str] = []
        """The names of the snapshots."""
        self.unitaries: list[Statement] = []
        """The symbolic matrices that were turned into gates. Each call checks that they are unitary.

        They are never run. Each is an instruction that holds the matrix, inside the loops that were open.
        """
        self.conditions: list[dict[int, int]] = []
        """For each open `when` block, the bits that are still known to have the values that it requires."""
        self.open_loops: list[_OpenLoop] = []
        self.unentered: Block | None = None
        """A block that was made and has not been entered yet. The user may have forgotten its `with`."""
        self.location: Location | None = None
        """The reader of a file sets this, and the instructions that are added next are marked with it."""
        self._iterations = 1
        """How many times an instruction that is added now will run."""
        self._valid_scopes: set[Scope] = set()
        """The scopes of the open loops. `scopes.check_declared` adds those that it has passed, as a cache."""
        self._used_wires: set[int] = set()
        self._searched = 0
        """The number of statements whose wires are in `_used_wires`."""

    def copy(self, user: str) -> Recording:
        self.check_complete(user)
        result = Recording()
        result.parameters = self.parameters.copy()
        result.statements = self.statements.copy()
        result.size = self.size
        result.bits = self.bits.copy()
        result.snapshots = self.snapshots.copy()
        result.unitaries = self.unitaries.copy()
        return result

    def add(self, instruction: Instruction) -> None:
        """Add one instruction. This is a faster form of `extend`."""
        if self.unentered:
            self.check_entered(instruction.name)
        if self.conditions and (bit := written_bit(instruction)) is not None:
            self.forget_value(bit)
        if self.location:
            instruction = instruction.at(self.location)
        self.statements.append(instruction)
        self.size += self._iterations

    def extend(self, user: str, statements: Sequence[Statement]) -> None:
        """Add statements inside the open loops. A `when` block adds its condition when it ends."""
        self.check_entered(user)
        by_loops = Counter(loop_counts for _, loop_counts in instructions(statements))
        for loop_counts in by_loops:
            self.check_nesting(user, loop_counts)
        if self.location:
            statements = located(statements, self.location)
        self.statements += statements
        self.size += self._iterations * sum(number * math.prod(counts) for counts, number in by_loops.items())

    def require_unitary(self, matrices: list[Statement]) -> None:
        """Add to `unitaries`, inside the open loops."""
        if matrices and self._iterations:
            for loop in reversed(self.open_loops):
                matrices = [Repetition(loop.times, tuple(matrices))]
            self.unitaries += matrices

    def used_wires(self) -> set[int]:
        """The targets and controls of all statements. No loop may be open."""
        for instruction, _ in instructions(self.statements[self._searched :]):
            self._used_wires.update(instruction.wires, dict(instruction.controls))
        self._searched = len(self.statements)
        return self._used_wires

    def new_bit(self, wire: int, levels: int, is_hidden: bool = False) -> Bit:
        self.bits.append(Bit(len(self.bits), wire, levels, is_hidden))
        return self.bits[-1]

    @property
    def visible_bits(self) -> list[Bit]:
        return [bit for bit in self.bits if not bit._is_hidden]

    def forget_value(self, bit: int) -> None:
        for known in self.conditions:
            known.pop(bit, None)

    def replace_since(self, mark: Mark, statements: Sequence[Statement]) -> None:
        """Replace what was recorded after the mark, which lies inside all the open loops."""
        self.statements[mark.statements :] = statements
        self.size = mark.size + self._iterations * unrolled_size(statements)
        if self._searched > mark.statements:
            self._used_wires, self._searched = set(), 0

    def number_of(self, user: str, bit: Bit) -> int:
        if bit._number >= len(self.bits) or self.bits[bit._number] is not bit:
            raise InvalidValueError(f"{user}: {bit!r} was measured in another circuit")
        return bit._number

    def mark(self) -> Mark:
        return Mark(
            len(self.statements),
            self.size,
            len(self.parameters),
            len(self.bits),
            len(self.snapshots),
            len(self.unitaries),
        )

    def roll_back(self, mark: Mark) -> None:
        """Forget everything that was recorded after the mark was taken."""
        del self.statements[mark.statements :]
        del self.bits[mark.bits :]
        del self.snapshots[mark.snapshots :]
        del self.unitaries[mark.unitaries :]
        self.size = mark.size
        self._used_wires, self._searched = set(), 0
        self.unentered = None
        while len(self.parameters) > mark.parameters:
            self.parameters.popitem()

    def open_loop(self, count: int, scope: Scope, given: str | None = None) -> None:
        self.open_loops.append(_OpenLoop(count, scope, self.mark(), given, len(self.conditions)))
        self._iterations *= count
        self._valid_scopes.add(scope)

    def close_loop(self, depth: int, *, keep: bool) -> None:
        """End the loop at a depth. Unless it is kept, all that was recorded since it opened is forgotten.

        Any deeper loop ends too: one that was entered by hand may never have been left.
        """
        loop = self.open_loops[depth]
        body = tuple(self.statements[loop.start.statements :])
        del self.statements[loop.start.statements :]
        del self.open_loops[depth:]
        self._iterations = math.prod(outer.times for outer in self.open_loops)
        # A value that was made in this loop is no longer valid, so the cache starts again.
        self._valid_scopes = {outer.scope for outer in self.open_loops}
        if not keep:
            self.roll_back(loop.start)
        elif body and loop.times:
            self.statements.append(Repetition(loop.times, body, loop.given))

    def check_scope(self, user: str, scope: Scope) -> None:
        """Refuse a value that was made from another circuit's parameters, or in a loop that is not open."""
        if scope not in self._valid_scopes:
            scopes.check_declared(user, scope, self.parameters, self._valid_scopes)

    def check_nesting(self, user: str, inner_counts: tuple[int, ...]) -> None:
        """Refuse loops of these counts if, inside the open loops, they would pass a limit."""
        counts = (*(loop.times for loop in self.open_loops), *inner_counts)
        if len(counts) > MAX_DEPTH:
            raise InvalidValueError(
                f"{user}: loops would nest {len(counts)} deep, and the limit is {MAX_DEPTH}; "
                "merge some, or write the outer ones as Python for loops"
            )
        if math.prod(counts) > MAX_ITERATIONS:
            raise InvalidValueError(
                f"{user}: nested loops of the counts {counts} would run a body {math.prod(counts):,} times, "
                f"and the limit is {MAX_ITERATIONS:,}; use smaller counts"
            )

    def check_entered(self, user: str) -> None:
        """Report a block that was made and not entered. It is then forgotten, so the circuit stays usable."""
        if self.unentered:
            name = self.unentered._name
            self.unentered = None
            noun, effect = ("block", "guards") if name == "when" else ("loop", "repeats")
            raise InvalidValueError(
                f"{user}: the {noun} from circuit.{name}(...) was never entered, so it {effect} nothing; "
                f"write `with circuit.{name}(...):` and indent its gates"
            )

    def check_complete(self, user: str) -> None:
        """Refuse a circuit that has a block which is still open, or was never entered."""
        self.check_entered(user)
        if self.open_loops or self.conditions:
            noun = "loop" if self.open_loops else "condition"
            raise InvalidValueError(
                f"{user}: the circuit has a {noun} that is still open; do this after its `with` block ends"
            )
