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

_ADVICE = (
    "ask for fewer wires; only entropy and purity can take any number, if those are the first or the last"
)
_SAMPLING_NUMBERS = 1 << 22
"""Shots are drawn in lots, so that no array of the work holds more numbers than this."""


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
        """The density matrix of some sites, or just its diagonal. Each half of them is contracted apart."""
        order, levels = sorted(sites), [self.dims[site] for site in sites]
        if not sites:
            return np.ones(1 if diagonal else (1, 1))
        per_site = 1 if diagonal else 2
        require(48 * math.prod(levels) ** per_site, f"the reduced state of {len(sites)} wires", _ADVICE)
        middle, kept = order[len(order) // 2], set(sites)
        start, stop = order[0], order[-1] + 1
        first_half = [(self.sites[k], k in kept) for k in range(start, middle)]
        mirrored = [(_mirrored(self.sites[k]), k in kept) for k in range(stop - 1, middle - 1, -1)]
        left = self._with_open_sites(self._lefts[start], first_half, diagonal)
        right = self._with_open_sites(self._rights[stop], mirrored, diagonal)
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
        """Extend an environment over some sites, each of which is either kept or traced out.

        The result is a stack, with an environment for each level of the ket and the bra at the kept sites.
        """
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
        """The tensors of |target⟩⟨target| on some sites, times the state.

        That is the product of |target⟩ on those sites and the remainder ⟨target|state⟩ on the others.
        """
        in_order = target.reshape([self.dims[site] for site in sites]).transpose(np.argsort(sites))
        parts = dict(zip(sorted(sites), split_vector(in_order, in_order.shape), strict=True))
        tensors = []
        carried = np.ones((1, 1, 1), np.complex128)  # the bonds of the remainder, the target and the state
        for number, site in enumerate(self.sites):
            remainder_bond, target_bond, _ = carried.shape
            if number in parts:
                own = parts[number]
                require(48 * remainder_bond**2 * own.size, "this fidelity", "ask for fewer wires")
                carried = _rightward(carried, own, site)
                tensors.append(np.kron(np.eye(remainder_bond)[:, None], own))
            else:
                opened = np.tensordot(carried, site, 1).swapaxes(1, 2)
                own, rest = np.linalg.qr(opened.reshape(remainder_bond * site.shape[1], -1))
                require(48 * target_bond**2 * own.size, "this fidelity", "ask for fewer wires")
                carried = rest.reshape(len(rest), target_bond, -1)
                tensors.append(
                    np.kron(own.reshape(remainder_bond, -1, len(rest)), np.eye(target_bond)[:, None])
                )
        tensors[-1] = tensors[-1] @ carried.reshape(-1, 1)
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

    def samples(self, sites: Sequence[int], shots: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Rows of digits, and how many shots gave each. A row may occur more than once."""
        first = min(sites)
        tensors = self._centred(first)[first : max(sites) + 1]
        per_shot = max(len(tensors), *(tensor[0].size for tensor in tensors))
        lot = max(_SAMPLING_NUMBERS // per_shot, 1)
        lots = [_draw(tensors, min(lot, shots - done), random) for done in range(0, shots, lot)]
        digits, counts = map(np.concatenate, zip(*lots, strict=True))
        return digits[:, np.subtract(sites, first)], counts


def _draw(tensors: Sequence[Array], shots: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Outcomes of neighbouring sites, the first of which is the canonical centre, and the count of each.

    Each site is drawn given those before it. Shots that have agreed so far share that work.
    """
    # The left bond numbers orthonormal states of the earlier sites, so drawing from it traces those out.
    chances = (np.abs(tensors[0]) ** 2).sum(axis=(1, 2))
    counts = random.multinomial(shots, chances / chances.sum())
    states, counts = np.eye(len(counts))[counts > 0], counts[counts > 0]
    choices = []
    for tensor in tensors:
        branches = np.tensordot(states, tensor, 1)
        chances = np.vecdot(branches, branches).real
        counts = random.multinomial(counts, chances / chances.sum(axis=1, keepdims=True))
        parents, levels = np.nonzero(counts)
        states = branches[parents, levels] / np.sqrt(chances[parents, levels, None])
        counts = counts[parents, levels]
        choices.append((parents.astype(np.int32), levels.astype(np.min_scalar_type(tensor.shape[1]))))
    columns, rows = [], np.arange(len(counts))
    for parents, levels in reversed(choices):
        columns.append(levels[rows])
        rows = parents[rows]
    return np.column_stack(columns[::-1]), counts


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
