"""Write each of a circuit's statements as OpenQASM 3."""

import math
from collections.abc import Callable, Sequence

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_BITS, MAX_DIAGONAL_QUBITS, MAX_GATES, MAX_MATRIX_QUBITS
from qcompile.formats.qasm3 import inversion
from qcompile.formats.qasm3.export.angles import Angles
from qcompile.formats.qasm3.export.definitions import Definitions, call
from qcompile.formats.qasm3.export.matrices import decompose
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.matrices import is_symbolic_array
from qcompile.frontend.gates.statements import Repetition, Statement, instructions
from qcompile.frontend.gates.table import CHANNELS, GATES, Instruction
from qcompile.ir.expression import Expression, Scalar, postorder, rewriter, scale
from qcompile.ir.operations import Constant, Controls

_MAX_NESTED_IFS = 16


def write(circuit: Circuit) -> str:
    recording = circuit._recording
    recording.check_complete("save")
    _check(circuit)
    writer = _Writer(circuit)
    writer.write(recording.statements, {}, 0, "")
    registers = [f"qubit[{circuit.num_wires}] q;"]
    if recording.bits:
        registers.append(f"bit[{len(recording.bits)}] c;")
    sections = (
        ["OPENQASM 3.0;", 'include "stdgates.inc";'],
        writer.definitions.lines,
        writer.angles.declarations + registers,
        writer.lines,
    )
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _refusal(what: str) -> InvalidValueError:
    return InvalidValueError(f"save: OpenQASM 3 cannot hold {what}; save the circuit as .json")


def _check(circuit: Circuit) -> None:
    for wire, dimension in enumerate(circuit.dims):
        if dimension != 2:
            raise _refusal(f"qudits, and wire {wire} has dimension {dimension}")
    if circuit._confusion is not None:
        raise _refusal("a readout error")
    for each, _ in instructions(circuit._recording.statements):
        if each.name == "postselect":
            raise _refusal(f"the postselection on wire {each.wires[0]}")
        if each.name in ("assign", "limit"):
            raise _refusal(
                "a loop that an outcome ends, or a bit that is computed, as this circuit records it"
            )
    if any(bit._is_hidden for bit in circuit._recording.bits):
        raise _refusal("a bit that the circuit uses and does not give out")
    measured = {
        each.data for each, _ in instructions(circuit._recording.statements) if each.name == "measure"
    }
    if unused := [bit for bit in range(len(circuit._recording.bits)) if bit not in measured]:
        raise _refusal(f"bit {unused[0]}, which is never measured and would be left out when it is read")
    for name, declared in circuit._recording.parameters.items():
        if declared.dtype is not float:
            raise _refusal(f"the {declared.dtype.__name__} parameter {name!r}")
    sizes = {name: math.prod(shape) for name, shape in circuit.parameters.items()}
    if empty := [name for name, size in sizes.items() if not size]:
        raise _refusal(f"the empty parameter {empty[0]!r}")
    if sum(sizes.values()) > MAX_BITS:
        raise _refusal(f"parameters of more than {MAX_BITS:,} entries")
    if _written_size(circuit._recording.statements, 0) > MAX_GATES:
        raise _refusal(f"more than {MAX_GATES:,} gates, which this circuit has with its scans written out")


def _written_size(statements: Sequence[Statement], depth: int) -> int:
    size = 0
    for statement in statements:
        if isinstance(statement, Repetition):
            copies = statement.times if _varies(statement, depth) else 1
            size += copies * _written_size(statement.body, depth + 1)
        else:
            size += 1
    return size


def _varies(loop: Repetition, depth: int) -> bool:
    """Whether the iterations of a loop at this depth differ, as those of a scan do."""
    angles = (angle for instruction, _ in instructions(loop.body) for angle in instruction.angles)
    return any(node.operator == "counter" and node.payload == depth for node in postorder(angles))


