"""Light cones: random shallow circuits against the whole state, and wide ones against closed forms."""

import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy.stats import unitary_group

import qcompile as qx
from qcompile import templates
from tests.helpers.oracle import assert_close, word_matrix, word_observable


def disguised_circuit(random, wires, is_noisy):
    """Layers of gates that commute, in a random basis for each wire, written with various entanglers."""
    circuit = qx.Circuit(wires)
    w = circuit.parameter("w", 3)
    bases = unitary_group.rvs(2, size=wires, random_state=random)
    for layer in range(2):
        for wire in range(wires):
            circuit.rx(w[layer] * (1 + wire % 2), wire).unitary(bases[wire], wire)
        for a in random.permutation(wires - 1).tolist():
            b, angle = a + 1, [w[2], 0.4, np.sin(w[0])][random.integers(3)]
            circuit.unitary(bases[a].conj().T, a).unitary(bases[b].conj().T, b)
            match random.integers(4):
                case 0:
                    circuit.rzz(angle, a, b)
                case 1:
                    circuit.h(b).cz(a, b).rx(angle, b).cz(a, b).h(b)
                case 2:
                    circuit.unitary(np.kron(bases[a], bases[b]) @ np.diag([1, 1, 1, 1j]), a, b)
                    circuit.unitary(bases[a].conj().T, a).unitary(bases[b].conj().T, b)
                case 3:
                    circuit.h(b).cx(a, b).h(b)
            circuit.unitary(bases[a], a).unitary(bases[b], b)
            match random.integers(4) if is_noisy else None:
                case 0:
                    circuit.depolarize(0.1 * w[1] ** 2, a, b)
                case 1:
                    circuit.depolarize(0.1, a).amplitude_damp(0.2, b)
                case 2:
                    circuit.kraus([0.8 * np.eye(4), 0.6 * word_matrix("XY")], a, b)
        for wire in range(wires):
            circuit.unitary(bases[wire].conj().T, wire)
        circuit.snapshot(f"layer {layer}", qx.expval(qx.Z(1) + w[0] * qx.X(wires - 1)))
    return circuit


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(each, marks=pytest.mark.slow) for each in range(2, 40))]
)
def test_derivatives_of_disguised_circuits(seed):
    random, is_noisy = np.random.default_rng(seed), seed % 2
    wires = 6 if is_noisy else 9
    circuit = disguised_circuit(random, wires, is_noisy)
    words = [word_observable("".join(random.choice(list("XYZZ"), 2)), [q, q + 1]) for q in range(wires - 1)]
    outputs = qx.expval([sum(words), words[0] + 2]), qx.probabilities([3]), qx.snapshot("layer 0")
    cones, whole = (
        qx.compile(circuit, outputs, tier="general", **each)
        for each in ({"method": "cones"}, {"disable": ["prune_light_cone"]})
    )
    values, tangent = random.uniform(-1, 1, (2, 2, 3))
    results, changes = whole.jvp(values, tangent)
    for found, expected in zip(sum(cones.jvp(values, tangent), ()), results + changes, strict=True):
        assert_close(found, expected)
    found, expected = (each._derivative_vjp(values, [tangent], results)["w"] for each in (cones, whole))
    assert_close(found, expected)
    if not is_noisy:
        assert len(qx.compile(circuit, qx.expval(qx.Z(4)), method="cones").module("scheduled").dims) <= 3


def maxcut_at_depth_one(graph, gamma, beta):
    """Wang, Hadfield, Jiang and Rieffel's formula, for a 3-regular graph."""
    shared = np.array([len(graph[a].keys() & graph[b].keys()) for a, b in graph.edges])
    mixed = np.sin(2 * beta) ** 2 * np.cos(gamma) ** (4 - 2 * shared) * (1 - np.cos(2 * gamma) ** shared)
    return np.sum(1 / 2 + np.sin(4 * beta) * np.sin(gamma) * np.cos(gamma) ** 2 / 2 - mixed / 4)


@pytest.mark.parametrize("nodes", [60, pytest.param(2000, marks=pytest.mark.slow)])
def test_maxcut_against_its_closed_form(nodes):
    graph, circuit = nx.random_regular_graph(3, nodes, seed=1), qx.Circuit(nodes)
    gamma, beta = circuit.parameter("angles", 2)
    for node in range(nodes):
        circuit.h(node)
    for a, b in graph.edges:
        circuit.rzz(-gamma, a, b)
    for node in range(nodes):
        circuit.rx(2 * beta, node)
    program = qx.compile(
        circuit, qx.expval(sum((1 - qx.Z(a) @ qx.Z(b)) / 2 for a, b in graph.edges)), tier="general"
    )
    value, gradient = program.value_and_grad([0.6, 0.4])
    slopes = [
        maxcut_at_depth_one(graph, *(np.array([0.6, 0.4]) + 1e-20j * step)).imag / 1e-20 for step in np.eye(2)
    ]
    assert_close(
        np.array([value, *gradient]) / nodes,
        np.array([maxcut_at_depth_one(graph, 0.6, 0.4), *slopes]) / nodes,
    )
    assert program.stats.method == "cones" and len(program._engine.variant().executable.parts) < 20


