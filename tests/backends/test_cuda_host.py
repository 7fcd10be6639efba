"""The CUDA back end's host code, on the emulated driver; and that the emulator catches what it should."""

import ctypes.util
import gc
import math
import pickle
import re
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import qcompile as qx
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.workloads import build
from qcompile.backends.cuda import toolkit
from qcompile.backends.cuda.encoding import encode
from qcompile.cli import main
from qcompile.codegen.cuda.calling import LAUNCH, PHASE, SELECTOR
from qcompile.codegen.cuda.limits import Card
from qcompile.codegen.cuda.straight_shapes import StraightSweep
from tests.helpers.gpu_emulator import MAJOR, SHARED
from tests.helpers.oracle import assert_close

ISING, SMALL = build("tfim:14:2"), build("hea:10:2")
ORDERS = ("forward", "reversed", "random")
TIERS = ("general", "fused")


def on_gpu(workload, output=None, **options):
    return qx.compile(
        build_circuit(workload), output or qx.state(), **{"device": "cuda", "tier": "general", **options}
    )


ising = partial(on_gpu, ISING)


def device_plan(program, tier, gradient):
    tiers = program._engine.on_device("cuda").tiers("by parameters" if gradient else "none")
    return encode(getattr(tiers, tier).executable.schedule, Card())


def sweeps_of(emulator):
    return [kernel for kernel in emulator.launches if not isinstance(kernel, str)]


@pytest.fixture
def several_warps(machine):
    """Ten qubits then take several tiles, each with several warps and phases."""
    machine(tile=256, shared_tile=256, run=4, registers=4, backward_registers=4)


def small_gradient(**options):
    return np.append(*on_gpu(SMALL, energy(SMALL), **options).value_and_grad(SMALL.angles()))


def test_every_thread_order_gives_the_same_bits(emulator, several_warps):
    """A parameter that many gates and all the rows share has its sum in a fixed order too."""
    circuit = build_circuit(SMALL)
    shared, x = circuit.parameter("shared"), circuit.parameter("x")
    for wire in range(10):
        circuit.rx(shared * x, wire).rzz(shared, wire, (wire + 1) % 10)
    values = {"theta": SMALL.angles(), "shared": 0.3, "x": np.linspace(1, 2, 3)}
    program, found = qx.compile(circuit, energy(SMALL), device="cuda", tier="fused"), []
    for emulator.order in ORDERS:
        rows, gradient = program.value_and_grad(values)
        found.append(np.hstack([rows, *gradient.values()]))
    assert all(np.array_equal(each, found[0]) for each in found)
    rows, gradient = qx.compile(circuit, energy(SMALL)).value_and_grad(values)
    assert_close(found[0], np.hstack([rows, *gradient.values()]))


def without_first_barrier(text):
    return re.sub(r'call void @"llvm.nvvm.barrier0"\(\)', "", text, count=1)


def with_wrong_shuffle(text):
    return re.sub(r"(shfl.sync.bfly.*), i32 8, i32 31", r"\1, i32 4, i32 31", text, count=1)


@pytest.mark.parametrize(
    ("tier", "fault"),
    [("general", without_first_barrier), ("fused", without_first_barrier), ("fused", with_wrong_shuffle)],
)
def test_a_planted_fault_is_caught(emulator, several_warps, tier, fault):
    expected = small_gradient(device="cpu")
    assert_close(small_gradient(tier=tier), expected)
    emulator.rewrite = fault
    with pytest.raises((AssertionError, ValueError), match=r"Not equal|not finite"):  # memory starts as NaN
        assert_close(small_gradient(tier=tier), expected)


def with_loads_that_erase(text):
    """An amplitude in shared memory becomes NaN when it is read, so a second reader spoils the result."""
    load = r"load <2 x double>, (<2 x double> addrspace\(3\)\* \S+)"
    nan = "double 0x7FF8000000000000"
    text, count = re.subn(load, rf"\g<0>\n  store <2 x double> <{nan}, {nan}>, \1", text)
    assert count
    return text


