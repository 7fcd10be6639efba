"""From circuits to the IR. Past this point nothing knows a gate's name."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_integer, check_sequence, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.circuits.readout import chances_on
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.gates.channels import lower_channel, misreading
from qcompile.frontend.gates.matrices import is_symbolic_array, lower_kraus, lower_matrix
from qcompile.frontend.gates.qudits import lower_level_rotation, lower_qudit_gate
from qcompile.frontend.gates.statements import (
    Repetition,
    Statement,
    instructions,
    mapped,
    target_bit,
)
from qcompile.frontend.gates.table import (
    CHANNELS,
    GATES,
    QUDIT_GATES,
    Instruction,
    NamedOutput,
    pauli_rotation,
)
from qcompile.frontend.measurements import known_bits, misread_in_body, without_terminal_measurements
from qcompile.ir.gate_algebra import controlled
from qcompile.ir.masks import mask_of
from qcompile.ir.module import Loop, Module, Node, Snapshot
from qcompile.ir.operations import (
    Assign,
    Constant,
    Controls,
    Dense,
    Diagonal,
    Gate,
    Measure,
    Operation,
    Origin,
    Permutation,
    Reset,
    postselection,
)
from qcompile.ir.transform import swap
from qcompile.passes.deferral import without_idle_resets

_UNFINISHED = -1
"""The number of the bit that records that a loop has failed to end."""
_NOT_GATES = ("measure", "snapshot", "postselect", "assign", "limit")


class Lowered(NamedTuple):
    module: Module
    """For a start from |0…0⟩, where a reset of an untouched wire does nothing and leaves the state pure."""
    for_given_start: Module | None
    """The module with those resets, if there are any."""
    bit_wires: tuple[int, ...]
    """For each visible bit, the wire that has its value at the end: its own, or one that is measured last."""
    misread: frozenset[int]
    """Those wires whose values have been through the readout error already."""
    inverted: frozenset[int]
    """The wires whose bit has the opposite of their level."""
    snapshots: list[tuple[str, Output, tuple[int, ...]]]
    """For `Snapshot(k)`, item k has its name, its output and the counts of the loops around it."""


def lower_circuit(circuit: Circuit, *, origins: bool = False) -> Lowered:
    """Terminal measurements leave nothing in the body. The bits of other ones follow the circuit's wires.

    With `origins`, each operation records the gate that it came from.
    """
    recording = circuit._recording
    recording.check_complete("compile")
    statements = _numbered(recording.statements) if origins else recording.statements
    terminal: dict[int, Instruction] = {}
    if recording.bits:
        statements, terminal = without_terminal_measurements(statements)
    lowering = _Lowering(circuit, statements)
    body = as_written = lowering.statements(statements, ())
    if lowering.has_resets:
        body = tuple(without_idle_resets(as_written, mask_of(range(circuit.num_wires))))
    numbers = [bit._number for bit in recording.visible_bits]
    bit_wires = tuple(terminal[each].wires[0] if each in terminal else lowering.bit(each) for each in numbers)
    ones = (
        lowering.bit(number) for number in numbers if number not in terminal and lowering.known.get(number)
    )
    bits = mask_of(range(circuit.num_wires, len(lowering.dims)))
    parameters = tuple((name, declared.real_shape) for name, declared in recording.parameters.items())
    module = Module(tuple(lowering.dims), parameters, body, fresh=bits, bits=bits)
    return Lowered(
        module,
        for_given_start=replace(module, body=as_written) if len(as_written) > len(body) else None,
        bit_wires=bit_wires,
        misread=frozenset(map(lowering.bit, lowering.misread)),
        inverted=frozenset([*ones, *(each.wires[0] for each in terminal.values() if each.invert)]),
        snapshots=lowering.snapshots,
    )


def _numbered(statements: Sequence[Statement]) -> list[Statement]:
    positions = count()
    return mapped(statements, lambda instruction: [instruction._replace(position=next(positions))])


class _Lowering:
    def __init__(self, circuit: Circuit, statements: Sequence[Statement]) -> None:
        self.dims = list(circuit.dims)
        self.has_resets = False
        self.snapshots: list[tuple[str, Output, tuple[int, ...]]] = []
        self.misread = misread_in_body(circuit, statements)
        self.known = known_bits(circuit, statements) if circuit._recording.bits else {}
        self._circuit = circuit
        self._bit_wires: dict[int | None, int] = {}
        self._without_angles: dict[Hashable, Sequence[Operation]] = {}  # each such gate is lowered once
        self._constants: dict[Constant, Constant] = {}

    def bit(self, number: int | None = None) -> int:
        """The wire of a bit. With no number, the wire of the scratch bit that channels may use."""
        if number not in self._bit_wires:
            self._bit_wires[number] = len(self.dims)
            bits = self._circuit._recording.bits
            self.dims.append(2 if number is None or number == _UNFINISHED else bits[number]._levels)
        return self._bit_wires[number]

    def statements(self, statements: Iterable[Statement], counts: tuple[int, ...]) -> tuple[Node, ...]:
        """`counts` has the count of each loop around the statements."""
        body: list[Node] = []
        for statement in statements:
            if isinstance(statement, Repetition):
                if inner := self.statements(statement.body, (*counts, statement.times)):
                    body.append(Loop(len(counts), statement.times, inner, statement.given))
                continue
            name, angles, wires, controls, data, condition, invert, location, position = statement
            if isinstance(data, NamedOutput):
                body.append(Snapshot(len(self.snapshots)))
                self.snapshots.append((data.name, data.output, counts))
            elif position is not None:
                origins = (Origin(position, location),)
                body += [replace(operation, origins=origins) for operation in self._instruction(statement)]
            elif angles and name in GATES and data is None and not condition:  # the most common case
                body += GATES[name].lower(angles, wires, controls)
            elif angles:
                body += self._instruction(statement)
            else:
                key = name, wires, controls, data, condition, invert
                if key not in self._without_angles:
                    self._without_angles[key] = self._instruction(statement)
                body += self._without_angles[key]
        return tuple(body)

    def _instruction(self, instruction: Instruction) -> Sequence[Operation]:
        name = instruction.name
        if name in GATES and not instruction.condition:
            return self._gate(instruction)
        if any(self.known.get(number, value) != value for number, value in instruction.condition):
            return []
        tested = ((number, value) for number, value in instruction.condition if number not in self.known)
        condition = tuple(sorted((self.bit(number), value) for number, value in tested))
        if name in ("assign", "postselect", "limit"):
            return self._control_flow(instruction, condition)
        if name == "kraus" and instruction.angles:
            return [lower_kraus(instruction, self._circuit.dims, condition)]
        if name == "prepare" or is_symbolic_array(instruction):
            controls = tuple(sorted(instruction.controls + condition))
            return [*lower_matrix(instruction._replace(controls=controls), self._circuit.dims)]
        if name in CHANNELS:
            return lower_channel(instruction, self._circuit.dims, condition, self.bit)
        if name == "reset":
            self.has_resets = True
            return [Reset(instruction.wires[0], condition)]
        if name != "measure":
            return [controlled(gate, condition) for gate in self._gate(instruction)]
        (wire,), number = instruction.wires, target_bit(instruction)
        chances = chances_on(self._circuit._confusion, wire, self.dims[wire])
        if chances is not None and number in self.misread:
            chances = chances[:, ::-1] if instruction.invert else chances
            return [misreading(wire, self.bit(number), chances, condition)]
        measurement = Measure(wire, self.bit(number), condition)
        if instruction.invert:
            flip = Permutation((wire,), (1, 0))
            return [flip, measurement, flip]
        return [measurement]

    def _control_flow(self, instruction: Instruction, condition: Controls) -> list[Operation]:
        data = instruction.data
        if isinstance(data, tuple):
            return [] if data[0] in self.known else [Assign(self.bit(data[0]), data[1], condition)]
        assert isinstance(data, int)
        if instruction.name == "limit":
            return [Assign(self.bit(_UNFINISHED), 1, condition, limit=data)]
        return self._postselection(instruction.wires[0], data, condition)

    def _postselection(self, wire: int, level: int, condition: Controls) -> list[Operation]:
        """Under a readout error, what is kept is the histories in which the level is read."""
        chances = chances_on(self._circuit._confusion, wire, self.dims[wire])
        if chances is None:
            return [postselection(wire, level, condition)]
        is_other = self.bit()
        level_or_other = np.column_stack([chances[:, level], np.delete(chances, level, axis=1).sum(axis=1)])
        where_other = tuple(sorted([*condition, (is_other, 1)]))
        # No state passes the projectors on two different levels.
        discard = [postselection(wire, 0, where_other), postselection(wire, 1, where_other)]
        return [misreading(wire, is_other, level_or_other, condition), *discard]

    def _gate(self, instruction: Instruction) -> Sequence[Gate]:
        name, angles, wires, controls, data = instruction[:5]
        dims = self._circuit.dims
        if name == "swap":
            return (swap(dims[wires[0]], wires, controls),)
        if isinstance(data, tuple):
            return lower_level_rotation(instruction, dims)
        if name in GATES:
            return GATES[name].lower(angles, wires, controls)
        if name in QUDIT_GATES:
            return lower_qudit_gate(instruction, dims)
        if isinstance(data, str):
            return (pauli_rotation(angles[0], data, wires, controls),)
        assert isinstance(data, Constant)
        if name == "unitary":
            if np.count_nonzero(data.array) > np.count_nonzero(data.array.diagonal()):
                return (Dense(wires, self._constants.setdefault(data, data), controls),)
            data = Constant(data.array.diagonal())
        return (Diagonal(wires, data, controls),)


def gate_count(circuit: Circuit) -> int:
    """The gates and channels as the user wrote them, in every iteration of their loops."""
    recording = circuit._recording
    found = instructions(recording.statements) if recording.bits or recording.snapshots else ()
    others = [math.prod(counts) for each, counts in found if each.name in _NOT_GATES]
    return recording.size - sum(others)


def bit_numbers(circuit: Circuit, bits: object) -> list[int]:
    """The positions among the visible bits of a list of distinct bits, or of such positions."""
    recording, numbers = circuit._recording, []
    positions = {bit._number: position for position, bit in enumerate(recording.visible_bits)}
    for bit in check_sequence("bits", "the value", bits):
        if isinstance(bit, Bit):
            number = positions[recording.number_of("bits", bit)]
        else:
            number = check_integer("bits", "a bit", bit, "; a result of circuit.measure serves too")
            if not 0 <= number < len(positions):
                raise InvalidValueError(
                    f"bits: bit {show(number)} is out of range; the circuit has {len(positions)} "
                    "measured bits"
                )
        numbers.append(number)
    if len(set(numbers)) < len(numbers):
        raise InvalidValueError(f"bits: bits must be distinct, got {show(numbers)}")
    return numbers
