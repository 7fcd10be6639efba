"""Random Cirq circuits and operators, converted separately, against Cirq's simulators.

Each seed is a whole case. `pytest tests/interop/test_campaign_cirq.py --campaign 0:5000` runs that range.
"""

import numpy as np
import pytest
from scipy.stats import unitary_group

import qcompile as qx
from tests.helpers.round_trips import parametrize_seeds

cirq = pytest.importorskip("cirq")
sympy = pytest.importorskip("sympy")

QUBITS = [
    cirq.LineQubit.range(4),
    cirq.LineQubit.range(1, 5),
    [cirq.LineQubit(x) for x in (0, 2, 3, 7, 1000)],
    cirq.LineQubit.range(-2, 3),
    cirq.LineQid.range(1, 5, dimension=2),
    cirq.GridQubit.rect(2, 2),
    [cirq.NamedQubit(name) for name in ("q10", "q2", "a", "B")],
    [cirq.GridQubit(0, 1), cirq.NamedQubit("n"), *cirq.LineQubit.range(3)],
]
CLIFFORD_T = [
    cirq.H,
    cirq.S,
    cirq.T,
    cirq.T**-1,
    cirq.X,
    cirq.Y,
    cirq.Z,
    cirq.I,
    cirq.CNOT,
    cirq.CZ,
    cirq.SWAP,
]
POWERS = [
    *(cirq.XPowGate, cirq.YPowGate, cirq.ZPowGate, cirq.HPowGate, cirq.CXPowGate, cirq.CZPowGate),
    *(cirq.XXPowGate, cirq.YYPowGate, cirq.ZZPowGate, cirq.SwapPowGate, cirq.ISwapPowGate),
    *(cirq.CCXPowGate, cirq.CCZPowGate),
]
SIMULATOR = cirq.Simulator(dtype=np.complex128)


def pytest_generate_tests(metafunc):
    parametrize_seeds(metafunc, quick=8, slow=150)


