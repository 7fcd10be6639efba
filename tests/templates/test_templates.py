"""Each template against its definition, written with dense matrices or with Qiskit."""

import itertools
import re
from functools import reduce

import networkx as nx
import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import QFTGate, efficient_su2
from qiskit.quantum_info import Statevector
from scipy.linalg import expm
from scipy.optimize import minimize

import qcompile as qx
from qcompile import templates
from tests.helpers.paths import ROOT

X, Y, Z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-10, rtol=0)


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def dense(count, factors):
    return reduce(np.kron, [factors.get(wire, np.eye(2)) for wire in range(count)])


def state(circuit, values=None):
    return qx.compile(circuit)(values)


def qiskit_state(circuit):
    return Statevector(circuit).reverse_qargs().data


def cuts(count, edges):
    return np.array(
        [
            sum(w for a, b, w in edges if bits[a] != bits[b])
            for bits in itertools.product((0, 1), repeat=count)
        ]
    )


def weighted(edges):
    return nx.Graph([(a, b, {"weight": weight}) for a, b, weight in edges])


# Layers


@pytest.mark.parametrize("symbolic", [False, True])
def test_hardware_efficient_is_qiskits_efficient_su2(symbolic):
    weights, wires = random(3, 3, 2), [3, 0, 2]
    ansatz = efficient_su2(3, entanglement="linear", reps=3, skip_final_rotation_layer=True)
    expected = QuantumCircuit(4).compose(ansatz.assign_parameters(weights.transpose(0, 2, 1).ravel()), wires)
    circuit = qx.Circuit(4)
    given = circuit.parameter("w", weights.shape) if symbolic else weights
    assert templates.hardware_efficient(circuit, given, wires=wires) is circuit
    close(state(circuit, weights if symbolic else None), qiskit_state(expected))


@pytest.mark.parametrize(
    ("count", "given", "ranges"),
    [
        (1, None, [0, 0]),
        (2, None, [1, 1, 1]),
        (4, None, [1, 2]),
        (4, None, [1, 2, 3, 1, 2, 3, 1]),
        (4, [3, -2], [3, 2, 3, 2, 3]),
        (3, None, []),
    ],
)
def test_strongly_entangling(count, given, ranges):
    weights, expected = random(len(ranges), count, 3), QuantumCircuit(count)
    for layer, reach in zip(weights, ranges, strict=True):
        for wire, (phi, theta, omega) in enumerate(layer):
            expected.unitary(expm(-0.5j * omega * Z) @ expm(-0.5j * theta * Y) @ expm(-0.5j * phi * Z), wire)
        for wire in range(count if reach else 0):
            expected.cx(wire, (wire + reach) % count)
    circuit = qx.Circuit(count)
    templates.strongly_entangling(circuit, circuit.parameter("w", weights.shape), ranges=given)
    close(state(circuit, {"w": weights}), qiskit_state(expected))


@pytest.mark.parametrize(
    ("add", "shape"),
    [
        (templates.hardware_efficient, (3, 2)),
        (templates.strongly_entangling, (3, 3)),
        (lambda circuit, weights: templates.qaoa(circuit, weights, 3), (2,)),
    ],
)
def test_more_layers_add_no_code(add, shape):
    def lines(layers):
        circuit = qx.Circuit(3)
        add(circuit, circuit.parameter("w", (layers, *shape)))
        return qx.compile(circuit).ir("lowered").count("\n")

    assert lines(8) == lines(800)


def test_qaoa_with_weights_that_are_parameters():
    circuit = qx.Circuit(4)
    angles, w = circuit.parameter("angles", (3, 2)), circuit.parameter("w", 3)
    graph = weighted([("c", "a", w[0]), ("a", "b", 2 * w[1]), ("b", "c", w[2]), ("b", "d", 0.5)])
    wires = [2, 0, 3, 1]  # of c, a, b and d
    templates.qaoa(circuit, angles, graph, wires=wires)

    def exact(angles, w):
        cost = cuts(4, [(2, 0, w[0]), (0, 3, 2 * w[1]), (3, 2, w[2]), (3, 1, 0.5)])
        vector, mixer = np.full(16, 0.25), sum(dense(4, {wire: X}) for wire in range(4))
        for gamma, beta in angles:
            vector = expm(-1j * beta * mixer) @ (np.exp(-1j * gamma * cost) * vector)
        return vector, cost @ abs(vector) ** 2

    values = {"angles": random(3, 2), "w": random(3)}
    vector, mean = exact(**values)
    close(state(circuit, values), vector)
    close(qx.compile(circuit, qx.expval(templates.maxcut(graph, wires=wires)))(values), mean)


