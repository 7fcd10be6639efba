"""A run that is stopped in any way resumes to the same result."""

import io
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

import qcompile as qx
from qcompile import iqp
from qcompile.training import checkpoint
from tests.helpers.objectives import NAMES, START, bowl, energy, noisy_bowl  # noqa: F401
from tests.helpers.paths import DATA

SAMPLE = DATA / "checkpoint_version_1.npz"


def assert_same(first, second):
    for name in ("params", "best_params", "losses", "validation_losses", "steps", "status"):
        assert np.array_equal(getattr(first, name), getattr(second, name)), name


@pytest.mark.parametrize("name", NAMES)
def test_every_optimizer_resumes_after_a_crash(energy, name, tmp_path):  # noqa: F811
    def crash(item):
        if item.step == 4:
            raise ZeroDivisionError

    options = {"optimizer": name, "steps": 12, "validation": lambda x, seed: noisy_bowl(x.ravel(), seed)}
    path, resumed = tmp_path / "runs" / "vqe", []
    with pytest.raises(ZeroDivisionError):
        qx.train(energy, START, checkpoint=path, callback=crash, **options)
    expected = qx.train(energy, START, **options)
    assert_same(qx.train(energy, START, checkpoint=path, callback=resumed.append, **options), expected)
    assert resumed[0].step == 5
    assert_same(qx.train(energy, START, checkpoint=path, **options), expected)
    assert list(path.parent.iterdir()) == [path]


SCRIPT = """
import sys, numpy as np, qcompile as qx
from qcompile.training import checkpoint
checkpoint._LEAST_SECONDS_BETWEEN_WRITES = 0  # so that most kills fall in a write
checkpoint._MOST_TIME_WRITING = 1

def noisy_bowl(x, seed):
    x = x - 0.1 * np.random.default_rng(seed).normal(size=x.shape)
    return x @ x, 2 * x

def report(item):
    if item.step % 10 == 0:
        print(flush=True)

options = {"steps": 10**6, "convergence_interval": None, "callback": report}
qx.train(noisy_bowl, np.ones(3), checkpoint=sys.argv[1], **options)
"""


@pytest.mark.slow
def test_a_run_killed_at_any_moment(tmp_path):
    path, reached = tmp_path / "run.npz", [0]
    for delay in (0, 0.003, 0.007, 0.02):
        with subprocess.Popen([sys.executable, "-c", SCRIPT, path], stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() and process.stdout.readline()
            time.sleep(delay)
            process.kill()
        with np.load(path) as saved:
            reached.append(len(saved["losses"]))
    assert np.diff(reached).min() >= 10
    options = {"steps": reached[-1] + 5, "convergence_interval": None}
    assert_same(
        qx.train(noisy_bowl, np.ones(3), checkpoint=path, **options),
        qx.train(noisy_bowl, np.ones(3), **options),
    )


def test_a_file_of_version_1_resumes(tmp_path):
    path, steps = shutil.copy(SAMPLE, tmp_path), []
    result = qx.train(
        bowl, [1.0, -2.0], steps=8, checkpoint=path, callback=lambda item: steps.append(item.step)
    )
    assert steps == [6, 7, 8]
    np.testing.assert_allclose(result.params, qx.train(bowl, [1.0, -2.0], steps=8).params, rtol=1e-14)
    with pytest.raises(ValueError, match="another model"):  # the file now has version 2
        qx.train(lambda x: bowl(x + 0.01), [1.0, -2.0], steps=9, checkpoint=path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"objective": lambda x: bowl(x + 0.01)},
            "another model, data or start: at step 0 its objective gave 5,",
        ),
        ({"objective": lambda x: (x @ x, -x)}, "another model, data or start: at step 1"),
        ({"params": [-1.0, -2.0]}, "the same steps lead to other parameters"),
        ({"params": [1.5, -2.0]}, "another model, data or start: at step 0"),
        ({"params": np.ones(3)}, r"from another run: it has parameters .*\[2\].*\[3\]"),
        ({"optimizer": "gd"}, "optimizer Adam, and this one has GradientDescent"),
        ({"stepsize": 0.5}, "optimizer settings"),
        ({"seed": 1}, "seed 0"),
        ({"validation": bowl}, "validation False"),
        ({"steps": 2}, "has 5 steps, more than steps=2"),
    ],
)
def test_another_runs_file_is_refused_and_kept(tmp_path, changes, message):
    path = Path(shutil.copy(SAMPLE, tmp_path))
    with pytest.raises(ValueError, match=message):
        qx.train(**{"objective": bowl, "params": [1.0, -2.0], "checkpoint": path} | changes)
    assert path.read_bytes() == SAMPLE.read_bytes()


