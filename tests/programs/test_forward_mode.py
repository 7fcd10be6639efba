"""`jvp`, `hvp`, `hessian` and the derivatives above them, against closed forms."""

import math

import numpy as np
import pytest

import qcompile as qx
from qcompile.ir.derivatives import differentiator
from qcompile.ir.expression import BINARY_OPERATORS, FUNCTIONS, Expression, entry, evaluate
from qcompile.ir.partials import differentiate
from tests.helpers.oracle import Case, assert_close, derivative


def cosine_of(angle, output=None):
    circuit = qx.Circuit(1)
    circuit.rx(angle(circuit.parameter("x")), 0)
    return qx.compile(circuit, output or qx.expval(qx.Z(0)))


@pytest.mark.parametrize("operator", [*FUNCTIONS, *BINARY_OPERATORS])
def test_symbolic_slopes_equal_those_of_the_backward_pass(operator):
    node = Expression(operator, (entry("x", 0), entry("x", 1))[: 1 if operator in FUNCTIONS else 2])
    values = {"x": np.array([0.4, 1.7]), "v": np.array([0.3, -0.8])}
    ((_, partials),) = differentiate([node], values)
    expected = sum(slope * values["v"][offset] for (_, offset), slope in partials.items())
    assert_close(evaluate(differentiator({"x": "v"})(node), values, {}), expected)


@pytest.mark.parametrize("order", range(1, 6))
def test_every_order_of_a_cosine(order):
    program, tangents = cosine_of(lambda x: 2 * x), [{"x": 1.0}] * order
    assert_close(program._derivative(0.3, tangents), 2**order * math.cos(0.6 + order * math.pi / 2))
    slope = program._derivative_vjp(0.3, tangents, 1.0)["x"]
    assert_close(slope, 2 ** (order + 1) * math.cos(0.6 + (order + 1) * math.pi / 2))


def test_the_third_derivative_through_a_curved_angle():
    x = 0.7
    expected = 8 * x**3 * math.sin(x * x) - 12 * x * math.cos(x * x)
    assert_close(cosine_of(np.square)._derivative(x, [{"x": 1.0}] * 3), expected)


def test_the_hessian_equals_differences_of_the_oracle():
    case = Case(3, 4, 20)
    program = qx.compile(case.circuit, qx.expval(case.observable))
    hessian = program.hessian(case.values)
    assert_close(hessian, derivative(lambda values: program.value_and_grad(values)[1], case.values))
    tangent = case.random.normal(size=case.values.shape)
    value, slope = program.jvp(case.values, tangent)
    assert_close([value, slope], [case.energy(), derivative(case.energy, case.values) @ tangent])
    assert_close(program.hvp(case.values, tangent), hessian @ tangent)


def test_batches_of_values_and_of_tangents():
    circuit = qx.Circuit(1)
    circuit.rx(circuit.parameter("x") * circuit.parameter("w"), 0)
    program, x = qx.compile(circuit, qx.expval(qx.Z(0))), np.array([0.1, 0.5, 0.9])
    values = {"x": x, "w": 2.0}
    assert_close(program.jvp(values, {"w": 1.0})[1], -x * np.sin(2 * x))
    assert_close(program.hvp(values, {"w": 1.0}, wrt=["w"])["w"], -(x**2) @ np.cos(2 * x))
    assert_close(program.hessian(values, wrt=["x"]), -4 * np.cos(2 * x).reshape(3, 1, 1))
    one = {"x": 0.5, "w": 2.0}
    value, slopes = program.jvp(one, {"x": x})
    assert_close([value, *slopes], [math.cos(1), *(-2 * math.sin(1) * x)])
    assert_close(program.hvp(one, {"x": x})["x"], -4 * math.cos(1) * x)
    assert program.jvp(one, {})[1] == 0
    assert program.jvp({"x": x[:0], "w": 2.0}, {"w": 1.0})[1].shape == (0,)
    with pytest.raises(qx.QCompileError, match="batches of different sizes"):
        program.jvp(values, {"x": x[:2]})


def test_the_metric_of_a_shared_parameter_takes_one_tangent():
    circuit = qx.Circuit(2)
    field = circuit.parameter("field")
    with circuit.repeat(40):
        circuit.rx(field, 0).ry(2 * field, 1)
    program = qx.compile(circuit)
    assert_close(program.metric_tensor(0.3), [[(40**2 + 80**2) / 4]])
    assert program._engine._derived["amplitudes"].activity.latest.context.request.tangents == (("field",),)
    assert_close(program.metric_tensor(0.3, initial_state=[0.5] * 4), [[80**2 / 4]])


def test_a_jacobian_takes_the_cheaper_mode():
    circuit = qx.Circuit(6)
    angle = circuit.parameter("angle")
    for wire in range(6):
        circuit.ry(angle, wire)
    wide, narrow = (qx.compile(circuit, qx.probabilities(wires)) for wires in (None, [0]))
    for program, is_forward in ((wide, True), (narrow, False)):
        jacobian = program.jacobian(0.4)
        assert bool(program._engine.activity.latest.context.request.tangents) == is_forward
        assert_close(jacobian, derivative(program, np.array(0.4)))


def test_a_sigmoid_that_overflows_is_flat_to_every_order():
    program = cosine_of(lambda x: 1 / (1 + np.exp(-x)))
    for x in (-800.0, 800.0):
        assert_close([program.jvp(x, 1.0)[1], program.hvp(x, 1.0)], [0, 0])


def test_a_large_constant_in_single_precision():
    circuit = qx.Circuit(1)
    x = circuit.parameter("x")
    program = qx.compile(circuit.rx(x, 0), qx.expval(qx.Z(0) + 1e7 + x**2), dtype="complex64")
    assert_close(program.jvp(0.3, 1.0)[1], 0.6 - math.sin(0.3), "complex64")
    assert_close(program.hvp(0.3, 1.0), 2 - math.cos(0.3), "complex64")


def test_what_has_no_forward_mode_is_refused():
    noisy = qx.Circuit(1)
    noisy.rx(noisy.parameter("x"), 0).bit_flip(0.1, 0)
    for call, message in [
        (lambda: cosine_of(np.sqrt).jvp(0.0, 1.0), "derivative is not finite"),
        (lambda: cosine_of(np.sqrt).jvp(-1.0, 1.0), r"sqrt\(-1"),
        (lambda: cosine_of(np.sin, qx.samples(5)).jvp(0.1, 1.0), "drawn at random"),
        (lambda: cosine_of(np.sin, qx.state()).hvp(0.1, 1.0), "needs a scalar output"),
        (lambda: cosine_of(np.sin).jvp(0.1, {"y": 1.0}), "unknown parameter 'y'"),
        (lambda: cosine_of(np.sin).jvp(0.1, {"initial_state": [1, 0]}), "needs a start"),
        (lambda: cosine_of(np.sin)._derivative(0.1, [1.0] * 9), "the limit is 8"),
        (lambda: qx.compile(noisy, qx.expval(qx.Z(0)), trajectories=9).jvp(0.1, 1.0), "no forward mode"),
    ]:
        with pytest.raises(qx.QCompileError, match=message):
            call()
