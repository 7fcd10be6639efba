"""Imports from Cirq, against Cirq's own matrices and simulators."""

import pickle

import numpy as np
import pytest

import qcompile as qx
from qcompile.interop.sympy_expressions import complex_parts, real_value

cirq = pytest.importorskip("cirq")
sympy = pytest.importorskip("sympy")

Q = cirq.LineQubit.range(7)
A, B, C = Q[:3]
S, T = sympy.symbols("s t")
VALUES = {"s": -0.83, "t": 1.37}


def random_state(size, seed=0):
    return cirq.testing.random_superposition(size, random_state=seed)


def run(circuit, output, **arguments):
    return qx.compile(circuit, output)({name: VALUES[name] for name in circuit.parameters}, **arguments)


def assert_same_action(source, reference=None):
    """On a random state, phase included."""
    circuit = qx.from_cirq(source)
    start = random_state(int(np.prod(circuit.dims)))
    resolved = cirq.resolve_parameters(reference or source, VALUES)
    expected = resolved.final_state_vector(initial_state=start, dtype=np.complex128)
    np.testing.assert_allclose(run(circuit, qx.state(), initial_state=start), expected, rtol=0, atol=1e-12)


def assert_same_density(source, reference=None):
    circuit = qx.from_cirq(source)
    start = random_state(int(np.prod(circuit.dims)))
    simulator = cirq.DensityMatrixSimulator(dtype=np.complex128)
    expected = simulator.simulate(reference or source, VALUES, initial_state=start).final_density_matrix
    found = run(circuit, qx.density_matrix(), initial_state=start)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


def assert_same_records(source):
    """For a circuit whose outcomes are certain. Its bits are in the order of its keys."""
    records = cirq.Simulator(seed=0).run(source).records
    expected = "".join(str(digit) for record in records.values() for digit in record.ravel())
    assert run(qx.from_cirq(source), qx.counts(3), seed=0) == {expected: 3}


class Composite(cirq.Gate):
    def __init__(self, t):
        self.t = t

    def _num_qubits_(self):
        return 2

    def _decompose_(self, qubits):
        return [cirq.H(qubits[0]), cirq.CZ(*qubits) ** self.t, cirq.global_phase_operation(1j)]

    def _parameter_names_(self):
        return cirq.parameter_names(self.t)

    def _is_parameterized_(self):
        return cirq.is_parameterized(self.t)

    def _resolve_parameters_(self, resolver, recursive):
        return Composite(resolver.value_of(self.t, recursive))


class Disguised(cirq.XPowGate):
    def _eigen_components(self):
        return [(0.3, np.diag([1, 0])), (1, np.diag([0, 1]))]

    def _apply_unitary_(self, args):
        return NotImplemented


class Redefined(cirq.PauliStringPhasorGate):
    def _decompose_(self, qubits):
        return cirq.H.on_each(qubits)

    def on(self, *qubits):
        return cirq.GateOperation(self, qubits)


class PhaseBlind(cirq.testing.SingleQubitGate):
    """Its decomposition is right only up to a phase, which Cirq allows."""

    def _unitary_(self):
        return 1j * cirq.unitary(cirq.H)

    def _decompose_(self, qubits):
        return cirq.H(*qubits)


class Adder(cirq.ArithmeticGate):
    def __init__(self, width):
        self.width = width

    def registers(self):
        return [2] * self.width, [2]

    def with_registers(self, *registers):
        raise NotImplementedError

    def apply(self, target, source):
        return target + source


POWERS = [
    *("XPowGate", "YPowGate", "ZPowGate", "HPowGate", "CXPowGate", "CYPowGate", "CZPowGate"),
    *("XXPowGate", "YYPowGate", "ZZPowGate", "SwapPowGate", "ISwapPowGate"),
    *("CCXPowGate", "CCYPowGate", "CCZPowGate"),
]


