"""Count the work of reading a file as the work is done, and stop at the limits.

Reaching a limit takes minutes. So a statement that runs for long is refused as soon as the rest of its open
loops and calls is expected to pass one.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_GATES, MAX_STEPS, STEPS_BEFORE_ESTIMATE, STEPS_BETWEEN_ESTIMATES

Item = TypeVar("Item")

_GATE_LIMIT = f"{MAX_GATES:,} gates, calls and iterations"


class OverBudgetError(InvalidValueError):
    """The fault of a whole top-level statement, not of the inner statement that happened to be running."""


class Work(NamedTuple):
    gates: int
    steps: int


@dataclass
class _OpenLoop:
    remaining: int
    """The iterations after the current one."""
    starts: deque[tuple[int, int]]
    """The file's gates and steps at the start of the current iteration, and of up to three before it."""

    def work_at_end(self, work: np.ndarray) -> np.ndarray:
        """Estimate low, so that one costly iteration does not count for all that remain."""
        costs = np.diff(self.starts, axis=0)
        each = costs[-2:].min(axis=0) if len(costs) else work - self.starts[0]
        if len(costs) == 3:
            # If the cost has grown twice in a row, take the cost that the second iteration from now
            # would have. Most of the remaining iterations come after it.
            growth = (costs[1:] / costs[:-1]).min(axis=0)
            each = each * np.maximum(growth, 1) ** 3
        return np.asarray(work + self.remaining * each)


class _OpenCall(NamedTuple):
    start: tuple[int, int]
    size: Work
    remaining: int
    """The calls of the same cost that follow in the caller's body."""

    def work_at_end(self, work: np.ndarray) -> np.ndarray:
        each = np.maximum(work - self.start, self.size)
        return np.asarray(self.start + (1 + self.remaining) * each)


class Budget:
    def __init__(self) -> None:
        self.gates = 0
        """The size of the circuit, with the calls of gates and subroutines and the iterations of loops."""
        self._steps = 0
        self._next_estimate = STEPS_BEFORE_ESTIMATE
        self._open: list[_OpenLoop | _OpenCall] = []

    def start_top_level_statement(self) -> None:
        self._next_estimate = min(self._steps + STEPS_BEFORE_ESTIMATE, MAX_STEPS)

    def iterate(self, items: Sequence[Item]) -> Iterator[Item]:
        """The items of a loop. Call this in the `for` line itself, so that leaving the loop closes it."""
        return self._as_open_loop(items) if len(items) > 1 else iter(items)

    def _as_open_loop(self, items: Sequence[Item]) -> Iterator[Item]:
        loop = _OpenLoop(len(items), deque(maxlen=4))
        self._open.append(loop)
        try:
            for item in items:
                loop.remaining -= 1
                loop.starts.append((self.gates, self._steps))
                yield item
        finally:
            self._open.pop()

    def enter_call(self, size: Work, remaining: int) -> None:
        self._open.append(_OpenCall((self.gates, self._steps), size, remaining))

    def leave_call(self) -> None:
        self._open.pop()

    def count_steps(self, count: int) -> None:
        self._steps += count
        if self._steps > self._next_estimate:
            self._check_estimate()

    def count_gate(self) -> None:
        """Count one gate, call or iteration that is run."""
        self.count_repeated_gates(1)
        self.count_steps(1)

    def count_repeated_gates(self, count: int) -> None:
        """Count gates that take no work to read, because they stay in a loop of the circuit."""
        self.check_room_for(count)
        self.gates += count

    def check_room_for(self, gate_count: int) -> None:
        if self.gates + gate_count > MAX_GATES:
            raise OverBudgetError(f"this expands the circuit past the limit of {_GATE_LIMIT}")

    def _check_estimate(self) -> None:
        work = np.array([self.gates, self._steps], dtype=float)
        for loop_or_call in reversed(self._open):
            work = np.minimum(loop_or_call.work_at_end(work), 1e18)  # A deep nest could overflow.
        gates, steps = work
        if gates > MAX_GATES or steps > MAX_STEPS:
            limit = _GATE_LIMIT if gates > MAX_GATES else f"{MAX_STEPS:,} steps of work"
            raise OverBudgetError(
                f"this is on course to pass the limit of {limit}; shorten its loops, or build the circuit in "
                "Python with circuit.scan"
            )
        self._next_estimate = min(self._steps + STEPS_BETWEEN_ESTIMATES, MAX_STEPS)
