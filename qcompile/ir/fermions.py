"""The Jordan-Wigner expansion of a Hamiltonian that is given by its integrals.

Spatial orbital p is wire 2p (spin up) and wire 2p + 1 (spin down), and 1 means occupied. A wire j has two
Majorana operators: γ(j) is Z on every lower wire times X(j), and γ'(j) is the same with Y(j). For two
orbitals of one spin, W(pq) = i γ(p) γ'(q) is a Pauli word with a sign, and

    H = c + ½ Σ f(pq) W(pq) + ¼ Σ (pq|rs) W↑(pq) W↓(rs) + ¼ Σ [(pq|rs) - (ps|rq)] W(pq) W(rs).

The first and last sums are over both spins too, and the last has p < r and q < s. No word occurs twice.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Integrals: TypeAlias = NDArray[np.float64]
PhasedWord: TypeAlias = tuple[int, int, int]
"""(flips, signs, k): i^k times the Pauli word that has these masks, as in a `Term`."""

_ROUNDING = 8 * np.finfo(float).eps
"""A sum has cancelled if it is this small beside the sum of its terms' magnitudes."""


def pauli_words(one_body: Integrals, two_body: Integrals) -> dict[tuple[int, int], float]:
    """The coefficient of each word (flips, signs) in Σ h(pq) a†(p) a(q) + ½ Σ (pq|rs) a†(p) a†(r) a(s) a(q).

    The integrals are real and over spatial orbitals, and (pq|rs) has its eight-fold symmetry.
    """
    words = {}
    for (flips, signs, power), weight in _terms(one_body, two_body):
        words[flips, signs] = -weight if power else weight  # the products are Hermitian, so k is 0 or 2
    return words


def identity_weight(one_body: Integrals, two_body: Integrals) -> float:
    """The coefficient of the identity in `pauli_words`, which is the mean energy of all basis states."""
    return float(np.trace(one_body) + np.einsum("ppqq", two_body) / 2 - np.einsum("pqqp", two_body) / 4)


def majorana(wire: int, *, primed: bool) -> PhasedWord:
    """γ or γ' of a wire. Its creation operator is (γ - iγ')/2."""
    own = 1 << wire
    return own, (own - 1) | (own if primed else 0), 0


def multiply_words(left: PhasedWord, right: PhasedWord) -> PhasedWord:
    left_flips, left_signs, left_power = left
    right_flips, right_signs, right_power = right
    flips, signs = left_flips ^ right_flips, left_signs ^ right_signs
    # A word is i^(its number of Ys) X^flips Z^signs. Each Z that moves past an X changes the sign.
    ys = (left_flips & left_signs).bit_count() + (right_flips & right_signs).bit_count()
    crossings = (left_signs & right_flips).bit_count()
    return flips, signs, (left_power + right_power + ys - (flips & signs).bit_count() + 2 * crossings) % 4


def _terms(one_body: Integrals, two_body: Integrals) -> Iterator[tuple[PhasedWord, float]]:
    orbitals = range(len(one_body))
    up, down = ([[_pair(2 * p + spin, 2 * q + spin) for q in orbitals] for p in orbitals] for spin in (0, 1))
    if constant := identity_weight(one_body, two_body):
        yield (0, 0, 0), constant

    coulomb, exchange = np.einsum("pqrr->rpq", two_body), np.einsum("prrq->rpq", two_body)
    for (p, q), weight in _nonzero_sums(np.concatenate([[one_body], coulomb, -exchange / 2])):
        yield up[p][q], weight / 2
        yield down[p][q], weight / 2

    for p in orbitals:
        block = two_body[p]
        for (q, r, s), weight in _nonzero_sums(block[None]):
            yield multiply_words(up[p][q], down[r][s]), weight / 4
        for (q, r, s), weight in _nonzero_sums(np.stack([block, -block.transpose(2, 1, 0)])):
            if p < r and q < s:
                yield multiply_words(up[p][q], up[r][s]), weight / 4
                yield multiply_words(down[p][q], down[r][s]), weight / 4


def _pair(first: int, second: int) -> PhasedWord:
    """W for two wires."""
    flips, signs, power = multiply_words(majorana(first, primed=False), majorana(second, primed=True))
    return flips, signs, (power + 1) % 4


def _nonzero_sums(terms: Integrals) -> Iterator[tuple[list[int], float]]:
    """Sum over the first axis, and return the index and the value of each sum that has not cancelled."""
    sums = terms.sum(axis=0)
    kept = np.abs(sums) > _ROUNDING * np.abs(terms).sum(axis=0)
    return zip(np.argwhere(kept).tolist(), sums[kept].tolist(), strict=True)
