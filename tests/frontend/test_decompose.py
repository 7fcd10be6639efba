"""`Circuit.decompose`, against the circuit that it came from and Qiskit's matrices."""

import numpy as np
import pytest
from scipy.stats import unitary_group

import qcompile as qx
from qcompile.frontend.gates.table import GATES

IBM = ["cx", "rz", "sx"]
ONE_QUBIT = ["rz sx", "rz sx x", "rz ry", "rx rz", "u", "rx ry", "p h", "r", "ry sx", "rx s", "p sxdg t"]
ENTANGLERS = ["cx", "cz", "ecr", "rzz", "rxx", "ryy", "rzx", "cp", "cy", "cx ccx crz cu swap"]
SPECIAL_ANGLES = [0.0, np.pi, -np.pi, np.pi / 2, -np.pi / 2, 2 * np.pi, np.pi / 4, 1e-9]


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--campaign")
        slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 70)]
        metafunc.parametrize("seed", range(*map(int, chosen.split(":"))) if chosen else [*range(4), *slow])


def run(circuit, output, **arguments):
    values = {name: np.linspace(0.3, 2.9, shape[0]) for name, shape in circuit.parameters.items()}
    return qx.compile(circuit, output, tier="general")(values, **arguments)


def assert_decomposes(circuit, basis):
    result = circuit.decompose(basis)
    assert set(result.count_ops()) <= {*basis, "gphase"} and result.parameters == circuit.parameters
    start = unitary_group.rvs(2**circuit.num_wires, random_state=0)[0]
    found, expected = (run(each, qx.state(), initial_state=start) for each in (result, circuit))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-11)


def test_a_random_circuit(seed):
    random = np.random.default_rng(seed)
    circuit = qx.Circuit(6)
    theta = circuit.parameter("theta", 4)

    def angle():
        return [theta[random.integers(4)], random.normal(), random.choice(SPECIAL_ANGLES)][random.integers(3)]

    for _ in range(6):
        name = random.choice([*GATES, *["pauli_rotation", "unitary", "diagonal"] * 3])
        order = random.permutation(6).tolist()
        count = GATES[name].wires if name in GATES else random.integers(1, 4)
        wires, others = order[:count], order[count:][: random.choice([0, 0, 0, 1, 1, 2, 5])]
        if name in GATES:
            arguments = [*(angle() for _ in range(GATES[name].angles)), *wires]
        elif name == "pauli_rotation":
            arguments = [
                angle(),
                qx.PauliSum({tuple((wire, random.choice([*"XYZ"])) for wire in wires): 1.0}),
            ]
        elif name == "diagonal":
            arguments = [np.exp(1j * random.choice([0, np.pi, 0.3, -1.2], 2**count)), *wires]
        else:
            matrices = [
                unitary_group.rvs(2**count, random_state=random),
                random.permutation(np.eye(2**count)),
            ]
            arguments = [matrices[random.integers(2)], *wires]
        getattr(circuit, name)(*arguments, controls={wire: int(random.random() < 0.8) for wire in others})
    assert_decomposes(circuit, f"{ONE_QUBIT[seed % 11]} {ENTANGLERS[seed % 10]}".split())


@pytest.mark.parametrize("entangler", ["cx", "cz", "ecr"])
def test_each_named_gate_takes_few_entangling_gates(entangler):
    most = dict.fromkeys(["cx", "cy", "cz", "ch", "ecr"], 1) | {"swap": 3, "fsim": 4, "ccx": 6, "cswap": 8}
    for name, row in GATES.items():
        circuit = getattr(qx.Circuit(4), name)(*[0.3, 0.5, 0.7, 0.9][: row.angles], *range(row.wires))
        count = circuit.decompose([entangler, "rz", "sx"]).count_ops().get(entangler, 0)
        assert count == most.get(name, [0, 0, 2, None, 16][row.wires]), name


