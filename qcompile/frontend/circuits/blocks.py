"""The `with` blocks of a circuit: loops and conditions. A block that ends in an exception adds nothing."""

from collections.abc import Sequence
from typing import Generic, NoReturn, TypeVar, cast

import numpy as np

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_integer, check_sequence, show
from qcompile.frontend.circuits.control_flow import add_condition, check_jumps, resolve_jumps
from qcompile.frontend.circuits.recording import MAX_ITERATIONS, Bit, Block, Mark, Recording
from qcompile.frontend.gates.table import Instruction
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic, as_symbolic, row_of
from qcompile.ir.expression import counter, entry

Rows = TypeVar("Rows")


class LoopBlock(Block, Generic[Rows]):
    """What `Circuit.scan` and `Circuit.repeat` return. Enter it once, with `with`."""

    _most: int | None = None

    def __init__(
        self, recording: Recording, name: str, count: int | Symbolic, arrays: Sequence[Symbolic] = ()
    ) -> None:
        super().__init__(name)
        self._recording, self._arrays = recording, arrays
        self._count = 1 if isinstance(count, Symbolic) else count
        self._given = count if isinstance(count, Symbolic) else None
        self._scope = scopes.loop()
        self._was_entered = False
        self._check()
        recording.unentered = self

    def _check(self) -> None:
        self._recording.check_entered(self._name)
        self._recording.check_nesting(self._name, (self._count,))
        for array in self._arrays:
            self._recording.check_scope(self._name, array._scope)
        self._given_name = None if self._given is None else _count_parameter(self._recording, self._given)

    def __enter__(self) -> Rows:
        """Return the current row of one array, a tuple of rows for several arrays, or None for none."""
        recording = self._recording
        if self._was_entered:
            raise InvalidValueError(
                f"{self._name}: this loop has been entered before; call circuit.{self._name}(...) "
                "again for each `with`"
            )
        if recording.unentered is self:
            recording.unentered = None
        self._check()  # the circuit may have changed since this loop was made
        self._was_entered = True
        index = counter(len(recording.open_loops))
        rows = tuple(row_of(array, index, self._scope) for array in self._arrays)
        recording.open_loop(self._count, self._scope, self._given_name)
        if len(rows) == 1:
            return cast(Rows, rows[0])
        return cast(Rows, rows or None)

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        recording = self._recording
        open_scopes = [loop.scope for loop in recording.open_loops]
        keep = False
        try:
            if error is None:
                recording.check_entered(self._name)
                if open_scopes[-1:] != [self._scope]:
                    raise InvalidValueError(
                        f"{self._name}: loops must end innermost first, and this one is dropped; "
                        "nest their `with` blocks"
                    )
                check_jumps(recording, self._most)
                keep = True
        finally:
            if self._scope in open_scopes:
                start = recording.open_loops[open_scopes.index(self._scope)].start
                recording.close_loop(open_scopes.index(self._scope), keep=keep)
                if keep:
                    resolve_jumps(recording, start, self._most)

    def __iter__(self) -> NoReturn:
        if self._recording.unentered is self:
            self._recording.unentered = None
        raise InvalidTypeError(
            f"{self._name}: this loop does not work with `for`; write `with circuit.{self._name}(...)`"
        )


