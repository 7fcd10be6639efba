"""The OpenQASM 2 reader. States come from the interpreter, so these tests do not depend on the back end."""

import codecs
import math
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

import qcompile as qx
from qcompile._support.errors import FileError, InvalidTypeError, InvalidValueError, ParseError
from qcompile.formats import includes, limits, source
from qcompile.formats.qasm2 import version
from qcompile.formats.readers import read_circuit_with_angles
from qcompile.formats.standard_gates import STANDARD_GATES
from qcompile.frontend.lowering import lower_circuit
from qcompile.ir.interpreter import interpret

HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
BELL = HEADER + "qreg q[2];\ncreg c[2];\nh q[0]; // café\ncx q[0],q[1];\nmeasure q -> c;\n"
BELL_STATE = np.array([1, 0, 0, 1]) / math.sqrt(2)


@pytest.fixture(scope="module")
def qiskit():
    pytest.importorskip("qiskit.quantum_info")
    pytest.importorskip("qiskit.qasm2")
    return pytest.importorskip("qiskit")


def amplitudes(circuit, start=None, values=None):
    return interpret(lower_circuit(circuit).module, values, start)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def random_state(wires):
    state = np.random.default_rng(wires).normal(size=(2**wires, 2)) @ [1, 1j]
    return state / np.linalg.norm(state)


def qiskit_loads(qiskit, text):
    return qiskit.qasm2.loads(text, custom_instructions=qiskit.qasm2.LEGACY_CUSTOM_INSTRUCTIONS)


def assert_acts_like(qiskit, text, reference):
    start = random_state(reference.num_qubits)
    expected = qiskit.quantum_info.Statevector(start).evolve(reference.reverse_bits()).data
    assert_close(amplitudes(qx.loads(text), start), expected)


def standard_gates(qiskit):
    gates = qiskit.circuit.library.get_standard_gate_name_mapping()
    return {name: gate for name, gate in gates.items() if name not in ("measure", "reset", "global_phase")}


def alone(qiskit, name, angles):
    gate = standard_gates(qiskit)[name]
    circuit = qiskit.QuantumCircuit(gate.num_qubits)
    return circuit.compose(gate.base_class(*angles), range(gate.num_qubits)[::-1])


def angles_for(name, count):
    return [3] if name in ("u0", "delay") else [0.37, -1.21, 2.53, 4.1][:count]


# Gates


@pytest.mark.parametrize("name", STANDARD_GATES)
def test_each_built_in_gate_is_qiskits_with_its_phase(qiskit, name):
    gate = STANDARD_GATES[name]
    angles = angles_for(name, gate.angle_count)
    operands = ",".join(f"q[{wire}]" for wire in reversed(range(gate.wire_count)))
    text = f"{HEADER}qreg q[{gate.wire_count}]; {name}({','.join(map(str, angles))}) {operands};"
    legacy = {instruction.name for instruction in qiskit.qasm2.LEGACY_CUSTOM_INSTRUCTIONS} - {"delay"}
    reference = qiskit_loads(qiskit, text) if name in legacy | {"U", "CX"} else alone(qiskit, name, angles)
    assert_acts_like(qiskit, text, reference)


def test_every_gate_that_qiskit_names_is_built_in(qiskit):
    names = {instruction.name for instruction in qiskit.qasm2.LEGACY_CUSTOM_INSTRUCTIONS}
    assert (names | set(standard_gates(qiskit))) - set(STANDARD_GATES) == set()


def test_qiskits_export_of_each_standard_gate_reads_as_qiskit_reads_it(qiskit):
    for name, gate in standard_gates(qiskit).items():
        text = qiskit.qasm2.dumps(alone(qiskit, name, angles_for(name, len(gate.params))))
        assert_acts_like(qiskit, text, qiskit_loads(qiskit, text))


