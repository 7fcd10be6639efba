"""Expand a listing into a circuit."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from qcompile._support.errors import InvalidValueError, QCompileError
from qcompile.formats.qasm2.formulas import evaluate
from qcompile.formats.qasm2.listing import Application, Call, Condition, Definition, Listing
from qcompile.formats.recognition import recognized
from qcompile.formats.source import FileAngle, Source, quote
from qcompile.formats.standard_gates import StandardGate, as_arguments
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.gates.statements import Statement
from qcompile.ir.expression import Scalar
from qcompile.ir.masks import mask_of

_Recognized: TypeAlias = dict[Definition, StandardGate | None]
"""For each definition that has been applied, the one gate that it is, if there is one."""


def build(listing: Listing) -> Circuit:
    angles = (angle for application in listing.applications for angle in application.angles)
    return _fill(Circuit(listing.wire_count), listing, angles)


def build_with_angles(listing: Listing, parameter: str) -> tuple[Circuit, list[FileAngle]]:
    # Built with numbers first, so that a formula that fails at the file's own values is reported by line.
    circuit, angles = build(listing), _list_angles(listing)
    if angles:
        circuit = Circuit(listing.wire_count)
        _fill(circuit, listing, circuit.parameter(parameter, (len(angles),)))
    return circuit, angles


def _list_angles(listing: Listing) -> list[FileAngle]:
    angles = []
    reached: dict[Source, tuple[int, int]] = {}  # offset and line, so that each file is scanned once
    for application in listing.applications:
        offset, line = reached.get(application.source, (0, 1))
        line += application.source.text.count("\n", offset, application.offset)
        reached[application.source] = application.offset, line
        angles += [FileAngle(value, application.gate.name, line) for value in application.angles]
    return angles


def _fill(circuit: Circuit, listing: Listing, angles: Iterable[Any]) -> Circuit:
    remaining = iter(angles)
    bits = {bit: circuit._recording.new_bit(wire, 2) for bit, wire in sorted(listing.measured.items())}
    written: dict[int, Bit] = {}
    known: _Recognized = {}
    for statement in listing.statements:
        if isinstance(statement, Application):
            arguments = list(islice(remaining, statement.gate.angle_count))
            if block := _block(circuit, statement.condition, written):
                with block:
                    _apply(circuit, statement, arguments, known)
            continue
        for position, wire in enumerate(statement.wires):
            if block := _block(circuit, statement.condition, written):
                with block:
                    if statement.bits is None:
                        circuit.reset(wire)
                    else:
                        bit = written[statement.bits[position]] = bits[statement.bits[position]]
                        circuit._record("measure", (), (wire,), None, bit._number)
    return circuit


def _block(
    circuit: Circuit, condition: Condition, written: Mapping[int, Bit]
) -> AbstractContextManager[None] | None:
    """None if the condition cannot hold. A bit that has not been measured into is 0."""
    if not condition:
        return nullcontext()
    register, number = condition
    known = [bit for bit in register if bit in written]
    if number & ~mask_of(bit - register.start for bit in known):
        return None
    return circuit.when(
        [written[bit] for bit in known], [number >> bit - register.start & 1 for bit in known]
    )


def _apply(circuit: Circuit, application: Application, angles: Sequence[Any], known: _Recognized) -> None:
    try:
        for index in range(application.repeats):
            wires = [
                operand if isinstance(operand, int) else operand[index] for operand in application.operands
            ]
            _expand(circuit, application.gate, angles, wires, known)
    except QCompileError as error:
        reason = f"cannot apply {quote(application.gate.name)}: {error}"
        raise application.source.error(reason, application.offset) from None


def _expand(
    circuit: Circuit, gate: Definition, angles: Sequence[Any], wires: Sequence[int], known: _Recognized
) -> None:
    if callable(gate.body):
        gate.body(circuit, *angles, *wires)
        return
    if gate.body is None:
        raise InvalidValueError(f"gate {quote(gate.name)} is opaque, so it has no matrix to simulate")
    if gate not in known:
        body = partial(_steps_of, gate.body, gate.wire_count, known)
        known[gate] = recognized(gate.name, gate.angle_count, gate.wire_count, body)
    if single := known[gate]:
        single.apply(circuit, *angles, *wires)
    else:
        _run_body(circuit, gate.body, angles, wires, known)


def _run_body(
    circuit: Circuit, body: list[Call], angles: Sequence[Any], wires: Sequence[int], known: _Recognized
) -> None:
    for call in body:
        inner = [evaluate(formula, angles) for formula in call.angles]
        _expand(circuit, call.gate, inner, [wires[position] for position in call.wires], known)


def _steps_of(
    body: list[Call], wire_count: int, known: _Recognized, angles: tuple[Scalar, ...]
) -> list[Statement]:
    circuit = Circuit(wire_count)
    _run_body(circuit, body, as_arguments(angles), range(wire_count), known)
    return circuit._recording.statements
