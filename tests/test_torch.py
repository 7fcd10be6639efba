"""Programs under PyTorch's autograd, against formulas and its own gradient checker."""

import copy
import io
import pickle

import numpy as np
import pytest

import qcompile as qx
from qcompile.backends.common.execution import Executor

torch = pytest.importorskip("torch")
close = torch.testing.assert_close


def normal(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)).requires_grad_()


@pytest.fixture(scope="module")
def cosine():
    """cos(x + w[0] + 2 w[1])."""
    circuit = qx.Circuit(1)
    x, w = circuit.parameter("x"), circuit.parameter("w", 2)
    return qx.compile(circuit.ry(x, 0).ry(w[0] + 2 * w[1], 0), qx.expval(qx.Z(0)))


def formula(x, w):
    return torch.cos(x + w[..., 0] + 2 * w[..., 1])


@pytest.fixture(scope="module")
def everything():
    circuit = qx.Circuit(2)
    x, w = circuit.parameter("x", 2), circuit.parameter("w", 2)
    circuit.rx(x[0], 0).ry(x[1], 1).cx(0, 1).rz(w[0], 0).rxx(w[1], 0, 1)
    outputs = qx.state(), qx.probabilities([1]), qx.density_matrix([0]), qx.purity([0])
    return qx.compile(circuit, (*outputs, qx.expval([qx.Y(0), qx.Z(1)]), qx.variance(qx.Z(0))))


