"""The CUDA back end's host code, on the emulated driver; and that the emulator catches what it should."""

import ctypes
import gc
import pickle

import numpy as np
import pytest

import qcompile as qx
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.workloads import build
from qcompile.backends.cuda import compiler, driver
from qcompile.backends.cuda.arrays import DeviceArray
from qcompile.backends.cuda.encoding import encode
from qcompile.cli import main
from qcompile.codegen.cuda.calling import LAUNCH, PHASE, SELECTOR

ISING = build("tfim:14:2")


def ising(output=None, **options):
    return qx.compile(build_circuit(ISING), output or qx.state(), **{"device": "cuda", **options})


def device_plan(program, gradient=False):
    variant = program._engine.on_device("cuda").variant("by parameters" if gradient else "none")
    return encode(variant.executable.schedule)


def phases_of(plan, launch):
    code = np.array(plan.pools.code)
    first, count = code[launch.record + LAUNCH.phases], code[launch.record + LAUNCH.phase_count]
    return range(first, first + count * len(PHASE), len(PHASE))


def longest_sweep(plan):
    return max(
        (each for each in plan.launches if each.shared_bytes), key=lambda each: len(phases_of(plan, each))
    )


def test_every_thread_order_gives_the_same_bits(emulator):
    program, states = ising(), []
    for emulator.order in ("forward", "reversed", "random"):
        states.append(program(ISING.angles()))
    assert all(np.array_equal(state, states[0]) for state in states)
    np.testing.assert_allclose(states[0], ising(device="cpu")(ISING.angles()), atol=1e-15)


@pytest.mark.parametrize("phase", [0, 1, -2])
def test_a_missing_barrier_is_caught(emulator, phase):
    program, expected = ising(), ising(device="cpu")(ISING.angles())
    executor = program._engine.variant().executable.executor
    barrier = phases_of(executor.plan, longest_sweep(executor.plan))[phase] + PHASE.barrier
    ctypes.c_int64.from_address(executor._code.address + 8 * barrier).value = 0
    wrong = {}
    for emulator.order in ("forward", "reversed", "random"):
        wrong[emulator.order] = not np.allclose(program(ISING.angles()), expected, atol=1e-6)
    assert wrong["random"]
    assert wrong["forward"] or wrong["reversed"]  # one fixed order may happen to respect the dependence


def test_an_access_outside_shared_memory_is_caught(emulator):
    program = ising()
    longest_sweep(program._engine.variant().executable.executor.plan).shared_bytes -= 16
    with pytest.raises(RuntimeError, match="the GPU failed: an illegal memory access"):
        program(ISING.angles())
    assert "outside shared memory" in emulator.failures.pop()


def test_a_training_step_moves_only_values_and_results_and_launches_each_sweep_once(emulator):
    program, values = ising(energy(ISING)), ISING.angles()
    program.value_and_grad(values)
    used, emulator.bytes_up, emulator.bytes_down, emulator.launches = emulator.used(), 0, 0, []
    program.value_and_grad(values + 1)
    assert emulator.bytes_up == values.nbytes + 16 + 8  # with where they lie, and a cotangent of 1
    assert emulator.bytes_down == values.nbytes + 8 + 384  # with the value, and whether an angle failed
    assert emulator.used() == used
    texts = program.ir("scheduled", adjoint=True)
    launched = sum(not isinstance(kernel, str) for kernel in emulator.launches)
    assert launched == program.stats.sweeps + texts.count("sweep")
    del program
    gc.collect()
    assert emulator.used() == 0


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("name", ["tfim:24:8", "qaoa:20:4", "uccsd:14:6"])
def test_a_warp_reads_whole_cache_lines_and_meets_no_bank_twice(name, gradient, dtype):
    workload = build(name)
    plan = device_plan(qx.compile(build_circuit(workload), energy(workload), dtype=dtype), gradient)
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


class Foreign:
    """As CuPy or torch would offer an array."""

    def __init__(self, array, **changes):
        self.memory = DeviceArray.empty(array.shape, array.dtype)
        ctypes.memmove(self.memory.address, array.ctypes.data, array.nbytes)
        interface = {"shape": array.shape, "typestr": array.dtype.str, "data": (self.memory.address, False)}
        self.__cuda_array_interface__ = interface | {"version": 3, "strides": None} | changes


