"""An observable from the sparse terms that Cirq and OpenFermion keep."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MAX_WIRES, check_name
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.frontend.observables.weights import Coefficient
from qcompile.frontend.symbolic import arrays
from qcompile.interop.sympy_expressions import complex_parts

Word: TypeAlias = Iterable[tuple[int, str]]
"""A Pauli word, as (wire, letter) pairs."""


def pauli_sum(user: str, terms: Iterable[tuple[Word, Any]], width: int) -> PauliSum:
    """Sum (word, coefficient) pairs on `width` wires. A SymPy symbol becomes the parameter of its name."""
    if width > MAX_WIRES:
        raise InvalidValueError(f"{user}: the operator is on {width:,} wires, and the limit is {MAX_WIRES:,}")

    def parameter(symbol: Any) -> arrays.Symbolic:
        return arrays.parameter(check_name(user, symbol.name), ())

    pairs: list[tuple[str, Coefficient]] = []
    # A parameter expression must be real, so the imaginary parts of SymPy coefficients are summed apart.
    imaginary_pairs: list[tuple[str, Coefficient]] = []
    for word, coefficient in terms:
        letters = bytearray(b"I") * max(width, 1)
        for wire, letter in word:
            if wire < 0 or letters[wire] != ord("I"):
                raise InvalidValueError(f"{user}: the qubits of a term must be distinct, from 0 up: {word}")
            letters[wire] = ord(letter)
        label = letters.decode()
        if hasattr(coefficient, "free_symbols"):
            coefficient, imaginary = complex_parts(coefficient, parameter)
            imaginary_pairs.append((label, imaginary))
        pairs.append((label, coefficient))
    total = PauliSum.from_labels(pairs, label_order="wire0_first")
    if imaginary_pairs:
        total += 1j * PauliSum.from_labels(imaginary_pairs, label_order="wire0_first")
    return total
