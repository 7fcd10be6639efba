"""Kinds of fault that users of other simulators have met, each with a value worked out by hand."""

import cProfile
import pstats
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import qcompile as qx
from qcompile.backends.common import allocation
from tests.helpers.oracle import apply, assert_close, derivative, gate_matrix, unitary_group, word_matrix

DTYPES = ["complex128", "complex64"]
MEBIBYTE = 1 << 20


def with_parameter(wires, shape=()):
    circuit = qx.Circuit(wires)
    return circuit, circuit.parameter("t", shape)


def check(circuit, observable, values, value, gradient):
    for fusion in (True, False):
        program = qx.compile(circuit, qx.expval(observable), fusion=fusion)
        assert_close(program(values), value)
        results = program.value_and_grad(values)
        assert_close(results[0], value)
        assert_close(results[1], gradient)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("wires", range(1, 19))
def test_fusion_keeps_a_relative_phase_at_every_width(wires, dtype):
    for wire in {0, wires // 2, wires - 1}:
        expected = np.zeros(2**wires, complex)
        expected[[0, 2 ** (wires - 1 - wire)]] = np.array([np.exp(1j * np.pi / 4), 1]) / np.sqrt(2)
        circuit = qx.Circuit(wires).h(wire).x(wire).t(wire).x(wire)
        assert_close(qx.compile(circuit, dtype=dtype)(), expected, dtype)


def test_fixed_gates_do_not_merge_across_a_trained_one():
    circuit, t = with_parameter(1)
    check(circuit.h(0).rz(t, 0).h(0), qx.Z(0), 0.4, np.cos(0.4), -np.sin(0.4))


def test_optimizing_swallows_no_parameter():
    (circuit, t), a, b = with_parameter(1, 2), 0.4, 1.1
    gradient = [np.cos(a) * np.cos(b), -np.sin(a) * np.sin(b)]
    check(circuit.ry(t[0], 0).rz(t[1], 0), qx.X(0), [a, b], np.sin(a) * np.cos(b), gradient)


def test_a_huge_constant_angle_does_not_swallow_a_small_one():
    circuit = qx.Circuit(1).rx(1e17, 0).rx(0.3, 0).rx(-1e17, 0)
    assert_close(qx.compile(circuit, qx.expval(qx.Z(0)))(), np.cos(0.3))


@pytest.mark.parametrize("gate", ["p", "rz"])
def test_huge_factors_are_not_folded_into_an_infinite_one(gate):
    circuit, t = with_parameter(1)
    circuit.h(0)
    for _ in range(3):
        getattr(circuit, gate)(8e307 * t, 0)
    program = qx.compile(circuit, qx.expval(qx.X(0)))
    assert_close(program(2.5e-308), np.cos(6))
    with pytest.raises(qx.QCompileError, match="not finite at these values"):
        program(10.0)


def test_an_infinite_slope_is_an_error_and_not_a_nan():
    circuit, t = with_parameter(1)
    with pytest.raises(qx.QCompileError, match="gradient by 't' is not finite"):
        qx.compile(circuit.ry(np.sqrt(t), 0), qx.expval(qx.X(0))).value_and_grad(0.0)


def test_probabilities_have_a_gradient():
    circuit, t = with_parameter(1)
    jacobian = qx.compile(circuit.ry(t, 0), qx.probabilities()).jacobian(0.4)
    assert_close(jacobian, np.array([-np.sin(0.4), np.sin(0.4)]) / 2)


def test_merging_angles_has_no_singular_point():
    circuit = qx.Circuit(1).h(0).rz(0.7, 0).ry(np.pi / 2, 0).ry(-np.pi / 2, 0)
    assert_close(qx.compile(circuit, qx.expval(qx.X(0)))(), np.cos(0.7))


@pytest.mark.parametrize("values", [[0, 0], [0.4, -0.4]])
def test_a_zero_angle_keeps_its_derivative(values):
    circuit, t = with_parameter(1, 2)
    check(circuit.ry(t[0], 0).ry(t[1], 0), qx.X(0), values, 0, [1, 1])


def test_one_parameter_in_two_gates():
    circuit, t = with_parameter(1)
    check(circuit.ry(t, 0).ry(2 * t, 0), qx.Z(0), 0.4, np.cos(1.2), -3 * np.sin(1.2))


def check_against_differences(circuit, state_at):
    def energy(t):
        state = state_at(float(t)).ravel()
        return np.vdot(state, word_matrix("XX") @ state).real

    t = np.array(0.8)
    check(circuit, qx.X(0) @ qx.X(1), t, energy(t), derivative(energy, t))


def test_a_controlled_gate_with_several_angles():
    circuit, t = with_parameter(2)
    circuit.h(0).u(t, -t, t**2, 1, controls=[0])
    plus = np.array([[1, 0], [1, 0]]) / np.sqrt(2)
    check_against_differences(circuit, lambda t: apply(plus, gate_matrix("u", [t, -t, t**2]), [1], {0: 1}))


def test_a_constant_matrix_beside_a_trained_gate():
    (circuit, t), matrix = with_parameter(2), unitary_group.rvs(4, random_state=1)
    circuit.unitary(matrix, 0, 1).ry(t, 0).unitary(matrix.conj().T, 0, 1)
    check_against_differences(
        circuit, lambda t: matrix.conj().T @ np.kron(gate_matrix("ry", [t]), np.eye(2)) @ matrix[:, 0]
    )


@pytest.mark.parametrize("angle", [1e-6, 1, np.pi, 1000])
def test_gradients_are_closer_than_finite_differences_come(angle):
    circuit, t = with_parameter(1)
    _, gradient = qx.compile(circuit.rx(t, 0), qx.expval(qx.Z(0))).value_and_grad(angle)
    assert abs(gradient + np.sin(angle)) < 1e-12


def test_constant_terms_and_idle_wires_count():
    circuit, t = with_parameter(2)
    observable = 2 + qx.Z(0) @ qx.Z(1)
    check(circuit, observable, 0.4, 3, 0)
    circuit.ry(t, 0)
    check(circuit, observable, 0.4, 2 + np.cos(0.4), -np.sin(0.4))
    check(circuit, 2, 0.4, 2, 0)


def test_global_phase_is_kept():
    assert_close(qx.compile(qx.Circuit(1).rx(np.pi, 0).rx(np.pi, 0))(), [-1, 0])
    assert_close(qx.compile(qx.Circuit(2).h(0).crz(2 * np.pi, 0, 1), qx.expval(qx.X(0)))(), -1)


@pytest.mark.slow
def test_single_precision_marginals_on_26_wires():
    circuit = qx.Circuit(26)
    for wire in range(26):
        circuit.h(wire)
    for wire in (0, 13, 25):
        marginal = qx.compile(circuit, qx.probabilities([wire]), dtype="complex64")()
        assert_close(marginal, [0.5, 0.5], "complex64")
    shots = qx.compile(circuit, qx.samples(4000), dtype="complex64")(seed=0)
    assert np.abs(shots.mean(axis=0) - 0.5).max() < 5 * 0.5 / np.sqrt(4000)


def test_single_precision_samples_after_a_thousand_rotations():
    (circuit, t), angles = with_parameter(1, 1000), np.random.default_rng(0).normal(size=1000)
    state = np.array([1, 0])
    for number, name in enumerate(["rx", "ry"] * 500):
        getattr(circuit, name)(t[number], 0)
        state = gate_matrix(name, [angles[number]]) @ state
    shots = qx.compile(circuit, qx.samples(40_000), dtype="complex64")(angles, seed=0)
    assert abs(shots.mean() - abs(state[1]) ** 2) < 5 * 0.5 / np.sqrt(40_000)


def layered(wires, depth):
    circuit, t = with_parameter(wires, (depth, wires, 2))
    for layer in t:
        for wire in range(wires):
            circuit.ry(layer[wire, 0], wire).rz(layer[wire, 1], wire)
        for wire in range(wires - 1):
            circuit.cx(wire, wire + 1)
    return circuit


@pytest.mark.parametrize("gates", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_compiling_ten_times_the_gates_takes_ten_times_the_work(gates):
    def function_calls(gates):
        circuit = layered(4, gates // 11)
        with cProfile.Profile() as profile:
            qx.compile(circuit)(np.ones(circuit.parameters["t"]))
        return pstats.Stats(profile).total_calls

    function_calls(gates)  # imports and kernels are not counted
    assert function_calls(10 * gates) < 12 * function_calls(gates)


LEAK_SCRIPT = """
import ctypes, gc, os, sys
import numpy as np
import qcompile as qx

random = np.random.default_rng(0)

def build():
    circuit = qx.Circuit(6)
    t = circuit.parameter("t", 6)
    for wire in range(6):
        circuit.ry(random.normal() * t[wire], wire).rzz(random.normal(), wire, (wire + 1) % 6)
    return qx.compile(circuit, qx.expval(random.normal() * qx.X(0) + qx.Z(3)))

def resident_after(steps):
    for _ in range(steps):
        (build() if sys.argv[1] == "compile" else program).value_and_grad(random.normal(size=6))
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # or a leak could hide in free pages that are resident
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

program, steps = build(), int(sys.argv[2])
sizes = [resident_after(steps // 2), *(resident_after(steps) for _ in range(3))]
print(int(np.median(np.diff(sizes))))  # a leak shows in each stretch, and a step of the allocator in one
"""


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads resident memory from /proc")
@pytest.mark.parametrize(("action", "steps"), [("call", 10_000), ("compile", 1000)])
def test_resident_memory_is_flat(action, steps):
    command = [sys.executable, "-c", LEAK_SCRIPT, action, str(steps)]
    subprocess.check_output(
        [*command[:-1], "2"]
    )  # fills the cache, or a leak could hide in LLVM's freed heap
    assert int(subprocess.check_output(command)) < MEBIBYTE


def check_peak(program, states, state_bytes, overhead, *, gradient):
    """The first call allocates that many states, and `stats` says so in advance."""
    program.ir("scheduled", adjoint=gradient)
    promised = program.stats.peak_bytes  # this compiles, so only the call is traced
    values = np.full(program.parameters["t"], 0.3)
    allocation._dropped.clear()  # a recycled block would go uncounted
    tracemalloc.start()
    try:
        (program.value_and_grad if gradient else program)(values)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert state_bytes <= peak <= 1.1 * states * state_bytes + overhead
    assert abs(peak - promised) < MEBIBYTE / 2


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(("terms", "depth"), [(1, 1), (500, 1), (1, 100)])
@pytest.mark.slow
def test_memory_grows_with_neither_terms_nor_depth(terms, depth, gradient):
    letters = np.random.default_rng(0).choice(list("IXYZ"), (terms, 18), p=[0.85, 0.05, 0.05, 0.05])
    letters[0] = "Z"  # no wire is idle
    observable = qx.PauliSum.from_labels([("".join(row), 1) for row in letters], label_order="wire0_first")
    program = qx.compile(layered(18, depth), qx.expval(observable), threads=1, tier="fused")
    check_peak(program, 1 + gradient, 16 << 18, 2 * MEBIBYTE, gradient=gradient)


@pytest.mark.parametrize(("dtype", "wires"), [("complex128", 20), ("complex64", 21)])
@pytest.mark.parametrize(
    ("output", "states", "gradient"),
    [
        pytest.param(qx.expval(qx.X(0) + qx.Z(19)), 1, False, id="expval"),
        pytest.param(qx.expval(qx.X(0) + qx.Z(19)), 2, True, id="gradient"),
        pytest.param(qx.probabilities([19, 0]), 1, False, id="probabilities"),
        pytest.param(qx.samples(100), 1, False, id="samples"),
        pytest.param(qx.state(), 2, False, id="state and its copy"),
    ],
)
def test_peak_memory(output, states, gradient, dtype, wires):
    program = qx.compile(layered(wires, 2), output, dtype=dtype, threads=2, tier="fused")
    check_peak(program, states, 16 * MEBIBYTE, 4 * MEBIBYTE, gradient=gradient)


def test_imported_gates_have_qiskits_amplitudes():
    from qiskit import qasm2
    from qiskit.quantum_info import Statevector

    random = np.random.default_rng(0)
    start = 'OPENQASM 2.0; include "qelib1.inc"; qreg q[5];'
    for wire in range(5):
        start += "u3({}, {}, {}) q[{}];".format(*random.normal(size=3), wire)
    for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS:
        if gate.name in ("delay", "u0"):  # these take a duration
            continue
        angles = ", ".join(map(str, random.normal(size=gate.num_params)))
        operands = ", ".join(f"q[{wire}]" for wire in reversed(range(gate.num_qubits)))
        text = f"{start} {gate.name}({angles}) {operands};"
        expected = Statevector(qasm2.loads(text, custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS))
        assert_close(qx.compile(qx.loads(text))(), expected.reverse_qargs().data)


def test_nested_gate_definitions():
    circuit = qx.loads("""
        OPENQASM 2.0; include "qelib1.inc"; qreg q[1];
        gate f(t) a { ry(t/2) a; } gate g(t) a { f(-t) a; } g(pi*-0.5) q[0];
    """)
    for observable in (qx.Z(0), qx.X(0)):
        assert_close(qx.compile(circuit, qx.expval(observable))(), np.cos(np.pi / 4))


@pytest.mark.parametrize(("molecule", "energy"), [("H2", -1.1372704163), ("H4", -1.9778373567)])
def test_published_molecular_energies(corpus, molecule, energy):
    circuit = qx.load(corpus / "tangelo" / f"{molecule}_UCCSD.qasm")
    hamiltonian = qx.load_observable(corpus / "tangelo" / f"mol_{molecule}_qubitham.data")
    assert_close(qx.compile(circuit, qx.expval(hamiltonian))(), energy)
