"""A compiler for quantum circuits: fused vector kernels with reverse-mode gradients."""

import importlib as _importlib
import typing as _typing

from qcompile import losses, optimizers
from qcompile.circuits.circuit import Circuit
from qcompile.circuits.noise import NoiseModel
from qcompile.circuits.outputs import (
    counts,
    density_matrix,
    expval,
    fidelity,
    probabilities,
    purity,
    samples,
    state,
    variance,
)
from qcompile.drawing.figures import plot_counts
from qcompile.errors import QCompileError
from qcompile.formats import load, load_observable, loads, save
from qcompile.interop import from_cirq, from_openfermion, from_pennylane, from_qiskit
from qcompile.observables.operators import Hermitian, I, X, Y, Z, commutator
from qcompile.observables.pauli_sum import PauliSum
from qcompile.programs.frontend import compile
from qcompile.programs.program import Program
from qcompile.training.loop import train, training_steps

__version__ = "0.1.0"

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
    "state",
    "train",
    "training_steps",
    "variance",
]

_ON_USE = ("iqp", "jax", "pennylane", "qiskit", "templates", "torch")
"""Submodules that are slow to import, or need an extra."""


def __getattr__(name: str) -> _typing.Any:
    if name not in _ON_USE:
        raise AttributeError(f"module 'qcompile' has no attribute {name!r}")
    return _importlib.import_module(f"qcompile.{name}")
