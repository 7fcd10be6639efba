import json
import marshal
import random
import re

import numpy as np
import pytest

import qcompile as qx
from qcompile._support.errors import FileError, InvalidValueError, ParseError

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


CSV = "IIII,-1.5\nXIZI,0.25\nIYII,-0.002\n"
PAIRS = [("IIII", -1.5), ("XIZI", 0.25), ("IYII", -0.002)]
LABELS, NUMBERS = zip(*PAIRS, strict=True)
SWAPPED = "".join(f"{number},{label}\n" for label, number in PAIRS)
GERMAN = "Pauli;Koeffizient\n" + CSV.replace(",", ";").replace(".", ",")


def rows(form, header=""):
    return header + "".join(form.format(label, number, k) + "\n" for k, (label, number) in enumerate(PAIRS))


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        SWAPPED,
        GERMAN,
        CSV.lower(),
        *(CSV.replace(",", delimiter) for delimiter in ("\t", ";", ", ", " ", "   ", ": ", " | ")),
        SWAPPED.replace(",", " "),
        SWAPPED.replace(",", "\t").replace(".", ","),
        CSV.replace("\n", ",,\n\n,,,\n"),
        CSV.replace("-", "\N{MINUS SIGN}"),
        GERMAN.replace("\n", "\r\n").encode("utf-16"),
        f"sep=;\r{GERMAN}".replace("\n", "\r").encode("utf-8-sig"),
        f"Énergie de H2 à 0.74 Å\n\n{CSV}".encode("latin-1"),
        f"label,coefficient\n{CSV}",
        f"coefficient,label\n{CSV}",
        f'"Heisenberg XXZ chain, open",\nExported 2024-01-02,\n,\n{CSV}',
        f"Bond length,0.735\nPauli string,Coefficient (Ha)\n{CSV}",
        f"# label, coefficient\n{CSV}# XXXX,1\n".replace("0.25", "0.25  # hopping"),
        f"Table 2: spin-1/2, 4 sites\nH2O in 6-31G, 12 March 2024 10:30\nQubits: 4\nlabel,coeff\n{CSV}",
        rows('"{}","{}"').replace(".", ","),
        rows("'{}', {}"),
        rows("{2},{0},{1}", ",label,coeff\n"),
        rows("{2},{0},{1}", "Term No.,Pauli,Weight\n"),
        rows("{2} {0} {1}", "idx pauli coeff\n"),
        rows('{},{},"term #{}, as printed"', "label,weight,note\n"),
        rows("{},{},hopping,Smith 2019", "label,coeff,kind,source\n"),
        rows("0,{1},{0}", "Im(c),Re(c),word\n"),
        rows("| {} | {} |", "| Pauli | Coefficient |\n|---|---|\n"),
        "-1.5 * IIII\n+ 0.25 * XIZI\n- 0.002 * IYII",
        "H2 at 0.735 angstrom\n- 1.5*IIII + .25XIZI - 2e-3 iyii",
        "(-1.5+0j) * IIII +\n(0.25+0j) * XIZI -\n(0.002+0j) * IYII",
        "-1,5 * IIII\n0,25 * XIZI\n+ -0,002 * IYII",
        json.dumps(PAIRS),
        json.dumps([["coefficient", "label"], *(pair[::-1] for pair in PAIRS)]),
        json.dumps(dict(PAIRS), indent=2).replace("\n", "\r\n").encode("utf-16"),
        json.dumps({label.lower(): str(complex(number)) for label, number in PAIRS}),
        json.dumps([{"coeff": [number, 0], "pauli": label, "note": "fitted"} for label, number in PAIRS]),
        json.dumps([{"label": label, "real": number, "imag": 0} for label, number in PAIRS]),
        json.dumps({"paulis": [{"coeff": {"imag": 0, "real": x}, "label": label} for label, x in PAIRS]}),
        json.dumps({"name": "H2", "num_qubits": 4, "terms": dict(PAIRS)}),
        json.dumps({"basis": "sto-3g", "date": "2024-01-02", "units": None, "terms": dict(PAIRS)}),
        json.dumps({"labels": LABELS, "coeffs": NUMBERS}),
        json.dumps({"label": dict(enumerate(LABELS)), "coeff": dict(enumerate(NUMBERS))}),
        json.dumps({"columns": ["label", "coeff"], "index": [0, 1, 2], "data": PAIRS}),
    ],
    ids=lambda content: ascii(content[:40]),
)
def test_the_tables_that_people_save(read, content):
    assert read(content, label_order="wire0_first").terms == TERMS


