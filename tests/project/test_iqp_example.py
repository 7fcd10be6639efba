"""The digits example, run as a user runs it, and the benchmark's check that two estimators agree."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers.paths import ROOT


def run_digits(folder, *options):
    pytest.importorskip("sklearn")
    pytest.importorskip("matplotlib")
    command = [sys.executable, ROOT / "examples" / "iqp_digits.py", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=folder)


@pytest.mark.slow
def test_digits_meets_its_mark_and_draws_a_picture(tmp_path):
    result = run_digits(tmp_path)
    assert result.returncode == 0, result.stderr
    before, after = map(float, re.search(r"(\S+) at the start, (\S+) when", result.stdout).groups())
    assert before < 0.5 < 0.85 < after
    assert (tmp_path / "iqp_digits.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_digits_fails_if_it_misses_its_mark(tmp_path):
    result = run_digits(tmp_path, "--steps", "1")
    assert result.returncode == 1
    assert "missed its mark" in result.stderr


def test_the_benchmark_tells_a_wrong_result_from_noise(monkeypatch):
    pytest.importorskip("resource")
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.iqp import DRAWS, agreement

    first, second = np.random.default_rng(0).normal(size=(2, DRAWS, 500))
    assert agreement(first + 3, second + 3)[0]
    assert not agreement(first + 3, second + 4)[0]
    assert not agreement(first + 3, second + 3 + 5 * np.eye(500)[0])[0]
    assert not agreement(first, second)[0]  # nothing but noise
