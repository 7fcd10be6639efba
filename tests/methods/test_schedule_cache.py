"""Schedules on disk."""

import numpy as np
import pytest

import qcompile as qx
from qcompile.methods import vector_program
from qcompile.passes.pipeline import Pipeline
from tests.helpers.oracle import Case, assert_close


@pytest.fixture
def runs(monkeypatch, tmp_path):
    """Grows by one each time that the passes run."""
    found, optimize = [], Pipeline.optimize
    monkeypatch.setattr(vector_program, "FEWEST_OPERATIONS", 1)
    monkeypatch.setenv("QCOMPILE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Pipeline, "optimize", lambda *args: found.append(1) or optimize(*args))
    return found


def test_an_equal_circuit_takes_the_stored_schedule(runs):
    results = []
    for _ in range(2):
        case = Case(0, 5, 12)
        value, gradient = qx.compile(case.circuit, qx.expval(case.observable)).value_and_grad(case.values)
        assert_close(value, case.energy())
        results.append(gradient)
    assert len(runs) == 1 and np.array_equal(*results)


def test_whatever_differs_gets_a_schedule_of_its_own(runs):
    def fidelity(angle, target, **options):
        return qx.compile(qx.Circuit(1).ry(angle, 0), qx.fidelity(target), **options)()

    assert_close(fidelity(0.6, [1, 0]), np.cos(0.3) ** 2)
    assert_close(fidelity(0.8, [1, 0]), np.cos(0.4) ** 2)
    assert_close(fidelity(0.6, [0, 1]), np.sin(0.3) ** 2)
    assert_close(fidelity(0.6, [1, 0], dtype="complex64"), np.cos(0.3) ** 2, "complex64")
    assert_close(fidelity(0.6, [1, 0], fusion=False), np.cos(0.3) ** 2)
    assert len(runs) == 5
