"""The size check: what it finds available, and whether it foresees what a call takes."""

import os
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

import qcompile as qx
from qcompile._support import memory
from qcompile.backends.common import allocation

MEBIBYTE = 1 << 20
ROOT, MEMORY_ROOT = "/sys/fs/cgroup", "/sys/fs/cgroup/memory"


def version_2(folder, limit, used, cached=0):
    names = "memory.max", "memory.current", "memory.stat"
    return dict(
        zip((f"{folder}/{name}" for name in names), (limit, used, f"inactive_file {cached}"), strict=True)
    )


@pytest.mark.skipif(sys.platform == "win32", reason="the paths are those of Linux")
@pytest.mark.parametrize(
    ("files", "available"),
    [
        ({}, 8192),
        (version_2(ROOT, "max", 100), 8192),
        (version_2(ROOT, 5000, 1000, cached=300), 4300),
        (version_2(ROOT, 5000, 6000), 0),
        ({"/proc/self/cgroup": "0::/job/step"} | version_2(f"{ROOT}/job/step", 3000, 1000), 2000),
        (
            {"/proc/self/cgroup": "0::/job/step"}
            | version_2(f"{ROOT}/job/step", "max", 1000)
            | version_2(f"{ROOT}/job", 4000, 2500),
            1500,
        ),
        (
            {
                "/proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/slurm/job",
                f"{MEMORY_ROOT}/slurm/job/memory.limit_in_bytes": 3000,
                f"{MEMORY_ROOT}/slurm/job/memory.usage_in_bytes": 1000,
                f"{MEMORY_ROOT}/slurm/job/memory.stat": "inactive_file 1\ntotal_inactive_file 200",
            },
            2200,
        ),
        ({f"{ROOT}/memory.max": 3000}, 3000),  # a sandbox may show the limit alone
    ],
)
def test_control_groups_limit_what_is_available(monkeypatch, files, available):
    def read_text(path):
        if str(path) not in files | {"/proc/meminfo": ""}:
            raise FileNotFoundError(path)
        return f"{files.get(str(path), 'MemAvailable: 8 kB')}\n"

    monkeypatch.setattr(memory.Path, "read_text", read_text)
    assert memory.available_bytes() == available


def test_a_system_that_tells_nothing_limits_nothing(monkeypatch):
    def read_text(path):
        raise FileNotFoundError(path)

    monkeypatch.setattr(memory.Path, "read_text", read_text)
    monkeypatch.delattr(os, "sysconf", raising=False)
    assert memory.available_bytes() == sys.maxsize


@pytest.mark.skipif(sys.platform != "linux", reason="reads the limit from /proc")
def test_a_real_limit_on_the_address_space_is_respected():
    script = """
import resource, qcompile as qx
resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
try:
    qx.compile(qx.Circuit(28).h(0))()
except qx.QCompileError as error:
    print(error)
"""
    assert "needs 4 GiB of memory" in subprocess.check_output([sys.executable, "-c", script], text=True)


def chain(wires, *, noisy=False, measured=False):
    circuit = qx.Circuit(wires)
    angles = circuit.parameter("t", wires)
    for wire in range(wires):
        circuit.ry(angles[wire], wire).cx(wire, (wire + 1) % wires)
        if noisy:
            circuit.amplitude_damp(0.1, wire)
    if measured:
        circuit.measure(0)
        circuit.h(0)
    return circuit


def energy(wires):
    return sum(qx.X(wire) + qx.Z(wire) for wire in range(wires))


def basis_states(*shape):
    return np.broadcast_to(np.eye(1, shape[-1])[0], shape)


def forward(program, values):
    return program(values, seed=0)


def pulled_back(program, values):
    result, pullback = program.linearize(values)
    return pullback(result)


