"""The CVaR loss, against a sorted distribution from the oracle."""

import numpy as np
import pytest

import qcompile as qx
from qcompile.losses import CVaR
from tests.helpers.oracle import Case, assert_close, derivative

COST = qx.Z(0) @ qx.Z(1) + qx.Z(1) @ qx.Z(3) - 0.5 * qx.Z(3) + 2


def lowest_mean(values, chances, alpha):
    total, left = 0.0, alpha
    for value, chance in sorted(zip(values, chances, strict=True)):
        total += value * min(chance, left)
        left -= min(chance, left)
    return total / alpha


@pytest.mark.parametrize("wires", [None, [3, 0, 1]])
def test_the_value_and_the_gradient(wires):
    case = Case(4, 4, 20)
    z = 1 - 2 * np.indices([2] * 4).reshape(4, -1)
    costs = z[0] * z[1] + z[1] * z[3] - 0.5 * z[3] + 2
    program = qx.compile(case.circuit, qx.probabilities(wires))
    for alpha in (0.35, 0.7, 1):

        def formula(values, alpha=alpha):
            return lowest_mean(costs, abs(case.state(values)) ** 2, alpha)

        loss = CVaR(program, COST, alpha)
        value, gradient = loss.value_and_grad(case.values)
        assert_close([value, loss(case.values)], [formula(case.values)] * 2)
        assert_close(gradient, derivative(formula, case.values))
        assert abs(gradient).max() > 0.01


def test_a_qutrit():
    circuit = qx.Circuit(dims=[3, 2])
    circuit.ry(circuit.parameter("t"), 0, levels=(0, 2)).x(1)
    observable = qx.Hermitian(np.diag([-5, 0, 1]), 0) @ qx.Z(1)
    loss = CVaR(qx.compile(circuit, qx.probabilities([1, 0])), observable, 0.5)
    low = np.sin(0.5) ** 2
    assert_close(loss.value_and_grad(1.0), [(-low + 5 * (0.5 - low)) / 0.5, -6 * np.sin(1.0)])
    for wrong, message in (
        (qx.Hermitian(np.ones((3, 3)), 0), r"matrix on the wires \[0\] is not"),
        (1j * observable, "not Hermitian"),
    ):
        with pytest.raises(qx.QCompileError, match=message):
            CVaR(qx.compile(circuit, qx.probabilities()), wrong, 0.5)


def product_state():
    circuit = qx.Circuit(4)
    for wire, angle in enumerate(circuit.parameter("t", 4)):
        circuit.ry(angle, wire)
    return circuit


def test_training_resumes_only_the_same_loss(tmp_path):
    program, start = qx.compile(product_state(), qx.probabilities()), np.full(4, 1.4)
    options = {"stepsize": 0.05, "checkpoint": tmp_path / "run.npz"}
    qx.train(CVaR(program, COST, 0.5), start, steps=5, **options)
    for loss, part in ((CVaR(program, COST, 0.4), "alpha"), (CVaR(program, -COST, 0.5), "observable")):
        with pytest.raises(qx.QCompileError, match=f"differs in the {part}"):
            qx.train(loss, start, **options)
    resumed = qx.train(CVaR(program, COST, 0.5), start, steps=60, **options)
    whole = qx.train(CVaR(program, COST, 0.5), start, steps=60, stepsize=0.05)
    assert np.array_equal(resumed.losses, whole.losses) and resumed.losses[-1] == -0.5


def test_refusals():
    circuit = product_state()
    program, measured = qx.compile(circuit, qx.probabilities()), product_state()
    measured.measure(2)
    for arguments, message in [
        ((program, COST + qx.X(2), 0.5), r"diagonal, but it has X\(2\)"),
        ((program, 1j * COST, 0.5), "not Hermitian"),
        ((program, qx.Z(4), 0.5), "wire 4"),
        ((program, np.eye(16), 0.5), "Hermitian"),
        ((program, COST, 0), "above 0 and at most 1"),
        ((program, COST, 1.5), "above 0 and at most 1"),
        ((qx.compile(circuit, qx.expval(COST)), COST, 0.5), "must be probabilities"),
        ((qx.compile(circuit, qx.probabilities([0, 1])), COST, 0.5), r"wires \[3\]"),
        ((qx.compile(measured, qx.probabilities()), qx.Z(0), 0.5), "measured bits"),
        ((qx.compile(program.module("lowered")), COST, 0.5), "not a module"),
    ]:
        with pytest.raises(qx.QCompileError, match=message):
            CVaR(*arguments)
    weighted = circuit.parameter("w") * COST
    with pytest.raises(qx.QCompileError, match="depends on a parameter"):
        CVaR(qx.compile(circuit, qx.probabilities()), weighted, 0.5)
