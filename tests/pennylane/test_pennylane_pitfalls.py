"""Tapes on which PennyLane's own decompositions and defaults would give the device a wrong result."""

import numpy as np
import pytest
from scipy.linalg import expm

import qcompile as qx

qml = pytest.importorskip("pennylane")
from pennylane import numpy as pnp  # noqa: E402
from pennylane.tape import QuantumScript, make_qscript  # noqa: E402

X, Y, Z = (qml.matrix(gate(0)) for gate in (qml.X, qml.Y, qml.Z))
SHIFT = {"diff_method": "parameter-shift"}
INTERFACES = ["autograd", *(pytest.param(name, marks=pytest.mark.slow) for name in ("torch", "jax", "jit"))]


def node(function, **options):
    return qml.QNode(function, qml.device("qcompile.qubit", seed=3), **options)


def slope(function, x, interface="autograd"):
    if interface == "autograd":
        return qml.grad(function)(pnp.array(x))
    if interface == "torch":
        torch = pytest.importorskip("torch")
        x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad(function(x), x)[0].numpy()
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        gradient = jax.grad(function)
        return np.array((jax.jit(gradient) if interface == "jit" else gradient)(jax.numpy.array(x)))


def turn(x):
    """The matrix of RY(2x), which is the identity at 0."""
    cos, sin = qml.math.cos(x), qml.math.sin(x)
    return qml.math.stack([qml.math.stack([cos, -sin]), qml.math.stack([sin, cos])])


def bell():
    qml.H(0), qml.CNOT([0, 1])


def test_the_terms_of_a_sum_share_their_shots():
    circuit = node(lambda: (bell(), qml.expval(qml.X(0) + qml.X(1) + 0.5 * qml.Z(0) @ qml.Z(1)))[1])
    assert set(qml.set_shots(circuit, [(1, 40)])()) == {-1.5, 2.5}


@pytest.mark.parametrize("strength", [None, 1.0], ids=["pure", "mixed"])
def test_groups_measure_the_same_state_in_each_row(strength):
    def function():
        qml.RY(np.array([0, np.pi]), "b"), qml.H("b"), qml.CNOT(["b", 0])
        if strength:
            qml.BitFlip(strength, 0)
        return qml.expval(qml.X("b") @ qml.X(0) + 0.5 * qml.Z("b") @ qml.Z(0) + 4 * qml.Z("idle"))

    assert node(function, shots=5)() == pytest.approx([4.5, 2.5] if strength else [5.5, 3.5])


def test_a_sum_that_is_one_word_shares_its_shots_with_other_words():
    circuit = node(lambda: (bell(), qml.sample(qml.Z(0) + qml.Z(0)), qml.sample(qml.Z(1)))[1:], shots=40)
    doubled, plain = circuit()
    assert set(plain) == {-1, 1} and np.array_equal(doubled, 2 * plain)


def test_groups_in_different_bases_share_their_mid_circuit_outcomes():
    def function():
        bell()
        outcome = qml.measure(0)
        return (
            qml.sample(outcome),
            qml.sample(qml.X(1)),
            qml.sample(qml.Z(1)),
            qml.sample(qml.Hermitian(Z, 1)),
        )

    bits, _, signs, levels = node(function, shots=40)()
    assert set(bits) == {0, 1} and np.array_equal(signs, 1 - 2 * bits) and np.array_equal(levels, signs)


def test_equal_sums_with_their_wires_in_other_orders_have_their_own_eigenbases():
    terms = [qml.Z(0) @ qml.Z(1), 0.5 * qml.Z(1) @ qml.I(0), 0.25 * qml.Z(0)]
    for order in (terms, [terms[1], terms[0], terms[2]]):
        circuit = node(lambda order=order: (qml.X(0), qml.sample(qml.sum(*order)))[1], shots=2)
        assert np.allclose(circuit(), -0.75)


