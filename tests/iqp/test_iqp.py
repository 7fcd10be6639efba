"""The IQP estimator and its gradients, against dense matrices."""

import itertools
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qcompile as qx
from qcompile import iqp
from qcompile.iqp import differences, estimator, launch

PAULIS = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": np.diag([1, -1])}
GATES = {
    3: {0: [[0], [1, 2]], 1: [[0, 1]], 2: [[2, 0, 1], [1]], 4: [[2], [1, 0]]},
    4: {
        3: [[0], [3, 2]],
        1: [[0, 1], [0, 1]],
        2: [[0, 1, 3], [1]],
        0: [[0, 1, 2, 3]],
        4: [[2, 1], [0, 2, 3]],
    },
}
STATES = {
    3: {"101": 0.6j, "010": 0.48 - 0.36j, "111": -(0.28**0.5)},
    4: {"0110": 0.5 + 0.5j, "1001": -0.5j, "0000": 0.3, "1110": 0.4j},
}


def extra(p, z):
    return p[0] * np.sin(z @ np.arange(1, z.shape[1] + 1)) + p[1] ** 2 * z[:, 0] * z[:, -1]


def extra_pullback(p, z, cotangent):
    return [cotangent @ np.sin(z @ np.arange(1, z.shape[1] + 1)), 2 * p[1] * cotangent @ (z[:, 0] * z[:, -1])]


PHASE = iqp.Phase(extra, extra_pullback)


def every_string(n):
    return np.array(list(itertools.product([0, 1], repeat=n)))


def every_word(n):
    return ["".join(letters) for letters in itertools.product("IXYZ", repeat=n)]


def matrix(label):
    return reduce(np.kron, [np.array(PAULIS[letter]) for letter in label])


def dense_state(n, gates, theta, initial=None, p=None):
    state = np.zeros(2**n, complex)
    for bits, amplitude in (initial or {"0": 1}).items():
        state[int(bits, 2)] = amplitude
    for index, subsets in gates.items():
        for subset in subsets:
            flipped = matrix(["X" if wire in subset else "I" for wire in range(n)]) @ state
            state = np.cos(theta[index]) * state + 1j * np.sin(theta[index]) * flipped
    if p is not None:
        hadamards = reduce(np.kron, [np.array([[1, 1], [1, -1]]) / 2**0.5] * n)
        state = hadamards @ (np.exp(1j * extra(p, every_string(n))) * (hadamards @ state))
    return state


def dense_means(state, labels):
    return np.array([np.vdot(state, matrix(label) @ state).real for label in labels])


def slopes(function, x, step=1e-5):
    return np.array(
        [(function(x + shift) - function(x - shift)) / (2 * step) for shift in step * np.eye(len(x))]
    )


@pytest.fixture(params=["table", "dense fields", "sparse fields"])
def method(request, monkeypatch):
    monkeypatch.setattr(differences.PreparedGates, "prefers_table", lambda *_: request.param == "table")
    monkeypatch.setattr(differences, "_DENSE_FRACTION", 0 if request.param == "dense fields" else 2)


@pytest.mark.parametrize("n", [3, 4])
@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("has_phase", [False, True])
def test_every_string_gives_the_state_vectors_means_and_gradient(method, n, has_state, has_phase):
    random, labels = np.random.default_rng(n), every_word(n)
    initial = STATES[n] if has_state else None
    model = iqp.Model(n, GATES[n], initial_state=initial, phase=PHASE if has_phase else None)
    x, cotangent = 2 * random.normal(size=7), random.normal(size=len(labels))
    params = {"theta": x[:5], "phase": x[5:]} if has_phase else x[:5]
    observable = sum(weight * matrix(label) for weight, label in zip(cotangent, labels, strict=True))

    def state(x):
        return dense_state(n, GATES[n], x[:5], initial, x[5:] if has_phase else None)

    means, _ = model.expval(params, labels, samples=every_string(n))
    assert_allclose(means, dense_means(state(x), labels), atol=1e-13, rtol=0)
    gradient = model.vjp(params, labels, cotangent, samples=every_string(n))
    found = np.append(gradient["theta"], gradient["phase"]) if has_phase else np.append(gradient, [0, 0])
    assert_allclose(
        found, slopes(lambda x: np.vdot(state(x), observable @ state(x)).real, x), atol=1e-7, rtol=0
    )


def direct_terms(n, gates, theta, masks, samples):
    """Δ for each mask and sample, from dense matrices of all the gates."""
    subsets = np.array([np.isin(range(n), subset) for group in gates.values() for subset in group], float)
    angles = np.array([theta[index] for index, group in gates.items() for _ in group])
    odd, signs = masks @ subsets.T % 2, 1 - 2 * (subsets @ samples.T % 2)
    return 2 * (odd * angles) @ signs, odd, signs


