"""A file in a format that is not read gets an error that names the format."""

import gzip
import pickle

import pytest

import qcompile as qx

FILES = {
    "QPY": b"QISKIT\x0d\x02\x00\x00\x00\x00\x00\x00",
    "gzip": gzip.compress(b"qreg q[1];"),
    "pickle": pickle.dumps({"a": 1}),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
    "HTML": b"<!DOCTYPE html>\nOPENQASM 2.0;",
    "Cirq's JSON": b'{"cirq_type": "Circuit", "moments": []}',
    "Braket's JSON": b'{"braketSchemaHeader": {}, "source": "OPENQASM 3.0;\\nqubit[2] q;"}',
    "pytket's JSON": b'{"bits": [], "commands": [], "qubits": []}',
    "like Quil,": b"# Bell\nRX(pi/2) 0\nCNOT 0 1\n",
    "like Stim,": b"H 0\nCX 0 1\nM 0 1\n",
    "Quil or Stim": b"H 0\nCNOT 0 1\n",
    "QIR": b"define void @main() {\n  call void @__quantum__qis__h__body(%Qubit* null)\n}",
    "Q#": b"operation Main() : Unit {\n    use q = Qubit();\n}",
    "cQASM": b"version 1.0\nqubits 2\nH q[0]\n",
    "cQASM,": b"version 3.0\nqubit[2] q\nH q[0]\n",
    "qsim": b"2\n0 h 0\n1 cz 0 1\n",
    "Python script": b"from qiskit import QuantumCircuit\nfor i in range(3): pass\n",
    "FCIDUMP": b" &FCI NORB=2,\n &END\n",
}


@pytest.mark.parametrize("name", FILES)
def test_the_format_is_named(tmp_path, name):
    (tmp_path / "a").write_bytes(FILES[name])
    with pytest.raises(qx.QCompileError) as caught:
        qx.load(tmp_path / "a")
    assert name in str(caught.value).partition("column")[2]


def test_a_fault_in_openqasm_is_not_blamed_on_its_comments():
    with pytest.raises(qx.QCompileError, match="unknown gate 'hh'"):
        qx.loads("/*\nMEASURE 0 ro\nimport qiskit\n*/\nOPENQASM 2.0;\nqreg q[1]; hh q;")