class Draw:
    """The random parts of one case."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.qubits = self.some(self.one_of(QUBITS), self.random.integers(1, 5))
        self.values = {name: self.number() for name in ["t", "s"][: self.random.integers(3)]}
        self.is_clifford_t = self.random.random() < 0.3

    def one_of(self, choices):
        return choices[self.random.integers(len(choices))]

    def some(self, choices, count):
        return [choices[index] for index in self.random.permutation(len(choices))[:count]]

    def number(self):
        return float(self.one_of([0, self.random.integers(-8, 9) / 4, self.random.normal()]))

    def half_turns(self):
        if not self.values or self.random.random() < 0.5:
            return self.number()
        x, y = (sympy.Symbol(self.one_of(list(self.values))) for _ in range(2))
        return self.one_of([x, -x, 2 * x + 0.5, x * y, x / 3 - y])

    def word(self, length):
        return cirq.DensePauliString(
            self.random.integers(1, 4, length).tolist(), coefficient=self.one_of([1, -1])
        )

    def gate(self):
        if self.is_clifford_t:
            return self.one_of(CLIFFORD_T)
        turns, shift = self.half_turns, self.one_of([0, 0, -0.5, 0.3])
        if self.random.random() < 0.5:
            return self.one_of(POWERS)(exponent=turns(), global_shift=shift)
        builders = [
            lambda: self.one_of([cirq.rx, cirq.ry, cirq.rz, cirq.givens])(np.pi * turns()),
            lambda: cirq.PhasedXPowGate(exponent=turns(), phase_exponent=turns(), global_shift=shift),
            lambda: cirq.PhasedXZGate(x_exponent=turns(), z_exponent=turns(), axis_phase_exponent=turns()),
            lambda: cirq.PhasedISwapPowGate(exponent=turns(), phase_exponent=turns()),
            lambda: cirq.FSimGate(np.pi * turns(), np.pi * turns()),
            lambda: cirq.TwoQubitDiagonalGate([turns(), 0.0, turns(), np.pi]),
            lambda: cirq.PauliStringPhasorGate(self.word(2), exponent_neg=turns(), exponent_pos=turns()),
            lambda: cirq.MatrixGate(unitary_group.rvs(2, random_state=self.random)),
            lambda: cirq.QuantumFourierTransformGate(2),
            lambda: self.word(2),
        ]
        return self.one_of(builders)()

    def operation(self):
        gate = self.gate()
        while cirq.num_qubits(gate) > len(self.qubits):
            gate = self.gate()
        count = cirq.num_qubits(gate)
        qubits = self.some(self.qubits, count + 1)
        operation, kind = gate.on(*qubits[:count]), self.random.integers(8)
        if kind == 0 and len(qubits) > count:
            return cirq.ControlledOperation(qubits[count:], operation, [self.one_of([0, 1, (0, 1)])])
        if kind == 1:
            return cirq.CircuitOperation(
                cirq.FrozenCircuit(operation), repetitions=int(self.random.integers(4))
            )
        return operation.with_tags("tag") if kind == 2 else operation

    def static_circuit(self):
        operations = [self.operation() for _ in range(self.random.integers(8))]
        if self.random.random() < 0.25:
            operations += cirq.inverse(operations, [])
        return cirq.Circuit(cirq.I.on_each(self.qubits), operations)

    def channel(self):
        chance = self.one_of([0, 0.25, 0.75, 1, self.random.random()])
        kinds = [cirq.depolarize, cirq.bit_flip, cirq.phase_flip, cirq.amplitude_damp, cirq.phase_damp]
        others = [
            cirq.ResetChannel(),
            cirq.H.with_probability(chance),
            cirq.generalized_amplitude_damp(0.3, chance),
        ]
        return self.one_of([self.one_of(kinds)(chance), self.one_of(others)]).on(self.one_of(self.qubits))

    def measurement(self, key):
        qubits = self.some(self.qubits, self.random.integers(1, 3))
        if self.random.random() < 0.2:
            return cirq.PauliMeasurementGate(self.word(len(qubits)), key).on(*qubits)
        return cirq.measure(qubits, key=key, invert_mask=tuple(bool(self.random.integers(2)) for _ in qubits))

    def condition(self, key):
        masked = cirq.BitMaskKeyCondition(
            key, bitmask=1, target_value=1, equal_target=self.one_of([False, True])
        )
        return self.one_of([key, sympy.Eq(sympy.Symbol(key), int(self.random.integers(3))), masked])

    def dynamic_circuit(self):
        """Each operation has its own moment, so that the bits are in the order of the keys."""
        operations, keys = [cirq.ry(np.pi * self.number())(qubit) for qubit in self.qubits], []
        for kind in self.random.integers(6, size=self.random.integers(1, 8)):
            if kind < 2 and len(keys) < 2:
                keys.append(f"m{len(keys)}")
                operations.append(self.measurement(keys[-1]))
                continue
            operation = self.channel() if kind == 2 else self.operation()
            if keys and self.random.random() < 0.5:
                operation = operation.with_classical_controls(self.condition(self.one_of(keys)))
            operations.append(operation)
        return cirq.Circuit(map(cirq.Moment, operations))

    def operator(self):
        terms = [
            self.some(self.qubits, self.random.integers(1, 4)) for _ in range(self.random.integers(1, 4))
        ]
        return cirq.PauliSum.wrap(
            sum(self.random.normal() * self.word(len(each)).on(*each) for each in terms)
        )

    def converted(self, source, operator):
        """The operator is given no order of qubits if it can do without, whatever the circuit's order."""
        order = self.one_of([None, None, self.qubits])
        on_a_line = all(getattr(qubit, "x", -1) >= 0 for qubit in operator.qubits)
        observable = qx.from_cirq(operator, qubits=None if on_a_line else cirq.QubitOrder.DEFAULT)
        circuit = qx.from_cirq(source, qubits=order)
        values = {name: self.values[name] for name in circuit.parameters}
        return circuit, observable, values, order or sorted(self.qubits)


