"""Matrix product states: wide circuits against Aer and closed forms, and what truncation reports."""

from itertools import pairwise

import numpy as np
import pytest

import qcompile as qx
from benchmarks.wide import aer_energy, brick, brick_angles, ising
from tests.helpers.oracle import assert_close


def brick_program(angles, output=None, **options):
    circuit = qx.Circuit(angles.shape[1])
    brick(circuit, circuit.parameter("w", angles.shape))
    return qx.compile(circuit, output or qx.expval(ising(circuit.num_wires)), **options)


@pytest.mark.parametrize("method", [None, "mps"])
def test_the_energy_of_a_hundred_qubits(method):
    angles = brick_angles(100, 4, np.pi)
    value, gradient = brick_program(angles, method=method, tier="general").value_and_grad(angles)
    assert (value, np.linalg.norm(gradient)) == pytest.approx((-2.2281008598, 14.18302493), abs=1e-8)


@pytest.mark.slow
def test_a_truncated_chain_against_aer_and_its_own_differences():
    pytest.importorskip("qiskit_aer")
    angles = brick_angles(40, 20, 0.5)
    program = brick_program(angles, method="mps")
    value, gradient = program.value_and_grad(angles)
    assert value == pytest.approx(aer_energy(angles)(), abs=1e-6)
    exact, step = (
        brick_program(angles, method="mps", cutoff=1e-20),
        1e-4 * gradient / np.linalg.norm(gradient),
    )
    assert (exact(angles + step) - exact(angles - step)) / 2e-4 == pytest.approx(
        np.linalg.norm(gradient), rel=1e-5
    )


def test_the_gradient_where_the_gates_do_not_entangle_yet(monkeypatch):
    """Compression then leaves bonds of 1, which the slopes of those gates lead out of."""
    monkeypatch.setattr("qcompile.methods.mps.evolution._FIRST_LIMIT", 1)
    monkeypatch.setattr("qcompile.methods.mps.evolution._LARGEST_UNCOMPRESSED", 1)
    angles = brick_angles(6, 6, np.pi) * [1, 1, 0]
    found, expected = (brick_program(angles, method=each, tier="general") for each in ("mps", "statevector"))
    assert_close(found.value_and_grad(angles)[1], expected.value_and_grad(angles)[1])


def test_the_outputs_of_a_wide_cat_state():
    circuit = qx.Circuit(200)
    circuit.ry(circuit.parameter("t"), 0)
    for wire in range(199):
        circuit.cx(wire, wire + 1)
    outputs = (
        qx.entropy(range(100)),
        qx.purity(range(150, 200)),
        qx.probabilities([199, 3]),
        qx.discarded_weight(),
    )
    program, p = qx.compile(circuit, outputs, method="mps"), np.sin(0.5) ** 2
    expected = -p * np.log(p) - (1 - p) * np.log(1 - p), p**2 + (1 - p) ** 2, [1 - p, 0, 0, p], 0
    assert_close(np.hstack(program(1.0)), np.hstack(expected))
    slopes = np.log((1 - p) / p), 4 * p - 2, [-1, 0, 0, 1], 0
    assert_close(np.hstack(program.jacobian(1.0)), np.hstack(slopes) * np.sin(1.0) / 2)
    counts = qx.compile(circuit, qx.counts(2000), method="mps")(1.0, seed=0)
    assert set(counts) == {"0" * 200, "1" * 200} and abs(counts["1" * 200] / 2000 - p) < 0.05


def test_snapshots_and_counts_that_come_with_the_call():
    circuit = qx.Circuit(5)
    t, steps = circuit.parameter("t"), circuit.parameter("steps", dtype=int)
    with circuit.repeat(steps):
        circuit.ry(t, 0).rxx(t, 0, 4).cry(t, 4, 2)
    with circuit.repeat(2):
        circuit.rxx(t, 1, 2).cx(2, 3).snapshot("entropy", qx.entropy([0, 1]))
    values = {"t": 0.7, "steps": [1, 3]}
    found, expected = (qx.compile(circuit, qx.snapshot("entropy"), method=each) for each in ("mps", None))
    assert_close(found(values), expected(values))
    assert_close(*(each.vjp(values, [[1, 2], [3, 4]], wrt=["t"])["t"] for each in (found, expected)))


