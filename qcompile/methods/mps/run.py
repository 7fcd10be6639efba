"""One row of a call: the forward pass with its readings, and the backward pass from their seeds."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.common.readings import Readings
from qcompile.methods.method import Random
from qcompile.methods.mps.adjoint import Summand, as_state, by_tensors, undo
from qcompile.methods.mps.chain import Chain, Section
from qcompile.methods.mps.evolution import Bound, stretches
from qcompile.methods.mps.operators import Operator, identity, of_diagonal, of_matrix, weighted_sum
from qcompile.methods.mps.readouts import Reader, inner_product
from qcompile.methods.mps.state import MatrixProductState, apply_tensor
from qcompile.methods.options import DEFAULT_CUTOFF

_KEPT_BYTES = 1 << 30
"""The states before the stretches are kept up to this size. Past it, the backward pass undoes the gates."""
_COTANGENT_BONDS = 4
"""How many times `max_bond` the cotangent may have, since an observable multiplies the bonds."""


class _Stretch(NamedTuple):
    start: list[Array] | None
    gates: list[Bound]
    readouts: Sequence[int]
    """Those that are taken after it."""


class Run:
    def __init__(self, chain: Chain, scalars: Array, random: Random, *, is_kept: bool) -> None:
        """With `is_kept`, it holds on to what `slopes` needs."""
        self._chain, self._scalars, self._room = chain, scalars, _KEPT_BYTES if is_kept else 0
        self._waves = np.column_stack([np.ones_like(scalars), np.cos(scalars / 2), np.sin(scalars / 2)])
        self._state = MatrixProductState(
            [np.eye(1, levels, dtype=np.complex128)[..., None] for levels in chain.dims]
        )
        self._state.last = 0
        self._stretches: list[_Stretch] = []
        self._means: dict[int, Array] = {}
        self.readings: Readings = [None] * len(chain.readouts)
        self._ends: dict[int, MatrixProductState] = {}
        """The state after each section, by the number of its last stretch."""
        for section in chain.sections:
            self._evolve(section)
            reader = Reader(self._state.copy())
            if is_kept:
                self._ends[len(self._stretches) - 1] = reader.state
            for number in section.readouts:
                self.readings[number] = self._read(number, reader, random)
        if not any(each.kind == "discarded" and not each.at for each in chain.readouts):
            self._warn_of(self._state, "the state", "raise it, or ask for qx.discarded_weight() too")

    def _evolve(self, section: Section) -> None:
        state, truncation, gates = self._state, self._chain.truncation, self._chain.gates
        bound = [
            Bound(k, gates[k].operator.first, gates[k].tensors(self._waves), gates[k].sites)
            for k in section.gates
        ]
        start = state.sites.copy()
        for taken in stretches(state, bound, truncation):
            self._room -= sum(site.nbytes for site in start)
            self._stretches.append(_Stretch(start if self._room > 0 else None, taken, ()))
            start = state.sites.copy()
        self._stretches[-1] = self._stretches[-1]._replace(readouts=section.readouts)
        if truncation.cutoff > DEFAULT_CUTOFF or max(state.bonds) > (truncation.max_bond or max(state.bonds)):
            state.compress(truncation)

    def _warn_of(self, state: MatrixProductState, role: str, advice: str) -> None:
        cutoff, max_bond = self._chain.truncation
        if max_bond and state.largest_loss > max(cutoff, 1e-28):
            message = (
                f"max_bond={max_bond} has forced a weight of {state.discarded:.2g} out of {role}, which is "
                f"more than cutoff allows; {advice}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _sites_of(self, number: int) -> list[int]:
        return [self._chain.sites[wire] for wire in self._chain.readouts[number].wires]

    def _read(self, number: int, reader: Reader, random: Random) -> Any:
        readout, terms, sites = (
            self._chain.readouts[number],
            self._chain.terms[number],
            self._sites_of(number),
        )
        match readout.kind:
            case "expval" | "variance":
                means = self._means[number] = reader.means([term.operator for term in terms])
                weights = self._scalars[[term.weight for term in terms]]
                values = np.bincount(
                    np.array([term.output for term in terms], np.int64), weights * means, readout.size
                )
                if readout.kind == "expval":
                    return values
                image = [*map(apply_tensor, self._less_mean(number, values[0]), reader.sites)]
                return values[0], inner_product(image, image).real
            case "probabilities" | "density":
                return reader.reduced(sites, diagonal=readout.kind == "probabilities")
            case "schmidt":
                return reader.schmidt(len(sites))
            case "fidelity":
                assert readout.target is not None
                return inner_product(reader.sites, reader.projected(readout.target, sites)).real
            case "samples":
                return random and reader.samples(sites, readout.size, random)
            case "state":
                return reader.vector().reshape(reader.dims).transpose(self._sites_in_order())
        return reader.state.discarded

    def _sites_in_order(self) -> list[int]:
        return [site for _, site in sorted(self._chain.sites.items())]

    def _less_mean(self, number: int, mean: float) -> list[Array]:
        """A variance's observable, less its mean."""
        terms = [(self._scalars[term.weight], term.operator) for term in self._chain.terms[number]]
        return weighted_sum(
            [*terms, (-mean, Operator(0, [identity(1, self._chain.dims[0])]))], self._chain.dims
        )

    # The backward pass

    def slopes(self, seeds: Sequence[Array | None]) -> Array:
        """The derivative by each scalar."""
        chain, slopes = self._chain, np.zeros(len(self._scalars))
        wanted = {
            (number, gate.operator.first + gate.varying)
            for number, gate in enumerate(chain.gates)
            if any(chain.is_trained[factor.angle] for factor in gate.factors)
        }
        wider = chain.truncation._replace(
            max_bond=_COTANGENT_BONDS * (chain.truncation.max_bond or 0) or None
        )
        cotangent: list[Summand] = []
        state = self._state.copy()
        for position, (start, gates, readouts) in reversed(list(enumerate(self._stretches))):
            for number in readouts:
                if (seed := seeds[number]) is not None:
                    cotangent += self._seeded(number, Reader(self._ends[position]), seed, slopes)
            if start is None:
                undo(state, gates, chain.truncation)
            else:
                state = MatrixProductState(start)
            if not cotangent:
                continue
            for number, by_tensor in by_tensors(cotangent, state.sites, gates, wanted):
                chain.gates[number].add_slopes(by_tensor, self._waves, slopes)
            if position:
                earlier = as_state(cotangent, wider)
                undo(earlier, gates, wider)
                self._warn_of(earlier, "the gradient", "raise it")
                cotangent = [Summand(None, earlier.sites)]
        return slopes

    def _seeded(self, number: int, reader: Reader, seed: Array, slopes: Array) -> Iterator[Summand]:
        """A readout's part of the cotangent. It also adds the derivatives by its own coefficients."""
        chain, dims = self._chain, self._chain.dims
        readout, terms, sites = chain.readouts[number], chain.terms[number], self._sites_of(number)
        if not seed.any():
            return
        match readout.kind:
            case "expval":
                for term, mean in zip(terms, self._means[number], strict=True):
                    slopes[term.weight] += seed[term.output] * mean
                weighted = (
                    (2 * seed[each.output] * self._scalars[each.weight], each.operator) for each in terms
                )
                yield reader.times([each for each in weighted if each[0]])
            case "variance":
                shifted = self._less_mean(number, self.readings[number][0])
                image = [*map(apply_tensor, shifted, reader.sites)]
                for term in (each for each in terms if chain.is_trained[each.weight]):
                    ket = MatrixProductState(reader.sites)
                    ket.apply_gate(*term.operator)
                    slopes[term.weight] += 2 * seed[0] * inner_product(image, ket.sites).real
                yield Summand(shifted, [2 * seed[0] * image[0], *image[1:]])
            case "probabilities":
                yield reader.times([(2, of_diagonal(seed, sites, dims))])
            case "density" if sites:
                yield reader.times([(1, of_matrix(seed, sites, dims))])
            case "schmidt":
                yield reader.on_bond(seed.reshape(round(len(seed) ** 0.5), -1), len(sites))
            case "fidelity":
                assert readout.target is not None
                first, *others = reader.projected(readout.target, sites)
                yield Summand(None, [2 * seed[0] * first, *others])
            case "state":
                order = self._sites_in_order()
                yield reader.of_vector(
                    seed.reshape([dims[site] for site in order]).transpose(np.argsort(order))
                )