@pytest.mark.parametrize(("n", "count"), [(15, 64), (15, 131), (70, 131), (70, 2)])
def test_many_words_and_samples_in_several_batches(method, monkeypatch, n, count):
    if n > 24:
        monkeypatch.setattr(differences.PreparedGates, "prefers_table", lambda *_: False)
    monkeypatch.setattr(estimator, "_BATCH_ENTRIES", 70 * 192)
    monkeypatch.setattr(launch, "_THREADED_WORK", 0)
    random, gates = np.random.default_rng(1), iqp.random_gates(n, 200, max_weight=6)
    theta, cotangent = random.normal(size=200), random.normal(size=250)
    masks, samples = random.random((250, n)) < 0.3, random.integers(2, size=(count, n))
    delta, odd, signs = direct_terms(n, gates, theta, masks, samples)
    model = iqp.Model(n, gates, threads=3)
    means, errors = model.expval(theta, 3 * masks, samples)
    assert_allclose(means, np.cos(delta).mean(axis=1), atol=1e-11, rtol=0)
    assert_allclose(errors, np.cos(delta).std(axis=1, ddof=1) / count**0.5, atol=1e-11, rtol=0)
    expected = -2 / count * cotangent @ (np.sin(delta) @ signs.T * odd)
    assert_allclose(model.vjp(theta, 3 * masks, cotangent, samples), expected, atol=1e-10, rtol=0)


def test_a_mean_over_every_string_has_no_error():
    model, strings = iqp.Model(2, {0: [[0]], 1: [[0, 1]]}), list(np.ndindex(2, 2))
    assert_allclose(model.expval([0.3, 0.5], ["ZI"], strings), [[np.cos(0.6) * np.cos(1)], [0]])
    assert model.expval([0.3, 0.5], ["ZI"], [*strings[:3], strings[0]])[1] > 0.1


def test_standard_errors_are_the_scatter_of_the_means():
    theta, labels = np.random.default_rng(2).normal(size=5), ["ZIZI", "XYIZ", "IZYY"]
    model = iqp.Model(4, GATES[4], initial_state=STATES[4])
    exact = dense_means(dense_state(4, GATES[4], theta, STATES[4]), labels)
    means, errors = np.array([model.expval(theta, labels, 100, seed) for seed in range(400)]).swapaxes(0, 1)
    assert (abs(means.mean(axis=0) - exact) < 4 * errors.mean(axis=0) / 20).all()
    assert_allclose(means.std(axis=0), errors.mean(axis=0), rtol=0.12)


def test_a_huge_angle_does_not_swamp_the_others(method):
    theta = np.array([1e15, 0.3, -1e300, 0.0, 0.7])
    means, _ = iqp.Model(3, GATES[3]).expval(theta, every_word(3), every_string(3))
    assert_allclose(means, dense_means(dense_state(3, GATES[3], theta), every_word(3)), atol=1e-13, rtol=0)


def test_every_spelling_of_a_model_and_its_words_agrees():
    theta, model = np.linspace(0.1, 1, 5), iqp.Model(3, GATES[3], initial_state=STATES[3])
    expected = model.expval(theta, ["ZIY", "XXI"])
    gates = {np.int32(index): [np.array(subset) for subset in group] for index, group in GATES[3].items()}
    pair = [list(map(int, bits)) for bits in STATES[3]], list(STATES[3].values())
    for other in (iqp.Model(3, gates, initial_state=pair), pickle.loads(pickle.dumps(model))):
        for words in ([[3, 0, 2], [1, 1, 0]], np.uint8([[3, 0, 2], [1, 1, 0]]), [qx.Z(0) @ qx.Y(2), "XXI"]):
            assert_array_equal(other.expval({"theta": theta.tolist()}, words), expected)
    assert model.expval(theta, "ZIY")[0] == expected[0][:1]


def test_no_gates_and_no_words(method):
    assert_array_equal(iqp.Model(2, {}).expval([], ["ZZ", "IZ"]), [[1, 1], [0, 0]])
    assert iqp.Model(2, {}).vjp([], ["ZZ"], [1.0]).shape == (0,)
    assert_array_equal(iqp.Model(3, GATES[3]).vjp(np.ones(5), [], []), np.zeros(5))


@pytest.mark.parametrize("n", [3, 4])
def test_to_circuit_makes_the_same_state(n):
    theta, p = np.linspace(-2, 1, 5), np.array([0.4, -0.9])
    circuit = iqp.Model(n, GATES[n], initial_state=STATES[n], phase=PHASE).to_circuit(phase=p)
    assert_allclose(
        qx.compile(circuit)(theta), dense_state(n, GATES[n], theta, STATES[n], p), atol=1e-13, rtol=0
    )