@pytest.mark.parametrize(
    "spelling",
    [
        *("0.5-2j", "(0.5-2j)", "0.5 - 2i", "0.5 - 2.0im", "0.5 - 2*I", "(0.5+-2j)", "5.0D-1-2.J"),
        *("np.complex128(0.5-2j)", "(0.5,-2)", "0,5-2i"),
    ],
)
def test_spellings_of_a_complex_number(read, spelling):
    assert read(f"X;{spelling}", label_order="wire0_first").terms == {X0: 0.5 - 2j}


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("XI - IZ", {X0: 1, Z1: -1}),
        ("-XI +\nIZ", {X0: -1, Z1: 1}),
        ("2i * XI - (1+2j) * IZ", {X0: 2j, Z1: -1 - 2j}),
        ("1 * XI - np.float64(-2.0) * IZ", {X0: 1, Z1: 2}),
        ("XI -0.5\nIZ +2", {X0: -0.5, Z1: 2}),
        ("XI,0.5\nXI,0.25", {X0: 0.75}),
        (",label,coeff\n0,XI,0.5\n1,XI,0.25", {X0: 0.75}),
        ("XI;1,250\nIZ;0,5", {X0: 1.25, Z1: 0.5}),
        ("label,re,im\nXI,0.5,-2", {X0: 0.5 - 2j}),
    ],
)
def test_signs_and_sums_of_labels(read, text, terms):
    assert read(text, label_order="wire0_first").terms == terms


@pytest.mark.parametrize("text", [CSV, "0.5 * XZ", '{"XZ": 0.5}'])
def test_the_order_of_labels_is_never_guessed(read, text):
    with pytest.raises(InvalidValueError, match=r'which end is wire 0; give label_order="wire0_first" if'):
        read(text)


def test_qiskits_labels_give_qiskits_matrix(read):
    info = pytest.importorskip("qiskit.quantum_info")
    operator = info.SparsePauliOp(["XIZ", "IYY", "ZZI"], [0.5, -1e-7, 1 / 3 + 2j])
    text = "\n".join(f"{label},{number}" for label, number in operator.to_list())
    last, first = (read(text, label_order=order).matrix() for order in ("wire0_last", "wire0_first"))
    np.testing.assert_array_equal(last, info.Operator(operator).reverse_qargs().data)
    np.testing.assert_array_equal(first, operator.to_matrix())


def test_what_pandas_writes(read):
    frame = pytest.importorskip("pandas").DataFrame(PAIRS, columns=["pauli", "coefficient"])
    texts = [frame.to_csv(), frame.to_csv(sep=";", decimal=","), frame.to_string(index=False)]
    texts += [frame.to_json(orient=orient) for orient in ("columns", "records", "split", "values")]
    for text in texts:
        assert read(text, label_order="wire0_first").terms == TERMS, text


def test_hydrogen_as_a_german_spreadsheet_in_qiskits_order(read, corpus):
    terms = qx.load_observable(corpus / "tangelo" / "mol_H2_qubitham.data").terms
    lines = [
        f"{x};{''.join(dict(word).get(wire, 'I') for wire in (3, 2, 1, 0))}" for word, x in terms.items()
    ]
    text = "\r\n".join(["Wasserstoff;", ";", "Faktor;Pauli", *lines]).replace(".", ",")
    energy = qx.expval(read(text.encode("utf-16"), label_order="wire0_last"))
    value = qx.compile(qx.load(corpus / "tangelo" / "H2_UCCSD.qasm"), energy)()
    assert value == pytest.approx(-1.1372704163, abs=1e-10)


