"""The training loop and its optimizers, against formulas and SciPy."""

import io
import itertools
import sys

import numpy as np
import pytest
from scipy import optimize

import qcompile as qx
from qcompile import optimizers
from qcompile.training.objective import OPTIMIZER, step_seed

NAMES = ["gd", "adam", "bfgs", "lbfgs", "qng", "spsa", "qnspsa"]
START = np.array([[0.3, -0.8], [1.1, 0.4]])


@pytest.fixture(scope="module")
def energy():
    circuit = qx.Circuit(2)
    for first, second in circuit.parameter("theta", (2, 2)):
        circuit.ry(first, 0).ry(second, 1).cx(0, 1)
    return qx.compile(circuit, qx.expval(sum(each(0) @ each(1) for each in (qx.X, qx.Y, qx.Z))))


def bowl(x):
    return x @ x, 2 * x


def noisy_bowl(x, seed):
    centre = 0.1 * np.random.default_rng(seed).normal(size=x.shape)
    return bowl(x - centre)


def rosenbrock(x):
    return optimize.rosen(x), optimize.rosen_der(x)


def scripted(losses):
    remaining = iter(losses)
    return lambda x: (next(remaining), np.ones_like(x))


@pytest.mark.parametrize("name", NAMES)
def test_every_optimizer_finds_the_singlet_whatever_the_chunk(energy, name):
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


def test_seeds_are_fresh_and_validation_has_its_own():
    seen = {"training": [], "validation": []}

    def recording(x, role, seed):
        seen[role].append(seed)
        return noisy_bowl(x, seed)

    options = {"objective_kwargs": {"role": "training"}, "validation_kwargs": {"role": "validation"}}
    result = qx.train(recording, np.ones(3), steps=50, **options)
    assert len({*seen["training"], *seen["validation"]}) == 100
    assert np.array_equal(result.losses, qx.train(noisy_bowl, np.ones(3), steps=50).losses)
    assert not np.array_equal(result.losses, qx.train(noisy_bowl, np.ones(3), steps=50, seed=1).losses)


@pytest.mark.parametrize("chunk", [1, 3, 1000])
def test_overfitting_stops_early_with_the_best_parameters(chunk):
    options = {"optimizer": "gd", "stepsize": 0.01, "convergence_interval": 10, "chunk": chunk}
    result = qx.train(bowl, [1.0], validation=lambda x: (x[0] - 0.98**12) ** 2, **options)
    assert (result.status, result.steps) == ("early_stopped", 30)
    assert result.best_params == pytest.approx([0.98**12])
    np.testing.assert_allclose(result.validation_losses, (0.98 ** np.arange(30) - 0.98**12) ** 2, atol=1e-15)


def test_a_level_validation_loss_does_not_hide_an_explosion():
    assert qx.train(bowl, [1.0], optimizer="gd", stepsize=1.1, validation=lambda x: 0.5).status == "diverged"


def test_a_tuple_of_outputs_is_not_cut_to_its_first():
    circuit = qx.Circuit(1)
    both = qx.compile(circuit.ry(circuit.parameter("a"), 0), (qx.expval(qx.Z(0)), qx.expval(qx.X(0))))
    with pytest.raises(qx.QCompileError, match="output is a tuple"):
        qx.train(both, 1.0, optimizer="spsa")


def test_calling_a_users_model_is_not_taken_for_its_loss():
    class Model:
        value_and_grad, __call__ = staticmethod(bowl), pytest.fail

    assert qx.train(Model(), [2.0], optimizer="spsa", validation=Model(), steps=1).losses == [4]


