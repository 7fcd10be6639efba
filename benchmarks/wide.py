"""Gradients of wide, shallow circuits on one thread, beside the value alone from Aer's matrix product state.

Run `python -m benchmarks.wide`. The exit status is 1 if a mark is missed.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import qcompile as qx
from benchmarks.derivatives import best_times
from benchmarks.marks import verdict

FIELD = 0.7
RACES = [(100, 6, None, 20), (130, 6, None, 20), (70, 12, "mps", 1), (100, 12, "mps", 1)]
"""Wires, layers, the method, and the least lead."""


def brick_angles(wires: int, layers: int, spread: float) -> np.ndarray:
    return np.random.default_rng(0).uniform(-spread, spread, (layers, wires, 3))


def brick(circuit: Any, angles: Any) -> Any:
    """RY and RZ on each wire, then RZZ on the even or the odd pairs in turn. Qiskit's circuits serve too."""
    layers, wires, _ = angles.shape
    for layer in range(layers):
        for wire in range(wires):
            circuit.ry(angles[layer, wire, 0], wire)
            circuit.rz(angles[layer, wire, 1], wire)
        for wire in range(layer % 2, wires - 1, 2):
            circuit.rzz(angles[layer, wire, 2], wire, wire + 1)
    return circuit


def ising(wires: int) -> qx.PauliSum:
    return sum(qx.Z(q) @ qx.Z(q + 1) for q in range(wires - 1)) + FIELD * sum(map(qx.X, range(wires)))


def aer_energy(angles: np.ndarray) -> Callable[[], float]:
    from qiskit import QuantumCircuit, quantum_info
    from qiskit_aer import AerSimulator

    wires = angles.shape[1]
    terms = [("ZZ", [q, q + 1], 1) for q in range(wires - 1)] + [("X", [q], FIELD) for q in range(wires)]
    circuit = brick(QuantumCircuit(wires), angles)
    circuit.save_expectation_value(quantum_info.SparsePauliOp.from_sparse_list(terms, wires), range(wires))
    simulator = AerSimulator(
        method="matrix_product_state", matrix_product_state_truncation_threshold=1e-12, max_parallel_threads=1
    )
    return lambda: simulator.run(circuit, shots=1).result().data()["expectation_value"]


def gradient(angles: np.ndarray, **options: Any) -> Callable[[], Any]:
    circuit = qx.Circuit(angles.shape[1])
    brick(circuit, circuit.parameter("w", angles.shape))
    return partial(
        qx.compile(circuit, qx.expval(ising(circuit.num_wires)), threads=1, **options).value_and_grad, angles
    )


def race(wires: int, layers: int, method: str | None, least: float) -> bool:
    angles = brick_angles(wires, layers, np.pi)
    general, fused = (gradient(angles, method=method, tier=tier) for tier in ("general", "fused"))
    peer = aer_energy(angles)
    assert abs(fused()[0] - peer()) < 1e-6
    first, ours, theirs = (1e3 * each for each in best_times(general, fused, peer))
    print(f"brick:{wires}:{layers}, {method}: {ours:.1f} ms (general tier {first:.1f}); Aer {theirs:.0f} ms")
    return verdict(theirs >= least * ours, f"{theirs / ours:.1f} times as fast")


def growth() -> bool:
    costs = []
    for wires in (250, 1000):
        call = gradient(brick_angles(wires, 10, np.pi), method="mps")
        call()
        start = time.perf_counter()
        call()
        seconds = time.perf_counter() - start
        tracemalloc.start()
        call()
        costs.append((seconds, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
        print(f"brick:{wires}:10, mps: {seconds:.2f} s and {costs[-1][1] >> 20} MiB")
    return verdict(
        max(np.divide(costs[1], costs[0])) < 6, "four times the width takes about four times as much"
    )


def main() -> int:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return 0 if all([*(race(*each) for each in RACES), growth()]) else 1


if __name__ == "__main__":
    sys.exit(main())
