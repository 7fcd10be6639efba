"""PauliEvolutionGate and HamiltonianGate as the exact exp(-iHt), as Qiskit's Statevector applies them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from qiskit.quantum_info import PauliList, SparseObservable, SparsePauliOp
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.operators import Hermitian, I, X, Y, Z
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.qiskit.operators import pauli_words
from qcompile.qiskit.parameters import Real

MOST_DENSE_QUBITS = 10

_PAULIS = {"X": X, "Y": Y, "Z": Z}


def evolve(
    circuit: Circuit, operator: Any, time: Real, wires: Sequence[int], controls: dict[int, int]
) -> None:
    hamiltonian, levels = _without_controls(operator)
    controls = controls | {wires[qubit]: level for qubit, level in levels.items()}
    for part in _commuting_parts(pauli_words(hamiltonian)):
        if len(part) == 1:
            [(letters, qubits, weight)] = part.to_sparse_list()
            _rotate(circuit, weight.real * time, letters, [wires[qubit] for qubit in qubits], controls)
        else:
            _evolve_densely(circuit, part, time, wires, controls)


def _without_controls(operator: Any) -> tuple[SparseObservable, dict[int, int]]:
    """Qiskit controls an evolution by putting the same projector into each term. Take those out again."""
    summands = operator if isinstance(operator, list) else [operator]
    terms = [
        (dict(zip(qubits, letters, strict=True)), weight)
        for summand in summands
        for letters, qubits, weight in summand.to_sparse_list()
        if weight
    ]
    levels = {
        qubit: int(letter)
        for qubit, letter in (terms[0][0].items() if terms else ())
        if letter in "01" and all(word.get(qubit) == letter for word, _ in terms)
    }
    rest = [({qubit: word[qubit] for qubit in word if qubit not in levels}, weight) for word, weight in terms]
    sparse = [("".join(word.values()), list(word), weight) for word, weight in rest]
    return SparseObservable.from_sparse_list(sparse, summands[0].num_qubits), levels


def _commuting_parts(words: SparsePauliOp) -> Iterator[SparsePauliOp]:
    """The smallest sums of terms that commute with each other, so that the exponential is their product."""
    crossings = csr_array(words.paulis.x, dtype=np.int32) @ csr_array(words.paulis.z, dtype=np.int32).T
    anticommuting = crossings + crossings.T
    anticommuting.data %= 2
    anticommuting.eliminate_zeros()
    count, labels = connected_components(anticommuting, directed=False)
    return (words[np.flatnonzero(labels == label)] for label in range(count))


def _rotate(circuit: Circuit, phase: Real, letters: str, wires: list[int], controls: dict[int, int]) -> None:
    """exp(-i·phase·word)."""
    word: PauliSum = I(0)
    for letter, wire in zip(letters, wires, strict=True):
        word = word @ _PAULIS[letter](wire)
    circuit.pauli_rotation(2 * phase, word, controls=controls)


def _evolve_densely(
    circuit: Circuit, part: SparsePauliOp, time: Real, wires: Sequence[int], controls: dict[int, int]
) -> None:
    flips, signs = part.paulis.x, part.paulis.z
    qubits = np.flatnonzero((flips | signs).any(axis=0))
    if len(qubits) > MOST_DENSE_QUBITS:
        raise InvalidValueError(
            f"a PauliEvolutionGate is the exact exponential, and terms that do not commute may span at most "
            f"{MOST_DENSE_QUBITS} qubits, not {len(qubits)}; for its product formula, pass "
            'circuit.decompose(["PauliEvolution"])'
        )
    narrow = PauliList.from_symplectic(signs[:, qubits], flips[:, qubits])
    targets = [wires[qubit] for qubit in reversed(qubits)]
    evolve_by_matrix(circuit, SparsePauliOp(narrow, part.coeffs).to_matrix(), time, targets, controls)


def evolve_by_matrix(
    circuit: Circuit, hamiltonian: Any, time: Real, targets: Sequence[int], controls: dict[int, int]
) -> None:
    """The first target is the most significant digit of the matrix's indices."""
    energies, basis = np.linalg.eigh(hamiltonian)
    if isinstance(time, float):
        circuit.unitary(basis * np.exp(-1j * time * energies) @ basis.conj().T, *targets, controls=controls)
        return
    # In the eigenbasis the terms are words of Z, which commute, so one Trotter step is exact.
    circuit.unitary(basis.conj().T, *targets)
    circuit.evolve(Hermitian(np.diag(energies), *targets), time, controls=controls)
    circuit.unitary(basis, *targets)
