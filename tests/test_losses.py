"""The built-in losses, on one qubit whose outputs are formulas."""

import numpy as np
import pytest
from scipy import optimize, special

import qcompile as qx
from qcompile.losses import KL, MSE, CrossEntropy

X, W = np.linspace(-1, 1, 6), np.array([0.7, 1.2])
LABELS = np.array([0, 1, 1, 0, 1, 0])


def model(output):
    circuit = qx.Circuit(1)
    x, w = circuit.parameter("x"), circuit.parameter("w", 2)
    return qx.compile(circuit.ry(w[0] * x + w[1], 0), output)


def angles(w):
    return w[0] * X + w[1]


def chances(angle):
    return np.stack([np.cos(angle / 2), np.sin(angle / 2)], axis=-1) ** 2


def check(loss, formula):
    value, gradient = loss.value_and_grad(W)
    assert value == pytest.approx(formula(W)) == loss({"w": W})
    np.testing.assert_allclose(gradient, optimize.approx_fprime(W, formula), atol=1e-6)
    assert np.array_equal(loss.value_and_grad({"w": W})[1]["w"], gradient)


def test_mean_squared_error():
    check(MSE(model(qx.expval(qx.Z(0))), X, X[:, None]), lambda w: np.mean((np.cos(angles(w)) - X) ** 2))
    targets = np.eye(2)[LABELS]
    check(
        MSE(model(qx.probabilities()), {"x": X}, targets),
        lambda w: np.mean((chances(angles(w)) - targets) ** 2),
    )


@pytest.mark.parametrize("targets", [LABELS, LABELS == 1, np.eye(2)[LABELS]])
def test_cross_entropy(targets):
    rows = np.arange(6), LABELS
    check(
        CrossEntropy(model(qx.probabilities()), X, targets),
        lambda w: -np.log(chances(angles(w))[rows]).mean(),
    )
    check(
        CrossEntropy(model(qx.expval([qx.Z(0), qx.X(0)])), X, targets),
        lambda w: -special.log_softmax([np.cos(angles(w)), np.sin(angles(w))], axis=0).T[rows].mean(),
    )


@pytest.mark.parametrize("target", [[0.3, 0.7], [0, 1]])
def test_divergence(target):
    loss = KL(model(qx.probabilities()).bind({"x": 1}), target)
    check(loss, lambda w: special.rel_entr(target, chances(w.sum())).sum())
    assert loss([1e-9, 0]) == pytest.approx(special.rel_entr(target, chances(1e-9)).sum(), rel=1e-12)


def test_an_impossible_outcome_costs_infinity():
    program = model(qx.probabilities())
    assert KL(program.bind({"x": 1}), [1, 0]).value_and_grad([0, 0])[0] == 0
    for loss in (KL(program.bind({"x": 1}), [0.5, 0.5]), CrossEntropy(program, X, LABELS)):
        assert loss([0, 0]) == np.inf
        with pytest.raises(qx.QCompileError, match="has probability 0"):
            loss.value_and_grad([0, 0])


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs", "spsa"])
@pytest.mark.parametrize("first_angle", [0, np.pi])
def test_training_leaves_a_start_with_an_impossible_outcome(optimizer, first_angle):
    # At the start, the first row cannot give its class: exactly so at 0, and up to rounding at pi.
    inputs, labels = np.array([first_angle, 1.0]), [1, 1] if first_angle == 0 else [0, 0]
    loss = CrossEntropy(model(qx.probabilities()), inputs, labels)
    result = qx.train(loss, [1.0, 0.0], optimizer=optimizer, stepsize=0.2, steps=30)
    assert result.status != "diverged"
    assert loss(result.params) < (1 if optimizer == "spsa" else 0.1)  # SPSA needs more steps


def test_training_that_stays_at_an_impossible_outcome_has_not_converged():
    loss = KL(model(qx.probabilities()).bind({"x": 1}), [0.5, 0.5])
    with pytest.warns(RuntimeWarning, match="still has probability 0"):
        assert qx.train(loss.value_and_grad, [0.0, 0.0], optimizer="lbfgs").status == "diverged"


