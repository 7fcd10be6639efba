"""The IQP MMD loss against PennyLane's labs.phox under jax.jit: `python -m benchmarks.iqp`.

A step is the value and gradient for all gates up to a weight, from 1,000 masks of mean weight 4 and 1,000
samples. Each side runs alone in a process of its own. The exit status is 1 if a mark is missed.
"""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.marks import alone, peak_bytes, verdict
from qcompile import iqp

OPERATORS = SAMPLES = DATA_ROWS = 1000
MASK_WEIGHT = 4
RATIO_MARKS = {(16, 4): 3, (300, 2): 100}
"""For qubits and gate weight, how many times faster than phox a step must be at the same precision."""
LARGE = 1000, 2
BUILD_SECONDS, PEAK_BYTES = 10, 10**9
DRAWS = 12
LARGEST_SCORE = 5


class Run(NamedTuple):
    gates: int
    build: float
    first: float
    step: float
    peak_bytes: int
    draws: np.ndarray
    """A row for each seed at one set of angles: the value, and then the gradient."""


def workload(qubits: int) -> tuple[np.ndarray, float]:
    """Noisy copies of a few patterns, and the bandwidth that gives the masks their mean weight."""
    random = np.random.default_rng(0)
    patterns = random.random((4, qubits)) < 0.2
    data = patterns[random.integers(4, size=DATA_ROWS)] ^ (random.random((DATA_ROWS, qubits)) < 0.05)
    return data.astype(np.int64), math.sqrt(-0.5 / math.log(1 - 2 * MASK_WEIGHT / qubits))


def ours(qubits: int, gates: dict) -> Callable:
    loss = iqp.MMD(iqp.Model(qubits, gates), *workload(qubits), operators=OPERATORS, samples=SAMPLES)
    return loss.value_and_grad


def phox(qubits: int, gates: dict, precision: str) -> Callable:
    import jax
    from pennylane.labs.phox import CircuitConfig, MMDConfig, mmd_loss

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", precision == "float64")
    data, bandwidth = workload(qubits)
    circuit = CircuitConfig(gates, [[0] * qubits], SAMPLES, jax.random.PRNGKey(0), qubits)
    settings, rows = MMDConfig(bandwidth, OPERATORS), jax.numpy.asarray(data)
    step = jax.jit(
        jax.value_and_grad(lambda params, rows, key: mmd_loss(params, circuit, settings, rows, key))
    )
    return lambda params, seed: jax.device_get(step(params, rows, jax.random.PRNGKey(seed)))


def measure(make: Callable, qubits: int, weight: int, steps: int, *options: str) -> Run:
    start = time.perf_counter()
    gates = iqp.local_gates(qubits, weight)
    step = make(qubits, gates, *options)
    build = time.perf_counter() - start

    def angles(seed: int) -> np.ndarray:
        """Small enough that the means stand clear of the noise, so that agreement says something."""
        return np.random.default_rng(seed).normal(size=len(gates)) * math.sqrt(0.5 / len(gates))

    seconds = []
    for seed in range(steps + 1):
        params = angles(seed)
        start = time.perf_counter()
        step(params, seed)
        seconds.append(time.perf_counter() - start)
    peak = peak_bytes()
    draws = np.array([np.append(*step(angles(0), seed)) for seed in range(DRAWS)], np.float64)
    return Run(len(gates), build, seconds[0], float(np.median(seconds[1:])), peak, draws)


def agreement(first: np.ndarray, second: np.ndarray) -> tuple[bool, str]:
    """Whether two sets of draws estimate the same value and gradient, within their own scatter."""
    gaps = first.mean(axis=0) - second.mean(axis=0)
    variances = (first.var(axis=0, ddof=1) + second.var(axis=0, ddof=1)) / DRAWS
    score = abs(gaps[0]) / math.sqrt(variances[0])
    noise = math.sqrt(variances[1:].sum())
    gap, signal = np.linalg.norm(gaps[1:]) / noise, np.linalg.norm(first.mean(axis=0)[1:]) / noise
    text = (
        f"values {first[:, 0].mean():.4f} and {second[:, 0].mean():.4f}, {score:.1f} standard errors apart; "
        f"gradients {gap:.2f} apart, and {signal:.1f} from zero, in units of their noise"
    )
    # A gradient that is lost in its noise would agree with anything.
    return bool(score < LARGEST_SCORE and gap < 1.5 and signal > 3), text


def report(name: str, run: Run) -> None:
    print(
        f"  {name:14} step {run.step * 1e3:9.1f} ms   build {run.build:5.2f} s   "
        f"first step {run.first:6.2f} s   peak {run.peak_bytes / 1e6:6.0f} MB",
        flush=True,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["float64", "float32"], default="float64", help="phox's")
    precision = parser.parse_args().precision
    print(f"load average at the start: {os.getloadavg()[0]:.2f}")
    verdicts = []
    for (qubits, weight), mark in RATIO_MARKS.items():
        own, peer = (
            alone(measure, ours, qubits, weight, 30),
            alone(measure, phox, qubits, weight, 3, precision),
        )
        print(f"{qubits} qubits, {own.gates:,} gates up to weight {weight}")
        report("qcompile", own)
        report(f"phox {precision}", peer)
        agrees, text = agreement(own.draws, peer.draws)
        ratio = peer.step / own.step
        verdicts.append(
            verdict(agrees, f"the results agree: {text}")
            and verdict(ratio >= mark, f"{ratio:.1f} times as fast, and the mark is {mark}")
        )
    own = alone(measure, ours, *LARGE, 10)
    print(f"{LARGE[0]:,} qubits, {own.gates:,} gates up to weight {LARGE[1]}")
    report("qcompile", own)
    verdicts.append(verdict(own.build < BUILD_SECONDS, f"built in under {BUILD_SECONDS} s"))
    verdicts.append(verdict(own.peak_bytes < PEAK_BYTES, "the whole process stays under 1 GB"))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
