"""With public names only, users can run edited IR, plug in passes, and see what the compiler did."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir
from tests.helpers.user_passes import halve_rotations, through_text

T = np.array([0.3, -0.8])


def ansatz():
    circuit = qx.Circuit(3)
    t = circuit.parameter("t", (2,))
    return circuit.ry(t[0], 0).h(1).cx(0, 1).rz(t[1], 1).cx(0, 1).h(1).x(2).x(2)


ENERGY = qx.expval(qx.Z(0) + 2 * qx.Z(1) + 5)


def energy(t):
    return np.cos(t[0]) + 2 * np.cos(t[1]) + 5


def run(text, *arguments, **keywords):
    return qx.compile(ir.parse(text))(*arguments, **keywords)


# Running IR


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("stage", ["lowered", "cancel_and_merge", "schedule_sweeps", "optimized"])
def test_an_edited_dump_runs_and_differentiates(stage, dtype):
    text = qx.compile(ansatz(), ENERGY, dtype=dtype).ir(stage)
    value, gradient = qx.compile(ir.parse(text.replace("($t[0])", "(3*$t[0])"))).value_and_grad(T)
    assert np.isclose(value, energy([3 * T[0], T[1]]))
    assert np.allclose(gradient, [-3 * np.sin(3 * T[0]), -2 * np.sin(T[1])])


def test_every_kind_of_readout_gives_its_result():
    outputs = (
        qx.state(),
        qx.probabilities([1, 0]),
        qx.expval([qx.Z(0), qx.X(1)]),
        qx.variance(qx.Z(0) + qx.Z(1)),
        qx.density_matrix([1]),
        qx.fidelity([0.6, 0.8j], [1]),
        qx.samples(20, [0, 1]),
    )
    program = qx.compile(ansatz(), outputs)
    again = pickle.loads(pickle.dumps(qx.compile(program.module("lowered"))))
    for ours, expected in zip(again([T, -T], seed=1), program([T, -T], seed=1), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-14, strict=True)


def test_a_lowered_module_takes_any_start_and_an_optimized_one_refuses():
    program, start = qx.compile(qx.Circuit(2).x(0).swap(0, 1)), np.array([0, 0.6, 0.8, 0])
    assert np.allclose(qx.compile(program.module("lowered"))(initial_state=start), [0.8, 0, 0, 0.6])
    for stage in ("relabel_swaps", "optimized"):
        with pytest.raises(ValueError, match=r"optimized for a start from \|0…0⟩"):
            qx.compile(program.module(stage))(initial_state=start)


Z = "read expval 1 { observe Z0 (1) -> 0 }"
FLIP = "channel q0 branch ({}) (1) [[1, 0], [0, 1]] branch ({}) (1) [[0, 1], [1, 0]]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wires 1", "one readout"),
        (f"wires 1 adjoint {Z}", "adjoint module"),
        (f"wires 1 start resumed {Z}", "one stage"),
        ("wires 1 read fidelity q0", "does not hold a fidelity's target"),
        ("wires 1 read samples 0 q0", "at least 1"),
        (f"wires 1 linear q0 (1) [[1, 0], [0, 0]] {Z}", "only on doubled wires.*`linear q0"),
        (f"wires 2 fresh 1 bits 1 rotate X1 (0.1) {Z}", "a bit can only be a gate's control"),
        ("wires 2 fresh 1 bits 1 read density q1", "only probabilities and samples can read a bit"),
        ("wires 2 doubled 1 read probabilities q1", "row wires"),
        ("wires 2 doubled 1 read state", "with a density matrix the state is mixed"),
        (
            "wires 2 rotate X0 X1 (1) reset q0 read variance 1 { observe Z1 (1) -> 0 }",
            "read the expval of H and of H²",
        ),
        (f"wires 1 {FLIP.format(0.5, 0.6)} {Z}", "preserve the trace"),
        (f"wires 1 {FLIP.format(1.5, -0.5)} {Z}", "no negative weight"),
    ],
)
def test_ir_that_cannot_run_is_refused_by_name(text, message):
    with pytest.raises(ValueError, match=message):
        qx.compile(ir.parse(text))


def test_a_trained_channel_of_a_module_is_checked_in_each_call():
    program = qx.compile(ir.parse(f"wires 1 parameter $p {FLIP.format('1 - $p', '$p')} {Z}"))
    assert np.allclose(program.value_and_grad(0.1), [0.8, -2])
    with pytest.raises(ValueError, match="at these values, in `channel q0"):
        program([0.5, 1.2])


def test_a_module_brings_its_own_output():
    with pytest.raises(ValueError, match="its own readouts"):
        qx.compile(ir.parse(f"wires 1 {Z}"), qx.probabilities())


def test_a_rotation_of_many_words_needs_no_huge_table():
    words = ", ".join(f"Z{wire} Z{wire + 1} (0.1)" for wire in range(13))
    hadamards = " ".join(f"rotate Y{wire} (1.5707963267948966)" for wire in range(14))
    value = run(f"wires 14 {hadamards} rotate {words} read expval 1 {{ observe X5 (1) -> 0 }}")
    assert np.isclose(value, np.cos(0.1) ** 2)


# Passes


def over_rotate(module, factor=1.1):
    def scale(operation):
        if isinstance(operation, ir.Rotation):
            operation = replace(
                operation, terms=[t._replace(weight=factor * t.weight) for t in operation.terms]
            )
        return [operation]

    return replace(module, body=ir.map_operations(module.body, scale))


def flip_at_the_end(module):
    branches = [ir.Branch(0.9, [ir.Summand(1, np.eye(2))]), ir.Branch(0.1, [ir.Summand(1, np.eye(2)[::-1])])]
    return replace(module, body=[*module.body, ir.Channel([0], branches)])


def test_a_users_pass_changes_values_and_every_derivative():
    program = qx.compile(ansatz(), ENERGY, passes=[through_text, over_rotate, halve_rotations])
    slopes = -1.1 * np.sin(1.1 * T) * [1, 2]
    value, gradient = pickle.loads(pickle.dumps(program)).value_and_grad(T)
    assert np.allclose([value, *gradient], [energy(1.1 * T), *slopes])
    assert np.allclose(program.parameter_shift(T), slopes)
    assert np.isclose(program.metric_tensor(T)[0, 0], 1.1**2 / 4)
    assert np.isclose(program(T, initial_density=np.diag(np.eye(8)[0])), value)


def test_a_pass_does_not_touch_the_change_of_basis_for_shots():
    circuit = qx.Circuit(1).h(0)
    output = qx.expval(qx.X(0), shots=1000, grouping="qubitwise")
    assert np.isclose(qx.compile(circuit, output, passes=[partial(over_rotate, factor=2)])(seed=0), 1)


def test_a_pass_sees_the_start_and_the_readouts_of_each_use():
    seen = []

    def spy(module):
        seen.append((module.start, module.readouts[0].kind))
        return module

    program = qx.compile(ansatz(), ENERGY, passes=[spy, qx.passes.relabel_swaps, qx.passes.prune_light_cone])
    program(T, initial_state=np.eye(8)[1])
    assert np.allclose(program.kernel_matrix([T, -T]), qx.compile(ansatz()).kernel_matrix([T, -T]))
    assert seen == [("zero", "expval"), ("given", "expval"), ("zero", "state")]


def test_a_pass_may_add_noise():
    outputs = qx.purity([0, 1]), qx.variance(qx.Z(0))
    noisy = qx.compile(ansatz(), outputs, passes=[flip_at_the_end])
    assert np.allclose(noisy(T), qx.compile(ansatz().bit_flip(0.1, 0), outputs)(T))
    with pytest.raises(ValueError, match="with noise the state is mixed"):
        qx.compile(ansatz(), passes=[flip_at_the_end])


def appending(operation):
    return lambda module: replace(module, body=(*module.body, operation))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda module: None, "must return a Module"),
        (lambda module: 1 / 0, "failed: ZeroDivisionError"),
        (appending(ir.Permutation((7,), (1, 0))), "wire 7 is outside.*`permute q7"),
        (appending(ir.Dense((0,), np.ones((2, 2)))), "not unitary"),
        (appending(ir.Dense((0,), "H")), "wrong type"),
        (appending("h q0"), "holds operations, not str"),
        (lambda module: replace(module, readouts=()), "one readout"),
        (lambda module: replace(module, readouts=module.readouts * 2), "changed the readouts"),
        (lambda module: replace(module, dims=(2,) * 4), "changed the module's dims"),
    ],
)
def test_a_pass_that_breaks_the_ir_is_named(change, message):
    def broken(module):
        return change(module)

    with pytest.raises(qx.QCompileError, match=f"the pass 'broken' .*{message}"):
        qx.compile(ansatz(), ENERGY, passes=[through_text, broken])


def test_a_checkpoint_knows_the_passes(tmp_path):
    train = partial(qx.train, params=T, steps=2, checkpoint=tmp_path / "run.npz")
    train(qx.compile(ansatz(), ENERGY, passes=[over_rotate]))
    with pytest.raises(ValueError, match="IR"):
        train(qx.compile(ansatz(), ENERGY, passes=[partial(over_rotate, factor=2)]))


# Looking


def test_the_ir_after_each_pass_is_the_module_and_names_its_gates():
    program = qx.compile(ansatz(), ENERGY, passes=[halve_rotations])
    for stage in (
        "lowered",
        "halve_rotations",
        "recognize_rotations",
        "fuse_dense",
        "optimized",
        "scheduled",
    ):
        assert (
            ir.parse(program.ir(stage, origins=True)) == program.module(stage) == ir.parse(program.ir(stage))
        )
    assert [len(program.module(stage).body) for stage in ("lowered", "halve_rotations")] == [8, 10]
    lines = qx.compile(ansatz(), ENERGY).ir("cancel_and_merge", origins=True).splitlines()
    assert [line for line in lines if line.startswith("rotate")] == [
        "rotate Y0 ($t[0])  # gate 0",
        "rotate Z0 X1 ($t[1])  # gates 1, 2, 3, 4, 5",
    ]


def test_origins_are_the_positions_of_the_instructions():
    circuit = qx.Circuit(2).h(0)
    circuit.measure(0)
    with circuit.repeat(3):
        circuit.rx(0.1, 1)
    circuit.ry(0.2, 1)
    *_, loop, last = qx.compile(circuit, qx.expval(qx.Z(1))).module("lowered").body
    assert [each.origins[0].position for each in (*loop.body, last)] == [2, circuit.instructions[-1].position]


def test_a_stage_that_does_not_exist_lists_those_that_do():
    with pytest.raises(ValueError, match=r"'lowered', .*'prune_light_cone', .*got 'fuse_dense'"):
        qx.compile(ansatz(), ENERGY, fusion=False).ir("fuse_dense")


def test_histories_have_a_module_for_each_stage():
    circuit = qx.Circuit(1).h(0).reset(0).h(0)
    program = qx.compile(circuit, qx.probabilities(), method="histories")
    assert (
        program.ir("schedule_sweeps").count("qcompile-ir")
        == program.ir("scheduled").count("qcompile-ir")
        == 3
    )
    assert np.allclose(qx.compile(program.module())(), 0.5)
    assert program.explain().count("schedule_sweeps") == 1
    with pytest.raises(ValueError, match="3 modules"):
        program.module("scheduled")


def test_explain_gives_the_method_the_passes_and_the_sweeps():
    program = qx.compile(ansatz().depolarize(0.1, 0), ENERGY, passes=[halve_rotations])
    text = program.explain(gradient=True)
    rows = {line.split()[0]: line for line in text.splitlines() if line}
    assert text.startswith("The gradient uses the method 'density', because it is the quickest exact method.")
    assert "the density matrix of 2 wires" in text
    assert "refused: it cannot hold the noise of `channel q0" in rows["statevector"]
    assert "operations 9 -> 11" in rows["halve_rotations"]
    assert "wires 3 -> 2" in rows["prune_light_cone"]
    assert rows["relabel_swaps"].endswith("nothing")
    assert "backward" in text.splitlines()[-1]
    assert program.stats.method == "density"
