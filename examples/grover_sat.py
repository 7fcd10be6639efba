"""Satisfy a Boolean formula by Grover's search, without knowing how many solutions it has."""

from functools import cache, reduce
from pathlib import Path

import numpy as np
from harness import Example

import qcompile as qx
from qcompile.formats import load_dimacs

MOST_QUBITS = 28


def grover(formula, rounds: int) -> qx.Circuit:
    """Variable k is on wire k - 1, and a work qubit for each clause follows."""
    variables = range(formula.variables)
    work = range(formula.variables, formula.variables + len(formula.clauses))
    circuit = qx.Circuit(work.stop)

    def flag_broken_clauses():
        for wire, clause in zip(work, formula.clauses, strict=True):
            if not any(-literal in clause for literal in clause):  # "x or not x" cannot be broken
                breaking_bits = {abs(literal) - 1: 0 if literal > 0 else 1 for literal in clause}
                circuit.x(wire, controls=breaking_bits)

    def hadamards():
        for wire in variables:
            circuit.h(wire)

    hadamards()
    with circuit.repeat(rounds):
        # Negate the assignments that break no clause. Flagging again returns the work qubits to 0.
        flag_broken_clauses()
        circuit.gphase(np.pi, controls=dict.fromkeys(work, 0))
        flag_broken_clauses()
        # Reflect about the uniform state.
        hadamards()
        circuit.gphase(np.pi, controls=dict.fromkeys(variables, 0))
        hadamards()
    return circuit


def satisfies(formula, bits):
    """Each variable's bit may be an array, to check many assignments at once."""
    result = True
    for clause in formula.clauses:
        result = result & reduce(np.logical_or, [bits[abs(k) - 1] == (k > 0) for k in clause], False)
    return result


def search(example: Example, formula) -> np.ndarray | None:
    """Too many rounds overshoot, so draw their number at random, below a bound that grows with each miss."""

    @cache
    def sampler(rounds):
        return example.compile(grover(formula, rounds), qx.samples(1, range(formula.variables)))

    # At the full bound an attempt finds a solution at least one time in four, so 50 rarely all miss.
    full_bound = np.sqrt(2**formula.variables)
    bound = 1.0
    misses = 0
    while misses < 50:
        rounds = int(example.random.integers(np.ceil(bound)))
        (bits,) = sampler(rounds)(seed=example.random)
        if satisfies(formula, bits):
            print(f"{''.join(map(str, bits))} satisfies the formula; it came from a run of {rounds} rounds")
            return bits
        if bound == full_bound:
            misses += 1
        bound = min(1.2 * bound, full_bound)
    print("the search found no solution")
    return None


def main(example: Example) -> None:
    formula = load_dimacs(example.options.file)
    count, clauses = formula.variables, len(formula.clauses)
    if count == 0 or count + clauses > MOST_QUBITS:
        example.parser.error(
            f"{example.options.file} has {count} variables and {clauses} clauses, which take a qubit each; "
            f"this example needs a variable, and at most {MOST_QUBITS} qubits"
        )
    witness = search(example, formula)

    # A simulator can also look inside. If sin²θ of all assignments are solutions, two rounds make it sin²5θ:
    # 121/128 for one solution among eight.
    probabilities = example.compile(grover(formula, 2), qx.probabilities())().reshape(2**count, 2**clauses)
    shape = (2,) * count
    solutions = np.broadcast_to(satisfies(formula, np.indices(shape, sparse=True)), shape).ravel()
    success = probabilities[solutions].sum()
    dirty = probabilities[:, 1:].sum()  # the chance that a work qubit is not back at 0
    predicted = np.sin(5 * np.arcsin(np.sqrt(solutions.mean()))) ** 2

    example.record(steps=2, success_probability=success, dirty_work=dirty, solved=witness is not None)
    example.require(abs(success - predicted) < 1e-5, f"two rounds succeed with probability {predicted:.7g}")
    example.require(dirty < 1e-10, "the work qubits are clean")
    example.require((witness is not None) == solutions.any(), "a checked witness is found, if there is one")


if __name__ == "__main__":
    example = Example("grover_sat", __doc__)
    default = Path(__file__).with_suffix(".cnf")
    example.parser.add_argument("file", nargs="?", default=default, help="DIMACS; default: grover_sat.cnf")
    example.run(main)
