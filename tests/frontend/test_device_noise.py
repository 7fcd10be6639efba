"""The channels of devices, and rules and readout errors by wire, against formulas."""

import math

import numpy as np
import pytest

import qcompile as qx

BLOCH = [qx.X(0), qx.Y(0), qx.Z(0)]


def test_thermal_relaxation_and_its_gradient():
    def expected(t1, t2, time, excited):
        rest = 1 - 2 * excited
        return np.sin(2) * np.exp(-time / t2) + 2 * (rest + (np.cos(2) - rest) * np.exp(-time / t1))

    circuit = qx.Circuit(1).ry(2.0, 0)
    t1, t2, time, excited = circuit.parameter("x", 4)
    circuit.thermal_relax(t1, t2, time, 0, excited=excited)
    program = qx.compile(circuit, qx.expval(qx.X(0) + 2 * qx.Z(0)))
    for point in np.array([[3, 2, 1, 0.2], [3, 6, 2, 0], [3, 5, 0, 1]]):
        value, gradient = program.value_and_grad(point)
        slopes = [expected(*(point + 1e-20j * step)).imag * 1e20 for step in np.eye(4)]
        np.testing.assert_allclose([value, *gradient], [expected(*point), *slopes], atol=1e-12)
    for point, message in [([1, 3, 1, 0], "t2 /"), ([1, 1, -1, 0], "time /"), ([1, 1, 1, 2], "excited must")]:
        with pytest.raises(qx.QCompileError, match=message):
            program(point)


@pytest.mark.parametrize(("t2", "coherence"), [(math.inf, 1), (2, math.exp(-0.5))])
def test_an_infinite_lifetime(t2, coherence):
    circuit = qx.Circuit(1).ry(2.0, 0).thermal_relax(math.inf, t2, 1, 0)
    np.testing.assert_allclose(qx.compile(circuit, qx.expval(BLOCH))(), [np.sin(2) * coherence, 0, np.cos(2)])


def test_pauli_channel():
    circuit = qx.Circuit(2)
    circuit.pauli_channel({"XI": circuit.parameter("p"), "ZY": 0.2, "XX": 0.3}, 1, 0)
    program = qx.compile(circuit, qx.probabilities())
    np.testing.assert_allclose(program(0.1), [0.4, 0.1, 0.2, 0.3])
    with pytest.raises(qx.QCompileError, match="sum of the chances"):
        program(0.6)
    assert "ZY:0.2" in str(circuit)
    assert circuit.instructions[0].word == "XI ZY XX"
    for chances in [(0.1, 0.2, 0.7), {"I": 0.0, "X": 0.1, "Y": 0.2, "Z": 0.7}]:
        tilted = qx.Circuit(1).ry(1.0, 0).pauli_channel(chances, 0)
        np.testing.assert_allclose(
            qx.compile(tilted, qx.expval(BLOCH))(), [-0.8 * np.sin(1), 0, 0.4 * np.cos(1)]
        )


def test_the_most_specific_rule_applies():
    keys = [("cx", (0, 1)), "cx", (2, (0, 1)), 2, "reset"]
    after = {key: ("depolarize", (number + 1) / 8) for number, key in enumerate(keys)}
    circuit = qx.Circuit(2).cx(0, 1).x(1, controls=[0]).cx(1, 0).cz(0, 1).cz(1, 0).reset(0)
    circuit.measure(0)
    noisy = circuit.with_noise(qx.NoiseModel(after=after, before={"measure": qx.Circuit(1).x(0)}))
    strengths = [8 * each.angles[0] for each in noisy.instructions if each.name == "depolarize"]
    assert strengths == [1, 1, 2, 3, 4, 5]
    np.testing.assert_allclose(qx.compile(noisy, qx.probabilities())(), [5 / 16, 11 / 16])


def test_a_channel_of_a_rule_acts_jointly_or_on_each_wire():
    noises = [("pauli_channel", {"XI": 0.5}), ("pauli_channel", (1, 0, 0)), ("thermal_relax", 1, 1, 99, 0.25)]
    for noise, expected in zip(noises, [[8, 8, 0, 0], [0, 0, 0, 16], [9, 3, 3, 1]], strict=True):
        noisy = qx.Circuit(2).cz(1, 0).with_noise(qx.NoiseModel(after={2: noise}))
        np.testing.assert_allclose(16 * qx.compile(noisy, qx.probabilities())(), expected, atol=1e-12)


BY_WIRE = qx.NoiseModel(readout={0: (0.1, 0.3), 2: 0.0, 7: 0.5, "others": 0.2})


def test_readout_errors_by_wire_reach_every_output():
    noisy = qx.Circuit(3).x(0).with_noise(BY_WIRE)
    expected = np.kron(np.kron([0.3, 0.7], [0.8, 0.2]), [1, 0])
    np.testing.assert_allclose(qx.compile(noisy, qx.probabilities())(), expected)
    words = [qx.Z(0), qx.Z(1), qx.Z(0) @ qx.Z(1) @ qx.Z(2)]
    for grouping in (None, "qubitwise"):
        means = qx.compile(noisy, qx.expval(words, shots=40_000, grouping=grouping))(seed=1)
        np.testing.assert_allclose(means, [-0.4, 0.6, -0.24], atol=0.025)


def test_a_bit_has_the_readout_error_of_the_wire_that_it_was_last_measured_from():
    circuit = qx.Circuit(3)
    circuit.measure(0)
    circuit.measure(1, into=circuit.measure(0))
    circuit.h(0).h(1)
    found = qx.compile(circuit.with_noise(BY_WIRE), qx.probabilities())()
    np.testing.assert_allclose(found, np.kron([0.9, 0.1], [0.8, 0.2]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: qx.Circuit(1).thermal_relax(1, 3, 1, 0), "t2 /"),
        (lambda: qx.Circuit(1).thermal_relax(0, 1, 1, 0), "above 0"),
        (lambda: qx.Circuit(1).thermal_relax(1, 1, -1, 0), "negative"),
        (lambda: qx.Circuit(dims=[3]).thermal_relax(1, 1, 1, 0), "needs qubits"),
        (lambda: qx.Circuit(1).pauli_channel({"X": 0.6, "Z": 0.6}, 0), "sum"),
        (lambda: qx.Circuit(1).pauli_channel({"X": 0.6, "I": 0.1}, 0), "sum to 1"),
        (lambda: qx.Circuit(1).pauli_channel({"X": -0.1}, 0), "chance of X"),
        (lambda: qx.Circuit(2).pauli_channel({"X": 0.1}, 0, 1), "each of the 2 wires"),
        (lambda: qx.Circuit(2).pauli_channel((0.1, 0.1, 0.1), 0, 1), "a dict"),
        (lambda: qx.NoiseModel(after={("cx", (0,)): []}), "needs 2 wires"),
        (lambda: qx.NoiseModel(after={("cx", 0, 1): []}), "its wires are a tuple"),
        (lambda: qx.NoiseModel(after={"measure": []}), "before"),
        (lambda: qx.NoiseModel(after={"x": ("thermal_relax", 1)}), "t1, t2, time"),
        (lambda: qx.NoiseModel(readout={"all": 0.1}), "'others'"),
        (lambda: qx.Circuit(dims=[3]).with_noise(qx.NoiseModel(readout={0: 0.1})), "size 3"),
        (lambda: qx.Circuit(1).x(0).with_noise(qx.NoiseModel(after={1: qx.Circuit(2)})), "does not fit"),
    ],
)
def test_faults_are_named(build, message):
    with pytest.raises(qx.QCompileError, match=message):
        build()
