"""Observables against Kronecker products and Qiskit, and their lowering."""

import pickle
import tracemalloc
from functools import reduce
from itertools import accumulate

import numpy as np
import pytest
from qiskit.quantum_info import SparsePauliOp

import qcompile as qx
from qcompile._support import memory
from qcompile._support.errors import QCompileError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.observations import lower_observables
from qcompile.frontend.observables.operators import Hermitian, I, X, Y, Z, commutator
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.ir.interpreter import expectations
from qcompile.ir.operations import Observe, Term

PAULIS = {"I": np.eye(2), "X": np.eye(2)[::-1], "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def kron(label):
    return reduce(np.kron, [PAULIS[letter] for letter in label])


def random_complex(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def random_labels(rng, count, width=3):
    return ["".join(rng.choice(list("IXYZ"), width)) for _ in range(count)]


def built(labels, coefficients):
    letters = {"I": I, "X": X, "Y": Y, "Z": Z}
    words = [reduce(lambda a, b: a @ b, [letters[x](k) for k, x in enumerate(label)]) for label in labels]
    return sum(coefficient * word for coefficient, word in zip(coefficients, words, strict=True))


def dense(labels, coefficients):
    return sum(coefficient * kron(label) for label, coefficient in zip(labels, coefficients, strict=True))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("seed", range(5))
def test_algebra_matches_matrices(seed):
    rng = np.random.default_rng(seed)
    parts = [(random_labels(rng, 8), random_complex(rng, 8)) for _ in range(2)]
    (a, b), (p, q), one = [built(*x) for x in parts], [dense(*x) for x in parts], np.eye(8)
    assert_close((a @ b).matrix(), p @ q)
    assert_close(commutator(a, b).matrix(), p @ q - q @ p)
    assert_close((2 - a / 3 + b * 1j - 0.5).matrix(), 1.5 * one - p / 3 + 1j * q)
    assert_close((np.float64(2) * -a - (+b) + np.int64(1)).matrix(), one - 2 * p - q)
    assert_close(a.matrix(), p)


def test_matrix_covers_the_wires_named():
    assert_close(X(1).matrix(), kron("IX"))
    assert_close((Y(0) @ I(2)).matrix(), kron("YII"))
    assert_close(Z(0).matrix(2), kron("ZI"))
    assert_close((PauliSum() + 2).matrix(), [[2]])


def test_terms_are_merged_in_order_of_appearance():
    observable = Z(2) @ X(0) / 2 + 2 + (Y(1) + X(0) @ Y(0) + X(3)) - Y(1) + X(3)
    assert list(observable.terms.items()) == [
        (((0, "X"), (2, "Z")), 0.5),
        ((), 2.0),
        (((0, "Z"),), 1j),
        (((3, "X"),), 2.0),
    ]
    assert type(observable.terms[()]) is float
    assert repr(X(0) - Y(1) @ Z(2) - 0.5 + 2j * Z(0)) == "X(0) - Y(1) @ Z(2) - 0.5 + (0+2j) * Z(0)"


def test_labels_in_both_orders():
    rng = np.random.default_rng(0)
    pairs = list(zip(random_labels(rng, 40), rng.normal(size=40), strict=True))
    qiskit = SparsePauliOp.from_list(pairs).to_matrix()
    assert_close(PauliSum.from_labels(pairs, label_order="wire0_first").matrix(), qiskit)
    mirrored = qiskit.reshape((2,) * 6).transpose(2, 1, 0, 5, 4, 3).reshape(8, 8)
    assert_close(PauliSum.from_labels(iter(pairs), label_order="wire0_last").matrix(), mirrored)
    assert PauliSum.from_labels({"XI": 2}, label_order="wire0_last").terms == {((1, "X"),): 2}
    with pytest.raises(TypeError, match="label_order"):
        PauliSum.from_labels(pairs)


def test_hermitian_matrix_on_permuted_wires():
    matrix = random_complex(np.random.default_rng(0), 8, 8)
    matrix += matrix.conj().T
    expected = matrix.reshape((2,) * 6).transpose(1, 2, 0, 4, 5, 3).reshape(8, 8)
    assert_close(Hermitian(matrix, 2, 0, 1).matrix(), expected)
    assert_close(Hermitian(matrix * 1e-30, 0, 1, 2).matrix() * 1e30, matrix)
    assert Hermitian(kron("YZ") + 3 * kron("II"), 4, 1).terms == {(): 3, ((1, "Z"), (4, "Y")): 1}
    nearly = Hermitian([[1, 1 + 1e-7], [1, 0]], 0).matrix()
    assert_close(nearly, [[1, 1 + 5e-8], [1 + 5e-8, 0]])


@pytest.mark.parametrize("on_left", [False, True])
def test_long_sums_do_not_copy_or_recurse(on_left):
    total = PauliSum()
    for k in range(20_000):
        term = X(k % 200) @ Z(200 + k // 200)
        total = term + total if on_left else total + term
    assert isinstance(total._content, tuple) and total._size == 20_000
    terms = pickle.loads(pickle.dumps(total)).terms
    assert len(terms) == 20_000 and set(terms.values()) == {1}


def test_repeated_doubling_stays_small():
    observable = X(0) + Z(1)
    for _ in range(100):
        observable = observable + observable
    assert observable.terms == {((0, "X"),): 2.0**100, ((1, "Z"),): 2.0**100}


def test_lowered_observables_give_expectation_values():
    rng, circuit = np.random.default_rng(1), Circuit(3)
    weights, values = circuit.parameter("w", 6), rng.uniform(0.5, 1, 6)
    labels, others, numbers = random_labels(rng, 6), random_labels(rng, 30), rng.normal(size=30)
    h, p = built(labels, weights), dense(labels, values)
    g, q = built(others, numbers), dense(others, numbers)
    cases = [
        (g, q),
        (2.5, 2.5 * np.eye(8)),
        (weights[0], values[0] * np.eye(8)),
        (PauliSum(), np.zeros((8, 8))),
        (weights[1] - h / np.sin(weights[2]), values[1] * np.eye(8) - p / np.sin(values[2])),
        (1j * commutator(h, g), 1j * (p @ q - q @ p)),
        (g @ g @ g, q @ q @ q),
        (h @ pickle.loads(pickle.dumps(h @ h)), p @ p @ p),
        (PauliSum.from_labels(zip(labels, weights, strict=True), label_order="wire0_first"), p),
    ]
    body = lower_observables([PauliSum() + observable for observable, _ in cases], circuit.dims)
    state = random_complex(rng, 8)
    state /= np.linalg.norm(state)
    results = expectations(body, len(cases), state.reshape(2, 2, 2), {"w": values})
    assert_close(results, [np.vdot(state, matrix @ state).real for _, matrix in cases])
    assert len({(part.flips, part.imaginary) for part in body}) == len(body)
    assert repr((2 * weights[0] * X(0)).terms) == "{((0, 'X'),): <symbolic 2*w[0]>}"


def test_lowering_groups_by_flips_and_parity_of_y():
    first, second = X(0) @ X(1) + 2 + X(0) @ Y(1), np.float32(3) * Y(0) @ Y(1) + Z(1) + I(2)
    body = lower_observables([first, second], (2, 2, 3))
    assert body == (
        Observe(0b11, (Term(1.0, 0, 0), Term(3.0, 0b11, 1))),
        Observe(0, (Term(2.0, 0, 0), Term(1.0, 0b10, 1), Term(1.0, 0, 1))),
        Observe(0b11, (Term(1.0, 0b10, 0),)),
    )
    assert {type(term.weight) for part in body for term in part.terms} == {float}


def use(*observables):
    circuit = Circuit(dims=[2, 2, 3])
    circuit.parameter("w", 2)
    return qx.compile(circuit, qx.expval(observables))


def parameter(name="w", shape=2):
    return Circuit(1).parameter(name, shape)


def from_labels(*pairs, label_order="wire0_first"):
    return PauliSum.from_labels(pairs, label_order=label_order)


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: X(-1), ValueError, "X: wire -1 is out of range"),
        (lambda: Z(10**9), ValueError, "out of range"),
        (lambda: Y(1.0), TypeError, "must be an integer"),
        (lambda: X(0) * Y(1), TypeError, "a @ b"),
        (lambda: 2 @ X(0), TypeError, "two observables, got 2"),
        (lambda: X(0) + "Z", TypeError, "expected an observable"),
        (lambda: np.ones(2) * X(0), TypeError, "one number"),
        (lambda: parameter() * X(0), TypeError, "must be a scalar"),
        (lambda: np.nan * X(0), ValueError, "finite"),
        (lambda: X(0) / 0, ValueError, "divided by zero"),
        (lambda: X(0) / Z(0), TypeError, "one number"),
        (lambda: X(2).matrix(2), ValueError, "at least 3"),
        (lambda: X(40).matrix(), MemoryError, "41 wires"),
        (lambda: (parameter()[0] * X(0)).matrix(), ValueError, "depends on a parameter"),
        (lambda: (parameter()[0] * X(0) * 1j).terms, ValueError, "complex and symbolic"),
        (lambda: Hermitian([[0, 1], [0, 0]], 0), ValueError, "not Hermitian"),
        (lambda: Hermitian(np.eye(2), 0, 1), ValueError, r"\(4, 4\), got \(2, 2\)"),
        (lambda: Hermitian(np.eye(4), 1, 1), ValueError, "distinct"),
        (lambda: Hermitian(np.eye(2)), ValueError, "list the wires"),
        (lambda: from_labels(("X", 1), label_order="big"), ValueError, "label_order"),
        (lambda: from_labels(("X1Z", 1)), ValueError, "'X1Z'"),
        (lambda: from_labels(("XX", 1), ("X", 1)), ValueError, "must have 2 letters"),
        (lambda: from_labels((1, "X")), TypeError, r"\(label, coefficient\)"),
        (lambda: from_labels(("X", "1")), TypeError, "one number"),
        (lambda: use("Z0"), TypeError, "expected an observable"),
        (lambda: use(Z(0), X(0) @ Y(0)), ValueError, r"observable 1: .*not Hermitian.*Z\(0\)"),
        (lambda: use(Z(0) + 1e-9j), ValueError, "not Hermitian"),
        (lambda: use(1j * Z(0) * parameter()[0]), ValueError, r"imaginary part w\[0\]"),
        (lambda: use(Z(0) @ I(3)), ValueError, "wire 3 is out of range"),
        (lambda: use(Z(2)), ValueError, "wire 2 has dimension 3"),
        (lambda: use(Z(0) * 1e200 * 1e200), ValueError, "finite"),
        (lambda: use(Z(1) + parameter("x")[0] * Z(0)), ValueError, "'x' belongs to another circuit"),
        (lambda: use(parameter("w", 3)[0] * Z(0)), ValueError, r"shape \(2,\)"),
    ],
)
def test_misuse_is_refused(action, kind, message):
    with pytest.raises(kind, match=message) as caught:
        action()
    assert isinstance(caught.value, QCompileError)


