"""The PennyLane device and importer, against default.qubit and default.mixed."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.linalg import expm

import qcompile as qx

qml = pytest.importorskip("pennylane")
from pennylane import numpy as pnp  # noqa: E402

from qcompile.pennylane import device as device_module  # noqa: E402

LABELS = ["a", 3, "b", 0, "z"]
RANDOM = np.random.default_rng(0)


def unitary(wires, seed=0):
    random = np.random.default_rng(seed)
    return np.linalg.qr(random.normal(size=(2**wires, 2**wires, 2)) @ [1, 1j])[0]


def assert_close(found, expected, tolerance=1e-10):
    if isinstance(expected, tuple):
        assert len(found) == len(expected)
        for one, other in zip(found, expected, strict=True):
            assert_close(one, other, tolerance)
    else:
        assert np.shape(found) == np.shape(expected)
        np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


def both(function, wires=LABELS, reference="default.qubit", **options):
    return (
        qml.QNode(function, qml.device("qcompile.qubit", wires=wires), **options),
        qml.QNode(function, qml.device(reference, wires=wires)),
    )


def every_gate(x):
    a, b, c, d, e = LABELS
    for wire, angle in zip(LABELS, x, strict=False):
        qml.Rot(angle, 2 * angle, 0.3, wire)
    for gate in (qml.X, qml.Y, qml.Z, qml.H, qml.S, qml.T, qml.SX, qml.I):
        qml.ctrl(gate(b), [c, e], [0, 1])
        qml.adjoint(gate(c))
    for number, gate in enumerate((qml.RX, qml.RY, qml.RZ, qml.PhaseShift, qml.U1)):
        gate(x[number], LABELS[number])
    qml.U2(x[0], x[1], a), qml.U3(x[2], x[3], x[4], b), qml.CRot(x[0], x[2], x[4], [d, a])
    for gate in (qml.CNOT, qml.CY, qml.CZ, qml.CH, qml.SWAP, qml.ISWAP, qml.SISWAP, qml.ECR):
        gate([e, b]), qml.H(e)
    for number, name in enumerate(
        [
            "CRX",
            "CRY",
            "CRZ",
            "CPhase",
            "CPhaseShift00",
            "CPhaseShift01",
            "CPhaseShift10",
            "IsingXX",
            "IsingYY",
            "IsingZZ",
            "IsingXY",
            "PSWAP",
            "SingleExcitation",
            "SingleExcitationPlus",
            "SingleExcitationMinus",
            "FermionicSWAP",
            "MultiRZ",
        ]
    ):
        getattr(qml, name)(x[number % 5], [LABELS[number % 5], LABELS[(number + 2) % 5]])
    for gate in (qml.DoubleExcitation, qml.DoubleExcitationPlus, qml.OrbitalRotation):
        gate(x[1], [d, a, e, b])
    qml.Toffoli([a, d, b]), qml.CCZ([e, a, c]), qml.CSWAP([b, e, a]), qml.Barrier(LABELS)
    qml.MultiControlledX([a, b, c, d], [1, 0, 1])
    qml.PauliRot(x[2], "XIZY", [c, a, e, d]), qml.PauliRot(x[3], "II", [a, b])
    qml.GlobalPhase(x[0]), qml.ctrl(qml.GlobalPhase(x[1]), [a, c], [1, 0])
    (
        qml.QubitUnitary(unitary(2), [d, b]),
        qml.ControlledQubitUnitary(unitary(1), [a, c, e], control_values=[0, 1]),
    )
    qml.DiagonalQubitUnitary(np.exp(1j * np.arange(4)), [e, a])
    qml.ctrl(qml.adjoint(qml.QFT([b, e, a])), d, 0)
    qml.pow(qml.RX(x[4], c), 1.5), qml.pow(qml.X(d), 0.3)


HAMILTONIAN = qml.Hamiltonian([0.5, -1.2, 0.3], [qml.X("a") @ qml.Y(3), qml.Z(0), qml.I("z")])
MATRIX = unitary(2, 1) + unitary(2, 1).conj().T
MEASUREMENTS = {
    "expval": lambda: qml.expval(HAMILTONIAN),
    "several": lambda: (
        qml.expval(qml.Hermitian(MATRIX, [0, "a"]) @ qml.H("z")),
        qml.var(qml.Y(3) + 0.4 * qml.X(3)),
        qml.probs(["z", 3]),
        qml.expval(qml.Projector([1, 0], [0, "a"])),
        qml.purity([3, 0]),
    ),
    "derived": lambda: (
        qml.probs(op=qml.X(0) @ qml.Y("a")),
        qml.vn_entropy(["z"]),
        qml.expval(qml.Z(3)),
    ),
}


def test_every_gate_gives_the_state_with_its_phase():
    ours, theirs = both(lambda x: (every_gate(x), qml.state())[1])
    x = RANDOM.normal(size=5)
    assert_close(ours(x), theirs(x))


@pytest.mark.slow
def test_every_gate_alone_on_a_random_state_with_its_wires_reversed():
    operations = qml.tape.make_qscript(every_gate)(RANDOM.normal(size=5)).operations
    wires = sorted(set().union(*(operation.wires for operation in operations)), key=str)
    start = np.exp(1j * RANDOM.normal(size=2 ** len(wires))) * RANDOM.random(2 ** len(wires))
    for operation in operations:
        turned = operation.map_wires(dict(zip(operation.wires, operation.wires[::-1], strict=True)))
        tape = qml.tape.QuantumScript([qml.StatePrep(start, wires, normalize=True), turned], [qml.state()])
        devices = (qml.device(name, wires=wires) for name in ("qcompile.qubit", "default.qubit"))
        assert_close(*(qml.execute([tape], device)[0] for device in devices))


@pytest.mark.parametrize("device_vjp", [False, True])
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_values_and_gradients(name, device_vjp):
    def function(x):
        every_gate(x)
        return MEASUREMENTS[name]()

    def flat(node):
        return lambda x: pnp.hstack(node(x)) if name != "expval" else node(x)

    ours, theirs = map(flat, both(function, diff_method="adjoint", device_vjp=device_vjp))
    x = pnp.array(RANDOM.normal(size=5))
    assert_close(ours(x), theirs(x))
    weights = RANDOM.normal(size=np.shape(theirs(x)))
    assert_close(
        *(qml.grad(lambda x, node=node: pnp.sum(weights * node(x)))(x) for node in (ours, theirs)), 1e-9
    )


@pytest.mark.parametrize("device_vjp", [False, True])
def test_gradient_through_the_state_and_coefficients(device_vjp):
    def function(x, weights):
        qml.RX(x[0], 0), qml.CRY(x[1], [0, 1]), qml.RZ(x[2], 1)
        return qml.expval(qml.dot(weights, [qml.Z(0), qml.X(1) @ qml.Y(0)]))

    x, weights = pnp.array([0.4, 0.9, -0.3]), pnp.array([0.0, 0.7])
    ours, theirs = both(function, 2, device_vjp=device_vjp)
    assert_close(qml.grad(ours)(x, weights), qml.grad(theirs)(x, weights))

    def overlap(node):
        return lambda x: pnp.real(pnp.sum(node(x) * unitary(2)[0]))

    ours, theirs = both(lambda x: (qml.RX(x[0], 0), qml.U3(*x, 1), qml.state())[2], 2, device_vjp=device_vjp)
    assert_close(qml.grad(overlap(ours))(x), qml.grad(overlap(theirs))(x))


@pytest.fixture(params=["state", "density_matrix", "vn_entropy"])
def complex_nodes(request):
    def circuit(x):
        qml.RY(x[0], 0), qml.CRX(x[1], [0, 1]), qml.RX(x[0], 1)
        return qml.state() if request.param == "state" else getattr(qml, request.param)([1])

    return both(circuit, wires=2)


def test_torch_differentiates_complex_outputs(complex_nodes):
    torch = pytest.importorskip("torch")

    def gradient(node):
        x = torch.tensor([0.4, 0.9], dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad((((1 + 2j) * node(x)).real ** 3).sum(), x)[0]

    assert_close(*map(gradient, complex_nodes))


@pytest.mark.slow
def test_jax_differentiates_complex_outputs(complex_nodes):
    jax = pytest.importorskip("jax")

    def results(node):
        x = jax.numpy.array([0.4, 0.9])
        return node(x), jax.jit(node)(x), jax.grad(lambda x: (((1 + 2j) * node(x)).real ** 3).sum())(x)

    assert_close(*map(results, complex_nodes), tolerance=1e-4)


@pytest.mark.parametrize("max_diff", [1, 2])
@pytest.mark.parametrize("diff_method", ["best", "adjoint", "parameter-shift"])
def test_every_method_gives_a_second_derivative(diff_method, max_diff):
    def circuit(x):
        qml.RY(x, 0)
        return qml.expval(qml.Z(0))

    node, _ = both(circuit, diff_method=diff_method, max_diff=max_diff)
    assert_close(qml.grad(qml.grad(node))(pnp.array(0.4)), -np.cos(0.4))


def test_evolution_without_a_decomposition_has_a_gradient():
    generator, observable = qml.X(0) @ qml.Z(1) + 0.7 * qml.Z(0) + qml.Y(1), qml.Z(0) + qml.X(1)
    node, _ = both(lambda t: (qml.H(1), qml.evolve(generator, t), qml.expval(observable))[2], 2)
    h, o = qml.matrix(generator, [0, 1]), qml.matrix(observable, [0, 1])
    state = expm(-0.8j * h) @ [1, 1, 0, 0] / np.sqrt(2)
    assert_close(node(0.8), state.conj() @ o @ state)
    assert_close(qml.grad(node)(pnp.array(0.8)), 1j * state.conj() @ (h @ o - o @ h) @ state)


def test_matrices_in_trainable_arrays_are_constants_unless_they_are_differentiated():
    def function(x):
        qml.StatePrep(pnp.array(unitary(2)[0]), [0, 1]), qml.QubitUnitary(pnp.array(unitary(3)), [2, 0, 1])
        qml.RX(x, 0)
        return qml.expval(qml.Hermitian(pnp.array(MATRIX), [0, 2]))

    assert_close(*(qml.grad(node)(pnp.array(0.4)) for node in both(function, 3)))


def test_tangents_and_tapes_run_directly():
    tape = qml.tape.QuantumScript(
        [qml.RX(0.3, 0), qml.CRY(0.8, [0, 1])], [qml.expval(qml.Z(1)), qml.expval(qml.Y(0))]
    )
    ours, theirs = qml.device("qcompile.qubit"), qml.device("default.qubit")
    assert_close(ours.execute_and_compute_derivatives(tape), theirs.execute_and_compute_derivatives(tape))
    for method in ("execute_and_compute_jvp", "execute_and_compute_vjp"):
        assert_close(*(getattr(device, method)(tape, (0.5, -2.0)) for device in (ours, theirs)))


def test_sparse_hamiltonians_and_mutual_information():
    matrix = HAMILTONIAN.sparse_matrix(LABELS[::-1])

    def function(x):
        every_gate(x)
        return qml.expval(qml.SparseHamiltonian(matrix, LABELS[::-1])), qml.density_matrix([0, "a"])

    x = RANDOM.normal(size=5)
    assert_close(*(node(x) for node in both(function)))
    nodes = both(
        lambda: (qml.RY(0.7, 2), qml.CRX(0.9, [2, 0]), qml.CNOT([0, 1]), qml.mutual_info([2], [0]))[3], 3
    )
    assert_close(*(node() for node in nodes))


def test_a_structure_is_compiled_once():
    @qml.qnode(qml.device("qcompile.qubit"))
    def function(bits, x, weight):
        qml.BasisState(bits, [0, 1]), qml.RX(x, 0), qml.CNOT([0, 1])
        return qml.expval(weight * qml.Z(1))

    device_module._compile.cache_clear()
    for bits, x, weight in [([0, 0], 0.0, 1.0), ([1, 0], 0.4, 2.0), ([1, 1], -1.0, 0.0)]:
        assert np.isclose(function(np.array(bits), x, weight), weight * np.cos(x) * (-1) ** sum(bits))
    assert device_module._compile.cache_info().misses == 1


def classifier(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return [qml.expval(qml.Z(wire)) for wire in range(2)]


@pytest.mark.parametrize("device_vjp", [False, True])
@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("rows", [1, 4])
def test_broadcasting(rows, trained, device_vjp):
    inputs = pnp.array(RANDOM.normal(size=(rows, 3)), requires_grad=trained)
    weights = pnp.array(RANDOM.normal(size=(1, 3, 3)))
    ours, theirs = both(classifier, 3, device_vjp=device_vjp)
    with qml.Tracker(ours.device) as tracker:
        assert_close(np.array(ours(inputs, weights)), np.array(theirs(inputs, weights)))
    assert tracker.totals["simulations"] == 1
    scales = RANDOM.normal(size=(2, rows))
    assert_close(
        *(
            qml.grad(lambda *x, f=f: pnp.sum(scales * pnp.stack(f(*x))))(inputs, weights)
            for f in (ours, theirs)
        )
    )


@pytest.mark.parametrize("device_vjp", [False, True])
def test_torch_trains_a_broadcast_tape(device_vjp):
    torch = pytest.importorskip("torch")
    arrays, gradients = (RANDOM.normal(size=(4, 3)), RANDOM.normal(size=(1, 3, 3))), []
    for node in both(classifier, 3, device_vjp=device_vjp):
        tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
        (torch.stack(node(*tensors)) ** 3).sum().backward()
        gradients.append(tuple(tensor.grad.numpy() for tensor in tensors))
    assert_close(*gradients)


@pytest.mark.parametrize("wires", [None, [2, 5, 0, 1]])
@pytest.mark.parametrize("rows", [(), (1,), (3,)])
def test_state_preparation_and_wire_order(wires, rows):
    def function(amplitudes):
        qml.AmplitudeEmbedding(amplitudes, [2, 0], normalize=True), qml.RX(0.3, 1), qml.CNOT([0, 1])
        return qml.state(), qml.probs()

    amplitudes = RANDOM.normal(size=(*rows, 4, 2)) @ [1, 1j]
    assert_close(*(node(amplitudes) for node in both(function, wires)))


def test_a_trained_embedding():
    def function(amplitudes):
        qml.AmplitudeEmbedding(amplitudes, [0, 1], normalize=True), qml.RX(0.3, 1)
        return qml.expval(qml.X(0) @ qml.Z(1))

    amplitudes = pnp.array([0.3, 0.5, 0.2, 0.9])
    assert_close(*(qml.grad(node)(amplitudes) for node in both(function, 2)))


def test_channels():
    def function(x):
        qml.RY(x[0], 0), qml.CNOT([0, 1]), qml.DepolarizingChannel(x[1], 0), qml.AmplitudeDamping(x[2], 1)
        qml.DepolarizingChannel(0.9, 1), qml.GeneralizedAmplitudeDamping(0.2, 0.3, 0), qml.BitFlip(x[2], 0)
        qml.PhaseFlip(0.1, 1), qml.PhaseDamping(x[1], 0)
        return qml.expval(qml.X(0) @ qml.X(1) + qml.Z(0))

    ours, theirs = both(function, 2, "default.mixed")
    x = pnp.array([0.8, 0.2, 0.3])
    assert_close(ours(x), theirs(x))
    assert_close(qml.grad(ours)(x), qml.grad(theirs)(x))


def teleport(x):
    qml.RY(x, 0), qml.H(1), qml.CNOT([1, 2]), qml.CNOT([0, 1]), qml.H(0)
    first, second = qml.measure(0, reset=True), qml.measure(1)
    qml.cond(second, qml.X)(2), qml.cond(first, qml.Z)(2)
    qml.cond(first + second == 1, qml.RX)(2 * x, 0)
    return first, second


def test_measurements_before_the_end():
    def function(x):
        first, second = teleport(x)
        return qml.expval(qml.X(2)), qml.probs([0, 2]), qml.expval(first + 2 * second), qml.probs(op=second)

    assert_close(*(node(0.7) for node in both(function, None)))


def test_shots_estimate_every_kind_of_measurement():
    def function(x):
        every_gate(x)
        return (
            *(
                qml.expval(2 * qml.X(0) @ qml.Y("a")),
                qml.expval(qml.Y(0)),
                qml.var(qml.Z(3)),
                qml.probs([0, 3]),
            ),
            *(qml.expval(HAMILTONIAN), qml.expval(qml.Hermitian(MATRIX, [0, "a"])), qml.probs(op=qml.Y("z"))),
        )

    ours, theirs = both(function)
    x = RANDOM.normal(size=5)
    ours = qml.set_shots(ours.update(device=qml.device("qcompile.qubit", seed=1)), [200_000, 300_000])
    for estimates in ours(x):
        assert_close(estimates, theirs(x), 5 * 2 / np.sqrt(200_000))


def test_compatible_measurements_share_their_shots_and_a_seed_repeats_them():
    def run():
        @qml.qnode(qml.device("qcompile.qubit", wires=2, seed=5), shots=50)
        def bell():
            qml.H(0), qml.CNOT([0, 1])
            return qml.sample(qml.Y(0)), qml.sample(qml.Y(1)), qml.counts()

        return bell()

    first, second, counts = run()
    assert set(first) == {-1, 1} and np.array_equal(first, -second)
    assert set(counts) == {"00", "11"} and np.array_equal(run()[0], first)


def test_classical_shadows():
    @qml.qnode(qml.device("qcompile.qubit", seed=2), shots=4000)
    def function():
        qml.RX(0.8, "a"), qml.RY(0.5, 1)
        return qml.shadow_expval([qml.Y("a"), qml.X(1)], seed=3), qml.classical_shadow(["a"], seed=4)

    estimates, (bits, recipes) = function()
    assert_close(estimates, [-np.sin(0.8), np.sin(0.5)], 5 * np.sqrt(3 / 4000))
    assert abs(1 - 2 * bits[recipes == 2].mean() - np.cos(0.8)) < 5 * np.sqrt(3 / 4000)


def test_what_is_unsupported_is_named():
    class Opaque(qml.operation.Operation):
        pass

    device = qml.device("qcompile.qubit", wires=2)
    with pytest.raises(qx.QCompileError, match=r"Opaque on wires \[1\]"):
        qml.QNode(lambda: (Opaque(wires=1), qml.state())[1], device)()
    with pytest.raises(qx.QCompileError, match=r"QubitUnitary on wires \[0\].*unitary"):
        qml.QNode(lambda: (qml.QubitUnitary(np.ones((2, 2)), 0), qml.state())[1], device)()
    with pytest.raises(qx.QCompileError, match="an observable's matrix"):
        device.compute_derivatives(qml.tape.QuantumScript([], [qml.expval(qml.Hermitian(np.eye(2), 0))]))
    with pytest.raises(qx.QCompileError, match="dtype"):
        qml.device("qcompile.qubit", dtype="float32")


def test_an_imported_tape_keeps_its_trained_values_symbolic():
    def function(x, weights):
        every_gate(x), qml.StronglyEntanglingLayers(weights, LABELS[:2]), qml.RX(0.2, 0)
        return qml.state()

    _, node = both(function)
    tapes = [
        qml.workflow.construct_tape(node)(
            pnp.array(RANDOM.normal(size=5)), pnp.array(RANDOM.normal(size=(2, 2, 3)))
        )
        for _ in range(2)
    ]
    program = qx.compile(qx.from_pennylane(tapes[0], wires=LABELS))
    for tape in tapes:
        theta = np.concatenate([np.ravel(value) for value in tape.get_parameters()])
        assert_close(program(theta), qml.execute([tape], node.device)[0])


def test_an_imported_tape_keeps_its_measurements():
    _, node = both(lambda: (teleport(0.7), qml.probs([2, 0]))[1], None)
    circuit = qx.from_pennylane(qml.workflow.construct_tape(node, level=0)())
    assert not circuit.parameters
    assert_close(qx.compile(circuit, qx.probabilities(bits=[2, 3]))(), node())


def test_imported_operators():
    operator = HAMILTONIAN + qml.Hermitian(MATRIX, [0, "a"]) @ qml.H(3) + 0.5j * qml.X(0) ** 3 + qml.S("z")
    assert_close(qx.from_pennylane(operator, wires=LABELS).matrix(5), qml.matrix(operator, LABELS))
    assert qx.from_pennylane(2 * qml.X(3)).terms == {((3, "X"),): 2.0}
    with pytest.raises(qx.QCompileError, match="'a' is not among"):
        qx.from_pennylane(HAMILTONIAN, wires=[0, 3, "z"])
    with pytest.raises(qx.QCompileError, match="each label must be hashable"):
        qx.from_pennylane(HAMILTONIAN, wires=[LABELS])
    with pytest.raises(qx.QCompileError, match="construct_tape"):
        qx.from_pennylane(both(qml.state)[0])


@pytest.mark.slow
@pytest.mark.parametrize("shots", ["None", "20000"])
def test_the_device_suite_of_pennylane(shots, tmp_path):
    pytest.importorskip("flaky"), pytest.importorskip("pytest_mock")
    from pennylane.devices.tests import get_device_tests

    command = [
        sys.executable,
        "-m",
        "pytest",
        get_device_tests(),
        "--device=qcompile.qubit",
        f"--shots={shots}",
    ]
    run = subprocess.run(
        [*command, "-q", "--no-flaky-report", "--disable-warnings", "-p", "no:cacheprovider"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-5000:]