@pytest.mark.parametrize("name", ["gd", "adam", "bfgs", "spsa"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_loss_that_is_not_finite_ends_the_run_with_finite_parameters(name, bad):
    result = qx.train(lambda x: (bad, x), [1.0], optimizer=name)
    assert (result.status, result.steps, *result.params, *result.best_params) == ("diverged", 1, 1, 1)


def test_a_gradient_that_is_not_finite_is_withheld():
    result = qx.train(lambda x: (x[0], np.where(x > 0.85, 1, np.inf)), [1.0], optimizer="gd")
    assert (result.status, result.steps) == ("diverged", 3)
    assert result.params == pytest.approx([0.8])
    with pytest.raises(ValueError, match="step 2 diverged"):
        list(qx.training_steps(scripted([1.0, 2.0, np.nan]), [1.0]))


def test_the_iterator_and_the_callback_see_the_same_chunks():
    def stop(item):
        seen.append(item)
        item.params["x"][:] = item.state["sum"][:] = 99  # these are copies
        return item.step >= 12

    def named(params, seed):
        value, gradient = noisy_bowl(params["x"], seed)
        return value, {"x": gradient}

    seen, start = [], {"x": np.ones(2)}
    result = qx.train(named, start, chunk=4, callback=stop)
    items = list(itertools.islice(qx.training_steps(named, start, chunk=4), 3))
    assert result.status == "early_stopped"
    assert [item.step for item in seen] == [item.step for item in items] == [4, 8, 12]
    assert np.array_equal(np.concatenate([item.losses for item in items]), result.losses)
    assert np.array_equal(items[-1].params["x"], result.params["x"])


def test_ctrl_c_returns_the_last_whole_step():
    def impatient(x):
        if x[0] < 0.6:
            raise KeyboardInterrupt
        return 0.0

    result = qx.train(bowl, [1.0], optimizer="gd", validation=impatient, chunk=100)
    assert (result.status, result.steps, len(result.losses), len(result.validation_losses)) == (
        "interrupted",
        3,
        3,
        3,
    )
    assert result.params == pytest.approx([0.8**3])


@pytest.mark.parametrize(
    ("is_terminal", "progress"), list(itertools.product([False, True], [None, False, True]))
)
def test_the_bar_shows_on_terminals(monkeypatch, is_terminal, progress):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    qx.train(bowl, [1.0], steps=5, progress=progress)
    assert ("5/5" in stream.getvalue()) == (is_terminal if progress is None else progress)


def test_the_plot_has_both_curves():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    result = qx.train(bowl, [1.0], optimizer="gd", steps=30, validation=lambda x: 2 * x @ x)
    ax = result.plot(figure.subplots())
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], [result.losses, 2 * result.losses])
    assert ax.get_yscale() == "log"


@pytest.mark.parametrize(
    ("objective", "params", "options", "message"),
    [
        (
            bowl,
            [1],
            {"optimizer": "newton"},
            "unknown optimizer 'newton'; use one of 'gd', 'adam', .*'qnspsa'",
        ),
        (bowl, [1], {"optimizer": optimizers.Adam}, "object such as"),
        (bowl, [1], {"stepsize": 0}, "stepsize must be positive"),
        (bowl, [1], {"progress": "no"}, "progress must be True or False"),
        (bowl, [1], {"steps": -1}, "steps must be at least 0"),
        (bowl, [1], {"chunk": 0}, "chunk must be at least 1"),
        (bowl, [1], {"convergence_interval": 1}, "at least 2"),
        (bowl, [1], {"seed": 0.5}, "seed must be an integer"),
        (bowl, [1], {"optimizer": "qng"}, "qng needs the circuit's states"),
        (bowl, np.ones(10**6), {"optimizer": "bfgs"}, "BFGS on 1000000 parameters needs.*'lbfgs'"),
        (bowl, [1], {"optimizer": optimizers.LBFGS(memory=10**13)}, "L-BFGS on 1 .*a smaller memory"),
        (bowl, [np.nan], {}, "params must be finite"),
        (bowl, {}, {}, "nothing to train"),
        (3, [1], {}, "must be a Program, a function or"),
        (lambda x: 1.0, [1], {}, "must return .value, gradient.*'spsa'"),
        (lambda x: (1.0, [1, 2]), [1], {}, r"the parameter's shape \(1,\), got \(2,\)"),
        (lambda x: (1.0, {"b": 1}), {"a": 1}, {}, r"keys of params, \['a'\], got the keys \['b'\]"),
        (lambda x: (x, x), [1, 2], {}, "must be one number"),
        (lambda x: (1j, x), [1], {}, "complex"),
    ],
)
def test_bad_input(objective, params, options, message):
    with pytest.raises(qx.QCompileError, match=message):
        qx.train(objective, params, **options)


def test_a_function_with_one_minibatch_for_each_step_gives_its_result():
    noise = iter(np.sin(np.arange(10)))
    result = qx.train(lambda x: (x**2 + next(noise), 2 * x), 1.0, optimizer="gd", steps=10)
    assert result.params == pytest.approx(0.8**10)


def test_a_long_double_keyword_identifies_a_checkpoint(tmp_path):
    def run(centre):
        options = {"objective_kwargs": {"centre": np.longdouble(centre)}, "checkpoint": tmp_path / "run.npz"}
        return qx.train(lambda x, centre: (float(x**2), 2 * x), 1.0, steps=0, **options)

    run(1), run(1)
    with pytest.raises(qx.QCompileError, match="differs in the keywords"):
        run(2)
