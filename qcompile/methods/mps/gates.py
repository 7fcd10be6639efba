"""Write gates as matrix product operators, in which only one site's tensor depends on the angles."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.ir import operations as ir
from qcompile.ir.expression import Scalar
from qcompile.ir.masks import wires_of
from qcompile.ir.transform import map_weights, map_wires, weights
from qcompile.methods.mps.operators import Operator, of_diagonal, of_matrix, pauli, plus_identity, spread
from qcompile.passes.matrices import is_constant, product


class Factor(NamedTuple):
    """It is fixed + cos(θ/2)·by_cosine + sin(θ/2)·by_sine."""

    parts: Array
    angle: int
    """The number of θ among the chain's scalars. A constant factor has only the fixed part."""


class Gate(NamedTuple):
    """If it has `factors`, their product, first factor first, is the tensor at position `varying`."""

    operator: Operator
    sites: Sequence[int]
    """Those that it acts on, and does not merely pass through."""
    varying: int = 0
    factors: Sequence[Factor] = ()
    is_pair: bool = False
    """Whether the product is a matrix on two sites, of which the first only passes its levels on."""

    def tensors(self, waves: Array) -> list[Array]:
        """`waves` has 1, cos(θ/2) and sin(θ/2) for each angle."""
        if not self.factors:
            return self.operator.tensors
        tensors = self.operator.tensors.copy()
        matrix = reduce(lambda earlier, later: later @ earlier, self._matrices(waves))
        tensors[self.varying] = (
            matrix.reshape(2, 2, 2, 2).swapaxes(1, 2).reshape(4, 1, 2, 2) if self.is_pair else matrix
        )
        return tensors

    def _matrices(self, waves: Array) -> list[Array]:
        return [parts @ waves[angle] for parts, angle in self.factors]

    def add_slopes(self, by_tensor: Array, waves: Array, slopes: Array) -> None:
        """Add the derivatives of Re ⟨λ|ψ⟩ by the angles, given that of ⟨λ|ψ⟩ by the varying tensor."""
        by_product = by_tensor.reshape(2, 2, 2, 2).swapaxes(1, 2).reshape(4, 4) if self.is_pair else by_tensor
        matrices = self._matrices(waves) if len(self.factors) > 1 else []
        earlier = matrices[:1]
        for matrix in matrices[1:-1]:
            earlier.append(matrix @ earlier[-1])
        for position, (parts, angle) in reversed(list(enumerate(self.factors))):
            by_factor = by_product @ earlier[position - 1].swapaxes(-1, -2) if position else by_product
            _, by_cosine, by_sine = (by_factor.ravel() @ parts.reshape(-1, 3)).real
            slopes[angle] += (by_sine * waves[angle, 1] - by_cosine * waves[angle, 2]) / 2
            if position:
                by_product = matrices[position].swapaxes(-1, -2) @ by_product


_PASS_LEVELS_ON = np.eye(4, dtype=np.complex128).reshape(1, 4, 2, 2)


