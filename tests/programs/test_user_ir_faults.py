"""Edited IR and passes at the edges of what they may do."""

from dataclasses import replace

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir
from tests.helpers.oracle import assert_close


def compiled(text, **options):
    return qx.compile(ir.parse(text), **options)


def test_the_subtraction_operator():
    program = compiled("wires 1 parameter $t rotate Y0 (subtract($t, 0.1)) read expval 1 { observe Z0 (1) }")
    assert_close(program.value_and_grad(0.3), [np.cos(0.2), -np.sin(0.2)])


@pytest.mark.parametrize("turn", ["X0 [0 1]", "Y0 [0 1]", "Y0 [1 0]"])
def test_a_turn_of_a_qubit(turn):
    module = ir.parse(f"wires 1 turn {turn} (0.5) read state")
    assert_close(qx.compile(module)(), ir.interpret(module))


def test_the_lowered_module_serves_any_start():
    program = qx.compile(qx.Circuit(2).reset(0).h(1), qx.probabilities())
    again = qx.compile(program.module("lowered"))
    assert_close(again(initial_state=[0, 0, 1, 0]), [0.5, 0.5, 0, 0])
    assert_close(qx.compile(qx.compile(qx.Circuit(1).reset(0).x(0)).module("lowered"))(), [0, 1])


def test_a_doubled_module_has_a_jacobian_but_no_shift_rule():
    circuit = qx.Circuit(5)
    circuit.ry(circuit.parameter("t"), 0).bit_flip(0.1, 0).h(1).h(2).h(3).h(4)
    program = qx.compile(circuit, qx.probabilities())
    again = qx.compile(program.module())
    assert_close(again.jacobian(0.7)[0], -0.8 * np.sin(0.7) / 32)
    with pytest.raises(qx.QCompileError, match="no shift rule"):
        again.parameter_shift(0.7)
    with pytest.raises(qx.QCompileError, match="compile the lowered module"):
        qx.compile(qx.compile(qx.Circuit(2).h(0).h(1), qx.expval(qx.Z(0))).module()).metric_tensor()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wires 1 parameter $initial_state read state", "cannot be named"),
        ("dims 3 2 2 fresh 1 2 packed q0 [1 2] turn X0 [0 1] (1) read state", "through its qubits"),
        (
            "wires 1 loop i0 100000000 { channel q0 branch (1 + 0.1 * sin(i0)) (1) [[1, 0], [0, 1]] } "
            "read density q0",
            "checked in each iteration",
        ),
    ],
)
def test_modules_that_are_refused(text, message):
    with pytest.raises(qx.QCompileError, match=message):
        compiled(text)


def with_body(*body):
    return qx.compile(qx.Circuit(1).h(0), passes=[lambda module: replace(module, body=[*module.body, *body])])


def test_lists_stand_for_constants():
    program = with_body(ir.Diagonal([0], np.array([1, -1])), ir.Dense([0], [[0, 1], [1, 0]]))
    assert_close(program(), np.array([-1, 1]) / np.sqrt(2))


@pytest.mark.parametrize(
    "node", [ir.Loop(0, 2.5, ()), ir.Permutation((0,), (1.0, 0.0)), ir.Snapshot(0.5)], ids=type
)
def test_a_pass_that_returns_a_float_for_an_integer(node):
    with pytest.raises(qx.QCompileError, match="is not an integer"):
        with_body(node)


def test_a_pass_may_not_change_the_observables():
    def drop_terms(module):
        return replace(module, readouts=[replace(readout, body=()) for readout in module.readouts])

    with pytest.raises(qx.QCompileError, match="may change only the body"):
        qx.compile(qx.Circuit(1), qx.expval(qx.Z(0), shots=10), passes=[drop_terms])
