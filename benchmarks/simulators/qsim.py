"""qsim's native entry point, on a circuit translated beforehand, so that Cirq's overhead is not timed."""

from typing import Any

import cirq
import numpy as np
import qsimcirq

from benchmarks.description import Gate
from benchmarks.fermions import as_matrices
from benchmarks.simulators import Prepared, Setup

GATES: dict[str, Any] = {
    "h": lambda: cirq.H,
    "x": lambda: cirq.X,
    "p": lambda angle: cirq.ZPowGate(exponent=angle / np.pi),
    "ccx": lambda: cirq.CCX,
    "cswap": lambda: cirq.CSWAP,
    "cx": lambda: cirq.CNOT,
    "cz": lambda: cirq.CZ,
    "swap": lambda: cirq.SWAP,
    "rx": cirq.rx,
    "ry": cirq.ry,
    "rz": cirq.rz,
    "rxx": lambda angle: cirq.XXPowGate(exponent=angle / np.pi, global_shift=-0.5),
    "ryy": lambda angle: cirq.YYPowGate(exponent=angle / np.pi, global_shift=-0.5),
    "rzz": lambda angle: cirq.ZZPowGate(exponent=angle / np.pi, global_shift=-0.5),
    "cp": lambda angle: cirq.CZPowGate(exponent=angle / np.pi),
    "unitary": cirq.MatrixGate,
}


def forward(setup: Setup) -> Prepared:
    values = setup.workload.angles()
    qubits = cirq.LineQubit.range(setup.workload.width)
    circuit = cirq.Circuit(
        _operation(gate, values, [qubits[wire] for wire in gate.wires])
        for gate in as_matrices(setup.workload.gates(), values)
    )
    idle = set(qubits) - circuit.all_qubits()  # the translation would drop these
    circuit.append(cirq.I.on_each(idle))
    translated, _ = qsimcirq.QSimCircuit(circuit).translate_cirq_to_qsim(qubits)
    options = qsimcirq.QSimOptions(
        max_fused_gate_size=int(setup.form.removeprefix("fusion ")),
        cpu_threads=setup.threads,
        denormals_are_zeros=True,
    )
    arguments = options.as_dict() | {"c": translated, "s": 0}
    return Prepared(
        lambda _: qsimcirq.qsim.qsim_simulate_fullstate(arguments, 0),
        read=lambda floats: floats.view(np.complex64),
    )


def _operation(gate: Gate, values: Any, qubits: list[Any]) -> Any:
    if gate.name == "mcz":
        return cirq.Z(qubits[-1]).controlled_by(*qubits[:-1])
    return GATES[gate.name](*gate.arguments(values)).on(*qubits)
