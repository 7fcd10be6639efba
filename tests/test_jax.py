"""Programs under JAX's transformations, against the same transformations of formulas."""

import numpy as np
import pytest

import qcompile as qx
from qcompile.backends.common.execution import Executor

jax = pytest.importorskip("jax")
jnp = pytest.importorskip("jax.numpy")
check_grads = pytest.importorskip("jax.test_util").check_grads


@pytest.fixture(autouse=True)
def x64(request):
    """On, unless a test asks otherwise. The flag is global, so it is put back."""
    before, wanted = jax.config.jax_enable_x64, getattr(request, "param", True)
    jax.config.update("jax_enable_x64", wanted)
    yield wanted
    jax.config.update("jax_enable_x64", before)


def normal(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape))


def assert_close(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=0, atol=100 * jnp.finfo(a.dtype).eps)


@pytest.fixture(scope="module")
def program():
    circuit = qx.Circuit(1)
    x, w = circuit.parameter("x"), circuit.parameter("w", 2)
    return qx.compile(circuit.ry(x + w[0], 0).p(x * w[1], 0), (qx.expval(qx.Z(0)), qx.state()))


@pytest.fixture(scope="module")
def f(program):
    function = qx.jax.function(program)
    return lambda x, w: function({"x": x, "w": w})


def formula(x, w):
    angle = x + w[..., 0]
    state = jnp.stack([jnp.cos(angle / 2), jnp.exp(1j * x * w[..., 1]) * jnp.sin(angle / 2)], axis=-1)
    return jnp.cos(angle), state


def loss(f):
    def total(x, w):
        value, state = f(x, w)
        return jnp.sum(value**2 + (state[..., 1] * (1 + 2j)).imag)

    return total


def both(f):
    return jax.value_and_grad(loss(f), (0, 1))


def scanned(f):
    return lambda xs, w: jax.lax.scan(lambda last, x: f(last + x, w), 0.0, xs)


TRANSFORMS = {
    "plain": (lambda f: f, (), ()),
    "broadcast": (both, (3, 1), (2,)),
    "empty": (both, (0,), ()),
    "jit": (lambda f: jax.jit(both(f)), (2,), ()),
    "vmap": (lambda f: jax.vmap(f, (0, None)), (3,), (2,)),
    "nested vmap": (lambda f: jax.jit(jax.vmap(jax.vmap(f, (1, None)), (None, 0))), (4, 3), (2,)),
    "vmap of grad": (lambda f: jax.vmap(both(f), (0, None)), (3, 2), ()),
    "grad of vmap": (lambda f: jax.jit(both(jax.vmap(f, (0, None)))), (3,), ()),
    "nested vmap of grad": (lambda f: jax.vmap(jax.vmap(both(f), (0, None)), (None, 0)), (3,), (2,)),
    "jacrev": (lambda f: jax.jacrev(lambda x, w: f(x, w)[1].imag, (0, 1)), (3,), ()),
    "vmap of jacrev": (
        lambda f: jax.jit(jax.vmap(jax.jacrev(lambda x, w: f(x, w)[1].real, 1), (0, None))),
        (3,),
        (),
    ),
    "two calls": (lambda f: jax.jit(both(lambda x, w: f(f(x, w)[0], w))), (2,), ()),
    "scan": (lambda f: both(scanned(f)), (3,), ()),
    "checkpoint": (lambda f: jax.jit(both(jax.checkpoint(f))), (2,), ()),
}
QUICK = ("plain", "jit", "vmap of grad", "nested vmap", "vmap of jacrev")


@pytest.mark.parametrize(
    ("name", "x64"),
    [
        pytest.param(name, x64, marks=() if name in (QUICK if x64 else ["jit"]) else pytest.mark.slow)
        for name in TRANSFORMS
        for x64 in ((True, False) if name in QUICK else (True,))
    ],
    indirect=["x64"],
)
def test_a_transformation_gives_what_it_gives_of_the_formula(f, name):
    transform, x_axes, w_axes = TRANSFORMS[name]
    x, w = normal(*x_axes), normal(*w_axes, 2, seed=1)
    assert_close(transform(f)(x, w), jax.jit(transform(formula))(x, w))


@pytest.mark.parametrize("x64", [True, pytest.param(False, marks=pytest.mark.slow)], indirect=True)
def test_check_grads_of_every_kind_of_output():
    circuit = qx.Circuit(2)
    theta = circuit.parameter("theta", 4)
    circuit.rx(theta[0], 0).ry(theta[1], 1).cx(0, 1).rz(theta[2], 0).rxx(theta[3], 0, 1)
    outputs = qx.state(), qx.probabilities([1]), qx.density_matrix([0]), qx.purity([0])
    function = qx.jax.function(qx.compile(circuit, (*outputs, qx.variance([qx.Y(0), qx.Z(1)]))))
    for each in (function, jax.jit(function)):
        check_grads(
            each, (normal(3, 4),), order=1, modes=["rev"], eps=None if jax.config.x64_enabled else 1e-2
        )