def test_from_circuit_undoes_to_circuit():
    model, theta = iqp.Model(4, GATES[4], initial_state={"0110": 1j}), np.linspace(-2, 1, 5)
    again = iqp.Model.from_circuit(model.to_circuit())
    assert_allclose(
        again.expval(theta, every_word(4)), model.expval(theta, every_word(4)), atol=1e-14, rtol=0
    )


def test_from_circuit_reads_hadamard_layers_loops_and_linear_angles():
    circuit = qx.Circuit(3)
    a, b = circuit.parameter("a"), circuit.parameter("b", (2, 2))
    circuit.rx(a / 3 + 0.2, 0).x(1).h(0).h(1).rzx(0.4, 1, 2).h(2).z(2)
    with circuit.scan(b) as row:
        circuit.rzz(row[0], 0, 1).pauli_rotation(1 - row[1], 0.5 * qx.Z(0) @ qx.Z(1) @ qx.Z(2))
    circuit.rz(-a, 2).h(0).h(1).h(2)
    model, program, x = iqp.Model.from_circuit(circuit), qx.compile(circuit), np.linspace(-1, 2, 5)
    labels, cotangent = every_word(3), np.cos(np.arange(64))

    def exact(x):
        return dense_means(program(program.unflatten(x)), labels)

    for each in (model, iqp.Model.from_circuit(model.to_circuit())):
        assert_allclose(each.expval(x, labels, every_string(3))[0], exact(x), atol=1e-13, rtol=0)
        gradient = each.vjp(x, labels, cotangent, every_string(3))
        assert_allclose(gradient, slopes(exact, x) @ cotangent, atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda c, t: c.ry(t[0], 0), "ry on wires .0. does not fit"),
        (lambda c, t: c.rz(t[0], 0), "does not fit"),
        (lambda c, t: c.h(0).rxx(t[0], 0, 1).h(0), "does not fit"),
        (lambda c, t: c.cx(0, 1), "cx on wires"),
        (lambda c, t: c.rx(t[0], 0, controls=[1]), "controlled"),
        (lambda c, t: c.measure(0), "measure"),
        (lambda c, t: c.h(1), "wire 1 has an h"),
        (lambda c, t: c.rx(t[0] + t[1], 0), "one entry"),
        (lambda c, t: c.rx(t[0] * t[0], 0), "one entry"),
    ],
)
def test_from_circuit_refuses_other_circuits(build, message):
    circuit = qx.Circuit(2)
    build(circuit, circuit.parameter("t", 2))
    with pytest.raises(qx.QCompileError, match=message):
        iqp.Model.from_circuit(circuit)


@pytest.mark.parametrize("theta", [[0.3, -1.2, 0.5, 2.0, 0.9], [np.pi / 4, 0.2, np.pi / 4, 0, np.pi / 2]])
def test_the_bit_flip_model_is_independent_flips(theta):
    strings, theta, cotangent = every_string(4), np.array(theta), np.cos(np.arange(80))
    masks = np.tile(strings, (5, 1))

    def exact(theta):
        chances = np.eye(16)[0]
        for index, group in GATES[4].items():
            for subset in group:
                flipped = chances[np.arange(16) ^ sum(8 >> wire for wire in subset)]
                chances = np.cos(theta[index]) ** 2 * chances + np.sin(theta[index]) ** 2 * flipped
        return (-1.0) ** (masks @ strings.T) @ chances

    flips = iqp.BitFlipModel(iqp.Model(4, GATES[4]))
    assert_allclose(flips.expval(theta, 3 * masks), [exact(theta), np.zeros(80)], atol=1e-14, rtol=0)
    assert_allclose(
        flips.vjp(theta, 3 * masks, cotangent), slopes(exact, theta) @ cotangent, atol=1e-8, rtol=0
    )


def step(threads=None, n=90):
    """A step that is large enough for the workers, and for BLAS's threads."""
    random = np.random.default_rng(0)
    gates = iqp.local_gates(n) | {5000 + k: [[k, k + 1, k + 2]] for k in range(n - 2)}
    model = iqp.Model(n, gates, threads=threads)
    loss = iqp.MMD(model, random.integers(2, size=(50, n)), 2.0, operators=300, samples=700)
    return np.append(*loss.value_and_grad(0.05 * random.normal(size=model.num_parameters), seed=3))


@pytest.mark.parametrize("n", [14, 90])
def test_results_do_not_depend_on_threads(monkeypatch, n):
    monkeypatch.setattr(launch, "_THREADED_WORK", 0)
    expected = step(1, n)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(step, [2, 3, 7, None] * 2, [n] * 8):
            assert_array_equal(result, expected)


