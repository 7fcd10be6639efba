"""A gate that a file holds as a definition comes back as that one gate, and so takes the same noise."""

import json

import numpy as np
import pytest

import qcompile as qx
from qcompile._support.errors import ParseError
from qcompile.formats.qasm3.export.writer import write
from qcompile.frontend.gates.statements import instructions
from qcompile.frontend.gates.table import GATES
from tests.formats.support import statements_of
from tests.formats.test_qasm3_export import final_state, matrices, pauli_rotations, qudit_gates_on_qubits
from tests.helpers.paths import DATA

pytest.importorskip("openqasm3.parser")


def outline(circuit):
    """All that a noise model looks at."""
    return [
        (each.name, {*each.wires, *dict(each.controls)}, each.condition, counts)
        for each, counts in instructions(circuit._recording.statements)
        if each.wires or each.controls
    ]


def names(circuit):
    return [name for name, *_ in outline(circuit)]


@pytest.fixture(params=[".qasm", ".json"])
def saved_and_loaded(request, tmp_path):
    def round_trip(circuit):
        qx.save(circuit, tmp_path / f"circuit{request.param}")
        return qx.load(tmp_path / f"circuit{request.param}")

    return round_trip


def table_gates():
    circuit = qx.Circuit(5)
    for name, gate in GATES.items():
        for controls in (None, {4: 0}):
            getattr(circuit, name)(
                *[0.3, -1.2, 2.5, 4.1][: gate.angles], *range(gate.wires), controls=controls
            )
    return circuit


def rotations_with_the_matrix_of_a_named_gate():
    circuit = qx.Circuit(3).pauli_rotation(0.3, qx.Z(0) @ qx.Z(1)).pauli_rotation(0.4, qx.X(2))
    circuit.pauli_rotation(0.5, qx.I(0), controls={1: 1, 2: 0})
    return circuit.pauli_rotation(0.6, qx.I(0), controls=[1])


@pytest.mark.parametrize(
    "build",
    [
        table_gates,
        pauli_rotations,
        rotations_with_the_matrix_of_a_named_gate,
        matrices,
        qudit_gates_on_qubits,
    ],
)
def test_each_gate_comes_back_as_itself(saved_and_loaded, build):
    circuit = build()
    loaded = saved_and_loaded(circuit)
    assert outline(loaded) == outline(circuit)
    np.testing.assert_allclose(final_state(loaded), final_state(circuit), rtol=0, atol=1e-12)


@pytest.mark.parametrize("key", ["fsim", 2])
def test_noise_after_loading_has_its_strength(saved_and_loaded, key):
    loaded = saved_and_loaded(qx.Circuit(2).fsim(0.3, 0.4, 0, 1))
    noisy = loaded.with_noise(qx.NoiseModel(after={key: ("depolarize", 0.25)}))
    assert qx.compile(noisy, qx.expval(qx.Z(1)))() == pytest.approx(0.75, abs=1e-12)


def test_a_long_word_comes_back():
    word = qx.PauliSum.from_labels([("XYZ" * 14, 1)], label_order="wire0_first")
    circuit = qx.Circuit(42).pauli_rotation(0.3, word)
    assert statements_of(qx.loads(write(circuit))) == statements_of(circuit)


@pytest.mark.slow
def test_large_matrices_come_back():
    unitary = pytest.importorskip("scipy.stats").unitary_group.rvs(16, random_state=0)
    entries = np.exp(1j * np.arange(256) ** 2)
    circuit = qx.Circuit(8).unitary(unitary, *range(4)).diagonal(entries, *range(8))
    first, second = qx.loads(write(circuit))._recording.statements
    np.testing.assert_allclose(first.data.array, unitary, rtol=0, atol=1e-12)
    np.testing.assert_allclose(second.data.array, entries, rtol=0, atol=1e-12)