def test_observables_compare_by_their_terms():
    qutrit = Hermitian(np.diag([1, 2, 3]), 2)
    assert len({X(0) + 2 * Z(1) + qutrit, qutrit + Z(1) + X(0) + Z(1), X(0) + 2 * Z(1), X(0) + Z(1)}) == 3
    assert X(0) @ Y(0) == 1j * Z(0) != Z(0) != 1


def test_a_sum_of_many_matrices_is_not_copied_at_each_addition():
    terms = [Hermitian(np.diag([1, 2, number]), 0) for number in range(100)]
    partial_sums = list(accumulate(terms))
    assert sum(len(each._own_matrices) for each in partial_sums) < 10
    assert np.diag(partial_sums[-1].matrix(dims=[3])).tolist() == [100, 200, 4950]


@pytest.mark.parametrize("arguments", [{"num_wires": 11}, {"dims": [3] + [2] * 8}])
def test_a_matrix_is_refused_unless_its_peak_memory_is_available(monkeypatch, arguments):
    observable = Z(1) @ X(2) @ Y(3) + X(8)
    if "dims" in arguments:
        observable += Hermitian(np.ones((6, 6)), 0, 4) @ observable
    tracemalloc.start()
    try:
        observable.matrix(**arguments)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(memory, "available_bytes", lambda _: int(0.98 * peak))
    with pytest.raises(MemoryError, match=r"dense matrix of .* rows needs .* is available"):
        observable.matrix(**arguments)
    monkeypatch.setattr(memory, "available_bytes", lambda _: int(1.3 * peak))
    observable.matrix(**arguments)
