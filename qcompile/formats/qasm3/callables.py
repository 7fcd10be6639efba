"""The gates and subroutines that a file can call."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import pi
from typing import Any

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError
from qcompile.formats.calls import Namespace
from qcompile.formats.limits import MAX_QUBITS
from qcompile.formats.qasm3.syntax import error_at, walk
from qcompile.formats.qasm3.values import BUILT_IN_FUNCTIONS
from qcompile.formats.source import Source, quote
from qcompile.formats.standard_gates import STANDARD_GATES, StandardGate, as_arguments
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import Statement
from qcompile.ir.expression import Scalar

GLOBAL_PHASE = StandardGate("gphase", 1, 0, Circuit.gphase)
_BUILT_IN = STANDARD_GATES | {"phase": STANDARD_GATES["p"], "cphase": STANDARD_GATES["cp"]}


def _standard_u(circuit: Circuit, theta: Any, phi: Any, lam: Any, wire: int) -> None:
    circuit.u(theta, phi, lam, wire).gphase(theta / 2)


def _standard_u3(circuit: Circuit, theta: Any, phi: Any, lam: Any, wire: int) -> None:
    circuit.u(theta, phi, lam, wire).gphase(-(phi + lam) / 2)


WITH_STANDARD_PHASE = {
    "U": StandardGate("U", 3, 1, _standard_u),
    "u2": StandardGate("u2", 2, 1, lambda circuit, *arguments: _standard_u3(circuit, pi / 2, *arguments)),
    "u3": StandardGate("u3", 3, 1, _standard_u3),
}
"""The gates to which the standard gives another phase than Qiskit does."""


@dataclass(frozen=True)
class Definition:
    """A `gate` or a `def`."""

    name: str
    node: Any
    source: Source

    @property
    def is_gate(self) -> bool:
        return isinstance(self.node, ast.QuantumGateDefinition)

    @property
    def angle_count(self) -> int:
        return len(self.node.arguments)

    @property
    def wire_count(self) -> int:
        return len(self.node.qubits)


class Callables(Namespace[Definition]):
    def __init__(self) -> None:
        super().__init__()
        self._scratch = Circuit(MAX_QUBITS)

    def define(self, node: Any, source: Source) -> None:
        name = node.name.name
        self.being_defined = name
        self.check_calls(walk(node.body), source)
        self.being_defined = None
        if name == "U":
            raise InvalidValueError("'U' is already defined")
        self.check_unused(name)
        self.defined[name] = Definition(name, node, source)

    def gate(self, name: str) -> Definition | StandardGate:
        found = self.find(name, _BUILT_IN, "gate")
        if found and not found.is_gate:
            raise InvalidValueError(f"{quote(name)} is a subroutine; call it as {name}(arguments)")
        return found or _BUILT_IN[name]

    def subroutine(self, name: str) -> Definition | None:
        """The subroutine of this name, or None for a built-in function."""
        if name in self.defined:
            is_gate = self.defined[name].is_gate
        else:
            is_gate = name in _BUILT_IN and name != self.being_defined
        if is_gate:
            raise InvalidValueError(f"gate {quote(name)} needs its qubits, after any angles in parentheses")
        return self.find(name, BUILT_IN_FUNCTIONS, "function")

    def check_calls(self, nodes: Iterable[Any], source: Source) -> None:
        """Check the name in each node that is a call, so that a branch that never runs is checked too."""
        for node in nodes:
            try:
                if isinstance(node, ast.QuantumGate):
                    self.gate(node.name.name)
                elif isinstance(node, ast.FunctionCall):
                    self.subroutine(node.name.name)
            except InvalidValueError as error:
                raise error_at(node, source, str(error)) from None

    def statements_of(
        self, gate: StandardGate, angles: tuple[Scalar, ...], wires: list[int]
    ) -> list[Statement]:
        """What the gate adds to a circuit."""
        self._scratch._recording.statements = []
        gate.apply(self._scratch, *as_arguments(angles), *wires)
        return self._scratch._recording.statements
