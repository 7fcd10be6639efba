"""Tell the sign of x·y by ridge regression, with the overlaps of quantum states as the kernel."""

import numpy as np
from harness import Example

import qcompile as qx


def draw(random: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Points of the square [-1, 1]², a little away from the axes, and their labels of ±1."""
    points = random.uniform(0.2, 1, (rows, 2)) * random.choice([-1, 1], (rows, 2))
    return points, np.sign(points.prod(axis=1))


def main(example: Example) -> None:
    points, labels = draw(example.random, 96)
    held_out, answers = draw(example.random, 200)

    # The circuit only turns a point into a state. It has no weights.
    circuit = qx.Circuit(2)
    point = circuit.parameter("point", 2)
    for wire in range(2):
        circuit.ry((point[wire] + 1) * np.pi / 2, wire)
    feature_map = example.compile(circuit, qx.state())

    # Entry (i, j) is |<ψ(i)|ψ(j)>|². The fit is one linear solve.
    kernel = feature_map.kernel_matrix(points, points)
    coefficients = np.linalg.solve(kernel + 0.5 * np.eye(len(points)), labels)
    scores = feature_map.kernel_matrix(held_out, points) @ coefficients

    accuracy = np.mean(np.sign(scores) == answers)
    asymmetry = np.abs(kernel - kernel.T).max()
    diagonal_error = np.abs(kernel.diagonal() - 1).max()
    example.record(
        steps=0,
        asymmetry=asymmetry,
        diagonal_error=diagonal_error,
        mean_kernel=kernel.mean(),
        held_out_mse=np.mean((scores - answers) ** 2),
        held_out_accuracy=accuracy,
    )
    example.require(asymmetry < 1e-5, "the kernel is symmetric")
    example.require(diagonal_error < 1e-5, "the kernel's diagonal is 1")
    example.require(accuracy >= 0.95, "the held-out accuracy is at least 0.95")


if __name__ == "__main__":
    Example("quantum_kernel", __doc__).run(main)
