"""One PennyLane script on qcompile.qubit and on lightning.qubit: `python -m benchmarks.pennylane_device`.

The script takes `qml.grad` of a QNode, with PennyLane's defaults, so its time includes building the tape and
Autograd. Each device runs alone in a process of its own. The exit status is 1 if a mark is missed.
"""

import os
import sys
import time

import numpy as np

from benchmarks.marks import alone, verdict
from benchmarks.workloads import hea

MARKS = {(20, 8): 10, (4, 8): 1}
"""For qubits and layers of `hea`, how many times faster than on Lightning the script must be."""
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


def main() -> int:
    print(f"load average at the start: {os.getloadavg()[0]:.2f}")
    verdicts = []
    for size, mark in MARKS.items():
        print("hea:{}:{}".format(*size))
        runs = {name: alone(measure, name, *size) for name in ("qcompile.qubit", "lightning.qubit")}
        for name, (first, later, _) in runs.items():
            print(f"  {name:16} gradient {later * 1e3:9.1f} ms   first {first:6.2f} s")
        (_, own, ours), (_, peer, theirs) = runs.values()
        difference = np.abs(ours - theirs).max()
        verdicts.append(
            verdict(difference < 1e-10, f"the gradients differ by {difference:.1e}")
            and verdict(peer / own >= mark, f"{peer / own:.2f} times as fast, and the mark is {mark}")
        )
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