def branches_of(source, order):
    """For each sequence of records, the density matrix times its chance, from Cirq's Kraus operators."""
    start = np.zeros((2,) * (2 * len(order)), complex)
    start.flat[0] = 1
    branches = {(): start}
    for operation in source.all_operations():
        if cirq.is_measurement(operation):
            key = cirq.measurement_key_obj(operation)
            branches = {
                (*records, (key, digits)): evolved(state, [projector], operation.qubits, order)
                for records, state in branches.items()
                for digits, projector in outcomes_of(operation.gate)
            }
            continue
        plain = operation.without_classical_controls()
        for records, state in branches.items():
            store = cirq.ClassicalDataDictionaryStore()
            for key, digits in records:
                store.record_measurement(key, digits, cirq.LineQubit.range(len(digits)))
            if all(condition.resolve(store) for condition in operation.classical_controls):
                branches[records] = evolved(state, cirq.kraus(plain), plain.qubits, order)
    return {records: state.reshape(2 ** len(order), -1) for records, state in branches.items()}


def outcomes_of(gate):
    identity = np.eye(2 ** cirq.num_qubits(gate))
    if isinstance(gate, cirq.PauliMeasurementGate):
        word = cirq.unitary(gate.observable())
        return [((0,), (identity + word) / 2), ((1,), (identity - word) / 2)]
    levels = np.array(list(np.ndindex(cirq.qid_shape(gate))))
    return zip(map(tuple, (levels ^ gate.full_invert_mask()).tolist()), map(np.diag, identity), strict=True)


def evolved(state, matrices, qubits, order):
    rows, shape = [order.index(qubit) for qubit in qubits], (2,) * (2 * len(qubits))
    columns = [row + len(order) for row in rows]
    return sum(
        cirq.targeted_conjugate_about(matrix.reshape(shape), state, rows, columns) for matrix in matrices
    )


def check_state_and_operator(draw):
    source, operator = draw.static_circuit(), draw.operator()
    circuit, observable, values, order = draw.converted(source, operator)
    state, mean = qx.compile(circuit, (qx.state(), qx.expval(observable)))(values)
    expected = SIMULATOR.simulate(source, draw.values, qubit_order=order).final_state_vector
    np.testing.assert_allclose(state, expected, atol=1e-9)
    assert mean == pytest.approx(
        SIMULATOR.simulate_expectation_values(source, operator, draw.values)[0], abs=1e-9
    )


def check_gradient(draw):
    draw.values = {"t": draw.random.normal(), "s": draw.random.normal()}
    source, operator = draw.static_circuit(), draw.operator()
    source.append(cirq.Y(draw.qubits[0]) ** sympy.Symbol("t"))
    circuit, observable, values, _ = draw.converted(source, operator)
    _, gradient = qx.compile(circuit, qx.expval(observable)).value_and_grad(values)
    step = {name: 1e-6 * draw.random.normal() for name in draw.values}
    points = [{name: draw.values[name] + sign * step[name] for name in step} for sign in (1, -1)]
    above, below = (SIMULATOR.simulate_expectation_values(source, operator, each)[0] for each in points)
    change = sum(gradient[name] * step[name] for name in gradient)
    assert change == pytest.approx((above - below).real / 2, rel=1e-6, abs=1e-12)


def check_channels(draw):
    source, operator = draw.static_circuit(), draw.operator()
    for _ in range(draw.random.integers(1, 4)):
        source.insert(draw.random.integers(len(source) + 1), draw.channel())
    circuit, observable, values, order = draw.converted(source, operator)
    matrix, mean = qx.compile(circuit, (qx.density_matrix(), qx.expval(observable)))(values)
    simulator = cirq.DensityMatrixSimulator(dtype=np.complex128)
    expected = simulator.simulate(source, draw.values, qubit_order=order).final_density_matrix
    np.testing.assert_allclose(matrix, expected, atol=1e-9)
    assert mean == pytest.approx(np.trace(expected @ operator.matrix(order)), abs=1e-9)