class ConditionBlock(Block):
    """What `Circuit.when` returns. Enter it with `with`."""

    def __init__(self, recording: Recording, bits: object, values: object) -> None:
        super().__init__("when")
        recording.check_entered("when")
        if isinstance(bits, list | tuple):
            values = check_sequence("when", "with a list of bits, the value", values)
        else:
            bits, values = [bits], [values]
        if len(bits) != len(values):
            raise InvalidValueError(
                f"when: there are {len(bits)} bits and {len(values)} values; give one for each"
            )
        self._recording = recording
        self._pairs = [
            check_value("when", recording, bit, value) for bit, value in zip(bits, values, strict=True)
        ]
        self._starts: list[Mark] = []  # a stack, since the block may be entered inside itself
        recording.unentered = self

    def __enter__(self) -> None:
        recording = self._recording
        if recording.unentered is self:
            recording.unentered = None
        recording.check_entered("when")
        # In a loop that has opened since an outer block did, a bit may be measured again.
        first = recording.open_loops[-1].conditions if recording.open_loops else 0
        known = {bit: level for outer in recording.conditions[first:] for bit, level in outer.items()}
        for bit, level in self._pairs:
            required = known.setdefault(recording.number_of("when", bit), level)
            if required != level:
                raise InvalidValueError(f"when: {bit!r} cannot be both {required} and {level}")
        recording.conditions.append({bit._number: level for bit, level in self._pairs})
        self._starts.append(recording.mark())

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._recording.conditions.pop()
        start = self._starts.pop()
        if error is None:
            add_condition(
                self._recording, start, tuple(sorted({(b._number, level) for b, level in self._pairs}))
            )
        else:
            self._recording.roll_back(start)


class UntilBlock(LoopBlock[None]):
    """A loop that has to be left within `most` iterations: when `until` holds, or else by `break_loop`."""

    def __init__(self, recording: Recording, most: object, until: tuple[object, object] | None) -> None:
        self._most = check_iterations("repeat_until", "most", most, least=1)
        self._until = () if until is None else (check_value("repeat_until", recording, *until),)
        # The test comes first, so that after the last iteration it is one more.
        super().__init__(recording, "repeat_until", self._most + 1)

    def __enter__(self) -> None:
        super().__enter__()
        for bit, level in self._until:
            self._recording.add(Instruction("break", (), (), condition=((bit._number, level),)))


def check_value(user: str, recording: Recording, bit: object, value: object) -> tuple[Bit, int]:
    if not isinstance(bit, Bit):
        raise InvalidTypeError(f"{user}: expected a bit from circuit.measure, got {show(bit)}")
    recording.number_of(user, bit)  # this refuses a bit from another circuit
    level = int(value) if isinstance(value, bool | np.bool_) else check_integer(user, "a value", value)
    if not 0 <= level < bit._levels:
        raise InvalidValueError(f"{user}: {bit!r} has the values 0 to {bit._levels - 1}, got {show(level)}")
    return bit, level


def check_iterations(user: str, role: str, value: object, least: int) -> int:
    count = check_integer(user, role, value)
    if not least <= count <= MAX_ITERATIONS:
        raise InvalidValueError(f"{user}: {role} must be {least} to {MAX_ITERATIONS:,}, got {show(count)}")
    return count


def _count_parameter(recording: Recording, count: Symbolic) -> str:
    """Return the name of the parameter that is the count of a `repeat`."""
    recording.check_scope("repeat", count._scope)
    for name, declared in scopes.declarations_of(count._scope).items():
        if (
            declared == ((), int)
            and count._imag is None
            and not count.ndim
            and count._source is entry(name, 0)
        ):
            return name
    raise InvalidTypeError(
        f"repeat: the count must be an integer, or a parameter from circuit.parameter(name, dtype=int) as it "
        f"is, got {count!r}{count._integer_hint}"
    )


def check_scanned(values: Sequence[object]) -> list[Symbolic]:
    """Return the arguments of `scan` as symbolic arrays, which must have the same length."""
    if not values:
        raise InvalidTypeError("scan: give at least one array; for a plain loop, write circuit.repeat(count)")
    arrays = [as_symbolic(value, "scan") for value in values]
    for value, array in zip(values, arrays, strict=True):
        if not array.ndim:
            raise InvalidTypeError(
                f"scan: {show(value)} is a scalar, and has no rows; use it directly in the body, "
                "or write circuit.repeat(count) for a plain loop"
            )
    lengths = [len(array) for array in arrays]
    if len(set(lengths)) > 1:
        raise InvalidValueError(
            f"scan: the arrays must have the same length along their first axis, got {show(lengths)}; "
            "slice or transpose them to agree"
        )
    return arrays
