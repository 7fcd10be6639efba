"""The text that `print(circuit)` shows."""

import re
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from qcompile.circuit import Circuit
from qcompile.drawing import MAX_DRAWN, PAGE_WIDTH
from qcompile.gates import GATES
from qcompile.observables import X, Y


def picture(text):
    return dedent(text).strip("\n")


def test_controls_targets_and_measurements():
    circuit = Circuit(3).h(0).x(2).cx(2, 0).rzx(0.5, 2, 1, controls={0: 0}).cswap(1, 0, 2).gphase(0.25)
    circuit.measure(2)
    circuit.measure(0)
    assert str(circuit) == picture("""
        0: -h--x--@0--------swap--measure:1--
               |  |         |
        1: ----|--#2--------@----------------
               |  |         |
        2: -x--@--rzx(0.5)--swap--measure:0--

        global phase: gphase(0.25)
    """)


def test_qudits_words_and_controlled_phases():
    circuit = Circuit(dims=[2, 2, 3])
    circuit.pauli_rotation(1, Y(1) @ X(0)).unitary(np.eye(3), 2).gphase(2, controls={2: 2})
    assert str(circuit) == picture("""
              0: -X pauli_rotation(1)----------------
                  |
              1: -Y----------------------------------
        2 (d=3): -unitary--------------@2 gphase(2)--
    """)


@pytest.mark.parametrize(
    ("build", "text"),
    [
        (lambda a, b: -(a + b), "-(a+b)"),
        (lambda a, b: a - (b + 1), "a-(b+1)"),
        (lambda a, b: a - 2 * b - 1, "a-2*b-1"),
        (lambda a, b: a / (b / 3), "a/(b/3)"),
        (lambda a, b: (a**b) ** 2 + (-a) ** -2, "(a**b)**2+(-a)**(-2)"),
        (lambda a, b: np.sin(np.sin(np.sin(np.sin(np.sin(a))))), "sin(sin(sin(sin(...))))"),
    ],
)
def test_angles_keep_their_precedence(build, text):
    circuit = Circuit(1)
    circuit.rx(build(circuit.parameter("a"), circuit.parameter("b")), 0)
    assert str(circuit) == f"0: -rx({text})--"


def test_every_gate_is_drawn_in_ascii_within_the_page():
    circuit = Circuit(4)
    for name, gate in GATES.items():
        getattr(circuit, name)(*[0.5] * gate.angles, *range(gate.wires))
    text = str(circuit)
    assert text.isascii() and max(map(len, text.splitlines())) <= PAGE_WIDTH
    assert text.count("@") == sum(gate.controls for gate in GATES.values())
    assert all(re.search(rf"\b{name}\b", text) for name, gate in GATES.items() if not gate.controls)


def test_large_circuits_say_what_is_left_out():
    assert str(Circuit(2)) == "0: -\n1: -"
    assert str(Circuit(100)) == "not drawn: 100 idle wires"
    assert str(Circuit(1000).cx(5, 900)) == "  5: -@--\n      |\n900: -x--\n\nnot drawn: 998 idle wires"
    circuit = Circuit(1)
    for _ in range(MAX_DRAWN + 7):
        circuit.h(0)
    assert str(circuit).count("-h-") == MAX_DRAWN and str(circuit).endswith("the last 7 operations")


def test_manual_examples_run_and_print_what_they_show(capsys):
    page = (Path(__file__).parents[1] / "docs" / "circuits.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out == "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))
