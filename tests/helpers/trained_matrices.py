"""Random circuits that also have symbolic matrices, and loops whose counts come with the call."""

import math
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

import qcompile as qx
from tests.helpers.mixed_oracle import DYNAMIC, NOISE
from tests.helpers.random_programs import Leaf, Loop, RandomCircuit


@dataclass
class MatrixStep:
    """Its parameter has the real parts and then the imaginary parts."""

    name: str
    wires: list
    controls: dict
    parameter: str


class MatrixCircuit(RandomCircuit):
    def __init__(self, *arguments):
        self.matrices, self.counts = {}, {}
        """A valid value for each new parameter."""
        super().__init__(*arguments)

    def draw_leaf(self):
        random = self.random
        if random.random() < 0.75 or len(self.matrices) == 3:
            return super().draw_leaf()
        name = str(random.choice(["unitary", "unitary", "diagonal"] + ["kraus"] * ("kraus" in self.names)))
        *wires, control = random.permutation(len(self.dims))[: random.integers(2, 6)].tolist()
        if not wires:
            wires, control = [control], None
        while len(wires) > 1 and math.prod(self.dims[w] for w in wires) > (2 if name == "kraus" else 16):
            wires.pop()
        size = math.prod(self.dims[wire] for wire in wires)
        if name == "kraus" and size > 3:
            return None
        value = self.unitary(size)
        if name == "kraus":
            value = self.unitary(2 * size)[:, :size].reshape(2, size, size)
        elif name == "diagonal":
            value = np.exp(1j * random.normal(size=size))
        has_control = control is not None and name != "kraus" and random.random() < 0.4
        controls = {control: int(random.integers(self.dims[control]))} if has_control else {}
        parameter = f"m{len(self.matrices)}"
        self.matrices[parameter] = np.stack([value.real, value.imag])
        self.shapes[parameter] = self.matrices[parameter].shape
        leaf = Leaf(MatrixStep(name, wires, controls, parameter))
        if self.measured and random.random() < 0.3:
            leaf.condition[0] = int(random.integers(self.bit_levels[0]))
        return leaf

    def record(self, body, weights):
        circuit = self.circuit
        for node in body:
            if isinstance(node, Loop) and node.rows is None:
                name = f"n{id(node)}"
                if name not in circuit.parameters:
                    self.symbols[name], self.counts[name] = circuit.parameter(name, dtype=int), node.count
                with circuit.repeat(self.symbols[name]):
                    self.record(node.body, weights)
            elif isinstance(node, Leaf) and isinstance(step := node.step, MatrixStep):
                real, imag = self.symbols[step.parameter][0], self.symbols[step.parameter][1]
                condition = [self.bits[bit] for bit in node.condition], list(node.condition.values())
                options = {"controls": step.controls} if step.controls else {}
                with circuit.when(*condition) if node.condition else nullcontext():
                    getattr(circuit, step.name)(real + 1j * imag, *step.wires, **options)
            else:
                super().record([node], weights)

    def unrolled(self, body, values, weights):
        for node in body:
            if isinstance(node, Leaf) and isinstance(step := node.step, MatrixStep):
                value = values[step.parameter][0] + 1j * values[step.parameter][1]
                yield node, {"unitary": [value], "diagonal": [np.diag(value.ravel())]}.get(step.name, value)
            else:
                yield from super().unrolled([node], values, weights)


def draw_matrix_circuit(random):
    names = [(), (), (), NOISE, DYNAMIC, NOISE + DYNAMIC * 2][random.integers(6)]
    most = 2 ** random.uniform(1, 4.6 if names else 10)
    levels, dims = [[2], [2], [2, 2, 2, 3, 4], [3, 3, 2]][random.integers(4)], []
    while math.prod([*dims, following := int(random.choice(levels))]) <= most or not dims:
        dims.append(following)
    return MatrixCircuit(random, dims, int(random.integers(1, 10 if names else 16)), names)


def with_snapshot(case, cut, output):
    """The case's circuit again, with a snapshot after so many of its steps."""
    case.circuit, case.bits = qx.Circuit(dims=case.dims), []
    for name, shape in case.shapes.items():
        case.circuit.parameter(name, shape)
    case.record(case.body[:cut], case.symbols["w"] + case.symbols["x"])
    case.circuit.snapshot("early", output)
    case.record(case.body[cut:] + case.terminal, case.symbols["w"] + case.symbols["x"])
    if case.confusion is not None:
        case.circuit = case.circuit.with_noise(qx.NoiseModel(readout=case.confusion))
