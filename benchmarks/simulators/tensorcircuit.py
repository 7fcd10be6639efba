"""TensorCircuit on JAX, under `jit`, with `scan` over the layers of a workload that has them."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import tensorcircuit as tc

from benchmarks.simulators import Prepared, Setup
from benchmarks.workloads import Gate, Workload


def forward(setup: Setup) -> Prepared:
    _configure(setup)
    return _jit(setup, lambda values, start: _state(setup.workload, values, start))


def gradient(setup: Setup) -> Prepared:
    _configure(setup)
    workload = setup.workload
    codes = np.zeros((len(workload.observable), workload.width), int)
    for row, term in zip(codes, workload.observable, strict=True):
        row[list(term.wires)] = ["IXYZ".index(pauli) for pauli in term.paulis]
    weights = [term.coefficient for term in workload.observable]
    apply_hamiltonian = tc.quantum.PauliStringSum2MVP(codes.tolist(), weights)

    def energy(values: Any, start: Any) -> Any:
        state = _state(workload, values, start)
        return jax.numpy.vdot(state, apply_hamiltonian(state)).real

    return _jit(setup, jax.value_and_grad(energy))


def _configure(setup: Setup) -> None:
    tc.set_backend("jax")
    tc.set_dtype(setup.precision)
    tc.set_contractor(setup.form)


def _jit(setup: Setup, function: Callable[[Any, Any], Any]) -> Prepared:
    # The start state is an argument: otherwise XLA would run a circuit without parameters while compiling.
    start = jax.numpy.zeros(2**setup.workload.width, setup.precision).at[0].set(1)
    compiled = jax.jit(function).lower(setup.workload.angles(), start).compile()
    return Prepared(lambda values: jax.block_until_ready(compiled(values, start)))


def _state(workload: Workload, values: Any, start: Any) -> Any:
    state = _apply(workload.width, workload.prefix, None, start)
    if not workload.depth:
        return state
    rows = values.reshape(workload.depth, workload.row_size)
    return tc.backend.scan(lambda state, row: _apply(workload.width, workload.layer, row, state), rows, state)


def _apply(width: int, gates: Iterable[Gate], values: Any, state: Any) -> Any:
    circuit = tc.Circuit(width, inputs=state)
    for gate in gates:
        keyword = "unitary" if gate.name == "unitary" else "theta"
        method = getattr(circuit, "cphase" if gate.name == "cp" else gate.name)
        method(*gate.wires, **dict(zip([keyword], gate.arguments(values), strict=False)))
    return circuit.state()