@pytest.mark.parametrize("version", [2, 3])
def test_qiskits_definitions_are_its_gates_with_the_phase_of_their_bodies(version):
    qiskit = pytest.importorskip("qiskit")
    qasm = pytest.importorskip(f"qiskit.qasm{version}")
    source = qiskit.QuantumCircuit(2)
    source.r(0.3, 0.4, 0)
    source.ecr(0, 1)
    source.ryy(0.5, 1, 0)
    source.rzx(0.6, 0, 1)
    source.iswap(0, 1)
    text = qasm.dumps(source)
    circuit = qx.loads(text)
    assert names(circuit) == ["r", "ecr", "ryy", "rzx", "iswap"]
    expanded = qx.loads(text.replace("ecr", "mine"))
    np.testing.assert_allclose(final_state(circuit), final_state(expanded), rtol=0, atol=1e-12)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("rzz", "cx a, b; rz(2 * t) b; cx a, b;"),
        ("rzz", "cx a, b; rz(t + 1e-9) b; cx a, b;"),
        ("rzz", "cx a, b; rz(sqrt((t + 20) * (t + 20)) - 20) b; cx a, b;"),
        ("rzz", "cx a, b; p(t) b; cx a, b;"),
        ("rzx", "cx a, b; rz(t) b; cx a, b;"),
        ("rzy", "cx a, b; rz(t) b; cx a, b;"),
        ("ecr", "cx a, b; rz(t) b; cx a, b;"),
        ("unitary", "cx a, b; rz(t) b; cx a, b;"),
    ],
)
def test_a_name_alone_is_not_trusted(version, name, body):
    text = f"OPENQASM {version}.0; gate NAME(t) a, b {{ {body} }} qreg q[2]; NAME(-25.0) q[0], q[1];"
    named, unnamed = (qx.loads(text.replace("NAME", each)) for each in (name, "mine"))
    assert statements_of(named) == statements_of(unnamed)


def test_a_body_that_branches_or_uses_an_input_is_expanded():
    text = """input float w; qubit q;
        gate rx(t) a { h a; rz(t + floor(t / 100)) a; h a; }
        gate unitary a { ry(w) a; }
        rx(250) q; unitary q;"""
    assert names(qx.loads(text)) == ["h", "rz", "h", "ry"]


def test_a_controlled_u_takes_noise_once():
    assert outline(qx.loads("negctrl @ ctrl @ U(1, 2, 3) $0, $1, $2;")) == [("cu", {0, 1, 2}, (), ())]


def with_special_measurements():
    circuit = qx.Circuit(2).ry(0.8, 0).ry(0.6, 1)
    first = circuit.measure(0)
    circuit._make_nonterminal(first)
    with circuit.when(first, 0):
        circuit._measure(1, invert=True)
    circuit._measure(0, invert=True)
    return circuit


def test_inverted_and_nonterminal_measurements_come_back(saved_and_loaded):
    circuit = with_special_measurements()
    assert statements_of(saved_and_loaded(circuit)) == statements_of(circuit)


@pytest.mark.parametrize("name", ["inverted_version_1.qasm", "circuit_version_2_inverted.json"])
def test_the_stored_inverted_measurements_are_still_read(name):
    assert statements_of(qx.load(DATA / name)) == statements_of(with_special_measurements())


def test_other_readers_get_an_inverted_outcome_from_two_flips():
    circuit = qx.loads(write(with_special_measurements()).replace("invert_outcome", "flip"))
    a, b = np.sin([0.4, 0.3]) ** 2
    expected = np.zeros(8)
    expected[[0b001, 0b011, 0b100]] = (1 - a) * b, (1 - a) * (1 - b), a
    np.testing.assert_allclose(qx.compile(circuit, qx.probabilities())(), expected, rtol=0, atol=1e-12)


def test_flips_that_enclose_no_measurement_stay_gates():
    text = "gate invert_outcome a { x a; } invert_outcome $0; measure $1; invert_outcome $0;"
    expected = qx.loads(text.replace("invert_outcome", "flip"))
    assert statements_of(qx.loads(text)) == statements_of(expected)


@pytest.mark.parametrize(("dims", "invert", "reason"), [(2, 1, "true or false"), (3, True, "needs qubits")])
def test_a_bad_inversion_in_json_is_refused(dims, invert, reason):
    step = {"name": "measure", "wires": [0], "bit": 0, "invert": invert}
    text = json.dumps(
        {"format": "qcompile.circuit", "version": 1, "dims": [dims], "bits": [0], "steps": [step]}
    )
    with pytest.raises(ParseError, match=reason):
        qx.loads(text)


def first_release_circuit():
    circuit = qx.Circuit(3).u(0.1, 0.2, 0.3, 0, controls=[2]).rzz(0.4, 0, 1).ecr(1, 2).fsim(0.5, 0.6, 2, 0)
    return circuit.pauli_rotation(0.7, qx.X(0) @ qx.Y(1) @ qx.Z(2)).unitary([[0, 1j], [1, 0]], 1)


def test_the_first_releases_definitions_are_still_read():
    loaded, expected = qx.load(DATA / "definitions_version_1.qasm"), first_release_circuit()
    assert outline(loaded) == outline(expected)
    np.testing.assert_allclose(final_state(loaded), final_state(expected), rtol=0, atol=1e-12)
