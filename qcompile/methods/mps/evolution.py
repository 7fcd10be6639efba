"""Apply gates to a matrix product state in *stretches*, within which nothing is truncated.

A gate multiplies the bonds that it crosses. A stretch takes all the gates that keep the bonds within a limit,
and then the state is compressed. So a shallow circuit needs few decompositions, and its result is exact.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.methods.mps.state import MatrixProductState, Truncation
from qcompile.methods.options import DEFAULT_CUTOFF

_FIRST_LIMIT, _LARGEST_UNCOMPRESSED = 16, 64
_WORKING_COPIES = 6


class Bound(NamedTuple):
    """A gate whose tensors are computed for the call's angles. They begin at the site `first`."""

    number: int
    first: int
    tensors: list[Array]
    sites: Sequence[int]


def stretches(
    state: MatrixProductState, gates: Sequence[Bound], truncation: Truncation
) -> Iterator[list[Bound]]:
    """Apply the gates to the state, and yield those of each stretch. The last stretch is not compressed."""
    taken: list[Bound] = []
    settled = state.bonds
    limit = max(_FIRST_LIMIT, 2 * max(settled))
    if truncation.cutoff <= DEFAULT_CUTOFF and _fit_as_they_are(settled, gates, truncation.max_bond):
        limit = _LARGEST_UNCOMPRESSED  # one stretch costs far less than two, once λ has to be carried back
    while gates := _apply_within(state, gates, limit, settled, taken):
        compressed, bonds = state.copy(), state.bonds
        compressed.compress(truncation)
        may_grow = 2 * max(bonds) <= _LARGEST_UNCOMPRESSED and max(bonds) <= (truncation.max_bond or math.inf)
        saves_little = 8 * _work(compressed.bonds) > _work(bonds)
        if may_grow and saves_little:  # so go on with the exact state
            limit *= 2
            continue
        vars(state).update(vars(compressed))
        yield taken
        taken, settled = [], state.bonds
        limit = max(_FIRST_LIMIT, 2 * max(settled))
    yield taken


def _fit_as_they_are(bonds: Sequence[int], gates: Sequence[Bound], max_bond: int | None) -> bool:
    grown, most = list(bonds), min(_LARGEST_UNCOMPRESSED, max_bond or _LARGEST_UNCOMPRESSED)
    for gate in gates:
        for site, tensor in enumerate(gate.tensors[:-1], gate.first):
            grown[site] *= tensor.shape[1]
            if grown[site] > most:
                return False
    return True


def _work(bonds: Sequence[int]) -> int:
    return sum(bond**3 for bond in bonds)


def _apply_within(
    state: MatrixProductState, gates: Sequence[Bound], limit: int, settled: Sequence[int], taken: list[Bound]
) -> list[Bound]:
    """Apply the gates that keep the bonds within the limit, add them to `taken`, and return the others.

    A gate that is skipped blocks the later ones on its sites. `settled` has the bonds after the last
    compression. A bond that has not grown since then may pass the limit, or a large gate would never run.
    """
    skipped: list[Bound] = []
    blocked: set[int] = set()
    size = sum(site.nbytes for site in state.sites)
    for position, gate in enumerate(gates):
        if len(blocked) == len(state.sites):
            return [*skipped, *gates[position:]]
        crossed = list(enumerate(gate.tensors[:-1], gate.first))
        bonds = [(state.sites[site].shape[2], tensor.shape[1], settled[site]) for site, tensor in crossed]
        if not blocked.isdisjoint(gate.sites) or any(
            bond * rank > limit and bond > old for bond, rank, old in bonds
        ):
            blocked.update(gate.sites)
            skipped.append(gate)
            continue
        for site, tensor in enumerate(gate.tensors, gate.first) if crossed else ():
            size += state.sites[site].nbytes * (len(tensor) * tensor.shape[1] - 1)
        if max(bonds, default=(0,))[0] >= _LARGEST_UNCOMPRESSED:
            require(_WORKING_COPIES * size, "the matrix product state", "set max_bond, or a larger cutoff")
        state.apply_gate(gate.first, gate.tensors)
        taken.append(gate)
    return skipped
