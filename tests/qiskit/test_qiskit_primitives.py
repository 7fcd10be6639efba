"""`qcompile.qiskit` against Qiskit's reference primitives, and against Aer for dynamic circuits."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import qcompile as qx

qiskit = pytest.importorskip("qiskit")

from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile  # noqa: E402
from qiskit.circuit import Clbit, Parameter, library  # noqa: E402
from qiskit.circuit.random import random_circuit  # noqa: E402
from qiskit.primitives import (  # noqa: E402
    BaseEstimatorV2,
    BaseSamplerV2,
    StatevectorEstimator,
    StatevectorSampler,
)
from qiskit.quantum_info import Kraus, Pauli, SparseObservable, SparsePauliOp, Statevector  # noqa: E402
from qiskit.transpiler import CouplingMap  # noqa: E402

from qcompile.qiskit import Estimator, Sampler, pubs, sampler  # noqa: E402

ANSATZ = library.real_amplitudes(3, reps=3)  # 12 parameters, so that θ[10] must sort after θ[2]
OBSERVABLES = [SparsePauliOp(["IXZ", "YYI", "III"], [0.5, -1, 2]), "ZII", Pauli("-IIX"), {"ZZI": 1, "XIX": 3}]


def values(*shape):
    return np.random.default_rng(0).normal(size=(*shape, ANSATZ.num_parameters))


def result(primitive, pub, **options):
    return primitive.run([pub], **options).result()[0]


@pytest.fixture
def compiles(monkeypatch):
    """The circuits that were compiled, starting from an empty cache."""
    seen = []
    pubs._compile_cached.cache_clear()
    monkeypatch.setattr(pubs, "compile", lambda *a, **k: seen.append(a[0]) or qx.compile(*a, **k))
    return seen


@pytest.mark.parametrize(
    "pub",
    [
        (ANSATZ, OBSERVABLES[0], values()),
        (ANSATZ, OBSERVABLES[0], values(2, 3)),
        (ANSATZ, OBSERVABLES, values()),
        (ANSATZ, OBSERVABLES, values(4)),
        (ANSATZ, OBSERVABLES, values(3, 1)),
        (ANSATZ, [[OBSERVABLES[0]], ["ZII"], ["ZII"]], values(2, 1, 5)),
        (ANSATZ, OBSERVABLES, {tuple(ANSATZ.parameters)[::-1]: values(4)}),
        (ANSATZ, OBSERVABLES[0], values(0)),
        (ANSATZ.assign_parameters(values()), OBSERVABLES),
        (ANSATZ.assign_parameters(values()), "III", np.empty((2, 0))),
    ],
)
def test_the_estimator_broadcasts_as_qiskits_does(pub):
    ours, expected = result(Estimator(), pub), result(StatevectorEstimator(), pub)
    assert ours.data.shape == expected.data.shape and ours.metadata == expected.metadata
    np.testing.assert_allclose(ours.data.evs, expected.data.evs, atol=1e-12, rtol=0, strict=True)
    np.testing.assert_array_equal(ours.data.stds, expected.data.stds, strict=True)


def test_projectors_are_observables():
    state = Statevector(ANSATZ.assign_parameters(values()))
    ours = result(Estimator(), (ANSATZ, SparseObservable("1I0"), values()))
    assert ours.data.evs == pytest.approx(state.probabilities([0, 2])[2])


def test_precision_and_seed_give_the_values_of_qiskits_estimator():
    pubs = [(ANSATZ, OBSERVABLES, values(3, 1)), (ANSATZ, OBSERVABLES, values(), 0.5)]
    for precision in (None, 0.25):
        ours, expected = (
            kind(default_precision=0.125, seed=3).run(pubs, precision=precision).result()
            for kind in (Estimator, StatevectorEstimator)
        )
        for mine, theirs, spread in zip(ours, expected, [precision or 0.125, 0.5], strict=True):
            np.testing.assert_allclose(mine.data.evs, theirs.data.evs, atol=1e-12, rtol=0)
            assert mine.metadata["target_precision"] == spread and (mine.data.stds == spread).all()


def test_a_sweep_is_one_compile_and_one_call(compiles, monkeypatch):
    calls, call = [], qx.Program.__call__
    monkeypatch.setattr(qx.Program, "__call__", lambda *a, **k: calls.append(a) or call(*a, **k))
    result(Estimator(), (ANSATZ, OBSERVABLES, values(5, 1)))
    assert len(compiles) == len(calls) == 1
    rebuilt = library.real_amplitudes(3, reps=3, parameter_prefix="other")
    result(Estimator(), (rebuilt, OBSERVABLES, values(7, 1)))
    assert len(compiles) == 1
    single = result(Estimator(dtype="complex64", threads=1), (ANSATZ, OBSERVABLES, values())).data.evs
    exact = result(Estimator(), (ANSATZ, OBSERVABLES, values())).data.evs
    assert len(compiles) == 2 and 1e-12 < np.abs(single - exact).max() < 1e-5


def test_the_cache_is_bounded(compiles):
    circuit = QuantumCircuit(1)
    for weight in [*range(1, pubs.MAX_CACHED_PROGRAMS + 2), pubs.MAX_CACHED_PROGRAMS, 1]:
        assert result(Estimator(), (circuit, {"Z": weight})).data.evs == weight
    assert len(compiles) == pubs.MAX_CACHED_PROGRAMS + 2


def test_changes_to_a_circuit_reach_later_runs_only():
    inner, circuit, estimator = QuantumCircuit(1), QuantumCircuit(1), Estimator()
    inner.ry(0.5, 0)
    circuit.append(inner.to_gate(), [0])
    circuit.ry(Parameter("t"), 0)
    angles, jobs = np.array([0.25]), []

    def run():
        jobs.append(estimator.run([(circuit, "Z", angles)]))

    run()
    circuit.data[0].operation.definition.ry(1e-10, 0)  # Qiskit's == would not notice
    run()
    circuit.data[0] = circuit.data[0].replace(operation=library.RYGate(1.0))
    run()
    angles[0] = 0.5
    circuit.x(0)
    run()
    expected = [np.cos(0.75), np.cos(0.75 + 1e-10), np.cos(1.25), -np.cos(1.5)]
    np.testing.assert_allclose([job.result()[0].data.evs for job in jobs], expected, atol=1e-14, rtol=0)


def test_a_wide_layout_costs_only_its_light_cone():
    options = {"coupling_map": CouplingMap.from_line(127), "basis_gates": ["rz", "sx", "x", "ecr"]}
    options |= {"initial_layout": [72, 70, 73], "seed_transpiler": 0, "optimization_level": 1}
    wide = transpile(ANSATZ, **options)
    ours = result(Estimator(), (wide, OBSERVABLES[0].apply_layout(wide.layout), values(2)))
    expected = result(StatevectorEstimator(), (ANSATZ, OBSERVABLES[0], values(2)))
    assert wide.num_qubits == 127
    np.testing.assert_allclose(ours.data.evs, expected.data.evs, atol=1e-12, rtol=0)

    wide = transpile(ANSATZ.measure_all(inplace=False), **options)
    counts = result(Sampler(seed=0), (wide, values()), shots=4000).data.meas.get_counts()
    assert_frequencies(counts, Statevector(ANSATZ.assign_parameters(values())).probabilities_dict())


def assert_frequencies(counts, chances):
    shots = sum(counts.values())
    for key in counts.keys() | chances.keys():
        chance = chances.get(key, 0)
        spread = np.sqrt(shots * chance * (1 - chance))
        assert abs(counts.get(key, 0) - shots * chance) <= 5 * spread + 2 * (chance > 0), key


def test_the_estimator_averages_noise_and_dynamic_circuits():
    circuit = QuantumCircuit(2, 2)
    circuit.ry(1.0, 0)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.x(1)
    circuit.append(Kraus([0.8 * np.eye(2), 0.6 * Pauli("X").to_matrix()]), [1])
    np.testing.assert_allclose(
        result(Estimator(), (circuit, ["ZI", "ZZ"])).data.evs, [0.28 * np.cos(1), 0.28]
    )


def test_the_estimator_applies_a_last_measurement():
    circuit = QuantumCircuit(3, 1)
    circuit.ry(1.0, range(3))
    circuit.measure(0, 0)
    observables = ["IIX", "IIZ", "IXZ", "XIX", SparseObservable("II+")]
    expected = [0, np.cos(1), np.sin(1) * np.cos(1), 0, 0.5]
    np.testing.assert_allclose(result(Estimator(), (circuit, observables)).data.evs, expected, atol=1e-14)


def test_last_measurements_cost_the_estimator_nothing():
    circuit = QuantumCircuit(60)
    circuit.ry(0.1, range(60))
    circuit.measure_all()
    observable = {"X" * 60: 1, "Z" + "I" * 59: 2}
    assert result(Estimator(), (circuit, observable)).data.evs == pytest.approx(2 * np.cos(0.1))


def test_a_mapping_may_have_numpy_weights():
    observable = {"ZI": np.float64(0.5), "IZ": np.int64(2), "ZZ": np.float32(0.25)}
    assert result(Estimator(), (QuantumCircuit(2), observable)).data.evs == pytest.approx(2.75)


@pytest.mark.parametrize("form", [dict, SparsePauliOp.from_list, SparseObservable.from_list])
def test_small_coefficients_are_kept(form):
    circuit = QuantumCircuit(1)
    circuit.ry(1.0, 0)
    found = result(Estimator(), (circuit, form([("Z", 2e-8), ("X", 9e-9)]))).data.evs
    assert found == pytest.approx(2e-8 * np.cos(1) + 9e-9 * np.sin(1), rel=1e-12, abs=0)
    assert result(Estimator(), (circuit, form([("Z", 1), ("X", 1e-10j)]))).data.evs == pytest.approx(
        np.cos(1)
    )
    with pytest.raises(qx.QCompileError, match="not Hermitian"):
        result(Estimator(), (circuit, form([("Z", 2e-8), ("X", 9e-9j)])))


@pytest.mark.parametrize("max_bits", [1 << 25, 200])
def test_the_sampler_lays_out_registers_and_sweeps_as_qiskits_does(max_bits, monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_BITS_PER_CALL", max_bits)
    wide, narrow = ClassicalRegister(11, "wide"), ClassicalRegister(2, "narrow")
    circuit = QuantumCircuit(
        QuantumRegister(5), narrow, wide, ClassicalRegister(1, "idle"), metadata={"k": 1}
    )
    circuit.add_register(ClassicalRegister(name="alias", bits=[wide[10], narrow[0]]))
    for qubit in range(5):
        circuit.rx(np.pi * Parameter(f"x{qubit}"), qubit)
    circuit.measure([3, 0, 1, 4, 2, 3], [wide[0], wide[10], wide[7], narrow[1], narrow[0], wide[8]])
    pub = circuit, np.random.default_rng(0).integers(2, size=(3, 2, 5)), 3
    ours, expected = result(Sampler(), pub), result(StatevectorSampler(), pub)
    assert ours.data.shape == (3, 2) and ours.metadata == expected.metadata
    assert list(ours.data.items()) == list(expected.data.items())


def test_shots_and_seeds():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    circuit.measure_all()

    def draw(primitive):
        results = primitive.run([(circuit, [[1.5], [1.5]])] * 2).result()
        return [row.tobytes() for each in results for row in each.data.meas.array]

    seeded, advancing = Sampler(seed=1), Sampler(seed=np.random.default_rng(1))
    assert draw(seeded) == draw(seeded) == draw(Sampler(seed=1, threads=1))
    assert len({*draw(advancing), *draw(advancing), *draw(Sampler()), *draw(Sampler())}) == 16
    results = Sampler(default_shots=7).run([(circuit, [1]), (circuit, [1], 9)]).result()
    assert [each.data.meas.num_shots for each in results] == [7, 9]
    assert result(Sampler(), (circuit, [1]), shots=5).data.meas.num_shots == 5


def test_circuits_without_measurements():
    assert result(Sampler(), QuantumCircuit(1, 2), shots=4).data.c.get_counts() == {"00": 4}
    with pytest.warns(UserWarning, match="no classical register"):
        assert not len(result(Sampler(), QuantumCircuit(1)).data)


def test_clbits_that_no_result_could_hold_are_refused():
    circuit = QuantumCircuit(QuantumRegister(1), [Clbit()])
    circuit.measure(0, 0)
    with pytest.raises(qx.QCompileError, match="clbits are in none"):
        Sampler().run([circuit])


def test_teleportation():
    circuit = QuantumCircuit(QuantumRegister(3), ClassicalRegister(2, "bell"), ClassicalRegister(1, "out"))
    theta = Parameter("theta")
    circuit.rx(theta, 0)
    circuit.h(1)
    circuit.cx([1, 0], [2, 1])
    circuit.h(0)
    circuit.measure([0, 1], [0, 1])
    with circuit.if_test((1, 1)):
        circuit.x(2)
    with circuit.if_test((0, 1)):
        circuit.z(2)
    circuit.rx(-theta, 2)
    circuit.measure(2, 2)
    data = result(Sampler(seed=0), (circuit, [[0.4], [1.9]])).data
    assert data.out.get_counts() == {"0": 2048}
    assert_frequencies(data.bell.get_counts(), dict.fromkeys(["00", "01", "10", "11"], 0.25))


@pytest.mark.slow
def test_more_bits_than_a_machine_word():
    circuit = QuantumCircuit(1, 70)
    circuit.h(0)
    for bit in range(70):
        circuit.measure(0, bit)
        circuit.x(0)
    counts = result(Sampler(seed=0), circuit).data.c.get_counts()
    assert_frequencies(counts, {"01" * 35: 0.5, "10" * 35: 0.5})


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_random_dynamic_circuits_agree_with_aer(seed):
    aer = pytest.importorskip("qiskit_aer")
    circuit = random_circuit(3, 4, max_operands=2, conditional=True, reset=True, measure=True, seed=seed)
    circuit.h(0)
    with circuit.if_test((1, 0)) as otherwise:
        circuit.measure(0, 2)
    with otherwise:
        circuit.reset(0)
    circuit.measure(0, 0)
    simulator, shots = aer.AerSimulator(seed_simulator=0, max_parallel_threads=1), 5000
    expected = simulator.run(transpile(circuit, simulator, optimization_level=0), shots=shots).result()
    ours, theirs = result(Sampler(seed=0), circuit, shots=shots).data.c.get_counts(), expected.get_counts()
    for key in ours.keys() | theirs.keys():
        mine, other = ours.get(key, 0), theirs.get(key, 0)
        assert abs(mine - other) < 5 * np.sqrt(mine + other), key


@pytest.mark.parametrize(("kind", "rest"), [(Estimator, ("Z",)), (Sampler, ())])
def test_the_options_reach_the_compiler(kind, rest, monkeypatch):
    def refuse(circuit, output, **options):
        raise LookupError(options)

    monkeypatch.setattr(pubs, "compile", refuse)
    circuit = QuantumCircuit(1)
    circuit.measure_all()
    with pytest.raises(LookupError) as caught:
        kind(dtype="complex64", device="cuda", threads=3, tier="fused").run([(circuit, *rest)])
    assert caught.value.args == ({"dtype": np.complex64, "device": "cuda", "threads": 3, "tier": "fused"},)


def test_primitives_and_jobs_can_be_copied():
    estimator = pickle.loads(pickle.dumps(copy.deepcopy(Estimator(seed=4))))
    job = pickle.loads(pickle.dumps(estimator.run([(QuantumCircuit(1), "Z")])))
    assert estimator.seed == 4 and job.result()[0].data.evs == 1
    assert isinstance(estimator, BaseEstimatorV2) and isinstance(Sampler(), BaseSamplerV2)


@pytest.mark.parametrize("kind", [Estimator, Sampler])
@pytest.mark.parametrize(
    "option", [{"dtype": "float32"}, {"device": "tpu"}, {"threads": 0}, {"tier": "fast"}, {"seed": -1}]
)
def test_bad_options_are_refused_at_once(kind, option):
    with pytest.raises(qx.QCompileError, match=next(iter(option))):
        kind(**option)


def test_values_must_be_finite():
    with pytest.raises(qx.QCompileError, match="must be finite"):
        result(Estimator(), (ANSATZ, "ZZZ", values() * np.nan))
    with pytest.raises(qx.QCompileError, match="precision must be finite"):
        result(Estimator(), (ANSATZ, "ZZZ", values()), precision=np.nan)


def test_without_qiskit_the_extra_is_named():
    script = "import sys; sys.modules['qiskit'] = None; import qcompile; qcompile.qiskit"
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "MissingExtraError" in error and "[qiskit]" in error


@pytest.mark.parametrize("gate", [library.RCCXGate(), library.RC3XGate()])
def test_the_short_forms_of_relative_phase_gates_keep_every_phase(gate):
    circuit = QuantumCircuit(5)
    for wire in range(5):
        circuit.u(0.4 + wire, 0.9 * wire, 0.3, wire)
    circuit.append(gate, [3, 0, 4, 1][: gate.num_qubits])
    circuit.append(gate.inverse(annotated=True), [1, 2, 0, 3][: gate.num_qubits])
    circuit.append(gate.control(annotated=True), [2, 4, 3, 1, 0][: gate.num_qubits + 1])
    words = ["XXXXX", "YXZXY", "ZYXYX", "XIYZX"]
    expected = [Statevector(circuit).expectation_value(Pauli(word)).real for word in words]
    np.testing.assert_allclose(result(Estimator(), (circuit, words)).data.evs, expected, atol=1e-12)
