"""The exact outputs that are linear in their readings. Each makes a result, and seeds from a cotangent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile._support.memory import require
from qcompile.backends.common.readings import Readings
from qcompile.ir.module import Readout
from qcompile.methods.method import Random


@dataclass(frozen=True, eq=False)
class Result:
    """An exact array from one readout. Readings, results and cotangents have a first axis for the rows."""

    name: str
    readouts: tuple[Readout, ...]
    shape: tuple[int, ...]
    dtype: Any = np.float64
    with_error: bool = False
    """Whether a result is a pair: the values, and their standard errors."""
    gathers: bool = False
    """Whether a state is whole on every rank."""

    exact = True
    is_linear = True
    """Whether the seeds can be had without the readings."""

    @property
    def is_complex(self) -> bool:
        return np.issubdtype(self.dtype, np.complexfloating)

    @property
    def digit_bytes(self) -> int:
        """The memory that one row takes for the digits of its shots, beside that of its readouts."""
        return 0

    def exact_values(self, readings: Readings) -> Array:
        """The result without any noise from shots."""
        reading: Array = readings[0]
        if not self.shape:
            return reading.ravel()
        return reading.reshape(len(reading), *self.shape).astype(self.dtype, copy=False)

    def finish(self, readings: Readings, random: Random) -> Any:
        """The result as the user gets it, for all the rows."""
        values = self.exact_values(readings)
        return (values, np.zeros_like(values)) if self.with_error else values

    def linearized(self, readings: Readings, centres: Readings) -> Any:
        """A function that is linear in the density matrix, and has the result's slope at `centres`."""
        return self.exact_values(readings)

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        """The cotangent of each reading. A linear result is given no readings."""
        return [flat_rows(cotangent, self.dtype)]

    def derivative(self, jet: Sequence[Readings]) -> Array:
        """The result's derivative along all the tangents, from a jet of readings. See `_support.jets`.

        A linear result may be given only the last item.
        """
        return self.exact_values(jet[-1])

    def seed_jet(self, cotangent: Array, jet: Sequence[Readings]) -> list[list[Array | None]]:
        """The jet of `seeds`, for a fixed cotangent."""
        seeds = self.seeds(cotangent, jet[0])
        zeros = [None if seed is None else np.zeros_like(seed) for seed in seeds]
        return [seeds, *(zeros for _ in jet[1:])]

    def null_weight(self, readings: Readings) -> "Result | None":
        """For an entropy whose reduced state has zero eigenvalues here: their sum. See `entropy`."""
        return None

    def for_tangents(self, dims: tuple[int, ...]) -> "Result":
        """The same result, from readouts that forward mode can take."""
        return self

    def zero_cotangent(self) -> Array:
        shape = self.shape if self.exact else ()
        require(
            8 * math.prod(shape), f"the cotangent of {self.name}", "compile that output in its own program"
        )
        return np.zeros((1, *shape))

    def row(self, rows: Any, number: int) -> Any:
        """One row of what `finish` returned."""
        if self.with_error:
            return tuple(part[number] if self.shape else part.item(number) for part in rows)
        return rows[number] if self.shape else rows.item(number)

    def of_mixture(self, dims: tuple[int, ...], cause: str) -> "Result":
        """The same result, from readouts that a mixed state has."""
        if self.name == "state":
            raise InvalidValueError(
                f"state: with {cause} the state is mixed, and has no amplitudes; ask for density_matrix, "
                "probabilities or expval instead"
            )
        return self


def flat_rows(rows: Array, dtype: Any) -> Array:
    return rows.reshape(len(rows), math.prod(rows.shape[1:])).astype(dtype, order="C", copy=False)


def state_result(amplitudes: int, dtype: Any, *, gathers: bool = True) -> Result:
    return Result("state", (Readout("state"),), (amplitudes,), dtype, gathers=gathers)


@dataclass(frozen=True, eq=False)
class Measured(Result):
    levels: tuple[int, ...] = ()
    confusions: tuple[tuple[int, Array], ...] = ()
    """The columns with a readout error, each with the chance of reading level j as k at [j, k]."""


class Probabilities(Measured):
    def _confused(self, rows: Array, *, transposed: bool) -> Array:
        for column, matrix in self.confusions:
            require(2 * rows.nbytes)
            tensor = rows.reshape(
                len(rows), math.prod(self.levels[:column]), len(matrix), math.prod(self.levels[column + 1 :])
            )
            rows = np.einsum("rajb,jk->rakb", tensor, matrix.T if transposed else matrix)
        return flat_rows(rows, np.float64)

    def exact_values(self, readings: Readings) -> Array:
        return self._confused(readings[0], transposed=False)

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        return [self._confused(cotangent, transposed=True)]


class DensityMatrix(Result):
    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        require(2 * 16 * cotangent.size)
        return [flat_rows(cotangent + cotangent.conj().swapaxes(1, 2), np.complex128)]
