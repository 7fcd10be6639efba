"""Random circuits that keep the state real, or commute with a Pauli word of which it is an eigenstate.

Gates are drawn freely, and kept if their matrices have the property. One circuit in four then gets a gate
that may break it.
"""

import numpy as np

from tests.helpers import oracle
from tests.helpers.mixed_oracle import DYNAMIC, NOISE
from tests.helpers.oracle import PARAMETERS, PAULIS, apply
from tests.helpers.random_programs import Leaf, RandomCircuit

FAMILIES = [
    None,
    ("rx", "ry", "rz", "rxx", "ryy", "rzz", "rzx", "pauli_rotation", "pauli_rotation"),
    ("rx", "ry", "h", "x", "y", "z", "s", "cx", "cz", "swap", "rzz", "cry", "crx", "pauli_rotation"),
]
EIGENSTATES = {
    "X": [["h"], ["h"], ["x", "h"], ["h", "z"]],
    "Y": [["sx"], ["sxdg"], ["h", "s"]],
    "Z": [[], [], ["x"], ["y"]],
}


class SymmetricCircuit(RandomCircuit):
    def draw_whole_body(self, count):
        random, wires = self.random, range(len(self.dims))
        self.family = FAMILIES[random.integers(len(FAMILIES))]
        self.words, self.turned, body = [], None, []
        kind = random.choice(["real", "words", "words", "both"])
        if kind != "words":
            self.turned = [wire for wire in wires if random.random() < 0.5] if random.random() < 0.5 else []
        if kind != "real":
            letters = random.choice(list(random.choice(["X", "Z", "XZ", "XYZ"])), len(wires))
            for share in random.choice([1, 1, 0.6], random.integers(1, 3)):
                self.words.append({wire: letters[wire] for wire in wires if random.random() < share})
            for wire, letter in enumerate(letters):
                names = EIGENSTATES[letter][random.integers(len(EIGENSTATES[letter]))]
                body += [Leaf(oracle.Step(name, [wire])) for name in names]
        self.table_steps, gates = [], self.draw_body(count, depth=0)
        if random.random() < 0.25:
            gates.insert(random.integers(len(gates) + 1), Leaf(self.draw_gate()))
        if self.names:
            step = self.draw_step(str(random.choice(sorted(set(self.names) - {"measure"}))), conditions=0)
            gates += [Leaf(step)] if step else []
        return body + gates

    def draw_gate(self):
        return oracle.random_steps(self.random, self.dims, 1, self.family)[0]

    def draw_leaf(self):
        step = self.draw_gate()
        matrix, state = step.matrix(self.random.normal(size=PARAMETERS)), self.random.normal(size=self.dims)

        def run(state):
            return apply(state, matrix, step.wires, step.controls)

        commutes = all(np.allclose(run(times(word, state)), times(word, run(state))) for word in self.words)
        return Leaf(step) if commutes and (self.turned is None or self.is_real(run, state)) else None

    def is_real(self, run, state):
        """Up to a global phase, once the turned wires have an S gate on either side."""
        for wire in self.turned:
            state = apply(state, np.diag([1, 1j]), [wire])
        state = run(state)
        for wire in self.turned:
            state = apply(state, np.diag([1, -1j]), [wire])
        return np.allclose((state / state.flat[np.abs(state).argmax()]).imag, 0)


def times(word, state):
    for wire, letter in word.items():
        state = apply(state, PAULIS[letter], [wire])
    return state


def draw_symmetric_circuit(random):
    names = NOISE + DYNAMIC if random.random() < 0.1 else ()
    wires = int(random.integers(2, 5) if names else random.integers(3, 10))
    return SymmetricCircuit(random, [2] * wires, int(random.integers(1, 20)), names)