def test_an_initial_state_on_the_gpu_stays_there_unchanged(emulator):
    random = np.random.default_rng(0)
    states = np.exp(1j * random.normal(size=(2, 2**14))) / 2**7
    program, cpu, values = ising(energy(ISING)), ising(energy(ISING), device="cpu"), ISING.angles()
    for start in (states, states[0]):
        foreign = Foreign(start)
        expected = np.append(*cpu.value_and_grad(values, initial_state=start))
        np.testing.assert_allclose(
            np.append(*program.value_and_grad(values, initial_state=foreign)), expected, atol=1e-13
        )
        emulator.bytes_up = emulator.bytes_down = 0
        program.value_and_grad(values, initial_state=foreign)
        assert emulator.bytes_up + emulator.bytes_down < 4096
        assert np.array_equal(foreign.memory, start)
    expected = cpu.jacobian(values, initial_state=states)
    np.testing.assert_allclose(program.jacobian(values, initial_state=Foreign(states)), expected, atol=1e-13)
    start, names = states[0], ["initial_state"]
    np.testing.assert_allclose(
        program.jacobian(values, initial_state=Foreign(start), wrt=names)["initial_state"],
        cpu.jacobian(values, initial_state=start, wrt=names)["initial_state"],
        atol=1e-13,
    )
    emulator.elsewhere.add((remote := Foreign(states)).memory.address)
    for bad, message in (
        (remote, "on GPU 1, and programs run on GPU 0"),
        (Foreign(states * [[1], [2]]), "norm 1, got 2 in row 1"),
        (Foreign(states[0, :8]), r"shape \(16384,\)"),
        (Foreign(states.astype(np.complex64)), "dtype complex128"),
        (Foreign(states, strides=(16, 32)), "C-contiguous"),
    ):
        with pytest.raises(qx.QCompileError, match=message):
            program(values, initial_state=bad)
    with pytest.raises(TypeError, match="compile with device='cuda'"):
        cpu(values, initial_state=Foreign(states))


def test_a_conjugated_view_or_a_rounded_start_on_the_gpu(emulator):
    class ConjugatedView(Foreign):
        """As in torch, the memory holds the numbers from before the conjugation."""

        def resolve_conj(self):
            resolved = Foreign(np.asarray(self.memory).conj())
            resolved.resolve_neg = lambda: resolved
            return resolved

    program, start = qx.compile(qx.Circuit(1), qx.expval(qx.Y(0)), device="cuda"), np.array([1, 1j]) / 2**0.5
    assert program(initial_state=ConjugatedView(start)) == pytest.approx(-1, abs=1e-12)
    assert program(initial_state=Foreign(1.000004 * start)) == pytest.approx(1, abs=1e-12)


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


def test_idle_memory_is_given_back_and_fewer_rows_fly_when_memory_is_short(emulator):
    emulator.capacity = 2 << 20  # for one workspace of one row, and not for two
    programs = [ising(energy(ISING)) for _ in range(4)]
    values = np.array([ISING.angles(draw) for draw in range(6)])
    expected = ising(energy(ISING), device="cpu")(values)
    np.testing.assert_allclose([program(values[0]) for program in programs], expected[0], atol=1e-13)
    np.testing.assert_allclose(programs[0](values), expected, atol=1e-13)


def refuse(error):
    def raiser(*_):
        raise error

    return raiser


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("driver", "needs NVIDIA's driver, and none is installed"),
        ("gpu", "finds no GPU; check CUDA_VISIBLE_DEVICES"),
        ("version", "for CUDA 12.4, and CUDA 13 is needed"),
        ("extra", r"needs numba-cuda, which is not installed.*'\.\[cuda\]'"),
    ],
)
def test_what_is_missing_is_named_and_nothing_falls_back(request, monkeypatch, capsys, fault, message):
    versions, emulator = compiler.compiler_versions, request.getfixturevalue("emulator")
    emulator.has_gpu, emulator.version = fault != "gpu", 12040 if fault == "version" else 13000
    if fault == "driver":
        monkeypatch.setattr(driver, "load_library", refuse(OSError()))
    if fault == "extra":
        monkeypatch.setattr(compiler, "compiler_versions", versions)
        monkeypatch.setattr(
            compiler.metadata, "version", refuse(compiler.metadata.PackageNotFoundError("numba-cuda"))
        )
    with pytest.raises(qx.QCompileError, match=message) as caught:
        ising()
    assert main(["devices"]) == 0
    assert f"cuda  not usable: {caught.value}" in capsys.readouterr().out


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
