"""Real states and Z2 symmetries: where they are found, where they must not be, and what they save."""

from functools import reduce

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir
from tests.helpers.oracle import Step, apply, assert_close, derivative, word_matrix

WIRES = 8
RING = [[wire, (wire + 1) % WIRES] for wire in range(WIRES)]
ENERGY = sum(qx.Z(a) @ qx.Z(b) + 0.7 * qx.X(a) + 0.2 * qx.Y(a) @ qx.Z(b) + 0.1 * qx.Y(a) for a, b in RING)
VALUES = np.array([0.4, -0.9, 1.3, 0.2])


def on_all(name, index=None):
    return [Step(name, [wire], angles=[] if index is None else [lambda w: w[index]]) for wire in range(WIRES)]


def on_ring(name, index=None):
    return [Step(name, pair, angles=[] if index is None else [lambda w: w[index]]) for pair in RING]


def constant(name, wires, *angles):
    return [Step(name, wires, angles=[lambda _, angle=angle: angle for angle in angles])]


MIXING = on_ring("rzz", 0) + on_all("rx", 1) + on_ring("rzz", 2) + on_all("rx", 3)
LADDER = on_all("ry", 0) + on_ring("cx") + on_all("ry", 1) + on_ring("cz") + on_all("ry", 2)
CIRCUITS = {  # the steps, whether the state is real, and how many wires are tapered
    "maxcut": (on_all("h") + MIXING, False, 1),
    "from minus": (on_all("x") + on_all("h") + MIXING, False, 1),
    "parity": (on_ring("rxx", 0) + on_all("rz", 1) + on_ring("ryy", 2), False, 1),
    "a field along z": (on_all("h") + MIXING + on_all("rz", 0), False, 0),
    "a slightly tilted start": (constant("ry", [0], np.pi / 2 + 1e-9) + on_all("h")[1:] + MIXING, False, 0),
    "ladder": (LADDER, True, 0),
    "x rotations": (on_all("rx", 0) + on_ring("cz") + on_all("rx", 1) + on_ring("cz"), True, 0),
    "a slight phase": (LADDER + constant("rz", [0], 1e-9) + LADDER, False, 0),
    "a trained phase": (LADDER + on_all("rz", 3) + LADDER, False, 0),
}


def circuit_of(steps):
    circuit = qx.Circuit(WIRES)
    weights = circuit.parameter("w", 4)
    for step in steps:
        step.add_to(circuit, weights)
    return circuit


def state_of(steps, values):
    start = np.eye(1, 1 << WIRES).reshape([2] * WIRES)
    return reduce(lambda state, step: apply(state, step.matrix(values), step.wires), steps, start)


def energy_of(steps, values):
    state = state_of(steps, values)
    words = [(1, "ZZ"), (0.7, "XI"), (0.2, "YZ"), (0.1, "YI")]
    return sum(
        c * np.vdot(state, apply(state, word_matrix(word), pair)).real for pair in RING for c, word in words
    )


@pytest.mark.parametrize("name", CIRCUITS)
def test_a_symmetry_is_used_just_where_it_holds(name):
    steps, is_real, tapered = CIRCUITS[name]
    program = qx.compile(circuit_of(steps), qx.expval(ENERGY))
    module = ir.parse(program.ir("scheduled"))
    assert (module.real, WIRES - len(module.layout)) == (is_real, tapered)
    value, gradient = program.value_and_grad(VALUES)
    assert_close(value, energy_of(steps, VALUES))
    assert_close(gradient, derivative(lambda values: energy_of(steps, values), VALUES))


@pytest.mark.parametrize("name", ["maxcut", "parity", "ladder"])
def test_the_whole_state_comes_back(name):
    steps = CIRCUITS[name][0]
    steps = steps + 5 * steps[WIRES:]
    whole = qx.compile(circuit_of(steps), disable=["taper_wires", "drop_imaginary_parts"])
    program = qx.compile(circuit_of(steps))
    assert program.ir() != whole.ir()
    assert_close(program(VALUES), state_of(steps, VALUES).ravel())


@pytest.mark.parametrize("family", ["maxcut", "ladder"])
def test_a_symmetry_halves_the_memory(family):
    circuit = qx.Circuit(24)
    t = circuit.parameter("t")
    for _ in range(2):
        for wire in range(24):
            if family == "maxcut":
                circuit.rxx(t, wire, (wire + 1) % 24).rz(t, wire)
            else:
                circuit.ry(t, wire).cx(wire, (wire + 1) % 24)
    energy = qx.expval(sum(qx.Z(wire) for wire in range(24)))
    program = qx.compile(circuit, energy, method="statevector")
    assert program.stats.peak_bytes >> 27 == 1  # 2²⁴ amplitudes would take 2²⁸ bytes


def test_a_given_start_is_taken_to_have_no_symmetry():
    start = np.random.default_rng(0).normal(size=(1 << WIRES, 2)) @ [1, 1j]
    start /= np.linalg.norm(start)
    for steps in (LADDER, on_all("h") + MIXING):
        expected = reduce(
            lambda x, step: apply(x, step.matrix(VALUES), step.wires), steps, start.reshape([2] * WIRES)
        )
        assert_close(qx.compile(circuit_of(steps))(VALUES, initial_state=start), expected.ravel())


@pytest.mark.parametrize("wire", [0, 3, 6])
def test_fusion_leaves_a_preparation_that_later_gates_undo(wire):
    undone = [Step("x", [wire]), Step("x", [wire + 1]), *constant("rxx", [wire, wire + 1], np.pi)]
    hopping = on_ring("ryy", 0)
    steps = [*undone, hopping[wire + 1], *on_all("rz", 1), *hopping, *on_all("rz", 2), *on_ring("rxx", 3)]
    program = qx.compile(circuit_of(steps), qx.expval(sum(qx.Z(each) for each in range(WIRES))), tier="fused")
    state = state_of(steps, VALUES)
    expected = sum(np.vdot(state, apply(state, word_matrix("Z"), [each])).real for each in range(WIRES))
    assert_close(program(VALUES), expected)
