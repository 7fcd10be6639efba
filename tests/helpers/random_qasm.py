"""Random OpenQASM 2 and 3 text, together with what it means in terms of NumPy matrices."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, schur

from qcompile.frontend.gates.table import GATES
from tests.helpers import mixed_oracle, oracle
from tests.helpers.oracle import apply, gate_matrix
from tests.helpers.random_programs import Leaf
from tests.helpers.round_trips import Replay

ANGLES = {
    "0.0": 0,
    "pi": np.pi,
    "pi/4": np.pi / 4,
    "-pi/2": -np.pi / 2,
    "2*pi": 2 * np.pi,
    "-3*pi/4": -0.75 * np.pi,
}
FORMULAS = {
    "{0}": lambda a, b: a,
    "({0})": lambda a, b: a,
    "-({0})/2": lambda a, b: -a / 2,
    "({0}) - ({1}) - 1.5": lambda a, b: a - b - 1.5,
    "2*({0}) + ({1})/4/2": lambda a, b: 2 * a + b / 8,
    "sin({0})*({1})": lambda a, b: np.sin(a) * b,
    "-cos({0})^2": lambda a, b: -(np.cos(a) ** 2),
}
CLIFFORD_T = ["h", "s", "sdg", "t", "tdg", "x", "y", "z", "cx", "cz", "swap", "id"]
OTHERS = "sx p rx ry rz cy ch cp crx cry crz cu ccx cswap U U u2 u3 u1 CX".split()  # noqa: SIM905
KNOWN_BODIES = {
    "rzz": (1, [("cx", [], [0, 1]), ("rz", ["t0"], [1]), ("cx", [], [0, 1])]),
    "ryy": (1, [("cx", [], [0, 1]), ("rz", ["t0"], [1]), ("cx", [], [0, 1])]),
    "ecr": (0, [("s", [], [0]), ("sx", [], [1]), ("cx", [], [0, 1]), ("x", [], [0])]),
    "dcx": (0, [("cx", [], [0, 1]), ("cx", [], [1, 0])]),
}
"""Definitions with a known gate's name. That of ryy has another matrix, and that of ecr another phase."""


class Gate(NamedTuple):
    angles: int
    wires: int
    matrix: Callable
    """Of the angles, and of whether U and its kin have the standard's phase rather than Qiskit's."""


def u_matrix(angles, phase):
    return np.exp(1j * phase) * gate_matrix("u", angles)


def u3_matrix(angles, standard):
    return u_matrix(angles, -(angles[1] + angles[2]) / 2 if standard else 0)


BUILT_IN = {
    **{
        name: Gate(x.angles, x.wires, lambda a, _, name=name: gate_matrix(name, a))
        for name, x in GATES.items()
    },
    "U": Gate(3, 1, lambda angles, standard: u_matrix(angles, angles[0] / 2 if standard else 0)),
    "u3": Gate(3, 1, u3_matrix),
    "u2": Gate(2, 1, lambda angles, standard: u3_matrix([np.pi / 2, *angles], standard)),
}
BUILT_IN |= {"u1": BUILT_IN["p"], "CX": BUILT_IN["cx"]}


def modified(matrix, modifier):
    if modifier == "ctrl":
        return block_diag(np.eye(len(matrix)), matrix)
    if modifier == "negctrl":
        return block_diag(matrix, np.eye(len(matrix)))
    triangle, vectors = schur(matrix, output="complex")
    phases = np.angle(triangle.diagonal() * np.exp(-1e-10j)) + 1e-10  # so that -1 has the phase π
    return vectors * np.exp(1j * EXPONENTS[modifier] * phases) @ vectors.conj().T


EXPONENTS = {"inv": -1, "pow(2)": 2, "pow(-3)": -3, "pow(0)": 0, "pow(0.5)": 0.5, "pow(-0.25)": -0.25}
OBSERVING = {"ctrl", "negctrl", "pow(0.5)", "pow(-0.25)"}


