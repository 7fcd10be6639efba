"""The gates and observables of qudits, by their definitions."""

import pickle

import numpy as np
import pytest

import qcompile as qx

SPIN_X = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / np.sqrt(2)
SPIN_Y = np.array([[0, -1j, 0], [1j, 0, -1j], [0, 1j, 0]]) / np.sqrt(2)
SPIN_Z = np.diag([1, 0, -1])


def test_shift_and_csum_count_modulo_the_dimension():
    circuit = (
        qx.Circuit(dims=[5, 3, 12]).shift(0, -1).shift(1).csum(0, 1).csum(0, 2).shift(2, 7, controls={1: 2})
    )
    assert qx.compile(circuit, qx.counts(3))() == {"4,2,11": 3}


def test_a_circuit_and_its_inverse_do_nothing():
    circuit = qx.Circuit(dims=[3, 4])
    circuit.fourier(0).clock(0).csum(0, 1).shift(1, 3).fourier(1).csum(1, 0)
    circuit.rx(circuit.parameter("t"), 1, levels=(3, 1)).rz(0.4, 0, levels=[0, 2], controls={1: 1})
    assert "rx[3,1](t)" in str(circuit)
    assert "csum^-1" in str(circuit.inverse())
    program = qx.compile(circuit.append(circuit.inverse(), share=True), fusion=False)
    np.testing.assert_allclose(program(0.3, initial_state=np.eye(12)), np.eye(12), atol=1e-14)


def test_a_rotation_on_two_of_many_levels():
    circuit = qx.Circuit(dims=[100]).shift(0, 70)
    circuit.ry(circuit.parameter("t"), 0, levels=(70, 3))
    program = qx.compile(circuit, qx.expval(qx.Hermitian(np.diag(np.arange(100)), 0)))
    expected = 36.5 + 33.5 * np.cos(0.4), -33.5 * np.sin(0.4)
    assert program.value_and_grad(0.4) == pytest.approx(expected, abs=1e-12)


def test_observables_multiply_as_their_matrices_do():
    x, y, z = (qx.Hermitian(matrix, 1) for matrix in (SPIN_X, SPIN_Y, SPIN_Z))
    both = qx.Hermitian(np.kron(SPIN_X, [[0, 1], [1, 0]]), 1, 0)
    for found, expected in (
        (-1j * qx.commutator(x, y), np.kron(np.eye(2), SPIN_Z)),
        (x @ x + y @ y + z @ z, 2 * np.eye(6)),
        ((qx.Z(0) + 1) @ z / 2 - 3, np.kron(np.diag([1, 0]), SPIN_Z) - 3 * np.eye(6)),
        (pickle.loads(pickle.dumps(1j * qx.Z(0) @ both)), np.kron([[0, 1j], [-1j, 0]], SPIN_X)),
    ):
        np.testing.assert_allclose(found.matrix(dims=[2, 3]), expected, atol=1e-15)
        state = np.exp(1j * np.arange(6) ** 2) * np.arange(6) / np.sqrt(55)
        mean = qx.compile(qx.Circuit(dims=[2, 3]), qx.expval(found))(initial_state=state)
        assert mean == pytest.approx(np.vdot(state, expected @ state).real, abs=1e-14)
    assert repr(2 * z @ qx.X(0) + qx.Z(0)) == "Z(0) + 2 * Hermitian(..., 1) @ Hermitian(..., 0)"


def test_shots_measure_a_matrix_in_its_eigenbasis():
    output = qx.expval(2 * qx.Hermitian(SPIN_X @ SPIN_X, 0) + qx.Z(1), shots=10_000, error=True)
    mean, error = qx.compile(qx.Circuit(dims=[3, 2]), output)(seed=0)
    assert error == pytest.approx(0.01, rel=0.01)  # the square is 0 or 1, with equal chances
    assert abs(mean - 2) < 4 * error


def test_a_qutrit_register_fills_the_lanes(machine):
    machine(256)
    circuit = qx.Circuit(dims=[3] * 8).fourier(0)
    assert "<8 x float>" in qx.compile(circuit, dtype="complex64").source()
    assert "<4 x double>" in qx.compile(circuit).source()
    assert "<1 x double>" in qx.compile(circuit, disable=["pack_qudits"]).source()


def noisy_variance():
    spins = [qx.Hermitian(np.diag(range(6)), wire) for wire in range(4)]
    circuit = qx.Circuit(dims=[6] * 4).depolarize(0.1, 0)
    return qx.compile(circuit, qx.variance(spins[0] @ spins[1] + spins[2] @ spins[3]))


@pytest.mark.slow
def test_depolarizing_the_largest_qudit_that_may_have_noise():
    program = qx.compile(qx.Circuit(dims=[32]).depolarize(0.5, 0), qx.probabilities())
    np.testing.assert_allclose(program(), 0.5 * np.eye(32)[0] + 0.5 / 32, atol=1e-14)


def product_of_spins(count):
    observable = qx.Hermitian(SPIN_Z, 0)
    for wire in range(1, count):
        observable = observable @ qx.Hermitian(SPIN_Z, wire)
    return qx.compile(qx.Circuit(dims=[3] * count), qx.expval(observable))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda c: c.h(0), r"h: needs qubits, but wire 0 has dimension 3; for a qudit, use .*fourier"),
        (lambda c: c.rx(0.1, 0), r"levels=\(a, b\)"),
        (lambda c: c.ry(0.1, 0, levels=(0, 3)), r"from 0 to 2, got \(0, 3\)"),
        (lambda c: c.ry(0.1, 0, levels=(1, 1)), "two different ones"),
        (lambda c: c.rz(0.1, 0, levels=1), "must be a list"),
        (lambda c: c.shift(0, 0.5), "k must be an integer"),
        (lambda c: c.shift(1, controls={0: 3}), "levels 0 to 2, got level 3"),
        (lambda c: qx.compile(c, qx.expval(qx.Z(0))), r"write qx.Hermitian\(matrix, 0\)"),
        (lambda c: qx.compile(c, qx.expval(qx.Hermitian(SPIN_Z, 1))), "a matrix of 2 rows, not 3"),
        (
            lambda c: qx.compile(c, qx.expval(qx.Hermitian(SPIN_X, 0) @ qx.Hermitian(SPIN_Z, 0))),
            "not Hermitian",
        ),
        (lambda c: c.evolve(qx.Hermitian(SPIN_Z, 0), 1.0), "needs Pauli words"),
        (lambda c: qx.Hermitian(SPIN_Z, 0).matrix(), "dims="),
        (lambda c: qx.compile(qx.Circuit(dims=[40, 40]).swap(0, 1), fusion=False)(), "permutes 1,600 levels"),
        (lambda c: noisy_variance(), "a mixed state needs the observable's square.* 1,296 levels"),
        (lambda c: product_of_spins(7), "2,187 levels.* limit is 1,024"),
    ],
)
def test_bad_input(action, message):
    circuit = qx.Circuit(dims=[3, 2])
    with pytest.raises(qx.QCompileError, match=message):
        action(circuit)
    assert len(circuit) == 0
