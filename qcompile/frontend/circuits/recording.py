"""The statements, parameters and bits of a circuit under construction, and its `with` blocks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, NoReturn, TypeVar

import numpy as np

from qcompile._support.errors import InvalidAttributeError, InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_integer, check_sequence, show
from qcompile.frontend.gates.statements import Repetition, Statement, instructions, mapped
from qcompile.frontend.gates.table import Instruction, Location
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic, lift, row_of
from qcompile.frontend.symbolic.scopes import Scope
from qcompile.ir.expression import Expression, counter
from qcompile.ir.operations import Controls

MAX_DEPTH = 16
MAX_ITERATIONS = 10**12
"""For a loop times the loops around it. Counters are int64 and doubles in native code, and stay exact."""

Rows = TypeVar("Rows")


class Bit:
    """The outcome of a measurement. Pass it to `Circuit.when`, or to an output's `bits`."""

    __slots__ = ("_levels", "_number", "_wire")

    def __init__(self, number: int, wire: int, levels: int) -> None:
        self._number, self._wire, self._levels = number, wire, levels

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


class _Mark(NamedTuple):
    """How much a recording held when a block opened."""

    statements: int
    size: int
    parameters: int
    bits: int


class _OpenLoop(NamedTuple):
    times: int
    scope: Scope
    mark: _Mark


class Recording:
    def __init__(self) -> None:
        self.parameters: dict[str, tuple[int, ...]] = {}
        self.statements: list[Statement] = []
        """The body of an open loop lies at the end, and is folded into one statement when the loop closes."""
        self.size = 0
        """The instructions, counting every iteration."""
        self.bits: list[Bit] = []
        self.conditions: list[Controls] = []
        """That of each open `when` block, joined with those around it."""
        self.open: list[_OpenLoop] = []
        self.unentered: tuple[str, Scope] | None = None
        self.location: Location | None = None
        """A file's reader sets this, and the instructions that it adds are marked with it."""
        self._iterations = 1
        self._valid: set[Scope] = set()  # the open loops, and a cache of the scopes that have passed

    def copy(self, user: str) -> Recording:
        self.check_complete(user)
        result = Recording()
        result.parameters, result.statements, result.size = (
            self.parameters.copy(),
            self.statements.copy(),
            self.size,
        )
        result.bits = self.bits.copy()
        return result

    def add(self, instruction: Instruction) -> None:
        if self.unentered:
            self.check_entered(instruction.name)
        if self.conditions:
            instruction = instruction._replace(condition=self.conditions[-1])
        if self.location:
            instruction = instruction._replace(location=self.location)
        self.statements.append(instruction)
        self.size += self._iterations

    def extend(self, user: str, statements: Sequence[Statement]) -> None:
        self.check_entered(user)
        nests = Counter(counts for _, counts in instructions(statements))
        for counts in nests:
            self.check_nesting(user, counts)
        if self.conditions:
            outer = self.conditions[-1]
            statements = mapped(statements, lambda each: [each._replace(condition=outer + each.condition)])
        if self.location:
            statements = mapped(statements, lambda each: [each._replace(location=self.location)])
        self.statements += statements
        self.size += self._iterations * sum(size * math.prod(counts) for counts, size in nests.items())

    def new_bit(self, wire: int, levels: int) -> Bit:
        self.bits.append(Bit(len(self.bits), wire, levels))
        return self.bits[-1]

    def number_of(self, user: str, bit: Bit) -> int:
        if bit._number >= len(self.bits) or self.bits[bit._number] is not bit:
            raise InvalidValueError(f"{user}: {bit!r} was measured in another circuit")
        return bit._number

    def mark(self) -> _Mark:
        return _Mark(len(self.statements), self.size, len(self.parameters), len(self.bits))

    def forget_since(self, mark: _Mark) -> None:
        del self.statements[mark.statements :], self.bits[mark.bits :]
        self.size, self.unentered = mark.size, None
        while len(self.parameters) > mark.parameters:
            self.parameters.popitem()

    def open_loop(self, count: int, scope: Scope) -> Expression:
        self.open.append(_OpenLoop(count, scope, self.mark()))
        self._iterations *= count
        self._valid.add(scope)
        return counter(len(self.open) - 1)

    def close_loop(self, depth: int, *, keep: bool) -> None:
        """End the loop at a depth. Unless it is kept, all that was recorded since it opened is forgotten."""
        loop = self.open[depth]
        body = tuple(self.statements[loop.mark.statements :])
        del self.open[depth:], self.statements[loop.mark.statements :]
        self._iterations = math.prod(outer.times for outer in self.open)
        self._valid = {outer.scope for outer in self.open}
        if not keep:
            self.forget_since(loop.mark)
        elif body and loop.times:
            self.statements.append(Repetition(loop.times, body))

    def check_scope(self, user: str, scope: Scope) -> None:
        scopes.check_declared(user, scope, self.parameters, self._valid)

    def check_nesting(self, user: str, inner: tuple[int, ...]) -> None:
        counts = (*(loop.times for loop in self.open), *inner)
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
        """Report a loop that was made and not entered. It is then forgotten, so the circuit stays usable."""
        if self.unentered:
            (name, _), self.unentered = self.unentered, None
            noun, effect = ("block", "guards") if name == "when" else ("loop", "repeats")
            raise InvalidValueError(
                f"{user}: the {noun} from circuit.{name}(...) was never entered, so it {effect} nothing; "
                f"write `with circuit.{name}(...):` and indent its gates"
            )

    def check_complete(self, user: str) -> None:
        self.check_entered(user)
        if self.open or self.conditions:
            noun = "loop" if self.open else "condition"
            raise InvalidValueError(
                f"{user}: the circuit has a {noun} that is still open; do this after its `with` block ends"
            )


