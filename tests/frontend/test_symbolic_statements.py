"""Building, combining, drawing and reading back symbolic arrays, given counts and snapshots."""

import pickle

import numpy as np
import pytest

import qcompile as qx
from qcompile.frontend.lowering import lower_circuit
from qcompile.ir.module import Loop, Snapshot
from qcompile.ir.operations import Measure


def declared():
    circuit = qx.Circuit(3)
    return circuit, circuit.parameter("m", (2, 2), complex), circuit.parameter("n", dtype=int)


def test_drawing_and_reading_back():
    circuit, m, n = declared()
    circuit.prepare(m[0], 0).prepare([0.6, 0.8j], 2)
    with circuit.repeat(n):
        circuit.unitary(m, 1, controls=[0])
    circuit.snapshot("mid", qx.purity([0])).kraus([m], 2)
    assert str(circuit).splitlines()[::2] == [
        "0: -prepare(m)--[i0<n--@-----------]--snapshot:mid------------",
        "1: -------------[------unitary(m)--]--|-----------------------",
        "2: -prepare---------------------------:-------------kraus(m)--",
    ]
    _, constant, loop, snapshot, kraus = pickle.loads(pickle.dumps(circuit)).instructions
    assert constant.array.tolist() == [0.6, 0.8j] and repr(loop.count) == "<symbolic n>"
    assert (snapshot.name, snapshot.label, kraus.angles, kraus.array.shape) == (
        "snapshot",
        "mid",
        (),
        (1, 2, 2),
    )
    assert repr(loop.body[0].array[1, 0]) == repr(m[1, 0])
    assert (len(circuit), circuit.depth(), circuit.count_ops()["unitary"]) == (5, 2, 1)


def test_an_array_with_nothing_symbolic_left_is_a_constant():
    circuit, m, _ = declared()
    assert circuit.unitary(0 * m + np.eye(2), 0).instructions[0].array.tolist() == [[1, 0], [0, 1]]
    assert qx.Hermitian(0 * m + np.diag([1, -1]), 0) == qx.Z(0)


def test_a_given_count_survives_inverse_append_and_noise():
    inner, _, n = declared()
    with inner.repeat(n):
        inner.t(0)
    circuit = qx.Circuit(3)
    with circuit.repeat(2):
        circuit.append(inner.inverse(), rename={"n": "k"})
    [outer] = lower_circuit(circuit.with_noise(qx.NoiseModel(after={1: ("bit_flip", 0.1)}))).module.body
    [loop] = outer.body
    assert (outer.given, loop.counter, loop.count, loop.given, len(loop.body)) == (None, 1, 1, "k", 2)


def test_a_snapshot_is_lowered_inside_its_loops_and_no_measurement_before_it_is_terminal():
    circuit = qx.Circuit(3).h(0)
    circuit.measure(0)
    with circuit.repeat(4):
        circuit.snapshot("z", qx.expval(qx.Z(0))).measure(1)
    circuit.snapshot("p", qx.probabilities()).measure(2)
    lowered = lower_circuit(circuit.with_noise(qx.NoiseModel(readout=None)))
    _, first, loop, last = lowered.module.body
    assert isinstance(first, Measure) and isinstance(loop, Loop)
    assert (loop.count, loop.body[0], last) == (4, Snapshot(0), Snapshot(1))
    assert [(name, counts) for name, _, counts in lowered.snapshots] == [("z", (4,)), ("p", ())]


def test_append_moves_and_renames_the_output_of_a_snapshot():
    def with_snapshots(circuit, name, a, b):
        m = circuit.parameter(name, (2, 2), complex)
        observable = m[0, 0].real * qx.X(a) @ qx.Y(b) + qx.Hermitian(m, b) + qx.Hermitian(np.eye(3), a)
        return circuit.snapshot("e", qx.expval(observable)).snapshot("rho", qx.density_matrix())

    appended = qx.Circuit(3).append(with_snapshots(qx.Circuit(2), "m", 0, 1), [2, 0], rename={"m": "w"})
    energy, density = (item.output for item in appended.instructions)
    expected = with_snapshots(qx.Circuit(3), "w", 2, 0).instructions[0].output
    assert energy._observables == expected._observables and density._wires == (2, 0)


def inside(block, action):
    with block:
        action()


def snapshotted(wires=3):
    return qx.Circuit(wires).snapshot("a", qx.state())


def prepared():
    return qx.Circuit(1).prepare([0, 1], 0)


def loop_variable_in_snapshot(circuit):
    with circuit.scan([1.0, 2.0]) as row:
        circuit.snapshot("a", qx.expval(row * qx.Z(0)))


