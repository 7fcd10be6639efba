"""Inputs at the edges of the passes and of floating point, with the right values by formula."""

import pickle

import numpy as np
import pytest

import qcompile as qx
from tests.helpers.oracle import assert_close

DTYPES = ["complex64", "complex128"]


def turned(angle_of=lambda x: x):
    circuit = qx.Circuit(1)
    return circuit.ry(angle_of(circuit.parameter("x")), 0)


def in_a_loop():
    circuit = qx.Circuit(1)
    with circuit.repeat(100):
        circuit.z(0).z(0).z(0).z(0)
    return circuit


@pytest.mark.parametrize(
    "circuit",
    [
        qx.Circuit(1).z(0).z(0).z(0).z(0),
        qx.Circuit(1).h(0).z(0).h(0).x(0),
        qx.Circuit(2).cz(0, 1).z(0).cz(0, 1).z(0),
        in_a_loop(),
    ],
)
def test_a_circuit_that_cancels_is_the_identity(circuit):
    program, size = qx.compile(circuit), 2**circuit.num_wires
    start = np.exp(1j * np.arange(size)) / np.sqrt(size)
    assert_close(program(), np.eye(size)[0])
    assert_close(program(initial_state=start), start)
    assert_close(program.vjp({}, start, initial_state=start, wrt="initial_state")["initial_state"], start)


# Large constants in single precision


@pytest.mark.parametrize("options", [{}, {"method": "density"}])
def test_a_large_constant_costs_no_digits(options):
    program = qx.compile(turned(), qx.expval(qx.Z(0) + 1e7), dtype="complex64", **options)
    x = np.array([0.7, 2.0])
    for values, gradient in [
        program.value_and_grad(x),
        (program(x), program.parameter_shift(x)),
        (program.linearize(x)[0], program.linearize(x)[1](np.ones(2))),
        (pickle.loads(pickle.dumps(program))(x), program.jacobian(x)),
    ]:
        assert_close([values - 1e7, gradient], [np.cos(x), -np.sin(x)], "complex64")


def test_a_large_trained_constant_costs_no_digits():
    circuit = turned()
    offset = circuit.parameter("offset")
    program = qx.compile(circuit, qx.expval([qx.Z(0) + 3 * offset, qx.X(0) - 1e8]), dtype="complex64")
    result, pullback = program.linearize({"x": 0.7, "offset": [1e7, 2e7]})
    gradient = pullback(np.ones((2, 2)))
    assert_close(result - [[3e7, -1e8], [6e7, -1e8]], [[np.cos(0.7), np.sin(0.7)]] * 2, "complex64")
    assert_close(gradient["x"], 2 * (np.cos(0.7) - np.sin(0.7)), "complex64")
    assert_close(gradient["offset"], [3, 3])


def test_a_large_constant_in_a_qudit_matrix_or_a_hamiltonian():
    circuit = qx.Circuit(dims=[3])
    circuit.ry(circuit.parameter("x"), 0, levels=(0, 2))
    spin = qx.Hermitian(np.diag([1, 0, -1]) + 5e6 * np.eye(3), 0) + qx.Hermitian(5e6 * np.eye(3), 0)
    value, slope = qx.compile(circuit, qx.expval(spin), dtype="complex64").value_and_grad(0.7)
    spread = qx.compile(circuit, qx.variance(spin), dtype="complex64")(0.7)
    assert_close([value - 1e7, slope, spread], [np.cos(0.7), -np.sin(0.7), np.sin(0.7) ** 2], "complex64")

    circuit = qx.Circuit(1)
    circuit.evolve(qx.Y(0) / 2 + 1e7, circuit.parameter("t"))
    both = qx.compile(circuit, qx.expval(qx.Z(0)), dtype="complex64").value_and_grad(0.7)
    assert_close(both, (np.cos(0.7), -np.sin(0.7)), "complex64")


def test_a_large_constant_beside_trajectories():
    output = qx.expval(qx.Z(0) + 1e7, error=True)
    mean, error = qx.compile(turned().bit_flip(0.2, 0), output, dtype="complex64", trajectories=4000)(
        0.7, seed=0
    )
    assert error == pytest.approx(0.8 * np.cos(0.7) / np.sqrt(4000), rel=0.1)
    assert abs(mean - 1e7 - 0.6 * np.cos(0.7)) < 4 * error


# Starts


