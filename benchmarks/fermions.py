"""Fermionic operators under the Jordan-Wigner map, and excitations in the forms that simulators run best.

An `excitation` on ascending wires (i, a) or (i, j, a, b) is exp(θ(T - T†)/2), where T = a†i or a†b†ji.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from benchmarks.description import SEED, Array, Gate, Term

Operator = dict[tuple[int, int], float]  # the weight of X^flips Z^signs, by (flips, signs); wire q is bit q


def random_integrals(orbitals: int) -> tuple[Array, Array]:
    """One- and two-electron integrals with the symmetries of real orbitals, in chemists' order."""
    random = np.random.default_rng(SEED)
    one, two = random.normal(0, 0.2, (orbitals,) * 2), random.normal(0, 0.02, (orbitals,) * 4)
    for axes in ((1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 0, 1)):
        two = two + two.transpose(axes)
    return one + one.T, two


def hamiltonian(one: Array, two: Array) -> tuple[Term, ...]:
    """The electronic Hamiltonian less its constant. Wires 2k and 2k + 1 are the two spins of orbital k."""
    modes, spin = range(2 * len(one)), np.eye(2)
    one, two = np.kron(one, spin), np.kron(two, np.multiply.outer(spin, spin))
    total: Operator = defaultdict(float)
    for p, q in product(modes, repeat=2):
        _accumulate(total, float(one[p, q]), [p], [q])
    for (p, q), (r, s) in product(combinations(modes, 2), repeat=2):
        _accumulate(total, float(two[p, r, q, s] - two[p, s, q, r]), [p, q], [r, s])
    return tuple(Term(weight.real, word, wires) for weight, word, wires in _words(total) if wires)


def as_pauli_rotations(gates: Iterable[Gate]) -> Iterator[Gate]:
    """Each excitation as 2 or 8 commuting `pauli` gates."""
    for gate in gates:
        if gate.name != "excitation":
            yield gate
            continue
        occupied, virtual = _halves(gate)
        generator: Operator = defaultdict(float)
        _accumulate(generator, 1.0, virtual, occupied)
        _accumulate(generator, -1.0, occupied, virtual)
        for weight, word, wires in _words(generator):
            yield Gate("pauli", wires, gate.parameter, word=word, factor=-weight.imag)


def as_givens_rotations(gates: Iterable[Gate]) -> Iterator[Gate]:
    """Each excitation as one `single_excitation` or `double_excitation`, between the CZs that sign it."""
    applied: set[tuple[int, int]] = set()  # neighbouring excitations share most of their CZs
    for gate in gates:
        needed = set()
        if gate.name == "excitation":
            strings = zip(gate.wires[::2], gate.wires[1::2], strict=True)
            needed = {(gate.wires[0], wire) for low, high in strings for wire in range(low + 1, high)}
            occupied, virtual = _halves(gate)
            name = "single_excitation" if len(occupied) == 1 else "double_excitation"
            gate = replace(gate, name=name, wires=virtual + occupied)
        yield from (Gate("cz", pair) for pair in sorted(applied ^ needed))
        yield gate
        applied = needed
    yield from (Gate("cz", pair) for pair in sorted(applied))


def as_matrices(gates: Iterable[Gate], values: Array) -> Iterator[Gate]:
    """The same, with each Givens rotation as a `unitary`."""
    for gate in as_givens_rotations(gates):
        if gate.name.endswith("_excitation"):
            matrix, levels = np.eye(2 ** len(gate.wires)), [1, 2] if len(gate.wires) == 2 else [3, 12]
            cos, sin = (part(values[gate.parameter] / 2) for part in (np.cos, np.sin))
            matrix[np.ix_(levels, levels)] = [[cos, -sin], [sin, cos]]
            gate = Gate("unitary", gate.wires, matrix=matrix)
        yield gate


def _halves(gate: Gate) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return gate.wires[: len(gate.wires) // 2], gate.wires[len(gate.wires) // 2 :]


def _accumulate(total: Operator, weight: float, created: Sequence[int], removed: Sequence[int]) -> None:
    """Adds weight · c₀† c₁† ... r₁ r₀. A mode's ladder operators are (X ± XZ)/2, with Z on all before it."""
    terms = [(0, 0, weight)] if weight else []
    for mode, sign in [*((mode, 1) for mode in created), *((mode, -1) for mode in reversed(removed))]:
        bit = 1 << mode
        terms = [
            (flips ^ bit, signs ^ string, value * (-half if signs & bit else half))
            for flips, signs, value in terms
            for string, half in ((bit - 1, 0.5), (2 * bit - 1, sign / 2))
        ]
    for flips, signs, value in terms:
        total[flips, signs] += value


def _words(operator: Operator) -> Iterator[tuple[complex, str, tuple[int, ...]]]:
    for (flips, signs), weight in operator.items():
        if abs(weight) > 1e-12:  # the rest cancel, but for rounding
            wires = tuple(q for q in range((flips | signs).bit_length()) if (flips | signs) >> q & 1)
            word = "".join("IXZY"[(flips >> q & 1) + 2 * (signs >> q & 1)] for q in wires)
            yield weight * (1, -1j, -1, 1j)[word.count("Y") % 4], word, wires  # XZ = -iY
