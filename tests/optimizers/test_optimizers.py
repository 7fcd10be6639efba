"""The optimizers, against their formulas and SciPy."""

import numpy as np
import pytest
from scipy import optimize

import qcompile as qx
from qcompile import optimizers
from qcompile.optimizers.objective import OPTIMIZER, step_seed
from tests.helpers.objectives import NAMES, START, bowl, energy, noisy_bowl  # noqa: F401


def rosenbrock(x):
    return optimize.rosen(x), optimize.rosen_der(x)


@pytest.mark.parametrize("name", NAMES)
def test_every_optimizer_finds_the_singlet_whatever_the_chunk(energy, name):  # noqa: F811
    start, stepsize = START.copy(), {"adam": 0.1, "qnspsa": 0.1}.get(name)
    results = [qx.train(energy, start, optimizer=name, stepsize=stepsize, steps=260, chunk=n) for n in (1, 7)]
    assert energy(results[0].params) < -2.99
    assert np.array_equal(results[0].losses, results[1].losses)
    assert np.array_equal(results[0].params, results[1].params)
    assert results[0].losses[0] == pytest.approx(energy(START))
    assert results[0].validation_losses is None
    assert np.array_equal(start, START)


def test_descent_and_adam_follow_their_formulas():
    result = qx.train(bowl, [1.0, -2.0], optimizer="gd", stepsize=0.25, steps=3, chunk=2)
    assert (result.status, result.steps) == ("max_steps", 3)
    np.testing.assert_allclose(result.losses, [5, 5 / 4, 5 / 16])
    np.testing.assert_allclose([result.params, result.best_params], [[1 / 8, -1 / 4], [1 / 4, -1 / 2]])
    x, mean, square = np.array([1.0, -2.0]), 0, 0
    for k in range(1, 21):
        mean, square = 0.8 * mean + 0.2 * 2 * x, 0.9 * square + 0.1 * 4 * x**2
        x = x - 0.05 * mean / (1 - 0.8**k) / (np.sqrt(square / (1 - 0.9**k)) + 0.01)
    adam = optimizers.Adam(beta1=0.8, beta2=0.9, epsilon=0.01)
    np.testing.assert_allclose(qx.train(bowl, [1, -2], optimizer=adam, stepsize=0.05, steps=20).params, x)


@pytest.mark.parametrize(("name", "method"), [("bfgs", "BFGS"), ("lbfgs", "L-BFGS-B")])
def test_quasi_newton_methods_keep_pace_with_scipys(name, method):
    start = np.full(8, -0.5)
    theirs = optimize.minimize(rosenbrock, start, jac=True, method=method, tol=1e-12)
    ours = qx.train(rosenbrock, start, optimizer=name)
    assert ours.status == "converged"
    np.testing.assert_allclose(ours.params, theirs.x, atol=1e-5)
    assert ours.steps <= 1.5 * theirs.nit
    assert np.all(np.diff(ours.losses) <= 0)


def ising_energy(wires, layers):
    circuit = qx.Circuit(wires)
    angles = circuit.parameter("w", 2 * layers * wires)
    qx.templates.hardware_efficient(circuit, angles.reshape(layers, wires, 2))
    return qx.compile(circuit, qx.expval(qx.templates.ising(wires))).value_and_grad


def ellipsoid(x):
    weights = np.geomspace(1, 100, len(x))
    return weights @ x**2, 2 * weights * x


@pytest.mark.parametrize(("name", "method"), [("bfgs", "BFGS"), ("lbfgs", "L-BFGS-B")])
@pytest.mark.parametrize(
    ("build", "size"),
    [
        (lambda: ellipsoid, 3),
        (lambda: ellipsoid, 40),
        (lambda: rosenbrock, 2),
        (lambda: rosenbrock, 3),
        pytest.param(lambda: ising_energy(2, 2), 8, marks=pytest.mark.slow),
        pytest.param(lambda: ising_energy(3, 2), 12, marks=pytest.mark.slow),
    ],
)
def test_quasi_newton_methods_take_about_scipys_evaluations(name, method, build, size):
    def counted(x, seed):
        calls.append(seed)
        return objective(x)

    objective, calls, their_calls = build(), [], 0
    for start in np.random.default_rng(0).normal(size=(4, size)):
        theirs = optimize.minimize(objective, start, jac=True, method=method)
        ours = qx.train(counted, start, optimizer=name)
        assert ours.status == "converged"
        assert objective(ours.params)[0] - theirs.fun < 1e-8 * (ours.losses[0] - theirs.fun)
        their_calls += theirs.nfev
    assert len(calls) <= 1.5 * their_calls


