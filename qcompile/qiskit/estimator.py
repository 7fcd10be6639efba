"""Expectation values for Qiskit's pubs."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from qiskit.primitives import BaseEstimatorV2, DataBin, PrimitiveJob, PubResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from qcompile.circuits.outputs import expval
from qcompile.interop.qiskit.operators import translate_operator
from qcompile.qiskit.programs import Seed, Snapshot, checked_options, submit
from qcompile.validation import check_seed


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
        return submit([self._task(EstimatorPub.coerce(pub, precision)) for pub in pubs])

    def _task(self, pub: EstimatorPub) -> Callable[[], PubResult]:
        """One call gives each distinct observable at each row, and broadcasting picks from those."""
        snapshot, shape, precision = Snapshot(pub), pub.shape, float(pub.precision or 0)
        observables = pub.observables.sparse_observables_array()
        keys = [_key(observable) for observable in observables.flat]
        distinct = dict(zip(keys, observables.flat, strict=True))
        numbers = {key: number for number, key in enumerate(distinct)}
        columns = np.array([numbers[key] for key in keys], np.intp).reshape(observables.shape)
        rows = np.arange(len(snapshot.rows)).reshape(pub.parameter_values.shape)
        # Drawn as StatevectorEstimator draws it, so that a seed gives the same values in both.
        evs = np.random.default_rng(self._seed).normal(0, precision, shape) if precision else np.zeros(shape)
        metadata = {"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata}
        program = None
        if evs.size:
            program = snapshot.program(
                self._options,
                tuple(distinct),
                lambda: expval(list(map(translate_operator, distinct.values()))),
            )

        def task() -> PubResult:
            if program:
                evs[...] += program(snapshot.rows)[rows, columns]
            return PubResult(DataBin(evs=evs, stds=np.full(shape, precision), shape=shape), metadata)

        return task


def _key(observable: Any) -> tuple[bytes, ...]:
    parts = observable.coeffs, observable.bit_terms, observable.indices, observable.boundaries
    return tuple(np.asarray(part).tobytes() for part in parts)
