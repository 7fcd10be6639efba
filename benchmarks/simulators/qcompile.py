"""qcompile through its public calls, with the angles bound anew in each."""

import operator
from functools import reduce
from typing import Any

import qcompile as qx
from benchmarks.simulators import Prepared, Setup


def forward(setup: Setup) -> Prepared:
    program = _compile(setup, qx.state())
    call = program if setup.workload.parameter_count else lambda _: program()
    return Prepared(call, stats=lambda: _stats(program))


def gradient(setup: Setup) -> Prepared:
    paulis = {"X": qx.X, "Y": qx.Y, "Z": qx.Z}
    hamiltonian = sum(
        term.coefficient
        * reduce(operator.matmul, (paulis[p](wire) for p, wire in zip(term.paulis, term.wires, strict=True)))
        for term in setup.workload.observable
    )
    program = _compile(setup, qx.expval(hamiltonian))
    return Prepared(program.value_and_grad, stats=lambda: _stats(program))


def _compile(setup: Setup, output: Any) -> Any:
    workload = setup.workload
    circuit = qx.Circuit(workload.width)
    theta = circuit.parameter("theta", (workload.parameter_count,)) if workload.parameter_count else None
    for gate in workload.gates():
        getattr(circuit, gate.name)(*gate.arguments(theta), *gate.wires)
    fusion = setup.form == "fused"
    return qx.compile(circuit, output, dtype=setup.precision, threads=setup.threads, fusion=fusion)


def _stats(program: Any) -> dict[str, float]:
    names = ("gates", "operations", "sweeps", "kernels", "compile_seconds", "peak_bytes")
    return {name: float(getattr(program.stats, name)) for name in names}