def gates_of(s, t):
    return [
        *(cirq.rx(t), cirq.ry(2 * t), cirq.rz(t + s), cirq.ms(t), cirq.givens(t), cirq.riswap(t)),
        cirq.cphase(t),
        cirq.PhasedXPowGate(exponent=t, phase_exponent=s, global_shift=0.3),
        cirq.PhasedXZGate(x_exponent=t, z_exponent=s, axis_phase_exponent=0.4 * t),
        cirq.PhasedISwapPowGate(exponent=t, phase_exponent=s),
        cirq.FSimGate(t, s),
        cirq.PhasedFSimGate(t, s, 0.3, 2 * s, 3 * t),
        cirq.PauliInteractionGate(cirq.X, True, cirq.Y, False, exponent=t),
        cirq.DiagonalGate([t, 0.1, s, 2.0]),
        cirq.TwoQubitDiagonalGate([t, 0.1, s, 2.0]),
        cirq.ThreeQubitDiagonalGate([t, 0.1, s, 2.0, 0, -t, 0.5, 0.7]),
        cirq.PhaseGradientGate(num_qubits=3, exponent=t),
        cirq.PauliStringPhasorGate(cirq.DensePauliString("XYZ"), exponent_neg=t, exponent_pos=s),
        cirq.PauliStringPhasorGate(-cirq.DensePauliString("YZ"), exponent_neg=t),
        cirq.GlobalPhaseGate(1j**t),
        cirq.ParallelGate(cirq.X**t, 3),
        cirq.ControlledGate(cirq.Y**t, control_values=[0]),
        Composite(t),
    ]


CONSTANT_GATES = [
    cirq.CSWAP,
    cirq.IdentityGate(2),
    cirq.WaitGate(cirq.Duration(nanos=3)),
    cirq.MatrixGate(cirq.testing.random_unitary(4, random_state=1)),
    cirq.QuantumFourierTransformGate(3),
    cirq.inverse(cirq.QuantumFourierTransformGate(3, without_reverse=True)),
    cirq.QubitPermutationGate([2, 0, 1]),
    cirq.DensePauliString("XIY", coefficient=-1j),
    cirq.SingleQubitCliffordGate.Y_sqrt,
    cirq.CliffordGate.CNOT,
    cirq.BooleanHamiltonianGate(["a", "b"], ["a ^ b"], 0.3),
    cirq.UniformSuperpositionGate(5, 3),
    Adder(2),
    PhaseBlind(),
    Disguised(),
    Redefined(cirq.DensePauliString("XY")),
    cirq.PhasedISwapPowGate(exponent=0.7, phase_exponent=0.2, global_shift=0.3),
]


def plain_and_controlled(gates):
    """The operands are reversed, and Cirq is given no chance to simplify the control."""
    circuit = cirq.Circuit()
    for gate in gates:
        operation = gate.on(*Q[1 : 1 + cirq.num_qubits(gate)][::-1])
        circuit.append([operation, cirq.ControlledOperation([A], operation)], cirq.InsertStrategy.NEW)
    return circuit


@pytest.mark.parametrize("name", POWERS)
def test_a_power_keeps_its_phase(name):
    if not hasattr(cirq, name):
        pytest.skip(f"this Cirq has no {name}")
    kind = getattr(cirq, name)
    gates = [kind(exponent=exponent) for exponent in (1, -1, 0.5, -0.5, 0.25, -0.25, 0.37, T)]
    gates += [kind(exponent=exponent, global_shift=shift) for exponent in (1, S) for shift in (-0.5, 0.21)]
    # Between them go other gates, so that the errors of a gate and its inverse cannot cancel.
    assert_same_action(plain_and_controlled(each for gate in gates for each in (gate, cirq.H)))


