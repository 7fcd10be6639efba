"""What compilation made of a circuit."""

from collections.abc import Iterable
from dataclasses import dataclass

from qcompile.drawing.text import as_html
from qcompile.ir.module import Exchange, Kernel, Loop, Node, Sweep
from qcompile.runtime.memory import describe_bytes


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
        }
        return as_table(rows)


def as_table(rows: dict[str, str]) -> str:
    left, right = max(map(len, rows)) + 2, max(map(len, rows.values()))
    return "\n".join(f"{name:<{left}}{value:>{right}}" for name, value in rows.items())


def count_executed(body: Iterable[Node]) -> tuple[int, int]:
    """How many operations and sweeps run, counting every iteration of a loop."""
    operations = sweeps = 0
    for node in body:
        if isinstance(node, Loop | Sweep | Kernel):
            inner_operations, inner_sweeps = count_executed(node.body)
            repeats = node.count if isinstance(node, Loop) else 1
            operations += repeats * inner_operations
            sweeps += repeats * inner_sweeps + isinstance(node, Sweep)
        elif not isinstance(node, Exchange):
            operations += 1
    return operations, sweeps
