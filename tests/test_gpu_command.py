"""The command for a real GPU, at a tiny size on the emulator, with NumPy as its baseline."""

import numpy as np
import pytest

from benchmarks import gate_by_gate, gpu

CASES = ["forward,qft:6,complex128", "forward,volume:5:3,complex64", "gradient,hea:5:2,complex128"]


@pytest.fixture
def command(emulator, monkeypatch, tmp_path):
    monkeypatch.setattr(gate_by_gate, "find_library", lambda: gate_by_gate.Library("NumPy", np, np.asarray))

    def run(selection):
        options = [
            "--report",
            str(tmp_path / "report.md"),
            "--bandwidth-qubits",
            "6",
            f"--pytest={selection}",
        ]
        return gpu.main([*options, "--workloads", *CASES]), (tmp_path / "report.md").read_text("utf-8")

    return run


@pytest.mark.slow
def test_the_report_has_every_part(command):
    status, text = command("-k test_few_qubits")
    assert status == 0
    assert "passed" in text and "of the copy's rate" in text and "Baseline: NumPy" in text
    assert [text.count(f"`{case.split(',')[1]}`") for case in CASES] == [1, 1, 1]


@pytest.mark.slow
def test_nothing_is_timed_unless_the_tests_pass(command):
    status, text = command("-k no_such_test")
    assert status == 1
    assert "## Speed" not in text


def test_a_wrong_result_fails(emulator):
    wrong = gate_by_gate.Library("NumPy", np, lambda array: 1.01 * array)
    agrees, row = gpu.measure("forward,tfim:3:1,complex128", wrong)
    assert not agrees
    assert "too large" in row
