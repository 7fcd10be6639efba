"""`compile`, the outputs, and what a program takes and returns."""

import pickle
from functools import cache

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir, passes
from tests.helpers.oracle import Case, assert_close, derivative

chisquare = pytest.importorskip("scipy.stats").chisquare

DTYPES = ["complex128", "complex64"]
QUDITS = (3, 2, 5, 2, 4, 3, 2)


@cache
def spread(dims):
    """A circuit whose outcomes all have different probabilities, and its state as a tensor."""

    random, circuit, state = np.random.default_rng(7), qx.Circuit(dims=dims), np.ones(())
    for wire, levels in enumerate(dims):
        matrix, _ = np.linalg.qr(random.normal(size=(levels, levels, 2)) @ [1, 1j])
        circuit.unitary(matrix, wire)
        state = np.multiply.outer(state, matrix[:, 0])
    circuit.x(1, controls={0: 1})
    state[1] = state[1, ::-1].copy()
    return circuit, state


def marginal(state, wires):
    front = np.moveaxis(np.abs(state) ** 2, wires, range(len(wires)))
    return front.sum(axis=tuple(range(len(wires), state.ndim)))


def two_parameters(output=None, **options):
    """⟨X⟩ is sin(a) cos(b[0, 0] + 2 b[0, 1])."""
    circuit = qx.Circuit(1)
    b, a = circuit.parameter("b", (1, 2)), circuit.parameter("a")
    circuit.ry(a, 0).rz(b[0, 0] + 2 * b[0, 1], 0)
    return qx.compile(circuit, output or qx.expval(qx.X(0)), **options)


VALUES = {"a": 0.4, "b": [[0.3, 0.2]]}
ENERGY = np.sin(0.4) * np.cos(0.7)
GRADIENT = {"a": np.cos(0.4) * np.cos(0.7), "b": -np.sin(0.4) * np.sin(0.7) * np.array([[1, 2]])}


def test_wire_zero_is_the_most_significant_digit():
    circuit = qx.Circuit(3).x(0)
    assert_close(qx.compile(circuit)(), np.eye(8)[4])
    assert_close(qx.compile(circuit, qx.probabilities())(), np.eye(8)[4])
    assert qx.compile(circuit, qx.samples(2))().tolist() == [[1, 0, 0]] * 2
    assert qx.compile(circuit, qx.counts(5))() == {"100": 5}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dims", [(2,), (2,) * 5, (3, 2)])
def test_a_circuit_with_no_gates(dims, dtype):
    state = qx.compile(qx.Circuit(dims=dims), dtype=dtype)()
    assert state.dtype == dtype
    assert state.tolist() == np.eye(np.prod(dims))[0].tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dims", [(2,) * 4, (2,) * 13, QUDITS], ids=["small", "wide", "qudits"])
def test_state_and_probabilities_in_any_wire_order(machine, dims, threads, dtype):
    machine(tile=16, run=1)
    (circuit, state), last = spread(dims), len(dims) - 1
    assert_close(qx.compile(circuit, dtype=dtype, threads=threads)(), state.ravel(), dtype)
    shuffled = np.random.default_rng(0).permutation(len(dims)).tolist()
    for wires in ([0], [last], [1, 0], [last, 0, 2], shuffled[1:], shuffled):
        result = qx.compile(circuit, qx.probabilities(wires), dtype=dtype, threads=threads)()
        assert_close(result, marginal(state, wires).ravel(), dtype)


