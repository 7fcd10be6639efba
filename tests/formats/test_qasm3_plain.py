"""The shortcut for plain OpenQASM 3 statements, against the reference parser alone."""

import random

import pytest

from qcompile._support.errors import ParseError
from qcompile.formats.source import from_text

pytest.importorskip("openqasm3.parser")

from qcompile.formats.qasm3 import plain, reader, syntax

HEADER = "OPENQASM 3.0; qubit[3] q; qubit r; bit[3] c; input float _θ_0_; const int n = 2;\n"
ATOMS = ["pi", "π", "_θ_0_", "n", "2", "007", "0", "0.0", "0.5", "3.", "1e-05", "2.5E+3"]
ODD_WORDS = ["true", "im", "measure", "reset", "gphase", "inv", "pragma", "cal", "x²", "٣", "ｘ", "nowhere"]
ODD_TEXT = [
    *ODD_WORDS,
    *";,()[]{}$.-/=@?#_eqc",
    *["$0", "--", "**", "//", "/*", "*/", "+=", "->", "1_0", "0x1", "1e999", "2ns", "q[3]", "q[-1]", "r[0]"],
    *[" ", "\t", "\n", "", "9" * 30, "@note\n", "if (c[0]) ", "else ", "ctrl @ "],
]


def random_angle(draw):
    factors = [draw.choice(["", "", "-"]) + draw.choice(ATOMS) for _ in range(draw.choice([1, 1, 2, 3, 5]))]
    return factors[0] + "".join(
        draw.choice(["+", " - ", "-", "*", " * ", "/"]) + each for each in factors[1:]
    )


def random_statement(draw):
    """The pieces of a statement that is plain and, but for its arithmetic, right."""
    first, second = draw.sample(["q[0]", "q[1]", "q[2]", "r"], 2)
    return draw.choice(
        [
            ["h", " ", draw.choice([first, "q"]), ";"],
            ["cx", " ", first, ",", draw.choice(["", " "]), second, ";"],
            ["rz", "(", random_angle(draw), ")", draw.choice(["", " "]), first, ";"],
            ["u2", " (", random_angle(draw), " , ", random_angle(draw), " ) ", first, " ;"],
            ["c[1]", " = ", "measure", " ", first, ";"],
        ]
    )


def random_text(seed):
    """Two texts in three have a piece added or replaced, which makes most of them wrong."""
    draw, pieces = random.Random(seed), []
    for _ in range(4):
        pieces += [*random_statement(draw), draw.choice(["\n", "\n", " ", "", " // h r;\n\n  ", "\n/* a */"])]
    if seed % 3:
        place = draw.randrange(len(pieces))
        pieces[place : place + draw.randrange(2)] = [draw.choice(ODD_TEXT)]
    return HEADER + "".join(pieces)


def outcome(text):
    """The trees that are parsed with their places, and then the instructions or the error."""
    source, trees = from_text(text), []

    def noting(nodes):
        for node in nodes:
            trees.append((node.span, vars(node) | {"span": None}))
            yield node

    try:
        return trees, reader._Reader(source).read(noting(syntax.parse(source)))._recording.statements
    except ParseError as error:
        return trees, str(error)


def assert_same_as_the_reference_parser(texts, monkeypatch):
    with_shortcut = [outcome(text) for text in texts]
    monkeypatch.setattr(plain.PlainStatements, "next", lambda _: None)
    for text, found in zip(texts, with_shortcut, strict=True):
        assert found == outcome(text), text


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.slow)])
def test_trees_circuits_and_errors_are_those_of_the_reference_parser(seeds, monkeypatch):
    assert_same_as_the_reference_parser([random_text(seed) for seed in seeds], monkeypatch)


def test_a_keyword_or_a_foreign_letter_is_never_taken_for_a_name(monkeypatch):
    forms = ("h r; {} r;", "h r; rz({}) r;", "h r; h {};")
    texts = ["OPENQASM 3; qubit r;" + form.format(word) for word in ODD_WORDS for form in forms]
    assert_same_as_the_reference_parser(texts, monkeypatch)


def test_a_fault_in_the_next_token_is_still_reported_before_a_statement_runs(monkeypatch):
    assert_same_as_the_reference_parser(
        [HEADER + "h r; h nowhere; ?", HEADER + "h nowhere; h r; ?"], monkeypatch
    )


def test_the_gate_calls_that_qiskit_writes_are_plain():
    text = "U(pi/2, 0, -3*pi/4) q[2];\ncx $0, $1;\nrz(pi + 2*_θ_0_) q[0];\nrx(-1.5e-05) q[1];\n"
    nodes = list(syntax.parse(from_text(text)))
    assert [type(node) for node in nodes] == [plain.PlainGate] * 4
