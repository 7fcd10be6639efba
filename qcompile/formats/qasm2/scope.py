"""Gate names: the `gate` and `opaque` statements that add them, and the calls that use them."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from qcompile.formats.limits import MAX_GATES, MAX_NESTING, MAX_STEPS
from qcompile.formats.qasm2.formulas import FUNCTIONS, parse_formula
from qcompile.formats.qasm2.listing import Call, Definition
from qcompile.formats.qasm2.tokens import Tokens
from qcompile.formats.source import quote
from qcompile.formats.standard_gates import STANDARD_GATES

Angle = TypeVar("Angle")
Operand = TypeVar("Operand")

BUILT_IN = {name: Definition(*gate) for name, gate in STANDARD_GATES.items()}
KEYWORDS = {"OPENQASM", "include", "qreg", "creg", "gate", "opaque", "measure", "reset", "barrier", "if"}
_RESERVED = KEYWORDS | {"pi", "U", "CX", *FUNCTIONS}

# A statement that starts with one of these gives away OpenQASM 3, whose version line is optional.
VERSION_3_WORDS = frozenset(
    "angle array bit bool box cal complex const ctrl def defcal defcalgrammar duration extern float for "  # noqa: SIM905
    "gphase input int inv let negctrl output pow qubit stretch uint while".split()
)
NEEDS_VERSION_3 = "belongs to OpenQASM 3, but this file is OpenQASM 2; start it with 'OPENQASM 3;'"


class GateScope:
    """A file's own definition hides the built-in gate of that name, so its matrix is always the one used."""

    def __init__(self) -> None:
        self._defined: dict[str, Definition] = {}
        self._used_built_in: set[str] = set()
        self._open: str | None = None

    def define(self, tokens: Tokens) -> None:
        """Parse a `gate` or an `opaque` statement."""
        opaque = tokens.take() == "opaque"
        offset, name = tokens.offset, new_name(tokens, "a gate name")
        if name in self._defined:
            raise tokens.error(f"gate {quote(name)} is already defined", offset)
        if name in self._used_built_in:
            reason = f"gate {name!r} is defined after the built-in {name!r} was used; define it first"
            raise tokens.error(reason, offset)
        parameters = _positions(tokens, "a parameter name", ")") if tokens.accept("(") else {}
        wires = _positions(tokens, "a qubit name", ";" if opaque else "{")
        if not wires:
            raise tokens.error(f"gate {quote(name)} must act on at least one qubit", offset)
        counts = len(parameters), len(wires)
        if opaque:
            # Having no matrix of its own, it may declare a built-in gate, as Qiskit does for `delay`.
            known = BUILT_IN.get(name)
            matches = known is not None and (known.angle_count, known.wire_count) == counts
            self._defined[name] = BUILT_IN[name] if matches else Definition(name, *counts, None)
            return
        self._open = name
        body = self._parse_body(tokens, parameters, wires)
        self._open = None
        gates = 1 + sum(call.gate.gates for call in body)
        steps = sum(call.gate.steps + len(call.wires) + sum(map(len, call.angles)) for call in body)
        depth = 1 + max((call.gate.depth for call in body), default=0)
        if depth > MAX_NESTING:
            raise tokens.error(f"gate {quote(name)} is nested deeper than the limit of {MAX_NESTING}", offset)
        # An oversized gate is refused where it is applied; until then its counts need not be exact.
        self._defined[name] = Definition(
            name, *counts, body, min(gates, MAX_GATES + 1), min(steps, MAX_STEPS + 1), depth
        )

    def parse_call(
        self, tokens: Tokens, angle: Callable[[], Angle], operand: Callable[[], Operand]
    ) -> tuple[Definition, list[Angle], list[Operand]]:
        offset = tokens.offset
        gate = self._find(tokens)
        angles = tokens.separated(angle, ")") if tokens.accept("(") else []
        operands = tokens.separated(operand, ";")
        if len(angles) != gate.angle_count:
            reason = f"gate {quote(gate.name)} takes {_count(gate.angle_count, 'angle')}, not {len(angles)}"
            raise tokens.error(reason, offset)
        if len(operands) != gate.wire_count:
            reason = f"gate {quote(gate.name)} takes {_count(gate.wire_count, 'qubit')}, not {len(operands)}"
            raise tokens.error(reason, offset)
        return gate, angles, operands

    def _find(self, tokens: Tokens) -> Definition:
        offset, name = tokens.offset, tokens.name("'}' or a gate" if self._open else "a statement")
        if name in self._defined:
            return self._defined[name]
        if name == self._open:
            raise tokens.error(f"gate {quote(name)} calls itself; a definition cannot be recursive", offset)
        if name in BUILT_IN:
            self._used_built_in.add(name)
            return BUILT_IN[name]
        if name in KEYWORDS:
            reason = f"{name!r} cannot appear inside the definition of gate {quote(self._open or '')}"
        elif name in VERSION_3_WORDS:
            reason = f"{name!r} {NEEDS_VERSION_3}"
        elif name.lower() in BUILT_IN.keys() | KEYWORDS:
            reason = f"unknown gate {name!r}; names are case-sensitive, so did you mean {name.lower()!r}?"
        else:
            reason = f"unknown gate {quote(name)}: it is neither built in nor defined above"
        raise tokens.error(reason, offset)

    def _parse_body(
        self, tokens: Tokens, parameters: Mapping[str, int], wires: Mapping[str, int]
    ) -> list[Call]:
        def wire() -> int:
            if tokens.current not in wires:
                raise tokens.unexpected(f"one of the qubits of gate {quote(self._open or '')}")
            return wires[tokens.take()]

        body = []
        while not tokens.accept("}"):
            if tokens.accept("barrier"):
                tokens.separated(wire, ";")
            elif not tokens.accept(";"):
                offset = tokens.offset
                call = Call(*self.parse_call(tokens, lambda: parse_formula(tokens, parameters), wire))
                if len(set(call.wires)) < len(call.wires):
                    raise tokens.error(f"gate {quote(call.gate.name)} is given the same qubit twice", offset)
                body.append(call)
        return body


def new_name(tokens: Tokens, role: str) -> str:
    if tokens.current in _RESERVED:
        raise tokens.error(f"{tokens.current!r} is a reserved word and cannot be {role}")
    return tokens.name(role)


def _positions(tokens: Tokens, role: str, closer: str) -> dict[str, int]:
    positions: dict[str, int] = {}

    def declare() -> None:
        if tokens.current in positions:
            raise tokens.error(f"{quote(tokens.current)} is listed twice")
        positions[new_name(tokens, role)] = len(positions)

    tokens.separated(declare, closer)
    return positions


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