def test_damaged_and_foreign_files_are_refused(tmp_path):
    path, data = tmp_path / "run.npz", SAMPLE.read_bytes()
    with np.load(SAMPLE) as saved:
        arrays = dict(saved)

    def refused(message):
        before = path.read_bytes()
        with pytest.raises(qx.QCompileError, match=message):
            qx.train(bowl, [1.0, -2.0], checkpoint=path)
        assert path.read_bytes() == before

    one_array, other_archive = io.BytesIO(), io.BytesIO()
    np.save(one_array, arrays["params"])
    with zipfile.ZipFile(other_archive, "w") as archive:
        archive.writestr("header", "my notes")
    for content in (
        b"my notes",
        one_array.getvalue(),
        other_archive.getvalue(),
        data[:500],
        data[:300] + b"?" + data[301:],
    ):
        path.write_bytes(content)
        refused("damaged, or is not a checkpoint")
    for change in ({"params": np.array([print, print])}, {"state_sum": np.ones(5)}, {"header": "[]"}):
        np.savez(path, **arrays | change)
        refused("damaged, or is not a checkpoint")
    np.savez(path, **arrays | {"header": json.dumps(json.loads(arrays["header"].item()) | {"version": 3})})
    refused("has version 3, and this qcompile reads versions 1 and 2")


def test_a_path_that_cannot_be_written_fails_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="cannot be written"):
        qx.train(pytest.fail, [1.0], checkpoint=tmp_path / "file" / "run.npz")


def test_a_large_constant_does_not_hide_another_model(tmp_path):
    def model(field):
        return lambda x: (x @ x + field * x[0] - 1500, 2 * x + field)

    qx.train(model(0.5), [1.0], optimizer="bfgs", checkpoint=tmp_path / "run.npz")
    with pytest.raises(ValueError, match="another model"):
        qx.train(model(0.505), [1.0], optimizer="bfgs", checkpoint=tmp_path / "run.npz")


def test_a_step_that_failed_is_tried_again(tmp_path):
    def flaky(x):
        return (np.nan, x) if x[0] < 0.95 else bowl(x)

    assert qx.train(flaky, [1.0], steps=9, checkpoint=tmp_path / "run.npz").status == "diverged"
    assert_same(
        qx.train(bowl, [1.0], steps=9, checkpoint=tmp_path / "run.npz"), qx.train(bowl, [1.0], steps=9)
    )


def test_a_disk_that_fills_up_does_not_cost_the_result(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    path = tmp_path / "run.npz"
    with pytest.warns(RuntimeWarning, match="No space left"):
        result = qx.train(
            bowl, [1.0], steps=3, checkpoint=path, callback=lambda _: monkeypatch.setattr(np, "savez", full)
        )
    assert result.steps == 3
    assert list(tmp_path.iterdir()) == [path]


def test_a_run_does_not_go_on_without_its_checkpoint(tmp_path, monkeypatch):
    def fill_disk(item):
        if item.step == 2:
            monkeypatch.setattr(np, "savez", full)

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda _: True)
    with pytest.raises(qx.QCompileError, match="No space left on device; it holds step 2"):
        qx.train(bowl, [1.0], checkpoint=tmp_path / "run.npz", callback=fill_disk)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_unopened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(qx.QCompileError, match="must be a regular file"):
        qx.train(bowl, [1.0], checkpoint=tmp_path / "pipe")


