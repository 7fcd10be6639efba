"""Unitary coupled cluster under the Jordan-Wigner mapping.

Each wire is a spin orbital, and 1 means occupied. Even orbitals have spin up and odd ones spin down.
"""

from collections.abc import Iterable
from itertools import combinations
from typing import TypeAlias

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MAX_WIRES, check_integer, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.excitations import excitation_gates
from qcompile.frontend.observables.molecular import check_electrons
from qcompile.templates.arguments import Angles, adding, check_angles

Electrons: TypeAlias = int | tuple[int, int]
"""A number that fills the first spin orbitals, or the numbers (up, down)."""


def excitations(electrons: Electrons, orbitals: int) -> list[tuple[int, ...]]:
    """The spin-conserving singles (i, a), then the doubles (i, j, a, b), each in lexicographic order.

    `orbitals` counts spin orbitals. Those numbered i < j are occupied, and a < b are empty. `electrons` is
    a number, which fills the first of them, or a pair (up, down).
    """
    orbitals = check_integer("excitations", "orbitals", orbitals)
    return _excitations(occupied_orbitals("excitations", electrons, orbitals), orbitals)


def uccsd(
    circuit: Circuit, weights: Angles, electrons: Electrons, *, wires: Iterable[int] | None = None
) -> Circuit:
    """X on the occupied wires, then exp(θ (T - T†)) for each double and then each single.

    `electrons` is a number, which fills the first wires, or a pair (up, down). The weights θ are in the
    order of `excitations`. T is a†(a) a(i), or a†(a) a†(b) a(j) a(i).
    """
    with adding("uccsd", circuit, wires) as qubits:
        occupied = occupied_orbitals("uccsd", electrons, len(qubits))
        listed = _excitations(occupied, len(qubits))
        angles = check_angles("uccsd", "weights", weights, "excitations", excitations=len(listed))
        for orbital in occupied:
            circuit.x(qubits[orbital])
        doubles_first = sorted(zip(listed, angles, strict=True), key=lambda pair: len(pair[0]), reverse=True)
        for orbitals, angle in doubles_first:
            rank = len(orbitals) // 2
            gates = excitation_gates(circuit._angle("uccsd", angle), orbitals[:rank], orbitals[rank:], qubits)
            circuit._recording.extend("uccsd", gates)
    return circuit


def occupied_orbitals(user: str, electrons: Electrons, orbitals: int) -> list[int]:
    """The spin orbitals that the Hartree-Fock state fills, in order, among so many spin orbitals."""
    if isinstance(electrons, tuple | list) or (isinstance(electrons, np.ndarray) and electrons.ndim):
        if orbitals % 2 or not 0 <= orbitals <= MAX_WIRES:
            raise InvalidValueError(
                f"{user}: electrons=(up, down) needs an even number of spin orbitals from 0 to {MAX_WIRES}, "
                f"got {show(orbitals)}"
            )
        up, down = check_electrons(user, electrons, orbitals // 2)
        return sorted([*range(0, 2 * up, 2), *range(1, 2 * down, 2)])
    electrons = check_integer(user, "electrons", electrons)
    if not 0 <= electrons <= orbitals <= MAX_WIRES:
        raise InvalidValueError(
            f"{user}: needs 0 ≤ electrons ≤ spin orbitals ≤ {MAX_WIRES}, "
            f"got {show(electrons)} electrons in {show(orbitals)} spin orbitals"
        )
    return list(range(electrons))


def _excitations(occupied: list[int], orbitals: int) -> list[tuple[int, ...]]:
    empty = sorted(set(range(orbitals)).difference(occupied))
    return [
        (*sources, *targets)
        for rank in (1, 2)
        for sources in combinations(occupied, rank)
        for targets in combinations(empty, rank)
        if sum(orbital % 2 for orbital in sources) == sum(orbital % 2 for orbital in targets)
    ]
