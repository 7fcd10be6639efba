"""The examples, run as a user runs them."""

import ast
import json
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

import qcompile as qx
from benchmarks.gpu import EXAMPLES
from tests.helpers.example_runner import FOLDER, run_example
from tests.helpers.paths import DATA

H2_VQE = FOLDER / "h2_vqe.py"


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)


def test_h2_vqe_reaches_the_published_energy():
    result = run(H2_VQE)
    assert result.returncode == 0, result.stderr
    for label in ("VQE energy", "exact diagonalisation"):
        assert round(float(re.search(rf"{label} +(\S+)", result.stdout)[1]), 7) == -1.1372704
    sweeps = dict(re.findall(r"^(on|off) .* (\d+)$", result.stdout, re.MULTILINE))
    assert int(sweeps["on"]) < int(sweeps["off"])
    assert "$theta" in result.stdout


def test_h2_vqe_fails_if_it_misses_the_ground_state(tmp_path):
    script = tmp_path / "one_electron.py"
    script.write_text(H2_VQE.read_text().replace("circuit.x(0).x(1)", "circuit.x(0)"))
    result = run(script)
    assert result.returncode == 1
    assert "missed the exact energy" in result.stderr


def test_h2_vqe_has_tangelos_coefficients(corpus):
    published = qx.load_observable(corpus / "tangelo" / "mol_H2_qubitham.data")
    hamiltonian = runpy.run_path(str(H2_VQE))["hamiltonian"]
    np.testing.assert_allclose(hamiltonian.matrix(), published.matrix(), atol=1e-14, rtol=0)


# The open interval for each metric that has a mark, stated apart from the scripts' own checks.
ACCURATE = {"held_out_accuracy": (0.9499, 1.0001)}
MARKS = {
    "vqe": {"energy": (-3.00001, -2.995), "fidelity": (0.998, 1.00001)},
    "qaoa_maxcut": {"mean_cut": (1.995, 2.00001)},
    "variational_classifier": ACCURATE,
    "quantum_kernel": {"asymmetry": (-1, 1e-5), "diagonal_error": (-1, 1e-5), **ACCURATE},
    "born_machine": {"kl": (-1e-5, 0.005), "sample_total_variation": (0, 0.06)},
    "hybrid_regression": {
        "held_out_mse": (0, 0.002),
        **{f"{stage}_movement": (0.001, 100) for stage in ("map", "circuit", "head")},
    },
    "qudit_classifier": ACCURATE,
    "grover_sat": {"success_probability": (121 / 128 - 1e-12, 121 / 128 + 1e-12), "dirty_work": (-1, 1e-20)},
    "qnspsa_vqe": {"energy": (-3.00001, -2.99)},
    "differential_equation": {"largest_error": (0, 0.02)},
    "variational_evolution": {"least_fidelity": (0.999, 1.00001), "magnetization_error": (0, 0.01)},
}


@pytest.fixture
def metrics(tmp_path):
    def succeed(name, *options):
        assert run_example(name, *options, "--report", tmp_path) == 0
        return json.loads((tmp_path / f"{name}.json").read_text())["metrics"]

    return succeed


def test_every_example_with_a_report_is_listed():
    scripts = {path.stem for path in FOLDER.glob("*.py") if "from harness import" in path.read_text("utf-8")}
    assert scripts == set(MARKS) == set(EXAMPLES)


@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda path: path.name)
def test_an_example_uses_only_public_names(script):
    """Users copy these files, so they must keep working when the package's internals move."""
    pinned = (DATA / "api_release_0.1.0.txt").read_text("utf-8").splitlines()[1:]
    public = {line.partition("(")[0].replace(":", ".") for line in pinned}
    public |= {"qcompile", *(f"qcompile.{name}" for name in (*qx.__all__, "iqp", "templates"))}
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        imported = []
        if isinstance(node, ast.Import):
            imported = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imported = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
        assert {name for name in imported if name.startswith("qcompile")} <= public


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
@pytest.mark.parametrize("name", MARKS)
def test_an_example_meets_its_mark(metrics, name, seed):
    found = metrics(name, "--seed", seed)
    for metric, (low, high) in MARKS[name].items():
        assert low < found[metric] < high, metric