def test_every_other_gate_together():
    assert_same_action(plain_and_controlled([*gates_of(S, T), *gates_of(0.9, -2.6), *CONSTANT_GATES]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "gate", [*gates_of(S, T), *gates_of(0.9, -2.6), *CONSTANT_GATES], ids=lambda gate: type(gate).__name__
)
def test_every_other_gate_alone(gate):
    assert_same_action(plain_and_controlled([gate]))


def test_common_gates_keep_names_that_a_noise_model_can_use():
    source = cirq.Circuit(cirq.H(A), cirq.CNOT(A, B), cirq.rx(T)(B), cirq.T(A), cirq.CZ(A, B) ** 0.5)
    expected = qx.Circuit(2)
    expected.h(0).cx(0, 1).rx(expected.parameter("t"), 1).t(0).cp(np.pi / 2, 0, 1)
    assert str(qx.from_cirq(source)) == str(expected)


def test_constant_global_phases_become_one_gate():
    assert len(qx.from_cirq(cirq.Circuit([cirq.Y(A) ** 0.5] * 5))) == 6


def test_symbolic_global_phases():
    factors = [sympy.exp(sympy.I * T), -1j * sympy.exp(2j * (S + T)), (0.6 + 0.8j) ** S]
    operations = [cirq.global_phase_operation(factor).controlled_by(A) for factor in factors]
    operations += [cirq.ControlledOperation([B], cirq.global_phase_operation(each)) for each in factors[:1]]
    assert_same_action(cirq.Circuit(operations, cirq.global_phase_operation(factors[1])))


def phasor_matrix(word, positive, negative):
    """The definition in Cirq's documentation. Its simulators apply Z where the word has I."""
    matrix = cirq.unitary(cirq.DensePauliString(word))
    identity = np.eye(len(matrix))
    return (1j ** (2 * positive) * (identity + matrix) + 1j ** (2 * negative) * (identity - matrix)) / 2


@pytest.mark.parametrize("word", ["IX", "YIZ", "II"])
def test_a_phasor_leaves_its_identity_qubits_alone(word):
    def phasor(negative):
        return cirq.PauliStringPhasorGate(
            cirq.DensePauliString(word), exponent_neg=negative, exponent_pos=0.2
        )

    exact = cirq.MatrixGate(phasor_matrix(word, 0.2, VALUES["s"]))
    assert_same_action(plain_and_controlled([phasor(S)]), plain_and_controlled([exact]))
    qubits = Q[: len(word)]
    noisy = [cirq.Circuit(gate.with_probability(0.3).on(*qubits)) for gate in (phasor(VALUES["s"]), exact)]
    assert_same_density(*noisy)
    operator = cirq.LinearCombinationOfOperations({phasor(VALUES["s"]).on(*qubits): 1})
    np.testing.assert_allclose(qx.from_cirq(operator).matrix(), cirq.unitary(exact), rtol=0, atol=1e-14)


def test_the_exponential_of_a_constant_term_is_a_phase():
    exponential = cirq.PauliSumExponential(cirq.Z(A) + 0.5, 0.4)
    assert run(qx.from_cirq(exponential), qx.state()) == pytest.approx([np.exp(0.6j), 0])


def test_pauli_strings_and_exponentials_as_operations():
    exponential = cirq.PauliSumExponential(2 * cirq.X(A) * cirq.X(B) + 0.3 * cirq.Z(A) * cirq.Z(B), T)
    assert_same_action(cirq.Circuit(-1j * cirq.X(C) * cirq.Y(A), exponential, (cirq.Z(A) * cirq.X(C)) ** 0.3))
    assert str(qx.from_cirq(exponential)) == str(qx.from_cirq(cirq.Circuit(exponential)))


@pytest.mark.parametrize(
    "values",
    [[0, 2], [(0, 1), 1], [1, (0, 2)], [(0, 1), (0, 1, 2)], cirq.SumOfProducts([(0, 1), (1, 0), (1, 2)])],
    ids=str,
)
def test_control_values(values):
    controls = [A, cirq.LineQid(1, dimension=3)]
    gate = cirq.XPowGate(exponent=T, global_shift=0.3)
    controlled = cirq.ControlledGate(gate, control_values=values, control_qid_shape=(2, 3))
    assert_same_action(
        cirq.Circuit(controlled.on(*controls, C), cirq.H(C), cirq.GateOperation(controlled, [*controls, C]))
    )


def test_qudits():
    a, b = cirq.LineQid.for_qid_shape((3, 4))
    source = cirq.Circuit(
        kind(exponent=exponent, global_shift=0.1, dimension=qudit.dimension).on(qudit)
        for exponent in (1, 2, 0.4, -1, T)
        for kind in (cirq.XPowGate, cirq.ZPowGate)
        for qudit in (a, b)
    )
    source += cirq.MatrixGate(cirq.testing.random_unitary(12, random_state=2), qid_shape=(4, 3)).on(b, a)
    assert qx.from_cirq(source).dims == (3, 4)
    assert_same_action(source)


def test_the_order_of_qubits():
    first, second, idle = cirq.NamedQubit("q2"), cirq.NamedQubit("q10"), cirq.GridQubit(0, 0)
    source = cirq.Circuit(cirq.X(second), cirq.I(first))
    assert run(qx.from_cirq(source), qx.counts(1)) == {"01": 1}
    assert run(qx.from_cirq(source.freeze(), qubits=iter([second, idle, first])), qx.counts(1)) == {"100": 1}
    assert run(qx.from_cirq(source, qubits=cirq.QubitOrder.explicit([second, first])), qx.counts(1)) == {
        "10": 1
    }
    assert run(qx.from_cirq(cirq.H(A).with_tags("tag")), qx.state()) == pytest.approx([0.5**0.5] * 2)


def test_parameters_are_sorted_by_name():
    source = cirq.Circuit(cirq.X(A) ** T, cirq.PhasedFSimGate(S)(A, B))  # Cirq does not list the second's
    assert list(qx.from_cirq(source).parameters.items()) == [("s", ()), ("t", ())]
    assert_same_action(source)


def test_the_gradient_by_a_symbol():
    circuit = qx.from_cirq(cirq.Circuit(cirq.ry(T**2)(A), cirq.Y(A) ** sympy.sin(T)))
    value, gradient = qx.compile(circuit, qx.expval(qx.Z(0))).value_and_grad(0.7)
    angle = 0.49 + np.pi * np.sin(0.7)
    assert (value, gradient) == pytest.approx((np.cos(angle), -np.sin(angle) * (1.4 + np.pi * np.cos(0.7))))


CHANNELS = [
    cirq.depolarize(0.1),
    cirq.depolarize(0.75),
    cirq.depolarize(0.9),
    cirq.depolarize(0.3, n_qubits=2),
    cirq.asymmetric_depolarize(0.1, 0.2, 0.05),
    cirq.asymmetric_depolarize(error_probabilities={"XZ": 0.2, "II": 0.8}),
    cirq.bit_flip(0.2),
    cirq.phase_flip(0.2),
    cirq.amplitude_damp(0.3),
    cirq.phase_damp(0.3),
    cirq.generalized_amplitude_damp(0.3, 0.2),
    cirq.ResetChannel(),
    cirq.X.with_probability(T**2 / 4),
    cirq.Z.with_probability(0.1),
    cirq.CNOT.with_probability(0.4),
    cirq.KrausChannel(list(cirq.kraus(cirq.amplitude_damp(0.4)))),
    cirq.MixedUnitaryChannel([(0.4, np.eye(2)), (0.6, cirq.unitary(cirq.H))]),
    cirq.StatePreparationChannel(np.array([0.6, 0.8j])),
    cirq.ControlledGate(cirq.bit_flip(0.3)),
    cirq.ParallelGate(cirq.bit_flip(0.3), 2),
]


@pytest.mark.parametrize("channel", CHANNELS, ids=lambda channel: type(channel).__name__)
def test_channels(channel):
    assert_same_density(cirq.Circuit(cirq.I(A), channel.on(*[B, A][: cirq.num_qubits(channel)])))


def test_a_noise_model_with_its_tags():
    assert_same_density(cirq.Circuit(cirq.H(A), cirq.CNOT(A, B)).with_noise(cirq.depolarize(0.05)))


def test_an_invert_mask_changes_the_record_and_not_the_state():
    qutrit = cirq.LineQid(2, dimension=3)
    assert_same_records(
        cirq.Circuit(
            cirq.X(B),
            cirq.Moment(cirq.measure(B, A, qutrit, key="a", invert_mask=(True, False, True))),
            cirq.measure(B, A, qutrit, key="b"),
            cirq.XPowGate(dimension=3).on(qutrit) ** 2,
            cirq.measure(qutrit, key="c", invert_mask=(True,)),
        )
    )


def test_an_inverted_last_measurement_is_terminal_and_attracts_no_noise():
    circuit = qx.from_cirq(cirq.Circuit(cirq.ry(1.0)(A), cirq.measure(A, invert_mask=(True,))))
    assert run(circuit, qx.state()) == pytest.approx([np.cos(0.5), np.sin(0.5)])
    noisy = circuit.with_noise(qx.NoiseModel(after={1: ("bit_flip", 0.1)}))
    assert run(noisy, qx.probabilities()) == pytest.approx([0.5 - 0.4 * np.cos(1), 0.5 + 0.4 * np.cos(1)])


@pytest.mark.parametrize(
    ("following", "coherence"),
    [
        (cirq.I(B), 1),
        (cirq.I(A), 0),
        (cirq.wait(A, nanos=5), 0),
        (cirq.DensePauliString("IX").on(A, B), 1),  # Cirq leaves the first qubit out of this operation
        (cirq.PauliStringPhasor(cirq.X(B), [A, B]), 0),
        (cirq.X(B).controlled_by(A, control_values=[(0, 1)]), 0),
        (cirq.CircuitOperation(cirq.FrozenCircuit(cirq.X(A)), repetitions=0), 0),
        (cirq.I(B).with_classical_controls("m"), 0),
    ],
)
def test_a_measurement_collapses_before_what_converts_to_nothing(following, coherence):
    source = cirq.Circuit(cirq.H(A), cirq.measure(A, key="m"), following)
    assert run(qx.from_cirq(source), qx.expval(qx.X(0))) == pytest.approx(coherence)


def test_a_repeated_key_keeps_every_outcome():
    step = cirq.FrozenCircuit(cirq.X(A), cirq.measure(A, key="m"))
    assert_same_records(cirq.Circuit(step, step, cirq.reset(A), step))
    assert_same_records(cirq.Circuit(cirq.CircuitOperation(step, repetitions=3)))


def test_terminal_measurements_leave_the_state():
    circuit = qx.from_cirq(cirq.Circuit(cirq.H(A), cirq.X(B), cirq.measure(B, A)))
    assert run(circuit, qx.state()) == pytest.approx([0, 0.5**0.5, 0, 0.5**0.5])
    assert run(circuit, qx.probabilities()) == pytest.approx([0, 0, 0.5, 0.5])


def test_a_pauli_measurement():
    bell = [cirq.H(A), cirq.CNOT(A, B)]
    words = [cirq.Y(A) * cirq.Y(B), -cirq.X(A) * cirq.X(B), cirq.Z(A) * cirq.Z(B)]
    measured = [cirq.measure_single_paulistring(word, key=str(key)) for key, word in enumerate(words)]
    assert_same_records(cirq.Circuit(bell, measured))


M, N = sympy.symbols("m n")
KEY = cirq.MeasurementKey("m")


@pytest.mark.parametrize(
    ("conditions", "holds"),
    [
        (["m"], lambda m, n: m != 0),
        (["m", "n"], lambda m, n: m != 0 and n != 0),
        ([sympy.Eq(M, 2)], lambda m, n: m == 2),
        ([M > N, M < 3], lambda m, n: n < m < 3),
        ([sympy.Eq(M, 1), sympy.Eq(M, 2)], lambda m, n: False),
        ([M >= 0], lambda m, n: True),
        ([sympy.Xor(sympy.IndexedBase("m")[0], sympy.IndexedBase("m")[1])], lambda m, n: m in (1, 2)),
        ([cirq.BitMaskKeyCondition("m", bitmask=2, target_value=2)], lambda m, n: m & 2 != 2),
    ],
    ids=lambda each: "" if callable(each) else str(each),
)
def test_classical_controls(conditions, holds):
    source = cirq.Circuit(
        cirq.H.on_each(A, B, C),
        cirq.Moment(cirq.measure(A, B, key="m"), cirq.measure(C, key="n")),
        cirq.X(Q[3]).with_classical_controls(*conditions).with_tags("tag"),
        cirq.measure(Q[3]),
    )
    expected = [(flip == holds(m, n)) / 8 for m, n, flip in np.ndindex(4, 2, 2)]
    assert run(qx.from_cirq(source), qx.probabilities()) == pytest.approx(expected)


@pytest.mark.parametrize("index", [0, 1, -1, -2])
def test_a_condition_on_an_earlier_outcome(index):
    step = [cirq.X(A), cirq.measure(A, key="m")]
    flip = cirq.X(B).with_classical_controls(cirq.KeyCondition(KEY, index))
    assert_same_records(cirq.Circuit(step, step, flip, cirq.measure(B)))


def test_conditions_nest_and_follow_the_scope_of_keys():
    inner = cirq.FrozenCircuit(cirq.X(B).with_classical_controls(sympy.Eq(M, 0)), cirq.X(C))
    step = cirq.FrozenCircuit(cirq.X(A), cirq.measure(A, key="k"), cirq.X(B).with_classical_controls("k"))
    assert_same_records(
        cirq.Circuit(
            cirq.X(A),
            cirq.measure(A, key="m"),
            cirq.CircuitOperation(inner, repetitions=3).with_classical_controls("m"),
            cirq.CircuitOperation(step, repetitions=3, use_repetition_ids=True),
            cirq.measure(B, C),
        )
    )


def test_subcircuits():
    body = cirq.FrozenCircuit(cirq.X(A) ** T, cirq.CZ(A, B) ** 0.3, cirq.Y(B) ** 0.5, cirq.H(B))
    once = cirq.CircuitOperation(body)
    nested = cirq.CircuitOperation(cirq.FrozenCircuit(once.repeat(2), cirq.Y(A) ** 0.1), repetitions=3)
    assert_same_action(
        cirq.Circuit(
            once,
            once.repeat(0),
            once.repeat(-3).with_qubits(C, A).with_params({T: 2 * S}),
            once.repeat(2, ["x", "y"]).with_tags("tag"),
            cirq.ControlledOperation([C], nested),
            nested,
        )
    )


def test_repetitions_stay_a_loop():
    loop = cirq.CircuitOperation(cirq.FrozenCircuit(cirq.rx(T)(A)), repetitions=10**9)
    assert len(qx.from_cirq(loop)) == 10**9
    assert "i0<1000000000" in str(qx.from_cirq(loop))


def random_circuits(seed, gates):
    domain = {gate: cirq.num_qubits(gate) for gate in gates if cirq.num_qubits(gate)}
    grid = cirq.GridQubit.rect(2, 3)
    yield cirq.testing.random_circuit(5, 12, 0.9, domain, random_state=seed)
    entangler = (cirq.FSimGate(np.pi / 2, np.pi / 6), cirq.ISWAP**0.5, cirq.CZ)[seed % 3]
    yield cirq.experiments.random_rotations_between_grid_interaction_layers_circuit(
        grid, 8, two_qubit_op_factory=lambda a, b, _: entangler(a, b), seed=seed
    )
    yield from cirq.experiments.random_quantum_circuit_generation.generate_library_of_2q_circuits(
        1, cirq.ISWAP**0.5, max_cycle_depth=6, random_state=seed
    )


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 9))])
def test_random_circuits_directly_and_through_qasm(seed):
    random = np.random.default_rng(seed)
    kinds = [getattr(cirq, name) for name in POWERS if hasattr(cirq, name)]
    gates = [kind(exponent=exponent) for kind in kinds for exponent in (1, random.uniform(-2, 2))]
    gates += [*gates_of(*random.uniform(-3, 3, 2).tolist())[:13], *CONSTANT_GATES[:8]]
    for source in random_circuits(seed, gates):
        expected = source.final_state_vector(dtype=np.complex128)
        np.testing.assert_allclose(run(qx.from_cirq(source), qx.state()), expected, rtol=0, atol=1e-12)
        # Cirq prints angles with ten digits, and its decompositions drop those below 1e-8.
        exported = run(qx.loads(cirq.qasm(source)), qx.state())
        cirq.testing.assert_allclose_up_to_global_phase(exported, expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    "operator",
    [
        cirq.X(B),
        cirq.MutablePauliString({A: "Y", C: "Z"}, coefficient=2j),
        0.5 * cirq.X(C) * cirq.Y(A) - 2j * cirq.Z(B) + 3,
        cirq.PauliSum(),
    ],
    ids=lambda operator: type(operator).__name__,
)
def test_pauli_operators(operator):
    order = [C, A, B]
    frozen = operator.frozen() if isinstance(operator, cirq.MutablePauliString) else operator
    np.testing.assert_array_equal(qx.from_cirq(operator, qubits=order).matrix(3), frozen.matrix(order))
    np.testing.assert_array_equal(qx.from_cirq(operator).matrix(3), frozen.matrix(Q[:3]))


