"""Find the ground state of two coupled spins with a variational quantum eigensolver."""

import numpy as np
from harness import Example

import qcompile as qx


def main(example: Example) -> None:
    # The Heisenberg coupling. Its ground state is the singlet, with energy -3.
    hamiltonian = qx.X(0) @ qx.X(1) + qx.Y(0) @ qx.Y(1) + qx.Z(0) @ qx.Z(1)
    singlet = np.array([0, 1, -1, 0]) / np.sqrt(2)

    circuit = qx.Circuit(2)
    with circuit.scan(circuit.parameter("weights", (2, 2))) as layer:
        circuit.ry(layer[0], 0).ry(layer[1], 1).cx(0, 1)

    # A program with a scalar output is an objective as it stands.
    energy = example.compile(circuit, qx.expval(hamiltonian))
    start = example.random.uniform(-1, 1, (2, 2))
    result = qx.train(energy, start, optimizer="adam", stepsize=0.1, steps=250, convergence_interval=None)

    lowest = energy(result.params)
    fidelity = example.compile(circuit, qx.fidelity(singlet))(result.params)
    example.record(steps=result.steps, initial_energy=result.losses[0], energy=lowest, fidelity=fidelity)
    example.require(lowest < -2.995, "the energy is below -2.995")
    example.require(fidelity > 0.998, "the fidelity with the singlet is above 0.998")


if __name__ == "__main__":
    Example("vqe", __doc__).run(main)
