"""Read OpenQASM 2 into a circuit, by expanding the listing that the parser makes."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import islice
from typing import Any

from qcompile._support.errors import InvalidValueError, QCompileError
from qcompile.formats.calls import broadcast_wires
from qcompile.formats.qasm2.formulas import evaluate
from qcompile.formats.qasm2.listing import (
    Application,
    Call,
    Condition,
    Definition,
    Listing,
    Measurement,
    Reset,
)
from qcompile.formats.qasm2.parser import parse
from qcompile.formats.recognition import recognized
from qcompile.formats.source import FileAngle, Source, quote
from qcompile.formats.standard_gates import StandardGate, as_arguments
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import Statement
from qcompile.ir.expression import Scalar


def read(source: Source) -> Circuit:
    return _build_with_numbers(parse(source))


def read_with_angles(source: Source, parameter: str) -> tuple[Circuit, list[FileAngle]]:
    """The circuit with each angle of its top-level gates as an entry of one parameter, in file order."""
    listing = parse(source)
    # Build with numbers first, so that a formula that fails at the file's own values is reported by line.
    circuit = _build_with_numbers(listing)
    angles = [
        FileAngle(value, application.gate.name, application.location.line)
        for application in listing.applications
        for value in application.angles
    ]
    if angles:
        builder = _Builder(listing)
        circuit = builder.build(builder.circuit.parameter(parameter, len(angles)))
    return circuit, angles


def _build_with_numbers(listing: Listing) -> Circuit:
    angles = (angle for application in listing.applications for angle in application.angles)
    return _Builder(listing).build(angles)


class _Builder:
    def __init__(self, listing: Listing) -> None:
        self.circuit = Circuit(listing.wire_count)
        self._listing = listing
        self._bits = {
            bit: self.circuit._recording.new_bit(wire, 2) for bit, wire in sorted(listing.measured.items())
        }
        self._written: set[int] = set()
        """The bits that have been measured into so far. The others are 0."""
        self._recognized: dict[Definition, StandardGate | None] = {}
        """For each definition that has been applied, the single gate that it amounts to, if there is one."""

    def build(self, angles: Iterable[Any]) -> Circuit:
        """Add every statement. `angles` has a number or a symbol for each angle of the top-level gates."""
        recording = self.circuit._recording
        remaining = iter(angles)
        for statement in self._listing.statements:
            recording.location = statement.location
            if isinstance(statement, Application):
                self._apply(statement, list(islice(remaining, statement.gate.angle_count)))
            elif isinstance(statement, Measurement):
                self._measure(statement)
            else:
                self._reset(statement)
        recording.location = None
        return self.circuit

    def _can_hold(self, condition: Condition | None) -> bool:
        """A condition cannot hold if it needs a 1 outside the bits that have been measured into."""
        if condition is None:
            return True
        register, value = condition
        ones = [place for place in range(value.bit_length()) if (value >> place) & 1]
        return all(place < len(register) and register[place] in self._written for place in ones)

    def _when(self, condition: Condition | None) -> AbstractContextManager[None]:
        if condition is None:
            return nullcontext()
        register, value = condition
        tested = [bit for bit in register if bit in self._written]
        levels = [(value >> (bit - register.start)) & 1 for bit in tested]
        return self.circuit.when([self._bits[bit] for bit in tested], levels)

    def _measure(self, statement: Measurement) -> None:
        # The condition is tested for each qubit, since an earlier one may be measured into its register.
        for wire, bit in zip(statement.wires, statement.bits, strict=True):
            if self._can_hold(statement.condition):
                with self._when(statement.condition):
                    self.circuit._record("measure", (), (wire,), None, self._bits[bit]._number)
                self._written.add(bit)

    def _reset(self, statement: Reset) -> None:
        if self._can_hold(statement.condition):
            with self._when(statement.condition):
                for wire in statement.wires:
                    self.circuit.reset(wire)

    def _apply(self, statement: Application, angles: Sequence[Any]) -> None:
        try:
            if statement.condition is None:  # A `with` block would slow down every line of a file.
                self._broadcast(statement, angles)
            elif self._can_hold(statement.condition):
                with self._when(statement.condition):
                    self._broadcast(statement, angles)
        except QCompileError as error:
            reason = f"cannot apply {quote(statement.gate.name)}: {error}"
            raise statement.source.error(reason, statement.offset) from None

    def _broadcast(self, statement: Application, angles: Sequence[Any]) -> None:
        for index in range(statement.repeats):
            self._expand(self.circuit, statement.gate, angles, broadcast_wires(statement.operands, index))

    def _expand(self, circuit: Circuit, gate: Definition, angles: Sequence[Any], wires: list[int]) -> None:
        if gate.built_in:
            gate.built_in.apply(circuit, *angles, *wires)
            return
        if gate.body is None:
            raise InvalidValueError(f"gate {quote(gate.name)} is opaque, so it has no matrix to simulate")
        if gate not in self._recognized:
            body = partial(self._statements_of, gate.body, gate.wire_count)
            self._recognized[gate] = recognized(gate.name, gate.angle_count, gate.wire_count, body)
        if single_gate := self._recognized[gate]:
            single_gate.apply(circuit, *angles, *wires)
        else:
            self._run_body(circuit, gate.body, angles, wires)

    def _run_body(self, circuit: Circuit, body: list[Call], angles: Sequence[Any], wires: list[int]) -> None:
        for call in body:
            call_angles = [evaluate(formula, angles) for formula in call.angles] if call.angles else []
            self._expand(circuit, call.gate, call_angles, [wires[position] for position in call.wires])

    def _statements_of(
        self, body: list[Call], wire_count: int, angles: tuple[Scalar, ...]
    ) -> list[Statement]:
        circuit = Circuit(wire_count)
        self._run_body(circuit, body, as_arguments(angles), list(range(wire_count)))
        return circuit._recording.statements
