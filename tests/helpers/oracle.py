"""Random circuits, and a plain NumPy simulation of them that shares no code with qcompile.

Gate matrices come from Qiskit or from a formula.
"""

import sys
from dataclasses import dataclass, field
from functools import cache, reduce

import numpy as np
import pytest

import qcompile as qx
from qcompile.frontend.gates.table import GATES
from qcompile.ir.interpreter import matrix_of

unitary_group = pytest.importorskip("scipy.stats").unitary_group

PAULIS = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}
ANGLES = [
    lambda w, i, j: w[i],
    lambda w, i, j: w[i],
    lambda w, i, j: -2 * w[i] + 0.3,
    lambda w, i, j: w[i] * w[j],
    lambda w, i, j: np.sin(w[i]) - w[j] / 3,
]
PARAMETERS = 6
TRUSTS_THE_GATE_TABLE = "--gpu" in sys.argv
"""A machine with a GPU need not have Qiskit. The other runs check the table against it."""


def assert_close(actual, expected, dtype="complex128"):
    absolute, relative = (1e-10, 0) if dtype == "complex128" else (5e-5, 2e-4)
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=absolute, rtol=relative)


@cache
def qiskit_gates():
    return pytest.importorskip("qiskit.circuit.library").get_standard_gate_name_mapping()


def givens(size, first, second, angle):
    matrix = np.eye(size, dtype=complex)
    cosine, sine = np.cos(angle / 2), np.sin(angle / 2)
    matrix[np.ix_([first, second], [first, second])] = [[cosine, -sine], [sine, cosine]]
    return matrix


def gate_matrix(name, angles):
    """With the first wire most significant."""
    if name == "gphase":
        return np.exp(1j * angles[0]) * np.eye(1)
    if name == "single_excitation":
        return givens(4, 1, 2, angles[0])
    if name == "double_excitation":
        return givens(16, 3, 12, angles[0])
    if name == "fsim":
        matrix = np.diag([1, np.cos(angles[0]), np.cos(angles[0]), np.exp(-1j * angles[1])])
        matrix[1, 2] = matrix[2, 1] = -1j * np.sin(angles[0])
        return matrix
    if TRUSTS_THE_GATE_TABLE:
        wires = range(GATES[name].wires)
        return matrix_of(GATES[name].lower(tuple(angles), tuple(wires)), wires, (2,) * len(wires))
    gate = qiskit_gates()[name].base_class(*angles)
    count = gate.num_qubits
    order = [*range(count - 1, -1, -1), *range(2 * count - 1, count - 1, -1)]
    return gate.to_matrix().reshape([2] * 2 * count).transpose(order).reshape(2**count, -1)


def apply(state, matrix, wires, controls=None):
    """Apply a matrix to some axes of a state tensor, where the control axes are at their levels."""
    where = tuple(
        slice(controls[wire], controls[wire] + 1) if wire in (controls or {}) else slice(None)
        for wire in range(state.ndim)
    )
    front = np.moveaxis(state[where], wires, range(len(wires)))
    result = state.astype(complex)
    result[where] = np.moveaxis(
        (matrix @ front.reshape(len(matrix), -1)).reshape(front.shape), range(len(wires)), wires
    )
    return result


def word_matrix(letters):
    return reduce(np.kron, [PAULIS[letter] for letter in letters])


def word_observable(letters, wires):
    return reduce(
        lambda left, right: left @ right, [getattr(qx, x)(w) for x, w in zip(letters, wires, strict=True)]
    )


@dataclass
class Step:
    name: str
    wires: list
    controls: dict = field(default_factory=dict)
    angles: list = field(default_factory=list)
    """Functions of the parameter array, symbolic or not."""
    data: object = None

    def add_to(self, circuit, weights):
        angles = [angle(weights) for angle in self.angles]
        if self.name == "pauli_rotation":
            circuit.pauli_rotation(*angles, word_observable(self.data, self.wires), controls=self.controls)
        else:
            arguments = angles if self.data is None else [self.data]
            getattr(circuit, self.name)(*arguments, *self.wires, controls=self.controls)

    def matrix(self, weights):
        angles = [float(angle(weights)) for angle in self.angles]
        if self.name == "pauli_rotation":
            word = word_matrix(self.data)
            return np.cos(angles[0] / 2) * np.eye(len(word)) - 1j * np.sin(angles[0] / 2) * word
        if self.data is None:
            return gate_matrix(self.name, angles)
        return np.diag(self.data) if self.name == "diagonal" else self.data


