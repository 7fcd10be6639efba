"""Programs under JAX's transformations, against the same transformations of formulas."""

import subprocess
import sys
from functools import partial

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


def pushed(f):
    return lambda x, w: jax.jvp(f, (x, w), (jnp.sin(x), w**2))[1]


def residual(f):
    """The loss of a differential equation in x."""
    return lambda xs, w: jnp.sum(jax.vmap(jax.grad(jax.grad(loss(f))), (0, None))(xs, w) ** 2)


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
    "a constant in a scan": (
        lambda f: jax.vmap(both(scanned(lambda _, w: f(0.5, w))), (None, 0)),
        (3,),
        (2,),
    ),
    "jvp": (pushed, (3, 1), (2,)),
    "jacfwd": (lambda f: jax.jit(jax.jacfwd(f, (0, 1))), (3,), ()),
    "hessian": (lambda f: jax.jit(jax.hessian(loss(f), (0, 1))), (2,), ()),
    "vmap of hessian": (lambda f: jax.jit(jax.vmap(jax.hessian(loss(f), 1), (0, None))), (3, 2), ()),
    "grad of jvp": (lambda f: jax.jit(both(pushed(f))), (2,), ()),
    "jvp of jvp": (lambda f: jax.jit(pushed(pushed(f))), (2,), ()),
    "jacrev of jacfwd": (lambda f: jax.jit(jax.jacrev(jax.jacfwd(loss(f), 1), (0, 1))), (3,), ()),
    "hessian of scan": (lambda f: jax.jit(jax.hessian(lambda x, w: scanned(f)(x, w)[0], 1)), (3,), ()),
    "differential equation": (lambda f: jax.jit(jax.grad(residual(f), 1)), (3,), ()),
}
QUICK = ("plain", "jit", "vmap of grad", "nested vmap", "vmap of jacrev", "hessian")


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


@pytest.mark.slow
@pytest.mark.parametrize("start", [[0.6, 0.8], [0.6, 0.8j]])
def test_second_derivatives_by_the_initial_state_follow_its_normalization(program, start):
    function, start = qx.jax.function(program), jnp.array(start)

    def found(x, start):
        return function({"x": x, "w": [0.0, 0.0]}, initial_state=start)

    def expected(x, start):
        cos, sin = jnp.cos(x / 2), jnp.sin(x / 2)
        state = jnp.array([[cos, -sin], [sin, cos]]) @ start / jnp.linalg.norm(start)
        return (state * state.conj()).real @ jnp.array([1, -1]), state + 0j

    assert_close(*[jax.jit(pushed(both(each)))(0.3, start) for each in (found, expected)])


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
    # An infinite slope and an undefined angle give NaN in their own rows.
    x = jnp.array([4.0, 0.0, -1.0, 1.0])
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(lambda x: function({"x": x, "w": 0.0}))))(x)
    np.testing.assert_allclose(value, [np.cos(2), 1, np.nan, np.cos(1)])
    np.testing.assert_allclose(slope, [-np.sin(2) / 4, np.nan, np.nan, -np.sin(1) / 2])


@pytest.mark.slow
def test_a_bound_batch_under_vmap(program):
    x, w = normal(3), normal(4, 2)
    function = qx.jax.function(program.bind({"x": np.asarray(x)}))
    found = jax.vmap(jax.grad(loss(lambda _, w: function(w)), 1), (None, 0))(x, w)
    assert_close(found, jax.jit(jax.vmap(jax.grad(loss(formula), 1), (None, 0)))(x, w))


def test_a_program_has_no_transpose(f):
    with pytest.raises(qx.QCompileError, match="not linear"):
        jax.linear_transpose(lambda x: f(x, jnp.zeros(2))[0], 0.5)(1.0)


def test_a_third_derivative_equals_its_closed_form(f):
    def value(x):
        return f(x**2, jnp.zeros(2))[0]

    x = 0.7
    expected = -12 * x * np.cos(x**2) + 8 * x**3 * np.sin(x**2)
    for derivative in (jax.grad, jax.jacfwd):
        assert jax.jit(derivative(derivative(derivative(value))))(x) == pytest.approx(expected, abs=1e-10)


def test_a_gradient_can_be_held_constant(f):
    def value(x):
        return f(x, jnp.zeros(2))[0]

    slope = jax.grad(lambda x: x * jax.lax.stop_gradient(jax.grad(value)(x)))(0.3)
    assert slope == pytest.approx(-np.sin(0.3), abs=1e-14)


def test_a_row_that_is_not_finite_gives_nan(f):
    x, w = jnp.array([0.3, jnp.nan, 0.5, jnp.inf]), normal(2)

    def everything(f, x, w):
        return f(x, w), jax.grad(lambda x, w: f(x, w)[0].sum(), (0, 1))(x, w)

    leaves = [jax.tree.leaves(jax.jit(partial(everything, each))(x, w)) for each in (f, formula)]
    for found, expected in zip(*leaves, strict=True):
        assert np.isnan(found[1]).all()
        if len(found) == len(x):
            assert_close(found[::2], expected[::2])


def test_a_tangent_or_a_cotangent_that_is_not_finite_spoils_only_its_row(f):
    x, weights = np.array([0.3, 0.4]), np.array([np.inf, 2.0])

    def value(x):
        return f(x, np.zeros(2))[0]

    for found in (jax.jvp(value, (x,), (weights,))[1], jax.vjp(value, x)[1](weights)[0]):
        np.testing.assert_allclose(found, [np.nan, -2 * np.sin(0.4)], rtol=0, atol=1e-14)