def test_gradcheck_of_every_kind_of_output(everything):
    f = qx.torch.function(everything)
    assert torch.autograd.gradcheck(lambda x, w: f({"x": x, "w": w}), (normal(2, 2), normal(2, seed=1)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradcheck_by_the_initial_state(everything, dtype):
    f, values = qx.torch.function(everything), {"x": [0.3, 0.4], "w": np.array([0.5, 0.6])}
    assert torch.autograd.gradcheck(
        lambda start: f(values, initial_state=start / start.norm())[:2], normal(4, dtype=dtype)
    )
    start = (normal(4, dtype=dtype) / normal(4, dtype=dtype).norm()).detach().requires_grad_()
    assert torch.autograd.gradcheck(lambda start: f(values, initial_state=start)[:2], start)


def test_gradcheck_through_noise_with_a_bare_tensor():
    circuit = qx.Circuit(1)
    theta = circuit.parameter("theta", 2)
    program = qx.compile(circuit.rx(theta[0], 0).amplitude_damp(np.sin(theta[1]) ** 2, 0), qx.probabilities())
    assert torch.autograd.gradcheck(qx.torch.function(program), normal(2))


@pytest.mark.parametrize(
    ("x_axes", "w_axes"),
    [
        ((), ()),
        ((0,), ()),
        ((1,), ()),
        ((2,), ()),
        ((2,), (2,)),
        ((2, 3), (1, 1)),
        ((3, 1), (4,)),
        ((1,), (0, 2)),
    ],
)
def test_batch_axes_broadcast(cosine, x_axes, w_axes):
    x, w = normal(*x_axes), normal(*w_axes, 2, seed=1)
    found, expected = qx.torch.function(cosine)({"x": x, "w": w}), formula(x, w)
    close(found, expected, rtol=0, atol=1e-13)
    cotangent = normal(*expected.shape, seed=2)
    gradients = [torch.autograd.grad(each, (x, w), cotangent) for each in (found, expected)]
    close(*gradients, rtol=0, atol=1e-13)


def test_a_bound_batch_broadcasts_too(cosine):
    x, w = normal(3).detach(), normal(4, 1, 2)
    found = qx.torch.function(cosine.bind({"x": x.numpy()}))(w)
    close(found, formula(x, w))
    close(torch.autograd.grad(found.sum(), w), torch.autograd.grad(formula(x, w).sum(), w))


@pytest.mark.parametrize(
    ("dtype", "real", "complex_"),
    [
        (torch.float64, torch.float64, torch.complex128),
        (torch.float32, torch.float32, torch.complex64),
        (torch.bfloat16, torch.bfloat16, torch.complex64),
        (torch.int64, torch.float32, torch.complex64),
    ],
)
def test_the_result_has_the_inputs_dtype(everything, dtype, real, complex_):
    layer = qx.torch.Layer(everything, input="x", init={"w": np.array([0.1, 0.2])})
    x = torch.ones(2, dtype=dtype, requires_grad=dtype.is_floating_point)
    state, probabilities, *_ = layer(x)
    assert (state.dtype, probabilities.dtype) == (complex_, real)
    (state[0].imag + probabilities[0]).backward()
    assert layer.w.grad.dtype == torch.float64


def test_a_function_promotes_dtypes(cosine):
    values = {"x": torch.tensor(0.5), "w": torch.zeros(2, dtype=torch.float64)}
    assert qx.torch.function(cosine)(values).dtype == torch.float64


def test_changes_in_place_and_a_repeated_backward_pass(everything):
    f, leaf, w = qx.torch.function(everything), normal(3, 2), normal(2, seed=1)

    def loss(results):
        return sum(each.real.sum() for each in results)

    expected = torch.autograd.grad(2 * loss(f({"x": leaf, "w": w})), (leaf, w))
    x = leaf.clone()
    total = loss([each.mul_(2) for each in f({"x": x, "w": w})])
    x.add_(1)
    with torch.no_grad():
        w.zero_()
    f({"x": x, "w": w})
    for _ in range(2):
        close(torch.autograd.grad(total, (leaf, w), retain_graph=True), expected, rtol=0, atol=1e-13)


def test_only_the_gradients_that_are_needed_are_taken():
    circuit = qx.Circuit(1)
    circuit.ry(np.sqrt(circuit.parameter("x")) + circuit.parameter("w"), 0)
    layer = qx.torch.Layer(qx.compile(circuit, qx.expval(qx.Z(0))), input="x", init=0.5)
    layer(torch.zeros(())).backward()
    assert layer.w.grad.item() == pytest.approx(-np.sin(0.5))
    with pytest.raises(qx.QCompileError, match="'x' is not finite"):
        layer(torch.zeros((), requires_grad=True)).backward()


def test_the_backward_pass_starts_from_the_forward_states(cosine, monkeypatch):
    kept, backward = [], Executor.backward

    def spy(self, inputs, seeds, states=None, **options):
        kept.append(states is not None)
        return backward(self, inputs, seeds, states, **options)

    monkeypatch.setattr(Executor, "backward", spy)
    qx.torch.Layer(cosine, input="x")(torch.ones(5)).sum().backward()
    assert kept == [True]


def test_an_overflow_reaches_the_gradient(cosine):
    layer = qx.torch.Layer(cosine, input="x")
    (layer(torch.ones(())) * torch.inf).backward()
    assert layer.w.grad.isnan().all()


def test_a_layer_trains_between_others(cosine):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(1, 1), qx.torch.Layer(cosine, input="x"))
    x = torch.linspace(-1, 1, 16)[:, None]
    for _ in range(200):
        model.zero_grad()
        loss = (model(x) - torch.cos(0.5 * x + 1)).square().mean()
        loss.backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.15 * weight.grad
    assert loss < 1e-4


def test_a_layer_is_saved_and_copied(cosine):
    layer, x = qx.torch.Layer(cosine, input="x").double(), normal(3)
    assert list(layer.state_dict()) == ["w"]
    buffer, restored = io.BytesIO(), qx.torch.Layer(cosine, input="x").double()
    torch.save(layer.state_dict(), buffer)
    restored.load_state_dict(torch.load(io.BytesIO(buffer.getvalue())))
    expected, twins = layer(x), [restored, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    close(expected, formula(x, layer.w))
    torch.nn.init.zeros_(layer.w)
    for twin in twins:
        assert torch.equal(twin(x), expected)
    function = pickle.loads(pickle.dumps(qx.torch.function(cosine)))
    close(function({"x": x, "w": restored.w}), expected)


def test_initial_weights(cosine):
    def weight(init):
        return qx.torch.Layer(cosine, input="x", init=init).w

    given = torch.tensor([0.5, 0.25])
    for init in (given, {"w": given}, [0.5, 0.25], lambda blank: blank.copy_(given), {"w": lambda _: given}):
        assert torch.equal(weight(init), given)
        assert weight(init).data_ptr() != given.data_ptr()
    with torch.random.fork_rng():
        draws = [(torch.manual_seed(seed), weight(None))[1] for seed in (0, 0, 1)]
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])


