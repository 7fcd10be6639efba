"""Convert a Cirq circuit: its controls, measurements, subcircuits, and the gates that have no counterpart."""

import math
from collections.abc import Iterable, Iterator
from itertools import product
from textwrap import shorten
from typing import Any

import cirq
import numpy as np
import sympy

from qcompile._support.errors import InvalidTypeError, InvalidValueError, QCompileError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.gates.table import Wires
from qcompile.interop.cirq.conditions import Case, MeasurementRecords
from qcompile.interop.cirq.gates import Writer, with_phasor_as_matrix, write_gate
from qcompile.interop.measurements import collapse_mid_circuit_measurements
from qcompile.ir.channels import check_levels

_MAX_MATRIX_ROWS = 1 << 10
_MAX_COPIES = 1 << 16
"""How often a subcircuit that measures, or an operation with several control values, may be written out."""
_MATRIX_FIRST_WIRES = 4
"""On up to so many wires, Cirq's simulator prefers a matrix to a decomposition, whose phase may differ."""
_EXACT_DECOMPOSITIONS = (
    cirq.ParallelGate,
    cirq.PhaseGradientGate,
    cirq.QuantumFourierTransformGate,
    cirq.QubitPermutationGate,
)


class Source:
    """The Cirq circuit that a circuit came from. A pickle leaves it out, as its gates may not pickle."""

    def __init__(self, circuit: Any = None, models: tuple[Any, ...] = ()) -> None:
        self.circuit = circuit
        self.models = models
        """Cirq's noise models that have been applied since, in order."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, ()

    def __deepcopy__(self, _: object) -> "Source":
        return self


def convert_circuit(source: Any, wire_of: dict[Any, int]) -> Circuit:
    writer = Writer(Circuit(dims=[qubit.dimension for qubit in wire_of]))
    for name in sorted(cirq.parameter_names(source)):
        writer.parameter(name)
    converter = _Converter(writer, wire_of)
    with writer.merging_phases():
        for number, moment in enumerate(source):
            for operation in moment:
                try:
                    converter.add(operation)
                except QCompileError as error:
                    kind = InvalidTypeError if isinstance(error, TypeError) else InvalidValueError
                    raise kind(f"from_cirq: {_describe(operation)} in moment {number}: {error}") from None
    collapse_mid_circuit_measurements(writer.circuit, converter.final_wires())
    circuit = _with_sorted_parameters(writer.circuit)
    circuit._wire_of = wire_of
    return circuit


def _with_sorted_parameters(circuit: Circuit) -> Circuit:
    """Some gates do not report their symbols, so those were declared late, in the order of their use."""
    names = sorted(circuit.parameters)
    if names == list(circuit.parameters):
        return circuit
    result = Circuit(dims=circuit.dims)
    for name in names:
        result.parameter(name)
    return result.append(circuit, share=True)


class _Converter:
    def __init__(self, writer: Writer, wire_of: dict[Any, int]) -> None:
        self._writer = writer
        self._circuit = writer.circuit
        self._wire_of = wire_of
        self._records = MeasurementRecords()
        self._enclosing_case: Case = {}
        self._final_bits: dict[int, Bit] = {}
        """The bit of each wire whose latest operation is a measurement."""

    def final_wires(self) -> set[int]:
        """The wires that end with a measurement whose bit no condition reads."""
        return {wire for wire, bit in self._final_bits.items() if bit not in self._records.read_by_conditions}

    def add(self, operation: Any) -> None:
        wires = self._wires(operation.qubits)
        for wire in wires:
            self._final_bits.pop(wire, None)
        while isinstance(operation, cirq.TaggedOperation):
            operation = operation.untagged
        gate = operation.gate
        if isinstance(operation, cirq.ClassicallyControlledOperation):
            self._add_conditional(operation)
        elif isinstance(operation, cirq.CircuitOperation):
            self._add_subcircuit(operation)
        elif isinstance(operation, cirq.ControlledOperation):
            self._add_controlled(operation)
        elif isinstance(gate, cirq.ControlledGate):
            count = gate.num_controls()
            controls = operation.qubits[:count]
            target = gate.sub_gate.on(*operation.qubits[count:])
            self._add_controlled(cirq.ControlledOperation(controls, target, gate.control_values))
        elif isinstance(gate, cirq.MeasurementGate):
            self._add_measurement(gate, wires)
        else:
            self._add_gate(operation, wires)

    def _add_all(self, operations: Iterable[Any]) -> None:
        for operation in operations:
            self.add(operation)

    def _wires(self, qubits: Iterable[Any]) -> Wires:
        return tuple([self._wire_of[qubit] for qubit in qubits])

    def _add_conditional(self, operation: Any) -> None:
        # Cirq allows no measurement under a condition, so the body of one case cannot make the next one true.
        outer = self._enclosing_case
        body = operation.without_classical_controls()
        for case in self._records.cases(operation.classical_controls, outer):
            self._enclosing_case = case
            with self._circuit.when(list(case), list(case.values())), self._writer.merging_phases():
                self.add(body)
        self._enclosing_case = outer

    def _add_subcircuit(self, operation: Any) -> None:
        if operation.repeat_until is not None:
            self._add_until(operation)
            return
        repetitions = operation.repetitions  # a negative number repeats the inverse
        if isinstance(repetitions, sympy.Basic):
            raise InvalidValueError(
                f"the repetitions must be an integer, got {repetitions}; call cirq.resolve_parameters first"
            )
        count = abs(repetitions)
        if cirq.is_measurement(operation):  # a loop would keep only the last iteration's outcomes
            _check_copies(count, "a subcircuit that measures is written out for each repetition")
            self._add_all(operation.mapped_circuit().all_operations())
        elif count:
            once = operation.replace(
                repetitions=1 if repetitions > 0 else -1, repetition_ids=None, use_repetition_ids=False
            )
            body = once.mapped_circuit().all_operations()
            if count == 1:
                self._add_all(body)
            else:
                with self._circuit.repeat(count), self._writer.merging_phases():
                    self._add_all(body)

    def _add_until(self, operation: Any) -> None:
        """Cirq tests the condition after each iteration. The bits keep the last iteration's outcomes."""
        circuit, records = self._circuit, self._records
        body = operation.replace(repeat_until=None).mapped_circuit()
        condition = getattr(operation, "_mapped_repeat_until", operation.repeat_until)
        measured = cirq.measurement_key_objs(body)
        records.in_loops |= measured
        # A key that is read before it is measured has the previous iteration's outcome, in bits of its own.
        carried = {
            key: list(map(circuit._copy_bit, records.latest(key)))
            for key in sorted(measured & cirq.control_keys(body))
        }
        for key, bits in carried.items():
            records.add(key, bits)
        with circuit._until_break():
            with self._writer.merging_phases():
                self._add_all(body.all_operations())
            for key, bits in carried.items():
                for bit, outcome in zip(bits, records.latest(key), strict=True):
                    for level in range(outcome._levels):
                        with circuit.when(outcome, level):
                            circuit._assign(bit, level)
            for case in records.cases([condition], {}):
                with circuit.when(list(case), list(case.values())):
                    circuit.break_loop()

    def _add_controlled(self, operation: Any) -> None:
        target = operation.sub_operation
        if not (cirq.has_unitary(target) or cirq.is_parameterized(target)):
            self._add_kraus(operation, self._wires(operation.qubits))
            return
        # No basis state matches two of these sets of levels, so the target acts at most once.
        for levels in self._control_levels(operation):
            with self._writer.controlled_by(levels):
                self.add(target)

    def _control_levels(self, operation: Any) -> Iterator[dict[int, int]]:
        """Each combination of the control wires' levels under which the operation acts."""
        wires = self._wires(operation.controls)
        values = operation.control_values
        if not isinstance(values, cirq.ProductOfSums):
            return (dict(zip(wires, map(int, row), strict=True)) for row in values.expand())
        accepted = {
            wire: levels
            for wire, levels in zip(wires, values, strict=True)
            if len(levels) < self._circuit.dims[wire]  # a control that accepts every level is no control
        }
        _check_copies(math.prod(map(len, accepted.values())), "it is written out for each control value")
        return (dict(zip(accepted, map(int, row), strict=True)) for row in product(*accepted.values()))

    def _add_measurement(self, gate: Any, wires: Wires) -> None:
        if gate.confusion_map:
            raise InvalidValueError(
                "a confusion_map is not supported; leave it out, and call "
                "with_noise(qx.NoiseModel(readout=...)) on the result"
            )
        bits = list(map(self._measure, wires, gate.full_invert_mask()))
        self._records.add(gate.mkey, bits)
        self._final_bits.update(zip(wires, bits, strict=True))

    def _measure(self, wire: int, inverted: bool) -> Bit:
        """An inverted measurement exchanges the records 0 and 1, and leaves the state as it is."""
        levels = self._circuit.dims[wire]
        if levels == 2 or not inverted:
            return self._circuit._measure(wire, invert=bool(inverted))
        exchange = np.eye(levels)[[1, 0, *range(2, levels)]]
        bit = self._circuit.unitary(exchange, wire).measure(wire)
        self._circuit.unitary(exchange, wire)
        return bit

    def _add_gate(self, operation: Any, wires: Wires) -> None:
        """Add the gate's counterpart, or else its matrix or its decomposition, or else Kraus operators."""
        if self._writer.controls and _is_channel(operation):
            raise InvalidValueError(
                f"the channel {_describe(operation)} is not supported under a control, beside symbolic gates"
            )
        if write_gate(self._writer, operation.gate, wires):
            return
        has_matrix = math.prod(cirq.qid_shape(operation)) <= _MAX_MATRIX_ROWS and cirq.has_unitary(operation)
        parts = None if has_matrix and _matrix_comes_first(operation) else _decomposition(operation)
        if parts is not None:
            self._add_all(parts)
        elif not has_matrix:
            self._add_kraus(operation, wires)
        elif wires:
            self._writer.gate("unitary", cirq.unitary(operation), *wires)
        else:
            self._writer.phase(float(np.angle(cirq.unitary(operation).item())))

    def _add_kraus(self, operation: Any, wires: Wires) -> None:
        """This is the last resort, so it also explains why an operation cannot be converted."""
        name = _type_name(operation)
        rows = math.prod(cirq.qid_shape(operation))
        if cirq.is_measurement(operation):
            raise InvalidValueError(f"a {name} that records to a key is not supported; leave out its key")
        if cirq.is_parameterized(operation):
            raise InvalidValueError(
                f"a symbolic {name} is not supported: it has no decomposition on its own qubits; call "
                "cirq.resolve_parameters first"
            )
        if cirq.has_unitary(operation):
            raise InvalidValueError(
                f"{name} has no decomposition on its own qubits, and its matrix of {rows:,} rows is over "
                f"the limit of {_MAX_MATRIX_ROWS:,}"
            )
        if self._writer.controls or not cirq.has_kraus(operation, allow_decompose=False):
            raise InvalidValueError(
                f"{name} is not supported: it has no matrix, Kraus operators or decomposition on its own "
                "qubits"
            )
        check_levels(name, rows)
        self._circuit.kraus(cirq.kraus(with_phasor_as_matrix(operation)), *wires)


