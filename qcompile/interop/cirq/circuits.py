"""Walk a Cirq circuit: its controls, measurements, subcircuits, and the gates that have no rule."""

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
from qcompile.interop.cirq.conditions import Case, Records
from qcompile.interop.cirq.gates import Writer, with_phasor_as_matrix, write_eigen_gate, write_gate
from qcompile.interop.measurements import collapse_mid_circuit_measurements
from qcompile.ir.channels import check_levels

_MAX_MATRIX_ROWS = 1 << 10
_MAX_COPIES = 1 << 16
"""Of a subcircuit that measures, or of an operation under several control values."""
_MATRIX_FIRST_WIRES = 4
"""Up to here Cirq's simulator prefers a gate's matrix to its decomposition, whose phase may differ."""
_EXACT_DECOMPOSITIONS = (
    cirq.ParallelGate,
    cirq.PhaseGradientGate,
    cirq.QuantumFourierTransformGate,
    cirq.QubitPermutationGate,
)


def convert_circuit(source: Any, wires: dict[Any, int]) -> Circuit:
    out = Writer(Circuit(dims=[qubit.dimension for qubit in wires]))
    for name in sorted(cirq.parameter_names(source)):
        out.parameter(name)
    walk = _Walk(out, wires)
    with out.block():
        for number, moment in enumerate(source):
            for operation in moment:
                try:
                    walk.operation(operation)
                except QCompileError as error:
                    kind = InvalidTypeError if isinstance(error, TypeError) else InvalidValueError
                    raise kind(f"from_cirq: {_name(operation)} in moment {number}: {error}") from None
    collapse_mid_circuit_measurements(out.circuit, walk.final_wires())
    circuit = _with_sorted_parameters(out.circuit)
    circuit._wire_of = wires
    return circuit


def _with_sorted_parameters(circuit: Circuit) -> Circuit:
    """Some gates do not report their symbols, which were then declared as they were met."""
    names = sorted(circuit.parameters)
    if names == list(circuit.parameters):
        return circuit
    result = Circuit(dims=circuit.dims)
    for name in names:
        result.parameter(name)
    return result.append(circuit, share=True)


def _name(operation: Any) -> str:
    """A subcircuit prints as a drawing, and so do some gates."""
    text = str(operation)
    if "\n" in text or " object at 0x" in text:
        text = f"{_type_name(operation)}({', '.join(map(str, operation.qubits))})"
    return shorten(text, 100)


def _type_name(operation: Any) -> str:
    return type(operation.untagged if operation.gate is None else operation.gate).__name__


