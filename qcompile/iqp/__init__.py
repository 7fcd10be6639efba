"""IQP circuits on thousands of qubits: Monte Carlo expectation values, their gradients, and the MMD loss."""

from qcompile.iqp.data import median_heuristic, starting_angles
from qcompile.iqp.mmd import MMD
from qcompile.iqp.model import Model
from qcompile.iqp.phase import Phase
from qcompile.iqp.sets import lattice_gates, local_gates, pauli_observables, random_gates
from qcompile.iqp.twin import BitFlipModel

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