def test_gates_of_the_basis_stay_and_others_take_their_usual_form():
    circuit = qx.Circuit(2).rz(0.0, 0).x(1, controls=[0]).h(0)
    assert [each.name for each in circuit.decompose(IBM).instructions] == [
        "rz",
        "cx",
        "rz",
        "sx",
        "rz",
        "gphase",
    ]
    assert qx.Circuit(2).swap(0, 1).decompose({"cx"}).count_ops() == {"cx": 3}


@pytest.mark.parametrize("state", [[0.5, -0.5, 0, -(0.5**0.5)], unitary_group.rvs(8, random_state=1)[0]])
def test_a_prepared_state(state):
    wires = range(len(state).bit_length() - 1)
    assert np.allclose(run(qx.Circuit(len(wires)).prepare(state, *wires).decompose(IBM), qx.state()), state)


@pytest.mark.slow
def test_loops_conditions_channels_and_snapshots_stay():
    circuit = qx.Circuit(3).h(0).snapshot("start", qx.probabilities([0]))
    with circuit.scan(circuit.parameter("theta", 3)) as angle:
        circuit.cry(angle, 0, 1).amplitude_damp(0.1, 1).h(1)
    bit = circuit.measure(1)
    with circuit.repeat_until(bit, most=200):
        circuit.ry(1.5, 1).cp(0.3, 0, 1).measure(1, into=bit)
    with circuit.when(bit):
        circuit.ch(0, 2).measure(2, into=bit)
    circuit.measure(0)
    circuit.id(0)  # it comes to nothing, and still makes the measurement collapse the state
    outputs = qx.density_matrix(), qx.snapshot("start")
    for found, expected in zip(run(circuit.decompose(IBM), outputs), run(circuit, outputs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_noise_on_cx_reaches_a_pauli_rotation():
    circuit = qx.Circuit(2)
    circuit.pauli_rotation(circuit.parameter("t"), qx.X(0) @ qx.Y(1))
    noisy = circuit.decompose(IBM).with_noise(qx.NoiseModel(after={"cx": ("depolarize", 0.1)}))
    assert np.allclose(
        qx.compile(noisy, qx.expval(qx.Z(0))).value_and_grad(0.4), 0.81 * np.cos([0.4, 0.4 + np.pi / 2])
    )


def test_what_cannot_be_decomposed_is_refused():
    symbolic = qx.Circuit(1)
    symbolic.unitary(symbolic.parameter("m", (2, 2), complex), 0)
    for circuit, basis, cause in [
        (symbolic, IBM, r"unitary on wires \[0\]: a symbolic array"),
        (qx.Circuit(dims=[3]).shift(0), IBM, "only gates on qubits"),
        (qx.Circuit(2).cz(0, 1), ["u"], "entangles"),
        (qx.Circuit(1).h(0), ["cx", "rz"], "every gate of one qubit"),
        (qx.Circuit(1), ["cnot"], "'cnot' is not the name"),
        (qx.Circuit(1), "u", "must be a list"),
    ]:
        with pytest.raises(qx.QCompileError, match=cause):
            circuit.decompose(basis)


@pytest.mark.parametrize("basis", [["cx", "h", "t", "tdg"], ["cz", "h", "s", "t"]], ids=" ".join)
def test_clifford_and_t(basis):
    assert_decomposes(qx.Circuit(3).y(0).sx(1).ccx(0, 1, 2).cswap(2, 0, 1).ch(0, 1).iswap(1, 2), basis)
    with pytest.raises(qx.QCompileError, match="every gate of one qubit"):
        qx.Circuit(1).rz(0.3, 0).decompose(basis)


@pytest.mark.slow
def test_the_operations_of_a_device_are_a_basis():
    backend = pytest.importorskip("qiskit.providers.fake_provider").GenericBackendV2(2, control_flow=True)
    assert_decomposes(qx.Circuit(2).h(0).cz(0, 1), backend.target.operation_names)
