"""Circuits and operators from other libraries. Each library is imported only when it is used."""

from collections.abc import Iterable
from typing import Any


def from_qiskit(x: Any) -> Any:
    """A Circuit from a QuantumCircuit, or an observable from an operator. Qiskit's qubit k is wire k."""
    from qcompile.interop.qiskit.conversion import convert

    return convert(x)


def from_cirq(x: Any, *, qubits: Iterable[Any] | None = None) -> Any:
    """A Circuit or an observable from Cirq's. `qubits` lists the qubit of each wire."""
    from qcompile.interop.cirq.conversion import convert

    return convert(x, qubits)


def from_pennylane(x: Any, *, wires: Iterable[Any] | None = None) -> Any:
    """A Circuit from a tape, or an observable from an operator. `wires` lists the label of each wire."""
    from qcompile.interop.pennylane import convert

    return convert(x, wires)


def from_openfermion(x: Any) -> Any:
    """An observable from a QubitOperator. Its qubit k is wire k."""
    from qcompile.interop.openfermion import convert

    return convert(x)
