"""Qulacs on a state allocated beforehand. Its optimizer and the copy of the result are not timed."""

from typing import Any

import qulacs
from qulacs.circuit import QuantumCircuitOptimizer

from benchmarks.simulators import Prepared, Setup
from benchmarks.workloads import Array, Gate, Workload

FIXED: dict[str, Any] = {
    "h": qulacs.gate.H,
    "cx": qulacs.gate.CNOT,
    "cz": qulacs.gate.CZ,
    "swap": qulacs.gate.SWAP,
}
PAULI_CODES = {"rx": [1], "ry": [2], "rz": [3], "rzz": [3, 3]}


def forward(setup: Setup) -> Prepared:
    circuit = _circuit(setup.workload, trainable=False)
    if setup.form == "light":
        QuantumCircuitOptimizer().optimize_light(circuit)
    elif setup.form != "plain":
        QuantumCircuitOptimizer().optimize(circuit, int(setup.form.removeprefix("blocks ")))
    state = qulacs.QuantumState(setup.workload.width)

    def call(_: Array) -> None:
        state.set_zero_state()
        circuit.update_quantum_state(state)

    return Prepared(call, read=lambda _: state.get_vector())


def gradient(setup: Setup) -> Prepared:
    workload = setup.workload
    circuit = _circuit(workload, trainable=True)
    observable = qulacs.Observable(workload.width)
    for term in workload.observable:
        factors = zip(term.paulis, _qubits(workload, term.wires), strict=True)
        observable.add_operator(term.coefficient, " ".join(f"{pauli} {qubit}" for pauli, qubit in factors))
    state = qulacs.QuantumState(workload.width)

    def call(_: Array) -> tuple[float, list[float]]:
        # backprop keeps its state to itself, so the value takes a forward run of its own.
        state.set_zero_state()
        circuit.update_quantum_state(state)
        return observable.get_expectation_value(state), circuit.backprop(observable)

    return Prepared(call, read=lambda result: (result[0], -workload.gather_gradient(result[1])))


def _qubits(workload: Workload, wires: tuple[int, ...]) -> list[int]:
    return [workload.width - 1 - wire for wire in wires]  # qubit 0 is the least significant


def _circuit(workload: Workload, trainable: bool) -> Any:
    circuit: Any = (qulacs.ParametricQuantumCircuit if trainable else qulacs.QuantumCircuit)(workload.width)
    values = workload.angles()
    for gate in workload.gates():
        qubits, arguments = _qubits(workload, gate.wires), gate.arguments(values)
        if trainable and gate.parameter is not None:
            circuit.add_parametric_gate(_rotation("Parametric", gate, qubits, *arguments))
        elif gate.name in PAULI_CODES:
            circuit.add_gate(_rotation("", gate, qubits, *arguments))
        elif gate.name == "cp":
            phase = qulacs.gate.to_matrix_gate(qulacs.gate.U1(qubits[1], *arguments))
            phase.add_control_qubit(qubits[0], 1)
            circuit.add_gate(phase)
        elif gate.name == "unitary":
            circuit.add_gate(qulacs.gate.DenseMatrix(qubits[::-1], *arguments))
        else:
            circuit.add_gate(FIXED[gate.name](*qubits))
    return circuit


def _rotation(kind: str, gate: Gate, qubits: list[int], angle: float) -> Any:
    """Qulacs rotates by exp(+iθP/2), so angles and derivatives change sign."""
    if len(qubits) == 1:
        return getattr(qulacs.gate, kind + gate.name.upper())(*qubits, -angle)
    return getattr(qulacs.gate, kind + "PauliRotation")(qubits, PAULI_CODES[gate.name], -angle)
