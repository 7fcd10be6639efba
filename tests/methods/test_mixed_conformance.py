"""Random circuits with qudits, noise and measurements, against the oracle; and the oracle against Cirq."""

from functools import cache

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir, passes
from qcompile.backends.common import checkpoints
from qcompile.methods import histories
from qcompile.methods.method import Cost
from tests.helpers.mixed_oracle import DYNAMIC, GATES, NOISE, Case, assert_drawn_from
from tests.helpers.oracle import assert_close, derivative

DTYPES = ["complex128", pytest.param("complex64", marks=pytest.mark.slow)]


def random_dims(seed, most):
    random, dims = np.random.default_rng(seed), []
    while np.prod([*dims, levels := int(random.integers(2, 6))]) <= most:
        dims.append(levels)
    return tuple(dims)


def check_qudits(seed, dims, dtype="complex128", count=14, **options):
    case = Case(seed, dims, count, GATES)
    program = qx.compile(case.circuit, dtype=dtype, **options)
    state = case.state()
    assert_close(program(case.values), state, dtype)
    assert_close(ir.interpret(ir.parse(program.ir("scheduled")), {"w": case.values}), state)
    start = np.exp(1j * case.random.normal(size=case.size)) / np.sqrt(case.size)
    assert_close(program(case.values, initial_state=start), case.state(start=start), dtype)

    def energy(values):
        state = case.state(values)
        return np.vdot(state, case.apply_observable(state, values)).real

    program = qx.compile(case.circuit, qx.expval(case.observable), dtype=dtype, **options)
    ir.parse(program.ir("scheduled", adjoint=True))
    value, gradient = program.value_and_grad(case.values)
    assert_close([program(case.values), value], [energy(case.values)] * 2, dtype)
    assert_close(gradient, derivative(energy, case.values), dtype)
    return case, program


def outputs_of(case, wires, target):
    exact = [qx.expval(case.observable), qx.variance(case.observable), qx.probabilities(wires)]
    return (*exact, qx.density_matrix(wires), qx.purity(wires), qx.fidelity(target, wires))


def results_of(case, values, density, wires, target):
    reduced, image = case.reduced(density, wires), case.apply_observable(density, values)
    mean, square = np.trace(image).real, np.trace(case.apply_observable(image, values)).real
    overlap = np.vdot(target, reduced @ target).real
    return mean, square - mean**2, reduced.diagonal().real, reduced, np.vdot(reduced, reduced).real, overlap


def check_outputs(case, dtype="complex128", gradient=True, **options):
    """Every exact output at once, and the gradient of a random combination of them."""
    wires = case.random.permutation(len(case.dims))[:2].tolist()
    target = case.unitary(np.prod([case.dims[wire] for wire in wires]))[0]
    program = qx.compile(case.circuit, outputs_of(case, wires, target), dtype=dtype, **options)

    def expected(values):
        return results_of(case, values, case.density(values), wires, target)

    for found, wanted in zip(program(case.values), expected(case.values), strict=True):
        assert_close(found, wanted, dtype)
    if gradient:
        cotangents = [case.random.normal(size=np.shape(each)) / 4 for each in expected(case.values)]
        cotangents[3] = cotangents[3] + 0.2j * case.random.normal(size=cotangents[3].shape)

        def loss(values):
            return sum(np.vdot(*pair).real for pair in zip(cotangents, expected(values), strict=True))

        assert_close(program.vjp(case.values, cotangents), derivative(loss, case.values), dtype)
        for adjoint in (False, True):
            text = program.ir("scheduled", adjoint=adjoint).split("\nqcompile-ir")[0]
            assert ir.to_text(ir.parse(text)) == text
    return program


@cache
def cirq():
    return pytest.importorskip("cirq")


