"""Each pass as IR before and after, and the shape of whole schedules at a width that no state would fit."""

import math
from collections import Counter

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir, passes
from qcompile.ir.limits import Limits

PARAMETERS = "parameter $a parameter $b"
CX = "permute q1 [1 0] if q0=1"
SWAP = "permute q0 q2 [0 2 1 3]"
REFLECTION = "dense q0 [[0.6, 0.8], [0.8, -0.6]]"


def check(run_pass, header, before, after=None):
    """The pass turns `before` into `after`, or else leaves it alone, and the amplitudes stay the same."""
    module = ir.parse(f"{header} {PARAMETERS} {before}")
    result = run_pass(module)
    ir.verify(result)
    expected = module if after is None else ir.parse(f"{header} {PARAMETERS} {after}")
    assert ir.to_text(result) == ir.to_text(expected)
    assert_equivalent(result, module)


def assert_equivalent(result, module):
    random = np.random.default_rng(0)
    start = random.normal(size=(math.prod(module.dims), 2)) @ [1, 1j] if module.start == "given" else None
    states = [ir.interpret(each, {"a": 0.7, "b": -1.9}, start) for each in (result, module)]
    np.testing.assert_allclose(*states, atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param("rotate X0 ($a) rotate X0 ($b)", "rotate X0 ($a + $b)", id="angles add"),
        pytest.param("rotate X0 ($a) rotate X0 (-$a)", "", id="inverse rotations"),
        pytest.param(f"{CX} rotate Y1 ($a) rotate Y1 (-$a) {CX}", "", id="nested inverses"),
        pytest.param(f"{REFLECTION} {REFLECTION}", "", id="inverse matrices"),
        pytest.param(f"rotate Z0 ($a) {CX} rotate Z0 ($b) {CX}", "rotate Z0 ($a + $b)", id="past a control"),
        pytest.param(f"rotate Z1 ($a) {CX} rotate Z1 ($b)", None, id="not past a target"),
        pytest.param("rotate X0 ($a) if q1=1 rotate X0 ($b) if q1=0", None, id="not with other controls"),
        pytest.param("rotate X0 (pi) rotate X0 (pi)", "rotate X0 (2*pi)", id="one turn is a sign"),
        pytest.param("rotate X0 (pi) rotate X0 (3*pi)", "", id="two turns are nothing"),
        pytest.param(
            "rotate X0 ($a) loop i0 2 { rotate X0 ($b) rotate Z0 ($b) }", None, id="not into a loop"
        ),
    ],
)
def test_cancel_and_merge(before, after):
    check(passes.cancel_and_merge, "wires 2", before, after)


HADAMARD = "dense q0 [[0.7071067811865476, 0.7071067811865476], [0.7071067811865476, -0.7071067811865476]]"
LADDER, REDDAL = f"{CX} permute q2 [1 0] if q1=1", f"permute q2 [1 0] if q1=1 {CX}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(f"{CX} rotate Z1 ($a) {CX}", "rotate Z0 Z1 ($a)", id="cx rz cx"),
        pytest.param(
            f"{HADAMARD} rotate X2 (pi/2) {LADDER} rotate Z2 ($a) {REDDAL} {HADAMARD} rotate X2 (-pi/2)",
            "rotate X0 Z1 Y2 ($a)",
            id="basis changes around a ladder",
        ),
        pytest.param(
            "rotate X0 (pi/2) rotate Z0 ($a) rotate X0 (7*pi/2)", "rotate Y0 ($a)", id="angles modulo 4 pi"
        ),
        pytest.param(
            "rotate X0 (pi/2) rotate Z0 ($a) rotate X0 (3*pi/2)",
            "rotate Y0 ($a) rotate I (-2*pi)",
            id="a whole turn leaves its sign",
        ),
        pytest.param(f"{CX} rotate Z1 ($a) rotate X1 ($b) {CX}", None, id="not around two rotations"),
        pytest.param("rotate X0 (0.3) rotate Z0 ($a) rotate X0 (-0.3)", None, id="not unless Clifford"),
        pytest.param("rotate X0 ($b) rotate Z0 ($a) rotate X0 (-$b)", None, id="not if trained"),
    ],
)
def test_recognize_rotations(before, after):
    check(passes.recognize_rotations, "wires 3", before, after)


