"""Find the occupied orbitals of a molecule whose orbitals are not in the order of their energies."""

from itertools import combinations

import numpy as np

from qcompile._support.arrays import Array
from qcompile.frontend.observables.molecular import MolecularHamiltonian

_LEAST_GAIN = 1e-8
"""In hartree. Determinants that are closer than this are degenerate, and the one at hand is kept."""


def lowest_determinant(molecule: MolecularHamiltonian) -> tuple[Array, float]:
    """The number of electrons in each orbital, and the energy.

    The search starts with the first orbitals filled. Each round exchanges the occupations of the two orbitals
    for which that lowers the energy most.
    """
    orbitals = np.arange(molecule.orbitals)
    occupations = np.sum([orbitals < count for count in molecule.electrons], axis=0)
    while True:
        candidates = np.tile(occupations, (1 + len(orbitals) * (len(orbitals) - 1) // 2, 1))
        for candidate, (p, q) in zip(candidates[1:], combinations(orbitals, 2), strict=True):
            candidate[[p, q]] = candidate[[q, p]]
        energies = _energies(molecule, candidates)
        if not energies.min() < energies[0] - _LEAST_GAIN:
            return occupations, float(energies[0])
        occupations = candidates[energies.argmin()]


def _energies(molecule: MolecularHamiltonian, occupations: Array) -> Array:
    """For each row of occupations. The unpaired electrons all have one spin."""
    coulomb, exchange = np.einsum("ppqq->pq", molecule.two_body), np.einsum("pqqp->pq", molecule.two_body)
    energies: Array = molecule.constant + occupations @ molecule.one_body.diagonal()
    energies += (occupations @ coulomb * occupations).sum(axis=1) / 2
    for of_one_spin in (occupations >= 1, occupations == 2):
        energies -= (of_one_spin @ exchange * of_one_spin).sum(axis=1) / 2
    return energies
