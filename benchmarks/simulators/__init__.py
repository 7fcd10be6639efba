"""The simulators under test, described here so that the runner need not import them.

An adapter module has one function for each suite it takes part in, named after the suite, from a `Setup`
to a `Prepared`. Work done in that function is outside the steady time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from benchmarks.workloads import Array, Workload

PRECISIONS = ("complex64", "complex128")


@dataclass(frozen=True)
class Setup:
    workload: Workload
    precision: str
    threads: int
    form: str


@dataclass(frozen=True)
class Prepared:
    # Timed, with new angles each time. A peer that is faster with `workload.angles()` built in ignores them.
    call: Callable[[Array], Any]
    # Not timed: turns what `call` returned into amplitudes in our wire order, or into (value, gradient).
    read: Callable[[Any], Any] = lambda result: result
    stats: Callable[[], dict[str, float]] = dict


@dataclass(frozen=True)
class Simulator:
    title: str
    module: str
    distributions: tuple[str, ...]
    forms: Mapping[str, tuple[str, ...]]  # for each suite, the ways to run it; the fastest counts
    precisions: tuple[str, ...] = PRECISIONS
    compiles: bool = False  # in its first call, which therefore says nothing of steady time
    time_limit: float = 120  # seconds for one process

    @property
    def is_peer(self) -> bool:
        return self.module != "qcompile"

    def versions(self) -> dict[str, str] | None:
        """None if the simulator is not installed."""
        try:
            return {name: metadata.version(name) for name in self.distributions}
        except metadata.PackageNotFoundError:
            return None


SIMULATORS = {
    "qcompile": Simulator(
        "qcompile",
        "qcompile",
        ("numba", "llvmlite"),
        {"forward": ("fused",), "gradient": ("fused",)},
        compiles=True,
    ),
    "unfused": Simulator(
        "fusion off",
        "qcompile",
        ("numba", "llvmlite"),
        {"forward": ("unfused",), "gradient": ("unfused",)},
        compiles=True,
    ),
    "qsim": Simulator(
        "qsim",
        "qsim",
        ("qsimcirq", "cirq-core"),
        {"forward": ("fusion 4", "fusion 3", "fusion 2")},
        precisions=("complex64",),
    ),
    "qulacs": Simulator(
        "Qulacs",
        "qulacs",
        ("qulacs",),
        # Blocks of 3 or 4 are slower than no optimizer, and `optimize_light` is no better than these two.
        {"forward": ("blocks 2", "plain"), "gradient": ("backprop",)},
        precisions=("complex128",),
    ),
    "lightning": Simulator(
        "Lightning",
        "lightning",
        ("pennylane", "pennylane-lightning"),
        {"forward": ("tape",), "gradient": ("adjoint",)},
    ),
    # Width 5 is Aer's default. Narrower fusion is level with it or slower, bar complex64 on `grid`.
    "aer": Simulator("Aer", "aer", ("qiskit", "qiskit-aer"), {"forward": ("fusion 5",)}),
    "tensorcircuit": Simulator(
        "TensorCircuit",
        "tensorcircuit",
        ("tensorcircuit-ng", "jax", "jaxlib"),
        # This contractor compiles sooner than the default one, and runs up to twice as fast.
        {"forward": ("plain-experimental",), "gradient": ("plain-experimental",)},
        time_limit=40,  # enough to compile and run 20-qubit gradients, where it can be the best peer
    ),
}