@pytest.mark.slow
@pytest.mark.parametrize(("name", "method"), [("bfgs", "BFGS"), ("lbfgs", "L-BFGS-B")])
def test_quasi_newton_methods_do_not_creep_on_in_a_flat_minimum(name, method):
    def counted(x):
        calls.append(x)
        return objective(x)

    objective, calls, ratios, gaps = ising_energy(4, 3), [], [], []
    for start in np.random.default_rng(0).normal(size=(9, 24)):
        calls.clear()
        theirs = optimize.minimize(objective, start, jac=True, method=method)
        gaps.append(objective(qx.train(counted, start, optimizer=name).params)[0] - theirs.fun)
        ratios.append(len(calls) / theirs.nfev)
    # Medians, since the two may take different ways across a plateau.
    assert np.median(ratios) < 1.3 and np.median(gaps) < 1e-6


@pytest.mark.parametrize("name", ["bfgs", "lbfgs"])
@pytest.mark.parametrize("distance", [10, 30, 100])
def test_the_floor_of_a_narrow_valley_is_not_taken_for_its_minimum(name, distance):
    result = qx.train(rosenbrock, distance * np.array([-1.2, 1]), optimizer=name)
    assert result.status == "converged"
    np.testing.assert_allclose(result.params, 1, atol=1e-4)


@pytest.mark.parametrize("name", ["bfgs", "lbfgs"])
def test_quasi_newton_methods_refuse_a_stochastic_loss(name):
    def quiet_at_the_start(x, seed):
        return bowl(x - 1 - 0.1 * x * np.random.default_rng(seed).normal())

    random, model = np.random.default_rng(0), two_angles()
    minibatches = qx.losses.MSE(model, {"a": [0.1, 0.2, 0.3]}, [0, 0, 0], batch_size=2)
    for objective in (noisy_bowl, quiet_at_the_start, lambda x: noisy_bowl(x, random)):
        with pytest.raises(qx.QCompileError, match="needs an exact loss"):
            qx.train(objective, [0.0], optimizer=name)
    with pytest.raises(qx.QCompileError, match="needs an exact loss"):
        qx.train(minibatches, 1.0, optimizer=name)
    fixed = qx.train(noisy_bowl, [1.0], optimizer=name, objective_kwargs={"seed": 3})
    assert fixed.params == pytest.approx([0.1 * np.random.default_rng(3).normal()])


def test_the_first_guess_backs_away_from_what_a_program_refuses():
    circuit = qx.Circuit(1)
    circuit.ry(2 * np.arcsin(circuit.parameter("x")), 0)
    chance = qx.compile(circuit, qx.expval(0.01 * qx.Z(0)))  # 0.01·(1 - 2x²), for |x| up to 1

    def objective(x):
        value, gradient = chance.value_and_grad(x)
        return value + 0.04 * (x - 0.25) ** 2, gradient + 0.08 * (x - 0.25)

    assert qx.train(objective, 0.3, optimizer="lbfgs").params == pytest.approx(0.5)


def test_a_line_search_backs_away_from_what_is_not_finite():
    def barrier(x):
        return (100 * x[0] - np.log(x[0]), 100 - 1 / x) if x[0] > 0 else (np.nan, x)

    assert qx.train(barrier, [0.3], optimizer="lbfgs").params == pytest.approx([0.01])


@pytest.mark.parametrize("name", ["bfgs", "lbfgs"])
@pytest.mark.parametrize(
    "objective",
    [lambda x: (x @ x, -2 * x), lambda x: (np.cos(x).sum() - 100, np.sin(x)), lambda x: (1.0, np.ones(2))],
    ids=["negated", "negated and periodic", "of a constant"],
)
def test_a_search_that_a_wrong_gradient_stops_has_not_converged(name, objective):
    with pytest.warns(RuntimeWarning, match="stopped without converging") as caught:
        assert qx.train(objective, [1.0, -2.0], optimizer=name).status == "diverged"
    assert caught[0].filename == __file__


