"""Find the ground state of two coupled spins with QN-SPSA, which needs no gradients."""

from harness import Example

import qcompile as qx
from qcompile.optimizers import QNSPSA


def main(example: Example) -> None:
    hamiltonian = qx.X(0) @ qx.X(1) + qx.Y(0) @ qx.Y(1) + qx.Z(0) @ qx.Z(1)
    circuit = qx.Circuit(2)
    with circuit.scan(circuit.parameter("weights", (2, 2))) as layer:
        circuit.ry(layer[0], 0).ry(layer[1], 1).cx(0, 1)
    energy = example.compile(circuit, qx.expval(hamiltonian))

    # A step estimates the gradient from two energies, and the geometry of the states from four fidelities,
    # along random directions. So its cost on a quantum computer would not grow with the number of weights.
    start = example.random.uniform(-1, 1, (2, 2))
    optimizer = QNSPSA(stepsize=0.15, regularization=0.1)
    result = qx.train(
        energy, start, optimizer=optimizer, steps=300, convergence_interval=None, seed=example.seed
    )

    lowest = energy(result.params)
    example.record(steps=result.steps, initial_energy=result.losses[0], energy=lowest)
    example.require(lowest < -2.99, "the energy is below -2.99")


if __name__ == "__main__":
    Example("qnspsa_vqe", __doc__).run(main)
