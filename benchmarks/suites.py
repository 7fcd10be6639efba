"""The suites that time qcompile beside its peers, and the tasks that they are made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import isqrt
from typing import Any

import numpy as np

from benchmarks.description import SEED, Array, Workload
from benchmarks.simulators import PRECISIONS


@dataclass(frozen=True)
class Task:
    title: str
    fingerprint: Callable[[Any], Array]  # reduces a result to numbers that can be compared
    accepts: Callable[[Workload], bool]


@dataclass(frozen=True)
class Suite:
    workloads: Mapping[str, tuple[str, ...]]  # by task
    precisions: tuple[str, ...] = PRECISIONS
    simulators: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by task, if not the usual ones
    first_results: bool = True  # whether to time qcompile from the start of a process
    seconds: float = 0.5  # calls are repeated until they have taken this long in all
    kind: str = "qubits"  # of its workloads
    time_limit: float | None = None  # seconds for one form, in place of each simulator's own

    def includes(self, task: str, simulator: str) -> bool:
        return simulator in self.simulators[task] if task in self.simulators else simulator != "serial"


def project_state(state: Any, count: int = 4) -> Array:
    """Overlaps with seeded vectors of phases: all amplitudes count, and each is near 1 in size at any width.

    Single amplitudes would not do: those of a wide state are as small as the complex64 tolerance.
    """
    state = np.asarray(state)
    rows = state.reshape(-1, next(k for k in range(isqrt(state.size), 0, -1) if state.size % k == 0))
    random = np.random.default_rng(SEED)
    left, right = (np.exp(2j * np.pi * random.random((count, size))) for size in rows.shape)
    # Row by row, to sum in double precision without a double-precision copy of the state. Not by `@`:
    # BLAS threads spin for tens of milliseconds afterwards, and would slow the next timed call.
    by_row = np.array([np.einsum("kj,j->k", right, row.astype(complex)) for row in rows])
    overlaps = np.einsum("ki,ik->k", left, by_row)
    return np.concatenate([overlaps.real, overlaps.imag])


def _has_energy(workload: Workload) -> bool:
    return bool(workload.observable and workload.parameter_count) and workload.data is None


TASKS = {
    "forward": Task("Forward", project_state, lambda workload: workload.data is None),
    "gradient": Task("Value and gradient", lambda result: np.append(*result), _has_energy),
    "batch": Task(
        "Batch of values, and gradient", lambda result: np.append(*result), lambda w: w.data is not None
    ),
    "call": Task("One expectation value", np.atleast_1d, _has_energy),
}

_ANSATZE = ("uccsd:14:6", "heisenberg:20:6", "entangling:20:6")
_CIRCUITS = ("adder:10:1", "multiplier:5", "grover:20:6")
# All those of 18 qubits and more but `square_root_n18`, which has resets.
_FILES = (
    *("bigadder_n18", "qft_n18", "bv_n19", "qram_n20", "cat_state_n22"),
    *("ghz_state_n23", "knn_n25", "swap_test_n25", "ising_n26"),
)

SUITES = {
    "forward": Suite(
        {"forward": ("tfim:22:8", "hea:22:8", "qaoa:22:4", "qft:22", "volume:22:10", "grid:4:6:12")}
    ),
    "deep": Suite(
        {"forward": ("tfim:20:48", "hea:22:24", "qaoa:22:24", "real:22:24", "volume:20:32", "grid:4:5:48")},
        ("complex64",),
        {"forward": ("qcompile", "qsim")},
        first_results=False,
    ),
    "gradient": Suite(
        {"gradient": ("local:10:16", "hea:12:8", "tfim:16:16", "tfim:20:8", "hea:20:8", "qaoa:20:4")}
    ),
    "families": Suite(
        {"forward": (*_ANSATZE, *_CIRCUITS, *(f"qasm:{stem}" for stem in _FILES)), "gradient": _ANSATZE},
        seconds=0.3,
    ),
    "batch": Suite({"batch": ("batch:10:4:256",)}, ("complex64",), first_results=False, seconds=1),
    "call": Suite({"call": ("classifier:2:1",)}, ("complex128",), first_results=False),
    "qudits": Suite(dict.fromkeys(("forward", "gradient"), ("qutrits:13:4",)), kind="qudits", time_limit=180),
    "noise": Suite(
        {"call": ("noisy:11:4",), "gradient": ("noisy:8:4", "noisy:9:4")}, kind="noise", time_limit=180
    ),
    "scaling": Suite(
        dict.fromkeys(("forward", "gradient"), tuple(f"tfim:{width}:8" for width in range(4, 29, 2))),
        ("complex64",),
        {
            "forward": ("qcompile", "serial", "unfused", "qsim"),
            "gradient": ("qcompile", "serial", "lightning"),
        },
        first_results=False,
        seconds=0.2,
    ),
}