def test_a_reset_of_a_wire_whose_label_is_a_numpy_integer():
    def function(first, second):
        qml.X(first), qml.I(second), qml.measure(second, reset=True)
        return qml.probs([first, second])

    assert np.allclose(node(function)(*np.arange(2)), [0, 0, 1, 0])


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("generator", [0.5 * qml.X(0), qml.X(0) + 0.5 * qml.Z(0)], ids=["scaled", "sum"])
def test_exponentials(generator, interface):
    circuit = node(lambda x: (qml.adjoint(qml.exp(generator, -1j * x)), qml.expval(qml.Y(0)))[1])
    h = qml.matrix(generator)
    state = expm(0.7j * h)[:, 0]
    assert np.isclose(circuit(pnp.array(0.7)), state.conj() @ Y @ state)
    assert np.allclose(circuit(np.array([0.7, 0.0])), [state.conj() @ Y @ state, 0])
    assert np.isclose(slope(circuit, 0.7, interface), 1j * state.conj() @ (Y @ h - h @ Y) @ state)


def test_the_parameter_shift_leaves_the_coefficient_of_an_exponential_alone():
    circuit = node(lambda x: (qml.exp(0.5 * qml.X(0), 1j * x), qml.expval(qml.Z(0)))[1], **SHIFT)
    assert np.allclose([circuit(pnp.array(0.7)), slope(circuit, 0.7)], [np.cos(0.7), -np.sin(0.7)])


@pytest.mark.slow
@pytest.mark.parametrize("interface", ["torch", "jax", "jit"])
def test_an_evolution_for_a_fixed_time_is_trained_by_its_coefficients(interface):
    def value(w):
        state = expm(-0.5j * (w * X + Z))[:, 0]
        return (state.conj() @ Z @ state).real

    circuit = node(lambda w: (qml.evolve(w * qml.X(0) + qml.Z(0), 0.5), qml.expval(qml.Z(0)))[1])
    assert np.isclose(slope(circuit, 0.3, interface), (value(0.3 + 1e-6) - value(0.3 - 1e-6)) / 2e-6)


def test_powers():
    circuit = node(lambda z: (qml.pow(qml.Y(0), z), qml.expval(qml.Z(0)))[1])
    assert np.allclose(circuit(np.array([0.25, 1.0])), np.cos([np.pi / 4, np.pi]))
    assert np.isclose(slope(circuit, 0.5), -np.pi)
    root = node(lambda: (qml.X(0), qml.pow(qml.PhaseShift(4.0, 0), 0.5), qml.state())[2])
    assert np.allclose(root(), [0, np.exp(0.5j * (4 - 2 * np.pi))])


def test_a_controlled_unitary_keeps_its_control_values():
    def function():
        qml.ControlledQubitUnitary(pnp.array(X, requires_grad=False), [0, 1], control_values=[0])
        return qml.expval(qml.Z(1))

    assert np.isclose(node(function)(), -1)
    assert np.isclose(qx.compile(qx.from_pennylane(make_qscript(function)()), qx.expval(qx.Z(1)))(), -1)


@pytest.mark.parametrize(
    "operations",
    [
        [qml.OrbitalRotation(0.3, [4, 2, 3, 1]), qml.X(2)],
        [qml.prod(qml.RY(0.4, "p"), qml.X("q"))],
        [qml.X("p"), qml.pow(qml.H("q"), 2)],
        [qml.Barrier([7, 3]), qml.X(3), qml.H(5)],
    ],
)
def test_the_wire_order_of_a_device_without_wires(operations):
    tape = QuantumScript(operations, [qml.state()])
    ours, theirs = (qml.execute([tape], qml.device(name))[0] for name in ("qcompile.qubit", "default.qubit"))
    assert ours.shape == theirs.shape and np.allclose(ours, theirs)


