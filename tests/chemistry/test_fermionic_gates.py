"""Excitations and orbital rotations, against matrices and ffsim."""

import pickle
from functools import reduce
from itertools import permutations

import numpy as np
import pytest
from scipy.linalg import expm, schur
from scipy.stats import ortho_group, unitary_group

import qcompile as qx
from qcompile.chemistry import hartree_fock, lucj
from tests.chemistry.support import lowering, matrix_of, one_body_matrix, random_state

PERMUTATIONS = [np.eye(3)[list(order)] for order in permutations(range(3))]
REAL = [
    *PERMUTATIONS,
    -np.eye(3),
    np.diag([1.0, -1, 1]),
    *(sign * ortho_group.rvs(3, random_state=0) for sign in (1, -1)),
]
COMPLEX = [1j * np.eye(3), PERMUTATIONS[3] * [1j, -1, -1j], unitary_group.rvs(3, random_state=0)]


def rotation_matrix(matrix):
    diagonal, vectors = schur(matrix.astype(complex))
    return expm(one_body_matrix(vectors * np.log(diagonal.diagonal()) @ vectors.conj().T))


@pytest.mark.parametrize(
    ("occupied", "empty"),
    [([0], [3]), ([5], [1]), ([0, 1], [4, 5]), ([4, 0], [2, 5]), ([0, 5, 2], [3, 1, 4])],
)
def test_an_excitation_is_the_exponential(occupied, empty):
    factors = [lowering(wire, 6).T for wire in empty] + [lowering(wire, 6) for wire in reversed(occupied)]
    transfer = reduce(np.matmul, factors)
    circuit = qx.Circuit(6)
    circuit.fermionic_excitation(circuit.parameter("t"), occupied, empty)
    np.testing.assert_allclose(matrix_of(circuit, 0.7), expm(0.7 * (transfer - transfer.T)), atol=1e-13)


@pytest.mark.parametrize(
    "add",
    [
        lambda circuit, **options: circuit.fermionic_excitation(0.3, 0, 2, **options),
        lambda circuit, **options: circuit.orbital_rotation([[0, 1j], [1, 0]], wires=range(4), **options),
    ],
)
def test_controls(add):
    expected = np.kron(np.eye(16), np.diag([1, 0])) + np.kron(matrix_of(add(qx.Circuit(4))), np.diag([0, 1]))
    np.testing.assert_allclose(matrix_of(add(qx.Circuit(5), controls=[4])), expected, atol=1e-13)


@pytest.mark.parametrize("matrix", REAL + COMPLEX)
def test_a_constant_rotation(matrix):
    found = matrix_of(qx.Circuit(6).orbital_rotation(matrix))
    np.testing.assert_allclose(found, rotation_matrix(matrix), atol=1e-12)


def test_a_constant_rotation_has_only_the_gates_that_it_needs():
    assert len(qx.Circuit(6).orbital_rotation(np.eye(3))) == 0
    turn = expm(np.array([[0, -0.3, 0], [0.3, 0, 0], [0, 0, 0]]))
    assert qx.Circuit(6).orbital_rotation(turn).count_ops() == {"pauli_rotation": 4}


def test_wires_move_a_rotation():
    wires, matrix = [4, 0, 1, 3], unitary_group.rvs(2, random_state=1)
    expected = qx.Circuit(5).append(qx.Circuit(4).orbital_rotation(matrix), wires)
    found = qx.Circuit(5).orbital_rotation(matrix, wires=wires)
    np.testing.assert_allclose(matrix_of(found), matrix_of(expected), atol=1e-13)


@pytest.mark.parametrize(("dtype", "matrices"), [(float, REAL), (complex, REAL + COMPLEX)])
def test_a_symbolic_rotation_has_values_and_slopes_at_special_matrices(dtype, matrices):
    circuit = qx.Circuit(6)
    circuit.orbital_rotation(circuit.parameter("u", (3, 3), dtype=dtype))
    start, target = random_state(6), random_state(6, seed=1)
    state, overlap = qx.compile(circuit), qx.compile(circuit, qx.fidelity(target))
    real, imag = np.random.default_rng(0).normal(size=(2, 3, 3))
    generator = real - real.T + (1j * (imag + imag.T) if dtype is complex else 0)
    for matrix in matrices:
        expected = rotation_matrix(matrix) @ start
        np.testing.assert_allclose(state(matrix, initial_state=start), expected, atol=1e-12)
        slope = 2 * (np.vdot(expected, target) * np.vdot(target, one_body_matrix(generator) @ expected)).real
        _, gradient = overlap.value_and_grad(matrix, initial_state=start)
        assert np.vdot(gradient, generator @ matrix).real == pytest.approx(slope, abs=1e-11)


def test_a_symbolic_rotation_of_one_orbital_is_a_phase():
    circuit = qx.Circuit(2)
    circuit.orbital_rotation([[np.exp(1j * circuit.parameter("t"))]])
    np.testing.assert_allclose(matrix_of(circuit, np.pi / 2), np.diag([1, 1j, 1j, -1]), atol=1e-14)


@pytest.fixture
def symbolic():
    circuit = qx.Circuit(4)
    return circuit.orbital_rotation(circuit.parameter("u", (2, 2)))


