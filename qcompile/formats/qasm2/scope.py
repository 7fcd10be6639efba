"""Gate names: the `gate` and `opaque` statements that add them, and the calls that use them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from qcompile._support.errors import InvalidValueError
from qcompile.formats.calls import Namespace, check_count
from qcompile.formats.limits import MAX_GATES, MAX_NESTING, MAX_STEPS
from qcompile.formats.qasm2.formulas import FUNCTIONS, parse_formula
from qcompile.formats.qasm2.listing import Call, Definition
from qcompile.formats.qasm2.tokens import Tokens
from qcompile.formats.qasm2.version import VERSION_3_WORDS
from qcompile.formats.source import Source, locating_errors, quote
from qcompile.formats.standard_gates import STANDARD_GATES
from qcompile.formats.vendor_gates import undeclared

Angle = TypeVar("Angle")
Operand = TypeVar("Operand")

KEYWORDS = {"OPENQASM", "include", "qreg", "creg", "gate", "opaque", "measure", "reset", "barrier", "if"}
NEEDS_VERSION_3 = "belongs to OpenQASM 3, but this file is OpenQASM 2; start it with 'OPENQASM 3;'"
_RESERVED = KEYWORDS | {"pi", "U", "CX", *FUNCTIONS}


class GateScope(Namespace[Definition]):
    def __init__(self, source: Source) -> None:
        super().__init__(STANDARD_GATES | undeclared(source.text, 2))
        self._list_built_in()

    def include(self, name: str) -> bool:
        is_built_in = super().include(name)
        self._list_built_in()
        return is_built_in

    def _list_built_in(self) -> None:
        self._built_in_definitions = {
            name: Definition(name, gate.angle_count, gate.wire_count, built_in=gate)
            for name, gate in self.built_in.items()
        }
        # The keywords are included so that `Measure` gets the same hint about its case as `H`.
        self._words = KEYWORDS | self.built_in.keys()

    def has_gate(self, name: str) -> bool:
        return name in self.defined or name in self.built_in

    def _opaque(self, name: str, angle_count: int, wire_count: int) -> Definition:
        """An opaque gate has no matrix, so it may declare a built-in gate, as Qiskit's `delay` does."""
        built_in = self._built_in_definitions.get(name)
        if built_in and (built_in.angle_count, built_in.wire_count) == (angle_count, wire_count):
            return built_in
        return Definition(name, angle_count, wire_count)

    def parse_definition(self, tokens: Tokens) -> None:
        """Parse a `gate` or an `opaque` statement."""
        is_opaque = tokens.take() == "opaque"
        offset = tokens.offset
        with locating_errors(partial(tokens.error, offset=offset)):
            name = new_name(tokens, "a gate name")
            self.check_unused(name)
            parameters = _parse_names(tokens, "a parameter name", ")") if tokens.accept("(") else {}
            wires = _parse_names(tokens, "a qubit name", ";" if is_opaque else "{")
            if not wires:
                raise InvalidValueError(f"gate {quote(name)} must act on at least one qubit")
            if is_opaque:
                self.defined[name] = self._opaque(name, len(parameters), len(wires))
            else:
                body = self._parse_body(tokens, name, parameters, wires)
                self.defined[name] = _with_body(name, len(parameters), len(wires), body)

    def parse_call(
        self, tokens: Tokens, parse_angle: Callable[[], Angle], parse_operand: Callable[[], Operand]
    ) -> tuple[Definition, list[Angle], list[Operand]]:
        """An error about the call as a whole is raised without a place, which the caller adds."""
        name = tokens.name("'}' or a gate" if self.being_defined else "a statement")
        if name in KEYWORDS and self.being_defined:
            raise InvalidValueError(
                f"{name!r} cannot appear inside the definition of gate {quote(self.being_defined)}"
            )
        if name in VERSION_3_WORDS and name not in self.defined and name != self.being_defined:
            raise InvalidValueError(f"{name!r} {NEEDS_VERSION_3}")
        gate = self.find(name, self._words, "gate") or self._built_in_definitions[name]
        angles = tokens.separated(parse_angle, ")") if tokens.accept("(") else []
        operands = tokens.separated(parse_operand, ";")
        if len(angles) != gate.angle_count or len(operands) != gate.wire_count:
            callee = f"gate {quote(name)}"
            check_count(callee, "angle", gate.angle_count, len(angles))
            check_count(callee, "qubit", gate.wire_count, len(operands))
        return gate, angles, operands

    def _parse_body(
        self, tokens: Tokens, name: str, parameters: Mapping[str, int], wires: Mapping[str, int]
    ) -> list[Call]:
        def parse_wire() -> int:
            if tokens.current not in wires:
                raise tokens.unexpected(f"one of the qubits of gate {quote(name)}")
            return wires[tokens.take()]

        parse_angle = partial(parse_formula, tokens, parameters)
        self.being_defined = name
        body = []
        while not tokens.accept("}"):
            if tokens.accept("barrier"):
                tokens.separated(parse_wire, ";")
            elif not tokens.accept(";"):
                with locating_errors(partial(tokens.error, offset=tokens.offset)):
                    call = Call(*self.parse_call(tokens, parse_angle, parse_wire))
                    if len(set(call.wires)) < len(call.wires):
                        raise InvalidValueError(f"gate {quote(call.gate.name)} is given the same qubit twice")
                body.append(call)
        self.being_defined = None
        return body


def _with_body(name: str, angle_count: int, wire_count: int, body: list[Call]) -> Definition:
    gates = 1 + sum(call.gate.gates for call in body)
    steps = sum(call.gate.steps + len(call.wires) + sum(map(len, call.angles)) for call in body)
    depth = 1 + max((call.gate.depth for call in body), default=0)
    if depth > MAX_NESTING:
        raise InvalidValueError(f"gate {quote(name)} is nested deeper than the limit of {MAX_NESTING}")
    # An oversized gate is refused only where it is applied, so its counts need only stay above the limits.
    gates = min(gates, MAX_GATES + 1)
    steps = min(steps, MAX_STEPS + 1)
    return Definition(name, angle_count, wire_count, body=body, gates=gates, steps=steps, depth=depth)


def new_name(tokens: Tokens, role: str) -> str:
    if tokens.current in _RESERVED:
        raise tokens.error(f"{tokens.current!r} is a reserved word and cannot be {role}")
    return tokens.name(role)


def _parse_names(tokens: Tokens, role: str, closer: str) -> dict[str, int]:
    """Parse the parameters or the qubits of a definition, and give the position of each name."""
    positions: dict[str, int] = {}

    def parse_name() -> None:
        if tokens.current in positions:
            raise tokens.error(f"{quote(tokens.current)} is listed twice")
        positions[new_name(tokens, role)] = len(positions)

    tokens.separated(parse_name, closer)
    return positions
