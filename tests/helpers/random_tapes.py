"""Random PennyLane circuits. A step is a function of the parameters that queues its gates."""

import numpy as np
import pennylane as qml
from scipy.stats import unitary_group

NUM_PARAMETERS = 3
LABELS = [
    [0, 1, 2, 3],
    [0, 1, 2, 3],
    [5, 0, 2, 3],
    ["a", "b", "aux", "0"],
    ["a", 0, -1, 2],
    [np.int64(2), np.int64(0), np.int64(1), np.int64(3)],
]
PAULIS = {"X": qml.X, "Y": qml.Y, "Z": qml.Z, "I": qml.I}
FIXED = {
    1: "X Y Z H S T SX Identity",
    2: "CNOT CY CZ CH SWAP ISWAP SISWAP ECR QFT GroverOperator",
    3: "Toffoli CCZ CSWAP QFT QubitSum",
    4: "QubitCarry MultiControlledX",
}
ROTATIONS = {
    1: "RX RY RZ PhaseShift U1 U2 U3 Rot GlobalPhase",
    2: "CRX CRY CRZ CRot CPhase CPhaseShift00 CPhaseShift01 CPhaseShift10 IsingXX IsingYY IsingZZ "
    "IsingXY PSWAP SingleExcitation SingleExcitationPlus SingleExcitationMinus FermionicSWAP",
    3: "MultiRZ",
    4: "DoubleExcitation DoubleExcitationPlus DoubleExcitationMinus OrbitalRotation",
}


