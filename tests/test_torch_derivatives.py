"""Higher derivatives, forward mode and `torch.func`, against the same transformations of formulas."""

from functools import partial

import numpy as np
import pytest

import qcompile as qx
from qcompile.backends.common.execution import Executor

torch = pytest.importorskip("torch")
close = partial(torch.testing.assert_close, rtol=0, atol=1e-12)
grad, vmap, jacrev, jacfwd = torch.func.grad, torch.func.vmap, torch.func.jacrev, torch.func.jacfwd

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from PyTorch's own forward mode


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


@pytest.fixture(scope="module")
def program():
    circuit = qx.Circuit(1)
    x, w = circuit.parameter("x"), circuit.parameter("w", 2)
    return qx.compile(circuit.ry(x + w[0], 0).p(x * w[1], 0), (qx.expval(qx.Z(0)), qx.state()))


@pytest.fixture(scope="module")
def f(program):
    function = qx.torch.function(program)
    return lambda x, w: function({"x": x, "w": w})


def formula(x, w):
    angle = x + w[..., 0]
    phase = torch.exp(1j * (x * w[..., 1]))
    return torch.cos(angle), torch.stack([torch.cos(angle / 2) + 0j, phase * torch.sin(angle / 2)], dim=-1)


def loss(f):
    def total(x, w):
        value, state = f(x, w)
        return torch.sum(value**2 + (state[..., 1] * (1 + 2j)).imag)

    return total


def both(f):
    return grad(loss(f), (0, 1))


def pushed(f):
    return lambda x, w: torch.func.jvp(f, (x, w), (torch.sin(x), w**2))[1]


def residual(f):
    """The loss of a differential equation in x."""
    return lambda xs, w: vmap(grad(grad(loss(f))), (0, None))(xs, w).square().sum()


TRANSFORMS = {
    "grad": (both, (3, 1), (2,)),
    "jvp": (pushed, (3, 1), (2,)),
    "vmap": (lambda f: vmap(f, (0, None)), (3,), (2,)),
    "nested vmap": (lambda f: vmap(vmap(f, (1, None)), (None, 0)), (4, 3), (2,)),
    "vmap of grad": (lambda f: vmap(both(f), (0, None)), (3, 2), ()),
    "grad of vmap": (lambda f: both(vmap(f, (0, None))), (3,), ()),
    "nested vmap of grad": (lambda f: vmap(vmap(both(f), (0, None)), (None, 0)), (3,), (2,)),
    "jacrev": (lambda f: jacrev(lambda x, w: f(x, w)[1].imag, (0, 1)), (3,), ()),
    "jacfwd": (lambda f: jacfwd(lambda x, w: f(x, w)[1].imag, (0, 1)), (3,), ()),
    "hessian": (lambda f: torch.func.hessian(loss(f), (0, 1)), (2,), ()),
    "vmap of hessian": (lambda f: vmap(torch.func.hessian(loss(f), 1), (0, None)), (3, 2), ()),
    "grad of jvp": (lambda f: both(pushed(f)), (2,), ()),
    "jvp of jvp of jvp": (lambda f: pushed(pushed(pushed(f))), (2,), ()),
    "jacfwd of hessian": (lambda f: jacfwd(torch.func.hessian(loss(f), 1), (0, 1)), (2,), ()),
    "jacrev of hessian": (lambda f: jacrev(torch.func.hessian(loss(f), 1), (0, 1)), (2,), ()),
    "jacrev of jacfwd": (lambda f: jacrev(jacfwd(loss(f), 1), (0, 1)), (3,), ()),
    "differential equation": (lambda f: grad(residual(f), 1), (3,), ()),
}
QUICK = ("grad", "jvp", "nested vmap", "vmap of grad", "jacrev", "hessian")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in TRANSFORMS]
)
def test_a_transformation_gives_what_it_gives_of_the_formula(f, name):
    transform, x_axes, w_axes = TRANSFORMS[name]
    x, w = normal(*x_axes), normal(*w_axes, 2, seed=1)
    close(transform(f)(x, w), transform(formula)(x, w))


def test_a_third_derivative_equals_its_closed_form(f):
    def value(x):
        return f(x**2, [0, 0])[0]

    x = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    expected = -12 * x * torch.cos(x**2) + 8 * x**3 * torch.sin(x**2)
    found = value(x)
    for _ in range(3):
        (found,) = torch.autograd.grad(found, x, create_graph=True)
    close(found, expected)
    close(jacfwd(jacfwd(jacfwd(value)))(x), expected)


def test_double_backward_is_taken_at_the_values_of_the_call(f):
    leaf, w = normal(3).requires_grad_(), normal(2, seed=1).requires_grad_()
    x = leaf.clone()
    (slope,) = torch.autograd.grad(loss(f)(x, w), leaf, create_graph=True)
    expected = grad(lambda w: grad(loss(formula))(leaf, w).square().sum())(w)
    x.add_(1)
    close(torch.autograd.grad(slope.square().sum(), w)[0], expected)


