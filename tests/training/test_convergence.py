"""When a run ends, what it is then called, and which parameters were its best."""

import numpy as np
import pytest

import qcompile as qx
from qcompile import optimizers
from tests.helpers.objectives import bowl, noisy_bowl


def cosine(scale=1.0, offset=0.0):
    """Its minimum is at π."""
    return lambda x: (scale * np.cos(x) + offset, -scale * np.sin(x))


def regression(seed):
    """Minibatches of a least-squares fit, whose last directions are learned slowly; and the whole loss."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(200, 6)) * np.geomspace(1, 0.05, 6)
    targets = inputs @ np.full(6, 3.0) + 0.3 * random.normal(size=200)

    def minibatch(weights, seed):
        rows = np.random.default_rng(seed).integers(200, size=4)
        errors = inputs[rows] @ weights - targets[rows]
        return errors @ errors / 4, errors @ inputs[rows] / 2

    return minibatch, lambda weights: np.mean((inputs @ weights - targets) ** 2)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**-30, 2.0**100])
def test_the_same_steps_end_alike_at_any_scale(scale):
    def run(scale):
        choices = optimizers.GradientDescent(stepsize=0.02 / scale), optimizers.Adam(epsilon=1e-8 * scale)
        results = [qx.train(cosine(scale), 2.0, optimizer=each) for each in (*choices, "lbfgs", "bfgs")]
        np.testing.assert_allclose([result.params for result in results], np.pi, atol=1e-4)
        return [(result.status, result.steps) for result in results]

    assert run(scale) == run(1.0)
    assert {status for status, _ in run(scale)} == {"converged"}


@pytest.mark.parametrize("name", ["gd", "adam", "bfgs", "lbfgs"])
@pytest.mark.parametrize("offset", [-1e8, 1e4])
def test_a_constant_does_not_end_a_run_early(name, offset):
    result = qx.train(cosine(offset=offset), 2.0, optimizer=name)
    assert result.status == "converged"
    assert result.params == pytest.approx(np.pi, abs=1e-3)


@pytest.mark.parametrize("name", ["gd", "adam", "spsa"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-10, 0), (1e-30, 0), (1e-10, 1)])
def test_steps_that_are_too_small_have_not_converged(name, scale, offset):
    assert qx.train(cosine(scale, offset), 0.5, optimizer=name, steps=300).status == "max_steps"


def test_steps_that_jump_across_the_minimum_have_not_converged():
    result = qx.train(cosine(), 2.0, optimizer="gd", stepsize=2.5, steps=400)
    assert np.ptp(result.losses[200:]) < 1e-12 and result.losses[-1] > -0.5
    assert result.status == "max_steps"


@pytest.mark.parametrize("name", ["gd", "adam", "bfgs", "lbfgs"])
def test_a_run_that_starts_at_its_minimum_has_converged(name):
    assert qx.train(cosine(), np.pi, optimizer=name).status == "converged"
    assert qx.train(bowl, [0.0], optimizer=name).status == "converged"


@pytest.mark.parametrize("interval", [10, 100])
def test_adams_bursts_at_a_minimum_are_not_divergence(interval):
    for distance in (0.3, 1e-3, 1e-9):
        result = qx.train(cosine(), np.pi + distance, stepsize=0.1, convergence_interval=interval)
        assert result.status != "diverged"
        assert np.cos(result.params) < -0.999


def test_a_loss_that_climbs_has_diverged():
    def uphill(x):
        return np.cos(x), np.sin(x)

    for stepsize in (1.001, 1.1, 3):
        assert qx.train(bowl, [1.0], optimizer="gd", stepsize=stepsize).status == "diverged"
    assert qx.train(noisy_bowl, [1.0], optimizer="gd", stepsize=1.01).status == "diverged"
    assert qx.train(uphill, 2.0, optimizer="gd", stepsize=1).status == "diverged"


def test_the_tolerance_and_the_interval_say_how_soon_a_run_ends():
    def steps(**options):
        return qx.train(bowl, [1.0], optimizer="gd", stepsize=0.01, **options).steps

    assert steps(tolerance=1e-2) < steps() < steps(tolerance=1e-11) < 1000
    assert steps(convergence_interval=7) % 7 == 0
    assert steps(convergence_interval=None) == 1000


def test_a_noisy_plateau_converges_in_the_end():
    result = qx.train(noisy_bowl, np.ones(3), stepsize=0.05, steps=5000)
    assert result.status == "converged"
    assert np.abs(result.params).max() < 0.15


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_a_minibatch_run_goes_on_while_it_learns(seed):
    minibatch, whole = regression(seed)
    rounded = qx.train(minibatch, np.zeros(6), steps=1500, validation=lambda x: round(whole(x)))
    plain = qx.train(minibatch, np.zeros(6), steps=1500)
    assert plain.status == rounded.status == "max_steps"
    assert whole(plain.params) < 0.12


@pytest.mark.parametrize("is_seeded", [True, False])
def test_the_luckiest_minibatch_is_not_the_best(is_seeded):
    minibatch, whole = regression(0)
    random = np.random.default_rng(0)
    for seed in range(3):
        objective = minibatch if is_seeded else lambda weights: minibatch(weights, random)
        result = qx.train(objective, np.zeros(6), steps=400, seed=seed)
        assert whole(result.best_params) <= whole(result.params)


def test_a_built_in_loss_picks_the_best_on_all_rows():
    circuit = qx.Circuit(1)
    circuit.ry(circuit.parameter("x") + circuit.parameter("shift"), 0)
    inputs = np.linspace(-3, 3, 30)
    targets = np.cos(inputs + 1) + 0.3 * np.random.default_rng(0).normal(size=30)
    loss = qx.losses.MSE(qx.compile(circuit, qx.expval(qx.Z(0))), {"x": inputs}, targets, batch_size=1)
    visited = [0.0]
    result = qx.train(loss, 0.0, steps=100, callback=lambda item: visited.append(item.params))
    assert loss(result.best_params) <= loss(result.params) < loss(visited[result.losses.argmin()])


def test_the_best_of_a_noisy_run_comes_from_before_it_went_wrong():
    def turning(x, seed):
        calls.append(seed)
        value, gradient = noisy_bowl(x, seed)
        return value, gradient if len(calls) < 200 else -gradient

    calls = []
    result = qx.train(turning, np.ones(3), stepsize=0.05, steps=300)
    assert np.abs(result.best_params).max() < 0.2 < np.abs(result.params).max()


def test_the_best_of_an_exact_run_has_its_least_loss():
    result = qx.train(cosine(), 2.0, stepsize=0.5, steps=60)
    assert np.cos(result.best_params) == result.losses.min() < result.losses[-1]
