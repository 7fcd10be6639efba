"""Declarations, and what they make of the circuit: its wires, its parameters and its bits."""

import math
from typing import Any, NamedTuple

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_name
from qcompile.formats.limits import MAX_QUBITS
from qcompile.formats.qasm3 import annotation
from qcompile.formats.qasm3.callables import error_at
from qcompile.formats.qasm3.evaluator import BIT, Evaluator
from qcompile.formats.qasm3.outcomes import Branch, Outcome, outcome_of
from qcompile.formats.qasm3.scope import Qubits, Variable, flattened
from qcompile.formats.source import Source, quote
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.ir.expression import entry

_MIXED = "physical qubits such as $0 cannot be mixed with declared qubits"


class _Register(NamedTuple):
    variable: Variable
    node: Any
    source: Source


class Declarations:
    def __init__(self, evaluator: Evaluator) -> None:
        self.parameters: dict[str, tuple[int, ...]] = {}
        self.unassigned: list[Outcome] = []
        """Of measurements that name no bit."""
        self._evaluator = evaluator
        self._declared_wires = self._physical_wires = 0
        self._registers: list[_Register] = []
        self._awaited: tuple[str, range] = ("", range(0))  # an annotated parameter's entries yet to come

    def qubits(self, node: Any) -> None:
        if self._physical_wires:
            raise InvalidValueError(_MIXED)
        name, start = node.qubit.name, self._declared_wires
        stop = start + (
            1 if node.size is None else self._evaluator.size(node.size, "a register's size", MAX_QUBITS)
        )
        if stop > MAX_QUBITS:
            raise InvalidValueError(
                f"{quote(name)} makes {stop:,} qubits in all; the limit is {MAX_QUBITS:,}"
            )
        self._evaluator.scope.declare(name, Qubits(start if node.size is None else list(range(start, stop))))
        self._declared_wires = stop

    def physical_qubit(self, wire: int) -> Qubits:
        if self._declared_wires:
            raise InvalidValueError(_MIXED)
        if wire >= MAX_QUBITS:
            raise InvalidValueError(f"physical qubits are numbered below the limit of {MAX_QUBITS:,}")
        self._physical_wires = max(self._physical_wires, wire + 1)
        return Qubits(wire)

    def variable(self, node: Any, source: Source) -> None:
        evaluator, name = self._evaluator, node.identifier.name
        variable = evaluator.new_variable(node.type)
        if evaluator.scope is evaluator.globals and variable.type == BIT:
            self._registers.append(_Register(variable, node, source))
        if not isinstance(node, ast.IODeclaration):
            if node.init_expression is not None:
                evaluator.fill(variable, node.init_expression)
            variable.constant = isinstance(node, ast.ConstantDeclaration)
        elif node.io_identifier.name == "input":
            self._input(node, variable)
        elif variable.type != BIT:
            raise InvalidValueError(
                f"'output {variable.type}' is not supported: a circuit gives out only bits"
            )
        evaluator.scope.declare(name, variable)

    def _input(self, node: Any, variable: Variable) -> None:
        if variable.type.kind not in ("float", "angle"):
            raise InvalidValueError(
                f"'input {variable.type}' is not supported: parameters are real; use a float or a const"
            )
        name, offsets = self._awaited
        if node.annotations or not offsets:
            self._check_nothing_awaited()
            name, shape = node.identifier.name, variable.shape
            if node.annotations:
                name, shape = annotation.read(node.annotations[0].command or "")
            if check_name("input", name) in self.parameters:
                raise InvalidValueError(f"{quote(name)} is already declared")
            self.parameters[name], offsets = shape, range(math.prod(shape))
        cells = list(flattened(variable.cells))
        if len(cells) > len(offsets):
            raise InvalidValueError(f"this input has more entries than the shape of parameter {quote(name)}")
        for cell, offset in zip(cells, offsets, strict=False):
            cell.value = entry(name, offset)
        variable.constant, self._awaited = True, (name, offsets[len(cells) :])

    def _check_nothing_awaited(self) -> None:
        name, offsets = self._awaited
        if offsets:
            raise InvalidValueError(
                f"parameter {quote(name)} lacks {len(offsets)} of the inputs for its shape"
            )

    def circuit(self) -> Circuit:
        self._check_nothing_awaited()
        if not (wire_count := self._declared_wires or self._physical_wires):
            raise InvalidValueError(
                "no qubits are declared; a circuit needs a register such as 'qubit[2] q;'"
            )
        circuit = Circuit(wire_count)
        for name, shape in self.parameters.items():
            circuit.parameter(name, shape)
        self._evaluator.tape.finish(circuit, self._results())
        return circuit

    def _results(self) -> list[Outcome]:
        """The outcomes that the `output` registers end with; if there are none, those of all registers."""
        outputs = [each for each in self._registers if isinstance(each.node, ast.IODeclaration)]
        results = []
        for variable, node, source in outputs or self._registers:
            for cell in flattened(variable.cells):
                outcome = outcome_of(cell.value)
                if outcome and not outcome.replaced:
                    results.append(outcome)
                elif isinstance(cell.value, Branch):
                    reason = (
                        f"{quote(node.identifier.name)} ends with a bit that is computed from measurements, "
                        "but only measured bits are given out; make it a bool, or mark others as 'output'"
                    )
                    raise error_at(node, source, reason)
        return results if outputs else results + self.unassigned
