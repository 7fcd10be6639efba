"""A matrix product state, and its truncation. A site's tensor has the axes (left bond, level, right bond)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array


class Truncation(NamedTuple):
    cutoff: float
    max_bond: int | None


def decompose(matrix: Array, cutoff: float, max_bond: int | None) -> tuple[Array, Array, float]:
    """An isometry and a matrix whose product is the nearest of low rank, and the share of weight lost."""
    try:
        left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:  # LAPACK's quicker algorithm fails to converge on rare matrices
        from scipy.linalg import svd

        left, sizes, right = svd(matrix, full_matrices=False, lapack_driver="gesvd")
    tails = np.cumsum((sizes[::-1] / (sizes[0] or 1)) ** 2)[::-1]
    kept = min(max(int(np.count_nonzero(tails > cutoff * tails[0])), 1), max_bond or len(sizes))
    lost = float(tails[kept] / tails[0]) if kept < len(sizes) and tails[0] else 0.0
    return left[:, :kept], sizes[:kept, None] * right[:kept], lost


def apply_tensor(tensor: Array, site: Array) -> Array:
    """One site of an operator's product with a state. In a new bond, the state's index is the high digit."""
    left, right, levels, _ = tensor.shape
    if left == right == 1:
        return np.asarray(tensor[0, 0] @ site)
    product = (tensor.reshape(-1, levels) @ site).reshape(len(site), left, right, levels, -1)
    return product.transpose(0, 1, 3, 4, 2).reshape(len(site) * left, levels, -1)


class MatrixProductState:
    """A tensor is never changed in place, so copies share them."""

    def __init__(self, sites: Sequence[Array]) -> None:
        self.sites = list(sites)
        self.first, self.last = 0, len(sites) - 1
        """The sites before `first` are left-canonical, and those after `last` are right-canonical."""
        self.discarded = self.largest_loss = 0.0

    def copy(self) -> "MatrixProductState":
        other = MatrixProductState(self.sites)
        vars(other).update(vars(self), sites=other.sites)
        return other

    @property
    def bonds(self) -> list[int]:
        """Each site's right bond."""
        return [site.shape[2] for site in self.sites]

    def apply_gate(self, first: int, tensors: Sequence[Array]) -> None:
        for site, tensor in enumerate(tensors, first):
            self.sites[site] = apply_tensor(tensor, self.sites[site])
        if len(tensors) > 1:  # a unitary on one site leaves it an isometry
            self.first, self.last = min(self.first, first), max(self.last, first + len(tensors) - 1)

    def centre_at(self, centre: int) -> None:
        sites = self.sites
        for site in range(self.first, centre):
            isometry, rest = np.linalg.qr(sites[site].reshape(-1, sites[site].shape[2]))
            sites[site] = isometry.reshape(*sites[site].shape[:2], -1)
            sites[site + 1] = np.tensordot(rest, sites[site + 1], 1)
        for site in range(self.last, centre, -1):
            isometry, rest = np.linalg.qr(sites[site].reshape(len(sites[site]), -1).T)
            sites[site] = isometry.T.reshape(-1, *sites[site].shape[1:])
            sites[site - 1] = sites[site - 1] @ rest.T
        self.first = self.last = centre

    def compress(self, truncation: Truncation) -> None:
        """Truncate each bond at the canonical centre, where that is the best truncation. The norm stays."""
        first, last, sites = self.first, self.last, self.sites
        self.centre_at(last)
        for site in range(last, first, -1):
            isometry, rest, lost = decompose(sites[site].reshape(len(sites[site]), -1).T, *truncation)
            sites[site] = isometry.T.reshape(-1, *sites[site].shape[1:])
            sites[site - 1] = sites[site - 1] @ (rest.T / np.sqrt(1 - lost))
            self.discarded += lost
            self.largest_loss = max(self.largest_loss, lost)
        self.first = self.last = first


def direct_sum(states: Sequence[Sequence[Array]]) -> MatrixProductState:
    sites = []
    for parts in zip(*states, strict=True):
        left, levels, right = np.sum([part.shape for part in parts], axis=0)
        site = np.zeros((left, levels // len(parts), right), np.complex128)
        row = column = 0
        for part in parts:
            site[row : row + len(part), :, column : column + part.shape[2]] = part
            row, column = row + len(part), column + part.shape[2]
        sites.append(site)
    sites[0] = sites[0].sum(axis=0, keepdims=True)
    sites[-1] = sites[-1].sum(axis=2, keepdims=True)
    return MatrixProductState(sites)
