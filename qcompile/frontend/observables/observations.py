"""Lower observables to the IR."""

from collections.abc import Sequence

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.observables.matrix_terms import hermitian_matrices
from qcompile.frontend.observables.molecular import MolecularHamiltonian
from qcompile.frontend.observables.pauli_sum import PauliSum, hermitian_terms
from qcompile.ir.integrals import observe_integrals
from qcompile.ir.masks import first_wire, mask_of, parity
from qcompile.ir.operations import Observation, Observe, ObserveMatrix, Term


def lower_observables(
    observables: Sequence[PauliSum], dims: tuple[int, ...], *, as_integrals: bool = False
) -> tuple[Observation, ...]:
    """Group the Pauli terms by the wires that they flip and the parity of their Ys. Matrices come last.

    With `as_integrals`, a molecule's Hamiltonian stays one operation.
    """
    qudits = mask_of(wire for wire, dimension in enumerate(dims) if dimension != 2)
    groups: dict[tuple[int, int], list[Term]] = {}
    matrices: list[Observation] = []
    for output, observable in enumerate(observables):
        user = "observable" if len(observables) == 1 else f"observable {output}"
        if as_integrals and isinstance(observable, MolecularHamiltonian) and not qudits & observable._wires:
            matrices.append(observe_integrals(observable.one_body, observable.two_body, output))
            if observable.constant:
                groups.setdefault((0, 0), []).append(Term(observable.constant, 0, output))
            continue
        for (flips, signs), weight in hermitian_terms(user, observable, beside_matrices=True).items():
            clash = (flips | signs) & qudits
            if clash:
                wire = first_wire(clash)
                raise InvalidValueError(
                    f"{user}: X, Y, Z and a matrix of 2 rows a wire need qubits, but wire {wire} has "
                    f"dimension {dims[wire]}; write qx.Hermitian(matrix, {wire}) with a matrix of that size"
                )
            groups.setdefault((flips, parity(flips & signs)), []).append(Term(weight, signs, output))
        for wires, summand in hermitian_matrices(user, observable._matrices, dims):
            matrices.append(ObserveMatrix(wires, (summand,), output=output))
    return (*(Observe(flips, tuple(terms)) for (flips, _), terms in groups.items()), *matrices)
