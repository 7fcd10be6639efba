"""Cirq's noise models, loops on outcomes and symbols, against Cirq's simulators."""

import pickle

import numpy as np
import pytest

import qcompile as qx

cirq = pytest.importorskip("cirq")
sympy = pytest.importorskip("sympy")

A, B, C = cirq.LineQubit.range(3)
T = sympy.Symbol("t")
CONSTANT = cirq.ConstantQubitNoiseModel(cirq.amplitude_damp(0.2))
SUBSTITUTION = cirq.devices.noise_model.GateSubstitutionNoiseModel(lambda operation: operation**0.9)
INSERTED = {
    cirq.OpIdentifier(cirq.XPowGate): cirq.bit_flip(0.1)(C),
    cirq.OpIdentifier(cirq.CXPowGate, A, B): cirq.Y(B),
}
MODELS = [
    CONSTANT,
    cirq.devices.InsertionNoiseModel(INSERTED, prepend=True, require_physical_tag=False),
    cirq.devices.ThermalNoiseModel({A, B, C}, {cirq.Rx: 10, cirq.CXPowGate: 40}, 1e-3, 4e-3, 2e-3, False),
]


def assert_noise(circuit, source, model):
    expected = cirq.DensityMatrixSimulator(dtype=np.complex128).simulate(source.with_noise(model))
    found = qx.compile(circuit.with_noise(qx.from_cirq(model)), qx.density_matrix())()
    np.testing.assert_allclose(found, expected.final_density_matrix, atol=1e-10)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_circuit_of_ours_gets_the_earliest_moments(model):
    source = cirq.Circuit(cirq.H(A), cirq.CX(A, B), cirq.rx(0.4)(C), cirq.CX(B, C), cirq.X(A) ** 0.5)
    assert_noise(qx.Circuit(3).h(0).cx(0, 1).gphase(0.1).rx(0.4, 2).cx(1, 2).sx(0), source, model)


@pytest.mark.parametrize("model", [CONSTANT, SUBSTITUTION], ids=["constant", "substitution"])
def test_a_converted_circuit_keeps_its_moments(model):
    source = cirq.Circuit(cirq.Moment(cirq.H(A)), cirq.Moment(), cirq.Moment(cirq.X(B)))
    assert_noise(qx.from_cirq(source).copy(), source, model)


def test_a_second_model_adds_no_noise_to_that_of_the_first():
    source = cirq.Circuit(cirq.X(A), cirq.CX(A, B))
    noisy = qx.from_cirq(source).with_noise(qx.from_cirq(CONSTANT))
    assert_noise(noisy, source.with_noise(CONSTANT), cirq.ConstantQubitNoiseModel(cirq.bit_flip(0.1)))


def test_what_a_model_cannot_reach_is_refused():
    converted = qx.from_cirq(cirq.Circuit(cirq.X(A)))
    looped = qx.Circuit(1)
    with looped.repeat_until(looped.measure(0)):
        looped.x(0)
    for circuit, model, cause in [
        (converted.copy().x(0), SUBSTITUTION, "needs Cirq's own operations"),
        (pickle.loads(pickle.dumps(converted)), CONSTANT, "lost its moments"),
        (converted, MODELS[1], r"acts on q\(2\)"),
        (qx.Circuit(4).cx(0, 1), MODELS[2], "no entry for"),
        (looped, CONSTANT, "control flow"),
    ]:
        with pytest.raises(qx.QCompileError, match=cause):
            circuit.with_noise(qx.from_cirq(model))


@pytest.mark.slow
def test_a_loop_reads_the_outcome_of_the_iteration_before():
    """B turns in each iteration that follows a 1, which is only the first: a later 1 ends the loop."""
    body = cirq.FrozenCircuit(cirq.ry(T)(B).with_classical_controls("m"), cirq.H(A), cirq.measure(A, key="m"))
    loop = cirq.CircuitOperation(body, repeat_until=cirq.KeyCondition(cirq.MeasurementKey("m")))
    circuit = qx.from_cirq(cirq.Circuit(cirq.X(A), cirq.measure(A, key="m"), loop))
    assert np.allclose(qx.compile(circuit, qx.probabilities())({T: 0.4}), [0, 0, 0, 1])
    value, gradient = qx.compile(circuit, qx.expval(qx.Z(1))).value_and_grad({T: 0.4})
    assert np.allclose([value, gradient["t"]], [np.cos(0.4), -np.sin(0.4)])
    first = cirq.KeyCondition(cirq.MeasurementKey("m"), index=1)
    with pytest.raises(qx.QCompileError, match="only the latest outcome"):
        qx.from_cirq(cirq.Circuit(cirq.measure(A, key="m"), loop, cirq.X(A).with_classical_controls(first)))


def test_a_remainder_of_a_symbol():
    program = qx.compile(qx.from_cirq(cirq.Circuit(cirq.ry(T % 2)(A))), qx.expval(qx.X(0)))
    for value in (0, 0.3, 2, -2, 4, -0.7, 200, 7.1):
        found, gradient = program.value_and_grad({T: value})
        assert np.allclose([found, gradient["t"]], [np.sin(value % 2), np.cos(value % 2)], rtol=0, atol=1e-11)
    with pytest.raises(qx.QCompileError, match="two values"):
        program({T: 1, "t": 2})


def test_a_coefficient_with_a_symbolic_phase_plus_its_conjugate():
    weight = T * sympy.exp(sympy.I * T)
    operator = cirq.PauliString(cirq.Z(A), coefficient=weight + sympy.conjugate(weight))
    circuit = qx.Circuit(1)
    circuit.parameter("t")
    assert np.isclose(qx.compile(circuit, qx.expval(qx.from_cirq(operator)))(0.6), 1.2 * np.cos(0.6))


def test_a_channel_stands_for_its_model():
    source = cirq.Circuit(cirq.H(A), cirq.CX(A, B))
    assert_noise(qx.from_cirq(source), source, cirq.amplitude_damp(0.2))
