"""Count the work of reading a file, and stop it at the limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_GATES, MAX_STEPS, MAX_UNFORESEEN_STEPS

_Item = TypeVar("_Item")
_CHECKS = 10


@dataclass(slots=True)
class Budget:
    gates: int = 0
    """With the calls of gates and subroutines, and the iterations of loops."""
    steps: int = 0
    _next_check: int = MAX_STEPS
    _start: tuple[int, int] = (0, 0)
    _places: list[tuple[int, int]] = field(default_factory=list)
    """For each open block or loop of the statement, how many of its items are done, and how many it has."""

    def start_statement(self, *, is_foreseen: bool) -> None:
        """A top-level statement that may not fit is judged by its pace as it runs."""
        self._start, self._places = (self.gates, self.steps), []
        self._next_check = (
            MAX_STEPS if is_foreseen else min(self.steps + MAX_UNFORESEEN_STEPS // _CHECKS, MAX_STEPS)
        )

    def tracked(self, items: Sequence[_Item]) -> Iterator[_Item]:
        """The statements of a block, or the items of a loop."""
        places, depth = self._places, len(self._places)
        for done, item in enumerate(items):
            places[depth:] = [(done, len(items))]  # which also drops the blocks that a jump has left
            yield item
        del places[depth:]

    def spend(self, gates: int = 0, steps: int = 0) -> None:
        self.gates += gates
        self.steps += steps
        if self.gates > MAX_GATES or self.steps > self._next_check:
            self.foresee()
            self._check_pace()

    def _check_pace(self) -> None:
        share = 0.5
        for done, count in reversed(self._places):
            share = (done + share) / count
        gates, steps = self.gates - self._start[0], self.steps - self._start[1]
        if steps > MAX_UNFORESEEN_STEPS or gates > share * MAX_GATES or steps > share * MAX_STEPS:
            raise InvalidValueError(
                f"this may expand the circuit past the limit of {MAX_GATES:,} gates, calls and iterations, "
                f"and has not ended after {steps:,} operands and operators; shorten its loops, or "
                "compute their lengths from constants, arguments and loop variables alone"
            )
        self._next_check = min(self.steps + MAX_UNFORESEEN_STEPS // _CHECKS, MAX_STEPS)

    def foresee(self, gates: int = 0, steps: int = 0) -> None:
        """Refuse now what would pass a limit later."""
        if self.gates + gates > MAX_GATES:
            limit = f"{MAX_GATES:,} gates, calls and iterations"
        elif self.steps + steps > MAX_STEPS:
            limit = f"{MAX_STEPS:,} operands and operators"
        else:
            return
        raise InvalidValueError(f"this expands the circuit past the limit of {limit}")
