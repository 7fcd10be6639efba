import gzip
import random

import pytest

import qcompile as qx
from qcompile.formats import dimacs, load_dimacs

PLAIN = "p cnf 3 2\n1 -2 0\n2 3 -1 0\n"


@pytest.fixture
def load(tmp_path):
    def from_content(content):
        (tmp_path / "f.cnf").write_bytes(content if isinstance(content, bytes) else content.encode())
        formula = load_dimacs(tmp_path / "f.cnf")
        return formula.variables, formula.clauses

    return from_content


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(" ", "\t"),
        PLAIN.replace(" ", "\u00a0").replace("-", "−"),
        PLAIN.upper(),
        *(f"c café\n{PLAIN}".encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        "c\nc p cnf 9 9\n\n  c----\np cnf 3 2 c counts\n1 c 5 0\nc 7 0\n-2 0 c done\n2 3 -1 0\nc",
        "p  cnf  3  2 \n 1\n-2\n0 +2 03\n\n-1\n0",
        PLAIN + "%\n0\n\n",
        PLAIN + "%",
    ],
)
def test_files_load_as_people_save_them(load, content):
    assert load(content) == (3, ((1, -2), (2, 3, -1)))


def test_clauses_are_kept_as_written(load):
    assert load("p cnf 5 3\n1 1 -1 0\n0\n1 1 -1 0") == (5, ((1, 1, -1), (), (1, 1, -1)))
    assert load("p cnf 0 0") == (0, ())


def test_random_formulas_survive_any_layout(load):
    draw = random.Random(0)
    literals = [sign * variable for variable in range(1, 13) for sign in (1, -1)]
    for _ in range(50):
        clauses = tuple(tuple(draw.choices(literals, k=draw.randrange(5))) for _ in range(draw.randrange(8)))
        gaps = [" ", "\t", "\n", "\r\n", "\nc 1 0\n"]
        body = "".join(f"{literal}{draw.choice(gaps)}" for clause in clauses for literal in (*clause, 0))
        assert load(f"p cnf 12 {len(clauses)}\n{body}") == (12, clauses)


def test_a_file_cut_anywhere_is_refused(load):
    for length in range(len(PLAIN.rstrip())):
        with pytest.raises(qx.QCompileError, match=r"f\.cnf: line"):
            load(PLAIN[:length])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("c nothing\n", "line 1, column 1: there is no formula"),
        ("c\n1 2 0\n", "line 2, column 1: expected the header 'p cnf VARIABLES CLAUSES', found '1 2 0'"),
        ("p wcnf 1 1\n5 1 0", "line 1, column 1: expected the header"),
        ("p cnf 3\n2 0", "line 1, column 1: expected the header"),
        ("p cnf 3 1 2\n1 0", "line 1, column 1: expected the header"),
        ("p cnf -3 1\n", "line 1, column 7: expected the number of variables, found '-3'"),
        ("p cnf 3 1,000\n", "line 1, column 9: expected the number of clauses, found '1,000'"),
        ("c\np cnf 3 2\n1 0\n", "line 2, column 9: the header declares 2 clauses, but the file has 1"),
        ("p cnf 3 2\n1 0\n%\n0", "line 1, column 9: the header declares 2 clauses, but the file has 1"),
        (PLAIN + "\n 1\n2 0", "line 5, column 2: this is clause 3, but the header declares 2"),
        (PLAIN + "0", "line 4, column 1: this is clause 3, a lone 0, but"),
        (PLAIN + PLAIN, "line 4, column 1: this is a second header"),
        (PLAIN + "%\n1 0", "line 5, column 1: found '1' after the closing '%'"),
        ("p cnf 3 1\n1\n2", "line 2, column 1: this clause does not end with 0"),
        ("p cnf 3 1\n1 -4 0", "line 2, column 3: there is no variable 4: the header declares 3"),
        *(
            (f"p cnf 30 1\n1 {bad} 0", f"line 2, column 3: expected a literal such as 3 or -3, found {bad!r}")
            for bad in ("x2", "2.0", "-0", "--2", "-", "1_0", "2,3", "٢", "c2")
        ),
        ("p cnf 3 1\n" + "1" * 5000 + " 0", "line 2, column 1: expected a literal"),
        ("p cnf 10001 1\n1 0", "line 1, column 7: the formula is too large: '10001' variables"),
        ("p cnf 3 " + "9" * 5000, "line 1, column 9: the formula is too large"),
        (gzip.compress(PLAIN.encode(), mtime=0), "line 1, column 1: this is binary data"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_fault_is_named_with_its_place(load, content, message):
    with pytest.raises(qx.QCompileError) as caught:
        load(content)
    assert isinstance(caught.value, ValueError)
    assert f"f.cnf: {message}" in str(caught.value)


def test_literals_are_counted_over_all_clauses(load, monkeypatch):
    monkeypatch.setattr(dimacs, "_MAX_LITERALS", 4)
    with pytest.raises(qx.QCompileError, match="line 3, column 5: the formula is too large"):
        load(PLAIN)
