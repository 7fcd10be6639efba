"""Entropies, and fidelities with several or symbolic targets, against closed forms and NumPy."""

import math

import numpy as np
import pytest

import qcompile as qx
from tests.helpers.oracle import Case, assert_close, derivative
from tests.programs.test_campaign import unit_vectors


def binary_entropy(p):
    return -p * math.log(p) - (1 - p) * math.log(1 - p)


def cat_state(qubits):
    """cos(t/2)|0…0⟩ + sin(t/2)|1…1⟩, whose reduced states have rank 2."""
    circuit = qx.Circuit(qubits)
    circuit.ry(circuit.parameter("t"), 0)
    for wire in range(1, qubits):
        circuit.cx(0, wire)
    return circuit


@pytest.mark.parametrize(("qubits", "wires"), [(2, [0]), (4, [3, 1]), (4, [0, 1, 2])])
@pytest.mark.parametrize("t", [0.8, math.pi / 2])
def test_three_derivatives_with_zero_and_equal_eigenvalues(qubits, wires, t):
    program = qx.compile(cat_state(qubits), qx.entropy(wires))
    logarithm, sine, cosine = -math.log(math.tan(t / 2)), math.sin(t), math.cos(t)
    expected = [sine * logarithm, cosine * logarithm - 1, -sine * logarithm - cosine / sine]
    assert_close(program(t), binary_entropy(math.sin(t / 2) ** 2))
    for order, wanted in enumerate(expected):
        assert_close(program._derivative(t, [1.0] * (order + 1)), wanted)
        assert_close(program._derivative_vjp(t, [1.0] * order, 1.0)["t"], wanted)
    assert_close(program.parameter_shift(t), expected[0])


def test_the_base_and_a_pure_state():
    outputs = qx.entropy([0], base=2), qx.entropy()
    assert_close(qx.compile(cat_state(2), outputs)(math.pi / 2), [1, 0])
    with pytest.raises(qx.QCompileError, match="base must be a number above 1"):
        qx.entropy(base=1)


def test_an_infinite_derivative_is_refused():
    program = qx.compile(cat_state(2), qx.entropy([0]))
    assert_close(program.value_and_grad(0.0), [0, 0])
    for call in (lambda: program.hvp(0.0, 1.0), lambda: program._derivative(0.0, [1e-9, 1.0])):
        with pytest.raises(qx.QCompileError, match="is infinite"):
            call()
    noisy = qx.Circuit(1)
    noisy.ry(noisy.parameter("t"), 0).bit_flip(noisy.parameter("p"), 0)
    program = qx.compile(noisy, qx.entropy())
    assert_close(program.value_and_grad({"t": 0, "p": 0.2})[1]["p"], math.log(4))
    assert_close(program.value_and_grad({"t": 0.3, "p": 0}, wrt=["t"])[1]["t"], 0)
    with pytest.raises(qx.QCompileError, match="by 'p' is infinite"):
        program.value_and_grad({"t": 0.3, "p": 0})


@pytest.mark.parametrize(("wires", "method"), [(None, None), ([2, 0], None), (None, "density")])
def test_several_targets_constant_and_symbolic(wires, method):
    case = Case(5, 3, 12)
    kept = wires or [0, 1, 2]
    targets = unit_vectors(case.random, 3, 2 ** len(kept))

    def expected(values, targets):
        tensor = np.moveaxis(case.state(values).reshape(2, 2, 2), kept, range(len(kept)))
        return np.sum(np.abs(targets.conj() @ tensor.reshape(targets.shape[1], -1)) ** 2, axis=1)

    constant = qx.compile(case.circuit, qx.fidelity(targets, wires), method=method)
    assert_close(constant(case.values), expected(case.values, targets))
    assert_close(constant.jacobian(case.values), derivative(lambda w: expected(w, targets), case.values))

    symbols = case.circuit.parameter("t", targets.shape, dtype=complex)
    program = qx.compile(case.circuit, qx.fidelity(symbols, wires), method=method)
    values, cotangent = {"w": case.values, "t": targets}, case.random.normal(size=3)
    first, second = (
        {"w": case.random.normal(size=case.values.shape) / 4, "t": unit_vectors(case.random, *targets.shape)}
        for _ in range(2)
    )

    def slope(step):
        def moved(other):
            return expected(*(values[name] + step * second[name] + other * first[name] for name in values))

        return derivative(moved, np.array(0.0))

    def along(gradient, tangent):
        return sum(np.vdot(gradient[name], tangent[name]).real for name in values)

    assert_close(program.jvp(values, first), [expected(case.values, targets), slope(0)])
    assert_close(along(program.vjp(values, cotangent), first), cotangent @ slope(0))
    mixed = program._derivative_vjp(values, [first], cotangent)
    assert_close(along(mixed, second), cotangent @ derivative(slope, np.array(0.0)))
    with pytest.raises(qx.QCompileError, match=r"fidelity.*norm 1"):
        program(values | {"t": 2 * targets})


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_refusal_does_not_depend_on_scales(dtype):
    weak = qx.Circuit(1)
    weak.bit_flip(0.01 * weak.parameter("p"), 0)
    with pytest.raises(qx.QCompileError, match="is infinite"):
        qx.compile(weak, qx.entropy(), dtype=dtype).value_and_grad(0.0)
    assert_close(qx.compile(cat_state(2), qx.entropy([0]), dtype=dtype).jvp(math.pi, 1.0)[1], 0, dtype)
    several, p = qx.Circuit(4), 1e-3
    strength = several.parameter("p")
    for wire in range(4):
        several.bit_flip(strength, wire)
    program = qx.compile(several, qx.entropy(), dtype=dtype)
    assert_close(program.value_and_grad(p)[1], 4 * math.log((1 - p) / p), dtype)
