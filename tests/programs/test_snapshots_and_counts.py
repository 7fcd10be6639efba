"""Snapshots, and loops whose count comes with the call, against circuits that are written out."""

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir
from qcompile.backends.common import checkpoints
from tests.helpers.oracle import assert_close
from tests.helpers.paths import DATA

OBSERVABLE = qx.Z(0) @ qx.Y(1) + qx.X(2)


def new_circuit():
    circuit = qx.Circuit(3)
    return circuit.h(2), circuit.parameter("w", 2)


def add_step(circuit, w, is_noisy):
    circuit.rx(w[0], 0).cx(0, 1).swap(0, 2).ry(w[1], 1).rzz(0.4, 1, 2)
    if is_noisy:
        circuit.amplitude_damp(w[0] ** 2, 1)


def after(steps, output, is_noisy):
    circuit, w = new_circuit()
    for _ in range(steps):
        add_step(circuit, w, is_noisy)
    return qx.compile(circuit, output)


@pytest.mark.parametrize("is_noisy", [False, True])
@pytest.mark.parametrize("output", [qx.expval(OBSERVABLE), qx.variance(OBSERVABLE), qx.purity([1])], ids=repr)
def test_a_time_series_and_its_derivatives(monkeypatch, output, is_noisy):
    monkeypatch.setattr(checkpoints, "_BUDGET", 0)
    circuit, w = new_circuit()
    with circuit.repeat(2), circuit.repeat(3):
        add_step(circuit, w, is_noisy)
        circuit.snapshot("series", output).snapshot("unused", qx.density_matrix())
    program, values = qx.compile(circuit, qx.snapshot("series")), np.array([0.5, -0.8])
    each = [after(steps, output, is_noisy).value_and_grad(values) for steps in range(1, 7)]
    series, jacobian = (np.reshape(part, (2, 3, *np.shape(part[0]))) for part in zip(*each, strict=True))
    assert_close(program([values, values]), [series, series])
    assert_close(program.jacobian(values), jacobian)
    assert_close(program.jvp(values, [1, 2])[1], jacobian @ [1, 2])


def test_a_snapshot_of_the_state_is_not_the_final_state():
    circuit, w = new_circuit()
    add_step(circuit, w, False)
    circuit.snapshot("early", qx.state()).x(0)
    program, early = qx.compile(circuit, qx.snapshot("early")), after(1, qx.state(), False)
    assert_close(program([0.5, 1]), early([0.5, 1]))
    assert_close(program.parameter_shift([0.5, 1]), early.jacobian([0.5, 1]))
    assert_close(qx.compile(ir.parse(program.ir()))([0.5, 1]), early([0.5, 1]))
    with pytest.raises(qx.QCompileError, match=r"no snapshot 'late'; it has \['early'\]"):
        qx.compile(circuit, qx.snapshot("late"))


@pytest.mark.parametrize("is_noisy", [False, True])
def test_counts_by_row_compile_once(is_noisy):
    circuit, w = new_circuit()
    with circuit.repeat(circuit.parameter("n", dtype=int)):
        add_step(circuit, w, is_noisy)
    program, counts, values = qx.compile(circuit, qx.expval(OBSERVABLE)), [3, 0, 1, 3], np.array([0.5, -0.8])
    each = [after(steps, qx.expval(OBSERVABLE), is_noisy) for steps in counts]
    found, gradient = program.value_and_grad({"w": values, "n": counts})
    assert_close(found, [one(values) for one in each])
    assert_close(gradient["w"], sum(one.value_and_grad(values)[1] for one in each))
    assert_close(program.hessian({"w": values, "n": counts}), [one.hessian(values) for one in each])
    executable = program._engine.variant("by parameters").executable
    assert len({id(executable._for_counts(count).schedule.placer) for count in counts}) == 1


@pytest.mark.parametrize("options", [{}, {"method": "trajectories"}])
def test_samples_for_each_count(options):
    circuit = qx.Circuit(2)
    with circuit.repeat(circuit.parameter("n", dtype=int)):
        circuit.cx(1, 0).x(1).phase_flip(0.5, 0)
    counts = qx.compile(circuit, qx.counts(7), **options)([2, 0, 3, 5], seed=0)
    assert list(counts) == [{"10": 7}, {"00": 7}, {"11": 7}, {"01": 7}]


def test_version_2_of_the_text():
    text = (DATA / "ir_version_2.txt").read_text()
    module = ir.parse(text)
    assert ir.to_text(module) == text
    early, values, late = qx.compile(module)({"n": 3, "c": 0.6})
    assert_close([early, values, late], [0.6**2 - 0.8**2, 1.2, np.cos(2 * np.arccos(0.6) + 0.3)])


def test_gates_after_a_snapshot_add_nothing_to_its_shift_rule():
    circuit = qx.Circuit(1)
    x = circuit.parameter("x")
    with circuit.repeat(3):
        circuit.ry(x, 0).snapshot("states", qx.state())
    halves = np.arange(1, 4) / 2
    expected = halves[:, None] * np.column_stack([-np.sin(0.3 * halves), np.cos(0.3 * halves)])
    assert_close(qx.compile(circuit, qx.snapshot("states")).parameter_shift(0.3), expected)
    circuit.snapshot("near", qx.fidelity([np.cos(x), np.sin(x)])).bit_flip(0.1, 0)
    with pytest.raises(qx.QCompileError, match="no shift rule"):
        qx.compile(circuit, qx.snapshot("near")).parameter_shift(0.3)
