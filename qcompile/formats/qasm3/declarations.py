"""Declarations, and what they make of the circuit: its wires, its parameters and its bits."""

import math
from typing import Any, NamedTuple

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_name
from qcompile.formats.limits import MAX_QUBITS
from qcompile.formats.qasm3 import annotation
from qcompile.formats.qasm3.evaluator import Evaluator
from qcompile.formats.qasm3.outcomes import Branch, Outcome, outcome_of
from qcompile.formats.qasm3.scope import Qubits, Variable, flattened
from qcompile.formats.qasm3.values import BIT
from qcompile.formats.source import quote
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.ir.expression import entry

_MIXED = "physical qubits such as $0 cannot be mixed with declared qubits"


class _Register(NamedTuple):
    variable: Variable
    is_output: bool


class Declarations:
    def __init__(self, evaluator: Evaluator) -> None:
        self.parameters: dict[str, tuple[int, ...]] = {}
        self.unassigned: list[Outcome] = []
        """The outcomes of measurements that name no bit."""
        self._evaluator = evaluator
        self._declared_wires = self._physical_wires = 0
        self._registers: list[_Register] = []
        # An annotated parameter is spread over several inputs. These are its entries that are yet to come.
        self._parameter = ""
        self._missing_entries = range(0)

    def declare_qubits(self, node: Any) -> None:
        if self._physical_wires:
            raise InvalidValueError(_MIXED)
        name, start = node.qubit.name, self._declared_wires
        stop = start + self._evaluator.register_size(node.size)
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

    def declare_variable(self, node: Any) -> None:
        evaluator, name = self._evaluator, node.identifier.name
        variable = evaluator.new_variable(node.type)
        if evaluator.scope is evaluator.globals and variable.type == BIT:
            self._registers.append(_Register(variable, isinstance(node, ast.IODeclaration)))
        if not isinstance(node, ast.IODeclaration):
            if node.init_expression is not None:
                evaluator.fill(variable, node.init_expression)
                cells = list(flattened(variable.cells))
                if any(cell.value is not False for cell in cells):
                    for cell in cells:
                        cell.is_assigned = True
            variable.constant = isinstance(node, ast.ConstantDeclaration)
        elif node.io_identifier.name == "input":
            self._declare_input(node, variable)
        elif variable.type != BIT:
            raise InvalidValueError(
                f"'output {variable.type}' is not supported: a circuit gives out only bits"
            )
        evaluator.scope.declare(name, variable)

    def _declare_input(self, node: Any, variable: Variable) -> None:
        if not variable.type.is_real:
            raise InvalidValueError(
                f"'input {variable.type}' is not supported: parameters are real; use a float or a const"
            )
        if node.annotations or not self._missing_entries:
            self._check_parameter_is_complete()
            name, shape = node.identifier.name, variable.shape
            if node.annotations:
                name, shape = annotation.read(node.annotations[0].command or "")
            if check_name("input", name) in self.parameters:
                raise InvalidValueError(f"{quote(name)} is already declared")
            self.parameters[name] = shape
            self._parameter = name
            self._missing_entries = range(math.prod(shape))
        name, offsets = self._parameter, self._missing_entries
        cells = list(flattened(variable.cells))
        if len(cells) > len(offsets):
            raise InvalidValueError(f"this input has more entries than the shape of parameter {quote(name)}")
        for cell, offset in zip(cells, offsets, strict=False):
            cell.value = entry(name, offset)
        variable.constant = True
        self._missing_entries = offsets[len(cells) :]

    def _check_parameter_is_complete(self) -> None:
        if self._missing_entries:
            count = len(self._missing_entries)
            raise InvalidValueError(
                f"parameter {quote(self._parameter)} lacks {count} of the inputs for its shape"
            )

    def circuit(self) -> Circuit:
        self._check_parameter_is_complete()
        wire_count = self._declared_wires or self._physical_wires
        if not wire_count:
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
        outputs = [each for each in self._registers if each.is_output]
        results = []
        for register in outputs or self._registers:
            cells = list(flattened(register.variable.cells))
            if register.is_output or any(isinstance(cell.value, Branch) for cell in cells):
                # An assigned bit keeps its place in the register, even if it is the same in every run.
                truths = [cell.value for cell in cells if cell.is_assigned or isinstance(cell.value, Branch)]
                results += [outcome_of(each) or self._evaluator.tape.computed(each) for each in truths]
        return results if outputs else results + self.unassigned
