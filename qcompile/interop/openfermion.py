"""Observables from OpenFermion's qubit operators."""

from typing import Any

from qcompile._support.errors import InvalidTypeError
from qcompile._support.extras import import_extra
from qcompile._support.validation import show
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.interop.pauli_terms import pauli_sum

_USER = "from_openfermion"
_FERMIONIC = (
    "FermionOperator",
    "MajoranaOperator",
    "PolynomialTensor",  # InteractionOperator and QuadraticHamiltonian are kinds of it
    "DiagonalCoulombHamiltonian",
)


def convert(x: Any) -> PauliSum:
    openfermion = import_extra("openfermion", "openfermion")
    if isinstance(x, openfermion.QubitOperator | openfermion.IsingOperator):
        width = 1 + max((qubit for word in x.terms for qubit, _ in word), default=0)
        return pauli_sum(_USER, x.terms.items(), width)
    if isinstance(x, tuple(getattr(openfermion, name) for name in _FERMIONIC)):
        raise InvalidTypeError(
            f"{_USER}: this {type(x).__name__} acts on fermions, so choose a mapping to qubits first, such "
            "as openfermion.jordan_wigner(x) or openfermion.bravyi_kitaev(x)"
        )
    raise InvalidTypeError(
        f"{_USER}: expected a QubitOperator or an IsingOperator, got the {type(x).__name__} {show(x)}"
    )
