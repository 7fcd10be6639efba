"""Random circuits of the kinds that generic draws never meet: exact angles, and gates that cancel.

The passes drop what cancels, so these reach the empty sweeps, loops and circuits that are left behind.
"""

from dataclasses import dataclass, replace

import numpy as np

import qcompile as qx
from tests.helpers import oracle
from tests.helpers.mixed_oracle import DYNAMIC, NOISE
from tests.helpers.random_programs import Leaf, Loop, RandomCircuit

FAMILIES = [
    ("h", "s", "sdg", "t", "tdg", "x", "y", "z", "sx", "sxdg", "cx", "cy", "cz", "swap", "ccx", "id"),
    ("h", "x", "z", "cx", "cz"),
    ("z", "s", "sdg", "t", "tdg", "cz", "p", "rz", "cp", "crz", "rzz", "gphase"),
    ("rx", "ry", "rz", "p", "u", "r", "h", "cx", "rxx", "ryy", "rzz", "crx", "cry", "pauli_rotation"),
    None,
]
ANGLES = np.pi * np.array([0, 0, 0.25, -0.25, 0.5, -0.5, 1, -1, 1, 1.5, 2, -2, 3, 4])


@dataclass
class Inverse(oracle.Step):
    """A step undone, by `Circuit.inverse` and `append`."""

    def add_to(self, circuit, weights):
        part = qx.Circuit(dims=circuit.dims)
        for name, shape in circuit.parameters.items():
            part.parameter(name, shape)
        super().add_to(part, weights)
        circuit.append(part.inverse(), share=True)

    def matrix(self, weights):
        return super().matrix(weights).conj().T


class Appended(oracle.Step):
    """A step that gets its first control from `append(controls=...)`, as a circuit on the other wires."""

    def add_to(self, circuit, weights):
        control, *inner = self.controls
        others = [wire for wire in reversed(range(circuit.num_wires)) if wire != control]
        part = qx.Circuit(len(others))
        for name, shape in circuit.parameters.items():
            part.parameter(name, shape)
        wires = [others.index(wire) for wire in self.wires]
        controls = {others.index(wire): self.controls[wire] for wire in inner}
        oracle.Step(self.name, wires, controls, self.angles, self.data).add_to(part, weights)
        circuit.append(part, others, share=True, controls={control: self.controls[control]})


def mirrored(leaves):
    return [Leaf(Inverse(**vars(leaf.step))) for leaf in reversed(leaves)]


def appended_under(control, leaves):
    return [Leaf(Appended(**vars(leaf.step) | {"controls": control | leaf.step.controls})) for leaf in leaves]


class SpecialCircuit(RandomCircuit):
    def draw_whole_body(self, count):
        random = self.random
        self.family = FAMILIES[random.integers(len(FAMILIES))]
        self.active = random.permutation(len(self.dims))[: random.integers(1, 5)].tolist()
        first, second = self.draw_gates(count), self.draw_gates(min(count, 2))
        self.table_steps = [leaf.step for leaf in self.draw_gates(count)]
        match random.choice(["plain", "mirror", "conjugate", "power", "loop", "mixed"]):
            case "plain":
                body = first
            case "mirror":
                body = first + mirrored(first)
            case "conjugate":
                body = first + second + mirrored(first)
            case "power":
                body = first[: random.integers(1, 4)] * int(random.choice([2, 3, 4, 8]))
            case "loop":
                inner = first + mirrored(first) if random.random() < 0.5 else first[:3]
                body = [Loop(int(random.choice([1, 2, 4, 20])), None, inner)]
            case "mixed":
                body = self.draw_body(count, depth=0)
        if random.random() < 0.3:
            body = self.draw_gates(2) + body
        idle = [wire for wire in range(len(self.dims)) if wire not in self.active]
        if idle and random.random() < 0.4:
            control = {idle[0]: int(random.integers(2))}
            body = [Leaf(oracle.Step("h", idle[:1])), *appended_under(control, self.draw_gates(count)), *body]
        if self.names:
            body.insert(random.integers(len(body) + 1), self.draw_mixed_leaf())
        return [node for node in body if node]

    def draw_mixed_leaf(self):
        """It is not a measurement, whose bit would have to be numbered by its place."""
        name = str(self.random.choice([name for name in self.names if name != "measure"]))
        step = self.draw_step(name, conditions=0)
        return step and Leaf(step)

    def draw_gates(self, count):
        """On the active wires, which leaves the others idle."""
        family = self.family and [name for name in self.family if name != "ccx" or len(self.active) > 2]
        steps = oracle.random_steps(self.random, [2] * len(self.active), count, family)
        return [
            Leaf(
                replace(
                    step,
                    wires=[self.active[wire] for wire in step.wires],
                    controls={self.active[wire]: level for wire, level in step.controls.items()},
                    angles=[self.angle() for _ in step.angles],
                )
            )
            for step in steps
        ]

    def angle(self):
        constant, index = self.random.choice(ANGLES), self.random.integers(2)
        factor = self.random.choice([0, 0, 0, 1, 1, -1, 2])
        return (lambda w: factor * w[index] + constant) if factor else (lambda _: constant)

    def strength(self):
        value = self.random.choice([0, 0.5, 1])
        return lambda _: value

    def draw_values(self, shape):
        return self.random.choice(ANGLES, shape) if self.random.random() < 0.7 else super().draw_values(shape)


def draw_special_circuit(random):
    names = [NOISE, DYNAMIC, NOISE + DYNAMIC * 2][random.integers(3)] if random.random() < 0.2 else ()
    wires = int(random.choice([1, 1, 2, 2, 3, 3, 4] if names else [1, 1, 2, 2, 3, 3, 4, 5, 7]))
    return SpecialCircuit(random, [2] * wires, int(random.choice([0, 1, 2, 3, 4, 4, 6, 10])), names)
