"""Aer's options and noise models, against Aer."""

import numpy as np
import pytest

import qcompile as qx

pytest.importorskip("qiskit_aer")

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Delay
from qiskit.circuit.library import XGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator, noise
from qiskit_aer.primitives import EstimatorV2

from qcompile.qiskit import Estimator, Sampler, pubs

WORDS = ["IZ", "ZI", "XX"]


def pair():
    circuit = QuantumCircuit(2)
    circuit.ry(2.0, 0)
    circuit.cx(0, 1)
    return circuit


def model_with(error, name="cx"):
    model = noise.NoiseModel()
    model.add_all_qubit_quantum_error(error, name)
    return model


def values(estimator, *pub):
    return estimator.run([pub]).result()[0].data.evs


MODEL = model_with(noise.depolarizing_error(0.2, 2))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "density_matrix", "precision": "single"}, {"method": "density", "dtype": np.complex64}),
        ({"method": "statevector", "noise_model": MODEL}, {"trajectories": 1024}),
        ({"shots": 50, "noise_model": MODEL}, {"trajectories": 50}),
        ({"device": "GPU", "max_parallel_threads": 2}, {"device": "cuda", "threads": 2}),
        ({"fusion_enable": False, "max_parallel_threads": 0, "max_memory_mb": None}, {"fusion": False}),
        (
            {
                "method": "matrix_product_state",
                "matrix_product_state_max_bond_dimension": 4,
                "matrix_product_state_truncation_threshold": 1e-6,
            },
            {"method": "mps", "max_bond": 4, "cutoff": 1e-6},
        ),
    ],
)
def test_aers_options_reach_the_compiler(options, expected, monkeypatch):
    def refuse(circuit, output, **arguments):
        raise LookupError(arguments)

    monkeypatch.setattr(pubs, "compile", refuse)
    overridden = Estimator(options={"backend_options": {"method": "automatic"}, "run_options": options})
    for estimator in (
        overridden,
        Estimator.from_backend(AerSimulator(), options={"backend_options": options}),
    ):
        with pytest.raises(LookupError) as caught:
            estimator.run([(pair(), "ZZ")])
        defaults = {"dtype": np.complex128, "device": "cpu", "threads": None, "tier": None}
        assert caught.value.args == (defaults | expected,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resilience_level": 1}, "resilience_level"),
        ({"backend_options": {"blocking_enable": True}}, "blocking_enable"),
        ({"backend_options": {"method": "stabilizer"}}, "stabilizer"),
        ({"backend_options": {"matrix_product_state_max_bond_dimension": 4}}, "needs the method"),
        ({"backend_options": {"noise_model": {}}}, "NoiseModel"),
        ({"run_options": {"shots": 0}}, "shots"),
        ({"run_options": [1]}, "must be a dict"),
    ],
)
@pytest.mark.parametrize("kind", [Estimator, Sampler])
def test_an_option_that_is_not_honoured_is_refused(kind, options, message):
    with pytest.raises(qx.QCompileError, match=message):
        kind(options=options)


def test_other_refusals():
    with pytest.raises(qx.QCompileError, match="default_shots"):
        Sampler(options={"run_options": {"shots": 10}})
    with pytest.raises(qx.QCompileError, match="either threads"):
        Sampler(threads=1, options={"run_options": {"max_parallel_threads": 2}})
    with pytest.raises(qx.QCompileError, match="blocking_enable"):
        Sampler.from_backend(AerSimulator(blocking_enable=True))
    for option in ({"basis_gates": ["ry", "cz"]}, {"coupling_map": [[1, 0]]}):
        with pytest.raises(qx.QCompileError, match=r"no 'cx' on the qubits \[0, 1\]"):
            values(Estimator(options={"backend_options": option}), pair(), "ZZ")
    joint = noise.NoiseModel()
    joint.add_readout_error(np.eye(4)[::-1], [0, 1])
    with pytest.raises(qx.QCompileError, match="joint readout"):
        qx.from_qiskit(joint)


def test_noise_that_is_too_wide_names_the_option_for_trajectories():
    source = QuantumCircuit(24)
    for qubit in [*range(23), *range(23)]:
        source.ry(0.3, qubit)
        source.cx(qubit, qubit + 1)
    with pytest.raises(qx.QCompileError, match="'method': 'statevector'"):
        values(Estimator(options={"run_options": {"noise_model": MODEL}}), source, "X" * 24)


