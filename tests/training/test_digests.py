"""The digests in a checkpoint stay as they were written, or users' files would be refused.

They are computed from the names of fields and of gates, so renaming one of those can change them.
"""

import json

import numpy as np
import pytest

import qcompile as qx
from qcompile import iqp
from tests.helpers.paths import DATA

QASM = """OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; creg c[2];
gate pair(t) a, b { rx(t / 2) a; cx a, b; }
pair(0.5) q[0], q[1]; measure q[0] -> c[0]; if (c == 1) x q[1]; measure q[1] -> c[1];"""


def rotation():
    circuit = qx.Circuit(2)
    return circuit.ry(circuit.parameter("w", 2)[0], 0)


def classifier(output):
    circuit = rotation()
    return qx.compile(circuit.rx(circuit.parameter("x"), 1), output)


def loops_and_gates():
    circuit = qx.Circuit(3)
    w = circuit.parameter("w", 2)
    with circuit.repeat(2), circuit.scan(w, np.array([0.5, 0.25])) as (weight, constant):
        circuit.ry(np.sin(weight) * constant - 1, 0, controls={1: 0})
    circuit.pauli_rotation(w[0] / 2, qx.X(0) @ qx.Z(2)).diagonal([1, 1j], 1).unitary([[0, 1], [1, 0]], 2)
    return qx.compile(circuit.inverse(), qx.variance(qx.Z(0) + qx.Hermitian([[1, 2], [2, 0]], 1)))


def qudits():
    circuit = qx.Circuit(dims=[3, 3])
    circuit.ry(circuit.parameter("w", 2)[1], 0, levels=(0, 2)).shift(1, 2).csum(0, 1)
    return qx.compile(circuit, qx.purity([0]))


def noise_and_measurements():
    circuit = rotation().amplitude_damp(0.25, 0).kraus([[[1, 0], [0, 0]], [[0, 0], [0, 1]]], 1)
    with circuit.when(circuit.measure(0), 1):
        circuit.x(1)
    noisy = circuit.reset(0).with_noise(qx.NoiseModel(after={"x": ("depolarize", 0.5)}, readout=0.125))
    return qx.compile(noisy, qx.expval(qx.Z(1), shots=100), trajectories=50)


def from_a_file():
    return qx.losses.KL(qx.compile(rotation().append(qx.loads(QASM)), qx.probabilities()), [0.25] * 4)


def mmd(model):
    return iqp.MMD(model, [(0, 0), (0, 1), (1, 1)], [1.0, 2.0], operators=10, sqrt=True)


GATES = {0: [[0]], 1: [[0, 1]]}
OBJECTIVES = {
    "loops and gates": loops_and_gates,
    "qudits": qudits,
    "noise and measurements": noise_and_measurements,
    "from a file": from_a_file,
    "fidelity": lambda: qx.compile(rotation(), qx.fidelity([0, 1], [0]), dtype="complex64"),
    "cross entropy": lambda: qx.losses.CrossEntropy(
        classifier(qx.expval([qx.Z(0), qx.X(1)])), {"x": [0.5, 1]}, [0, 1], batch_size=1
    ),
    "mmd": lambda: mmd(iqp.Model(2, GATES, initial_state={"01": 1j})),
    "mmd of bit flips": lambda: mmd(iqp.BitFlipModel(iqp.Model(2, GATES))),
}


def digests(name, path):
    qx.train(OBJECTIVES[name](), [0.5, 1.0], steps=0, checkpoint=path)
    with np.load(path) as archive:
        return json.loads(archive["header"].item())["digests"]["objective"]


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_digests_are_those_of_version_2(name, tmp_path):
    stored = json.loads((DATA / "checkpoint_digests_version_2.json").read_text())
    assert digests(name, tmp_path / "run.npz") == stored[name]
