"""The exact outputs. Each makes its result from readings, and seeds from a cotangent."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile._support.memory import require
from qcompile.backends.common.readings import Readings
from qcompile.frontend.observables.observations import lower_observables
from qcompile.frontend.observables.pauli_sum import PauliSum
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
        return [_flat(cotangent, self.dtype)]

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


def _flat(rows: Array, dtype: Any) -> Array:
    return np.ascontiguousarray(rows.reshape(len(rows), math.prod(rows.shape[1:])), dtype)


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
        return _flat(rows, np.float64)

    def exact_values(self, readings: Readings) -> Array:
        return self._confused(readings[0], transposed=False)

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        return [self._confused(cotangent, transposed=True)]


class DensityMatrix(Result):
    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        require(2 * 16 * cotangent.size)
        return [_flat(cotangent + cotangent.conj().swapaxes(1, 2), np.complex128)]


@dataclass(frozen=True, eq=False)
class Purity(Result):
    """From a reduced state: that of `wires` or, for a pure state, that of the rest if it is smaller."""

    wires: tuple[int, ...] = ()

    is_linear = False

    def exact_values(self, readings: Readings) -> Array:
        parts = readings[0].view(np.float64)
        squares: Array = np.einsum("ri,ri->r", parts, parts)
        return squares

    def linearized(self, readings: Readings, centres: Readings) -> Any:
        return 2 * np.einsum("ri,i->r", readings[0].view(np.float64), centres[0][0].view(np.float64))

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        return [4 * cotangent[:, None] * readings[0]]

    def of_mixture(self, dims: tuple[int, ...], cause: str) -> Result:
        return replace(self, readouts=(Readout("density", self.wires),))


@dataclass(frozen=True, eq=False)
class Variances(Result):
    """One readout for each observable, whose row is the mean and the variance."""

    observables: tuple[PauliSum, ...] = ()
    """A module that was given to `compile` has none."""

    def exact_values(self, readings: Readings) -> Array:
        return np.stack([reading[:, 1] for reading in readings], axis=1).reshape(
            len(readings[0]), *self.shape
        )

    def linearized(self, readings: Readings, centres: Readings) -> Any:
        """The expectation value of (H - mean)², with the mean held fixed."""
        shifts = np.stack(
            [reading[:, 0] - centre[0, 0] for reading, centre in zip(readings, centres, strict=True)], axis=1
        )
        return self.exact_values(readings) + shifts.reshape(len(shifts), *self.shape) ** 2

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        columns = cotangent.reshape(len(cotangent), len(self.readouts)).T
        return [np.ascontiguousarray(column[:, None], np.float64) for column in columns]

    def of_mixture(self, dims: tuple[int, ...], cause: str) -> Result:
        if not self.observables:
            raise InvalidValueError(
                f"variance: with {cause} the state is mixed; read the expval of H and of H² instead"
            )
        both = [*self.observables, *(observable @ observable for observable in self.observables)]
        try:
            body = lower_observables(both, dims)
        except InvalidValueError as error:  # the observables themselves have passed
            reason = str(error).partition(": ")[2]
            raise InvalidValueError(
                f"variance: a mixed state needs the observable's square, where {reason}"
            ) from None
        return Moments(self.name, (Readout("expval", size=len(both), body=body),), self.shape)


class Moments(Result):
    """Variances, from a readout of each observable and then of each one's square."""

    is_linear = False

    def exact_values(self, readings: Readings) -> Array:
        means, squares = np.split(readings[0], 2, axis=1)
        variances: Array = np.maximum(squares - means**2, 0).reshape(len(means), *self.shape)
        return variances

    def linearized(self, readings: Readings, centres: Readings) -> Any:
        means, squares = np.split(readings[0], 2, axis=1)
        return (squares - 2 * centres[0][:, : means.shape[1]] * means).reshape(len(means), *self.shape)

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        means, _ = np.split(readings[0], 2, axis=1)
        factors = np.broadcast_to(_flat(cotangent, np.float64), means.shape)
        return [np.hstack([-2 * means * factors, factors])]
