"""The measurements of qcompile alone that `studies` asks for, each in a new process. Times are in seconds."""

import json
import math
import re
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import qcompile as qx
from benchmarks.description import SEED, Array
from benchmarks.simulators import PRECISIONS, TOLERANCES, Setup
from benchmarks.simulators import qcompile as adapter
from benchmarks.worker import WARM_UP, memory_status, pin
from benchmarks.workloads import build, qasmbench_file


def warm_up(threads: int) -> None:
    """Loads the compiler and its drivers, and compiles the drivers if the cache lacks them."""
    small = build(WARM_UP)
    for precision in PRECISIONS:
        for task in (adapter.forward, adapter.gradient):
            task(Setup(small, precision, threads, "fused")).call(small.angles())


def compile_time(threads: int, name: str, scan: bool, gradient: bool) -> dict[str, float]:
    """Building and compiling, down to loaded machine code. Nothing is run."""
    warm_up(threads)
    if name.startswith("qasm:"):  # some of these files measure registers that they never declare
        text = re.sub(r"(?m)^measure .*", "", qasmbench_file(name.removeprefix("qasm:")).read_text())
        (building, circuit), output = _timed(qx.loads, text), qx.state()
    else:
        workload = build(name)
        building, circuit = _timed(adapter.build_circuit, workload, scan)
        output = adapter.energy(workload) if gradient else qx.state()
    program = qx.compile(circuit, output, threads=threads, tier="fused")
    if gradient:
        program.ir("optimized", adjoint=True)  # from here on, `stats` compiles and describes the gradient
    stats = program.stats
    return {
        "building": building,
        "compiling": stats.compile_seconds,
        "gates": stats.gates,
        "kernels": stats.kernels,
    }


def loop_steps(threads: int, name: str, precision: str, seconds: float) -> dict[str, float]:
    """The best gradient step with and without `scan`. The two take turns, to share the machine's drift."""
    workload = build(name)
    steps = [adapter.gradient(Setup(workload, precision, threads, form)).call for form in ("scan", "fused")]
    np.testing.assert_allclose(
        *(np.append(*step(workload.angles())) for step in steps), **TOLERANCES[precision]
    )
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < deadline:
        rounds.append([_timed(step, workload.angles(len(rounds) + 1))[0] for step in steps])
    return dict(zip(("scan", "unrolled"), np.min(rounds, axis=0).tolist(), strict=True))


def train_steps(threads: int, precision: str, steps: int) -> list[float]:
    """A step of `train`, and a bare `value_and_grad`."""
    workload = build("local:10:16")
    circuit, angles = adapter.build_circuit(workload), workload.angles()
    program = qx.compile(circuit, adapter.energy(workload), dtype=precision, threads=threads, tier="fused")
    tasks = (
        lambda: qx.train(program, angles, steps=steps, progress=False),
        lambda: [program.value_and_grad(angles) for _ in range(steps)],
    )
    return list(np.min([[_timed(task)[0] for task in tasks] for _ in range(20)], axis=0) / steps)


def many_terms(threads: int, width: int, count: int, masks: int) -> dict[str, float]:
    """The expectation value of distinct random Pauli words, after one layer of `hea`."""
    warm_up(threads)
    random, size, workload = np.random.default_rng(SEED), 2**width, build(f"hea:{width}:1")
    each = min(count // masks, size)  # a mask has no more words than that
    flips = random.choice(np.arange(1, size), masks, replace=False)
    signs = np.array([random.choice(size, each, replace=False) for _ in flips])
    weights = random.normal(size=signs.shape) / np.sqrt(signs.size)
    shifts = np.arange(width)[::-1]
    codes = (flips[:, None, None] >> shifts & 1) + 2 * (signs[:, :, None] >> shifts & 1)
    labels = np.array(list("IXZY"))[codes].view(f"U{width}").ravel().tolist()
    terms = list(zip(labels, weights.ravel().tolist(), strict=True))

    building, observable = _timed(lambda: qx.PauliSum.from_labels(terms, label_order="wire0_first"))
    circuit = adapter.build_circuit(workload)
    first, (program, value) = _timed(_first_call, circuit, qx.expval(observable), threads, workload.angles())
    steady = min(_timed(program, workload.angles(draw))[0] for draw in range(1, 6))
    state = qx.compile(circuit)(workload.angles())
    expected = sum(_expectation(state, *group) for group in zip(flips, signs, weights, strict=True))
    np.testing.assert_allclose(value, expected, **TOLERANCES["complex128"])
    return {"terms": len(terms), "building": building, "first": first, "steady": steady}


def growth(threads: int, gates: int, terms: int) -> dict[str, float]:
    """From nothing to a first gradient, on 12 qubits, with the memory that this adds to the process."""
    warm_up(threads)
    random, width = np.random.default_rng(SEED), 12
    labels = random.choice(list("IXYZ"), (terms, width)).view(f"U{width}").ravel().tolist()
    before, start = memory_status("VmRSS"), time.perf_counter()
    circuit = qx.Circuit(width)
    angles = circuit.parameter("angles", gates // 2)
    for number in range(gates // 2):
        circuit.ry(angles[number], number % width).cx(number % width, (number + 1) % width)
    observable = qx.PauliSum.from_labels(((label, 1.0) for label in labels), label_order="wire0_first")
    program, values = (
        qx.compile(circuit, qx.expval(observable), threads=threads, tier="fused"),
        random.random(gates // 2),
    )
    program.value_and_grad(values)
    first = time.perf_counter() - start
    return {
        "first": first,
        "steady": _timed(program.value_and_grad, values)[0],
        "bytes": peak - before if (peak := memory_status("VmHWM")) and before else math.nan,
    }


def _first_call(circuit: Any, output: Any, threads: int, values: Array) -> tuple[Any, float]:
    program = qx.compile(circuit, output, threads=threads, tier="fused")
    return program, program(values)


def _expectation(state: Array, flips: int, signs: Array, weights: Array) -> float:
    """For words of one flip mask, by a Walsh-Hadamard transform."""
    sums = state[np.arange(state.size) ^ flips].conj() * state
    for _ in range(state.size.bit_length() - 1):
        sums = np.concatenate([sums[::2] + sums[1::2], sums[::2] - sums[1::2]])
    return float(np.sum(weights * 1j ** np.bitwise_count(flips & signs) * sums[signs]).real)


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


if __name__ == "__main__":
    probe, threads, *arguments = json.loads(sys.argv[1])
    pin(threads)
    probes = {
        each.__name__: each for each in (warm_up, compile_time, loop_steps, train_steps, many_terms, growth)
    }
    print(json.dumps(probes[probe](threads, *arguments)))
