"""The statements that a file has reached so far, and the circuit that they make.

Which outcomes are results is known only at the end of the file. So until `finish`, measurements and
conditions name slots, which `bit_assignment` then turns into the circuit's bits.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from qcompile.formats.qasm3 import bit_assignment, inversion
from qcompile.formats.qasm3.budget import Budget
from qcompile.formats.qasm3.outcomes import Outcome, Path, Truth, bit_of, both, cases, negation
from qcompile.formats.qasm3.scope import Cell
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import Statement, assignment, located, mapped
from qcompile.frontend.gates.table import Instruction, Location


class Tape:
    def __init__(self, budget: Budget) -> None:
        self.statements: list[Statement] = []
        self.condition: Truth = True
        """The condition on measurements under which the current statement runs."""
        self.exits: list[tuple[str, Cell]] = []
        """For each open loop, iteration and call: the keyword that leaves it, and whether a run has left."""
        self.has_inversions = False
        self.loop_count = 0
        """It grows whenever a loop that an outcome ends is recorded."""
        self._budget = budget
        self._slot_count = 0
        self._slots_before_loop = 0
        """Inside the body of such a loop, the number of slots from outside. Elsewhere, 0."""

    @contextmanager
    def when(self, condition: Truth) -> Iterator[bool]:
        """Add a condition for the length of a block, and give whether the block can be reached at all."""
        outer = self.condition
        self.condition = both(outer, condition)
        try:
            yield self.condition is not False
        finally:
            self.resume(outer)

    def resume(self, condition: Truth) -> None:
        """Go on under an earlier condition, without the runs that have jumped further since."""
        for _, has_left in self.exits:
            if has_left.value is not False:
                condition = both(condition, negation(has_left.value))
        self.condition = condition

    @contextmanager
    def loop_body(self) -> Iterator[list[Statement]]:
        """Record apart, and without the current condition, statements that may run many times."""
        outer = self.statements, self.condition, self._slots_before_loop
        self.statements, self.condition, self._slots_before_loop = [], True, self._slot_count
        self.loop_count += 1
        try:
            yield self.statements
        finally:
            self.statements, self.condition, self._slots_before_loop = outer

    def add(self, statements: list[Statement], path: Path, location: Location | None) -> None:
        """Add statements that run only if the measurements have the outcomes in `path`."""
        if path:
            self._budget.count_steps(len(statements) * len(path))
            condition = tuple((outcome.slot, level) for outcome, level in path)
            statements = mapped(statements, lambda each: [each._replace(condition=condition)])
        if location:
            statements = located(statements, location)
        self.statements += statements

    def add_under_condition(self, statements: list[Statement], location: Location | None) -> None:
        for path in self._paths():
            self.add(statements, path, location)

    def new_outcome(self, condition: Truth = True) -> Outcome:
        self._slot_count += 1
        return Outcome(self._slot_count, self._slot_count, condition, self._budget)

    def assign(self, outcome: Outcome, truth: Truth) -> None:
        """In every run, whatever the current condition. The truth must not depend on the outcome."""
        self.statements.append(assignment(outcome.slot, 0))
        for path, holds in cases(truth):
            if holds:
                self.add([assignment(outcome.slot, 1)], path, None)

    def computed(self, truth: Truth) -> Outcome:
        outcome = self.new_outcome()
        self.assign(outcome, truth)
        return outcome

    def can_replace(self, outcome: Outcome) -> bool:
        """The next iteration of a loop may still need an outcome from before the loop."""
        return outcome.order > self._slots_before_loop

    def measure(self, wire: int, location: Location | None, replacing: Outcome | None = None) -> Outcome:
        """In a run that skips this measurement, the outcome is that of `replacing`, or else 0."""
        outcome = self.new_outcome(True if replacing else self.condition)
        if replacing:
            outcome.slot = replacing.slot
            copy = self.computed(bit_of(replacing))  # `finish` drops it, unless the old outcome is read.
        elif self._slots_before_loop and self.condition is not True:
            self.assign(outcome, False)
        for path in self._paths():
            self.add([Instruction("measure", (), (wire,), data=outcome.slot)], path, location)
            if replacing:
                replacing.slot = copy.slot
        return outcome

    def _paths(self) -> Iterator[Path]:
        """Each case in which the current condition holds. Every case costs one instruction."""
        for path, holds in cases(self.condition):
            if holds:
                self._budget.count_gate()
                yield path

    def finish(self, circuit: Circuit, results: Sequence[Outcome]) -> None:
        """Record the statements in a circuit whose first bits end up as `results`."""
        statements, slots = self.statements, [each.slot for each in results]
        if self._slot_count:
            statements = bit_assignment.without_unread(statements, slots)
        if self.has_inversions:
            statements = inversion.folded(statements)
        if self._slot_count:
            bit_assignment.record(circuit, statements, slots)
        else:
            circuit._recording.extend("load", statements)
