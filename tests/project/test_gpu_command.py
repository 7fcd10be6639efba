"""The command for a real GPU, at a tiny size on the emulator, with NumPy as its baseline."""

import json
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks import gate_by_gate, gpu
from tests.helpers.example_runner import run_example

CASES = ["forward,qft:6,complex128", "forward,volume:5:3,complex64", "gradient,hea:5:2,complex128"]


@pytest.fixture
def examples_in_process(emulator, monkeypatch):
    """Another process would not see the emulator."""
    lock = threading.Lock()

    def in_process(name, options, seconds):
        with lock:
            status = run_example(name, *options)
        return status == 0, str(status)

    monkeypatch.setattr(gpu, "run_example", in_process)
    return in_process


@pytest.fixture
def command(examples_in_process, monkeypatch, tmp_path):
    monkeypatch.setattr(gate_by_gate, "find_library", lambda: gate_by_gate.Library("NumPy", np, np.asarray))

    def run(selection):
        options = [
            "--report",
            str(tmp_path / "report.md"),
            "--bandwidth-qubits",
            "6",
            f"--pytest={selection}",
            "--examples",
            "quantum_kernel",
        ]
        return gpu.main([*options, "--workloads", *CASES]), (tmp_path / "report.md").read_text("utf-8")

    return run


@pytest.mark.slow
def test_the_report_has_every_part(command):
    status, text = command("-k test_few_qubits")
    assert status == 0
    assert "passed" in text and "of the copy's rate" in text and "Baseline: NumPy" in text
    assert [text.count(f"`{case.split(',')[1]}`") for case in CASES] == [1, 1, 1]
    (row,) = [line for line in text.splitlines() if line.startswith("| `quantum_kernel`")]
    double, single = map(float, row.split("|")[2:4])
    assert double < 1e-12 and single < 5e-5


@pytest.mark.slow
def test_nothing_is_timed_unless_the_tests_pass(command):
    status, text = command("-k no_such_test")
    assert status == 1
    assert "## Speed" not in text and "## Examples" not in text


@pytest.mark.slow
def test_an_example_that_differs_on_the_gpu_fails(examples_in_process, monkeypatch):
    def skewed(name, options, seconds):
        outcome = examples_in_process(name, options, seconds)
        if "cuda" in options:
            path = Path(options[-1], f"{name}.json")
            report = json.loads(path.read_text())
            report["metrics"]["mean_kernel"] += 0.01
            path.write_text(json.dumps(report))
        return outcome

    monkeypatch.setattr(gpu, "run_example", skewed)
    parts = list(gpu.parity(["quantum_kernel"], time.monotonic() + 600))
    assert ["'mean_kernel'" in text for succeeded, text in parts if not succeeded] == [True, True]
    assert parts[-1][1] == "| `quantum_kernel` | 1.0e-02 | 1.0e-02 |"


@pytest.mark.slow
def test_examples_fail_in_their_own_processes_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    parts = list(gpu.parity(["quantum_kernel"], time.monotonic() + 600))
    failures = "".join(text for succeeded, text in parts if not succeeded)
    assert failures.count("on cuda:") == failures.count("the report is missing") == 2
    assert "on cpu" not in failures


def test_examples_that_run_out_of_time_fail():
    parts = list(gpu.parity(["vqe"], time.monotonic()))
    assert sum("not finished in time" in text for succeeded, text in parts if not succeeded) == 4
    assert parts[-1][1] == "| `vqe` | missing | missing |"


@pytest.mark.slow
def test_a_wrong_result_fails(emulator):
    wrong = gate_by_gate.Library("NumPy", np, lambda array: 1.01 * array)
    agrees, row = gpu.measure("forward,tfim:3:1,complex128", wrong)
    assert not agrees
    assert "too large" in row
