"""What makes qcompile fast, checked by counting. A pass that stops firing fails here; no test is timed."""

import gc
import math
import platform

import numpy as np
import pytest

import qcompile as qx
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.workloads import build
from qcompile import ir
from qcompile.codegen.cpu import host
from qcompile.ir.masks import wires_of
from qcompile.ir.request import VALUE
from qcompile.ir.transform import walk
from qcompile.programs.profile import profile


def work(text):
    """Operations, then sweeps and kernel calls in units of a pass over the whole state."""
    body = ir.parse(text).body
    shares = [2.0 ** -len(wires_of(sweep.zero)) for sweep in body]
    kernels = [sum(hasattr(node, "slots") for node in sweep.body) for sweep in body]
    return sum(hasattr(node, "moves") for node in walk(body)), sum(shares), np.dot(shares, kernels)


@pytest.mark.parametrize(
    ("name", "gradient", "most"),
    [
        ("tfim:22:8", False, (280, 4.4, 25)),
        ("hea:22:8", False, (433, 2.3, 29)),
        ("qaoa:22:4", False, (143, 4.0, 24)),
        ("qft:22", False, (81, 1.5, 3)),
        ("volume:22:10", False, (111, 8.2, 61)),
        ("grid:4:6:12", False, (247, 3.2, 29)),
        ("adder:10:1", False, (171, 4.6, 30)),
        ("grover:20:6", False, (286, 14.4, 108)),
        ("local:10:16", True, (182, 2.0, 36)),
        ("tfim:20:8", True, (245, 4.4, 25)),
        ("hea:20:8", True, (401, 2.3, 27)),
        ("uccsd:14:6", True, (219, 5.9, 122)),
        ("heisenberg:20:6", True, (185, 4.1, 26)),
        ("entangling:20:6", True, (302, 8.1, 48)),
    ],
)
def test_the_work_left_after_the_passes(machine, name, gradient, most):
    machine(256, tile=2048, workers=2)
    workload = build(name)
    output = energy(workload) if gradient else qx.state()
    symmetries = ["taper_wires", "drop_imaginary_parts"]
    program = qx.compile(
        build_circuit(workload), output, dtype="complex64", disable=symmetries, method="statevector"
    )
    found = work(program.ir("scheduled", adjoint=gradient))
    assert np.all(np.less_equal(found, most)), found


def test_the_profile_counts_every_iteration_of_a_sweep():
    circuit = qx.Circuit(6)
    with circuit.repeat(5):
        circuit.rx(0.3, 0).crx(0.2, 1, 0)
    program = qx.compile(circuit, fusion=False)
    found = profile(*program._prepare(None))
    # After a loop, one more sweep puts the state in NumPy's layout.
    assert [(sweep.operations, sweep.bytes) for sweep in found.sweeps] == [(5, 5120), (5, 5120), (0, 1024)]
    # A tangent rotation is two multiply-adds; the other has two products more, on half of the state.
    assert [sweep.flops for sweep in found.sweeps] == [5 * 64 * 4, 5 * 32 * 6, 0]


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="only x86 has the mode")
def test_denormal_amplitudes_become_zero_and_the_callers_mode_is_kept():
    circuit = qx.Circuit(2).ry(2e-20, 0).ry(2e-20, 1)
    state = qx.compile(circuit, dtype="complex64", fusion=False)()
    np.testing.assert_allclose(state, [1, 1e-20, 1e-20, 0], rtol=1e-6)
    assert np.float32(1e-20) * np.float32(1e-20) > 0


def test_a_large_result_is_recycled_only_after_its_last_view_is_dropped():
    circuit = qx.Circuit(19)
    circuit.ry(circuit.parameter("angle"), 0)
    program = qx.compile(circuit)
    view = program(1.0)[:1]
    address = view.ctypes.data
    gc.collect()
    assert program(2.0).ctypes.data != address
    assert view[0] == pytest.approx(math.cos(0.5))
    del view
    state = program(3.0)
    assert state.ctypes.data == address
    assert np.count_nonzero(state) == 2


def test_a_state_too_large_for_the_cache_is_cleared_whole():
    circuit = qx.Circuit(dims=[3] * 14)  # its size is no whole number of cache lines
    program = qx.compile(circuit, dtype="complex64", threads=3)
    program().fill(7)
    assert np.flatnonzero(program()).tolist() == [0]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 16),
        ({"cpu.cfs_quota_us": "400000", "cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_cores_follow_affinity_and_the_control_group(monkeypatch, files, cores):
    def read_text(path):
        if path.name not in files:
            raise FileNotFoundError(path)
        return files[path.name]

    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(host.Path, "read_text", read_text)
    assert host._cores() == cores


def test_tiles_follow_the_cache_and_shrink_for_many_cores(machine):
    small, large = (host.Host(32, 16, size, 2) for size in (256 << 10, 2 << 20))
    tiles = [host.limits_for(each, 1 << 24, 4, VALUE).tile for each in (small, large)]
    assert tiles[1] == 8 * tiles[0]
    machine(256, tile=tiles[1], workers=64)
    program = qx.compile(build_circuit(build("tfim:18:20")), dtype="complex64")
    assert 18 - 3 - len(ir.parse(program.ir("scheduled")).body[-1].tile) >= 6
