"""Train a circuit whose measurements follow a given distribution."""

import numpy as np
from harness import Example

import qcompile as qx
from qcompile.losses import KL

TARGET = np.array([0.05, 0.05, 0.1, 0.3, 0.3, 0.1, 0.05, 0.05])


def main(example: Example) -> None:
    circuit = qx.Circuit(3)
    with circuit.scan(circuit.parameter("weights", (4, 3))) as layer:
        for wire in range(3):
            circuit.ry(layer[wire], wire)
        circuit.cx(0, 1).cx(1, 2)
    distribution = example.compile(circuit, qx.probabilities())

    # Start near the uniform distribution: the divergence is steep wherever an outcome is nearly impossible.
    start = example.random.normal(0, 0.1, (4, 3))
    start[0] += np.pi / 2
    loss = KL(distribution, TARGET)
    result = qx.train(loss, start, optimizer="adam", stepsize=0.03, steps=200, convergence_interval=None)
    learned = distribution(result.params)
    divergence = TARGET @ np.log(TARGET / learned)

    # The same circuit, compiled for another output, is the generator.
    counts = example.compile(circuit, qx.counts(4096))(result.params, seed=example.seed)
    sampled = np.array([counts.get(f"{outcome:03b}", 0) for outcome in range(8)]) / 4096
    variation = np.abs(sampled - TARGET).sum() / 2

    print("outcome  target  learned  sampled")
    for outcome, row in enumerate(zip(TARGET, learned, sampled, strict=True)):
        print("{:03b} {:11.4f} {:8.4f} {:8.4f}".format(outcome, *row))
    example.record(
        steps=result.steps, initial_kl=result.losses[0], kl=divergence, sample_total_variation=variation
    )
    example.require(divergence < 0.005, "the KL divergence is below 0.005")
    example.require(variation < 0.06, "the total variation of 4,096 shots is below 0.06")


if __name__ == "__main__":
    Example("born_machine", __doc__).run(main)
