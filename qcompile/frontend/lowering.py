"""From circuits to the IR. Past this point nothing knows a gate's name."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_integer, check_sequence, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.gates.channels import lower_channel, misreading
from qcompile.frontend.gates.qudits import lower_level_rotation, lower_qudit_gate
from qcompile.frontend.gates.statements import Repetition, Statement, instructions, last_iteration
from qcompile.frontend.gates.table import CHANNELS, GATES, QUDIT_GATES, Instruction, pauli_rotation
from qcompile.ir.masks import mask_of
from qcompile.ir.module import Loop, Module, Node
from qcompile.ir.operations import (
    Channel,
    Constant,
    Dense,
    Diagonal,
    Gate,
    Measure,
    Operation,
    Permutation,
    Reset,
    Stochastic,
)
from qcompile.ir.transform import controlled, operations, swap
from qcompile.passes.deferral import without_idle_resets


class Lowered(NamedTuple):
    module: Module
    """For a start from |0…0⟩, where a reset of an untouched wire does nothing and leaves the state pure."""
    for_given_start: Module | None
    """The module with those resets, if there are any."""
    holders: tuple[int, ...]
    """For each bit, the wire that has its value at the end: its own, or one that is measured last."""
    misread: frozenset[int]
    """The holders whose values have been through the readout error already."""
    inverted: frozenset[int]
    """The wires whose terminal measurement records the opposite level."""
    is_noisy: bool
    mixed_by: str | None
    """What makes the state mixed, if anything."""


def lower_circuit(circuit: Circuit) -> Lowered:
    """Terminal measurements leave nothing in the body. The bits of other ones follow the circuit's wires."""
    recording = circuit._recording
    recording.check_complete("compile")
    steps, terminal = (
        _without_terminal_measurements(recording.statements) if recording.bits else (recording.statements, {})
    )
    lowering = _Lowering(circuit, steps)
    written = lowering.steps(steps, 0)
    body = (
        tuple(without_idle_resets(written, mask_of(range(circuit.num_wires)))) if lowering.resets else written
    )
    holders = tuple(
        terminal[number].wires[0] if number in terminal else lowering.bit(number)
        for number in range(len(recording.bits))
    )
    bits = mask_of(range(circuit.num_wires, len(lowering.dims)))
    module = Module(tuple(lowering.dims), tuple(circuit.parameters.items()), body, fresh=bits, bits=bits)
    kinds = {type(operation) for operation in operations(body) if isinstance(operation, Stochastic)}
    causes = {Channel: "noise", Measure: "a measurement before the end", Reset: "a reset"}
    mixed_by = next((cause for kind, cause in causes.items() if kind in kinds), None)
    misread = frozenset(map(lowering.bit, lowering.misread))
    inverted = frozenset(each.wires[0] for each in terminal.values() if each.invert)
    for_given_start = replace(module, body=written) if len(written) > len(body) else None
    return Lowered(module, for_given_start, holders, misread, inverted, Channel in kinds, mixed_by)


def _without_terminal_measurements(
    steps: Sequence[Statement],
) -> tuple[list[Statement], dict[int, Instruction]]:
    """Take out the measurements whose wire and bit are never used again. Give them by bit."""
    terminal: dict[int, Instruction] = {}
    wires: set[int] = set()
    bits: set[object] = set()

    def strip(steps: Sequence[Statement]) -> list[Statement]:
        kept: list[Statement] = []
        for step in reversed(steps):
            known = len(terminal)
            if isinstance(step, Repetition) and any(
                _is_plain_measurement(each) for each, _ in instructions([step])
            ):
                last = strip(last_iteration(step))
                earlier = [step._replace(times=step.times - 1)] * (step.times > 1)
                kept += [*earlier, *last][::-1] if len(terminal) > known else [step]
            elif _is_plain_measurement(step) and step.wires[0] not in wires and step.data not in bits:
                terminal[_bit_of(step)] = step
            else:
                kept.append(step)
            for instruction, _ in instructions([step]):
                wires.update(instruction.wires, dict(instruction.controls))
                bits.update(dict(instruction.condition), [instruction.data] * (instruction.name == "measure"))
        return kept[::-1]

    return strip(steps), terminal


def _is_plain_measurement(step: Statement) -> TypeGuard[Instruction]:
    return isinstance(step, Instruction) and step.name == "measure" and not step.condition


