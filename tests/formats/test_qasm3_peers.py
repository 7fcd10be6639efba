"""OpenQASM 3 that others wrote: Qiskit's and Cirq's exports, and the standard's examples."""

import math
import re

import numpy as np
import pytest

import qcompile as qx
from qcompile._support.errors import ParseError
from qcompile.frontend.lowering import lower_circuit
from qcompile.ir.interpreter import interpret

pytest.importorskip("openqasm3.parser")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")


@pytest.fixture(scope="module")
def qiskit():
    for module in ("qasm3", "quantum_info", "circuit.library", "circuit.random"):
        pytest.importorskip(f"qiskit.{module}")
    return pytest.importorskip("qiskit")


def random_state(wires):
    state = np.random.default_rng(wires).normal(size=(2**wires, 2)) @ [1, 1j]
    return state / np.linalg.norm(state)


def assert_equal_up_to_phase(actual, expected, tolerance=1e-10):
    """Both exporters drop the global phase of a circuit, and Qiskit's that of each definition."""
    overlap = np.vdot(actual, expected)
    np.testing.assert_allclose(actual * overlap / abs(overlap), expected, rtol=0, atol=tolerance)


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, slow))]


def assert_export_gives_the_state(qiskit, reference):
    text = qiskit.qasm3.dumps(reference)
    circuit, start = qx.loads(text), random_state(reference.num_qubits)
    numbers = np.random.default_rng(0).uniform(-2, 2, reference.num_parameters)
    values = dict(zip(circuit.parameters, numbers, strict=True))
    bound = reference.assign_parameters(numbers).reverse_bits()
    expected = qiskit.quantum_info.Statevector(start).evolve(bound).data
    assert_equal_up_to_phase(interpret(lower_circuit(circuit).module, values, start), expected)


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_qiskits_random_circuits(qiskit, seed):
    assert_export_gives_the_state(qiskit, qiskit.circuit.random.random_circuit(5, 6, seed=seed))


LIBRARY = {
    "efficient_su2": lambda library: library.efficient_su2(4, reps=2),
    "zz_feature_map": lambda library: library.zz_feature_map(3),
    "qft": lambda library: library.QFTGate(4),
    "real_amplitudes": lambda library: library.real_amplitudes(4),
    "pauli_feature_map": lambda library: library.pauli_feature_map(3, paulis=["Y", "XZ"]),
    "excitation_preserving": lambda library: library.excitation_preserving(3, mode="fsim", reps=1),
    "pauli_two_design": lambda library: library.pauli_two_design(4, seed=1),
    "quantum_volume": lambda library: library.quantum_volume(4, seed=1),
    "grover_operator": lambda library: library.grover_operator(
        library.iqp([[1, 2, 0], [2, 3, 1], [0, 1, 5]])
    ),
    "phase_estimation": lambda library: library.phase_estimation(2, library.iqp([[1, 2], [2, 3]])),
    "mcx": lambda library: library.MCXGate(4, ctrl_state=5),
    "mcphase": lambda library: library.MCPhaseGate(0.7, 3),
    "adder": lambda library: library.FullAdderGate(2),
    "multiplier": lambda library: library.MultiplierGate(1),
    "permutation": lambda library: library.PermutationGate([2, 0, 1]),
    # Qiskit cannot export these three until they are decomposed.
    "diagonal": lambda library: library.DiagonalGate(np.exp(1j * np.arange(8) ** 2)).definition.decompose(
        reps=4
    ),
    "graph_state": lambda library: library.GraphStateGate([[0, 1, 1], [1, 0, 0], [1, 0, 0]]).definition,
    "ucry": lambda library: library.UCRYGate([0.1, 0.2, 0.3, 0.4]).definition.decompose(),
}


@pytest.mark.parametrize(
    "name", [*list(LIBRARY)[:3], *(pytest.param(name, marks=pytest.mark.slow) for name in list(LIBRARY)[3:])]
)
def test_qiskits_circuit_library(qiskit, name):
    part = LIBRARY[name](qiskit.circuit.library)
    assert_export_gives_the_state(qiskit, qiskit.QuantumCircuit(part.num_qubits).compose(part))


