"""Lower observables to the IR."""

from collections.abc import Sequence

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.observables.matrix_terms import hermitian_matrices
from qcompile.frontend.observables.pauli_sum import PauliSum, hermitian_terms
from qcompile.ir.masks import first_wire, mask_of, parity
from qcompile.ir.operations import Observation, Observe, ObserveMatrix, Term


def lower_observables(observables: Sequence[PauliSum], dims: tuple[int, ...]) -> tuple[Observation, ...]:
    """Group the Pauli terms by the wires that they flip and the parity of their Ys. Matrices come last."""
    qudits = mask_of(wire for wire, dimension in enumerate(dims) if dimension != 2)
    groups: dict[tuple[int, int], list[Term]] = {}
    matrices = []
    for output, observable in enumerate(observables):
        user = "observable" if len(observables) == 1 else f"observable {output}"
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
