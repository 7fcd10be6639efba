"""Take readouts from a matrix product state, and find what each adds to the cotangent."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.methods.mps.adjoint import Summand
from qcompile.methods.mps.operators import Operator, split_vector, weighted_sum
from qcompile.methods.mps.state import MatrixProductState, apply_tensor

_ADVICE = "ask for fewer wires"


def _rightward(environment: Array, site: Array, ket: Array) -> Array:
    """An environment is a matrix of the bra's bond by the ket's. It may have further axes in front."""
    opened = environment @ ket.reshape(len(ket), -1)
    return np.asarray(
        site.reshape(-1, site.shape[2]).conj().T @ opened.reshape(*opened.shape[:-2], -1, ket.shape[2])
    )


def _mirrored(site: Array) -> Array:
    return site.transpose(2, 1, 0)


class Reader:
    """The state has norm 1, and must not change while this is in use."""

    def __init__(self, state: MatrixProductState) -> None:
        self.state, self.sites = state, list(state.sites)
        self.dims = [site.shape[1] for site in self.sites]

    @cached_property
    def _lefts(self) -> list[Array]:
        """Item k is the environment of the sites before site k."""
        return _environments(self.sites)

    @cached_property
    def _rights(self) -> list[Array]:
        """Item k is that of site k and those after it."""
        return _environments([_mirrored(site) for site in reversed(self.sites)])[::-1]

    def means(self, operators: Sequence[Operator]) -> Array:
        """Operators that begin alike share that part of the work."""
        means = np.zeros(len(operators))
        path: list[tuple[tuple[int, int], Array]] = []
        keys = [
            [(site, id(tensor)) for site, tensor in enumerate(each.tensors, each.first)] for each in operators
        ]
        for number in sorted(range(len(operators)), key=keys.__getitem__):
            operator = operators[number]
            for depth, (key, tensor) in enumerate(zip(keys[number], operator.tensors, strict=True)):
                if depth >= len(path) or path[depth][0] != key:
                    site = self.sites[key[0]]
                    before = path[depth - 1][1] if depth else self._lefts[operator.first]
                    path[depth:] = [(key, _rightward(before, site, apply_tensor(tensor, site)))]
            means[number] = (
                (path[len(operator.tensors) - 1][1] * self._rights[operator.sites.stop]).sum().real
            )
        return means

    def times(self, terms: Sequence[tuple[complex, Operator]]) -> Summand:
        return Summand(weighted_sum(terms, self.dims), self.sites)

    def reduced(self, sites: Sequence[int], *, diagonal: bool) -> Array:
        """The density matrix of some sites, or just its diagonal. The work meets in the middle."""
        order, levels = sorted(sites), [self.dims[site] for site in sites]
        if not sites:
            return np.ones(1 if diagonal else (1, 1))
        middle, kept = order[len(order) // 2], set(sites)
        start, stop = min(order[0], middle), order[-1] + 1
        left = self._with_open_sites(
            self._lefts[start], [(self.sites[k], k in kept) for k in range(start, middle)], diagonal
        )
        mirrored = [(_mirrored(self.sites[k]), k in kept) for k in range(stop - 1, middle - 1, -1)]
        right = self._with_open_sites(self._rights[stop], mirrored, diagonal)
        require(48 * len(left) * len(right), "the result", _ADVICE)
        joined = left.reshape(len(left), -1) @ right.reshape(len(right), -1).T
        found = [*order[: len(order) // 2], *reversed(order[len(order) // 2 :])]
        places = [found.index(site) for site in sites]
        if diagonal:
            return joined.real.reshape([self.dims[site] for site in found]).transpose(places).ravel().clip(0)
        tensor = joined.reshape([self.dims[site] for site in found for _ in range(2)])
        return tensor.transpose([2 * place + side for side in (0, 1) for place in places]).reshape(
            math.prod(levels), -1
        )

    def _with_open_sites(
        self, environment: Array, sites: Sequence[tuple[Array, bool]], diagonal: bool
    ) -> Array:
        """It gets a first axis, for the level of the ket and then of the bra at each kept site."""
        stack = environment[None]
        for site, is_kept in sites:
            levels = site.shape[1]
            require(32 * len(stack) * levels**2 * max(site.shape) ** 2, "this reduced state", _ADVICE)
            if not is_kept:
                stack = _rightward(stack, site, site)
                continue
            by_level = site.swapaxes(0, 1)
            kets, bras = stack[:, None] @ by_level, by_level.conj().swapaxes(1, 2)
            stack = (bras @ kets if diagonal else bras @ kets[:, :, None]).reshape(
                -1, site.shape[2], site.shape[2]
            )
        return stack

    def vector(self) -> Array:
        """With the sites in order."""
        require(32 * math.prod(self.dims), "the state", "ask for an output that is smaller")
        half = len(self.sites) // 2
        left = reduce(
            lambda rows, site: np.tensordot(rows, site, 1).reshape(-1, site.shape[2]),
            self.sites[:half],
            np.ones((1, 1)),
        )
        right = reduce(
            lambda columns, site: (site @ columns).reshape(len(site), -1),
            self.sites[half:][::-1],
            np.ones((1, 1)),
        )
        return np.asarray(left @ right).ravel()

    def of_vector(self, vector: Array) -> Summand:
        return Summand(None, split_vector(vector, self.dims))

    def projected(self, target: Array, sites: Sequence[int]) -> list[Array]:
        """The tensors of |target⟩⟨target| on some sites, times the state."""
        in_order = target.reshape([self.dims[site] for site in sites]).transpose(np.argsort(sites))
        parts = dict(zip(sorted(sites), split_vector(in_order, in_order.shape), strict=True))
        if len(sites) == len(self.sites):
            overlap = inner_product(list(parts.values()), self.sites)
            return [part * overlap if site == 0 else part for site, part in parts.items()]
        tensors, bond = [], 1
        for number, site in enumerate(self.sites):
            if number in parts:
                part = parts[number]
                bond = part.shape[2] ** 2
                require(48 * site.size * len(part) ** 2 * bond, "this fidelity", _ADVICE)
                tensor = np.einsum("asb,ctd->acbdst", part, part.conj()).reshape(
                    -1, bond, *[part.shape[1]] * 2
                )
            else:
                tensor = np.multiply.outer(np.eye(bond), np.eye(site.shape[1]))
            tensors.append(apply_tensor(tensor, site))
        return tensors

    def _centred(self, site: int) -> list[Array]:
        state = self.state.copy()
        state.centre_at(site)
        return state.sites

    def schmidt(self, count: int) -> Array:
        """The density matrix of the first sites, in the basis of the bond after them."""
        centre = self._centred(count)[count]
        return np.tensordot(centre, centre.conj(), ([1, 2], [1, 2]))

    def on_bond(self, matrix: Array, count: int) -> Summand:
        sites = self._centred(count)
        bond = len(sites[count])
        sites[count] = np.tensordot(matrix[:bond, :bond], sites[count], 1)
        return Summand(None, sites)

    def samples(self, sites: Sequence[int], shots: int, random: np.random.Generator) -> Array:
        """Each site in turn is drawn given those before it."""
        tensors = self._centred(0)[: max(sites) + 1]
        digits = np.zeros((shots, len(tensors)), np.min_scalar_type(max(self.dims)))
        step = max((1 << 22) // max(tensor[0].size for tensor in tensors), 1)
        for first in range(0, shots, step):
            rows = np.arange(min(step, shots - first))
            given = np.ones((len(rows), 1), np.complex128)
            for site, tensor in enumerate(tensors):
                branches = np.tensordot(given, tensor, 1)
                chances = np.vecdot(branches, branches).real
                totals = np.cumsum(chances, axis=1)
                levels = (random.random((len(rows), 1)) * totals[:, -1:] >= totals).sum(axis=1)
                given = branches[rows, levels] / np.sqrt(chances[rows, levels, None])
                digits[first + rows, site] = levels
        return digits[:, list(sites)]


def _environments(sites: Sequence[Array]) -> list[Array]:
    environments = [np.ones((1, 1), np.complex128)]
    for site in sites:
        environments.append(_rightward(environments[-1], site, site))
    return environments


def inner_product(bras: Sequence[Array], kets: Sequence[Array]) -> complex:
    environment = np.ones((1, 1), np.complex128)
    for bra, ket in zip(bras, kets, strict=True):
        environment = _rightward(environment, bra, ket)
    return complex(environment[0, 0])