def test_names_that_a_module_cannot_have_and_a_state_as_input():
    circuit = qx.Circuit(1)
    names = ["a.b", "a_b", "training"]
    circuit.ry(sum(k * circuit.parameter(name) for k, name in enumerate(names, 1)), 0)
    init = dict(zip(names, (0.1, 0.2, 0.3), strict=True))
    layer = qx.torch.Layer(qx.compile(circuit, qx.expval(qx.Z(0))), input="initial_state", init=init)
    assert list(layer.state_dict()) == ["a_b_", "a_b", "training_"]
    close(layer(torch.eye(2)), torch.tensor([1, -1]) * torch.tensor(1.4).cos())


@pytest.mark.slow
def test_torch_compiled_propertys_over_a_layer(cosine):
    layer, x = qx.torch.Layer(cosine, input="x").double(), normal(3)
    found = torch.compile(lambda x: 2 * layer(x.sin()), backend="eager")(x)
    expected = 2 * formula(x.sin(), layer.w)
    close(*[torch.autograd.grad(each.sum(), (x, layer.w)) for each in (found, expected)])


@pytest.mark.parametrize(
    ("output", "options"),
    [
        (qx.samples(5), {}),
        ((qx.state(), qx.counts(5)), {}),
        (qx.expval(qx.Z(0), shots=5), {}),
        (qx.expval(qx.Z(0)), {"trajectories": 5}),
    ],
)
def test_sampled_outputs_are_refused(output, options):
    with pytest.raises(qx.QCompileError, match="drawn at random"):
        qx.torch.function(qx.compile(qx.Circuit(1), output, **options))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (torch.ones(2), "must be a dict"),
        ({"x": 1.0}, "'w' has no value"),
        ({"x": 1.0, "w": [1, 2], "y": 1}, "unknown parameter 'y'"),
        ({"x": 1.0, "w": torch.ones(2, 3)}, r"'w' has shape \(2,\), got a value of shape \(2, 3\)"),
        ({"x": torch.ones(3), "w": torch.ones(4, 2)}, "do not broadcast"),
        ({"x": torch.tensor(1j), "w": [1, 2]}, "real numbers"),
        ({"x": torch.tensor(torch.nan), "w": [1, 2]}, "must be finite"),
        ({"x": 1.0, "w": [normal(), normal()]}, "torch.stack"),
    ],
)
def test_bad_values(cosine, values, message):
    with pytest.raises(qx.QCompileError, match=message):
        qx.torch.function(cosine)(values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": "y"}, "unknown parameter 'y'"),
        ({"input": "x", "init": {"x": 1.0}}, "init names 'x'"),
        ({"input": "x", "init": [1.0]}, r"must have shape \(2,\)"),
        ({"input": "x", "init": lambda blank: None}, "must be finite"),
    ],
)
def test_bad_layers(cosine, options, message):
    with pytest.raises(qx.QCompileError, match=message):
        qx.torch.Layer(cosine, **options)


def test_a_circuit_is_not_a_program():
    with pytest.raises(qx.QCompileError, match="expected a Program"):
        qx.torch.function(qx.Circuit(1))
