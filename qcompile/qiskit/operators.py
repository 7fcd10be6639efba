"""Qiskit's operators as observables."""

from typing import Any

import numpy as np
from qiskit.quantum_info import Operator, Pauli, SparseObservable, SparsePauliOp

from qcompile._support.errors import InvalidValueError, MemoryLimitError
from qcompile.frontend.observables.operators import Hermitian
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.frontend.symbolic import arrays
from qcompile.qiskit.parameters import coefficient, declare

OPERATORS = (SparsePauliOp, Pauli, SparseObservable, Operator)

_MOST_WORDS = 1 << 20
_LETTERS = np.frombuffer(b"IXZY", np.uint8)


def translate_operator(operator: Any) -> PauliSum:
    if isinstance(operator, Operator):
        if operator.input_dims() != operator.output_dims():
            raise InvalidValueError(
                f"from_qiskit: an observable must be square, but the Operator takes the dimensions "
                f"{operator.input_dims()} to {operator.output_dims()}"
            )
        return Hermitian(operator.data, *reversed(range(len(operator.input_dims()))))
    words = pauli_words(operator)
    labels = [row.tobytes().decode() for row in _LETTERS[words.paulis.x + 2 * words.paulis.z]]
    if words.coeffs.dtype != object:
        return PauliSum.from_labels(
            zip(labels, words.coeffs.tolist(), strict=True), label_order="wire0_first"
        )
    scope = declare(words.parameters, arrays.parameter)
    terms = (
        PauliSum.from_labels({label: 1}, label_order="wire0_first") @ coefficient(weight, scope)
        for label, weight in zip(labels, words.coeffs, strict=True)
    )
    return sum(terms, PauliSum())


def pauli_words(operator: Any) -> SparsePauliOp:
    """The operator with its projectors multiplied out."""
    if not isinstance(operator, SparseObservable):
        return SparsePauliOp(operator) if isinstance(operator, Pauli) else operator
    projectors = [
        sum(letter not in "XYZ" for letter in letters) for letters, _, _ in operator.to_sparse_list()
    ]
    if sum((1 << count) - 1 for count in projectors) >= _MOST_WORDS:
        raise MemoryLimitError(
            f"the projectors of a SparseObservable, up to {max(projectors)} in a term, multiply out to over "
            f"{_MOST_WORDS:,} Pauli words; take probabilities of those qubits instead"
        )
    return SparsePauliOp.from_sparse_observable(operator)
