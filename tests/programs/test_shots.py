"""Which outputs share their shots, and how a readout error and a noise model reach them."""

import pickle
from collections import Counter

import numpy as np
import pytest

import qcompile as qx
from qcompile import X, Y, Z, templates

SHOTS = 20_000
CLOSE = {"abs": 5 / np.sqrt(SHOTS)}


def bell():
    return qx.Circuit(2).h(0).cx(0, 1)


@pytest.mark.parametrize("options", [{}, {"method": "density"}, {"method": "trajectories"}])
def test_samples_and_counts_of_a_call_are_the_same_shots(options):
    circuit = bell()
    first = circuit.measure(0)
    circuit.h(0).measure(1)
    outputs = qx.samples(500, bits=[first]), qx.expval(Z(1)), qx.samples(200, [1]), qx.counts(500)
    program = pickle.loads(pickle.dumps(qx.compile(circuit, outputs, **options)))
    a, _, b, counts = program(seed=0)
    assert 200 < a.sum() < 300 and np.array_equal(a[:200], b)
    assert counts == Counter(2 * str(bit) for bit in a[:, 0])


def test_a_wire_is_misread_once_in_a_shot():
    circuit = bell().with_noise(qx.NoiseModel(readout=0.2))
    outputs = (
        qx.samples(SHOTS, [0]),
        qx.samples(SHOTS),
        qx.expval(Z(0) @ Z(1), shots=SHOTS, grouping="qubitwise"),
    )
    alone, both, mean = qx.compile(circuit, outputs)(seed=0)
    assert np.array_equal(alone[:, 0], both[:, 0])
    assert mean == pytest.approx(np.mean((-1) ** both.sum(axis=1))) and mean == pytest.approx(0.6**2, **CLOSE)


def test_an_inverted_measurement_changes_its_bit_alone():
    circuit = qx.Circuit(2).x(0).x(1)
    circuit._measure(0, invert=True)
    circuit._measure(1, invert=True)
    circuit.id(1)
    outputs = qx.counts(5), qx.counts(5, [0, 1]), qx.probabilities(), qx.expval(Z(0) + Z(1))
    bits, wires, chances, value = qx.compile(circuit, outputs)()
    assert (bits, wires, chances.tolist(), value) == ({"00": 5}, {"11": 5}, [1, 0, 0, 0], pytest.approx(-2))
    noisy = circuit.with_noise(qx.NoiseModel(readout=(0, 0.1)))
    assert qx.compile(noisy, qx.probabilities())() == pytest.approx([0.81, 0.09, 0.09, 0.01])


def test_terms_of_one_group_share_their_shots():
    circuit = bell().h(1).s(1)  # X(0) Z(1) and Z(0) Y(1) are +1 in every shot
    observables = [X(0) - Z(1), Z(0) - Y(1) + 3, X(0), Z(1)]
    output = qx.expval(observables, shots=100, error=True, grouping="qubitwise")
    means, errors = qx.compile(circuit, output)(seed=0)
    assert means[:2] == pytest.approx([0, 3], abs=1e-12) and errors[:2].tolist() == [0, 0]
    assert means[2] == means[3] and errors[2] == pytest.approx(np.sqrt((1 - means[2] ** 2) / 99))


@pytest.mark.parametrize(("grouping", "variance"), [(None, 3), ("qubitwise", 5)])
def test_the_error_is_the_spread_of_the_estimates(grouping, variance):
    circuit = bell()
    output = qx.expval(circuit.parameter("c") * (Z(0) + Z(1) + X(0)), shots=50, error=True, grouping=grouping)
    means, errors = qx.compile(circuit, output)(np.full(4000, 2.0), seed=0)
    assert [np.var(means), np.mean(errors**2)] == pytest.approx([4 * variance / 50] * 2, rel=0.1)


def test_the_shift_rule_takes_grouped_shots():
    circuit = qx.Circuit(1)
    basis = circuit.parameter("basis", 2)
    output = qx.expval(basis[1] * X(0) + Z(0), shots=SHOTS, grouping="qubitwise")
    gradient = qx.compile(circuit.ry(basis[0], 0), output).parameter_shift([0.7, 0.5], seed=0)
    assert gradient == pytest.approx([0.5 * np.cos(0.7) - np.sin(0.7), np.sin(0.7)], **CLOSE)


