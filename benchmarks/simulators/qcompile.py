"""qcompile through its public calls, with the angles bound anew in each."""

import operator
import time
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import qcompile as qx
from benchmarks.description import SPIN_ONE, Array, Gate, Term, Workload
from benchmarks.fermions import as_pauli_rotations
from benchmarks.simulators import Prepared, Setup


def forward(setup: Setup) -> Prepared:
    program, stats = _compile(setup, qx.state())
    return Prepared(program if setup.workload.parameter_count else lambda _: program(), stats=stats)


def gradient(setup: Setup) -> Prepared:
    program, stats = _compile(setup, energy(setup.workload))
    return Prepared(program.value_and_grad, stats=stats)


def call(setup: Setup) -> Prepared:
    program, stats = _compile(setup, energy(setup.workload))
    return Prepared(program, stats=stats)


def batch(setup: Setup) -> Prepared:
    program, stats = _compile(setup, energy(setup.workload))

    def step(values: Array) -> Any:
        return program.value_and_grad({"theta": values, "data": setup.workload.data}, wrt=["theta"])

    return Prepared(step, read=lambda result: (result[0], result[1]["theta"]), stats=stats)


def energy(workload: Workload) -> Any:
    if workload.kind == "qudits":
        return qx.expval(sum(term.coefficient * _spin_product(term) for term in workload.observable))
    labels = [(term.label(workload.width), term.coefficient) for term in workload.observable]
    return qx.expval(qx.PauliSum.from_labels(labels, label_order="wire0_first"))


def build_circuit(workload: Workload, scan: bool = False) -> Any:
    if workload.file:
        return qx.load(workload.file)
    circuit = qx.Circuit(dims=[workload.dimension] * workload.width)
    theta = circuit.parameter("theta", (workload.parameter_count,)) if workload.parameter_count else None
    if workload.data is not None:
        for wire, angle in enumerate(circuit.parameter("data", (workload.width,))):
            circuit.ry(angle, wire)
    _append(circuit, workload.prefix if scan else workload.gates(), theta)
    if scan:
        with circuit.scan(theta.reshape(workload.depth, workload.row_size)) as row:
            _append(circuit, workload.layer, row)
    return circuit


def _spin_product(term: Term) -> Any:
    factors = zip(term.paulis, term.wires, strict=True)
    return reduce(operator.matmul, (qx.Hermitian(SPIN_ONE[letter], wire) for letter, wire in factors))


def _append(circuit: Any, gates: Iterable[Gate], values: Any) -> None:
    for gate in as_pauli_rotations(gates):
        if gate.name == "mcz":
            circuit.z(gate.wires[-1], controls=gate.wires[:-1])
        elif gate.name == "pauli":
            factors = (getattr(qx, letter)(wire) for letter, wire in zip(gate.word, gate.wires, strict=True))
            circuit.pauli_rotation(*gate.arguments(values), reduce(operator.matmul, factors))
        elif gate.levels:
            getattr(circuit, gate.name)(*gate.arguments(values), *gate.wires, levels=gate.levels)
        else:
            getattr(circuit, gate.name)(*gate.arguments(values), *gate.wires)


def _compile(setup: Setup, output: Any) -> tuple[Any, Callable[[], dict[str, float]]]:
    circuit, fusion = build_circuit(setup.workload, setup.form == "scan"), setup.form != "unfused"
    start = time.perf_counter()
    program = qx.compile(
        circuit, output, dtype=setup.precision, threads=setup.threads, fusion=fusion, tier="fused"
    )
    seconds = time.perf_counter() - start

    def stats() -> dict[str, float]:
        figures = program.stats
        names = ("gates", "operations", "sweeps", "kernels", "compile_seconds", "peak_bytes")
        return {name: float(getattr(figures, name)) for name in names} | {"compile_call_seconds": seconds}

    return program, stats
