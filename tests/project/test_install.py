"""The package as users get it: from a wheel or a git URL, with no extras, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers.paths import ROOT

JOB = ROOT / "tests" / "helpers" / "installed_job.py"
UV = shutil.which("uv")
VERSIONS = sorted({"3.11", "3.13", "{}.{}".format(*sys.version_info)})
UNSET = {"PYTHONPATH", "MYPYPATH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "PYTHONDONTWRITEBYTECODE"}
"""All but the last would lead back to the checkout. That one would slow each command."""

pytestmark = [pytest.mark.slow, pytest.mark.skipif(UV is None, reason="uv is not installed")]


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in UNSET} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def find_python(version):
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    searches = [
        ([f"python{version}", "-c", "import sys; print(sys.executable)"], {"PYENV_VERSION": version}),
        ([UV, "python", "find", "--system", "--no-project", "--no-python-downloads", version], {}),
    ]
    for command, variables in searches:
        if shutil.which(command[0]):
            found = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
            if found.returncode == 0:
                return found.stdout.strip()
    pytest.skip(f"Python {version} is not installed; `uv python install {version}` gets it")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """uv builds it from the source distribution, so that is tested too."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """Of a new repository with the working tree's files, since the checkout's HEAD may be behind them."""
    folder = tmp_path_factory.mktemp("repository")
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
    run(*git, "init", cwd=folder)
    run(*git, f"--git-dir={folder / '.git'}", "--work-tree=.", "add", "--all", cwd=ROOT)
    run(*git, "commit", "--message=snapshot", cwd=folder)
    return f"git+{folder.as_uri()}"


def install(folder, python, *arguments):
    """The interpreter of a new environment."""
    run(UV, "venv", "--no-project", "--python", python, "venv", cwd=folder)
    interpreter = folder / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    run(UV, "pip", "install", "--python", interpreter, *arguments, cwd=folder)
    return interpreter


@pytest.mark.parametrize("source", ["wheel", "git_url"])
@pytest.mark.parametrize("version", VERSIONS)
def test_the_main_job_runs(version, source, request, tmp_path):
    python = install(tmp_path, find_python(version), request.getfixturevalue(source))
    job = shutil.copy(JOB, tmp_path), ROOT / "README.md", ROOT / "examples/h2_vqe.py"
    run(python, *job, cwd=tmp_path, QCOMPILE_CACHE_DIR=str(tmp_path / "cache"))


def test_the_wheel_holds_the_source_its_type_marker_and_the_routines_and_nothing_else(wheel):
    from qcompile.backends.cpu.prebuilding import routine_paths

    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    source = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("qcompile/**/*.py")}
    prebuilt = {f"qcompile/backends/cpu/prebuilt/{path}.qcode" for path in routine_paths()}
    assert names == source | prebuilt | {"qcompile/py.typed"}


def test_a_typed_script_passes_mypy_against_the_wheel(wheel, tmp_path):
    pytest.importorskip("mypy")
    options = "--strict", "--python-executable", install(tmp_path, sys.executable, wheel)
    run(sys.executable, "-m", "mypy", *options, shutil.copy(JOB, tmp_path), cwd=tmp_path)
