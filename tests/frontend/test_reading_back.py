"""`Circuit.instructions`, `count_ops` and `depth`."""

from contextlib import ExitStack

import numpy as np
import pytest

import qcompile as qx
from qcompile.frontend.circuits import depth
from qcompile.frontend.gates.table import GATES, Location
from tests.frontend.test_circuit import assert_close, matrix_of
from tests.helpers import oracle


def test_gates_are_shown_as_written():
    circuit = qx.Circuit(3)
    circuit.h(2).cx(2, 0).ry(2 * circuit.parameter("t", 3)[1], 1, controls={2: 0, 0: 1}).gphase(0.5)
    shown = [(x.position, x.name, x.wires, x.controls, x.location) for x in circuit.instructions]
    assert shown == [
        (0, "h", (2,), {}, None),
        (1, "cx", (2, 0), {}, None),
        (2, "ry", (1,), {0: 1, 2: 0}, None),
        (3, "gphase", (), {}, None),
    ]
    assert repr(circuit.instructions[2]) == "<2: ry by <symbolic 2*t[1]> on [1] with controls {0: 1, 2: 0}>"
    assert circuit.instructions[3].angles == (0.5,)


def test_each_kind_of_argument_has_its_own_field():
    circuit = qx.Circuit(dims=[2, 2, 3]).pauli_rotation(0.5, qx.Y(1) @ qx.X(0)).shift(2, -1)
    circuit.rx(0.1, 2, levels=(2, 0)).diagonal([1, 1j], 1).bit_flip(0.25, 0).measure(2)
    rotation, shift, on_levels, diagonal, flip, measurement = circuit.instructions
    assert (rotation.word, rotation.wires, shift.power, on_levels.levels) == ("XY", (0, 1), -1, (2, 0))
    assert (diagonal.array.tolist(), flip.angles, measurement.bit) == ([1, 1j], (0.25,), 0)
    assert shift.bit is measurement.power is flip.levels is rotation.array is None


def test_the_instructions_are_a_read_only_snapshot():
    circuit = qx.Circuit(2).unitary(np.eye(2), 0, controls=[1])
    before = circuit.instructions
    with pytest.raises(AttributeError):
        before[0].name = "x"
    with pytest.raises(AttributeError):
        circuit.instructions = ()
    with pytest.raises(TypeError):
        before[0].controls[1] = 0
    with pytest.raises(ValueError, match="read-only"):
        before[0].array[0, 0] = 2
    assert (len(before), len(circuit.h(0).instructions)) == (1, 2)


@pytest.mark.parametrize("seed", range(5))
def test_a_circuit_can_be_rebuilt_from_its_instructions(seed):
    case, rebuilt = oracle.Case(seed, 4, names=list(GATES)), qx.Circuit(4)
    rebuilt.parameter("w", oracle.PARAMETERS)
    for gate in case.circuit.instructions:
        getattr(rebuilt, gate.name)(*gate.angles, *gate.wires, controls=gate.controls)
    assert_close(matrix_of(rebuilt, w=case.values)[:, 0], case.state())


def test_loops_and_conditions_hold_their_bodies():
    circuit = qx.Circuit(3)
    bit = circuit.measure(2)
    with circuit.scan(circuit.parameter("t", (5, 2))) as row:
        circuit.rx(row[1], 0)
        with circuit.when(bit, 0):
            circuit.x(1, controls=[0]).z(1)
    circuit.h(0)
    _, loop, last = circuit.instructions
    rotation, block = loop.body
    assert (loop.name, loop.count, loop.wires, loop.position, last.position) == ("loop", 5, (0, 1), 1, 4)
    assert (block.name, block.condition, block.position) == ("when", {0: 0}, 2)
    assert [(gate.name, gate.position) for gate in block.body] == [("x", 2), ("z", 3)]
    assert repr(rotation.angles[0]) == "<symbolic t[i0,1]>"
    with pytest.raises(ValueError, match="outside the body of its loop"):
        circuit.rx(rotation.angles[0], 0)
    assert list(circuit.count_ops().items()) == [("rx", 5), ("x", 5), ("z", 5), ("measure", 1), ("h", 1)]


