"""Combine the readings of many histories into those of their mixture."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.common.readings import Readings, Shots, row_format
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Module, Readout

Statistics: TypeAlias = Sequence[Callable[[Readings], Array]]


class _Moments:
    """The weighted sums of some values and of their squares, about the first value.

    About zero, a large mean would cost the variance its digits.
    """

    def __init__(self, origin: Array) -> None:
        self.origin, self.first, self.second = origin, np.zeros_like(origin), np.zeros_like(origin)

    def add(self, values: Array, weights: Array) -> None:
        self.first = self.first + np.tensordot(weights, values - self.origin, 1)
        self.second = self.second + np.tensordot(weights, (values - self.origin) ** 2, 1)


class _Axes(NamedTuple):
    """The wires of a readout, by their positions in it. A history knows its bits, and reads only the rest."""

    bits: list[int]
    bit_columns: list[int]
    """Where a history keeps each of those bits."""
    quantum: list[int]


class Average:
    """Every readout but samples is linear in the density matrix, so it is a weighted sum over histories.

    A history's weight is the number of the `runs` that took it or, if `runs` is None, its probability.
    """

    def __init__(
        self,
        module: Module,
        runs: int | None,
        survivors: int | None,
        statistics: Statistics,
        random: np.random.Generator,
    ) -> None:
        """Under postselection, at least so many `survivors` of the runs have to give all the shots."""
        self._module, self._runs, self._random = module, runs, random
        self._bit_columns = {bit: column for column, bit in enumerate(wires_of(module.bits))}
        self.total_weight = 0.0
        self._statistics = statistics
        self._moments: list[_Moments] = []
        self._weight_left = runs or 1.0
        self.sums: dict[int, Array] = {}
        self.outcomes: dict[int, list[tuple[Array, Array]]] = {}
        """For each readout of samples, the digits of the outcomes and how often each occurred, in parts."""
        self._shots_per_run: dict[int, int] = {}
        self._shots_left: dict[int, int] = {}
        for number, readout in enumerate(module.readouts):
            if readout.kind != "samples":
                self.sums[number] = np.zeros(*row_format(readout, module, 8))
                continue
            self.outcomes[number] = []
            division = divmod(readout.size, runs) if runs else (0, readout.size)
            if survivors:  # `chosen_outcomes` drops the surplus
                division = -(-readout.size // survivors), 0
            self._shots_per_run[number], self._shots_left[number] = division

    def share_shots(self, weights: Array, *, is_final: bool) -> dict[int, Array]:
        """Each history's number of shots, by readout.

        Every run takes an equal number. The rest fall at random, on these histories or on later ones.
        """
        self._weight_left -= weights.sum()
        parts = weights if is_final else np.append(weights, max(self._weight_left, 0))
        shots = {}
        for number, left in self._shots_left.items():
            if self._runs:
                drawn = self._random.multivariate_hypergeometric(parts, left)[: len(weights)]
                shots[number] = drawn + self._shots_per_run[number] * weights
            else:
                drawn = self._random.multinomial(left, parts / parts.sum())[: len(weights)]
                shots[number] = drawn
            self._shots_left[number] -= drawn.sum()
        return shots

    def add(self, readings: Readings, weights: Array, bits: Array, shots: Mapping[int, Array]) -> None:
        """Add some finished histories. Each argument has a row for each of them."""
        fractions = weights / (self._runs or 1)
        self.total_weight += weights.sum()
        for number, (readout, reading) in enumerate(zip(self._module.readouts, readings, strict=True)):
            if readout.kind == "samples":
                self.outcomes[number].append(self._distinct(readout, reading, bits, shots[number]))
            elif any(map(self._module.is_bit, readout.wires)):
                self._add_by_bits(self.sums[number], readout, fractions[:, None] * reading, bits)
            else:
                self.sums[number] += np.einsum("h,hi->i", fractions, reading)
        values = [statistic(readings) for statistic in self._statistics]
        self._moments = self._moments or [_Moments(each[0]) for each in values]
        for moments, each in zip(self._moments, values, strict=True):
            moments.add(each, fractions)

    def chosen_outcomes(self, number: int) -> tuple[Array, Array]:
        """The digits of a readout's outcomes, and how often each occurred among exactly its shots."""
        digits, counts = map(np.concatenate, zip(*self.outcomes[number], strict=True))
        shots = self._module.readouts[number].size
        return digits, self._random.multivariate_hypergeometric(
            counts, shots
        ) if counts.sum() > shots else counts

    def standard_errors(self) -> list[Array]:
        """For each statistic, the standard error of its mean. It is 0 where every history was followed."""
        if self._runs is None:
            return [np.zeros_like(each.first) for each in self._moments]
        freedom = max(self._runs - 1, 1)
        return [np.sqrt(np.maximum(each.second - each.first**2, 0) / freedom) for each in self._moments]

    def _axes(self, readout: Readout) -> _Axes:
        bits = [axis for axis, wire in enumerate(readout.wires) if self._module.is_bit(wire)]
        quantum = [axis for axis in range(len(readout.wires)) if axis not in bits]
        return _Axes(bits, [self._bit_columns[readout.wires[axis]] for axis in bits], quantum)

    def _add_by_bits(self, total: Array, readout: Readout, parts: Array, bits: Array) -> None:
        """Add each history's probabilities to the slice of the total that its bits pick."""
        axes = self._axes(readout)
        tensor = total.reshape([self._module.dims[wire] for wire in readout.wires])
        tensor = tensor.transpose(axes.bits + axes.quantum)
        slices = parts.reshape(len(parts), *tensor.shape[len(axes.bits) :])
        np.add.at(tensor, tuple(bits[:, axes.bit_columns].T), slices)

    def _distinct(self, readout: Readout, drawn: Shots, bits: Array, shots: Array) -> tuple[Array, Array]:
        """The digits of each history's distinct outcomes, and how often each occurred."""
        axes = self._axes(readout)
        rows = np.repeat(np.arange(len(shots)), shots)
        # A history's keys are sorted, so a new outcome starts wherever the history or the key changes.
        starts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(drawn.keys, prepend=-1))
        digits = np.empty((len(starts), len(readout.wires)), np.int64)
        digits[:, axes.bits] = bits[rows[starts]][:, axes.bit_columns]
        digits[:, axes.quantum] = drawn.digits(drawn.keys[starts])
        return digits, np.diff(starts, append=len(rows))


def stack_readings(averages: Sequence[Average], module: Module) -> Readings:
    """The readings of a batch, from an average for each row."""
    readings: Readings = []
    for number, readout in enumerate(module.readouts):
        size, dtype = row_format(readout, module, 8)
        if readout.kind != "samples":
            readings.append(
                np.array([each.sums[number] for each in averages], dtype).reshape(len(averages), size)
            )
            continue
        parts = [each.chosen_outcomes(number) for each in averages]
        table = np.concatenate(
            [np.empty((0, len(readout.wires)), np.int64), *(digits for digits, _ in parts)]
        )
        counts = np.concatenate([np.empty(0, np.int64), *(counts for _, counts in parts)])
        # A shot's key is its row in the table of outcomes.
        readings.append(Shots(np.repeat(np.arange(len(table)), counts).reshape(-1, size), table.__getitem__))
    return readings
