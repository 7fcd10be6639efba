"""Outputs, lowered to readouts. Each turns its readouts' raw rows into results, and cotangents into seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile.circuit import Circuit
from qcompile.errors import InvalidTypeError
from qcompile.ir.geometry import Geometry
from qcompile.ir.module import Readout
from qcompile.ir.operations import Observe, Term
from qcompile.lowering import bit_wires, lower_observables, measured_wires
from qcompile.outputs import Output
from qcompile.validation import check_wires, show
from qcompile.values import unit_vectors

Array = NDArray[Any]
Random = np.random.Generator | None


@dataclass(frozen=True, eq=False)
class Result:
    """An exact array from one readout. Raw rows, results and cotangents have a first axis for the rows."""

    name: str
    readouts: tuple[Readout, ...]
    shape: tuple[int, ...]
    dtype: Any = np.float64
    target: Array | None = None

    exact = True

    @property
    def is_complex(self) -> bool:
        return np.issubdtype(self.dtype, np.complexfloating)

    def finish(self, raws: Sequence[Array], geometry: Geometry, random: Random) -> Any:
        raw = raws[0]
        return raw.reshape((len(raw), *self.shape)).astype(self.dtype, copy=False)

    def seeds(self, cotangent: Array) -> list[Array | None]:
        return [np.ascontiguousarray(cotangent.reshape(len(cotangent), math.prod(self.shape)), self.dtype)]

    def row(self, rows: Any, number: int) -> Any:
        """One row of what `finish` returned."""
        return rows[number] if self.shape else rows.item(number)


class DensityMatrix(Result):
    def seeds(self, cotangent: Array) -> list[Array | None]:
        both = cotangent + cotangent.conj().swapaxes(1, 2)
        return [np.ascontiguousarray(both.reshape(len(both), math.prod(self.shape)), np.complex128)]


class Variances(Result):
    """One readout for each observable, whose raw row is the mean and the variance."""

    def finish(self, raws: Sequence[Array], geometry: Geometry, random: Random) -> Array:
        return np.stack([raw[:, 1] for raw in raws], axis=1).reshape(len(raws[0]), *self.shape)

    def seeds(self, cotangent: Array) -> list[Array | None]:
        columns = cotangent.reshape(len(cotangent), len(self.readouts)).T
        return [np.ascontiguousarray(column[:, None], np.float64) for column in columns]


class _Drawn(Result):
    exact = False

    def seeds(self, cotangent: Array) -> list[Array | None]:
        size = 0 if self.readouts[0].kind == "samples" else self.readouts[0].size
        return [np.zeros((1, size))]


class Samples(_Drawn):
    def finish(self, raws: Sequence[Array], geometry: Geometry, random: Random) -> Any:
        assert random is not None
        return self._digits(random.permuted(raws[0], axis=1, out=raws[0]), geometry)

    def _digits(self, positions: Array, geometry: Geometry) -> Array:
        wires = self.readouts[0].wires
        digits = np.empty((*positions.shape, len(wires)), np.int64)
        for column, wire in enumerate(wires):
            digits[..., column] = positions // geometry.strides[wire] % geometry.dims[wire]
        return digits


class Counts(Samples):
    def finish(self, raws: Sequence[Array], geometry: Geometry, random: Random) -> list[dict[str, int]]:
        return [self._count(positions, geometry) for positions in raws[0]]

    def _count(self, positions: Array, geometry: Geometry) -> dict[str, int]:
        separator = "," if max(geometry.dims[wire] for wire in self.readouts[0].wires) > 10 else ""
        distinct, numbers = np.unique(positions, return_counts=True)
        totals: dict[tuple[int, ...], int] = {}
        for digits, number in zip(
            map(tuple, self._digits(distinct, geometry).tolist()), numbers.tolist(), strict=True
        ):
            totals[digits] = totals.get(digits, 0) + number
        return {separator.join(map(str, digits)): totals[digits] for digits in sorted(totals)}


@dataclass(frozen=True, eq=False)
class Estimates(_Drawn):
    """Expectation values from shots. The readout gives each term's exact mean, and then each one's weight.

    A term's count of +1 outcomes is binomial, so drawing that count is the same as measuring it shot by shot.
    """

    shots: int = 0
    with_error: bool = False
    owners: tuple[int, ...] = ()
    """For each term, its observable."""
    constant: tuple[bool, ...] = ()

    def finish(self, raws: Sequence[Array], geometry: Geometry, random: Random) -> Any:
        assert random is not None
        exact, weights = np.split(raws[0], 2, axis=1)
        chances = np.where(self.constant, 1, np.clip((1 + exact) / 2, 0, 1))
        means = 2 * random.binomial(self.shots, chances) / self.shots - 1

        def by_observable(terms: Array) -> Array:
            sums = np.zeros((len(terms), math.prod(self.shape)))
            np.add.at(sums.T, np.array(self.owners, np.int64), terms.T)
            return sums.reshape(len(terms), *self.shape)

        estimates = by_observable(weights * means)
        if not self.with_error:
            return estimates
        return estimates, np.sqrt(by_observable(weights**2 * (1 - means**2)) / (self.shots - 1))

    def row(self, rows: Any, number: int) -> Any:
        return (
            tuple(Result.row(self, part, number) for part in rows)
            if self.with_error
            else super().row(rows, number)
        )


def state_result(dims: tuple[int, ...], dtype: Any) -> Result:
    return Result("state", (Readout("state"),), (math.prod(dims),), dtype)


def lower_output(output: object, circuit: Circuit, dtype: Any) -> Result:
    if not isinstance(output, Output):
        raise InvalidTypeError(
            "compile: the output must be made by a call such as qx.state() or qx.expval(observable), "
            f"or be a tuple of those; got {show(output)}"
        )
    name = output._name
    if name == "state":
        return state_result(circuit.dims, dtype)
    if output._observables:
        return _lower_observed(output, circuit)
    if output._bits is not None:
        wires = bit_wires(circuit, output._bits)
    elif output._wires is not None:
        wires = check_wires(name, output._wires, circuit.num_wires)
    else:
        measured = () if name in ("density_matrix", "fidelity") else measured_wires(circuit)
        wires = measured or tuple(range(circuit.num_wires))
    levels = math.prod(circuit.dims[wire] for wire in wires)
    if name == "probabilities":
        return Result(name, (Readout("probabilities", wires),), (levels,))
    if name == "density_matrix":
        return DensityMatrix(name, (Readout("density", wires),), (levels, levels), dtype)
    if name == "fidelity":
        target = unit_vectors("fidelity: the target", output._target, levels, np.complex128, batch=False)
        return Result(name, (Readout("fidelity", wires),), (), target=target)
    kind = Counts if name == "counts" else Samples
    return kind(name, (Readout("samples", wires, output._shots),), (output._shots, len(wires)), np.int64)


def _lower_observed(output: Output, circuit: Circuit) -> Result:
    observables = output._observables
    shape = (len(observables),) if output._listed else ()
    if output._name == "variance":
        bodies = (_without_constant(lower_observables([observable], circuit)) for observable in observables)
        return Variances("variance", tuple(Readout("variance", size=1, body=body) for body in bodies), shape)
    parts = lower_observables(observables, circuit)
    if not output._shots:
        return Result("expval", (Readout("expval", size=len(observables), body=parts),), shape)
    terms = [term for part in parts for term in part.terms]
    numbers = iter(range(len(terms)))
    body = [
        replace(part, terms=tuple(Term(1.0, term.signs, next(numbers)) for term in part.terms))
        for part in parts
    ]
    if terms:
        body.append(
            Observe(0, tuple(Term(term.weight, 0, number) for number, term in enumerate(terms, len(terms))))
        )
    return Estimates(
        "expval with shots",
        (Readout("expval", size=2 * len(terms), body=tuple(body)),),
        shape,
        shots=output._shots,
        with_error=output._error,
        owners=tuple(term.output for term in terms),
        constant=tuple(not part.flips | term.signs for part in parts for term in part.terms),
    )


def _without_constant(parts: tuple[Observe, ...]) -> tuple[Observe, ...]:
    """A constant does not change a variance, and a large one would only cost it digits."""
    kept = ((part.flips, tuple(term for term in part.terms if part.flips | term.signs)) for part in parts)
    return tuple(Observe(flips, terms) for flips, terms in kept if terms)