@pytest.mark.parametrize("start", [[0.6, 0.8], [0.6, 0.8j]])
def test_check_grads_by_the_initial_state(program, start):
    function, values = qx.jax.function(program), {"x": 0.3, "w": [0.4, 0.5]}
    check_grads(
        jax.jit(lambda start: function(values, initial_state=start / jnp.linalg.norm(start))),
        (jnp.array(start),),
        order=1,
        modes=["rev"],
    )


@pytest.mark.parametrize(
    ("dtype", "real", "complex_"),
    [("float32", "float32", "complex64"), ("bfloat16", "bfloat16", "complex64"), (int, float, complex)],
)
def test_the_result_has_the_values_precision(f, dtype, real, complex_):
    value, state = jax.jit(f)(1.0, jnp.ones(2, dtype))
    assert (value.dtype, state.dtype) == (jnp.dtype(real), jnp.dtype(complex_))
    assert value == jnp.asarray(np.cos(2), real)


@pytest.mark.skipif(not hasattr(jax, "enable_x64"), reason="this JAX has no enable_x64")
@pytest.mark.parametrize("x64", [False], indirect=True)
def test_x64_in_one_thread_only(f):
    with jax.enable_x64():
        x, w = normal(2000), normal(2, seed=1)
        found = jax.jit(lambda x, w: f(jnp.sin(x), w))(x, w)
        assert_close(found, formula(jnp.sin(x), w))


@pytest.fixture
def runs(monkeypatch):
    """The passes of a program, each with its rows. A backward one may have to run forward first."""
    seen, forward, backward = [], Executor.forward, Executor.backward

    def spy_forward(self, inputs, *rest):
        seen.append(("forward", inputs.rows))
        return forward(self, inputs, *rest)

    def spy_backward(self, inputs, seeds, states=None, **options):
        seen.append(("both" if states is None else "backward", inputs.rows))
        return backward(self, inputs, seeds, states, **options)

    monkeypatch.setattr(Executor, "forward", spy_forward)
    monkeypatch.setattr(Executor, "backward", spy_backward)
    return seen


def test_nested_vmaps_are_one_batch_that_runs_forward_once(f, runs):
    gradient = jax.value_and_grad(lambda x, w: f(x, w)[0], 1)
    mapped = jax.jit(jax.vmap(jax.vmap(gradient, (0, None)), (0, None)))
    jax.block_until_ready(mapped(normal(3, 4), normal(2)))
    assert runs == [("forward", 12), ("backward", 12)]


def test_pullbacks_may_run_in_any_order(f):
    points = [(normal(seed=seed), normal(2, seed=seed)) for seed in (1, 2)]
    pullbacks = [jax.vjp(loss(f), *point)[1] for point in points]
    for number in (0, 1, 1):
        assert_close(pullbacks[number](1.0), jax.jit(both(formula))(*points[number])[1])


def test_only_the_gradients_that_are_needed_are_taken():
    circuit = qx.Circuit(1)
    circuit.ry(np.sqrt(circuit.parameter("x")) + circuit.parameter("w"), 0)
    function = qx.jax.function(qx.compile(circuit, qx.expval(qx.Z(0))))
    assert jax.jit(jax.grad(lambda w, x: function({"x": x, "w": w})))(0.5, 0.0) == pytest.approx(-np.sin(0.5))
    with pytest.raises(qx.QCompileError, match="'x' is not finite"):
        jax.grad(function)({"x": 0.0, "w": 0.5})


@pytest.mark.slow
def test_a_bound_batch_under_vmap(program):
    x, w = normal(3), normal(4, 2)
    function = qx.jax.function(program.bind({"x": np.asarray(x)}))
    found = jax.vmap(jax.grad(loss(lambda _, w: function(w)), 1), (None, 0))(x, w)
    assert_close(found, jax.jit(jax.vmap(jax.grad(loss(formula), 1), (None, 0)))(x, w))


def test_other_derivatives_are_errors(f):
    def value(x):
        return f(x**2, jnp.zeros(2))[0]

    for second in (jax.grad(jax.grad(value)), jax.hessian(value), jax.grad(jax.jit(jax.grad(value)))):
        with pytest.raises(qx.QCompileError, match="first derivatives only"):
            second(0.5)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(value, (0.5,), (1.0,))


def test_sampled_outputs_are_refused():
    with pytest.raises(qx.QCompileError, match="drawn at random"):
        qx.jax.function(qx.compile(qx.Circuit(1), qx.samples(5)))


@pytest.mark.parametrize(
    ("x", "w", "message"),
    [
        (1.0, np.ones(3), r"'w' has shape \(2,\)"),
        (np.ones(3), np.ones((4, 2)), "do not broadcast"),
        (1j, np.ones(2), "real numbers"),
        (None, np.ones(2), "array of numbers"),
    ],
)
def test_bad_values_are_refused_while_tracing(f, x, w, message):
    with pytest.raises(qx.QCompileError, match=message):
        jax.jit(f).lower(x, w)
