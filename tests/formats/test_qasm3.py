"""The OpenQASM 3 reader. States come from the interpreter, so most tests do not depend on the back end."""

import math
import re
import subprocess
import sys
import time
import tracemalloc
from itertools import product

import numpy as np
import pytest

import qcompile as qx
from qcompile._support.errors import ParseError
from qcompile.formats import limits, source
from qcompile.formats.qasm2.version import is_version_3
from qcompile.formats.qasm3 import budget
from qcompile.formats.readers import read_circuit_with_angles
from qcompile.frontend.gates.statements import Repetition, instructions
from qcompile.frontend.lowering import lower_circuit
from qcompile.ir.interpreter import interpret

pytest.importorskip("openqasm3.parser")

HEADER = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'
X, Z, H = np.array([[0, 1], [1, 0]]), np.diag([1, -1]), np.array([[1, 1], [1, -1]]) / math.sqrt(2)
SX = np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2


def loads(text):
    return qx.loads(HEADER + text)


def amplitudes(circuit, start=None, values=None):
    return interpret(lower_circuit(circuit).module, values, start)


def matrix(circuit, values=None):
    return np.transpose([amplitudes(circuit, row, values) for row in np.eye(2**circuit.num_wires)])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


def block(zero, one):
    return np.kron(np.diag([1, 0]), zero) + np.kron(np.diag([0, 1]), one)


def rx(angle):
    return math.cos(angle / 2) * np.eye(2) - 1j * math.sin(angle / 2) * X


def standard_u(theta, phi, lam):
    """The matrix in the standard's section on built-in gates."""
    turn, after, before = np.exp(1j * np.array([theta, phi, lam]))
    return (
        np.array(
            [[1 + turn, -1j * before * (1 - turn)], [1j * after * (1 - turn), after * before * (1 + turn)]]
        )
        / 2
    )


def distribution(text):
    circuit = loads(text)
    found, width = qx.compile(circuit, qx.probabilities())(), len(circuit._recording.visible_bits)
    return {f"{index:0{width}b}": pytest.approx(p, abs=1e-12) for index, p in enumerate(found) if p > 1e-12}


# Telling the formats apart


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/* qubit q; */ OPENQASM 2.0; qreg q[1];", False),
        ("// OPENQASM 2.0;\nOPENQASM 3; qreg q[1];", True),
        ("qreg q[1]; // qubit r;\nh q;", False),
        ('include "qelib1.inc"; qreg q[1];', False),
        ("qreg bit[1]; gate pow a { x a; } pow bit;", False),
        ('include "stdgates.inc"; qreg q[1];', True),
        ("gate g a { x a; } qubit q;", True),
        ("h $0;", True),
        ("qreg q[1]; creg c[1]; c = measure q;", True),
    ],
)
def test_the_version_is_told_by_content(text, expected):
    assert is_version_3(source.from_text(text)) == expected
    assert qx.loads(text).num_wires == 1


