"""IQP circuits on thousands of qubits: Monte Carlo expectation values, their gradients, and the MMD loss.

Between its Hadamard layers, the circuit gives a bit string z the phase φ(z) = Σ θ_g (-1)^{g·z}. A *sample* is
a random z. An *operator* is a Pauli word whose mean is wanted, and its *mask* a is the set of wires on which
it has Z or Y. `estimator.py` averages over the samples a function of Δ(z) = φ(z) - φ(z⊕a).
"""

from qcompile.iqp.bit_flip import BitFlipModel
from qcompile.iqp.data import median_heuristic, starting_angles
from qcompile.iqp.mmd import MMD
from qcompile.iqp.model import Model
from qcompile.iqp.phase import Phase
from qcompile.iqp.sets import lattice_gates, local_gates, pauli_observables, random_gates

__all__ = [
    "MMD",
    "BitFlipModel",
    "Model",
    "Phase",
    "lattice_gates",
    "local_gates",
    "median_heuristic",
    "pauli_observables",
    "random_gates",
    "starting_angles",
]