def test_a_branch_that_vmap_discards_may_hold_nan(f):
    def guarded(x, w):
        return jax.lax.cond(x > 0, lambda: f(jnp.log(x), w)[0], lambda: 0 * x)

    def total(w):
        return jax.vmap(guarded, (0, None))(jnp.array([2.0, -1.0]), w).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(jnp.zeros(2))
    np.testing.assert_allclose([value, *gradient], [np.cos(np.log(2)), -np.sin(np.log(2)), 0], atol=1e-14)


def test_a_start_that_is_not_finite_gives_nan_and_a_wrong_norm_is_an_error(program):
    function, values = qx.jax.function(program), {"x": 0.0, "w": [0.0, 0.0]}
    found, _ = function(values, initial_state=jnp.array([[0, 1], [jnp.nan, 0]]))
    np.testing.assert_allclose(found, [-1, np.nan])
    with pytest.raises(qx.QCompileError, match="must have norm 1"):
        jax.grad(lambda start: function(values, initial_state=start)[0])(jnp.ones(2))


def test_complex_and_integer_parameters():
    circuit = qx.Circuit(1)
    z, n = circuit.parameter("z", dtype=complex), circuit.parameter("n", dtype=int)
    function = qx.jax.function(
        qx.compile(circuit.ry((z * np.conj(z)).real + n * z.imag, 0), qx.expval(qx.Z(0)))
    )

    def derivatives(f, z):
        gradient = jax.grad(lambda z: jnp.sum(jax.vmap(f, (None, 0))(z, jnp.array([1, 3])) ** 2))
        return jax.jit(lambda z: jax.jvp(gradient, (z,), (z**2,)))(jnp.complex128(z))

    found = derivatives(lambda z, n: function({"z": z, "n": n}), 0.3 + 0.4j)
    assert_close(found, derivatives(lambda z, n: jnp.cos(abs(z) ** 2 + n * z.imag), 0.3 + 0.4j))
    gradient = jax.grad(function, allow_int=True)({"z": 0.3, "n": 1})
    assert (gradient["z"], gradient["n"].dtype) == (pytest.approx(-0.6 * np.sin(0.09)), jax.dtypes.float0)
    with pytest.raises(qx.QCompileError, match="'n' is an integer"):
        jax.grad(function)({"z": 0.3, "n": 1.0})


@pytest.mark.slow
def test_a_trained_matrix_in_a_loop_with_a_given_count():
    circuit = qx.Circuit(1)
    u, n = circuit.parameter("u", (2, 2), dtype=complex), circuit.parameter("n", dtype=int)
    with circuit.repeat(n):
        circuit.unitary(u, 0)
    function = qx.jax.function(qx.compile(circuit, qx.expval(qx.Z(0))))

    def value(t, n):
        cos, sin = jnp.cos(t / 2), jnp.sin(t / 2)
        return function({"u": jnp.array([[cos, -1j * sin], [-1j * sin, cos]]), "n": n})

    t, counts = jnp.array([0.3, 0.4, jnp.nan]), jnp.array([1, 3, 2])
    assert_close(jax.jit(jax.vmap(jax.hessian(value)))(t, counts), -(counts**2) * jnp.cos(counts * t))
    with pytest.raises(qx.QCompileError, match="unitary"):
        function({"u": jnp.ones((2, 2)), "n": 1})


def test_strict_promotion(program):
    function = qx.jax.function(program)

    def value(x, start):
        return function({"x": x, "w": jnp.zeros(2, int)}, initial_state=start)[0]

    with jax.numpy_dtype_promotion("strict"):
        slope, _ = jax.jit(jax.grad(value, (0, 1)))(jnp.float32(0.3), jnp.array([1, 0j]))
    assert_close(slope, jnp.float32(-np.sin(0.3)))


SHARDED = """
import jax, jax.numpy as jnp, numpy as np, qcompile as qx
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
circuit = qx.Circuit(1)
circuit.ry(circuit.parameter("x") * circuit.parameter("w"), 0)
function = qx.jax.function(qx.compile(circuit, qx.expval(qx.Z(0))))
mesh = jax.make_mesh((2,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
rows, shared = jax.sharding.PartitionSpec("rows"), jax.sharding.PartitionSpec()

def derivatives(f):
    spread = jax.shard_map(f, mesh=mesh, in_specs=(rows, shared), out_specs=rows)
    def loss(x, w):
        return (spread(x, w) ** 2).sum()
    def both(x, w):
        return jax.grad(loss, (0, 1))(x, w), jax.hessian(loss, 1)(x, w)
    return np.hstack(jax.tree.leaves(jax.jit(both)(jnp.linspace(0.1, 0.9, 4), 0.7)))

found = derivatives(lambda x, w: function({"x": x, "w": w}))
np.testing.assert_allclose(found, derivatives(lambda x, w: jnp.cos(x * w)), rtol=0, atol=1e-13)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(jax, "shard_map"), reason="this JAX has no shard_map")
def test_shard_map_on_two_devices_with_a_shared_weight():
    subprocess.run([sys.executable, "-c", SHARDED], check=True)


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
