"""Convert the instructions of a QuantumCircuit, for `from_qiskit` and for the primitives."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import qiskit.circuit as qk
from qiskit.circuit import QuantumCircuit, library
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford
from qiskit.synthesis import synth_permutation_basic

from qcompile._support.collector import collector_paused
from qcompile._support.errors import InvalidTypeError, InvalidValueError, MemoryLimitError
from qcompile.formats.standard_gates import STANDARD_GATES
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import inverted
from qcompile.frontend.gates.table import GATES
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.qiskit.conditions import cases
from qcompile.qiskit.definitions import acts_as_its_base_gate, definition_of, matrix_of, operation_of
from qcompile.qiskit.hamiltonians import add_matrix_evolution, add_pauli_evolution
from qcompile.qiskit.parameters import Scope, angle
from qcompile.templates.embeddings import amplitude_embedding

# The keys are classes, because anyone can give a gate of their own the name "h".
_GATE_NAMES = {
    gate.base_class: name for name, gate in library.get_standard_gate_name_mapping().items() if name in GATES
} | {library.GlobalPhaseGate: "gphase", library.U1Gate: "p", library.U3Gate: "u"}

_SHORT_FORMS = {library.RCCXGate: STANDARD_GATES["rccx"], library.RC3XGate: STANDARD_GATES["rc3x"]}
"""Two controlled gates do the work of each, where their definitions have 9 and 18 gates."""


class Measurements(NamedTuple):
    clbits: list[int]
    """For each of the converted circuit's bits, the number of its clbit in Qiskit's circuit."""
    final_wires: set[int]
    """The wires that end with a measurement, barriers aside, whose clbit is not used again."""


class _Place(NamedTuple):
    """Where an operation, or the circuit that defines it, is applied in the outermost circuit."""

    wires: Sequence[int]
    clbits: Sequence[int]
    controls: dict[int, int] | None = None
    must_be_unitary: bool = False
    """Whether the operation is under a control, an inverse or a power."""

    def under_controls(self, count: int, ctrl_state: int) -> "_Place":
        """The place of the base gate, if the first `count` wires are controls."""
        levels = {wire: ctrl_state >> position & 1 for position, wire in enumerate(self.wires[:count])}
        return _Place(self.wires[count:], self.clbits, (self.controls or {}) | levels, must_be_unitary=True)


class _TestedBit(NamedTuple):
    """A clbit that an enclosing condition has tested."""

    value: int
    measurements_before_test: int


def convert_circuit(
    source: QuantumCircuit, circuit: Circuit, scope: Scope, *, shorten: bool = False
) -> Measurements:
    """Add the instructions of `source` to the empty `circuit`.

    With `shorten`, a gate may become fewer gates than its definition has. That suits a circuit that is only
    run, but not one to whose gates the user may add noise.
    """
    place = _Place(range(source.num_qubits), range(source.num_clbits))
    with collector_paused():
        wire_of_clbit = dict(sorted(_measured_clbits(source, place)))
        converter = _Converter(circuit, scope, wire_of_clbit, shorten)
        converter.add_block(source, place, is_outermost=True)
    return Measurements(list(wire_of_clbit), set(converter.final_clbits))


def _placed_instructions(
    block: QuantumCircuit, instructions: Iterable[Any], place: _Place
) -> Iterator[tuple[Any, _Place]]:
    wire_of = dict(zip(block.qubits, place.wires, strict=True))
    number_of = dict(zip(block.clbits, place.clbits, strict=False))
    for instruction in instructions:
        wires = [wire_of[qubit] for qubit in instruction.qubits]
        clbits = [number_of[clbit] for clbit in instruction.clbits]
        yield instruction, _Place(wires, clbits, place.controls, place.must_be_unitary)


def _measured_clbits(block: QuantumCircuit, block_place: _Place) -> Iterator[tuple[int, int]]:
    """The clbit and the wire of each measurement, including those in control flow and in definitions."""
    if not block_place.clbits:
        return
    with_clbits = [instruction for instruction in block.data if instruction.clbits]
    for instruction, place in _placed_instructions(block, with_clbits, block_place):
        operation = instruction.operation
        if isinstance(operation, qk.Measure):
            yield place.clbits[0], place.wires[0]
        elif isinstance(operation, qk.ControlFlowOp):
            for body in operation.blocks:
                yield from _measured_clbits(body, place)
        elif getattr(operation, "definition", None) is not None:
            yield from _measured_clbits(operation.definition, place)


class _Converter:
    def __init__(self, circuit: Circuit, scope: Scope, wire_of_clbit: dict[int, int], shorten: bool) -> None:
        self._short_forms = _SHORT_FORMS if shorten else {}
        self._circuit = circuit
        self._scope = dict(scope)
        self._bits = {clbit: circuit._recording.new_bit(wire, 2) for clbit, wire in wire_of_clbit.items()}
        self.final_clbits: dict[int, int] = {}
        """The clbit of each wire's latest measurement, until an operation uses the wire or the clbit."""
        self._times_measured = Counter[int]()
        self._tested: dict[int, _TestedBit] = {}
        self._open_scans = 0

    def add_block(self, block: QuantumCircuit, block_place: _Place, *, is_outermost: bool = False) -> None:
        phase = angle(block.global_phase, self._scope)
        if isinstance(phase, Symbolic) or phase != 0:
            self._circuit.gphase(phase, controls=block_place.controls)
        for position, (instruction, place) in enumerate(_placed_instructions(block, block.data, block_place)):
            operation = operation_of(instruction)
            # Qiskit's classes are abstract, which makes `isinstance` slow, so a standard gate skips it.
            is_other = not instruction.is_standard_gate()
            if is_other and isinstance(operation, qk.Barrier):
                continue
            self._mark_used(place)
            if is_other and isinstance(operation, qk.Delay):
                continue
            try:
                self._check_tested_bits_unchanged()
                if is_other and isinstance(operation, qk.ControlFlowOp):
                    number_of = dict(zip(block.clbits, block_place.clbits, strict=True))
                    self._add_control_flow(operation, place, number_of)
                else:
                    self._add(operation, place)
            except (InvalidValueError, InvalidTypeError, MemoryLimitError, QiskitError) as error:
                kind = InvalidValueError if isinstance(error, QiskitError) else type(error)
                where = f"in {instruction.name!r}"
                if is_outermost:
                    where = (
                        f"from_qiskit: instruction {position}, {instruction.name!r} on qubits {place.wires}"
                    )
                raise kind(f"{where}: {error}") from None

    def _mark_used(self, place: _Place) -> None:
        for wire in place.wires:
            self.final_clbits.pop(wire, None)
        if place.clbits:
            self.final_clbits = {
                wire: clbit for wire, clbit in self.final_clbits.items() if clbit not in place.clbits
            }

    def _add(self, operation: Any, place: _Place) -> None:
        """Qiskit's matrices have their first qubit least significant, so their wires are reversed here."""
        circuit = self._circuit
        wires, controls = place.wires, place.controls
        kind = operation.base_class if isinstance(operation, qk.Instruction) else None
        if kind in _GATE_NAMES and (len(wires) == 1 or not _has_open_controls(operation)):
            angles = [angle(value, self._scope) for value in operation.params]
            getattr(circuit, _GATE_NAMES[kind])(*angles, *wires, controls=controls)
        elif kind in self._short_forms and not controls:
            self._short_forms[kind].apply(circuit, *wires)
        elif isinstance(operation, qk.ControlledGate) and acts_as_its_base_gate(operation):
            self._add_controlled(operation, place)
        elif isinstance(operation, qk.AnnotatedOperation):
            self._add_modified(operation.base_op, operation.modifiers, place._replace(must_be_unitary=True))
        elif kind is library.UnitaryGate:
            circuit.unitary(operation.params[0], *reversed(wires), controls=controls)
        elif kind is library.DiagonalGate:
            circuit.diagonal(operation.params, *reversed(wires), controls=controls)
        elif kind is library.XXMinusYYGate:
            theta, beta = (angle(value, self._scope) for value in operation.params)
            circuit.x(wires[0]).xx_plus_yy(theta, beta, *wires, controls=controls).x(wires[0])
        elif _is_pauli_evolution(operation):
            time = angle(operation.time, self._scope)
            add_pauli_evolution(circuit, operation.operator, time, wires, controls or {})
        elif kind is library.HamiltonianGate:
            matrix, time = operation.params
            add_matrix_evolution(circuit, matrix, angle(time, self._scope), wires, controls or {})
        elif kind is library.PermutationGate:
            self.add_block(synth_permutation_basic(operation.pattern), place)
        elif isinstance(operation, Clifford):
            self.add_block(operation.to_circuit(), place)
        elif isinstance(operation, qk.Measure | qk.Reset | library.Initialize) or _is_kraus(operation):
            self._add_nonunitary(operation, place)
        elif (definition := definition_of(operation)) is not None:
            self.add_block(definition, place)
        else:
            circuit.unitary(matrix_of(operation), *reversed(wires), controls=controls)

    def _add_controlled(self, gate: qk.ControlledGate, place: _Place) -> None:
        base = gate.base_gate
        place = place.under_controls(gate.num_ctrl_qubits, gate.ctrl_state)
        if isinstance(gate, library.MCMTGate):
            for wire in place.wires:
                self._add(base, place._replace(wires=[wire]))
        elif isinstance(base, library.UGate) and len(gate.params) == 4:  # cu has a phase, and u has none
            *angles, phase = gate.params
            self._add(library.UGate(*angles), place)
            self._circuit.gphase(angle(phase, self._scope), controls=place.controls)
        else:
            self._add(base, place)

    def _add_modified(self, base: Any, modifiers: Sequence[Any], place: _Place) -> None:
        """Add an operation under controls, inverses and powers, of which the last is the outermost."""
        if not modifiers:
            self._add(base, place)
            return
        *inner, outermost = modifiers
        if isinstance(outermost, qk.ControlModifier):
            place = place.under_controls(outermost.num_ctrl_qubits, outermost.ctrl_state)
            self._add_modified(base, inner, place)
            return
        # DiagonalGate.inverse puts the modifier's class where an instance belongs.
        is_inverse = outermost is qk.InverseModifier or isinstance(outermost, qk.InverseModifier)
        power = -1.0 if is_inverse else angle(outermost.power, self._scope)
        if isinstance(power, Symbolic):
            raise InvalidValueError("the exponent of a power must be a number")
        if not power.is_integer():
            matrix = matrix_of(qk.AnnotatedOperation(base, list(modifiers)))
            self._circuit.unitary(matrix, *reversed(place.wires), controls=place.controls)
            return
        statements = self._circuit._recording.statements
        start = len(statements)
        self._repeat(abs(int(power)), partial(self._add_modified, base, inner, place))
        if power < 0:
            statements[start:] = inverted(statements[start:])

    def _repeat(self, count: int, add_body: Callable[[], None]) -> None:
        # In a scan the body is written out, since `inverted` would take the scan's counter for the loop's.
        if count < 2 or self._open_scans:
            for _ in range(count):
                add_body()
        else:
            with self._circuit.repeat(count):
                add_body()

    def _add_nonunitary(self, operation: qk.Instruction, place: _Place) -> None:
        if place.must_be_unitary:
            raise InvalidValueError(
                f"{operation.name} is not unitary, so it cannot be controlled, inverted or raised to a power"
            )
        circuit = self._circuit
        wires = place.wires
        if isinstance(operation, qk.Measure):
            clbit = place.clbits[0]
            circuit._record("measure", (), tuple(wires), None, self._bits[clbit]._number)
            self._times_measured[clbit] += 1
            self.final_clbits[wires[0]] = clbit
        elif isinstance(operation, qk.Reset):
            circuit.reset(wires[0])
        elif isinstance(operation, library.Initialize):
            for wire in wires:
                circuit.reset(wire)
            if len(operation.params) == 2 ** len(wires):  # this is exact, and quicker than Qiskit's synthesis
                amplitude_embedding(circuit, operation.params, wires=wires[::-1])
            else:
                self._add(operation._stateprep, place)
        else:
            circuit.kraus(operation.params, *reversed(wires))

    def _add_control_flow(
        self, operation: qk.ControlFlowOp, place: _Place, number_of: dict[Any, int]
    ) -> None:
        if isinstance(operation, qk.BoxOp):
            self.add_block(operation.body, place)
        elif isinstance(operation, qk.ForLoopOp):
            self._add_loop(operation, place)
        elif isinstance(operation, qk.IfElseOp | qk.SwitchCaseOp):
            counts_at_test = self._times_measured.copy()
            outer = self._tested
            for case, body in cases(operation, number_of, self._known_value):
                tested = {clbit: _TestedBit(value, counts_at_test[clbit]) for clbit, value in case.items()}
                self._tested = outer | tested
                with self._circuit.when([self._bits[clbit] for clbit in case], list(case.values())):
                    self.add_block(body, place)
            self._tested = outer
        else:
            raise InvalidValueError(
                f"{operation.name} is not supported; control flow may be if_else, switch, for_loop or box"
            )

    def _add_loop(self, loop: qk.ForLoopOp, place: _Place) -> None:
        indices, variable, body = loop.params
        outer = self._scope
        if place.clbits or len(indices) < 2:  # what is known of the clbits differs between iterations
            for index in indices:
                self._scope = outer | {variable: float(index)}
                self.add_block(body, place)
        elif isinstance(variable, qk.Parameter) and variable in body.parameters:
            self._open_scans += 1
            with self._circuit.scan(list(indices)) as index:
                self._scope = outer | {variable: index}
                self.add_block(body, place)
            self._open_scans -= 1
        else:
            self._repeat(len(indices), partial(self.add_block, body, place))
        self._scope = outer

    def _known_value(self, clbit: int) -> int | None:
        """A clbit's value is known inside a condition on it, and is 0 until the clbit is first measured."""
        if clbit in self._tested:
            return self._tested[clbit].value
        return None if self._times_measured[clbit] else 0

    def _check_tested_bits_unchanged(self) -> None:
        """Qiskit tests a condition once, whereas `when` tests it again for each instruction."""
        for clbit, tested in self._tested.items():
            if self._times_measured[clbit] != tested.measurements_before_test:
                raise InvalidValueError(
                    f"it runs under a condition on clbit {clbit}, which a branch has measured into since the "
                    "test; measure into another bit"
                )


def _has_open_controls(gate: qk.Gate) -> bool:
    return isinstance(gate, qk.ControlledGate) and gate.ctrl_state != 2**gate.num_ctrl_qubits - 1


def _is_pauli_evolution(operation: Any) -> bool:
    """A subclass of PauliEvolutionGate counts too, unless it has a matrix of its own."""
    return getattr(type(operation), "to_matrix", None) is library.PauliEvolutionGate.to_matrix


def _is_kraus(operation: Any) -> bool:
    return type(operation) is qk.Instruction and operation.name == "kraus" and operation.definition is None