class GateBuilder:
    def __init__(self, dims: tuple[int, ...], number_of: Callable[[Scalar], int]) -> None:
        """The gates that it takes have sites for their wires. `number_of` numbers an angle."""
        self._dims, self._number_of = dims, number_of

    def gates(self, gate: ir.Gate) -> Iterator[Gate]:
        sites = wires_of(gate.moves | gate.reads) or (0,)  # a global phase can go to any site
        words = _by_word(gate)
        if is_constant(gate) and len(sites) <= 2:
            yield Gate(self._of_matrix(gate, sites), sites)
        elif isinstance(gate, ir.Block):
            yield self._of_factors([word for member in gate.members for word in _by_word(member)], sites)
        elif len(sites) == 1 or (len(words) > 1 and [self._dims[site] for site in sites] == [2, 2]):
            yield self._of_factors(words, sites)
        elif len(words) > 1:
            yield from (each for word in words for each in self.gates(word))
        elif isinstance(gate, ir.Rotation | ir.LevelRotation):
            yield self._of_generator(gate, sites)
        else:
            yield Gate(self._controlled(gate), sites)

    def _of_matrix(self, gate: ir.Gate, sites: tuple[int, ...]) -> Operator:
        local = map_wires(gate, {site: position for position, site in enumerate(sites)})
        tensors = _constant_tensors(local, tuple(self._dims[site] for site in sites))
        return spread(dict(zip(sites, tensors, strict=True)), self._dims)

    def _of_factors(self, members: Sequence[ir.Gate], sites: tuple[int, ...]) -> Gate:
        """On one site, or on two qubits. Each member has at most one angle."""
        names, dims = {site: k for k, site in enumerate(sites)}, tuple(self._dims[site] for site in sites)
        factors = []
        for member in members:
            parts = _parts(_at_angle(map_wires(member, names), 0.0), dims)
            angle = self._number_of(next(iter(weights(member)), 0.0))
            factors.append(Factor(parts if len(sites) == 2 else parts[None, None], angle))
        if len(sites) == 1:
            return Gate(Operator(sites[0], [factors[0].parts[..., 0]]), sites, 0, factors)
        operator = spread({sites[0]: _PASS_LEVELS_ON, sites[1]: _PASS_LEVELS_ON.swapaxes(0, 1)}, self._dims)
        return Gate(operator, sites, len(operator.tensors) - 1, factors, is_pair=True)

    def _of_generator(self, gate: ir.Rotation | ir.LevelRotation, sites: tuple[int, ...]) -> Gate:
        """With the projector Π of its controls, a rotation about a word P is 1 + Π·(cos - 1 - i·sin·P)."""
        bare = replace(gate, controls=())
        targets = wires_of(bare.moves | bare.reads)
        chosen = self._projectors(gate)
        angle = self._number_of(weights(gate)[0])
        if len(targets) <= 1:
            site = targets[0] if targets else sites[0]
            own = chosen.get(site, np.eye(self._dims[site])[None, None])
            change = self._of_factors([bare], (site,)).factors[0].parts.copy()
            change[..., 0] -= np.eye(self._dims[site])
            summands = [chosen | {site: own @ change[..., part]} for part in range(3)]
        else:
            assert isinstance(gate, ir.Rotation)
            site, signs = targets[0], gate.terms[0].signs
            letters = {each: pauli(gate.flips >> each & 1, signs >> each & 1)[0, 0] for each in targets}
            # Along the targets, index 0 of the bond carries the identity, and index 1 the word.
            both = {
                each: np.eye(2)[..., None, None] * [np.eye(2), letter] for each, letter in letters.items()
            }
            both[targets[-1]] = both[targets[-1]].sum(axis=1, keepdims=True)
            for control, projector in chosen.items():
                both[control] = (
                    np.eye(2)[..., None, None] * projector if site < control < targets[-1] else projector
                )
            fixed = -1 if chosen else 0
            firsts = [(fixed, 0), (1, 0), (0, -1j)]
            summands = [both | {site: np.array([[a * np.eye(2), b * letters[site]]])} for a, b in firsts]
        operators = [spread(each, self._dims) for each in summands]
        position = site - sites[0]
        if not chosen:
            parts = np.stack([each.tensors[position] for each in operators], axis=-1)
            return Gate(operators[0], sites, position, [Factor(parts, angle)])
        operators = [plus_identity(each) for each in operators]
        parts = np.stack([each.tensors[position] for each in operators], axis=-1)
        parts[-1, -1, ..., 1:] -= np.eye(self._dims[site])[..., None]  # only the fixed part has the identity
        return Gate(operators[0], sites, position, [Factor(parts, angle)])

    def _projectors(self, gate: ir.Gate) -> dict[int, Array]:
        return {
            site: np.diag(np.arange(self._dims[site]) == level).astype(np.complex128)[None, None]
            for site, level in gate.controls
        }

    def _controlled(self, gate: ir.Dense | ir.Diagonal | ir.Permutation) -> Operator:
        """With the projector Π of its controls, it is 1 + Π·(U - 1)."""
        shift = 1 if gate.controls else 0
        if isinstance(gate, ir.Diagonal):
            change = of_diagonal(gate.entries.array - shift, gate.wires, self._dims)
        else:
            levels = math.prod(self._dims[site] for site in gate.wires)
            require(64 * levels**2, "a gate as a matrix product operator", "write it as smaller gates")
            matrix = gate.matrix.array if isinstance(gate, ir.Dense) else np.eye(levels)[:, gate.images]
            change = of_matrix(matrix - shift * np.eye(levels), gate.wires, self._dims)
        tensors = dict(zip(change.sites, change.tensors, strict=True))
        for site, projector in self._projectors(gate).items():
            tensors[site] = projector @ tensors[site] if site in tensors else projector
        return plus_identity(spread(tensors, self._dims)) if gate.controls else change


def _by_word(gate: ir.Gate) -> list[ir.Gate]:
    return [replace(gate, terms=(term,)) for term in gate.terms] if isinstance(gate, ir.Rotation) else [gate]


def _at_angle(gate: ir.Gate, angle: float) -> ir.Gate:
    return map_weights(gate, lambda _: angle)


@lru_cache(maxsize=1024)
def _constant_tensors(gate: ir.Gate, dims: tuple[int, ...]) -> list[Array]:
    sites = tuple(range(len(dims)))
    return of_matrix(product([gate], sites, dims), sites, dims).tensors


@lru_cache(maxsize=1024)
def _parts(gate: ir.Gate, dims: tuple[int, ...]) -> Array:
    """The parts of a gate of at most one angle, along a last axis, from its matrices at three angles."""
    at_zero, at_half, at_whole = (
        product([_at_angle(gate, angle)], tuple(range(len(dims))), dims)
        for angle in (0.0, math.pi, 2 * math.pi)
    )
    fixed = (at_zero + at_whole) / 2
    return np.stack([fixed, at_zero - fixed, at_half - fixed], axis=-1)
