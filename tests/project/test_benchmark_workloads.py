"""The benchmark's circuits are the stated ones, and its agreement check can fail."""

from collections import Counter
from functools import reduce
from itertools import product

import numpy as np
import pytest

from benchmarks import fermions
from benchmarks.description import Gate
from benchmarks.processes import Processes
from benchmarks.runner import Run, check_agreement
from benchmarks.simulators import Setup
from benchmarks.simulators import qcompile as adapter
from benchmarks.suites import SUITES, TASKS, project_state
from benchmarks.worker import Job, Measurement
from benchmarks.workloads import build

PAULIS = {"X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def rotation(pauli):
    return lambda angle: np.cos(angle / 2) * np.eye(len(pauli)) - 1j * np.sin(angle / 2) * pauli


MATRICES = {
    "h": lambda: np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "x": lambda: PAULIS["X"],
    "cx": lambda: np.eye(4)[[0, 1, 3, 2]],
    "cz": lambda: np.diag([1, 1, 1, -1]),
    "ccx": lambda: np.eye(8)[[0, 1, 2, 3, 4, 5, 7, 6]],
    "unitary": lambda matrix: matrix,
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


def word_matrix(word):
    return reduce(np.kron, [PAULIS.get(letter, np.eye(2)) for letter in word])


def gate_matrix(gate, values):
    if gate.name == "mcz":
        return np.diag([1] * (2 ** len(gate.wires) - 1) + [-1])
    return (rotation(word_matrix(gate.word)) if gate.word else MATRICES[gate.name])(*gate.arguments(values))


def simulate(width, gates, values=None, start=None):
    state = (np.eye(1, 2**width) if start is None else start).reshape((2,) * width)
    for gate in gates:
        state = apply(state, gate_matrix(gate, values), gate.wires)
    return state


def annihilators(width):
    lowering = np.array([[0, 1], [0, 0]])
    return [
        reduce(np.kron, [PAULIS["Z"]] * q + [lowering, np.eye(2 ** (width - 1 - q))]) for q in range(width)
    ]


def run_on_registers(workload, sizes, numbers):
    """The numbers in registers (low bits first) after a circuit's classical gates."""
    bits = [number >> k & 1 for size, number in zip(sizes, numbers, strict=True) for k in range(size)]
    for gate in workload.gates():
        if gate.name != "ry":
            bits[gate.wires[-1]] ^= all(bits[wire] for wire in gate.wires[:-1])
    return [int(part @ 2 ** np.arange(len(part))) for part in np.split(np.array(bits), np.cumsum(sizes)[:-1])]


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
    for form in ("scan", "fused"):
        step = adapter.gradient(Setup(workload, "complex128", 1, form))
        assert abs(step.call(np.arange(1, 17) / 10)[0] - 0.4816579568682365) < 1e-10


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
        ("heisenberg:5:2", {"x": 2, "rxx": 8, "ryy": 8, "rzz": 8}, 8, {(1, 2 * p): 4 for p in "XYZ"}),
        ("entangling:4:5", {"rz": 40, "ry": 20, "cx": 20}, 60, {(1, "ZZ"): 3, (0.7, "X"): 4}),
        ("batch:4:2:7", {"ry": 8, "rz": 8, "cx": 6}, 16, {(1, "Z"): 1}),
        ("qutrits:4:2", {"fourier": 4, "ry": 16, "rz": 8, "csum": 6}, 24, {(1, "ZZ"): 3, (0.7, "X"): 4}),
        ("noisy:4:2", {"ry": 8, "rz": 8, "cx": 6, "depolarize": 14}, 16, {(1, "ZZ"): 3, (0.7, "X"): 4}),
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


def ising_matrix(width, z, x):
    def on(wire, matrix):
        return reduce(np.kron, [matrix if q == wire else np.eye(len(matrix)) for q in range(width)])

    couplings = sum(on(q, z) @ on(q + 1, z) for q in range(width - 1))
    return couplings + 0.7 * sum(on(q, x) for q in range(width))


def run_in_qcompile(task, workload):
    return task(Setup(workload, "complex128", 1, "fused")).call(workload.angles())


@pytest.mark.slow
def test_qutrits_is_the_stated_circuit_and_spin_chain():
    workload = build("qutrits:3:2")
    csum = np.eye(9)[:, [3 * a + (a + b) % 3 for a, b in product(range(3), repeat=2)]]
    state = np.full((3, 3, 3), 27**-0.5)
    for row in workload.angles().reshape(2, 3, 3):
        for q, (k, (letter, levels)) in product(
            range(3), enumerate([("Y", (0, 1)), ("Y", (1, 2)), ("Z", (0, 2))])
        ):
            matrix = np.eye(3, dtype=complex)
            matrix[np.ix_(levels, levels)] = rotation(PAULIS[letter])(row[q, k])
            state = apply(state, matrix, [q])
        state = apply(apply(state, csum, [0, 1]), csum, [1, 2])
    state = state.ravel()
    np.testing.assert_allclose(run_in_qcompile(adapter.forward, workload), state, rtol=0, atol=1e-10)
    chain = ising_matrix(3, np.diag([1, 0, -1]), np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / np.sqrt(2))
    assert abs(run_in_qcompile(adapter.call, workload) - np.vdot(state, chain @ state)) < 1e-10


@pytest.mark.slow
def test_noisy_is_hea_with_the_stated_noise():
    def conjugate(density, matrix, wires):
        return apply(apply(density, matrix, wires), matrix.conj(), [3 + wire for wire in wires])

    def depolarize(density, p, wires):
        words = list(product("IXYZ", repeat=len(wires)))
        mixed = sum(conjugate(density, word_matrix(word), wires) for word in words) / len(words)
        return (1 - p) * density + p * mixed

    workload, density = build("noisy:3:2"), np.eye(1, 64).reshape((2,) * 6)
    for row in workload.angles().reshape(2, 3, 2):
        for q in range(3):
            turn = rotation(PAULIS["Z"])(row[q, 1]) @ rotation(PAULIS["Y"])(row[q, 0])
            density = depolarize(conjugate(density, turn, [q]), 0.005, [q])
        for pair in ([0, 1], [1, 2]):
            density = depolarize(conjugate(density, MATRICES["cx"](), pair), 0.02, pair)
    expected = np.trace(ising_matrix(3, PAULIS["Z"], PAULIS["X"]) @ density.reshape(8, 8))
    assert abs(run_in_qcompile(adapter.call, workload) - expected) < 1e-10


def test_the_adder_adds_both_ways():
    for a, b in product(range(8), repeat=2):
        carry, total = divmod(a + b, 8)
        second_carry, second_total = divmod(a + total, 8)
        found = run_on_registers(build("adder:3:1"), [3, 3, 1, 1], [a, b, 0, 0])
        assert found == [second_total, total, carry ^ second_carry, 0]


def test_the_multiplier_multiplies():
    for a, b in product(range(8), repeat=2):
        assert run_on_registers(build("multiplier:3"), [3, 3, 6, 1], [a, b, 0, 0]) == [a, b, a * b, 0]


def test_grover_amplifies_the_marked_state_by_the_textbook_angle():
    state = simulate(5, build("grover:5:3").gates())
    assert abs(abs(state[0, 1, 0, 1, 0]) - np.sin(7 * np.arcsin(2**-2.5))) < 1e-10


def test_the_molecular_hamiltonian_is_the_second_quantized_one():
    one, two = fermions.random_integrals(3)
    modes = annihilators(6)
    hops = np.array(
        [[sum(modes[2 * p + s].T @ modes[2 * q + s] for s in (0, 1)) for q in range(3)] for p in range(3)]
    )
    expected = np.einsum("pq,pqij->ij", one - np.einsum("prrq->pq", two) / 2, hops)
    expected += np.einsum("pqrs,pqij,rsjk->ik", two, hops, hops, optimize=True) / 2
    expected -= np.trace(expected) / 64 * np.eye(64)
    found = sum(term.coefficient * word_matrix(term.label(6)) for term in build("uccsd:6:2").observable)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("spell", [lambda gates, _: fermions.as_pauli_rotations(gates), fermions.as_matrices])
def test_each_spelling_of_excitations_is_their_exponential(spell):
    excitations = [(0, 2, 3, 6), (0, 2, 4, 6), (1, 5), (0, 3, 4, 5), (2, 6)]
    random, modes = np.random.default_rng(0), annihilators(7)
    values, start = random.normal(size=5), random.normal(size=128)
    expected = start
    for wires, angle in zip(excitations, values, strict=True):
        occupied, virtual = np.split(np.array(wires), 2)
        transfer = reduce(np.matmul, [modes[q].T for q in virtual] + [modes[q] for q in occupied[::-1]])
        energies, vectors = np.linalg.eigh(1j * (transfer - transfer.T))
        expected = vectors @ (np.exp(-0.5j * angle * energies) * (vectors.conj().T @ expected))
    gates = [Gate("excitation", wires, index) for index, wires in enumerate(excitations)]
    found = simulate(7, spell(gates, values), values, start)
    np.testing.assert_allclose(found.ravel(), expected, rtol=0, atol=1e-10)


def test_uccsd_has_the_size_of_a_molecule():
    workload = build("uccsd:14:6")
    assert Counter(len(gate.wires) for gate in workload.layer) == {2: 2 * 3 * 4, 4: 2 * 3 * 6 + 12 * 12}
    assert len(workload.observable) > 1000


def test_the_qasmbench_files_are_read_whole(corpus):
    pytest.importorskip("qiskit")
    names = [name for name in SUITES["families"].workloads["forward"] if name.startswith("qasm:")]
    wide = {f"qasm:{file.stem}" for n in range(18, 40) for file in corpus.glob(f"qasmbench/*/*_n{n}.qasm")}
    assert wide - set(names) == {"qasm:square_root_n18"}
    for name in names:
        used = {wire for gate in build(name).gates() for wire in gate.wires}
        assert max(used) + 1 == build(name).width == int(name.rpartition("_n")[2])
    with pytest.raises(ValueError, match="reset"):
        list(build("qasm:square_root_n18").gates())


def test_each_suite_accepts_its_own_workloads():
    for suite in SUITES.values():
        for task, names in suite.workloads.items():
            built = [build(name) for name in names if not name.startswith("qasm:")]
            assert all(TASKS[task].accepts(workload) and workload.kind == suite.kind for workload in built)


def test_a_worker_outlives_a_failed_job():
    with Processes(1) as processes, processes.worker("qcompile", 1) as worker:
        for name in ("ghz:4", "tfim:4"):
            answer = worker.ask(
                Job("forward", "forward", name, "complex64", "qcompile", 1, 0), "fused", None, 60
            )
            assert answer["outcome"] == "exit status 1"
            assert answer["log"].count("ValueError: workload") == 1 and name in answer["log"]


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
        measurement = Measurement("form", 1.0, 1.0, project_state(state.ravel()).tolist(), None, {}, [1.0])
        return Run(Job("forward", "forward", "tfim:9:2", precision, simulator, 1, 1.0), 1.0, [measurement])

    workload = build("tfim:9:2")
    state = simulate(9, workload.gates(), workload.angles())
    ours, peer = run("qcompile", precision, change(state)), run("aer", "complex128", state)
    check_agreement([ours, peer])
    assert (ours.disagreement is None) == agrees
