"""Combine the readouts of many histories into those of their mixture."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.common.execution import Drawn, result_format
from qcompile.ir.module import Module, Readout

Observer: TypeAlias = Callable[[list[Any]], Array]
"""From the raw readouts of some histories to a value for each, whose spread is wanted."""


class Tally:
    """Every readout but samples is linear in the density matrix, so it is a weighted sum over histories."""

    def __init__(
        self,
        module: Module,
        columns: Mapping[int, int],
        runs: int | None,
        observers: Sequence[Observer],
        random: np.random.Generator,
    ) -> None:
        """`columns` gives each bit's place in a history. `runs` is None where shares are probabilities."""
        self._module, self._columns, self._runs, self._random = module, columns, runs, random
        self._observers = observers
        self._moments: list[tuple[Array, Array, Array]] = []
        self._totals = {
            number: np.zeros(*result_format(readout, module, 8))
            for number, readout in enumerate(module.readouts)
            if readout.kind != "samples"
        }
        sampled = {number: each.size for number, each in enumerate(module.readouts) if each.kind == "samples"}
        self._outcomes: dict[int, list[tuple[Array, Array]]] = {number: [] for number in sampled}
        self._shots_each = {number: shots // runs if runs else 0 for number, shots in sampled.items()}
        self._shots_left = {number: shots % runs if runs else shots for number, shots in sampled.items()}
        self._share_left = runs or 1.0

    def share_shots(self, shares: Array, *, is_final: bool) -> dict[int, Array]:
        """Each run takes an equal number of shots, and the rest fall at random, here or later."""
        self._share_left -= shares.sum()
        parts = shares if is_final else np.append(shares, max(self._share_left, 0))
        shots = {}
        for number, left in self._shots_left.items():
            if self._runs:
                drawn = self._random.multivariate_hypergeometric(parts, left)[: len(shares)]
            else:
                drawn = self._random.multinomial(left, parts / parts.sum())[: len(shares)]
            self._shots_left[number] -= drawn.sum()
            shots[number] = drawn + (self._shots_each[number] * shares if self._runs else 0)
        return shots

    def add(self, raws: list[Any], shares: Array, bits: Array, shots: Mapping[int, Array]) -> None:
        weights = shares / (self._runs or 1)
        for number, (readout, raw) in enumerate(zip(self._module.readouts, raws, strict=True)):
            if readout.kind == "samples":
                self._outcomes[number].append(self._distinct(readout, raw, bits, shots[number]))
            elif not self._columns.keys().isdisjoint(readout.wires):
                self._add_by_bits(self._totals[number], readout, weights[:, None] * raw, bits)
            else:
                self._totals[number] += np.einsum("h,hi->i", weights, raw)
        for number, observer in enumerate(self._observers):
            values = observer(raws)
            if number == len(self._moments):  # about a first value, so that a large mean costs no digits
                self._moments.append((values[0], np.zeros(values.shape[1:]), np.zeros(values.shape[1:])))
            origin, first, second = self._moments[number]
            first += np.tensordot(weights, values - origin, 1)
            second += np.tensordot(weights, (values - origin) ** 2, 1)

    def _split(self, readout: Readout) -> tuple[list[int], list[int], list[int]]:
        """Which of the readout's wires are bits, where a history keeps those, and which are the others."""
        known = [axis for axis, wire in enumerate(readout.wires) if wire in self._columns]
        others = [axis for axis, wire in enumerate(readout.wires) if wire not in self._columns]
        return known, [self._columns[readout.wires[axis]] for axis in known], others

    def _add_by_bits(self, total: Array, readout: Readout, parts: Array, bits: Array) -> None:
        known, columns, others = self._split(readout)
        tensor = total.reshape([self._module.dims[wire] for wire in readout.wires]).transpose(known + others)
        np.add.at(tensor, tuple(bits[:, columns].T), parts.reshape(len(parts), *tensor.shape[len(known) :]))

    def _distinct(self, readout: Readout, drawn: Drawn, bits: Array, shots: Array) -> tuple[Array, Array]:
        """The digits of each history's distinct outcomes, and how often each occurred."""
        known, columns, others = self._split(readout)
        rows = np.repeat(np.arange(len(shots)), shots)
        starts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(drawn.keys, prepend=-1))
        digits = np.empty((len(starts), len(readout.wires)), np.int64)
        digits[:, known], digits[:, others] = bits[rows[starts]][:, columns], drawn.digits(drawn.keys[starts])
        return digits, np.diff(starts, append=len(rows))

    def spreads(self) -> list[Array]:
        """For each observer, the standard error of its mean over the runs."""
        assert self._runs or not self._moments
        freedom = max((self._runs or 0) - 1, 1)
        return [np.sqrt(np.maximum(second - first**2, 0) / freedom) for _, first, second in self._moments]


def stacked(tallies: Sequence[Tally], module: Module) -> list[Any]:
    """The raw readouts of a batch, from a tally for each row."""
    raws: list[Any] = []
    for number, readout in enumerate(module.readouts):
        size, dtype = result_format(readout, module, 8)
        if readout.kind != "samples":
            raws.append(
                np.array([tally._totals[number] for tally in tallies], dtype).reshape(len(tallies), size)
            )
            continue
        parts = [part for tally in tallies for part in tally._outcomes[number]]
        table = np.concatenate(
            [np.empty((0, len(readout.wires)), np.int64), *(digits for digits, _ in parts)]
        )
        counts = np.concatenate([np.empty(0, np.int64), *(counts for _, counts in parts)])
        raws.append(Drawn(np.repeat(np.arange(len(table)), counts).reshape(-1, size), table.__getitem__))
    return raws
