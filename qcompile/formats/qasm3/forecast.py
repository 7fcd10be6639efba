"""What a statement will cost, worked out without running it.

With this, a few lines that would expand to billions of gates are refused before any is made. Only lengths and
sizes are evaluated. A loop counts every iteration as the dearest of its first, last and middle ones.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError, QCompileError
from qcompile.formats.limits import MAX_GATES, MAX_QUBITS, MAX_STEPS
from qcompile.formats.qasm3.callables import Definition
from qcompile.formats.qasm3.evaluator import Evaluator, root_of
from qcompile.formats.qasm3.scope import Qubits, Scope, Variable
from qcompile.formats.qasm3.syntax import children, walk
from qcompile.formats.qasm3.values import BUILT_IN_FUNCTIONS

_THOROUGH_STEPS = 5_000
"""After so many of its own, a forecast looks at one iteration of each loop, and one call of a subroutine."""


class Cost(NamedTuple):
    """As a `Budget` counts it."""

    gates: int
    steps: int

    def times(self, count: int) -> "Cost":
        return Cost(min(self.gates * count, MAX_GATES + 1), min(self.steps * count, MAX_STEPS + 1))

    @property
    def fits(self) -> bool:
        return self.gates <= MAX_GATES and self.steps <= MAX_STEPS


class Forecast(Evaluator):
    def __init__(self, known: Scope, definitions: dict[str, Definition], *, is_next: bool = True) -> None:
        """Unless the statement is the next to run, only constants keep the values that they have now."""
        super().__init__()
        self.scope = self.globals = known
        self.is_exact = True
        """False once a branch, or a loop of changing or unknown length, may have been counted too high."""
        self._definitions, self._is_next = definitions, is_next
        self._assigned: set[str] = set()
        self._unknown: set[Variable] = set()
        self._calls: dict[Hashable, Cost] = {}

    def of(self, statement: Any) -> Cost:
        if isinstance(statement, ast.ClassicalDeclaration | ast.ConstantDeclaration):
            statement = statement.init_expression  # no statement follows that could use the variable
        with self._entered(Scope(self.globals), _assigned_in([statement])):
            return self._cost(statement)

    # Values. Each of these raises if it is not known before the statement runs.

    def evaluate(self, node: Any, as_real: bool = False) -> Any:
        if isinstance(root := root_of(node), ast.Identifier):
            found = self.scope.find(root.name)
            is_variable = isinstance(found, Variable) and not found.constant
            if is_variable and (not self._is_next or root.name in self._assigned or found in self._unknown):
                raise InvalidValueError("this variable is not known yet")
        return super().evaluate(node, as_real)

    def new_variable(self, node: Any) -> Variable:
        if isinstance(node, ast.BitType) and (self.scalar_type(node).width or 1) > MAX_QUBITS:
            raise InvalidValueError("this register would take long to make")
        return super().new_variable(node)

    def call(self, node: Any) -> Any:
        count, function = BUILT_IN_FUNCTIONS.get(node.name.name, (None, None))
        if function is None or count != len(node.arguments) or node.name.name in self._definitions:
            raise InvalidValueError("a subroutine's result is not known yet")
        return function(*map(self.evaluate, node.arguments))

    def measure(self, node: Any, target: Variable | None) -> Any:
        raise InvalidValueError("an outcome is not known yet")

    def physical_qubit(self, wire: int) -> Qubits:
        return Qubits(wire)

    # Costs

    def _cost(self, node: Any) -> Cost:
        self.budget.steps += 1
        match node:
            case None | ast.Identifier() | ast.QuantumGateDefinition() | ast.SubroutineDefinition():
                return Cost(0, 1)
            case ast.ForInLoop():
                return self._loop(node)
            case ast.BranchingStatement():
                self.is_exact = False
                return _sum(map(self._block, ([node.condition], node.if_block, node.else_block)))
            case ast.SwitchStatement() | ast.CompoundStatement() | ast.Box():
                self.is_exact &= not isinstance(node, ast.SwitchStatement)
                return self._block(children(node))
        costs = [self._cost(part) for part in children(node)]
        match node:
            case ast.QuantumGate():
                costs.append(self._call(node).times(max(map(self._width, node.qubits), default=1)))
            case ast.FunctionCall() if node.name.name in self._definitions:
                costs.append(self._call(node))
            case ast.QuantumMeasurement(qubit=operand) | ast.QuantumReset(qubits=operand):
                costs.append(Cost(self._width(operand), 0))
            case ast.QuantumPhase():
                costs.append(Cost(1, 0))
            case ast.AliasStatement():
                with suppress(QCompileError):
                    self.scope.declare(node.target.name, self.locate(node.value))
            case ast.ClassicalDeclaration() | ast.ConstantDeclaration():
                self._declare(node)
        return _sum([Cost(0, 1), *costs])

    def _block(self, nodes: Iterable[Any]) -> Cost:
        with self._entered(Scope(self.scope), self._assigned):
            return _sum([self._cost(node) for node in nodes])

    def _loop(self, node: Any) -> Cost:
        try:
            items: Sequence[Any] = self.items(node.set_declaration)
        except QCompileError:
            if not isinstance(node.set_declaration, ast.DiscreteSet):
                self.is_exact = False
                return Cost(MAX_GATES + 1, 0)
            items = [None] * len(node.set_declaration.values)
        found: list[Cost] = []
        for position in dict.fromkeys((0, len(items) - 1, len(items) // 2) if items else ()):
            with self._entered(Scope(self.scope), self._assigned):
                variable = self._bind(node.identifier.name, node.type, items[position])
                found.append(_sum([Cost(1, 1), self._block(node.block)]).times(len(items)))
            if not (variable and variable.used):
                break
            if not found[-1].fits or self.budget.steps > _THOROUGH_STEPS:
                self.is_exact = False
                break
        self.is_exact &= len(set(found)) < 2
        return max(found, default=Cost(0, 1))

    def _call(self, node: Any) -> Cost:
        callee = self._definitions.get(name := node.name.name)
        if callee is None:
            return Cost(1, 1)
        formals = [] if callee.is_gate else callee.node.arguments
        actuals = list(map(self._actual, formals, node.arguments))
        # An array's entries are not followed, nor is a return before the end.
        self.is_exact &= not any(isinstance(actual, Variable) for actual in actuals)
        self.is_exact &= not any(isinstance(each, ast.ReturnStatement) for each in callee.node.body[:-1])
        key = name, *(_telling(actual) for actual in actuals)
        if key not in self._calls and name in self._calls and self.budget.steps > _THOROUGH_STEPS:
            self.is_exact = False
            return self._calls[name]
        if key not in self._calls:
            with self._entered(Scope(self.globals, sealed=True), _assigned_in(callee.node.body)):
                for formal, actual in zip(formals, actuals, strict=False):
                    self._bind_argument(formal, actual)
                for formal in callee.node.qubits if callee.is_gate else ():
                    with suppress(QCompileError):
                        self.scope.declare(formal.name, Qubits(0))
                self._calls[key] = _sum([Cost(1, 1), *map(self._cost, callee.node.body)])
            self._calls[name] = max(self._calls[key], self._calls.get(name, Cost(0, 0)))
        return self._calls[key]

    def _width(self, operand: Any) -> int:
        """How many qubits an operand broadcasts over. A single index is not evaluated."""
        indices = operand.indices if isinstance(operand, ast.IndexedIdentifier) else None
        if indices and isinstance(indices[-1], list) and not isinstance(indices[-1][0], ast.RangeDefinition):
            return 1
        with suppress(QCompileError):
            if isinstance(wires := self.qubits(operand), list):
                return len(wires)
        return 1

    # Names. A faulty declaration is left out: it is reported when the statement runs.

    @contextmanager
    def _entered(self, scope: Scope, assigned: set[str]) -> Iterator[None]:
        outer, self.scope, self._assigned = (self.scope, self._assigned), scope, assigned
        try:
            yield
        finally:
            self.scope, self._assigned = outer

    def _declare(self, node: Any) -> None:
        value = None
        with suppress(QCompileError):
            value = 0 if node.init_expression is None else self.evaluate(node.init_expression)
        self._bind(node.identifier.name, node.type, value)

    def _actual(self, formal: Any, node: Any) -> Any:
        if not isinstance(formal, ast.QuantumArgument):
            with suppress(QCompileError):
                return self.evaluate(node) if formal.access is None else self.variable(node)
        return None

    def _bind_argument(self, formal: Any, actual: Any) -> None:
        with suppress(QCompileError):
            if isinstance(formal, ast.QuantumArgument):
                size = 1 if formal.size is None else self.size(formal.size, "a register's size", MAX_QUBITS)
                self.scope.declare(formal.name.name, Qubits(list(range(size))))
            elif formal.access is None:
                self._bind(formal.name.name, formal.type, actual)
            elif actual is not None:
                self.scope.declare(formal.name.name, actual)

    def _bind(self, name: str, kind: Any, value: Any) -> Variable | None:
        """A value of None is unknown."""
        variable = None
        with suppress(QCompileError):
            self.scope.declare(name, variable := self.new_variable(kind))
            self._unknown.add(variable)
            if value is not None:
                self.store(variable, value)
                self._unknown.remove(variable)
        return variable


def _sum(costs: Iterable[Cost]) -> Cost:
    gates = steps = 0
    for cost in costs:
        gates, steps = gates + cost.gates, steps + cost.steps
    return Cost(gates, steps)


def _assigned_in(statements: Sequence[Any]) -> set[str]:
    places = [
        node.lvalue if isinstance(node, ast.ClassicalAssignment) else node.target
        for node in walk(statements)
        if isinstance(node, ast.ClassicalAssignment | ast.QuantumMeasurementStatement)
    ]
    return {root_of(place).name for place in places if place is not None}


def _telling(actual: Any) -> Hashable:
    """As much of an argument as the cost of a call is likely to depend on."""
    if isinstance(actual, Variable):
        return actual.shape
    return actual if isinstance(actual, int | float) else None
