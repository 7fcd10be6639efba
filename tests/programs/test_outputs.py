"""Every exact output and its derivatives, for batches and given starts, against the oracle."""

import pickle

import numpy as np
import pytest

import qcompile as qx
from tests.helpers.oracle import Case, assert_close, derivative, word_matrix

DTYPES = ["complex128", "complex64"]
WIRES = [4, 0]


def random_states(random, *shape):
    states = random.normal(size=shape) + 1j * random.normal(size=shape)
    return states / np.linalg.norm(states, axis=-1, keepdims=True)


class Outputs:
    """One of each exact output of a random circuit, with the oracle's version of each."""

    def __init__(self, seed, dims=6, count=14):
        self.case = case = Case(seed, dims, count)
        self.size = int(np.prod(case.dims))
        self.levels = case.dims[4] * case.dims[0]
        self.target, self.whole = (
            random_states(case.random, self.levels),
            random_states(case.random, self.size),
        )
        # A coefficient that is a parameter, in a word that does not commute with the rest.
        trained = case.observable + np.cos(case.weights[1]) * qx.X(1) @ qx.Y(2)
        self.requests = {
            "state": qx.state(),
            "probabilities": qx.probabilities(WIRES),
            "density_matrix": qx.density_matrix(WIRES),
            "fidelity": qx.fidelity(self.target, WIRES),
            "whole_fidelity": qx.fidelity(self.whole),
            "expval": qx.expval(trained),
            "expvals": qx.expval([qx.Z(1), trained, 2.5, qx.Z(1) @ qx.Z(2)]),
            "variance": qx.variance(trained),
            "variances": qx.variance([qx.Z(1), trained]),
        }

    def expected(self, values, start=None):
        case = self.case
        state = case.state(values, start)
        tensor = state.reshape(case.dims)
        matrix = np.moveaxis(tensor, WIRES, [0, 1]).reshape(self.levels, -1)
        density = matrix @ matrix.conj().T

        def image(letters):
            return np.einsum("ij,ajb->aib", word_matrix(letters), state.reshape(case.dims[0], 4, -1)).ravel()

        def mean(vector):
            return np.vdot(state, vector).real

        def spread(vector):
            return np.vdot(vector, vector).real - mean(vector) ** 2

        observed = case.observed(state) + np.cos(values[1]) * image("XY")
        return {
            "state": state,
            "probabilities": density.diagonal().real,
            "density_matrix": density,
            "fidelity": np.vdot(self.target, density @ self.target).real,
            "whole_fidelity": abs(np.vdot(self.whole, state)) ** 2,
            "expval": mean(observed),
            "expvals": np.array([mean(image("ZI")), mean(observed), 2.5 * mean(state), mean(image("ZZ"))]),
            "variance": spread(observed),
            "variances": np.array([spread(image("ZI")), spread(observed)]),
        }

    def cotangents(self, *rows):
        random = self.case.random
        shapes = {name: rows + np.shape(value) for name, value in self.expected(self.case.values).items()}
        return {
            name: random.normal(size=shape) + 1j * random.normal(size=shape) for name, shape in shapes.items()
        }

    def loss(self, cotangents, values, start=None):
        expected = self.expected(values, start)
        return sum(np.vdot(cotangent, expected[name]).real for name, cotangent in cotangents.items())


NAMES = list(Outputs(0).requests)


@pytest.mark.parametrize("name", NAMES)
def test_each_output_alone_with_all_its_derivatives(name):
    outputs = Outputs(1)
    values = outputs.case.values
    program = qx.compile(outputs.case.circuit, outputs.requests[name])
    expected = outputs.expected(values)[name]
    jacobian = derivative(lambda x: outputs.expected(x)[name], values)
    cotangent = outputs.cotangents()[name]
    gradient = np.tensordot(cotangent.conj(), jacobian, np.ndim(expected)).real
    assert_close(program(values), expected)
    assert_close(program.vjp(values, cotangent), gradient)
    assert_close(program.jacobian(values), jacobian)
    assert_close(program.parameter_shift(values), jacobian)
    result, pullback = program.linearize(values)
    assert_close(result, expected)
    assert_close(pullback(cotangent), gradient)
    assert_close(pullback(2 * cotangent), 2 * gradient)
    if not np.ndim(expected):
        assert type(program(values)) is float
        value, slope = program.value_and_grad(values)
        assert_close(value, expected)
        assert_close(slope, jacobian)


