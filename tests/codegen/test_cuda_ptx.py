"""The kernels as a GPU would get them: compiled by LLVM or numba-cuda, and assembled by NVIDIA's ptxas."""

import importlib
import re
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

import qcompile as qx
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.workloads import build
from qcompile.backends.cuda import compiler, toolkit
from qcompile.backends.cuda.encoding import encode
from qcompile.cli import main
from qcompile.codegen.cuda.calling import SHARED_BYTES, THREADS
from qcompile.codegen.cuda.limits import Card
from qcompile.codegen.cuda.straight_shapes import StraightSweep
from tests.helpers.mixed_oracle import DYNAMIC, GATES, NOISE
from tests.helpers.mixed_oracle import Case as MixedCase
from tests.helpers.oracle import Case

pytest.importorskip("numba_cuda")

GRID_KERNELS = [
    *(
        "binding.prepare",
        "elements.apply",
        "sums.fold_copies",
        "sums.fold_warps",
        "sums.total",
        "binding.finish",
        "reductions.reduce",
        "reductions.trace",
        "reductions.zero",
    ),
    *("sampling.sample", "vectors.clear", "vectors.norm", "vectors.switch", "vectors.transfer"),
    "vectors.variance",
]
CAPABILITIES = [(8, 0), pytest.param((9, 0), marks=pytest.mark.slow)]


def installed(distribution, name):
    return Path(next(file for file in metadata.files(distribution) if file.name == name).locate())


def assemble(kernel, capability, folder):
    text = compiler.ptx(kernel, capability)
    (parameters,) = re.findall(r"\.entry \S+\((.*?)\)", text, re.DOTALL)
    assert re.findall(r"\.param (\S+)", parameters) == [".u64"] * compiler.ARGUMENTS
    assert re.search(rf"\.maxntid {THREADS}\b", text)
    (folder / "kernel.ptx").write_text(text)
    command = [
        installed("nvidia-cuda-nvcc", "ptxas"),
        "-v",
        "-arch=sm_{}{}".format(*capability),
        "kernel.ptx",
    ]
    report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
    assert "bytes smem" not in report  # all of it is dynamic
    return text


def workload(name):
    return build_circuit(build(name)), energy(build(name))


def random_circuit(case):
    return case.circuit, qx.expval(case.observable)


def wide_gate():
    case = MixedCase(8, (2,) * 12, 0, GATES)
    return random_circuit(case)[0].unitary(case.unitary(512), *range(9)), qx.expval(case.observable)


def signs():
    circuit = build_circuit(build("tfim:14:1")).y(1).cy(0, 13).iswap(4, 5)
    return circuit, qx.expval(qx.Y(1) @ qx.X(13) + qx.Z(4))


FAMILIES = {
    "signs": signs,
    "ising": lambda: workload("tfim:30:4"),
    "chemistry": lambda: workload("uccsd:14:6"),
    "gate table": lambda: random_circuit(Case(0, 14, 80)),
    "qudits": lambda: random_circuit(MixedCase(0, (3, 4, 2, 3, 5, 3, 2, 3), 20, GATES)),
    "noise": lambda: random_circuit(MixedCase(0, (2, 2, 2, 3, 2, 2), 30, GATES + NOISE + DYNAMIC)),
    "wide gate": wide_gate,
}


def engine_of(family, dtype):
    method = "density" if family == "noise" else "statevector"
    return qx.compile(*FAMILIES[family](), dtype=dtype, method=method)._engine.on_device("cuda")


