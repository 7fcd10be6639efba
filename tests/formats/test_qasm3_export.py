"""Exports to OpenQASM 3, read back by this package and by Qiskit."""

import numpy as np
import pytest
from scipy.stats import unitary_group

import qcompile as qx
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile.formats import save
from qcompile.formats.qasm3.export.writer import write
from qcompile.frontend.gates.table import GATES
from qcompile.frontend.lowering import lower_circuit
from qcompile.ir.interpreter import interpret
from tests.formats.support import statements_of
from tests.helpers.paths import DATA

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")


def random_values(circuit):
    generator = np.random.default_rng(1)
    return {name: generator.uniform(0.1, 0.9, shape) for name, shape in circuit.parameters.items()}


def random_state(wires):
    state = np.random.default_rng(wires).normal(size=(2**wires, 2)) @ [1, 1j]
    return state / np.linalg.norm(state)


def final_state(circuit):
    return interpret(lower_circuit(circuit).module, random_values(circuit), random_state(circuit.num_wires))


def read_back(circuit):
    pytest.importorskip("openqasm3.parser")
    result = qx.loads(write(circuit))
    assert list(result.parameters.items()) == list(circuit.parameters.items())
    return result


def qiskit_loads(circuit):
    pytest.importorskip("qiskit_qasm3_import")
    return pytest.importorskip("qiskit.qasm3").loads(write(circuit))


def qiskit_state(circuit):
    """For circuits with at most one parameter, whose inputs Qiskit sorts into the order of its entries."""
    imported = qiskit_loads(circuit)
    from qiskit.quantum_info import Statevector
    from qiskit.transpiler.passes import UnrollForLoops

    numbers = [number for array in random_values(circuit).values() for number in np.ravel(array)]
    unrolled = UnrollForLoops()(imported.assign_parameters(numbers))
    return Statevector(random_state(circuit.num_wires)).evolve(unrolled.reverse_bits()).data


READERS = [
    pytest.param(lambda circuit: final_state(read_back(circuit)), id="qcompile"),
    pytest.param(qiskit_state, id="qiskit", marks=pytest.mark.slow),
]


def assert_same_state(reader, circuit):
    np.testing.assert_allclose(reader(circuit), final_state(circuit), rtol=0, atol=1e-11)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", GATES)
def test_each_gate_keeps_its_phase_alone_and_under_controls(reader, name):
    gate = GATES[name]
    circuit = qx.Circuit(gate.wires + 2)
    apply, wires = getattr(circuit, name), range(gate.wires, 0, -1)
    apply(*(circuit.parameter("theta", gate.angles) if gate.angles else ()), *wires)
    apply(*[0.37, -1.21, 2.53, 4.1][: gate.angles], *reversed(wires), controls={0: 0, gate.wires + 1: 1})
    assert_same_state(reader, circuit)


def pauli_rotations():
    circuit = qx.Circuit(4)
    t = circuit.parameter("t")
    circuit.pauli_rotation(t, 0.5 * qx.X(0) @ qx.Y(3) @ qx.Z(1)).pauli_rotation(0.3, qx.Y(2))
    circuit.pauli_rotation(0.4, qx.Y(0) @ qx.Y(1), controls=[3]).pauli_rotation(t, qx.I(0))
    return circuit.evolve(qx.Z(0) @ qx.X(1) + qx.Y(1) + 2, 0.7, steps=3, order=2, controls={3: 0})


def loops():
    circuit = qx.Circuit(2)
    with circuit.repeat(2), circuit.scan(circuit.parameter("w", (11, 2))[::-1], np.arange(11.0) ** 2) as rows:
        circuit.rx(rows[0][0] * rows[1], 0).gphase(0.1)
        with circuit.repeat(2):
            circuit.cry(rows[0][1] - 1, 0, 1)
    return circuit


def arithmetic():
    circuit = qx.Circuit(1)
    a, b, c = circuit.parameter("x", 3)
    for angle in (a - (b - c), a / (b * c), -(a + b) * c, 1e-7 * a - 3, a / (b / c), -2 / a, a * -b):
        circuit.rx(angle, 0).h(0).t(0)
    return circuit