def test_projectors_may_be_probabilities_or_logits():
    program, rows = model(qx.expval([(1 + qx.Z(0)) / 2, (1 - qx.Z(0)) / 2])), (np.arange(6), LABELS)
    check(CrossEntropy(program, X, LABELS, softmax=False), lambda w: -np.log(chances(angles(w))[rows]).mean())
    check(
        CrossEntropy(program, X, LABELS, softmax=True),
        lambda w: -special.log_softmax(chances(angles(w)), axis=1)[rows].mean(),
    )
    qutrit = qx.Circuit(dims=[3])
    qutrit.ry(qutrit.parameter("x"), 0, levels=(0, 1))
    levels = qx.compile(qutrit, qx.expval([qx.Hermitian(np.diag(row), 0) for row in np.eye(3)]))
    for each in (program, levels):
        with pytest.raises(qx.QCompileError, match="pass softmax=False if they are"):
            CrossEntropy(each, X, LABELS)
    with pytest.raises(qx.QCompileError, match="always sum to 1"):
        CrossEntropy(model(qx.expval([qx.Z(0), qx.X(0)])), X, LABELS, softmax=False)


def test_bare_rows_that_fit_two_parameters_are_refused():
    circuit = qx.Circuit(1)
    circuit.ry(circuit.parameter("weight") * circuit.parameter("x"), 0)
    program = qx.compile(circuit, qx.expval(qx.Z(0)))
    with pytest.raises(qx.QCompileError, match=r"fit each of the parameters \['weight', 'x'\]"):
        MSE(program, X, np.cos(2 * X))
    assert MSE(program, {"x": X}, np.cos(2 * X))(2.0) == pytest.approx(0, abs=1e-20)


def test_minibatches_are_distinct_rows_and_unbiased():
    loss = MSE(model(qx.expval(qx.Z(0))), X, X, batch_size=5)
    errors = (np.cos(angles(W)) - X) ** 2
    found = {round(loss.value_and_grad(W, seed=seed)[0], 12) for seed in range(60)}
    np.testing.assert_allclose(sorted(found), np.sort(errors.sum() - errors) / 5)
    assert loss(W) == pytest.approx(errors.mean())


def test_states_as_inputs():
    states = np.sqrt(chances(X + 1))
    loss = MSE(model(qx.expval(qx.Z(0))).bind({"x": 1}), {"initial_state": states}, X)
    check(loss, lambda w: np.mean((np.cos(X + 1 + w.sum()) - X) ** 2))


def test_natural_gradients_see_the_mean_over_the_rows():
    loss, slopes = MSE(model(qx.expval(qx.Z(0))), X, np.cos(X + 1)), np.stack([X, np.ones(6)])
    np.testing.assert_allclose(loss.metric_tensor(W), slopes @ slopes.T / 24, atol=1e-12)
    assert loss.fidelity(W, 2 * W) == pytest.approx(np.mean(np.cos(angles(W) / 2) ** 2))
    for name in ("qng", "qnspsa"):
        assert qx.train(loss, W, optimizer=name, stepsize=0.2, steps=60).losses[-1] < 0.05 * loss(W)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MSE(model(qx.expval(qx.Z(0))), X, X[:5]), r"outputs' shape \(6,\), got \(5,\)"),
        (lambda: MSE(model(qx.expval(qx.Z(0))), np.ones((6, 2)), X), "rows of shape .*another parameter"),
        (lambda: MSE(model(qx.expval(qx.Z(0))), {"y": X}, X), "unknown parameter 'y'"),
        (lambda: MSE(model(qx.expval(qx.Z(0))), [], []), "one or more rows"),
        (lambda: MSE(model(qx.expval(qx.Z(0))), X, X, batch_size=0), "batch_size must be at least 1"),
        (lambda: MSE(model(qx.expval(qx.Z(0))), X, X)(np.ones((6, 2))), r"has shape \(2,\), got \(6, 2\)"),
        (lambda: MSE(model(qx.expval(qx.Z(0))), {}, X), "inputs is empty"),
        (lambda: MSE(model(qx.expval(qx.Z(0))), X, X, batch_size=2)(W, seed=-1), "seed must be .* got -1"),
        (lambda: KL(model(qx.probabilities()).bind({"x": X}), [1, 0])(W), "bound to a batch of 6 rows"),
        (lambda: MSE(model(qx.state()), X, X), "not state"),
        (lambda: MSE(print, X, X), "expected a Program"),
        (lambda: CrossEntropy(model(qx.expval(qx.Z(0))), X, LABELS), "one for each class"),
        (lambda: CrossEntropy(model(qx.probabilities()), X, 2 * LABELS - 1), "0 to 1, got -1 in row 0"),
        (lambda: KL(model(qx.probabilities()), [3, 1]), "sum to 1.*a sum of 4"),
        (lambda: KL(model(qx.expval(qx.Z(0))), [1]), "must be probabilities"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(qx.QCompileError, match=message):
        build()