def cirq_circuit(case):
    """By Cirq's own gates and channels where it has them."""
    module = cirq()
    qudits, circuit = module.LineQid.for_qid_shape(case.dims), module.Circuit()

    class Kraus(module.Gate):
        def __init__(self, operators, shape):
            self.operators, self.shape = operators, shape

        def _kraus_(self):
            return self.operators

        def _qid_shape_(self):
            return self.shape

    for step in case.steps:
        shape, value = tuple(case.dims[wire] for wire in step.wires), step.value and step.value(case.values)
        operators, wires = step.operators(case.dims, case.values)
        if step.name in ("shift", "clock"):
            kind = module.XPowGate if step.name == "shift" else module.ZPowGate
            gate = kind(dimension=shape[0], exponent=step.data if step.name == "shift" else 1)
            gate = module.MatrixGate(module.unitary(gate), qid_shape=shape).controlled(
                control_values=list(step.controls.values()),
                control_qid_shape=[case.dims[w] for w in step.controls],
            )
        elif step.name in ("bit_flip", "phase_flip", "amplitude_damp", "phase_damp"):
            gate = getattr(module, step.name)(value)
        elif step.name == "depolarize" and set(shape) == {2}:
            gate = module.depolarize(value * (1 - 4.0 ** -len(shape)), len(shape))
        elif step.name == "reset":
            gate = module.ResetChannel(shape[0])
        else:
            gate = Kraus(operators, tuple(case.dims[wire] for wire in wires))
        circuit.append(gate.on(*(qudits[wire] for wire in wires)))
    return circuit