def matrices():
    circuit = qx.Circuit(4)
    for wires in ([2], [3, 0], [1, 3, 0]):
        circuit.unitary(unitary_group.rvs(2 ** len(wires), random_state=1), *wires)
    circuit.unitary([[0, 1j], [1, 0]], 0, controls={1: 0}).unitary(np.eye(4)[[1, 2, 3, 0]], 1, 2)
    circuit.unitary(np.eye(2), 0).unitary(-np.eye(2), 1).unitary(np.diag([1, 1j, -1, 1]), 2, 0)
    return circuit.diagonal(np.exp(1j * np.arange(8) ** 2), 3, 0, 1, controls=[2])


def qudit_gates_on_qubits():
    circuit = qx.Circuit(2).shift(0).shift(1, 2).clock(1).fourier(0).csum(1, 0)
    circuit.rx(0.3, 0, levels=(1, 0)).ry(0.4, 1, levels=(1, 0)).rz(0.5, 0, levels=(1, 0))
    return circuit.ry(0.6, 0, levels=(0, 1)).inverse()


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("build", [pauli_rotations, loops, arithmetic, matrices, qudit_gates_on_qubits])
def test_constructs(reader, build):
    assert_same_state(reader, build())


@pytest.mark.slow
def test_functions_powers_and_large_expressions():
    circuit = qx.Circuit(1)
    x = circuit.parameter("x", 300)
    a, b, shared = x[0], x[1], x[2]
    for _ in range(60):
        shared = np.sin(shared) + np.cos(shared)  # 2⁶⁰ terms, if it were written out
    functions = [np.tan, np.arcsin, np.arccos, np.arctan, np.exp, np.log, np.sqrt]
    for angle in (
        shared,
        x.sum(),
        (a**b) ** 3,
        a ** (b**3),
        (-a) ** 2,
        -(a**2),
        2**-a,
        *(f(b) for f in functions),
    ):
        circuit.rx(angle, 0).h(0).t(0)
    assert len(write(circuit)) < 100_000
    assert_same_state(lambda circuit: final_state(read_back(circuit)), circuit)


@pytest.mark.parametrize("suffix", [".qasm", ".json"])
def test_tanh_keeps_its_value_and_slope_where_it_saturates(tmp_path, suffix):
    pytest.importorskip("openqasm3.parser")
    circuit = qx.Circuit(1)
    save(circuit.ry(2 * np.tanh(circuit.parameter("x") - 1), 0), path := tmp_path / f"a{suffix}")
    assert suffix == ".json" or "tanh" not in path.read_text()
    x = np.array([-1000, 0.3, 1, 1000])
    values, slopes = qx.compile(qx.load(path), qx.expval(qx.X(0))).value_and_grad(x)
    tanh = np.tanh(x - 1)
    np.testing.assert_allclose(values, np.sin(2 * tanh), rtol=0, atol=1e-12)
    np.testing.assert_allclose(slopes, 2 * np.cos(2 * tanh) * (1 - tanh**2), rtol=0, atol=1e-12)


def test_any_parameter_name_comes_back():
    circuit = qx.Circuit(1)
    for name in ["t", "t_", "q", "pi", "gate", "θ[0]", "2 a", 'x;\n"y', "w_0", "rxy", "part0", "é", "i0"]:
        circuit.rx(circuit.parameter(name), 0).h(0).t(0)
    circuit.ry(circuit.parameter("w", 1)[0], 0)
    assert_same_state(lambda circuit: final_state(read_back(circuit)), circuit)
    assert qiskit_loads(circuit).num_parameters == 14


def test_a_plain_loop_is_written_once():
    circuit = qx.Circuit(1)
    with circuit.repeat(10**9):
        circuit.h(0)
    assert write(circuit).endswith("for int i0 in [0:999999999] {\n  h q[0];\n}\n")


def dynamic():
    circuit = qx.Circuit(3).ry(1.0, 0).ry(2.0, 1)
    a, b = circuit.measure(0), circuit.measure(1)
    with circuit.when([a, b], [0, 1]):
        circuit.ry(0.7, 2).reset(1).measure(2)
    with circuit.repeat(2):
        circuit.ry(0.9, 1)
        with circuit.when(circuit.measure(1), 0):
            circuit.cx(2, 0).ry(0.4, 0)
    circuit.reset(2).measure(0)
    return circuit


