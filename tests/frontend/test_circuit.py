"""The circuit builder: matrices, composition, measurement and refusals."""

import copy
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from scipy.linalg import block_diag, expm, polar
from scipy.stats import unitary_group

from qcompile._support.errors import QCompileError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.lowering import bit_numbers, gate_count, lower_circuit
from qcompile.frontend.observables.operators import I, X, Y, Z
from qcompile.ir.interpreter import interpret
from qcompile.ir.operations import Constant, Diagonal

PAULI_X, PAULI_Y, PAULI_Z = np.eye(2)[::-1], np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])


def matrix_of(circuit, **values):
    module = lower_circuit(circuit).module
    return np.array([interpret(module, values, column) for column in np.eye(math.prod(circuit.dims))]).T


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


def test_attributes():
    circuit = Circuit(dims=np.array([2, 3]))
    circuit.parameter("z θ[0]", [2, np.int64(3)])
    circuit.parameter("a")
    circuit.h(0).id(0).measure(1)
    circuit.parameters.clear()
    assert (circuit.dims, circuit.num_wires, len(circuit), gate_count(circuit)) == ((2, 3), 2, 3, 2)
    module = lower_circuit(circuit).module
    assert module.parameters == tuple(circuit.parameters.items()) == (("z θ[0]", (2, 3)), ("a", ()))
    assert {type(x) for x in (*module.dims, *module.parameters[0][1])} == {int}
    with pytest.raises(AttributeError):
        circuit.dims = (2, 2)


def test_any_real_number_is_an_angle():
    for angle in (2, np.int8(2), np.float32(2), np.longdouble(2), np.array(2.0), Fraction(2)):
        assert lower_circuit(Circuit(1).rx(angle, 0)).module == lower_circuit(Circuit(1).rx(2.0, 0)).module


def test_matrices_on_mixed_dimensions():
    unitary, phases = unitary_group.rvs(6, random_state=0), np.exp(1j * np.arange(6))
    for method, given, matrix in (("unitary", unitary, unitary), ("diagonal", phases, np.diag(phases))):
        circuit = getattr(Circuit(dims=[3, 2, 3]), method)(given, 2, 1, controls={0: 2})
        exchanged = matrix.reshape(3, 2, 3, 2).transpose(1, 0, 3, 2).reshape(6, 6)
        expected = block_diag(np.eye(12), exchanged)
        assert_close(matrix_of(circuit), expected)
        assert_close(matrix_of(circuit.inverse()), expected.conj().T)


def test_swap_of_qutrits_and_a_qutrit_control():
    expected = np.eye(18).reshape(3, 2, 3, 18).transpose(2, 1, 0, 3).reshape(18, 18)
    assert_close(matrix_of(Circuit(dims=[3, 2, 3]).swap(0, 2)), expected)
    circuit = Circuit(dims=[3, 2]).y(1, controls={0: 1})
    assert_close(matrix_of(circuit), block_diag(np.eye(2), PAULI_Y, np.eye(2)))


def test_diagonal_matrix_lowers_to_a_diagonal():
    assert lower_circuit(Circuit(1).unitary([[1, 0], [0, 1j]], 0)).module.body == (
        Diagonal((0,), Constant([1, 1j])),
    )


def test_matrices_are_copied_and_exact_ones_kept():
    matrix = unitary_group.rvs(4, random_state=1)
    original, circuit = matrix.copy(), Circuit(2).unitary(matrix, 0, 1)
    matrix[:] = 0
    assert np.array_equal(lower_circuit(circuit).module.body[0].matrix.array, original)


def test_single_precision_matrices_become_the_nearest_unitary():
    matrix = unitary_group.rvs(8, random_state=2).astype(np.complex64)
    assert_close(matrix_of(Circuit(3).unitary(matrix, 0, 1, 2)), polar(matrix.astype(complex))[0])
    phases = np.exp([0.3j, 0.7j]).astype(np.complex64)
    expected = np.diag(np.exp(1j * np.angle(phases.astype(complex))))
    assert_close(matrix_of(Circuit(1).diagonal(phases, 0)), expected)


def test_pauli_rotation():
    circuit = Circuit(4)
    t, w = circuit.parameter("t"), circuit.parameter("w")
    circuit.pauli_rotation(t, -0.5 * w * Z(3) @ X(1) @ Y(2) @ I(0), controls={0: 0})
    expected = block_diag(expm(0.25j * 0.7 * 1.3 * np.kron(PAULI_X, np.kron(PAULI_Y, PAULI_Z))), np.eye(8))
    assert len(lower_circuit(circuit).module.body) == 1
    assert_close(matrix_of(circuit, t=0.7, w=1.3), expected)
    assert_close(matrix_of(circuit.inverse(), t=0.7, w=1.3), expected.conj().T)
    assert_close(matrix_of(Circuit(1).pauli_rotation(0.6, 2 * I(0))), np.exp(-0.6j) * np.eye(2))
    assert_close(matrix_of(Circuit(1).pauli_rotation(0.6, 0 * X(0))), np.eye(2))