def test_options_and_models_may_change_between_runs():
    estimator, model = Estimator(), noise.NoiseModel()
    estimator.options.run_options["noise_model"] = model
    clean = values(estimator, pair(), WORDS)
    model.add_all_qubit_quantum_error(noise.depolarizing_error(0.2, 2), "cx")
    np.testing.assert_allclose(values(estimator, pair(), WORDS), 0.8 * clean)
    estimator.options.run_options["noise_model"] = qx.NoiseModel(after={"cx": ("depolarize", 0.5)})
    np.testing.assert_allclose(values(estimator, pair(), WORDS), 0.5 * clean)


def test_trajectories_follow_seed_simulator():
    options = {"run_options": {"noise_model": MODEL, "shots": 4000, "seed_simulator": 3}}
    first, second = (values(Estimator(options=options), pair(), WORDS) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, 0.8 * np.array([np.cos(2), np.cos(2), np.sin(2)]), atol=0.04)


@pytest.mark.parametrize(
    "error",
    [noise.PauliError(["XZ", "II"], [0.3, 0.7]), noise.PauliLindbladError(["IX", "YZ"], [0.1, 0.3])],
    ids=lambda error: type(error).__name__,
)
def test_errors_that_are_lists_of_paulis(error):
    options = {"backend_options": {"noise_model": model_with(error), "method": "density_matrix"}}
    ours, aers = (values(kind(options=options), pair(), WORDS) for kind in (Estimator, EstimatorV2))
    np.testing.assert_allclose(ours, aers, atol=1e-9)


def test_a_mixture_of_unitaries_stays_one():
    turn = np.array([[np.cos(1), 1j * np.sin(1)], [1j * np.sin(1), np.cos(1)]])
    source = QuantumCircuit(1)
    source.append(noise.mixed_unitary_error([(turn, 0.3), (np.eye(2), 0.7)]), [0])
    [channel] = qx.compile(qx.from_qiskit(source), qx.probabilities()).module("lowered").body
    assert [branch.weight for branch in channel.branches] == pytest.approx([0.3, 0.7])


def test_a_custom_gate_gets_its_own_noise_or_that_of_its_definition():
    source = QuantumCircuit(2)
    source.append(pair().to_gate(label="block"), [0, 1])
    model = model_with(noise.depolarizing_error(0.2, 2))
    estimator = Estimator(options={"backend_options": {"noise_model": model}})
    assert values(estimator, source, "ZZ") == pytest.approx(0.8)
    model.add_all_qubit_quantum_error(noise.depolarizing_error(0.5, 2), "block")
    assert values(estimator, source, "ZZ") == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("operation", "name"), [(XGate(label="a"), "a"), (XGate(label="a"), "x"), (Delay(3), "delay")]
)
def test_with_noise_refuses_rules_for_names_that_a_conversion_changed(operation, name):
    source = QuantumCircuit(1)
    source.append(operation, [0])
    model = qx.from_qiskit(model_with(noise.depolarizing_error(0.2, 1), name))
    with pytest.raises(qx.QCompileError, match="noise_model="):
        qx.Circuit(1).append(qx.from_qiskit(source)).copy().with_noise(model)


def test_feedback_sees_the_misread_bit():
    source, model = QuantumCircuit(2, 2), model_with(noise.pauli_error([("X", 0.25), ("I", 0.75)]), "x")
    source.measure(0, 0)
    with source.if_test((0, 1)):
        source.x(1)
    source.measure(1, 1)
    model.add_readout_error([[0.6, 0.4], [0, 1]], [0])
    sampler = Sampler(seed=1, options={"backend_options": {"noise_model": model, "method": "density_matrix"}})
    outcomes = sampler.run([source], shots=20_000).result()[0].data.c.array.ravel()
    np.testing.assert_allclose(np.bincount(outcomes) / 20_000, [0.6, 0.1, 0, 0.3], atol=0.015)


@pytest.mark.slow
def test_a_device_with_delays():
    device, source = GenericBackendV2(3, seed=5), pair()
    source.delay(180_000, 0)
    placed = transpile(source, device, initial_layout=[2, 0], scheduling_method="alap", seed_transpiler=1)
    pub = placed, [SparsePauliOp(word).apply_layout(placed.layout) for word in WORDS]
    simulator = AerSimulator.from_backend(device, method="density_matrix")
    expected = values(EstimatorV2.from_backend(simulator), *pub)
    for backend in (device, simulator):
        np.testing.assert_allclose(values(Estimator.from_backend(backend), *pub), expected, atol=1e-7)
        with pytest.raises(qx.QCompileError, match="transpile"):
            values(Estimator.from_backend(backend), pair(), "ZZ")