def rewriting_its_own_condition():
    return qx.loads("qreg q[2]; creg c[1]; x q[0]; measure q[0] -> c; if (c == 1) measure q[1] -> c;"
                    "if (c == 1) x q[1]; creg d[1]; measure q[1] -> d;")  # fmt: skip


@pytest.mark.parametrize("build", [dynamic, rewriting_its_own_condition])
def test_dynamic_circuits_keep_their_distribution(build):
    actual, expected = (qx.compile(each, qx.probabilities())() for each in (read_back(build()), build()))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


@pytest.mark.slow
def test_aer_runs_a_dynamic_export():
    from tests.helpers.mixed_oracle import assert_drawn_from

    simulator = pytest.importorskip("qiskit_aer").AerSimulator(seed_simulator=1)
    counts = simulator.run(qiskit_loads(dynamic()), shots=4000).result().get_counts()
    digits = np.repeat([list(map(int, key[::-1])) for key in counts], list(counts.values()), axis=0)
    assert_drawn_from(digits, (2,) * 5, qx.compile(dynamic(), qx.probabilities())())


def test_a_condition_on_many_bits():
    circuit = qx.Circuit(21)
    with circuit.when([circuit.measure(wire) for wire in range(20)], [0, 1] * 10):
        circuit.x(20)
    assert statements_of(read_back(circuit)) == statements_of(circuit)


def test_the_stored_sample_is_still_read():
    pytest.importorskip("openqasm3.parser")
    expected = qx.Circuit(2)
    theta, t = expected.parameter("theta", (2, 1)), expected.parameter("t")
    expected.ry(theta[0, 0], 0).crx(theta[1, 0] * t, 0, 1)
    circuit = qx.load(DATA / "parameters_version_1.qasm")
    assert circuit.parameters == expected.parameters
    np.testing.assert_allclose(final_state(circuit), final_state(expected), rtol=0, atol=1e-12)


def long_scan():
    circuit = qx.Circuit(1)
    with circuit.scan(np.arange(3000.0)) as a, circuit.scan(np.arange(3000.0)) as b:
        circuit.rx(a * b, 0)
    return circuit


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: qx.Circuit(dims=[2, 3]), "wire 1 has dimension 3"),
        (lambda: qx.Circuit(1).bit_flip(0.1, 0), "noise, such as bit_flip on wire 0"),
        (lambda: qx.Circuit(1).with_noise(qx.NoiseModel(readout=[[0.9, 0.1], [0, 1]])), "a readout error"),
        (lambda: qx.Circuit(7).unitary(np.eye(128), *range(7)), "a unitary on 7 wires"),
        (
            lambda: qx.loads("qreg q[1]; creg c[1]; if (c == 1) measure q -> c;"),
            "bit 0, which is never measured",
        ),
        (long_scan, "more than 5,000,000 gates"),
        (lambda: qx.Z(0), "an observable"),
    ],
)
def test_what_it_cannot_hold_points_to_json_and_leaves_the_file(tmp_path, build, reason):
    path = tmp_path / "old.qasm"
    path.write_text("old")
    with pytest.raises(InvalidValueError, match=rf"cannot hold .*{reason}.*\.json"):
        save(build(), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "start"), [("a.qasm", "OPENQASM 3"), ("a.QASM3", "OPENQASM 3"), ("a.json", "{")]
)
def test_save_goes_by_suffix_and_load_by_content(tmp_path, name, start):
    pytest.importorskip("openqasm3.parser")
    save(arithmetic(), tmp_path / name)
    assert (tmp_path / name).read_text().startswith(start)
    assert_same_state(
        lambda _: final_state(qx.load((tmp_path / name).rename(tmp_path / "b.txt"))), arithmetic()
    )


def test_save_checks_its_arguments(tmp_path):
    with pytest.raises(InvalidValueError, match=r"must end in \.qasm, \.qasm3 or \.json"):
        save(qx.Circuit(1), tmp_path / "a.txt")
    with pytest.raises(InvalidTypeError, match="then a path"):
        save(tmp_path / "a.qasm", qx.Circuit(1))
