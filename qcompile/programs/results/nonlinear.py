"""The exact outputs that are polynomials of their readings: purities, variances and symbolic fidelities."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qcompile._support import jets
from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.backends.common.readings import Readings
from qcompile.frontend.observables.observations import lower_observables
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.ir.module import Readout
from qcompile.programs.results.exact import Result, flat_rows


class Nonlinear(Result, ABC):
    """It is defined on jets. The value and the seeds are the case of no tangents."""

    is_linear = False

    @abstractmethod
    def derivative(self, jet: Sequence[Readings]) -> Array: ...

    @abstractmethod
    def seed_jet(self, cotangent: Array, jet: Sequence[Readings]) -> list[list[Array | None]]: ...

    def exact_values(self, readings: Readings) -> Array:
        return self.derivative([readings])

    def linearized(self, readings: Readings, centres: Readings) -> Any:
        return self.derivative([centres, readings])

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        return self.seed_jet(cotangent, [readings])[0]


@dataclass(frozen=True, eq=False)
class OfSpectrum(Nonlinear):
    """A function of the eigenvalues of the reduced state of `wires`.

    The two parts of a pure state have the same ones, so there the readout may be of the other wires.
    """

    wires: tuple[int, ...] = ()

    def of_mixture(self, dims: tuple[int, ...], cause: str) -> Result:
        return replace(self, readouts=(Readout("density", self.wires),))


class Purity(OfSpectrum):
    def derivative(self, jet: Sequence[Readings]) -> Array:
        parts = [matrix.view(np.float64) for (matrix,) in jet]
        return jets.derivative_of_product(_row_products, parts, parts, len(jet) - 1)

    def seed_jet(self, cotangent: Array, jet: Sequence[Readings]) -> list[list[Array | None]]:
        return [[4 * cotangent[:, None] * matrix] for (matrix,) in jet]


def _row_products(left: Array, right: Array) -> Array:
    products: Array = np.einsum("...i,...i->...", left, right)
    return products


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
        return self._moments(dims, "a mixed state")

    def for_tangents(self, dims: tuple[int, ...]) -> Result:
        if not self.observables:
            raise InvalidValueError(
                "variance: a module's has only first derivatives; read the expval of H and of H² instead"
            )
        return self._moments(dims, "forward mode")

    def _moments(self, dims: tuple[int, ...], user: str) -> Result:
        both = [*self.observables, *(observable @ observable for observable in self.observables)]
        try:
            body = lower_observables(both, dims)
        except InvalidValueError as error:  # the observables themselves have passed
            reason = str(error).partition(": ")[2]
            raise InvalidValueError(
                f"variance: {user} needs the observable's square, where {reason}"
            ) from None
        return Moments(self.name, (Readout("expval", size=len(both), body=body),), self.shape)


class Moments(Nonlinear):
    """Variances, from a readout of each observable and then of each one's square."""

    def exact_values(self, readings: Readings) -> Array:
        variances: Array = np.maximum(self.derivative([readings]), 0)
        return variances

    def derivative(self, jet: Sequence[Readings]) -> Array:
        means, squares = zip(*(np.split(reading, 2, axis=1) for (reading,) in jet), strict=True)
        variances: Array = squares[-1] - jets.derivative_of_product(np.multiply, means, means, len(jet) - 1)
        return variances.reshape(len(variances), *self.shape)

    def seed_jet(self, cotangent: Array, jet: Sequence[Readings]) -> list[list[Array | None]]:
        means = [np.split(reading, 2, axis=1)[0] for (reading,) in jet]
        factors = np.broadcast_to(flat_rows(cotangent, np.float64), means[0].shape)
        by_squares = [factors, *(np.zeros_like(factors) for _ in jet[1:])]
        return [
            [np.hstack([-2 * mean * factors, each])] for mean, each in zip(means, by_squares, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class SymbolicFidelity(Nonlinear):
    """⟨t|ρ|t⟩ for each target t. The readouts are the state or ρ, and the parts of the targets' entries."""

    wires: tuple[int, ...] = ()
    levels: int = 0

    def derivative(self, jet: Sequence[Readings]) -> Array:
        _, targets, images = self._jets(jet)
        fidelities = jets.derivative_of_product(np.vecdot, targets, images, len(jet) - 1).real
        return fidelities.reshape(len(fidelities), *self.shape).copy()

    def seed_jet(self, cotangent: Array, jet: Sequence[Readings]) -> list[list[Array | None]]:
        states, targets, images = self._jets(jet)
        factors = 2 * flat_rows(cotangent, np.float64)[:, :, None]
        weighted = [factors * target for target in targets]
        if self.readouts[0].kind == "state":
            overlaps = jets.product(np.vecdot, targets, states)
            by_state = jets.product(lambda x, t: np.einsum("rk,rki->ri", x, t), overlaps, weighted)
        else:
            by_state = jets.product(lambda x, t: x.swapaxes(1, 2) @ t.conj(), weighted, targets)
        dtype = jet[0][0].dtype
        return [
            [flat_rows(seed, dtype), flat_rows(factors * image, np.complex128).view(np.float64)]
            for seed, image in zip(by_state, images, strict=True)
        ]

    def _jets(self, jet: Sequence[Readings]) -> tuple[jets.Jet, jets.Jet, jets.Jet]:
        """The jets of the state, of the targets t, and of ρt. The last two have a row for each target."""
        rows, count = len(jet[0][0]), self.readouts[1].size // (2 * self.levels)
        targets = [parts.view(np.complex128).reshape(rows, count, self.levels) for _, parts in jet]
        if self.readouts[0].kind == "state":
            states = [state[:, None, :] for state, _ in jet]
            overlaps = jets.product(np.vecdot, states, targets)
            return states, targets, jets.product(lambda x, state: x[:, :, None] * state, overlaps, states)
        states = [matrix.reshape(rows, self.levels, self.levels) for matrix, _ in jet]
        return states, targets, jets.product(lambda t, matrix: t @ matrix.swapaxes(1, 2), targets, states)

    def linearized(self, readings: Readings, centres: Readings) -> Any:
        raise InvalidValueError(
            "parameter_shift: a fidelity with a symbolic target has no shift rule; use jacobian"
        )

    def of_mixture(self, dims: tuple[int, ...], cause: str) -> Result:
        state, targets = self.readouts
        return (
            replace(self, readouts=(Readout("density", self.wires), targets))
            if state.kind == "state"
            else self
        )