def _is_channel(operation: Any) -> bool:
    has_channel_method = hasattr(operation.gate, "_kraus_") or hasattr(operation.gate, "_mixture_")
    return has_channel_method and not cirq.has_unitary(operation)


def _matrix_comes_first(operation: Any) -> bool:
    """Whether Cirq's simulator applies the operation's matrix, and its decomposition may differ from that."""
    source = operation if operation.gate is None else operation.gate
    if isinstance(source, _EXACT_DECOMPOSITIONS):
        return False
    return hasattr(source, "_apply_unitary_") or (
        hasattr(source, "_unitary_") and len(operation.qubits) <= _MATRIX_FIRST_WIRES
    )


def _decomposition(operation: Any) -> list[Any] | None:
    """The operation's parts, or None if it has none or if they need ancillas, which have no wires."""
    parts: list[Any] | None = cirq.decompose_once(operation, default=None)
    qubits = set(operation.qubits)
    return parts if parts is not None and all(qubits.issuperset(part.qubits) for part in parts) else None


def _check_copies(count: int, reason: str) -> None:
    if count > _MAX_COPIES:
        raise InvalidValueError(f"{reason}, and {count:,} copies are over the limit of {_MAX_COPIES:,}")


def _describe(operation: Any) -> str:
    """The operation on one line, for an error message. Subcircuits and some gates print as drawings."""
    text = str(operation)
    if "\n" in text or " object at 0x" in text:
        text = f"{_type_name(operation)}({', '.join(map(str, operation.qubits))})"
    return shorten(text, 100)


def _type_name(operation: Any) -> str:
    return type(operation.untagged if operation.gate is None else operation.gate).__name__
