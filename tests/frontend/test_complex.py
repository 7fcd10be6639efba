"""Complex symbolic arrays against the same NumPy code on numbers, and complex parameters in a program."""

import pickle

import numpy as np
import pytest

import qcompile as qx
from qcompile.frontend.symbolic.arrays import as_symbolic, complex_entries
from qcompile.ir.expression import evaluate

RNG = np.random.default_rng(0)


def gaussian(*shape):
    return RNG.normal(size=shape) + 1j * RNG.normal(size=shape)


VALUES = {"m": gaussian(3, 3), "z": gaussian(), "x": RNG.normal(size=3)}
PAIRS = {"x": VALUES["x"]} | {name: np.stack([VALUES[name].real, VALUES[name].imag], -1) for name in "mz"}
MATRIX = gaussian(3, 3)


def declared():
    circuit = qx.Circuit(1)
    return circuit, *(circuit.parameter(name, value.shape, value.dtype) for name, value in VALUES.items())


CASES = [
    lambda m, z, x: z,
    lambda m, z, x: m.T[::-1, 1:].reshape(-1),
    lambda m, z, x: (m + x) * z - 2j * m / x + 1 / m - MATRIX / z + -z,
    lambda m, z, x: x * 1j + np.complex64(0.5j) * x[0] + [1, 1j, 2] * x,
    lambda m, z, x: m @ m.conj().T + MATRIX @ m + x @ m + m @ x + MATRIX @ x,
    lambda m, z, x: np.exp(m) + np.exp(1j * x),
    lambda m, z, x: abs(m) + np.abs(z) ** 2 + m.real * np.imag(z),
    lambda m, z, x: m**3 + z**-2 + m**0 + np.square(m),
    lambda m, z, x: m.sum(0) + np.mean(m) + np.trace(m) + sum(m),
    lambda m, z, x: np.outer(m[0], np.conj(m[1])) + np.vdot(m, MATRIX) + np.dot(x, m),
    lambda m, z, x: m / np.linalg.norm(m, axis=0, keepdims=True),
    lambda m, z, x: np.stack([m[0], x, MATRIX[0]]) + np.diag(np.concatenate([x[:2], [z]])),
    lambda m, z, x: np.kron(m, MATRIX[:2]),
    lambda m, z, x: [[z, 1j], [x[0], 2]],
    lambda m, z, x: np.array([[z, 0], [x[1], z.conjugate()]]) @ m[:2],
    lambda m, z, x: np.array([m[0], x]).conj().T,
]


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_matches_numpy(case):
    result, expected = as_symbolic(case(*declared()[1:])), np.array(case(*VALUES.values()))
    assert (result.shape, np.iscomplexobj(result)) == (expected.shape, np.iscomplexobj(expected))
    values = [complex(*(evaluate(part, PAIRS, {}) for part in pair)) for pair in complex_entries(result)]
    np.testing.assert_allclose(values, expected.ravel(), rtol=1e-12, atol=1e-13)


def test_text_names_the_parts():
    circuit, m, z, x = declared()
    assert repr(m[1]) == "<symbolic complex array of shape (3,) from 'm'>"
    assert repr(z) == "<symbolic z.real + 1j*z.imag>"
    assert repr(1j * (x[0] + 1)) == "<symbolic 0 + 1j*(x[0]+1)>"
    with circuit.scan(m) as row:
        assert repr(row[2].imag) == "<symbolic m[i0,2].imag>"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda c, m, z, x: c.rx(z, 0), r"rx: an angle must be real, got the complex .*\.real"),
        (lambda c, m, z, x: c.rx(1j * x[0], 0), "must be real"),
        (lambda c, m, z, x: c.bit_flip(z * z.conj(), 0), "strength must be real"),
        (lambda c, m, z, x: c.evolve(z * qx.X(0), 1.0), "not Hermitian"),
        (lambda c, m, z, x: c.parameter("p", dtype=str), "dtype must be float, complex or int"),
        (lambda c, m, z, x: qx.Circuit(1).rx(z.real, 0), r"parameter\('z', \(\), dtype=complex\)"),
        (lambda c, m, z, x: c.rx(qx.Circuit(1).parameter("z", 2)[0], 0), "another circuit"),
    ],
)
def test_misuse_is_refused(action, message):
    with pytest.raises(qx.QCompileError, match=message):
        action(*declared())


