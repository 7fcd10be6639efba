import os
import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest

from tests.helpers.paths import ROOT


@pytest.fixture(scope="session")
def corpus():
    """The folder of public data files beside the repository. Tests that use it skip where it is absent."""
    folder = ROOT.parent / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the data files in ../shared/corpus are absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests leave the user's kernel cache alone, unless the environment names one for them."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("QCOMPILE_CACHE_DIR"):
            folder = tmp_path_factory.getbasetemp()
            shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
            patch.setenv("QCOMPILE_CACHE_DIR", str(shared / "kernels"))
        yield


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the CUDA conformance tests on a real GPU")
    parser.addoption("--campaign", metavar="FIRST:END", help="the seeds of the random programs to run")


@pytest.fixture
def emulator(monkeypatch):
    """Makes `device="cuda"` run on the CPU, through the product's own host code."""
    pytest.importorskip("cuda.bindings")
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the GPU emulator needs Linux and a C compiler")
    from qcompile.backends.cuda import compiler, driver, toolkit
    from tests.helpers import gpu_emulator

    gpu_emulator.install()
    emulated = gpu_emulator.Emulator()
    monkeypatch.setattr(gpu_emulator.Emulator, "current", emulated)
    monkeypatch.setattr(compiler, "ptx", emulated.ptx)
    monkeypatch.setattr(toolkit, "identity", str)
    driver.gpu.cache_clear()
    yield emulated
    driver.gpu.cache_clear()
    assert not emulated.failures
    emulated.memory.check_guards()


@pytest.fixture
def gpu(request):
    """The emulator, or with --gpu the real thing."""
    return None if request.config.getoption("--gpu") else request.getfixturevalue("emulator")


@pytest.fixture
def machine(monkeypatch):
    """A function that makes later programs compile for another machine, such as one with tiny tiles.

    LLVM splits vectors that are wider than the host's, so every width runs everywhere.
    """
    from qcompile.backends.cpu import backend as cpu_backend
    from qcompile.backends.cpu import execution
    from qcompile.backends.cuda import backend as cuda_backend
    from qcompile.codegen.cpu.host import host, limits_for
    from qcompile.codegen.cuda.limits import general_limits, straight_limits

    def pretend(bits=None, **limits):
        real = host()
        chosen = (
            replace(real, vector_bytes=bits // 8, vector_registers=32 if bits == 512 else 16)
            if bits
            else real
        )
        monkeypatch.setattr(
            cpu_backend,
            "limits_for",
            lambda _, *args, **kwargs: replace(limits_for(chosen, *args, **kwargs), **limits),
        )
        monkeypatch.setattr(
            cuda_backend, "general_limits", lambda *args: replace(general_limits(*args), **limits)
        )
        straight = limits | ({"forward_tile": 2 * limits["tile"]} if "tile" in limits else {})
        monkeypatch.setattr(
            cuda_backend, "straight_limits", lambda *args: replace(straight_limits(*args), **straight)
        )
        monkeypatch.setattr(execution, "_THREADED_WORK", 0)

    return pretend


@pytest.fixture(autouse=True)
def _fused_tier_for_tests_of_the_compiler(request):
    """Most tests call a program only a few times, and would never reach the code that these are about."""
    from qcompile.methods.tiers import many_calls

    is_of_compiler = request.path.parent.name in ("backends", "codegen", "passes", "methods", "helpers")
    with many_calls() if is_of_compiler else nullcontext():
        yield
