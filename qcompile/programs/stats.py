"""What compilation made of a circuit."""

from collections.abc import Iterable
from dataclasses import dataclass

from qcompile._support.memory import describe_bytes
from qcompile._support.tables import table
from qcompile.frontend.drawing.text import as_html
from qcompile.ir.module import Node, Sweep
from qcompile.ir.operations import Operation
from qcompile.ir.transform import executed


@dataclass(frozen=True)
class Stats:
    gates: int
    """As written in the circuit."""
    operations: int
    """What the gates became after fusion."""
    sweeps: int
    """The passes over the state that run those operations, forward."""
    kernels: int
    """Distinct pieces of generated code."""
    compile_seconds: float
    peak_bytes: int
    """What one call allocates: states, scratch and results."""
    method: str
    """How the state is held. `Program.explain` says why."""

    def _repr_html_(self) -> str:
        return as_html(self)

    def __str__(self) -> str:
        rows = {
            "gates": f"{self.gates:,}",
            "operations": f"{self.operations:,}",
            "sweeps": f"{self.sweeps:,}",
            "kernels": f"{self.kernels:,}",
            "compile time": f"{self.compile_seconds:.3f} s",
            "peak memory": describe_bytes(self.peak_bytes),
            "method": self.method,
        }
        return table(list(rows.items()))


def count_executed(body: Iterable[Node]) -> tuple[int, int]:
    """How many operations and sweeps run, counting every iteration of a loop."""
    operations = sweeps = 0
    for node, repeats in executed(body):
        if isinstance(node, Operation):
            operations += repeats
        elif isinstance(node, Sweep):
            sweeps += repeats
    return operations, sweeps