def test_dual_tensors_pass_through_a_call_and_its_backward_pass(f):
    forward_ad, x, w = torch.autograd.forward_ad, normal(2).requires_grad_(), normal(2, seed=1)
    with forward_ad.dual_level():
        total = loss(f)(forward_ad.make_dual(x, torch.sin(x)), forward_ad.make_dual(w, w**2))
        found = [forward_ad.unpack_dual(each).tangent for each in (total, *torch.autograd.grad(total, x))]
    close(found, [pushed(loss(formula))(x, w), pushed(grad(loss(formula)))(x, w)])


@pytest.mark.slow
@pytest.mark.parametrize("start", [[0.6, 0.8], [0.6, 0.8j]])
def test_gradgradcheck_by_the_initial_state(program, start):
    function = qx.torch.function(program)

    def run(x, start):
        return function({"x": x, "w": [0.4, 0.5]}, initial_state=start)

    point = normal().requires_grad_(), torch.from_numpy(np.array(start)).requires_grad_()
    assert torch.autograd.gradcheck(run, point, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, point, check_fwd_over_rev=True)


@pytest.mark.parametrize("is_per_example", [False, True])
def test_nested_vmaps_are_one_batch_that_runs_forward_once(program, monkeypatch, is_per_example):
    seen, backward = [], Executor.backward

    def spy(self, inputs, seeds, states=None, **options):
        seen.append((inputs.rows, states is not None))
        return backward(self, inputs, seeds, states, **options)

    monkeypatch.setattr(Executor, "backward", spy)
    layer, x = qx.torch.Layer(program, input="x"), normal(3, 4)
    if is_per_example:
        slope = grad(lambda w, x: torch.func.functional_call(layer, {"w": w}, x)[0])
        vmap(vmap(slope, (None, 0)), (None, 0))(layer.w.detach(), x)
    else:
        vmap(vmap(layer))(x)[0].sum().backward()
    assert seen == [(12, True)]


def test_a_bound_batch_under_vmap(program):
    x, w = normal(3), normal(4, 2)
    function = qx.torch.function(program.bind({"x": x.numpy()}))
    found = vmap(grad(loss(lambda _, w: function(w)), 1), (None, 0))(x, w)
    close(found, vmap(grad(loss(formula), 1), (None, 0))(x, w))


def test_an_overflow_reaches_a_second_derivative(f):
    x = normal().requires_grad_()
    (slope,) = torch.autograd.grad(f(x, [0, 0])[0], x, create_graph=True)
    assert torch.autograd.grad(slope * torch.inf, x)[0].isnan()


def test_the_older_vectorization_is_named(f):
    with pytest.raises(qx.QCompileError, match="vectorize=True"):
        torch.autograd.functional.jacobian(lambda x: f(x, [0, 0])[0], normal(2), vectorize=True)


@pytest.mark.slow
def test_a_tracer_that_would_record_constants_is_named(program, f):
    with pytest.raises(qx.QCompileError, match=r"torch\.export"):
        torch.export.export(qx.torch.Layer(program, input="x"), (torch.ones(1),), strict=False)
    with pytest.raises(qx.QCompileError, match="linearize"):
        torch.func.linearize(lambda x: f(x, [0, 0])[0], normal(2))


def complex_program():
    """cos(|z|² + n Im z)."""
    circuit = qx.Circuit(1)
    z, n = circuit.parameter("z", dtype=complex), circuit.parameter("n", dtype=int)
    return qx.compile(circuit.ry((z * np.conj(z)).real + n * z.imag, 0), qx.expval(qx.Z(0)))


def test_complex_and_integer_parameters():
    function, n = qx.torch.function(complex_program()), torch.tensor([1, 3])

    def derivatives(f, z):
        return torch.func.jvp(grad(lambda z: vmap(f, (None, 0))(z, n).square().sum()), (z,), (z**2,))

    z = torch.tensor(0.3 + 0.4j, dtype=torch.complex128)
    found = derivatives(lambda z, n: function({"z": z, "n": n}), z)
    close(found, derivatives(lambda z, n: torch.cos(z.abs() ** 2 + n * z.imag), z))
    close(grad(lambda z: function({"z": z, "n": 1}))(z.real), -2 * z.real * torch.sin(z.real**2))
    with pytest.raises(qx.QCompileError, match="'n' is an integer"):
        function({"z": z, "n": torch.ones((), requires_grad=True)})


def test_a_layer_has_complex_weights_and_no_integer_ones():
    program = complex_program()
    for init in (None, 0.5, 0.5j, torch.nn.init.normal_):
        layer = qx.torch.Layer(program, input="n", init=init)
        layer(torch.tensor([1, 2])).sum().backward()
        assert layer.z.grad.dtype == torch.complex64
    with pytest.raises(qx.QCompileError, match=r"'n' is an integer.*bind"):
        qx.torch.Layer(program, input="z")