def test_outputs_default_to_the_measured_bits_in_order_of_creation():
    circuit = qx.Circuit(3).x(2).ry(1.0, 1)
    first, second = circuit.measure(2), circuit.measure(0)
    assert_close(qx.compile(circuit, qx.probabilities())(), [0, 0, 1, 0])
    assert_close(qx.compile(circuit, qx.probabilities(bits=[second, first]))(), [0, 1, 0, 0])
    assert_close(qx.compile(circuit, qx.probabilities([1]))(), [np.cos(0.5) ** 2, np.sin(0.5) ** 2])
    assert qx.compile(circuit, qx.counts(9))() == {"10": 9}
    assert qx.compile(circuit, qx.samples(1, bits=[1, 0]))().tolist() == [[0, 1]]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("dims", "wires"), [((2,) * 4, [0, 1, 2]), ((2,) * 13, [12, 0, 5]), (QUDITS, [2, 6, 0])]
)
def test_samples_and_counts_follow_the_exact_distribution(dims, wires, dtype):
    (circuit, state), shots = spread(dims), 40_000
    exact = marginal(state, wires)
    samples = qx.compile(circuit, qx.samples(shots, wires), dtype=dtype)(seed=1)
    assert samples.shape == (shots, len(wires))
    outcomes = np.ravel_multi_index(samples.T, exact.shape)
    counts = qx.compile(circuit, qx.counts(shots, wires), dtype=dtype)(seed=2)
    assert sum(counts.values()) == shots
    for observed in (
        np.bincount(outcomes, minlength=exact.size),
        np.bincount(outcomes[: shots // 4], minlength=exact.size),  # the shots are in no order
        np.array([counts.get("".join(map(str, digits)), 0) for digits in np.ndindex(exact.shape)]),
    ):
        assert chisquare(observed, exact.ravel() * observed.sum()).pvalue > 1e-4


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_impossible_outcome_is_never_drawn(dtype):
    circuit = qx.Circuit(12).h(0).x(5)
    for wire in range(11):
        circuit.cx(wire, wire + 1)
    counts = qx.compile(circuit, qx.counts(100_000), dtype=dtype)(seed=0)
    assert set(counts) == {"000001111111", "111110000000"}


def test_count_keys_separate_digits_above_nine():
    circuit = qx.Circuit(dims=[12, 2]).unitary(np.roll(np.eye(12), 11, axis=0), 0).x(1)
    assert qx.compile(circuit, qx.counts(3))() == {"11,1": 3}


def test_a_seed_replays_the_samples_at_any_thread_count(machine):
    machine(tile=16, run=1)
    circuit, _ = spread((2,) * 13)
    alone, together = (qx.compile(circuit, qx.samples(200), threads=threads) for threads in (1, 3))
    assert np.array_equal(alone(seed=5), together(seed=5))
    assert not np.array_equal(alone(seed=5), alone(seed=6))
    assert not np.array_equal(alone(), alone())
    generator = np.random.default_rng(5)
    assert np.array_equal(alone(seed=generator), alone(seed=5))
    assert not np.array_equal(alone(seed=generator), alone(seed=5))


@pytest.mark.parametrize(
    "output", [qx.state(), qx.probabilities(), qx.samples(50)], ids=["state", "p", "shots"]
)
def test_the_caller_owns_each_result(output):
    program = two_parameters(output)
    first = program(VALUES, seed=0)
    kept = first.copy()
    program(VALUES | {"a": 2.0}, seed=1)
    assert np.array_equal(first, kept)
    first[...] = 7
    assert np.array_equal(program(VALUES, seed=0), kept)


def test_the_caller_owns_the_gradient_and_the_values():
    program, b = two_parameters(), np.array(VALUES["b"])
    _, gradient = program.value_and_grad(VALUES | {"b": b})
    program.value_and_grad({"a": 1, "b": 2 * b})
    assert_close(gradient["b"], GRADIENT["b"])
    assert b.tolist() == VALUES["b"]


def test_a_program_is_a_snapshot():
    matrix, wires = np.array([[0, 1], [1, 0]], complex), [0]
    circuit = qx.Circuit(2).unitary(matrix, 0)
    program = qx.compile(circuit, qx.probabilities(wires))
    matrix[:], wires[:] = np.eye(2), [1]
    circuit.ry(circuit.parameter("late"), 0)
    program.parameters["other"] = ()
    assert program.parameters == {}
    assert_close(program(), [0, 1])


def test_a_dict_of_values_gives_a_dict_of_gradients():
    program = two_parameters()
    assert list(program.parameters.items()) == [("b", (1, 2)), ("a", ())]
    assert isinstance(program(VALUES), float)
    for wrt in (None, ["a"], ["b"], ("a", "b"), []):
        value, gradient = program.value_and_grad(VALUES, wrt=wrt)
        assert isinstance(value, float)
        assert_close(value, ENERGY)
        assert set(gradient) == set(GRADIENT if wrt is None else wrt)
        for name in gradient:
            assert_close(gradient[name], GRADIENT[name])


@pytest.mark.parametrize(
    "values",
    [
        [[1, 2], [3, 4]],
        np.array([[1, 2], [3, 4]], np.float32),
        np.array([[1, 2], [3, 4]], ">f8"),
        np.array([[1.0, 3], [2, 4]]).T,
        np.array([[4.0, 3], [2, 1]])[::-1, ::-1],
    ],
    ids=["integers", "single", "big-endian", "transposed", "reversed"],
)
def test_a_bare_array_in_any_layout_gives_a_bare_gradient(values):
    circuit = qx.Circuit(1)
    circuit.ry(circuit.parameter("t", (2, 2))[0, 1], 0)
    _, gradient = qx.compile(circuit, qx.expval(qx.Z(0))).value_and_grad(values)
    assert_close(gradient, [[0, -np.sin(2)], [0, 0]])


def test_a_program_with_no_parameters_has_an_empty_gradient():
    assert qx.compile(qx.Circuit(1).x(0), qx.expval(qx.Z(0))).value_and_grad() == (-1, {})


EXPRESSIONS = {
    "add": lambda x, y: x + y + 1,
    "subtract": lambda x, y: 1 - x - y,
    "multiply": lambda x, y: 3 * x * y * x,
    "divide": lambda x, y: x / y + 1 / x + y / 3,
    "power": lambda x, y: x**y + 2**x + y**3,
    "power of a negative base": lambda x, y: (-x) ** 2 * y,
    **{
        function.__name__: lambda x, y, function=function: function(x * y)
        for function in (np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.exp, np.log, np.sqrt)
    },
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_derivatives_of_expressions_as_angles_and_as_coefficients(name):
    expression, values = EXPRESSIONS[name], np.array([0.6, 0.8])
    circuit = qx.Circuit(1)
    symbol = expression(*circuit.parameter("t", 2))
    program = qx.compile(circuit.ry(symbol, 0), qx.expval(qx.X(0) + symbol * qx.Z(0) + symbol))

    def energy(values):
        angle = expression(*values)
        return np.sin(angle) + angle * np.cos(angle) + angle

    value, gradient = program.value_and_grad(values)
    assert_close(program(values), energy(values))
    assert_close(value, energy(values))
    assert_close(gradient, derivative(energy, values))


def test_pickling_keeps_the_circuit_the_output_and_the_options():
    case = Case(3, 3, 12)
    program = qx.compile(case.circuit, qx.expval(case.observable), dtype="complex64", fusion=False)
    unused = pickle.dumps(program)
    value, gradient = program.value_and_grad(case.values)
    assert_close(value, case.energy(), "complex64")
    for copy in map(pickle.loads, (unused, pickle.dumps(program))):
        assert copy.ir("scheduled") == program.ir("scheduled")
        assert np.array_equal(copy.value_and_grad(case.values)[1], gradient)


@pytest.mark.parametrize("stage", ["lowered", "optimized", "scheduled"])
def test_the_text_of_each_stage_means_what_the_circuit_does(stage):
    case = Case(4, 5)
    text = qx.compile(case.circuit).ir(stage)
    assert ("kernel" in text) == (stage == "scheduled")
    assert_close(ir.interpret(ir.parse(text), {"w": case.values}), case.state())
    assert ir.parse(qx.compile(case.circuit, qx.expval(case.observable)).ir(stage, adjoint=True)).adjoint


def test_source_is_llvm_or_assembly():
    program = two_parameters()
    assert program.source() == program.source("llvm")
    assert program.source().count("define ") == program.stats.kernels > 0
    assert "define " not in program.source("asm")
    assert "ret" in program.source("asm")


def test_stats_tell_what_fusion_did():
    circuit = qx.Circuit(3).h(0).rx(0.1, 1).rx(0.2, 1).cx(0, 2).cx(0, 2)
    circuit.measure(0)
    on, off = (qx.compile(circuit, fusion=fusion).stats for fusion in (True, False))
    assert (off.gates, off.operations, off.sweeps) == (5, 5, 5)
    assert (on.gates, on.sweeps) == (5, 1)
    assert on.operations <= 2
    assert on.compile_seconds > 0
    assert on.peak_bytes >= 8 * 16
    assert str(off).split()[:6] == ["gates", "5", "operations", "5", "sweeps", "5"]


def refused(kind, message, function, *arguments, **options):
    with pytest.raises(kind, match=message) as caught:
        function(*arguments, **options)
    assert isinstance(caught.value, qx.QCompileError)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"circuit": "h 0"}, TypeError, "Circuit.*'h 0'"),
        ({"output": qx.state}, TypeError, r"qx\.state\(\)"),
        ({"output": qx.Z(0)}, TypeError, r"qx\.expval"),
        ({"dtype": "float64"}, ValueError, "complex64.*float64"),
        ({"device": "abacus"}, ValueError, "device.*abacus"),
        ({"method": "guess"}, ValueError, "method.*guess"),
        ({"fusion": "no"}, TypeError, "fusion.*'no'"),
        ({"threads": 0}, ValueError, "threads.*0"),
        ({"threads": 1.5}, TypeError, "threads.*1.5"),
        ({"disable": ["fuse"]}, ValueError, "fuse_dense.*'fuse'"),
    ],
)
def test_bad_arguments_to_compile(options, kind, message):
    refused(kind, message, qx.compile, **{"circuit": qx.Circuit(2)} | options)


