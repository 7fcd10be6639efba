"""The kernels as a GPU would get them: compiled by numba-cuda, and assembled by NVIDIA's ptxas."""

import ctypes
import re
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

import qcompile as qx
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.workloads import build
from qcompile.backends.cuda import compiler, driver
from qcompile.backends.cuda.encoding import encode
from qcompile.cli import main
from qcompile.codegen.cuda.calling import SHARED_BYTES, THREADS
from tests.helpers.mixed_oracle import DYNAMIC, GATES, NOISE
from tests.helpers.mixed_oracle import Case as MixedCase
from tests.helpers.oracle import Case

pytest.importorskip("numba_cuda")

GRID_KERNELS = [
    *(
        "binding.prepare",
        "binding.fold",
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


@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize("dtype", ["complex64", pytest.param("complex128", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "family", [name if name == "signs" else pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES]
)
def test_sweeps_assemble_without_spills_or_doubles(tmp_path, family, dtype, capability):
    engine = qx.compile(*FAMILIES[family](), dtype=dtype)._engine.on_device("cuda")
    plans = [encode(engine.variant(each).executable.parts[0].schedule) for each in ("none", "by parameters")]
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
    if name in ("binding.finish", "reductions.reduce", "vectors.norm"):  # many threads add to one result
        assert re.search(r"(atom|red)\S*\.add\.f64", text)


def test_ptx_is_shown_and_cached_with_no_gpu(tmp_path, capsys, monkeypatch):
    (tmp_path / "bell.qasm").write_text("qreg q[2]; h q[0]; cx q[0],q[1];")
    assert main(["dump", str(tmp_path / "bell.qasm"), "--stage", "ptx"]) == 0
    text = capsys.readouterr().out
    assert ".target sm_80" in text
    compiler.ptx.cache_clear()
    monkeypatch.delattr(compiler, "_compile")
    assert qx.compile(qx.load(tmp_path / "bell.qasm")).source("ptx").strip() == text.strip()


def test_the_drivers_prototypes_are_those_of_nvidias_header():
    header = installed("nvidia-cuda-runtime", "cuda.h").read_text(encoding="utf-8")
    sizes = {
        "unsigned char": 1,
        "int": 4,
        "unsigned int": 4,
        "CUdevice": 4,
        "CUresult": 4,
        "CUdevice_attribute": 4,
        "CUpointer_attribute": 4,
    }
    for symbol, kinds in driver.PROTOTYPES.items():
        name = symbol.removesuffix("_v2")
        renamed = re.search(rf"#define {name}\s+(?:__CUDA_API_PT\w+\()?({name}_v\d)", header)
        assert symbol == (renamed[1] if renamed else name)
        arguments = re.search(rf"CUresult CUDAAPI {name}\((.*?)\);", header, re.DOTALL)[1]
        declared = (
            []
            if arguments == "void"
            else [re.sub(r"\w+$", "", each.strip()).strip() for each in arguments.split(",")]
        )
        assert [ctypes.sizeof(kind) for kind in kinds] == [sizes.get(each, 8) for each in declared], symbol
    for name, value in driver.CONSTANTS.items():
        assert re.search(rf"{name}\s*=\s*{value},", header)
