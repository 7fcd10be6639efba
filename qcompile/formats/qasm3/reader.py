"""Run the statements of a file. Classical ones take effect now, and quantum ones go on the tape."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate, islice
from typing import Any

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError, ParseError, QCompileError
from qcompile.formats.includes import Includes
from qcompile.formats.limits import MAX_QASM3_CHARACTERS
from qcompile.formats.qasm3 import annotation, braket_pragmas, operators, syntax, values
from qcompile.formats.qasm3.budget import OverBudgetError
from qcompile.formats.qasm3.callables import GLOBAL_PHASE
from qcompile.formats.qasm3.evaluator import unsupported
from qcompile.formats.qasm3.loops import Loops
from qcompile.formats.qasm3.outcomes import Truth, both, negation
from qcompile.formats.qasm3.plain import PlainGate
from qcompile.formats.qasm3.scope import Qubits, flattened
from qcompile.formats.qasm3.syntax import error_at
from qcompile.formats.qasm3.values import BitString
from qcompile.formats.source import FileAngle, Source, locating_errors, quote
from qcompile.formats.standard_gates import StandardGate
from qcompile.frontend.circuits.circuit import Circuit

_LARGE_CIRCUIT = 10_000
_BATCH_SIZE = 2_000
"""The statements that are parsed ahead in a large circuit, which takes up to a second."""


def read(source: Source) -> Circuit:
    return _Reader(source).read(syntax.parse(source))


def read_with_angles(source: Source, parameter: str) -> tuple[Circuit, list[FileAngle]]:
    """The circuit with each angle of its top-level gates as an entry of one parameter, in order of use.

    A file that has inputs keeps those as its parameters, and no angles are listed.
    """
    # Read with numbers first, so that a formula that fails at the file's own values is reported by line.
    nodes = list(syntax.parse(source))
    circuit = _Reader(source).read(nodes)
    if circuit.parameters:
        return circuit, []
    reader = _Reader(source, parameter)
    return reader.read(nodes), reader.angles


class _Reader(Loops):
    def __init__(self, source: Source, angle_parameter: str | None = None) -> None:
        super().__init__(source, angle_parameter)
        self._includes = Includes(source)

    def read(self, nodes: Iterable[Any]) -> Circuit:
        with self._exit("end"):
            self._run_file(nodes)
        if self._angle_parameter and self.angles:
            self._declarations.parameters[self._angle_parameter] = (len(self.angles),)
        with locating_errors(partial(self._source.error, offset=len(self._source.text))):
            return self._declarations.circuit()

    def _run_file(self, nodes: Iterable[Any]) -> None:
        for node in self._looking_ahead(nodes):
            try:
                self.budget.start_top_level_statement()
                if isinstance(node, PlainGate):
                    self._callables.check_calls([node], self._source)
                elif not isinstance(node, ast.QuantumGateDefinition | ast.SubroutineDefinition):
                    self._callables.check_calls(syntax.walk([node]), self._source)
                self._run([node])
            except RecursionError:
                raise error_at(node, self._source, syntax.TOO_DEEP) from None
            except OverBudgetError as error:
                raise error_at(node, self._source, str(error)) from None

    def _looking_ahead(self, nodes: Iterable[Any]) -> Iterator[Any]:
        """The top-level statements. Once the circuit is large, they are sized in batches before they run."""
        remaining = iter(nodes)
        for node in remaining:
            yield node
            if self.budget.gates > _LARGE_CIRCUIT:
                batch = list(islice(remaining, _BATCH_SIZE))
                for later, gates in zip(batch, accumulate(map(self._gates_in, batch)), strict=True):
                    with locating_errors(partial(error_at, later, self._source)):
                        self.budget.check_room_for(gates)
                yield from batch

    def _gates_in(self, node: Any) -> int:
        """The size of a top-level gate or reset, as far as its text tells. Other statements count as 0."""
        match node:
            case ast.QuantumGate():
                gates, operands = self._callables.size_of(node.name.name).gates, node.qubits
            case ast.QuantumReset():
                gates, operands = 1, [node.qubits]
            case _:
                return 0
        for operand in operands:
            found = self.globals.find(operand.name) if isinstance(operand, ast.Identifier) else None
            if isinstance(found, Qubits) and isinstance(found.wires, list):
                return gates * len(found.wires)
        return gates

    def _run(self, nodes: Sequence[Any]) -> None:
        for node in nodes:
            # After `end`, the rest of the file still declares the circuit's qubits, bits and names.
            if self.tape.condition is False and not (self.scope is self.globals and _only_declares(node)):
                continue
            try:
                self._run_statement(node)
            except (ParseError, OverBudgetError):
                raise
            except QCompileError as error:
                reason = str(error)
                if self._calls:
                    outermost = self._calls[0]
                    reason += f" (in the call of {quote(outermost.callee.name)} on line {outermost.line})"
                raise error_at(node, self._source, reason) from None

    def _run_statement(self, node: Any) -> None:
        self.budget.count_steps(1)
        _check_annotations(node)
        match node:
            case ast.QuantumGate():
                self._apply(node, node.name.name, self._callables.gate(node.name.name), node.arguments)
            case ast.QuantumPhase():
                self._apply(node, "gphase", GLOBAL_PHASE, [node.argument])
            case ast.QuantumMeasurementStatement() if node.target is not None:
                self.measure(node.measure, self.writable(node.target))
            case ast.QuantumMeasurementStatement():
                measured = self.measure(node.measure, None)
                bits: Sequence[Any] = measured.bits if isinstance(measured, BitString) else [measured]
                self._declarations.unassigned += [bit.outcome for bit in bits]
            case ast.QuantumReset():
                self._reset(node)
            case ast.QuantumBarrier() | ast.DelayInstruction():
                self._check_duration(node)
                for operand in node.qubits:
                    self.qubits(operand)
            case ast.Pragma():
                self._run_pragma(node)
            case ast.QubitDeclaration():
                self._declarations.declare_qubits(node)
            case ast.ClassicalDeclaration() | ast.ConstantDeclaration() | ast.IODeclaration():
                self._declarations.declare_variable(node)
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
                self._run_block(node.statements)
            case ast.Box():
                self._check_duration(node)
                self._run_block(node.body)
            case ast.BranchingStatement():
                condition = values.truth(self.evaluate(node.condition))
                self._run_block(node.if_block, condition)
                self._run_block(node.else_block, negation(condition))
            case ast.SwitchStatement():
                self._run_switch(node)
            case ast.ForInLoop():
                self._run_for(node)
            case ast.WhileLoop():
                self._run_while(node)
            case ast.BreakStatement():
                self._run_jump("break")
            case ast.ContinueStatement():
                self._run_jump("continue")
            case ast.EndStatement():
                self._run_jump("end")
            case ast.ReturnStatement():
                self._return(node.expression)
            case _:
                raise unsupported(node)

    def _include(self, node: Any) -> None:
        if self._callables.include(node.filename):
            return
        parent = self._source
        from_this_line = parent.text.split("\n", node.span.start_line - 1)[-1]
        offset = len(parent.text) - len(from_this_line) + node.span.start_column
        with self._includes.enter(node.filename, parent, offset) as source:
            if self._includes.total_size > MAX_QASM3_CHARACTERS:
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
        for cell in flattened(place.cells):
            cell.is_assigned = True
        if node.op.name == "=":
            self.fill(place, node.rvalue)
            return
        symbol = node.op.name.removesuffix("=")
        old = self.value_in(place)
        operand = self.evaluate(node.rvalue, place.type.is_real)
        self.store(place, self.operate(symbol, old, operand, place.type.is_real))

    def _run_pragma(self, node: Any) -> None:
        if effect := braket_pragmas.read(node.command):
            wires = [wire for operand in effect.operands for wire in flattened(self.qubits(operand))]
            self._check_distinct("this pragma", wires)
            gate = StandardGate("pragma", 0, len(wires), effect.apply)
            self.tape.add_under_condition(
                self._callables.statements_of(gate, (), wires), self._location(node)
            )

    def _run_switch(self, node: Any) -> None:
        target = self.evaluate(node.target)
        seen: set[int] = set()
        unmatched: Truth = True
        for labels, body in node.cases:
            numbers = [self.integer(label, "a case") for label in labels]
            if len(set(numbers) - seen) < len(numbers):
                raise InvalidValueError("this 'switch' has the same case twice")
            seen.update(numbers)
            missed = reduce(both, [operators.binary("!=", target, number) for number in numbers])
            self._run_block(body.statements, both(unmatched, negation(missed)))
            unmatched = both(unmatched, missed)
        if node.default is not None:
            self._run_block(node.default.statements, unmatched)


def _only_declares(node: Any) -> bool:
    if isinstance(node, ast.ClassicalDeclaration):
        return node.init_expression is None
    definitions = ast.QuantumGateDefinition | ast.SubroutineDefinition | ast.Include
    return isinstance(node, ast.QubitDeclaration | ast.ConstantDeclaration | ast.IODeclaration | definitions)


def _check_annotations(node: Any) -> None:
    """The only annotation that is understood is one of ours, alone on an input."""
    for position, note in enumerate(getattr(node, "annotations", ())):
        is_input = isinstance(node, ast.IODeclaration) and node.io_identifier.name == "input"
        if position > 0 or not is_input or note.keyword != annotation.KEYWORD:
            raise InvalidValueError(
                f"the annotation {quote('@' + note.keyword)} is not supported: it may change the meaning"
            )