def test_one_layer_of_qaoa_on_a_ring_has_the_known_value_and_gradient():
    circuit, ring = qx.Circuit(6), nx.cycle_graph(6)
    templates.qaoa(circuit, circuit.parameter("angles", (1, 2)), ring)
    gamma, beta = 0.3, 0.7
    value, gradient = qx.compile(circuit, qx.expval(templates.maxcut(ring))).value_and_grad([[gamma, beta]])
    close(value, 3 + 1.5 * np.sin(4 * beta) * np.sin(2 * gamma))
    close(gradient, [[3 * np.sin(4 * beta) * np.cos(2 * gamma), 6 * np.cos(4 * beta) * np.sin(2 * gamma)]])


def test_templates_nest_in_a_loop():
    weights, features = random(2, 1, 3, 2), random(3)
    looped, unrolled = qx.Circuit(3), qx.Circuit(3)
    with looped.scan(looped.parameter("w", weights.shape)) as block:
        templates.hardware_efficient(templates.angle_embedding(looped, features), block)
    for block in weights:
        templates.hardware_efficient(templates.angle_embedding(unrolled, features), block)
    close(state(looped, weights), state(unrolled))


# Chemistry


def test_excitations():
    assert templates.excitations(2, 4) == [(0, 2), (1, 3), (0, 1, 2, 3)]
    assert templates.excitations(3, 5) == [(0, 4), (1, 3), (2, 4), (0, 1, 3, 4), (1, 2, 3, 4)]
    assert templates.excitations(0, 4) == templates.excitations(4, 4) == []
    # With o occupied and v empty orbitals of each spin: 2ov singles, and (ov)² + 2 C(o, 2) C(v, 2) doubles.
    assert len(templates.excitations(4, 12)) == 16 + 64 + 12


@pytest.mark.parametrize(("electrons", "wires"), [(2, [0, 1, 2, 3]), (3, [5, 0, 6, 2, 1, 4]), (2, [0, 1])])
def test_uccsd_is_a_product_of_fermionic_exponentials(electrons, wires):
    count, listed = max(wires) + 1, templates.excitations(electrons, len(wires))
    a = [dense(count, dict.fromkeys(wires[:k], Z) | {x: np.eye(2, k=1)}) for k, x in enumerate(wires)]
    weights = random(len(listed))
    vector = reduce(np.matmul, [a[k].T for k in range(electrons)])[:, 0]
    for weight, orbitals in zip(weights, listed, strict=True):
        if len(orbitals) == 4:
            i, j, p, q = orbitals
            t = a[p].T @ a[q].T @ a[j] @ a[i]
            vector = expm(weight * (t - t.T)) @ vector
    for weight, orbitals in zip(weights, listed, strict=True):
        if len(orbitals) == 2:
            t = a[orbitals[1]].T @ a[orbitals[0]]
            vector = expm(weight * (t - t.T)) @ vector
    close(state(templates.uccsd(qx.Circuit(count), weights, electrons, wires=wires)), vector)


def test_uccsd_reaches_the_ground_state_of_hydrogen():
    example = (ROOT / "examples" / "h2_vqe.py").read_text(encoding="utf-8")
    terms = [(label, float(number)) for label, number in re.findall(r'\("([IXYZ]{4})", (\S+)\)', example)]
    assert len(terms) == 15
    hamiltonian = qx.PauliSum.from_labels(terms, label_order="wire0_first")
    circuit = qx.Circuit(4)
    templates.uccsd(circuit, circuit.parameter("theta", 3), 2)
    energy = qx.compile(circuit, qx.expval(hamiltonian))
    found = minimize(energy.value_and_grad, np.full(3, 0.1), jac=True, tol=1e-9).fun
    close(found, np.linalg.eigvalsh(hamiltonian.matrix())[0])


# Embeddings and the Fourier transform


@pytest.mark.parametrize(("options", "pauli"), [({}, X), ({"rotation": "ry"}, Y), ({"rotation": "rz"}, Z)])
def test_angle_embedding(options, pauli):
    circuit = qx.Circuit(3)
    templates.angle_embedding(circuit, [circuit.parameter("x"), 0.9], wires=[2, 0], **options)
    close(state(circuit, 0.4), dense(3, {2: expm(-0.2j * pauli), 0: expm(-0.45j * pauli)})[:, 0])


def test_amplitudes_pads_and_normalises_each_row():
    rows = np.array([[3, 4j, 0], [0, -3e300, 4e300], [5e-324, 0, 0]])
    given = rows.copy()
    close(templates.amplitudes(given, 2), [[0.6, 0.8j, 0, 0], [0, -0.6, 0.8, 0], [1, 0, 0, 0]])
    assert (given == rows).all()
    close(templates.amplitudes([3, 4], 1), [0.6, 0.8])
    assert templates.amplitudes(np.ones((0, 3)), 2).shape == (0, 4)


