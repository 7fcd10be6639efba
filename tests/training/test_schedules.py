"""Step sizes that follow a schedule, and validation at an interval."""

import numpy as np
import pytest

import qcompile as qx
from tests.helpers.objectives import START, bowl, energy, noisy_bowl  # noqa: F401

ONES = np.ones(3)


def warm_up(step):
    return 0.01 * min(step, 5)


def shifted_bowl(x):
    return bowl(x - 0.5)[0]


def test_each_step_takes_its_size_from_the_schedule():
    expected = np.prod([1 - 2 * warm_up(step) for step in range(9)])
    assert np.allclose(qx.train(bowl, ONES, optimizer="gd", stepsize=warm_up, steps=9).params, expected)
    item = next(qx.training_steps(bowl, ONES, optimizer="gd", stepsize=warm_up, chunk=9))
    assert np.allclose(item.params, expected)


@pytest.mark.parametrize("name", ["gd", "adam", "qng", "spsa", "qnspsa"])
def test_a_constant_schedule_is_that_number(energy, name):  # noqa: F811
    runs = [
        qx.train(energy, START, optimizer=name, stepsize=each, steps=4)
        for each in (0.03, lambda _: np.array(0.03))
    ]
    assert np.array_equal(runs[0].params, runs[1].params)


def test_a_schedule_that_has_run_down_has_not_converged():
    options = {"optimizer": "gd", "steps": 300, "convergence_interval": 20}
    for late, status in ((0.0, "max_steps"), (1e-14, "max_steps"), (0.1, "converged")):
        result = qx.train(bowl, ONES, stepsize=lambda step, late=late: 0.05 if step < 5 else late, **options)
        assert result.status == status


def test_validation_at_an_interval():
    options = {"optimizer": "gd", "stepsize": 0.03, "validation": shifted_bowl}
    every, items = qx.train(bowl, ONES, steps=23, **options), []
    fifth = qx.train(bowl, ONES, steps=23, validation_interval=5, chunk=3, callback=items.append, **options)
    assert np.array_equal(fifth.validation_losses, every.validation_losses[::5])
    assert np.array_equal(np.concatenate([item.validation_losses for item in items]), fifth.validation_losses)
    assert np.allclose(fifth.best_params, 0.94**10)
    assert list(fifth.plot().lines[1].get_xdata()) == [0, 5, 10, 15, 20]
    short = qx.train(bowl, ONES, steps=9, validation_interval=5, **options)
    assert np.array_equal(short.best_params, short.params)  # though no validation fell on the last step


def test_sparse_validation_still_ends_a_run():
    options = {"optimizer": "gd", "convergence_interval": 20, "validation_interval": 7}
    overfitted = qx.train(bowl, ONES, stepsize=0.005, validation=shifted_bowl, **options)
    assert overfitted.status == "early_stopped"
    level = qx.train(bowl, ONES, stepsize=0.3, validation=bowl, **options)
    assert level.status == "converged" and len(level.validation_losses) >= 20


@pytest.mark.parametrize("stop", [1, 6, 7, 40])
def test_both_resume(tmp_path, stop):
    options = {"stepsize": warm_up, "validation": noisy_bowl, "validation_interval": 3}
    qx.train(noisy_bowl, ONES, steps=stop, checkpoint=tmp_path / "run", **options)
    resumed = qx.train(noisy_bowl, ONES, steps=50, checkpoint=tmp_path / "run", **options)
    whole = qx.train(noisy_bowl, ONES, steps=50, **options)
    for name in ("params", "best_params", "losses", "validation_losses"):
        assert np.array_equal(getattr(resumed, name), getattr(whole, name)), name


def test_a_checkpoint_knows_its_schedule_and_its_validation(tmp_path):
    options = {"stepsize": warm_up, "validation": shifted_bowl, "validation_interval": 7}
    options |= {"steps": 40, "checkpoint": tmp_path / "run"}
    qx.train(bowl, ONES, **options)
    for change, message in [
        ({"stepsize": lambda step: 0.01 * min(step, 6)}, "step 6 had the stepsize 0.05"),
        ({"stepsize": 0.01}, "schedule"),
        ({"validation_interval": 8}, "validation interval 7"),
        ({"validation": lambda x: shifted_bowl(x) * (1 if x[0] == 1 else 2)}, "at step 7 its validation"),
    ]:
        with pytest.raises(qx.QCompileError, match=message):
            qx.train(bowl, ONES, **options | change)
    later = {"stepsize": lambda step: warm_up(step) if step < 40 else 0.001, "steps": 45}
    assert qx.train(bowl, ONES, **options | later).steps == 45


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stepsize": lambda step: 1 - step}, "at step 2 must not be negative"),
        ({"stepsize": lambda step: np.nan}, "at step 0 must be finite"),
        ({"stepsize": lambda step: None}, "must be one real number"),
        ({"stepsize": warm_up, "optimizer": "lbfgs"}, "line search"),
        ({"validation_interval": 0, "validation": bowl}, "at least 1"),
        ({"validation_interval": 5}, "needs validation"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(qx.QCompileError, match=message):
        qx.train(bowl, ONES, **options)
