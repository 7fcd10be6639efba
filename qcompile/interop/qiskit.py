"""Circuits and operators from Qiskit. Its qubit k is wire k."""

from typing import Any

from qcompile.circuit import Circuit
from qcompile.errors import InvalidTypeError
from qcompile.extras import import_extra
from qcompile.observables import PauliSum
from qcompile.validation import show


def convert(x: Any) -> Circuit | PauliSum:
    qiskit = import_extra("qiskit", "qiskit")
    from qcompile.interop.qiskit_circuits import translate_circuit
    from qcompile.interop.qiskit_operators import OPERATORS, translate_operator
    from qcompile.interop.qiskit_parameters import declare

    if isinstance(x, qiskit.QuantumCircuit):
        circuit = Circuit(x.num_qubits)
        translate_circuit(x, circuit, declare(x.parameters, circuit.parameter))
        return circuit
    if isinstance(x, OPERATORS):
        return translate_operator(x)
    raise InvalidTypeError(
        "from_qiskit: expected a QuantumCircuit, SparsePauliOp, Pauli, SparseObservable or Operator, "
        f"got {show(x)}"
    )
