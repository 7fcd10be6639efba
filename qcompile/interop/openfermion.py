"""`from_openfermion`: observables from OpenFermion's qubit operators."""

from typing import Any

from qcompile._support.errors import InvalidTypeError
from qcompile._support.extras import import_extra
from qcompile._support.validation import show
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.interop.pauli_terms import pauli_sum


def convert(x: Any) -> PauliSum:
    openfermion = import_extra("openfermion", "openfermion")
    if isinstance(x, openfermion.QubitOperator | openfermion.IsingOperator):
        num_wires = 1 + max((qubit for word in x.terms for qubit, _ in word), default=0)
        return pauli_sum("from_openfermion", x.terms.items(), num_wires)
    fermionic = (
        openfermion.FermionOperator,
        openfermion.MajoranaOperator,
        openfermion.PolynomialTensor,  # the base of InteractionOperator and QuadraticHamiltonian
        openfermion.DiagonalCoulombHamiltonian,
    )
    if isinstance(x, fermionic):
        raise InvalidTypeError(
            f"from_openfermion: this {type(x).__name__} acts on fermions, so choose a mapping to qubits "
            "first, such as openfermion.jordan_wigner(x) or openfermion.bravyi_kitaev(x)"
        )
    raise InvalidTypeError(
        f"from_openfermion: expected a QubitOperator or IsingOperator, got the {type(x).__name__} {show(x)}"
    )
