"""Molecules and lattice fermions, under the Jordan-Wigner mapping.

Spatial orbital p is wire 2p (spin up) and wire 2p + 1 (spin down), and 1 means occupied. `electrons` is a
pair (up, down).
"""

from qcompile.chemistry.adapt import adapt_vqe
from qcompile.chemistry.ansatze import hartree_fock, lucj
from qcompile.chemistry.integrals import from_pyscf, load_fcidump
from qcompile.chemistry.lattices import hubbard
from qcompile.frontend.observables.molecular import MolecularHamiltonian

__all__ = [
    "MolecularHamiltonian",
    "adapt_vqe",
    "from_pyscf",
    "hartree_fock",
    "hubbard",
    "load_fcidump",
    "lucj",
]
