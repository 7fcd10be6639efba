"""Our Estimator against Aer's EstimatorV2 on a parameter sweep: `python -m benchmarks.qiskit_estimator`.

The pub is `hea:18:4` with the Ising observable, at new angles for each run. Both sides use complex128 and
every core, each in a process of its own, and Aer takes the best of three forms. The exit status is 1 if
the values differ or the mark is missed.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp

from benchmarks.marks import alone, peak_bytes, verdict

MARK, TOLERANCE = 5, 1e-10
AER_FORMS = {"fusion 2": (2, 1), "fusion 3": (3, 1), "fusion 2, rows": (2, 0)}
"""The fusion width, and `max_parallel_experiments`: with 0, Aer may give each thread a row of the sweep."""
RUNS = 8


class Run(NamedTuple):
    first: float
    steady: float
    peak_bytes: int
    values: np.ndarray


def workload(qubits: int, layers: int) -> tuple[QuantumCircuit, SparsePauliOp]:
    circuit = efficient_su2(qubits, entanglement="linear", reps=layers, skip_final_rotation_layer=True)
    terms = [("ZZ", [qubit, qubit + 1], 1.0) for qubit in range(qubits - 1)]
    terms += [("X", [qubit], 0.7) for qubit in range(qubits)]
    return circuit, SparsePauliOp.from_sparse_list(terms, qubits)


def ours(threads: int) -> Any:
    from qcompile.qiskit import Estimator

    return Estimator(threads=threads)


def aer(threads: int, width: int, experiments: int) -> Any:
    from qiskit_aer.primitives import EstimatorV2

    options = {"method": "statevector", "max_parallel_threads": threads, "fusion_max_qubit": width}
    return EstimatorV2(options={"backend_options": options | {"max_parallel_experiments": experiments}})


def measure(qubits: int, layers: int, rows: int, make: Callable, *options: int) -> Run:
    circuit, observable = workload(qubits, layers)
    estimator, seconds, values = make(*options), [], []
    for seed in range(RUNS + 1):
        angles = np.random.default_rng(seed).normal(size=(rows, circuit.num_parameters))
        start = time.perf_counter()
        values.append(estimator.run([(circuit, observable, angles)]).result()[0].data.evs)
        seconds.append(time.perf_counter() - start)
    return Run(seconds[0], float(np.median(seconds[1:])), peak_bytes(), np.array(values))


def reported(name: str, *arguments: Any) -> Run:
    run = alone(measure, *arguments)
    print(
        f"  {name:20} sweep {run.steady * 1e3:9.1f} ms   first sweep {run.first:6.2f} s   "
        f"peak {run.peak_bytes / 1e6:6.0f} MB",
        flush=True,
    )
    return run


def main() -> int:
    from qcompile.codegen.cpu.host import host  # not at the top, where it would count in Aer's memory

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qubits", type=int, default=18)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--threads", type=int, default=host().cores)
    arguments = parser.parse_args()
    size, threads = (arguments.qubits, arguments.layers, arguments.rows), arguments.threads
    print(f"load average at the start: {os.getloadavg()[0]:.2f}")
    print("hea:{}:{} at {} rows of angles, on {} threads".format(*size, threads))
    own = reported("qcompile", *size, ours, threads)
    peers = [reported(f"Aer, {name}", *size, aer, threads, *form) for name, form in AER_FORMS.items()]
    gap = max(np.abs(own.values - peer.values).max() for peer in peers)
    ratio = min(peer.steady for peer in peers) / own.steady
    is_met = verdict(gap < TOLERANCE, f"the values agree: they are at most {gap:.1e} apart") and verdict(
        ratio >= MARK, f"{ratio:.1f} times as fast, and the mark is {MARK}"
    )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
