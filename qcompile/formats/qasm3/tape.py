"""The steps that a file has reached so far, and the circuit that they make."""

import heapq
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from qcompile._support.errors import InvalidValueError
from qcompile.formats.qasm3 import inversion
from qcompile.formats.qasm3.budget import Budget
from qcompile.formats.qasm3.outcomes import Outcome, Path, Truth, both, cases
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import Statement, instructions, mapped
from qcompile.frontend.gates.table import Instruction


class Tape:
    """Until `finish`, measurements and conditions name stores, since the order of bits is not yet known."""

    def __init__(self, budget: Budget) -> None:
        self.steps: list[Statement] = []
        self.guard: Truth = True
        """The condition on measurements under which the current statement runs."""
        self.has_inversions = False
        self._budget = budget
        self._measurements = 0

    @contextmanager
    def guarded(self, condition: Truth) -> Iterator[bool]:
        """Gives whether the block can be reached at all."""
        outer, self.guard = self.guard, both(self.guard, condition)
        try:
            yield self.guard is not False
        finally:
            self.guard = outer

    def add(self, steps: list[Statement], path: Path) -> None:
        if not path:
            self.steps += steps
            return
        if any(outcome.replaced for outcome, _ in path):
            raise InvalidValueError(
                "this depends on a bit that has since been measured into under a condition; "
                "measure into another bit, or make that measurement the last statement of its 'if'"
            )
        self._budget.spend(steps=len(steps) * len(path))
        condition = tuple((outcome.store, level) for outcome, level in path)
        self.steps += mapped(steps, lambda each: [each._replace(condition=condition)])

    def reset(self, wire: int) -> None:
        for path in self._paths():
            self.add([Instruction("reset", (), (wire,))], path)

    def measure(self, wire: int, replacing: Outcome | None = None) -> Outcome:
        """In a run that skips this measurement, the outcome is that of `replacing`, or else 0."""
        order = self._measurements = self._measurements + 1
        outcome = Outcome(order, replacing.store, True) if replacing else Outcome(order, order, self.guard)
        for path in self._paths():
            self.add([Instruction("measure", (), (wire,), (), outcome.store)], path)
            if replacing:
                replacing.replaced = True
        return outcome

    def _paths(self) -> list[Path]:
        paths = [path for path, holds in cases(self.guard) if holds]
        self._budget.spend(gates=len(paths))
        return paths

    def finish(self, circuit: Circuit, results: Sequence[Outcome]) -> None:
        """Record the steps in a circuit whose first bits end up as `results`."""
        if self.has_inversions:
            self.steps = inversion.folded(self.steps)
        bits = self._assign_bits([outcome.store for outcome in results])
        wires: dict[int, int] = {}

        def renumbered(instruction: Instruction) -> list[Instruction]:
            if instruction.condition:
                condition = sorted((bits[store][0], level) for store, level in instruction.condition)
                instruction = instruction._replace(condition=tuple(condition))
            if instruction.name != "measure":
                return [instruction]
            # Measuring again copies an outcome. Conditions read the first bit, so that is written last.
            numbers = bits[_store_of(instruction)][::-1]
            wires.update(dict.fromkeys(numbers, instruction.wires[0]))
            return [instruction._replace(data=number) for number in numbers]

        circuit._recording.extend("load", mapped(self.steps, renumbered) if bits else self.steps)
        for number in range(len(wires)):
            circuit._recording.new_bit(wires[number], 2)

    def _assign_bits(self, results: list[int]) -> dict[int, list[int]]:
        """The bits of each store. One that is not a result borrows a bit that is free for its lifetime."""
        first: dict[int, float] = {}
        last: dict[int, int] = {}
        for time, (instruction, _) in enumerate(instructions(self.steps if self._measurements else ())):
            last.update((store, time) for store, _ in instruction.condition)
            if instruction.name == "measure":
                # A measurement that may be skipped needs a bit that is still 0.
                first.setdefault(_store_of(instruction), -math.inf if instruction.condition else time)
                last[_store_of(instruction)] = time
        bits: dict[int, list[int]] = {}
        for number, store in enumerate(results):
            bits.setdefault(store, []).append(number)
        taken_from = sorted((-first[store], number) for number, store in enumerate(results))  # latest first
        for store in sorted(last.keys() - bits.keys(), key=lambda store: (-last[store], store)):
            is_free = taken_from and last[store] < -taken_from[0][0]
            bits[store] = [heapq.heappop(taken_from)[1] if is_free else len(taken_from)]
            heapq.heappush(taken_from, (-first[store], bits[store][0]))
        return bits


def _store_of(measurement: Instruction) -> int:
    assert isinstance(measurement.data, int)
    return measurement.data
