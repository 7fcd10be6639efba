"""Other tools' gates and pragmas, against the matrices that those tools publish."""

import numpy as np
import pytest
from scipy.linalg import block_diag, expm

import qcompile as qx
from qcompile.formats import vendor_gates
from qcompile.formats.gate_matrices import matrix_of

pytest.importorskip("openqasm3.parser")

A, B, C = 0.3, -1.1, 2.3
ONE, X, Y, Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
XX, YY, ZZ, SWAP = np.kron(X, X), np.kron(Y, Y), np.kron(Z, Z), np.eye(4)[[0, 2, 1, 3]]
V, PHASE = np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2, np.exp(1j * A)


def turn(angle, generator):
    return expm(-0.5j * angle * generator)


def axis(angle):
    return np.cos(angle) * X + np.sin(angle) * Y


CU3 = block_diag(ONE, turn(B, Z) @ turn(A, Y) @ turn(C, Z))
IONS = {
    "gpi": axis(A),
    "gpi2": turn(np.pi / 2, axis(A)),
    "ms": turn(C, np.kron(axis(A), axis(B))),
    "prx": turn(A, axis(B)),
}
QUANTINUUM = {
    "Rz": turn(A, Z),
    "U1q": turn(A, axis(B)),
    "ZZ": turn(np.pi / 2, ZZ),
    "RZZ": turn(A, ZZ),
    "Rxxyyzz": turn(1, A * XX + B * YY + C * ZZ),
    "cu3": CU3,
    "c3sqrtx": block_diag(np.eye(14), V.conj()),
}
QIBO = IONS | {"cu3": CU3, "csxdg": block_diag(ONE, V.conj()), "fswap": SWAP @ np.diag([1, 1, 1, -1])}
BRAKET = IONS | {
    "i": ONE,
    "si": np.diag([1, -1j]),
    "ti": np.diag([1, (1 - 1j) / 2**0.5]),
    "v": V,
    "vi": V.conj(),
    "phaseshift": np.diag([1, PHASE]),
    "cnot": block_diag(ONE, X),
    "ccnot": block_diag(np.eye(6), X),
    "cv": block_diag(ONE, V),
    "cphaseshift": np.diag([1, 1, 1, PHASE]),
    "cphaseshift00": np.diag([PHASE, 1, 1, 1]),
    "cphaseshift01": np.diag([1, PHASE, 1, 1]),
    "cphaseshift10": np.diag([1, 1, PHASE, 1]),
    "xx": turn(A, XX),
    "yy": turn(A, YY),
    "zz": turn(A, ZZ),
    "xy": turn(-A / 2, XX + YY),
    "pswap": SWAP @ np.diag([1, PHASE, PHASE, 1]),
}


@pytest.mark.parametrize(
    ("header", "library", "matrices"),
    [
        ('OPENQASM 2.0; include "hqslib1.inc";', vendor_gates.QUANTINUUM, QUANTINUUM),
        ('OPENQASM 3; include "hqslib1_dev.inc";', vendor_gates.QUANTINUUM, QUANTINUUM),
        ('// Generated\xa0by QIBO 0.3.6\nOPENQASM 2.0; include "qelib1.inc";', vendor_gates.QIBO, QIBO),
        ("OPENQASM 3.0;", vendor_gates.BRAKET, BRAKET),
    ],
    ids=["Quantinuum", "Quantinuum 3", "Qibo", "Braket"],
)
def test_each_gate_has_its_vendors_matrix(header, library, matrices):
    assert library.keys() == matrices.keys()
    for name, gate in library.items():
        angles = ",".join(map(str, (A, B, C)[: gate.angle_count]))
        wires = ",".join(f"q[{wire}]" for wire in range(gate.wire_count))
        circuit = qx.loads(f"{header} qreg q[{gate.wire_count}]; {name}({angles}) {wires};")
        found = matrix_of(circuit._recording.statements, gate.wire_count)
        np.testing.assert_allclose(found, matrices[name], rtol=0, atol=1e-12, err_msg=name)


def test_scheduling_and_results_change_nothing():
    assert len(qx.loads('include "hqslib1_dev.inc"; qreg q[2]; order2 q[0], q[1]; group2 q[0], q[1];')) == 0
    assert (
        len(
            qx.loads(
                "OPENQASM 3;\n#pragma braket verbatim\nbox { x $0; }\n#pragma braket result sample z all"
            )
        )
        == 1
    )