def programs():
    """One function of a complex vector and a real number, and the same function of their real parts."""
    result = []
    for is_complex in (True, False):
        circuit = qx.Circuit(2)
        if is_complex:
            z = circuit.parameter("z", 3, complex)
        else:
            pairs = circuit.parameter("z", (3, 2))
            z = pairs[:, 0] + 1j * pairs[:, 1]
        x = circuit.parameter("x")
        with circuit.scan(z, z[::-1] * MATRIX[0]) as (a, b):
            circuit.ry(a.real, 0).rx(b.imag * x, 1).rzz(abs(a) ** 2, 0, 1)
        raising = qx.X(0) + 1j * qx.Y(0)
        lowering = qx.X(0) - 1j * qx.Y(0)
        result.append(qx.compile(circuit, qx.expval(z[0] * raising + z[0].conj() * lowering + qx.Z(1))))
    return result


def as_pairs(array):
    return np.stack([array.real, array.imag], -1)


def test_a_complex_parameter_is_its_two_parts():
    program, by_parts = programs()
    assert program.parameters == {"z": (3,), "x": ()}
    for z in (gaussian(3), gaussian(4, 3), np.zeros(3), gaussian(3).astype(np.complex64)):
        values, parts = {"z": z, "x": 0.7}, {"z": as_pairs(z), "x": 0.7}
        (value, gradient), (expected, slopes) = program.value_and_grad(values), by_parts.value_and_grad(parts)
        np.testing.assert_allclose(value, expected, atol=1e-13)
        np.testing.assert_allclose(as_pairs(gradient["z"]), slopes["z"], atol=1e-13)
        np.testing.assert_allclose(as_pairs(program.jacobian(values)["z"]), slopes["z"], atol=1e-13)
        bound = pickle.loads(pickle.dumps(program.bind({"z": z})))
        np.testing.assert_allclose(bound(0.7), expected, atol=1e-13)
    vector = program.flatten(values)
    np.testing.assert_array_equal(vector, by_parts.flatten(parts))
    np.testing.assert_array_equal(program.unflatten(vector)["z"], z)
    np.testing.assert_allclose(program.metric_tensor(values), by_parts.metric_tensor(parts), atol=1e-13)
    with pytest.raises(qx.QCompileError, match="'x' must be an array of real numbers"):
        program({"z": z, "x": 1j})


@pytest.mark.parametrize("optimizer", ["adam", "qng"])
def test_training_moves_both_parts(optimizer):
    program, by_parts = programs()
    z = np.array([0.3, 0.2, -0.4])  # a real start
    result = qx.train(program, {"z": z, "x": 0.7}, optimizer=optimizer, steps=5)
    expected = qx.train(by_parts, {"z": as_pairs(z), "x": 0.7}, optimizer=optimizer, steps=5)
    assert result.params["z"].imag.all()
    np.testing.assert_allclose(as_pairs(result.params["z"]), expected.params["z"], atol=1e-10)
    bare = qx.train(program.bind({"x": 0.7}), z, optimizer=optimizer, steps=2)
    assert bare.params.shape == (3,) and bare.params.imag.all()


def test_a_complex_output_has_no_jacobian_by_a_complex_parameter():
    circuit, _, z, _ = declared()
    with pytest.raises(qx.QCompileError, match="no Jacobian by the complex parameter"):
        qx.compile(circuit.rx(z.real, 0)).jacobian(VALUES)
