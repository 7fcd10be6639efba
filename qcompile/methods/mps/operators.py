"""Matrix product operators. A tensor has the axes (left bond, right bond, level after, level before)."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.ir.interpreter import word_matrix
from qcompile.methods.mps.state import decompose

_ROUNDING = 1e-30
"""The share of an operator's squared norm that is mere rounding."""


class Operator(NamedTuple):
    """It acts on neighbouring sites, from the `first` on."""

    first: int
    tensors: list[Array]

    @property
    def sites(self) -> range:
        return range(self.first, self.first + len(self.tensors))


@lru_cache(maxsize=64)
def identity(bond: int, levels: int) -> Array:
    return np.multiply.outer(np.eye(bond), np.eye(levels, dtype=np.complex128))


@lru_cache(maxsize=4)
def pauli(flips: int, signs: int) -> Array:
    return word_matrix(flips, signs, 1)[None, None]


def spread(tensors: dict[int, Array], dims: Sequence[int]) -> Operator:
    """The operator with these tensors by site, whose bonds pass through the sites between."""
    filled: list[Array] = []
    for site in range(min(tensors), max(tensors) + 1):
        filled.append(tensors[site] if site in tensors else identity(filled[-1].shape[1], dims[site]))
    return Operator(min(tensors), filled)


def split_vector(vector: Array, levels: Sequence[int]) -> list[Array]:
    """Tensors (left, level, right) whose product is the vector, with the least bonds that keep it exact."""
    tensors, rest = [], vector.reshape(1, -1).astype(np.complex128)
    for count in levels[:-1]:
        left, right, _ = decompose(rest.reshape(len(rest) * count, -1), _ROUNDING, None)
        tensors.append(left.reshape(len(rest), count, -1))
        rest = right
    return [*tensors, rest.reshape(len(rest), -1, 1)]


def of_matrix(matrix: Array, sites: Sequence[int], dims: Sequence[int]) -> Operator:
    """The matrix's first site is its most significant digit."""
    levels, order = [dims[site] for site in sites], np.argsort(sites).tolist()
    paired = matrix.reshape(2 * levels).transpose([axis + half for axis in order for half in (0, len(sites))])
    parts = split_vector(paired, [levels[axis] ** 2 for axis in order])
    tensors = (part.swapaxes(1, 2).reshape(len(part), -1, *[math.isqrt(part.shape[1])] * 2) for part in parts)
    return spread(dict(zip(sorted(sites), tensors, strict=True)), dims)


def of_diagonal(entries: Array, sites: Sequence[int], dims: Sequence[int]) -> Operator:
    in_order = entries.reshape([dims[site] for site in sites]).transpose(np.argsort(sites))
    parts = split_vector(in_order, in_order.shape)
    tensors = (part.swapaxes(1, 2)[..., None] * np.eye(part.shape[1]) for part in parts)
    return spread(dict(zip(sorted(sites), tensors, strict=True)), dims)


def plus_identity(operator: Operator) -> Operator:
    """1 + the operator. Each bond gets a last index, along which the identity runs."""
    tensors = []
    for position, tensor in enumerate(operator.tensors):
        left, right, levels, _ = tensor.shape
        shape = left + (position > 0), right + (position < len(operator.tensors) - 1), levels, levels
        tensors.append(np.zeros(shape, np.complex128))
        tensors[-1][:left, :right] = tensor
        tensors[-1][-1, -1] += np.eye(levels)
    return Operator(operator.first, tensors)


def weighted_sum(terms: Iterable[tuple[complex, Operator]], dims: Sequence[int]) -> list[Array]:
    """A tensor for every site. Terms that begin alike share their part of the bonds.

    Index 0 of a bond means that a term has yet to begin, and index 1 that it has ended.
    """
    entries: list[list[tuple[int, int, Array]]] = [[] for _ in dims]
    widths = [2] * (len(dims) + 1)
    begun: dict[tuple[int, int, int], int] = {}
    """From a site, an index of its left bond and a tensor's identity, to the index of its right bond."""
    for weight, operator in terms:
        index = 0
        for site, tensor in zip(operator.sites[:-1], operator.tensors, strict=False):
            key = site, index, id(tensor)
            if key not in begun:
                begun[key], widths[site + 1] = widths[site + 1], widths[site + 1] + tensor.shape[1]
                entries[site].append((index, begun[key], tensor))
            index = begun[key]
        entries[operator.sites[-1]].append((index, 1, weight * operator.tensors[-1]))
    size = sum(widths[site] * widths[site + 1] * levels**2 for site, levels in enumerate(dims))
    require(16 * size, "the observable as a matrix product operator", "use fewer long terms")
    tensors = []
    for site, levels in enumerate(dims):
        tensor = np.zeros((widths[site], widths[site + 1], levels, levels), np.complex128)
        tensor[:2, :2] = identity(2, levels)
        for left, right, part in entries[site]:
            tensor[left : left + len(part), right : right + part.shape[1]] += part
        tensors.append(tensor)
    tensors[0] = tensors[0][:1]
    tensors[-1] = tensors[-1][:, 1:2]
    return tensors
