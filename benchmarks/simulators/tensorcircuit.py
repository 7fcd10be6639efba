"""TensorCircuit on JAX, under `jit`, with `scan` over the layers of a workload that has them."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import jax
import numpy as np
import tensorcircuit as tc

from benchmarks.description import SPIN_ONE, Gate, Workload
from benchmarks.simulators import Prepared, Setup

NAMES = {"p": "phase", "cp": "cphase", "fourier": "h", "depolarize": "general_kraus"}


def forward(setup: Setup) -> Prepared | None:
    if not _supports(setup.workload):
        return None
    _configure(setup)
    return _jit(setup, lambda values, start: _state(setup.workload, values, start))


def gradient(setup: Setup) -> Prepared | None:
    if not _supports(setup.workload):
        return None
    _configure(setup)
    energy = _energy(setup.workload)
    return _jit(
        setup, jax.value_and_grad(lambda values, start: energy(_state(setup.workload, values, start)))
    )


def hessian(setup: Setup) -> Prepared:
    """The form "whole" is `jax.hessian`, which holds every column's states at once; "columns" is a loop."""
    _configure(setup)
    energy = _energy(setup.workload)

    def loss(values: Any, start: Any) -> Any:
        return energy(_state(setup.workload, values, start))

    def by_columns(values: Any, start: Any) -> Any:
        _, column = jax.linearize(lambda point: jax.grad(loss)(point, start), values)
        return jax.lax.map(column, jax.numpy.eye(len(values)))

    return _jit(setup, jax.hessian(loss) if setup.form == "whole" else by_columns)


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


def _energy(workload: Workload) -> Callable[[Any], Any]:
    """The expectation value, as a function of a flat state or density matrix."""
    if workload.kind == "qudits":
        return lambda state: _spin_energy(workload, state)
    codes = [["IXYZ".index(pauli) for pauli in term.label(workload.width)] for term in workload.observable]
    weights = [term.coefficient for term in workload.observable]
    if workload.kind == "noise":
        matrix = tc.quantum.PauliStringSum2Dense(codes, weights)
        return lambda density: jax.numpy.vdot(matrix, density).real
    apply_hamiltonian = tc.quantum.PauliStringSum2MVP(codes, weights)
    return lambda state: jax.numpy.vdot(state, apply_hamiltonian(state)).real


def _spin_energy(workload: Workload, state: Any) -> Any:
    """Term by term in JAX, which is faster than `QuditCircuit.expectation`. A term's wires are adjacent."""
    total = 0
    for term in workload.observable:
        matrix = term.coefficient * reduce(np.kron, [SPIN_ONE[letter] for letter in term.paulis])
        slices = state.reshape(workload.dimension ** term.wires[0], len(matrix), -1)
        image = jax.numpy.einsum("ij,ajb->aib", matrix.astype(state.dtype), slices)
        total += jax.numpy.vdot(slices, image).real
    return total


def _configure(setup: Setup) -> None:
    tc.set_backend("jax")
    tc.set_dtype(setup.precision)
    # On a chain, the experimental contractor compiles sooner than the default one and runs up to twice as
    # fast. With gates between distant wires it asks for hundreds of gigabytes.
    is_chain = all(max(gate.wires) - min(gate.wires) < 2 for gate in setup.workload.layer)
    # A local step multiplies neighbouring gates in pairs. With qutrits and superoperators the products grow
    # quickly, so the forms try fewer steps than the default 2. The greedy contractor is slower on both.
    steps = int(setup.form.partition(", local steps ")[2] or 2)
    tc.set_contractor("plain-experimental" if is_chain else "plain", local_steps=steps)


def _jit(setup: Setup, function: Callable[[Any, Any], Any]) -> Prepared:
    # The start state is an argument: otherwise XLA would run a circuit without parameters while compiling.
    start = jax.numpy.zeros(setup.workload.state_size, setup.precision).at[0].set(1)
    compiled = jax.jit(function).lower(setup.workload.angles(), start).compile()
    return Prepared(
        lambda values: jax.block_until_ready(compiled(values, start)),
        stats=lambda: {"peak_bytes": compiled.memory_analysis().temp_size_in_bytes},
    )


def _state(workload: Workload, values: Any, start: Any) -> Any:
    if workload.depth < 2:
        return _apply(workload, workload.gates(), values, start)
    state = _apply(workload, workload.prefix, None, start)
    rows = values.reshape(workload.depth, workload.row_size)
    return tc.backend.scan(lambda state, row: _apply(workload, workload.layer, row, state), rows, state)


def _apply(workload: Workload, gates: Iterable[Gate], values: Any, state: Any) -> Any:
    if workload.kind == "noise":
        circuit = tc.DMCircuit(workload.width, dminputs=state)
    elif workload.kind == "qudits":
        circuit = tc.QuditCircuit(workload.width, workload.dimension, inputs=state)
    else:
        circuit = tc.Circuit(workload.width, inputs=state)
    return _append(circuit, gates, values).state().reshape(-1)


def _append(circuit: Any, gates: Iterable[Gate], values: Any) -> Any:
    for gate in gates:
        method, arguments = getattr(circuit, NAMES.get(gate.name, gate.name)), gate.arguments(values)
        if gate.name == "depolarize":
            method(
                tc.channels.isotropicdepolarizingchannel(gate.error_probability, len(gate.wires)), *gate.wires
            )
        elif gate.levels and gate.name == "rz":  # its own is a phase on one level
            for level, factor in zip(gate.levels, (-0.5, 0.5), strict=True):
                method(*gate.wires, factor * arguments[0], level)
        elif gate.levels:
            method(*gate.wires, *arguments, *gate.levels)
        else:
            keyword = "unitary" if gate.name == "unitary" else "theta"
            method(*gate.wires, **dict(zip([keyword], arguments, strict=False)))
    return circuit