def wide(name, shape, wires):
    circuit = qx.Circuit(wires)
    getattr(circuit, name)(circuit.parameter("m", shape, complex), *range(wires))


REFUSALS = [
    (
        lambda c, m, n: c.unitary(m, 0, 1),
        r"unitary: these wires need an array of shape \(4, 4\), got \(2, 2\)",
    ),
    (lambda c, m, n: c.diagonal(m, 0), r"shape \(2,\)"),
    (lambda c, m, n: c.kraus(m, 0), r"shape \(operators, 2, 2\)"),
    (lambda c, m, n: c.unitary([[m[0, 0], 0], [1]], 0), "differ in length"),
    (lambda c, m, n: qx.Circuit(1).unitary(m, 0), "another circuit"),
    (lambda c, m, n: wide("unitary", (128, 128), 7), "can have 64 levels"),
    (lambda c, m, n: wide("kraus", (1, 8, 8), 3), "too many"),
    (lambda c, m, n: wide("prepare", 2**13, 13), "initial_state"),
    (lambda c, m, n: qx.Hermitian(m, 0, 1), r"shape \(4, 4\)"),
    (lambda c, m, n: c.evolve(qx.Hermitian(m, 0), 1.0), "can only be measured"),
    (lambda c, m, n: c.prepare([1, 1], 0), "must have norm 1"),
    (lambda c, m, n: c.prepare([1, 0], 0, 1), r"shape \(4,\)"),
    (lambda c, m, n: qx.Circuit(2).x(1, controls=[0]).prepare([0, 1], 0), "wire 0 has been used"),
    (lambda c, m, n: prepared().append(prepared()), "append: .*wire 0 has been used"),
    (lambda c, m, n: inside(c.repeat(2), lambda: c.prepare([0, 1], 0)), "in a loop"),
    (lambda c, m, n: inside(c.repeat(2), lambda: c.append(prepared(), [0])), "in a loop"),
    (lambda c, m, n: c.append(prepared(), [0], controls=[1]), "is prepared, which cannot be controlled"),
    (lambda c, m, n: prepared().inverse(), "is prepared, which cannot be undone"),
    (lambda c, m, n: c.repeat(n + 1), "dtype=int"),
    (lambda c, m, n: c.repeat(m[0, 0].real), "dtype=int"),
    (lambda c, m, n: qx.Circuit(1).repeat(n), "another circuit"),
    (lambda c, m, n: c.snapshot(0, qx.state()), "must be a string"),
    (lambda c, m, n: c.snapshot("a", qx.Z(0)), "expected one output"),
    (lambda c, m, n: c.snapshot("a", qx.counts(10)), "must be exact"),
    (lambda c, m, n: c.snapshot("a", qx.expval(qx.Z(0), shots=10)), "must be exact"),
    (lambda c, m, n: c.snapshot("a", qx.probabilities(bits=[0])), "must be exact"),
    (lambda c, m, n: c.snapshot("a", qx.purity([3])), "out of range"),
    (lambda c, m, n: loop_variable_in_snapshot(c), "loop variable"),
    (lambda c, m, n: snapshotted().snapshot("a", qx.state()), "named 'a' already"),
    (lambda c, m, n: qx.Circuit(3).append(snapshotted()).copy().append(snapshotted()), "named 'a' already"),
    (lambda c, m, n: inside(c.repeat(n), lambda: c.snapshot("a", qx.state())), "count is a parameter"),
    (lambda c, m, n: inside(c.repeat(n), lambda: c.append(snapshotted())), "count is a parameter"),
    (lambda c, m, n: snapshotted().inverse(), "snapshot 'a' cannot be undone"),
    (lambda c, m, n: c.append(snapshotted(2), [0, 1], controls=[2]), "cannot be controlled"),
    (lambda c, m, n: c.append(snapshotted(2), [0, 1]), "whole state"),
]


@pytest.mark.parametrize(("action", "message"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_refusal_says_why_and_adds_nothing(action, message):
    circuit, m, n = declared()
    with pytest.raises(qx.QCompileError, match=message):
        action(circuit, m, n)
    assert not circuit.instructions
    circuit.prepare([0, 1], 0).snapshot("a", qx.state())


def test_nothing_is_prepared_or_taken_under_a_condition():
    circuit = qx.Circuit(2)
    bit = circuit.measure(0)
    for action in (lambda: circuit.prepare([0, 1], 1), lambda: circuit.snapshot("a", qx.state())):
        with pytest.raises(qx.QCompileError, match="under `when`"):
            inside(circuit.when(bit), action)
