"""Results that are drawn from shots, each on its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qcompile._support.arrays import Array, rounded_chances
from qcompile._support.memory import require
from qcompile.backends.common.readings import Readings
from qcompile.methods.method import Random
from qcompile.programs.results.exact import Measured, Result

_BYTES_A_COUNT = 200
"""For the Python objects that stand for an outcome, beside its digits."""


class Samples(Measured):
    exact = False

    @property
    def digit_bytes(self) -> int:
        return 8 * math.prod(self.shape)

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        return [None]

    def finish(self, readings: Readings, random: Random) -> Any:
        assert random is not None
        keys, digits = readings[0]
        require(len(keys) * self.digit_bytes + 2 * keys.nbytes)
        return self._misread(digits(random.permuted(keys, axis=1, out=keys)), random)

    def _misread(self, digits: Array, random: np.random.Generator) -> Array:
        for column, matrix in self.confusions:
            thresholds = np.cumsum(matrix, axis=1)[digits[..., column], :-1]
            digits[..., column] = (random.random(digits.shape[:-1])[..., None] >= thresholds).sum(axis=-1)
        return digits


class Counts(Samples):
    @property
    def digit_bytes(self) -> int:
        return 0  # only the distinct outcomes get digits

    def finish(self, readings: Readings, random: Random) -> list[dict[str, int]]:
        assert random is not None
        keys, digits = readings[0]
        distinct = [np.unique(row, return_counts=True) for row in keys]
        require(sum(8 * len(row) for row, _ in distinct) * (len(self.levels) + 2))
        rows = [self._misread_counts(digits(row), numbers, random) for row, numbers in distinct]
        return counts_by_key(rows, self.levels)

    def _misread_counts(
        self, digits: Array, numbers: Array, random: np.random.Generator
    ) -> tuple[Array, Array]:
        for column, matrix in self.confusions:
            split = random.multinomial(numbers, matrix[digits[:, column]])
            rows, levels = np.nonzero(split)
            digits, numbers = digits[rows], split[rows, levels]
            digits[:, column] = levels
        return digits, numbers


def counts_by_key(rows: Sequence[tuple[Array, Array]], levels: tuple[int, ...]) -> list[dict[str, int]]:
    """Each row has the digits of some outcomes, which may repeat, and how often each occurred."""
    require(sum(len(numbers) for _, numbers in rows) * (_BYTES_A_COUNT + 24 * len(levels)))
    separator = "," if max(levels) > 10 else ""
    counts = []
    for digits, numbers in rows:
        totals: dict[tuple[int, ...], int] = {}
        for outcome, number in zip(map(tuple, digits.tolist()), numbers.tolist(), strict=True):
            totals[outcome] = totals.get(outcome, 0) + number
        counts.append({separator.join(map(str, outcome)): totals[outcome] for outcome in sorted(totals)})
    return counts


@dataclass(frozen=True, eq=False)
class Estimates(Result):
    """Expectation values from shots, with each term measured on its own.

    The readout gives each Pauli word's exact mean, then the chance of each eigenvalue of each matrix, and
    then each term's weight. Drawing the outcomes' counts from those is the same as measuring shot by shot.
    """

    shots: int = 0
    owners: tuple[int, ...] = ()
    """For each term, words first, its observable."""
    constant: tuple[bool, ...] = ()
    """For each word, whether it is the identity."""
    eigenvalues: tuple[Array, ...] = ()

    exact = False

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        return [np.zeros((1, self.readouts[0].size))]

    def _parts(self, readings: Readings) -> list[Array]:
        return np.split(readings[0], np.cumsum([len(self.constant), *map(len, self.eigenvalues)]), axis=1)

    def _by_observable(self, terms: Array) -> Array:
        sums = np.zeros((len(terms), math.prod(self.shape)))
        np.add.at(sums.T, np.array(self.owners, np.int64), terms.T)
        return sums.reshape(len(terms), *self.shape)

    def exact_values(self, readings: Readings) -> Array:
        words, *spectra, weights = self._parts(readings)
        means = [chances @ values for chances, values in zip(spectra, self.eigenvalues, strict=True)]
        return self._by_observable(weights * np.column_stack([words, *means]))

    def finish(self, readings: Readings, random: Random) -> Any:
        assert random is not None
        require(4 * readings[0].nbytes)
        words, *spectra, weights = self._parts(readings)
        words, *spectra = map(rounded_chances, (words, *spectra))
        chances = np.where(self.constant, 1, np.clip((1 + words) / 2, 0, 1))
        means = [2 * random.binomial(self.shots, chances) / self.shots - 1]
        variances = [1 - means[0] ** 2]
        for spectrum, values in zip(spectra, self.eigenvalues, strict=True):
            chances = np.maximum(spectrum, 0)
            shares = random.multinomial(self.shots, chances / chances.sum(axis=1, keepdims=True)) / self.shots
            means.append(shares @ values)
            variances.append((shares * (values - means[-1][:, None]) ** 2).sum(axis=1))
        estimates = self._by_observable(weights * np.column_stack(means))
        if not self.with_error:
            return estimates
        variance_of_a_shot = self._by_observable(weights**2 * np.column_stack(variances))
        return estimates, np.sqrt(variance_of_a_shot / (self.shots - 1))
