"""The gates and subroutines that a file can call."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import pi
from typing import Any

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError
from qcompile.formats.calls import Namespace
from qcompile.formats.limits import MAX_GATES, MAX_QUBITS, MAX_STEPS
from qcompile.formats.qasm3.budget import Work
from qcompile.formats.qasm3.functions import BUILT_IN_FUNCTIONS
from qcompile.formats.qasm3.syntax import error_at, walk
from qcompile.formats.source import Source, quote
from qcompile.formats.standard_gates import STANDARD_GATES, StandardGate, as_arguments
from qcompile.formats.vendor_gates import undeclared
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
    size: Work
    """The work in the text of the body and of all that the body calls, with each loop counted once."""

    @property
    def is_gate(self) -> bool:
        return isinstance(self.node, ast.QuantumGateDefinition)

    @property
    def has_fixed_cost(self) -> bool:
        """A subroutine's classical arguments may set the lengths of its loops."""
        return self.is_gate or all(isinstance(each, ast.QuantumArgument) for each in self.node.arguments)

    @property
    def angle_count(self) -> int:
        return len(self.node.arguments)

    @property
    def wire_count(self) -> int:
        return len(self.node.qubits)


class Callables(Namespace[Definition]):
    def __init__(self, source: Source) -> None:
        super().__init__(_BUILT_IN | undeclared(source.text, 3))
        self._scratch = Circuit(MAX_QUBITS)
        self.later_calls: dict[int, int] = {}
        """By the `id` of a call in a definition, how many calls of the same cost follow it there."""

    def define(self, node: Any, source: Source) -> None:
        name = node.name.name
        self.being_defined = name
        body = list(walk(node.body))
        self.check_calls(body, source)
        self.being_defined = None
        if name == "U":
            raise InvalidValueError("'U' is already defined")
        self.check_unused(name)
        calls = [part for part in body if isinstance(part, ast.QuantumGate | ast.FunctionCall)]
        self.defined[name] = Definition(name, node, source, self._size_of_body(len(body), calls))
        self._count_later_calls(calls)

    def _count_later_calls(self, calls: list[Any]) -> None:
        counts: Counter[str] = Counter()
        for call in reversed(calls):
            callee = self.defined.get(call.name.name)
            if callee and callee.has_fixed_cost:
                self.later_calls[id(call)] = counts[callee.name]
                counts[callee.name] += 1

    def _size_of_body(self, node_count: int, calls: list[Any]) -> Work:
        sizes = [self.size_of(call.name.name) for call in calls]
        gates = 1 + sum(size.gates for size in sizes)
        steps = node_count + sum(size.steps for size in sizes)
        # An oversized definition is refused only where it is called, so its size need only pass the limits.
        return Work(min(gates, MAX_GATES + 1), min(steps, MAX_STEPS + 1))

    def size_of(self, name: str) -> Work:
        if name in self.defined:
            return self.defined[name].size
        return Work(gates=1 if name in self.built_in else 0, steps=0)

    def gate(self, name: str) -> Definition | StandardGate:
        found = self.find(name, self.built_in, "gate")
        if found and not found.is_gate:
            raise InvalidValueError(f"{quote(name)} is a subroutine; call it as {name}(arguments)")
        return found or self.built_in[name]

    def subroutine(self, name: str) -> Definition | None:
        """The subroutine of this name, or None for a built-in function."""
        if name in self.defined:
            is_gate = self.defined[name].is_gate
        else:
            is_gate = name in self.built_in and name != self.being_defined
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
