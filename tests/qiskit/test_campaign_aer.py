"""Random Aer noise models on random circuits, against Aer's density matrix. Each seed is a whole case."""

import numpy as np
import pytest
from scipy.stats import binom

import qcompile as qx
from tests.formats.support import as_json
from tests.helpers.round_trips import parametrize_seeds

pytest.importorskip("qiskit_aer")

from qiskit import QuantumCircuit
from qiskit.circuit import library
from qiskit.quantum_info import Kraus, SparsePauliOp, random_quantum_channel, random_unitary
from qiskit_aer import AerSimulator, noise

from qcompile.qiskit import Estimator, Sampler

STANDARD = library.get_standard_gate_name_mapping()
SAME_NAMES = ["id", "x", "h", "sx", "rz", "ry", "u", "p", "cx", "cz", "ecr", "rzz", "swap", "ccx", "reset"]
OTHER_NAMES = ["u1", "u2", "u3", "delay", "unitary", "diagonal", "pauli"]
WIDTH, SHOTS = 3, 4000


def pytest_generate_tests(metafunc):
    parametrize_seeds(metafunc, quick=1, slow=30)


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.is_plain = seed % 2
        """Whether every instruction keeps its name when it is converted."""

    def one_of(self, choices):
        return choices[self.random.integers(len(choices))]

    def word(self, width):
        return "".join(self.random.choice(list("IXYZ"), width))

    def operation(self):
        name = self.one_of(SAME_NAMES if self.is_plain else SAME_NAMES + OTHER_NAMES)
        if name not in STANDARD or name == "delay":
            return {
                "delay": STANDARD["delay"].base_class(3),
                "unitary": library.UnitaryGate(random_unitary(4, seed=self.random)),
                "diagonal": library.DiagonalGate([1, 1j, -1, 1j]),
                "pauli": library.PauliGate(self.word(2)),
            }[name]
        gate = STANDARD[name].base_class(*self.random.normal(size=len(STANDARD[name].params))).to_mutable()
        if not self.is_plain and self.random.random() < 0.3:
            if name in ("cx", "ccx"):
                gate.ctrl_state = int(self.random.integers(1 << gate.num_ctrl_qubits))
            else:
                gate.label = f"on {gate.num_qubits}"
        return gate

    def error(self, width):
        chance, words = self.random.uniform(0, 0.4), [self.word(width) for _ in range(2)]
        match self.random.integers(7):
            case 0:
                return noise.depolarizing_error(chance, width)
            case 1:
                return noise.pauli_error([(words[0], chance), (words[1], 1 - chance)])
            case 2:
                unitaries = [random_unitary(2**width, seed=self.random).data for _ in range(2)]
                return noise.mixed_unitary_error(list(zip(unitaries, [chance, 1 - chance], strict=True)))
            case 3:
                return noise.kraus_error(
                    Kraus(random_quantum_channel(2**width, rank=2, seed=self.random)).data
                )
            case 4:
                return noise.PauliLindbladError(words, [chance, 0.1]).to_quantum_error()
        error = noise.thermal_relaxation_error(5, self.one_of([3, 8]), 1, chance)
        for _ in range(width - 1):
            error = error.expand(noise.reset_error(chance, 0.1))
        return error.compose(noise.depolarizing_error(chance, width)) if width < 3 else error

    def case(self):
        circuit, model = QuantumCircuit(WIDTH), noise.NoiseModel()
        for _ in range(6):
            operation = self.operation()
            qubits = self.random.permutation(WIDTH)[: operation.num_qubits].tolist()
            circuit.u(*self.random.normal(size=3), qubits[0])
            circuit.append(operation, qubits)
            name = self.one_of([operation.label, None]) or operation.name.partition("_o")[0]
            if self.random.random() < 0.6 and name not in model._default_quantum_errors:
                model.add_all_qubit_quantum_error(self.error(len(qubits)), name, warnings=False)
            if self.random.random() < 0.5:
                place = self.one_of([qubits, qubits[::-1]])
                model.add_quantum_error(self.error(len(qubits)), name, place, warnings=False)
        return circuit, model

    def readout(self):
        a, b = self.random.uniform(0, 0.3, 2)
        return np.array([[1 - a, a], [b, 1 - b]])


def density_in_aer(circuit, model):
    saving = circuit.copy()
    saving.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", noise_model=model, max_parallel_threads=1)
    return simulator.run(saving, shots=1).result().data()["density_matrix"]


def test_a_random_model(seed):
    draw = Draw(seed)
    source, model = draw.case()
    expected = density_in_aer(source, model)
    circuits = [qx.from_qiskit(source, noise_model=model)]
    try:
        circuits.append(qx.from_qiskit(source).with_noise(qx.from_qiskit(model)))
    except qx.QCompileError as error:
        assert "[] as its noise" in str(error) or (not draw.is_plain and "noise_model=" in str(error))
    for circuit in [*circuits, qx.loads(as_json(circuits[0]))]:
        found = qx.compile(circuit, qx.density_matrix())()
        np.testing.assert_allclose(found, expected.reverse_qargs().data, atol=1e-7)

    options = {"backend_options": {"noise_model": model}}
    operator = SparsePauliOp([draw.word(WIDTH) for _ in range(4)])
    value = Estimator(options=options).run([(source, operator)]).result()[0].data.evs
    assert value == pytest.approx(expected.expectation_value(operator).real, abs=1e-7)

    # An error on `measure` comes before the measurement, and a qubit's own readout error overrides the rest.
    on_measure, anywhere, own = draw.error(1), draw.readout(), draw.readout()
    model.add_quantum_error(on_measure, "measure", [2], warnings=False)
    model.add_all_qubit_readout_error(anywhere, warnings=False)
    model.add_readout_error(own, [0], warnings=False)
    chances = expected.evolve(on_measure, [2]).probabilities() @ np.kron(np.kron(anywhere, anywhere), own)
    sampler = Sampler(default_shots=SHOTS, seed=seed, options=options)
    outcomes = sampler.run([source.measure_all(inplace=False)]).result()[0].data.meas.array.ravel()
    counts = np.bincount(outcomes, minlength=len(chances))
    assert np.minimum(binom.cdf(counts, SHOTS, chances), binom.sf(counts - 1, SHOTS, chances)).min() > 1e-9
