"""Sort points into three classes with one qutrit, which has a level for each class."""

import numpy as np
from harness import Example

import qcompile as qx
from qcompile.losses import CrossEntropy

CENTRES = np.array([[0, 0], [np.pi, 0], [np.pi, np.pi]])


def draw(random: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Points scattered about the centres, and the number of each one's centre."""
    labels = np.arange(rows) % 3
    return CENTRES[labels] + random.normal(0, 0.3, (rows, 2)), labels


def main(example: Example) -> None:
    points, labels = draw(example.random, 60)
    held_out, answers = draw(example.random, 150)

    # A rotation acts on two of the three levels. The first two encode the point, and the others are trained.
    circuit = qx.Circuit(dims=[3])
    point = circuit.parameter("point", 2)
    weights = circuit.parameter("weights", 3)
    circuit.ry(point[0], 0, levels=(0, 1)).ry(point[1], 0, levels=(1, 2))
    for weight, levels in zip(weights, [(0, 1), (1, 2), (0, 2)], strict=True):
        circuit.ry(weight, 0, levels=levels)
    model = example.compile(circuit, qx.probabilities())

    # The first weights mix the levels, and training has to undo that.
    loss = CrossEntropy(model, {"point": points}, labels)
    start = example.random.uniform(0.8, 1.2, 3)
    result = qx.train(loss, start, optimizer="adam", stepsize=0.05, steps=200, convergence_interval=None)

    predictions = model({"point": held_out, "weights": result.params}).argmax(axis=1)
    accuracy = np.mean(predictions == answers)
    example.record(
        steps=result.steps, initial_loss=result.losses[0], loss=result.losses[-1], held_out_accuracy=accuracy
    )
    example.require(accuracy >= 0.95, "the held-out accuracy is at least 0.95")


if __name__ == "__main__":
    Example("qudit_classifier", __doc__).run(main)