def check_measurements(draw):
    source, operator = draw.dynamic_circuit(), draw.operator()
    source.append(cirq.Moment(cirq.measure(draw.one_of(draw.qubits), key="last", invert_mask=(True,))))
    collapses = draw.random.random() < 0.5
    if collapses:
        source.append(cirq.Moment(cirq.wait(*draw.qubits, nanos=1)))
    circuit, observable, values, order = draw.converted(source, operator)
    chances, mean = qx.compile(circuit, (qx.probabilities(), qx.expval(observable)))(values)
    branches = branches_of(cirq.resolve_parameters(source, draw.values), order)
    expected = [np.trace(branches[records]).real for records in sorted(branches)]
    np.testing.assert_allclose(chances, expected, atol=1e-9)
    if collapses:
        assert mean == pytest.approx(np.trace(sum(branches.values()) @ operator.matrix(order)), abs=1e-9)


def check_noise_model(draw):
    source = draw.static_circuit()
    qubit, prepend = draw.one_of(sorted(source.all_qubits())), draw.random.random() < 0.5
    identifier = cirq.OpIdentifier(draw.one_of([cirq.EigenGate, cirq.XPowGate, cirq.Gate]))
    model = draw.one_of(
        [
            cirq.ConstantQubitNoiseModel(cirq.amplitude_damp(0.1), prepend),
            cirq.devices.InsertionNoiseModel({identifier: cirq.bit_flip(0.2)(qubit)}, prepend, False),
            cirq.devices.ThermalNoiseModel(
                source.all_qubits(),
                {cirq.EigenGate: 20, cirq.Gate: 5},
                1e-3,
                4e-3,
                2e-3,
                False,
                True,
                prepend,
            ),
        ]
    )
    circuit, _, values, order = draw.converted(source, draw.operator())
    matrix = qx.compile(circuit.with_noise(qx.from_cirq(model)), qx.density_matrix())(values)
    simulator = cirq.DensityMatrixSimulator(dtype=np.complex128)
    expected = simulator.simulate(source.with_noise(model), draw.values, qubit_order=order)
    np.testing.assert_allclose(matrix, expected.final_density_matrix, atol=1e-9)


def check_repeat_until(draw):
    """Each iteration ends the loop with a chance of at least 0.3, so 100 of them leave nothing."""
    source, coin = draw.static_circuit(), draw.one_of(draw.qubits)
    turn, inverted = cirq.ry(draw.random.uniform(1.2, 1.9))(coin), draw.random.random() < 0.5
    kick = cirq.Circuit(cirq.CX(coin, each) ** draw.random.normal() for each in draw.qubits if each != coin)
    body = cirq.Circuit(turn, kick, cirq.Moment(cirq.measure(coin, key="m", invert_mask=(inverted,))))
    loop = cirq.CircuitOperation(body.freeze(), repeat_until=cirq.KeyCondition(cirq.MeasurementKey("m")))
    circuit, _, values, order = draw.converted(source + cirq.Circuit(loop), draw.operator())
    state = SIMULATOR.simulate(source, draw.values, qubit_order=order).final_state_vector
    step = cirq.Circuit(turn, kick).unitary(order, order)
    ends = np.indices([2] * len(order))[list(order).index(coin)].ravel() != inverted
    expected = 0
    for _ in range(100):
        state = step @ state
        expected, state = expected + np.outer(ends * state, np.conj(ends * state)), ~ends * state
    np.testing.assert_allclose(qx.compile(circuit, qx.density_matrix())(values), expected, atol=1e-9)


CHECKS = [check_state_and_operator, check_gradient, check_channels, check_measurements] * 3
CHECKS += [check_noise_model, check_repeat_until]


def test_a_random_circuit(seed):
    CHECKS[seed % len(CHECKS)](Draw(seed))
