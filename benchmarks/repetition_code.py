"""A noisy repetition code through our Sampler and Aer's SamplerV2, with one Aer noise model, on one thread.

Run `python -m benchmarks.repetition_code`. The exit status is 1 if the shots disagree or a mark is missed.
"""

import sys
import time
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit_aer import noise
from qiskit_aer.primitives import SamplerV2

from benchmarks.marks import verdict
from qcompile.qiskit import Sampler

DATA, CHECKS, ROUNDS, SHOTS = 5, 4, 24, 4000
LEAST_LEAD = 3


def memory_experiment(rounds: int) -> QuantumCircuit:
    """Encode |+⟩, measure and reset each parity check in each round, and then measure the data."""
    circuit = QuantumCircuit(DATA + CHECKS, CHECKS * rounds + DATA)
    circuit.h(0)
    circuit.cx(0, range(1, DATA))
    for number in range(rounds):
        for check in range(CHECKS):
            circuit.cx([check, check + 1], DATA + check)
        circuit.measure(range(DATA, DATA + CHECKS), range(CHECKS * number, CHECKS * (number + 1)))
        circuit.reset(range(DATA, DATA + CHECKS))
    circuit.measure(range(DATA), range(CHECKS * rounds, CHECKS * rounds + DATA))
    return circuit


def noise_model(has_relaxation: bool) -> noise.NoiseModel:
    error = noise.depolarizing_error(0.01, 2)
    if has_relaxation:
        relaxation = noise.thermal_relaxation_error(t1=50, t2=70, time=0.4)
        error = error.compose(relaxation.tensor(relaxation))
    model = noise.NoiseModel()
    model.add_all_qubit_quantum_error(error, "cx")
    model.add_all_qubit_readout_error([[0.99, 0.01], [0.03, 0.97]])
    return model


def sample(sampler: Any, rounds: int, model: noise.NoiseModel) -> tuple[float, np.ndarray]:
    """The seconds of a new sampler's first run, which includes compiling, and the bits of each shot."""
    circuit, options = memory_experiment(rounds), {"noise_model": model, "max_parallel_threads": 1}
    start = time.perf_counter()
    result = sampler(seed=1, options={"backend_options": options}).run([circuit], shots=SHOTS).result()
    return time.perf_counter() - start, result[0].data.c.to_bool_array(order="little")


def largest_gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """In standard errors, over the mean of each bit, and of its change from one round to the next."""
    a, b = (np.hstack([bits, bits[:, CHECKS:] ^ bits[:, :-CHECKS]]) for bits in (ours, theirs))
    return np.max(np.abs(a.mean(0) - b.mean(0)) / np.sqrt((a.var(0) + b.var(0)) / SHOTS))


def race(has_relaxation: bool) -> bool:
    model = noise_model(has_relaxation)
    (ours, our_bits), (theirs, their_bits) = (sample(each, ROUNDS, model) for each in (Sampler, SamplerV2))
    longer, _ = sample(Sampler, 10 * ROUNDS, model)
    gap = largest_gap(our_bits, their_bits)
    print(f"{'with' if has_relaxation else 'without'} relaxation: {ours:.2f} s, and Aer {theirs:.2f} s")
    return all(
        [
            verdict(gap < 4.5, f"the means are at most {gap:.1f} standard errors apart"),
            verdict(theirs >= LEAST_LEAD * ours, f"{theirs / ours:.1f} times as fast"),
            verdict(longer < 15 * ours, f"ten times the rounds take {longer / ours:.1f} times as long"),
        ]
    )


def main() -> int:
    sample(Sampler, 2, noise_model(True))  # this loads the compiler
    return 0 if all([race(False), race(True)]) else 1


if __name__ == "__main__":
    sys.exit(main())
