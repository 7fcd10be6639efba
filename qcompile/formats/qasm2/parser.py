"""Parse and check the top-level statements of an OpenQASM 2 file."""

from qcompile._support.errors import InvalidValueError, ParseError
from qcompile.formats.calls import broadcast_size, check_measured_bits
from qcompile.formats.includes import Includes
from qcompile.formats.limits import MAX_BITS, MAX_GATES, MAX_QUBITS, MAX_STEPS
from qcompile.formats.qasm2.formulas import evaluate, parse_formula
from qcompile.formats.qasm2.listing import Application, Condition, Listing, Measurement, Reset
from qcompile.formats.qasm2.scope import KEYWORDS, NEEDS_VERSION_3, GateScope, new_name
from qcompile.formats.qasm2.tokens import END, Tokens
from qcompile.formats.source import Source, quote
from qcompile.frontend.gates.table import Location

_REGISTER_LIMITS = {"qreg": (MAX_QUBITS, "qubits"), "creg": (MAX_BITS, "bits")}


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
        self.scope = GateScope(source)
        self.includes = Includes(source)
        self.registers: dict[str, dict[str, range]] = {"qreg": {}, "creg": {}}
        self.widths = {"qreg": 0, "creg": 0}
        # The size that the statements so far will have after expansion.
        self.gates = 0
        self.steps = 0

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
                    self.scope.parse_definition(tokens)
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
                    self.parse_operation(None)

    def parse_version(self) -> None:
        if not (self.tokens.accept("2.0") or self.tokens.accept("2")):
            versions = "2.0" if self.includes.depth else "2.0 or 3.0"
            raise self.tokens.unexpected(f"the version {versions}")
        self.tokens.expect(";")

    def parse_include(self) -> None:
        tokens = self.tokens
        tokens.take()
        offset = tokens.offset
        name = tokens.current[1:-1]
        if not (name and tokens.current[0] in "\"'"):
            raise tokens.unexpected("a file name in straight quotes")
        if name == "stdgates.inc":
            raise tokens.error(f"'stdgates.inc' {NEEDS_VERSION_3}")
        tokens.take()
        tokens.expect(";")
        if not self.scope.include(name):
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
        offset = tokens.offset
        start = self.widths[kind]
        stop = start + tokens.integer("a register size")
        limit, noun = _REGISTER_LIMITS[kind]
        if stop > limit:
            raise tokens.error(f"{quote(name)} makes {stop:,} {noun} in all; the limit is {limit:,}", offset)
        tokens.expect("]")
        tokens.expect(";")
        self.registers[kind][name] = range(start, stop)
        self.widths[kind] = stop
        self.listing.wire_count = self.widths["qreg"]

    def parse_condition(self) -> Condition:
        tokens = self.tokens
        tokens.take()
        tokens.expect("(")
        register = _as_range(self.parse_operand("creg"))
        if tokens.current in ("!", "<", ">"):
            raise tokens.error(f"a test other than '==' {NEEDS_VERSION_3}")
        tokens.expect("==")
        value = tokens.integer("the number that the register must hold")
        tokens.expect(")")
        return Condition(register, value)

    def parse_operation(self, condition: Condition | None) -> None:
        """Parse a gate's call, a measurement or a reset."""
        tokens = self.tokens
        offset = tokens.offset
        location = Location(tokens.source.name, tokens.lines.line_of(offset))
        try:
            if tokens.current in self.registers["creg"] and not self.scope.has_gate(tokens.current):
                raise tokens.error(f"an assignment to bits {NEEDS_VERSION_3}")
            if tokens.current not in KEYWORDS:
                self.parse_application(condition, location, offset)
            elif tokens.accept("measure"):
                self.parse_measurement(condition, location)
            elif tokens.accept("reset"):
                self.parse_reset(condition, location)
            else:
                raise tokens.error(f"'if' applies to a gate, 'measure' or 'reset', not to {tokens.current!r}")
        except ParseError:
            raise
        except InvalidValueError as error:  # `locating_errors` would slow down every line of a file.
            raise tokens.error(str(error), offset) from None

    def parse_application(self, condition: Condition | None, location: Location, offset: int) -> None:
        gate, angles, operands = self.scope.parse_call(self.tokens, self.parse_angle, self.parse_operand)
        repeats = broadcast_size(gate.name, operands)
        if len(operands) > 1:
            self.check_distinct(gate.name, operands)
        self.count(gate.name, repeats * gate.gates, repeats * (gate.steps + gate.wire_count), condition)
        source = self.tokens.source
        self.listing.statements.append(
            Application(gate, tuple(angles), tuple(operands), repeats, condition, location, source, offset)
        )

    def parse_measurement(self, condition: Condition | None, location: Location) -> None:
        wires = _as_range(self.parse_operand())
        self.tokens.expect("->")
        bits = _as_range(self.parse_operand("creg"))
        check_measured_bits(len(bits), len(wires))
        self.tokens.expect(";")
        for bit, wire in zip(bits, wires, strict=True):
            self.listing.measured.setdefault(bit, wire)
        self.count("measure", len(wires), len(wires), condition)
        self.listing.statements.append(Measurement(wires, bits, condition, location))

    def parse_reset(self, condition: Condition | None, location: Location) -> None:
        wires = _as_range(self.parse_operand())
        self.tokens.expect(";")
        self.count("reset", len(wires), len(wires), condition)
        self.listing.statements.append(Reset(wires, condition, location))

    def parse_operand(self, kind: str = "qreg") -> int | range:
        """Parse one wire or bit, or a whole register of them."""
        tokens = self.tokens
        register = self.registers[kind].get(tokens.current)
        if register is None:
            offset = tokens.offset
            name = tokens.name(f"the name of a {kind}")
            raise tokens.error(f"{quote(name)} is not declared as a {kind}", offset)
        name = tokens.take()
        if tokens.current != "[":
            return register
        index, offset = tokens.index()
        if index >= len(register):
            raise tokens.error(f"index {index} is outside {quote(name)}, of size {len(register)}", offset)
        return register[index]

    def parse_angle(self) -> float:
        offset = self.tokens.offset
        formula = parse_formula(self.tokens, {})
        try:
            return float(evaluate(formula))
        except InvalidValueError as error:
            raise self.tokens.error(str(error), offset) from None

    def count(self, name: str, gates: int, steps: int, condition: Condition | None) -> None:
        self.gates += gates
        self.steps += steps
        if condition:
            self.steps += gates * len(condition.register)
        if self.gates > MAX_GATES:
            limit = f"{MAX_GATES:,} gates"
        elif self.steps > MAX_STEPS:
            limit = f"{MAX_STEPS:,} operands and operators"
        else:
            return
        raise InvalidValueError(f"{quote(name)} expands the circuit past the limit of {limit}")

    def check_distinct(self, gate: str, operands: list[int | range]) -> None:
        """The wires are compared as bit masks, so that a whole register costs no more than one qubit."""
        used = 0
        for operand in operands:
            mask = 1 << operand if isinstance(operand, int) else (1 << operand.stop) - (1 << operand.start)
            if repeated := mask & used:
                qubit = self.name_of(repeated.bit_length() - 1)
                raise InvalidValueError(f"gate {quote(gate)} is given {qubit} twice")
            used |= mask

    def name_of(self, wire: int) -> str:
        registers = self.registers["qreg"].items()
        return next(f"{name}[{wire - wires.start}]" for name, wires in registers if wire in wires)


def _as_range(operand: int | range) -> range:
    return range(operand, operand + 1) if isinstance(operand, int) else operand
