"""Measurements before the end, resets and conditions."""

import copy

import numpy as np
import pytest

import qcompile as qx
from qcompile.backends.common.execution import Executor
from qcompile.methods import history_tree
from tests.methods.test_mixed_conformance import force_histories

HEADER = 'OPENQASM 2.0; include "qelib1.inc"; qreg q[3]; creg c[2]; '


@pytest.fixture(params=["statevector", "density", "histories"])
def options(request, monkeypatch):
    if request.param == "histories":
        force_histories(monkeypatch, 32 << 20)
    return {"method": "density" if request.param == "density" else "statevector"}


def teleportation():
    circuit = qx.Circuit(3)
    circuit.ry(circuit.parameter("t"), 0).h(1).cx(1, 2).cx(0, 1).h(0)
    phase, flip = circuit.measure(0), circuit.measure(1)
    with circuit.when(flip, 1):
        circuit.x(2)
    with circuit.when(phase):
        circuit.z(2)
    return circuit


def test_a_measurement_that_can_be_deferred_costs_nothing():
    program = qx.compile(teleportation(), qx.expval(qx.X(2)))
    assert program.value_and_grad(0.7) == pytest.approx((np.sin(0.7), np.cos(0.7)), abs=1e-14)
    controlled = qx.Circuit(3)
    controlled.ry(controlled.parameter("t"), 0).h(1).cx(1, 2).cx(0, 1).h(0).cx(1, 2).cz(0, 2)
    plain = qx.compile(controlled, qx.expval(qx.X(2)))
    assert program.ir().partition("\nlayout")[2] == plain.ir().partition("\nlayout")[2]


def test_a_used_measurement_is_averaged_over_and_a_terminal_one_is_not(options):
    circuit = qx.Circuit(2).h(0)
    bit = circuit.measure(0)
    assert qx.compile(circuit, qx.expval(qx.X(0)), **options)() == pytest.approx(1)
    with circuit.when(bit, 0):
        circuit.x(1)
    outputs = qx.expval([qx.X(0), qx.Z(0) @ qx.Z(1)]), qx.purity()
    means, purity = qx.compile(circuit, outputs, **options)()
    assert [*means, purity] == pytest.approx([0, -1, 0.5], abs=1e-14)


def test_measuring_twice_gives_the_same_outcome(options):
    circuit = qx.Circuit(dims=[3]).fourier(0)
    circuit.measure(0), circuit.measure(0)
    exact, counts = qx.compile(circuit, (qx.probabilities(), qx.counts(300)), **options)(seed=0)
    np.testing.assert_allclose(exact, np.eye(3).ravel() / 3, atol=1e-15)
    assert (sorted(counts), sum(counts.values())) == (["00", "11", "22"], 300)


def test_a_loop_of_measurements_freezes_the_state(options):
    circuit, count = qx.Circuit(1), 6
    angle = circuit.parameter("t")
    with circuit.repeat(count):
        circuit.ry(angle, 0)
        last = circuit.measure(0)
    program = qx.compile(circuit, qx.probabilities(bits=[last]), **options)
    angles = np.array([0.0, 0.3, 2.0])
    np.testing.assert_allclose(program(angles)[:, 0], (1 + np.cos(angles) ** count) / 2, atol=1e-14)
    assert program.vjp(0.3, [2, 0]) == pytest.approx(
        -count * np.cos(0.3) ** (count - 1) * np.sin(0.3), abs=1e-14
    )


def test_a_thousand_measurements_of_one_qubit_stay_a_loop():
    circuit = qx.Circuit(1)
    angle = circuit.parameter("t")
    with circuit.repeat(1000):
        circuit.ry(angle, 0).measure(0)
    program = qx.compile(circuit, qx.expval(qx.Z(0)))
    expected = np.cos(0.03) ** 1000, -1000 * np.cos(0.03) ** 999 * np.sin(0.03)
    assert program.value_and_grad(0.03) == pytest.approx(expected, abs=1e-10)
    assert "loop" in program.ir()