def turned(qubits):
    return cirq.Circuit(cirq.ry(0.4 + 0.5 * number)(qubit) for number, qubit in enumerate(qubits))


@pytest.mark.parametrize(
    "others",
    [[Q[3]], [A, Q[5]], [cirq.LineQubit(-1), A], [cirq.GridQubit(0, 0), cirq.NamedQubit("n")]],
    ids=str,
)
@pytest.mark.parametrize("far", [C, cirq.LineQubit(1000), cirq.LineQid(4, dimension=2)], ids=str)
def test_an_operator_acts_on_its_own_qubits_of_the_circuit(others, far):
    source, operator = turned([B, far, *others]), cirq.X(B) * cirq.Z(far) + 2 * cirq.Z(B)
    (expected,) = cirq.Simulator(dtype=np.complex128).simulate_expectation_values(source, operator)
    for order in (None, [far, *others, B]):
        observables = [qx.from_cirq(operator, qubits=each) for each in (None, cirq.QubitOrder.DEFAULT, order)]
        assert run(qx.from_cirq(source, qubits=order), qx.expval(observables)) == pytest.approx(
            [expected] * 3
        )


def test_qubits_stay_matched_through_later_changes():
    first, second = qx.from_cirq(cirq.Z(B)), qx.from_cirq(cirq.Z(C))
    circuit = qx.from_cirq(turned([B, C, Q[3]]))
    observable = pickle.loads(pickle.dumps((first @ second - 3 * first + 1) / 2))
    expected = (np.cos(0.4) * np.cos(0.9) - 3 * np.cos(0.4) + 1) / 2
    appended = qx.Circuit(4).append(circuit)
    for each in (circuit.inverse(), appended, pickle.loads(pickle.dumps(circuit))):
        assert run(each, qx.expval(observable)) == pytest.approx(expected)
    assert run(circuit, qx.variance(first)) == pytest.approx(np.sin(0.4) ** 2)
    circuit.evolve(qx.from_cirq(cirq.Y(B)), 0.1).pauli_rotation(0.3, qx.from_cirq(cirq.Y(C)))
    assert run(circuit, qx.expval([qx.Z(0), qx.Z(1)])) == pytest.approx(np.cos([0.6, 1.2]))


