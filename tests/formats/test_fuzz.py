"""Whatever a reader is given, the outcome is a result that can be used, or a QCompileError."""

import json
import random
from collections import Counter
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import qcompile as qx
from qcompile import formats, ir
from qcompile._support.errors import ParseError
from qcompile.cli import main
from qcompile.formats import report, source
from qcompile.formats.readers import read_circuit_with_angles
from qcompile.frontend.lowering import lower_circuit
from tests.formats.support import as_json
from tests.helpers import fuzzing
from tests.helpers.paths import DATA

pytestmark = pytest.mark.filterwarnings("error")

QASM2 = """OPENQASM 2.0;
include "qelib1.inc";
qreg q[3]; qreg r[3]; creg c[3]; opaque o(t) a;
gate f(s,t) a,b { u3(s/t, sqrt(s)^2, -pi) a; barrier a; cx a,b; }
gate g(t) a,b { f(t, ln(t)) b,a; } // comment
g(2.5e0) q, r; ccx q[0],q[1],r[2]; rz(pi*-0.5) r[1]; measure q -> c; if (c == 1) reset r;"""
QASM3 = """OPENQASM 3.0;
input float t; const int n = 2; qubit[n] q; bit[2] c; uint[4] k = 5; duration d = 1ns;
array[float, 2] w = {0.5, 1}; gate g(s) a, b { ctrl @ rx(s / 2) a, b; gphase(-s); }
def m(qubit[2] r, readonly array[float, 2] v) -> bit[2] { ry(v[0]) r; return measure r; }
let r = q[{1}] ++ q[0:0]; for int i in [0:n - 1] { pow(2) @ g(t * w[i]) q[0], q[1]; k <<= 1; }
c = m(r, w); if (int[2](c) == 1 && !k[0]) reset q; else delay[d] q; measure q[0] -> c[1];"""
TABLES = [
    "QubitOperator:\n-1.5 [] +\n(0.25+0j) [X0 Z2] +\n-2e-03 [Y1]",
    "Hamiltonian\nlabel;coefficient\nIIII;-1,5\nXIZI;0,25\n;\n",
    'Title\n,label,real,imag,note\n0,"IIII",-1.5,0,a\n1,"XIZI",0.25,0,b',
    "-1.5 * IIII +\n(0.25+0j) * XIZI - 0.002 * IYII # comment",
    "-1.5 * I() + (0.25+0j) * (X(0) @ Z(q(2)) - 2e-3 * Y(1))",
    "SparsePauliOp(['II', 'XZ'], coeffs=[-1.5+0.j, 0.25+0.j])",
    "II\n-1.5\nXZ\n0.25",
]
JSON_TABLES = [
    {"name": "H2", "num_qubits": 2, "terms": [{"label": "XZ", "coeff": [1, 0]}, {"label": "II", "coeff": 2}]},
    {"labels": ["XZ", "II"], "coeffs": [0.5, {"real": 1, "imag": 0}]},
    {"columns": ["label", "coeff"], "index": [0, 1], "data": [["XZ", 0.5], ["II", "1e-3"]]},
    {"label": {"0": "XZ", "1": "II"}, "coeff": {"0": 0.5, "1": 2}},
    [["label", "weight"], ["XZ", 0.5], ["ZZ", -1]],
    {"XZ": 0.5, "ZZ": [1, 0]},
]


def stored(name):
    return (DATA / name).read_text(encoding="utf-8")


def read_circuit(path, generator):
    circuit = qx.load(path)
    if circuit.num_wires > 8 or len(circuit._recording.statements) > 200:
        return
    ir.verify(lower_circuit(circuit).module)
    assert as_json(qx.loads(text := as_json(circuit))) == text
    if not circuit.parameters:
        read_circuit_with_angles(source.from_file(path), "angles")
    if generator.random() < 0.2:
        with suppress(qx.QCompileError):
            qx.compile(circuit, qx.probabilities())


def read_observable(path, generator):
    observable = qx.load_observable(path, label_order="wire0_first")
    as_json(observable)
    if generator.random() < 0.1:
        circuit = qx.Circuit(dims=[2, 2, generator.choice([2, 3]), 2]).h(0)
        circuit.parameter("field")  # the stored sample's
        with suppress(qx.QCompileError), np.errstate(all="ignore"):  # entries of 1e308 overflow
            qx.compile(circuit, qx.expval(observable))


def read_module(path, generator):
    text = ir.to_text(ir.parse(source.from_file(path).text))
    assert ir.to_text(ir.parse(text)) == text


def read_formula(path, generator):
    formula = formats.load_dimacs(path)
    assert all(0 < abs(literal) <= formula.variables for clause in formula.clauses for literal in clause)


def read_report(path, generator):
    report.write(report.read(source.from_file(path)))


