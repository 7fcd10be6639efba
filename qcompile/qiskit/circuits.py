"""Write the instructions of a QuantumCircuit into a Circuit."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from qiskit.circuit import (
    AnnotatedOperation,
    Barrier,
    BoxOp,
    ControlFlowOp,
    ControlledGate,
    ControlModifier,
    Delay,
    ForLoopOp,
    Gate,
    IfElseOp,
    Instruction,
    InverseModifier,
    Measure,
    Parameter,
    QuantumCircuit,
    Reset,
    SwitchCaseOp,
    library,
)
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford
from qiskit.synthesis import synth_permutation_basic

from qcompile._support.errors import InvalidTypeError, InvalidValueError, MemoryLimitError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import inverted
from qcompile.frontend.gates.table import GATES
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.qiskit.conditions import Levels, cases
from qcompile.qiskit.definitions import acts_as_its_base_gate, definition_of, matrix_of, operation_of
from qcompile.qiskit.evolution import evolve, evolve_by_matrix
from qcompile.qiskit.parameters import Scope, angle
from qcompile.templates.embeddings import amplitude_embedding

# By class, because anyone can give a gate of their own the name "h".
_NATIVE = {
    gate.base_class: name for name, gate in library.get_standard_gate_name_mapping().items() if name in GATES
} | {library.GlobalPhaseGate: "gphase", library.U1Gate: "p", library.U3Gate: "u"}


class _Place(NamedTuple):
    """Where an operation, or the circuit that defines it, is applied."""

    wires: Sequence[int]
    bits: Sequence[int] = ()
    """Numbers of the outermost circuit's classical bits."""
    controls: Levels | None = None
    """None, unless a control, an inverse or a power requires the operation to be unitary."""

    def controlled(self, count: int, state: int) -> "_Place":
        """The place of the base of an operation whose first wires are controls."""
        levels = {wire: state >> place & 1 for place, wire in enumerate(self.wires[:count])}
        return self._replace(wires=self.wires[count:], controls=(self.controls or {}) | levels)


class Measured(NamedTuple):
    clbits: list[int]
    """The number of the clbit behind each of the converted circuit's bits."""
    final_wires: set[int]
    """The wires that end with a measurement, barriers aside, whose clbit is not used again."""


def translate_circuit(source: QuantumCircuit, circuit: Circuit, scope: Scope) -> Measured:
    """Add the instructions to an empty circuit."""
    place = _Place(range(source.num_qubits), range(source.num_clbits))
    measured = dict(sorted(_measurements(source, place)))
    translation = _Translation(circuit, scope, measured)
    translation.block(source, place, is_outermost=True)
    return Measured(list(measured), set(translation.final))


def _placed(block: QuantumCircuit, place: _Place) -> Iterator[tuple[Any, _Place]]:
    wires = dict(zip(block.qubits, place.wires, strict=True))
    bits = dict(zip(block.clbits, place.bits, strict=False))
    for item in block.data:
        yield item, _Place([wires[x] for x in item.qubits], [bits[x] for x in item.clbits], place.controls)


def _measurements(block: QuantumCircuit, place: _Place) -> Iterator[tuple[int, int]]:
    """The bit and the wire of each measurement."""
    for item, inner in _placed(block, place) if place.bits else ():
        if not inner.bits:
            continue
        operation = item.operation
        if isinstance(operation, Measure):
            yield inner.bits[0], inner.wires[0]
        elif isinstance(operation, ControlFlowOp):
            for body in operation.blocks:
                yield from _measurements(body, inner)
        elif getattr(operation, "definition", None) is not None:
            yield from _measurements(operation.definition, inner)


