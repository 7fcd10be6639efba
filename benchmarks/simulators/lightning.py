"""PennyLane's lightning.qubit, called on a prebuilt tape, so that only `call` times a QNode's overhead."""

from typing import Any

import numpy as np
import pennylane as qml

from benchmarks.description import Gate, Workload
from benchmarks.fermions import as_givens_rotations, as_pauli_rotations
from benchmarks.simulators import Prepared, Setup

GATES = {
    "h": qml.Hadamard,
    "x": qml.PauliX,
    "p": qml.PhaseShift,
    "cx": qml.CNOT,
    "cz": qml.CZ,
    "swap": qml.SWAP,
    "ccx": qml.Toffoli,
    "cswap": qml.CSWAP,
    "mcz": lambda wires: qml.ctrl(qml.Z(wires[-1]), wires[:-1]),
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "rxx": qml.IsingXX,
    "ryy": qml.IsingYY,
    "rzz": qml.IsingZZ,
    "cp": qml.ControlledPhaseShift,
    "single_excitation": qml.SingleExcitation,
    "double_excitation": qml.DoubleExcitation,
    "pauli": qml.PauliRot,
    "unitary": qml.QubitUnitary,
}


def forward(setup: Setup) -> Prepared | None:
    workload = setup.workload
    if setup.form == "Pauli rotations" and not any(gate.name == "excitation" for gate in workload.layer):
        return None
    spell = as_pauli_rotations if setup.form == "Pauli rotations" else as_givens_rotations
    operations = _merge_euler_angles(build_operations(list(spell(workload.gates())), workload.angles()))
    device, tape = _device(setup), qml.tape.QuantumScript(operations, [qml.state()])
    return Prepared(lambda _: device.execute(tape))


def gradient(setup: Setup) -> Prepared | None:
    workload, values = setup.workload, setup.workload.angles()
    hamiltonian = build_hamiltonian(workload)
    if setup.form == "sparse":
        if len(workload.observable) < 100:  # the matrix pays only where many terms share their entries
            return None
        wires = range(workload.width)
        matrix = hamiltonian.sparse_matrix(wires)
        matrix.data[abs(matrix.data) < 1e-14] = 0  # most entries cancel, but for rounding
        matrix.eliminate_zeros()
        hamiltonian = qml.SparseHamiltonian(matrix.astype(setup.precision), wires)
    gates = list(as_givens_rotations(workload.gates()))
    with_argument = [gate for gate in gates if gate.arguments(values)]
    trainable = [index for index, gate in enumerate(with_argument) if gate.parameter is not None]
    tape = qml.tape.QuantumScript(
        build_operations(gates, values), [qml.expval(hamiltonian)], trainable_params=trainable
    )
    device = _device(setup)
    return Prepared(
        lambda _: device.execute_and_compute_derivatives([tape]),
        read=lambda result: (result[0][0], workload.gather_gradient(gates, result[1][0])),
    )


def call(setup: Setup) -> Prepared:
    gates, hamiltonian = list(as_givens_rotations(setup.workload.gates())), build_hamiltonian(setup.workload)

    @qml.qnode(_device(setup), diff_method=None)
    def circuit(values: Any) -> Any:
        build_operations(gates, values)
        return qml.expval(hamiltonian)

    return Prepared(circuit)


def _device(setup: Setup) -> Any:
    device = qml.device("lightning.qubit", setup.workload.width, c_dtype=np.dtype(setup.precision).type)
    device.execute(qml.tape.QuantumScript([], [qml.expval(qml.Z(0))]))  # allocates the state
    return device


def build_hamiltonian(workload: Workload) -> Any:
    weights = [term.coefficient for term in workload.observable]
    words = [
        qml.pauli.PauliWord(dict(zip(term.wires, term.paulis, strict=True))).operation()
        for term in workload.observable
    ]
    return words[0] if weights == [1] else qml.Hamiltonian(weights, words)


def build_operations(gates: list[Gate], values: Any) -> list[Any]:
    return [GATES[g.name](*g.arguments(values), *([g.word] if g.word else []), wires=g.wires) for g in gates]


def _merge_euler_angles(operations: list[Any]) -> list[Any]:
    """RZ, RY, RZ on one wire as a `Rot`, which takes one pass. Its adjoint method would split them again."""
    merged: list[Any] = []
    for operation in operations:
        merged.append(operation)
        last = merged[-3:]
        if [(step.name, step.wires) for step in last] == [(n, operation.wires) for n in ("RZ", "RY", "RZ")]:
            merged[-3:] = [qml.Rot(*(step.data[0] for step in last), wires=operation.wires)]
    return merged