class _Writer:
    def __init__(self, circuit: Circuit) -> None:
        self.lines: list[str] = []
        self.angles = Angles(circuit.parameters)
        self.definitions = Definitions()
        self._matrices: dict[Constant, str] = {}

    def write(
        self, statements: Sequence[Statement], counters: dict[int, float], depth: int, indent: str
    ) -> None:
        """`counters` has the iteration of each loop that is being written out."""
        substitute = rewriter(lambda node: _counter_value(node, counters))
        start = 0
        while start < len(statements):
            statement = statements[start]
            if isinstance(statement, Repetition):
                self._loop(statement, counters, depth, indent)
                start += 1
            else:
                run = _under_one_test(statements, start)
                lines = [text for each in run for text in self._lines(each, substitute)]
                self._conditional(statement.condition, lines, indent)
                start += len(run)

    def _loop(self, loop: Repetition, counters: dict[int, float], depth: int, indent: str) -> None:
        if _varies(loop, depth):  # Inputs are scalars, which a loop cannot step through.
            for iteration in range(loop.times):
                self.write(loop.body, counters | {depth: float(iteration)}, depth + 1, indent)
        else:
            self.lines.append(f"{indent}for int i{depth} in [0:{loop.times - 1}] {{")
            self.write(loop.body, counters, depth + 1, indent + "  ")
            self.lines.append(f"{indent}}}")

    def _conditional(self, condition: Controls, lines: list[str], indent: str) -> None:
        tests = [f"c[{bit}]" if level else f"!c[{bit}]" for bit, level in condition]
        if len(tests) > _MAX_NESTED_IFS:  # Qiskit reads nested tests, but no `&&`
            tests = [" && ".join(tests)]
        margins = [indent + "  " * level for level in range(len(tests) + 1)]
        self.lines += [f"{margin}if ({test}) {{" for margin, test in zip(margins, tests, strict=False)]
        self.lines += [f"{margins[-1]}{line};" for line in lines]
        self.lines += [f"{margin}}}" for margin in reversed(margins[:-1])]

    def _lines(self, instruction: Instruction, substitute: Callable[[Scalar], Scalar]) -> list[str]:
        name, wires = instruction.name, instruction.wires
        if name in CHANNELS:
            raise _refusal(f"noise, such as {name} on wire {wires[0]}")
        if name == "snapshot":
            raise InvalidValueError("save: a file cannot hold a snapshot; save the circuit without it")
        if name == "prepare":
            raise _refusal(f"the prepared state on wires {list(wires)}")
        if is_symbolic_array(instruction):
            raise _refusal(f"the symbolic {name} on wires {list(wires)}")
        if name == "reset":
            return [f"reset q[{wires[0]}]"]
        if name != "measure":
            return [self._gate(instruction, substitute)]
        measurement = f"c[{instruction.data}] = measure q[{wires[0]}]"
        if not instruction.invert:
            return [measurement]
        flip = self._gate(Instruction(inversion.GATE, (), wires), substitute)
        return [flip, measurement, flip]

    def _gate(self, instruction: Instruction, substitute: Callable[[Scalar], Scalar]) -> str:
        # `data` is a matrix, a Pauli word, a qudit gate's power or a rotation's levels; see `Instruction`.
        name, angles, wires, controls, data, *_ = instruction
        if isinstance(data, Constant):
            name = self._matrix(name, data, len(wires))
        elif data == "" and controls:  # A defined gate needs a qubit, so the last control becomes its qubit.
            wire, level = controls[-1]
            controls = controls[:-1]
            name, wires = f"identity_rotation_if_{level}", (wire,)
        elif data == "":
            name, angles = "gphase", (scale(-0.5, angles[0]),)
        elif isinstance(data, str):
            name = f"r{data.lower()}"
            if name in GATES:
                name = f"pauli_{name}"
        elif isinstance(data, int) and data % 2 == 0:  # On qubits, each qudit gate is its own inverse.
            name = "shift_twice"
        elif data == (1, 0) and name != "rx":  # Exchanging the levels negates Y and Z.
            angles = (scale(-1.0, angles[0]),)
        self.definitions.require(name, len(angles), len(wires))
        return call(
            name,
            [self.angles.text(substitute(angle)) for angle in angles],
            [f"q[{wire}]" for wire in wires],
            [(f"q[{wire}]", level) for wire, level in controls],
        )

    def _matrix(self, kind: str, constant: Constant, wire_count: int) -> str:
        if constant not in self._matrices:
            limit = MAX_DIAGONAL_QUBITS if kind == "diagonal" else MAX_MATRIX_QUBITS
            if wire_count > limit:
                raise _refusal(f"a {kind} on {wire_count} wires, as only those on up to {limit} become gates")
            name = self._matrices[constant] = f"{kind}{len(self._matrices)}"
            body = decompose(constant.array, [f"q{k}" for k in range(wire_count)])
            self.definitions.add(name, 0, wire_count, body)
        return self._matrices[constant]


def _counter_value(node: Expression, counters: dict[int, float]) -> Scalar:
    return counters[node.payload] if node.operator == "counter" else node


def _under_one_test(statements: Sequence[Statement], start: int) -> list[Instruction]:
    """The instructions from `start` with the same condition, until one measures into a bit of it."""
    run: list[Instruction] = []
    for position in range(start, len(statements)):
        statement = statements[position]
        if isinstance(statement, Repetition) or (run and statement.condition != run[0].condition):
            break
        run.append(statement)
        if statement.name == "measure" and any(bit == statement.data for bit, _ in statement.condition):
            break
    return run
