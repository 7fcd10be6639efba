"""Qulacs on a state allocated beforehand. Its optimizer and the copy of the result are not timed."""

from typing import Any

import qulacs
from qulacs.circuit import QuantumCircuitOptimizer

from benchmarks.description import Array, Gate, Workload
from benchmarks.fermions import as_pauli_rotations
from benchmarks.simulators import Prepared, Setup

GATES: dict[str, Any] = {
    "h": qulacs.gate.H,
    "x": qulacs.gate.X,
    "p": qulacs.gate.U1,
    "ccx": qulacs.gate.TOFFOLI,
    "cswap": qulacs.gate.FREDKIN,
    "cx": qulacs.gate.CNOT,
    "cz": qulacs.gate.CZ,
    "swap": qulacs.gate.SWAP,
}
WORDS = {"rx": "X", "ry": "Y", "rz": "Z", "rxx": "XX", "ryy": "YY", "rzz": "ZZ"}


def forward(setup: Setup) -> Prepared | None:
    if setup.form != "plain" and any(gate.name == "excitation" for gate in setup.workload.layer):
        return None  # long Pauli rotations do not fit in a block, and the optimizer is slow to find that out
    circuit = _circuit(setup.workload, trainable=False)
    if setup.form != "plain":
        QuantumCircuitOptimizer().optimize(circuit, int(setup.form.removeprefix("blocks ")))
    state = qulacs.QuantumState(setup.workload.width)

    def call(_: Array) -> None:
        state.set_zero_state()
        circuit.update_quantum_state(state)

    return Prepared(call, read=lambda _: state.get_vector())


def gradient(setup: Setup) -> Prepared:
    workload = setup.workload
    circuit = _circuit(workload, trainable=True)
    observable = _observable(workload)
    state = qulacs.QuantumState(workload.width)

    def call(_: Array) -> tuple[float, list[float]]:
        # backprop keeps its state to itself, so the value takes a forward run of its own.
        state.set_zero_state()
        circuit.update_quantum_state(state)
        return observable.get_expectation_value(state), circuit.backprop(observable)

    gates = list(as_pauli_rotations(workload.gates()))
    return Prepared(call, read=lambda result: (result[0], -workload.gather_gradient(gates, result[1])))


def call(setup: Setup) -> Prepared:
    """On a density matrix, where its noise gates sum over their branches and draw none."""
    workload = setup.workload
    circuit = _merge_rotations(_circuit(workload, trainable=False))
    observable, state = _observable(workload), qulacs.DensityMatrix(workload.width)

    def energy(_: Array) -> Any:
        state.set_zero_state()
        circuit.update_quantum_state(state)
        return observable.get_expectation_value(state)

    return Prepared(energy)


def _merge_rotations(circuit: Any) -> Any:
    """RY and RZ on one qubit as one gate. The optimizer would not do: it takes noise for the identity."""
    gates: list[Any] = []
    for gate in map(circuit.get_gate, range(circuit.get_gate_count())):
        gates.append(gate)
        last = [(step.get_name(), step.get_target_index_list()) for step in gates[-2:]]
        if last == [(name, gate.get_target_index_list()) for name in ("Y-rotation", "Z-rotation")]:
            gates[-2:] = [qulacs.gate.merge(gates[-2:])]
    merged = qulacs.QuantumCircuit(circuit.get_qubit_count())
    for gate in gates:
        merged.add_gate(gate)
    return merged


def _observable(workload: Workload) -> Any:
    observable = qulacs.Observable(workload.width)
    for term in workload.observable:
        factors = zip(term.paulis, _qubits(workload, term.wires), strict=True)
        observable.add_operator(term.coefficient, " ".join(f"{pauli} {qubit}" for pauli, qubit in factors))
    return observable


def _qubits(workload: Workload, wires: tuple[int, ...]) -> list[int]:
    return [workload.width - 1 - wire for wire in wires]  # qubit 0 is the least significant


def _circuit(workload: Workload, trainable: bool) -> Any:
    circuit: Any = (qulacs.ParametricQuantumCircuit if trainable else qulacs.QuantumCircuit)(workload.width)
    values = workload.angles()
    for gate in as_pauli_rotations(workload.gates()):
        qubits, arguments = _qubits(workload, gate.wires), gate.arguments(values)
        if trainable and gate.parameter is not None:
            circuit.add_parametric_gate(_rotation("Parametric", gate, qubits, *arguments))
        elif gate.word or gate.name in WORDS:
            circuit.add_gate(_rotation("", gate, qubits, *arguments))
        elif gate.name in ("cp", "mcz"):
            target = qulacs.gate.U1(qubits[-1], *arguments) if arguments else qulacs.gate.Z(qubits[-1])
            phase = qulacs.gate.to_matrix_gate(target)
            for control in qubits[:-1]:
                phase.add_control_qubit(control, 1)
            circuit.add_gate(phase)
        elif gate.name == "unitary":
            circuit.add_gate(qulacs.gate.DenseMatrix(qubits[::-1], *arguments))
        elif gate.name == "depolarize":
            noise = (
                qulacs.gate.DepolarizingNoise if len(qubits) == 1 else qulacs.gate.TwoQubitDepolarizingNoise
            )
            circuit.add_gate(noise(*qubits, gate.error_probability))
        else:
            circuit.add_gate(GATES[gate.name](*qubits, *arguments))
    return circuit


def _rotation(kind: str, gate: Gate, qubits: list[int], angle: float) -> Any:
    """Qulacs rotates by exp(+iθP/2), so angles and derivatives change sign."""
    if len(qubits) == 1:
        return getattr(qulacs.gate, kind + gate.name.upper())(*qubits, -angle)
    codes = ["IXYZ".index(letter) for letter in gate.word or WORDS[gate.name]]
    return getattr(qulacs.gate, kind + "PauliRotation")(qubits, codes, -angle)
