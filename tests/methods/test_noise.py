"""Channels, noise models and trajectories, against values that are worked out by hand."""

import pickle

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir
from qcompile.backends.common import checkpoints

CHANNELS = {
    # ⟨X⟩ and ⟨Z⟩ after the channel, from x and z before it
    "depolarize": lambda p, x, z: ((1 - p) * x, (1 - p) * z),
    "bit_flip": lambda p, x, z: (x, (1 - 2 * p) * z),
    "phase_flip": lambda p, x, z: ((1 - 2 * p) * x, z),
    "amplitude_damp": lambda p, x, z: (np.sqrt(1 - p) * x, p + (1 - p) * z),
    "phase_damp": lambda p, x, z: (np.sqrt(1 - p) * x, z),
}


def tilted(name):
    circuit = qx.Circuit(1)
    circuit.ry(circuit.parameter("t"), 0)
    return qx.compile(getattr(circuit, name)(circuit.parameter("p"), 0), qx.expval(qx.X(0) + 2 * qx.Z(0)))


@pytest.mark.parametrize("strength", [0.0, 0.3, 0.5, 1.0])
@pytest.mark.parametrize("name", CHANNELS)
def test_values_and_gradients_at_every_strength(name, strength):
    def formula(t, p):
        return np.dot([1, 2], CHANNELS[name](p, np.sin(t), np.cos(t)))

    program, values, step = tilted(name), {"t": 0.7, "p": strength}, 1e-30j
    assert program(values) == pytest.approx(formula(0.7, strength), abs=1e-14)
    _, gradient = program.value_and_grad(values, wrt=["t"])
    assert gradient["t"] == pytest.approx(formula(0.7 + step, strength).imag / step.imag, abs=1e-14)
    if "damp" in name and strength == 1:
        with pytest.raises(ValueError, match=r"'p' is not finite.*damping strength of exactly 1"):
            program.value_and_grad(values)
    else:
        _, gradient = program.value_and_grad(values)
        assert gradient["p"] == pytest.approx(formula(0.7, strength + step).imag / step.imag, abs=1e-14)


def test_batches_jacobians_and_shifts():
    program, strengths = tilted("depolarize"), np.array([0.0, 0.4, 1.0])
    values, clean = {"t": 0.7, "p": strengths}, np.sin(0.7) + 2 * np.cos(0.7)
    rows, gradient = program.value_and_grad(values)
    np.testing.assert_allclose([rows, gradient["p"]], [(1 - strengths) * clean, [-clean] * 3], atol=1e-14)
    assert program.parameter_shift(values, wrt=["t"])["t"] == pytest.approx(gradient["t"], abs=1e-14)
    assert program.jacobian(values)["t"].sum() == pytest.approx(gradient["t"], abs=1e-14)
    assert program({"t": 0.7, "p": np.empty(0)}).shape == (0,)
    with pytest.raises(ValueError, match="'p' sets the strength of a channel"):
        program.parameter_shift(values)


def test_shifts_of_outputs_that_are_not_linear_in_the_state():
    circuit = qx.Circuit(2)
    circuit.ry(circuit.parameter("t"), 0).cx(0, 1).depolarize(0.2, 0)
    program = qx.compile(circuit, (qx.purity([0]), qx.variance(qx.Z(0))))
    slope = -0.64 * np.sin(0.7) * np.cos(0.7)
    np.testing.assert_allclose(program.parameter_shift(0.7), [slope, -2 * slope], atol=1e-14)
    for output, factor in ((qx.purity([0]), 1), (qx.variance(qx.Z(0)), -2)):
        assert qx.compile(circuit, output).value_and_grad(0.7)[1] == pytest.approx(factor * slope, abs=1e-14)


