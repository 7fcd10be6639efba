"""The benchmark's circuits are the stated ones, and its agreement check can fail."""

from collections import Counter

import numpy as np
import pytest

from benchmarks.runner import Run, check_agreement
from benchmarks.suites import SUITES, project_state
from benchmarks.worker import Job, Measurement
from benchmarks.workloads import build

PAULIS = {"X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def rotation(pauli):
    return lambda angle: np.cos(angle / 2) * np.eye(len(pauli)) - 1j * np.sin(angle / 2) * pauli


MATRICES = {
    "h": lambda: np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "swap": lambda: np.eye(4)[[0, 2, 1, 3]],
    "cp": lambda angle: np.diag([1, 1, 1, np.exp(1j * angle)]),
    "rx": rotation(PAULIS["X"]),
    "ry": rotation(PAULIS["Y"]),
    "rzz": rotation(np.kron(PAULIS["Z"], PAULIS["Z"])),
}


def apply(state, matrix, wires):
    moved = np.moveaxis(state, wires, range(len(wires)))
    return np.moveaxis(
        (matrix @ moved.reshape(len(matrix), -1)).reshape(state.shape), range(len(wires)), wires
    )


def simulate(width, gates, values=None):
    state = np.eye(1, 2**width).reshape((2,) * width)
    for gate in gates:
        state = apply(state, MATRICES[gate.name](*gate.arguments(values)), gate.wires)
    return state


def test_local_gives_the_known_value():
    workload = build("local:4:2")
    state = simulate(4, workload.gates(), np.arange(1, 17) / 10)
    value = 0
    for term in workload.observable:
        image = state
        for pauli, wire in zip(term.paulis, term.wires, strict=True):
            image = apply(image, PAULIS[pauli], [wire])
        value += term.coefficient * np.vdot(state, image)
    assert abs(value - 0.4816579568682365) < 1e-10


def test_qft_is_the_discrete_fourier_transform_of_distinct_rotations():
    gates = list(build("qft:5").gates())
    assert len({gate.angle for gate in gates[:5]}) == 5
    expected = np.fft.ifft(simulate(5, gates[:5]).ravel(), norm="ortho")
    np.testing.assert_allclose(simulate(5, gates).ravel(), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "gates", "used_parameters", "terms"),
    [
        ("tfim:22:8", {"h": 22, "rzz": 168, "rx": 176}, 344, {(1, "ZZ"): 21, (0.7, "X"): 22}),
        ("local:5:3", {"h": 5, "rzz": 12, "rx": 15}, 27, {(1, "ZZ"): 1, (1, "X"): 1}),
        ("hea:5:3", {"ry": 15, "rz": 15, "cx": 12}, 30, {(1, "ZZ"): 4, (0.7, "X"): 5}),
        ("qaoa:8:3", {"h": 8, "rzz": 36, "rx": 24}, 6, {(0.5, "ZZ"): 12}),
        ("qft:5", {"ry": 5, "h": 5, "cp": 10, "swap": 2}, 0, {}),
        ("volume:7:4", {"unitary": 12}, 0, {}),
    ],
)
def test_counts_of_gates_parameters_and_terms(name, gates, used_parameters, terms):
    workload = build(name)
    assert Counter(gate.name for gate in workload.gates()) == gates
    used = {gate.parameter for gate in workload.gates()} - {None}
    assert len(used) == used_parameters
    assert used <= set(range(len(workload.angles())))
    assert Counter((term.coefficient, term.paulis) for term in workload.observable) == terms


@pytest.mark.parametrize("width", [4, 10, 22])
def test_qaoa_graph_is_simple_and_3_regular(width):
    workload = build(f"qaoa:{width}:1")
    edges = [gate.wires for gate in workload.layer if gate.name == "rzz"]
    assert edges == [term.wires for term in workload.observable]
    assert Counter(wire for edge in set(map(frozenset, edges)) for wire in edge) == dict.fromkeys(
        range(width), 3
    )


def test_volume_layers_are_matchings_of_unitaries():
    gates = list(build("volume:6:4").gates())
    for start in range(0, 12, 3):
        assert sorted(wire for gate in gates[start : start + 3] for wire in gate.wires) == list(range(6))
    for gate in gates:
        np.testing.assert_allclose(gate.matrix @ gate.matrix.conj().T, np.eye(4), rtol=0, atol=1e-10)


def test_four_grid_cycles_use_each_edge_once():
    gates = list(build("grid:3:4:4").gates())
    across = [(4 * row + column, 4 * row + column + 1) for row in range(3) for column in range(3)]
    down = [(wire, wire + 4) for wire in range(8)]
    assert sorted(gate.wires for gate in gates if gate.name == "cz") == sorted(across + down)
    single = [(gate.name, gate.angle) for gate in gates if gate.name != "cz"]
    assert len(single) == 48
    assert set(single) == {("rx", np.pi / 2), ("ry", np.pi / 2), ("rz", np.pi / 4)}


def test_each_suite_accepts_its_own_workloads():
    assert all(suite.accepts(build(name)) for suite in SUITES.values() for name in suite.workloads)


@pytest.mark.parametrize("name", ["ghz:4", "tfim:4", "tfim:4:x", "tfim:0:1", "qaoa:5:1", "local:2:1"])
def test_a_bad_name_is_quoted_in_the_error(name):
    with pytest.raises(ValueError, match=name):
        build(name)


@pytest.mark.parametrize(
    ("change", "precision", "agrees"),
    [
        pytest.param(lambda state: state.astype(np.complex64), "complex64", True, id="rounding"),
        pytest.param(lambda state: state.astype(np.complex64), "complex128", False, id="lost precision"),
        pytest.param(lambda state: state.T, "complex64", False, id="wire order"),
        pytest.param(lambda state: state * np.exp(0.01j), "complex64", False, id="global phase"),
        pytest.param(lambda state: state * np.nan, "complex64", False, id="nan"),
    ],
)
def test_agreement_check(change, precision, agrees):
    def run(simulator, precision, state):
        measurement = Measurement("form", 1.0, project_state(state.ravel()).tolist(), None, {}, [1.0])
        return Run(Job("forward", "tfim:9:2", precision, simulator, 1, 1.0), 1.0, [measurement])

    workload = build("tfim:9:2")
    state = simulate(9, workload.gates(), workload.angles())
    ours, peer = run("qcompile", precision, change(state)), run("aer", "complex128", state)
    check_agreement([ours, peer])
    assert (ours.disagreement is None) == agrees
