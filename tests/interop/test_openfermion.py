"""Imports from OpenFermion, against its own matrices."""

import numpy as np
import pytest

import qcompile as qx

openfermion = pytest.importorskip("openfermion")
sympy = pytest.importorskip("sympy")
QubitOperator = openfermion.QubitOperator


@pytest.mark.parametrize(
    "operator",
    [
        openfermion.jordan_wigner(openfermion.fermi_hubbard(2, 1, 1.0, 4.0, chemical_potential=0.3)),
        openfermion.bravyi_kitaev(openfermion.FermionOperator("3^ 0", 0.5 - 2j)),
        QubitOperator("Y2", np.float32(0.5)) + QubitOperator("", 3),
    ],
)
def test_the_matrix_is_openfermions(operator):
    expected = openfermion.get_sparse_operator(operator).toarray()
    np.testing.assert_allclose(qx.from_openfermion(operator).matrix(), expected, rtol=0, atol=1e-15)


def test_small_operators():
    assert qx.from_openfermion(QubitOperator()).terms == {}
    assert qx.from_openfermion(QubitOperator("", 2.5)).terms == {(): 2.5}
    assert qx.from_openfermion(QubitOperator("X1", 1e-20)).terms == {((1, "X"),): 1e-20}
    assert qx.from_openfermion(openfermion.IsingOperator("Z0 Z3", 2)).terms == {((0, "Z"), (3, "Z")): 2}


def test_a_large_operator_keeps_its_terms_in_order():
    random, operator = np.random.default_rng(0), QubitOperator()
    for letters in random.choice(list("IXYZ"), (5000, 30)).tolist():
        word = tuple((wire, letter) for wire, letter in enumerate(letters) if letter != "I")
        operator.terms[word] = random.normal()
    assert list(qx.from_openfermion(operator).terms.items()) == list(operator.terms.items())


def test_symbolic_coefficients_are_parameters():
    hop = openfermion.FermionOperator("1^ 0", sympy.Symbol("g"))
    observable = qx.from_openfermion(
        openfermion.jordan_wigner(hop + openfermion.FermionOperator("0^ 1", sympy.Symbol("g")))
    )
    circuit = qx.Circuit(2).h(0).x(1).cx(0, 1)
    circuit.parameter("g")
    assert qx.compile(circuit, qx.expval(observable)).value_and_grad(0.7) == pytest.approx((0.7, 1))
    with pytest.raises(qx.QCompileError, match="not Hermitian"):
        qx.compile(circuit, qx.expval(qx.from_openfermion(openfermion.jordan_wigner(hop))))


@pytest.mark.parametrize(
    "operator",
    [
        openfermion.FermionOperator("1^ 0"),
        openfermion.MajoranaOperator((0, 1)),
        openfermion.InteractionOperator(0.0, np.eye(2), np.zeros((2, 2, 2, 2))),
        openfermion.DiagonalCoulombHamiltonian(np.eye(2), np.zeros((2, 2))),
    ],
    ids=lambda operator: type(operator).__name__,
)
def test_fermions_need_a_mapping(operator):
    with pytest.raises(qx.QCompileError, match=f"{type(operator).__name__}.*choose a mapping.*jordan_wigner"):
        qx.from_openfermion(operator)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (openfermion.BosonOperator("0^"), "got the BosonOperator"),
        ("0.5 [X0]", "expected a QubitOperator"),
        (QubitOperator("X0", np.nan), "must be finite"),
        (QubitOperator("X1000000000"), "the limit is 65,536"),
    ],
)
def test_bad_operators(x, message):
    with pytest.raises(qx.QCompileError, match=message):
        qx.from_openfermion(x)


def test_a_term_that_repeats_a_qubit_is_refused():
    operator = openfermion.QubitOperator()
    operator.terms[(0, "X"), (0, "Y")] = 1.0  # only the constructor multiplies such factors
    with pytest.raises(qx.QCompileError, match="must be distinct"):
        qx.from_openfermion(operator)