class RandomText:
    """`text` is the file, and `expected` the oracle's case."""

    def __init__(self, random, version):
        self.random, self.version, self.gates = random, version, dict(BUILT_IN)
        self.names = (
            CLIFFORD_T + (OTHERS if random.random() < 0.7 else []) + (["gphase"] if version == 3 else [])
        )
        self.lines = [f"OPENQASM {version}.0;", f'include "{"qelib1" if version == 2 else "stdgates"}.inc";']
        self.registers = self.declare(["z9", "anc", "q"], "qreg", "qubit", random.integers(1, 5))
        self.qubits = [f"{name}[{k}]" for name, wires in self.registers.items() for k in range(len(wires))]
        self.bits = self.declare(["m", "c"], "creg", "bit", random.choice([0, 0, 1, 3]))
        self.defined = random.permutation([*KNOWN_BODIES, "mine", "g_2", "unitary", "rxy"])[
            : random.integers(4)
        ]
        for name in self.defined.tolist():
            self.define(name)
        self.body = []
        for _ in range(random.choice([0, 1, 2, 4, 6])):
            self.add_statement()
        bit_count = sum(map(len, self.bits.values()))
        measured = {leaf.bit for leaf in self.body if not leaf.condition}
        for bit in sorted(set(range(bit_count)) - measured):
            self.add_measurement(bit)
        self.text = self.pick(["\n", " ", "\r\n", " // x q;\n"]).join(self.lines)
        self.expected = Replay([2] * len(self.qubits), [2] * bit_count, self.body)

    def pick(self, choices):
        return list(choices)[self.random.integers(len(choices))]

    def declare(self, names, old_keyword, keyword, total):
        registers, start = {}, 0
        for name in names:
            size = total - start if name == names[-1] else self.random.integers(total - start + 1)
            if size:
                old = self.version == 2 or self.random.random() < 0.2
                self.lines.append(f"{old_keyword} {name}[{size}];" if old else f"{keyword}[{size}] {name};")
                registers[name], start = range(start, start + size), start + size
        return registers

    def draw_angle(self, arguments):
        """Its text, and a function of the enclosing gate's arguments."""
        number = round(self.random.normal(), 3)
        constants = ANGLES | {f"{number:e}": number}
        texts = [self.pick([*constants, *arguments * 6]) for _ in range(2)]
        form = self.pick(FORMULAS) if self.random.random() < 0.4 else "{0}"
        text = form.format(*texts).replace("^", "^" if self.version == 2 else "**")
        return text, lambda bound: FORMULAS[form](*[(constants | bound)[each] for each in texts])

    def draw_call(self, width, arguments=()):
        """A statement without its operands, their number, and its matrix as a function like `Gate.matrix`."""
        name = self.pick([name for name in self.names if self.gates[name].wires <= width])
        gate, modifiers = self.gates[name], []
        wires = gate.wires
        while self.version == 3 and self.random.random() < 0.35:
            modifier = self.pick(["ctrl", "negctrl"] * 4 + list(EXPONENTS) if wires < width else EXPONENTS)
            modifiers.append(modifier)
            wires += modifier.endswith("ctrl")
        angles = [self.draw_angle(list(arguments)) for _ in range(gate.angles)]

        def matrix(bound, standard):
            numbers = [function(bound) for _, function in angles]
            result = gate.matrix(numbers, standard or not OBSERVING.isdisjoint(modifiers))
            for modifier in reversed(modifiers):
                result = modified(result, modifier)
            return result

        listed = f"({', '.join(text for text, _ in angles)})" if angles else ""
        return " @ ".join([*modifiers, name + listed]), wires, matrix

    def define(self, name):
        angle_count = KNOWN_BODIES[name][0] if name in KNOWN_BODIES else int(self.random.integers(3))
        width = 2 if name in KNOWN_BODIES else int(self.random.integers(1, 4))
        arguments, calls = [f"t{k}" for k in range(angle_count)], []
        if name in KNOWN_BODIES:
            for inner, angles, wires in KNOWN_BODIES[name][1]:
                text = f"{inner}({angles[0]})" if angles else inner
                calls.append(
                    (text, wires, lambda bound, _, n=inner, a=angles: gate_matrix(n, map(bound.get, a)))
                )
        else:
            for _ in range(self.random.integers(4)):
                text, count, matrix = self.draw_call(width, arguments)
                calls.append((text, self.random.permutation(width)[:count].tolist(), matrix))

        def whole(angles, standard):
            tensor = np.eye(2**width).reshape(*[2] * width, -1)
            for _, wires, matrix in calls:
                tensor = apply(tensor, matrix(dict(zip(arguments, angles, strict=True)), standard), wires)
            return tensor.reshape(2**width, -1)

        body = " ".join(f"{text} {', '.join(f'a{wire}' for wire in wires)};" for text, wires, _ in calls)
        listed = f"({', '.join(arguments)})" if arguments else ""
        self.lines.append(f"gate {name}{listed} {', '.join(f'a{k}' for k in range(width))} {{ {body} }}")
        self.gates[name] = Gate(angle_count, width, whole)
        self.names += [name] * 6

    def add_measurement(self, bit):
        wire = int(self.random.integers(len(self.qubits)))
        (target,) = (f"{name}[{bit - bits.start}]" for name, bits in self.bits.items() if bit in bits)
        old = self.version == 2 or self.random.random() < 0.3
        self.lines.append(
            f"measure {self.qubits[wire]} -> {target};" if old else f"{target} = measure {self.qubits[wire]};"
        )
        self.body.append(Leaf(mixed_oracle.Step("measure", [wire]), bit=bit))

    def add_statement(self):
        random, prefix, condition = self.random, "", {}
        if self.bits and random.random() < 0.4:
            self.add_measurement(self.pick(self.pick(self.bits.values())))
        if self.bits and random.random() < 0.5:
            name, bits = self.pick(self.bits.items())
            number = int(random.integers(2 ** len(bits)))
            prefix, condition = (
                f"if ({name} == {number}) ",
                {bit: number >> k & 1 for k, bit in enumerate(bits)},
            )
        if self.bits and random.random() < 0.15:
            wire = int(random.integers(len(self.qubits)))
            self.lines.append(f"{prefix}reset {self.qubits[wire]};")
            self.body.append(Leaf(mixed_oracle.Step("reset", [wire]), condition))
            return
        text, count, matrix = self.draw_call(len(self.qubits))
        targets = [random.permutation(len(self.qubits))[:count].tolist()]
        operands = [self.qubits[wire] for wire in targets[0]]
        name, register = self.pick(self.registers.items())
        if count and set(targets[0][:-1]).isdisjoint(register) and random.random() < 0.3:
            operands[-1], targets = name, [[*targets[0][:-1], wire] for wire in register]
        if self.version == 3 and random.random() < 0.15:
            prefix, targets = f"for int i in [4:-2:0] {prefix}", targets * 3
        self.lines.append(f"{prefix}{text} {', '.join(operands)};")
        self.body += [
            Leaf(oracle.Step("unitary", each, data=matrix({}, False)), condition) for each in targets
        ]
