"""Tests that every rank runs at once. test_mpi.py starts them under mpiexec."""

import pickle
import threading

import numpy as np
import pytest
from mpi4py import MPI
from scipy.stats import chisquare

import qcompile as qx
from qcompile import ir
from qcompile.methods.arguments import Arguments
from tests.helpers.oracle import Case, assert_close, derivative

COMM = MPI.COMM_WORLD
RANK, SIZE = COMM.rank, COMM.size
LAST = RANK == SIZE - 1
several = pytest.mark.skipif(SIZE == 1, reason="needs ranks that can differ")


def own(states):
    return np.split(states, SIZE, axis=-1)[RANK]


def assert_same_on_all(value):
    assert len(set(COMM.allgather(repr(np.asarray(value).tolist())))) == 1


def unit_vector(random, *shape):
    vector = random.normal(size=shape) + 1j * random.normal(size=shape)
    return vector / np.linalg.norm(vector, axis=-1, keepdims=True)


def check(case, dtype="complex128", **options):
    options |= {"dtype": dtype, "comm": COMM}
    assert_close(qx.compile(case.circuit, **options)(case.values), own(case.state()), dtype)
    program = qx.compile(case.circuit, qx.expval(case.observable), **options)
    assert_close(program(case.values), case.energy(), dtype)
    value, gradient = program.value_and_grad(case.values)
    assert_close(value, case.energy(), dtype)
    assert_close(gradient, derivative(case.energy, case.values), dtype)
    assert_same_on_all([value, *gradient])
    return program


