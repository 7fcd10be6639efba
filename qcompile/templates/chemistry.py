"""Unitary coupled cluster under the Jordan-Wigner mapping.

Each wire is a spin orbital, and 1 means occupied. Even orbitals have spin up and odd ones spin down.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial, reduce
from itertools import combinations
from operator import matmul

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MAX_WIRES, check_integer, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.table import Wires
from qcompile.frontend.observables.operators import X, Y, Z
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.templates.arguments import Angles, adding, check_angles


def excitations(electrons: int, orbitals: int) -> list[tuple[int, ...]]:
    """The spin-conserving singles (i, a), then the doubles (i, j, a, b), each in lexicographic order.

    `orbitals` counts spin orbitals. Those numbered i < j are occupied, and a < b are empty.
    """
    return _excitations("excitations", electrons, orbitals)


def uccsd(
    circuit: Circuit, weights: Angles, electrons: int, *, wires: Iterable[int] | None = None
) -> Circuit:
    """X on the first `electrons` wires, then exp(θ (T - T†)) for each double and then each single.

    The weights θ are in the order of `excitations`. T is a†(a) a(i), or a†(a) a†(b) a(j) a(i).
    """
    with adding("uccsd", circuit, wires) as qubits:
        listed = _excitations("uccsd", electrons, len(qubits))
        angles = check_angles("uccsd", "weights", weights, "excitations", excitations=len(listed))
        for wire in qubits[:electrons]:
            circuit.x(wire)
        doubles_first = sorted(zip(listed, angles, strict=True), key=lambda pair: len(pair[0]), reverse=True)
        ladder = cache(partial(_ladder, qubits))  # each one is a factor of many excitations
        for orbitals, angle in doubles_first:
            # The words of one excitation commute, so a single Trotter step is exact.
            circuit.evolve(_generator(orbitals, ladder), angle)
    return circuit


def _excitations(user: str, electrons: int, orbitals: int) -> list[tuple[int, ...]]:
    electrons = check_integer(user, "electrons", electrons)
    orbitals = check_integer(user, "orbitals", orbitals)
    if not 0 <= electrons <= orbitals <= MAX_WIRES:
        raise InvalidValueError(
            f"{user}: needs 0 ≤ electrons ≤ spin orbitals ≤ {MAX_WIRES}, "
            f"got {show(electrons)} electrons in {show(orbitals)} spin orbitals"
        )
    return [
        (*occupied, *empty)
        for rank in (1, 2)
        for occupied in combinations(range(electrons), rank)
        for empty in combinations(range(electrons, orbitals), rank)
        if sum(orbital % 2 for orbital in occupied) == sum(orbital % 2 for orbital in empty)
    ]


def _ladder(qubits: Wires, orbital: int, *, creates: bool) -> PauliSum:
    own = (X(qubits[orbital]) + (-1j if creates else 1j) * Y(qubits[orbital])) / 2
    return reduce(matmul, map(Z, qubits[:orbital]), own)


def _generator(orbitals: tuple[int, ...], ladder: Callable[..., PauliSum]) -> PauliSum:
    """Return i (T - T†) for the excitation from the first half of `orbitals` to the second half."""

    def transfer(sources: tuple[int, ...], targets: tuple[int, ...]) -> PauliSum:
        creations = [ladder(orbital, creates=True) for orbital in targets]
        annihilations = [ladder(orbital, creates=False) for orbital in reversed(sources)]
        return reduce(matmul, creations + annihilations)

    rank = len(orbitals) // 2
    occupied, empty = orbitals[:rank], orbitals[rank:]
    return 1j * (transfer(occupied, empty) - transfer(empty, occupied))