def test_only_reading_version_3_needs_the_parser(tmp_path):
    script = f"""
import sys
sys.modules["openqasm3"] = sys.modules["antlr4"] = None
import qcompile as qx
qx.formats.save(qx.loads("qreg q[1]; h q;"), {str(tmp_path / "a.qasm")!r})
qx.load({str(tmp_path / "a.qasm")!r})
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.search(r"MissingExtraError.*\[qasm3\]", result.stderr)
    assert "h q[0];" in (tmp_path / "a.qasm").read_text()


# Gates and modifiers

MATRICES = {
    "qubit q; gphase(0.3);": np.exp(0.3j) * np.eye(2),
    "qubit q; ctrl @ gphase(0.3) q;": np.diag([1, np.exp(0.3j)]),
    "qubit q; negctrl @ inv @ gphase(0.3) q;": np.diag([np.exp(-0.3j), 1]),
    "qubit[2] q; gphase(0.3) q;": np.exp(0.3j) * np.eye(4),
    "qubit q; pow(0.5) @ gphase(3 * pi / 2);": np.exp(-0.25j * math.pi) * np.eye(2),
    "gate g a { h a; gphase(0.3); } qubit[2] q; ctrl @ g q[0], q[1];": block(np.eye(2), np.exp(0.3j) * H),
    "gate g a { h a; gphase(0.3); } qubit[2] q; negctrl @ pow(-3) @ g q[0], q[1];": block(
        np.exp(-0.9j) * H, np.eye(2)
    ),
    "qubit[3] q; negctrl @ ctrl @ x q[0], q[1], q[2];": block(block(np.eye(2), X), np.eye(4)),
    "qubit[3] q; negctrl(2) @ h q[1], q[0], q[2];": block(block(H, np.eye(2)), np.eye(4)),
    "gate g a { h a; s a; } qubit q; inv @ g q;": H @ np.diag([1, -1j]),
    "gate g a { h a; s a; } qubit q; pow(2) @ g q;": np.linalg.matrix_power(np.diag([1, 1j]) @ H, 2),
    "qubit q; pow(0) @ h q;": np.eye(2),
    "qubit q; pow(0.5) @ x q;": SX,
    "qubit q; pow(0.5) @ inv @ z q;": np.diag([1, 1j]),
    "qubit q; inv @ pow(0.5) @ z q;": np.diag([1, -1j]),
    "qubit q; pow(0.5) @ p(3 * pi / 2) q;": np.diag([1, np.exp(-0.25j * math.pi)]),
    "qubit q; pow(2**40) @ rx(0.3 / 2**40) q;": rx(0.3),
    "qubit[2] q; pow(0.5) @ ctrl @ x q[0], q[1];": block(np.eye(2), SX),
    "qubit[3] q; pow(0.5) @ cx q[2], q[0];": np.kron(np.eye(4), np.diag([1, 0]))
    + np.kron(SX, np.diag([0, 1, 0, 1])),
    "qubit[2] q; CX q[0], q[1];": block(np.eye(2), X),
    "qubit[2] q; cphase(pi) q[0], q[1]; phase(pi) q[1];": block(Z, np.eye(2)),
    "qubit[2] q; ctrl @ U(1, 2, 3) q[0], q[1];": block(np.eye(2), standard_u(1, 2, 3)),
    "qubit[2] q; negctrl @ inv @ U(1, 2, 3) q[0], q[1];": block(standard_u(1, 2, 3).conj().T, np.eye(2)),
    "qubit[2] q; ctrl @ u3(1, 2, 3) q[0], q[1];": block(np.eye(2), np.exp(-3j) * standard_u(1, 2, 3)),
    "qubit[2] q; ctrl @ u2(2, 3) q[0], q[1];": block(
        np.eye(2), np.exp(-0.5j * (5 + math.pi / 2)) * standard_u(math.pi / 2, 2, 3)
    ),
    "gate x a { U(pi, 0, pi) a; gphase(-pi / 2); } qubit q; pow(0.5) @ x q;": SX,
    "gate f a { U(pi, 0, pi) a; gphase(-pi / 2); } gate g a { f a; } qubit[2] q; ctrl @ g q[0], q[1];": block(
        np.eye(2), X
    ),
    "qubit q; U(pi, 0, pi) q;": X,  # as in Qiskit, where the phase is a global one
    "gate x a { z a; } qubit q; x q;": Z,
    "gate g(t) a { rx(t / 2) a; } qubit q; g(1) q;": rx(0.5),
}


@pytest.mark.parametrize("text", MATRICES)
def test_gates_have_their_matrices_and_phases(text):
    assert_close(matrix(loads(text)), MATRICES[text])


# Operands and classical control: each program flips these of six qubits

FLIPS = {
    "x q[1:3];": "011100",
    "x q[0:2:4];": "101010",
    "x q[1:2:6];": "010101",
    "int k; while (k < 9) { k += 1; if (k == 2) continue; if (k == 4) break; x q[k]; }": "010100",
    "x q[0]; for int i in [0:1] end; gate g a { x a; } g q[1];": "100000",
    "stretch g; delay[2 * g + durationof({ x q[1]; })] q; if (0.1us == 100ns) x q[0];": "100000",
    "x q[-2:];": "000011",
    "x q[:1]; x q[-1];": "110001",
    "x q[{0, 5}];": "100001",
    "x q[1:4][0];": "010000",
    "x q[0]; cx q[0], q[3:5];": "100111",
    "x q[0]; cx q[0:2], q[5:-1:3];": "100001",
    "let a = q[4:5] ++ q[0]; let b = a[1:2]; x b;": "100001",
    "for int i in [0:2] x q[2 * i];": "101010",
    "for int i in [5:-2:2] x q[i];": "000101",
    "for int i in [3:2] x q[i];": "000000",
    "for uint i in {1, 4} { x q[i]; }": "010010",
    "for int i in [0:2] for int j in [0:i] x q[j];": "101000",
    "for int i in [0:5] { if (i == 1) continue; if (i > 3) break; x q[i]; }": "101100",
    "int k = 0; for int i in [0:2] { x q[k]; k += 2; }": "101010",
    "for int i in [1:5] x q[0];": "100000",
    'bit[3] b = "011"; int k; for bit one in b { if (one) x q[k]; k += 1; }': "110000",
    "const int n = 7 / 2; x q[n]; x q[-7 / 2 + 4]; x q[-7 % 3];": "010101",
    "uint[3] k = 6; k += 3; x q[k]; x q[~k - 1];": "010001",
    "int[3] k = 3; k += 2; x q[k]; if (k < 0) x q[0];": "100100",
    "uint[4] k = 0b0101; for int i in [0:3] if (k[i]) x q[i];": "101000",
    'bit[4] b = "0001"; b <<= 2; b[0:1] = "10"; x q[popcount(b)]; x q[uint[4](b) - 1];': "001001",
    "int k = 1; { int k = 2; x q[k]; } x q[k];": "011000",
    "if (false) x q[0]; else if (1 < 2 && !(2 < 1)) x q[1]; else x q[2];": "010000",
    "switch (3) { case 1, 2 { x q[0]; } case 3 { x q[1]; } default { x q[2]; } }": "010000",
    "array[int, 2, 2] a = {{0, 1}, {2, 3}}; a[1, 0] = 5; x q[a[1][0]]; x q[sizeof(a, 1)];": "001001",
    "def f(qubit[2] r, int k) { x r[k]; } f(q[2:3], 1); f(q[{5, 0}], 0);": "000101",
    "def f(int k) -> int { if (k > 1) return 4; k += 1; return k; } int k; x q[{f(k), f(2), k}];": "110010",
    "def f(mutable array[int, #dim=1] a) { a[0] = 3; } array[int, 2] a; f(a); x q[a[0]];": "000100",
    "const int n = 2; gate g a { for int i in [0:n] x a; } g q[0];": "100000",
    "duration d = 2 * 10ns; box[d] { x q[0]; delay[d + 1dt] q; barrier q[0], q[1]; barrier; };": "100000",
}


@pytest.mark.parametrize("text", FLIPS)
def test_operands_and_classical_control(text):
    assert_close(amplitudes(loads("qubit[6] q;" + text)), np.eye(64)[int(FLIPS[text], 2)])


@pytest.mark.parametrize(
    ("setup", "formula", "value"),
    [
        ("", "-2**2", -4),
        ("", "2**3**0.5", 2**3**0.5),
        ("", "2**-1", 0.5),
        ("", "τ - π + euler", math.pi + math.e),
        ("", "arccos(0.6) + log(2) * sqrt(3) - tan(1)", math.acos(0.6) + math.log(2) * 3**0.5 - math.tan(1)),
        ("", "floor(2.7) + ceiling(0.2) + mod(7, 4) + 5.5 % 2", 7.5),
        ("", "int(7 / 2) + 6 / 3 + 1_0e-1 + 0x1", 7),
        ("angle a = -pi / 2;", "a", 1.5 * math.pi),
        ("angle[2] a = 1.5;", "a", math.pi / 2),
        ("angle[3] a = 5 * pi / 4; uint[3] k = 2;", "a / k", math.pi / 2),
        ("angle[3] a = 5 * pi / 4;", "3 * a", 7 * math.pi / 4),
        ("angle[3] a = 5 * pi / 4; angle[3] b = pi / 2;", "(b - a) / 2", math.pi / 2),
        ("angle[3] a = 5 * pi / 4; angle[3] b = pi / 2;", "a / b", 2),
        ("angle a = pi / 2;", "-a / 3", math.pi / 2),
        ("angle[3] a = pi / 4;", "0.5 * a + 1", math.pi / 8 + 1),
        ("uint[32] a = 2**32 - 2; uint[32] k = (a + 8) / 3;", "k", 2),
        ("uint[32] a = 2**31; uint[64] b = 2**31;", "(a + b) / 2**31", 2),
        ("int[32] a = 2**30; bool wraps = a * 2 < 0;", "wraps", 1),
        ("uint[32] a = 1; int[32] b = -1; bool converts = a < b;", "converts", 1),
        (f'bit[32] b = "{"1" * 32}"; uint[32] k = (uint[32](b) + 5) / 2;', "k", 2),
        ("uint[8] a = 200;", "(a + a) / 100", 4),  # C promotes narrow integers
        ("uint[32] a = 2;", "-a * 0.5 + (a - 5) * 0.1", -1.3),
        ("uint[32] a = 3; int[32] n = 31;", "(-1)**a + 2**n / 2**30", 1),
        ("angle[8] a = 0.3; bool same = a == 0.3;", "same", 1),
        # These are the standard's own examples.
        ('bit[8] a = "10001111";', "uint[8](rotl(a, 2))", 0b00111110),
        ("uint[6] b = 37;", "rotl(b, 3) + 0.1 * popcount(b)", 44.3),
        ("angle[4] a = 9 * (pi / 8);", "(a << 2) + 0.1 * (a >> 2)", math.pi / 2 + math.pi / 40),
        ('int[32] a = 15; a[4:7] = "1010";', "a", 0xAF),
        ("int[32] a = 15;", "uint[16](a[0:2:31])", 3),
        ("array[int[32], 2] a = {0, 1}; a[0][2] = 1;", "a[0]", 4),
        ("angle[8] a = tau * (127.0 / 512);", "a", math.pi / 2),
        ("complex[float[64]] a = 10.0 + 5.0im; complex b = -2.0 - 7.0im;", "imag(a / b)", 60 / 53),
        ("", "real(exp(1im) * sqrt(-4 + 0im))", -2 * math.sin(1)),
        ("int[4] a = -3; a[3] = 0;", "a", 5),
        ("int[4] a = -3;", "popcount(a) + 0.1 * rotr(a, 1)", 2.8),
        (
            "uint[4] a = 6; uint[4] b = 3; uint[4] c = rotl(a ^ b, -1); uint k = ~(a & b);",
            "c + 0.1 * k",
            11.3,
        ),
        ('angle[3] a = angle[3]("011"); a[2] = 1;', "~a", 0),
        ("angle[3] a = pi / 4; angle[3] b = pi;", "rotr(a | b, 1)", 1.5 * math.pi),
        ("angle[3] a = 3 * pi / 4;", "uint[3](bit[3](a))", 3),
        ("angle[4] a = 3 * pi / 8; angle[3] b = a;", "b", math.pi / 2),
        ("duration d = 1us - 2 * 100ns;", "d / 2 / 1ms + 3dt / 4dt", 0.7504),
        ("float tau = 0.25; tau *= 3;", "tau", 0.75),
    ],
)
def test_formulas_have_the_usual_values(setup, formula, value):
    assert_close(matrix(loads(f"qubit q; {setup} rx({formula}) q;")), rx(value))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("uint[32] j = 1; uint[32] k = 2; rx((j - k) * 0.1) $0;", "1 - 2 subtracts unsigned integers"),
        ("input float t; angle[4] a = t; rx(a) $0;", "cannot round a value that depends on an input"),
    ],
)
def test_arithmetic_that_would_surprise_is_refused(text, reason):
    with pytest.raises(ParseError, match=reason):
        loads(text)


def test_a_loop_whose_iterations_are_alike_stays_a_loop():
    circuit = loads("qubit q; for int i in [1:1000] { for int j in [1:1000] rx(0.1) q; h q; }")
    (loop,) = circuit._recording.statements
    assert isinstance(loop, Repetition)
    assert len(circuit) == 1_001_000


def test_more_nested_loops_than_a_circuit_has():
    assert len(loads("qubit q;" + "for int i in [0:1] " * 18 + "x q;")) == 2**18


def test_physical_qubits_are_their_wires():
    assert_close(amplitudes(loads("x $3; cx $3, $1;")), np.eye(16)[0b0101])


# Parameters


def test_inputs_are_parameters_with_gradients():
    circuit = loads("""
        input float[64] a; input array[angle, 2, 3] w;
        gate g(t) r { ry(2 * t) r; }
        qubit q; float half = a / 2;
        g(half) q;
        for float v in w[1] ry(v) q;
        pow(-2) @ ry(sin(w[0, 2])) q;
    """)
    assert circuit.parameters == {"a": (), "w": (2, 3)}
    w = np.arange(6.0).reshape(2, 3) / 10
    value, gradient = qx.compile(circuit, qx.expval(qx.Z(0))).value_and_grad({"a": 0.3, "w": w})
    total = 0.3 + w[1].sum() - 2 * math.sin(w[0, 2])
    assert_close([value, gradient["a"]], [math.cos(total), -math.sin(total)])
    assert_close(gradient["w"], -math.sin(total) * np.array([[0, 0, -2 * math.cos(w[0, 2])], [1, 1, 1]]))


def test_angles_become_one_parameter_in_the_order_of_use():
    text = """qubit[2] q; gate g(t) a {{ rx(t / 2) a; rz(1) a; }}
        g({0}) q;
        {1}
        inv @ ctrl @ u2({2}, {3}) q[0], q[1];"""
    original = text.format("pi / 2", "for int i in [0:1] ry(3) q[0];", 4, 5)
    circuit, angles = read_circuit_with_angles(source.from_text(original), "w")
    assert angles == [(math.pi / 2, "g", 2), (3, "ry", 3), (3, "ry", 3), (4, "u2", 4), (5, "u2", 4)]
    expected = qx.loads(text.format(0.1, "ry(0.2) q[0]; ry(0.3) q[0];", 0.4, 0.5))
    assert_close(matrix(circuit, {"w": [0.1, 0.2, 0.3, 0.4, 0.5]}), matrix(expected))


def test_a_file_with_inputs_keeps_them_when_angles_are_asked_for():
    circuit, angles = read_circuit_with_angles(source.from_text("input float a; rx(a) $0; rx(1) $0;"), "w")
    assert (circuit.parameters, angles) == ({"a": ()}, [])


# Measurements

COIN = "qubit[3] q; bit a; bit b; h q[0]; x q[2]; a = measure q[0];"
DISTRIBUTIONS = {
    "qubit[2] q; bit[3] c; bit d; x q[0]; d = measure q[0]; measure q[1] -> c[2];": {"01": 1},
    "qubit[2] q; x q[0]; bit[2] c = measure q[1:-1:0];": {"01": 1},
    "qubit[2] q; x q[1]; measure q;": {"01": 1},
    "qubit[2] q; bit[2] c; let r = c[{1, 0}]; x q[0]; r = measure q;": {"01": 1},
    "qubit q; bit c; h q; c = measure q; reset q; x q; c = measure q;": {"1": 1},
    "qubit[2] q; bit a; output bit b; h q[0]; a = measure q[0]; if (!a) x q[0]; b = measure q[0];": {"1": 1},
    COIN + "if (a) {} else x q[1]; b = measure q[1];": {"01": 0.5, "10": 0.5},
    COIN + "b = !a;": {"01": 0.5, "10": 0.5},
    COIN + "b = a; if (a) a = measure q[1];": {"00": 0.5, "01": 0.5},
    COIN + "b = a;": {"00": 0.5, "11": 0.5},
    COIN + "if (a) b = measure q[2];": {"00": 0.5, "11": 0.5},
    COIN + "b = measure q[2]; if (a) b = measure q[1];": {"01": 0.5, "10": 0.5},
    COIN + "if (a) b = measure q[1]; else b = measure q[2];": {"01": 0.5, "10": 0.5},
    COIN + "if (a) { x q[0]; a = measure q[0]; }": {"0": 1},
    COIN + "bool old = a; a = measure q[2]; if (old) x q[1]; b = measure q[1];": {"10": 0.5, "11": 0.5},
    COIN + "float t = 0; if (!a) t = pi; rx(t) q[1]; b = measure q[1];": {"01": 0.5, "10": 0.5},
    COIN + "def m(qubit r) -> bit { return measure r; } if (a) b = m(q[2]);": {"00": 0.5, "11": 0.5},
    COIN + "def f(qubit r) -> bool { x r; return true; } if (a || f(q[1])) {} b = measure q[1];": {
        "01": 0.5,
        "10": 0.5,
    },
    """def clear(qubit r) { bit m = measure r; if (m) x r; }
       qubit q; bit c; for int i in [0:2] { h q; clear(q); } c = measure q;""": {"0": 1},
}


@pytest.mark.parametrize("text", DISTRIBUTIONS)
def test_measurements_and_their_bits(text):
    assert distribution(text) == DISTRIBUTIONS[text]


CONDITIONS = {
    "c == 5": lambda c: c == 5,
    "c != 2": lambda c: c != 2,
    "c == 9": lambda c: False,
    '"011" == c': lambda c: c == 3,
    "c": lambda c: c > 0,
    "c >= 3 && !c[2] || c[0:1] == 0": lambda c: c == 3 or c % 4 == 0,
    "c[0] ^ c[1] ^ c[2]": lambda c: c.bit_count() % 2,
    "c[0] == c[2]": lambda c: c & 1 == c >> 2,
    "(c & 6) == 4": lambda c: c & 6 == 4,
    "(~c >> 1) == 1": lambda c: (7 - c) >> 1 == 1,
    "popcount(c) == 2": lambda c: c.bit_count() == 2,
    "int[3](c) < 0": lambda c: c >= 4,
    "int[3](c) == 7 || int[3](c) == -2": lambda c: c >= 6,
    "int(c) * 2 + 1 > 8": lambda c: c >= 4,
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_each_branch_runs_once_for_exactly_its_outcomes(condition):
    circuit = loads(f"qubit[4] q; bit[3] c = measure q[0:2]; if ({condition}) x q[3]; else z q[3];")
    for bits in product((0, 1), repeat=3):
        run = [
            step.name
            for step in circuit._recording.statements[3:]
            if all(bits[bit] == level for bit, level in step.condition)
        ]
        assert run == ["x" if CONDITIONS[condition](bits[0] + 2 * bits[1] + 4 * bits[2]) else "z"]


def test_a_switch_on_a_register_as_qiskit_writes_it():
    text = """qubit[3] q; bit[2] c; int dummy; bit d; h q[0:1]; c = measure q[0:1]; dummy = c;
        switch (dummy) { case 0, 1 { } case 2 { h q[2]; } default { x q[2]; } } d = measure q[2];"""
    assert distribution(text) == {"000": 0.25, "100": 0.25, "010": 0.125, "011": 0.125, "111": 0.25}


def test_a_wide_register_is_compared_bit_by_bit():
    circuit = loads("qubit[60] q; bit[60] c = measure q; if (c == 5) x q[0]; else z q[0];")
    assert len(circuit) == 60 + 1 + 60


# Files


def test_includes_are_confined_to_the_folder(tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    for path in (folder / "gates.inc", tmp_path / "outside.inc"):
        path.write_text("\ngate g(t) a { rx(1 / t) a; }")
    main = folder / "main.qasm"
    main.write_text('qubit q; include "gates.inc"; g(2) q;')
    assert_close(matrix(qx.load(main)), rx(0.5))
    for text, reason in [
        ('qubit q;\n include "../outside.inc";', r"main.qasm: line 2, column 2: .* outside the folder"),
        ('qubit q; include "main.qasm";', "cycle"),
        ('qubit q; include "gates.inc"; g(0) q;', r"gates.inc: line 2.*call of 'g' on line 1"),
    ]:
        main.write_text(text)
        with pytest.raises(ParseError, match=reason):
            qx.load(main)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "a").write_bytes(
        "// é\r\nqubit\xa0q;\r\ngate g(θ) a {\trx(θ) a; };\r\ng(π) q;".encode(encoding)
    )
    assert_close(matrix(qx.load(tmp_path / "a")), rx(math.pi))


# Errors: » marks the place


def doubling(form, count):
    return "".join(form.format(n + 1, n, n) for n in range(count))


STATEMENTS = [
    ("h q[0]»\nh q[1];", "expected ';', found 'h'"),
    ("h q»", "expected ';', found the end of the file"),
    ("rx(1 + ») q;", "syntax error at ')'"),
    ("h q; »` x q;", "syntax error at '` x q;'"),
    ("for »i in [0:1] h q;", "expected the type of the loop variable"),
    ("»/* open", "never closed"),
    ("»OPENQASM 3;", "must be the first statement"),
    ("»break;", "'break' statement outside loop"),
    ("»while (true) x q;", "this loop never ends"),
    ("c = measure q; »while (c[0]) measure q;", "needs a bit"),
    ("»extern f(int) -> int;", "'extern' is not supported"),
    ("»defcal x $0 { }", "'defcal' is not supported"),
    ("»rx(1dt / 1ns) q;", "needs a device's timing"),
    ("stretch s; »if (s > 1ns) x q;", "needs a device's timing"),
    ("»rx(1ns / 0ns) q;", "no finite value"),
    ("»rx(1im) q;", "expected a real number"),
    ("»int k = rotl(5, 1);", "a rotation needs bits"),
    ("angle a; »a[0] = 1;", "a size of at most 52"),
    ("angle[2] a; »uint[2] k = a;", "cannot hold an angle"),
    ("»#pragma qiskit noise on", "the pragma 'qiskit noise on' is not supported"),
    ("»@noisy\nh q;", "annotation '@noisy' is not supported"),
    ("»input int n;", "'input int' is not supported"),
    ("»output float f;", "'output float' is not supported"),
    ("c[0] ^= »measure q[0];", "only be assigned with '='"),
    ("if (false) { »hh q; }", "unknown gate 'hh'"),
    ("»H q;", "did you mean 'h'?"),
    ("»rx(1);", "needs its qubits"),
    ("»rx q;", "takes 1 angle, not 0"),
    ("»ctrl @ x q[0];", "with its controls takes 2 qubits, not 1"),
    ("»ctrl @ x q[0], q[0];", "same qubit twice"),
    ("qubit[3] r; »cx q, r;", "different sizes"),
    ("»h q[2];", "index 2 is outside 'q', of size 2"),
    ("»h q[0:2];", "index 2 is outside 'q'"),
    ("»h q[1:0];", "slice of 'q' is empty"),
    ("»h q[0][0];", "more indices"),
    ("»h c;", "'c' is not a qubit"),
    ("»h r;", "'r' is not declared"),
    ("»h $0;", "cannot be mixed"),
    ("»bit q;", "'q' is already declared"),
    ("»let a = q ++ q[0];", "overlap"),
    ("»c[0] = measure q;", "as many bits as qubits"),
    ("»c = 4;", "bit[2] cannot hold 4"),
    ("»delay[3] q;", "expected a duration"),
    ("»rx(1 / 2 * pi) q;", "1 / 2 divides integers"),
    ("»rx(2 ^ 3) q;", "exclusive or"),
    ("»rx(pi ^ 2) q;", "a power is written '**'"),
    ("»rx(sqrt(-1)) q;", "not a finite real number"),
    ("»rx(1e999) q;", "too large"),
    ("»int k = 1 / 0;", "division by zero"),
    ("const int n = 1; »n = 2;", "cannot assign to 'n'"),
    ("int n; gate g a { »rx(n) a; } g q;", "'n' is not a constant"),
    ("gate g a { »cx a, q[0]; } g q[1];", "must take it as an argument"),
    ("def f(qubit a) { »reset a; } gate g a { f(a); } g q;", "a gate cannot use 'reset'"),
    ("h q; »gate h a { }", "define it first"),
    ("def f() -> int { } »f();", "ends without returning"),
    ("def f(qubit a) { } »f(q);", "takes 1 qubit, not 2"),
    ("input float t; »if (t > 0) h q;", "depends on an input"),
    ("input float t; »pow(t) @ x q;", "needs a constant exponent"),
    ("input float t; »pow(0.5) @ rx(t) q;", "needs a gate with constant angles"),
    ("c = measure q; »h q[int(c)];", "depends on a measurement"),
    ('»@qcompile.parameter {"version": 2}\ninput float a;', "later qcompile"),
    ("»@qcompile.parameter [\ninput float a;", "expected an annotation such as"),
    ('@qcompile.parameter {"version": 1, "name": "a", "shape": [2]}\ninput float a;»', "lacks 1 of"),
    ('»include "other.inc";', "text has no folder"),
    ("gate g a { »g a; }", "cannot be recursive"),
    ("def f() { »f(); }", "cannot be recursive"),
]
HOSTILE = [
    ("»rx(9**9**9) q;", "limit of 4,096 bits"),
    ("»int k = 1 << 10**12;", "limit of 4,096 bits"),
    ("int k = 3; for int i in [0:99] »k *= k;", "limit of 4,096 bits"),
    (f"rx(»{'9' * 5000}) q;", "too large"),
    ("»qubit[10**12] r;", "must be 1 to 10,000"),
    ("»qubit[9999] r;", "10,001 qubits in all"),
    ("»bit[10**12] b;", "must be 1 to 1,000,000"),
    ("»input array[float, 10**6, 10**6] w;", "limited to 1,000,000 entries"),
    ("»ctrl(10**12) @ x q;", "must be 1 to 10,000"),
    ("»pow(10**12) @ h q;", "limit of 5,000,000"),
    ("»for int i in [0:10**30] { }", "limit of 5,000,000"),
    ("»for int i in [1:9999] for int j in [1:9999] x q;", "limit of 5,000,000"),
    ("qubit[5000] r;" + "h r; reset r;" * 500 + "»h r;", "limit of 5,000,000"),
    ("bit[10] a; def f() { »bit[999990] b; } { bit[10] d; f(); }", "1,000,000 entries in all arrays"),
    (f"rx(»0.{'1' * 20000}) q;", "limited to 20,000 characters"),
    ("gate g0 a { }" + doubling("gate g{} a {{ g{} a; }}", 100).replace("g0", "»g0") + "g100 q;", "of 100"),
    (f"rx{'(' * 100}»{'(' * 5000}", "deeper than the limit of 100"),
    (f"rx({'-' * 100}»{'-' * 5000}1) q;", "deeper than the limit of 100"),
    ("if (true) " * 90 + "x q;" + " else x q;" * 89 + " else x q »q;", "syntax error at 'q'"),
    (f"»rx({'1.0+' * 1000}1) q;", "too long an expression"),
    ("qubit[999] r; bit[999] b = measure r; »if (b == 7) h q;", "more than 512 measured bits"),
    ("qubit[40] r; bit[40] b = measure r; »if (b > 7) h q;", "4,096 combinations"),
    ("qubit[7] r; gate g a, b, c, d, e, f, k { cx a, b; cx c, d; ccx e, f, k; }\n"
     "»pow(0.5) @ g r[0], r[1], r[2], r[3], r[4], r[5], r[6];", "the limit is 6"),
]  # fmt: skip
FILES = [
    *((f"{HEADER}qubit[2] q; bit[2] c;\n{text}", reason) for text, reason in STATEMENTS + HOSTILE),
    ("OPENQASM 3;»", "no qubits are declared"),
    ("OPENQASM »3.7;", "expected the version 3.0 or 3.1"),
    ("»h $10000;", "limit of 10,000"),
]


@pytest.mark.parametrize(("text", "reason"), FILES, ids=[reason for _, reason in FILES])
def test_errors_give_the_cause_and_the_place_and_print_nothing(text, reason, capfd):
    before = text[: text.index("»")].split("\n")
    with pytest.raises(ParseError, match=re.escape(reason)) as caught:
        qx.loads(text.replace("»", ""))
    assert (caught.value.line, caught.value.column) == (len(before), len(before[-1]) + 1)
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.parametrize(("text", "reason"), HOSTILE, ids=[reason for _, reason in HOSTILE])
def test_oversized_requests_are_refused_in_little_memory(text, reason):
    loads("qubit q;")
    tracemalloc.start()
    try:
        with pytest.raises(ParseError, match=re.escape(reason)):
            loads("qubit[2] q;" + text.replace("»", ""))
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


ENDLESS = {
    "growing": "for int i0 in [0:30] " + doubling("for int i{} in [0:i{}] ", 12) + "rx(i12) q;",
    "shrinking": "for int i0 in [0:30] " + doubling("for int i{} in [i{}:30] ", 12) + "rx(i12) q;",
    "assigned": "int n = 1; for int i in [0:60] { n *= 2; for int j in [0:n] rx(j) q; }",
    "arguments": "def f0(int n) { }" + doubling("def f{}(int n) {{ for int i in [0:n] f{}(n + i); }}", 30)
    + "f30(2);",
    "operators": f"gate g0(t) a {{ rx({'+'.join('t' * 100)}) a; }}"
    + doubling("gate g{}(t) a {{ g{}(t) a; g{}(t) a; }}", 19) + "g19(1) q;",
    "nested": "for int i in [0:9999] for int j in [0:9999] rx(i + j) q;",
    "gates": "gate g0 a { x a; }" + doubling("gate g{} a {{ g{} a; g{} a; }}", 40) + "g40 q;",
    "subroutines": "def f0() { }" + doubling("def f{}() {{ f{}(); f{}(); }}", 40) + "f40();",
    "broadcast": "qubit[9000] r; gate g a { for int i in [0:999] rx(i) a; } g r;",
    "loop in gates": "gate g0 a { for int i in [0:999] rx(i) a; }"
    + doubling("gate g{} a {{ g{} a; g{} a; }}", 15) + "g15 q;",
    "few long iterations": "for int i in [0:2] for int j in [0:10**6] rx(i + j) q;",
    "comparisons": "qubit[300] r; bit[300] c = measure r; for int i in [0:10**6] if (c == i) x q;",
    "roots": "for int i in [0:10**6] pow(0.5) @ rx(i) q;",
    "conditions": "qubit[9] r; bit[9] c = measure r; for int i in [0:10**6] if (popcount(c) > 4) rx(i) q;",
}  # fmt: skip


@pytest.fixture
def small_limits(monkeypatch):
    """Limits of 10,000 gates and 100,000 steps, which are estimated often and from the start."""
    monkeypatch.setattr(budget, "MAX_GATES", 10_000)
    monkeypatch.setattr(budget, "MAX_STEPS", 100_000)
    monkeypatch.setattr(budget, "STEPS_BEFORE_ESTIMATE", 1000)
    monkeypatch.setattr(budget, "STEPS_BETWEEN_ESTIMATES", 20)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("name", ENDLESS)
def test_too_much_work_is_blamed_on_the_top_level_statement(name):
    with pytest.raises(ParseError, match=r"line 3, column \d+: this [a-z ]+ the limit of [^()]+$"):
        loads("qubit q;" + ENDLESS[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ENDLESS)
def test_too_much_work_is_refused_within_ten_seconds(name):
    loads("qubit q;")
    start = time.process_time()
    with pytest.raises(ParseError, match="on course to pass the limit"):
        loads("qubit q;" + ENDLESS[name])
    assert time.process_time() - start < 10


WITHIN_LIMITS = {
    "for int i in [1:4900] rx(i) q;": 4900,
    "for int i in [1:95] for int j in [1:i] rx(j) q;": 4560,
    "for int i in [1:65] for int j in [i:65] rx(j) q;": 2145,
    "for int i in [0:11] for int j in [1:2**i] rx(j) q;": 4095,
    "for int i in [0:99] { x q; if (i == 10) for int j in [1:2000] rx(j) q; }": 2100,
    "for int i in [0:9000] { if (i == 50) break; x q; y q; }": 100,
    "gate g0 a { x a; }" + doubling("gate g{} a {{ g{} a; g{} a; }}", 11) + "g11 q;": 2048,
    "def f(int n) { for int i in [1:n] rx(i) q; } def g() { f(4000); f(1); f(1); } g();": 4002,
}


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("text", WITHIN_LIMITS, ids=range(len(WITHIN_LIMITS)))
def test_work_within_the_limits_is_not_overestimated(text):
    assert len(loads(text.replace(" q;", " $0;"))) == WITHIN_LIMITS[text]


@pytest.mark.slow
def test_loops_that_write_out_many_gates_are_read():
    text = "qubit[20] q; for int k in [1:8000] for int i in [0:18] { cx q[i], q[i + 1]; rz(0.1 * k) q[i]; }"
    assert len(loads(text)) == 304_000


@pytest.mark.slow
def test_loops_whose_lengths_come_from_variables_are_read_at_a_real_size():
    text = """qubit[20] q; int first = 0;
    for int layer in [1:400] {
        for int i in [first:2:18] { cx q[i], q[i + 1]; rz(0.1) q[i + 1]; cx q[i], q[i + 1]; }
        first = 1 - first;
    }"""
    assert len(loads(text)) == 200 * 3 * (10 + 9)


LOOP_SIZES = {
    "for int i in [0:3] for int j in [i + 1:3] cp(pi / 2**(j - i)) q[i], q[j];": 6,
    "int n = 2; n += 1; for int i in [0:n] { int m = i; for int j in [1:m] x q[j]; }": 6,
    "def f(qubit[4] r, int m) { for int i in [1:m] x r[i]; } for int k in [0:3] f(q, k);": 6,
    "array[int, 3] a = {1, 3, 2}; for int n in a for int i in [1:n] x q[i];": 6,
    "def f(mutable array[int, #dim=1] a) { for int i in [1:sizeof(a)] a[0] = i; } array[int, 2] a; f(a);": 0,
    "gate g(s, t) a { for float u in {s, t} rx(u) a; } g(1, 2) q;": 8,
    "{ bit[4] c = measure q; for bit b in c if (b) x q[0]; }": 8,
    "const int n = 2; gate g a { for int i in [1:popcount(n) + 1] rx(i) a; } let r = q[0:1]; g r;": 4,
}


@pytest.mark.parametrize("text", LOOP_SIZES)
def test_lengths_from_constants_arguments_and_loop_variables(text):
    assert len(loads("qubit[4] q;" + text)) == LOOP_SIZES[text]


def test_a_very_long_loop_is_read_if_its_iterations_are_alike():
    text = "qubit[21] q; int n = 1; for int i in [0:19] { for int j in [1:n] cp(0.1) q[i], q[20]; n *= 2; }"
    assert len(loads(text)) == 2**20 - 1


def test_each_instruction_knows_its_file_and_line(tmp_path):
    (tmp_path / "parts.inc").write_text("gate g a { h a; s a; }\ndef f(qubit a) {\n y a; }")
    lines = [
        'qubit[2] q; bit c; include "parts.inc";',
        "inv @ g q[0];",
        "for int i in [1:3]",
        "    z q[0];",
        "f(q[1]); t q[1];",
        "c = measure q[0];",
        "if (c) reset q[1];",
        "measure q[1] -> c;",
    ]
    (tmp_path / "main.qasm").write_text("\n".join(lines))
    main, parts = str(tmp_path / "main.qasm"), str(tmp_path / "parts.inc")
    circuit = qx.load(main).x(0)
    assert [(each.name, each.location) for each, _ in instructions(circuit._recording.statements)] == [
        ("sdg", (main, 2)),
        ("h", (main, 2)),
        ("z", (main, 4)),
        ("y", (parts, 3)),
        ("t", (main, 5)),
        ("measure", (main, 6)),
        ("reset", (main, 7)),
        ("measure", (main, 8)),
        ("x", None),
    ]


def test_oversized_text_is_refused():
    with pytest.raises(ParseError, match="limited to 8 MiB"):
        loads(" " * limits.MAX_QASM3_CHARACTERS)


def test_nesting_up_to_each_limit_is_read():
    depth = limits.MAX_NESTING
    chain = "gate g0 a { x a; }" + doubling("gate g{} a {{ g{} a; }}", depth - 1)
    text = f"qubit q; {chain} g{depth - 1} q; p{'(' * depth}pi{')' * depth} q;"
    assert_close(amplitudes(loads(text)), [0, -1])
