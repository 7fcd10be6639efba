"""Count the work of reading a file, and stop it at the limits."""

from dataclasses import dataclass

from qcompile.errors import InvalidValueError
from qcompile.formats.limits import MAX_GATES, MAX_STEPS, MAX_UNFORESEEN_STEPS


@dataclass(slots=True)
class Budget:
    gates: int = 0
    """With the calls of gates and subroutines, and the iterations of loops."""
    steps: int = 0
    _last_step: int = MAX_STEPS

    def start_statement(self, *, is_foreseen: bool) -> None:
        """A top-level statement that may not fit is given little time, so that it is refused soon."""
        self._last_step = min(self.steps + (MAX_STEPS if is_foreseen else MAX_UNFORESEEN_STEPS), MAX_STEPS)

    def spend(self, gates: int = 0, steps: int = 0) -> None:
        self.gates += gates
        self.steps += steps
        if self.gates > MAX_GATES or self.steps > self._last_step:
            self.foresee()
            raise InvalidValueError(
                f"this may expand the circuit past the limit of {MAX_GATES:,} gates, calls and iterations, "
                f"and has not ended within the {MAX_UNFORESEEN_STEPS:,} operands and operators that such a "
                "statement may take; shorten its loops, or compute their lengths from constants, arguments "
                "and loop variables alone"
            )

    def foresee(self, gates: int = 0, steps: int = 0) -> None:
        """Refuse now what would pass a limit later."""
        if self.gates + gates > MAX_GATES:
            limit = f"{MAX_GATES:,} gates, calls and iterations"
        elif self.steps + steps > MAX_STEPS:
            limit = f"{MAX_STEPS:,} operands and operators"
        else:
            return
        raise InvalidValueError(f"this expands the circuit past the limit of {limit}")
