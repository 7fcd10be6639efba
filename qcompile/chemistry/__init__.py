"""Molecules and lattice fermions, under the Jordan-Wigner mapping.

Spatial orbital p is wire 2p (spin up) and wire 2p + 1 (spin down), and 1 means occupied. `electrons` is a
pair (up, down).
"""

from qcompile.chemistry.integrals import load_fcidump
from qcompile.frontend.observables.molecular import MolecularHamiltonian

__all__ = ["MolecularHamiltonian", "load_fcidump"]