@pytest.mark.parametrize(
    ("dtype", "dims", "threads"),
    [("complex128", 6, 2), ("complex64", 7, 3), ("complex128", (3, 2, 2, 2, 3, 2), 2)],
)
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("batched", ["values", "starts", "both"])
def test_a_tuple_of_all_outputs_on_batches_from_given_starts(machine, batched, rows, dtype, dims, threads):
    machine(256, tile=4, run=1)
    outputs = Outputs(2, dims, 10)
    random = outputs.case.random
    values, starts = random.normal(size=(rows, 6)), random_states(random, rows, outputs.size)
    values[:], starts[:] = (
        values[0] if batched == "starts" else values,
        starts[0] if batched == "values" else starts,
    )
    given = {"w": values[0] if batched == "starts" else values}
    start = starts[0] if batched == "values" else starts
    untouched = start.copy()
    program = qx.compile(outputs.case.circuit, tuple(outputs.requests.values()), dtype=dtype, threads=threads)
    cotangents = outputs.cotangents(rows)
    # The oracle's variance keeps the constant term, which matters only off the sphere of unit vectors.
    tangents = (
        random_states(random, rows, outputs.size) if batched != "values" else starts * 0 + starts[0, ::-1]
    )
    tangents -= starts * np.einsum("ri,ri->r", starts.conj(), tangents)[:, None].real

    results, pullback = program.linearize(given, initial_state=start, wrt=["w", "initial_state"])
    gradient = pullback(tuple(cotangents.values()))

    for name, result, direct in zip(NAMES, results, program(given, initial_state=start), strict=True):
        expected = [outputs.expected(*row)[name] for row in zip(values, starts, strict=True)]
        assert_close(result, expected, dtype)
        assert_close(direct, expected, dtype)
    slopes, along = [], []
    for row in range(rows):
        own = {name: cotangent[row] for name, cotangent in cotangents.items()}

        def loss(x, row=row, own=own):
            return outputs.loss(own, values[row] + x[:6], starts[row] + x[6] * tangents[row])

        *slope, last = derivative(loss, np.zeros(7))
        slopes.append(slope)
        along.append(last)
    assert_close(gradient["w"], np.sum(slopes, axis=0) if batched == "starts" else slopes, dtype)
    assert gradient["initial_state"].shape == start.shape
    found = np.einsum(
        "ri,ri->r", np.atleast_2d(gradient["initial_state"]).conj(), tangents[: len(np.atleast_2d(start))]
    )
    assert_close(found.real, [sum(along)] if batched == "values" else along, dtype)
    np.testing.assert_array_equal(start, untouched)


def test_outputs_keep_their_precision():
    outputs = Outputs(3, count=2)
    results = qx.compile(outputs.case.circuit, tuple(outputs.requests.values()), dtype="complex64")(
        outputs.case.values
    )
    assert [np.asarray(result).dtype.name for result in results] == ["complex64", "float64", "complex64"] + [
        "float64"
    ] * 6


def test_swaps_before_a_given_start_and_its_gradient():
    circuit = qx.Circuit(3).swap(0, 1).h(0).swap(0, 2).t(1)
    columns = qx.compile(circuit, fusion=False)(initial_state=np.eye(8))
    start, cotangent = random_states(np.random.default_rng(0), 2, 8)
    program = qx.compile(circuit)
    assert_close(program(initial_state=start), start @ columns)
    assert_close(
        program.vjp({}, cotangent, initial_state=start, wrt="initial_state")["initial_state"],
        columns.conj() @ cotangent,
    )


