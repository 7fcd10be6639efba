"""Observables as other frameworks print them, against those frameworks' own matrices."""

from functools import reduce
from operator import matmul, mul

import numpy as np
import pytest

import qcompile as qx

TERMS = {((0, "Z"), (1, "Z")): 0.5, ((0, "Y"), (2, "X")): -0.25, (): 1.5}


@pytest.fixture
def read(tmp_path):
    def load(text, **options):
        (tmp_path / "operator").write_text(f"{text}\n")
        return qx.load_observable(tmp_path / "operator", **options)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "0.5 * (Z(0) @ Z(1)) + -0.25 * (Y(0) @ X(2)) + 1.5 * I([0, 1])",
        "(\n    0.5 * (Z(0) @ Z(1))\n  + (-0.25+0j) * (Y(0) @ X(2))\n  + 1.5 * I()\n)",
        "1.5 * I\n+ 5e-1 * Z(0) @ Z(1)\n+ -0.25 * Y(0) @ X(2)",
        "0.5 * (PauliZ(wires=[0]) @ PauliZ(wires=[1]) + 3 * Identity(0)) + 0.25j * Z(0) @ X(0) @ X(2)",
        "  (1.5) [I0]\n+ (0.5) [Z0 Z1]\n+ (-0.25) [Y0 X2]",
        "0.500*Z(q(0))*Z(q(1))-0.250*Y(q(0))*X(q(2))+1.500*I",
        "<SparseObservable with 3 terms on 3 qubits: (0.5+0j)(Z_1 Z_0) + (-0.25+0j)(X_2 Y_0) + (1.5+0j)()>",
        "SparsePauliOp(['IZZ', 'XIY',\n 'III'],\n      coeffs=[ 0.5 +0.j, -0.25+0.j,\n  1.5 +0.j])",
    ],
)
def test_forms_that_tell_their_wires(read, text):
    assert read(text).terms == TERMS


@pytest.mark.parametrize(
    "text",
    [
        "[('ZZI', (0.5+0j)), ('YIX', np.complex128(-0.25+0j)),\n ('III', 1.5)]",
        "ZZI\n0.5\nYIX\n-0.25\n\nIII\n1.5",
        '"ZZI",\n"0.5",\nYIX,\n-0.25,\nIII,\n1.5,',
        "0.5\nZZI\n-0.25\nYIX\n1.5\nIII",
    ],
)
def test_forms_that_need_an_order(read, text):
    assert read(text, label_order="wire0_first").terms == TERMS
    with pytest.raises(qx.QCompileError, match="which end is wire 0"):
        read(text)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_random_operators(read, seed):
    qml, cirq, info = map(pytest.importorskip, ("pennylane", "cirq", "qiskit.quantum_info"))
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("IXYZ"), 3)) for _ in range(1 + 3 * seed)]
    numbers = (random.normal(size=(len(words), 2)).round(3) @ [1, 1j * (seed % 2)]).tolist()
    in_qiskit = info.SparsePauliOp([word[::-1] for word in words], numbers)
    in_pennylane = qml.Hamiltonian(
        numbers, [reduce(matmul, [getattr(qml, x)(k) for k, x in enumerate(word)]) for word in words]
    )
    in_cirq = sum(
        reduce(
            mul, [getattr(cirq, x)(cirq.q(k)) for k, x in enumerate(word)], cirq.PauliString(coefficient=c)
        )
        for word, c in zip(words, numbers, strict=True)
    )
    expected = qml.matrix(in_pennylane, wire_order=range(3))
    printed = (
        in_pennylane,
        repr(in_pennylane),
        in_pennylane.pauli_rep,
        in_cirq,
        in_qiskit,
        in_qiskit.to_list(),
    )
    for text in (*printed, info.SparseObservable(in_qiskit)):
        np.testing.assert_allclose(
            read(text, label_order="wire0_last").matrix(3), expected, rtol=0, atol=1e-12
        )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("0.5 * X(0) +", "cut short"),
        ("0.5 * (X(0) @ Z(1)", r"expected '\)'"),
        ("0.5 * X(0)\n0.5 * Z(1)", "line 2, column 1: expected '\\+'"),
        ("0,5 * X(0)", "expected"),
        ("0.5 * X('a')", "needs one wire that is a number"),
        ("0.500*X(q(0, 1))", "needs one wire that is a number"),
        ("X(0) + H(1)", "found 'H'"),
        ("X(10000)", "past the limit"),
        ("1e999 * X(0)", "too large"),
        ("(" * 500 + "X(0)", "nested deeper"),
        ("SparsePauliOp(['X', 'Z'], coeffs=[1.+0.j, ..., 2.+0.j])", "NumPy has left out terms"),
        ("SparsePauliOp(['X', 'Z'], coeffs=[1.+0.j])", "2 labels and 1 coefficients"),
        ("SparsePauliOp(['X'], coeffs=[1.+0.j]) * 2", "nothing after it"),
        ("[('X', 1.0), ('Z', 2", "expected a pair"),
        ("XX\n0.5\nZZ", "has no partner"),
        ("XX\n0.5\n0.25\nZZ", "line 4"),
    ],
)
def test_errors(read, text, reason):
    with pytest.raises(qx.QCompileError, match=reason):
        read(text, label_order="wire0_first")


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("X(0) @ X(1) + Z(1)", {((0, "X"), (1, "X")): 1, ((1, "Z"),): 1}),
        ("-X(q(1))", {((1, "X"),): -1}),
        ("I()", {(): 1}),
        ("<SparseObservable with 1 term on 1 qubit: (Z_0)>", {((0, "Z"),): 1}),
    ],
)
def test_terms_without_a_coefficient(read, text, terms):
    assert read(text).terms == terms
