"""Second derivatives: `hvp` beside a gradient, the metric beside a run, and `hessian` beside TensorCircuit's.

Run `python -m benchmarks.derivatives`, with the dependency group `peers`.
Each measurement has a process of its own. The exit status is 1 if a mark is missed.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import qcompile as qx
from benchmarks.description import Array, Workload
from benchmarks.marks import alone, verdict
from benchmarks.simulators import Setup
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.worker import memory_status
from benchmarks.workloads import build
from qcompile._support.memory import available_bytes, describe_bytes

FAMILIES, DEPTHS = ("tfim", "hea", "qaoa"), (8, 32)
TROTTER_STEPS, HESSIAN_DEPTH = 40, 2
PEER_FORMS = ("whole", "columns")
MOST_GRADIENTS, MOST_FORWARD_RUNS, LEAST_SPEEDUP, MOST_DIFFERENCE = 3.5, 6, 10, 1e-10
MOST_GROWTH = 1
"""In states, from the first depth to the last. The compiler's own objects grow by some MiB, so this is judged
only at the greatest width."""
FEWEST_ROUNDS, SECONDS = 3, 2.0


def best_times(*calls: Callable[[], Any]) -> list[float]:
    """The calls take turns, so that a busy spell slows them all. A first round compiles, and is not timed."""
    for call in calls:
        call()
    rounds, end = [], time.perf_counter() + SECONDS
    while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < end:
        rounds.append([_seconds(call) for call in calls])
    return np.min(rounds, axis=0).tolist()


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _compile(workload: Workload) -> qx.Program:
    return qx.compile(build_circuit(workload), energy(workload), method="statevector", tier="fused")


def hvp_times(name: str) -> list[float]:
    workload = build(name)
    program, values = _compile(workload), workload.angles()
    return best_times(
        partial(program.value_and_grad, values), partial(program.hvp, values, workload.angles(1))
    )


def hvp_bytes(name: str) -> int:
    """What a first `hvp` adds to the peak of resident memory, with its kernels already in the cache."""
    small, workload = build("hea:2:1"), build(name)
    _compile(small).hvp(small.angles(), small.angles(1))  # this loads the compiler
    program, before = _compile(workload), memory_status("VmRSS")
    program.hvp(workload.angles(), workload.angles(1))
    return memory_status("VmHWM") - before


def metric_times(width: int) -> list[float]:
    circuit = qx.Circuit(width)
    coupling = sum(qx.Z(wire) @ qx.Z(wire + 1) for wire in range(width - 1))
    field = circuit.parameter("field") * sum(qx.X(wire) for wire in range(width))
    program = qx.compile(circuit.evolve(coupling + field, 2.0, steps=TROTTER_STEPS), qx.state(), tier="fused")
    return best_times(partial(program, 0.7), partial(program.metric_tensor, 0.7))


def our_hessian(name: str) -> tuple[float, Array]:
    workload = build(name)
    call = partial(_compile(workload).hessian, workload.angles())
    return best_times(call)[0], call()


def peer_hessian(name: str, form: str) -> tuple[float, Array] | None:
    """None if this form would not fit in memory."""
    from benchmarks.simulators import tensorcircuit

    workload = build(name)
    prepared = tensorcircuit.hessian(Setup(workload, "complex128", os.cpu_count() or 1, form))
    if prepared.stats()["peak_bytes"] > 0.7 * available_bytes():
        return None
    call = partial(prepared.call, workload.angles())
    return best_times(call)[0], np.asarray(call())


def check_hvp(family: str, width: int, judges_memory: bool) -> list[bool]:
    verdicts, sizes = [], []
    for depth in DEPTHS:
        name = f"{family}:{width}:{depth}"
        gradient, product = alone(hvp_times, name)
        sizes.append(alone(hvp_bytes, name))
        print(
            f"{name}: value_and_grad {gradient * 1e3:.1f} ms; hvp {product * 1e3:.1f} ms and "
            f"{describe_bytes(sizes[-1])}, which is {sizes[-1] / (16 << width):.1f} states"
        )
        verdicts.append(verdict(product <= MOST_GRADIENTS * gradient, f"{product / gradient:.2f} gradients"))
    if judges_memory:
        growth = (sizes[-1] - sizes[0]) / (16 << width)
        verdicts.append(verdict(growth <= MOST_GROWTH, f"{growth:.2f} states more than at depth {DEPTHS[0]}"))
    return verdicts


def check_metric(width: int) -> list[bool]:
    forward, metric = alone(metric_times, width)
    print(
        f"one field in {TROTTER_STEPS} Trotter steps on {width} qubits: a run {forward * 1e3:.1f} ms, "
        f"metric_tensor {metric * 1e3:.1f} ms"
    )
    return [verdict(metric <= MOST_FORWARD_RUNS * forward, f"{metric / forward:.2f} forward runs")]


def check_hessian(width: int) -> list[bool]:
    name = f"tfim:{width}:{HESSIAN_DEPTH}"
    seconds, matrix = alone(our_hessian, name)
    print(f"{name}: a hessian of {len(matrix)} parameters {seconds * 1e3:.1f} ms")
    if find_spec("tensorcircuit") is None:
        return [verdict(False, "TensorCircuit is not installed; it is in the dependency group peers")]
    runs = []
    for form in PEER_FORMS:
        run = alone(peer_hessian, name, form)
        print(f"  TensorCircuit, {form}:", f"{run[0] * 1e3:.1f} ms" if run else "too large for the memory")
        if run:
            runs.append(run)
    if not runs:
        return [verdict(False, "there is nothing to compare with")]
    peer_seconds, expected = min(runs, key=lambda run: run[0])
    difference = np.abs(matrix - expected).max() / np.abs(expected).max()
    speed = f"{peer_seconds / seconds:.1f} times as fast as TensorCircuit's best"
    return [
        verdict(peer_seconds >= LEAST_SPEEDUP * seconds, speed),
        verdict(difference <= MOST_DIFFERENCE, f"they differ by {difference:.1e} of the largest entry"),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for part, widths in {"hvp": [16, 18, 20], "metric": [16, 20], "hessian": [12, 15, 18]}.items():
        help_text = f"the numbers of qubits, or none to leave this part out; default: {widths}"
        parser.add_argument(f"--{part}", type=int, nargs="*", default=widths, metavar="N", help=help_text)
    arguments = parser.parse_args()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin, and would slow the workers
    print(f"load average at the start: {os.getloadavg()[0]:.2f}; all in complex128")
    verdicts = []
    for family in FAMILIES:
        for width in arguments.hvp:
            verdicts += check_hvp(family, width, judges_memory=width == max(arguments.hvp))
    for width in arguments.metric:
        verdicts += check_metric(width)
    for width in arguments.hessian:
        verdicts += check_hessian(width)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