@pytest.mark.parametrize("budget", [0, 1 << 28])
def test_a_long_loop_of_channels_in_bounded_memory(monkeypatch, budget):
    monkeypatch.setattr(checkpoints, "_BUDGET", budget)
    circuit = qx.Circuit(1)
    with circuit.scan(circuit.parameter("t", 300), circuit.parameter("p", 300)) as (angle, strength):
        circuit.ry(angle, 0).depolarize(strength, 0)
    random = np.random.default_rng(0)
    t, p = random.normal(size=300), random.uniform(0, 0.01, 300)
    program = qx.compile(circuit, qx.expval(qx.Z(0)))
    value, gradient = program.value_and_grad({"t": t, "p": p})
    assert value == pytest.approx(np.prod(1 - p) * np.cos(t.sum()), abs=1e-13)
    np.testing.assert_allclose(gradient["t"], -np.prod(1 - p) * np.sin(t.sum()), atol=1e-13)
    np.testing.assert_allclose(gradient["p"], -value / (1 - p), atol=1e-13)
    assert "loop" in program.ir(adjoint=True)


@pytest.mark.slow
def test_the_memory_of_a_gradient_does_not_grow_with_depth():
    def peak(layers):
        circuit = qx.Circuit(11)
        with circuit.scan(circuit.parameter("t", layers)) as angle:
            for wire in range(11):
                circuit.rxx(angle, wire, (wire + 1) % 11).amplitude_damp(0.01, wire)
        program = qx.compile(circuit, qx.probabilities())
        program.ir(adjoint=True)
        return program.stats.peak_bytes / (16 * 4**11)

    assert 5 < peak(16) < 5.5
    assert 5 < peak(1600) < 5.5


def test_depolarizing_many_wires_at_once():
    circuit = qx.Circuit(7).h(0)
    for wire in range(6):
        circuit.cx(wire, wire + 1)
    circuit.depolarize(circuit.parameter("p"), *range(7))
    target = np.zeros(128)
    target[[0, -1]] = np.sqrt(0.5)
    value, gradient = qx.compile(circuit, qx.fidelity(target)).value_and_grad(0.25)
    assert (value, gradient) == pytest.approx((0.75 + 0.25 / 128, 1 / 128 - 1), abs=1e-13)


def test_noise_outside_the_light_cone_costs_nothing():
    circuit = qx.Circuit(100)
    for wire in range(100):
        circuit.ry(0.5, wire).amplitude_damp(0.1, wire)
    assert qx.compile(circuit, qx.expval(qx.Z(50)))() == pytest.approx(0.1 + 0.9 * np.cos(0.5), abs=1e-14)


def test_a_noise_model_equals_the_channels_written_out():
    clean = qx.Circuit(3)
    p, decay = clean.parameter("p"), [np.diag([1, 0.6]), [[0, 0.8], [0, 0]]]
    written = clean.copy()
    with clean.repeat(2):
        clean.h(0).cx(0, 1).rx(0.3, 2, controls=[1])
    clean.gphase(0.1).t(2)
    with written.repeat(2):
        written.h(0).bit_flip(p, 0).phase_damp(0.2, 0).cx(0, 1).depolarize(0.1, 0, 1)
        written.rx(0.3, 2, controls=[1]).kraus(decay, 1).kraus(decay, 2)
    written.gphase(0.1).t(2)
    after = {
        1: [("bit_flip", p), ("phase_damp", 0.2)],
        ("cx", "cz"): ("depolarize", 0.1),
        2: ("kraus", decay),
        "t": [],
    }
    noisy = clean.with_noise(qx.NoiseModel(after=after))
    assert (str(noisy), len(noisy), len(clean)) == (str(written), len(written), 8)
    assert qx.compile(noisy, qx.purity()).ir("lowered") == qx.compile(written, qx.purity()).ir("lowered")


