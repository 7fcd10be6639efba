"""Qiskit Aer's state-vector and density-matrix methods with gate fusion, on its native gates."""

from collections.abc import Callable
from math import pi
from typing import Any

from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import depolarizing_error

from benchmarks.description import Workload
from benchmarks.fermions import as_matrices
from benchmarks.simulators import Prepared, Setup


def forward(setup: Setup) -> Prepared:
    circuit = _circuit(setup.workload)
    circuit.save_statevector()
    return _prepare(setup, circuit, "statevector", lambda result: result.get_statevector().data)


def call(setup: Setup) -> Prepared:
    workload, circuit = setup.workload, _circuit(setup.workload)
    labels = [(term.label(workload.width), term.coefficient) for term in workload.observable]
    circuit.save_expectation_value(SparsePauliOp.from_list(labels), circuit.qubits)
    return _prepare(setup, circuit, "density_matrix", lambda result: result.data()["expectation_value"])


def _circuit(workload: Workload) -> Any:
    width, values = workload.width, workload.angles()
    circuit = QuantumCircuit(width)
    for gate in as_matrices(workload.gates(), values):
        qubits = [width - 1 - wire for wire in gate.wires]  # qubit 0 is the least significant
        if gate.name == "unitary":
            circuit.unitary(gate.matrix, qubits[::-1])
        elif gate.name == "mcz":
            circuit.mcp(pi, qubits[:-1], qubits[-1])
        elif gate.name == "depolarize":
            # As Kraus operators, which run about twice as fast as the error itself.
            circuit.append(depolarizing_error(gate.angle, len(qubits)).to_quantumchannel(), qubits)
        else:
            getattr(circuit, gate.name)(*gate.arguments(values), *qubits)
    return circuit


def _prepare(setup: Setup, circuit: Any, method: str, read: Callable[[Any], Any]) -> Prepared:
    simulator = AerSimulator(
        method=method,
        precision="single" if setup.precision == "complex64" else "double",
        max_parallel_threads=setup.threads,
        fusion_enable=True,
        fusion_max_qubit=int(setup.form.removeprefix("fusion ")),
    )
    return Prepared(lambda _: simulator.run(circuit, shots=1).result(), read)
