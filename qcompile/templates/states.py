"""Dicke states, by the construction of Bärtschi and Eidenbenz."""

import math
from collections.abc import Iterable

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_integer, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.templates.arguments import adding


def dicke(circuit: Circuit, ones: int, *, wires: Iterable[int] | None = None) -> Circuit:
    """Takes |0…0⟩ to the equal superposition of the basis states in which `ones` wires are 1.

    After its X gates, every gate conserves the number of ones.
    """
    with adding("dicke", circuit, wires) as qubits:
        ones = check_integer("dicke", "ones", ones)
        if not 0 <= ones <= len(qubits):
            raise InvalidValueError(
                f"dicke: ones must be 0 to {len(qubits)}, the number of wires, got {show(ones)}"
            )
        for wire in qubits[len(qubits) - ones :]:
            circuit.x(wire)
        # The first `length` wires hold zeros and then a block of ones. The last of those wires keeps its 1
        # with the probability block/length. Otherwise that 1 moves to the front of the block.
        for length in range(len(qubits), 1, -1):
            settled = len(qubits) - length
            for block in range(max(ones - settled, 1), min(ones, length - 1) + 1):
                front = length - block
                angle = 2 * math.acos(math.sqrt(block / length))
                controls = [qubits[front]] if block > 1 else None
                circuit.single_excitation(angle, qubits[front - 1], qubits[length - 1], controls=controls)
    return circuit
