"""The purity of half of the qubits, beside taking the state and computing it in NumPy.

Run `python -m benchmarks.readouts`. Both sides have the same precision and the same number of threads.
Each side has a process of its own. The exit status is 1 if a mark is missed.
"""

import argparse
import os
import sys
from functools import partial

import numpy as np

import qcompile as qx
from benchmarks.derivatives import best_times
from benchmarks.marks import alone, verdict

MOST_DIFFERENCE = {"complex128": 1e-10, "complex64": 1e-3}


def halves(width: int) -> dict[str, list[int]]:
    half = width // 2
    return {
        "the first": list(range(half)),
        "the last": list(range(width - half, width)),
        "the last, reversed": list(range(width))[::-1][:half],
        "every other one": list(range(0, 2 * half, 2)),
        "a random set": np.random.default_rng(0).permutation(width)[:half].tolist(),
    }


def ring(width: int) -> qx.Circuit:
    """It is shallow, so that the readout takes most of the time, and no light cone leaves out a wire."""
    circuit, random = qx.Circuit(width), np.random.default_rng(1)
    scale = circuit.parameter("scale")
    for _ in range(2):
        for wire in range(width):
            circuit.ry(scale * random.normal(), wire).rz(random.normal(), wire)
        for wire in range(width):
            circuit.cx(wire, (wire + 1) % width)
    return circuit


def our_purity(width: int, wires: list[int], dtype: str, threads: int) -> tuple[float, float]:
    """The seconds and the value."""
    program = qx.compile(ring(width), qx.purity(wires), dtype=dtype, threads=threads, tier="fused")
    return best_times(partial(program, 0.7))[0], program(0.7)


def numpy_purity(width: int, wires: list[int], dtype: str, threads: int) -> tuple[float, float]:
    program = qx.compile(ring(width), qx.state(), dtype=dtype, threads=threads, tier="fused")
    order = wires + [wire for wire in range(width) if wire not in wires]

    def purity() -> float:
        matrix = program(0.7).reshape((2,) * width).transpose(order).reshape(1 << len(wires), -1)
        density = matrix @ matrix.conj().T
        return float(np.vdot(density, density).real)

    return best_times(purity)[0], purity()


def check_purity(width: int, dtype: str, threads: int) -> list[bool]:
    verdicts = []
    for name, wires in halves(width).items():
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle BLAS threads spin, and would slow the workers
        seconds, value = alone(our_purity, width, wires, dtype, threads)
        os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
        numpy_seconds, expected = alone(numpy_purity, width, wires, dtype, threads)
        print(
            f"{len(wires)} of {width} qubits ({name}), {dtype}, threads={threads}: "
            f"purity {seconds * 1e3:.1f} ms, the state and NumPy {numpy_seconds * 1e3:.1f} ms"
        )
        difference = abs(value - expected) / expected
        verdicts += [
            verdict(seconds <= numpy_seconds, f"{numpy_seconds / seconds:.2f} times as fast"),
            verdict(difference <= MOST_DIFFERENCE[dtype], f"they differ by {difference:.1e} of the value"),
        ]
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qubits", type=int, default=20, metavar="N", help="default: 20")
    parser.add_argument("--threads", type=int, default=os.cpu_count() or 1, help="default: all cores")
    arguments = parser.parse_args()
    print(f"load average at the start: {os.getloadavg()[0]:.2f}")
    verdicts = []
    for dtype in MOST_DIFFERENCE:
        verdicts += check_purity(arguments.qubits, dtype, arguments.threads)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