def test_shots_that_share_a_history_share_its_simulation(monkeypatch):
    circuit = qx.Circuit(16).h(0)
    for wire in range(15):
        circuit.cx(wire, wire + 1)
    for wire in range(16):
        circuit.measure(wire)
        circuit.reset(wire)
    circuit.x(3).measure(3)
    rows, forward = [], Executor.forward
    monkeypatch.setattr(
        Executor,
        "forward",
        lambda self, inputs, *rest: rows.append(inputs.rows) or forward(self, inputs, *rest),
    )
    counts = qx.compile(circuit, qx.counts(100_000))(seed=0)
    assert sorted(counts) == ["0" * 16 + "1", "1" * 17]
    assert abs(counts["1" * 17] - 50_000) < 700
    assert max(rows) <= 2


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (
            "x q[1]; measure q[0] -> c[0]; measure q[1] -> c[1]; if (c == 2) x q[2]; measure q[2] -> c[0];",
            {"11": 1},
        ),
        (
            "x q[1]; measure q[0] -> c[0]; measure q[1] -> c[1]; if (c == 1) x q[2]; measure q[2] -> c[0];",
            {"01": 1},
        ),
        (
            "if (c == 0) x q[0]; if (c == 1) x q[1]; if (c == 4) x q[1]; measure q[0] -> c[0]; measure q[1] "
            "-> c[1];",
            {"10": 1},
        ),
        ("x q; reset q; x q[1]; measure q[0] -> c[0]; measure q[1] -> c[1];", {"01": 1}),
        (
            "h q[0]; x q[1]; measure q[0] -> c[0]; if (c == 1) reset q[1]; measure q[1] -> c[1];",
            {"01": 0.5, "10": 0.5},
        ),
        ("h q[0]; h q[1]; measure q[0] -> c[0]; if (c == 0) measure q[1] -> c[0];", {"0": 0.25, "1": 0.75}),
        ("h q[0]; x q[1]; measure q[0] -> c[0]; if (c == 1) measure q[1] -> c[1];", {"00": 0.5, "11": 0.5}),
        ("x q[0]; if (c == 3) measure q[0] -> c[1];", {"0": 1}),
    ],
)
def test_openqasm_registers_are_numbers_with_their_first_bit_lowest(options, statements, expected):
    exact, counts = qx.compile(
        qx.loads(HEADER + statements), (qx.probabilities(), qx.counts(200)), **options
    )(seed=0)
    wanted = np.zeros(len(exact))
    wanted[[int(key, 2) for key in expected]] = list(expected.values())
    np.testing.assert_allclose(exact, wanted, atol=1e-15)
    assert counts.keys() == expected.keys()


def test_appending_renumbers_bits_and_joins_conditions():
    circuit = qx.Circuit(4).x(3)
    with circuit.when(circuit.measure(3)):
        circuit.append(teleportation())
    for clone in (circuit, copy.deepcopy(circuit)):
        assert qx.compile(clone, qx.expval(qx.X(2)))(0.7) == pytest.approx(np.sin(0.7))
    assert "x if b0=1,b2=1" in str(circuit)


def test_an_exception_takes_back_a_block_and_its_bits():
    circuit = qx.Circuit(2)
    with pytest.raises(ValueError, match="out of range"), circuit.when(circuit.measure(0)):
        circuit.x(1).measure(1)
        circuit.x(2)
    assert (len(circuit), qx.compile(circuit, qx.counts(1))()) == (1, {"0": 1})


def test_too_many_histories_for_an_exact_average(monkeypatch):
    monkeypatch.setattr(history_tree, "_MOST_EXACT_HISTORIES", 100)
    circuit = qx.Circuit(2)
    with circuit.repeat(40):  # wire 1 remembers every outcome
        circuit.h(0).cry(1, 0, 1).rx(1, 1).measure(0)
    monkeypatch.setattr(history_tree, "_BATCH_BYTES", 1 << 14)
    with pytest.raises(ValueError, match=r"too many to average exactly.*trajectories=N"):
        qx.compile(circuit, qx.probabilities([0, 1]), method="statevector")()


def inside(circuit, bit, action):
    with circuit.when(bit, 1):
        action()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda c, bit: c.when(bit, 2), "has the values 0 to 1, got 2"),
        (lambda c, bit: c.when(0, 1), "expected a bit from circuit.measure"),
        (lambda c, bit: c.when([bit], [0, 1]), "1 bits and 2 values"),
        (lambda c, bit: c.when(qx.Circuit(1).measure(0)), "another circuit"),
        (lambda c, bit: (c.when(bit), c.x(1)), r"circuit.when\(...\) was never entered"),
        (lambda c, bit: inside(c, bit, c.copy), "condition that is still open"),
        (lambda c, bit: inside(c, bit, lambda: c.when(bit, 0).__enter__()), "cannot be both 1 and 0"),
        (lambda c, bit: bool(bit), r"with circuit.when\(bit, value\)"),
        (lambda c, bit: qx.compile(c.x(0)), "a measurement before the end the state is mixed"),
        (lambda c, bit: qx.compile(qx.Circuit(1).h(0).reset(0)), "with a reset the state is mixed"),
        (lambda c, bit: qx.Circuit(1).reset(0).inverse(), "wire 0 is reset"),
    ],
)
def test_bad_input(action, message):
    circuit = qx.Circuit(2)
    with pytest.raises(qx.QCompileError, match=message):
        action(circuit, circuit.measure(0))


