"""The CPU's conformance checks, on the CUDA back end: emulated, or with --gpu on hardware."""

import numpy as np
import pytest

import qcompile as qx
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.workloads import build
from qcompile import ir, passes
from qcompile.backends.common import checkpoints
from qcompile.backends.cuda import execution, sweeps, workspace
from tests.backends.test_conformance import DTYPES, check
from tests.helpers.mixed_oracle import DYNAMIC, GATES, NOISE, Case
from tests.helpers.oracle import assert_close
from tests.methods.test_mixed_conformance import (
    check_bits,
    check_outputs,
    check_qudits,
    check_trajectories,
    force_histories,
    random_dims,
)
from tests.programs.test_campaign_derivatives import check_derivatives, draw_case

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(params=["general", "fused"])
def cuda(request):
    return {"device": "cuda", "tier": request.param}


@pytest.mark.parametrize(
    "order",
    [
        pytest.param("forward", marks=pytest.mark.slow),
        pytest.param("reversed", marks=pytest.mark.slow),
        "random",
    ],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_small_tiles_in_every_thread_order(cuda, gpu, machine, dtype, order):
    if gpu:
        gpu.order = order
    machine(tile=256, shared_tile=256, run=4, registers=4, backward_registers=4)
    assert check(110, 10, dtype=dtype, **cuda).stats.sweeps > 1


@pytest.mark.parametrize(("qubits", "options"), [(1, {}), (3, {"fusion": False})])
def test_few_qubits(cuda, qubits, options):
    check(200 + qubits, qubits, **options, **cuda)


def test_flips_and_swaps_folded_into_addresses(cuda):
    names = ("cx", "cx", "cx", "x", "swap", "ry", "rz", "rxx")
    assert "\n  permute" in check(350, 8, 70, names, disable=["relabel_swaps"], **cuda).ir("scheduled")


@pytest.mark.slow
def test_qudits_and_every_output(cuda, machine):
    machine(tile=30, shared_tile=30, run=1)
    case, _ = check_qudits(17, (4, 3, 2, 5, 3), count=10, **cuda)
    check_outputs(Case(2, (3, 2, 4), 6, GATES), **cuda)
    seeded = [
        qx.compile(case.circuit, qx.samples(500), disable=["pack_qudits"], **cuda | {"device": device})(
            case.values, seed=1
        )
        for device in ("cpu", "cuda")
    ]
    assert np.array_equal(*seeded)


@pytest.mark.slow
def test_density_matrices_with_few_checkpoints_and_a_small_stack(cuda, machine, monkeypatch):
    monkeypatch.setattr(checkpoints, "_BUDGET", 0)
    monkeypatch.setattr(workspace, "_STACK_BYTES", 8192)
    monkeypatch.setattr(sweeps, "_PART_BYTES", 8192)
    machine(tile=32, shared_tile=32, run=1)
    case = Case(7, (2, 2, 3), 14, GATES + NOISE + DYNAMIC)
    check_outputs(case, **cuda)
    check_bits(case, **cuda)


@pytest.mark.parametrize("rows_in_flight", [2, 64])
def test_batches_loops_and_given_starts(cuda, monkeypatch, rows_in_flight):
    monkeypatch.setattr(execution, "_MOST_ROWS", rows_in_flight)
    circuit, random = qx.Circuit(5), np.random.default_rng(0)
    x = circuit.parameter("x", 5)
    with circuit.scan(circuit.parameter("w", (40, 5))) as layer:
        for wire in range(5):
            circuit.ry(layer[wire] * x[wire], wire).cx(wire, (wire + 1) % 5)
    values = {"x": random.normal(size=(5, 5)), "w": random.normal(size=(40, 5))}
    start = np.exp(1j * random.normal(size=32)) / np.sqrt(32)
    outputs = qx.state(), qx.expval([qx.Z(0), x[1] * qx.X(2)])
    cotangents = random.normal(size=(5, 32)), random.normal(size=(5, 2))
    found = []
    for device in ("cpu", "cuda"):
        program = qx.compile(circuit, outputs, **cuda | {"device": device})
        results, pullback = program.linearize(values, initial_state=start, wrt=["x", "w", "initial_state"])
        found.append([*results, *pullback(cotangents).values(), *program({**values, "x": np.empty((0, 5))})])
    for expected, actual in zip(*found, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("tfim:16:2", "complex64"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("hea:20:2", "complex64"),
                ("qaoa:18:2", "complex128"),
                ("entangling:16:3", "complex128"),
                ("uccsd:10:4", "complex128"),
            ]
        ),
    ],
)
def test_wide_states_on_real_tiles(cuda, name, dtype):
    """The state is checked against the NumPy interpreter, and the gradient against the CPU's."""
    workload = build(name)
    circuit, values = build_circuit(workload), workload.angles()
    program = qx.compile(circuit, dtype=dtype, **cuda)
    expected = ir.interpret(ir.parse(program.ir("lowered")), {"theta": values})
    scale = np.sqrt(len(expected))  # or every amplitude would be within the tolerance of zero
    assert_close(scale * program(values), scale * expected, dtype)
    found = qx.compile(circuit, energy(workload), dtype=dtype, **cuda).value_and_grad(values)
    assert_close(
        np.append(*found), np.append(*qx.compile(circuit, energy(workload)).value_and_grad(values)), dtype
    )


@pytest.mark.slow
def test_a_gate_too_wide_for_shared_memory(cuda):
    case = Case(8, (2,) * 12, 0, GATES)
    case.circuit.unitary(case.unitary(1024), *range(10)).ry(case.weights[0], 3)
    cpu, cuda = (
        qx.compile(case.circuit, qx.expval(case.observable), **cuda | {"device": device})
        for device in ("cpu", "cuda")
    )
    assert_close(np.append(*cuda.value_and_grad(case.values)), np.append(*cpu.value_and_grad(case.values)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_settings(cuda, machine, monkeypatch, seed):
    random = np.random.default_rng(seed)
    tile, dtype = 2 ** int(random.integers(3, 9)), str(random.choice(DTYPES))
    machine(tile=tile, shared_tile=tile, run=int(random.choice([1, 4])))
    options = {"disable": [name for name in passes.__all__ if random.random() < 0.15], **cuda}
    if seed % 4 < 2:
        check(1000 + seed, int(random.integers(5, 11)), 50, None, dtype, **options)
    elif seed % 4 == 2:
        check_qudits(seed, random_dims(seed, 3000), dtype, **options)
    else:
        check_outputs(Case(seed, random_dims(seed, 40), 14, GATES + DYNAMIC + NOISE), dtype, **options)


@pytest.mark.slow
def test_histories_and_trajectories(cuda, monkeypatch):
    force_histories(monkeypatch, 1 << 10)
    check_bits(Case(12, (2, 2, 2), 10, GATES + DYNAMIC + DYNAMIC), method="statevector", **cuda)
    check_trajectories(Case(7, (2, 2), 6, GATES + NOISE), **cuda)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_derivatives_matrices_and_snapshots(cuda, machine, seed):
    machine(tile=32, shared_tile=32, run=1)
    case = draw_case(seed)
    check_derivatives(case, {"dtype": DTYPES[seed // 2 % 2], "method": None, **cuda})