@pytest.mark.parametrize("seed", range(5))
def test_qiskits_export_of_a_random_circuit_reads_as_qiskit_reads_it(qiskit, seed):
    random_circuit = pytest.importorskip("qiskit.circuit.random").random_circuit
    text = qiskit.qasm2.dumps(random_circuit(5, 12, seed=seed))
    assert_acts_like(qiskit, text, qiskit_loads(qiskit, text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gate swap a,b { x b; } swap q[0],q[1];", [0, 1, 0, 0]),
        ("gate r(t) a { ry(t) a; } r(pi) q[0];", [0, 0, 1, 0]),
        ("gate rz(t) a { u1(t) a; } rz(1) q[0];", [1, 0, 0, 0]),  # the built-in one differs by a phase
        ("gate x a { } gate f a { x a; } f q[0];", [1, 0, 0, 0]),
        ("gate h a { } x q[0]; ch q[0],q[1];", [0, 0, 0.5**0.5, 0.5**0.5]),
    ],
)
def test_a_files_definition_hides_the_built_in_gate(text, expected):
    assert_close(amplitudes(qx.loads(f"{HEADER}qreg q[2]; {text}")), expected)


def test_nested_definitions_pass_angles_down():
    text = "qreg q[1]; gate f(t) a { ry(t/2) a; } gate g(t) a { f(-t) a; } g(pi*-0.5) q[0];"
    assert_close(amplitudes(qx.loads(text)), [math.cos(math.pi / 8), math.sin(math.pi / 8)])


def test_registers_definitions_and_barriers_read_as_in_qiskit(qiskit):
    text = f"""{HEADER}
        qreg a[2]; creg c[3]; qreg b[2]; qreg none[0];
        opaque unused(t) x;
        gate nothing() x {{ }};
        gate pair(s, t) x, y {{ barrier x, y; crx(s*t) y, x; nothing() y; U(s, -t, s^2) x; }}
        h a; h none; cx a, b; barrier a, b[1]; barrier;
        qreg late[1];
        pair(0.3, 1.1) late[0], b; cry(.7) b, a[1]; rx(1e-1) late;
    """
    assert_acts_like(qiskit, text, qiskit_loads(qiskit, text))


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("-2^2", -4),
        ("2^3^2/500", 1.024),
        ("2^-1*3", 1.5),
        ("1-2-3", -4),
        ("8/4/2", 1),
        ("1/2", 0.5),
        ("pi*-0.5", -math.pi / 2),
        ("+-(1+2)*--3", -9),
        ("1.+.5+1E-1+2.e+0", 3.6),
        ("sin(1)+cos(2)*tan(3)", math.sin(1) + math.cos(2) * math.tan(3)),
        ("exp(1)-ln(3)/sqrt(5)", math.e - math.log(3) / math.sqrt(5)),
        ("asin(.1)+2*acos(.2)+3*atan(4)", math.asin(0.1) + 2 * math.acos(0.2) + 3 * math.atan(4)),
        pytest.param("+".join(["0.001"] * 3000), 3, id="a long sum"),
    ],
)
def test_formulas_have_the_usual_values(formula, value):
    circuit = qx.loads(f"qreg q[1]; ry({formula}) q[0];")
    assert_close(amplitudes(circuit), [math.cos(value / 2), math.sin(value / 2)])


def test_bits_are_ordered_by_register_and_then_index():
    text = """
        qreg q[4]; creg b[3]; creg a[1];
        x q[0]; measure q[0] -> a[0];
        h q[3]; measure q[3] -> b[2]; barrier q;
        h q[2]; measure q[1] -> b[0];
    """
    expected = np.zeros(8)
    expected[[0b001, 0b011]] = 0.5  # b[0], b[2], a[0]; nothing writes b[1]
    assert_close(qx.compile(qx.loads(text), qx.probabilities())(), expected)