def test_a_deep_program_takes_its_own_result_as_a_start_and_as_a_target():
    circuit = qx.Circuit(3)
    with circuit.repeat(20_000):
        circuit.h(0).rx(0.3, 0).h(1).rx(0.3, 1).h(2).rx(0.3, 2).cx(0, 1).cx(1, 2)
    state, density = qx.compile(circuit, (qx.state(), qx.density_matrix()), dtype="complex64")()
    assert abs(np.linalg.norm(state) - 1) > 1e-5
    for dtype in DTYPES:
        program = qx.compile(qx.Circuit(3), qx.fidelity(state), dtype=dtype)
        assert_close([program(initial_state=state), program(initial_density=density)], [1, 1], "complex64")


@pytest.mark.parametrize("entry", [0.70711, 0.707107, 0.70710678])
def test_the_rounding_of_a_start_or_a_target_scales_nothing(entry):
    start = np.array([entry, entry])
    outputs = qx.expval(1000 * qx.Z(0) - 2000), qx.probabilities(), qx.fidelity([entry, entry])
    program = qx.compile(qx.Circuit(1).h(0), outputs)
    for keywords in ({"initial_state": start}, {"initial_density": np.outer(start, start)}):
        assert_close(np.hstack(program(**keywords)), [-1000, 1, 0, 0.5])
    assert start.tolist() == [entry, entry]


@pytest.mark.parametrize("density", [[[0.5, 0.002], [0, 0.5]], [[1.004, 0], [0, -0.004]]])
def test_single_precision_excuses_only_the_trace_of_a_density_matrix(density):
    with pytest.raises(qx.QCompileError, match=r"Hermitian|negative"):
        qx.compile(qx.Circuit(1), qx.purity(), dtype="complex64")(initial_density=np.complex64(density))


def test_a_negative_eigenvalue_is_found_in_a_large_start():
    density = np.eye(512) / 512
    density[0, 1] = density[1, 0] = 0.1
    with pytest.raises(qx.QCompileError, match=r"negative eigenvalue, but has one of -0\.098"):
        qx.compile(qx.Circuit(9), qx.purity())(initial_density=density)


def test_a_reset_of_an_untouched_wire_matters_only_for_a_given_start():
    circuit, bell = qx.Circuit(2).reset(0).x(0), np.array([1, 0, 0, 1]) / np.sqrt(2)
    assert_close(qx.compile(circuit, disable=["defer_measurements"])(), [0, 0, 1, 0])
    program = qx.compile(circuit, (qx.probabilities(), qx.purity()))
    assert_close(np.hstack(program()), [0, 0, 1, 0, 1])
    assert_close(np.hstack(program(initial_state=bell)), [0, 0, 0.5, 0.5, 0.5])
    assert_close(np.hstack(program(initial_density=np.outer(bell, bell))), [0, 0, 0.5, 0.5, 0.5])
    for call in (qx.compile(circuit), program.metric_tensor):
        with pytest.raises(qx.QCompileError, match="a reset of a given start the state is mixed"):
            call(initial_state=bell)


def test_a_huge_view_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"parameter 'x' needs 7\.105 PiB"):
        qx.compile(turned(), qx.expval(qx.Z(0)))(np.broadcast_to(1, 10**15))


# Overflow in an expression


@pytest.mark.parametrize(
    ("function", "low", "high"),
    [
        (lambda x: 1 / (1 + np.exp(-x)), 0, 1),
        (lambda x: np.exp(x) / (2 + np.exp(x)), 0, 1),
        (lambda x: (1 + 3 * np.exp(-x)) ** -2, 0, 1),
        (lambda x: 2 / (1 + 4.0**-x) - 1, -1, 1),
        (lambda x: np.exp(-np.exp(-x)), 0, 1),
        (lambda x: np.arctan(np.exp(x)), 0, np.pi / 2),
        (lambda x: np.pi * np.exp(x) / (1 + np.exp(x)), 0, np.pi),
        (lambda x: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1), -1, 1),
        (lambda x: 1 / (1 + np.exp(-10 * (x / 800) ** 3 * 70.9)), 0, 1),
        (np.tanh, -1, 1),
    ],
)
def test_a_function_that_saturates_survives_an_overflow(function, low, high):
    program = qx.compile(turned(lambda x: 0.5 + function(x)), qx.expval(qx.Z(0)))
    x, step = np.array([-800, 0.6, 800]), 1e-5
    right = np.cos(0.5 + np.array([low, function(0.6), high]))
    slope = (np.cos(0.5 + function(0.6 + step)) - np.cos(0.5 + function(0.6 - step))) / (2 * step)
    values, gradient = program.value_and_grad(x)
    assert_close([values, gradient, program.parameter_shift(x)], [right, [0, slope, 0], [0, slope, 0]])


