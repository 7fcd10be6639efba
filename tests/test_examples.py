"""The examples, run as a user runs them."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

import qcompile as qx

H2_VQE = Path(__file__).parents[1] / "examples" / "h2_vqe.py"


def run(script):
    return subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)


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
