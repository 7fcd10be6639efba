"""Follow a quench of an Ising ring with a circuit of fixed depth, by McLachlan's variational principle."""

import numpy as np
from harness import Example
from scipy.sparse.linalg import expm_multiply

import qcompile as qx

SPINS, LAYERS, DURATION, STEPS = 6, 4, 1.5, 75
REGULARIZATION = 1e-3


def main(example: Example) -> None:
    coupling = sum(qx.Z(spin) @ qx.Z((spin + 1) % SPINS) for spin in range(SPINS))
    field = sum(qx.X(spin) for spin in range(SPINS))
    hamiltonian = -0.5 * coupling - field

    # Each layer evolves under the couplings and then the field, for times that are the parameters.
    circuit = qx.Circuit(SPINS)
    for spin in range(SPINS):
        circuit.h(spin)
    with circuit.scan(circuit.parameter("times", (LAYERS, 2))) as layer:
        circuit.evolve(coupling, layer[0]).evolve(field, layer[1])
    program = example.compile(circuit, qx.state())

    def velocity(times):
        """The motion of the parameters that moves the state most nearly as -iH does, up to a phase."""
        state, pullback = program.linearize(times)
        image = hamiltonian.apply(state)
        force = pullback(-1j * (image - np.vdot(state, image) * state))
        # The metric is singular wherever two parameters have the same effect, as they do at the start.
        metric = program.metric_tensor(times) + REGULARIZATION * np.eye(times.size)
        return np.linalg.solve(metric, force.ravel()).reshape(times.shape)

    times, step = np.zeros((LAYERS, 2)), DURATION / STEPS
    states = [program(times)]
    for _ in range(STEPS):  # the midpoint rule
        times = times + step * velocity(times + step / 2 * velocity(times))
        states.append(program(times))

    plus = np.full(2**SPINS, 2 ** (-SPINS / 2), complex)
    exact = expm_multiply(-1j * hamiltonian.sparse(), plus, start=0, stop=DURATION, num=STEPS + 1)
    least_fidelity = np.min(np.abs(np.vecdot(exact, states)) ** 2)
    magnetizations = [np.vecdot(each, field.apply(each)).real / SPINS for each in (exact, states)]
    error = np.abs(magnetizations[0] - magnetizations[1]).max()
    example.record(
        steps=STEPS,
        least_fidelity=least_fidelity,
        least_magnetization=magnetizations[1].min(),
        magnetization_error=error,
    )
    example.require(least_fidelity > 0.999, "the fidelity with the exact state stays above 0.999")
    example.require(error < 0.01, "the magnetization stays within 0.01 of the exact one")


if __name__ == "__main__":
    Example("variational_evolution", __doc__).run(main)
