"""Convert the instructions of a QuantumCircuit, for `from_qiskit` and for the primitives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import qiskit.circuit as qk
from qiskit.circuit import QuantumCircuit, library
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford
from qiskit.synthesis import synth_permutation_basic

from qcompile._support.collector import collector_paused
from qcompile._support.errors import InvalidTypeError, InvalidValueError, MemoryLimitError
from qcompile.formats.standard_gates import STANDARD_GATES
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.readout import check_readout, confusion_for
from qcompile.frontend.gates.statements import instructions, inverted, moved
from qcompile.frontend.gates.table import GATES, Instruction
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.qiskit.control_flow import ControlFlow, Place, placed_instructions
from qcompile.qiskit.definitions import acts_as_its_base_gate, definition_of, matrix_of, operation_of
from qcompile.qiskit.hamiltonians import add_matrix_evolution, add_pauli_evolution
from qcompile.qiskit.noise_models import AerNoise, is_run_whole, rule_name
from qcompile.qiskit.parameters import Real, Scope, angle
from qcompile.qiskit.quantum_errors import error_circuit
from qcompile.templates.embeddings import amplitude_embedding

# The keys are classes, because anyone can give a gate of their own the name "h".
_GATE_NAMES = {
    gate.base_class: name for name, gate in library.get_standard_gate_name_mapping().items() if name in GATES
} | {library.GlobalPhaseGate: "gphase", library.U1Gate: "p", library.U3Gate: "u"}

_SHORT_FORMS = {library.RCCXGate: STANDARD_GATES["rccx"], library.RC3XGate: STANDARD_GATES["rc3x"]}
"""Two controlled gates do the work of each, where their definitions have 9 and 18 gates."""
_CLASSICAL = (qk.ControlFlowOp, qk.Store, qk.BreakLoopOp, qk.ContinueLoopOp)


class Measurements(NamedTuple):
    clbits: list[int]
    """For each of the converted circuit's bits, the number of its clbit in Qiskit's circuit."""
    final_wires: set[int]
    """The wires that end with a measurement, barriers aside, whose clbit is not used again."""


def convert_circuit(
    source: QuantumCircuit,
    circuit: Circuit,
    scope: Scope,
    *,
    noise: AerNoise | None = None,
    is_final: bool = False,
) -> Measurements:
    """Add the instructions of `source` to the empty `circuit`, with the noise that Aer would add.

    `is_final` says that the circuit is only run, and gets no more noise. A gate may then become fewer gates
    than its definition has.
    """
    with collector_paused():
        converter = _Converter(source, circuit, scope, noise, is_final)
        converter.add_block(
            source, Place(range(source.num_qubits), range(source.num_clbits)), is_outermost=True
        )
    circuit._names_changed = frozenset(converter.names_changed)
    if noise is not None:
        circuit._confusion = confusion_for(check_readout(noise.readout), circuit.dims)
    return Measurements(converter.control_flow.clbits, set(converter.final_clbits))


class _Converter:
    def __init__(
        self, source: QuantumCircuit, circuit: Circuit, scope: Scope, noise: AerNoise | None, is_final: bool
    ) -> None:
        self._is_final = is_final
        self._circuit = circuit
        self._scope = dict(scope)
        self._noise = noise
        """It is None inside a gate that gets its noise as a whole."""
        self.control_flow = ControlFlow(source, circuit, self._scope, self.add_block)
        self.final_clbits: dict[int, int] = {}
        """The clbit of each wire's latest measurement, until an operation uses the wire or the clbit."""
        self.names_changed: set[str] = set()

    def add_block(self, block: QuantumCircuit, block_place: Place, *, is_outermost: bool = False) -> None:
        phase = angle(block.global_phase, self._scope)
        if isinstance(phase, Symbolic) or phase != 0:
            self._circuit.gphase(phase, controls=block_place.controls)
        number_of = dict(zip(block.clbits, block_place.clbits, strict=False))
        for position, (instruction, place) in enumerate(placed_instructions(block, block_place)):
            operation = operation_of(instruction)
            # Qiskit's classes are abstract, which makes `isinstance` slow, so a standard gate skips it.
            is_other = not instruction.is_standard_gate()
            if is_other and isinstance(operation, qk.Barrier):
                continue
            self._mark_used(place)
            try:
                if is_other and isinstance(operation, _CLASSICAL):
                    self.control_flow.add(operation, place, number_of)
                elif self._noise is not None:
                    self._add_noisy(operation, place, self._noise)
                elif self._is_final:
                    self._add(operation, place)
                else:
                    self._add_and_compare_names(operation, place)
            except (InvalidValueError, InvalidTypeError, MemoryLimitError, QiskitError) as error:
                kind = InvalidValueError if isinstance(error, QiskitError) else type(error)
                where = f"in {instruction.name!r}"
                if is_outermost:
                    where = (
                        f"from_qiskit: instruction {position}, {instruction.name!r} on qubits {place.wires}"
                    )
                raise kind(f"{where}: {error}") from None

    def _add_and_compare_names(self, operation: Any, place: Place) -> None:
        """Note the names whose rules, in a converted noise model, would not act as they do in Aer."""
        statements = self._circuit._recording.statements
        start, name = len(statements), rule_name(operation)
        self._add(operation, place)
        added = [each for each, _ in instructions(statements[start:])]
        if [(each.name, list(each.wires), each.controls) for each in added] != [(name, place.wires, ())]:
            self.names_changed.add(name)
            if is_run_whole(operation):
                for each in added:
                    self.names_changed |= {each.name, "c" * len(each.controls) + each.name}

    def _add_noisy(self, operation: Any, place: Place, noise: AerNoise) -> None:
        name, wires = rule_name(operation), place.wires
        if is_run_whole(operation) and _has_open_controls(operation):  # Aer runs noisy X gates around it
            flip, closed = library.XGate(label=operation.label), operation.to_mutable()
            closed.ctrl_state = None
            controls = wires[: operation.num_ctrl_qubits]
            zeros = [[wire] for digit, wire in enumerate(controls) if not operation.ctrl_state >> digit & 1]
            flips = [(flip, own) for own in zeros]
            for gate, own_wires in [*flips, (closed, wires), *flips]:
                self._add_noisy(gate, place._replace(wires=own_wires), noise)
            return
        if noise.names and name not in noise.names and not is_run_whole(operation):
            if (definition := getattr(operation, "definition", None)) is None:
                raise InvalidValueError(
                    "the noise model has no rule for it, and it has no definition whose gates could get "
                    "noise; transpile the circuit to the model's basis_gates"
                )
            self.add_block(definition, place)
            return
        errors = [] if (error := noise.error_of(name, wires)) is None else [error]
        if isinstance(operation, qk.Delay):
            errors += noise.relaxation_in(operation, wires[0])
        if isinstance(operation, qk.Measure):  # its error comes first
            self._add_errors(errors, wires)
            errors = []
        self._noise = None
        self._add(operation, place)
        self._noise = noise
        self._add_errors(errors, wires)

    def _add_errors(self, errors: Sequence[Circuit], wires: Sequence[int]) -> None:
        for error in errors:
            for channel in moved(error._recording.statements, wires, {}, 0, 0):
                assert isinstance(channel, Instruction)
                self._circuit._recording.add(channel)

    def _mark_used(self, place: Place) -> None:
        for wire in place.wires:
            self.final_clbits.pop(wire, None)
        if place.clbits:
            self.final_clbits = {
                wire: clbit for wire, clbit in self.final_clbits.items() if clbit not in place.clbits
            }

    def _add(self, operation: Any, place: Place) -> None:
        """Qiskit's matrices have their first qubit least significant, so their wires are reversed here."""
        circuit = self._circuit
        wires, controls = place.wires, place.controls
        kind = operation.base_class if isinstance(operation, qk.Instruction) else None
        if kind in _GATE_NAMES and (len(wires) == 1 or not _has_open_controls(operation)):
            angles = [angle(value, self._scope) for value in operation.params]
            getattr(circuit, _GATE_NAMES[kind])(*angles, *wires, controls=controls)
        elif kind in _SHORT_FORMS and self._is_final and not controls:
            _SHORT_FORMS[kind].apply(circuit, *wires)
        elif isinstance(operation, qk.ControlledGate) and acts_as_its_base_gate(operation):
            self._add_controlled(operation, place)
        elif isinstance(operation, qk.AnnotatedOperation):
            self._add_modified(operation.base_op, operation.modifiers, place._replace(must_be_unitary=True))
        elif kind is library.UnitaryGate:
            circuit.unitary(operation.params[0], *reversed(wires), controls=controls)
        elif kind is library.DiagonalGate:
            circuit.diagonal(operation.params, *reversed(wires), controls=controls)
        elif kind is qk.Delay:
            return
        elif kind is library.RVGate and operation.is_parameterized():
            vector = [angle(value, self._scope) for value in operation.params]
            circuit.unitary(_rotation_about(*vector), *wires, controls=controls)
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
        elif isinstance(operation, qk.Measure | qk.Reset | library.Initialize) or _is_channel(operation):
            self._add_nonunitary(operation, place)
        elif (definition := definition_of(operation)) is not None:
            self.add_block(definition, place)
        else:
            circuit.unitary(matrix_of(operation), *reversed(wires), controls=controls)

    def _add_controlled(self, gate: qk.ControlledGate, place: Place) -> None:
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

    def _add_modified(self, base: Any, modifiers: Sequence[Any], place: Place) -> None:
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
        if count < 2 or self.control_flow.open_scans:
            for _ in range(count):
                add_body()
        else:
            with self._circuit.repeat(count):
                add_body()

    def _add_nonunitary(self, operation: qk.Instruction, place: Place) -> None:
        if place.must_be_unitary:
            raise InvalidValueError(
                f"{operation.name} is not unitary, so it cannot be controlled, inverted or raised to a power"
            )
        circuit = self._circuit
        wires = place.wires
        if isinstance(operation, qk.Measure):
            self.control_flow.measure(wires[0], place.clbits[0])
            self.final_clbits[wires[0]] = place.clbits[0]
        elif isinstance(operation, qk.Reset):
            circuit.reset(wires[0])
        elif isinstance(operation, library.Initialize):
            for wire in wires:
                circuit.reset(wire)
            if len(operation.params) == 2 ** len(wires):  # this is exact, and quicker than Qiskit's synthesis
                amplitude_embedding(circuit, operation.params, wires=wires[::-1])
            else:
                self._add(operation._stateprep, place)
        elif hasattr(operation, "_quantum_error"):
            self._add_errors([error_circuit(operation._quantum_error)], wires)
        else:
            circuit.kraus(operation.params, *reversed(wires))


def _has_open_controls(gate: qk.Gate) -> bool:
    return isinstance(gate, qk.ControlledGate) and gate.ctrl_state != 2**gate.num_ctrl_qubits - 1


def _is_pauli_evolution(operation: Any) -> bool:
    """A subclass of PauliEvolutionGate counts too, unless it has a matrix of its own."""
    return getattr(type(operation), "to_matrix", None) is library.PauliEvolutionGate.to_matrix


def _rotation_about(x: Real, y: Real, z: Real) -> list[list[Any]]:
    """The matrix of an RVGate. The tiny term keeps its value and its slope finite at the zero vector."""
    length = np.sqrt(x * x + y * y + z * z + 1e-60)
    cosine, sine = np.cos(length / 2), np.sin(length / 2) / length
    return [[cosine - 1j * sine * z, sine * (-y - 1j * x)], [sine * (y - 1j * x), cosine + 1j * sine * z]]


def _is_channel(operation: Any) -> bool:
    if hasattr(operation, "_quantum_error"):  # one of Aer's errors
        return True
    return type(operation) is qk.Instruction and operation.name == "kraus" and operation.definition is None