class _Walk:
    def __init__(self, out: Writer, wires: dict[Any, int]) -> None:
        self._out, self._circuit, self._wires = out, out.circuit, wires
        self._records = Records()
        self._case: Case = {}
        self._final: dict[int, Bit] = {}
        """The bit of each wire whose latest operation is a measurement."""

    def final_wires(self) -> set[int]:
        """The wires that end with a measurement whose bit no condition reads."""
        return {wire for wire, bit in self._final.items() if bit not in self._records.read}

    def operation(self, operation: Any) -> None:
        for qubit in operation.qubits:
            self._final.pop(self._wires[qubit], None)
        while isinstance(operation, cirq.TaggedOperation):
            operation = operation.untagged
        if isinstance(operation, cirq.ClassicallyControlledOperation):
            self._conditional(operation)
        elif isinstance(operation, cirq.CircuitOperation):
            self._subcircuit(operation)
        elif isinstance(operation, cirq.ControlledOperation):
            self._controlled(operation)
        elif isinstance(gate := operation.gate, cirq.ControlledGate):
            count = gate.num_controls()
            controls, target = operation.qubits[:count], gate.sub_gate.on(*operation.qubits[count:])
            self._controlled(cirq.ControlledOperation(controls, target, gate.control_values))
        elif isinstance(gate, cirq.MeasurementGate):
            self._measurement(gate, self._wires_of(operation.qubits))
        else:
            self._gate(operation, self._wires_of(operation.qubits))

    def _all(self, operations: Iterable[Any]) -> None:
        for operation in operations:
            self.operation(operation)

    def _wires_of(self, qubits: Iterable[Any]) -> Wires:
        return tuple([self._wires[qubit] for qubit in qubits])

    def _conditional(self, operation: Any) -> None:
        """Cirq allows no measurement under a condition, so one case cannot bring about the next."""
        outer, body = self._case, operation.without_classical_controls()
        for case in self._records.cases(operation.classical_controls, outer):
            self._case = case
            with self._circuit.when(list(case), list(case.values())), self._out.block():
                self.operation(body)
        self._case = outer

    def _subcircuit(self, operation: Any) -> None:
        count = operation.repetitions
        if operation.repeat_until is not None:
            raise InvalidValueError("repeat_until is not supported: a loop needs a fixed count")
        if isinstance(count, sympy.Basic):
            raise InvalidValueError(
                f"the repetitions must be an integer, got {count}; call cirq.resolve_parameters first"
            )
        if cirq.is_measurement(operation):  # a loop would keep only the last iteration's outcomes
            _check_copies(abs(count), "a subcircuit that measures is written out for each repetition")
            self._all(operation.mapped_circuit().all_operations())
        elif count:
            once = operation.replace(
                repetitions=1 if count > 0 else -1, repetition_ids=None, use_repetition_ids=False
            )
            if abs(count) == 1:
                self._all(once.mapped_circuit().all_operations())
                return
            with self._circuit.repeat(abs(count)), self._out.block():
                self._all(once.mapped_circuit().all_operations())

    def _controlled(self, operation: Any) -> None:
        target = operation.sub_operation
        if not (cirq.has_unitary(target) or cirq.is_parameterized(target)):
            self._kraus(operation, self._wires_of(operation.qubits))
            return
        # No state has two of these sets of levels, so the target acts at most once.
        for levels in self._control_levels(operation):
            with self._out.under(levels):
                self.operation(target)

    def _control_levels(self, operation: Any) -> Iterator[dict[int, int]]:
        wires, values = self._wires_of(operation.controls), operation.control_values
        if isinstance(values, cirq.ProductOfSums):  # a control that accepts every level is no control
            choices = {
                wire: levels
                for wire, levels in zip(wires, values, strict=True)
                if len(levels) < self._circuit.dims[wire]
            }
            _check_copies(math.prod(map(len, choices.values())), "it is written out for each control value")
            wires, rows = tuple(choices), product(*choices.values())
        else:
            rows = values.expand()
        return (dict(zip(wires, map(int, row), strict=True)) for row in rows)

    def _measurement(self, gate: Any, wires: Wires) -> None:
        if gate.confusion_map:
            raise InvalidValueError(
                "a confusion_map is not supported; leave it out, and call "
                "with_noise(qx.NoiseModel(readout=...)) on the result"
            )
        bits = [self._measure(*each) for each in zip(wires, gate.full_invert_mask(), strict=True)]
        self._records.add(gate.mkey, bits)
        self._final.update(zip(wires, bits, strict=True))

    def _measure(self, wire: int, inverted: bool) -> Bit:
        """An invert mask exchanges the records 0 and 1, and leaves the state as it is."""
        levels = self._circuit.dims[wire]
        if levels == 2 or not inverted:
            return self._circuit._measure(wire, invert=bool(inverted))
        exchange = np.eye(levels)[[1, 0, *range(2, levels)]]
        bit = self._circuit.unitary(exchange, wire).measure(wire)
        self._circuit.unitary(exchange, wire)
        return bit

    def _gate(self, operation: Any, wires: Wires) -> None:
        gate, out = operation.gate, self._out
        if out.controls and _is_channel(operation) and not cirq.has_unitary(operation):
            raise InvalidValueError(
                f"the channel {_name(operation)} is not supported under a control, beside symbolic gates"
            )
        if write_gate(out, gate, wires) or write_eigen_gate(out, gate, wires):
            return
        rows = math.prod(cirq.qid_shape(operation))
        has_matrix = rows <= _MAX_MATRIX_ROWS and cirq.has_unitary(operation)
        parts = None if has_matrix and _matrix_comes_first(operation) else _decomposition(operation)
        if parts is not None:
            self._all(parts)
        elif not has_matrix:
            self._kraus(operation, wires)
        elif wires:
            out.gate("unitary", cirq.unitary(operation), *wires)
        else:
            out.phase(float(np.angle(cirq.unitary(operation).item())))

    def _kraus(self, operation: Any, wires: Wires) -> None:
        """The last resort."""
        name, rows = _type_name(operation), math.prod(cirq.qid_shape(operation))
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
        if self._out.controls or not cirq.has_kraus(operation, allow_decompose=False):
            raise InvalidValueError(
                f"{name} is not supported: it has no matrix, Kraus operators or decomposition on its own "
                "qubits"
            )
        check_levels(name, rows)
        self._circuit.kraus(cirq.kraus(with_phasor_as_matrix(operation)), *wires)


def _is_channel(operation: Any) -> bool:
    return any(hasattr(operation.gate, name) for name in ("_kraus_", "_mixture_"))


def _matrix_comes_first(operation: Any) -> bool:
    source = operation if operation.gate is None else operation.gate
    if isinstance(source, _EXACT_DECOMPOSITIONS):
        return False
    return hasattr(source, "_apply_unitary_") or (
        hasattr(source, "_unitary_") and len(operation.qubits) <= _MATRIX_FIRST_WIRES
    )


def _decomposition(operation: Any) -> list[Any] | None:
    """One that borrows qubits is of no use, since they have no wires."""
    parts: list[Any] | None = cirq.decompose_once(operation, default=None)
    own = set(operation.qubits)
    return parts if parts is not None and all(own.issuperset(part.qubits) for part in parts) else None


def _check_copies(count: int, reason: str) -> None:
    if count > _MAX_COPIES:
        raise InvalidValueError(f"{reason}, and {count:,} copies are over the limit of {_MAX_COPIES:,}")
