"""OpenQASM 3's loops and jumps on outcomes, compiled and run, against closed forms."""

import numpy as np
import pytest

import qcompile as qx
from qcompile.formats.qasm3 import loops

pytest.importorskip("openqasm3.parser")
pytestmark = pytest.mark.slow

HEADER = "OPENQASM 3; qubit a; qubit b; bit c;"
COIN = "reset a; h a; c = measure a;"
CHANCES_OF_B = {
    f"while (!c) {{ {COIN} x b; }}": 2 / 3,
    f"while (true) {{ {COIN} if (c) break; x b; }}": 1 / 3,
    f"for int i in [1:3] {{ {COIN} if (c) break; x b; }}": 3 / 8,
    f"for int i in [1:1000] {{ {COIN} if (c) break; x b; }}": 1 / 3,
    f"for int i in [1:1] {{ {COIN} if (c) continue; x b; }}": 1 / 2,
    f"int i; while (i < 3 && !c) {{ {COIN} i += 1; }} if (i == 3) x b;": 1 / 4,
    f"let q = a ++ b; int i; {COIN} while (i < 2) {{ x q[i]; if (c) break; i += 1; }}": 1 / 2,
    f"int i; while (i < 2) {{ {COIN} if (c) i += 1; x b; }}": 4 / 9,
    f"int n; for int i in [1:14] {{ {COIN} if (c) n += 1; }} if (n == 7) x b;": 3432 / 2**14,
    f"def f(qubit a) -> bool {{ bit c; bool odd; while (true) {{ {COIN} if (c) return odd; odd = !odd; }} }}"
    "if (f(a)) x b;": 1 / 3,
    f"{COIN} if (c) end; x b;": 1 / 2,
    f"{COIN} if (c) {{ c = measure b; x b; }} else ry(pi / 2) b;": 3 / 4,
}


@pytest.mark.parametrize("text", CHANCES_OF_B, ids=range(len(CHANCES_OF_B)))
def test_exact_chances(text):
    found = qx.compile(qx.loads(HEADER + text), qx.probabilities([1]))()
    assert found[1] == pytest.approx(CHANCES_OF_B[text], abs=1e-11)


def test_only_the_files_bits_are_given_out():
    text = f"{HEADER} bit d; while (!c) {{ {COIN} }} d = !c;"
    assert qx.compile(qx.loads(text), qx.counts(20))(seed=1) == {"10": 20}


def test_gradient_through_a_loop():
    circuit = qx.loads(f"{HEADER} input float t; while (!c) {{ {COIN} ry(t) b; }}")
    _, gradient = qx.compile(circuit, qx.expval(qx.Z(1))).value_and_grad({"t": 0.4})
    rounds = np.arange(1, 80)
    assert gradient["t"] == pytest.approx(-np.sum(rounds * np.sin(0.4 * rounds) / 2.0**rounds), abs=1e-10)


@pytest.mark.parametrize(("counting", "limit"), [("", "1,?000"), ("n += 1;", "5")])
def test_a_loop_that_never_ends_is_an_error_at_the_call(monkeypatch, counting, limit):
    monkeypatch.setattr(loops, "MAX_COUNTED_ROUNDS", 5)
    program = qx.compile(
        qx.loads(f"{HEADER} int n; while (!c) {{ c = measure a; {counting} }}"), qx.counts(3)
    )
    with pytest.raises(qx.QCompileError, match=limit):
        program()


def test_a_loop_over_variables_that_never_ends_meets_its_limit(monkeypatch):
    monkeypatch.setattr(loops, "MAX_WHILE_ITERATIONS", 50)
    with pytest.raises(qx.QCompileError, match="has not ended at the limit of 50"):
        qx.loads(f"{HEADER} int n; while (n >= 0) n += 1;")


def test_export_points_to_json(tmp_path):
    looping, postselecting = qx.loads(f"{HEADER} while (!c) {{ {COIN} }}"), qx.Circuit(1)
    postselecting.h(0).measure(0, postselect=1)
    for circuit in (looping, postselecting):
        with pytest.raises(qx.QCompileError, match=r"cannot hold .* save the circuit as \.json"):
            qx.save(circuit, tmp_path / "a.qasm")


def test_a_bit_that_is_measured_again_is_exported(tmp_path):
    circuit = qx.Circuit(2)
    bit = circuit.h(0).measure(0)
    with circuit.when(bit):
        circuit.ry(1.0, 1).measure(1, into=bit)
    qx.save(circuit, tmp_path / "a.qasm")
    found = qx.compile(qx.load(tmp_path / "a.qasm"), qx.probabilities())()
    assert found[1] == pytest.approx(np.sin(0.5) ** 2 / 2, abs=1e-12)


@pytest.mark.parametrize(
    ("text", "bits"),
    [
        ("bit[2] r; r[0] = measure a; r[1] = measure b; r <<= 1;", "01"),
        ("bit[2] r; r[0] = measure a; r[1] = 1;", "11"),
        ('bit[3] r = "100"; r[1] = measure a;', "011"),
        ('bit[3] r = "000"; bit[2] secret = "11"; r[1] = measure a;', "1"),
        ("output bit[4] r; c = measure a; r = bit[4](2 * c + 1);", "1100"),
        ("c = measure a; bit[2] r = bit[2](2 * c);", "101"),
        ("output bit r; r = 1;", "1"),
        ("bit[1] r; r[0] = measure a; r = uint[1](r + 1);", "0"),
    ],
)
def test_an_assigned_bit_keeps_its_place_though_it_is_constant(text, bits):
    assert qx.compile(qx.loads(f"{HEADER} x a; {text}"), qx.counts(5))() == {bits: 5}


def test_a_sum_that_may_overflow_its_bits_is_refused():
    with pytest.raises(qx.QCompileError, match=r"may not fit, write uint\[1\]"):
        qx.loads(f"{HEADER} c = measure a; c = c + 1;")
