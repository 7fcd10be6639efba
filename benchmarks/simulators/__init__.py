"""The simulators under test, described here so that the runner need not import them.

An adapter module has one function for each task it takes part in, named after the task, from a `Setup`
to a `Prepared`, or to None if that form does not apply. Work done there is outside the steady time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from benchmarks.description import Array, Workload

KINDS = ("qubits", "qudits", "noise")
PRECISIONS = ("complex64", "complex128")
TOLERANCES = {"complex64": {"atol": 5e-5, "rtol": 2e-4}, "complex128": {"atol": 1e-10, "rtol": 0.0}}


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
    # For each kind of workload and each task, the ways to run it. The fastest counts.
    forms: Mapping[str, Mapping[str, tuple[str, ...]]]
    precisions: tuple[str, ...] = PRECISIONS
    compiles: bool = False  # in its first call, which therefore says nothing of steady time
    time_limit: float = 120  # seconds for one form
    threads: int | None = None  # in place of the number chosen for the run

    @property
    def is_peer(self) -> bool:
        return self.module != "qcompile"

    def versions(self) -> dict[str, str] | None:
        """None if the simulator is not installed."""
        try:
            return {name: metadata.version(name) for name in self.distributions}
        except metadata.PackageNotFoundError:
            return None


_LOCAL_STEPS = ("scan, local steps 1", "scan, local steps 0")

# Peers run in this order. The sooner the best one comes, the sooner the others are cut off.
SIMULATORS = {
    "qcompile": Simulator(
        "qcompile",
        "qcompile",
        ("numba", "llvmlite"),
        dict.fromkeys(KINDS, dict.fromkeys(("forward", "gradient", "batch", "call"), ("fused",))),
        compiles=True,
    ),
    "serial": Simulator(
        "1 thread",
        "qcompile",
        ("numba", "llvmlite"),
        {"qubits": {"forward": ("fused",), "gradient": ("fused",)}},
        compiles=True,
        threads=1,
    ),
    "unfused": Simulator(
        "fusion off",
        "qcompile",
        ("numba", "llvmlite"),
        {"qubits": {"forward": ("unfused",), "gradient": ("unfused",)}},
        compiles=True,
    ),
    "qsim": Simulator(
        "qsim",
        "qsim",
        ("qsimcirq", "cirq-core"),
        {"qubits": {"forward": ("fusion 4", "fusion 3", "fusion 2")}},
        precisions=("complex64",),
    ),
    "lightning": Simulator(
        "Lightning",
        "lightning",
        ("pennylane", "pennylane-lightning"),
        {
            "qubits": {
                "forward": ("tape", "Pauli rotations"),
                "gradient": ("adjoint", "sparse"),
                "call": ("QNode",),
            }
        },
    ),
    # Width 5 is Aer's default. Narrower fusion is level with it or slower, bar complex64 on `grid`.
    # On a density matrix the default is 2, and width 1 or no fusion takes several times as long.
    "aer": Simulator(
        "Aer",
        "aer",
        ("qiskit", "qiskit-aer"),
        {"qubits": {"forward": ("fusion 5",)}, "noise": {"call": ("fusion 2", "fusion 3")}},
    ),
    "qulacs": Simulator(
        "Qulacs",
        "qulacs",
        ("qulacs",),
        # Blocks of 3 or 4 are slower than no optimizer, and `optimize_light` is no better than these two.
        {
            "qubits": {"forward": ("blocks 2", "plain"), "gradient": ("backprop",)},
            "noise": {"call": ("merged",)},
        },
        precisions=("complex128",),
    ),
    "tensorcircuit": Simulator(
        "TensorCircuit",
        "tensorcircuit",
        ("tensorcircuit-ng", "jax", "jaxlib"),
        {
            "qubits": {"forward": ("scan",), "gradient": ("scan",), "batch": ("scan", "unrolled")},
            "qudits": dict.fromkeys(("forward", "gradient"), _LOCAL_STEPS),
            "noise": {"gradient": _LOCAL_STEPS},
        },
        time_limit=40,  # enough to compile and run 20-qubit gradients, where it can be the best peer
    ),
    "cirq": Simulator("Cirq", "cirq", ("cirq-core",), {"qudits": {"forward": ("merged 1", "merged 2")}}),
    "pennylane": Simulator(
        "default.mixed", "pennylane", ("pennylane", "jax", "jaxlib"), {"noise": {"gradient": ("jit",)}}
    ),
}
