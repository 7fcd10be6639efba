"""The examples give the same reports with and without fusion, and on either device."""

import json

import pytest

from benchmarks.gpu import EXAMPLES
from qcompile.cli import main
from tests.helpers.example_runner import run_example

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_fusion_changes_no_metric(tmp_path, name, dtype):
    assert run_example(name, "--dtype", dtype, "--no-fusion", "--report", tmp_path / "cpu") == 0
    assert run_example(name, "--dtype", dtype, "--report", tmp_path / "cpu-fusion") == 0
    assert main(["compare", str(tmp_path / "cpu"), str(tmp_path / "cpu-fusion"), "--example", name]) == 0


@pytest.mark.parametrize("name", EXAMPLES)
def test_cuda_changes_no_metric(emulator, tmp_path, name):
    assert run_example(name, "--report", tmp_path / "cpu-fusion") == 0
    assert run_example(name, "--device", "cuda", "--report", tmp_path / "cuda-fusion") == 0
    assert main(["compare", str(tmp_path / "cpu-fusion"), str(tmp_path / "cuda-fusion")]) == 0
    cpu, cuda = (json.loads(path.read_text()) for path in sorted(tmp_path.glob("*/*.json")))
    assert cpu["adapter"] != cuda["adapter"]