@pytest.mark.parametrize(
    ("make_output", "kind", "message"),
    [
        (lambda: qx.probabilities([2]), ValueError, "wire 2"),
        (lambda: qx.probabilities([-1]), ValueError, "wire -1"),
        (lambda: qx.probabilities([0, 0]), ValueError, "distinct"),
        (lambda: qx.probabilities([0.5]), TypeError, "0.5"),
        (lambda: qx.probabilities([]), ValueError, "empty"),
        (lambda: qx.probabilities([0], bits=[0]), ValueError, "not both"),
        (lambda: qx.samples(5, bits=[0]), ValueError, "bit 0"),
        (lambda: qx.samples(5, bits=[qx.Circuit(1).measure(0)]), ValueError, "another circuit"),
        (lambda: qx.samples(0), ValueError, "shots.*0"),
        (lambda: qx.counts(2.5), TypeError, "shots.*2.5"),
        (lambda: qx.expval("Z0"), TypeError, "Z0"),
        (lambda: qx.expval(qx.Z(2)), ValueError, "wire 2"),
        (lambda: qx.expval(qx.Z(1)), ValueError, "wire 1"),
        (lambda: qx.expval(qx.X(0) @ qx.Z(0)), ValueError, "Hermitian"),
        (lambda: qx.expval(qx.Circuit(1).parameter("foreign") * qx.Z(0)), ValueError, "foreign"),
    ],
)
def test_bad_outputs(make_output, kind, message):
    refused(kind, message, lambda: qx.compile(qx.Circuit(dims=[2, 3]), make_output()))


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        (None, ValueError, "'b' has no value"),
        ({"b": VALUES["b"]}, ValueError, "'a' has no value"),
        (VALUES | {"c": 1}, ValueError, "unknown parameter 'c'"),
        ([0.1, 0.2, 0.3], TypeError, "dict"),
        (VALUES | {"b": [0.3, 0.2]}, ValueError, r"'b'.*\(1, 2\).*\(2,\)"),
        (VALUES | {"b": [[0.3]]}, ValueError, r"'b'.*\(1, 2\).*\(1, 1\)"),
        (VALUES | {"b": [[0.3], [0.2, 0.1]]}, TypeError, "'b'.*real numbers"),
        (VALUES | {"a": 1j}, TypeError, "'a'.*complex"),
        (VALUES | {"a": "0.4"}, TypeError, "'a'.*real numbers"),
        (VALUES | {"a": None}, TypeError, "'a'.*real numbers"),
        (VALUES | {"a": np.inf}, ValueError, "'a'.*finite.*inf"),
        (VALUES | {"b": [[0, np.nan]]}, ValueError, r"'b'.*finite.*nan at \[0, 1\]"),
    ],
)
def test_bad_values_leave_the_program_usable(values, kind, message):
    program = two_parameters()
    refused(kind, message, program, values)
    refused(kind, message, program.value_and_grad, values)
    assert_close(program(VALUES), ENERGY)


