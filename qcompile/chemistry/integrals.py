"""Get a molecule's integrals from a file or from PySCF."""

import os
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.extras import import_extra
from qcompile._support.validation import show
from qcompile.formats import source
from qcompile.formats.limits import MAX_ORBITALS
from qcompile.formats.observables import fcidump
from qcompile.frontend.observables.molecular import MolecularHamiltonian

_USER = "from_pyscf"
_ROUNDING = 1e-13
"""What PySCF may leave of an integral that vanishes by symmetry, relative to the largest integral."""


def load_fcidump(path: str | os.PathLike[str]) -> MolecularHamiltonian:
    """The Hamiltonian in a restricted FCIDUMP file, as PySCF, Molpro and Psi4 write it.

    If the file groups its orbitals by symmetry, the occupied ones are put first, with a warning.
    """
    return fcidump.read(source.from_file(path))


def from_pyscf(x: Any) -> MolecularHamiltonian:
    """The Hamiltonian in all the orbitals of an RHF or ROHF object, or the active ones of CASCI or CASSCF."""
    scf, mcscf, ao2mo = (import_extra(f"pyscf.{module}", "pyscf") for module in ("scf", "mcscf", "ao2mo"))
    is_active_space = isinstance(x, mcscf.casci.CASBase)
    mean_field = x._scf if is_active_space else x
    if not isinstance(mean_field, scf.hf.SCF):
        raise InvalidTypeError(f"{_USER}: expected PySCF's RHF, ROHF, CASCI or CASSCF object, got {show(x)}")
    if hasattr(mean_field.mol, "lattice_vectors"):
        raise InvalidValueError(f"{_USER}: the system is periodic, and only a molecule can be converted")
    if not isinstance(mean_field, scf.hf.RHF):
        raise InvalidValueError(
            f"{_USER}: {type(x).__name__} is not restricted, and both spins must have the same spatial "
            "orbitals; use RHF, or ROHF for an open shell"
        )
    if x.mo_coeff is None:
        raise InvalidValueError(f"{_USER}: the object has no orbitals yet; call the mean field's run() first")
    orbitals = x.ncas if is_active_space else x.mo_coeff.shape[1]
    if orbitals > MAX_ORBITALS:
        raise InvalidValueError(
            f"{_USER}: there are {orbitals} orbitals, and the limit is {MAX_ORBITALS}; choose an active "
            "space with mcscf.CASCI"
        )
    space = x if is_active_space else _whole_space(mcscf, x)
    one_body, constant = space.get_h1eff()
    two_body = ao2mo.restore(1, space.get_h2eff(), orbitals)
    return MolecularHamiltonian(
        _without_rounding(one_body), _without_rounding(two_body), constant, electrons=space.nelecas
    )


def _without_rounding(integrals: Array) -> Array:
    """The sector finds a molecule's symmetry from the integrals that are exactly 0."""
    sizes = np.abs(integrals)
    return np.where(sizes < _ROUNDING * sizes.max(), 0.0, integrals)


def _whole_space(mcscf: Any, mean_field: Any) -> Any:
    """A CASCI with no core, in which the occupied orbitals come first."""
    order = np.argsort(-mean_field.mo_occ, kind="stable") if mean_field.mo_occ is not None else slice(None)
    orbitals = mean_field.mo_coeff[:, order]
    electrons = getattr(mean_field, "nelec", mean_field.mol.nelec)  # only ROHF has its own
    space = mcscf.CASCI(mean_field, orbitals.shape[1], electrons, ncore=0)
    space.mo_coeff = orbitals
    return space
