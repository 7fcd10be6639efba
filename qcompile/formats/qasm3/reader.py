"""Run the statements of a file. Classical ones take effect now, and quantum ones go on the tape."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import chain, islice
from typing import Any

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError, ParseError, QCompileError
from qcompile.formats.includes import Includes
from qcompile.formats.limits import MAX_QASM3_CHARACTERS
from qcompile.formats.qasm3 import annotation, modifiers, syntax, values
from qcompile.formats.qasm3.callables import GLOBAL_PHASE, error_at
from qcompile.formats.qasm3.evaluator import unsupported
from qcompile.formats.qasm3.forecast import Cost, Forecast
from qcompile.formats.qasm3.operations import Operations, Return
from qcompile.formats.qasm3.outcomes import Truth, both, negation
from qcompile.formats.qasm3.scope import Scope, flattened
from qcompile.formats.qasm3.values import Word
from qcompile.formats.source import Source, quote
from qcompile.frontend.circuits.circuit import Circuit

_DEFINITIONS = (ast.QuantumGateDefinition, ast.SubroutineDefinition)
# Statements that each fit may pass the limit together, so the next ones are counted before much is expanded.
_MANY_GATES, _STATEMENTS_AHEAD = 10_000, 1_000


class _Break(Exception): ...


class _Continue(Exception): ...


class Reader(Operations):
    def __init__(self, source: Source, lifted: str | None = None) -> None:
        super().__init__(source, lifted)
        self._includes, self._characters = Includes(source), len(source.text)
        self._loop_guard: Truth = True
        self._has_looked_ahead = False

    def read(self, statements: Iterable[Any]) -> Circuit:
        self._run_file(statements)
        if self._lifted and self.angles:
            self._declarations.parameters[self._lifted] = (len(self.angles),)
        try:
            return self._declarations.circuit()
        except ParseError:
            raise
        except QCompileError as error:
            raise self._source.error(str(error), len(self._source.text)) from None

    def _run_file(self, statements: Iterable[Any]) -> None:
        remaining = iter(statements)
        while node := next(remaining, None):
            with self._blamed(node):
                gates = self._admit(node)
                if self.budget.gates + gates > _MANY_GATES and not self._has_looked_ahead:
                    self._has_looked_ahead, following = True, list(islice(remaining, _STATEMENTS_AHEAD))
                    self._look_ahead(following, gates)
                    remaining = chain(following, remaining)
                self._run([node])

    def _admit(self, node: Any) -> int:
        """Check a top-level statement before it runs, and give the gates that it is sure to make."""
        if not isinstance(node, _DEFINITIONS):
            self._callables.check_names([node], self._source)
        forecast = Forecast(self.globals, self._callables.defined)
        cost = forecast.of(node)
        if forecast.is_exact:
            self.budget.foresee(gates=cost.gates)
        total = Cost(self.budget.gates + cost.gates, self.budget.steps + cost.steps)
        # Lifting writes out loops that the reading with numbers, which has admitted them, could fold.
        self.budget.start_statement(is_foreseen=total.fits or self._lifted is not None)
        return cost.gates if forecast.is_exact else 0

    def _look_ahead(self, statements: Sequence[Any], gates: int) -> None:
        forecast = Forecast(self.globals, self._callables.defined, is_next=False)
        for node in statements:
            with self._blamed(node):
                gates += forecast.of(node).gates
                if not forecast.is_exact:
                    return
                self.budget.foresee(gates=gates)

    @contextmanager
    def _blamed(self, node: Any) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            raise error_at(node, self._source, syntax.TOO_DEEP) from None
        except ParseError:
            raise
        except QCompileError as error:
            raise error_at(node, self._source, str(error)) from None

    def _run(self, statements: Sequence[Any]) -> None:
        for node in self.budget.tracked(statements):
            try:
                self._statement(node)
            except ParseError:
                raise
            except QCompileError as error:
                reason = str(error)
                if self._calls:
                    callee, line, _ = self._calls[0]
                    reason += f" (in the call of {quote(callee.node.name.name)} on line {line})"
                raise error_at(node, self._source, reason) from None

    def _statement(self, node: Any) -> None:
        self.budget.spend(steps=1)
        for position, note in enumerate(getattr(node, "annotations", ())):
            is_input = isinstance(node, ast.IODeclaration) and node.io_identifier.name == "input"
            if position or not is_input or note.keyword != annotation.KEYWORD:
                raise InvalidValueError(
                    f"the annotation {quote('@' + note.keyword)} is not supported: it may change the meaning"
                )
        match node:
            case ast.QuantumGate():
                self._apply(node, node.name.name, self._callables.gate(node.name.name), node.arguments)
            case ast.QuantumPhase():
                self._apply(node, "gphase", GLOBAL_PHASE, [node.argument])
            case ast.QuantumMeasurementStatement() if node.target is not None:
                self.measure(node.measure, self.writable(node.target))
            case ast.QuantumMeasurementStatement():
                measured = self.measure(node.measure, None)
                bits: Sequence[Any] = measured.bits if isinstance(measured, Word) else [measured]
                self._declarations.unassigned += [bit.outcome for bit in bits]
            case ast.QuantumReset():
                for wire in flattened(self._outside_gates("reset", node.qubits)):
                    self.tape.reset(wire)
            case ast.QuantumBarrier() | ast.DelayInstruction():
                self._check_duration(node)
                for operand in node.qubits:
                    self.qubits(operand)
            case ast.QubitDeclaration():
                self._declarations.qubits(node)
            case ast.ClassicalDeclaration() | ast.ConstantDeclaration() | ast.IODeclaration():
                self._declarations.variable(node, self._source)
            case ast.AliasStatement():
                self.scope.declare(node.target.name, self.locate(node.value))
            case ast.ClassicalAssignment():
                self._assign(node)
            case ast.ExpressionStatement(expression=ast.FunctionCall() as call):
                self.call(call)
            case ast.ExpressionStatement():
                self.evaluate(node.expression)
            case ast.QuantumGateDefinition() | ast.SubroutineDefinition():
                self._callables.define(node, self._source)
            case ast.Include():
                self._include(node)
            case ast.CompoundStatement():
                self._block(node.statements)
            case ast.Box():
                self._check_duration(node)
                self._block(node.body)
            case ast.BranchingStatement():
                condition = values.truth(self.evaluate(node.condition))
                self._block(node.if_block, condition)
                self._block(node.else_block, negation(condition))
            case ast.SwitchStatement():
                self._switch(node)
            case ast.ForInLoop():
                self._loop(node)
            case ast.BreakStatement():
                self._jump("break", self._loop_guard, _Break())
            case ast.ContinueStatement():
                self._jump("continue", self._loop_guard, _Continue())
            case ast.ReturnStatement():
                self._jump("return", self._calls[-1].guard, Return(self._returned(node.expression)))
            case _:
                raise unsupported(node)

    def _include(self, node: Any) -> None:
        if node.filename in ("stdgates.inc", "qelib1.inc"):
            return
        parent = self._source
        lines_before = parent.text.split("\n", node.span.start_line - 1)
        offset = len(parent.text) - len(lines_before[-1]) + node.span.start_column
        with self._includes.enter(node.filename, parent, offset) as source:
            self._characters += len(source.text)
            if self._characters > MAX_QASM3_CHARACTERS:
                raise InvalidValueError(
                    f"the files together are larger than the limit of {MAX_QASM3_CHARACTERS // 2**20} MiB"
                )
            self._source = source
            try:
                self._run_file(syntax.parse(source))
            finally:
                self._source = parent

    def _assign(self, node: Any) -> None:
        place = self.writable(node.lvalue)
        if node.op.name == "=":
            self.fill(place, node.rvalue)
            return
        as_real = place.type.kind in ("float", "angle")
        old, operand = self.value_in(place), self.evaluate(node.rvalue, as_real)
        self.store(place, self.operate(node.op.name[:-1], old, operand, as_real))

    # Control flow

    def _block(self, statements: Sequence[Any], condition: Truth = True, scope: Scope | None = None) -> None:
        outer, self.scope = self.scope, scope or Scope(self.scope)
        try:
            with self.tape.guarded(condition) as reached:
                if reached:
                    self._run(statements)
        finally:
            self.scope = outer

    def _switch(self, node: Any) -> None:
        target = self.evaluate(node.target)
        seen: set[int] = set()
        unmatched: Truth = True
        for labels, body in node.cases:
            numbers = [self.integer(label, "a case") for label in labels]
            if len(seen) + len(numbers) > len(seen := seen.union(numbers)):
                raise InvalidValueError("this 'switch' has the same case twice")
            missed = reduce(both, [values.binary("!=", target, number) for number in numbers])
            self._block(body.statements, both(unmatched, negation(missed)))
            unmatched = both(unmatched, missed)
        if node.default is not None:
            self._block(node.default.statements, unmatched)

    def _jump(self, keyword: str, guard: Truth, jump: Exception) -> None:
        if self.tape.guard != guard:
            raise InvalidValueError(f"{keyword!r} under a condition on measured bits is not supported")
        raise jump

    def _loop(self, node: Any) -> None:
        items, budget = self.items(node.set_declaration), self.budget
        outer, self._loop_guard = self._loop_guard, self.tape.guard
        cheapest: list[int] = []
        try:
            for done, item in enumerate(budget.tracked(items), 1):
                gates, steps, changes, start = budget.gates, budget.steps, self.changes, len(self.tape.steps)
                budget.spend(gates=1)
                variable, scope = self.new_variable(node.type), Scope(self.scope)
                self.store(variable, item)
                scope.declare(node.identifier.name, variable)
                with suppress(_Continue):
                    self._block(node.block, scope=Scope(scope))
                cost, left = [budget.gates - gates, budget.steps - steps], len(items) - done
                if not variable.used and self.changes == changes:  # the rest would do the same
                    budget.spend(gates=left * cost[0])
                    self.tape.steps[start:] = modifiers.repeated(self.tape.steps[start:], left + 1)
                    return
                cheapest = list(map(min, cost, cheapest or cost))
                if done > 1:
                    budget.foresee(left * cheapest[0], left * cheapest[1])
        except _Break:
            pass
        finally:
            self._loop_guard = outer
