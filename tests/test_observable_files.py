import marshal
import random
import re

import numpy as np
import pytest

import qcompile as qx
from qcompile.errors import FileError, InvalidValueError, ParseError

PRINTED = "-1.5 [] +\n(0.25+0j) [X0 Z2] +\n-2e-03 [Y1]"
TERMS = {(): -1.5, ((0, "X"), (2, "Z")): 0.25, ((1, "Y"),): -0.002}
X0, Z1 = ((0, "X"),), ((1, "Z"),)


@pytest.fixture
def read(tmp_path):
    def load(content, **options):
        path = tmp_path / "operator.data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return qx.load_observable(path, **options)

    return load


@pytest.mark.parametrize(
    "content",
    [
        PRINTED,
        f"QubitOperator:\n{PRINTED}\n\n",
        f"QubitOperator:\n{PRINTED}".replace("\n", "\r\n").encode("utf-16"),
        f"QubitOperator:\n{PRINTED}".encode("utf-8-sig"),
        f"# Å [H2]\n{PRINTED} # énergie".encode("latin-1"),
        PRINTED.replace("\n", " "),
        PRINTED.replace(" +\n", "\n"),
        PRINTED.replace(" +\n", "\n+ "),
        PRINTED.replace(" ", "\t"),
        PRINTED.replace("-", "\N{MINUS SIGN}"),
        PRINTED.lower(),
        "- 1.5[] + .25 * [ Z2 I1 X0 ] - 0.002 [Y1]",
    ],
)
def test_the_forms_that_people_save(read, content):
    assert read(content).terms == TERMS


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("[X0] - [Z1]", {X0: 1, Z1: -1}),
        ("[X0] + -[Z1]", {X0: 1, Z1: -1}),
        ("[X0] - -2 [Z1]", {X0: 1, Z1: 2}),
        ("(-0-0.5j) [X0] +\n-0.5j [Z1]", {X0: -0.5j, Z1: -0.5j}),
        ("-(1+2j) [X0] + -(1 + 2j) [Z1]", {X0: -1 - 2j, Z1: -1 - 2j}),
        ("-1+2j [X0] +\n-1+2j [Z1]", {X0: -1 + 2j, Z1: -1 + 2j}),
        ("0.5 [X0] +\n0.25 [X0]", {X0: 0.75}),
        ("IsingOperator:\n2 [Z1]", {Z1: 2}),
        ("1 [Z9999]", {((9999, "Z"),): 1}),
        ("QubitOperator:\n0", {}),
    ],
)
def test_signs_and_sums(read, text, terms):
    assert read(text).terms == terms


@pytest.mark.parametrize("order", ["wire0_first", "wire0_last"])
def test_numbered_wires_ignore_the_label_order(read, order):
    expected = np.kron([[0, 1], [1, 0]], np.diag([1, -1]))
    np.testing.assert_array_equal(read("1 [X0 Z1]", label_order=order).matrix(), expected)


@pytest.mark.parametrize("order", ["little", 0, np.zeros(2)])
def test_a_bad_label_order_is_refused(read, order):
    with pytest.raises(InvalidValueError, match="'wire0_first' or 'wire0_last', not"):
        read(PRINTED, label_order=order)


# "»" marks where the error must point.
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("»", "there are no terms"),
        ("QubitOperator:»\n", "there are no terms"),
        ("1 [X0] +\n2 [Z1] »+\n", "no term follows the last '+'; is the file cut short?"),
        ("1 [X0] +\n»0.12", "found '0.12'; is the file cut short?"),
        ("1 [X0] +\n2 »[Z1 Z", "never closed; is the file cut short?"),
        ("1 »[X0 +\n2 [Z1]", "never closed"),
        ("1 [X0]»]", "expected a term"),
        ("1 [X0] »[Z1]", "expected '+' or '-' between two terms"),
        ("»FermionOperator:\n1 [1^ 0]", "'FermionOperator' is not supported; map it to a QubitOperator"),
        ("0.5 [»1^ 0]", "map a fermion operator to qubits"),
        ("1 [X0 Z1 »Y0]", "wire 0 appears twice"),
        ("1 [X0 »W1]", "found 'W1'"),
        ("1 [»X-1]", "found 'X-1'"),
        ("1 [»X1000000000]", "past the limit of 10,000 qubits"),
        (f"1 [»X{'9' * 5000}]", "expected X, Y or Z and a wire"),
        ("1 [X0] +\n»nan [Z1]", "'nan' is not a finite number"),
        ("»1e999 [Z1]", "not a finite number"),
        ("»0,5 [Z1]", "write it with a decimal point"),
        ("»1 000 [Z1]", "'1 000' is not a finite number"),
        ("»2*theta [Z1]", "'2*theta' is not a finite number"),
        ("»IIZI,0.5\nXXII,0.25", "bare labels"),
        ("- »0.22 * IIZI", "bare labels"),
        ('»[["XZ", 0.5]]', "bare labels"),
        ("»OPENQASM 2.0;\nqreg q[2];", "expected a term"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_give_the_cause_line_and_column(read, text, reason):
    before = text[: text.index("»")].split("\n")
    with pytest.raises(ParseError, match=re.escape(reason)) as caught:
        read(text.replace("»", ""))
    assert (caught.value.line, caught.value.column) == (len(before), len(before[-1]) + 1)


def test_openfermions_binary_form_gets_advice(read):
    with pytest.raises(ParseError, match="plain_text=True"):
        read(marshal.dumps(("QubitOperator", {X0: 0.5 + 0j})))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileError, match=r"absent\.data: cannot be read"):
        qx.load_observable(tmp_path / "absent.data")


def test_a_large_random_operator_keeps_every_term(read):
    generator, terms = random.Random(0), {}
    while len(terms) < 5000:
        wires = sorted(generator.sample(range(70), generator.randint(0, 8)))
        terms[tuple((wire, generator.choice("XYZ")) for wire in wires)] = generator.gauss(0, 1e-3)
    lines = [f"{value} [{' '.join(f'{p}{wire}' for wire, p in word)}]" for word, value in terms.items()]
    assert read(" +\n".join(lines)).terms == terms


def test_two_encodings_of_hydrogen_have_the_same_excitation_energies(corpus):
    # Qulacs's file leaves out the nuclear repulsion, and rounds its integrals to six places.
    paths = corpus / "qulacs" / "H2.txt", corpus / "tangelo" / "mol_H2_qubitham.data"
    qulacs, tangelo = (np.linalg.eigvalsh(qx.load_observable(path).matrix()) for path in paths)
    assert tangelo[0] == pytest.approx(-1.1372704, abs=1e-7)
    np.testing.assert_allclose(qulacs - qulacs[0], tangelo - tangelo[0], rtol=0, atol=1e-5)


def test_damaged_text_gives_an_observable_or_a_parse_error(read):
    original = f"QubitOperator:\n{PRINTED}".encode()
    generator, outcomes = random.Random(0), set()
    for _ in range(1500):
        damaged = bytearray(original)
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(damaged) + 1)
            inserted = generator.choices(original + b"\0\xff#^*,_9", k=generator.randint(0, 2))
            damaged[at : at + generator.choice([0, 1, 1, 4, 1000])] = inserted
        try:
            outcomes.add(type(read(damaged)))
        except ParseError:
            outcomes.add(ParseError)
    assert outcomes == {qx.PauliSum, ParseError}
