"""Solve u' = 2(1 - u²) from u(0) = 0, a fall against drag, with a circuit that sees only the equation."""

import numpy as np
from harness import Example

import qcompile as qx

STEPS = 400


def main(example: Example) -> None:
    points = np.linspace(0, 1, 20)

    # Each layer takes x in again, which adds higher frequencies to the function that the circuit computes.
    circuit = qx.Circuit(2)
    x = circuit.parameter("x")
    with circuit.scan(circuit.parameter("weights", (3, 2, 2))) as layer:
        for wire in range(2):
            circuit.ry(layer[wire, 0] * x + layer[wire, 1], wire)
        circuit.cz(0, 1)
    # The output is u(x) = 3x⟨Z⟩, so the initial condition holds whatever the weights are.
    solution = example.compile(circuit, qx.expval(3 * x * qx.Z(0)))

    def objective(params):
        """The mean square of the residual u' - 2(1 - u²) at the points, and its gradient."""
        values = {"x": points, **params}
        u, slopes = solution.jvp(values, {"x": np.ones(len(points))})
        residuals = slopes - 2 * (1 - u**2)
        cotangent = 2 * residuals / len(points)
        # The gradient of u' by the weights is a mixed second derivative. Both calls sum over the points.
        through_slopes = solution.hvp(values, {"x": cotangent}, wrt=["weights"])
        through_values = solution.vjp(values, 4 * u * cotangent, wrt=["weights"])
        return np.mean(residuals**2), {"weights": through_slopes["weights"] + through_values["weights"]}

    def cosine_decay(step):
        return 0.025 * (1 + np.cos(np.pi * step / STEPS))

    start = {"weights": example.random.uniform(0, 0.5, (3, 2, 2))}
    result = qx.train(objective, start, stepsize=cosine_decay, steps=STEPS, convergence_interval=None)

    held_out = example.random.uniform(0, 1, 100)
    error = np.abs(solution({"x": held_out, **result.params}) - np.tanh(2 * held_out)).max()
    example.record(
        steps=result.steps, initial_loss=result.losses[0], loss=result.losses[-1], largest_error=error
    )
    example.require(error < 0.02, "the largest error against the exact solution, tanh 2x, is below 0.02")


if __name__ == "__main__":
    Example("differential_equation", __doc__).run(main)