class _Translation:
    def __init__(self, circuit: Circuit, scope: Scope, measured: dict[int, int]) -> None:
        self._circuit, self._scope = circuit, dict(scope)
        self._bits = {bit: circuit._recording.new_bit(wire, 2) for bit, wire in measured.items()}
        self.final: dict[int, int] = {}
        """The clbit of each wire's latest measurement, until an operation uses the wire or the clbit."""
        self._writes = Counter[int]()
        self._assumed: dict[int, tuple[int, int]] = {}
        """For each bit of the open conditions, its value and how often it had been written when tested."""
        self._scans = 0

    def block(self, block: QuantumCircuit, place: _Place, *, is_outermost: bool = False) -> None:
        phase = angle(block.global_phase, self._scope)
        if isinstance(phase, Symbolic) or phase:
            self._circuit.gphase(phase, controls=place.controls)
        for position, (item, inner) in enumerate(_placed(block, place)):
            operation = operation_of(item)
            if isinstance(operation, Barrier):
                continue
            self._mark_used(inner)
            if isinstance(operation, Delay):
                continue
            try:
                self._check_conditions()
                if isinstance(operation, ControlFlowOp):
                    self._control_flow(operation, inner, dict(zip(block.clbits, place.bits, strict=True)))
                else:
                    self._operation(operation, inner)
            except (InvalidValueError, InvalidTypeError, MemoryLimitError, QiskitError) as error:
                kind = InvalidValueError if isinstance(error, QiskitError) else type(error)
                where = f"from_qiskit: instruction {position}, {item.name!r} on qubits {inner.wires}"
                raise kind(f"{where if is_outermost else f'in {item.name!r}'}: {error}") from None

    def _mark_used(self, place: _Place) -> None:
        for wire in place.wires:
            self.final.pop(wire, None)
        if place.bits:
            self.final = {wire: bit for wire, bit in self.final.items() if bit not in place.bits}

    def _operation(self, operation: Any, place: _Place) -> None:
        circuit, wires, controls = self._circuit, place.wires, place.controls
        kind = operation.base_class if isinstance(operation, Instruction) else None
        if kind in _NATIVE and not _has_open_controls(operation):
            angles = [angle(value, self._scope) for value in operation.params]
            getattr(circuit, _NATIVE[kind])(*angles, *wires, controls=controls)
        elif isinstance(operation, ControlledGate) and acts_as_its_base_gate(operation):
            self._controlled(operation, place)
        elif isinstance(operation, AnnotatedOperation):
            self._modified(operation.base_op, operation.modifiers, place.controlled(0, 0))
        elif kind is library.UnitaryGate:
            circuit.unitary(operation.params[0], *reversed(wires), controls=controls)
        elif kind is library.DiagonalGate:
            circuit.diagonal(operation.params, *reversed(wires), controls=controls)
        elif kind is library.XXMinusYYGate:
            theta, beta = (angle(value, self._scope) for value in operation.params)
            circuit.x(wires[0]).xx_plus_yy(theta, beta, *wires, controls=controls).x(wires[0])
        elif _is_evolution(operation):
            evolve(circuit, operation.operator, angle(operation.time, self._scope), wires, controls or {})
        elif kind is library.HamiltonianGate:
            matrix, time = operation.params
            evolve_by_matrix(circuit, matrix, angle(time, self._scope), wires[::-1], controls or {})
        elif kind is library.PermutationGate:
            self.block(synth_permutation_basic(operation.pattern), place)
        elif isinstance(operation, Clifford):
            self.block(operation.to_circuit(), place)
        elif isinstance(operation, Measure | Reset | library.Initialize) or _is_kraus(operation):
            self._irreversible(operation, place)
        elif (definition := definition_of(operation)) is not None:
            self.block(definition, place)
        else:
            circuit.unitary(matrix_of(operation), *reversed(wires), controls=controls)

    def _controlled(self, gate: ControlledGate, place: _Place) -> None:
        base = gate.base_gate
        place = place.controlled(gate.num_ctrl_qubits, gate.ctrl_state)
        if isinstance(gate, library.MCMTGate):
            for wire in place.wires:
                self._operation(base, place._replace(wires=[wire]))
        elif isinstance(base, library.UGate) and len(gate.params) == 4:  # cu has a phase that u has not
            *angles, phase = gate.params
            self._operation(library.UGate(*angles), place)
            self._circuit.gphase(angle(phase, self._scope), controls=place.controls)
        else:
            self._operation(base, place)

    def _modified(self, base: Any, modifiers: Sequence[Any], place: _Place) -> None:
        """The last modifier is the outermost."""
        if not modifiers:
            return self._operation(base, place)
        *inner, last = modifiers
        if isinstance(last, ControlModifier):
            return self._modified(base, inner, place.controlled(last.num_ctrl_qubits, last.ctrl_state))
        # DiagonalGate.inverse leaves the class where an instance belongs.
        power = -1 if last is InverseModifier or isinstance(last, InverseModifier) else last.power
        power = angle(power, self._scope)
        if isinstance(power, Symbolic):
            raise InvalidValueError("the exponent of a power must be a number")
        if not power.is_integer():
            matrix = matrix_of(AnnotatedOperation(base, list(modifiers)))
            self._circuit.unitary(matrix, *reversed(place.wires), controls=place.controls)
            return None
        steps = self._circuit._recording.statements
        start = len(steps)
        self._repeat(abs(int(power)), partial(self._modified, base, inner, place))
        if power < 0:
            steps[start:] = inverted(steps[start:])

    def _repeat(self, count: int, body: Callable[[], None]) -> None:
        if count < 2 or self._scans:  # inverting a loop would take an outer scan's counter for its own
            for _ in range(count):
                body()
        else:
            with self._circuit.repeat(count):
                body()

    def _irreversible(self, operation: Instruction, place: _Place) -> None:
        circuit, wires, bits = self._circuit, place.wires, place.bits
        if place.controls is not None:
            raise InvalidValueError(
                f"{operation.name} is not unitary, so it cannot be controlled, inverted or raised to a power"
            )
        if isinstance(operation, Measure):
            circuit._record("measure", (), tuple(wires), None, self._bits[bits[0]]._number)
            self._writes[bits[0]] += 1
            self.final[wires[0]] = bits[0]
        elif isinstance(operation, Reset):
            circuit.reset(wires[0])
        elif isinstance(operation, library.Initialize):
            for wire in wires:
                circuit.reset(wire)
            if len(operation.params) == 1 << len(wires):  # exact, and quicker than Qiskit's synthesis
                amplitude_embedding(circuit, operation.params, wires=wires[::-1])
            else:
                self._operation(operation._stateprep, place)
        else:
            circuit.kraus(operation.params, *reversed(wires))

    def _control_flow(self, operation: ControlFlowOp, place: _Place, numbers: dict[Any, int]) -> None:
        if isinstance(operation, BoxOp):
            self.block(operation.body, place)
        elif isinstance(operation, ForLoopOp):
            self._loop(operation, place)
        elif isinstance(operation, IfElseOp | SwitchCaseOp):
            writes, outer = self._writes.copy(), self._assumed
            for levels, body in list(cases(operation, numbers, self._known)):
                self._assumed = outer | {bit: (level, writes[bit]) for bit, level in levels.items()}
                with self._circuit.when([self._bits[bit] for bit in levels], list(levels.values())):
                    self.block(body, place)
            self._assumed = outer
        else:
            raise InvalidValueError(
                f"{operation.name} is not supported; the control flow that is: if_else, switch, for_loop, box"
            )

    def _loop(self, loop: ForLoopOp, place: _Place) -> None:
        (indices, variable, body), outer = loop.params, self._scope
        if place.bits or len(indices) < 2:  # what is known of the bits differs between iterations
            for index in indices:
                self._scope = outer | {variable: float(index)}
                self.block(body, place)
        elif isinstance(variable, Parameter) and variable in body.parameters:
            self._scans += 1
            with self._circuit.scan(list(indices)) as row:
                self._scope = outer | {variable: row}
                self.block(body, place)
            self._scans -= 1
        else:
            self._repeat(len(indices), partial(self.block, body, place))
        self._scope = outer

    def _known(self, bit: int) -> int | None:
        if bit in self._assumed:
            return self._assumed[bit][0]
        return None if self._writes[bit] else 0

    def _check_conditions(self) -> None:
        """Qiskit tests a condition once, and `when` tests it again for each instruction."""
        for bit, (_, writes) in self._assumed.items():
            if self._writes[bit] != writes:
                raise InvalidValueError(
                    f"it runs under a condition on clbit {bit}, which a branch has measured into since the "
                    "test; measure into another bit"
                )


def _has_open_controls(gate: Gate) -> bool:
    return isinstance(gate, ControlledGate) and gate.ctrl_state != (1 << gate.num_ctrl_qubits) - 1


def _is_evolution(operation: Any) -> bool:
    """A subclass counts too, unless it has a matrix of its own."""
    return getattr(type(operation), "to_matrix", None) is library.PauliEvolutionGate.to_matrix


def _is_kraus(operation: Any) -> bool:
    return type(operation) is Instruction and operation.name == "kraus" and operation.definition is None
