"""Imports run one way, and the heavy ones wait until they are needed."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import qcompile

PACKAGE = Path(qcompile.__file__).parent
MAY_IMPORT = {
    "ir": {"errors"},
    "passes": {"errors", "ir"},
    "codegen": {"errors", "ir"},
    "runtime": {"errors", "ir", "codegen"},
}


def imported_parts(path):
    """The parts of qcompile that a file imports anywhere, inside functions too."""
    package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {f"{name}.__init__".split(".")[1] for name in names if name.split(".")[0] == "qcompile"}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    imports = {path: imported_parts(path) for path in (PACKAGE / layer).rglob("*.py")}
    assert any(imports.values())
    allowed = MAY_IMPORT[layer] | {layer}
    assert {path: parts - allowed for path, parts in imports.items() if parts - allowed} == {}


def test_importing_and_building_a_circuit_load_nothing_heavy():
    script = "import sys, qcompile as qx; qx.Circuit(2).h(0).cx(0, 1); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "qcompile" in loaded
    assert not loaded & {"numba", "llvmlite", "scipy", "networkx"}