def test_a_dense_string_goes_by_position_in_its_list_of_qubits():
    observables = [qx.from_cirq(cirq.DensePauliString("ZI"), qubits=each) for each in (None, [C, B])]
    assert run(qx.from_cirq(turned([B, C])), qx.expval(observables)) == pytest.approx(np.cos([0.4, 0.9]))


def test_qubits_that_cannot_be_matched_are_refused():
    circuit = qx.from_cirq(turned([B, C]))
    for lacking in (circuit, qx.from_cirq(turned(cirq.GridQubit.rect(1, 2)))):
        with pytest.raises(qx.QCompileError, match=r"LineQubit\(0\), which is not among"):
            qx.compile(lacking, qx.expval(qx.from_cirq(cirq.Z(A))))
    with pytest.raises(qx.QCompileError, match="number their wires in different ways"):
        qx.compile(circuit, qx.expval(qx.from_cirq(cirq.Z(B)) + qx.Z(1)))
    with pytest.raises(qx.QCompileError, match="wire 0 of the other circuit, but wire 1 here"):
        circuit.append(qx.from_cirq(turned([C])))
    with pytest.raises(qx.QCompileError, match=r"wire 0 is cirq.LineQubit\(0\) in the other circuit"):
        circuit.append(qx.from_cirq(turned([A])))


