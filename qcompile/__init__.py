"""A compiler for quantum circuits: fused vector kernels with reverse-mode gradients."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from qcompile._support.errors import QCompileError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.noise import NoiseModel
from qcompile.frontend.circuits.outputs import (
    counts,
    density_matrix,
    discarded_weight,
    entropy,
    expval,
    fidelity,
    probabilities,
    purity,
    samples,
    snapshot,
    state,
    variance,
)
from qcompile.frontend.drawing.figures import plot_counts
from qcompile.frontend.observables.operators import Hermitian, I, X, Y, Z, commutator
from qcompile.frontend.observables.pauli_sum import PauliSum

if TYPE_CHECKING:
    from qcompile import losses, optimizers
    from qcompile.formats import load, load_observable, loads, save
    from qcompile.programs.compilation import compile
    from qcompile.programs.program import Program
    from qcompile.training.loop import train, training_steps

__version__ = "0.2.0"

__all__ = [
    "Circuit",
    "Hermitian",
    "I",
    "NoiseModel",
    "PauliSum",
    "Program",
    "QCompileError",
    "X",
    "Y",
    "Z",
    "commutator",
    "compile",
    "counts",
    "density_matrix",
    "discarded_weight",
    "entropy",
    "expval",
    "fidelity",
    "from_cirq",
    "from_openfermion",
    "from_pennylane",
    "from_qiskit",
    "load",
    "load_observable",
    "loads",
    "losses",
    "optimizers",
    "plot_counts",
    "probabilities",
    "purity",
    "samples",
    "save",
    "snapshot",
    "state",
    "train",
    "training_steps",
    "variance",
]

# These are imported on first use, so that a script pays only for what it calls.
_LAZY_MODULES = (
    "chemistry",
    "formats",
    "iqp",
    "ir",
    "jax",
    "losses",
    "optimizers",
    "passes",
    "pennylane",
    "qiskit",
    "templates",
    "torch",
)
_LAZY_NAMES = {
    "Program": "programs.program",
    "compile": "programs.compilation",
    "load": "formats",
    "load_observable": "formats",
    "loads": "formats",
    "save": "formats",
    "train": "training.loop",
    "training_steps": "training.loop",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"qcompile.{name}")
    if name in _LAZY_NAMES:
        globals()[name] = getattr(importlib.import_module(f"qcompile.{_LAZY_NAMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module 'qcompile' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, "__version__"})


def from_qiskit(x: Any, *, noise_model: Any = None) -> Any:
    """A Circuit, an observable or a NoiseModel from Qiskit's or Aer's. Qiskit's qubit k is wire k.

    With `noise_model`, a circuit gets the noise that Aer would give it.
    """
    from qcompile.qiskit.conversion import convert

    return convert(x, noise_model)


def from_cirq(x: Any, *, qubits: Iterable[Any] | None = None) -> Any:
    """A Circuit or an observable from Cirq's. `qubits` lists the qubit of each wire."""
    from qcompile.interop.cirq.conversion import convert

    return convert(x, qubits)


def from_pennylane(x: Any, *, wires: Iterable[Any] | None = None) -> Any:
    """A Circuit from a tape, or an observable from an operator. `wires` lists the label of each wire."""
    from qcompile.pennylane.conversion import convert

    return convert(x, wires)


def from_openfermion(x: Any) -> Any:
    """An observable from a QubitOperator. Its qubit k is wire k."""
    from qcompile.interop.openfermion import convert

    return convert(x)
