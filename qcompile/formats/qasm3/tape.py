"""The statements that a file has reached so far, and the circuit that they make.

Which outcomes are results is known only at the end of the file. So until `finish`, measurements and
conditions name slots, which are then assigned to the circuit's bits as a compiler assigns registers.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from qcompile._support.errors import InvalidValueError
from qcompile.formats.qasm3 import inversion
from qcompile.formats.qasm3.budget import Budget
from qcompile.formats.qasm3.outcomes import Outcome, Path, Truth, both, cases
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import Statement, instructions, located, mapped
from qcompile.frontend.gates.table import Instruction, Location


class Tape:
    def __init__(self, budget: Budget) -> None:
        self.statements: list[Statement] = []
        self.condition: Truth = True
        """The condition on measurements under which the current statement runs."""
        self.has_inversions = False
        self._budget = budget
        self._measurement_count = 0

    @contextmanager
    def when(self, condition: Truth) -> Iterator[bool]:
        """Add a condition for the length of a block, and give whether the block can be reached at all."""
        outer = self.condition
        self.condition = both(outer, condition)
        try:
            yield self.condition is not False
        finally:
            self.condition = outer

    def add(self, statements: list[Statement], path: Path, location: Location | None) -> None:
        """Add statements that run only if the measurements have the outcomes in `path`."""
        if path and any(outcome.replaced for outcome, _ in path):
            raise InvalidValueError(
                "this depends on a bit that has since been measured into under a condition; "
                "measure into another bit, or make that measurement the last statement of its 'if'"
            )
        if path:
            self._budget.count_steps(len(statements) * len(path))
            condition = tuple((outcome.slot, level) for outcome, level in path)
            statements = mapped(statements, lambda each: [each._replace(condition=condition)])
        if location:
            statements = located(statements, location)
        self.statements += statements

    def reset(self, wire: int, location: Location | None) -> None:
        for path in self._paths():
            self.add([Instruction("reset", (), (wire,))], path, location)

    def measure(self, wire: int, location: Location | None, replacing: Outcome | None = None) -> Outcome:
        """In a run that skips this measurement, the outcome is that of `replacing`, or else 0."""
        self._measurement_count += 1
        order = self._measurement_count
        if replacing:
            outcome = Outcome(order, slot=replacing.slot, condition=True, budget=self._budget)
        else:
            outcome = Outcome(order, slot=order, condition=self.condition, budget=self._budget)
        for path in self._paths():
            self.add([Instruction("measure", (), (wire,), data=outcome.slot)], path, location)
            if replacing:
                replacing.replaced = True
        return outcome

    def _paths(self) -> Iterator[Path]:
        """Each case in which the current condition holds. Every case costs one instruction."""
        for path, holds in cases(self.condition):
            if holds:
                self._budget.count_gate()
                yield path

    def finish(self, circuit: Circuit, results: Sequence[Outcome]) -> None:
        """Record the statements in a circuit whose first bits end up as `results`."""
        statements = inversion.folded(self.statements) if self.has_inversions else self.statements
        bits = _assign_bits(statements, [each.slot for each in results]) if self._measurement_count else {}
        wire_of_bit: dict[int, int] = {}

        def with_bits(instruction: Instruction) -> list[Instruction]:
            if instruction.condition:
                condition = sorted((bits[slot][0], level) for slot, level in instruction.condition)
                instruction = instruction._replace(condition=tuple(condition))
            if instruction.name != "measure":
                return [instruction]
            # Measuring again copies an outcome. Conditions read the first bit, so that bit is written last.
            numbers = bits[_slot_of(instruction)][::-1]
            wire_of_bit.update(dict.fromkeys(numbers, instruction.wires[0]))
            return [instruction._replace(data=number) for number in numbers]

        circuit._recording.extend("load", mapped(statements, with_bits) if bits else statements)
        for number in range(len(wire_of_bit)):
            circuit._recording.new_bit(wire_of_bit[number], 2)


def _assign_bits(statements: Sequence[Statement], result_slots: list[int]) -> dict[int, list[int]]:
    """The bits of each slot. A slot that is not a result reuses a bit that is first needed after its life."""
    first_use: dict[int, float] = {}
    last_use: dict[int, int] = {}
    for time, (instruction, _) in enumerate(instructions(statements)):
        last_use.update((slot, time) for slot, _ in instruction.condition)
        if instruction.name == "measure":
            # A measurement that may be skipped needs a bit that has been 0 from the start.
            first_use.setdefault(_slot_of(instruction), -math.inf if instruction.condition else time)
            last_use[_slot_of(instruction)] = time
    bits: dict[int, list[int]] = {}
    for bit, slot in enumerate(result_slots):
        bits.setdefault(slot, []).append(bit)
    # A heap of all bits. The times are negated, which puts the bit that stays free the longest on top.
    heap = sorted((-first_use[slot], bit) for bit, slot in enumerate(result_slots))
    for slot in sorted(last_use.keys() - bits.keys(), key=lambda slot: (-last_use[slot], slot)):
        free_until = -heap[0][0] if heap else -math.inf
        bit = heapq.heappop(heap)[1] if last_use[slot] < free_until else len(heap)
        bits[slot] = [bit]
        heapq.heappush(heap, (-first_use[slot], bit))
    return bits


def _slot_of(measurement: Instruction) -> int:
    assert isinstance(measurement.data, int)
    return measurement.data
