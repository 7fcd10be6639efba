"""Circuits that run once, where the time to compile is most of the time.

One part samples sixty new circuits through `Sampler`, beside Aer's. The other builds a long circuit, compiles
it and takes one gradient, beside Lightning.

Run `python -m benchmarks.once`, with the dependency group `peers`.
Each side has a process of its own. The exit status is 1 if a mark is missed.
"""

import argparse
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import qcompile as qx
from benchmarks.description import SEED, Array, Workload
from benchmarks.marks import alone, verdict
from benchmarks.simulators.qcompile import energy
from benchmarks.workloads import hea

EARLIER_CIRCUITS, NEW_CIRCUITS, SHOTS = 6, 60, 1024
WIDTHS = range(4, 17)
ALGORITHMS = (
    "ghz",
    "graph_state",
    "qft",
    "phase_estimation",
    "grover",
    "qaoa",
    "su2",
    "real",
    "features",
    "adder",
)
MOST_TIME_BESIDE_AER, LEAST_SPEEDUP, MOST_DIFFERENCE = 1.5, 5, 1e-10
MOST_DEVIATIONS = 5.5
"""Of the 10,000 or so means that are compared, one passes this by chance in one run of 2,500."""
LONG_WIDTH, LONG_DEPTH, WARM_UP_DEPTH = 14, 700, 5

# Sampling


