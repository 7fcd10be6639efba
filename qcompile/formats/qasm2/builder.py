"""Expand a listing into a circuit."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from qcompile.circuit import Circuit
from qcompile.errors import InvalidValueError, QCompileError
from qcompile.formats.qasm2.formulas import evaluate
from qcompile.formats.qasm2.listing import Definition, Listing
from qcompile.formats.source import Source, quote


class FileAngle(NamedTuple):
    """An angle of a top-level gate, and where it is written."""

    value: float
    gate: str
    line: int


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
    for gate, _, operands, repeats, source, offset in listing.applications:
        arguments = list(islice(remaining, gate.angle_count))
        try:
            for index in range(repeats):
                wires = [operand if isinstance(operand, int) else operand[index] for operand in operands]
                _expand(circuit, gate, arguments, wires)
        except QCompileError as error:
            raise source.error(f"cannot apply {quote(gate.name)}: {error}", offset) from None
    for bit in sorted(listing.measurements):
        circuit.measure(listing.measurements[bit])
    return circuit


def _expand(circuit: Circuit, gate: Definition, angles: Sequence[Any], wires: Sequence[int]) -> None:
    if callable(gate.body):
        gate.body(circuit, *angles, *wires)
    elif gate.body is None:
        raise InvalidValueError(f"gate {quote(gate.name)} is opaque, so it has no matrix to simulate")
    else:
        for call in gate.body:
            inner = [evaluate(formula, angles) for formula in call.angles]
            _expand(circuit, call.gate, inner, [wires[position] for position in call.wires])