@pytest.mark.parametrize(
    ("dtype", "capability"),
    [("complex64", (8, 0)), pytest.param("complex128", (9, 0), marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(
    "family", [name if name == "signs" else pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES]
)
def test_general_sweeps_assemble_without_spills_or_doubles(tmp_path, family, dtype, capability):
    engine = engine_of(family, dtype)
    plans = [
        encode(engine.tiers(each).general.executable.parts[0].schedule, Card())
        for each in ("none", "by parameters")
    ]
    launches = [launch for plan in plans for launch in plan.launches]
    assert all(launch.shared_bytes <= SHARED_BYTES for launch in launches)
    for kernel in {launch.kernel for launch in launches}.difference(GRID_KERNELS):
        text = assemble(kernel, capability, tmp_path)
        assert "bar.sync" in text
        assert (".extern .shared" in text) == kernel.in_shared
        if dtype == "complex64":  # only the accumulators are double
            assert set(re.findall(r"^\s*(\w[\w.]*\.f64[\w.]*)", text, re.MULTILINE)) <= {
                "cvt.f64.f32",
                "atom.global.add.f64",
                "red.global.add.f64",
            }


@pytest.mark.slow
@pytest.mark.parametrize("capability", [(8, 0), (9, 0)])
@pytest.mark.parametrize("name", GRID_KERNELS)
def test_the_other_kernels_assemble_without_spills(tmp_path, name, capability):
    text = assemble(name, capability, tmp_path)
    assert "bar.sync" not in text
    if name in ("reductions.reduce", "vectors.norm"):  # many threads add to one result
        assert re.search(r"(atom|red)\S*\.add\.f64", text)


def test_ptx_is_shown_and_cached_with_no_gpu(tmp_path, capsys, monkeypatch):
    (tmp_path / "bell.qasm").write_text("qreg q[2]; h q[0]; cx q[0],q[1];")
    assert main(["dump", str(tmp_path / "bell.qasm"), "--stage", "ptx"]) == 0
    text = capsys.readouterr().out
    assert ".entry sweep(" in text
    compiler.ptx.cache_clear()
    monkeypatch.delattr(compiler, "_compile")
    assert qx.compile(qx.load(tmp_path / "bell.qasm")).source("ptx").strip() == text.strip()


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", ["tfim:20:4", "hea:24:8"])
def test_a_straight_gradient_has_no_spills_and_is_mostly_arithmetic(name, architecture):
    counts = floors().count(f"gradient,{name},complex64", architecture)
    assert counts.spilled_bytes == 0 and counts.arithmetic >= 0.7 * counts.instructions


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("family", ["signs", "gate table", "qudits", "noise"])
def test_straight_sweeps_assemble_without_atomics_or_doubles(family, dtype):
    engine = engine_of(family, dtype)
    plan = encode(engine.variant("by parameters").executable.parts[0].schedule, Card())
    shapes = {launch.kernel for launch in plan.launches if isinstance(launch.kernel, StraightSweep)}
    assert shapes
    for text in map(compiler.ptx, shapes):
        assert floors().assemble(text, "sm_75").opcodes
        assert not re.search(r"\b(atom|red)\.", text) and (dtype == "complex128" or ".f64" not in text)


@pytest.mark.slow
def test_the_command_prints_floors(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["gpu_floors", "--workloads", "forward,qft:14,complex128"])
    assert floors().main() == 0
    assert re.search(
        r"`qft:14` \| complex128 \| \d+ \| \d+ \| \d+% \| \S+ ms \| \S+ ms", capsys.readouterr().out
    )


def floors():
    if not pytest.importorskip("cuda.pathfinder").find_nvidia_binary_utility("nvdisasm"):
        pytest.skip("NVIDIA's nvdisasm is not installed")
    return importlib.import_module("benchmarks.gpu_floors")


@pytest.mark.slow
def test_a_toolkit_that_is_newer_than_the_driver_assembles_its_own_code():
    text = compiler.ptx("vectors.clear")
    (major, _) = pytest.importorskip("cuda.bindings.nvjitlink").version()
    assert toolkit.assemble(text, (8, 6), major).startswith(b"\x7fELF")
    with pytest.raises(qx.QCompileError, match=f"driver is for CUDA {major - 1}, and its toolkit is for"):
        toolkit.assemble(text, (8, 6), major - 1)
