"""Apply gates, measure, and inline subroutines."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_NESTING, MAX_QUBITS
from qcompile.formats.qasm3 import inversion, modifiers
from qcompile.formats.qasm3.callables import GLOBAL_PHASE, WITH_STANDARD_PHASE, Callables, Definition
from qcompile.formats.qasm3.declarations import Declarations
from qcompile.formats.qasm3.evaluator import BIT, Evaluator, unsupported
from qcompile.formats.qasm3.outcomes import Truth, bit_of, cases, combine, outcome_of
from qcompile.formats.qasm3.scope import Cell, Qubits, Scope, Variable, flattened
from qcompile.formats.qasm3.values import BUILT_IN_FUNCTIONS, Type, Word, describe
from qcompile.formats.recognition import recognized
from qcompile.formats.source import FileAngle, Source, quote
from qcompile.formats.standard_gates import StandardGate
from qcompile.frontend.gates.statements import Statement
from qcompile.ir.expression import Scalar, entry


class Return(Exception):
    """A `return` statement on its way out of a subroutine."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Call(NamedTuple):
    callee: Definition
    line: int
    guard: Truth


class Operations(Evaluator):
    def __init__(self, source: Source, lifted: str | None) -> None:
        """With `lifted`, the angles of top-level gates become the entries of a parameter of that name."""
        super().__init__()
        self.angles: list[FileAngle] = []
        self._source, self._callables, self._lifted = source, Callables(), lifted
        self._declarations = Declarations(self)
        self._calls: list[_Call] = []
        self._phase_shows = False
        """Whether the gate that is being expanded is under a control or a root, where its phase matters.

        There the phases are the standard's. Elsewhere they only add up to a global one, and are Qiskit's.
        """
        self._recognized: dict[tuple[str, bool], StandardGate | None] = {}

    @abstractmethod
    def _run(self, statements: Sequence[Any]) -> None: ...

    # Subroutines

    @contextmanager
    def _inside(self, callee: Definition, node: Any) -> Iterator[None]:
        if len(self._calls) == MAX_NESTING:
            raise InvalidValueError(f"calls are nested deeper than the limit of {MAX_NESTING}")
        outer = self._source, self.scope
        self._calls.append(_Call(callee, node.span.start_line, self.tape.guard))
        self._source, self.scope = callee.source, Scope(self.globals, sealed=True)
        self.scope.entries = outer[1].entries
        try:
            yield
        finally:
            self._source, self.scope = outer
            self._calls.pop()

    def call(self, node: Any) -> Any:
        name, callee = node.name.name, self._callables.subroutine(node.name.name)
        wanted = len(callee.node.arguments) if callee else BUILT_IN_FUNCTIONS[name][0]
        _check_count(quote(name), "argument", wanted, len(node.arguments))
        if callee is None:
            as_real = name not in ("mod", "popcount")
            return BUILT_IN_FUNCTIONS[name][1](*[self.evaluate(each, as_real) for each in node.arguments])
        self.budget.spend(gates=1)
        given = list(map(self._actual, callee.node.arguments, node.arguments))
        wires = [wire for each in given if isinstance(each, Qubits) for wire in flattened(each.wires)]
        self._check_distinct(quote(name), wires)
        with self._inside(callee, node):
            for formal, actual in zip(callee.node.arguments, given, strict=True):
                self.scope.declare(formal.name.name, self._bound(formal, actual))
            try:
                self._run(callee.node.body)
            except Return as jump:
                return jump.value
        if callee.node.return_type is not None:
            raise InvalidValueError(f"{quote(name)} ends without returning a value")
        return None

    def _actual(self, formal: Any, node: Any) -> Any:
        if isinstance(formal, ast.QuantumArgument):
            return Qubits(self.qubits(node))
        if formal.access is None:
            return self.evaluate(node, isinstance(formal.type, ast.FloatType | ast.AngleType))
        return self.writable(node) if formal.access.name == "mutable" else self.variable(node)

    def _bound(self, formal: Any, actual: Any) -> Variable | Qubits:
        """Qubits and arrays are passed by reference, and anything else by value."""
        name = quote(formal.name.name)
        if isinstance(actual, Qubits):
            wires = list(flattened(actual.wires))
            size = 1 if formal.size is None else self.size(formal.size, "a register's size", MAX_QUBITS)
            _check_count(f"argument {name}", "qubit", size, len(wires))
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

    def _returned(self, node: Any) -> Any:
        declared = self._calls[-1].callee.node.return_type
        if (node is None) != (declared is None):
            raise InvalidValueError("'return' takes a value exactly if its subroutine declares '-> type'")
        return node and self.converted(node, self.scalar_type(declared))

    # Quantum operations

    @property
    def _in_gate(self) -> bool:
        return any(call.callee.is_gate for call in self._calls)

    def physical_qubit(self, wire: int) -> Qubits:
        if self._in_gate:
            raise InvalidValueError("a gate can only act on its own arguments, not on physical qubits")
        return self._declarations.physical_qubit(wire)

    def _outside_gates(self, keyword: str, operand: Any) -> int | list[int]:
        if self._in_gate:
            raise InvalidValueError(f"a gate cannot use {keyword!r}")
        return self.qubits(operand)

    def measure(self, node: Any, target: Variable | None) -> Any:
        if not isinstance(node, ast.QuantumMeasurement):
            raise unsupported(node)
        operand = self._outside_gates("measure", node.qubit)
        wires = list(flattened(operand))
        self.changes += 1
        if target is None or target.type != BIT:
            bits = tuple(bit_of(self.tape.measure(wire)) for wire in wires)
            value = bits[0] if isinstance(operand, int) else Word(bits)
            return value if target is None else self.store(target, value)
        cells = list(flattened(target.cells))
        if len(cells) != len(wires):
            raise InvalidValueError(
                f"'measure' needs as many bits as qubits, not {len(cells)} for {len(wires)}"
            )
        for wire, cell in zip(wires, cells, strict=True):
            old = outcome_of(cell.value)
            if old and not old.replaced and cell.guard != self.tape.guard:
                cell.value = bit_of(self.tape.measure(wire, replacing=old))
            else:
                self.store_cell(cell, bit_of(self.tape.measure(wire)))
        return None

    def _apply(self, node: Any, name: str, gate: Definition | StandardGate, arguments: Sequence[Any]) -> None:
        user = f"gate {quote(name)}"
        levels, exponents = self._modifiers(node.modifiers)
        operands = [self.qubits(operand) for operand in node.qubits]
        if gate is GLOBAL_PHASE:
            del operands[len(levels) :]  # the phase is the same whichever qubits it is said to act on
        _check_count(user, "angle", gate.angle_count, len(arguments))
        _check_count(
            f"{user} with its controls" if levels else user,
            "qubit",
            len(levels) + gate.wire_count,
            len(operands),
        )
        self._check_duration(node)
        sizes = sorted({len(operand) for operand in operands if isinstance(operand, list)})
        if len(sizes) > 1:
            raise InvalidValueError(f"{user} is given registers of different sizes: {sizes}")
        repeats = sizes[0] if sizes else 1
        angles = [self._angle(argument, name, node) for argument in arguments]
        options = combine(lambda runs, *leaves: leaves if runs else None, self.tape.guard, *angles)
        phase_shows = self._phase_shows or bool(levels) or not all(each.is_integer() for each in exponents)
        for path, chosen in cases(options):
            for index in range(0 if chosen is None else repeats):
                wires = [operand if isinstance(operand, int) else operand[index] for operand in operands]
                self.budget.spend(gates=1)
                self._check_distinct(user, wires)
                outer, self._phase_shows = self._phase_shows, phase_shows
                try:
                    steps = self._expand(node, gate, chosen, wires[len(levels) :])
                finally:
                    self._phase_shows = outer
                # Controls commute with powers, so they are added last, wherever they were written.
                for exponent in exponents:
                    steps = modifiers.power(steps, exponent, self.budget)
                if levels:
                    self.budget.spend(steps=len(steps) * len(levels))
                    steps = modifiers.controlled(steps, tuple(zip(wires, levels, strict=False)))
                self.tape.add(steps, path)

    def _modifiers(self, nodes: Sequence[Any]) -> tuple[list[int], list[float]]:
        """The level of each control, and the exponents, innermost first."""
        levels: list[int] = []
        exponents = []
        for node in nodes:
            if node.modifier.name == "inv":
                exponents.append(-1.0)
            elif node.modifier.name == "pow":
                exponent = self.converted(node.argument, Type("float"))
                if not isinstance(exponent, float):
                    raise InvalidValueError(f"'pow' needs a constant exponent, not {describe(exponent)}")
                exponents.append(exponent)
            else:
                count = (
                    1
                    if node.argument is None
                    else self.size(node.argument, "a count of controls", MAX_QUBITS)
                )
                levels += [int(node.modifier.name == "ctrl")] * count
                self.budget.spend(steps=count)
        return levels, exponents[::-1]

    def _angle(self, argument: Any, gate: str, node: Any) -> Any:
        angle = self.converted(argument, Type("float"))
        if self._lifted is None or self._in_gate or not isinstance(angle, float):
            return angle
        self.changes += 1
        self.angles.append(FileAngle(angle, gate, node.span.start_line))
        return entry(self._lifted, len(self.angles) - 1)

    def _expand(
        self, node: Any, gate: Definition | StandardGate, angles: tuple[Scalar, ...], wires: list[int]
    ) -> list[Statement]:
        if isinstance(gate, StandardGate):
            if self._phase_shows:
                gate = WITH_STANDARD_PHASE.get(gate.name, gate)
            return self._callables.steps_of(gate, angles, wires)
        name = gate.node.name.name
        if (key := (name, self._phase_shows)) not in self._recognized:
            body = partial(self._run_body, node, gate, wires=list(range(gate.wire_count)))
            self._recognized[key] = recognized(name, gate.angle_count, gate.wire_count, body)
        if known := self._recognized[key]:
            return self._callables.steps_of(known, angles, wires)
        steps = self._run_body(node, gate, angles, wires)
        if name == inversion.GATE:
            self.tape.has_inversions = True
            return inversion.marked(steps)
        return steps

    def _run_body(
        self, node: Any, gate: Definition, angles: tuple[Scalar, ...], wires: list[int]
    ) -> list[Statement]:
        tape = self.tape
        outer, tape.steps, tape.guard = (tape.steps, tape.guard), [], True
        try:
            with self._inside(gate, node):
                for formal, angle in zip(gate.node.arguments, angles, strict=True):
                    self.scope.declare(formal.name, Variable(Type("float"), Cell(angle), constant=True))
                for formal, wire in zip(gate.node.qubits, wires, strict=True):
                    self.scope.declare(formal.name, Qubits(wire))
                self._run(gate.node.body)
            return tape.steps
        finally:
            tape.steps, tape.guard = outer

    def _check_duration(self, node: Any) -> None:
        if getattr(node, "duration", None) is not None:
            self.converted(node.duration, Type("duration"))

    def _check_distinct(self, user: str, wires: list[int]) -> None:
        self.budget.spend(steps=len(wires))
        if len(set(wires)) < len(wires):
            raise InvalidValueError(f"{user} is given the same qubit twice")


def _check_count(user: str, noun: str, wanted: int, given: int) -> None:
    if wanted != given:
        raise InvalidValueError(f"{user} takes {wanted} {noun}{'' if wanted == 1 else 's'}, not {given}")
