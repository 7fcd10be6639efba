"""The matrix of a few gates with constant angles, found by running them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import Statement
from qcompile.frontend.lowering import lower_circuit
from qcompile.ir.interpreter import interpret


def matrix_of(statements: Sequence[Statement], wire_count: int) -> NDArray[np.complex128]:
    """Run the statements on the identity matrix, held as a state whose further wires index the columns."""
    size = 2**wire_count
    column_wires = max(wire_count, 1)  # A global phase has no wires, and a circuit needs one.
    identity = np.eye(size, 2**column_wires, dtype=complex)
    state = _run(statements, wire_count + column_wires, identity.ravel())
    return np.reshape(state, identity.shape)[:, :size]


def diagonal_of(statements: Sequence[Statement], wire_count: int) -> NDArray[np.complex128]:
    """The diagonal of the matrix of statements that are all diagonal."""
    return _run(statements, wire_count, np.ones(2**wire_count, complex))


def _run(
    statements: Sequence[Statement], wires: int, start: NDArray[np.complex128]
) -> NDArray[np.complex128]:
    circuit = Circuit(wires)
    circuit._recording.extend("load", statements)
    return interpret(lower_circuit(circuit).module, None, start)
