"""Drawings of circuits and programs, as text and as figures."""

import re
from textwrap import dedent

import numpy as np
import pytest

import qcompile as qx
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.drawing.sketch import MAX_DRAWN, PAGE_WIDTH
from qcompile.frontend.gates.table import GATES
from qcompile.frontend.observables.operators import X, Y
from tests.helpers.paths import ROOT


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
    page = (ROOT / "docs" / "circuits.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out == "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))


def ising(qubits):
    circuit = Circuit(qubits)
    for layer in circuit.parameter("theta", (3, qubits, 2)):
        for wire in range(qubits):
            circuit.rx(layer[wire, 0], wire)
        for wire in range(qubits - 1):
            circuit.rzz(layer[wire, 1], wire, wire + 1)
    return circuit


def test_a_programs_drawing_puts_every_gate_in_one_of_its_sweeps():
    program = qx.compile(ising(18))
    text = program.draw()
    assert (text.count("-rx-"), text.count("-rzz-")) == (3 * 18, 3 * 17)
    assert len(set(re.findall(r"sweep \d+", text))) == program.ir("scheduled").count("sweep") > 1
    assert max(map(len, text.splitlines())) <= PAGE_WIDTH


def test_without_fusion_each_gate_has_a_sweep_and_keeps_its_name():
    circuit = Circuit(2).h(0).cz(0, 1)
    with circuit.scan(circuit.parameter("theta", 40)) as angle:
        circuit.ry(angle, 1, controls={0: 0})
    assert qx.compile(circuit, fusion=False).draw().splitlines() == [
        "   : sweep 1 : sweep 2 : sweep 3 for i0<40",
        "0: :-h-------:-@-------:-@0-----------------",
        "   :         : |       : |",
        "1: :---------:-z-------:-ry-----------------",
    ]


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def test_a_figure_has_each_gate_inside_its_sweeps_band(ax):
    qx.compile(Circuit(2).h(0).cx(0, 1), fusion=False).plot(ax)
    places = {text.get_text(): text.get_position() for text in ax.texts}
    assert places["sweep 1"][0] < places["h"][0] < places["sweep 2"][0] < places["x"][0]
    assert (places["h"][1], places["x"][1]) == (places["0"][1], places["1"][1])


def test_a_users_names_stay_text(ax):
    circuit = Circuit(1)
    circuit.rx(circuit.parameter("$\\<b>$"), 0)
    circuit.plot(ax).figure.draw_without_rendering()
    assert "rx($\\<b>$)" in [text.get_text() for text in ax.texts]
    for shown in (circuit, qx.compile(circuit)):
        assert "&lt;b&gt;" in shown._repr_html_()


def test_a_histogram_gathers_the_rare_outcomes(ax):
    qx.plot_counts({"11": 50, "00": 40, "01": 7, "10": 3}, ax, most=2)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["00", "11", "2 others"]
    assert [bar.get_height() for bar in ax.patches] == [40, 50, 10]
    with pytest.raises(TypeError, match="expected a dict"):
        qx.plot_counts([1, 2], ax)