@pytest.mark.parametrize("seed", range(8))
def test_density_matrices_equal_cirqs(seed):
    case = Case(seed, (2, 2, *random_dims(seed, 20)), 25, GATES + NOISE + ("reset",))
    simulator = cirq().DensityMatrixSimulator(dtype=np.complex128)
    expected = simulator.simulate(cirq_circuit(case)).final_density_matrix
    assert_close(case.density(), expected)
    assert_close(qx.compile(case.circuit, qx.density_matrix())(case.values), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dims", [(3,), (5, 2), (3,) * 6, (5, 5, 5, 3), (4, 3, 2, 5, 3), (7, 6, 7)])
def test_qudits(machine, dims, dtype):
    machine(256, tile=30, run=1)
    _, program = check_qudits(sum(dims), dims, dtype, threads=2)
    assert ("packed" in program.ir()) == (np.prod(dims) > 256)


@pytest.mark.parametrize("bits", [128, 512])
def test_qutrits_at_other_vector_widths(machine, bits):
    machine(bits)
    check_qudits(bits, (3,) * 6, "complex64")


@pytest.mark.parametrize("options", [{"fusion": False}, {"disable": ["pack_qudits"]}])
def test_qudits_with_passes_off(options):
    check_qudits(1, (3, 4, 3, 3, 3), **options)


@pytest.mark.parametrize("dims", [(3, 2, 4), (3, 3, 5, 3, 2)])
def test_every_output_of_qudits(dims):
    case = Case(2, dims, 10, GATES)
    check_outputs(case)
    samples = qx.compile(case.circuit, qx.samples(4000, [len(dims) - 1, 0]))(case.values, seed=1)
    expected = case.reduced(np.outer(case.state(), case.state().conj()), [len(dims) - 1, 0]).diagonal().real
    assert_drawn_from(samples, (dims[-1], dims[0]), expected)


def test_the_shift_rule_for_qudits():
    case, program = check_qudits(3, (3, 4, 2))
    assert_close(program.parameter_shift(case.values), program.value_and_grad(case.values)[1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dims", [(2,), (2, 2, 2, 2), (3, 2, 4), (3, 3, 3), (5, 5)])
def test_noise(machine, dims, dtype):
    machine(256, tile=16, run=1)
    check_outputs(Case(sum(dims), dims, 12, GATES + NOISE), dtype, threads=2)


def test_noise_without_fusion_and_with_the_fewest_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "_BUDGET", 0)
    case = Case(4, (2, 2, 2), 50, ("level", "rzz", "bit_flip", "amplitude_damp", "depolarize"))
    program = check_outputs(case, fusion=False)
    assert program.ir("scheduled", adjoint=True).count("linear") > 5 * checkpoints.FEWEST_COPIES


@pytest.mark.parametrize("dims", [(2, 2), (3, 2, 3)])
@pytest.mark.parametrize("names", [GATES, GATES + NOISE + DYNAMIC], ids=["unitary", "mixed"])
def test_pure_and_mixed_starts(dims, names):
    case = Case(5, dims, 10, names)
    states = case.unitary(case.size)[:2]
    starts = np.einsum("ri,rj->rij", states, states.conj())
    program = qx.compile(case.circuit, qx.density_matrix())
    expected = np.array([case.density(start=start) for start in starts])
    assert_close(program(case.values, initial_state=states), expected)
    assert_close(program(case.values, initial_density=starts), expected)
    assert_close(program(case.values, initial_density=starts.mean(axis=0)), expected.mean(axis=0))

    def energy(values, start):
        return np.trace(case.apply_observable(case.density(values, start), values)).real

    program = qx.compile(case.circuit, qx.expval(case.observable))
    _, gradient = program.value_and_grad(case.values, initial_density=starts.mean(axis=0))
    assert_close(gradient, derivative(lambda values: energy(values, starts.mean(axis=0)), case.values))
    _, gradient = program.value_and_grad(case.values, initial_state=states[0], wrt=["initial_state"])
    change = np.outer(states[1], states[0].conj())
    assert_close(
        np.vdot(gradient["initial_state"], states[1]).real, energy(case.values, change + change.conj().T)
    )


def force_histories(monkeypatch, batch_bytes):
    """Make histories the cheapest method wherever they can be used."""
    monkeypatch.setattr(histories.Histories, "_cost", lambda *_: Cost(seconds=0, bytes=0))
    monkeypatch.setattr("qcompile.methods.history_tree._BATCH_BYTES", batch_bytes)


def check_bits(case, dtype="complex128", **options):
    expected = case.bit_probabilities()
    assert_close(
        qx.compile(case.circuit, qx.probabilities(), dtype=dtype, **options)(case.values), expected, dtype
    )
    samples = qx.compile(case.circuit, qx.samples(3000), dtype=dtype, **options)(case.values, seed=2)
    assert_drawn_from(samples, case.bit_levels, expected)


@pytest.mark.parametrize("form", ["purified", "density", "histories", "histories one by one"])
@pytest.mark.parametrize("dims", [(2, 2, 2), (3, 2, 3)])
def test_dynamic_circuits_in_every_form(monkeypatch, dims, form):
    if form.startswith("histories"):
        force_histories(monkeypatch, 1 if "one" in form else 1 << 20)
    case = Case(6 + sum(dims), dims, 16, GATES + DYNAMIC + DYNAMIC)
    method = "statevector" if form.startswith("histories") else form
    program = check_outputs(case, method=method)
    ir.parse(program.ir())
    text = program.ir("scheduled")
    assert ("doubled" in text, "resumed" in text) == (form == "density", form.startswith("histories"))
    check_bits(case, method=method)


def check_trajectories(case, dtype="complex128", **options):
    outputs = qx.expval(case.observable, error=True), qx.samples(3000, range(len(case.dims)))
    (mean, error), samples = qx.compile(case.circuit, outputs, trajectories=3000, dtype=dtype, **options)(
        case.values, seed=3
    )
    density = case.density()
    assert abs(mean - np.trace(case.apply_observable(density, case.values)).real) < 4.5 * error + 1e-4 < 0.5
    assert_drawn_from(samples, case.dims, density.diagonal().real)


@pytest.mark.parametrize("dims", [(2, 2, 2), (3, 2, 4)])
def test_noise_with_measurements_exactly_and_by_trajectories(dims):
    case = Case(7, dims, 20, GATES + NOISE + DYNAMIC + DYNAMIC)
    check_outputs(case)
    check_bits(case)
    check_trajectories(case)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_dimensions_and_settings(machine, monkeypatch, seed):
    random = np.random.default_rng(seed)
    machine(int(random.choice([128, 256, 512])), tile=2 ** int(random.integers(1, 8)), run=1)
    dtype = str(random.choice(["complex128", "complex64"]))
    options = {
        "disable": [name for name in passes.__all__ if random.random() < 0.15],
        "threads": int(random.integers(1, 4)),
    }
    if seed % 3 == 0:
        check_qudits(seed, random_dims(seed, 3000), dtype, **options)
        return
    if random.random() < 0.5:
        force_histories(monkeypatch, int(random.choice([1, 1 << 20])))
    case = Case(seed, random_dims(seed, 40), 14, GATES + DYNAMIC + NOISE * (seed % 3 == 1))
    check_outputs(case, dtype, **options)
    check_trajectories(case, dtype)
    if case.bits:
        check_bits(case, dtype, **options)