@pytest.mark.parametrize(
    "features",
    [[2], [-1], [0, 1j], [1, 0, 0, 0, 0, 0, 0, -2, 0, 0, 3], random(5), random(16) + 1j * random(16)[::-1]],
)
def test_amplitude_embedding_prepares_the_vector_with_its_phase(features):
    padded = np.pad(features, (0, 16 - len(features))) / np.linalg.norm(features)
    circuit = templates.amplitude_embedding(qx.Circuit(5), features, wires=[4, 0, 3, 1])
    close(state(circuit).reshape((2,) * 5).transpose(2, 4, 0, 3, 1).ravel(), [*padded, *[0] * 16])


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("wires", [[2], [0, 1, 2, 3], [3, 0, 2]])
def test_qft_is_qiskits(wires, inverse):
    circuit, expected = qx.Circuit(4), QuantumCircuit(4)
    for wire, angles in enumerate(random(4, 3)):
        circuit.u(*angles, wire)
        expected.u(*angles, wire)
    expected.append(QFTGate(len(wires)).inverse() if inverse else QFTGate(len(wires)), wires[::-1])
    close(state(templates.qft(circuit, inverse=inverse, wires=wires)), qiskit_state(expected))


# Hamiltonians

EDGES = [(2, 0, 0.5), (1, 2, -1.5), (0, 1, 2.0), (3, 1, 1.0)]
GRAPHS = [(4, [(0, 1, 1), (1, 2, 1), (2, 3, 1)]), (weighted(EDGES), EDGES)]


def bonds(edges, pauli):
    return sum(weight * dense(4, {a: pauli, b: pauli}) for a, b, weight in edges)


def fields(pauli):
    return sum(dense(4, {wire: pauli}) for wire in range(4))


@pytest.mark.parametrize(("graph", "edges"), GRAPHS)
def test_hamiltonians(graph, edges):
    xx, yy, zz = (bonds(edges, pauli) for pauli in (X, Y, Z))
    close(templates.ising(graph).matrix(), -zz - fields(X))
    close(templates.ising(graph, coupling=-2, field=0.3).matrix(), 2 * zz - 0.3 * fields(X))
    close(templates.heisenberg(graph).matrix(), xx + yy + zz)
    close(
        templates.heisenberg(graph, coupling=(1, 2, 3), field=4).matrix(),
        xx + 2 * yy + 3 * zz + 4 * fields(Z),
    )
    close(templates.maxcut(graph).matrix(), np.diag(cuts(4, edges)))


@pytest.mark.parametrize("kind", [int, np.int64, float])
def test_a_node_that_is_a_whole_number_is_that_wire(kind):
    edges = [(3, 1, 0.5), (2, 3, 2.0)]
    graph = weighted([(kind(a), kind(b), weight) for a, b, weight in edges])
    close(templates.maxcut(graph).matrix(), np.diag(cuts(4, edges)))
    close(templates.ising(graph).matrix(), -bonds(edges, Z) - fields(X) + dense(4, {0: X}))
    placed = templates.qaoa(qx.Circuit(4), [[0.3, 0.7]], graph, wires=[3, 1, 2])
    close(state(templates.qaoa(qx.Circuit(4), [[0.3, 0.7]], graph)), state(placed))
    with pytest.raises(qx.QCompileError, match="wire 3 is out of range"):
        templates.qaoa(qx.Circuit(3), [[0.3, 0.7]], graph)


def test_couplings_and_fields_may_be_parameters():
    circuit = qx.Circuit(2).h(0).h(1)
    j, h = circuit.parameter("j", 3), circuit.parameter("h")
    model = templates.heisenberg(2, coupling=j) + templates.ising(2, coupling=j[2], field=h)
    value, gradient = qx.compile(circuit, qx.expval(model)).value_and_grad({"j": [3, 5, 7], "h": 0.25})
    close([value, *gradient["j"], gradient["h"]], [2.5, 1, 0, 0, -2])


def test_node_order_parallel_edges_and_lone_nodes():
    graph = nx.MultiGraph([("b", (0, 1)), (7, "b"), (7, "b")])
    graph.add_node("alone")
    close(templates.maxcut(graph).matrix(), np.diag(cuts(4, [(0, 1, 1), (2, 0, 2)])))
    close(templates.maxcut(graph, wires=[3, 0, 1, 2]).matrix(), np.diag(cuts(4, [(3, 0, 1), (1, 3, 2)])))