class LoopBlock(Generic[Rows]):
    """What `Circuit.scan` and `Circuit.repeat` return. Enter it once, with `with`."""

    def __init__(
        self,
        recording: Recording,
        name: str,
        count: int,
        arrays: Sequence[Symbolic],
        bundle: Callable[[tuple[Symbolic, ...]], Rows],
    ) -> None:
        self._recording, self._name, self._count = recording, name, count
        self._arrays, self._bundle = arrays, bundle
        self._scope, self._entered = scopes.loop(), False
        self._check()
        recording.unentered = name, self._scope

    def _check(self) -> None:
        self._recording.check_entered(self._name)
        self._recording.check_nesting(self._name, (self._count,))
        for array in self._arrays:
            self._recording.check_scope(self._name, array._scope)

    def __enter__(self) -> Rows:
        recording = self._recording
        if self._entered:
            raise InvalidValueError(
                f"{self._name}: this loop has been entered before; call circuit.{self._name}(...) "
                "again for each `with`"
            )
        if recording.unentered == (self._name, self._scope):
            recording.unentered = None
        self._check()  # the circuit may have changed since this loop was made
        self._entered = True
        index = recording.open_loop(self._count, self._scope)
        try:
            return self._bundle(tuple(row_of(array, index, self._scope) for array in self._arrays))
        except BaseException:
            recording.close_loop(index.payload, keep=False)
            raise

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        recording, keep = self._recording, False
        opened = [loop.scope for loop in recording.open]
        try:
            if error is None:
                recording.check_entered(self._name)
                if opened[-1:] != [self._scope]:
                    raise InvalidValueError(
                        f"{self._name}: loops must end innermost first, and this one is dropped; "
                        "nest their `with` blocks"
                    )
                keep = True
        finally:
            if self._scope in opened:
                recording.close_loop(opened.index(self._scope), keep=keep)

    def __iter__(self) -> NoReturn:
        if self._recording.unentered == (self._name, self._scope):
            self._recording.unentered = None
        raise InvalidTypeError(
            f"{self._name}: this loop does not work with `for`; write `with circuit.{self._name}(...)`"
        )


class ConditionBlock:
    """What `Circuit.when` returns. Enter it with `with`."""

    def __init__(self, recording: Recording, bits: object, values: object) -> None:
        recording.check_entered("when")
        if isinstance(bits, list | tuple):
            listed, wanted = list(bits), check_sequence("when", "with a list of bits, the value", values)
        else:
            listed, wanted = [bits], [values]
        if len(listed) != len(wanted):
            raise InvalidValueError(
                f"when: there are {len(listed)} bits and {len(wanted)} values; give one for each"
            )
        self._recording, self._marks = recording, list[_Mark]()
        self._pairs = [self._check(bit, value) for bit, value in zip(listed, wanted, strict=True)]
        recording.unentered = self._token = "when", scopes.loop()

    def _check(self, bit: object, value: object) -> tuple[Bit, int]:
        if not isinstance(bit, Bit):
            raise InvalidTypeError(f"when: expected a bit from circuit.measure, got {show(bit)}")
        self._recording.number_of("when", bit)
        level = int(value) if isinstance(value, bool | np.bool_) else check_integer("when", "a value", value)
        if not 0 <= level < bit._levels:
            raise InvalidValueError(f"when: {bit!r} has the values 0 to {bit._levels - 1}, got {show(level)}")
        return bit, level

    def __enter__(self) -> None:
        recording = self._recording
        if recording.unentered == self._token:
            recording.unentered = None
        recording.check_entered("when")
        condition = dict(recording.conditions[-1] if recording.conditions else ())
        for bit, level in self._pairs:
            if (other := condition.setdefault(recording.number_of("when", bit), level)) != level:
                raise InvalidValueError(f"when: {bit!r} cannot be both {other} and {level}")
        recording.conditions.append(tuple(sorted(condition.items())))
        self._marks.append(recording.mark())

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._recording.conditions.pop()
        mark = self._marks.pop()
        if error is not None:
            self._recording.forget_since(mark)


def check_iterations(user: str, role: str, value: object, least: int) -> int:
    count = check_integer(user, role, value)
    if not least <= count <= MAX_ITERATIONS:
        raise InvalidValueError(f"{user}: {role} must be {least} to {MAX_ITERATIONS:,}, got {show(count)}")
    return count


def check_operands(operands: Sequence[object]) -> list[Symbolic]:
    """The operands of a scan, as symbolic arrays of one length."""
    if not operands:
        raise InvalidTypeError("scan: give at least one array; for a plain loop, write circuit.repeat(count)")
    arrays = [lift(operand, "scan") for operand in operands]
    for operand, array in zip(operands, arrays, strict=True):
        if not array.ndim:
            raise InvalidTypeError(
                f"scan: {show(operand)} is a scalar, and has no rows; use it directly in the body, "
                "or write circuit.repeat(count) for a plain loop"
            )
    lengths = [len(array) for array in arrays]
    if len(set(lengths)) > 1:
        raise InvalidValueError(
            f"scan: the arrays must have the same length along their first axis, got {show(lengths)}; "
            "slice or transpose them to agree"
        )
    return arrays
