"""Qiskit Aer's state-vector method with gate fusion, on a circuit of its native gates."""

from math import pi

from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator

from benchmarks.fermions import as_matrices
from benchmarks.simulators import Prepared, Setup


def forward(setup: Setup) -> Prepared:
    width, values = setup.workload.width, setup.workload.angles()
    circuit = QuantumCircuit(width)
    for gate in as_matrices(setup.workload.gates(), values):
        qubits = [width - 1 - wire for wire in gate.wires]  # qubit 0 is the least significant
        if gate.name == "unitary":
            circuit.unitary(gate.matrix, qubits[::-1])
        elif gate.name == "mcz":
            circuit.mcp(pi, qubits[:-1], qubits[-1])
        else:
            getattr(circuit, gate.name)(*gate.arguments(values), *qubits)
    circuit.save_statevector()
    simulator = AerSimulator(
        method="statevector",
        precision="single" if setup.precision == "complex64" else "double",
        max_parallel_threads=setup.threads,
        fusion_enable=True,
        fusion_max_qubit=int(setup.form.removeprefix("fusion ")),
    )
    return Prepared(
        lambda _: simulator.run(circuit, shots=1).result(), read=lambda result: result.get_statevector().data
    )