def test_top_level_angles_become_one_parameter_in_file_order():
    template = """qreg q[2];
        gate f(t) a {{ rx(sin(t)^2 - 2^t) a; rz(0.25) a; ry(-t/3) a; }}
        u2({}, {}) q[1]; h q[0];

        f({}) q; rzz({}) q[0], q[1];"""
    circuit, angles = read_circuit_with_angles(source.from_text(template.format("pi/2", 2, 3, 0)), "w")
    assert angles == [(math.pi / 2, "u2", 3), (2, "u2", 3), (3, "f", 5), (0, "rzz", 5)]
    moved = [0.3, -0.8, 1.9, 0.6]
    assert_close(amplitudes(circuit, values={"w": moved}), amplitudes(qx.loads(template.format(*moved))))


@pytest.mark.parametrize("name", [name for name, gate in STANDARD_GATES.items() if gate.angle_count])
def test_each_built_in_gate_takes_symbolic_angles(name):
    gate = STANDARD_GATES[name]
    angles, operands = angles_for(name, gate.angle_count), ["q[1]", "q[0]"][: gate.wire_count]
    text = f"qreg q[2]; {name}({','.join(map(str, angles))}) {','.join(operands)};"
    circuit, _ = read_circuit_with_angles(source.from_text(text), "w")
    start = random_state(2)
    assert_close(amplitudes(circuit, start, {"w": angles}), amplitudes(qx.loads(text), start))


# Files as people save them


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"]
)
def test_encodings_and_line_endings(tmp_path, encoding, newline):
    path = tmp_path / "bell.qasm"
    path.write_bytes(BELL.replace("\n", newline).encode(encoding))
    assert_close(amplitudes(qx.load(path)), BELL_STATE)
    path.write_bytes((BELL + "\n  oops q;").replace("\n", newline).encode(encoding))
    with pytest.raises(ParseError, match=r"bell\.qasm: line 9, column 3: unknown gate 'oops'"):
        qx.load(str(path))


@pytest.mark.parametrize(
    "text",
    [
        BELL.removeprefix(HEADER),
        BELL.rstrip(),
        BELL + "// no final newline",
        BELL.replace(" ", "\t"),
        BELL.replace(" ", "\N{NO-BREAK SPACE}"),
        "\ufeff// title\n\n/* more\n title */" + BELL,
        BELL.replace("[", " [ ").replace(",", "\n,\n"),
    ],
)
def test_layouts(text):
    assert_close(amplitudes(qx.loads(text)), BELL_STATE)


