"""FCIDUMP files, as several programs write them and as they get damaged."""

import json
import random
import warnings

import numpy as np
import pytest

import qcompile as qx
from qcompile._support.errors import ParseError
from qcompile.chemistry import MolecularHamiltonian, adapt_vqe, from_pyscf, load_fcidump
from qcompile.cli import main

HEADER = " &FCI NORB=  2,NELEC= 3,MS2=1,\n  ORBSYM=1,1,\n  ISYM=1,\n &END\n"
BODY = """ 0.5 1 1 1 1
 0.125 2 1 1 1
 0.25 2 1 2 1
 0.75 2 2 1 1
 -1.5 1 1 0 0
 0.0625 2 1 0 0
 2.0 0 0 0 0
"""
TEXT = HEADER + BODY


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", load=load_fcidump):
        (tmp_path / "FCIDUMP").write_bytes(text.encode(encoding))
        return load(tmp_path / "FCIDUMP")

    return read


FORMS = {
    "PySCF": TEXT,
    "Molpro": " &FCI NORB=  2,NELEC= 3,MS2= 1,\n  ORBSYM=1,\n  1,\n  ISYM=1,\n /\n" + BODY,
    "Psi4": "&FCI\nNORB=2,\nNELEC=3,\nMS2=1,\nUHF=.FALSE.,\nORBSYM=1,1,\nISYM=1,\nPNTGRP=C2V,\n&END\n"
    + BODY.replace(" 2.0", " -5.7E-01 1 0 0 0\n 6.7E-01 2 0 0 0\n 2.0"),
    "a free namelist": "$fci ms2 = 1 norb = 2 orbsym = 2*1 iuhf=0 nelec = 3 $end\n" + BODY,
    "Fortran exponents": TEXT.replace("0.5 ", "5.0D-01 ")
    .replace("0.25", ".025d+1")
    .replace("2.0", "2.0+000"),
    "any order": HEADER + "\n".join(reversed(BODY.splitlines())),
    "other copies": TEXT.replace("2 1 1 1", "1 1 1 2").replace("2 1 0 0", "1 2 0 0") + "0.75 1 1 2 2\n",
    "Windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "comments": "# NORB=7 / H2-\n\n"
    + TEXT.replace("ISYM=1,", "ISYM=1, ! MS2=3").replace(" 1 1\n", "\t1\t1\n\n"),
}


