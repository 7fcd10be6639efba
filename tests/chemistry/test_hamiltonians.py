"""Hamiltonians from integrals, from PySCF and on lattices."""

import copy
import pickle
from itertools import product

import networkx
import numpy as np
import pytest

import qcompile as qx
from qcompile.chemistry import MolecularHamiltonian, from_pyscf, hartree_fock, hubbard, load_fcidump
from qcompile.frontend.observables.pauli_sum import without_constant
from qcompile.ir.fermions import pauli_words
from tests.chemistry.support import lowering, one_body_matrix, random_integrals

ONE, TWO = random_integrals(3)


def molecule(one=ONE, two=TWO, constant=0.5, electrons=(2, 1)):
    return MolecularHamiltonian(one, two, constant, electrons=electrons)


def hartree_fock_energy(hamiltonian):
    circuit = hartree_fock(qx.Circuit(2 * hamiltonian.orbitals), hamiltonian.electrons)
    return qx.compile(circuit, qx.expval(hamiltonian))()


def lowest_energy(hamiltonian):
    wires = 2 * hamiltonian.orbitals
    digits = np.arange(2**wires)[:, None] >> np.arange(wires)[::-1] & 1
    sector = np.flatnonzero(
        (digits.reshape(-1, wires // 2, 2).sum(axis=1) == hamiltonian.electrons).all(axis=1)
    )
    return np.linalg.eigvalsh(hamiltonian.sparse()[sector][:, sector].toarray())[0]


def test_the_expansion_is_the_formula():
    a = [lowering(wire, 6) for wire in range(6)]
    expected = 0.5 * np.eye(64) + one_body_matrix(ONE)
    for (p, q, r, s), x, y in product(np.ndindex(TWO.shape), (0, 1), (0, 1)):
        expected += TWO[p, q, r, s] / 2 * a[2 * p + x].T @ a[2 * r + y].T @ a[2 * s + y] @ a[2 * q + x]
    np.testing.assert_allclose(molecule().matrix(), expected, atol=1e-12)


def test_only_what_cancels_is_dropped():
    tiny = pauli_words(ONE * 1e-30, TWO * 1e-30)
    assert tiny.keys() == pauli_words(ONE, TWO).keys()
    two = np.zeros((2, 2, 2, 2))
    two[0, 0, 1, 1] = two[1, 1, 0, 0] = 0.1 + 0.2
    for exchange, cancels in ((0.3, True), (0.3 + 1e-13, False)):
        two[0, 1, 0, 1] = two[0, 1, 1, 0] = two[1, 0, 0, 1] = two[1, 0, 1, 0] = exchange
        assert ((0, 0b101) not in pauli_words(np.zeros((2, 2)), two)) == cancels  # Z on both up wires


def test_it_expands_only_when_its_terms_are_needed(monkeypatch):
    monkeypatch.setattr("qcompile.frontend.observables.molecular.pauli_words", None)
    h = molecule()
    qx.expval(h), qx.variance(h)
    circuit = qx.Circuit(6).append(qx.Circuit(6).snapshot("energy", qx.expval(h)))
    pickle.dumps(circuit)
    assert repr(h) == "<MolecularHamiltonian of 3 orbitals and 2 + 1 electrons>"
    for each in (pickle.loads(pickle.dumps(h)), copy.deepcopy(h), without_constant(h)):
        assert (type(each), each.electrons) == (MolecularHamiltonian, (2, 1))
        assert np.array_equal(each.two_body, h.two_body)
        assert not each.two_body.flags.writeable and not each.one_body.flags.writeable


def test_it_is_an_observable_like_any_other(tmp_path):
    plain = molecule().to_pauli_sum()
    assert type(plain) is qx.PauliSum and plain == molecule() and hash(plain) == hash(molecule())
    assert qx.Z(0) + molecule() + molecule() == qx.Z(0) + plain + plain
    assert molecule() @ qx.X(1) == plain @ qx.X(1)
    assert without_constant(molecule()) == without_constant(plain)
    qx.save(molecule(), tmp_path / "h.json")
    assert qx.load_observable(tmp_path / "h.json") == plain
    circuit = hartree_fock(qx.Circuit(6), (2, 1)).fermionic_excitation(0.4, 0, 4)
    found, expected = (qx.compile(circuit, (qx.expval(h), qx.variance(h)))() for h in (molecule(), plain))
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    with pytest.raises(qx.QCompileError, match="wire 5 is out of range"):
        qx.compile(qx.Circuit(4), qx.expval(molecule()))


def test_it_keeps_its_own_copy_of_the_integrals():
    one = ONE.copy()
    h = molecule(one)
    one[0, 0] += 1
    assert np.array_equal(h.one_body, ONE)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"one": ONE[0]}, r"shape \(orbitals, orbitals\)"),
        ({"one": "h"}, "array of constant numbers"),
        ({"one": ONE * 1j}, "must be real"),
        ({"one": ONE * np.nan}, "must be finite"),
        ({"one": np.triu(ONE)}, "must be symmetric"),
        ({"two": np.zeros((6, 6))}, "ao2mo.restore"),
        ({"two": TWO.transpose(0, 2, 1, 3)}, r"physicists' order.*transpose\(0, 2, 1, 3\)"),
        ({"two": TWO.transpose(0, 2, 3, 1)}, r"OpenFermion's order.*transpose\(0, 3, 1, 2\)"),
        ({"constant": np.inf}, "constant must be finite"),
        ({"electrons": 2}, r"a pair \(up, down\)"),
        ({"electrons": (4, 0)}, "hold 0 to 3 electrons of each spin"),
        ({"electrons": (1.0, 1)}, "must be an integer"),
    ],
)
def test_bad_integrals_are_refused(changed, message):
    with pytest.raises(qx.QCompileError, match=message):
        molecule(**changed)