def random_angle(random):
    if random.random() < 0.3:
        constant = random.choice(
            [0, np.pi, np.pi / 2, -np.pi / 2, 2 * np.pi, random.normal(), random.normal()]
        )
        return lambda w: constant
    form, (i, j) = ANGLES[random.integers(len(ANGLES))], random.integers(PARAMETERS, size=2)
    return lambda w: form(w, i, j)


def random_steps(random, dims, count, names=None):
    """Gates from the whole table. Wires tend to repeat, which gives the passes something to do."""
    names = names or [*GATES, *["unitary", "diagonal", "pauli_rotation"] * 2]
    steps, order = [], random.permutation(len(dims)).tolist()
    while len(steps) < count:
        if random.random() < 0.6:
            order = random.permutation(len(dims)).tolist()
        name = steps[-1].name if steps and random.random() < 0.15 else str(random.choice(names))
        usable = order if name in ("unitary", "diagonal") else [wire for wire in order if dims[wire] == 2]
        width = (
            GATES[name].wires
            if name in GATES
            else random.integers(1, {"unitary": 4}.get(name, 6), endpoint=True)
        )
        step = Step(name, usable[:width])
        size = int(np.prod([dims[wire] for wire in step.wires]))
        if len(step.wires) < width or (name == "unitary" and size > 40):
            continue
        others = [wire for wire in order if wire not in step.wires]
        step.controls = {
            wire: int(random.integers(dims[wire]))
            for wire in others[: random.choice([0, 0, 0, 0, 0, 1, 1, 2, 4])]
        }
        if name == "unitary":
            step.data = unitary_group.rvs(size, random_state=random)
        elif name == "diagonal":
            step.data = np.exp(1j * random.normal(size=size))
        elif name == "pauli_rotation":
            step.data, step.angles = "".join(random.choice(list("XYZ"), width)), [random_angle(random)]
        else:
            step.angles = [random_angle(random) for _ in range(GATES[name].angles)]
        steps.append(step)
    return steps


class Case:
    """A random circuit with one parameter "w", values for it, and a random observable."""

    def __init__(self, seed, dims, count=30, names=None):
        self.random = random = np.random.default_rng(seed)
        self.dims = [2] * dims if isinstance(dims, int) else dims
        self.steps = random_steps(random, self.dims, count, names)
        self.values = random.normal(size=PARAMETERS)
        self.circuit = qx.Circuit(dims=self.dims)
        self.weights = self.circuit.parameter("w", (PARAMETERS,))
        for step in self.steps:
            step.add_to(self.circuit, self.weights)
        qubits = [wire for wire, levels in enumerate(self.dims) if levels == 2]
        self.terms = []
        for alphabet in ["XYZ", "XYZ", "XYZ", "Z", "Z", "XZ", "YZ"] if qubits else []:
            wires = random.permutation(qubits)[: random.integers(1, 6)].tolist()
            self.terms.append((random.normal(), "".join(random.choice(list(alphabet), len(wires))), wires))
        self.observable = 0.4 + sum(weight * word_observable(*word) for weight, *word in self.terms)

    def state(self, values=None, start=None):
        values = self.values if values is None else values
        state = (np.eye(1, np.prod(self.dims)) if start is None else start).reshape(self.dims)
        for step in self.steps:
            state = apply(state, step.matrix(values), step.wires, step.controls)
        return state.ravel()

    def observed(self, state):
        """The observable applied to a state."""
        tensor = state.reshape(self.dims)
        images = [
            weight * apply(tensor, word_matrix(letters), wires) for weight, letters, wires in self.terms
        ]
        return (0.4 * tensor + sum(images)).ravel()

    def energy(self, values=None, start=None):
        state = self.state(values, start)
        return np.vdot(state, self.observed(state)).real


def derivative(function, values):
    """The Jacobian by central differences of order eight, which are good to about 1e-12."""
    step, columns = 4e-3, []
    for direction in np.eye(values.size).reshape(-1, *values.shape) * step:
        differences = [
            np.subtract(function(values + k * direction), function(values - k * direction))
            for k in (1, 2, 3, 4)
        ]
        columns.append(np.tensordot([4 / 5, -1 / 5, 4 / 105, -1 / 280], differences, 1) / step)
    return np.moveaxis(np.array(columns), 0, -1).reshape(columns[0].shape + values.shape)