@pytest.mark.parametrize("wires", [[0, 1], [1, 2], [2, 0]])
def test_an_operator_follows_renumbered_qubits_to_the_wires_they_are_appended_on(wires):
    circuit = qx.Circuit(3).append(qx.from_cirq(turned([B, C])), wires=wires)
    assert run(circuit, qx.expval(qx.from_cirq(cirq.Z(B)))) == pytest.approx(np.cos(0.4))


def test_a_saved_circuit_agrees_with_its_operators(tmp_path):
    source, path = turned([B, C]), tmp_path / "circuit.json"
    for circuit in (qx.from_cirq(source).inverse(), qx.Circuit(2).append(qx.from_cirq(source))):
        with pytest.raises(qx.QCompileError, match=r"LineQubit\(1\) is wire 0 here"):
            qx.save(circuit, path)
    qx.save(qx.from_cirq(source, qubits=[B, C]), path)
    assert run(qx.load(path), qx.expval(qx.from_cirq(cirq.Z(B), qubits=[B, C]))) == pytest.approx(np.cos(0.4))


def test_other_operators():
    assert qx.from_cirq(cirq.I(B)).terms == {(): 1}
    assert qx.from_cirq(2 * cirq.DensePauliString("XIZ")).terms == {((0, "X"), (2, "Z")): 2}
    string = cirq.ProjectorString({A: 1, C: 0}, 2)
    for each in (string, cirq.ProjectorSum.from_projector_strings([string, cirq.ProjectorString({B: 1})])):
        np.testing.assert_array_equal(qx.from_cirq(each).matrix(3), each.matrix(Q[:3]).toarray())
    combination = cirq.LinearCombinationOfOperations({cirq.CNOT(B, A): 0.5, cirq.H(A): 2, cirq.X(B): 1e-12})
    np.testing.assert_allclose(qx.from_cirq(combination).matrix(), combination.matrix(), rtol=0, atol=1e-15)