# Bad input

FOREIGN = qx.Circuit(1).parameter("foreign")


@pytest.mark.parametrize(
    ("name", "arguments", "options", "message"),
    [
        ("hardware_efficient", [np.ones((2, 3))], {}, "(layers, wires, 2) = (layers, 3, 2), got (2, 3)"),
        ("hardware_efficient", [np.ones((1, 1, 2))], {"wires": [3]}, "wire 3 is out of range"),
        (
            "strongly_entangling",
            [np.ones((2, 4, 3))],
            {},
            "(layers, wires, 3) = (layers, 3, 3), got (2, 4, 3)",
        ),
        ("strongly_entangling", [np.ones((2, 3, 3))], {"ranges": [1, 3]}, "not multiples of the 3 wires"),
        ("strongly_entangling", [np.ones((2, 3, 3))], {"ranges": []}, "one or more integers"),
        ("qaoa", [[0.1, 0.2], 3], {}, "shape (layers, 2), got (2,)"),
        ("qaoa", [[[0.1, 0.2]], 2], {}, "the graph has 2 nodes, and is put on 3 wires"),
        ("qaoa", [[[0.1, 0.2]], weighted([(0, 1, 1.0), (1, 2, FOREIGN)])], {}, "'foreign'"),
        ("uccsd", [[0.1, 0.2], 1], {}, "(excitations,) = (1,), got (2,)"),
        ("uccsd", [[], 4], {}, "got 4 electrons in 3 spin orbitals"),
        ("uccsd", [[FOREIGN], 1], {}, "'foreign'"),
        ("angle_embedding", [[1, 2, np.nan]], {}, "must be finite"),
        ("angle_embedding", [[1, 2, 3j]], {}, "must be real"),
        ("angle_embedding", [[1, 2, 3]], {"rotation": "h"}, "'rx', 'ry' or 'rz', got 'h'"),
        ("amplitude_embedding", [np.ones(9)], {}, "1 to 2**3 features, got the shape (9,)"),
        ("amplitude_embedding", [np.ones((2, 8))], {}, "initial_state=amplitudes("),
        ("amplitude_embedding", [FOREIGN * np.ones(8)], {}, "initial_state=amplitudes("),
        ("amplitude_embedding", [[0, 0]], {}, "not all zero"),
        ("qft", [], {"wires": [0, 0]}, "wires must be distinct"),
        ("qft", [], {"wires": []}, "must not be empty"),
        ("qft", [], {"inverse": "no"}, "True or False"),
    ],
)
def test_a_refused_template_leaves_the_circuit_unchanged(name, arguments, options, message):
    circuit = qx.Circuit(3).h(0)
    with pytest.raises(qx.QCompileError, match=f"^{name}: .*{re.escape(message)}"):
        getattr(templates, name)(circuit, *arguments, **options)
    assert len(circuit) == 1
    assert qx.compile(circuit.x(1)).ir("lowered") == qx.compile(qx.Circuit(3).h(0).x(1)).ir("lowered")


@pytest.mark.parametrize(
    ("name", "argument", "options", "message"),
    [
        ("qft", 3, {}, "must be a Circuit"),
        ("qft", qx.Circuit(dims=[2, 3]), {}, "wire 1 has dimension 3"),
        ("maxcut", [(0, 1)], {}, "networkx.Graph(edges)"),
        ("maxcut", nx.DiGraph([(0, 1)]), {}, "must be undirected"),
        ("maxcut", nx.Graph([("a", "a")]), {}, "a loop at 'a'"),
        ("maxcut", weighted([(0, 1, "2")]), {}, "the weight of (0, 1) must be one real number"),
        ("ising", 0, {}, "number of nodes must be 1 to"),
        ("ising", 2, {"field": 1j}, "field must be one real number"),
        ("heisenberg", 2, {"coupling": (1, 2)}, "shape (3,), got (2,)"),
        ("amplitudes", [[1, 0], [1, np.inf]], {"num_wires": 1}, "row 1 of the features must be finite"),
        ("amplitudes", ["1"], {"num_wires": 1}, "must be an array of numbers"),
        ("amplitudes", [1], {"num_wires": 100}, "do not fit in memory"),
    ],
)
def test_other_bad_input(name, argument, options, message):
    with pytest.raises(qx.QCompileError, match=f"^{name}: .*{re.escape(message)}"):
        getattr(templates, name)(argument, **options)


def test_the_documented_examples_run():
    page = (ROOT / "docs" / "templates.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    close(names["expected_cut"], 4.5)
    close(names["first_pixels"], [9 / 25, 1 / 9])
    assert all(f"`{name}(" in page for name in templates.__all__)
