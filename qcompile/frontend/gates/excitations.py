"""Fermionic excitations as Pauli rotations, under the Jordan-Wigner mapping."""

from collections.abc import Sequence
from functools import reduce
from itertools import product

from qcompile.frontend.gates.table import Instruction
from qcompile.frontend.observables.words import letters_of
from qcompile.frontend.symbolic.sources import checked_apply
from qcompile.ir.expression import Scalar
from qcompile.ir.fermions import PhasedWord, majorana, multiply_words

MAX_RANK = 6
"""The electrons that one excitation moves. For k of them it has 2^(2k - 1) words."""


def excitation_gates(
    angle: Scalar, occupied: Sequence[int], empty: Sequence[int], wires: Sequence[int]
) -> list[Instruction]:
    """Return exp(angle·(T - T†)), where T is a†(a) a†(b) … a(j) a(i) for (i, j, …) and (a, b, …).

    The numbers are of distinct spin orbitals, and orbital k lies on `wires[k]`. The words commute.
    """
    ladders = [_ladder(orbital, creates=True) for orbital in empty]
    ladders += [_ladder(orbital, creates=False) for orbital in reversed(occupied)]
    weight = 2 / 2 ** len(ladders)
    # i (T - T†) keeps the words whose coefficient in T is imaginary: i^1 gives -weight, and i^3 gives weight.
    angles = {
        power: checked_apply("multiply", 2.0, checked_apply("multiply", signed, angle))
        for power, signed in ((1, -weight), (3, weight))
    }
    gates = []
    for factors in product(*ladders):
        flips, signs, power = reduce(multiply_words, factors)
        if power in angles:
            letters = dict(sorted((wires[orbital], letter) for orbital, letter in letters_of(flips, signs)))
            word = "".join(letters.values())
            gates.append(Instruction("pauli_rotation", (angles[power],), tuple(letters), (), word))
    return gates


def _ladder(orbital: int, *, creates: bool) -> tuple[PhasedWord, PhasedWord]:
    """The two words whose sum is twice a† = (γ - iγ')/2, or twice a = (γ + iγ')/2."""
    flips, signs, _ = majorana(orbital, primed=True)
    return majorana(orbital, primed=False), (flips, signs, 3 if creates else 1)