CALLS = {
    "state": (chain(19), qx.state(), (), forward),
    "state beside a value": (chain(19), (qx.state(), qx.expval(qx.Z(0))), (), forward),
    "batch of states": (chain(10), qx.state(), (500,), forward),
    "probabilities": (chain(19), qx.probabilities(), (), forward),
    "batch of probabilities": (chain(10), qx.probabilities(), (1000,), forward),
    "misread probabilities": (
        chain(10).with_noise(qx.NoiseModel(readout=0.1)),
        qx.probabilities(),
        (1000,),
        forward,
    ),
    "variance": (chain(19), qx.variance(energy(19)), (), forward),
    "density matrix": (chain(10), qx.density_matrix(), (), forward),
    "purity": (chain(12), qx.purity(range(6)), (100,), forward),
    "samples": (chain(10), qx.samples(100_000), (), forward),
    "samples of a wire": (chain(10), qx.samples(500_000, [0]), (), forward),
    "counts": (chain(18), qx.counts(30_000), (), forward),
    "estimates": (chain(10), qx.expval(energy(10), shots=100, error=True), (20_000,), forward),
    "noise": (chain(10, noisy=True), qx.expval(energy(10)), (), forward),
    "samples of histories": (chain(16, measured=True), qx.samples(100_000, range(16)), (), forward),
    "gradient": (chain(19), qx.expval(energy(19)), (), qx.Program.value_and_grad),
    "batch of gradients": (chain(4), qx.expval(energy(4)), (200_000,), qx.Program.value_and_grad),
    "gradient through noise": (chain(9, noisy=True), qx.expval(energy(9)), (), qx.Program.value_and_grad),
    "pullback of a state": (chain(19), qx.state(), (), pulled_back),
    "pullback of a batch": (chain(10), qx.probabilities(), (1000,), pulled_back),
    "pullback of a density matrix": (chain(10), qx.density_matrix(), (), pulled_back),
    "jacobian": (chain(15), qx.state(), (), qx.Program.jacobian),
    "batch of jacobians": (chain(10), qx.probabilities(), (100,), qx.Program.jacobian),
    "metric tensor": (chain(15), qx.state(), (), qx.Program.metric_tensor),
    "kernel matrix": (chain(4), qx.state(), (1000,), qx.Program.kernel_matrix),
    "gradient by real starts": (
        chain(10),
        qx.expval(energy(10)),
        (),
        lambda program, values: program.value_and_grad(
            values, initial_state=basis_states(500, 1024), wrt="initial_state"
        ),
    ),
    "mixed start": (
        chain(10),
        qx.expval(energy(10)),
        (),
        lambda program, values: program(values, initial_density=np.broadcast_to(1 / 1024, (1024, 1024))),
    ),
}


@contextmanager
def traced():
    allocation._dropped.clear()  # a recycled block would go uncounted
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_refused_before_it_outgrows_the_memory(monkeypatch, name):
    circuit, output, rows, call = CALLS[name]
    monkeypatch.setattr(memory, "ALWAYS_FITS", MEBIBYTE // 4)
    monkeypatch.setattr("qcompile.backends.common.execution.Executor.kept_bytes", 0)
    monkeypatch.setattr(allocation, "_LARGEST_RECYCLED", 0)
    program = qx.compile(circuit, output, threads=2)
    values = np.random.default_rng(0).uniform(1, 2, (*rows, circuit.num_wires))
    call(program, values)
    with traced():
        call(program, values)
        _, need = tracemalloc.get_traced_memory()
    assert need > 6 * MEBIBYTE

    def limit_to(limit):
        monkeypatch.setattr(memory, "available_bytes", lambda _: limit - tracemalloc.get_traced_memory()[0])

    for limit in (need // 4, need * 4 // 5):
        limit_to(limit)
        with traced():
            with pytest.raises(qx.QCompileError, match=r"needs .* of memory"):
                call(program, values)
            assert tracemalloc.get_traced_memory()[1] <= limit
    limit_to(2 * need)
    with traced():
        call(program, values)