def test_the_metric_tensor_is_that_of_the_states_jacobian(monkeypatch):
    monkeypatch.setattr("qcompile.programs.derivatives.CHUNK_NUMBERS", 64)
    case = Case(4, 4, 20)
    state, jacobian = case.state(), derivative(case.state, case.values)
    overlaps = state.conj() @ jacobian
    expected = (jacobian.conj().T @ jacobian - np.outer(overlaps.conj(), overlaps)).real
    program = qx.compile(case.circuit, qx.expval(qx.Z(0)))
    assert_close(program.metric_tensor(case.values), expected)
    assert_close(program.metric_tensor(np.stack([case.values] * 2)), [expected] * 2)


def test_the_kernel_matrix_in_blocks(monkeypatch):
    monkeypatch.setattr("qcompile.programs.kernel_matrices._BLOCK_BYTES", 2 * 16 * 16)
    case = Case(4, 4, 20)
    left, right = case.random.normal(size=(5, 6)), case.random.normal(size=(3, 6))
    bras, kets = (np.array([case.state(row) for row in side]) for side in (left, right))
    program = qx.compile(case.circuit, qx.expval(qx.Z(0)))
    assert_close(program.kernel_matrix(left, right), abs(bras.conj() @ kets.T) ** 2)
    assert_close(program.kernel_matrix(left), abs(bras.conj() @ bras.T) ** 2)
    assert_close(program.kernel_matrix(left, right[1]), abs(bras.conj() @ kets[1]) ** 2)


def classifier(output=None):
    circuit = qx.Circuit(1)
    x, w = circuit.parameter("x"), circuit.parameter("w")
    return qx.compile(circuit.ry(x, 0).ry(w, 0), output or qx.expval(qx.Z(0)))


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 5000])
def test_a_batch_is_never_confused_with_a_parameter_axis(rows):
    x, w = np.linspace(0.1, 2, rows), 0.4
    program = classifier()
    value, gradient = program.value_and_grad({"x": x, "w": w})
    assert_close(value, np.cos(x + w))
    assert_close(gradient["x"], -np.sin(x + w))
    assert_close(gradient["w"], -np.sin(x + w).sum())
    x = x[:3]
    assert_close(program.jacobian({"x": x, "w": w})["w"], -np.sin(x + w))
    assert_close(program.parameter_shift({"x": x, "w": w})["w"], -np.sin(x + w).sum())


def test_bind_shares_the_code_and_copies_the_values():
    program, x = classifier(), np.array([0.1, 0.2])
    program.value_and_grad({"x": 0, "w": 0})
    seconds, bound = program.stats.compile_seconds, program.bind({"x": x})
    expected = np.cos(x + 0.3), -np.sin(x + 0.3).sum()
    x[:] = 0
    assert bound.parameters == {"w": ()} and program.parameters == {"x": (), "w": ()}
    for each in (bound, pickle.loads(pickle.dumps(bound))):
        for actual, wanted in zip(each.value_and_grad(0.3), expected, strict=True):
            assert_close(actual, wanted)
    assert bound.stats.compile_seconds == seconds
    with pytest.raises(ValueError, match="bound parameter 'x'"):
        bound({"x": 0, "w": 0})


def test_flatten_follows_declaration_order():
    circuit = qx.Circuit(1)
    circuit.parameter("b", (2, 2)), circuit.parameter("a")
    program = qx.compile(circuit)
    assert program.flatten({"a": 5, "b": [[1, 2], [3, 4]]}).tolist() == [1, 2, 3, 4, 5]
    assert {name: x.tolist() for name, x in program.unflatten(range(5)).items()} == {
        "b": [[0, 1], [2, 3]],
        "a": 4,
    }


def test_a_pullback_is_not_disturbed_by_later_calls_or_edits():
    program, values = classifier(qx.probabilities()), {"x": np.array(0.3), "w": np.array(0.4)}
    _, pullback = program.linearize(values)
    values["x"][()] = 2
    program.vjp(values, [1, 0])
    for _ in range(2):
        assert_close(pullback([0, 1])["w"], np.sin(0.7) / 2)


