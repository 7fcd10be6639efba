"""Matrices, channels, observables and states that get their values in each call, against NumPy."""

import math
import pickle

import numpy as np
import pytest

import qcompile as qx
from tests.formats.support import as_json
from tests.helpers.oracle import assert_close


def gaussian(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def isometry(rng, rows, columns):
    return np.linalg.qr(gaussian(rng, rows, columns))[0]


def hermitian(rng, size):
    matrix = gaussian(rng, size, size)
    return matrix + matrix.conj().T


def embedded(matrix, wires, dims, controls=None):
    """The matrix on all wires, column by column."""
    result = np.zeros((*dims, *dims), complex)
    shape = [dims[wire] for wire in wires]
    for levels in np.ndindex(*dims):
        if any(levels[wire] != level for wire, level in (controls or {}).items()):
            result[levels + levels] = 1
            continue
        column = matrix[:, np.ravel_multi_index([levels[wire] for wire in wires], shape)]
        for new, entry in zip(np.ndindex(*shape), column, strict=True):
            after = dict(enumerate(levels)) | dict(zip(wires, new, strict=True))
            result[(*after.values(), *levels)] = entry
    return result.reshape(math.prod(dims), -1)


class Case:
    """A random circuit. Each of `steps` takes the values, and gives a list of channels as Kraus operators."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.dims = [2, 2, 2] if seed % 2 else [2, 3, 2]
        self.circuit, self.values, self.steps = qx.Circuit(dims=self.dims), {}, []
        self.prepare()
        kinds = [self.unitary, self.diagonal, self.undone, self.scanned, self.repeated, self.rotation]
        if seed % 3 == 0:
            kinds.append(self.kraus)
        for number in rng.permutation(len(kinds)):
            kinds[number]()
        self.measured, size, _ = self.place()
        self.observable = qx.Hermitian(self.declare("h", hermitian(rng, size)), *self.measured)

    def declare(self, name, value):
        self.values[name] = np.asarray(value)
        return self.circuit.parameter(name, np.shape(value), self.values[name].dtype)

    def place(self, most=2):
        *wires, other = self.rng.permutation(3)[: self.rng.integers(2, most + 2)].tolist()
        controls = {other: int(self.rng.integers(self.dims[other]))} if self.rng.random() < 0.5 else None
        return wires, math.prod(self.dims[wire] for wire in wires), controls

    def expect(self, matrices, wires, controls=None):
        self.steps.append(lambda v: [[embedded(m, wires, self.dims, controls)] for m in matrices(v)])

    def prepare(self):
        wires, size, _ = self.place()
        self.circuit.prepare(self.declare("s", isometry(self.rng, size, 1)[:, 0]), *wires)
        self.expect(lambda v: [np.outer(v["s"], np.eye(size)[0])], wires)
        for wire in set(range(3)) - set(wires):
            constant = isometry(self.rng, self.dims[wire], 1)
            self.circuit.prepare(constant[:, 0], wire)
            self.expect(lambda v, c=constant: [c @ np.eye(len(c))[:1]], [wire])

    def unitary(self):
        wires, size, controls = self.place()
        self.circuit.unitary(self.declare("u", isometry(self.rng, size, size)), *wires, controls=controls)
        self.expect(lambda v: [v["u"]], wires, controls)

    def diagonal(self):
        wires, size, controls = self.place()
        phases = self.declare("d", self.rng.normal(size=size))
        self.circuit.diagonal(np.exp(1j * phases), *wires, controls=controls)
        self.expect(lambda v: [np.diag(np.exp(1j * v["d"]))], wires, controls)

    def rotation(self):
        angle = self.declare("a", self.rng.normal())

        def matrix(a):
            return [[np.cos(a), -1j * np.sin(a)], [np.sin(a), 1j * np.cos(a)]]

        self.circuit.ry(angle, 0).unitary(matrix(angle), 2)
        self.expect(lambda v: [np.array(matrix(v["a"] / 2)) * [1, -1j]], [0])
        self.expect(lambda v: [np.array(matrix(v["a"]))], [2])

    def undone(self):
        wires, size, controls = self.place()
        inner = qx.Circuit(dims=[self.dims[wire] for wire in wires])
        with inner.scan(inner.parameter("m", (2, size, size), complex)) as matrix:
            inner.unitary(matrix, *range(len(wires)))
        inner.diagonal(inner.parameter("z", size, complex), *range(len(wires)))
        self.circuit.append(inner.inverse(), wires, rename={"m": "v"}, controls=controls)
        self.values["v"] = np.array([isometry(self.rng, size, size) for _ in range(2)])
        self.values["z"] = np.exp(1j * self.rng.normal(size=size))
        self.expect(lambda v: [np.diag(v["z"].conj()), *(m.conj().T for m in v["v"][::-1])], wires, controls)

    def scanned(self):
        wires, size, controls = self.place(most=1)
        constants = np.array([isometry(self.rng, size, size) for _ in range(3)])
        with self.circuit.scan(constants) as matrix:
            self.circuit.unitary(matrix, *wires, controls=controls)
        self.expect(lambda v: constants, wires, controls)

    def repeated(self):
        wires, size, _ = self.place(most=1)
        matrix = self.declare("r", isometry(self.rng, size, size))
        with self.circuit.repeat(self.declare("n", self.rng.integers(4))):
            self.circuit.unitary(matrix, *wires)
        self.expect(lambda v: [v["r"]] * int(v["n"]), wires)

    def kraus(self):
        wires, size, _ = self.place(most=1)
        operators = isometry(self.rng, 2 * size, size).reshape(2, size, size)
        self.circuit.kraus(self.declare("k", operators), *wires)
        self.steps.append(lambda v: [[embedded(each, wires, self.dims) for each in v["k"]]])

    def expected(self, values):
        density = np.zeros((math.prod(self.dims),) * 2)
        density[0, 0] = 1
        for step in self.steps:
            for operators in step(values):
                density = sum(each @ density @ each.conj().T for each in operators)
        return np.trace(embedded(values["h"], self.measured, self.dims) @ density).real

    def slope(self, name, direction, step=2e-4):
        """The derivative in a direction that need not keep the matrix unitary, by a five-point stencil."""
        at = [
            self.expected(self.values | {name: self.values[name] + k * step * direction})
            for k in (-2, -1, 1, 2)
        ]
        return np.dot(at, [1, -8, 8, -1]) / (12 * step)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 14))]
)
def test_random_circuits_match_numpy(seed):
    case = Case(seed)
    circuit = case.circuit
    if seed % 2:
        circuit = qx.loads(as_json(circuit))
    program = pickle.loads(pickle.dumps(qx.compile(circuit, qx.expval(case.observable))))
    value, gradient = program.value_and_grad(case.values)
    assert_close(value, case.expected(case.values))
    assert gradient.keys() == case.values.keys() - {"n"}
    tangent = {}
    for name, array in gradient.items():
        direction = gaussian(case.rng, *array.shape)
        if not np.iscomplexobj(case.values[name]):
            direction = direction.real
        assert np.vdot(array, direction).real == pytest.approx(case.slope(name, direction), abs=1e-8), name
        tangent[name] = direction
    assert_close(program.jvp(case.values, tangent)[1], program.flatten(gradient) @ program.flatten(tangent))


def test_a_new_matrix_or_a_batch_of_them_compiles_nothing():
    rng, circuit = np.random.default_rng(0), qx.Circuit(2)
    program = qx.compile(circuit.unitary(circuit.parameter("u", (4, 4), complex), 1, 0))
    program(np.eye(4))
    seconds = program.stats.compile_seconds
    matrices = np.array([isometry(rng, 4, 4) for _ in range(3)])
    assert_close(program(matrices), matrices[:, [0, 2, 1, 3], 0])
    assert program.stats.compile_seconds == seconds


def test_a_long_state_and_a_long_diagonal_are_cut_into_blocks():
    rng, circuit = np.random.default_rng(0), qx.Circuit(dims=[3, 2, 2, 2, 2, 2, 2])
    wires = [1, 0, 6, 2, 3, 4, 5]
    circuit.prepare(circuit.parameter("s", 192, complex), *wires)
    circuit.diagonal(circuit.parameter("d", 192, complex), *wires)
    state, phases, cotangent = (
        isometry(rng, 192, 1)[:, 0],
        np.exp(1j * rng.normal(size=192)),
        gaussian(rng, 192),
    )

    def reordered(vector):
        return vector.reshape([circuit.dims[wire] for wire in wires]).transpose(np.argsort(wires)).ravel()

    program, values = qx.compile(circuit), {"s": state, "d": phases}
    assert_close(program(values), reordered(phases * state))
    gradient = program.vjp(values, reordered(cotangent))
    assert_close(gradient["s"], phases.conj() * cotangent)
    assert_close(gradient["d"], state.conj() * cotangent)


def test_a_matrix_under_a_condition_and_a_channel_from_a_noise_model():
    circuit = qx.Circuit(2).h(0)
    u, p = circuit.parameter("u", (2, 2)), circuit.parameter("p")
    with circuit.when(circuit.measure(0), 1):
        circuit.unitary(u, 1)
    damping = [[[1, 0], [0, np.sqrt(1 - p)]], [[0, np.sqrt(p)], [0, 0]]]
    noisy = circuit.with_noise(qx.NoiseModel(after={"unitary": ("kraus", damping)}))
    value, gradient = qx.compile(noisy, qx.expval(qx.Z(1))).value_and_grad({"u": [[0, 1], [1, 0]], "p": 0.3})
    assert (value, gradient["p"]) == pytest.approx((0.3, 1.0), abs=1e-12)


def test_an_appended_snapshot_has_its_own_wires_and_parameters():
    inner = qx.Circuit(1)
    m = inner.parameter("m", (2, 2), complex)
    with inner.repeat(3):
        inner.unitary(m, 0).snapshot("e", qx.expval(qx.Hermitian(m + m.conj().T + np.diag([1, 0]), 0)))
    inner.snapshot("f", qx.fidelity(m[:, 0]))
    circuit = qx.Circuit(2).x(0).append(inner, [1], rename={"m": "u"}).h(1)
    u = isometry(np.random.default_rng(0), 2, 2)
    states = [np.linalg.matrix_power(u, power)[:, 0] for power in (1, 2, 3)]
    energies, fidelity = qx.compile(circuit, (qx.snapshot("e"), qx.snapshot("f")))({"u": u})
    assert_close(energies, [np.vdot(each, (u + u.conj().T + np.diag([1, 0])) @ each).real for each in states])
    assert_close(fidelity, abs(np.vdot(states[0], states[2])) ** 2)


def test_a_trained_state_reaches_the_ground_state():
    circuit, matrix = qx.Circuit(2), hermitian(np.random.default_rng(0), 4)
    z = circuit.parameter("z", 4, complex)
    program = qx.compile(circuit.prepare(z / np.linalg.norm(z), 0, 1), qx.expval(qx.Hermitian(matrix, 0, 1)))
    result = qx.train(program, np.ones(4), optimizer="lbfgs")
    assert program(result.params) == pytest.approx(np.linalg.eigvalsh(matrix)[0], abs=1e-6)


@pytest.fixture(scope="module")
def checked():
    circuit = qx.Circuit(3)
    shapes = {"s": 2, "u": (3, 2, 2), "d": 2, "k": (2, 2, 2), "h": (2, 2), "g": (2, 2)}
    s, u, d, k, h, g = (circuit.parameter(name, shape, complex) for name, shape in shapes.items())
    circuit.prepare(s, 2).diagonal(d, 0).kraus(k, 1).snapshot("early", qx.expval(qx.Hermitian(g, 1)))
    with circuit.scan(u) as matrix:
        circuit.unitary(matrix, 1, controls=[0])
    identity = np.eye(2)
    values = {"s": [1, 0], "u": [identity] * 3, "d": [1, 1j], "k": [identity, 0 * identity]}
    program = qx.compile(circuit, qx.expval(2 * qx.Hermitian(h, 0) @ qx.Z(1) + 1))
    return program, {
        name: np.array(value) for name, value in (values | {"h": identity, "g": identity}).items()
    }


@pytest.mark.parametrize(
    ("name", "entry", "message"),
    [
        ("s", (0,), r"prepare on wires \[2\] in row 1: the state must have norm 1, got 1.001"),
        ("u", (2, 0, 1), r"unitary on wires \[1\] in row 1 in iteration 2: the matrix is not unitary"),
        ("d", (0,), r"diagonal on wires \[0\] in row 1: the matrix is not unitary: entry 0"),
        ("k", (0, 1, 1), r"kraus on wires \[1\] in row 1: the operators do not preserve the trace"),
        ("h", (0, 1), r"Hermitian on wires \[0\] in row 1: the matrix is not Hermitian: entry \[0, 1\]"),
        ("g", (0, 1), r"Hermitian on wires \[1\] in row 1: the matrix is not Hermitian"),
    ],
)
def test_each_array_is_checked_when_it_gets_its_value(checked, name, entry, message):
    program, values = checked
    batch = np.array([values[name]] * 3, complex)
    batch[(1, *entry)] += 1e-3
    for call in (program, program.value_and_grad):
        with pytest.raises(qx.QCompileError, match=message):
            call(values | {name: batch})


def test_single_precision_passes_the_checks(checked):
    program, values = checked
    rng = np.random.default_rng(0)
    u = isometry(rng, 2, 2).astype(np.complex64)
    program._prepare(values | {"s": u[0], "u": [u, u @ u, u.T], "h": u * np.float32([1, 3]) @ u.conj().T})


def test_a_prepared_state_takes_no_other_start(checked):
    program, values = checked
    for start in ({"initial_state": np.eye(8)[0]}, {"initial_density": np.eye(8) / 8}):
        with pytest.raises(qx.QCompileError, match="prepare"):
            program(values, **start)
