"""Train a circuit to tell the sign of x·y, which no straight line can."""

import numpy as np
from harness import Example

import qcompile as qx
from qcompile.losses import MSE


def draw(random: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Points of the square [-1, 1]², a little away from the axes, and their labels of ±1."""
    points = random.uniform(0.2, 1, (rows, 2)) * random.choice([-1, 1], (rows, 2))
    return points, np.sign(points.prod(axis=1))


def main(example: Example) -> None:
    points, labels = draw(example.random, 96)
    held_out, answers = draw(example.random, 200)

    # The point is a parameter too, so one program serves every row of the data.
    circuit = qx.Circuit(2)
    point = circuit.parameter("point", 2)
    for wire in range(2):
        circuit.ry((point[wire] + 1) * np.pi / 2, wire)
    with circuit.scan(circuit.parameter("weights", (3, 2))) as layer:
        circuit.ry(layer[0], 0).ry(layer[1], 1).cx(0, 1)
    model = example.compile(circuit, qx.expval(qx.Z(1)))

    # The loss feeds the rows to "point" as one batch, which leaves "weights" to be trained.
    loss = MSE(model, {"point": points}, labels)
    start = example.random.uniform(-1, 1, (3, 2))
    result = qx.train(loss, start, optimizer="adam", stepsize=0.05, steps=200, convergence_interval=None)

    scores = model({"point": held_out, "weights": result.params})
    accuracy = np.mean(np.sign(scores) == answers)
    example.record(
        steps=result.steps, initial_loss=result.losses[0], loss=result.losses[-1], held_out_accuracy=accuracy
    )
    example.require(accuracy >= 0.95, "the held-out accuracy is at least 0.95")


if __name__ == "__main__":
    Example("variational_classifier", __doc__).run(main)
