"""Run `for` and `while` loops. A loop is written out until its remaining iterations are all alike."""

from collections.abc import Callable
from functools import partial
from typing import Any

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_COUNTED_ROUNDS, MAX_ROUNDS, MAX_WHILE_ITERATIONS
from qcompile.formats.qasm3 import feedback, modifiers, values
from qcompile.formats.qasm3.operations import Operations
from qcompile.formats.qasm3.outcomes import Branch, is_truth, negation, restricted
from qcompile.formats.qasm3.scope import Cell, Scope
from qcompile.formats.qasm3.syntax import walk
from qcompile.frontend.gates.table import Instruction

_SHORT_LOOP = 16
"""A `for` loop that an outcome may end is written out if no more iterations than these remain."""


class Loops(Operations):
    def _run_for(self, node: Any) -> None:
        items = self.loop_items(node.set_declaration)
        with self._exit("break"):
            for position, item in enumerate(self.budget.iterate(items)):
                gates_before, changes_before = self.budget.gates, self.changes
                start, condition = len(self.tape.statements), self.tape.condition
                with self.journal.recording() as written:
                    variable = self.new_variable(node.type)
                    self.store(variable, item)
                    scope = Scope(self.scope)
                    scope.declare(node.identifier.name, variable)
                    self._iterate(node, scope)
                remaining = len(items) - position - 1
                if self.tape.condition is False:
                    return
                if self.tape.condition != condition:
                    if remaining > _SHORT_LOOP and not self._changed_numbers(written) and _is_uniform(node):
                        self._keep_loop(partial(self._iterate, node), remaining, node, must_end=False)
                        return
                elif not variable.used and self.changes == changes_before:
                    self.budget.count_repeated_gates(remaining * (self.budget.gates - gates_before))
                    self.tape.statements[start:] = modifiers.repeated(
                        self.tape.statements[start:], remaining + 1
                    )
                    return

    def _run_while(self, node: Any) -> None:
        def test() -> None:
            if self.tape.condition is not False:
                self._run_jump("break", negation(values.truth(self.evaluate(node.while_condition))))

        def iterate() -> None:
            self._iterate(node)
            test()

        condition_at_entry = self.tape.condition
        rounds = 0  # These are the iterations after which an outcome may have ended the loop.
        with self._exit("break"):
            test()
            for _ in range(MAX_WHILE_ITERATIONS):
                if not self.tape.condition:
                    return
                with self.journal.recording() as written:
                    iterate()
                if not self.tape.condition:
                    return
                depends_on_outcomes = self.tape.condition != condition_at_entry
                if not depends_on_outcomes and all(cell.value == old for cell, old in written.items()):
                    raise InvalidValueError("this loop never ends: an iteration changes no variable")
                numbers = self._changed_numbers(written)
                # A counter that is known in each iteration may be an index, or a bound that ends the loop.
                has_counter = any(not isinstance(each, Branch) for each in numbers)
                if not has_counter and (numbers or depends_on_outcomes):
                    self._keep_loop(iterate, MAX_ROUNDS, node, must_end=True)
                    return
                rounds += depends_on_outcomes
                if rounds == MAX_COUNTED_ROUNDS:
                    limit = Instruction("limit", (), (), data=rounds)
                    self.tape.add_under_condition([limit], self._location(node))
                    return
        raise InvalidValueError(
            f"this loop has not ended at the limit of {MAX_WHILE_ITERATIONS:,} iterations"
        )

    def _iterate(self, node: Any, scope: Scope | None = None) -> None:
        self.budget.count_gate()
        with self._exit("continue"):
            self._run_block(node.block, parent=scope)

    def _changed_numbers(self, written: dict[Cell, Any]) -> list[Any]:
        """The values other than bits that an iteration has changed, in the runs that go on to the next."""
        changed = []
        for cell, old in written.items():
            if not is_truth(cell.value):
                before, after = (restricted(values.number(x), self.tape.condition) for x in (old, cell.value))
                if before != after:
                    changed.append(after)
        return changed

    def _keep_loop(self, iterate: Callable[[], None], times: int, node: Any, *, must_end: bool) -> None:
        """Make the remaining iterations a loop of the circuit."""
        angle_count, unassigned = len(self.angles), len(self._declarations.unassigned)

        def trial() -> None:
            del self.angles[angle_count:]  # These are from the trial before.
            iterate()
            if len(self._declarations.unassigned) > unassigned:
                raise InvalidValueError(
                    "a measurement in a loop that an outcome ends needs a bit, as in 'c = measure q;'"
                )

        self.changes += 1
        feedback.add_loop(self.tape, self.journal, trial, times, self._location(node), must_end=must_end)


def _is_uniform(loop: Any) -> bool:
    """Whether the body of a `for` loop never names the loop's variable."""
    name = loop.identifier.name
    return not any(isinstance(part, ast.Identifier) and part.name == name for part in walk(loop.block))