@pytest.mark.parametrize("interface", INTERFACES)
def test_gradients_by_states_and_matrices_that_have_zeros(interface):
    prepared = node(lambda x: (qml.StatePrep(turn(x)[:, 0], "b"), qml.H("a"), qml.expval(qml.X("b")))[2])
    turned = node(lambda x: (qml.QubitUnitary(turn(x), 0), qml.expval(qml.X(0)))[1])
    assert np.allclose([slope(prepared, 0.0, interface), slope(turned, 0.0, interface)], 2)


@pytest.mark.parametrize("interface", INTERFACES[:2])
def test_the_gradient_by_a_factor_of_a_measured_outcome(interface):
    circuit = node(lambda x: (qml.RY(x, 0), qml.expval(qml.measure(0) * x))[1])
    assert np.isclose(slope(circuit, 0.6, interface), np.sin(0.3) ** 2 + 0.3 * np.sin(0.6))


def test_a_conditional_gate_has_a_gradient_with_shots():
    def function(x):
        qml.H(1), qml.cond(qml.measure(1), qml.RY)(x, 0)
        return qml.expval(qml.X(0))

    circuit = node(function, shots=10_000)
    assert abs(slope(circuit, 0.6) - np.cos(0.6) / 2) < 5 / np.sqrt(10_000)
    assert qml.workflow.get_best_diff_method(circuit)(0.6) == "parameter-shift"


@pytest.mark.slow
def test_a_torch_state_with_a_zero_entry_is_refused_only_when_differentiated():
    torch = pytest.importorskip("torch")
    circuit = node(lambda x: (qml.StatePrep(x, [0, 1]), qml.expval(qml.Z(0) @ qml.Z(1)))[1], shots=10)
    state = torch.tensor([0, 0.6, 0.8, 0], dtype=torch.float64, requires_grad=True)
    with torch.no_grad():
        assert circuit(state) == -1
    value = circuit(state)
    assert value == -1
    with pytest.raises(qx.QCompileError, match="where an entry is zero"):
        value.backward()


def test_the_parameter_shift_refuses_a_purity():
    with pytest.raises(qx.QCompileError, match="purity"):
        slope(node(lambda x: (qml.IsingXX(x, [0, 1]), qml.purity(0))[1], **SHIFT), 0.6)


@pytest.mark.parametrize(
    ("operations", "options", "cause"),
    [
        (lambda x: (qml.H(1), qml.StatePrep(turn(x)[0], 0)), {}, "where an entry is zero"),
        (lambda x: qml.StatePrep(turn(x)[0], 0), {"shots": 10}, "where an entry is zero"),
        (lambda x: qml.QubitUnitary(turn(x), 0), {**SHIFT, "max_diff": 2}, "where an entry is zero"),
        (lambda x: qml.BasisRotation([0, 1], turn(x + 1)), {}, "except under JAX"),
        (lambda x: qml.AmplitudeDamping(x + 0.5, 0), {"shots": 10}, "no shift rule for AmplitudeDamping"),
        (lambda x: qml.exp(qml.X(0), x + 1), {}, "not unitary"),
        (lambda x: (qml.RX(x, 0), qml.measure(0, postselect=0)), SHIFT, "before a postselection"),
    ],
)
def test_what_has_no_right_result_is_refused(operations, options, cause):
    with pytest.raises(qx.QCompileError, match=cause):
        slope(node(lambda x: (operations(x), qml.expval(qml.Z(0)))[1], **options), 0.0)


def squared_rotation(x):
    qml.RY(x**2, 0)
    return qml.expval(qml.X(0))


CURVATURE = 2 * np.cos(0.25) - np.sin(0.25)  # of sin(x²) at 0.5


def test_the_parameter_shift_gives_autograd_a_second_derivative_and_refuses_a_third():
    second = qml.grad(qml.grad(node(squared_rotation, **SHIFT)))
    assert np.isclose(second(pnp.array(0.5)), CURVATURE)
    with pytest.raises(qx.QCompileError, match="no third derivative"):
        slope(second, 0.5)


@pytest.mark.slow
def test_the_parameter_shift_gives_jax_a_second_derivative():
    jax = pytest.importorskip("jax")
    assert np.isclose(slope(jax.grad(node(squared_rotation, **SHIFT)), 0.5, "jax"), CURVATURE)


