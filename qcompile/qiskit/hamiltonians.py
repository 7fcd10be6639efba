"""Qiskit's Hamiltonians: their Pauli words, and the exact exp(-iHt) that `Statevector` applies for them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from qiskit.quantum_info import PauliList, SparseObservable, SparsePauliOp
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from qcompile._support.errors import InvalidValueError, MemoryLimitError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.trotter import MAX_ORDER
from qcompile.frontend.observables.operators import Hermitian
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.qiskit.definitions import MAX_MATRIX_QUBITS
from qcompile.qiskit.parameters import Real

_MAX_WORDS = 1 << 20
_PRODUCT_ERROR = 1e-8
"""The bound on the error of a product formula that stands for an exponential. The error is far smaller."""
_MOST_ROTATIONS = 10**8


def expand_projectors(observable: SparseObservable) -> SparsePauliOp:
    """Multiply out the projectors, so that a term with k of them becomes 2ᵏ Pauli words."""
    counts = [sum(letter not in "XYZ" for letter in letters) for letters, _, _ in observable.to_sparse_list()]
    if sum(2**count - 1 for count in counts) >= _MAX_WORDS:
        raise MemoryLimitError(
            f"the projectors of a SparseObservable, up to {max(counts)} in a term, multiply out to over "
            f"{_MAX_WORDS:,} Pauli words; take probabilities of those qubits instead"
        )
    return SparsePauliOp.from_sparse_observable(observable)


def add_pauli_evolution(
    circuit: Circuit, operator: Any, time: Real, wires: Sequence[int], controls: dict[int, int]
) -> None:
    """Add a PauliEvolutionGate, whose operator may also be a list of operators to be summed."""
    hamiltonian, control_levels = _factor_out_controls(operator if isinstance(operator, list) else [operator])
    controls = controls | {wires[qubit]: level for qubit, level in control_levels.items()}
    for part in _commuting_parts(expand_projectors(hamiltonian)):
        if len(part) == 1:
            [(letters, qubits, weight)] = part.to_sparse_list()
            word = tuple((wires[qubit], letter) for qubit, letter in zip(qubits, letters, strict=True))
            circuit.pauli_rotation(2 * (weight.real * time), PauliSum({word: 1.0}), controls=controls)
            continue
        paulis = part.paulis
        qubits = np.flatnonzero((paulis.x | paulis.z).any(axis=0)).tolist()
        if len(qubits) > MAX_MATRIX_QUBITS:
            _add_converged_product(circuit, part, time, wires, controls)
        else:
            narrowed = PauliList.from_symplectic(paulis.z[:, qubits], paulis.x[:, qubits])
            matrix = SparsePauliOp(narrowed, part.coeffs).to_matrix()
            add_matrix_evolution(circuit, matrix, time, [wires[qubit] for qubit in qubits], controls)


def add_matrix_evolution(
    circuit: Circuit, hamiltonian: Any, time: Real, wires: Sequence[int], controls: dict[int, int]
) -> None:
    """Add exp(-i·hamiltonian·time), for a matrix in Qiskit's order: the first wire is least significant."""
    wires = wires[::-1]
    energies, basis = np.linalg.eigh(hamiltonian)
    if isinstance(time, float):
        circuit.unitary(basis * np.exp(-1j * time * energies) @ basis.conj().T, *wires, controls=controls)
        return
    # In the eigenbasis the terms are words of Z, which commute, so one Trotter step is exact.
    circuit.unitary(basis.conj().T, *wires)
    circuit.evolve(Hermitian(np.diag(energies), *wires), time, controls=controls)
    circuit.unitary(basis, *wires)


def _factor_out_controls(summands: list[Any]) -> tuple[SparseObservable, dict[int, int]]:
    """The sum without the projectors that all its terms share, and the level that each of those selects.

    Qiskit controls an evolution by putting such a projector into each term.
    """
    terms = [
        (dict(zip(qubits, letters, strict=True)), weight)
        for summand in summands
        for letters, qubits, weight in summand.to_sparse_list()
        if weight
    ]
    first_word = terms[0][0] if terms else {}
    control_levels = {
        qubit: int(letter)
        for qubit, letter in first_word.items()
        if letter in "01" and all(word.get(qubit) == letter for word, _ in terms)
    }
    remaining = []
    for word, weight in terms:
        qubits = [qubit for qubit in word if qubit not in control_levels]
        remaining.append(("".join(word[qubit] for qubit in qubits), qubits, weight))
    return SparseObservable.from_sparse_list(remaining, summands[0].num_qubits), control_levels


def _commuting_parts(operator: SparsePauliOp) -> Iterator[SparsePauliOp]:
    """Split a sum into the smallest parts that commute with each other, so their exponentials multiply."""
    x_meets_z = csr_array(operator.paulis.x, dtype=np.int32) @ csr_array(operator.paulis.z, dtype=np.int32).T
    anticommuting = x_meets_z + x_meets_z.T  # two words anticommute if their entry here is odd
    anticommuting.data %= 2
    anticommuting.eliminate_zeros()
    num_parts, part_of = connected_components(anticommuting, directed=False)
    return (operator[np.flatnonzero(part_of == part)] for part in range(num_parts))


def _add_converged_product(
    circuit: Circuit, operator: SparsePauliOp, time: Real, wires: Sequence[int], controls: dict[int, int]
) -> None:
    """Add the shortest of Suzuki's product formulas that is certain to be close to the exponential."""
    advice = 'for its own product formula, pass circuit.decompose(["PauliEvolution"])'
    if not isinstance(time, float):
        raise InvalidValueError(
            "a PauliEvolutionGate is the exact exponential, so if its time is a parameter, terms that do not "
            f"commute may span at most {MAX_MATRIX_QUBITS} qubits; {advice}"
        )
    terms: dict[Any, float] = {}
    for letters, qubits, weight in operator.to_sparse_list():
        word = tuple((wires[qubit], letter) for qubit, letter in zip(qubits, letters, strict=True))
        terms[word] = terms.get(word, 0.0) + weight.real
    extent = abs(time) * sum(map(abs, terms.values()))
    plans, stretch = [], 1.0
    for order in range(4, MAX_ORDER + 1, 2):
        # Some stages run backwards, so the lengths of a step's stages add up to `stretch` times the step.
        outer = 1 / (4 - 4 ** (1 / (order - 1)))
        stretch *= 8 * outer - 1
        # By Taylor's theorem, a step of the extent x is off by (stretchᵏ + 1)·xᵏ/k! at most, k = order + 1.
        constant = (stretch ** (order + 1) + 1) / math.factorial(order + 1)
        steps = max(extent * (constant * extent / _PRODUCT_ERROR) ** (1 / order), 1)
        plans.append((steps * 2 * len(terms) * 5 ** (order // 2 - 1), steps, order))
    rotations, steps, order = min(plans)
    if not rotations <= _MOST_ROTATIONS:
        raise InvalidValueError(
            f"a PauliEvolutionGate is the exact exponential, and this one would take over "
            f"{_MOST_ROTATIONS:,} rotations; {advice}"
        )
    circuit.evolve(PauliSum(terms), time, math.ceil(steps), order, controls=controls)
