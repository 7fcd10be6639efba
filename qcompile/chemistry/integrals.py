"""Get a molecule's integrals from a file or from PySCF."""

import os

from qcompile.formats import source
from qcompile.formats.observables import fcidump
from qcompile.frontend.observables.molecular import MolecularHamiltonian


def load_fcidump(path: str | os.PathLike[str]) -> MolecularHamiltonian:
    """The Hamiltonian in a restricted FCIDUMP file, as PySCF, Molpro and Psi4 write it."""
    return fcidump.read(source.from_file(path))