def test_a_utf8_mark_before_latin1_text(tmp_path):
    (tmp_path / "bell.qasm").write_bytes(codecs.BOM_UTF8 + BELL.encode("latin-1"))
    assert_close(amplitudes(qx.load(tmp_path / "bell.qasm")), BELL_STATE)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(
            (text, "utf-8")
            for text in ("θ", "rx(π) $0;", "// 量子", "# coding: latin-1\né", "%PDF-", "1 Z\x1a")
        ),
        pytest.param("h q;\n" * 100_000 + "// é", "utf-8", id="late"),
        ("input float é;\N{NO-BREAK SPACE}delay[1µs] $0;", "latin-1"),
    ],
)
def test_every_character_is_decoded_exactly(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert source.from_file(tmp_path / "file").text == text


def test_paths_and_text_are_not_confused(tmp_path):
    with pytest.raises(FileError, match=r"absent\.qasm: cannot be read"):
        qx.load(tmp_path / "absent.qasm")
    with pytest.raises(FileError, match="cannot be read"):
        qx.load(tmp_path)
    with pytest.raises(FileError, match=r"loads\(\) reads text"):
        qx.load(BELL)
    with pytest.raises(InvalidTypeError, match="not int"):
        qx.load(0)
    with pytest.raises(InvalidTypeError, match=r"load\(\) reads a file"):
        qx.loads(tmp_path)


# Includes


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


def test_each_instruction_knows_its_file_and_line(tmp_path):
    (tmp_path / "parts.inc").write_text("gate g a { h a; s a; }\ny q[0];")
    lines = [
        'qreg q[2]; creg c[1]; include "parts.inc";',
        "g q[0];",
        "z q;",
        "measure q[0] -> c[0];",
        "if (c == 1) reset q[1];",
    ]
    (tmp_path / "main.qasm").write_text("\n".join(lines))
    main, parts = str(tmp_path / "main.qasm"), str(tmp_path / "parts.inc")
    assert [(each.name, each.location) for each in qx.load(main).x(0)._recording.statements] == [
        ("y", (parts, 2)),
        ("h", (main, 2)),
        ("s", (main, 2)),
        ("z", (main, 3)),
        ("z", (main, 3)),
        ("measure", (main, 4)),
        ("reset", (main, 5)),
        ("x", None),
    ]


def test_a_reader_is_imported_only_when_it_is_used():
    script = """
import sys, qcompile.formats
print(*sys.modules)
qcompile.formats.loads("qreg q[1]; h q;")
print(*sys.modules)
"""
    before, after = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    names = ["qasm2", "qasm3", "json_form", "observables", "dimacs"]
    assert [name for name in names if f"qcompile.formats.{name}" in before.split()] == []
    assert [name for name in names if f"qcompile.formats.{name}" in after.split()] == ["qasm2"]


def test_includes_are_relative_to_the_file_that_names_them(tmp_path):
    files = {
        "main.qasm": 'qreg q[2]; include "lib/bell.inc"; bell q[0],q[1];',
        "lib/bell.inc": 'include "../plus.inc"; gate bell a,b { plus a; cx a,b; }',
        "plus.inc": HEADER + "gate plus a { h a; }",
    }
    assert_close(amplitudes(qx.load(write(tmp_path, files))), BELL_STATE)


def test_an_error_in_an_included_file_names_that_file(tmp_path):
    path = write(tmp_path, {"main.qasm": 'qreg q[1]; include "part.inc";', "part.inc": "\nh q[1];"})
    with pytest.raises(ParseError, match=r"part\.inc: line 2, column 5: index 1"):
        qx.load(path)


@pytest.mark.parametrize("name", ["../outside.inc", "{outside}", "link.inc"])
def test_includes_stay_inside_the_folder(tmp_path, name):
    outside = write(tmp_path, {"outside.inc": "qreg q[1];"})
    path = write(tmp_path, {"inside/main.qasm": f'include "{name.format(outside=outside.as_posix())}";'})
    if name == "link.inc":
        (path.parent / name).symlink_to(outside)
    with pytest.raises(ParseError, match=r"line 1, column 9: .* outside the folder"):
        qx.load(path)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"a": 'include "a";'}, "cycle"),
        ({"a": 'include "b";', "b": 'include "c";', "c": 'include "./b";'}, "cycle"),
        ({"a": 'include "b";'}, "no such file"),
        ({"a": 'include ".";'}, "no such file"),
        ({"a": 'include "b\t";'}, "not a file name"),
        ({f"{n}": f'include "{n + 1}";' for n in range(200)}, "nested deeper"),
        ({f"{n}": f'include "{n + 1}";' * 2 * (n < 40) for n in range(41)}, "at most 1,000 includes"),
    ],
)
def test_bad_includes(tmp_path, files, reason):
    with pytest.raises(ParseError, match=reason):
        qx.load(write(tmp_path, files))


# Bad input. In each case, "»" marks where the error must point.


def doubling(first, levels):
    lines = [f"gate g{n + 1}(t) a {{ g{n}(t) a; g{n}(t) a; }}" for n in range(levels)]
    return "\n".join([f"gate g0(t) a {{ {first} }}", *lines, f"»g{levels}(1) q[0];"])


def chain(levels):
    lines = [f"gate g{n + 1} a {{ g{n} a; }}" for n in range(levels - 1)]
    return "\n".join(["gate g0 a { x a; }", *lines])