@pytest.mark.parametrize("grouping", [None, "qubitwise"])
def test_readout_error_reaches_an_expectation_value_from_shots(grouping):
    circuit = bell().with_noise(qx.NoiseModel(readout=(0.1, 0.3)))
    words = [Z(0), X(0) @ X(1), Y(0) @ Y(1), qx.I(0)]
    means, exact = qx.compile(circuit, (qx.expval(words, shots=SHOTS, grouping=grouping), qx.expval(words)))(
        seed=0
    )
    # A letter of the value v is read as 0.6 v + 0.2 on average.
    assert means == pytest.approx([0.2, 0.36 + 0.04, -0.36 + 0.04, 1], **CLOSE)
    assert exact == pytest.approx([0, 1, -1, 1])


def test_readout_error_reaches_a_diagonal_matrix_on_a_qudit():
    model = qx.NoiseModel(readout=[[1, 0, 0], [0.3, 0.6, 0.1], [0, 0, 1]])
    circuit = qx.Circuit(dims=[3]).shift(0).with_noise(model)
    spin = qx.Hermitian(np.diag([1, 0, -1]), 0)
    assert qx.compile(circuit, qx.expval(spin, shots=SHOTS))(seed=0) == pytest.approx(0.2, **CLOSE)
    with pytest.raises(qx.QCompileError, match="ambiguous"):
        qx.compile(circuit, qx.expval(qx.Hermitian(np.ones((3, 3)), 0), shots=10))


def test_by_default_each_shot_has_a_trajectory_of_its_own():
    circuit = qx.Circuit(1)
    circuit.bit_flip(circuit.parameter("p"), 0)
    program = qx.compile(circuit, (qx.samples(SHOTS), qx.expval(Z(0))), method="trajectories")
    samples, _ = program(np.full(100, 0.5), seed=0)
    assert np.var(samples.mean(axis=(1, 2))) == pytest.approx(0.25 / SHOTS, rel=0.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: qx.expval(Z(0), grouping="qubitwise"), "needs shots"),
        (lambda: qx.expval(Z(0), shots=5, grouping="qwc"), "None or 'qubitwise'"),
        (lambda: qx.expval(qx.Hermitian(np.eye(3), 1), shots=5, grouping="qubitwise"), "needs Pauli words"),
        (lambda: qx.expval(Z(0), shots=5, grouping="qubitwise", error=True), "a trajectory for each"),
    ],
)
def test_a_grouping_that_cannot_be_honoured(build, message):
    with pytest.raises(qx.QCompileError, match=message):
        qx.compile(qx.Circuit(dims=[2, 3]), build(), trajectories=2)


def test_a_noise_rule_that_matches_no_gate():
    noise = ("depolarize", 0.1)
    ansatz = templates.uccsd(qx.Circuit(4), [0.1, 0.2, 0.3], electrons=2)
    for after in ({"cx": noise}, {("x", "cx"): noise}, {2: noise}):
        with pytest.raises(qx.QCompileError, match=r"matches no gate.*pauli_rotation on 3"):
            ansatz.with_noise(qx.NoiseModel(after=after))
    with pytest.warns(UserWarning, match="the rule for .'cx'. matches no gate"):
        noisy = qx.Circuit(1).h(0).with_noise(qx.NoiseModel(after={"cx": noise, 1: noise}))
    assert qx.compile(noisy, qx.expval(X(0)))() == pytest.approx(0.9)
    assert len(bell().with_noise(qx.NoiseModel(after={("cx", "cz"): noise}))) == 3
    with pytest.warns(UserWarning, match="'x'"):
        assert len(bell().with_noise(qx.NoiseModel(after={"x": noise, "cx": noise}))) == 3
    spelled_out = qx.Circuit(2).x(1, controls=[0]).with_noise(qx.NoiseModel(after={"cx": noise}))
    assert qx.compile(spelled_out, qx.expval(Z(1)))() == pytest.approx(0.9)


def test_counts_are_not_charged_for_the_digits_of_every_shot():
    counts, samples = (qx.compile(qx.Circuit(12).h(0), each(10**6)).stats for each in (qx.counts, qx.samples))
    assert samples.peak_bytes - counts.peak_bytes == 8 * 12 * 10**6 and counts.peak_bytes < 25 * 10**6
