"""Random circuits over the whole gate table, against the oracle."""

from functools import cache

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir, passes
from tests.helpers.oracle import Case, assert_close, derivative

DTYPES = ["complex128", "complex64"]
SMALL_TILES = {"tile": 4, "run": 1}


@cache
def reference(*arguments):
    case = Case(*arguments)
    return case, case.state(), case.energy(), derivative(case.energy, case.values)


def check(seed, dims, count=30, names=None, dtype="complex128", **options):
    case, state, energy, gradient = reference(seed, dims, count, names)
    program = qx.compile(case.circuit, dtype=dtype, **options)
    ir.parse(program.ir("scheduled"))  # parsing verifies
    result = program(case.values)
    assert result.dtype == dtype
    assert_close(result, state, dtype)
    program = qx.compile(case.circuit, qx.expval(case.observable), dtype=dtype, **options)
    ir.parse(program.ir("scheduled", adjoint=True))
    assert_close(program(case.values), energy, dtype)
    value, slope = program.value_and_grad(case.values)
    assert_close(value, energy, dtype)
    assert_close(slope, gradient, dtype)
    return program


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("qubits", range(1, 10))
def test_every_width_from_one_qubit(qubits, dtype):
    check(qubits, qubits, dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bits", [128, 256, 512])
@pytest.mark.parametrize(
    "qubits", [pytest.param(6, marks=pytest.mark.slow), 8, pytest.param(10, marks=pytest.mark.slow)]
)
def test_small_tiles_at_every_vector_width(machine, qubits, bits, dtype):
    machine(bits, **SMALL_TILES)
    program = check(100 + qubits, qubits, dtype=dtype, threads=3)
    lanes = bits // (32 if dtype == "complex64" else 64)
    assert f"<{lanes} x " in program.source()
    assert program.stats.sweeps > 1 or 2**qubits <= 4 * lanes


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("qubits", [3, 8])
def test_fusion_off(machine, qubits, dtype):
    machine(**SMALL_TILES)
    program = check(200 + qubits, qubits, dtype=dtype, fusion=False)
    assert program.stats.sweeps == program.stats.operations


@pytest.mark.parametrize("name", passes.__all__)
def test_each_pass_off(machine, name):
    machine(tile=8, run=1)
    check(300, 8, 40, disable=[name])


@pytest.mark.parametrize("name", passes.__all__)
def test_each_pass_is_a_function_that_keeps_the_meaning(name):
    case = Case(301, 5, 60)
    module = ir.parse(qx.compile(case.circuit).ir("lowered"))
    if name in ("schedule_kernels", "skip_zero_tiles"):
        module = passes.schedule_sweeps(module)
    result = getattr(passes, name)(module)
    ir.verify(result)
    assert_close(ir.interpret(result, {"w": case.values}), case.state())


@pytest.mark.parametrize("tile", [8, 4096])
@pytest.mark.parametrize("seed", range(2))
def test_flips_and_swaps_folded_into_addresses(machine, seed, tile):
    machine(128, tile=tile, run=1)
    names = ("cx", "cx", "cx", "x", "swap", "ry", "rz", "rxx")
    program = check(350 + seed, 8, 70, names, disable=["relabel_swaps"])
    assert "\n  permute" in program.ir("scheduled")


def test_past_the_kernel_cap_operations_run_one_to_a_kernel(machine):
    machine(kernel_count=1, tile=16)
    scheduled = ir.parse(check(400, 8, 40).ir("scheduled"))
    kernels = [kernel for sweep in scheduled.body for kernel in sweep.body if hasattr(kernel, "body")]
    assert sum(len(kernel.body) > 1 for kernel in kernels) == 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dims", [(3, 2, 4, 2, 2, 3), (3, 3, 5), (2, 2, 2, 3, 2, 2, 2, 2)])
def test_mixed_dimensions(machine, dims, dtype):
    machine(256, tile=12, run=1)
    names = ("unitary", "unitary", "diagonal", "gphase") + ("ry", "rzz", "cx", "pauli_rotation") * (2 in dims)
    check(500, dims, 20, names, dtype, threads=2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("pair", [(0, 1), (5, 0), (4, 5)])
def test_trained_gates_in_a_dense_block(machine, monkeypatch, pair, dtype):
    # Binding a block costs more than it saves on a state this small, so the cost model is told otherwise.
    monkeypatch.setattr("qcompile.passes.dense._Costs.of_block", lambda *_: 1)
    machine(256, tile=8, run=1)
    case, inner = Case(600, 6, 8), Case(601, 2, 25)
    for step in inner.steps:
        step.wires, step.controls = (
            [pair[w] for w in step.wires],
            {pair[w]: x for w, x in step.controls.items()},
        )
        step.add_to(case.circuit, case.weights)
    case.steps += inner.steps
    program = qx.compile(case.circuit, qx.expval(case.observable), dtype=dtype)
    assert "block" in program.ir("optimized", adjoint=True)
    value, gradient = program.value_and_grad(case.values)
    assert_close(value, case.energy(), dtype)
    assert_close(gradient, derivative(case.energy, case.values), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("angle", [np.pi, -np.pi, 3 * np.pi, np.pi + 1e-7, 3.0, 1e6 + 0.5])
def test_rotations_whose_cosines_vanish(angle, dtype):
    circuit = qx.Circuit(8)
    angles = circuit.parameter("angles", (3, 8))
    for layer in range(3):
        for wire in range(8):
            circuit.rx(angles[layer, wire], wire)
    observable = sum(1e6 * qx.Y(wire) + 1e6 * qx.Z(wire) for wire in range(8))
    program = qx.compile(
        circuit, qx.expval(observable), dtype=dtype, disable=["cancel_and_merge", "fuse_dense"]
    )
    value, gradient = program.value_and_grad(np.full((3, 8), angle))
    assert_close(value / 1e6, 8 * (np.cos(3 * angle) - np.sin(3 * angle)), dtype)
    assert_close(gradient / 1e6, np.full((3, 8), -np.sin(3 * angle) - np.cos(3 * angle)), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_random_settings(machine, seed):
    random = np.random.default_rng(seed)
    machine(
        int(random.choice([128, 256, 512])),
        tile=2 ** int(random.integers(1, 7)),
        run=int(random.choice([1, 2])),
    )
    names = [None, None, ("rx", "ry", "rz", "cx", "cz", "h", "x", "swap", "rzz", "cp", "t")][seed % 3]
    disable = [name for name in passes.__all__ if random.random() < 0.15]
    dtype, threads = str(random.choice(DTYPES)), int(random.integers(1, 4))
    check(1000 + seed, int(random.integers(5, 11)), 50, names, dtype, disable=disable, threads=threads)