def test_a_thread_without_work_reads_no_other_threads_shared_memory(emulator, machine):
    """That would be a race with the owner's store, which `compute-sanitizer` reports."""
    machine(tile=243, shared_tile=243, registers=3)
    circuit = qx.Circuit(dims=[3] * 5)
    for wire, seed in enumerate(np.random.default_rng(0).normal(size=(5, 3, 3))):
        circuit.unitary(np.linalg.qr(seed * (1 + 1j) + 1)[0], wire)
    start = np.exp(1j * np.arange(243)) / 243**0.5
    emulator.rewrite, emulator.order = with_loads_that_erase, "reversed"
    found = qx.compile(circuit, device="cuda", tier="fused")(initial_state=start)
    assert_close(found, qx.compile(circuit, tier="general")(initial_state=start))


@pytest.mark.parametrize("tier", TIERS)
def test_an_access_outside_shared_memory_is_caught(emulator, several_warps, tier):
    program = on_gpu(SMALL, tier=tier)
    for launch in getattr(program._engine.tiers(), tier).executable.executor.plan.launches:
        launch.shared_bytes = max(launch.shared_bytes - 16, 0)
    with pytest.raises(RuntimeError, match="the GPU failed: an illegal memory access"):
        program(SMALL.angles())
    assert "outside shared memory" in emulator.failures.pop()


@pytest.mark.parametrize("tier", TIERS)
def test_a_training_step_is_one_graph_and_moves_only_values_and_results(emulator, tier):
    program, values = on_gpu(SMALL, energy(SMALL), tier=tier), SMALL.angles()
    program.value_and_grad(values)
    used, emulator.bytes_up, emulator.bytes_down, emulator.calls = emulator.used(), 0, 0, []
    program.value_and_grad(values + 1)
    assert emulator.bytes_up == values.nbytes + 16 + 8  # with where they lie, and a cotangent of 1
    assert emulator.bytes_down == values.nbytes + 8 + 384  # with the value, and whether an angle failed
    assert [name for name in emulator.calls if re.search("Launch|Graph|Alloc", name)] == ["cuGraphLaunch"]
    assert emulator.used() == used
    del program
    gc.collect()
    assert emulator.used() == 0


def test_a_long_script_is_launched_line_by_line(emulator, monkeypatch):
    monkeypatch.setattr("qcompile.backends.cuda.workspace._LARGEST_GRAPH", 3)
    assert_close(small_gradient(), small_gradient(device="cpu"))
    assert "cuGraphLaunch" not in emulator.calls


def test_a_program_starts_on_the_general_kernel_and_moves_to_straight_lines(emulator, monkeypatch):
    monkeypatch.setattr("qcompile.methods.tiers._is_hot", type("Cold", (), {"get": staticmethod(bool)}))
    program = qx.compile(qx.Circuit(2).h(0).cx(0, 1), qx.probabilities(), device="cuda")
    program()
    assert not isinstance(sweeps_of(emulator)[-1], StraightSweep)
    tiers = program._engine.tiers()
    tiers.lost_seconds = tiers.estimate.compile_seconds
    assert_close(program(), [0.5, 0, 0, 0.5])
    assert isinstance(sweeps_of(emulator)[-1], StraightSweep)


def test_a_loop_is_compiled_once_and_new_angles_compile_nothing(emulator):
    circuit = qx.Circuit(3)
    with circuit.scan(circuit.parameter("w", (40, 3))) as layer:
        circuit.ry(layer[0], 0).rx(layer[1], 1).rzz(layer[2], 0, 2).cx(1, 2)
    program = qx.compile(circuit, device="cuda", tier="fused")
    for seed in range(2):
        values = np.random.default_rng(seed).normal(size=(40, 3))
        assert_close(program(values), qx.compile(circuit)(values))
    assert len(sweeps_of(emulator)) >= 20 and len(set(sweeps_of(emulator))) == 1


