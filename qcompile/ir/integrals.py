"""The packing of a molecule's integrals in `ObserveIntegrals`, and its expansion into Pauli words."""

from collections import defaultdict
from functools import lru_cache

import numpy as np

from qcompile._support.arrays import Array
from qcompile.ir.fermions import pauli_words
from qcompile.ir.masks import parity
from qcompile.ir.operations import Constant, Observe, ObserveIntegrals, Term
from qcompile.ir.transform import map_wires


def observe_integrals(one_body: Array, two_body: Array, output: int) -> ObserveIntegrals:
    """On the first wires. `two_body` has four axes."""
    p, q = np.tril_indices(len(one_body))
    packed = two_body[p, q][:, p, q]
    matrices = (Constant(matrix / 2 + matrix.T / 2) for matrix in (one_body, packed))
    return ObserveIntegrals(tuple(range(2 * len(one_body))), next(matrices), next(matrices), output=output)


def pair_numbers(orbitals: int) -> Array:
    """At [p, q], the row of `two_body` for that pair."""
    p, q = np.tril_indices(orbitals)
    numbers = np.empty((orbitals, orbitals), np.int64)
    numbers[p, q] = numbers[q, p] = np.arange(len(p))
    return numbers


def four_axes(integrals: ObserveIntegrals) -> Array:
    numbers = pair_numbers(len(integrals.wires) // 2)
    two_body: Array = integrals.two_body.array.real[numbers][..., numbers]
    return two_body


@lru_cache(maxsize=2)  # each request and each tier of a program asks again
def as_words(integrals: ObserveIntegrals) -> tuple[Observe, ...]:
    groups: dict[tuple[int, int], list[Term]] = defaultdict(list)
    for (flips, signs), weight in pauli_words(integrals.one_body.array.real, four_axes(integrals)).items():
        groups[flips, parity(flips & signs)].append(Term(weight, signs, integrals.output))
    parts = tuple(Observe(flips, tuple(terms)) for (flips, _), terms in groups.items())
    if integrals.wires == tuple(range(len(integrals.wires))):
        return parts
    return tuple(map_wires(part, integrals.wires) for part in parts)