def test_rows_draw_their_own_samples_and_a_seed_replays_them(machine):
    machine()
    circuit = qx.Circuit(1)
    circuit.ry(circuit.parameter("t"), 0)
    draws = [qx.compile(circuit, qx.samples(1000), threads=threads)(np.ones(8), seed=5) for threads in (1, 3)]
    np.testing.assert_array_equal(*draws)
    assert len({row.tobytes() for row in draws[0]}) == 8
    assert abs(draws[0].mean() - np.sin(0.5) ** 2) < 5 * 0.5 / np.sqrt(8000)


def test_estimates_from_shots_scatter_as_their_error_says():
    circuit = qx.Circuit(1)
    t, c = circuit.parameter("t"), circuit.parameter("c")
    circuit.ry(t, 0)
    observable, shots, rows = 1.5 + c * qx.Z(0) - 0.5 * qx.X(0), 400, 2000
    program = qx.compile(circuit, qx.expval(observable, shots=shots, error=True))
    means, errors = program({"t": np.full(rows, 0.8), "c": 2}, seed=0)
    spread = np.sqrt((4 * np.sin(0.8) ** 2 + 0.25 * np.cos(0.8) ** 2) / shots)
    assert abs(means.mean() - (1.5 + 2 * np.cos(0.8) - 0.5 * np.sin(0.8))) < 5 * spread / np.sqrt(rows)
    assert means.std() == pytest.approx(spread, rel=5 / np.sqrt(2 * rows))
    assert errors.mean() == pytest.approx(spread, rel=0.01)
    gradient = qx.compile(circuit, qx.expval(observable, shots=10**8)).parameter_shift(
        {"t": 0.8, "c": 2}, seed=0
    )
    misses = np.abs([gradient["t"] + 2 * np.sin(0.8) + 0.5 * np.cos(0.8), gradient["c"] - np.cos(0.8)])
    assert (misses > 1e-9).all() and (misses < 1e-3).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tile", [16, 4096])
