"""Loops whose count is a parameter, against the same loops with constant counts."""

import numpy as np
import pytest

import qcompile as qx
from tests.helpers.oracle import assert_close


def echo(count=None):
    circuit = qx.Circuit(2).h(0)
    angle = circuit.parameter("angle")
    count = circuit.parameter("n", dtype=int) if count is None else count
    with circuit.repeat(count):
        circuit.rzz(angle, 0, 1).rx(0.3, 1)
    return qx.compile(circuit.ry(angle * count, 0), qx.expval(qx.X(0) + qx.Z(1)))


def test_each_call_gives_the_count():
    program = echo()
    for count in (0, 1, 5):
        value, gradient = program.value_and_grad({"angle": 0.4, "n": count})
        expected, slopes = echo(count).value_and_grad({"angle": 0.4})
        assert gradient.keys() == {"angle"}
        assert_close([value, gradient["angle"]], [expected, slopes["angle"]])
    one_by_one = [program({"angle": 0.4, "n": count}) for count in range(4)]
    assert_close(program({"angle": 0.4, "n": np.arange(4)}), one_by_one)


def test_a_count_is_a_whole_number_with_no_derivative():
    program, values = echo(), {"angle": 0.4, "n": 2}
    for count in (-1, 0.5, [1, -2], 1e13):
        with pytest.raises(qx.QCompileError, match="'n' takes whole numbers from 0"):
            program(values | {"n": count})
    for call in (
        lambda: program.value_and_grad(values, wrt=["n"]),
        lambda: program.jvp(values, {"n": 1}),
        lambda: qx.train(program, values),
    ):
        with pytest.raises(qx.QCompileError, match="'n' is an integer, and has no derivative"):
            call()
    assert program.flatten(values).tolist() == program.flatten({"angle": 0.4}).tolist() == [0.4]
    assert program.unflatten([0.4]).keys() == {"angle"}


@pytest.mark.parametrize(("count", "expected"), [(0, [1, 0]), (1, [0.1, 0.9]), (2, [0.9, 0.1])])
def test_a_bit_is_misread_only_if_its_loop_runs(count, expected):
    circuit = qx.Circuit(1)
    with circuit.repeat(circuit.parameter("n", dtype=int)):
        circuit.x(0).measure(0)
    program = qx.compile(circuit.with_noise(qx.NoiseModel(readout=0.1)), qx.probabilities())
    assert_close(program(count), expected)
