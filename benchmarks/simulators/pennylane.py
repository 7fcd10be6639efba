"""PennyLane's default.mixed, by backpropagation under JAX's `jit`, which is far faster than Autograd."""

from itertools import product
from typing import Any

import jax
import numpy as np
import pennylane as qml

from benchmarks.description import Gate
from benchmarks.simulators import Prepared, Setup
from benchmarks.simulators.lightning import build_hamiltonian, build_operations


def gradient(setup: Setup) -> Prepared:
    workload = setup.workload
    jax.config.update("jax_enable_x64", setup.precision == "complex128")  # the device has no dtype of its own
    hamiltonian = build_hamiltonian(workload)

    @qml.qnode(qml.device("default.mixed", workload.width), interface="jax", diff_method="backprop")
    def energy(values: Any) -> Any:
        for gate in workload.gates():
            if gate.name == "depolarize":
                _depolarize(gate)
            else:
                build_operations([gate], values)
        return qml.expval(hamiltonian)

    compiled = jax.jit(jax.value_and_grad(energy)).lower(workload.angles()).compile()
    return Prepared(lambda values: jax.block_until_ready(compiled(values)))


def _depolarize(gate: Gate) -> None:
    """By Kraus operators, since `DepolarizingChannel` takes one wire only."""
    words = ["".join(letters) for letters in product("IXYZ", repeat=len(gate.wires))]
    errors, probability = len(words) - 1, gate.error_probability
    weights = np.sqrt([1 - probability, *[probability / errors] * errors])
    paulis = (qml.pauli.PauliWord(dict(enumerate(word))).to_mat(range(len(word))) for word in words)
    qml.QubitChannel([weight * pauli for weight, pauli in zip(weights, paulis, strict=True)], gate.wires)