def _bit_of(measurement: Instruction) -> int:
    assert isinstance(measurement.data, int)
    return measurement.data


class _Lowering:
    def __init__(self, circuit: Circuit, steps: Sequence[Statement]) -> None:
        self.dims = list(circuit.dims)
        self._circuit = circuit
        self._bit_wires: dict[int | None, int] = {}
        self._fixed: dict[Instruction, Sequence[Operation]] = {}  # a gate with no angles is lowered once
        self._constants: dict[Constant, Constant] = {}
        self.resets = False
        self.misread: set[int] = set()
        """The bits whose readout error is settled in the body. That of the others is left to the outputs."""
        if circuit._confusion is not None:
            # A bit from a loop of no iterations is never measured, and so never misread.
            written = instructions(circuit._recording.statements)
            self.misread.update(range(len(circuit._recording.bits)))
            self.misread.difference_update(each.data for each, _ in written if each.name == "measure")
            for instruction, _ in instructions(steps):
                self.misread.update(dict(instruction.condition))
                if instruction.name == "measure" and (instruction.condition or instruction.invert):
                    self.misread.add(_bit_of(instruction))
            levels = len(circuit._confusion.array)
            self.misread = {bit for bit in self.misread if circuit._recording.bits[bit]._levels == levels}

    def bit(self, number: int | None = None) -> int:
        """The wire of a bit; with no number, of the one that channels may use."""
        if number not in self._bit_wires:
            self._bit_wires[number] = len(self.dims)
            self.dims.append(2 if number is None else self._circuit._recording.bits[number]._levels)
        return self._bit_wires[number]

    def steps(self, steps: Iterable[Statement], depth: int) -> tuple[Node, ...]:
        body: list[Node] = []
        for step in steps:
            if isinstance(step, Repetition):
                if inner := self.steps(step.body, depth + 1):
                    body.append(Loop(depth, step.times, inner))
            elif step.angles:
                body += self._instruction(step)
            else:
                if step not in self._fixed:
                    self._fixed[step] = self._instruction(step)
                body += self._fixed[step]
        return tuple(body)

    def _instruction(self, instruction: Instruction) -> Sequence[Operation]:
        name, confusion = instruction.name, self._circuit._confusion
        if name in GATES and not instruction.condition:
            return self._gate(instruction)
        condition = tuple(sorted((self.bit(number), value) for number, value in instruction.condition))
        if name in CHANNELS:
            return lower_channel(instruction, self._circuit.dims, condition, self.bit)
        if name == "reset":
            self.resets = True
            return [Reset(instruction.wires[0], condition)]
        if name != "measure":
            return [controlled(gate, condition) for gate in self._gate(instruction)]
        (wire,), number = instruction.wires, _bit_of(instruction)
        if confusion is not None and number in self.misread:
            chances = confusion.array.real[:, ::-1] if instruction.invert else confusion.array.real
            return [misreading(wire, self.bit(number), chances, condition)]
        measurement = Measure(wire, self.bit(number), condition)
        if instruction.invert:
            flip = Permutation((wire,), (1, 0))
            return [flip, measurement, flip]
        return [measurement]

    def _gate(self, instruction: Instruction) -> Sequence[Gate]:
        name, angles, wires, controls, data, *_ = instruction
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
    found = instructions(recording.statements) if recording.bits else ()
    return recording.size - sum(math.prod(counts) for each, counts in found if each.name == "measure")


def bit_numbers(circuit: Circuit, bits: object) -> list[int]:
    """The numbers of a list of distinct bits, or bit numbers."""
    recording, numbers = circuit._recording, []
    for bit in check_sequence("bits", "the value", bits):
        if isinstance(bit, Bit):
            number = recording.number_of("bits", bit)
        else:
            number = check_integer("bits", "a bit", bit, "; a result of circuit.measure serves too")
            if not 0 <= number < len(recording.bits):
                raise InvalidValueError(
                    f"bits: bit {show(number)} is out of range; the circuit has {len(recording.bits)} "
                    "measured bits"
                )
        numbers.append(number)
    if len(set(numbers)) < len(numbers):
        raise InvalidValueError(f"bits: bits must be distinct, got {show(numbers)}")
    return numbers
