"""Random circuits with qudits, noise and measurements, and what they give by plain matrix algebra.

Every step is a list of Kraus operators on a full density matrix. Nothing here uses qcompile's lowering.
"""

import math
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pytest

import qcompile as qx

expm = pytest.importorskip("scipy.linalg").expm
stats = pytest.importorskip("scipy.stats")

X, Y, Z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
PAULIS = {"x": X, "y": Y, "z": Z}
GATES = ("shift", "clock", "fourier", "csum", "level", "level", "level", "unitary", "diagonal", "rzz", "swap")
NOISE = ("depolarize", "depolarize", "bit_flip", "phase_flip", "amplitude_damp", "phase_damp", "kraus")
DYNAMIC = ("measure", "measure", "reset")
PARAMETERS = 4


def assert_drawn_from(digits, levels, probabilities):
    """Pearson's test at the level 1e-4, with the rare outcomes pooled."""
    counts = np.bincount(np.ravel_multi_index(digits.T, levels), minlength=len(probabilities))
    expected = len(digits) * probabilities / probabilities.sum()
    assert not counts[probabilities < 1e-12].any()
    bins = np.where(expected >= 5, np.arange(len(expected)), expected.argmax())
    used = np.unique(bins)
    assert (
        len(used) == 1
        or stats.chisquare(np.bincount(bins, counts)[used], np.bincount(bins, expected)[used]).pvalue > 1e-4
    )


def unit(size, row, column):
    return np.outer(np.eye(size)[row], np.eye(size)[column])


def kraus_operators(name, shape, value, data):
    size = math.prod(shape)
    omega = np.exp(2j * np.pi / size)
    match name:
        case "shift":
            return [sum(unit(size, (j + data) % size, j) for j in range(size))]
        case "clock":
            return [np.diag(omega ** np.arange(size))]
        case "fourier":
            return [omega ** np.outer(range(size), range(size)) / np.sqrt(size)]
        case "csum":
            d = shape[1]
            return [sum(unit(size, a * d + (a + b) % d, a * d + b) for a, b in np.ndindex(*shape))]
        case "swap":
            return [sum(unit(size, b * shape[0] + a, a * shape[0] + b) for a, b in np.ndindex(*shape))]
        case "level":
            generator = np.zeros((size, size), complex)
            generator[np.ix_(data[1], data[1])] = PAULIS[data[0]]
            return [expm(-0.5j * value * generator)]
        case "rzz":
            return [expm(-0.5j * value * np.kron(Z, Z))]
        case "unitary":
            return [data]
        case "diagonal":
            return [np.diag(data)]
        case "depolarize":
            jumps = [np.sqrt(value / size) * unit(size, *entry) for entry in np.ndindex(size, size)]
            return [np.sqrt(1 - value) * np.eye(size), *jumps]
        case "bit_flip" | "phase_flip":
            return [np.sqrt(1 - value) * np.eye(2), np.sqrt(value) * (X if name == "bit_flip" else Z)]
        case "amplitude_damp" | "phase_damp":
            return [np.diag([1, np.sqrt(1 - value)]), np.sqrt(value) * unit(2, int(name == "phase_damp"), 1)]
        case "kraus":
            return list(data)
        case "measure" | "reset":
            return [unit(size, level * (name == "measure"), level) for level in range(size)]


def on_rows(matrix, tensor, axes):
    front = np.moveaxis(tensor, axes, range(len(axes)))
    return np.moveaxis((matrix @ front.reshape(len(matrix), -1)).reshape(front.shape), range(len(axes)), axes)


@dataclass
class Step:
    name: str
    wires: list
    data: object = None
    value: object = None
    """A function of the weights, for an angle or a strength."""
    controls: dict = field(default_factory=dict)
    condition: dict = field(default_factory=dict)

    def add_to(self, circuit, weights, bits):
        options = {"controls": self.controls} if self.controls else {}
        arguments = [self.value(weights)] if self.value else []
        condition = [bits[number] for number in self.condition], list(self.condition.values())
        with circuit.when(*condition) if self.condition else nullcontext():
            if self.name == "measure":
                bits.append(circuit.measure(*self.wires))
            elif self.name == "level":
                getattr(circuit, f"r{self.data[0]}")(*arguments, *self.wires, levels=self.data[1], **options)
            elif self.name == "shift":
                circuit.shift(*self.wires, self.data, **options)
            else:
                arguments += [] if self.data is None else [self.data]
                getattr(circuit, self.name)(*arguments, *self.wires, **options)

    def operators(self, dims, values):
        """The Kraus operators, and the wires that they act on, controls first."""
        shape = [dims[wire] for wire in self.wires]
        operators = kraus_operators(self.name, shape, self.value and self.value(values), self.data)
        for wire, level in reversed(self.controls.items()):
            met = unit(dims[wire], level, level)
            operators = [
                np.kron(met, k) + np.kron(np.eye(dims[wire]) - met, np.eye(len(k))) for k in operators
            ]
        return operators, [*self.controls, *self.wires]


