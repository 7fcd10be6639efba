"""TensorCircuit on JAX, under `jit`, with `scan` over the layers of a workload that has them."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import tensorcircuit as tc

from benchmarks.description import Gate, Workload
from benchmarks.simulators import Prepared, Setup


def forward(setup: Setup) -> Prepared | None:
    if not _supports(setup.workload):
        return None
    _configure(setup)
    return _jit(setup, lambda values, start: _state(setup.workload, values, start))


def gradient(setup: Setup) -> Prepared | None:
    if not _supports(setup.workload):
        return None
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


def batch(setup: Setup) -> Prepared:
    _configure(setup)
    workload = setup.workload
    (term,) = workload.observable

    def output(values: Any, row: Any) -> Any:
        circuit = tc.Circuit(workload.width)
        for wire in range(workload.width):
            circuit.ry(wire, theta=row[wire])
        if setup.form == "scan":
            circuit = tc.Circuit(workload.width, inputs=_state(workload, values, circuit.state()))
        else:
            _append(circuit, workload.gates(), values)
        return circuit.expectation_ps(z=term.wires).real

    data = jax.numpy.asarray(workload.data)
    function = tc.backend.vvag(output, argnums=0, vectorized_argnums=1)
    compiled = jax.jit(function).lower(workload.angles(), data).compile()
    return Prepared(lambda values: jax.block_until_ready(compiled(values, data)))


def _supports(workload: Workload) -> bool:
    return not any(gate.name in ("mcz", "excitation") for gate in workload.layer)


def _configure(setup: Setup) -> None:
    tc.set_backend("jax")
    tc.set_dtype(setup.precision)
    # On a chain, the experimental contractor compiles sooner than the default one and runs up to twice as
    # fast. With gates between distant wires it asks for hundreds of gigabytes.
    is_chain = all(max(gate.wires) - min(gate.wires) < 2 for gate in setup.workload.layer)
    tc.set_contractor("plain-experimental" if is_chain else "plain")


def _jit(setup: Setup, function: Callable[[Any, Any], Any]) -> Prepared:
    # The start state is an argument: otherwise XLA would run a circuit without parameters while compiling.
    start = jax.numpy.zeros(2**setup.workload.width, setup.precision).at[0].set(1)
    compiled = jax.jit(function).lower(setup.workload.angles(), start).compile()
    return Prepared(lambda values: jax.block_until_ready(compiled(values, start)))


def _state(workload: Workload, values: Any, start: Any) -> Any:
    if workload.depth < 2:
        return _apply(workload.width, workload.gates(), values, start)
    state = _apply(workload.width, workload.prefix, None, start)
    rows = values.reshape(workload.depth, workload.row_size)
    return tc.backend.scan(lambda state, row: _apply(workload.width, workload.layer, row, state), rows, state)


def _apply(width: int, gates: Iterable[Gate], values: Any, state: Any) -> Any:
    return _append(tc.Circuit(width, inputs=state), gates, values).state()


def _append(circuit: Any, gates: Iterable[Gate], values: Any) -> Any:
    for gate in gates:
        keyword = "unitary" if gate.name == "unitary" else "theta"
        method = getattr(circuit, {"p": "phase", "cp": "cphase"}.get(gate.name, gate.name))
        method(*gate.wires, **dict(zip([keyword], gate.arguments(values), strict=False)))
    return circuit