@pytest.mark.parametrize("form", ["{},{}", "{1};{0}", "{} {}", "{1} * {0}"])
@pytest.mark.parametrize("header", ["", "A title\n", "label,coefficient\n"])
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_damaged_row_is_an_error_wherever_it_is(read, form, header, position):
    damages = [("IQZI", "0.5"), ("abcd", "0.5"), ("", "0.5"), ("II ZI", "0.5"), ("IQZI", "O.5")]
    damages += [("IIZI", number) for number in ("", "n/a", "#NAME?", "0.5.1", "nan", "value")]
    for damaged in damages:
        lines = [form.format(*pair) for pair in PAIRS]
        lines[position] = form.format(*damaged)
        with pytest.raises(ParseError) as caught:
            read(header + "\n".join(lines), label_order="wire0_first")
        assert caught.value.line == bool(header) + position + 1, lines


DAMAGED_ROWS = [
    ("»IIZI0.5\nXXII,1", "is not a term like that on line 2; correct it, or start it with '#'"),
    ("»Bond length,0.735\nXXII,1", "start it with '#' if it is a title"),
    ("»-\n0.5 * XX", "is not a term"),
    ("A title\n»X0 Z1,0.5", "expected a term such as '0.5 [X0 Z2]', '0.5 * XIZ' or 'XIZ,0.5'"),
    ("XX,1\n»ZZZ,2", "the label 'ZZZ' has 3 letters, and the first, 'XX', has 2"),
    ("XX,1\n»Total,1", "expected a label of the letters I, X, Y and Z, found 'Total'"),
    ("XX,1\n»ZZ;2", "expected 2 columns"),
    ("XX,1\nZZ,»", "the coefficient is missing"),
    ('XX,1\n»"ZZ,2\n"YY",3', "a quote is not closed"),
    ("XX,1\nZZ,2,»YY", "more than a label and a coefficient"),
    ("XX,1\nZZ,»1_0", "not a finite number"),
    ("label,re,im\nXX,1,»2j", "must be a real number"),
    ("1 * XX\n»ZZ", "the coefficient is missing"),
    ("1 * XX »+", "is the file cut short?"),
    ("1 * XX + »0.5 + 2 * ZZ", "not a finite number"),
    (f"»{'X' * 10_001},1", "past the limit of 10,000 qubits"),
]
AMBIGUOUS = [
    ("XX,0,»5", "ambiguous which column is the coefficient"),
    ("label,coefficient\nXX,0,»5", "a number with a decimal comma needs quotes"),
    ("label,qubits,coeff\nXZ,»0 3,0.5\nZZ,1 2,0.5", "the column 'qubits' is not supported"),
    ("label,qubit\nX,»0\nZ,1", "the column 'qubit' is not supported"),
    ("label,coeff,sign\nXZ,0.5,»minus", "the column 'sign' is not supported"),
    (",label\n0,»XZ\n1,ZZ", "the coefficient is missing"),
    ("index,label\n1,»XZ\n2,ZZ", "the coefficient is missing"),
    ("label,coefficient,note\nXX,1,\nZZ,0,»5", "ambiguous whether the column 'note'"),
    ("label,coefficient,phase\nXX,1,»3.14", "the column 'phase' is not supported"),
    ("side,weight,label\n»-,1,XX", "ambiguous whether the column 'side'"),
    ('label,coeff,where\nZZ,1,"»(2, 3)"', "ambiguous whether the column 'where'"),
    ("label,position\nZ,»3", "the column 'position' is not supported"),
    ("label,coeff,name\nZZ,1,»q2 q3", "ambiguous whether the column 'name'"),
    *((f"»{line}\n1 * XX", "is part of the operator") for line in ("H = -(", "J*ZZI", "ZZZ", "E0 = pi")),
    ("label,coeff,pair\nZZ,1,»a b", "ambiguous whether the column 'pair'"),
    ("label,coeff,times\nZZ,1,»J", "ambiguous whether the column 'times'"),
    ("label,coeff,unit\nZZ,1,eV\nXX,1,»Ha", "the column 'unit' has both 'eV' and 'Ha'"),
    ("label,coeff,note\nZZ,1,»2-3", "ambiguous whether the column 'note'"),
    ("label,coeff,name\nZZ,1,bond 0\nZZ,1,»bond 1", "ambiguous whether the column 'name'"),
    ("label,coeff,index\nZ,1,»3", "ambiguous whether the column 'index'"),
    ("id,label,coeff\n0,ZZ,1\n»1,ZZ,2", "ambiguous whether the column 'id'"),
    (',label,coeff\n"»(2, 3)",ZZ,1', "ambiguous whether the column ''"),
    *(
        (f"»{title}\nlabel,coeff\nXX,1", "is part of the operator")
        for title in (
            "E0;-1,25",
            "identity term: 2",
            "Add 0.71 Ha",
            "in units of 1e-3",
            "shift 2000",
            "sign: minus",
        )
    ),
    ("»The nuclei add 0.71Ha to this\n1 * XX", "is part of the operator"),
    ("»label,coeff/1000\nXX,1", "is part of the operator"),
    ("label,imag\nXX,»1", "ambiguous which column"),
    ("XX;»1,234\nZZ;2", "a decimal one or group thousands"),
    ("XX;0,5\nZZ;»1.234", "'1.234' has a point, and '0,5' on line 1 has a comma"),
    ("XX;»1.234,5", "no separators of thousands"),
    ("XX,»(0.5)", "parentheses mean a negative number"),
    ("»iXZ,1", "may be a phase or the identity"),
]
DAMAGED_JSON = [
    ('[["XZ", 1],\n [»"XQ", 2]]', "[1][0]: expected a label"),
    ('[["XZ", 1], »["ZZ"]]', "expected a list of length 2"),
    ('[["XZ", »NaN]]', "expected a finite number, found NaN"),
    ('[["XZ", »true]]', "expected a finite number, found true"),
    ('[["XZ", 1]»', "is the file cut short?"),
    ('{"XZ": 1, "XZ": »2}', "the key 'XZ' appears twice"),
    ('{"XZ": 1, "offset": »2}', "expected a label"),
    ('[{"label": "XZ", "coeff": 1}, »{"label": "ZZ"}]', "the key 'coeff' is missing"),
    ('{"terms": [["XZ", 1]], "constant": »0.7}', "ambiguous whether this number is part of the operator"),
    ('{"terms": [["XZ", 1]], "core": »"0.7 Ha"}', "ambiguous whether this value is part of the operator"),
    ('{"terms": [["XZ", 1]], "scale": »"half"}', "ambiguous whether this value"),
    ('{"terms": [["XZ", 1]], "ZZ": »"J"}', "ambiguous whether this value"),
    ('{"terms": [["XZ", 1]], "label_order": »"wire0_last"}', "ambiguous whether this value"),
    ('{"imag": »{"XZ": 1}}', "imaginary parts alone"),
    ('{"terms": [["XZ", 1]], "negated": »true}', "ambiguous whether this value"),
    ('[{"label": "XZ", "coeff": 1, "active": »false}]', "ambiguous whether the column 'active'"),
    ('{"columns": ["label", "coeff"], "index": [»[2, 3]], "data": [["ZZ", 1]]}', "ambiguous whether"),
    ('{"label": {"(2, 3)": »"ZZ"}, "coeff": {"(2, 3)": 1}}', "ambiguous whether"),
    ('{"terms": [["XZ", 1]], "num_qubits": »3}', "the labels have 2 letters"),
    ('»{"labels": ["XZ", "ZZ"], "coeffs": [1]}', "columns of one length"),
    ("»{}", "there are no terms"),
]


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
        ("»1,500 [Z1]", "the comma may be a decimal one or group thousands"),
        ("»[]", "an empty JSON list, or the identity"),
        ("»1 000 [Z1]", "'1 000' is not a finite number"),
        ("»2*theta [Z1]", "'2*theta' is not a finite number"),
        ("»OPENQASM 2.0;\nqreg q[2];", "holds a circuit, not an observable"),
        ("// bell\n»qubit[2] q;", "holds a circuit, not an observable"),
        ('»# exported\n[["XZ", 0.5]]', "JSON has no comments"),
        ("»```\nXZ,0.5\n```", "a Markdown fence"),
        *DAMAGED_ROWS,
        *AMBIGUOUS,
        *DAMAGED_JSON,
    ],
    ids=lambda value: value[:30],
)
def test_errors_give_the_cause_line_and_column(read, text, reason):
    before = text[: text.index("»")].split("\n")
    with pytest.raises(ParseError, match=re.escape(reason)) as caught:
        read(text.replace("»", ""), label_order="wire0_first")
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


