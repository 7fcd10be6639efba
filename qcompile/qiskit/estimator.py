"""Expectation values for Qiskit's pubs."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from qiskit.primitives import BaseEstimatorV2, DataBin, PrimitiveJob, PubResult
from qiskit.primitives.containers import ObservablesArray
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from qcompile._support.validation import check_real, check_seed
from qcompile.frontend.circuits.outputs import Output, expval
from qcompile.frontend.observables.pauli_sum import PauliSum, hermitian_terms, sum_of
from qcompile.ir.masks import mask_of
from qcompile.qiskit.operators import translate_operator
from qcompile.qiskit.programs import Seed, Snapshot, checked_options, submit

_ROUNDING = 1e-8
"""The imaginary part that counts as rounding, relative to the largest coefficient."""


class Estimator(BaseEstimatorV2):  # type: ignore[misc]
    """A replacement for Qiskit's `StatevectorEstimator`. `dtype`, `device` and `threads` are `compile`'s.

    Values are exact. A precision above 0 adds normal noise with that standard deviation.
    """

    def __init__(
        self,
        *,
        default_precision: float = 0.0,
        seed: Seed = None,
        dtype: Any = "complex128",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        check_seed("Estimator", seed)
        self._default_precision, self._seed = default_precision, seed
        self._options = checked_options(dtype, device, threads)

    @property
    def default_precision(self) -> float:
        """The precision of a pub for which neither it nor `run` gives one."""
        return self._default_precision

    @property
    def seed(self) -> Seed:
        """An integer repeats each `run`, and a NumPy Generator advances."""
        return self._seed

    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> PrimitiveJob:
        """Start a job that estimates each pub's observables. It takes a snapshot of the pubs."""
        precision = self._default_precision if precision is None else precision
        return submit([self._task(_coerced(pub, precision)) for pub in pubs])

    def _task(self, pub: EstimatorPub) -> Callable[[], PubResult]:
        """One call gives each distinct observable at each row, and broadcasting picks from those."""
        snapshot, shape = Snapshot(pub), pub.shape
        precision = check_real("Estimator", "the precision", pub.precision or 0)
        observables = pub.observables.sparse_observables_array()
        keys = [_key(observable) for observable in observables.flat]
        distinct = dict(zip(keys, observables.flat, strict=True))
        numbers = {key: number for number, key in enumerate(distinct)}
        columns = np.array([numbers[key] for key in keys], np.intp).reshape(observables.shape)
        rows = np.arange(len(snapshot.rows)).reshape(pub.parameter_values.shape)
        # Drawn as StatevectorEstimator draws it, so that a seed gives the same values in both.
        evs = np.random.default_rng(self._seed).normal(0, precision, shape) if precision else np.zeros(shape)
        metadata = {"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata}

        def output() -> Output:
            measured = mask_of(snapshot.terminal_wires())
            return expval(
                [_after_measuring(translate_operator(each), measured) for each in distinct.values()]
            )

        program = snapshot.program(self._options, tuple(distinct), output) if evs.size else None

        def task() -> PubResult:
            if program:
                evs[...] += program(snapshot.rows)[rows, columns]
            return PubResult(DataBin(evs=evs, stds=np.full(shape, precision), shape=shape), metadata)

        return task


class _WholeObservables(ObservablesArray):  # type: ignore[misc]
    """Qiskit's own array drops the terms whose coefficients are below 1e-8, whatever their units."""

    @classmethod
    def coerce_observable(cls, observable: Any) -> SparseObservable:
        if isinstance(observable, Mapping) and observable:
            # The weight goes last, since a NumPy number would take the observable for an array of terms.
            terms = [SparseObservable(word) * weight for word, weight in observable.items()]
            observable = reduce(iadd, terms)
        if not isinstance(observable, SparsePauliOp | SparseObservable):
            return super().coerce_observable(observable)
        whole = SparseObservable(observable).simplify(tol=0)
        if not whole.num_terms:
            return super().coerce_observable(whole)
        weights = np.array(whole.coeffs)
        if np.abs(weights.imag).max() <= _ROUNDING * np.abs(weights).max():
            whole.coeffs[:] = weights.real
        return whole


def _coerced(pub: Any, precision: float) -> EstimatorPub:
    if isinstance(pub, tuple | list) and len(pub) > 1:
        pub = (pub[0], _WholeObservables(pub[1]), *pub[2:])
    return EstimatorPub.coerce(pub, precision)


def _after_measuring(observable: PauliSum, measured: int) -> PauliSum:
    """A measurement takes to zero the mean of each word with X or Y on its wire, and changes no other."""
    hermitian_terms("Estimator", observable)  # refuses a complex coefficient, before its word can vanish
    kept = {
        (flips, signs, factors): weight
        for (flips, signs, factors), weight in observable._weights().items()
        if not flips & measured
    }
    return sum_of(kept, observable._wires)


def _key(observable: Any) -> tuple[bytes, ...]:
    parts = observable.coeffs, observable.bit_terms, observable.indices, observable.boundaries
    return tuple(np.asarray(part).tobytes() for part in parts)
