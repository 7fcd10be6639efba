"""Count the work of reading a file, and stop it at the limits."""

from dataclasses import dataclass

from qcompile.errors import InvalidValueError
from qcompile.formats.limits import MAX_GATES, MAX_STEPS


@dataclass(slots=True)
class Budget:
    gates: int = 0
    """With the calls of gates and subroutines, and the iterations of loops."""
    steps: int = 0

    def spend(self, gates: int = 0, steps: int = 0) -> None:
        self.foresee(gates, steps)
        self.gates += gates
        self.steps += steps

    def foresee(self, gates: int = 0, steps: int = 0) -> None:
        """Refuse now what would pass a limit later."""
        if self.gates + gates > MAX_GATES:
            limit = f"{MAX_GATES:,} gates, calls and iterations"
        elif self.steps + steps > MAX_STEPS:
            limit = f"{MAX_STEPS:,} operands and operators"
        else:
            return
        raise InvalidValueError(f"this expands the circuit past the limit of {limit}")
