"""The MMD loss against its definition by the kernel, and the helpers around it."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

import qcompile as qx
from qcompile import iqp
from qcompile.iqp import data as data_module
from tests.iqp.test_iqp import GATES, PHASE, STATES, dense_state, every_string, slopes

MODEL, THETA = iqp.Model(3, GATES[3]), np.array([0.3, -0.5, 0.2, 0.0, 0.9])
DATA = np.array([[0, 1, 1], [1, 0, 0], [0, 1, 1], [1, 1, 1], [0, 0, 1]])


def kernel_mmd(chances, data, bandwidth):
    """The squared MMD between a distribution and the one that the rows came from, without bias."""
    strings, rows = every_string(data.shape[1]), len(data)

    def kernel(a, b):
        return np.exp(-cdist(a, b, "sqeuclidean") / (2 * bandwidth**2))

    within = (kernel(data, data).sum() - rows) / (rows * (rows - 1))
    return (
        chances @ kernel(strings, strings) @ chances - 2 * (chances @ kernel(strings, data)).mean() + within
    )


@pytest.mark.parametrize("is_plain", [True, False])
def test_value_and_gradient_are_unbiased_over_every_mask_and_pair_of_samples(is_plain):
    wires, data, x = [2, 0], DATA[:, :2], np.append(THETA, [0.4, -0.8])
    initial, phase = (None, None) if is_plain else (STATES[3], PHASE)
    loss = iqp.MMD(iqp.Model(3, GATES[3], initial_state=initial, phase=phase), data, 0.9, wires=wires)
    chance, total = (1 - np.exp(-1 / (2 * 0.9**2))) / 2, np.zeros(8)
    for mask, *samples in itertools.product(every_string(2), every_string(3), every_string(3)):
        values = {"theta": x[:5], "phase": x[5:]}
        value, gradient = loss._squared_mmd(values, mask[:, None] == 1, samples, 0, True)
        weight = np.where(mask, chance, 1 - chance).prod() / 64
        total += weight * np.concatenate([[value], gradient["theta"], gradient.get("phase", [0, 0])])

    def exact(x):
        chances = abs(dense_state(3, GATES[3], x[:5], initial, None if is_plain else x[5:])) ** 2
        return kernel_mmd(chances.reshape(2, 2, 2).sum(axis=1).T.ravel(), data, 0.9)

    assert_allclose(total[0], exact(x), atol=1e-14, rtol=0)
    assert_allclose(total[1:], slopes(exact, x), atol=1e-8, rtol=0)


def test_drawn_masks_and_samples_give_the_kernels_mmd():
    loss = iqp.MMD(MODEL, DATA, [0.5, 1.5], operators=50, samples=10, average=False)
    values = np.array([loss(THETA, seed=seed) for seed in range(900)])
    exact = [kernel_mmd(abs(dense_state(3, GATES[3], THETA)) ** 2, DATA, width) for width in (0.5, 1.5)]
    errors = values.std(axis=0) / 30
    assert (errors < 0.004).all()
    assert (abs(values.mean(axis=0) - exact) < 4 * errors).all()


@pytest.mark.parametrize("model", [MODEL, iqp.BitFlipModel(MODEL)])
@pytest.mark.parametrize("sqrt", [False, True])
@pytest.mark.parametrize("average", [False, True])
def test_the_gradient_is_that_of_the_value_at_one_seed(model, sqrt, average):
    loss = iqp.MMD(model, DATA, [0.6, 1.2], operators=70, samples=9, sqrt=sqrt, average=average)
    value, gradient = loss.value_and_grad(THETA, seed=4)
    assert_array_equal(value, loss(THETA, seed=4))
    assert_allclose(gradient, slopes(lambda x: loss(x, seed=4), THETA).T, atol=1e-8, rtol=0)
    squares = iqp.MMD(model, DATA, [0.6, 1.2], operators=70, samples=9, average=False)(THETA, seed=4)
    apart = abs(squares) ** 0.5 if sqrt else squares
    assert_allclose(value, apart.mean() if average else apart)
    assert not np.array_equal(value, loss(THETA, seed=5))


def test_the_root_of_a_negative_or_zero_estimate_has_a_gradient():
    model, x = iqp.Model(1, {0: [[0]]}), np.array([0.7])
    assert iqp.MMD(model, [[0], [1]], 0.5)(x) < 0
    loss = iqp.MMD(model, [[0], [1]], 0.5, sqrt=True)
    assert_allclose(loss.value_and_grad(x)[1], slopes(loss, x), atol=1e-8, rtol=0)
    assert iqp.MMD(model, [[0], [0]], 0.5, sqrt=True).value_and_grad([0.0]) == (0, [0])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.uint64, np.int64, np.float16, np.float64])
def test_data_is_bits_or_eigenvalues_of_any_type(dtype):
    data = np.tile(DATA, (60, 1))  # more rows than a byte can count
    forms = [data.astype(dtype), np.asfortranarray(data, dtype), data.astype(dtype).tolist()]
    if np.dtype(dtype).kind in "if":
        forms.append((1 - 2 * data).astype(dtype))
    for form in forms:
        assert iqp.MMD(MODEL, form, 1.0)(THETA) == iqp.MMD(MODEL, data, 1.0)(THETA)
        assert iqp.median_heuristic(form) == iqp.median_heuristic(data)
        assert_array_equal(iqp.starting_angles(MODEL, form), iqp.starting_angles(MODEL, data))


def test_all_ones_are_bits_only_in_a_type_without_minus_one():
    model = iqp.Model(1, {0: [[0]]})
    with pytest.raises(qx.QCompileError, match="every entry of data is 1"):
        iqp.MMD(model, np.ones((4, 1)), 0.5)
    with pytest.raises(qx.QCompileError, match="every entry of data is 1"):
        iqp.starting_angles(model, [[1]])
    loss = iqp.MMD(model, np.ones((4, 1), bool), 0.5)
    assert abs(loss([np.pi / 2])) < 1e-14
    assert loss([0.0]) > 1


def test_training_learns_a_correlation_and_an_extra_phase():
    model = iqp.Model(3, {0: [[0]], 1: [[0, 1]]}, phase=PHASE)
    loss = iqp.MMD(model, [[0, 0, 0], [1, 1, 0]] * 50, 0.8, operators=100, samples=100)
    start = {"theta": np.array([0.5, 0.1]), "phase": np.array([0.3, 0.0])}
    result = qx.train(loss, start, stepsize=0.03, steps=150, validation=loss, convergence_interval=None)
    state = qx.compile(model.to_circuit(phase=result.params["phase"]))(result.params["theta"])
    assert_allclose(abs(state) ** 2, [0.5, 0, 0, 0, 0, 0, 0.5, 0], atol=0.06)


@pytest.mark.parametrize("rows", [2, 3, 4, 5, 23, 40])
def test_the_median_heuristic_is_scipys_median(monkeypatch, rows):
    monkeypatch.setattr(data_module, "_BLOCK_ROWS", 7)
    for seed, width in enumerate([3, 40, 300]):
        data = np.random.default_rng(seed + 1).integers(2, size=(rows, width))
        distances = pdist(data)
        assert_allclose(iqp.median_heuristic(data), np.median(distances[distances > 0]), rtol=1e-15)


def test_the_median_heuristic_does_not_hold_every_distance():
    data = np.random.default_rng(0).integers(2, size=(6000, 16))
    tracemalloc.start()
    median = iqp.median_heuristic(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert median == 8**0.5
    assert peak < 6000**2


def test_starting_angles_follow_the_data():
    gates = {0: [[3]], 1: [[0]], 2: [[0, 3]], 3: [[1]], 4: [[0, 2, 3]], 5: [[2], [3]], 6: [[0, 1]]}
    model = iqp.Model(4, gates)
    angles = iqp.starting_angles(model, DATA, wires=[3, 0, 2], scale=0.3, noise=0)
    singles, covariance = np.arcsin(DATA.mean(axis=0) ** 0.5), np.cov(1 - 2 * DATA.T, bias=True)
    assert_allclose(
        angles, [*singles[:2], 0.3 * covariance[0, 1], 0, 0, singles[[0, 2]].mean(), 0], atol=1e-15
    )
    noisy = iqp.starting_angles(model, DATA, wires=[3, 0, 2], scale=0.3)
    assert np.flatnonzero(noisy != angles).tolist() == [3, 4, 6]

    circuit = qx.Circuit(3)
    for wire, angle in enumerate(circuit.parameter("t", 3)):
        circuit.rx(3 * angle + 1, wire)
    model = iqp.Model.from_circuit(circuit)
    means, _ = model.expval(iqp.starting_angles(model, DATA), iqp.pauli_observables(3))
    assert_allclose(means, 1 - 2 * DATA.mean(axis=0))


def subsets(gates):
    assert list(gates) == list(range(len(gates)))
    return [tuple(subset) for [subset] in gates.values()]


def test_local_and_random_gates():
    assert subsets(iqp.local_gates(3, 9)) == [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    assert sorted(subsets(iqp.random_gates(5, 25, max_weight=3))) == sorted(subsets(iqp.local_gates(5, 3)))
    drawn = iqp.random_gates(50, 100, min_weight=2, max_weight=4, seed=1)
    assert set(map(len, subsets(drawn))) == {2, 3, 4}
    assert drawn == iqp.random_gates(50, 100, min_weight=2, max_weight=4, seed=1)
    assert drawn != iqp.random_gates(50, 100, min_weight=2, max_weight=4, seed=2)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (2, 2), (3, 4)])
@pytest.mark.parametrize(("distance", "periodic"), [(0, False), (1, False), (1, True), (2, True), (9, False)])
def test_lattice_gates_are_the_subsets_with_a_centre(shape, distance, periodic):
    places = np.array(list(np.ndindex(shape)))
    gaps = abs(places[:, None] - places)
    near = (np.minimum(gaps, shape - gaps) if periodic else gaps).sum(axis=2) <= distance
    expected = [x for x in subsets(iqp.local_gates(len(places), 3)) if near[np.ix_(x, x)].all(axis=1).any()]
    assert subsets(iqp.lattice_gates(*shape, distance=distance, max_weight=3, periodic=periodic)) == expected


def test_pauli_observables_go_by_order_and_then_basis():
    labels = ["".join("IXYZ"[code] for code in row) for row in iqp.pauli_observables(3, [2, 3], ["Z", "X"])]
    assert labels == ["ZZI", "ZIZ", "IZZ", "XXI", "XIX", "IXX", "ZZZ", "XXX"]


@pytest.mark.slow
def test_half_a_million_gates_step_in_bounded_memory():
    model, random = iqp.Model(1000, iqp.local_gates(1000)), np.random.default_rng(0)
    loss = iqp.MMD(model, random.random((500, 1000)) < 0.1, 8.0)
    theta, direction = 0.01 * random.normal(size=(2, 500_500))
    loss.value_and_grad(theta)
    tracemalloc.start()
    _, gradient = loss.value_and_grad(theta)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert_allclose(
        gradient @ direction, slopes(lambda t: loss(theta + t * direction), np.zeros(1)), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: iqp.MMD(qx.Circuit(3), DATA, 1), "expected an iqp.Model"),
        (lambda: iqp.MMD(MODEL, 2 * DATA, 1), r"must be binary.* got 2 at \[0, 1\]"),
        (lambda: iqp.MMD(MODEL, DATA / 2, 1), "got 0.5"),
        (lambda: iqp.MMD(MODEL, DATA * np.nan, 1), "got nan"),
        (lambda: iqp.MMD(MODEL, -DATA, 1), "both -1 and 0"),
        (lambda: iqp.MMD(MODEL, np.uint8(255 * DATA), 1), "got 255"),
        (lambda: iqp.MMD(MODEL, DATA + 0j, 1), "integers, booleans or floats"),
        (lambda: iqp.MMD(MODEL, [[0, 1, 1], [0]], 1), "equally long"),
        (lambda: iqp.MMD(MODEL, DATA[:, :2], 1), r"shape \(rows, 3\)"),
        (lambda: iqp.MMD(MODEL, DATA, 1, wires=[0, 1]), r"shape \(rows, 2\)"),
        (lambda: iqp.MMD(MODEL, DATA, 1, wires=[0, 1, 1]), "distinct"),
        (lambda: iqp.MMD(MODEL, DATA[:1], 1), "at least 2 rows"),
        (lambda: iqp.MMD(MODEL, DATA, [1, 0]), "positive"),
        (lambda: iqp.MMD(MODEL, DATA, []), "positive"),
        (lambda: iqp.MMD(MODEL, DATA, 1, samples=1), "samples must be at least 2"),
        (lambda: iqp.MMD(MODEL, DATA, 1, operators=0), "operators must be at least 1"),
        (lambda: iqp.MMD(MODEL, DATA, 1, sqrt="no"), "True or False"),
        (lambda: iqp.MMD(MODEL, DATA, 1)(THETA[:4]), r"shape \(5,\)"),
        (lambda: iqp.median_heuristic([[0, 1], [0, 1]]), "all rows of the data are equal"),
        (lambda: iqp.local_gates(1000, 500), "of memory"),
        (lambda: iqp.lattice_gates(30, 30, distance=9, max_weight=12), "of memory"),
        (lambda: iqp.random_gates(3, 7), "only 6 subsets"),
        (lambda: iqp.pauli_observables(3, [4]), "at most 3"),
        (lambda: iqp.pauli_observables(3, bases="W"), "bases"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(qx.QCompileError, match=message):
        call()
