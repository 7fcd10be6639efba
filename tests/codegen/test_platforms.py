"""What other processors and systems would run, as far as this one can tell."""

import platform
import re
import subprocess
import sys

import pytest
from llvmlite import binding

import qcompile as qx
from qcompile.backends.cpu import routines
from qcompile.codegen.cpu import llvm
from qcompile.codegen.cpu.host import _cores, host
from tests.helpers.mixed_oracle import GATES, NOISE
from tests.helpers.mixed_oracle import Case as MixedCase
from tests.helpers.oracle import Case

TRIPLES = ["aarch64-unknown-linux-gnu", "arm64-apple-macosx13.0.0", "x86_64-pc-windows-msvc"]


def assembly_for(triple, text):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(opt=2, reloc="pic", codemodel="small")
    module = binding.parse_assembly(text)
    module.triple, module.data_layout = triple, str(machine.target_data)
    assert machine.emit_object(module.clone())
    return machine.emit_assembly(module)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(
    "triple", [TRIPLES[0], *(pytest.param(x, marks=pytest.mark.slow) for x in TRIPLES[1:])]
)
@pytest.mark.slow
def test_kernels_compile_for_other_platforms(machine, triple, dtype):
    machine(128, tile=8, run=1)
    kernels = []
    for case in (Case(0, 6, 12), MixedCase(0, (3, 2), 5, GATES + NOISE)):
        source = qx.compile(case.circuit, qx.expval(case.observable), dtype=dtype).source(adjoint=True)
        kernels += re.split(r"(?m)^; ModuleID.*", source)[1:]
    assert all(f'@"{mode}_' in "".join(kernels) for mode in ("forward", "backward", "seed"))
    assembly = "".join(assembly_for(triple, kernel) for kernel in kernels)
    lanes = "4s" if dtype == "complex64" else "2d"
    assert re.search(r"\bmulp[sd]\b" if "x86" in triple else rf"\bfmla\b.*\.{lanes}", assembly)


@pytest.mark.slow
def test_the_driver_compiles_for_aarch64():
    script = """
import platform, llvmlite.binding, numba
platform.machine = lambda: "aarch64"
from qcompile.backends.cpu import routines
print(routines._for_host(routines._portable("cpu.native.driver.run")))
"""
    text = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "llvm.x86" not in text
    assert "stnp" in assembly_for(TRIPLES[0], text)  # it clears without reading there too
    if platform.machine() == "x86_64":
        assert "llvm.x86" in str(llvm.parse(routines._portable("cpu.native.driver.run")))


def test_a_processor_whose_features_are_unknown_gets_the_narrowest_vectors(monkeypatch):
    def refuse():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(binding, "get_host_cpu_features", refuse)
    monkeypatch.setattr(llvm, "features", llvm.features.__wrapped__)
    assert host.__wrapped__().vector_bytes == 16


def test_a_program_runs_without_what_only_linux_has():
    script = """
import os, pathlib, numpy as np

def absent(function):
    def refuse(path, *arguments, **options):
        if path.parts[1:2] in (("proc",), ("sys",)):
            raise FileNotFoundError(path)
        return function(path, *arguments, **options)
    return refuse

pathlib.Path.read_text = absent(pathlib.Path.read_text)
glob = pathlib.Path.glob
pathlib.Path.glob = lambda path, *rest, **more: () if "sys" in path.parts else glob(path, *rest, **more)
import numba, random, threading
for name in ("sched_getaffinity", "sysconf", "register_at_fork", "fork"):
    vars(os).pop(name, None)

import qcompile as qx
circuit = qx.Circuit(22).ry(0.4, 0)
for wire in range(21):
    circuit.cx(wire, wire + 1)
assert np.allclose(qx.compile(circuit)()[[0, -1]], [np.cos(0.2), np.sin(0.2)])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="depends on where Linux maps memory")
def test_code_links_where_the_free_pages_lie_gigabytes_apart():
    script = """
import ctypes, mmap
from qcompile.codegen.cpu import llvm

text = "define double @f(double %x) { %y = fmul double %x, 1.25 ret double %y }"
code = llvm.target_machine().emit_object(llvm.parse(text))
libraries = [llvm.link(code, "f")]
system = ctypes.CDLL(None)
system.mmap.restype, size = ctypes.c_void_p, ctypes.c_size_t
reserved = system.mmap(None, size(64 << 30), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, size(0))
for hole in range(1, 16):
    assert system.munmap(size(reserved + (hole << 32)), size(mmap.PAGESIZE)) == 0
while libraries[-1]["f"] > reserved and len(libraries) < 5000:  # until the holes have been passed
    libraries.append(llvm.link(code, "f"))
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(libraries[-1]["f"])(2) == 2.5
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="the paths are those of Linux")
@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/job/step", {"cpu.max": "max 100000", "job/step/cpu.max": "400000 100000"}, 4),
        ("0::/job/step", {"job/cpu.max": "200000 100000", "job/step/cpu.max": "max 100000"}, 2),
        (
            "4:cpu,cpuacct:/job",
            {"cpu/job/cpu.cfs_quota_us": "50000", "cpu/job/cpu.cfs_period_us": "10000"},
            5,
        ),
        ("4:cpu:/\n3:memory:/job", {"cpu/job/cpu.cfs_quota_us": "1", "cpu/job/cpu.cfs_period_us": "1"}, 64),
    ],
)
def test_the_cpu_quota_is_that_of_the_own_control_group(monkeypatch, groups, files, cores):
    contents = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()} | {
        "/proc/self/cgroup": groups
    }

    def read_text(path):
        if str(path) not in contents:
            raise FileNotFoundError(path)
        return contents[str(path)] + "\n"

    monkeypatch.setattr("pathlib.Path.read_text", read_text)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    assert _cores() == cores