def test_a_forced_truncation_is_never_silent():
    circuit = qx.Circuit(2).ry(1, 0).cx(0, 1)
    with pytest.warns(RuntimeWarning, match="max_bond=1 has forced a weight of 0.23 out of the state"):
        assert qx.compile(circuit, qx.expval(qx.Z(1)), method="mps", max_bond=1)() == pytest.approx(1)
    for options in ({"max_bond": 1}, {"cutoff": 0.3}):
        assert qx.compile(circuit, qx.discarded_weight(), method="mps", **options)() == pytest.approx(
            np.sin(0.5) ** 2
        )
    assert qx.compile(circuit, qx.discarded_weight())() == 0


def test_a_snapshot_of_the_weight_does_not_hide_a_later_truncation():
    circuit = qx.Circuit(2).snapshot("early", qx.discarded_weight()).ry(1, 0).cx(0, 1)
    with pytest.warns(RuntimeWarning, match="max_bond=1"):
        qx.compile(circuit, (qx.snapshot("early"), qx.expval(qx.Z(1))), method="mps", max_bond=1)()


def test_the_order_of_the_wires_and_the_blocks_show_in_dumps():
    order = np.random.default_rng(0).permutation(30).tolist()
    circuit = qx.Circuit(30)
    t = circuit.parameter("t")
    for a, b in pairwise(order):
        circuit.rzz(t, a, b).rxx(t, a, b)
    program = qx.compile(circuit, qx.samples(1), method="mps")
    assert list(program.module("order_wires").layout) in (order, order[::-1])
    assert program.ir("optimized").count("block") == 29


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda circuit: qx.compile(circuit, max_bond=4), "need method='mps'"),
        (lambda circuit: qx.compile(circuit, method="mps", cutoff=1), "below 1"),
        (lambda circuit: qx.compile(circuit, method="mps").source(), "no generated kernels"),
        (lambda circuit: qx.compile(circuit, method="mps").jvp(1, 1), "no forward mode"),
        (lambda circuit: qx.compile(circuit.bit_flip(0.1, 0), qx.purity(), method="mps")(1), "noise"),
    ],
)
def test_what_it_cannot_do_is_named(call, message):
    circuit = qx.Circuit(2)
    with pytest.raises(ValueError, match=message):
        call(circuit.rxx(circuit.parameter("t"), 0, 1))


@pytest.mark.slow
def test_the_fidelity_of_a_wide_block_with_an_entangled_target():
    """The projector on this target would have bonds of 128²."""
    angles, target = brick_angles(17, 3, np.pi), np.random.default_rng(0).normal(size=2**14)
    output = qx.fidelity(target / np.linalg.norm(target), [*range(9, 16), *range(1, 8)])
    found, expected = (
        brick_program(angles, output, method=each, tier="general").value_and_grad(angles)
        for each in ("mps", "statevector")
    )
    assert_close(found[0], expected[0])
    assert_close(found[1], expected[1])


@pytest.mark.parametrize("output", [qx.probabilities(), qx.entropy(range(25, 75))])
def test_a_wide_reduced_state_is_refused_before_any_of_it_is_computed(output, monkeypatch):
    monkeypatch.delattr("qcompile.methods.mps.readouts.Reader._with_open_sites")
    angles = brick_angles(100, 1, np.pi)
    with pytest.raises(MemoryError, match=r"the reduced state of (100|50) wires"):
        brick_program(angles, output, method="mps")(angles)


def test_many_shots_of_some_wires_in_the_middle():
    angles, wires = brick_angles(8, 4, np.pi), [6, 3, 4]
    expected = brick_program(angles, qx.probabilities(wires), tier="general")(angles)
    counts = brick_program(angles, qx.counts(10**6, wires), method="mps")(angles, seed=0)
    assert np.abs([counts.get(f"{k:03b}", 0) / 10**6 for k in range(8)] - expected).max() < 2.5e-3


@pytest.mark.parametrize("method", ["cones", "mps"])
def test_a_prepared_state(method):
    state = np.array([0, 0.6j, -0.48, 0.64])
    circuit = qx.Circuit(60).prepare(state, 40, 7).cx(7, 8)
    assert_close(
        qx.compile(circuit, qx.density_matrix([40, 7]), method=method)(),
        np.where(np.add.outer(range(4), range(4)) % 2, 0, np.outer(state, state.conj())),
    )


def test_entropies_of_a_batch_of_counts_whose_bonds_differ():
    circuit = qx.Circuit(6)
    with circuit.repeat(circuit.parameter("steps", dtype=int)):
        brick(circuit, brick_angles(6, 2, np.pi))
    chain, whole = (qx.compile(circuit, qx.entropy(range(3)), method=each) for each in ("mps", "statevector"))
    assert_close(chain({"steps": [3, 0, 1]}), whole({"steps": [3, 0, 1]}))
