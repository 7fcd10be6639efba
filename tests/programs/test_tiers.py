"""The general tier, and the move from it to the fused one."""

import pickle
import re

import numpy as np
import pytest

import qcompile as qx
from qcompile.backends.cpu import sweeps
from tests.backends.test_conformance import check
from tests.helpers.mixed_oracle import DYNAMIC, GATES, NOISE
from tests.helpers.mixed_oracle import Case as MixedCase
from tests.helpers.oracle import Case, assert_close
from tests.methods.test_mixed_conformance import check_outputs, check_qudits


def tier_of(program, gradient=False):
    return re.search(r"It runs in the (\w+) tier", program.explain(gradient=gradient))[1]


def calls_left(program, gradient=False):
    return int(re.search(r"after ([\d,]+) more", program.explain(gradient=gradient))[1].replace(",", ""))


@pytest.mark.parametrize(("qubits", "dtype"), [(1, "complex128"), (5, "complex64"), (9, "complex128")])
def test_the_general_tier_runs_every_gate(machine, qubits, dtype):
    machine(256, tile=16, run=1)
    check(qubits, qubits, dtype=dtype, tier="general")


def test_the_general_tier_runs_qudits_and_noise():
    check_qudits(1, (3, 4, 2, 5, 3), tier="general")
    check_outputs(MixedCase(7, (2, 2, 3), 14, GATES + NOISE + DYNAMIC), tier="general")


def test_new_circuits_soon_need_no_new_kernel(monkeypatch):
    shapes, load = [], sweeps.load_kernel
    monkeypatch.setattr(sweeps, "load_kernel", lambda shape: shapes.append(shape) or load(shape))
    counts = []
    for seed in range(12):
        case = Case(seed, 6 + seed % 3, 60, ("h", "rx", "ry", "rz", "u", "cx", "cz", "ccx", "cp", "sx", "t"))
        qx.compile(case.circuit, qx.probabilities())(case.values)
        counts.append(len(set(shapes)))
    assert counts[-1] <= 40 and counts[-1] - counts[5] <= 3


def test_a_program_moves_when_it_says_that_it_will():
    case = Case(3, 13, 40)
    program = qx.compile(case.circuit, qx.expval(case.observable))
    left = calls_left(program, gradient=True)
    first, pullback = program.linearize(case.values)
    program.value_and_grad(np.tile(case.values, (left - 2, 1)))
    assert program.linearize(case.values)[0] == first and tier_of(program, gradient=True) == "general"
    value, gradient = program.value_and_grad(case.values)
    assert (tier_of(program, gradient=True), tier_of(program)) == ("fused", "general")
    assert_close([value, *gradient], [first, *pullback(1.0)])
    assert calls_left(pickle.loads(pickle.dumps(program)), gradient=True) == left


@pytest.mark.parametrize("tier", ["general", "fused"])
def test_a_forced_tier_stays(tier):
    circuit = qx.Circuit(1)
    program = qx.compile(circuit.rx(circuit.parameter("x"), 0), qx.expval(qx.Z(0)), tier=tier)
    program(np.zeros(500_000))
    qx.train(program, np.array(1.0), steps=2)
    assert tier_of(program) == tier_of(program, gradient=True) == tier
    assert program.ir("scheduled") == qx.compile(circuit, qx.expval(qx.Z(0))).ir("scheduled")
    with pytest.raises(qx.QCompileError, match="tier must be"):
        qx.compile(circuit, tier="fast")


def test_a_state_that_only_cancellation_makes_small_goes_to_the_fused_tier():
    circuit = qx.Circuit(60).h(0)
    for wire in [*range(59), *reversed(range(59))]:
        circuit.cx(wire, wire + 1)
    assert_close(qx.compile(circuit, qx.expval(qx.X(0)))(), 1)


@pytest.mark.parametrize("output", [qx.samples(200), qx.samples(200, [3])], ids=["all wires", "one wire"])
@pytest.mark.parametrize("is_noisy", [False, True])
def test_a_seed_draws_the_same_in_both_tiers(output, is_noisy):
    circuit = qx.Circuit(5).h(0).h(1).swap(0, 4).cx(1, 3).cx(1, 3).ry(1.0, 3).cx(4, 2)
    options = {}
    if is_noisy:
        circuit, options = (
            circuit.with_noise(qx.NoiseModel(after={1: ("bit_flip", 0.2)})),
            {"trajectories": 50},
        )
    general, fused = (
        qx.compile(circuit, output, tier=tier, **options)(seed=3) for tier in ("general", "fused")
    )
    assert np.array_equal(general, fused)
