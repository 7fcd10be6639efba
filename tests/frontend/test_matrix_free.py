"""An observable's action, diagonal and sparse matrix, against Qiskit and Kronecker products."""

from functools import reduce

import numpy as np
import pytest
from qiskit.quantum_info import SparsePauliOp

import qcompile as qx
from qcompile._support import memory
from tests.helpers.oracle import assert_close


def random_numbers(random, *shape):
    return random.normal(size=shape) + 1j * random.normal(size=shape)


def check(observable, matrix, random, **size):
    states = random_numbers(random, 3, matrix.shape[0])
    dims = {"dims": size["dims"]} if "dims" in size else {}
    assert_close(observable.apply(states, **dims), (matrix @ states.T).T)
    assert_close(observable.apply(states[0].real.tolist(), **dims), matrix @ states[0].real)
    assert observable.apply(states[:0], **dims).shape == (0, matrix.shape[0])
    assert_close(observable.diagonal(**size), matrix.diagonal())
    sparse = observable.sparse(**size)
    sparse.check_format()
    assert sparse.format == "csr" and sparse.has_canonical_format
    assert abs(sparse - matrix).max() < 1e-12


@pytest.mark.parametrize(
    ("qubits", "letters", "count"), [(1, "IXYZ", 5), (5, "IXYZ", 90), (11, "IZ", 600), (15, "IXYZ", 6)]
)
def test_pauli_words(qubits, letters, count):
    random = np.random.default_rng(qubits)
    labels = ["".join(random.choice(list(letters), qubits)) for _ in range(count)]
    pairs = list(zip(labels, random_numbers(random, count), strict=True))
    observable = qx.PauliSum.from_labels(pairs, label_order="wire0_first")
    check(observable, SparsePauliOp.from_list(pairs).to_matrix(sparse=True), random, num_wires=qubits)


def test_qudits_beside_qubits():
    random = np.random.default_rng(0)
    one, other, pair = (m + m.conj().T for m in (random_numbers(random, n, n) for n in (3, 3, 6)))
    observable = (
        qx.Hermitian(one, 2) @ qx.Y(1) @ qx.Hermitian(other, 2) @ qx.Hermitian(other, 0)
        + qx.Hermitian(pair, 2, 1) @ qx.Hermitian(one, 2)
        + 0.5 * qx.Z(1) @ qx.X(3)
        + 2
    )
    x, y, z = (SparsePauliOp(letter).to_matrix() for letter in "XYZ")
    swapped = pair.reshape(3, 2, 3, 2).transpose(1, 0, 3, 2).reshape(6, 6)
    products = [
        (other, y, one @ other, np.eye(2)),
        (np.eye(3), swapped @ np.kron(np.eye(2), one), np.eye(2)),
        (0.5 * np.eye(3), z, np.eye(3), x),
        (2 * np.eye(36),),
    ]
    check(observable, sum(reduce(np.kron, each) for each in products), random, dims=[3, 2, 3, 2])
    check(qx.Y(1), np.kron(np.eye(3), y), random, dims=[3, 2])


def test_a_product_on_many_qudits_is_never_multiplied_out():
    levels = np.array([1.0, -1.0, 2.0])
    string = reduce(lambda a, b: a @ b, (qx.Hermitian(np.diag(levels), wire) for wire in range(10)))
    expected = reduce(np.kron, [levels] * 10)
    assert_close(string.diagonal(dims=[3] * 10), expected)
    assert_close(string.sparse(dims=[3] * 10).data, expected)


def test_defaults_types_and_cancelled_entries():
    assert (qx.Z(1) + qx.Y(0) + 1).diagonal().tolist() == [2, 0, 2, 0]
    assert qx.Z(0).diagonal(2).dtype == np.float64 and (1j * qx.Z(0)).diagonal().dtype == np.complex128
    assert (qx.X(0) @ qx.X(1) + qx.Y(0) @ qx.Y(1)).sparse().nnz == 2
    assert (0.1 * qx.Z(0) + 0.2 * qx.Z(1) + 0.3 * qx.Z(2)).sparse().nnz == 6
    check(qx.PauliSum(), np.zeros((4, 4)), np.random.default_rng(0), num_wires=2)
    check(qx.PauliSum() + 3, np.full((1, 1), 3), np.random.default_rng(0))


QUTRIT = qx.Hermitian(np.diag([0, 1, 2]), 0)
WEIGHT = qx.Circuit(1).parameter("w")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qx.Z(1).apply([1, 0]), "n at least 2"),
        (lambda: qx.Z(0).apply([1, 0, 0]), "2\\^n amplitudes"),
        (lambda: qx.Z(0).apply(1.0), "2\\^n amplitudes"),
        (lambda: qx.Z(0).apply(np.ones((2, 2, 2))), "for a batch"),
        (lambda: qx.Z(0).apply([np.nan, 0]), "finite"),
        (lambda: QUTRIT.apply([1, 0], dims=[3]), r"shape \(3,\)"),
        (lambda: QUTRIT.apply([1, 0], dims=[2]), "matrix of 2 rows, not 3"),
        (lambda: QUTRIT.sparse(1), "dims="),
        (lambda: QUTRIT.diagonal(1, dims=[3]), "not both"),
        (lambda: qx.Z(2).diagonal(2), "at least 3"),
        (lambda: qx.Z(2).diagonal(10**30), "at most"),
        (lambda: qx.Z(2).diagonal(60), "of memory"),
        (lambda: qx.Z(200).sparse(), "of memory"),
        (lambda: (WEIGHT * qx.X(0)).diagonal(), "depends on a parameter"),
        (lambda: (WEIGHT * QUTRIT).sparse(dims=[3]), "depends on a parameter"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(qx.QCompileError, match=message):
        call()


def test_a_sparse_matrix_is_counted_before_it_is_built(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda sharers: 40 << 20)
    with pytest.raises(MemoryError, match="2,228,224 entries"):
        sum(qx.X(wire) for wire in range(17)).sparse()