def test_the_h4_ansatz_is_160_pauli_rotations_and_four_flips(corpus):
    lowered = ir.parse(qx.compile(qx.load(corpus / "tangelo" / "H4_UCCSD.qasm")).ir("lowered"))
    kinds = Counter(type(operation).__name__ for operation in passes.recognize_rotations(lowered).body)
    assert kinds == {"Rotation": 160, "Permutation": 4}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param("rotate X0 ($a) rotate X1 ($b)", "layout 0 rotate X0 ($a)", id="another wire"),
        pytest.param(f"rotate X0 ($a) {CX} rotate Z0 ($b)", "layout 0 rotate X0 ($a)", id="what commutes"),
        pytest.param(
            "rotate X2 ($a) rotate X1 ($a) rotate X0 Z1 ($b)",
            "layout 0 1 rotate X1 ($a) rotate X0 Z1 ($b)",
            id="the cone widens",
        ),
        pytest.param(
            "loop i0 2 { rotate X2 ($a) rotate X0 Z1 ($b) rotate X1 ($a) }",
            "layout 0 1 loop i0 2 { rotate X0 Z1 ($b) rotate X1 ($a) }",
            id="through iterations",
        ),
    ],
)
def test_prune_light_cone(before, after):
    header, readout = f"wires 3 {PARAMETERS} start zero", "read probabilities q0"
    module, expected = (ir.parse(f"{header} {body} {readout}") for body in (before, after))
    assert ir.to_text(passes.prune_light_cone(module)) == ir.to_text(expected)
    states = (ir.interpret(each, {"a": 0.7, "b": -1.9}).reshape(2, 4) for each in (module, expected))
    np.testing.assert_allclose(*((abs(state) ** 2).sum(axis=1) for state in states), atol=1e-10, rtol=0)


@pytest.mark.parametrize("fusion", [True, False])
def test_a_shallow_circuit_on_a_hundred_wires_runs(fusion):
    circuit = qx.Circuit(100)
    angles, coupling = circuit.parameter("angles", 100), circuit.parameter("coupling")
    for wire in range(100):
        circuit.ry(angles[wire], wire)
    for wire in range(99):
        circuit.rzz(coupling, wire, wire + 1)
    values = {"angles": np.random.default_rng(0).normal(size=100), "coupling": 0.8}
    value, gradient = qx.compile(circuit, qx.expval(qx.X(50)), fusion=fusion).value_and_grad(values)
    left, own, right = values["angles"][49:52]
    neighbours = np.cos(0.8) ** 2 - np.sin(0.8) ** 2 * np.cos(left) * np.cos(right)
    assert value == pytest.approx(np.sin(own) * neighbours, abs=1e-10)
    assert gradient["angles"][50] == pytest.approx(np.cos(own) * neighbours, abs=1e-10)
    assert np.flatnonzero(gradient["angles"]).tolist() == [49, 50, 51]


def test_unroll_loops_peels_the_odd_iterations_and_keeps_a_loop():
    layer = " ".join(f"rotate X{wire} ($a * i0) rotate Z{wire} Z3 ($b)" for wire in range(3))
    module = ir.parse(f"wires 4 {PARAMETERS} loop i0 35 {{ {layer} }}")
    result = passes.unroll_loops(module, Limits(lanes=0, shared_tile=2))
    *peeled, loop = result.body
    assert (len(peeled), loop.count, len(loop.body)) == (3 * 6, 2, 16 * 6)
    assert_equivalent(result, module)


@pytest.mark.parametrize(
    ("header", "before", "after"),
    [
        (
            "wires 3 start zero",
            f"rotate X0 ($a) {SWAP} rotate Y0 ($b)",
            "layout 0 1 2 rotate X2 ($a) rotate Y0 ($b)",
        ),
        ("wires 3", f"rotate X0 ($a) {SWAP}", None),
        (
            "wires 3 start zero",
            f"rotate X0 ($a) {SWAP} permute q1 q2 [0 2 1 3]",
            "layout 0 1 2 rotate X1 ($a)",
        ),
        ("wires 3 start zero", f"rotate X0 ($a) {SWAP} if q1=1", None),
        ("wires 3 start zero", f"loop i0 3 {{ rotate X0 ($a) {SWAP} }}", None),
    ],
    ids=["zero start", "not from a given start", "a cycle", "not if controlled", "not in a loop"],
)
def test_relabel_swaps(header, before, after):
    check(passes.relabel_swaps, header, before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(
            f"{REFLECTION} rotate X1 ($a) permute q0 [1 0] diagonal q0 [1, 1j]",
            "dense q0 [[0.8, -0.6], [0.6j, 0.8j]] rotate X1 ($a)",
            id="constants multiply",
        ),
        pytest.param("rotate X0 ($a) rotate Y1 ($b) rotate Z0 Z1 ($a)", None, id="sparse gates stay"),
    ],
)
def test_fuse_dense(before, after):
    check(passes.fuse_dense, "wires 2", before, after)