def model(angle=0.5, field=0.25, bound=1.0, readout=0.0, output=None, **options):
    circuit = qx.Circuit(2)
    x, w, b = circuit.parameter("x"), circuit.parameter("w", 2), circuit.parameter("b")
    with circuit.scan(w) as weight:
        circuit.ry(weight * x + b, 0).cx(0, 1)
    circuit.rx(angle, 1).unitary([[0, 1j], [1, 0]], 0)
    if readout:
        circuit = circuit.with_noise(qx.NoiseModel(readout=readout))
    output = output or qx.expval(qx.Z(0) + field * qx.X(1))
    return qx.compile(circuit, output, **options).bind({"b": bound})


def fit(last_target=0.5, last_input=1.5, batch_size=2, **changes):
    inputs, targets = [0.25, 0.5, 1, last_input], [0, 0.125, 0.25, last_target]
    return qx.losses.MSE(model(**changes), {"x": inputs}, targets, batch_size=batch_size)


def at_one(**changes):
    return model(**changes).bind({"x": 1})


def mmd(last_row=(1, 1), bandwidth=1.0, gates=([0], [0, 1]), **options):
    two_gates = iqp.Model(2, {index: [gate] for index, gate in enumerate(gates)})
    return iqp.MMD(two_gates, [(0, 0), (0, 1), last_row], bandwidth, **options)


def shots(count):
    return qx.expval(qx.Z(0), shots=count)


@pytest.mark.parametrize(
    ("first", "second", "part"),
    [
        (fit(), fit(angle=0.5 + 1e-15), "circuit"),
        (fit(), fit(field=0.25 + 1e-15), "output"),
        (fit(), fit(bound=1 + 1e-15), "bound values"),
        (fit(), fit(dtype="complex64"), "options"),
        (fit(), fit(last_target=0.75), "data"),
        (fit().value_and_grad, fit(last_input=2).value_and_grad, "data"),
        (fit(), fit(batch_size=3), "loss settings"),
        (at_one(output=shots(100)), at_one(output=shots(101)), "output"),
        (at_one(output=shots(100), readout=0.1), at_one(output=shots(100), readout=0.2), "circuit"),
        (at_one(output=qx.fidelity([1, 0], [0])), at_one(output=qx.fidelity([0, 1], [0])), "output"),
        (at_one(trajectories=10), at_one(trajectories=20), "options"),
        (mmd(), mmd(last_row=(1, 0)), "data"),
        (mmd(), mmd(gates=([1], [0, 1])), "model"),
        (mmd(), mmd(bandwidth=2.0), "loss settings"),
        (mmd(), mmd(wires=[1, 0]), "loss settings"),
    ],
)
def test_any_change_to_a_program_or_a_built_in_loss_is_refused(tmp_path, first, second, part):
    options = {"params": [0.5, 1.0], "steps": 0, "checkpoint": tmp_path / "run.npz"}
    for _ in range(2):
        qx.train(first, **options)
    with pytest.raises(qx.QCompileError, match=f"its objective differs in the {part};"):
        qx.train(second, **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params": [0.5, 1.0 + 1e-9]}, "is from another start"),
        ({"objective_kwargs": {"initial_state": np.eye(4)[2]}}, "its objective differs in the keywords"),
        ({"validation": fit(last_target=1)}, "its validation differs in the data"),
        ({"validation": bowl}, "its validation was of another kind"),
    ],
)
def test_another_start_keyword_or_validation_is_refused(tmp_path, changes, message):
    options = {"params": [0.5, 1.0], "validation": fit(), "objective_kwargs": {"initial_state": np.eye(4)[1]}}
    qx.train(at_one(), steps=0, checkpoint=tmp_path / "run.npz", **options)
    with pytest.raises(qx.QCompileError, match=message):
        qx.train(at_one(), checkpoint=tmp_path / "run.npz", **options | changes)


def test_how_a_program_is_run_is_no_part_of_its_identity(tmp_path):
    reordered = qx.expval(0.25 * qx.X(1) + qx.Z(0))
    for objective in (fit(), fit(threads=2, fusion=False, output=reordered).value_and_grad):
        qx.train(objective, [0.5, 1.0], steps=0, checkpoint=tmp_path / "run.npz")