# For each reader: valid files, a grammar, and the inputs in the quick suite.
READERS = {
    "qasm2": (read_circuit, [QASM2], fuzzing.QASM2, 200),
    "qasm3": (read_circuit, [QASM3, stored("parameters_version_1.qasm")], fuzzing.QASM3, 60),
    "json circuit": (read_circuit, [stored("circuit_version_1.json")], None, 200),
    "json observable": (read_observable, [stored("observable_version_1.json")], None, 200),
    "json table": (read_observable, list(map(json.dumps, JSON_TABLES)), None, 400),
    "text observable": (read_observable, TABLES, fuzzing.OBSERVABLE, 500),
    "dimacs": (read_formula, ["c note\np cnf 3 3\n1 -2 0 2\n3 0 c more\n-3 0\n%\n0\n"], None, 400),
    "ir": (read_module, [stored("ir_version_1.txt"), stored("ir_version_1_mixed.txt")], fuzzing.IR, 250),
    "report": (read_report, [stored("report_version_1.json")], None, 200),
}


def draw(generator, samples, grammar):
    text = generator.choice(samples)
    changes = [fuzzing.damaged_tokens] * 2 + [fuzzing.damaged_json] * 4 * text.startswith(("{", "["))
    if grammar and generator.random() < 0.5:
        text, changes = fuzzing.sentence(generator, grammar), [fuzzing.damaged_tokens, *[None] * 4]
    change = generator.choice([*changes, fuzzing.damaged_bytes])
    content = change(generator, text) if change else text
    return content if isinstance(content, bytes) else content.encode(generator.choice(fuzzing.ENCODINGS))


def outcome(read, path, content):
    path.write_bytes(content)
    try:
        read(path)
    except ParseError as error:
        if (error.line, error.column) != (1, 1):
            lines = source.from_file(path).text.split("\n")
            assert 1 <= error.column <= len(lines[error.line - 1]) + 1, content
        assert len(error.reason) < 1000, content
        return "refused"
    except qx.QCompileError:
        return "refused"
    except Exception as error:
        error.add_note(f"the input was {content!r}")
        raise
    return "read"


@pytest.mark.parametrize(("seed", "scale"), [(0, 1), pytest.param(1, 10, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", READERS)
def test_any_input_gives_a_result_or_an_error(name, seed, scale, tmp_path, capfd):
    if name == "qasm3" and not find_spec("openqasm3"):
        pytest.skip("the extra 'qasm3' is not installed")
    read, samples, grammar, count = READERS[name]
    generator = random.Random(f"{name} {seed}")
    read = partial(read, generator=generator)
    assert {outcome(read, tmp_path / "input", text.encode()) for text in samples} == {"read"}
    outcomes = Counter(
        outcome(read, tmp_path / "input", draw(generator, samples, grammar)) for _ in range(count * scale)
    )
    assert min(outcomes["read"], outcomes["refused"]) > count * scale / 40
    assert capfd.readouterr() == ("", "")


COMMAND_LINE = {
    "start": [
        "run <file> <option> <option>",
        "run circuit.json --param a=<value> --param b=1,<value> <option>",
    ],
    "file": [
        "circuit.qasm",
        "circuit.qasm",
        "circuit.qasm",
        "circuit.json",
        "field.txt",
        ".",
        "absent",
        "a\0",
    ],
    "option": [
        *("--json", "--shots <value>", "--shots 3 --seed <value>", "--threads <value>", "--dry-run <value>"),
        *("--param <name>=<value>", "--observable <file>", "--observable field.txt --shots <value>"),
        *("--observable field.txt --grad", "--observable field.txt --grad --param angles=<value>"),
    ],
    "name": ["a", "angles", "", "=", "\udcff"],
    "value": [
        *("1", "2", "1", "2", "0", "-1", "0.5", "1e308", "nan", "", "1,2"),
        *("9**9**9", "²", "١", "9" * 15, "9" * 30, "9" * 5000),
    ],
}


@pytest.mark.parametrize("count", [40, pytest.param(600, marks=pytest.mark.slow)])
def test_any_command_line_gives_a_result_or_one_message(count, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("circuit.qasm").write_text("qreg q[1]; ry(0.5) q;")
    Path("field.txt").write_text("1 [Z0]")
    circuit = qx.Circuit(1)
    qx.save(circuit.ry(circuit.parameter("a") * circuit.parameter("b", 2)[1], 0), "circuit.json")
    generator, statuses = random.Random(count), set()
    for _ in range(count):
        line = fuzzing.sentence(generator, COMMAND_LINE)
        statuses.add(status := main(line.split()))
        output, errors = capsys.readouterr()
        assert (bool(output), errors.count("\n")) == ((False, 1) if status else (True, 0)), line
    assert statuses == {0, 2}
