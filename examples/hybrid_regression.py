"""Fit a curve with a linear map, a circuit and a linear head, trained together."""

import numpy as np
from harness import Example

import qcompile as qx


def curve(x: np.ndarray) -> np.ndarray:
    return np.cos(1.2 * x + 0.3)


def with_bias(columns: np.ndarray) -> np.ndarray:
    """A column of ones lets a matrix product add a constant."""
    return np.column_stack([columns, np.ones(len(columns))])


def main(example: Example) -> None:
    x = np.linspace(-1.5, 1.5, 32)
    held_out = example.random.uniform(-1.5, 1.5, 100)

    circuit = qx.Circuit(2)
    angles = circuit.parameter("angles", 2)
    circuit.ry(angles[0], 0).ry(angles[1], 1).cx(0, 1)
    with circuit.scan(circuit.parameter("circuit", (1, 2))) as layer:
        circuit.ry(layer[0], 0).ry(layer[1], 1).cx(0, 1)
    program = example.compile(circuit, qx.expval([qx.Z(0), qx.Z(1)]))

    def circuit_values(weights, x):
        return {"angles": with_bias(x) @ weights["map"], "circuit": weights["circuit"]}

    def objective(weights):
        """The mean squared error, and its gradient by the chain rule: from the head back to the map."""
        features, pullback = program.linearize(circuit_values(weights, x))
        errors = with_bias(features) @ weights["head"] - curve(x)
        slopes = 2 * errors / len(x)
        inner = pullback(np.outer(slopes, weights["head"][:2]))
        return np.mean(errors**2), {
            "map": with_bias(x).T @ inner["angles"],
            "circuit": inner["circuit"],
            "head": with_bias(features).T @ slopes,
        }

    shapes = {"map": (2, 2), "circuit": (1, 2), "head": 3}
    start = {stage: example.random.uniform(0.2, 0.8, shape) for stage, shape in shapes.items()}
    result = qx.train(objective, start, optimizer="adam", stepsize=0.02, steps=300, convergence_interval=None)

    predictions = with_bias(program(circuit_values(result.params, held_out))) @ result.params["head"]
    error = np.mean((predictions - curve(held_out)) ** 2)
    moves = {f"{stage}_movement": np.linalg.norm(result.params[stage] - start[stage]) for stage in start}
    example.record(steps=result.steps, initial_loss=result.losses[0], held_out_mse=error, **moves)
    example.require(error < 0.002, "the held-out mean squared error is below 0.002")
    example.require(min(moves.values()) > 0.001, "the weights of all three stages move")


if __name__ == "__main__":
    Example("hybrid_regression", __doc__).run(main)