def test_a_file_of_version_2_resumes(tmp_path):
    # Another process wrote it, so this also holds the digests to what they were.
    path, steps = shutil.copy(SAMPLE.with_name("checkpoint_version_2.npz"), tmp_path), []
    options = {"objective": fit(), "params": [0.5, 1.0], "validation": noisy_bowl, "steps": 8}
    result = qx.train(**options, checkpoint=path, callback=lambda item: steps.append(item.step))
    assert steps == [6, 7, 8]
    np.testing.assert_allclose(result.params, qx.train(**options).params, rtol=1e-12)


def test_a_function_is_checked_all_along_the_run(tmp_path):
    def minibatches(last_centre):
        centres = np.append(np.zeros(19), last_centre)
        return lambda x, seed: bowl(x - np.random.default_rng(seed).choice(centres, 4).mean())

    def bent(x):  # the same as the bowl at the start and at the end
        return (x @ x, 3 * x) if 0.3 < x[0] < 0.6 else bowl(x)

    for number, (first, second) in enumerate([(minibatches(1), minibatches(2)), (bowl, bent)]):
        options = {"params": [1.0], "checkpoint": tmp_path / f"{number}.npz"}
        qx.train(first, steps=150, **options)
        with pytest.raises(qx.QCompileError, match="another model, data or start"):
            qx.train(second, **options)
        assert_same(qx.train(first, steps=250, **options), qx.train(first, [1.0], steps=250))


def test_checking_a_slow_function_does_not_repeat_its_run(tmp_path):
    def counted(x, seed):
        calls.append(seed)
        return noisy_bowl(x, seed)

    calls, path = [], tmp_path / "run.npz"
    qx.train(noisy_bowl, [1.0], steps=80, checkpoint=path)
    with np.load(path) as saved:
        arrays = dict(saved)
    np.savez(path, **arrays | {"header": json.dumps(json.loads(arrays["header"].item()) | {"seconds": 3600})})
    qx.train(counted, [1.0], steps=80, checkpoint=path)
    assert 8 <= len(calls) <= 12


def test_a_function_with_randomness_of_its_own_is_refused(tmp_path):
    random, options = np.random.default_rng(0), {"params": [1.0], "checkpoint": tmp_path / "run.npz"}
    qx.train(lambda x: noisy_bowl(x, random), steps=5, **options)
    with pytest.raises(qx.QCompileError, match="draws them from its argument `seed`"):
        qx.train(lambda x: noisy_bowl(x, random), **options)


@pytest.mark.parametrize("name", ["gd", "bfgs", "lbfgs"])
def test_a_run_that_has_converged_resumes_as_converged(tmp_path, name):
    def valley(x):
        return np.cos(x) @ [1, 3], -np.sin(x) * [1, 3]

    options = {"params": [2.0, 4.0], "optimizer": name}
    expected = qx.train(valley, **options)
    assert expected.status == "converged"
    qx.train(valley, steps=expected.steps - 1, checkpoint=tmp_path / "run.npz", **options)
    for _ in range(2):
        assert_same(qx.train(valley, checkpoint=tmp_path / "run.npz", **options), expected)


def test_version_1_is_resumed_although_its_logarithm_had_a_floor(tmp_path):
    circuit = qx.Circuit(1)
    program = qx.compile(circuit.ry(circuit.parameter("t"), 0), qx.probabilities())

    def released_loss(t):  # KL for the target [0, 1]
        chance = np.sin(t / 2) ** 2 + 1e-12
        return -np.log(chance), -np.sin(t) / 2 / chance

    path = tmp_path / "run.npz"
    stored = qx.train(released_loss, 1e-5, steps=2, checkpoint=path)
    arrays = dict(np.load(path))
    arrays["header"] = json.dumps(json.loads(arrays["header"].item()) | {"version": 1})
    arrays |= {"visited_steps": [], "visited_params": [], "visited_gradients": []}
    np.savez(path, **arrays)
    result = qx.train(qx.losses.KL(program, [0, 1]), 1e-5, steps=3, checkpoint=path)
    np.testing.assert_allclose(result.losses, [*stored.losses, -2 * np.log(np.sin(stored.params / 2))])
