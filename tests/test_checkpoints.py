"""A run that is stopped in any way resumes to the same result."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from test_training import NAMES, START, bowl, energy, noisy_bowl  # noqa: F401

import qcompile as qx

SAMPLE = Path(__file__).parent / "data" / "checkpoint_version_1.npz"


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
checkpoint._LEAST_SECONDS, checkpoint._MOST_SHARE = 0, 1  # so that most kills fall in a write

def noisy_bowl(x, seed):
    x = x - 0.1 * np.random.default_rng(seed).normal(size=x.shape)
    return x @ x, 2 * x

def report(item):
    if item.step % 10 == 0:
        print(flush=True)

options = {"steps": 10**6, "convergence_interval": None, "callback": report}
qx.train(noisy_bowl, np.ones(3), checkpoint=sys.argv[1], **options)
"""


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


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective": lambda x: bowl(x + 0.01)}, "from another model: its last loss was"),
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

    for content in (b"my notes", data[:500], data[:300] + b"?" + data[301:]):
        path.write_bytes(content)
        refused("damaged, or is not a checkpoint")
    for change in ({"params": np.array([print, print])}, {"state_sum": np.ones(5)}, {"header": "[]"}):
        np.savez(path, **arrays | change)
        refused("damaged, or is not a checkpoint")
    np.savez(path, **arrays | {"header": json.dumps(json.loads(arrays["header"].item()) | {"version": 2})})
    refused("has version 2, and this qcompile reads version 1")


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