def layer(circuit, theta, a, b, c):
    circuit.h(a).cry(np.sin(theta[0]) * theta[1], a, b).t(c, controls={a: 0, b: 1})
    return circuit.pauli_rotation(theta[1], X(a) @ Y(c)).unitary(unitary_group.rvs(4, random_state=3), c, b)


def block():
    circuit = Circuit(3)
    return layer(circuit, circuit.parameter("theta", 2), 0, 1, 2)


def test_append_places_wires_and_renames_or_shares_parameters():
    joined = Circuit(4).append(block()).append(block(), [3, 0, 2], rename={"theta": "phi"})
    assert joined.append(block(), range(3, 0, -1), share=True) is joined
    direct = Circuit(4)
    theta, phi = direct.parameter("theta", 2), direct.parameter("phi", 2)
    layer(layer(layer(direct, theta, 0, 1, 2), phi, 3, 0, 2), theta, 3, 2, 1)
    assert lower_circuit(joined).module == lower_circuit(direct).module


def test_append_exchanges_names_and_accepts_itself():
    circuit = Circuit(1)
    circuit.rx(circuit.parameter("a") + 2 * circuit.parameter("b"), 0)
    circuit.append(circuit, rename={"a": "b", "b": "a"}, share=True)
    assert_close(matrix_of(circuit, a=0.1, b=0.5), expm(-0.9j * PAULI_X))


def test_a_controlled_append_controls_loops_and_the_global_phase():
    part = block().gphase(0.3).swap(0, 2)
    with part.scan(part.parameter("times", 2)) as time:
        part.evolve(X(0) @ Z(1) + 0.5 * Y(2) + 0.7, time, steps=2).u(time, 0.1, 0.2, 1)
    values = {"theta": [0.4, 1.1], "times": [0.2, -0.9]}
    unitary = matrix_of(part, **values)
    on_one = Circuit(4).append(part, [1, 2, 3], controls=[0])
    assert_close(matrix_of(on_one, **values), block_diag(np.eye(8), unitary))
    twice = Circuit(dims=[3, 2, 2, 2, 2]).append(on_one, [1, 2, 3, 4], controls={0: 1})
    assert_close(matrix_of(twice, **values), block_diag(np.eye(24), unitary, np.eye(16)))
    assert_close(matrix_of(twice.inverse(), **values), matrix_of(twice, **values).conj().T)


def test_a_controlled_append_of_qudit_gates():
    part = Circuit(dims=[3, 3]).fourier(0).csum(0, 1).clock(1).shift(0).rz(0.3, 1, levels=(0, 2)).swap(0, 1)
    whole = Circuit(dims=[2, 3, 3]).append(part, [1, 2], controls={0: 0})
    assert_close(matrix_of(whole), block_diag(matrix_of(part), np.eye(9)))


def test_without_controls_any_circuit_can_be_appended():
    assert len(Circuit(1).append(measured(), controls=[])) == 1


def measured():
    circuit = Circuit(1)
    circuit.parameter("fresh")
    circuit.measure(0)
    return circuit


def test_inverse_reverses_the_order():
    circuit = block()
    expected = matrix_of(circuit, theta=[0.4, 1.1]).conj().T
    assert_close(matrix_of(circuit.inverse(), theta=[0.4, 1.1]), expected)


