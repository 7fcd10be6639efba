"""Real files: QASMBench against Qiskit, and Tangelo's molecules against their energies."""

from collections import Counter

import numpy as np
import pytest

import qcompile as qx
from qcompile._support.errors import ParseError
from tests.helpers.mixed_oracle import assert_drawn_from

UNITARY = """
    adder_n10 adder_n4 basis_change_n3 basis_test_n4 basis_trotter_n4 bell_n4 bv_n14 cat_state_n4
    deutsch_n2 dnn_n16 dnn_n2 dnn_n8 error_correctiond3_n5 fredkin_n3 gcm_h6 grover_n2 hhl_n7 hs4_n4
    ising_n10 iswap_n2 linearsolver_n3 lpn_n5 multiplier_n15 multiply_n13 pea_n5 qaoa_n3 qaoa_n6
    qec_en_n5 qf21_n15 qft_n4 qpe_n9 qrng_n4 quantumwalks_n2 sat_n11 sat_n7 simon_n6 teleportation_n3
    toffoli_n3 variational_n4 vqe_n4 wstate_n3
    bigadder_n18 bv_n19 cat_state_n22 ghz_state_n23 ising_n26 knn_n25 qec9xz_n17 qft_n18 qram_n20
    swap_test_n25
"""
DYNAMIC = "bb84_n8 cc_n12 inverseqft_n4 ipea_n2 qec_sm_n5 seca_n11 shor_n5 square_root_n18"

# Each file's first statement that cannot be read: its line, and the reason.
REFUSED = {
    "vqe_uccsd_n4": (225, "'q' is not declared as a qreg"),
    "vqe_uccsd_n6": (2286, "'q' is not declared as a qreg"),
    "vqe_uccsd_n8": (10813, "'q' is not declared as a qreg"),
}


def find(corpus, name):
    (path,) = corpus.glob(f"qasmbench/*/{name}.qasm")
    return path


def qiskit_state(text):
    qasm2 = pytest.importorskip("qiskit.qasm2")
    circuit = qasm2.loads(text, custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS)
    circuit = circuit.remove_final_measurements(inplace=False).reverse_bits()
    if circuit.num_qubits <= 20:
        return pytest.importorskip("qiskit.quantum_info").Statevector(circuit).data
    simulator = pytest.importorskip("qiskit_aer").AerSimulator(method="statevector")
    circuit.save_statevector()
    return simulator.run(circuit).result().get_statevector().data


def test_every_file_is_listed(corpus):
    names = sorted(path.stem for path in corpus.glob("qasmbench/*/*.qasm"))
    assert names == sorted([*UNITARY.split(), *DYNAMIC.split(), *REFUSED])


@pytest.mark.slow
@pytest.mark.parametrize("name", UNITARY.split())
def test_unitary_files_give_qiskits_state_with_its_phase(corpus, name):
    path = find(corpus, name)
    expected = qiskit_state(path.read_text(encoding="utf-8"))
    state = qx.compile(qx.load(path))()
    state -= expected
    assert np.abs(state).max() < 1e-10


@pytest.mark.slow
def test_the_longest_file_without_its_faulty_measurements_gives_qiskits_state(corpus):
    text = find(corpus, "vqe_uccsd_n8").read_text(encoding="utf-8").partition("measure")[0]
    program = qx.compile(qx.loads(text))
    assert np.abs(program() - qiskit_state(text)).max() < 1e-10
    assert program.stats.gates == 10_808


def aer_counts(text, shots):
    """With our keys: bit 0 first, and only the bits that are measured into."""
    qiskit, aer = pytest.importorskip("qiskit"), pytest.importorskip("qiskit_aer")
    circuit = qiskit.qasm2.loads(text, custom_instructions=qiskit.qasm2.LEGACY_CUSTOM_INSTRUCTIONS)
    measured = sorted(
        {circuit.find_bit(step.clbits[0]).index for step in circuit.data if step.name == "measure"}
    )
    # Without shot branching, Aer repeats every gate for each shot.
    simulator = aer.AerSimulator(method="statevector", shot_branching_enable=True, seed_simulator=1)
    found = simulator.run(qiskit.transpile(circuit, simulator, optimization_level=0), shots=shots).result()
    counts = Counter()
    for key, count in found.get_counts().items():
        counts["".join(key.replace(" ", "")[-1 - bit] for bit in measured)] += count
    return counts


@pytest.mark.parametrize("name", DYNAMIC.split())
@pytest.mark.slow
def test_dynamic_files_give_aers_distribution(corpus, name):
    """Aer's counts and ours each pass Pearson's test against our exact probabilities, at the level 1e-4."""
    path, shots = find(corpus, name), 4000
    circuit = qx.load(path)
    exact = qx.compile(circuit, qx.probabilities())()
    for counts in (
        aer_counts(path.read_text(encoding="utf-8"), shots),
        qx.compile(circuit, qx.counts(shots))(seed=1),
    ):
        digits = np.repeat([list(map(int, key)) for key in counts], list(counts.values()), axis=0)
        assert len(digits) == shots
        assert_drawn_from(digits, (2,) * digits.shape[1], exact)


@pytest.mark.parametrize("name", REFUSED)
def test_malformed_files_are_refused_at_the_right_line(corpus, name):
    line, reason = REFUSED[name]
    with pytest.raises(ParseError, match=rf"{name}\.qasm: line {line}, column \d+: .*{reason}"):
        qx.load(find(corpus, name))


@pytest.mark.parametrize(("molecule", "energy"), [("H2", -1.1372704163), ("H4", -1.9778373567)])
def test_molecules_have_their_energies(corpus, molecule, energy):
    circuit = qx.load(corpus / "tangelo" / f"{molecule}_UCCSD.qasm")
    hamiltonian = qx.load_observable(corpus / "tangelo" / f"mol_{molecule}_qubitham.data")
    assert qx.compile(circuit, qx.expval(hamiltonian))() == pytest.approx(energy, abs=1e-10)
