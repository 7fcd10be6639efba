"""Tell Qiskit's circuits from its operators, and translate either."""

from typing import Any

from qiskit import QuantumCircuit

from qcompile._support.errors import InvalidTypeError
from qcompile._support.validation import show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.interop.measurements import collapse_mid_circuit_measurements
from qcompile.qiskit.circuits import translate_circuit
from qcompile.qiskit.operators import OPERATORS, translate_operator
from qcompile.qiskit.parameters import declare


def convert(x: Any) -> Circuit | PauliSum:
    if isinstance(x, QuantumCircuit):
        circuit = Circuit(x.num_qubits)
        measured = translate_circuit(x, circuit, declare(x.parameters, circuit.parameter))
        collapse_mid_circuit_measurements(circuit, measured.final_wires)
        return circuit
    if isinstance(x, OPERATORS):
        return translate_operator(x)
    raise InvalidTypeError(
        "from_qiskit: expected a QuantumCircuit, SparsePauliOp, Pauli, SparseObservable or Operator, "
        f"got {show(x)}"
    )