def test_a_readout_error_reaches_probabilities_and_shots_but_not_observables():
    circuit = qx.Circuit(2)
    circuit.ry(circuit.parameter("t"), 1).x(0)
    noisy = circuit.with_noise(qx.NoiseModel(readout=(0.1, 0.3)))
    outputs = qx.probabilities(), qx.counts(20000), qx.samples(20000), qx.expval(qx.Z(0))
    exact, counts, samples, mean = qx.compile(noisy, outputs)(0.0, seed=0)
    np.testing.assert_allclose(exact, np.kron([0.3, 0.7], [0.9, 0.1]), atol=1e-15)
    np.testing.assert_allclose(np.array(list(counts.values())) / 20000, exact, atol=0.015)
    np.testing.assert_allclose(samples.mean(axis=0), [0.7, 0.1], atol=0.015)
    assert mean == -1
    slope = qx.compile(noisy, qx.probabilities([1])).vjp(0.4, [0, 1])
    assert slope == pytest.approx(0.6 * np.sin(0.4) / 2, abs=1e-14)


@pytest.mark.parametrize("options", [{}, {"trajectories": 20000}])
def test_a_condition_sees_the_misread_bit(options):
    circuit = qx.Circuit(2)
    with circuit.when(circuit.measure(0), 1):
        circuit.x(1)
    circuit.measure(1)
    program = qx.compile(circuit.with_noise(qx.NoiseModel(readout=0.2)), qx.probabilities(), **options)
    np.testing.assert_allclose(program(seed=0), [0.64, 0.16, 0.04, 0.16], atol=0.012 if options else 1e-15)


def damped(width):
    circuit = qx.Circuit(width).h(0)
    for wire in range(width - 1):
        circuit.cx(wire, wire + 1)
    return circuit.amplitude_damp(circuit.parameter("gamma"), 0).bit_flip(0.1, width - 1)


def test_trajectories_reach_past_a_density_matrix():
    circuit, output = damped(20), qx.Z(0) @ qx.Z(19) + 1e-9 * sum(qx.X(wire) for wire in range(20))
    with pytest.raises(MemoryError, match=r"density matrix of 20 wires needs .* method='trajectories'"):
        qx.compile(circuit, qx.expval(output))(0.3)
    mean, error = qx.compile(circuit, qx.expval(output, error=True), trajectories=10_000)(0.3, seed=0)
    assert abs(mean - 0.7 * 0.8) < 4 * error < 0.04


@pytest.mark.parametrize("shots", [None, 300])
def test_the_standard_error_is_the_spread_over_seeds(shots):
    program = qx.compile(
        damped(2), qx.expval([qx.Z(0), 1e9 + qx.Z(1)], shots=shots, error=True), trajectories=200
    )
    means, errors = program(np.full(400, 0.3), seed=1)
    np.testing.assert_allclose(means.std(axis=0), errors.mean(axis=0), rtol=0.12)
    np.testing.assert_allclose(means.mean(axis=0), [0.3, 1e9], atol=0.015, rtol=0)


def test_one_seed_replays_trajectories_at_any_thread_count_and_after_pickling(machine):
    machine()
    programs = [
        qx.compile(damped(5), qx.samples(50), method="trajectories", threads=count) for count in (1, 3)
    ]
    first, *others = [
        each([0.3, 0.3], seed=5) for each in (*programs, pickle.loads(pickle.dumps(programs[0])))
    ]
    assert all(np.array_equal(first, other) for other in others)
    assert not np.array_equal(*first)


def test_the_dumps_of_a_noisy_circuit_read_back_and_run():
    program = qx.compile(damped(2), qx.density_matrix())
    lowered = program.ir("lowered")
    assert ir.to_text(ir.parse(lowered)) == lowered
    with pytest.raises(ValueError, match="has no amplitudes"):
        ir.interpret(ir.parse(lowered), {"gamma": 0.3})
    np.testing.assert_allclose(
        ir.interpret(ir.parse(program.ir()), {"gamma": 0.3}), program(0.3).ravel(), atol=1e-15
    )


def pruned_channel():
    circuit = qx.Circuit(2)
    with circuit.scan(circuit.parameter("p", 3)) as strength:
        circuit.bit_flip(strength, 1)
    return qx.compile(circuit, qx.expval(qx.Z(0)))