def test_a_symbolic_coefficient_is_the_circuits_parameter():
    circuit = qx.from_cirq(cirq.Circuit(cirq.ry(T)(A), cirq.rz(S)(A)))
    observable = qx.from_cirq(cirq.PauliString({A: "Z"}, coefficient=T * S))
    value, gradient = qx.compile(circuit, qx.expval(observable)).value_and_grad(VALUES)
    s, t = VALUES.values()
    assert (value, gradient["s"]) == pytest.approx((t * s * np.cos(t), t * np.cos(t)))


class Opaque(cirq.testing.SingleQubitGate):
    pass


class Borrowing(Composite):
    def _decompose_(self, qubits):
        return [cirq.CZ(qubits[0], cirq.NamedQubit("borrowed")) ** self.t]


class Always(cirq.KeyCondition):
    pass


MEASURED = cirq.FrozenCircuit(cirq.measure(A, key="m"))
NOISY = cirq.CircuitOperation(cirq.FrozenCircuit(cirq.X(A) ** T, cirq.bit_flip(0.1)(A)))


@pytest.mark.parametrize(
    ("operations", "message"),
    [
        ([cirq.H(A), Opaque()(A)], r"Opaque\(q\(0\)\) in moment 1: Opaque is not supported"),
        (Borrowing(T)(A, B), "a symbolic Borrowing is not supported"),
        (cirq.H.with_probability(T)(A), "a symbolic RandomGateChannel"),
        (Adder(11).on(*cirq.LineQubit.range(12)), "Adder has no decomposition.* 4,096 rows"),
        (cirq.measure(A, confusion_map={(0,): np.eye(2)}), "confusion_map"),
        (cirq.KrausChannel([np.eye(2)], key="k")(A), "KrausChannel that records to a key"),
        (cirq.X(A).with_classical_controls("m"), "no measurement of the key 'm'"),
        ([MEASURED, cirq.X(A).with_classical_controls(cirq.KeyCondition(KEY, 1))], "with index 1"),
        ([MEASURED, cirq.X(A).with_classical_controls(Always(KEY))], "Always is not supported"),
        (
            [cirq.measure(cirq.LineQubit.range(13), key="m"), cirq.X(A).with_classical_controls("m")],
            "13 bits",
        ),
        (cirq.CircuitOperation(MEASURED, repetitions=10**9), "1,000,000,000 copies"),
        (
            cirq.CircuitOperation(cirq.FrozenCircuit(cirq.X(A)), repetitions=T),
            "repetitions must be an integer",
        ),
        (cirq.ControlledOperation([B], NOISY), "bit_flip.* under a control"),
        (cirq.X(A) ** sympy.Abs(T), "Abs in the expression"),
        ([cirq.X(A), cirq.global_phase_operation(T)], "coefficient t must have magnitude 1"),
        (2 * cirq.X(A) * cirq.X(B), "must have magnitude 1"),
        ([], "no qubits"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_unsupported_is_named(operations, message):
    with pytest.raises(qx.QCompileError, match=message):
        qx.from_cirq(cirq.Circuit(operations))


@pytest.mark.parametrize(
    ("x", "qubits", "message"),
    [
        (cirq.H, None, "expected a cirq.Circuit"),
        (cirq.CZ(A, B), [A], r"q\(1\) is used"),
        (cirq.Z(B), [A], r"q\(1\) is used"),
        (cirq.H(A), [A, A], "twice"),
        (cirq.H(A), [0], "must list Cirq's qubits"),
        (cirq.H(A), {A, B}, "must be a list"),
        (cirq.Z(cirq.GridQubit(0, 1)), None, "does not tell which wire"),
        (cirq.Z(cirq.LineQubit(10**9)), None, "the limit is 65,536"),
        (cirq.ProjectorString(dict.fromkeys(cirq.LineQubit.range(17), 0)), None, "projector on 17"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_arguments(x, qubits, message):
    with pytest.raises(qx.QCompileError, match=message):
        qx.from_cirq(x, qubits=qubits)


EXPRESSIONS = [
    2 * S - T / 3 + sympy.pi,
    S / T + T**3 + 2**S + T**S + sympy.sqrt(T) + 1 / sympy.sqrt(T),
    sympy.sin(S) * sympy.cos(T) + sympy.tan(S) + sympy.tan(T + sympy.pi / 2),
    sympy.asin(S) + sympy.acos(S / 2) + sympy.atan(T) + sympy.exp(S) + sympy.log(T, 2),
    sympy.sqrt(2) * sympy.E + sympy.Rational(1, 3),
]


def test_expressions_have_sympys_values_and_slopes():
    circuit = qx.Circuit(1)
    parameters = {name: circuit.parameter(name) for name in VALUES}
    angles = [real_value(each, lambda symbol: parameters[symbol.name]) for each in EXPRESSIONS]
    program = qx.compile(circuit, qx.expval([angle * qx.Z(0) for angle in angles]))
    expected = [float(each.subs(VALUES)) for each in EXPRESSIONS]
    assert program(VALUES) == pytest.approx(expected, abs=1e-13)
    slopes = [float(each.diff(T).subs(VALUES)) for each in EXPRESSIONS]
    assert program.jacobian(VALUES)["t"] == pytest.approx(slopes, abs=1e-13)
    numbers = [real_value(each, lambda symbol: VALUES[symbol.name]) for each in EXPRESSIONS]
    assert numbers == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize(
    "expression",
    [sympy.I * T, sympy.oo, sympy.nan, sympy.floor(T), sympy.Function("sin")(T), T > 0, 1j, "t", np.inf],
    ids=str,
)
def test_an_expression_that_is_no_angle_is_refused(expression):
    with pytest.raises(qx.QCompileError):
        real_value(expression, lambda symbol: 1.0)


@pytest.mark.parametrize("expression", [T, 2j * T, (1 + 2j) * (S + sympy.I * sympy.sqrt(T)), 3 - sympy.I])
def test_complex_parts(expression):
    real, imaginary = complex_parts(expression, lambda symbol: VALUES[symbol.name])
    assert complex(real, imaginary) == pytest.approx(complex(expression.subs(VALUES)), abs=1e-14)
