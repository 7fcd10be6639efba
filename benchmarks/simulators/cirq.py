"""Cirq's own simulator on qudits, which qsim lacks. Its merging of gates is not timed."""

from typing import Any

import cirq
import numpy as np

from benchmarks.description import Array, Gate
from benchmarks.simulators import Prepared, Setup


class _Sum(cirq.ArithmeticGate):
    """`csum` as a permutation, which Cirq applies by copying slices."""

    def __init__(self, dimension: int) -> None:
        self.dimension = dimension

    def registers(self) -> Any:
        return [self.dimension], [self.dimension]

    def with_registers(self, *registers: Any) -> Any:
        raise NotImplementedError

    def apply(self, *digits: int) -> Any:
        return digits[0], sum(digits)


def forward(setup: Setup) -> Prepared:
    workload, values = setup.workload, setup.workload.angles()
    qudits = cirq.LineQid.range(workload.width, dimension=workload.dimension)
    circuit = cirq.Circuit(
        _gate(gate, values, workload.dimension).on(*(qudits[wire] for wire in gate.wires))
        for gate in workload.gates()
    )

    def as_matrix(group: Any) -> Any:
        matrix = cirq.unitary(group).astype(setup.precision)
        return cirq.MatrixGate(matrix, qid_shape=cirq.qid_shape(group), unitary_check=False).on(*group.qubits)

    span = int(setup.form.removeprefix("merged "))
    circuit = cirq.merge_k_qubit_unitaries(circuit, k=span, rewriter=as_matrix)
    simulator = cirq.Simulator(dtype=np.dtype(setup.precision).type)
    return Prepared(lambda _: simulator.simulate(circuit, qubit_order=qudits).final_state_vector)


def _gate(gate: Gate, values: Array, dimension: int) -> Any:
    if gate.name == "csum":
        return _Sum(dimension)
    matrix = np.eye(dimension, dtype=complex)
    if gate.name == "fourier":
        matrix = np.fft.ifft(matrix, norm="ortho")
    else:
        rotation = getattr(cirq, gate.name)(*gate.arguments(values))
        matrix[np.ix_(gate.levels, gate.levels)] = cirq.unitary(rotation)
    return cirq.MatrixGate(matrix, qid_shape=(dimension,))