def test_other_bad_arguments_to_a_program():
    program = two_parameters()
    refused(ValueError, "unknown parameter 'c'", program.value_and_grad, VALUES, wrt=["c"])
    refused(ValueError, "scalar.*state", two_parameters(qx.state()).value_and_grad, VALUES)
    refused(ValueError, "seed.*-1", two_parameters(qx.samples(1)), VALUES, seed=-1)
    refused(ValueError, "stage.*'final'", program.ir, "final")
    refused(ValueError, "kind.*'c'", program.source, "c")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("function", "bad"),
    [(np.log, -1), (lambda t: 1 / t, 0), (np.arcsin, 2), (np.exp, 1000), (lambda t: t**0.5, -1)],
    ids=["log", "divide", "arcsin", "exp", "power"],
)
def test_an_angle_that_is_not_finite_at_these_values(machine, function, bad, threads):
    machine(tile=4, run=1)
    circuit = qx.Circuit(8)
    angle = function(circuit.parameter("t"))
    for wire in range(8):
        circuit.ry(angle if wire == 4 else 0.3, wire)
    program = qx.compile(circuit, qx.expval(sum(qx.Z(wire) for wire in range(8))), threads=threads)
    for call in (program, lambda t: program.value_and_grad(t)[0]):
        for _ in range(2):
            refused(ValueError, "not finite", call, bad)
            assert_close(call(0.5), np.cos(function(0.5)) + 7 * np.cos(0.3))