def test_a_batch_of_small_circuits_shares_blocks(emulator):
    workload = build("hea:6:1")
    values = np.array([workload.angles(draw) for draw in range(37)])
    found = on_gpu(workload, energy(workload), tier="fused").value_and_grad(values)
    expected = on_gpu(workload, energy(workload), device="cpu").value_and_grad(values)
    assert_close(np.append(*found), np.append(*expected))
    assert {(shape.threads * shape.rows, shape.rows >= 16) for shape in sweeps_of(emulator)} == {(128, True)}


@pytest.mark.parametrize(("shared_kibibytes", "wires"), [(164, [13, 12]), (100, [12, 11]), (64, [11, 10])])
def test_the_tiles_follow_the_card_and_the_backward_pass_has_its_own(emulator, shared_kibibytes, wires):
    emulator.attributes[SHARED] = shared_kibibytes << 10
    workload = build("hea:24:2")
    program = on_gpu(workload, energy(workload), dtype="complex64")
    schedule = program._engine.variant("by parameters").executable.schedule
    assert [max(len(sweep.tile) for sweep in module.body) for module in schedule[:2]] == wires


def whole_lines_and_distinct_banks(steps, size, is_shared):
    offsets = [0]
    for step in steps[: (128 // size).bit_length() - 1]:
        offsets += [offset ^ step for offset in offsets]
    return len({offset % 128 for offset in offsets}) == 128 // size and (is_shared or max(offsets) < 128)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["tfim:24:4", "qaoa:20:2", "volume:20:3"])
def test_straight_sweeps_take_whole_cache_lines_and_meet_no_bank_twice(name, dtype):
    workload = build(name)
    output = energy(workload) if workload.observable else qx.state()
    plan = device_plan(
        qx.compile(build_circuit(workload), output, dtype=dtype, method="statevector"),
        "fused",
        bool(workload.observable),
    )
    phases = [
        phase
        for each in plan.launches
        if isinstance(each.kernel, StraightSweep)
        for phase in each.kernel.phases
    ]
    places = [
        place
        for phase in phases
        if math.prod(phase.thread_extents) >= 128
        for place in (*phase.sources, *phase.targets)
        if place
    ]
    assert len(places) > 10
    for memory, _, address in places:
        assert whole_lines_and_distinct_banks(address.by_thread, np.dtype(dtype).itemsize, memory == "shared")


def phases_of(plan, launch):
    code = np.array(plan.pools.code)
    first, count = code[launch.record + LAUNCH.phases], code[launch.record + LAUNCH.phase_count]
    return range(first, first + count * len(PHASE), len(PHASE))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("name", ["tfim:24:8", "qaoa:20:4", "uccsd:14:6"])
def test_the_general_kernel_reads_whole_cache_lines_and_meets_no_bank_twice(name, gradient, dtype):
    workload = build(name)
    plan = device_plan(
        qx.compile(build_circuit(workload), energy(workload), dtype=dtype, method="statevector"),
        "general",
        gradient,
    )
    code, size = np.array(plan.pools.code), np.dtype(dtype).itemsize
    together, checked = 128 // size, 0

    def first_offsets(phase, field):
        return code[code[code[phase + field] + SELECTOR.iterations] :][:together]

    for launch in (each for each in plan.launches if each.shared_bytes):
        for phase in phases_of(plan, launch):
            kind = launch.kernel.sections[code[phase + PHASE.section]][0].kind
            if code[phase + PHASE.iterations] >= 128:
                inside, outside = (PHASE.target, PHASE.source)[:: 1 if kind == "gather" else -1]
                assert len(set(first_offsets(phase, inside) % 128)) == together
                assert kind == "compute" or len(set(first_offsets(phase, outside) // 128)) == 1
                checked += 1
    assert checked > 20


def test_an_angle_that_is_not_finite_is_reported_and_the_program_goes_on(emulator):
    circuit = qx.Circuit(1)
    circuit.ry(np.log(circuit.parameter("x")), 0)
    program = pickle.loads(pickle.dumps(qx.compile(circuit, qx.expval(qx.Z(0)), device="cuda")))
    with pytest.raises(ValueError, match=r"in row 1 of these values.* log\(-1.0\)"):
        program.value_and_grad([1, -1])
    assert program.value_and_grad(np.e) == pytest.approx((np.cos(1), -np.sin(1) / np.e))


def test_too_little_memory_on_the_gpu(emulator):
    emulator.capacity = 200_000
    with pytest.raises(
        MemoryError,
        match=r"14 wires needs 256 KiB of GPU memory, and 195.3 KiB is free on Emulator.*complex64",
    ):
        ising()(ISING.angles())


@pytest.mark.slow
def test_idle_memory_is_given_back_and_fewer_rows_fly_when_memory_is_short(emulator):
    emulator.capacity = 2 << 20  # for one workspace of one row, and not for two
    programs = [ising(energy(ISING)) for _ in range(4)]
    values = np.array([ISING.angles(draw) for draw in range(6)])
    expected = ising(energy(ISING), device="cpu")(values)
    np.testing.assert_allclose([program(values[0]) for program in programs], expected[0], atol=1e-13)
    np.testing.assert_allclose(programs[0](values), expected, atol=1e-13)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("gpu", "finds no GPU; check CUDA_VISIBLE_DEVICES"),
        ("version", "for CUDA 11.8, and CUDA 12 or 13 is needed"),
        ("card", "Emulator has compute capability 6.0, and 7.5 or more is needed"),
        ("numba-cuda", r"needs numba-cuda, which is not installed.*'\.\[cuda\]'"),
        ("nvvm", "needs NVIDIA's toolkit, and its library nvvm.*CUDA_HOME"),
        ("nvrtc", "needs NVIDIA's toolkit, and its library nvrtc.*CUDA_HOME"),
    ],
)
def test_what_is_missing_is_named_and_nothing_falls_back(request, monkeypatch, capsys, fault, message):
    identity, emulator = toolkit.identity, request.getfixturevalue("emulator")
    emulator.has_gpu, emulator.version = fault != "gpu", 11080 if fault == "version" else 12000
    emulator.attributes[MAJOR] = 6 if fault == "card" else 8
    if fault in ("numba-cuda", "nvvm", "nvrtc"):
        pathfinder = pytest.importorskip("cuda.pathfinder")

        def load(library):
            if library == fault:
                raise pathfinder.DynamicLibNotFoundError
            return SimpleNamespace(abs_path=__file__)

        missing = refuse(toolkit.metadata.PackageNotFoundError())
        monkeypatch.setattr(toolkit, "identity", identity)
        monkeypatch.setattr(toolkit.metadata, "version", missing if fault == "numba-cuda" else str)
        monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", load)
    with pytest.raises(qx.QCompileError, match=message) as caught:
        ising()
    assert main(["devices"]) == 0
    assert f"cuda  not usable: {caught.value}" in capsys.readouterr().out


def test_a_missing_driver_is_named():
    pytest.importorskip("cuda.bindings")
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a driver")
    output = subprocess.check_output([sys.executable, "-m", "qcompile", "devices"], text=True)
    assert "needs NVIDIA's driver, and none is installed" in output


def refuse(error):
    def raiser(*_):
        raise error

    return raiser


def test_the_command_line_on_a_gpu(emulator, tmp_path, capsys):
    (tmp_path / "bell.qasm").write_text("qreg q[2]; h q[0]; cx q[0],q[1];")
    for command in (
        ["devices"],
        *([name, str(tmp_path / "bell.qasm"), "--device", "cuda"] for name in ("run", "bench")),
    ):
        assert main(command) == 0
    output = capsys.readouterr().out
    assert "cuda  usable: Emulator, compute capability 8.0, 8 GiB free" in output
    assert "11        0.50000000" in output
    assert emulator.launches