@pytest.mark.parametrize("qubits", [3, 5, 7, 9])
def test_random_circuits(machine, qubits):
    machine(128, tile=4, run=1)
    check(Case(qubits, qubits, 20), threads=1 + qubits % 4 // 2)


@pytest.mark.parametrize("seed", range(8))
def test_many_random_circuits(machine, seed):
    machine([128, 256, 512][seed % 3], tile=[4, 16, 4096][seed // 3 % 3], run=1)
    options = [{}, {"dtype": "complex64"}, {"fusion": False}, {"threads": 3}][seed % 4]
    check(Case(900 + seed, 6 + seed % 6, 30), **options)


def test_exchanges_take_many_chunks(monkeypatch):
    monkeypatch.setattr("qcompile.backends.mpi.exchanges.CHUNK_BYTES", 256)
    monkeypatch.setattr("qcompile.backends.mpi.cluster.CHUNK_BYTES", 256)
    case = Case(20, 10, 40, ("h", "ry", "cx", "rzz"))
    program = check(case)
    assert ("exchange" in program.ir()) == ("exchange" in energy().draw()) == (SIZE > 1)
    assert ir.parse(program.ir("scheduled", adjoint=True)).ranks == SIZE
    assert_close(qx.compile(case.circuit, qx.state(gather=True), comm=COMM)(case.values), case.state())


def test_words_on_every_wire():
    circuit, word = qx.Circuit(5), qx.X(0) @ qx.Y(1) @ qx.X(2) @ qx.Y(3) @ qx.Y(4)
    w = circuit.parameter("w", (6,))
    for wire in range(5):
        circuit.u(w[wire], 0.3 * wire, 1, wire)
    circuit.pauli_rotation(w[5], qx.Y(0) @ qx.Y(1) @ qx.X(2) @ qx.X(3) @ qx.Y(4))
    output, values = qx.expval(word + qx.Z(0) @ qx.X(4)), np.arange(1.0, 7)
    ours = qx.compile(circuit, output, comm=COMM).value_and_grad(values)
    for actual, expected in zip(ours, qx.compile(circuit, output).value_and_grad(values), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("disable", [(), ("unroll_loops",)])
def test_loops(machine, disable):
    machine(128, tile=4, run=1)
    circuit = qx.Circuit(7)
    w = circuit.parameter("w", (9, 7))
    with circuit.scan(w) as layer:
        for wire in range(7):
            circuit.ry(layer[wire], wire).cx(wire, (wire + 1) % 7)
    output, values = qx.expval(qx.X(0) + qx.Z(3) @ qx.Y(6)), np.random.default_rng(0).normal(size=(9, 7))
    ours = qx.compile(circuit, output, comm=COMM, disable=disable).value_and_grad(values)
    for actual, expected in zip(ours, qx.compile(circuit, output).value_and_grad(values), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("rows", [0, 1, 5])
@pytest.mark.parametrize("is_sliced", [False, True])
def test_batches_starts_and_every_exact_output(rows, is_sliced):
    """One row is spread over the ranks, and five are dealt out."""
    case, cut = Case(30, 6, 15), own if is_sliced else np.asarray
    random = np.random.default_rng(1)
    values, starts = random.normal(size=(rows, 6)), unit_vector(random, rows, 64)
    others = qx.probabilities([4, 0, 1]), qx.expval([case.observable, qx.X(0)])
    ours = qx.compile(case.circuit, (qx.state(gather=not is_sliced), *others), comm=COMM)
    single = qx.compile(case.circuit, (qx.state(), *others))
    state, *expected = single(values, initial_state=starts)
    results, pullback = ours.linearize(values, wrt=["w", "initial_state"], initial_state=cut(starts))
    for actual, wanted in zip(results, [cut(state), *expected], strict=True):
        assert_close(actual, wanted)
    first, *rest = unit_vector(random, rows, 64), *(random.normal(size=each.shape) for each in expected)
    gradient = single.vjp(values, (first, *rest), wrt=["w", "initial_state"], initial_state=starts)
    actual = pullback((cut(first), *rest))
    assert_close(actual["w"], gradient["w"])
    assert_close(actual["initial_state"], cut(gradient["initial_state"]))


def test_rows_are_dealt_out(monkeypatch):
    circuit = qx.Circuit(1)
    circuit.ry(circuit.parameter("x") * circuit.parameter("w"), 0)
    program, x = qx.compile(circuit, qx.expval(qx.Z(0)), comm=COMM), np.arange(8.0)
    seen, packed = [], Arguments.packed
    monkeypatch.setattr(Arguments, "packed", lambda self: seen.append(self.rows) or packed(self))
    value, gradient = program.value_and_grad({"x": x, "w": 0.3})
    assert seen == [8 // SIZE]
    assert_close(value, np.cos(0.3 * x))
    assert_close(gradient["x"], -0.3 * np.sin(0.3 * x))
    assert_close(gradient["w"], -x @ np.sin(0.3 * x))
    assert_close(program.bind({"x": 2.0})(0.3), np.cos(0.6))


@pytest.mark.parametrize("qubits", [4, 9])
def test_forward_mode(machine, qubits):
    machine(128, tile=8, run=1)
    case = Case(40 + qubits, qubits, 20)
    tangent = case.random.normal(size=case.values.shape)
    _, change = qx.compile(case.circuit, comm=COMM).jvp(case.values, tangent)
    assert_close(change, own(derivative(case.state, case.values) @ tangent))
    program, alone = (
        qx.compile(case.circuit, qx.expval(case.observable), comm=each) for each in (COMM, None)
    )
    assert_close(program.jvp(case.values, tangent)[1], derivative(case.energy, case.values) @ tangent)
    assert_close(program.hvp(case.values, tangent), alone.hvp(case.values, tangent))
    assert_close(program.hessian(case.values), alone.hessian(case.values))
    start, change = unit_vector(case.random, 2, 1 << qubits)
    wrt = ["w", "initial_state"]
    expected = alone.hvp(case.values, {"initial_state": change}, wrt=wrt, initial_state=start)
    found = program.hvp(case.values, {"initial_state": own(change)}, wrt=wrt, initial_state=own(start))
    assert_close(found["w"], expected["w"])
    assert_close(found["initial_state"], own(expected["initial_state"]))


def test_snapshots_matrices_and_given_counts(machine):
    machine(128, tile=8, run=1)
    circuit, random = qx.Circuit(7), np.random.default_rng(0)
    angle, matrix = circuit.parameter("angle"), circuit.parameter("u", (4, 4), dtype=complex)
    with circuit.repeat(3):
        for wire in range(7):
            circuit.rx(angle, wire).cx(wire, (wire + 1) % 7)
        circuit.unitary(matrix, 0, 5).snapshot("series", qx.expval(qx.X(0) @ qx.Y(1) + qx.Z(6)))
    with circuit.repeat(circuit.parameter("n", dtype=int)):
        circuit.ry(angle, 0).cx(0, 3).rx(0.4, 1)
    values = {"angle": 0.3, "u": np.linalg.qr(unit_vector(random, 4, 4))[0], "n": [2, 0, 5]}
    outputs = qx.snapshot("series"), qx.probabilities([0, 3])
    cotangents = random.normal(size=(3, 3)), random.normal(size=(3, 4))
    program, alone = (qx.compile(circuit, outputs, comm=each) for each in (COMM, None))
    for rows in (values, values | {"n": 2}):
        for found, expected in zip(program(rows), alone(rows), strict=True):
            assert_close(found, expected)
    for name, expected in alone.vjp(values, cotangents).items():
        assert_close(program.vjp(values, cotangents)[name], expected)


def test_jacobians_and_metrics():
    case = Case(40, 5, 12, ("ry", "crx", "rzz", "h"))
    ours, single = qx.compile(case.circuit, comm=COMM), qx.compile(case.circuit)
    assert_close(ours.jacobian(case.values), own(derivative(case.state, case.values).T).T)
    assert_close(ours.metric_tensor(case.values), single.metric_tensor(case.values))
    rows = np.outer([1, 2, 3], case.values)
    assert_close(ours.kernel_matrix(rows), single.kernel_matrix(rows))
    assert_close(*(each.linearize_kernel(rows)[1](np.tri(3)) for each in (ours, single)))
    energy = qx.compile(case.circuit, qx.expval(case.observable), comm=COMM)
    for method in (energy.jacobian, energy.parameter_shift):
        assert_close(method(case.values), derivative(case.energy, case.values))


@pytest.mark.parametrize("rows", [1, 4])
def test_samples_follow_the_distribution(rows):
    case, shots = Case(50, 5, 30, ("u", "cx", "ry")), 20_000
    values = np.tile(case.values, (rows, 1))
    program = qx.compile(case.circuit, (qx.samples(shots), qx.counts(shots, [3, 0])), comm=COMM)
    samples, counts = program(values, seed=1)
    assert_same_on_all(samples)
    chances = abs(case.state()) ** 2
    likely = chances * shots > 5
    for row in samples:
        found = np.bincount(row @ 2 ** np.arange(5)[::-1], minlength=32)
        assert not found[chances < 1e-20].any()
        assert (
            chisquare(found[likely], chances[likely] / chances[likely].sum() * found[likely].sum())[1] > 1e-4
        )
        assert abs(row[: shots // 2].mean() - row[shots // 2 :].mean()) < 0.02  # in no order
    pairs = chances.reshape([2] * 5).sum(axis=(1, 2, 4)).T.ravel()
    for row in counts:
        assert [row.get(f"{k:02b}", 0) / shots for k in range(4)] == pytest.approx(pairs, abs=0.02)
    assert len({row.tobytes() for row in samples}) == rows
    assert np.array_equal(program(values, seed=1)[0], samples)
    assert_same_on_all(fresh := program(values)[0])
    assert not np.array_equal(program(values)[0], fresh)


def test_ranks_without_amplitude_get_no_shot():
    circuit = qx.Circuit(6).h(0)
    for wire in range(5):
        circuit.cx(wire, wire + 1)
    assert set(qx.compile(circuit, qx.counts(500), comm=COMM)()) == {"000000", "111111"}
    estimate = qx.compile(circuit, qx.expval(qx.Z(0) @ qx.Z(5) + qx.Z(0) + 2, shots=10_000), comm=COMM)()
    assert estimate == pytest.approx(3, abs=0.06)
    assert_same_on_all(estimate)


@pytest.mark.parametrize("optimizer", ["adam", "spsa", "qng"])
def test_training(optimizer):
    case = Case(60, 5, 12, ("ry", "crx", "rzz"))
    ours, single = (
        qx.train(
            qx.compile(case.circuit, qx.expval(case.observable), comm=comm),
            case.values,
            optimizer=optimizer,
            steps=4,
        )
        for comm in (COMM, None)
    )
    assert_close(ours.params, single.params)


def ladder(angle=0.5):
    circuit = qx.Circuit(5)
    x = circuit.parameter("x")
    for wire in [*range(5), *range(5)]:
        circuit.ry(angle * np.sqrt(x), wire).cx(wire, (wire + 1) % 5)
    return circuit


def energy(circuit=None, **options):
    return qx.compile(circuit or ladder(), qx.expval(qx.Z(0) + qx.X(4)), comm=COMM, **options)


@several
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: energy(ladder(0.5 + 1e-15 * LAST)), "differ in the circuit"),
        (lambda: energy(dtype="complex64" if LAST else "complex128"), "differ in the circuit"),
        (lambda: energy(threads=0 if LAST else 1), f"on rank {SIZE - 1}: compile: threads must be"),
        (lambda: energy()(1.0 + LAST), f"ranks 0 and {SIZE - 1} differ in the values"),
        (lambda: energy()(np.ones(8 + LAST)), "differ in the values"),
        (lambda: energy()(np.nan if LAST else 1), f"on rank {SIZE - 1}: parameter 'x' must be finite"),
        (lambda: energy().vjp(1.0, 1.0 + LAST), "differ in the cotangent"),
        (lambda: energy().linearize(1.0)[1]("one" if LAST else 1), f"on rank {SIZE - 1}: pullback"),
        (lambda: energy().value_and_grad(1.0, wrt=["x"] * LAST), "differ in wrt"),
        (lambda: getattr(energy(), "jacobian" if LAST else "__call__")(1.0), "make the same calls"),
        (lambda: [energy(), energy(ladder(1))][LAST](1.0), "differ in the program"),
        (lambda: qx.compile(ladder(), qx.counts(5), comm=COMM)(1.0, seed=RANK), "differ in the seed"),
        (lambda: energy()([1, 1, 1, 1, 1, 1, 1, -1]), "in row 7"),
        (lambda: energy()(-1), "^an angle or a coefficient is not finite"),
        (lambda: energy()(1, initial_state=np.eye(32 // SIZE)[0]), "must have norm 1"),
    ],
)
def test_a_fault_reaches_every_rank(fault, reason):
    with pytest.raises(qx.QCompileError, match=reason) as caught:
        fault()
    assert_same_on_all(str(caught.value))
    assert_close(energy()(0.0), 1)


@several
def test_a_failure_between_exchanges(monkeypatch):
    program = energy()
    expected = program.value_and_grad(1.0)
    with monkeypatch.context() as patch:
        if LAST:
            patch.setattr("qcompile.backends.cpu.workspace.CpuWorkspace.run", lambda *_: 1 / 0)
        with pytest.raises(qx.QCompileError, match=f"on rank {SIZE - 1}: ZeroDivisionError"):
            program.value_and_grad(1.0)
    assert program.value_and_grad(1.0) == expected


@several
def test_exchanges_stay_off_the_thread_that_takes_signals(monkeypatch):
    program, threads = energy(), set()
    swap = program._engine.cluster.swap
    monkeypatch.setattr(
        program._engine.cluster, "swap", lambda *given: threads.add(threading.get_ident()) or swap(*given)
    )
    program(1.0)
    assert threads and threading.get_ident() not in threads


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: energy(ladder().depolarize(0.1, 0)), "noise is not supported"),
        (lambda: energy(ladder().reset(0)), "a reset is not supported"),
        (lambda: qx.compile(qx.Circuit(dims=[2, 2, 3]), comm=COMM), "a qudit is not supported"),
        (lambda: qx.compile(ladder(), qx.variance(qx.Z(0)), comm=COMM), "variance is not supported"),
        (lambda: qx.compile(ladder(), qx.purity([0]), comm=COMM), "purity is not supported"),
        (lambda: energy(device="cuda"), "device='cuda' is not supported"),
        (lambda: energy(method="density"), "method='density' is not supported"),
        (lambda: energy()(1, initial_density=np.eye(32) / 32), "a mixed start is not supported"),
        (lambda: pickle.dumps(energy()), "cannot be pickled"),
        (lambda: qx.compile(ladder(), comm="world"), "must be an mpi4py communicator"),
        (lambda: qx.compile(qx.Circuit(60).h(0), comm=COMM)(), "of memory"),
    ],
)
def test_refusals(fault, reason):
    with pytest.raises(qx.QCompileError, match=reason):
        fault()


def test_a_freed_communicator_leaves_nothing_behind():
    """MPICH has about 2,000 to give out."""
    for _ in range(2100 if SIZE <= 2 else 3):  # ranks that share a core take long over it
        program = qx.compile(qx.Circuit(2), comm=(comm := COMM.Dup()))
        comm.Free()
    with pytest.raises(qx.QCompileError, match="has been freed"):
        program()


@several
def test_the_ranks_of_a_machine_share_its_memory(monkeypatch):
    monkeypatch.setattr("qcompile._support.memory.available_bytes", lambda sharers=1: (100 << 20) // sharers)
    for output in (qx.probabilities(), qx.state(gather=True)):
        with pytest.raises(qx.QCompileError, match="on each rank, this call needs"):
            qx.compile(qx.Circuit(22), output, comm=COMM)()


@pytest.mark.skipif(SIZE != 4, reason="needs four ranks")
def test_parts_of_a_communicator():
    pair, uneven = COMM.Split(RANK // 2), COMM.Split(RANK // 3)
    x = 1.0 + RANK // 2
    assert_close(qx.compile(ladder(), qx.state(gather=True), comm=pair)(x), qx.compile(ladder())(x))
    if uneven.size == 3:
        with pytest.raises(qx.QCompileError, match="power of two, got 3"):
            qx.compile(ladder(), comm=uneven)