@pytest.mark.parametrize(
    ("wires", "dtype", "need"),
    [(44, "complex128", "256 TiB"), (44, "complex64", "128 TiB"), (1000, "complex128", r"2\^1004 bytes")],
)
def test_a_state_that_cannot_fit_is_refused_with_the_need_and_the_limit(wires, dtype, need):
    circuit = qx.Circuit(wires)
    for wire in range(wires):
        circuit.h(wire)
    refused(MemoryError, rf"needs {need}.* [\d.]+ \w+ is available", qx.compile(circuit, dtype=dtype))


def test_a_gradient_that_cannot_fit_needs_two_states():
    circuit = qx.Circuit(44)
    circuit.ry(circuit.parameter("t"), 0)
    for wire in [*range(43)] * 2:
        circuit.cry(0.3, wire, wire + 1).rx(0.1, wire)
    refused(MemoryError, "needs 512 TiB", qx.compile(circuit, qx.expval(qx.Z(43))).value_and_grad, 0.1)


def test_shots_that_cannot_fit_are_refused():
    refused(MemoryError, "needs .* is available", qx.compile(qx.Circuit(1), qx.samples(10**15)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: ir.interpret(ir.parse(p.ir())), "a dict that has 't'"),
        (lambda p: ir.interpret(ir.parse(p.ir()), [0.1]), "a dict that has 't'"),
        (lambda p: ir.interpret(ir.parse(p.ir()), {"t": 0.1}, [1, 0, 0]), "must have 2 amplitudes"),
        (lambda p: ir.interpret(p.ir()), "takes a Module, not str"),
        (lambda p: passes.cancel_and_merge(p.ir()), "takes a Module, not str"),
        (lambda p: passes.schedule_sweeps(ir.parse(p.ir("scheduled"))), "has sweeps already"),
        (lambda p: p.ir(adjoint="no"), "True or False"),
        (lambda p: qx.Z(0) ** 2, "a @ a"),
        (lambda p: qx.expval(np.eye(2)), "qx.Hermitian"),
        (lambda p: qx.Circuit(1).measure(0).h(0), "ends a chain of calls"),
        (lambda p: qx.Circuit(1).rz(1e308, 0), "twice its value"),
        (lambda p: np.floor(qx.Circuit(1).parameter("t")), "do not support"),
        (lambda p: qx.compile(qx.Circuit(1), dtype=None), "got None"),
        (lambda p: qx.compile(qx.Circuit(1), [qx.state()]), r"got \[<output state>\]"),
    ],
)
def test_a_newcomers_mistake_is_named(mistake, message):
    circuit = qx.Circuit(1)
    with pytest.raises(qx.QCompileError, match=message):
        mistake(qx.compile(circuit.ry(circuit.parameter("t"), 0)))
