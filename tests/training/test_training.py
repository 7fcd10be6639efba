"""The training loop: its seeds, chunks, interruptions and errors."""

import io
import itertools
import sys

import numpy as np
import pytest

import qcompile as qx
from qcompile import optimizers
from tests.helpers.objectives import bowl, noisy_bowl


def scripted(losses):
    remaining = iter(losses)
    return lambda x: (next(remaining), np.ones_like(x))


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