def test_results_do_not_depend_on_blas_threads_and_a_warm_process_needs_no_numba():
    expected = step().tobytes()
    script = (
        "import sys; from tests.iqp import test_iqp; sys.stdout.buffer.write(test_iqp.step().tobytes());"
        "assert 'numba' not in sys.modules"
    )
    for threads in "12":
        path = os.pathsep.join(sys.path)
        environment = os.environ | {"OPENBLAS_NUM_THREADS": threads, "PYTHONPATH": path}
        assert subprocess.check_output([sys.executable, "-c", script], env=environment) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_computes():
    expected = step(2)
    with ThreadPoolExecutor(1) as threads:
        running = threads.map(step, [2] * 10)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results = pool.map_async(step, [2, 2]).get(timeout=60)
        for result in [*results, *running]:
            assert_array_equal(result, expected)


MODEL = iqp.Model(2, {0: [[0, 1]]})


def with_phase(function, pullback):
    model = iqp.Model(2, {}, phase=iqp.Phase(function, pullback))
    return model.vjp({"theta": [], "phase": [1.0, 2.0]}, ["ZI"], [1.0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: iqp.Model(0, {}), "qubits must be at least 1"),
        (lambda: iqp.Model(2, [[0, 1]]), "must be a dict"),
        (lambda: iqp.Model(2, {0: [0, 1]}), r"gates\[0\]: each gate, as in"),
        (lambda: iqp.Model(2, {0: [[0]], 3: [[0, 2]]}), r"gates\[3\]: wire 2 is out of range"),
        (lambda: iqp.Model(2, {0: [[-1]]}), "out of range"),
        (lambda: iqp.Model(2, {0: [[2**70]]}), "out of range"),
        (lambda: iqp.Model(2, {0: [[1, 0, 1]]}), "distinct"),
        (lambda: iqp.Model(2, {0: [[0.5]]}), "must be an integer"),
        (lambda: iqp.Model(2, {0: [[]]}), "at least one wire"),
        (lambda: iqp.Model(2, {-1: [[0]]}), "index of a parameter"),
        (lambda: iqp.Model(2, {}, threads=0), "threads"),
        (lambda: iqp.Model(2, {}, phase=extra), "must be a Phase"),
        (lambda: iqp.Model(2, {}, initial_state={"00": 1, "11": 1}), "norm 1"),
        (lambda: iqp.Model(2, {}, initial_state={"0": 1}), "string of 2 bits"),
        (lambda: iqp.Model(2, {}, initial_state=([[0, 1], [0, 1]], [0.6, 0.8])), "twice"),
        (lambda: iqp.Model(2, {}, phase=PHASE).expval([], "ZZ"), "keys .'theta', 'phase'."),
        (lambda: iqp.Model(2, {}, phase=PHASE).to_circuit(), "give phase=p"),
        (lambda: iqp.Model(40, {}, phase=PHASE).to_circuit(phase=[0, 0]), "at most 20"),
        (lambda: with_phase(lambda p, z: 0.0, extra_pullback), r"must have shape \(1000,\)"),
        (lambda: with_phase(extra, lambda p, z, cotangent: 0.0), "shape of p"),
        (lambda: MODEL.expval([1, 2], "ZZ"), r"shape \(1,\), got \(2,\)"),
        (lambda: MODEL.expval([np.nan], "ZZ"), "finite"),
        (lambda: MODEL.expval([1], "ZZZ"), "2 of the letters"),
        (lambda: MODEL.expval([1], [[4, 0]]), "a code must be"),
        (lambda: MODEL.expval([1], [3, 0]), "row of integers"),
        (lambda: MODEL.expval([1], qx.Z(2)), "out of range"),
        (lambda: MODEL.expval([1], qx.Z(0) + qx.Z(1)), "one Pauli word"),
        (lambda: MODEL.expval([1], 2 * qx.Z(0)), "no factor"),
        (lambda: MODEL.expval([1], "ZZ", samples=1), "samples must be at least 2"),
        (lambda: MODEL.expval([1], "ZZ", samples=10**12), "of memory"),
        (lambda: MODEL.expval([1], "ZZ", seed=-1), "seed"),
        (lambda: MODEL.vjp([1], "ZZ", [1, 2]), "cotangent"),
        (lambda: iqp.BitFlipModel(MODEL).expval([1], ["ZZ", "XI"]), "observable 1 has an X"),
        (lambda: iqp.BitFlipModel(iqp.Model(2, {}, phase=PHASE)), "no initial state and no extra phase"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(qx.QCompileError, match=message):
        call()