class Case:
    def __init__(self, seed, dims, count, names, conditions=0.4):
        self.dims, self.random = tuple(dims), np.random.default_rng(seed)
        self.size, self.bit_levels = math.prod(dims), []
        self.values = self.random.uniform(0.3, 1.2, PARAMETERS)
        self.steps = [Step("unitary", [wire], self.unitary(levels)) for wire, levels in enumerate(dims)]
        while len(self.steps) < len(dims) + count:
            if step := self.draw_step(str(self.random.choice(names)), conditions):
                self.steps.append(step)
        # With every wire used again, no measurement is terminal.
        self.steps += [Step("level", [wire], ("y", (0, 1)), self.angle()) for wire in range(len(dims))]
        self.circuit, self.bits = qx.Circuit(dims=dims), []
        self.weights = self.circuit.parameter("w", (PARAMETERS,))
        for step in self.steps:
            step.add_to(self.circuit, self.weights, self.bits)
        self.terms = [self.draw_term() for _ in range(5)]
        self.observable = sum(
            factor(self.weights) * qx.Hermitian(matrix, *wires) for factor, matrix, wires in self.terms
        )

    def unitary(self, size):
        return stats.unitary_group.rvs(size, random_state=self.random)

    def angle(self):
        index, factor = self.random.integers(PARAMETERS), self.random.normal()
        return (lambda w: factor * w[index]) if self.random.random() < 0.8 else (lambda _: factor)

    def strength(self):
        index, most = self.random.integers(PARAMETERS), self.random.uniform(0.1, 0.6)
        return (lambda w: most * np.sin(w[index]) ** 2) if self.random.random() < 0.6 else (lambda _: most)

    def draw_step(self, name, conditions):
        random, order = self.random, self.random.permutation(len(self.dims)).tolist()
        count = 2 if name in ("csum", "rzz", "swap") else 1
        count += name in ("unitary", "diagonal", "depolarize", "kraus") and random.random() < 0.5
        wires, shape = order[:count], [self.dims[wire] for wire in order[:count]]
        for_qubits = name in ("rzz", "bit_flip", "phase_flip", "amplitude_damp", "phase_damp")
        if (
            len(wires) < count
            or (for_qubits and set(shape) != {2})
            or (name == "swap" and len(set(shape)) > 1)
        ):
            return None
        step, size = Step(name, wires), math.prod(shape)
        if name == "shift":
            step.data = int(random.integers(-3, 4))
        elif name == "level":
            step.data = str(random.choice(list(PAULIS))), random.permutation(size)[:2].tolist()
        elif name in ("unitary", "diagonal"):
            step.data = self.unitary(size) if name == "unitary" else np.exp(1j * random.normal(size=size))
        elif name == "kraus":
            step.data = self.unitary(2 * size)[:, :size].reshape(2, size, size)
        if name in ("level", "rzz") or (name in NOISE and name != "kraus"):
            step.value = self.strength() if name in NOISE else self.angle()
        if name in GATES and len(order) > count and random.random() < 0.3:
            step.controls = {order[count]: int(random.integers(self.dims[order[count]]))}
        while self.bit_levels and random.random() < conditions:
            bit = int(random.integers(len(self.bit_levels)))
            step.condition[bit] = int(random.integers(self.bit_levels[bit]))
        if name == "measure":
            if len(self.bit_levels) == 3:
                return None
            self.bit_levels.append(size)
        return step

    def draw_term(self):
        wires = self.random.permutation(len(self.dims))[: self.random.integers(1, 3)].tolist()
        size = math.prod(self.dims[wire] for wire in wires)
        matrix = self.unitary(size) * (self.random.random((size, size)) < self.random.choice([0.2, 1]))
        return self.angle(), matrix + matrix.conj().T + np.diag(self.random.normal(size=size)), wires

    def state(self, values=None, start=None):
        """For a circuit of gates alone."""
        tensor = (np.eye(self.size)[0] if start is None else start).reshape(self.dims)
        for step in self.steps:
            (matrix,), wires = step.operators(self.dims, self.values if values is None else values)
            tensor = on_rows(matrix, tensor, wires)
        return tensor.ravel()

    def by_bits(self, values=None, start=None):
        """For each value of the bits, its probability times the density matrix that goes with it."""
        parts = {(): (unit(self.size, 0, 0) if start is None else start).reshape(2 * self.dims)}
        for step in self.steps:
            operators, rows = step.operators(self.dims, self.values if values is None else values)
            columns, following = [wire + len(self.dims) for wire in rows], defaultdict(int)
            for bits, tensor in parts.items():
                if any(bits[bit] != value for bit, value in step.condition.items()):
                    following[bits + (0,) * (step.name == "measure")] += tensor
                    continue
                for outcome, operator in enumerate(operators):
                    image = on_rows(operator.conj(), on_rows(operator, tensor, rows), columns)
                    following[bits + (outcome,) * (step.name == "measure")] += image
            parts = following
        return {bits: tensor.reshape(self.size, self.size) for bits, tensor in parts.items()}

    def density(self, values=None, start=None):
        return sum(self.by_bits(values, start).values())

    def bit_probabilities(self, values=None):
        parts = self.by_bits(values)
        return np.array(
            [
                np.trace(parts[key]).real if key in parts else 0
                for key in product(*map(range, self.bit_levels))
            ]
        )

    def apply_observable(self, vectors, values):
        tensor = vectors.reshape(*self.dims, -1)
        return sum(f(values) * on_rows(matrix, tensor, wires) for f, matrix, wires in self.terms).reshape(
            vectors.shape
        )

    def reduced(self, density, wires):
        rest = [wire for wire in range(len(self.dims)) if wire not in wires]
        axes, size = [*wires, *rest], math.prod(self.dims[wire] for wire in wires)
        tensor = density.reshape(2 * self.dims).transpose(axes + [axis + len(self.dims) for axis in axes])
        return np.einsum("arbr->ab", tensor.reshape(size, self.size // size, size, -1))