def test_the_last_measurement_of_a_loop_is_terminal_as_if_written_out():
    circuit = qx.Circuit(1)
    with circuit.repeat(2), circuit.scan(circuit.parameter("t", 3)) as angle:
        circuit.reset(0).ry(angle, 0).measure(0)
    mean, chances = qx.compile(circuit, (qx.expval(qx.X(0)), qx.probabilities()))([0.1, 0.2, 0.7])
    assert [mean, chances[1]] == pytest.approx([np.sin(0.7), np.sin(0.35) ** 2], abs=1e-14)


def test_a_bit_that_is_never_written_is_zero_and_leaves_the_state_pure():
    circuit = qx.Circuit(2)
    with circuit.repeat(0):
        bit = circuit.measure(0)
    with circuit.when(bit, np.False_):
        circuit.x(1)
    program = qx.compile(circuit)
    assert [program().tolist(), program(initial_state=[0, 0, 1, 0]).tolist()] == [[0, 1, 0, 0], [0, 0, 0, 1]]


def test_wide_gates_under_a_condition(options):
    random, circuit = np.random.default_rng(0), qx.Circuit(8).h(7)
    unitary, phases = np.linalg.qr(random.normal(size=(128, 128)))[0], np.exp(1j * random.normal(size=128))
    with circuit.when(circuit.measure(7)):
        circuit.unitary(unitary, *range(7)).diagonal(phases, *range(7))
    target = phases * unitary[:, 0]
    program = qx.compile(circuit.h(7), (qx.fidelity(target, range(7)), qx.probabilities([7])), **options)
    assert program()[0] == pytest.approx((1 + abs(target[0]) ** 2) / 2, abs=1e-13)


def test_many_resets_choose_a_density_matrix_over_their_histories():
    circuit = qx.Circuit(13)
    with circuit.repeat(24):
        for wire in range(12):
            circuit.ry(0.9, wire).cx(wire, wire + 1)
        circuit.reset(0)
    assert "doubled" in qx.compile(circuit, qx.expval(qx.Z(12))).ir()


def test_histories_too_wide_to_hold_are_refused_before_they_are_cut_into_stages(monkeypatch):
    monkeypatch.delattr("qcompile.methods.histories.split_stages")
    circuit = qx.Circuit(2000).h(0)
    for wire in range(1999):
        circuit.cx(wire, wire + 1).measure(wire)
        circuit.h(wire)
    for wire in range(1999):  # so that every wire is needed to the end
        circuit.cry(1, wire + 1, wire).measure(wire)
    with pytest.raises(MemoryError, match=r"a state vector of \d+ wires needs"):
        qx.compile(circuit, qx.counts(10))()


def test_shots_after_many_postselections_are_not_drawn_by_rejection():
    circuit = qx.Circuit(2).h(1)
    for _ in range(60):
        circuit.h(0).cry(0.02, 0, 1).measure(0, postselect=1)
        circuit.reset(0)
    circuit.measure(1)
    shots = qx.compile(circuit, qx.samples(4000), method="histories")(seed=0)
    assert shots[:, :-1].all()
    assert shots[:, -1].mean() == pytest.approx(np.sin(np.pi / 4 + 0.6) ** 2, abs=0.012)


@pytest.mark.parametrize("stage", ["lowered", "optimized"])
def test_a_dump_keeps_the_value_of_a_postselected_bit(stage):
    circuit = qx.Circuit(2).h(0).cx(0, 1)
    circuit.measure(1)
    circuit.measure(0, postselect=1)
    text = qx.compile(circuit, (qx.probabilities(), qx.samples(5))).ir(stage)
    chances, shots = qx.compile(qx.ir.parse(text))()
    assert np.allclose(chances, [0, 0, 0, 1])
    assert shots.all()
    with pytest.raises(ValueError, match="positions of qubits"):
        qx.compile(qx.ir.parse(text.replace("inverted 1", "inverted 2")))
