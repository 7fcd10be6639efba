"""The quantum Fourier transform."""

import math
from collections.abc import Iterable

from qcompile._support.validation import check_flag
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.templates.arguments import adding


def qft(circuit: Circuit, *, inverse: bool = False, wires: Iterable[int] | None = None) -> Circuit:
    """Take |j⟩ to Σ exp(2πi jk/N) |k⟩ / √N. The first wire is the most significant digit of j and of k."""
    with adding("qft", circuit, wires) as qubits:
        check_flag("qft", "inverse", inverse)
        turn = -math.pi if inverse else math.pi  # the matrix is symmetric, so its conjugate is its inverse
        for place, wire in enumerate(qubits):
            circuit.h(wire)
            for distance, control in enumerate(qubits[place + 1 :], start=1):
                circuit.cp(math.ldexp(turn, -distance), control, wire)
        for place in range(len(qubits) // 2):
            circuit.swap(qubits[place], qubits[-1 - place])
    return circuit