STATEMENTS = [
    ("h q[0]»\nh q[1];", "expected ';', found 'h'"),
    ("h q[0]»", "expected ';', found the end of the file"),
    ("cx q[0]» q[1];", "expected ';', found 'q'"),
    ("h q[0»;", "expected ']', found ';'"),
    ("»hadamard q[0];", "unknown gate 'hadamard'"),
    ("»H q[0];", "did you mean 'h'?"),
    ("»# comment", "expected a statement, found '#'"),
    ("»/* comment", "never closed"),
    ("h q[»2];", "index 2 is outside 'q', of size 2"),
    ("h q[»-1];", "expected an index"),
    ("h q[»1.0];", "expected an index"),
    ("h q[»١];", "expected an index"),
    ("h »r[0];", "'r' is not declared as a qreg"),
    ("h »c[0];", "'c' is not declared as a qreg"),
    ("measure q[0] -> »q[1];", "'q' is not declared as a creg"),
    ("»measure q -> c[0];", "as many bits as qubits, not 1 for 2"),
    ("»cx q[1], q[1];", "given q[1] twice"),
    ("»cx q[0], q;", "given q[0] twice"),
    ("qreg r[1]; »cx q, r;", "different sizes: [1, 2]"),
    ("»cx q[0];", "takes 2 qubits, not 1"),
    ("»rx q[0];", "takes 1 angle, not 0"),
    ("rx(»theta) q[0];", "'theta' is not 'pi'"),
    ("rx(2»pi) q[0];", "expected ')'"),
    ("rx(2*»*3) q[0];", "expected an angle"),
    ("rx(»__import__('os')) q[0];", "'__import__' is not"),
    ("rx(»1/0) q[0];", "1 / 0 is not a finite real number"),
    ("rx(»sqrt(-1)) q[0];", "sqrt(-1) is not a finite"),
    ("rx(»(-8)^0.5) q[0];", "-8 ^ 0.5 is not a finite"),
    ("rx(»1e200*1e200) q[0];", "is not a finite"),
    ("rx(»1e999) q[0];", "too large"),
    ("gate f(t) a { rx(ln(t)) a; }\n»f(0) q[0];", "cannot apply 'f': ln(0) is not a finite"),
    ("creg »q[1];", "already declared"),
    ("qreg »pi[1];", "reserved word"),
    ("gate »U a { }", "reserved word"),
    ("gate f a { } gate »f a { }", "already defined"),
    ("swap q[0],q[1]; gate »swap a,b { }", "defined after the built-in 'swap' was used"),
    ("gate f(t, »t) a { }", "listed twice"),
    ("gate »f { }", "at least one qubit"),
    ("gate f a { h »q[0]; }", "one of the qubits of gate 'f'"),
    ("gate f a { »cx a,a; }", "same qubit twice"),
    ("gate f a { »measure a -> c[0]; }", "cannot appear inside"),
    ("gate f a { h a; »", "expected '}' or a gate, found the end of the file"),
    ("opaque magic a; »magic q[0];", "'magic' is opaque"),
    ("opaque swap a; gate f a { swap a; } »f q[0];", "'swap' is opaque"),
    ('include »"other.inc";', "save it and use load()"),
    ("include »qelib1.inc;", "a file name in straight quotes"),
    ("»OPENQASM 2.0;", "must be the first statement"),
    # Not supported
    ("reset »c[0];", "'c' is not declared as a qreg"),
    ("if (»q == 1) x q[0];", "'q' is not declared as a creg"),
    ("if (c == »-1) x q[0];", "the number that the register must hold"),
    ("if (c == 1) »barrier q;", "'if' applies to a gate, 'measure' or 'reset'"),
    # Limits
    ("qreg r[»1000000000];", "the limit is 10,000"),
    ("qreg r[»9999];", "10,001 qubits in all"),
    ("creg d[»1000000000];", "the limit is 1,000,000"),
    (f"qreg r[»{'9' * 5000}];", "too large"),
    ("rx(»9^9^9) q[0];", "9 ^ 387420489 is not a finite"),
    (f"rx({'(' * 101}»{'(' * 5000}", "nested deeper than the limit of 100"),
    (f"rx({'-' * 101}»{'-' * 5000}", "nested deeper than the limit of 100"),
    ("gate f a { »f a; }", "cannot be recursive"),
    ("gate h a { »h a; }", "cannot be recursive"),
    ("gate f a { »g a; } gate g a { f a; }", "unknown gate 'g'"),
    (chain(100) + "\ngate »last a { g99 a; }", "nested deeper than the limit of 100"),
    (doubling("x a;", 60), "limit of 5,000,000 gates"),
    (doubling("", 60), "limit of 5,000,000 gates"),
    (doubling(f"rx({'+'.join('t' * 1000)}) a;", 16), "limit of 50,000,000 operands and operators"),
    ("qreg r[5000];" + "h r;" * 1000 + "»h r;", "limit of 5,000,000 gates"),
]
FILES = [
    *((f"{HEADER}qreg q[2]; creg c[2];\n{text}", reason) for text, reason in STATEMENTS),
    ("»", "no qubits are declared"),
    (f"\n»```qasm\n{BELL}```", "a Markdown fence"),
    ("OPENQASM »1.0;", "expected the version 2.0"),
    ('OPENQASM 2.0; include »"stdgates.inc";', "'stdgates.inc' belongs to OpenQASM 3"),
    ("OPENQASM 2.0; »qubit[2] q;", "'qubit' belongs to OpenQASM 3, but this file is OpenQASM 2"),
]