@pytest.mark.parametrize(
    "derive",
    [
        qx.Circuit.copy,
        qx.Circuit.inverse,
        lambda circuit: pickle.loads(pickle.dumps(circuit)),
        lambda circuit: qx.Circuit(5).append(circuit, [1, 2, 3, 4], rename={"u": "v"}, controls=[0]),
    ],
)
def test_a_symbolic_matrix_is_checked_at_each_call(symbolic, derive):
    with pytest.raises(qx.QCompileError, match=r"orbital_rotation on wires .*: the matrix is not unitary"):
        qx.compile(derive(symbolic))([[1, 0.1], [0, 1]])


def test_each_iteration_is_checked():
    inner = qx.Circuit(4)
    with inner.scan(inner.parameter("u", (3, 2, 2))) as matrix:
        inner.orbital_rotation(matrix)
    outer = qx.Circuit(4)
    with outer.repeat(2):
        outer.append(inner)
    matrices = np.array([np.eye(2), np.eye(2), [[0, 1], [1, 0]]])
    np.testing.assert_allclose(matrix_of(outer, matrices), np.eye(16), atol=1e-12)
    matrices[1] *= 2
    with pytest.raises(qx.QCompileError, match="in iteration 0, 1: the matrix is not unitary"):
        qx.compile(outer)(matrices)


def test_a_loop_that_fails_leaves_no_check():
    circuit = qx.Circuit(4)
    matrix = circuit.parameter("u", (2, 2))
    with pytest.raises(KeyError), circuit.repeat(2):
        circuit.orbital_rotation(matrix)
        raise KeyError
    assert qx.compile(circuit)(np.zeros((2, 2)))[0] == 1


def test_a_symbolic_rotation_can_be_saved(symbolic, tmp_path):
    qx.save(symbolic, tmp_path / "rotation.json")
    swap = np.array([[0.0, 1], [1, 0]])
    np.testing.assert_allclose(
        matrix_of(qx.load(tmp_path / "rotation.json"), swap), rotation_matrix(swap), atol=1e-12
    )


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda c: c.fermionic_excitation(1, [0, 1], [2]), "same number of wires"),
        (lambda c: c.fermionic_excitation(1, [], []), "from 1 to 6"),
        (lambda c: c.fermionic_excitation(1, [0, 1], [1, 2]), "distinct"),
        (lambda c: c.fermionic_excitation(1, 0, 6), "out of range"),
        (lambda c: c.fermionic_excitation(1, 3, 5), "wire 4 has dimension 3"),
        (lambda c: c.fermionic_excitation(1j, 0, 2), "one real number"),
        (lambda c: c.orbital_rotation(np.eye(3)), "wire 4 has dimension 3"),
        (lambda c: c.orbital_rotation(np.eye(4), wires=range(4)), "acts on 8 wires"),
        (lambda c: c.orbital_rotation([1, 0], wires=range(4)), "must have the shape"),
        (lambda c: c.orbital_rotation(np.ones((2, 2)), wires=range(4)), "not unitary"),
        (
            lambda c: c.orbital_rotation(qx.Circuit(1).parameter("u", (2, 2)), wires=range(4)),
            "another circuit",
        ),
    ],
)
def test_a_refused_gate_adds_nothing(add, message):
    circuit = qx.Circuit(dims=[2, 2, 2, 2, 3, 2])
    with pytest.raises(qx.QCompileError, match=message):
        add(circuit)
    assert len(circuit) == 0


def in_ffsims_order(ffsim, state, orbitals, electrons):
    """ffsim lists strings of up electrons by strings of down electrons, and orders its operators by spin."""
    ups, downs = (ffsim.addresses_to_strings(range(ffsim.dim(orbitals, n)), orbitals, n) for n in electrons)
    amplitudes = []
    for up in ups:
        for down in downs:
            wires = [
                2 * p + spin for spin, bits in enumerate((up, down)) for p in range(orbitals) if bits >> p & 1
            ]
            crossings = sum(a > b for k, a in enumerate(wires) for b in wires[k:])
            amplitudes.append((-1) ** crossings * state[sum(1 << 2 * orbitals - 1 - wire for wire in wires)])
    return np.array(amplitudes)


@pytest.mark.slow
def test_ffsim_agrees():
    ffsim = pytest.importorskip("ffsim")
    n, electrons = 4, (2, 1)
    weights = np.random.default_rng(0).normal(size=(2, n * n + n - 1))
    final = unitary_group.rvs(n, random_state=0)
    rotations, couplings = [], []
    for row in weights:
        rotation = np.eye(n, dtype=complex)
        for p, theta, phi in zip([2, 1, 2, 0, 1, 2], row[:12:2], row[1:12:2], strict=True):
            step = np.array([[np.cos(theta), -np.sin(theta)], [np.sin(theta), np.cos(theta)]])
            rotation[p : p + 2] = np.diag([1, np.exp(1j * phi)]) @ step @ rotation[p : p + 2]
        rotations.append(rotation)
        couplings.append([np.diag(row[12:15], 1) + np.diag(row[12:15], -1), np.diag(row[15:])])
    operator = ffsim.UCJOpSpinBalanced(np.array(couplings), np.array(rotations), final)
    circuit = hartree_fock(qx.Circuit(2 * n), electrons)
    start = in_ffsims_order(ffsim, qx.compile(circuit)(), n, electrons)
    assert np.array_equal(abs(start), ffsim.hartree_fock_state(n, electrons))
    lucj(circuit, circuit.parameter("weights", weights.shape)).orbital_rotation(final)
    found = in_ffsims_order(ffsim, qx.compile(circuit)(weights), n, electrons)
    np.testing.assert_allclose(
        found, ffsim.apply_unitary(start, operator, norb=n, nelec=electrons), atol=1e-12
    )