@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", ["table", "sum", "json"])
def test_a_large_table_keeps_every_term(read, form, count):
    generator = random.Random(0)
    pairs = [("".join(generator.choices("IXYZ", k=30)), generator.gauss(0, 1e-3)) for _ in range(count)]
    texts = {
        "table": "\n".join(f"{label},{number}" for label, number in pairs),
        "sum": " + ".join(f"{number} * {label}" for label, number in pairs),
        "json": json.dumps(pairs),
    }
    expected = qx.PauliSum.from_labels(pairs, label_order="wire0_last")
    assert read(texts[form], label_order="wire0_last")._weights() == expected._weights()


def test_words_on_high_wires_cannot_fill_the_memory(read, monkeypatch):
    monkeypatch.setattr("qcompile.formats.json_form.words.MAX_TERM_WIRES", 25_000)
    with pytest.raises(ParseError, match=r"line 3, .* over the limit of 25,000"):
        read("1 [Z9999]\n" * 3)


@pytest.mark.parametrize(
    "text",
    [
        "molecule,label,coeff,unit,group\nH2,XII,1,Ha,A\nH2,IZI,2,Ha,B",
        "H3 (STO-3G, R=0.735), N=3, 2 Pauli terms\nXII,1\nIZI,2",
        "At 0.735 A, by Qiskit 1.2.0\nlabel,coeff\nXII,1\nIZI,2",
        '{"name": "XXZ", "geometry": "H 0 0 0; H 0 0 0.735", "terms": {"XII": 1, "IZI": 2}}',
        '{"source": "arXiv:1704.05018", "made": "2024-01-02 10:11:12.5", "terms": {"XII": 1, "IZI": 2}}',
    ],
)
def test_what_only_describes_the_operator_is_left_out(read, text):
    assert read(text, label_order="wire0_first").terms == {X0: 1, Z1: 2}


@pytest.mark.parametrize(
    "text",
    [
        "label,coeff,unit\nXI,1,0.001 Ha",
        "molecule,label,coeff\nH2,XI,1\nLiH,XI,2",
        "label,coeff,type\nXI,1,negative",
        "multiply by 2000\nlabel,coeff\nXI,1",
        "core 7mHa\nlabel,coeff\nXI,1",
        "Z 0 1 0.5\nlabel,coeff\nXI,1",
        '{"wires": "q2 q3", "terms": {"XI": 1}}',
        '{"prefactor": "half", "terms": {"XI": 1}}',
    ],
)
def test_units_factors_and_wires_in_words_are_not_left_out(read, text):
    with pytest.raises(ParseError, match=r"ambiguous|one operator"):
        read(text, label_order="wire0_first")


@pytest.mark.parametrize("name", ["-coeff", "coeff_abs", "magnitude", "weight_squared"])
def test_a_function_of_the_coefficient_is_not_taken_for_it(tmp_path, name):
    (tmp_path / "h.csv").write_text(f"label,{name}\nZZ,0.5\n")
    with pytest.raises(qx.QCompileError, match="not the coefficient itself"):
        qx.load_observable(tmp_path / "h.csv", label_order="wire0_first")