@pytest.mark.parametrize(
    ("name", "mean_field", "exact"),
    [
        ("lih", -7.8620238601, -7.8821745058),
        pytest.param("h2o", -74.9630485355, -75.0125508845, marks=pytest.mark.slow),
        pytest.param("ch2_triplet", -38.4292126670, -38.4719073091, marks=pytest.mark.slow),
    ],
)
def test_the_corpus_has_pyscfs_energies(corpus, name, mean_field, exact):
    h = load_fcidump(corpus / "fcidump" / f"{name}.fcidump")
    np.testing.assert_allclose(
        [hartree_fock_energy(h), lowest_energy(h)], [mean_field, exact], atol=1e-9, rtol=0
    )


def test_hubbard_is_the_formula():
    graph = networkx.Graph([(0, 1), (1, 2), (0, 2, {"weight": 0.5})])
    one, two = -0.7 * networkx.to_numpy_array(graph) - 0.3 * np.eye(3), np.zeros((3, 3, 3, 3))
    two[np.diag_indices(3, 4)] = 4
    found = hubbard(graph, tunneling=0.7, interaction=4, chemical_potential=0.3)
    np.testing.assert_allclose(found.matrix(), molecule(one, two, 0).matrix(), atol=1e-13)


def test_hubbard_takes_symbolic_coefficients():
    circuit = hartree_fock(qx.Circuit(4), (1, 1))
    program = qx.compile(circuit, qx.expval(hubbard(2, interaction=circuit.parameter("u"))))
    assert program.value_and_grad(3.0) == pytest.approx((3, 1))


@pytest.mark.slow
def test_openfermion_agrees():
    openfermion = pytest.importorskip("openfermion")
    one, two = openfermion.chem.molecular_data.spinorb_from_spatial(ONE, TWO.transpose(0, 2, 3, 1))
    for ours, theirs in [
        (molecule(), openfermion.InteractionOperator(0.5, one, two / 2)),
        (
            hubbard(3, interaction=4, chemical_potential=0.3),
            openfermion.fermi_hubbard(3, 1, 1, 4, 0.3, periodic=False),
        ),
    ]:
        expected = qx.from_openfermion(openfermion.jordan_wigner(theirs)).terms
        assert ours.terms == pytest.approx(expected, abs=1e-12)


@pytest.fixture
def pyscf():
    pytest.importorskip("pyscf.mcscf")
    pytest.importorskip("pyscf.tools.fcidump")
    return pytest.importorskip("pyscf")


def chain(pyscf, atoms, **options):
    return pyscf.M(atom=[("H", (0, 0, 0.9 * k)) for k in range(atoms)], basis="sto-3g", verbose=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("atoms", "spin", "symmetry"),
    [(4, 0, False), (4, 0, True), (4, 2, True), (3, 1, False), (3, -1, False), (1, 1, False)],
)
def test_a_mean_field_keeps_its_energies(pyscf, tmp_path, atoms, spin, symmetry):
    mean_field = pyscf.scf.RHF(chain(pyscf, atoms, spin=spin, symmetry=symmetry)).run()
    h = from_pyscf(mean_field)
    assert h.electrons == mean_field.mol.nelec
    assert hartree_fock_energy(h) == pytest.approx(mean_field.e_tot, abs=1e-10)
    assert lowest_energy(h) == pytest.approx(pyscf.fci.FCI(mean_field).kernel()[0], abs=1e-9)
    pyscf.tools.fcidump.from_scf(mean_field, str(tmp_path / "FCIDUMP"))
    np.testing.assert_allclose(load_fcidump(tmp_path / "FCIDUMP").matrix(), h.matrix(), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["CASCI", "CASSCF"])
@pytest.mark.parametrize("electrons", [2, (2, 0)])
def test_an_active_space_keeps_its_energy(pyscf, kind, electrons):
    space = getattr(pyscf.mcscf, kind)(pyscf.scf.RHF(chain(pyscf, 6)).run(), 3, electrons).run()
    assert lowest_energy(from_pyscf(space)) == pytest.approx(space.e_tot, abs=1e-8)


@pytest.mark.slow
def test_what_cannot_be_converted_is_refused(pyscf):
    mol = chain(pyscf, 2)
    unrestricted = pyscf.scf.UHF(mol).run()
    for given, message in [
        (unrestricted, "UHF is not restricted"),
        (pyscf.scf.GHF(mol).run(), "GHF is not restricted"),
        (pyscf.mcscf.UCASCI(unrestricted, 2, 2), "UCASCI is not restricted"),
        (pyscf.scf.RHF(mol), "no orbitals yet"),
        (mol, "expected PySCF's RHF"),
    ]:
        with pytest.raises(qx.QCompileError, match=message):
            from_pyscf(given)


@pytest.mark.slow
def test_integrals_that_vanish_by_symmetry_are_exactly_zero(pyscf):
    mean_field = pyscf.scf.RHF(chain(pyscf, 6, symmetry=True)).run()
    molecule, labels = from_pyscf(mean_field), np.array(mean_field.get_orbsym())
    of_pairs = labels[:, None] ^ labels
    assert np.array_equal(molecule.one_body == 0, of_pairs != 0)
    assert np.array_equal(molecule.two_body == 0, of_pairs[..., None, None] != of_pairs)
