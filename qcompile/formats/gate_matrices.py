"""The matrix of a few gates with constant angles, found by running them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import Statement
from qcompile.frontend.lowering import lower_circuit
from qcompile.ir.interpreter import interpret


def matrix_of(steps: Sequence[Statement], wire_count: int) -> NDArray[np.complex128]:
    """The steps are run on the rows of the identity. At least one further wire stands for its columns."""
    size, columns = 2**wire_count, max(wire_count, 1)
    state = _run(steps, wire_count + columns, np.eye(size, 2**columns, dtype=complex).ravel())
    return np.reshape(state, (size, -1))[:, :size]


def diagonal_of(steps: Sequence[Statement], wire_count: int) -> NDArray[np.complex128]:
    """For steps that are all diagonal."""
    return _run(steps, wire_count, np.ones(2**wire_count, complex))


def _run(
    steps: Sequence[Statement], wire_count: int, start: NDArray[np.complex128]
) -> NDArray[np.complex128]:
    circuit = Circuit(wire_count)
    circuit._recording.extend("load", steps)
    return interpret(lower_circuit(circuit).module, None, start)
