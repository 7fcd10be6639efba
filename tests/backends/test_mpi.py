"""Start ranks with mpiexec: for the tests in on_ranks.py, for the command line, and to see how jobs end."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from qcompile.cli import main
from tests.helpers.paths import ROOT

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
pytestmark = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs mpi4py and mpiexec")
slow = pytest.mark.slow


def launch(ranks, *arguments, seconds=300):
    """The limit turns a hang into a failure."""
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            output, errors = job.communicate(timeout=seconds)
        finally:
            job.terminate()  # unlike a kill, it lets mpiexec end the ranks
    return job.returncode, output, errors


@slow
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_on_ranks(ranks):
    pytest.importorskip("qiskit")
    tests = ROOT / "tests" / "helpers" / "on_ranks.py"
    status, output, errors = launch(
        ranks, "-m", "pytest", "-qx", "-p", "no:cacheprovider", tests, seconds=3000
    )
    assert status == 0, output + errors
    assert output.count(" passed") == ranks


@slow
def test_the_manual(tmp_path):
    page = (ROOT / "docs" / "mpi.md").read_text(encoding="utf-8")
    (tmp_path / "vqe.py").write_text(page.split("```py\n")[1].split("```")[0])
    status, output, errors = launch(4, "-m", "mpi4py", tmp_path / "vqe.py")
    assert (status, output.count("theta")) == (0, 1), errors


@pytest.fixture
def files(tmp_path):
    gates = "".join(f"ry({k + 1}) q[{k % 6}]; cx q[{k % 6}],q[{(k + 1) % 6}];\n" for k in range(12))
    (tmp_path / "ring.qasm").write_text(f'OPENQASM 2.0; include "qelib1.inc"; qreg q[6];\n{gates}')
    (tmp_path / "field.txt").write_text("0.5 [X0 Z3] +\n1.5 [Y1 Y5]")
    return tmp_path / "ring.qasm", "--observable", tmp_path / "field.txt"


def test_the_command_prints_once(files, capsys):
    arguments = ["run", *map(str, files), "--grad", "--json"]
    status, output, errors = launch(2, "-m", "qcompile", *arguments, "--mpi")
    assert (status, errors) == (0, "")
    assert main(arguments) == 0
    expected = json.loads(capsys.readouterr().out)
    for key in ("expval", "gradient"):
        assert json.loads(output)[key] == pytest.approx(expected[key], abs=1e-10)


@pytest.mark.slow
def test_three_ranks_end_with_one_message(files):
    assert launch(3, "-m", "qcompile", "run", *files, "--mpi") == (
        2,
        "",
        "qcompile: error: compile: the number of ranks must be a power of two, got 3\n",
    )


@pytest.mark.slow
def test_a_file_that_one_rank_lacks(files):
    command = ["-m", "qcompile", "run", "--mpi"]
    status, output, errors = launch(
        1, *command, files[0], ":", "-n", 1, sys.executable, *command, "lost.qasm"
    )
    assert (status, output) == (2, "")
    assert errors.startswith("qcompile: error: on rank 1: ") and "lost.qasm" in errors
    assert errors.count("\n") == 1


SCRIPT = """
import os, signal, sys
from mpi4py import MPI
import qcompile as qx
comm = MPI.COMM_WORLD
program = qx.compile(qx.Circuit(4).h(0).cx(0, 3).h(0), comm=comm)
if comm.rank:
    {}
else:
    {}
"""


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        ("sys.exit()", "program()", "rank 1 has left"),
        pytest.param("MPI.Finalize()", "program()", "rank 1 has left", marks=slow),
        pytest.param(
            "type(program._engine.cluster).swap = None; program()", "program()", "TypeError", marks=slow
        ),
        pytest.param("1 / 0", "program()", "rank 1 has left", marks=slow),
        pytest.param("1 / 0", "comm.Barrier()", "ZeroDivisionError", marks=slow),
        pytest.param(
            "signal.signal(signal.SIGALRM, signal.default_int_handler); signal.alarm(1); program()",
            "comm.Barrier()",
            "rank 1 was interrupted",
            marks=slow,
        ),
    ],
    ids=[
        "exit",
        "finalize",
        "exception in an exchange",
        "exception",
        "exception while the other is busy",
        "interrupt",
    ],
)
def test_a_rank_that_leaves_ends_the_job(one, other, message):
    status, _, errors = launch(2, "-c", SCRIPT.format(one, other))
    assert status != 0
    assert message in errors


@slow
@pytest.mark.parametrize(
    ("runner", "leaving", "expected"),
    [([], "sys.exit('no file')", 1), (["-m", "mpi4py"], "raise SystemExit(3)", 3)],
)
def test_an_exit_with_a_failure_ends_the_job_while_the_other_rank_waits(runner, leaving, expected):
    assert launch(2, *runner, "-c", SCRIPT.format(leaving, "comm.Barrier()"), seconds=90)[0] == expected


@slow
@pytest.mark.parametrize("leaving", ["sys.exit(0)", "try: sys.exit(2)\n    except SystemExit: pass"])
def test_a_rank_that_has_finished_lets_the_other_work_on(leaving):
    script = SCRIPT.format(leaving, "import time; time.sleep(13); print('done')")
    assert launch(2, "-c", script)[:2] == (0, "done\n")