def _algorithm(name: str, width: int, random: np.random.Generator) -> Any:
    """A circuit of one of the kinds that MQT Bench has, from Qiskit's library."""
    from qiskit import QuantumCircuit
    from qiskit.circuit import library
    from qiskit.quantum_info import SparsePauliOp
    from qiskit.synthesis import adder_ripple_c04, synth_qft_full

    circuit = QuantumCircuit(width)
    edges = [random.choice(width, 2, replace=False).tolist() for _ in range(3 * width // 2)]
    if name in ("ghz", "qft"):
        circuit.h(0)
        circuit.cx(range(width - 1), range(1, width))
        if name == "qft":
            circuit.compose(synth_qft_full(width), inplace=True)
    elif name == "graph_state":
        circuit.h(range(width))
        for edge in edges:
            circuit.cz(*edge)
    elif name == "phase_estimation":
        phase = random.uniform(0, 2 * np.pi)
        circuit.h(range(width - 1))
        circuit.x(width - 1)
        for wire in range(width - 1):
            circuit.cp(phase * 2**wire, wire, width - 1)
        circuit.compose(synth_qft_full(width - 1, inverse=True), range(width - 1), inplace=True)
    elif name == "grover":
        oracle = QuantumCircuit(width)
        oracle.mcp(np.pi, list(range(width - 1)), width - 1)
        circuit.h(range(width))
        for _ in range(3):
            circuit.compose(library.grover_operator(oracle), inplace=True)
    elif name == "qaoa":
        cost = SparsePauliOp.from_sparse_list([("ZZ", edge, 1) for edge in edges], width)
        circuit = library.qaoa_ansatz(cost, reps=2)
    elif name == "su2":
        circuit = library.efficient_su2(width, entanglement="full")
    elif name == "real":
        circuit = library.real_amplitudes(width)
    elif name == "features":
        circuit = library.zz_feature_map(width)
    else:
        adder = adder_ripple_c04((width - 1) // 2, kind="fixed")
        for wire in range(width):
            circuit.ry(random.uniform(0, np.pi), wire)
        circuit.compose(adder, range(adder.num_qubits), inplace=True)
    return circuit.assign_parameters(random.uniform(0, 2 * np.pi, circuit.num_parameters))


def circuits(seed: int) -> list[Any]:
    """The earlier circuits and then the new ones. Random circuits and algorithms take turns."""
    from qiskit.circuit.random import random_circuit

    random, result = np.random.default_rng(seed), []
    for number in range(EARLIER_CIRCUITS + NEW_CIRCUITS):
        width = WIDTHS[number % len(WIDTHS)]
        if number % 2:
            circuit = _algorithm(ALGORITHMS[number // 2 % len(ALGORITHMS)], width, random)
        else:
            circuit = random_circuit(width, int(random.integers(5, 31)), seed=int(random.integers(1 << 31)))
        circuit.measure_all()
        result.append(circuit)
    return result


def _sample(sampler: Any, all_circuits: list[Any]) -> tuple[list[float], list[Array]]:
    """The time and the bits of each new circuit, which has a job to itself."""
    seconds, bits = [], []
    for circuit in all_circuits:
        start = time.perf_counter()
        shots = sampler.run([circuit], shots=SHOTS).result()[0].data.meas
        seconds.append(time.perf_counter() - start)
        bits.append(shots.to_bool_array())
    return seconds[EARLIER_CIRCUITS:], bits[EARLIER_CIRCUITS:]


def our_samples(seed: int) -> tuple[list[float], list[Array]]:
    from qcompile.qiskit import Sampler

    with TemporaryDirectory(prefix="qcompile-benchmark-") as empty_cache:
        os.environ["QCOMPILE_CACHE_DIR"] = empty_cache
        return _sample(Sampler(seed=seed), circuits(seed))


def peer_samples(seed: int) -> tuple[list[float], list[Array]]:
    """Aer refuses many of Qiskit's gates. Translating those is not timed, and nothing is optimized."""
    from qiskit import transpile
    from qiskit_aer import AerSimulator
    from qiskit_aer.primitives import SamplerV2

    translated = transpile(circuits(seed), AerSimulator(), optimization_level=0, num_processes=1)
    return _sample(SamplerV2(seed=seed), translated)


def deviations(ours: Array, theirs: Array) -> float:
    """How far two samples of bits differ, in standard deviations of the mean that differs most.

    The means are those of each bit, of the parity of each pair of bits, and of the most common outcomes.
    """
    bits = np.concatenate([ours, theirs])
    first, second = np.triu_indices(bits.shape[1], 1)
    outcomes = bits @ (1 << np.arange(bits.shape[1]))
    common = [outcome for outcome, _ in Counter(outcomes.tolist()).most_common(64)]
    events = np.hstack([bits, bits[:, first] ^ bits[:, second], outcomes[:, None] == common])
    events = events[:, events.std(axis=0) > 0]
    differences = events[:SHOTS].mean(axis=0) - events[SHOTS:].mean(axis=0)
    return float(np.max(np.abs(differences) / (events.std(axis=0) * np.sqrt(2 / SHOTS)), initial=0))


def check_sampling(seed: int) -> list[bool]:
    print(f"{NEW_CIRCUITS} new circuits of {WIDTHS[0]}-{WIDTHS[-1]} qubits, with {SHOTS:,} shots each")
    (own, ours), (peer, theirs) = alone(our_samples, seed), alone(peer_samples, seed)
    for name, seconds in (("qcompile", own), ("Aer", peer)):
        print(
            f"  {name:10} {sum(seconds):6.2f} s; the median circuit {np.median(seconds) * 1e3:.1f} ms, "
            f"the slowest {max(seconds) * 1e3:.0f} ms"
        )
    ratio, worst = sum(own) / sum(peer), max(map(deviations, ours, theirs))
    return [
        verdict(ratio <= MOST_TIME_BESIDE_AER, f"{ratio:.2f} times Aer's time"),
        verdict(worst <= MOST_DEVIATIONS, f"the samples differ by at most {worst:.1f} standard deviations"),
    ]


# One gradient. Each side writes the gates out in Python loops, as a user would.


def _our_gradient(workload: Workload, values: Array) -> Any:
    circuit = qx.Circuit(workload.width)
    angles = circuit.parameter("angles", values.shape)
    for layer in range(workload.depth):
        for wire in range(workload.width):
            circuit.ry(angles[layer, wire, 0], wire).rz(angles[layer, wire, 1], wire)
        for wire in range(workload.width - 1):
            circuit.cx(wire, wire + 1)
    return qx.compile(circuit, energy(workload)).value_and_grad(values)[1]


def _lightning_gates(workload: Workload, values: Any) -> list[Any]:
    import pennylane as qml

    gates = []
    for layer in range(workload.depth):
        for wire in range(workload.width):
            gates += [qml.RY(values[layer, wire, 0], wire), qml.RZ(values[layer, wire, 1], wire)]
        gates += [qml.CNOT([wire, wire + 1]) for wire in range(workload.width - 1)]
    return gates


def _qnode_gradient(workload: Workload, values: Array) -> Any:
    import pennylane as qml

    from benchmarks.simulators.lightning import build_hamiltonian

    @qml.qnode(qml.device("lightning.qubit", wires=workload.width), diff_method="adjoint")
    def circuit(angles: Any) -> Any:
        _lightning_gates(workload, angles)
        return qml.expval(build_hamiltonian(workload))

    return qml.grad(circuit)(qml.numpy.array(values))


def _tape_gradient(workload: Workload, values: Array) -> Any:
    import pennylane as qml

    from benchmarks.simulators.lightning import build_hamiltonian

    tape = qml.tape.QuantumScript(
        _lightning_gates(workload, values),
        [qml.expval(build_hamiltonian(workload))],
        trainable_params=list(range(values.size)),
    )
    device = qml.device("lightning.qubit", wires=workload.width)
    return device.execute_and_compute_derivatives([tape])[1][0]


def timed_gradient(gradient: Callable[[Workload, Array], Any], depth: int, seed: int) -> tuple[float, Array]:
    """A short circuit of the same gates goes first, and loads the libraries."""
    for layers in (WARM_UP_DEPTH, depth):
        values = np.random.default_rng(seed).normal(size=(layers, LONG_WIDTH, 2))
        start = time.perf_counter()
        result = gradient(hea(LONG_WIDTH, layers), values)
        seconds = time.perf_counter() - start
    return seconds, np.ravel(result)


def our_timed_gradient(depth: int, seed: int, cache: str) -> tuple[float, Array]:
    os.environ["QCOMPILE_CACHE_DIR"] = cache
    return timed_gradient(_our_gradient, depth, seed)


def check_gradient(depth: int, seed: int) -> list[bool]:
    gates = depth * len(hea(LONG_WIDTH, depth).layer)
    print(f"building hea:{LONG_WIDTH}:{depth}, which has {gates:,} gates, and taking one gradient")
    with TemporaryDirectory(prefix="qcompile-benchmark-") as cache:
        # A circuit with one more layer leaves the same kernels in the cache, but not the same schedule.
        first, _ = alone(our_timed_gradient, depth + 1, seed, cache)
        cached = alone(our_timed_gradient, depth, seed, cache)
    print(f"  with an empty cache and one more layer, qcompile takes {first:.2f} s; with the kernels cached:")
    runs = {
        "qcompile": cached,
        "Lightning, as a QNode": alone(timed_gradient, _qnode_gradient, depth, seed),
        "Lightning, on a tape": alone(timed_gradient, _tape_gradient, depth, seed),
    }
    for name, (seconds, _) in runs.items():
        print(f"  {name:22} {seconds:6.2f} s, or {seconds / gates * 1e6:.0f} µs a gate")
    own, ours = runs.pop("qcompile")
    verdicts = [
        verdict(seconds >= LEAST_SPEEDUP * own, f"{seconds / own:.1f} times sooner than {name}")
        for name, (seconds, _) in runs.items()
    ]
    difference = max(np.abs(ours - theirs).max() for _, theirs in runs.values())
    return [*verdicts, verdict(difference <= MOST_DIFFERENCE, f"the gradients differ by {difference:.1e}")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("sampling", "gradient"), help="run just this part")
    parser.add_argument("--seed", type=int, default=SEED, help="of the circuits and of their angles")
    parser.add_argument("--depth", type=int, default=LONG_DEPTH, help="the layers of the long circuit")
    arguments = parser.parse_args()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin, and would slow the workers
    print(f"load average at the start: {os.getloadavg()[0]:.2f}; all in complex128")
    verdicts = []
    if arguments.only != "gradient":
        verdicts += check_sampling(arguments.seed)
    if arguments.only != "sampling":
        verdicts += check_gradient(arguments.depth, arguments.seed)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