@pytest.mark.parametrize("name", ["bfgs", "lbfgs"])
@pytest.mark.parametrize(
    "objective",
    [
        lambda x: (np.abs(x).sum(), np.where(x < 0, -1.0, 1.0)),
        lambda x: (np.float32(np.cos(1000 * x).sum()), -1000 * np.sin(1000 * x)),
    ],
    ids=["a kink", "ripples in single precision"],
)
def test_a_search_that_ends_at_a_steep_minimum_has_converged(name, objective):
    assert qx.train(objective, [0.7], optimizer=name).status == "converged"


def two_angles():
    circuit = qx.Circuit(1)
    circuit.ry(circuit.parameter("a"), 0).rz(circuit.parameter("b"), 0)
    return qx.compile(circuit, qx.expval(qx.X(0)))


def test_the_natural_gradient_takes_names_in_any_order():
    a, b = 0.4, 0.7
    gradient, metric = (
        np.array([np.cos(a) * np.cos(b), -np.sin(a) * np.sin(b)]),
        np.array([1, np.sin(a) ** 2]) / 4,
    )
    found = qx.train(two_angles(), {"b": b, "a": a}, optimizer="qng", steps=1).params
    np.testing.assert_allclose([found["a"], found["b"]], [a, b] - 0.05 * gradient / (metric + 0.01))


def test_qnspsa_follows_its_formula():
    def state(a, b):
        return np.array([np.cos(a / 2) * np.exp(-0.5j * b), np.sin(a / 2) * np.exp(0.5j * b)])

    def loss(x):
        return np.sin(x[0]) * np.cos(x[1])

    def fidelity(x, shift):
        return abs(np.vdot(state(*x), state(*x + shift))) ** 2

    x, samples = np.array([0.4, 0.7]), [np.eye(2)]
    for k in range(6):
        c, gradients, metrics = 0.1 / (k + 1) ** 0.101, [], []
        for u, v in zip(
            *np.random.default_rng(step_seed(5, OPTIMIZER, k)).choice([-1, 1], (2, 3, 2)), strict=True
        ):
            gradients.append(u * (loss(x + c * u) - loss(x - c * u)) / (2 * c))
            delta = (
                fidelity(x, c * (u + v)) - fidelity(x, c * u) - fidelity(x, c * (v - u)) + fidelity(x, -c * u)
            )
            metrics.append(-delta * (np.outer(u, v) + np.outer(v, u)) / (8 * c**2))
        samples.append(np.mean(metrics, axis=0))
        values, basis = np.linalg.eigh(np.mean(samples, axis=0))
        x = x - 0.05 / (k + 3) ** 0.602 * basis @ (
            basis.T @ np.mean(gradients, axis=0) / (abs(values) + 0.01)
        )
    optimizer = optimizers.QNSPSA(resamplings=3, stability=2)
    found = qx.train(two_angles(), {"a": 0.4, "b": 0.7}, optimizer=optimizer, steps=6, seed=5).params
    np.testing.assert_allclose([found["a"], found["b"]], x, atol=1e-12)


def test_spsa_takes_values_alone_and_blocks_a_rise():
    wild = optimizers.SPSA(stepsize=2)
    assert np.diff(qx.train(lambda x: x @ x, np.ones(4), optimizer=wild, steps=40).losses).max() > 0
    blocked = qx.train(
        lambda x: x @ x, np.ones(4), optimizer=optimizers.SPSA(stepsize=2, blocking=True), steps=150
    )
    assert np.diff(blocked.losses).max() <= 0
    assert blocked.losses[-1] < 1e-3


def test_spsa_trains_on_shots():
    circuit = qx.Circuit(1)
    circuit.ry(circuit.parameter("a"), 0)
    program = qx.compile(circuit, qx.expval(qx.Z(0), shots=200))
    runs = [qx.train(program, 2.0, optimizer="spsa", stepsize=1, steps=60) for _ in range(2)]
    assert np.cos(runs[0].params) < -0.99
    assert np.array_equal(runs[0].losses, runs[1].losses)
