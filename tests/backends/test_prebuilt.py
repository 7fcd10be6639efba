"""Prebuilt routines spare a first run numba, and serve only the source and platform that they came from."""

import ast
import gc
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from qcompile.backends.cpu import routines
from tests.helpers.paths import ROOT
from tests.helpers.prebuilt import HIDE_PREBUILT, IS_PREBUILT

SMALLEST = "cpu.native.clock.stamp"
SOURCES = {path for pattern in routines.SOURCES for path in routines.PACKAGE.glob(pattern)}


@pytest.fixture
def translated(tmp_path, monkeypatch):
    """With one routine prebuilt, the list of those that numba is asked for."""
    from qcompile.backends.cpu import prebuilding, translation

    prebuilding.prebuild(tmp_path, [SMALLEST])
    asked, translate = [], translation.translate_path
    monkeypatch.setattr(routines, "PREBUILT", tmp_path)
    monkeypatch.setattr(translation, "translate_path", lambda path: asked.append(path) or translate(path))
    return asked


CHANGES = {
    "nothing": lambda patch, file: None,
    "source": lambda patch, file: patch.setattr(routines, "_sources", lambda: "edited"),
    "architecture": lambda patch, file: patch.setattr("platform.machine", lambda: "riscv64"),
    "llvm": lambda patch, file: patch.setattr("llvmlite.__version__", "1000"),
    "truncated": lambda patch, file: file.write_bytes(file.read_bytes()[:-1]),
    "missing": lambda patch, file: file.unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_numba_is_asked_unless_the_prebuilt_routine_matches(translated, change, tmp_path, monkeypatch):
    CHANGES[change](monkeypatch, routines.prebuilt_file(tmp_path, SMALLEST))
    assert routines._for_host(routines._portable(SMALLEST)).get_function("stamp")
    assert translated == ([] if change == "nothing" else [SMALLEST])


def test_translating_leaves_numba_and_the_collector_as_they_were():
    import numba

    from qcompile.backends.cpu.translation import translate_path

    level = numba.config.OPT
    translate_path(SMALLEST)
    assert level == numba.config.OPT and gc.isenabled()


def test_the_key_covers_every_file_that_the_routines_import():
    imported = set()
    for node in (node for path in SOURCES for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("qcompile."):
            place = routines.PACKAGE.parent.joinpath(*node.module.split("."))
            modules = [place / name.name for name in node.names] if place.is_dir() else [place]
            imported.update(module.with_suffix(".py") for module in modules)
    unkeyed = {path.relative_to(routines.PACKAGE).as_posix() for path in imported - SOURCES}
    # These leave no trace in the routines' code. Any other file belongs in `routines.SOURCES`.
    harmless = {"codegen/arithmetic.py", "codegen/cache.py", "codegen/cpu/linker.py"}
    assert {name for name in unkeyed if not name.startswith("_support/")} == harmless


def test_uv_builds_again_when_a_source_changes():
    keys = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["uv"]["cache-keys"]
    assert {key["file"] for key in keys} == {"pyproject.toml", *(f"qcompile/{x}" for x in routines.SOURCES)}


@pytest.mark.slow
def test_only_an_edit_of_the_routines_changes_their_key(tmp_path):
    package = shutil.copytree(routines.PACKAGE, tmp_path / "qcompile")

    def key_after_editing(name):
        with (package / name).open("a") as file:
            file.write("# edited\n")
        script = "from qcompile.backends.cpu import routines; print(routines.routine_key('any'))"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip()

    assert key_after_editing("backends/cpu/encoding.py") == routines.routine_key("any")
    assert key_after_editing("backends/common/native/records.py") != routines.routine_key("any")


@pytest.mark.slow
def test_the_bitcode_suits_any_processor_and_is_vectorized_for_this_one():
    from qcompile.codegen.cpu import llvm

    bitcode = routines._portable("cpu.native.binding.bind")
    portable = str(llvm.parse(bitcode))
    assert not [word for word in ("target-cpu", "target-features", " x double>") if word in portable]
    if llvm.features().get("avx2"):  # only the loop of sines and cosines converts to integers
        assert "fptosi <" in str(routines._for_host(bitcode))


@pytest.mark.slow
@pytest.mark.skipif(not IS_PREBUILT, reason="this is a plain checkout, or it was edited since its install")
def test_prebuilt_routines_and_numbas_give_the_same_bits():
    script = "import runpy; runpy.run_module('benchmarks.scripts.first_qcompile')"
    environment = os.environ | {"QCOMPILE_CACHE_DIR": "off"}
    first, second = (
        ast.literal_eval(
            subprocess.check_output([sys.executable, "-c", x], cwd=ROOT, env=environment, text=True)
        )
        for x in (script, f"{HIDE_PREBUILT}; {script}")
    )
    assert first[1] == second[1]
