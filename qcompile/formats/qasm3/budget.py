"""Count the work of reading a file as the work is done, and stop at the limits."""

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import BASE_STEPS, MAX_GATES, MAX_STEPS, STEPS_PER_NODE

# These weights make every step take about the same time, two or three microseconds.
STEPS_PER_GATE = 6
STEPS_PER_OPERATOR = 5
STEPS_PER_BRANCH = 3


class OverBudgetError(InvalidValueError):
    """The fault of a whole top-level statement, not of the inner statement that happened to be running."""


class Budget:
    def __init__(self) -> None:
        self.gates = 0
        """The size of the circuit, with the calls of gates and subroutines and the iterations of loops."""
        self._steps = 0
        self._step_limit = BASE_STEPS

    def allow_for(self, node_count: int) -> None:
        """Raise the limit on work for a statement of this many nodes that has just been parsed."""
        self._step_limit = min(self._step_limit + STEPS_PER_NODE * node_count, MAX_STEPS)

    def count_steps(self, count: int) -> None:
        self._steps += count
        if self._steps > self._step_limit:
            raise OverBudgetError(
                f"this takes too long to expand: the limit for a file of this length is {self._step_limit:,} "
                "steps of work; shorten its loops, or build the circuit in Python with circuit.scan"
            )

    def count_gate(self) -> None:
        """Count one gate, call or iteration that is run."""
        self.count_repeated_gates(1)
        self.count_steps(STEPS_PER_GATE)

    def count_repeated_gates(self, count: int) -> None:
        """Count gates that take no work to read, because they stay in a loop of the circuit."""
        self.check_room_for(count)
        self.gates += count

    def check_room_for(self, gate_count: int) -> None:
        if self.gates + gate_count > MAX_GATES:
            raise OverBudgetError(
                f"this expands the circuit past the limit of {MAX_GATES:,} gates, calls and iterations"
            )