def test_a_block_that_overwrites_its_bit_tests_a_flag():
    circuit = qx.Circuit(1)
    with circuit.when(bit := circuit.measure(0)):
        circuit.measure(0, into=bit)
        circuit.x(0)
    _, cleared, raised, block = circuit.instructions
    assert (cleared.name, cleared.bit, cleared.value, raised.body[0].value) == ("assign", 1, 0, 1)
    assert (block.condition, len(block.body)) == ({1: 1}, 2)


def test_a_location_survives_append_and_inverse():
    part = qx.Circuit(1)
    part._recording.location = Location("part.qasm", 7)
    with part.repeat(2):
        part.s(0)
    _, loop = qx.Circuit(2).h(0).append(part.inverse(), [1], controls=[0]).instructions
    assert (loop.location.file, loop.body[0].location.line) == ("part.qasm", 7)


@pytest.mark.parametrize("read", [lambda c: c.instructions, qx.Circuit.count_ops, qx.Circuit.depth])
def test_a_circuit_with_an_open_block_is_refused(read):
    circuit = qx.Circuit(1)
    assert not read(circuit)
    with circuit.repeat(2), pytest.raises(ValueError, match="still open"):
        read(circuit)


def add_random_body(random, circuit, level=0):
    """Add gates, measurements, conditions and loops. Return them unrolled, as (name, wires, bits)."""
    unrolled = []
    for _ in range(random.integers(1, 7)):
        wires = random.permutation(circuit.num_wires)[: random.choice([1, 1, 2, 2, 3])].tolist()
        bits = circuit._recording.bits
        if level < 3 and random.random() < 0.25:
            count = int(random.integers(8))
            with circuit.repeat(count):
                unrolled += add_random_body(random, circuit, level + 1) * count
        elif random.random() < 0.15:
            unrolled.append(("measure", wires[:1], [circuit.measure(wires[0])._number]))
        else:
            read = random.permutation(len(bits))[: random.choice([0, 0, 0, 1])].tolist()
            with circuit.when([bits[number] for number in read], [1] * len(read)):
                circuit.x(wires[0], controls=wires[1:])
            unrolled.append(("x", wires, read))
    return unrolled


@pytest.mark.parametrize("unrolling_cost", [0, 1, 10**9])
def test_depth_and_counts_are_qiskits(monkeypatch, unrolling_cost):
    qiskit = pytest.importorskip("qiskit.circuit")
    monkeypatch.setattr(depth, "_UNROLLING_COST", unrolling_cost)
    for seed in range(60):
        random = np.random.default_rng(seed)
        circuit = qx.Circuit(int(random.integers(1, 9)))
        unrolled = add_random_body(random, circuit)
        expected = qiskit.QuantumCircuit(circuit.num_wires, len(circuit._recording.bits))
        for name, wires, bits in unrolled:
            expected.append(qiskit.Instruction(name, len(wires), len(bits), []), wires, bits)
        assert (circuit.depth(), circuit.count_ops()) == (expected.depth(), dict(expected.count_ops()))
        assert sum(circuit.count_ops().values()) == len(circuit)


def test_the_depth_of_long_and_nested_loops_is_exact():
    chain = qx.Circuit(41).h(40)
    with chain.repeat(10**12):
        for wire in range(39):
            chain.cx(wire, wire + 1)
    assert chain.depth() == 39 + 2 * (10**12 - 1)  # each ladder starts two layers after the one before

    nested = qx.Circuit(2)
    with ExitStack() as stack:
        for _ in range(16):
            stack.enter_context(nested.repeat(5))
        nested.h(0).h(0).h(1).gphase(0.1)
    assert nested.depth() == 2 * 5**16


def test_a_global_phase_takes_a_layer_only_on_its_controls():
    circuit = qx.Circuit(1)
    with circuit.repeat(3):
        circuit.gphase(0.1)
    assert circuit.depth() == 0
    assert circuit.gphase(0.1, controls=[0]).depth() == 1