@pytest.mark.slow
def test_the_parameter_shift_needs_max_diff_for_a_second_derivative_in_torch():
    torch = pytest.importorskip("torch")
    x, functional = torch.tensor(0.5, dtype=torch.float64), torch.autograd.functional
    assert np.isclose(functional.hessian(node(squared_rotation, **SHIFT, max_diff=2), x), CURVATURE)
    # This keeps the graph of the gradient too, but differentiates it only by the cotangent.
    assert np.isclose(functional.jvp(node(squared_rotation), x, torch.ones_like(x))[1], np.cos(0.25))
    with pytest.raises(qx.QCompileError, match="max_diff=2"):
        functional.jvp(node(squared_rotation, **SHIFT), x, torch.ones_like(x))
    for shots in (None, 10):
        with pytest.raises(qx.QCompileError, match="max_diff=2"):
            functional.hessian(node(squared_rotation, **SHIFT, shots=shots), x)
    with pytest.raises(qx.QCompileError, match="max_diff=2"):
        functional.hessian(node(squared_rotation, **SHIFT), x.float())


def imported_mean(operations, operator, wires=None):
    circuit = qx.from_pennylane(QuantumScript(operations), wires=wires)
    return qx.compile(circuit, qx.expval(qx.from_pennylane(operator)))()


def test_an_imported_operator_finds_its_label_in_the_circuit():
    for other in ("a", -1):
        assert np.isclose(imported_mean([qml.H(other), qml.X(0)], qml.Z(0)), -1)
        with pytest.raises(qx.QCompileError, match=r"wires=tape\.wires"):
            qx.from_pennylane(qml.Z(other))
    assert np.isclose(imported_mean([qml.X(0)], qml.Z(np.int64(0)), wires=[1, 0]), -1)
    with pytest.raises(qx.QCompileError, match="not among the circuit's"):
        imported_mean([qml.X("a")], qml.Z(0))


def test_an_imported_measurement_collapses_the_state_even_at_the_end():
    tape = make_qscript(lambda: (qml.H(0), qml.measure(0)))()
    assert np.isclose(imported_mean(tape.operations, qml.X(0)), 0)


def test_an_imported_reading_is_in_the_basis_of_its_observable():
    operations = [qml.RY(0.6, 0), qml.X(1)]
    circuit = qx.from_pennylane(QuantumScript(operations, [qml.probs(op=qml.Z(1) @ qml.X(0))]))
    chances, mean = qx.compile(circuit, (qx.probabilities(), qx.expval(qx.X(0))))()
    assert np.allclose([*chances, mean], [0, 0, (1 + np.sin(0.6)) / 2, (1 - np.sin(0.6)) / 2, np.sin(0.6)])
    for other in (qml.sample(wires=0), qml.expval(qml.Y(0))):
        with pytest.raises(qx.QCompileError, match="different bases"):
            qx.from_pennylane(QuantumScript(operations, [qml.sample(qml.X(0)), other]))


def test_imported_trainable_bits_and_times():
    operations = [qml.BasisState(pnp.array([0, 0]), [0, 1]), qml.evolve(0.5 * qml.X(1), pnp.array(0.1))]
    state = qx.compile(qx.from_pennylane(QuantumScript(operations)))([1, 0, 0.8])
    assert np.allclose(state, [0, 0, np.cos(0.4), -1j * np.sin(0.4)])


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (qml.Snapshot(), "Snapshot"),
        (qml.pow(qml.X(0), np.array([0.1, 0.2])), "broadcast"),
        (qml.StatePrep(pnp.array([0.6, 0.8]), 0), "not trainable"),
    ],
)
def test_what_a_circuit_cannot_hold_is_refused(operation, cause):
    with pytest.raises(qx.QCompileError, match=cause):
        qx.from_pennylane(QuantumScript([qml.H(0), operation]))
