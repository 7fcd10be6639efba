"""Random circuits that mix every feature, and their states by plain matrix algebra.

The steps are those of the two oracles. Here they also stand in loops, and on values that may be a batch.
"""

import math
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np

import qcompile as qx
from tests.helpers import mixed_oracle, oracle
from tests.helpers.mixed_oracle import DYNAMIC, GATES, NOISE
from tests.helpers.oracle import PARAMETERS, apply

FAMILIES = [
    None,
    None,
    ("rx", "ry", "rz", "cx", "cz", "h", "x", "swap", "rzz", "cp", "t"),
    ("cx", "cx", "h", "s", "sdg", "rz", "sx", "sxdg"),
    ("rz", "rzz", "cp", "p", "crz", "diagonal", "rx", "gphase"),
    ("cx", "x", "swap", "ccx", "cswap", "ry"),
]
"""Gates that suit one pass or another, which would seldom meet in draws from the whole table."""


@dataclass
class Loop:
    """It adds a row of a parameter, or of constants, to the weights that its body sees."""

    count: int
    rows: str | np.ndarray | None
    body: list


@dataclass
class Leaf:
    step: oracle.Step | mixed_oracle.Step
    condition: dict = field(default_factory=dict)
    bit: int | None = None


class RandomCircuit(mixed_oracle.Case):
    """`names` are the kinds of mixed step that it may have beside gates."""

    def __init__(self, random, dims, count, names):
        self.random, self.dims, self.size, self.names = random, tuple(dims), math.prod(dims), names
        self.bit_levels, self.measured, self.shapes = [], [], {"w": (PARAMETERS,), "x": ()}
        self.body = self.draw_whole_body(count)
        # Used again, these measurements are not terminal. After a turn about z they can be deferred.
        self.body += [self.turn(wire, str(random.choice(["y", "z"]))) for wire in set(self.measured)]
        self.terminal = []
        if random.random() < 0.2 and math.prod(self.bit_levels) * self.size < 2000:
            for wire in random.permutation(len(dims))[:2].tolist():
                self.terminal.append(Leaf(mixed_oracle.Step("measure", [wire]), bit=len(self.bit_levels)))
                self.bit_levels.append(dims[wire])
        is_misread = 2 in dims and random.random() < (0.15 if names else 0.04)
        self.confusion = np.array([[0.9, 0.1], [0.3, 0.7]]) if is_misread else None

        self.circuit, self.bits = qx.Circuit(dims=dims), []
        self.symbols = {name: self.circuit.parameter(name, shape) for name, shape in self.shapes.items()}
        self.record(self.body + self.terminal, self.symbols["w"] + self.symbols["x"])
        if self.confusion is not None:
            self.circuit = self.circuit.with_noise(qx.NoiseModel(readout=self.confusion))

    def draw_whole_body(self, count):
        random, dims = self.random, self.dims
        family = FAMILIES[random.integers(len(FAMILIES))]
        family = family and (*family, "rx")  # one that fits on a single qubit
        self.table_steps = oracle.random_steps(random, dims, count, family) if 2 in dims else []
        awake = random.permutation(len(dims))[: random.choice([0, 2, len(dims), len(dims)])].tolist()
        return [self.turn(wire, "y") for wire in awake] + self.draw_body(count, depth=0)

    def draw_values(self, shape):
        return self.random.normal(size=shape)

    @property
    def stochastic_steps(self):
        zeros = {name: np.zeros(shape) for name, shape in self.shapes.items()}
        return sum(len(operators) > 1 for _, operators in self.unrolled(self.body, zeros, zeros["w"]))

    def turn(self, wire, axis):
        return Leaf(mixed_oracle.Step("level", [wire], (axis, (0, self.dims[wire] - 1)), self.angle()))

    def draw_body(self, count, depth):
        random, body = self.random, []
        while count > 0:
            if depth < 2 and random.random() < 0.08:
                length = int(random.integers(1, count + 1))
                times = int(random.choice([0, 1, 2, 2, 3, 3, 18 if length < 4 and not depth else 4]))
                rows = [None, random.normal(size=(times, PARAMETERS)), f"rows{len(self.shapes)}"]
                body.append(loop := Loop(times, rows[random.integers(3)], []))
                if isinstance(loop.rows, str):
                    self.shapes[loop.rows] = times, PARAMETERS
                loop.body, count = self.draw_body(length, depth + 1), count - length
            elif leaf := self.draw_leaf():
                body.append(leaf)
                count -= 1
        return body

    def draw_leaf(self):
        random = self.random
        if self.names and random.random() < 0.35:
            step = self.draw_step(str(random.choice(self.names)), conditions=0)
        elif self.table_steps and random.random() < (0.95 if set(self.dims) == {2} else 0.4):
            step = self.table_steps.pop()
        else:
            step = self.draw_step(str(random.choice(GATES)), conditions=0)
        if step is None:
            return None
        leaf, earlier = Leaf(step), len(self.measured)
        while earlier and random.random() < 0.3:
            bit = int(random.integers(earlier))
            leaf.condition[bit] = int(random.integers(self.bit_levels[bit]))
        if step.name == "measure":
            leaf.bit = earlier
            self.measured += step.wires
        return leaf

    def record(self, body, weights):
        circuit = self.circuit
        for node in body:
            if isinstance(node, Leaf):
                condition = [self.bits[bit] for bit in node.condition], list(node.condition.values())
                with circuit.when(*condition) if node.condition else nullcontext():
                    bits = [self.bits] * isinstance(node.step, mixed_oracle.Step)
                    node.step.add_to(circuit, weights, *bits)
            elif node.rows is None:
                with circuit.repeat(node.count):
                    self.record(node.body, weights)
            else:
                with circuit.scan(
                    self.symbols[node.rows] if isinstance(node.rows, str) else node.rows
                ) as row:
                    self.record(node.body, weights + row)

    def unrolled(self, body, values, weights):
        """Each leaf as it runs, with its Kraus operators."""
        for node in body:
            if isinstance(node, Loop):
                rows = values[node.rows] if isinstance(node.rows, str) else node.rows
                for row in np.zeros(node.count) if rows is None else rows:
                    yield from self.unrolled(node.body, values, weights + row)
            elif isinstance(step := node.step, oracle.Step):
                yield node, [step.matrix(weights)]
            else:
                shape, value = [self.dims[wire] for wire in step.wires], step.value and step.value(weights)
                yield node, mixed_oracle.kraus_operators(step.name, shape, value, step.data)

    def state(self, values, start):
        """For a circuit of gates alone."""
        tensor = start.reshape(self.dims)
        for leaf, (matrix,) in self.unrolled(self.body, values, values["w"] + values["x"]):
            tensor = apply(tensor, matrix, leaf.step.wires, leaf.step.controls)
        return tensor.ravel()

    def evolved(self, parts, body, values):
        """`parts` has, for each value of the bits, its probability times its density tensor."""
        count = len(self.dims)
        for leaf, operators in self.unrolled(body, values, values["w"] + values["x"]):
            wires, controls, following = leaf.step.wires, leaf.step.controls, defaultdict(int)
            columns = [wire + count for wire in wires], {wire + count: x for wire, x in controls.items()}
            for bits, tensor in parts.items():
                if any(bits[bit] != value for bit, value in leaf.condition.items()):
                    following[bits] += tensor
                    continue
                for outcome, operator in enumerate(operators):
                    image = apply(apply(tensor, operator, wires, controls), operator.conj(), *columns)
                    if leaf.bit is None:
                        following[bits] += image
                        continue
                    for read, chance in enumerate(self.misreading(len(operators))[outcome]):
                        if chance:
                            following[(*bits[: leaf.bit], read, *bits[leaf.bit + 1 :])] += chance * image
            parts = following
        return parts

    def misreading(self, levels):
        return self.confusion if levels == 2 and self.confusion is not None else np.eye(levels)


def draw_circuit(random):
    """Qubits or qudits; unitary, noisy, dynamic or both."""
    names = [(), (), (), (), NOISE, DYNAMIC, NOISE + DYNAMIC * 2][random.integers(7)]
    most = 2 ** random.uniform(1, 5.3 if names else 11.5)
    levels, dims = [[2], [2], [2, 2, 2, 3, 4, 5], [3, 3, 2]][random.integers(4)], []
    while math.prod([*dims, following := int(random.choice(levels))]) <= most or not dims:
        dims.append(following)
    return RandomCircuit(random, dims, int(random.integers(1, 12 if names else 24)), names)
