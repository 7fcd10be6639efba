"""What a new user does. test_install.py runs it where qcompile is installed with no extras.

Its arguments are README.md and examples/h2_vqe.py. It is also the typed script that mypy checks there.
"""

import importlib
import json
import math
import pkgutil
import re
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import assert_type

import networkx  # type: ignore[import-untyped]
import numpy as np

import qcompile as qx
from qcompile import templates

QASM = 'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[2];\nry(0.3) q[0];\ncx q[0], q[1];\n'
FRAMEWORKS = {"jax", "pennylane", "qiskit", "torch"}


def run_the_examples(readme: str, h2_vqe: str) -> None:
    block = re.search(r"^```python\n(.*?)^```$", Path(readme).read_text("utf-8"), re.MULTILINE | re.DOTALL)
    assert block
    exec(block[1], {})
    runpy.run_path(h2_vqe, run_name="__main__")


def command(*arguments: str) -> str:
    return subprocess.check_output([Path(sysconfig.get_path("scripts"), "qcompile"), *arguments], text=True)


def use_the_command() -> None:
    Path("pair.qasm").write_text(QASM)
    Path("energy.txt").write_text("1.0 [Z1]\n")
    job = "pair.qasm", "--observable", "energy.txt"
    result = json.loads(command("run", *job, "--grad", "--json"))
    assert abs(result["expval"] - math.cos(0.3)) < 1e-12
    np.testing.assert_allclose(result["gradient"], [-math.sin(0.3)], rtol=0, atol=1e-12)
    assert "define" in command("dump", "pair.qasm", "--stage", "llvm")
    assert "sweeps" in command("bench", *job)


def save_and_load() -> None:
    circuit = assert_type(qx.loads(QASM), qx.Circuit)
    qx.save(circuit, "pair.json")
    program = assert_type(qx.compile(qx.load("pair.json"), qx.expval(qx.Z(1))), qx.Program)
    assert abs(program() - math.cos(0.3)) < 1e-12


def use_what_is_imported_late() -> None:
    assert templates.maxcut(networkx.path_graph(2)).terms
    result = qx.train(lambda x: (x @ x, 2 * x), np.ones(2), steps=2, progress=True)
    assert assert_type(result.steps, int) == 2


def import_every_module() -> None:
    refused = set()
    for module in pkgutil.walk_packages(qx.__path__, "qcompile."):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            if not module.name.startswith("qcompile.formats.qasm3."):  # these are private to `qx.load`
                assert isinstance(error, qx.QCompileError) and f"'.[{error.name}]'" in str(error), error
                refused.add(module.name)
    assert refused >= {f"qcompile.{name}" for name in FRAMEWORKS}


if __name__ == "__main__":
    assert Path(qx.__file__).is_relative_to(sys.prefix)
    run_the_examples(*sys.argv[1:])
    use_the_command()
    save_and_load()
    use_what_is_imported_late()
    assert "numba" not in sys.modules, "the prebuilt routines were not used"
    import_every_module()
