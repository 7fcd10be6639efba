"""The gates and subroutines that a file can call."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi
from typing import Any

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError, ParseError
from qcompile.formats.limits import MAX_QUBITS
from qcompile.formats.qasm3.syntax import walk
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


class Callables:
    """A file's own definition hides the built-in gate of that name, so its matrix is always the one used."""

    def __init__(self) -> None:
        self.defined: dict[str, Definition] = {}
        self._used_built_in: set[str] = set()
        self._open: str | None = None
        self._scratch = Circuit(MAX_QUBITS)

    def define(self, node: Any, source: Source) -> None:
        name = self._open = node.name.name
        self.check_names(node.body, source)
        self._open = None
        if name in self.defined or name == "U":
            raise InvalidValueError(f"{quote(name)} is already defined")
        if name in self._used_built_in:
            raise InvalidValueError(
                f"{name!r} is defined after the built-in {name!r} was used; define it first"
            )
        self.defined[name] = Definition(node, source)

    def gate(self, name: str) -> Definition | StandardGate:
        found = self._find(name, _BUILT_IN, "gate")
        if found and not found.is_gate:
            raise InvalidValueError(f"{quote(name)} is a subroutine; call it as {name}(arguments)")
        return found or _BUILT_IN[name]

    def subroutine(self, name: str) -> Definition | None:
        """None for a built-in function."""
        found = self.defined.get(name)
        if found.is_gate if found else name in _BUILT_IN and name != self._open:
            raise InvalidValueError(f"gate {quote(name)} needs its qubits, after any angles in parentheses")
        return self._find(name, BUILT_IN_FUNCTIONS, "function")

    def _find(self, name: str, built_in: dict[str, Any], noun: str) -> Definition | None:
        if name in self.defined:
            return self.defined[name]
        if name == self._open:
            raise InvalidValueError(f"{quote(name)} calls itself; a definition cannot be recursive")
        if name in built_in:
            self._used_built_in.add(name)
            return None
        if name.lower() in built_in:
            raise InvalidValueError(
                f"unknown {noun} {name!r}; names are case-sensitive, so did you mean {name.lower()!r}?"
            )
        raise InvalidValueError(f"unknown {noun} {quote(name)}: it is neither built in nor defined above")

    def check_names(self, statements: Sequence[Any], source: Source) -> None:
        """Check every name that the statements call, even in a branch that never runs."""
        for node in walk(statements):
            if isinstance(node, ast.QuantumGate | ast.FunctionCall):
                try:
                    (self.gate if isinstance(node, ast.QuantumGate) else self.subroutine)(node.name.name)
                except InvalidValueError as error:
                    raise error_at(node, source, str(error)) from None

    def steps_of(self, gate: StandardGate, angles: tuple[Scalar, ...], wires: list[int]) -> list[Statement]:
        gate.apply(self._scratch, *as_arguments(angles), *wires)
        steps, self._scratch._recording.statements = self._scratch._recording.statements, []
        return steps


def error_at(node: Any, source: Source, reason: str) -> ParseError:
    return ParseError(reason, source.name, node.span.start_line, node.span.start_column + 1)