@pytest.mark.parametrize(
    "clone", [Circuit.copy, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_are_equal_and_independent(clone):
    circuit = block()
    extra = circuit.parameter("extra")
    circuit.measure(2)
    before, other = lower_circuit(circuit).module, clone(circuit)
    assert lower_circuit(other).module == before
    own = other.parameter("own")
    other.rx(extra * own, 0).measure(0)
    assert (lower_circuit(circuit).module, measured_wires(circuit), measured_wires(other)) == (
        before,
        (2,),
        (2, 0),
    )
    with pytest.raises(ValueError, match="another circuit"):
        circuit.rx(own, 0)


def test_pickle_stores_a_shared_expression_once():
    circuit = Circuit(1)
    weights = circuit.parameter("w", 300)
    for angle in weights / weights.sum():
        circuit.rx(angle, 0)
    data = pickle.dumps(circuit)
    assert len(data) < 300 * 200
    assert lower_circuit(pickle.loads(data)).module == lower_circuit(circuit).module


def measured_wires(circuit):
    return lower_circuit(circuit).bit_wires


def bit_wires(circuit, bits):
    return tuple(measured_wires(circuit)[number] for number in bit_numbers(circuit, bits))


def test_bits_are_numbered_by_creation():
    circuit, other = Circuit(4), Circuit(2)
    first, second = circuit.measure(3), circuit.measure(0)
    foreign = other.measure(1)
    circuit.append(other, [1, 2]).h(1)
    assert measured_wires(circuit) == (3, 0, 2)
    assert bit_wires(circuit, [second, np.int64(2), first]) == (0, 2, 3)
    assert bit_wires(circuit.copy(), [first]) == (3,)
    assert bit_wires(*pickle.loads(pickle.dumps((circuit, [second])))) == (0,)
    for bits, message in (
        ([foreign], "another circuit"),
        ([3], "3 measured bits"),
        ([-1], "out of range"),
        ([first, 0], "distinct"),
        ([True], "must be an integer"),
        (first, "must be a list"),
    ):
        with pytest.raises(QCompileError, match=message):
            bit_wires(circuit, bits)
    with pytest.raises(TypeError, match="has no value"):
        bool(first)


def rotated(name, shape):
    circuit = Circuit(2)
    circuit.parameter("fresh")
    return circuit.h(0).rx(circuit.parameter(name, shape)[0], 1)


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda c, t: Circuit(), TypeError, "either"),
        (lambda c, t: Circuit(2, dims=[2, 2]), TypeError, "either"),
        (lambda c, t: Circuit([2, 3]), TypeError, "dims="),
        (lambda c, t: Circuit(0), ValueError, "got 0"),
        (lambda c, t: Circuit(10**9), ValueError, "1 to 65536, got 1000000000"),
        (lambda c, t: Circuit(dims=range(2, 10**12)), ValueError, "more than 65536"),
        (lambda c, t: Circuit(dims=[2, 1]), ValueError, "dimension must be 2 to"),
        (lambda c, t: Circuit(dims=3), TypeError, "must be a list"),
        (lambda c, t: c.parameter("t"), ValueError, "already declared"),
        (lambda c, t: c.parameter(""), ValueError, "empty"),
        (lambda c, t: c.parameter(3), TypeError, "must be a string"),
        (lambda c, t: c.parameter("x", (2, -1)), ValueError, "negative"),
        (lambda c, t: c.parameter("x", 2.0), TypeError, "must be an integer"),
        (lambda c, t: c.parameter("x", (0, 10**30)), MemoryError, "limit"),
        (lambda c, t: c.h(4), ValueError, "h: wire 4 is out of range; wires are 0 to 3"),
        (lambda c, t: c.h(-1), ValueError, "wire -1 is out of range"),
        (lambda c, t: c.h(10**5000), ValueError, "out of range"),
        (lambda c, t: c.h(True), TypeError, "must be an integer, got True"),
        (lambda c, t: c.h(np.True_), TypeError, "must be an integer"),
        (lambda c, t: c.h([0, 1]), TypeError, "must be an integer"),
        (lambda c, t: c.rx(0, 0.5), TypeError, "angles come first"),
        (lambda c, t: c.rx(0, t[0]), TypeError, "angles come first"),
        (lambda c, t: c.cx(1, 1), ValueError, r"cx: wires must be distinct, got \(1, 1\)"),
        (lambda c, t: c.h(2), ValueError, "h: needs qubits, but wire 2 has dimension 3"),
        (lambda c, t: c.swap(0, 2), ValueError, "unequal dimensions 2 and 3"),
        (lambda c, t: c.rx(1j, 0), TypeError, "rx: an angle must be one real number.*1j"),
        (lambda c, t: c.rx(np.complex128(1), 0), TypeError, "real number"),
        (lambda c, t: c.rx("0.5", 0), TypeError, "real number"),
        (lambda c, t: c.rx(np.ones(1), 0), TypeError, "one real number"),
        (lambda c, t: c.rx(t, 0), TypeError, "must be a scalar"),
        (lambda c, t: c.u(t[0], 0, math.nan, 0), ValueError, "finite, got nan"),
        (lambda c, t: c.p(1e308, 0), ValueError, "finite"),
        (lambda c, t: c.rx(t[0] + Circuit(1).parameter("x"), 0), ValueError, "'x' belongs to another"),
        (lambda c, t: c.rx(t[0] * Circuit(1).parameter("t", 3)[0], 0), ValueError, r"shape \(3,\)"),
        (lambda c, t: c.x(0, controls=[0]), ValueError, "both a control"),
        (lambda c, t: c.cx(0, 1, controls={0: 0}), ValueError, "both a control"),
        (lambda c, t: c.x(0, controls=[1, 1]), ValueError, "distinct"),
        (lambda c, t: c.x(0, controls=[9]), ValueError, "out of range"),
        (lambda c, t: c.x(0, controls=1), TypeError, "must be a list"),
        (lambda c, t: c.x(0, controls=[2]), ValueError, r"controls=\{2: level\}"),
        (lambda c, t: c.x(0, controls={2: 3}), ValueError, "levels 0 to 2, got level 3"),
        (lambda c, t: c.x(0, controls={1: 0.0}), TypeError, "a level must be an integer"),
        (lambda c, t: c.unitary([[1, 0], [0, 1.001]], 0), ValueError, "not unitary"),
        (lambda c, t: c.unitary(np.full((2, 2), 1e200), 0), ValueError, "not unitary"),
        (lambda c, t: c.unitary(np.eye(2), 2), ValueError, r"\(3, 3\), got \(2, 2\)"),
        (lambda c, t: c.unitary([[1, 0], [0, math.nan]], 0), ValueError, "finite"),
        (lambda c, t: c.unitary([[1, 0], [0]], 0), TypeError, "array of constant numbers"),
        (lambda c, t: c.unitary(np.eye(2)), ValueError, "list the wires"),
        (lambda c, t: c.diagonal([1, 0.5], 0), ValueError, "not unitary: entry 1"),
        (lambda c, t: c.diagonal(np.eye(2), 0), ValueError, r"\(2,\), got \(2, 2\)"),
        (lambda c, t: c.pauli_rotation(1, "XX"), TypeError, "must be an observable"),
        (lambda c, t: c.pauli_rotation(1, X(0) + Z(1)), ValueError, "one term, got 2"),
        (lambda c, t: c.pauli_rotation(1, 1j * X(0)), ValueError, "not Hermitian"),
        (lambda c, t: c.pauli_rotation(1, X(2)), ValueError, "needs qubits"),
        (lambda c, t: c.pauli_rotation(1, X(7)), ValueError, "out of range"),
        (lambda c, t: c.pauli_rotation(1e200, 1e200 * X(0)), ValueError, "finite"),
        (lambda c, t: c.inverse(), ValueError, "wire 3 is measured"),
        (lambda c, t: c.append("h"), TypeError, "expected a Circuit"),
        (lambda c, t: c.append(Circuit(5)), ValueError, "has 5 wires"),
        (lambda c, t: c.append(Circuit(2), [0]), ValueError, "has 2 wires"),
        (lambda c, t: c.append(Circuit(3)), ValueError, "dimension 3"),
        (lambda c, t: c.append(Circuit(2), controls=[1]), ValueError, r"wire 1 is both a control.*\[0, 1\]"),
        (lambda c, t: c.append(Circuit(1), controls=[2]), ValueError, r"controls=\{2: level\}"),
        (lambda c, t: c.append(Circuit(1), controls=[4]), ValueError, "out of range"),
        (lambda c, t: c.append(measured(), controls=[1]), ValueError, "measured, which cannot be controlled"),
        (lambda c, t: c.append(Circuit(1).reset(0), controls=[1]), ValueError, "wire 0 is reset"),
        (lambda c, t: c.append(Circuit(1).bit_flip(0.1, 0), controls=[1]), ValueError, "wire 0 has noise"),
        (lambda c, t: c.append(rotated("t", 2)), ValueError, "share=True"),
        (lambda c, t: c.append(rotated("t", 3), share=True), ValueError, r"shapes \(2,\) and \(3,\)"),
        (lambda c, t: c.append(rotated("x", 1), rename={"x": "fresh"}), ValueError, "declared twice"),
        (lambda c, t: c.append(rotated("x", 1), rename={"y": "z"}), ValueError, "cannot rename 'y'"),
        (lambda c, t: c.append(rotated("x", 1), rename={"x": ""}), ValueError, "empty"),
    ],
)
def test_refusal_is_clear_and_changes_nothing(action, kind, message):
    circuit = Circuit(dims=[2, 2, 3, 2])
    theta = circuit.parameter("t", 2)
    circuit.rx(theta[0], 0).measure(3)
    before = lower_circuit(circuit).module, len(circuit), measured_wires(circuit)
    with pytest.raises(kind, match=message) as caught:
        action(circuit, theta)
    assert isinstance(caught.value, QCompileError)
    assert (lower_circuit(circuit).module, len(circuit), measured_wires(circuit)) == before
