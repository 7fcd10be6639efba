"""Derivatives of a QNode with default settings, against backpropagation on PennyLane's own simulators."""

import numpy as np
import pytest
from scipy.stats import unitary_group

import qcompile as qx

qml = pytest.importorskip("pennylane")
from pennylane import numpy as pnp  # noqa: E402

from qcompile.pennylane import device as device_module  # noqa: E402

INTERFACES = ["autograd", *(pytest.param(name, marks=pytest.mark.slow) for name in ("torch", "jit"))]
UNITARY = unitary_group.rvs(4, random_state=1)
HERMITIAN = UNITARY + UNITARY.conj().T
pytestmark = pytest.mark.filterwarnings("ignore:Casting complex values to real")


def nodes(function, wires=3, oracle="default.qubit", **options):
    return (
        qml.QNode(function, qml.device("qcompile.qubit", wires=wires), **options),
        qml.QNode(function, qml.device(oracle, wires=wires), diff_method="backprop"),
    )


def nested_gradient(function, x, order, interface):
    """The gradient of a real function. Each further order is the gradient of the last one's squared norm."""

    def squared(array):
        return qml.math.sum(qml.math.real(array * qml.math.conj(array)))

    if interface == "torch":
        torch = pytest.importorskip("torch")
        value = function(x := torch.tensor(x, requires_grad=True))
        for _ in range(order):
            (gradient,) = torch.autograd.grad(value, x, create_graph=True)
            value = squared(gradient)
        return gradient.numpy(force=True)
    jax = None if interface == "autograd" else pytest.importorskip("jax")
    grad = qml.grad if jax is None else jax.grad
    gradient = grad(function)
    for _ in range(order - 1):
        gradient = grad(lambda x, inner=gradient: squared(inner(x)))
    if jax is None:
        return gradient(pnp.array(x))
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)  # `with jax.enable_x64()` does not reach XLA's threads
    try:
        return np.array(jax.jit(gradient)(jax.numpy.array(x)))
    finally:
        jax.config.update("jax_enable_x64", before)


def assert_same_derivative(pair, x, order, interface):
    def loss(node, x):
        results = node(x)
        items = results if isinstance(results, tuple) else [results]
        return sum(qml.math.sum(qml.math.real((1 + 0.5j) * each) ** 2) for each in items)

    found, right = (nested_gradient(lambda x, node=node: loss(node, x), x, order, interface) for node in pair)
    assert np.abs(right).max() > 1e-3
    np.testing.assert_allclose(found, right, rtol=1e-9, atol=1e-10)


def entangle():
    qml.RY(0.4, 0), qml.CRX(0.9, [0, 1]), qml.IsingXY(0.5, [1, 2])


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_third_derivative_by_angles_rows_and_coefficients(interface):
    def function(x):
        qml.RY(x[:2] ** 2, 0), qml.CRX(x[2], [0, 1])
        return qml.expval(qml.s_prod(x[3], qml.Y(1)) + qml.Z(0)), qml.probs(1)

    assert_same_derivative(nodes(function), np.array([0.4, 0.9, -0.7, 0.3]), 3, interface)


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_second_derivative_by_each_amplitude_of_a_prepared_state(interface):
    def function(state):
        qml.StatePrep(state, [2, 0]), entangle()
        return qml.expval(qml.X(0) + 0.5 * qml.I(1)), qml.var(qml.Z(1)), qml.purity(1), qml.state()

    assert_same_derivative(nodes(function), np.array([0.6, 0, 0.48j, -0.64]), 2, interface)


MATRICES = {
    "QubitUnitary": (UNITARY, lambda m: qml.QubitUnitary(m, [2, 0])),
    "real": (np.eye(2), lambda m: qml.adjoint(qml.QubitUnitary(m, 0))),
    "unmeasured": (UNITARY, lambda m: qml.QubitUnitary(m, [1, 2])),
    "controlled": (UNITARY, lambda m: qml.ops.Controlled(qml.QubitUnitary(m, [2, 0]), 1, [0])),
    "broadcast": (np.array([UNITARY, UNITARY.T]), lambda m: qml.QubitUnitary(m, [0, 1])),
    "diagonal": (np.exp(1j * np.arange(4)), lambda d: qml.DiagonalQubitUnitary(d, [1, 0])),
}


@pytest.mark.parametrize("name", MATRICES)
def test_a_second_derivative_by_each_entry_of_a_matrix(name):
    matrix, apply = MATRICES[name]
    pair = nodes(lambda m: (entangle(), apply(m), qml.expval(qml.X(0) + 0.5 * qml.Z(0)))[2])
    assert_same_derivative(pair, matrix, 2, "autograd")


@pytest.mark.slow
@pytest.mark.parametrize("interface", ["torch", "jit"])
def test_operations_that_are_trained_through_their_matrices(interface):
    def function(x):
        entangle(), qml.BlockEncode(qml.math.reshape(x, (2, 2)), [2, 0]), qml.SpecialUnitary(x[:3], 0)
        return qml.expval(qml.X(0) @ qml.Z(2))

    assert_same_derivative(nodes(function), np.array([0.1, 0.2, -0.3, 0.45]), 2, interface)


