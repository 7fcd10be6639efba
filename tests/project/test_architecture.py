"""Imports run one way, and the heavy ones wait until they are needed."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import qcompile

PACKAGE = Path(qcompile.__file__).parent
LAYERS = [
    "_support",
    "ir",
    "passes codegen",
    "frontend backends",
    "methods templates iqp",
    "programs formats",
    "optimizers interop losses",
    "training qiskit torch jax",
    "pennylane chemistry",
    "__init__",
    "cli",
    "__main__",
]
"""A part of the package may import only from the lines above its own."""
HEIGHTS = {part: height for height, line in enumerate(LAYERS) for part in line.split()}
CORE = {"ir": set(), "passes": {"ir"}, "codegen": {"ir"}, "backends": {"ir", "codegen"}}
"""These know nothing of circuits, and a back end nothing of the passes."""
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


@cache
def imported_by(module):
    """The modules of qcompile that one imports anywhere, inside functions too."""
    path, names = MODULES[module], set()
    package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            names.update(each if (each := f"{source}.{x.name}") in MODULES else source for x in node.names)
    return names & MODULES.keys()


def part_of(module):
    return f"{module}.__init__".split(".")[1]


def test_imports_run_one_way_between_the_parts():
    assert set(map(part_of, MODULES)) == set(HEIGHTS)
    edges = {(part_of(module), part_of(other)) for module in MODULES for other in imported_by(module)}
    assert ("backends", "codegen") in edges
    assert [(a, b) for a, b in edges if a != b and HEIGHTS[a] <= HEIGHTS[b]] == []
    assert [(a, b) for a, b in edges if a in CORE and HEIGHTS[b] and b not in {a, *CORE[a]}] == []


def test_no_module_imports_itself_by_way_of_others():
    order = TopologicalSorter({module: imported_by(module) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)


def test_importing_and_building_a_circuit_load_nothing_heavy():
    script = "import sys, qcompile as qx; qx.Circuit(2).h(0).cx(0, 1); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "qcompile" in loaded
    assert not loaded & {"numba", "llvmlite", "scipy", "networkx"}
    assert {part_of(name) for name in loaded & MODULES.keys()} == {"__init__", "_support", "frontend", "ir"}


def test_a_run_on_the_cpu_loads_no_other_back_end_and_no_format():
    script = "import sys, qcompile as qx; qx.compile(qx.Circuit(2).h(0))(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "qcompile.backends.cpu.backend" in loaded
    unused = ("backends.cuda", "backends.mpi", "programs.collective", "formats", "interop", "training")
    assert not [name for name in loaded if name.startswith(tuple(f"qcompile.{part}" for part in unused))]


def test_the_package_has_no_mocks():
    assert not [path for path in MODULES.values() if "unittest" in path.read_text(encoding="utf-8")]
