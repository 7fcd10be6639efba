"""The terms of a SparseObservable that have too many projectors to be multiplied out to Pauli words."""

from collections import defaultdict
from typing import TypeAlias

import numpy as np
from qiskit.quantum_info import SparseObservable

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.pauli_sum import PauliSum

Term: TypeAlias = tuple[tuple[int, str], ...]
"""A letter for each of some qubits."""

_MOST_EXPANDED = 12
_PROJECTOR_BITS = 0b1100
"""In Qiskit's code for a letter, one of these bits is set for a projector."""


def split_wide_terms(observables: list[SparseObservable]) -> tuple[list[SparseObservable], dict[Term, Array]]:
    """The observables without their wide terms, and the weight of each such term in each observable."""
    narrow = []
    weights: dict[Term, Array] = defaultdict(lambda: np.zeros(len(observables)))
    for number, observable in enumerate(observables):
        if np.count_nonzero(np.asarray(observable.bit_terms) & _PROJECTOR_BITS) <= _MOST_EXPANDED:
            narrow.append(observable)
            continue
        kept = []
        for letters, qubits, weight in observable.to_sparse_list():
            if sum(letter not in "XYZ" for letter in letters) <= _MOST_EXPANDED:
                kept.append((letters, qubits, weight))
            elif weight.imag:
                raise InvalidValueError(
                    f"Estimator: an observable must be Hermitian, but has the weight {weight}"
                )
            else:
                weights[tuple(zip(qubits, letters, strict=True))][number] += weight.real
        narrow.append(SparseObservable.from_sparse_list(kept, observable.num_qubits))
    return narrow, weights


def with_ancilla(circuit: Circuit, term: Term) -> tuple[Circuit, PauliSum]:
    """A circuit whose new last qubit is 1 where all the projectors hold, and what stands for the term."""
    extended, ancilla = circuit.copy(), circuit.num_wires
    extended._dims += (2,)
    levels = {}
    for wire, letter in term:
        if letter in "rl":
            extended.sdg(wire)
        if letter in "+-rl":
            extended.h(wire)
        if letter not in "XYZ":
            levels[wire] = int(letter in "1-l")
    word = tuple((wire, letter) for wire, letter in term if letter in "XYZ")
    return extended.x(ancilla, controls=levels), PauliSum({word: 0.5, (*word, (ancilla, "Z")): -0.5})
