"""Parse and check the top-level statements of an OpenQASM 2 file."""

from qcompile._support.errors import InvalidValueError
from qcompile.formats.includes import Includes
from qcompile.formats.limits import MAX_BITS, MAX_GATES, MAX_QUBITS, MAX_STEPS
from qcompile.formats.qasm2.formulas import evaluate, parse_formula
from qcompile.formats.qasm2.listing import Application, Condition, Listing, Measurement
from qcompile.formats.qasm2.scope import KEYWORDS, NEEDS_VERSION_3, GateScope, new_name
from qcompile.formats.qasm2.tokens import END, Tokens
from qcompile.formats.source import Source, quote

_WIDTHS = {"qreg": (MAX_QUBITS, "qubits"), "creg": (MAX_BITS, "bits")}


def parse(source: Source) -> Listing:
    parser = _Parser(source)
    parser.parse_file()
    if not parser.listing.wire_count:
        raise parser.tokens.error("no qubits are declared; a circuit needs a register such as 'qreg q[2];'")
    return parser.listing


class _Parser:
    def __init__(self, source: Source) -> None:
        self.tokens = Tokens(source)
        self.listing = Listing()
        self.scope = GateScope()
        self.includes = Includes(source)
        self.registers: dict[str, dict[str, range]] = {"qreg": {}, "creg": {}}
        self.widths = {"qreg": 0, "creg": 0}
        self.gates = self.steps = 0

    def parse_file(self) -> None:
        tokens = self.tokens
        if tokens.accept("OPENQASM"):
            self.parse_version()
        while tokens.current != END:
            match tokens.current:
                case "include":
                    self.parse_include()
                case "qreg" | "creg":
                    self.parse_register()
                case "gate" | "opaque":
                    self.scope.define(tokens)
                case "barrier":
                    tokens.take()
                    tokens.separated(self.parse_operand, ";")
                case ";":
                    tokens.take()
                case "if":
                    self.parse_operation(self.parse_condition())
                case "OPENQASM":
                    raise tokens.error("the version line must be the first statement of a file")
                case _:
                    self.parse_operation(())

    def parse_operation(self, condition: Condition) -> None:
        if self.tokens.current in ("measure", "reset"):
            self.parse_measurement(condition)
        elif self.tokens.current in KEYWORDS:
            raise self.tokens.error(
                f"'if' applies to a gate, 'measure' or 'reset', not to {self.tokens.current!r}"
            )
        else:
            self.parse_application(condition)

    def parse_condition(self) -> Condition:
        tokens = self.tokens
        tokens.take()
        tokens.expect("(")
        register = _span(self.parse_operand("creg"))
        tokens.expect("==")
        number = tokens.integer("the number that the register must hold")
        tokens.expect(")")
        return register, number

    def parse_version(self) -> None:
        if not (self.tokens.accept("2.0") or self.tokens.accept("2")):
            raise self.tokens.unexpected(
                "the version 2.0" if self.includes.depth else "the version 2.0 or 3.0"
            )
        self.tokens.expect(";")

    def parse_include(self) -> None:
        tokens = self.tokens
        tokens.take()
        offset, name = tokens.offset, tokens.current[1:-1]
        if not (name and tokens.current[0] in "\"'"):
            raise tokens.unexpected("a file name in straight quotes")
        if name == "stdgates.inc":
            raise tokens.error(f"'stdgates.inc' {NEEDS_VERSION_3}")
        tokens.take()
        tokens.expect(";")
        if name != "qelib1.inc":
            with self.includes.enter(name, tokens.source, offset) as source:
                self.tokens = Tokens(source)
                self.parse_file()
            self.tokens = tokens

    def parse_register(self) -> None:
        tokens = self.tokens
        kind = tokens.take()
        if any(tokens.current in registers for registers in self.registers.values()):
            raise tokens.error(f"register {quote(tokens.current)} is already declared")
        name = new_name(tokens, "a register name")
        tokens.expect("[")
        offset, start = tokens.offset, self.widths[kind]
        stop = start + tokens.integer("a register size")
        limit, noun = _WIDTHS[kind]
        if stop > limit:
            raise tokens.error(f"{quote(name)} makes {stop:,} {noun} in all; the limit is {limit:,}", offset)
        tokens.expect("]")
        tokens.expect(";")
        self.registers[kind][name], self.widths[kind] = range(start, stop), stop
        self.listing.wire_count = self.widths["qreg"]

    def parse_operand(self, kind: str = "qreg") -> int | range:
        """One wire or bit, or a whole register of them."""
        tokens = self.tokens
        register = self.registers[kind].get(tokens.current)
        if register is None:
            offset, name = tokens.offset, tokens.name(f"the name of a {kind}")
            raise tokens.error(f"{quote(name)} is not declared as a {kind}", offset)
        name = tokens.take()
        if not tokens.accept("["):
            return register
        offset, index = tokens.offset, tokens.integer("an index")
        if index >= len(register):
            raise tokens.error(f"index {index} is outside {quote(name)}, of size {len(register)}", offset)
        tokens.expect("]")
        return register[index]

    def parse_angle(self) -> float:
        offset, formula = self.tokens.offset, parse_formula(self.tokens, {})
        try:
            return float(evaluate(formula))
        except InvalidValueError as error:
            raise self.tokens.error(str(error), offset) from None

    def parse_application(self, condition: Condition) -> None:
        tokens, offset = self.tokens, self.tokens.offset
        gate, angles, operands = self.scope.parse_call(tokens, self.parse_angle, self.parse_operand)
        sizes = {len(operand) for operand in operands if isinstance(operand, range)}
        if len(sizes) > 1:
            reason = f"gate {quote(gate.name)} is given registers of different sizes: {sorted(sizes)}"
            raise tokens.error(reason, offset)
        repeats = sizes.pop() if sizes else 1
        self.check_distinct(operands, gate.name, offset)
        self.count(
            gate.name, repeats * gate.gates, repeats * (gate.steps + gate.wire_count), condition, offset
        )
        self.listing.statements.append(
            Application(gate, angles, operands, repeats, tokens.source, offset, condition)
        )

    def count(self, name: str, gates: int, steps: int, condition: Condition, offset: int) -> None:
        self.gates += gates
        self.steps += steps + (gates * len(condition[0]) if condition else 0)
        if self.gates > MAX_GATES or self.steps > MAX_STEPS:
            limit = (
                f"{MAX_GATES:,} gates" if self.gates > MAX_GATES else f"{MAX_STEPS:,} operands and operators"
            )
            raise self.tokens.error(f"{quote(name)} expands the circuit past the limit of {limit}", offset)

    def parse_measurement(self, condition: Condition) -> None:
        """Or a reset."""
        tokens, offset = self.tokens, self.tokens.offset
        name, wires, bits = tokens.take(), _span(self.parse_operand()), None
        if name == "measure":
            tokens.expect("->")
            bits = _span(self.parse_operand("creg"))
            if len(wires) != len(bits):
                reason = f"'measure' needs as many bits as qubits, not {len(bits)} for {len(wires)}"
                raise tokens.error(reason, offset)
            for bit, wire in zip(bits, wires, strict=True):
                self.listing.measured.setdefault(bit, wire)
        tokens.expect(";")
        self.count(name, len(wires), len(wires), condition, offset)
        self.listing.statements.append(Measurement(wires, bits, condition))

    def check_distinct(self, operands: list[int | range], user: str, offset: int) -> None:
        used = 0
        for operand in operands:
            mask = 1 << operand if isinstance(operand, int) else (1 << operand.stop) - (1 << operand.start)
            if clash := mask & used:
                qubit = self.describe("qreg", clash.bit_length() - 1)
                raise self.tokens.error(f"gate {quote(user)} is given {qubit} twice", offset)
            used |= mask

    def describe(self, kind: str, number: int) -> str:
        registers = self.registers[kind].items()
        return next(f"{name}[{number - span.start}]" for name, span in registers if number in span)


def _span(operand: int | range) -> range:
    return range(operand, operand + 1) if isinstance(operand, int) else operand