@pytest.mark.parametrize("load", [load_fcidump, qx.load_observable])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_integrals(read, form, load):
    h = read(FORMS[form], load=load)
    assert (type(h), h.electrons, h.constant) == (MolecularHamiltonian, (2, 1), 2.0)
    assert h.one_body.tolist() == [[-1.5, 0.0625], [0.0625, 0]]
    rows = [[0.5, 0.125, 0.125, 0.75], [0.125, 0.25, 0.25, 0], [0.125, 0.25, 0.25, 0], [0.75, 0, 0, 0]]
    assert np.array_equal(h.two_body.reshape(4, 4), rows)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("&FCI", "FCI", 1, "must start with &FCI"),
        (" &END\n", "", 1, "no &END or /"),
        ("NORB=  2,", "", 1, "no NORB"),
        ("NORB=  2", "NORB=2.5", 1, "NORB must be an integer"),
        ("NORB=  2", "NORB=65", 1, "NORB must be 1 to 64"),
        ("ISYM=1", "NORB=3", 3, "NORB twice"),
        ("NELEC= 3", "NELEC=5", 1, "3 up and 2 down electrons, which do not fit"),
        ("MS2=1", "MS2=5", 1, "do not fit"),
        ("MS2=1,", "", 1, "both even or both odd"),
        ("ISYM=1", "IUHF=1", 3, "unrestricted"),
        ("ISYM=1", "UHF=.TRUE.", 3, "unrestricted"),
        ("ISYM=1", "TREL=T", 3, "relativistic"),
        ("0.25 ", "(0.25,0.1) ", 7, "complex"),
        ("0.25 ", "0,25 ", 7, "finite number"),
        ("0.25 ", "1e999 ", 7, "finite number"),
        ("0.25 ", "NaN ", 7, "finite number"),
        ("2 1 2 1", "3 1 2 1", 7, "from 0 to NORB=2"),
        ("2 1 2 1", "2 1 2 0", 7, "the indices must be"),
        ("2 1 2 1", "0 0 2 1", 7, "the indices must be"),
        ("2 1 2 1", "2 1 2", 7, "a value and four indices"),
        ("2 1 2 1", "1 2 1 1", 7, "line 6 gives this integral"),
        ("2 1 2 1", "0 0 0 0", 11, "line 7 gives the constant"),
        (" 2.0 0 0 0 0\n", "", 10, "cut short"),
        (BODY, "0.0 0 0 0 0", 5, "no integrals"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_reported_with_its_line(read, old, new, line, message):
    assert TEXT.count(old) == 1
    with pytest.raises(ParseError, match=message) as caught:
        read(TEXT.replace(old, new))
    assert caught.value.line == line


def test_a_file_that_is_cut_anywhere_is_refused(read):
    for length in range(len(TEXT.rstrip())):
        with pytest.raises(ParseError):
            read(TEXT[:length])


@pytest.mark.slow
def test_damage_never_causes_another_kind_of_error(read):
    rng = random.Random(0)
    for _ in range(300):
        letters = list(TEXT)
        for _ in range(rng.randint(1, 3)):
            letters[rng.randrange(len(letters))] = rng.choice(["", *"019-+.,=/&$!(De \n\0٣é"])
        try:
            read("".join(letters))
        except ParseError as error:
            assert error.line >= 1


def test_the_command_takes_it_as_an_observable(tmp_path, capsys):
    (tmp_path / "FCIDUMP").write_text(TEXT)
    qx.save(qx.Circuit(4).x(0).x(1), tmp_path / "filled.json")
    assert (
        main(["run", str(tmp_path / "filled.json"), "--observable", str(tmp_path / "FCIDUMP"), "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["expval"] == pytest.approx(2.0 + 2 * -1.5 + 0.5)


def in_order(molecule, order, labels):
    """The text of a file whose orbital k is the molecule's `order[k]`."""
    one, two = molecule.one_body[np.ix_(order, order)], molecule.two_body[np.ix_(order, order, order, order)]
    up, down = molecule.electrons
    lines = [f"&FCI NORB={len(order)}, NELEC={up + down}, MS2={up - down}, ORBSYM={labels}, ISYM=1, &END"]
    lines += [f"{two[p, q, r, s]} {p + 1} {q + 1} {r + 1} {s + 1}" for p, q, r, s in np.argwhere(two)]
    lines += [f"{one[p, q]} {p + 1} {q + 1} 0 0" for p, q in np.argwhere(one)]
    return "\n".join([*lines, f"{molecule.constant} 0 0 0 0"])


@pytest.mark.parametrize("labels", ["1,1,3", "2*1,3"])
def test_orbitals_that_are_grouped_by_symmetry_get_the_occupied_ones_first(read, labels):
    repulsion = np.einsum("pq,rs->pqrs", np.eye(3), np.eye(3)) / 4
    molecule = MolecularHamiltonian(np.diag([-3.0, -2, -1]), repulsion, 0.5, electrons=(2, 1))
    with pytest.warns(UserWarning, match=r"order \[3, 1, 2\].*energy -6.75000000"):
        assert np.array_equal(read(in_order(molecule, [1, 2, 0], labels)).one_body, molecule.one_body)
    with warnings.catch_warnings(action="error"):
        for order, kept in [([0, 1, 2], labels), ([1, 2, 0], "1,3,1"), ([1, 2, 0], "1,1,1")]:
            assert np.array_equal(read(in_order(molecule, order, kept)).one_body.diagonal() + 3, order)


@pytest.mark.slow
@pytest.mark.parametrize(("atom", "spin"), [("O", 0), ("C", 2)])
def test_a_file_in_the_order_of_psi4_starts_from_the_mean_field(read, atom, spin):
    pyscf = pytest.importorskip("pyscf")
    atoms = f"{atom} 0 0 0; H 0 0.9 0.5; H 0 -0.9 0.5"
    mean_field = pyscf.M(atom=atoms, basis="sto-3g", spin=spin, symmetry=True, verbose=0).RHF().run()
    labels = np.array(mean_field.get_orbsym())
    order = np.argsort(labels, kind="stable")
    with pytest.warns(UserWarning, match="grouped by symmetry"):
        molecule = read(in_order(from_pyscf(mean_field), order, ",".join(map(str, labels[order] + 1))))
    assert adapt_vqe(molecule, max_excitations=0).energy == pytest.approx(mean_field.e_tot, abs=1e-10)
