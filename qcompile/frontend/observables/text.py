"""Observables as short text."""

from collections.abc import Sequence
from itertools import islice

from qcompile.frontend.observables.matrix_terms import MatrixTerm
from qcompile.frontend.observables.weights import Factors, Weights
from qcompile.frontend.observables.words import word_text
from qcompile.frontend.symbolic.scopes import Declarations
from qcompile.frontend.symbolic.text import expression_text

_MAX_TERMS_SHOWN = 12


def sum_text(weights: Weights, matrices: Sequence[MatrixTerm], declared: Declarations) -> str:
    parts = []
    for (flips, signs, factors), number in islice(weights.items(), _MAX_TERMS_SHOWN):
        parts.append(_term_text(number, factors, word_text(flips, signs) if flips | signs else "", declared))
    for term in matrices[: _MAX_TERMS_SHOWN - len(parts)]:
        calls = [f"Hermitian(..., {', '.join(map(str, matrix.wires))})" for matrix in term.matrices]
        parts.append(_term_text(term.number, term.factors, " @ ".join(calls), declared))
    hidden = len(weights) + len(matrices) - len(parts)
    if hidden:
        parts.append(f"... ({hidden} more terms)")
    return " + ".join(parts).replace(" + -", " - ") or "0"


def _term_text(number: complex, factors: Factors, operator: str, declared: Declarations) -> str:
    number_text = f"({number:.12g})" if number.imag else f"{number.real:.12g}"
    pieces = [expression_text(factor, declared, as_factor=True) for factor in factors]
    if operator:
        pieces.append(operator)
    if pieces and number_text in ("1", "-1"):
        return number_text.removesuffix("1") + " * ".join(pieces)
    return " * ".join([number_text, *pieces])