def start_from(density, **options):
    return qx.compile(qx.Circuit(1), qx.purity(), **options)(initial_density=density)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: qx.Circuit(1).depolarize(1.2, 0), "depolarize: the strength must be from 0 to 1, got 1.2"),
        (lambda: qx.Circuit(1).depolarize(0.1), "list the wires"),
        (
            lambda: tilted("phase_damp")({"t": 0, "p": -0.1}),
            r"phase_damp\(p\): .* 0 to 1, got -0.1; to train",
        ),
        (lambda: tilted("depolarize").value_and_grad({"t": 0, "p": [0.5, 1.1]}), "in row 1: .* got 1.1"),
        (lambda: pruned_channel()([0, 0, 2]), r"bit_flip\(p\[i0\]\): .* got 2.0"),
        (lambda: qx.Circuit(dims=[3]).bit_flip(0.1, 0), "dimension 3; for a qudit, use depolarize or kraus"),
        (lambda: qx.Circuit(1).kraus([np.eye(2), np.eye(2)], 0), "do not preserve the trace.* rescale"),
        (lambda: qx.Circuit(1).kraus([np.eye(3)], 0), r"shape \(2, 2\)"),
        (lambda: qx.Circuit(6).kraus([np.eye(64)], *range(6)), "limit .* is 32"),
        (lambda: qx.compile(damped(2)), "with noise the state is mixed.* density_matrix"),
        (lambda: qx.compile(qx.Circuit(1), method="density"), "method='density' the state is mixed"),
        (lambda: qx.compile(damped(2), qx.purity(), method="statevector"), "cannot hold noise"),
        (lambda: qx.compile(damped(2), qx.purity()).metric_tensor(0.1), "compares pure states"),
        (lambda: qx.compile(damped(2), qx.purity(), trajectories=0), "from 1 to"),
        (lambda: qx.compile(damped(2), qx.purity(), trajectories=5, method="density"), "needs method="),
        (lambda: qx.compile(damped(2), qx.purity(), trajectories=5).value_and_grad(0.1), "no backward pass"),
        (lambda: qx.compile(damped(2), qx.expval(qx.Z(0), error=True)), "2 shots, or 2 trajectories"),
        (lambda: damped(2).inverse(), "wire 0 has noise"),
        (lambda: start_from(np.eye(4) / 4), r"shape \(2, 2\)"),
        (lambda: start_from(np.eye(2)), "trace 1"),
        (lambda: start_from([[0.5, 0.1], [0, 0.5]]), "Hermitian"),
        (lambda: start_from([[0.5, 0.9], [0.9, 0.5]]), "negative eigenvalue"),
        (lambda: start_from(np.eye(2) / 2, method="statevector"), "needs method='density'"),
        (
            lambda: qx.compile(qx.Circuit(1))(initial_density=np.eye(2) / 2),
            "with initial_density the state is",
        ),
        (lambda: qx.NoiseModel(after={"cnot": ("depolarize", 0.1)}), "neither a gate's name"),
        (lambda: qx.NoiseModel(after={"cx": 0.1}), "a pair such as"),
        (lambda: qx.NoiseModel(after={"cx": ("bit_flip", 2)}), "from 0 to 1"),
        (lambda: qx.NoiseModel(readout=1.5), "must be a probability"),
        (lambda: qx.Circuit(dims=[3]).with_noise(qx.NoiseModel(readout=0.1)), "matrix of size 3"),
        (
            lambda: qx.Circuit(dims=[3]).clock(0).with_noise(qx.NoiseModel(after={1: ("bit_flip", 0.1)})),
            r"after clock on \[0\]: bit_flip: needs qubits",
        ),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(qx.QCompileError, match=message):
        action()


def test_a_bit_that_is_never_measured_is_never_misread():
    circuit = qx.Circuit(1)
    with circuit.repeat(0):
        circuit.measure(0)
    circuit.measure(0)
    noisy = circuit.with_noise(qx.NoiseModel(readout=0.1))
    np.testing.assert_allclose(qx.compile(noisy, qx.probabilities())(), [0.9, 0.1, 0, 0], atol=1e-12)