def test_layered_trotter_steps_keep_the_cones_narrow():
    def magnetization(wires, layered):
        circuit = qx.Circuit(wires)
        for wire in range(0, wires, 2):
            circuit.ry(2, wire)
        steps = circuit.parameter("steps", dtype=int)
        with circuit.repeat(steps):
            circuit.evolve(templates.heisenberg(nx.path_graph(wires)), 0.2, layered=layered)
        return qx.compile(circuit, qx.expval([qx.Z(wires // 2), qx.Z(wires - 1)]), tier="general")

    assert_close(magnetization(100, True)([1, 2]), magnetization(12, True)([1, 2]))
    with pytest.raises(MemoryError, match="method='mps'"):
        magnetization(100, False)(1)


@pytest.mark.slow
def test_a_count_that_fills_the_cones_goes_back_to_one_state(monkeypatch):
    """The cones would write the loop out, once for each shape."""
    circuit = qx.Circuit(18)
    t, steps = circuit.parameter("t"), circuit.parameter("steps", dtype=int)
    with circuit.repeat(steps):
        for wire in [*range(0, 17, 2), *range(1, 17, 2)]:
            circuit.ry(t, wire).rx(t, wire + 1).rzz(t, wire, wire + 1)
    chosen, whole, forced = (
        qx.compile(circuit, qx.expval(qx.Z(0) + qx.Z(8)), method=each, tier="general")
        for each in (None, "statevector", "cones")
    )
    chosen({"t": 0.3, "steps": 1})
    assert chosen.stats.method == "cones"
    values = {"t": 0.3, "steps": [0, 1, 4]}
    assert_close(*(each.jacobian(values, wrt=["t"])["t"] for each in (chosen, whole)))
    with pytest.raises(ValueError, match="at these counts, because it writes loops out"):
        forced({"t": 0.3, "steps": 10**7})
    expected = whole({"t": 0.3, "steps": 30})
    monkeypatch.delattr("qcompile.methods.cones.find_cones")
    assert_close(chosen({"t": 0.3, "steps": 30}), expected)


def test_the_cone_that_does_not_fit_is_found_first():
    """The widest cone is pure, so its error would advise a method that refuses the noise."""
    circuit = qx.Circuit(70)
    for wire in [*reversed(range(38)), *range(38), *reversed(range(40, 69)), *range(40, 69)]:
        circuit.ry(1, wire).cx(wire, wire + 1).ry(1, wire + 1)
    circuit.amplitude_damp(0.1, 69)
    with pytest.raises(MemoryError, match="the density matrix of 30 wires"):
        qx.compile(circuit, qx.expval(qx.Z(38) + qx.Z(69)))()


def test_what_rules_the_cones_out_is_named():
    circuit = qx.Circuit(50).h(0)
    for wire in range(49):
        circuit.cx(wire, wire + 1).ry(0.3, wire + 1)
    with pytest.raises(ValueError, match=r"the cone of `observe Z49 \(1\) -> 0` has more than 40 wires"):
        qx.compile(circuit, qx.expval(qx.Z(0) + qx.Z(49)), method="cones")()
    with pytest.raises(ValueError, match="the output needs every wire"):
        qx.compile(circuit, method="cones")()


@pytest.mark.slow
def test_pennylane_and_qiskit_need_no_option():
    qml, qiskit = pytest.importorskip("pennylane"), pytest.importorskip("qiskit")
    from qcompile.qiskit import Estimator

    @qml.qnode(qml.device("qcompile.qubit", wires=80))
    def energy(angle):
        for wire in range(80):
            qml.RY(angle, wire)
        for wire in range(79):
            qml.CZ([wire, wire + 1])
        return qml.expval(qml.sum(*map(qml.X, range(1, 79))))

    sine, cosine = np.sin(0.5), np.cos(0.5)
    assert_close(qml.grad(energy)(qml.numpy.array(0.5)) / 78, cosine**3 - 2 * sine**2 * cosine)
    source = qiskit.QuantumCircuit(80)
    source.ry(0.5, range(80))
    source.cz(range(79), range(1, 80))
    terms = qiskit.quantum_info.SparsePauliOp.from_sparse_list([("X", [q], 1) for q in range(1, 79)], 80)
    assert_close(Estimator().run([(source, terms)]).result()[0].data.evs / 78, sine * cosine**2)


@pytest.mark.slow
def test_the_example(tmp_path):
    pytest.importorskip("matplotlib")
    script = Path(__file__).parents[2] / "examples" / "kicked_ising.py"
    subprocess.run([sys.executable, script, "--points", "3"], cwd=tmp_path, check=True)
    assert (tmp_path / "kicked_ising.png").exists()


def test_each_shape_is_drawn():
    circuit = qx.Circuit(80).h(0).cx(0, 1).cx(1, 2).ry(0.3, 70)
    drawing = str(qx.compile(circuit, qx.expval(qx.X(2) @ qx.Z(1) + qx.Z(70)), method="cones").draw())
    assert drawing.count("sweep") == 2
