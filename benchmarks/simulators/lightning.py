"""PennyLane's lightning.qubit, called on a prebuilt tape, so that no QNode overhead is timed."""

from typing import Any

import numpy as np
import pennylane as qml

from benchmarks.simulators import Prepared, Setup

GATES = {
    "h": qml.Hadamard,
    "cx": qml.CNOT,
    "cz": qml.CZ,
    "swap": qml.SWAP,
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "rzz": qml.IsingZZ,
    "cp": qml.ControlledPhaseShift,
    "unitary": qml.QubitUnitary,
}


def forward(setup: Setup) -> Prepared:
    device, tape = _device(setup), _tape(setup, qml.state())
    return Prepared(lambda _: device.execute(tape))


def gradient(setup: Setup) -> Prepared:
    workload = setup.workload
    words = [
        qml.pauli.PauliWord(dict(zip(term.wires, term.paulis, strict=True))).operation()
        for term in workload.observable
    ]
    hamiltonian = qml.Hamiltonian([term.coefficient for term in workload.observable], words)
    device, tape = _device(setup), _tape(setup, qml.expval(hamiltonian))
    return Prepared(
        lambda _: device.execute_and_compute_derivatives([tape]),
        read=lambda result: (result[0][0], workload.gather_gradient(result[1][0])),
    )


def _device(setup: Setup) -> Any:
    device = qml.device("lightning.qubit", setup.workload.width, c_dtype=np.dtype(setup.precision).type)
    device.execute(qml.tape.QuantumScript([], [qml.expval(qml.Z(0))]))  # allocates the state
    return device


def _tape(setup: Setup, measurement: Any) -> Any:
    values, gates = setup.workload.angles(), list(setup.workload.gates())
    operations = [GATES[gate.name](*gate.arguments(values), wires=gate.wires) for gate in gates]
    with_argument = [gate for gate in gates if gate.arguments(values)]
    trainable = [index for index, gate in enumerate(with_argument) if gate.parameter is not None]
    return qml.tape.QuantumScript(operations, [measurement], trainable_params=trainable)
