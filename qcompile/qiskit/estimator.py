"""The Estimator primitive, which gives exact expectation values."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from operator import iadd
from typing import Any, Self

import numpy as np
from qiskit.primitives import BaseEstimatorV2, DataBin, PrimitiveJob, PubResult
from qiskit.primitives.containers import ObservablesArray
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError, MemoryLimitError
from qcompile._support.validation import check_real, check_seed
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output, expval
from qcompile.frontend.observables.pauli_sum import PauliSum, hermitian_terms, sum_of
from qcompile.interop.measurements import terminal_measurements
from qcompile.ir.masks import mask_of
from qcompile.programs.program import Program
from qcompile.qiskit.conversion import pauli_sum
from qcompile.qiskit.hamiltonians import expand_projectors
from qcompile.qiskit.options import EstimatorOptions, Settings, options_for_backend, options_of
from qcompile.qiskit.projectors import Term, split_wide_terms, with_ancilla
from qcompile.qiskit.pubs import Seed, convert_pub, submit

_ROUNDING = 1e-8
"""The imaginary part that counts as rounding, relative to the largest coefficient."""


class Estimator(BaseEstimatorV2):  # type: ignore[misc]
    """A replacement for Qiskit's `StatevectorEstimator`.

    Values are exact. A precision above 0 adds normal noise with that standard deviation.
    `options` are those of Aer's EstimatorV2. `dtype`, `device`, `threads` and `tier` are `compile`'s.
    """

    def __init__(
        self,
        *,
        default_precision: float = 0.0,
        seed: Seed = None,
        options: Mapping[str, Any] | None = None,
        dtype: Any = "complex128",
        device: str = "cpu",
        threads: int | None = None,
        tier: str | None = None,
    ) -> None:
        check_seed("Estimator", seed)
        self._seed = seed
        self._arguments = {"dtype": dtype, "device": device, "threads": threads, "tier": tier}
        self._options = options_of("Estimator", EstimatorOptions, options)
        if default_precision:
            if self._options.default_precision not in (0, default_precision):
                raise InvalidValueError("Estimator: give default_precision either by name or in options")
            self._options.default_precision = default_precision
        Settings("Estimator", self._options, self._arguments)

    @classmethod
    def from_backend(cls, backend: Any, *, options: Mapping[str, Any] | None = None, **others: Any) -> Self:
        """With the noise of a device, or the options of an AerSimulator. It needs qiskit-aer."""
        return cls(options=options_for_backend("Estimator", backend, options), **others)

    @property
    def options(self) -> EstimatorOptions:
        """Aer's options, which may be changed between runs."""
        return self._options

    @property
    def default_precision(self) -> float:
        """The precision of a pub, unless the pub or `run` gives another."""
        return self._options.default_precision

    @property
    def seed(self) -> Seed:
        """The seed of the noise. An integer repeats the draws in each `run`, and a Generator advances."""
        return self._seed

    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> PrimitiveJob:
        """Start a job that estimates each pub's observables. It takes a copy of the pubs."""
        precision = self.default_precision if precision is None else precision
        settings = Settings("Estimator", self._options, self._arguments)
        return submit([self._task(_coerce_pub(pub, precision), settings) for pub in pubs])

    def _task(self, pub: EstimatorPub, settings: Settings) -> Callable[[], PubResult]:
        """Prepare a table that has the pub's rows, and a column for each distinct observable."""
        parts = convert_pub(pub, settings)
        seed = settings.seed if self._seed is None else self._seed
        shape = pub.shape
        precision = check_real("Estimator", "the precision", pub.precision or 0)
        observables = pub.observables.sparse_observables_array()
        keys = [_hashable(observable) for observable in observables.flat]
        distinct = dict(zip(keys, observables.flat, strict=True))
        column_of = {key: column for column, key in enumerate(distinct)}
        # As indices into the table, these two arrays broadcast to the pub's shape.
        columns = np.array([column_of[key] for key in keys], np.intp).reshape(observables.shape)
        rows = np.arange(pub.parameter_values.size).reshape(pub.parameter_values.shape)
        # The noise is drawn as StatevectorEstimator draws it, so that a seed gives the same values in both.
        random = np.random.default_rng(seed)
        evs = random.normal(0, precision, shape) if precision else np.zeros(shape)
        metadata = {"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata}
        narrow, wide_terms = split_wide_terms(list(distinct.values()))
        calls = [
            (
                part.rows,
                part.program(tuple(distinct), partial(_for_observables, narrow), averages=True),
                [part.program(term, partial(_for_wide_term, term), averages=True) for term in wide_terms],
            )
            for part in (parts if evs.size else ())
        ]
        # Only trajectories draw from it. Other jobs leave a caller's Generator as Qiskit would.
        trajectory_seed = random.spawn(1)[0]

        def task() -> PubResult:
            tables = []
            for values, program, for_wide_terms in calls:
                tables.append(_call(program, values, trajectory_seed))
                for wide, weights in zip(for_wide_terms, wide_terms.values(), strict=True):
                    tables[-1] += _call(wide, values, trajectory_seed)[:, None] * weights
            if tables:
                evs[...] += np.concatenate(tables)[rows, columns]
            return PubResult(DataBin(evs=evs, stds=np.full(shape, precision), shape=shape), metadata)

        return task


def _call(program: Program, rows: Array, seed: np.random.Generator) -> Any:
    try:
        return program(rows, seed=seed)
    except MemoryLimitError as error:
        if "trajectories" not in str(error):
            raise
        raise MemoryLimitError(
            f"{error}. The Estimator uses trajectories with "
            "options={'backend_options': {'method': 'statevector'}}"
        ) from None


def _for_observables(observables: list[SparseObservable], circuit: Circuit) -> tuple[Circuit, Output]:
    measured = mask_of(terminal_measurements(circuit).values())
    sums = [pauli_sum(expand_projectors(observable)) for observable in observables]
    return circuit, expval([_after_measuring(observable, measured) for observable in sums])


def _for_wide_term(term: Term, circuit: Circuit) -> tuple[Circuit, Output]:
    extended, observable = with_ancilla(circuit, term)
    return extended, expval(_after_measuring(observable, mask_of(terminal_measurements(extended).values())))


class _UntruncatedObservables(ObservablesArray):  # type: ignore[misc]
    """An array that keeps every term. Qiskit's own drops coefficients below 1e-8, whatever their units."""

    @classmethod
    def coerce_observable(cls, observable: Any) -> SparseObservable:
        if isinstance(observable, Mapping) and observable:
            # The weight goes last, since a NumPy number would take the observable for an array of terms.
            terms = [SparseObservable(word) * weight for word, weight in observable.items()]
            observable = reduce(iadd, terms)
        if not isinstance(observable, SparsePauliOp | SparseObservable):
            return super().coerce_observable(observable)
        simplified = SparseObservable(observable).simplify(tol=0)
        if not simplified.num_terms:
            return super().coerce_observable(simplified)
        weights = np.array(simplified.coeffs)
        if np.abs(weights.imag).max() <= _ROUNDING * np.abs(weights).max():
            simplified.coeffs[:] = weights.real
        return simplified


def _coerce_pub(pub: Any, precision: float) -> EstimatorPub:
    if isinstance(pub, tuple | list) and len(pub) > 1:
        circuit, observables, *rest = pub
        pub = (circuit, _UntruncatedObservables(observables), *rest)
    return EstimatorPub.coerce(pub, precision)


def _after_measuring(observable: PauliSum, measured_mask: int) -> PauliSum:
    """Drop the words with X or Y on a measured wire, whose mean is zero after the measurement.

    A program takes expectation values before terminal measurements, and the Estimator takes them afterwards.
    """
    hermitian_terms("Estimator", observable)  # this refuses a complex coefficient, even of a dropped word
    kept = {
        (flips, signs, factors): weight
        for (flips, signs, factors), weight in observable._weights().items()
        if not flips & measured_mask
    }
    return sum_of(kept, observable._wires)


def _hashable(observable: SparseObservable) -> tuple[bytes, ...]:
    parts = observable.coeffs, observable.bit_terms, observable.indices, observable.boundaries
    return tuple(np.asarray(part).tobytes() for part in parts)