class Drawer:
    """`is_symbolic` leaves out trained states and matrices, which `from_pennylane` refuses."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.labels = self.some(self.pick(LABELS), self.pick([1, 2, 2, 3, 3, 4]))
        self.x = np.array([self.number() for _ in range(NUM_PARAMETERS)])
        self.is_symbolic = False
        self.is_broadcast = False
        self.trains_states = True

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def some(self, items, count=None):
        count = count or self.random.integers(1, len(items) + 1)
        return [items[place] for place in self.random.permutation(len(items))[:count]]

    def number(self):
        return self.random.integers(-8, 9) * np.pi / 4 if self.chance(0.4) else 3 * self.random.normal()

    def angle(self):
        place, constant = self.random.integers(NUM_PARAMETERS), self.number()
        return (lambda x: x[place]) if self.chance(0.7) else (lambda x: constant)

    def unitary(self, wires):
        if self.chance(0.3):  # with zeros
            return np.eye(2 ** len(wires))[self.random.permutation(2 ** len(wires))]
        return unitary_group.rvs(2 ** len(wires), random_state=self.random)

    def hermitian(self, wires):
        matrix = self.unitary(wires)
        return (matrix + matrix.conj().T) / 2

    def word(self, wires, alphabet="XYZZ"):
        return qml.prod(*(PAULIS[self.pick(alphabet)](wire) for wire in self.some(wires)))

    def pauli_sum(self, wires):
        words = [self.word(wires, self.pick(["XYZI", "Z", "XZ"])) for _ in range(self.random.integers(1, 4))]
        weights = [self.pick([1.0, -1.0, 0.5, 0.3]) for _ in words]
        return self.pick([qml.dot, qml.Hamiltonian])(weights, words)

    def plain_gate(self, wires):
        if self.chance(0.4):
            gate = getattr(qml, self.pick(FIXED[len(wires)].split()))
            return lambda x: gate(wires=wires)
        gate = getattr(qml, self.pick(ROTATIONS[len(wires)].split()))
        angles = [self.angle() for _ in range(gate.num_params)]
        return lambda x: gate(*(angle(x) for angle in angles), wires=wires)

    def exponential(self, wires):
        angle, kind = self.angle(), self.pick(["word", "scaled", "sum", "matrix"])
        if kind == "matrix":
            generator = qml.Hermitian(self.hermitian(wires), wires)
        else:
            generator = self.pauli_sum(wires) if kind == "sum" else self.word(wires, "XYZI")
        if kind == "scaled":
            generator = 0.5 * generator
        if self.is_symbolic:  # "theta" is real, and PennyLane cannot rebind the time of a nested Evolution
            time = self.number()
            return lambda x: qml.exp(generator, 1j * time)
        if self.chance(0.5):
            return lambda x: qml.evolve(generator, angle(x))
        return lambda x: qml.exp(generator, 1j * angle(x))

    def matrix_gate(self, wires):
        matrix, angle = self.unitary(wires), self.angle()
        if len(wires) > 1 and self.chance(0.3):
            matrix, level = qml.numpy.array(self.unitary(wires[1:]), requires_grad=False), self.pick([0, 1])
            return lambda x: qml.ControlledQubitUnitary(matrix, wires, control_values=[level])
        if self.is_symbolic or self.is_broadcast or len(wires) > 2 or self.chance(0.4):
            return lambda x: qml.QubitUnitary(matrix, wires)
        turned = 1j * matrix @ qml.matrix(self.word(wires), wire_order=wires)
        return lambda x: qml.QubitUnitary(on_circle(angle(x), matrix, turned), wires)

    def gate(self, wires, depth=2):
        """A gate on some of the wires, perhaps under operator arithmetic."""
        kinds = ["plain"] * 6 + ["exponential", "matrix"]
        if depth:
            kinds += ["ctrl", "adjoint", "whole power", "root", "prod"]
        kind = self.pick(kinds)
        if kind == "ctrl" and len(wires) > 1:
            controls = self.some(wires, self.random.integers(1, len(wires)))
            base = self.gate([wire for wire in wires if wire not in controls], depth - 1)
            levels = self.random.integers(0, 2, len(controls)).tolist()
            return lambda x: controlled(base(x), controls, levels)
        if kind == "adjoint":
            base = self.gate(wires, depth - 1)
            return lambda x: qml.adjoint(base(x))
        if kind == "whole power":
            base, exponent = self.gate(wires, depth - 1), self.pick([0, 1, 2, 3, -1, -2])
            return lambda x: qml.pow(base(x), exponent)
        if kind == "root":
            return self.root(self.some(wires))
        if kind == "prod":
            first, second = self.gate(wires, depth - 1), self.gate(wires, depth - 1)
            return lambda x: qml.prod(first(x), second(x))
        return {"exponential": self.exponential, "matrix": self.matrix_gate}.get(kind, self.plain_gate)(
            self.some(wires)
        )

    def root(self, wires):
        """A fractional power. No eigenvalue is near -1, where rounding would choose the root."""
        gate = self.pick([qml.MultiRZ, lambda angle, wires: qml.PhaseShift(angle, wires[0])])
        angle, exponent = 5 * self.random.normal(), self.angle()
        if self.is_symbolic or self.chance(0.5):
            fraction = self.pick([0.5, -0.25, 1.5])
            return lambda x: qml.pow(gate(angle, wires), fraction)
        return lambda x: qml.pow(gate(angle, wires), exponent(x))

    def template(self):
        wires, angle = self.some(self.labels), self.angle()
        count, weights = len(wires), self.random.normal(size=(1, len(wires), 3))
        bits, generator = self.random.integers(0, 2, count), qml.X(wires[0]) + 0.5 * self.word(wires)
        order, state = self.some(wires, count), self.unitary(wires)[0]
        choices = [
            lambda x: qml.Barrier(wires),
            lambda x: qml.BasisEmbedding(bits, wires),
            lambda x: qml.StatePrep(state, wires),
            lambda x: qml.ApproxTimeEvolution(generator, angle(x), 2),
        ]
        if count > 1:
            choices.append(lambda x: qml.Permute(order, wires))
        if not self.is_broadcast:
            choices += [
                lambda x: qml.AngleEmbedding(times(angle(x), weights[0, :, 0]), wires, rotation="Y"),
                lambda x: qml.IQPEmbedding(times(angle(x), weights[0, :, 0]), wires),
                lambda x: qml.StronglyEntanglingLayers(times(angle(x), weights), wires),
                lambda x: qml.BasicEntanglerLayers(times(angle(x), weights[..., 0]), wires),
            ]
        if not (self.is_broadcast or self.is_symbolic):
            choices.append(lambda x: qml.TrotterProduct(generator, angle(x), order=2))
        return self.pick(choices)

    def preparation(self):
        wires, angle = self.some(self.labels), self.angle()
        bits, (first, second) = self.random.integers(0, 2, len(wires)), self.unitary(wires)[:2]
        if self.chance(0.3):
            return lambda x: qml.BasisState(bits, wires)
        if self.is_symbolic or not self.trains_states or self.chance(0.3):
            return lambda x: qml.StatePrep(first, wires)
        return lambda x: qml.StatePrep(on_circle(angle(x), first, second), wires)

    def steps(self):
        steps = [
            self.template() if self.chance(0.1) else self.gate(self.labels)
            for _ in range(self.pick([0, 1, 2, 3, 3, 4]))
        ]
        if self.chance(0.1):
            steps += [qml.adjoint(step) for step in reversed(steps)]
        if self.chance(0.6):  # so that phases and controls show
            angles = self.random.normal(size=len(self.labels))
            steps.insert(0, lambda x: list(map(qml.RY, angles, self.labels)))
        return [self.preparation(), *steps] if self.chance(0.25) else steps

    def channel(self):
        wire, angle, strength = self.pick(self.labels), self.angle(), self.pick([0.0, 0.3, 0.8, 1.0])
        if self.chance(0.5):
            kind = self.pick(
                ["BitFlip", "PhaseFlip", "AmplitudeDamping", "PhaseDamping", "DepolarizingChannel"]
            )
            return lambda x: getattr(qml, kind)(0.3 + angle(x) / 100, wire)
        return self.pick(
            [
                lambda x: qml.DepolarizingChannel(strength, wire),
                lambda x: qml.GeneralizedAmplitudeDamping(strength, 0.3, wire),
                lambda x: qml.ResetError(strength / 2, 0.1, wire),
                lambda x: qml.PauliError("Y", strength, wire),
                lambda x: qml.ThermalRelaxationError(strength, 1.0, 1.3, 0.4, wire),
            ]
        )

    def feedback(self, postselect=None):
        """A step that measures, may act on the outcome, and returns that outcome."""
        wire, reset, is_used = self.pick(self.labels), self.chance(0.3), self.chance(0.6)
        gate, is_negated = self.plain_gate(self.some(self.labels, 1)), self.chance(0.3)

        def act(x):
            gate(x)

        def step(x):
            if postselect is not None:  # so that the outcome is possible
                qml.Rot(0.3, 1.1, 0.7, wire)
            outcome = qml.measure(wire, reset=reset, postselect=postselect)
            if is_used:
                qml.cond(~outcome if is_negated else outcome, act)(x)
            return outcome

        return step

    def observable(self):
        wires = self.some(self.labels)
        match self.pick(["word", "word", "sum", "sum", "matrix", "projector", "mixed"]):
            case "word":
                return self.pick([1.0, -0.5]) * self.word(wires)
            case "sum":
                return self.pauli_sum(wires)
            case "matrix":
                return qml.Hermitian(self.hermitian(wires), wires)
            case "projector":
                return qml.Projector(self.random.integers(0, 2, len(wires)), wires)
        return qml.H(wires[0]) + 0.5 * self.word(wires)


def controlled(base, controls, levels):
    """`qml.ctrl` does not take a matrix that Autograd is differentiating."""
    has_matrix = any(qml.math.ndim(value) == 2 for value in base.data)
    return (qml.ops.Controlled if has_matrix else qml.ctrl)(base, controls, levels)


def times(value, array):
    """Their product in the framework of the value, with the array's axes last."""
    value = qml.math.reshape(value, (*qml.math.shape(value), *[1] * array.ndim))
    return value * qml.math.convert_like(array, value)


def on_circle(angle, first, second):
    return times(qml.math.cos(angle), first) + times(qml.math.sin(angle), second)
