"""Apply gates, measure, and inline subroutines."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError
from qcompile.formats.calls import broadcast_size, broadcast_wires, check_count, check_measured_bits
from qcompile.formats.limits import MAX_NESTING, MAX_QUBITS
from qcompile.formats.qasm3 import inversion, modifiers
from qcompile.formats.qasm3.callables import GLOBAL_PHASE, WITH_STANDARD_PHASE, Callables, Definition
from qcompile.formats.qasm3.declarations import Declarations
from qcompile.formats.qasm3.evaluator import Evaluator, unsupported
from qcompile.formats.qasm3.functions import BUILT_IN_FUNCTIONS
from qcompile.formats.qasm3.outcomes import Truth, bit_of, cases, combine, outcome_of
from qcompile.formats.qasm3.scope import Cell, Qubits, Scope, Variable, flattened
from qcompile.formats.qasm3.values import BIT, FLOAT, BitString, Type, describe
from qcompile.formats.recognition import recognized
from qcompile.formats.source import FileAngle, Source, quote
from qcompile.formats.standard_gates import StandardGate
from qcompile.frontend.gates.statements import Statement
from qcompile.frontend.gates.table import Instruction, Location
from qcompile.ir.expression import Scalar, entry

_CONTROL_LEVELS = {"ctrl": 1, "negctrl": 0}


class _Call(NamedTuple):
    """A call that is running, with the line where it was made."""

    callee: Definition
    line: int


class Operations(Evaluator):
    def __init__(self, source: Source, angle_parameter: str | None) -> None:
        """If `angle_parameter` is given, the angles of top-level gates become that parameter's entries."""
        super().__init__()
        self.angles: list[FileAngle] = []
        self._angle_parameter = angle_parameter
        self._source = source
        self._callables = Callables(source)
        self._declarations = Declarations(self)
        self._calls: list[_Call] = []
        self._results: list[Variable | None] = []
        """For each subroutine that is running, the variable for the value that it returns."""
        self._in_gate = False
        self._phase_matters = False
        """Whether the gate that is being expanded is under a control or a root, which exposes its phase.

        There the phases are the standard's. Elsewhere they only add up to a global phase, and are Qiskit's.
        """
        self._recognized: dict[tuple[str, bool], StandardGate | None] = {}
        """By a definition's name and `_phase_matters`, the single gate that it amounts to, if any."""

    @abstractmethod
    def _run(self, nodes: Sequence[Any]) -> None: ...

    # Blocks and jumps

    def _run_block(self, nodes: Sequence[Any], condition: Truth = True, parent: Scope | None = None) -> None:
        """Run statements in a new scope, inside `parent` or else inside the current scope."""
        outer = self.scope
        self.scope = Scope(parent or outer)
        try:
            with self.tape.when(condition):
                self._run(nodes)
        finally:
            self.scope = outer

    @contextmanager
    def _exit(self, keyword: str) -> Iterator[Cell]:
        """A block that `keyword` leaves. The cell tells in which runs it has."""
        condition = self.tape.condition
        has_left = Cell(False, condition)
        self.tape.exits.append((keyword, has_left))
        try:
            yield has_left
        finally:
            self.tape.exits.pop()
            self.tape.resume(condition)

    def _run_jump(self, keyword: str, condition: Truth = True) -> None:
        targets = [cell for name, cell in self.tape.exits if name == keyword]
        if not targets:
            raise InvalidValueError(f"a gate cannot use {keyword!r}")
        if condition is not False:
            with self.tape.when(condition) as is_reachable:
                if is_reachable:
                    self.store_cell(targets[-1], True)

    # Subroutines

    @contextmanager
    def _inside(self, callee: Definition, node: Any) -> Iterator[None]:
        """Enter the file and a new scope of the gate or subroutine that `node` calls."""
        if len(self._calls) == MAX_NESTING:
            raise InvalidValueError(f"calls are nested deeper than the limit of {MAX_NESTING}")
        source, scope, in_gate = self._source, self.scope, self._in_gate
        self._calls.append(_Call(callee, node.span.start_line))
        self.budget.enter_call(callee.size, self._callables.later_calls.get(id(node), 0))
        self._source = callee.source
        self.scope = Scope(self.globals, sees_only_constants=True)
        self.scope.array_entries = scope.array_entries
        self._in_gate = in_gate or callee.is_gate
        try:
            yield
        finally:
            self.budget.leave_call()
            self._source, self.scope, self._in_gate = source, scope, in_gate
            self._calls.pop()

    def call(self, node: Any) -> Any:
        name = node.name.name
        callee = self._callables.subroutine(name)
        if callee is None:
            function = BUILT_IN_FUNCTIONS[name]
            check_count(quote(name), "argument", function.argument_count, len(node.arguments))
            return function.apply(*[self.evaluate(each, function.takes_reals) for each in node.arguments])
        formals = callee.node.arguments
        check_count(quote(name), "argument", len(formals), len(node.arguments))
        self.budget.count_gate()
        actuals = list(map(self._evaluate_argument, formals, node.arguments))
        wires = [wire for each in actuals if isinstance(each, Qubits) for wire in flattened(each.wires)]
        self._check_distinct(quote(name), wires)
        with self._inside(callee, node):
            for formal, actual in zip(formals, actuals, strict=True):
                self.scope.declare(formal.name.name, self._pass_argument(formal, actual))
            declared, loops_before = callee.node.return_type, self.tape.loop_count
            result = None if declared is None else self.new_variable(declared)
            self._results.append(result)
            try:
                with self._exit("return") as has_returned:
                    self._run(callee.node.body)
                    # How a loop on outcomes was left is known only to the circuit.
                    has_loop = self.tape.loop_count > loops_before
                    reaches_end = (
                        has_returned.value is False if has_loop else self.tape.condition is not False
                    )
            finally:
                self._results.pop()
        if result is None:
            return None
        if reaches_end:
            raise InvalidValueError(f"{quote(name)} ends without returning a value")
        return self.value_in(result)

    def _evaluate_argument(self, formal: Any, node: Any) -> Any:
        if isinstance(formal, ast.QuantumArgument):
            return Qubits(self.qubits(node))
        if formal.access is None:
            return self.evaluate(node, isinstance(formal.type, ast.FloatType | ast.AngleType))
        return self.writable(node) if formal.access.name == "mutable" else self.variable(node)

    def _pass_argument(self, formal: Any, actual: Any) -> Variable | Qubits:
        """Qubits and arrays are passed by reference, and anything else by value."""
        name = quote(formal.name.name)
        if isinstance(actual, Qubits):
            wires = list(flattened(actual.wires))
            check_count(f"argument {name}", "qubit", self.register_size(formal.size), len(wires))
            return Qubits(wires[0] if formal.size is None else wires)
        if formal.access is None:
            variable = self.new_variable(formal.type)
            self.store(variable, actual)
            return variable
        lengths = formal.type.dimensions
        if isinstance(lengths, list):
            fits = actual.shape == tuple(self.integer(length, "a length") for length in lengths)
        else:
            fits = len(actual.shape) == self.integer(lengths, "#dim")
        if not fits or self.scalar_type(formal.type.base_type).kind != actual.type.kind:
            raise InvalidValueError(f"argument {name} cannot take {actual} and type {actual.type}")
        return Variable(actual.type, actual.cells, constant=formal.access.name == "readonly")

    def _return(self, node: Any) -> None:
        result = self._results[-1]
        if (node is None) != (result is None):
            raise InvalidValueError("'return' takes a value exactly if its subroutine declares '-> type'")
        if result is not None:
            self.store(result, self.evaluate(node, result.type.is_real))
        self._run_jump("return")

    # Measurements and resets

    def _location(self, node: Any) -> Location | None:
        """None inside a gate, whose instructions all take the location of the outermost call."""
        return None if self._in_gate else Location(self._source.name, node.span.start_line)

    def _check_outside_gates(self, keyword: str) -> None:
        if self._in_gate:
            raise InvalidValueError(f"a gate cannot use {keyword!r}")

    def _reset(self, node: Any) -> None:
        self._check_outside_gates("reset")
        for wire in flattened(self.qubits(node.qubits)):
            self.tape.add_under_condition([Instruction("reset", (), (wire,))], self._location(node))

    def measure(self, node: Any, target: Variable | None) -> Any:
        if not isinstance(node, ast.QuantumMeasurement):
            raise unsupported(node)
        self._check_outside_gates("measure")
        operand = self.qubits(node.qubit)
        wires = list(flattened(operand))
        location = self._location(node)
        self.changes += 1
        if target is None or target.type != BIT:
            bits = tuple(bit_of(self.tape.measure(wire, location)) for wire in wires)
            value = bits[0] if isinstance(operand, int) else BitString(bits)
            if target is not None:
                self.store(target, value)
            return value
        cells = list(flattened(target.cells))
        check_measured_bits(len(cells), len(wires))
        for wire, cell in zip(wires, cells, strict=True):
            old = outcome_of(cell.value)
            if old and cell.condition != self.tape.condition and self.tape.can_replace(old):
                self.journal.write(cell, bit_of(self.tape.measure(wire, location, replacing=old)))
            else:
                self.store_cell(cell, bit_of(self.tape.measure(wire, location)))
        return None

    # Gates

    def physical_qubit(self, wire: int) -> Qubits:
        if self._in_gate:
            raise InvalidValueError("a gate can only act on its own arguments, not on physical qubits")
        return self._declarations.physical_qubit(wire)

    def _apply(self, node: Any, name: str, gate: Definition | StandardGate, arguments: Sequence[Any]) -> None:
        callee = f"gate {quote(name)}"
        levels, exponents = self._modifiers(node.modifiers)
        operands = [self.qubits(operand) for operand in node.qubits]
        if gate is GLOBAL_PHASE:
            del operands[len(levels) :]  # The phase is the same whichever qubits it is said to act on.
        check_count(callee, "angle", gate.angle_count, len(arguments))
        with_controls = f"{callee} with its controls" if levels else callee
        check_count(with_controls, "qubit", len(levels) + gate.wire_count, len(operands))
        self._check_duration(node)
        repeats = broadcast_size(name, operands)
        angles = [self._angle(argument, name, node) for argument in arguments]
        # The angles may depend on measurements. The gate is added once for each case in which it runs.
        tree = combine(lambda runs, *leaves: leaves if runs else None, self.tape.condition, *angles)
        location = self._location(node)
        for path, case_angles in cases(tree):
            if case_angles is None:
                continue
            for index in self.budget.iterate(range(repeats)):
                wires = broadcast_wires(operands, index)
                self.budget.count_gate()
                self._check_distinct(callee, wires)
                statements = self._expand_modified(node, gate, case_angles, wires, levels, exponents)
                self.tape.add(statements, path, location)

    def _modifiers(self, nodes: Sequence[Any]) -> tuple[list[int], list[float]]:
        """The level of each control, and the exponents, innermost first."""
        levels: list[int] = []
        exponents = []
        for node in nodes:
            if node.modifier.name == "inv":
                exponents.append(-1.0)
            elif node.modifier.name == "pow":
                exponent = self.converted(node.argument, FLOAT)
                if not isinstance(exponent, float):
                    raise InvalidValueError(f"'pow' needs a constant exponent, not {describe(exponent)}")
                exponents.append(exponent)
            else:
                count = 1
                if node.argument is not None:
                    count = self.size(node.argument, "a count of controls", MAX_QUBITS)
                levels += [_CONTROL_LEVELS[node.modifier.name]] * count
                self.budget.count_steps(count)
        return levels, exponents[::-1]

    def _angle(self, argument: Any, gate: str, node: Any) -> Any:
        angle = self.converted(argument, FLOAT)
        if self._angle_parameter is None or self._in_gate or not isinstance(angle, float):
            return angle
        self.changes += 1
        self.angles.append(FileAngle(angle, gate, node.span.start_line))
        return entry(self._angle_parameter, len(self.angles) - 1)

    def _expand_modified(
        self,
        node: Any,
        gate: Definition | StandardGate,
        angles: tuple[Scalar, ...],
        wires: list[int],
        levels: list[int],
        exponents: list[float],
    ) -> list[Statement]:
        """The first of the wires are the controls, one for each level."""
        if not node.modifiers:
            return self._expand(node, gate, angles, wires)
        outer = self._phase_matters
        if levels or not all(exponent.is_integer() for exponent in exponents):
            self._phase_matters = True
        try:
            statements = self._expand(node, gate, angles, wires[len(levels) :])
        finally:
            self._phase_matters = outer
        # Controls commute with powers, so they are added last, wherever they were written.
        for exponent in exponents:
            statements = modifiers.power(statements, exponent, self.budget)
        if levels:
            self.budget.count_steps(len(statements) * len(levels))
            statements = modifiers.controlled(statements, tuple(zip(wires, levels, strict=False)))
        return statements

    def _expand(
        self, node: Any, gate: Definition | StandardGate, angles: tuple[Scalar, ...], wires: list[int]
    ) -> list[Statement]:
        if isinstance(gate, StandardGate):
            if self._phase_matters:
                gate = WITH_STANDARD_PHASE.get(gate.name, gate)
            return self._callables.statements_of(gate, angles, wires)
        key = (gate.name, self._phase_matters)
        if key not in self._recognized:
            body = partial(self._run_body, node, gate, wires=list(range(gate.wire_count)))
            self._recognized[key] = recognized(gate.name, gate.angle_count, gate.wire_count, body)
        if single_gate := self._recognized[key]:
            return self._callables.statements_of(single_gate, angles, wires)
        statements = self._run_body(node, gate, angles, wires)
        if gate.name == inversion.GATE:
            self.tape.has_inversions = True
            return inversion.marked(statements)
        return statements

    def _run_body(
        self, node: Any, gate: Definition, angles: tuple[Scalar, ...], wires: list[int]
    ) -> list[Statement]:
        """The body is recorded apart from the tape, since the call's modifiers and condition come after."""
        outer = self.tape.statements, self.tape.condition, self.tape.exits
        self.tape.statements, self.tape.condition, self.tape.exits = [], True, []
        try:
            with self._inside(gate, node):
                for formal, angle in zip(gate.node.arguments, angles, strict=True):
                    self.scope.declare(formal.name, Variable(FLOAT, Cell(angle), constant=True))
                for formal, wire in zip(gate.node.qubits, wires, strict=True):
                    self.scope.declare(formal.name, Qubits(wire))
                self._run(gate.node.body)
            return self.tape.statements
        finally:
            self.tape.statements, self.tape.condition, self.tape.exits = outer

    def _check_duration(self, node: Any) -> None:
        if getattr(node, "duration", None) is not None:
            self.converted(node.duration, Type("duration"))

    def _check_distinct(self, callee: str, wires: list[int]) -> None:
        self.budget.count_steps(len(wires))
        if len(set(wires)) < len(wires):
            raise InvalidValueError(f"{callee} is given the same qubit twice")