def test_many_terms_cost_one_operation_for_each_flip_mask(machine, tile, dtype):
    machine(128, tile=tile, run=1)
    case = Case(5, 12, 40, ("ry", "rx", "cx", "h"))
    random, index = case.random, np.arange(4096)
    labels, diagonals = [], []
    for flips in (0, 0b100000100101):
        signs = [
            mask for mask in random.permutation(4096)[:700].tolist() if (mask & flips).bit_count() % 2 == 0
        ]
        weights = random.normal(size=len(signs)) / 20
        labels += [
            ("".join("IZXY"[2 * (flips >> b & 1) + (z >> b & 1)] for b in range(11, -1, -1)), w)
            for z, w in zip(signs, weights, strict=True)
        ]
        factors = [w * (-1) ** ((z & flips).bit_count() // 2) for z, w in zip(signs, weights, strict=True)]
        diagonals.append((flips, (1.0 - 2 * (np.bitwise_count(index[:, None] & signs) & 1)) @ factors))

    def energy(values):
        state = case.state(values)
        return sum(np.vdot(state, diagonal * state[index ^ flips]).real for flips, diagonal in diagonals)

    program = qx.compile(
        case.circuit, qx.expval(qx.PauliSum.from_labels(labels, label_order="wire0_first")), dtype=dtype
    )
    assert program.ir().count("observe") == 2
    assert_close(program(case.values), energy(case.values), dtype)
    value, gradient = program.value_and_grad(case.values)
    assert_close(value, energy(case.values), dtype)
    assert_close(gradient, derivative(energy, case.values), dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: classifier()({"x": [1, 2], "w": [1, 2, 3]}), "batch sizes disagree: 'x' has 2, 'w' has 3"),
        (
            lambda: classifier()({"x": [1, 2], "w": 1}, initial_state=np.eye(2)[:1]),
            "'initial_state' has 1 rows",
        ),
        (lambda: classifier()({"x": 1, "w": 1}, initial_state=[1, 0, 0]), r"shape \(2,\), or \(rows, 2\)"),
        (
            lambda: classifier()({"x": 1, "w": 1}, initial_state=[[1, 0], [1, 1]]),
            "norm 1, got 1.414.* in row 1; divide",
        ),
        (lambda: classifier()({"x": 1, "w": 1}, initial_state=[np.nan, 0]), "must be finite"),
        (lambda: classifier().value_and_grad({"x": 1, "w": 1}, wrt=["initial_state"]), "pass one"),
        (
            lambda: classifier(qx.samples(5)).value_and_grad({"x": 1, "w": 1}),
            "no gradient; compile probabilities",
        ),
        (lambda: classifier(qx.counts(5)).vjp({"x": 1, "w": 1}, 1), "no gradient"),
        (lambda: classifier(qx.samples(5)).parameter_shift({"x": 1, "w": 1}), "no gradient"),
        (lambda: classifier(qx.expval(qx.Z(0), shots=5)).jacobian({"x": 1, "w": 1}), "use parameter_shift"),
        (lambda: classifier(qx.state()).vjp({"x": [1, 2], "w": 1}, [1, 0]), r"shape \(2, 2\), got \(2,\)"),
        (lambda: classifier((qx.state(), qx.state())).vjp({"x": 1, "w": 1}, [[1, 0]]), "a tuple of 2"),
        (lambda: classifier(qx.fidelity([1, 1])), "target must have norm 1"),
        (lambda: classifier(qx.fidelity([1, 0, 0, 0])), r"target must have shape \(2,\)"),
        (lambda: classifier().unflatten([1, 2, 3]), r"must have shape \(2,\)"),
        (lambda: qx.expval(qx.Z(0), shots=1, error=True), "needs at least 2 shots"),
    ],
)
def test_bad_input_says_what_to_change(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert isinstance(caught.value, qx.QCompileError)


@pytest.mark.parametrize(("dtype", "size"), [("complex64", 1e-8), ("complex64", 1e9), ("complex128", 1e-22)])
def test_derivatives_of_a_variance_in_any_units(dtype, size):
    circuit = qx.Circuit(1)
    circuit.ry(circuit.parameter("t"), 0)
    program = qx.compile(circuit, qx.variance(circuit.parameter("k") * qx.Z(0)), dtype=dtype)
    values, expected = {"t": 0.7, "k": size}, [size**2 * np.sin(1.4), 2 * size * np.sin(0.7) ** 2]
    for gradient in (program.value_and_grad(values)[1], program.parameter_shift(values)):
        np.testing.assert_allclose(
            program.flatten(gradient), expected, rtol=2e-4 if dtype == "complex64" else 1e-10
        )
    eigenstate = program.flatten(program.value_and_grad({"t": 0, "k": size})[1])
    assert_close(eigenstate / [size**2, size], [0, 0], dtype)


def test_a_loop_whose_body_cancels_is_dropped_and_shifts_keep_untrained_loops():
    circuit = qx.Circuit(5)
    circuit.ry(circuit.parameter("t"), 0)
    with circuit.repeat(10**12):
        circuit.h(1).h(1)
    program = qx.compile(circuit)
    assert "loop" not in program.ir()
    assert program.jacobian(0.4)[0] == pytest.approx(-np.sin(0.2) / 2)


@pytest.mark.parametrize("call", ["jacobian", "parameter_shift", "metric_tensor", "kernel_matrix"])
def test_a_fault_names_the_callers_row(call):
    circuit = qx.Circuit(1)
    circuit.ry(np.log(circuit.parameter("x")), 0)
    with pytest.raises(ValueError, match="in row 2 of these values"):
        getattr(qx.compile(circuit, qx.expval([qx.Z(0), qx.X(0)])), call)([1, 1, -1])


def test_a_zero_cotangent_that_cannot_fit_is_refused():
    circuit = qx.Circuit(200)
    circuit.ry(circuit.parameter("t"), 0)
    with pytest.raises(qx.QCompileError, match="memory"):
        qx.compile(circuit, (qx.expval(qx.Z(0)), qx.state())).vjp(1.0, (1.0, None))