def mixture(chances, matrices):
    return [np.sqrt(chance) * matrix for chance, matrix in zip(chances, matrices, strict=True)]


PAULIS = [ONE, X, Y, Z]
DOWN = [np.diag([1, 0.8]), np.array([[0, 0.6], [0, 0]])]
UP = [np.diag([0.8, 1]), np.array([[0, 0], [0.6, 0]])]
PRAGMAS = {
    "noise bit_flip(0.1) q[1]": mixture([0.9, 0.1], [ONE, X]),
    "noise phase_flip(0.1) q[1]": mixture([0.9, 0.1], [ONE, Z]),
    "noise pauli_channel(0.1, 0.2, 0.3) q[1]": mixture([0.4, 0.1, 0.2, 0.3], PAULIS),
    "noise depolarizing(0.3) q[1]": mixture([0.7, 0.1, 0.1, 0.1], PAULIS),
    "noise amplitude_damping(0.36) q[1]": DOWN,
    "noise phase_damping(0.36) q[1]": [np.diag([1, 0.8]), np.diag([0, 0.6])],
    "noise generalized_amplitude_damping(0.36, 0.1) q[1]": mixture([0.1, 0.1, 0.9, 0.9], DOWN + UP),
    "noise kraus([[1.0, 0], [0, 0.8]], [[0, 0.6im], [0, 0]]) q[1]": DOWN,
    "noise two_qubit_depolarizing(0.15) q[0], q[1]": mixture(
        [0.85] + [0.01] * 15, [np.kron(a, b) for a in PAULIS for b in PAULIS]
    ),
    "noise two_qubit_dephasing(0.3) q[0], q[1]": mixture(
        [0.7, 0.1, 0.1, 0.1], [np.kron(a, b) for a in (ONE, Z) for b in (ONE, Z)]
    ),
    "unitary([[0.5 + 0.5im, 0.5 - 0.5im], [0.5 + -0.5im, 5e-1+0.5im]]) q[1]": [V],
    "unitary([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, -1.0im], [0, 0, 1.0im, 0]]) q[1], q[0]": [
        SWAP @ block_diag(ONE, Y) @ SWAP
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("pragma", PRAGMAS)
def test_brakets_noise_and_matrices(pragma):
    circuit = qx.loads(f"OPENQASM 3; qubit[2] q; ry(1.0) q[0]; rx(2.0) q[1];\n#pragma braket {pragma}")
    state = np.kron(turn(1, Y), turn(2, X))[:, 0]
    branches = [np.kron(np.eye(4 // len(each)), each) @ state for each in PRAGMAS[pragma]]
    expected = sum(np.outer(branch, branch.conj()) for branch in branches)
    np.testing.assert_allclose(qx.compile(circuit, qx.density_matrix())(), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("qreg q[1]; U1q(1, 2) q;", "hqslib1.inc"),
        ("qreg q[2]; fswap q[0], q[1];", "Generated by QIBO"),
        ('include "stdgates.inc"; qubit q; gpi(0.25) q;', "IonQ's own tools take turns"),
        ("qreg q[1]; creg c[1]; c[0] = 1;", "an assignment to bits belongs to OpenQASM 3"),
        ("qreg q[1]; creg c[1]; if (c != 1) x q;", "belongs to OpenQASM 3"),
        ("qubit q;\n#pragma braket noise bit_flip(1.5) q", "probabilities from 0 to 1"),
        ("qubit q;\n#pragma braket noise pauli_channel(0.5, 0.5, 0.5) q", "more than 1"),
        ("qubit[2] q;\n#pragma braket noise depolarizing(0.1) q", "takes 1 qubit, not 2"),
        ("qubit q;\n#pragma braket unitary([[1, 0], [0]]) q", "matrices of one size"),
        ("qubit q;\n#pragma braket unitary([[1, 0], [0, 2]]) q", "unitary"),
        ("qubit q;\n#pragma braket noise bit_flip(0.1) q]", "expected qubits"),
    ],
)
def test_errors(text, reason):
    with pytest.raises(qx.QCompileError, match=reason):
        qx.loads(text)