@pytest.mark.parametrize("interface", INTERFACES)
def test_derivatives_by_the_matrix_of_an_observable(interface):
    pair = nodes(lambda m: (entangle(), qml.expval(qml.Hermitian(m, [2, 0])))[1])
    assert_same_derivative(pair, HERMITIAN, 2, interface)


def test_the_gradient_by_the_state_of_a_projector():
    ours, _ = nodes(lambda s: (qml.RY(0.8, 0), qml.expval(qml.Projector(s, [0])))[1])
    state, target = np.array([np.cos(0.4), np.sin(0.4)]), np.array([0.6, 0.8])
    assert np.allclose(qml.grad(ours)(pnp.array(target)), 2 * (state @ target) * state)


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_second_derivative_by_the_parameters_of_channels(interface):
    def function(p):
        qml.RY(0.8, 0), qml.DepolarizingChannel(p[0], 0), qml.GeneralizedAmplitudeDamping(p[1], p[2], 0)
        qml.ResetError(p[1], 0.1, 0), qml.AmplitudeDamping(p[2], 0)
        return qml.expval(qml.Z(0) + qml.X(0))

    assert_same_derivative(nodes(function, 1, "default.mixed"), np.array([0.85, 0.2, 0.3]), 2, interface)


def test_a_trained_matrix_is_compiled_once_and_checked_in_each_call():
    gradient = qml.grad(nodes(lambda m: (qml.QubitUnitary(m, [0, 1]), qml.expval(qml.Z(0)))[1])[0])
    device_module._compile.cache_clear()
    for matrix in (UNITARY, UNITARY.T):
        gradient(pnp.array(matrix))
    assert device_module._compile.cache_info().misses == 1
    with pytest.raises(qx.QCompileError, match="unitary"):
        gradient(pnp.array(HERMITIAN))


@pytest.mark.slow
def test_torch_follows_a_matrix_in_forward_mode_and_under_vmap():
    torch = pytest.importorskip("torch")
    pair = nodes(lambda m: (entangle(), qml.QubitUnitary(m, [2, 0]), qml.expval(qml.X(0)))[2])
    matrices, tangent = torch.tensor(np.array([UNITARY, UNITARY.T])), torch.tensor(HERMITIAN)
    assert torch.allclose(*(torch.func.jvp(node, (matrices[0],), (tangent,))[1] for node in pair))
    assert torch.allclose(torch.func.vmap(pair[0])(matrices), pair[1](matrices))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(matrices[0], tangent)
        assert torch.allclose(*(torch.autograd.forward_ad.unpack_dual(node(dual)).tangent for node in pair))


@pytest.mark.slow
def test_a_matrix_that_is_too_wide_to_train_still_runs_under_jit():
    jax = pytest.importorskip("jax")

    def function(x, matrix):
        qml.RY(x, 0), qml.QubitUnitary(matrix, range(7))
        return qml.expval(qml.Z(0))

    node, flip = nodes(function, 7)[0], np.eye(128)[::-1]
    assert np.allclose(jax.jit(jax.value_and_grad(node))(0.4, flip), [-np.cos(0.4), np.sin(0.4)])
    with pytest.raises(qx.QCompileError, match="more than 6 wires"):
        qml.grad(node, argnums=1)(0.4, pnp.array(flip))


def test_a_torch_layer_runs_its_batch_as_one_tape():
    torch = pytest.importorskip("torch")

    def function(inputs, weights):
        qml.AngleEmbedding(inputs, range(3)), qml.BasicEntanglerLayers(weights, range(3))
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    gradients = []
    for node in nodes(function):
        torch.manual_seed(0)
        layer, inputs = qml.qnn.TorchLayer(node, {"weights": (1, 3)}), torch.rand(5, 3, requires_grad=True)
        with qml.Tracker(node.device) as tracker:
            gradients.append(torch.autograd.grad(layer(inputs).square().sum(), [inputs, layer.weights]))
        assert tracker.totals["simulations"] == 1
    torch.testing.assert_close(*gradients)


def test_the_fisher_information_needs_no_spare_wire():
    def function(x):
        qml.RY(x[0], 0), qml.CNOT([0, 1]), qml.RX(x[1], 1), qml.RZ(x[2], 0)
        return qml.expval(qml.Z(0))

    x = pnp.array([0.4, 0.9, 0.2])
    assert np.allclose(*(qml.gradients.quantum_fisher(node)(x) for node in nodes(function, 2)))
    with pytest.raises(qml.exceptions.WireError):
        nodes(lambda: (qml.H(2), qml.expval(qml.X(2)))[1], 2)[0]()


def test_a_jax_key_seeds_the_shots():
    jax = pytest.importorskip("jax")

    def samples(key):
        device = qml.device("qcompile.qubit", seed=key)
        return qml.QNode(lambda: (qml.H(0), qml.sample(wires=0))[1], device, shots=64)().tolist()

    assert samples(jax.random.key(1)) == samples(jax.random.PRNGKey(1)) != samples(jax.random.key(2))