@pytest.mark.parametrize(
    ("name", "right", "wrong", "mark"),
    [
        ("vqe", "steps=250", "steps=1", "the energy is below -2.995; the fidelity"),
        ("qaoa_maxcut", "steps=200", "steps=1", "the mean cut"),
        ("variational_classifier", "points}, labels)", "points}, -labels)", "accuracy"),
        ("quantum_kernel", "* np.pi / 2", "* 0.01", "accuracy"),
        ("born_machine", "steps=200", "steps=1", "below 0.005; the total variation"),
        ("hybrid_regression", 'inner["circuit"]', '0 * inner["circuit"]', "all three stages"),
        ("qudit_classifier", "steps=200", "steps=1", "accuracy"),
        ("grover_sat", "flag_broken_clauses()\n        # Reflect", "# Reflect", "; the work qubits"),
        ("qnspsa_vqe", "steps=300", "steps=1", "the energy"),
        ("differential_equation", "slopes - 2 *", "slopes - 3 *", "the largest error"),
        ("variational_evolution", "= 6, 4, 1.5, 75", "= 6, 1, 1.5, 15", "0.999; the magnetization"),
    ],
    ids=list(MARKS),
)
def test_a_missed_mark_fails(tmp_path, name, right, wrong, mark):
    text = (FOLDER / f"{name}.py").read_text("utf-8")
    assert text.count(right) == 1
    (tmp_path / f"{name}.py").write_text(text.replace(right, wrong), "utf-8")
    (tmp_path / "grover_sat.cnf").write_bytes((FOLDER / "grover_sat.cnf").read_bytes())
    message = run_example(name, folder=tmp_path)
    assert str(message).startswith(f"{name} missed its mark")
    assert mark in message


def test_a_script_runs_from_another_directory_and_reports_its_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ["--seed", "3", "--dtype", "complex64", "--no-fusion", "--report", "new/folder"]
    result = run(FOLDER / "quantum_kernel.py", *options)
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "new/folder/quantum_kernel.json").read_text())
    assert report.pop("adapter")
    assert report.pop("metrics")["diagonal_error"] > 1e-10  # so it did run in single precision
    settings = {"seed": 3, "steps": 0, "dtype": "complex64", "backend": "cpu", "fusion": False}
    assert report == {"version": 1, "example": "quantum_kernel", **settings}


def test_the_options_reach_the_compiler(monkeypatch):
    seen, compile = [], qx.compile
    monkeypatch.setattr(qx, "compile", lambda *parts, **options: seen.append(options) or compile(*parts))
    assert run_example("quantum_kernel", "--dtype", "complex64", "--no-fusion", "--device", "cuda") == 0
    assert seen == [{"device": "cuda", "dtype": "complex64", "fusion": False}]


def test_qaoa_reaches_the_known_optimum_of_a_ring(metrics):
    found = metrics("qaoa_maxcut", "--edges", *(f"{node + 1}-{(node + 1) % 6 + 1}" for node in range(6)))
    assert found["mean_cut"] == pytest.approx(6 * 3 / 4, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "fraction"),
    [
        ("p cnf 4 2\n1 -2 1 0\n3 -3 0\n", 3 / 4),  # a repeated literal, a clause that always holds
        ("p cnf 4 2\n-1 0\n2 4 0\n", 3 / 8),
        ("p cnf 2 2\n1 0\n-1 0\n", 0),
        ("p cnf 2 1\n0\n", 0),
        ("p cnf 2 0\n", 1),
    ],
)
def test_grover_takes_any_small_formula(metrics, tmp_path, text, fraction):
    (tmp_path / "formula.cnf").write_text(text)
    found = metrics("grover_sat", tmp_path / "formula.cnf")
    assert found["success_probability"] == pytest.approx(np.sin(5 * np.arcsin(fraction**0.5)) ** 2, abs=1e-12)
    assert found["solved"] == (fraction > 0)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("p cnf 2 1\n1 x 0\n", "line 2, column 3"),
        ("p cnf 20 91\n" + "1 2 3 0\n" * 91, "20 variables and 91 clauses"),
        ("p cnf 0 0\n", "needs a variable"),
    ],
)
def test_a_bad_formula_is_explained_and_leaves_no_old_report(tmp_path, capsys, text, reason):
    (tmp_path / "formula.cnf").write_text(text)
    (tmp_path / "grover_sat.json").write_text("{}")
    assert run_example("grover_sat", tmp_path / "formula.cnf", "--report", tmp_path) == 2
    assert reason in capsys.readouterr().err
    assert not (tmp_path / "grover_sat.json").exists()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--seed", "-1"], "whole number"),
        (["--edges", "1-1"], "two different nodes"),
        (["--report", __file__], "test_examples.py"),
    ],
)
def test_a_bad_option_is_explained(capsys, options, reason):
    assert run_example("qaoa_maxcut", *options) == 2
    assert reason in capsys.readouterr().err