@pytest.mark.parametrize(("text", "reason"), FILES, ids=[reason for _, reason in FILES])
def test_errors_give_the_cause_line_and_column(text, reason):
    before = text[: text.index("»")].split("\n")
    with pytest.raises(ParseError, match=re.escape(reason)) as caught:
        qx.loads(text.replace("»", ""))
    assert (caught.value.line, caught.value.column) == (len(before), len(before[-1]) + 1)


def test_nesting_up_to_every_limit_at_once_is_read(tmp_path):
    depth = limits.MAX_NESTING
    files = {f"{n}": f'include "{n + 1}";' for n in range(depth)}
    files[f"{depth}"] = f"qreg q[1]; {chain(depth)} g{depth - 1} q; p({'(' * depth}pi{')' * depth}) q;"
    assert_close(amplitudes(qx.load(write(tmp_path, files))), [0, -1])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
@pytest.mark.parametrize("number", ["2.0", "3.0"])
def test_a_pipe_or_a_loop_of_links_is_not_included(tmp_path, number):
    if number == "3.0":
        pytest.importorskip("openqasm3.parser")
    os.mkfifo(tmp_path / "pipe")  # opening it would wait for ever
    (tmp_path / "loop").symlink_to("loop")
    for name in ("pipe", "loop"):
        with pytest.raises(ParseError, match="no such file"):
            qx.load(write(tmp_path, {"main": f'OPENQASM {number}; include "{name}";'}))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_pipe_is_read_to_its_end(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=(BELL, "utf-8"), daemon=True).start()
    assert_close(amplitudes(qx.load(tmp_path / "pipe")), BELL_STATE)


def test_the_version_is_told_from_the_start_of_a_long_file(monkeypatch):
    monkeypatch.setattr(version, "_MAX_TOKENS", 30)
    with pytest.raises(ParseError, match="start it with 'OPENQASM 3;'"):
        qx.loads("qreg q[1];" + "h q;" * 10 + "qubit r;")


def test_an_oversized_file_is_refused(tmp_path):
    with open(tmp_path / "large.qasm", "wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InvalidValueError, match=r"large\.qasm: is larger than the limit of 128 MiB"):
        qx.load(tmp_path / "large.qasm")


def test_included_files_count_towards_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(includes, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(ParseError, match="together are larger than the limit of 1 MiB"):
        qx.load(write(tmp_path, {"a": 'include "b";' * 2, "b": " " * 2**19}))