def test_fuse_dense_keeps_the_members_of_a_long_trained_run():
    run = "rotate X0 ($a) rotate Y0 ($b) " * 6
    check(passes.fuse_dense, "wires 14", run, f"block q0 {{ {run} }}")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(
            "rotate Z0 Z1 ($a) rotate X2 (0.1) rotate Z1 (0.2) rotate Z1 Z2 ($b)",
            "rotate X2 (0.1) rotate Z0 Z1 ($a), Z1 (0.2), Z1 Z2 ($b)",
            id="one table",
        ),
        pytest.param(
            "rotate Z1 ($a) if q0=1 rotate Z2 ($b)",
            "rotate Z1 (0.5 * $a), Z0 Z1 (-0.5 * $a), Z2 ($b)",
            id="a control becomes words",
        ),
        pytest.param("rotate Z0 ($a) rotate X0 (0.1) rotate Z0 Z1 ($b)", None, id="not past a move"),
    ],
)
def test_merge_diagonals(before, after):
    check(passes.merge_diagonals, "wires 3", before, after)


def test_schedule_sweeps_runs_ahead_on_the_wires_of_a_tile():
    check(
        lambda module: passes.schedule_sweeps(module, Limits(lanes=0, tile=2, run=1)),
        "wires 2",
        "rotate X0 ($a) rotate X1 ($a) rotate Y0 ($b) rotate Y1 ($b) rotate Z0 Z1 ($a)",
        """sweep tile [0] { rotate X0 ($a) rotate Y0 ($b) }
           sweep tile [1] { rotate X1 ($a) rotate Y1 ($b) rotate Z0 Z1 ($a) }""",
    )


def test_schedule_sweeps_without_fusion_keeps_the_order():
    check(
        lambda module: passes.schedule_sweeps(module, fuse=False),
        "wires 1",
        "rotate X0 ($a) rotate Y0 ($b)",
        "sweep tile [0] { rotate X0 ($a) } sweep tile [0] { rotate Y0 ($b) }",
    )


def test_schedule_kernels_runs_ahead_on_the_wires_in_registers():
    check(
        lambda module: passes.schedule_kernels(module, Limits(lanes=0, registers=2)),
        "wires 2",
        "sweep tile [0] [1] { rotate X0 ($a) rotate X1 ($a) rotate Y0 ($b) rotate Y1 ($b) }",
        """sweep tile [0] [1] {
             kernel [0] { rotate X0 ($a) rotate Y0 ($b) }
             kernel [1] { rotate X1 ($a) rotate Y1 ($b) }
           }""",
    )


def test_skip_zero_tiles_needs_a_zero_start():
    sweeps = "sweep tile [0] %s { rotate X0 ($a) } sweep tile [1] %s { rotate X1 ($b) }"
    check(passes.skip_zero_tiles, "wires 3 start zero", sweeps % ("", ""), sweeps % ("zero 1 2", "zero 2"))
    check(passes.skip_zero_tiles, "wires 3", sweeps % ("", ""))


WIDE, LAYERS = 40, 4


def ising():
    circuit = qx.Circuit(WIDE)
    for layer in circuit.parameter("theta", (LAYERS, WIDE, 2)):
        for wire in range(WIDE):
            circuit.rx(layer[wire, 0], wire)
        for wire in range(WIDE - 1):
            circuit.rzz(layer[wire, 1], wire, wire + 1)
    return circuit


def fourier():
    circuit = qx.Circuit(WIDE)
    for wire in range(WIDE):
        circuit.h(wire)
        for other in range(wire + 1, WIDE):
            circuit.cp(np.pi / 2 ** (other - wire), other, wire)
    for wire in range(WIDE // 2):
        circuit.swap(wire, WIDE - 1 - wire)
    return circuit


def count_sweeps(program, **options):
    return len(ir.parse(program.ir("scheduled", **options)).body)


@pytest.fixture
def fixed_machine(machine):
    machine(256, tile=1024, run=4)


@pytest.mark.usefixtures("fixed_machine")
class TestFortyQubits:
    def test_layers_of_local_gates_take_few_sweeps_forward_and_back(self):
        program = qx.compile(ising(), qx.expval(sum(map(qx.X, range(WIDE)))), method="statevector")
        assert 1 < count_sweeps(program) <= 16
        assert 1 < count_sweeps(program, adjoint=True) <= 16

    def test_without_fusion_each_gate_is_a_sweep(self):
        circuit = ising()
        assert count_sweeps(qx.compile(circuit, fusion=False)) == len(circuit)

    def test_a_fourier_transform_takes_few_sweeps_and_fewer_operations_than_gates(self):
        program = qx.compile(fourier())
        assert 1 < count_sweeps(program) <= 10
        assert program.stats.operations < program.stats.gates / 2

    def test_a_circuit_and_its_inverse_leave_nothing(self):
        circuit = ising()
        circuit.append(circuit.inverse(), share=True)
        assert count_sweeps(qx.compile(circuit)) == 0

    def test_a_pauli_rotation_on_every_wire_is_one_sweep(self):
        word = qx.PauliSum.from_labels([("XYZY" * (WIDE // 4), 1)], label_order="wire0_first")
        assert count_sweeps(qx.compile(qx.Circuit(WIDE).pauli_rotation(0.3, word))) == 1
