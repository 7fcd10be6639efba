"""The backward pass: the derivative of Re ⟨λ|ψ⟩ by the angles of a stretch, and λ before the stretch.

Within a stretch each site's tensor is a product of the gates' tensors, so one pair of passes along the chain
gives all their derivatives. No decomposition is ever differentiated.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile.methods.mps.evolution import Bound, stretches
from qcompile.methods.mps.state import MatrixProductState, Truncation, apply_tensor, direct_sum


class Summand(NamedTuple):
    """A part of λ: an operator with a tensor for every site, or None, times a state."""

    operator: Sequence[Array] | None
    sites: Sequence[Array]


def by_sites(summand: Summand, kets: Sequence[Array]) -> Iterator[Array]:
    """The derivative of ⟨summand|kets⟩ by each of the kets' tensors, from the first to the last.

    An environment has the axes (operator's bond, bra's bond, ket's bond).
    """
    operator, bras = summand
    rights = [np.ones((1, 1, 1), np.complex128)]
    for site in range(len(kets) - 1, 0, -1):
        tensor = None if operator is None else operator[site].swapaxes(0, 1)
        opened = _opened(rights[-1], bras[site].transpose(2, 1, 0), tensor)
        rights.append(opened @ kets[site].transpose(1, 2, 0).reshape(opened.shape[2], -1))
    left = np.ones((1, 1, 1), np.complex128)
    for site, ket in enumerate(kets):
        opened, right = _opened(left, bras[site], None if operator is None else operator[site]), rights.pop()
        flat = opened.reshape(-1, opened.shape[2])
        yield (right.reshape(len(flat), -1).T @ flat).reshape(ket.shape[::-1]).transpose(2, 1, 0)
        left = (flat @ ket.swapaxes(0, 1).reshape(flat.shape[1], -1)).reshape(*opened.shape[:2], -1)


def _opened(environment: Array, bra: Array, tensor: Array | None) -> Array:
    """An environment with one more site of the bra: (operator's bond, bra's bond, level and ket's bond)."""
    _, levels, bond = bra.shape
    product = bra.conj().transpose(1, 2, 0).reshape(levels * bond, -1) @ environment
    product = product.reshape(len(environment), levels, bond, -1)
    if tensor is not None:
        product = np.tensordot(tensor.conj(), product, ([0, 3], [0, 1]))
    return product.swapaxes(1, 2).reshape(len(product), bond, -1)


def by_tensors(
    cotangent: Sequence[Summand], start: Sequence[Array], gates: Sequence[Bound], wanted: set[tuple[int, int]]
) -> Iterator[tuple[int, Array]]:
    """For a stretch: the derivative by each `wanted` tensor, which is named by a gate's number and a site."""
    steps: list[list[tuple[int, Array]]] = [[] for _ in start]
    ends = list(start)
    for gate in gates:
        for site, tensor in enumerate(gate.tensors, gate.first):
            steps[site].append((gate.number, tensor))
            ends[site] = apply_tensor(tensor, ends[site])
    for site, parts in enumerate(zip(*(by_sites(each, ends) for each in cotangent), strict=True)):
        befores = [start[site]]
        for _, tensor in steps[site][:-1]:
            befores.append(apply_tensor(tensor, befores[-1]))
        by_site = sum(parts[1:], parts[0])
        for number, tensor in reversed(steps[site]):
            before, (left, right, levels, _) = befores.pop(), tensor.shape
            split = by_site.reshape(len(before), left, levels, -1, right).transpose(1, 4, 2, 0, 3)
            split = split.reshape(left * right * levels, -1)
            if (number, site) in wanted:
                yield number, (split @ before.swapaxes(1, 2).reshape(-1, levels)).reshape(tensor.shape)
            by_site = (tensor.reshape(-1, levels).T @ split).reshape(levels, len(before), -1).swapaxes(0, 1)


def as_state(cotangent: Sequence[Summand], truncation: Truncation) -> MatrixProductState:
    if len(cotangent) == 1 and cotangent[0].operator is None:
        return MatrixProductState(cotangent[0].sites)
    state = direct_sum(
        [
            sites if operator is None else [*map(apply_tensor, operator, sites)]
            for operator, sites in cotangent
        ]
    )
    state.compress(truncation)
    return state


def undo(state: MatrixProductState, gates: Sequence[Bound], truncation: Truncation) -> None:
    inverses = [
        gate._replace(tensors=[each.conj().swapaxes(2, 3) for each in gate.tensors]) for gate in gates
    ]
    for _ in stretches(state, inverses[::-1], truncation):
        pass
    state.compress(truncation)