def test_an_overflow_in_a_row_of_constants_or_in_a_strength():
    circuit = qx.Circuit(1)
    with circuit.scan([-800.0, 800.0]) as row:
        circuit.ry(1 / (1 + np.exp(-row)), 0)
    circuit.bit_flip(1 / (1 + np.exp(circuit.parameter("x"))), 0)
    for options in ({}, {"trajectories": 2}):
        assert_close(
            qx.compile(circuit, qx.expval(qx.Z(0)), **options)([800, -800]), np.cos(1) * np.array([1, -1])
        )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 1 + np.exp(x),
        lambda x: 1 / np.log(np.exp(x)),
        lambda x: np.exp(x) ** -0.001,
        lambda x: np.exp(x - 1) / (np.exp(x - 1) + np.exp(x)),
        lambda x: 1 / (1 + np.exp(x) * np.exp(-x)),
        lambda x: 1 / (1 + 1 / (x - 710)),
    ],
)
def test_an_overflow_whose_size_matters_is_refused(function):
    program = qx.compile(turned(function), qx.expval(qx.Z(0)))
    for call in (program, program.parameter_shift):
        with pytest.raises(qx.QCompileError, match=r"computes (exp\(710\.0\)|\(1\.0\) / \(0\.0\))"):
            call(710.0)


# Hermitian input


@pytest.mark.parametrize(
    "build",
    [
        lambda: qx.Hermitian([[1e7, 1], [0, 1e7]], 0),
        lambda: qx.Hermitian([[1e7 + 1j, 0], [0, -1e7]], 0),
        lambda: qx.Hermitian([[1, 1e-6], [0, 1]], 0),
        lambda: qx.Hermitian(np.diag([1e7, 0, 0]) + np.eye(3, k=1), 0),
        lambda: 1e-18 * (qx.X(0) + 1j * qx.Y(0)),
        lambda: 1e13 + 1j * qx.Z(0),
        lambda: qx.Hermitian(np.float32([[1e6, 1], [0, 1e6]]), 0),
        lambda: qx.Hermitian([[1e13, 1], [0, 1e13]], 0),
    ],
)
def test_an_operator_that_is_not_hermitian_is_refused_at_any_scale(build):
    with pytest.raises(qx.QCompileError, match="not Hermitian"):
        qx.compile(qx.Circuit(1), qx.expval(build()))


@pytest.mark.parametrize("dtype", DTYPES)
def test_rounding_in_a_computed_matrix_is_admitted(dtype):
    random = np.random.default_rng(0)
    unitary = np.linalg.qr(random.normal(size=(8, 8)) + 1j * random.normal(size=(8, 8)))[0].astype(dtype)
    for values in (np.ones(8), np.arange(8) / 8):
        matrix = (unitary * values).astype(dtype) @ unitary.conj().T
        assert_close(qx.Hermitian(matrix, 0, 1, 2).matrix(), matrix, dtype)
    assert_close(qx.Hermitian(matrix + np.eye(8), 0, 1, 2).matrix(), matrix + np.eye(8), dtype)


def test_what_is_left_of_terms_that_cancel_counts_as_rounding():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(8, 8)) + 1j * random.normal(size=(8, 8))
    h = qx.Hermitian(matrix + matrix.conj().T, 0, 1, 2)
    zero = 1j * qx.commutator(h, h @ h)
    assert any(isinstance(number, complex) for number in zero.terms.values())
    assert_close(qx.compile(qx.Circuit(3).h(0), qx.expval([zero, zero / 2 + 1]))(), [0, 1])


def test_an_observable_is_rebuilt_from_its_terms():
    observable = turned().parameter("c") * qx.X(0) @ qx.Z(2) - 1j * qx.Y(1) + 2
    assert qx.PauliSum(observable.terms) == observable
    for terms, message in [
        ({"XZ": 1}, "from_labels"),
        ({((0, "X"), (0, "Z")): 1}, "distinct"),
        ([1], "a dict"),
    ]:
        with pytest.raises(qx.QCompileError, match=message):
            qx.PauliSum(terms)
