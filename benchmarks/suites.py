"""The suites: which workloads each runs, and how its results are reduced to numbers that can be compared."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.workloads import SEED, Array, Workload


@dataclass(frozen=True)
class Suite:
    title: str
    workloads: tuple[str, ...]
    fingerprint: Callable[[Any], Array]
    accepts: Callable[[Workload], bool] = lambda workload: True


def project_state(state: Any, count: int = 4) -> Array:
    """Overlaps with seeded vectors of phases: all amplitudes count, and each is near 1 in size at any width.

    Single amplitudes would not do: those of a wide state are as small as the complex64 tolerance.
    """
    state = np.asarray(state)
    rows = state.reshape(2 ** (state.size.bit_length() // 2), -1)
    random = np.random.default_rng(SEED)
    left, right = (np.exp(2j * np.pi * random.random((count, size))) for size in rows.shape)
    # Row by row, to sum in double precision without a double-precision copy of the state. Not by `@`:
    # BLAS threads spin for tens of milliseconds afterwards, and would slow the next timed call.
    by_row = np.array([np.einsum("kj,j->k", right, row.astype(complex)) for row in rows])
    overlaps = np.einsum("ki,ik->k", left, by_row)
    return np.concatenate([overlaps.real, overlaps.imag])


SUITES = {
    "forward": Suite(
        "Forward",
        ("tfim:22:8", "hea:22:8", "qaoa:22:4", "qft:22", "volume:22:10", "grid:4:6:12"),
        fingerprint=project_state,
    ),
    "gradient": Suite(
        "Value and gradient",
        ("local:10:16", "hea:12:8", "tfim:16:16", "tfim:20:8", "hea:20:8", "qaoa:20:4"),
        fingerprint=lambda result: np.append(*result),
        accepts=lambda workload: bool(workload.observable and workload.parameter_count),
    ),
}