@pytest.mark.slow
def test_each_standard_gate_has_the_phase_that_qiskits_importer_gives(qiskit):
    pytest.importorskip("qiskit_qasm3_import")
    gates = """p(1) x y z h s sdg t tdg sx rx(1) ry(1) rz(1) phase(1) id u1(1) u2(1,2) u3(1,2,3) U(1,2,3) |
        cx cy cz cp(1) crx(1) cry(1) crz(1) ch swap cu(1,2,3,4) CX cphase(1) | ccx cswap"""
    for count, names in enumerate(gates.split("|"), 1):
        for name in names.split():
            operands = ", ".join(f"q[{wire}]" for wire in reversed(range(count)))
            text = f'include "stdgates.inc"; qubit[{count}] q; {name} {operands};'
            start = random_state(count)
            expected = qiskit.quantum_info.Statevector(start).evolve(qiskit.qasm3.loads(text).reverse_bits())
            actual = interpret(lower_circuit(qx.loads(text)).module, None, start)
            np.testing.assert_allclose(actual, expected.data, rtol=0, atol=1e-12, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_qiskits_random_dynamic_circuits_give_aers_distribution(qiskit, seed):
    from tests.helpers.mixed_oracle import assert_drawn_from

    reference = qiskit.circuit.random.random_circuit(
        3, 8, measure=True, conditional=True, reset=True, seed=seed
    )
    simulator = pytest.importorskip("qiskit_aer").AerSimulator(seed_simulator=1)
    result = simulator.run(qiskit.transpile(reference, simulator, optimization_level=0), shots=4000).result()
    counts = result.get_counts()
    digits = np.repeat([list(map(int, key[::-1])) for key in counts], list(counts.values()), axis=0)
    exact = qx.compile(qx.loads(qiskit.qasm3.dumps(reference)), qx.probabilities())()
    assert_drawn_from(digits, (2, 2, 2), exact)


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_cirqs_random_circuits(seed):
    cirq = pytest.importorskip("cirq")
    qubits, start = cirq.LineQubit.range(5), random_state(5)
    domain = None
    if seed % 2:
        gates = [cirq.X**0.3, cirq.Y**-0.5, cirq.X**-0.5, cirq.H**0.2, cirq.CZ**0.7, cirq.CCZ, cirq.CSWAP]
        gates += [cirq.FSimGate(0.4, 0.9), cirq.PhasedXPowGate(phase_exponent=0.2, exponent=0.6)]
        domain = {gate: cirq.num_qubits(gate) for gate in gates}
    reference = cirq.testing.random_circuit(qubits, 8, 0.9, domain, random_state=seed)
    text = reference.to_qasm(precision=15, qubit_order=qubits, version="3.0")
    expected = reference.final_state_vector(initial_state=start, qubit_order=qubits, dtype=np.complex128)
    assert_equal_up_to_phase(interpret(lower_circuit(qx.loads(text)).module, None, start), expected)


# The standard's examples. Keys have bit 0 first.

TELEPORTED = math.sin(0.3 / 2) ** 2
RUNNABLE = {
    "adder": {"00001": 1},  # 1 + 15
    "inverseqft1": {"0000": 1},
    "inverseqft2": {"0000": 1},
    "qec": {"00010": 1},  # the corrected data, and the syndrome of a flip on its first qubit
    "qft": {f"{index:04b}": 1 / 16 for index in range(16)},
    "qpt": {"0": 0.5, "1": 0.5},
    "rb": {"00": 1},
    "teleport": {f"{index:03b}": (TELEPORTED if index & 1 else 1 - TELEPORTED) / 4 for index in range(8)},
}
LOADED = {"alignment": 3, "ipe": 2}
"""These give out no bits, so only their numbers of qubits are checked."""
REFUSED = {
    "arrays": (51, "index 4 is outside 'my_defined_uints'"),
    "cphase": (9, "'q' is not declared"),
    "dd": (25, "gate 'u' takes 3 angles"),
    "defcal": (1, "'defcalgrammar' is not supported"),
    "gateteleport": (6, "'extern' is not supported"),
    "msd": (115, "'rus_level_0' is a subroutine"),
    "rus": (37, "3 / 5 divides integers"),
    "scqec": (16, "'extern' is not supported"),
    "t1": (13, "'extern' is not supported"),
    "varteleport": (31, "'bellprep' is a subroutine"),
    "vqe": (17, "'extern' is not supported"),
}


def test_every_example_is_listed(corpus):
    assert {path.stem for path in corpus.glob("openqasm/examples/*.qasm")} == {*RUNNABLE, *REFUSED, *LOADED}


@pytest.mark.parametrize("name", RUNNABLE)
def test_runnable_examples_give_their_outcomes(corpus, name):
    expected = np.zeros(2 ** len(next(iter(RUNNABLE[name]))))
    expected[[int(key, 2) for key in RUNNABLE[name]]] = list(RUNNABLE[name].values())
    circuit = qx.load(corpus / "openqasm" / "examples" / f"{name}.qasm")
    np.testing.assert_allclose(qx.compile(circuit, qx.probabilities())(), expected, rtol=0, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", LOADED)
def test_examples_of_timing_and_of_an_angles_bits_load(corpus, name):
    assert qx.load(corpus / "openqasm" / "examples" / f"{name}.qasm").num_wires == LOADED[name]


@pytest.mark.parametrize("name", REFUSED)
def test_other_examples_are_refused_at_the_right_line(corpus, name):
    line, reason = REFUSED[name]
    with pytest.raises(ParseError, match=rf"{name}\.qasm: line {line}, column \d+: {re.escape(reason)}"):
        qx.load(corpus / "openqasm" / "examples" / f"{name}.qasm")
