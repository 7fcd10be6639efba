"""`from_qiskit`: convert a QuantumCircuit, any of Qiskit's kinds of operator, or Aer's noise model."""

from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Operator, Pauli, SparseObservable, SparsePauliOp

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.noise import NoiseModel
from qcompile.frontend.observables.operators import Hermitian
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.frontend.symbolic import arrays
from qcompile.interop.measurements import collapse_mid_circuit_measurements
from qcompile.qiskit.circuits import convert_circuit
from qcompile.qiskit.hamiltonians import expand_projectors
from qcompile.qiskit.noise_models import AerNoise, is_aer_model
from qcompile.qiskit.parameters import coefficient, declare

_ASCII_LETTERS = np.frombuffer(b"IXZY", np.uint8)
"""The letter for a qubit with the symplectic bits x and z is at the index x + 2z."""


def convert(x: Any, noise_model: Any = None) -> Circuit | PauliSum | NoiseModel:
    if noise_model is not None and not (isinstance(x, QuantumCircuit) and is_aer_model(noise_model)):
        raise InvalidTypeError(
            f"from_qiskit: noise_model must be Aer's NoiseModel, and goes with a QuantumCircuit; got "
            f"{show(noise_model)} with {show(x)}"
        )
    if is_aer_model(x):
        return AerNoise(x).as_noise_model()
    if isinstance(x, QuantumCircuit):
        circuit = Circuit(x.num_qubits)
        noise = None if noise_model is None else AerNoise(noise_model)
        measurements = convert_circuit(x, circuit, declare(x.parameters, circuit.parameter), noise=noise)
        collapse_mid_circuit_measurements(circuit, measurements.final_wires)
        return circuit
    if isinstance(x, SparsePauliOp):
        return pauli_sum(x)
    if isinstance(x, Pauli):
        return pauli_sum(SparsePauliOp(x))
    if isinstance(x, SparseObservable):
        return pauli_sum(expand_projectors(x))
    if isinstance(x, Operator):
        if x.input_dims() != x.output_dims():
            raise InvalidValueError(
                "from_qiskit: an observable must be square, but the Operator takes the dimensions "
                f"{x.input_dims()} to {x.output_dims()}"
            )
        return Hermitian(x.data, *reversed(range(len(x.input_dims()))))
    raise InvalidTypeError(
        "from_qiskit: expected a QuantumCircuit, SparsePauliOp, Pauli, SparseObservable or Operator, "
        f"or Aer's NoiseModel; got {show(x)}"
    )


def pauli_sum(operator: SparsePauliOp) -> PauliSum:
    labels = [row.tobytes().decode() for row in _ASCII_LETTERS[operator.paulis.x + 2 * operator.paulis.z]]
    terms = zip(labels, operator.coeffs.tolist(), strict=True)
    if operator.coeffs.dtype != object:  # no coefficient has a parameter
        return PauliSum.from_labels(terms, label_order="wire0_first")
    scope = declare(operator.parameters, arrays.parameter)
    total = PauliSum()
    for label, weight in terms:
        total += PauliSum.from_labels({label: 1}, label_order="wire0_first") @ coefficient(weight, scope)
    return total
