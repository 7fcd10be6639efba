"""Two PennyLane scripts on qcompile.qubit and on a peer: `python -m benchmarks.pennylane_device`.

One takes `qml.grad` of a QNode, against lightning.qubit. The other takes a training step of a `TorchLayer`,
against default.qubit. Both use PennyLane's defaults, and their times include building the tape. Each device
runs alone in a process of its own. The exit status is 1 if a mark is missed.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.marks import alone, verdict
from benchmarks.workloads import hea

MARKS = {(20, 8): 10, (4, 8): 1}
"""For qubits and layers of `hea`, how many times faster than on Lightning the script must be."""
LAYER_WIDTHS = (4, 8, 12)
"""At each of these, a step of the `TorchLayer` must be no slower than on default.qubit."""
LAYER_DEPTH, BATCH = 3, 32
SECONDS = 5


def measure(name: str, width: int, depth: int) -> tuple[float, float, np.ndarray]:
    """The time of the first gradient, the median of later ones, and the first gradient."""
    import pennylane as qml

    from benchmarks.simulators.lightning import build_hamiltonian, build_operations

    workload = hea(width, depth)
    hamiltonian, gates = build_hamiltonian(workload), list(workload.gates())

    @qml.qnode(qml.device(name, wires=width))
    def energy(values: np.ndarray) -> object:
        build_operations(gates, values)
        return qml.expval(hamiltonian)

    seconds, gradients = [], []
    while len(seconds) < 4 or sum(seconds[1:]) < SECONDS:
        values = qml.numpy.array(workload.angles(len(seconds)))
        start = time.perf_counter()
        gradients.append(qml.grad(energy)(values))
        seconds.append(time.perf_counter() - start)
    return seconds[0], float(np.median(seconds[1:])), gradients[0]


def measure_layer(name: str, width: int) -> tuple[float, float, np.ndarray]:
    """The time of the first step, the median of later ones, and the first gradient."""
    import pennylane as qml
    import torch

    @qml.qnode(qml.device(name, wires=width))
    def circuit(inputs: object, weights: object) -> object:
        qml.AngleEmbedding(inputs, range(width))
        qml.StronglyEntanglingLayers(weights, range(width))
        return [qml.expval(qml.Z(wire)) for wire in range(width)]

    torch.manual_seed(0)
    layer = qml.qnn.TorchLayer(circuit, {"weights": (LAYER_DEPTH, width, 3)})
    model = torch.nn.Sequential(
        torch.nn.Linear(width, width), layer
    ).double()  # so the inputs are trained too
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs, targets = torch.rand(2, BATCH, width, dtype=torch.float64)

    seconds, gradients = [], []
    while len(seconds) < 4 or sum(seconds[1:]) < SECONDS:
        start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
        gradients.append(np.concatenate([each.grad.numpy().ravel() for each in model.parameters()]))
    return seconds[0], float(np.median(seconds[1:])), gradients[0]


def compare(function: Callable[..., Any], peer_name: str, size: tuple[int, ...], mark: float) -> bool:
    runs = {name: alone(function, name, *size) for name in ("qcompile.qubit", peer_name)}
    for name, (first, later, _) in runs.items():
        print(f"  {name:16} {later * 1e3:9.1f} ms   first {first:6.2f} s")
    (_, own, ours), (_, peer, theirs) = runs.values()
    difference = np.abs(ours - theirs).max()
    return verdict(difference < 1e-10, f"the gradients differ by {difference:.1e}") and verdict(
        peer / own >= mark, f"{peer / own:.2f} times as fast, and the mark is {mark}"
    )


def main() -> int:
    print(f"load average at the start: {os.getloadavg()[0]:.2f}")
    verdicts = []
    for size, mark in MARKS.items():
        print("gradient of hea:{}:{}".format(*size))
        verdicts.append(compare(measure, "lightning.qubit", size, mark))
    for width in LAYER_WIDTHS:
        print(f"step of a TorchLayer on {width} qubits, with a batch of {BATCH}")
        verdicts.append(compare(measure_layer, "default.qubit", (width,), 1))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
