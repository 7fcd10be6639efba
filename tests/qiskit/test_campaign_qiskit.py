"""Random Qiskit circuits through `from_qiskit` and the primitives, against Qiskit's own simulation.

Each seed is a whole case. `pytest tests/test_campaign_qiskit.py --campaign 0:5000` runs that range of them.
"""

from collections import defaultdict

import numpy as np
import pytest
from scipy.stats import binom

import qcompile as qx
from tests.helpers.round_trips import parametrize_seeds

qiskit = pytest.importorskip("qiskit")

from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister  # noqa: E402
from qiskit.circuit import CASE_DEFAULT, Clbit, Gate, Parameter, ParameterVector, library  # noqa: E402
from qiskit.primitives import StatevectorEstimator  # noqa: E402
from qiskit.quantum_info import (  # noqa: E402
    DensityMatrix,
    Kraus,
    Operator,
    SparsePauliOp,
    Statevector,
    random_quantum_channel,
    random_statevector,
    random_unitary,
)

from qcompile.qiskit import Estimator, Sampler  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")  # Qiskit's expm

STANDARD = {
    name: gate
    for name, gate in library.get_standard_gate_name_mapping().items()
    if isinstance(gate, Gate) and gate.num_qubits
}
CLIFFORD_T = ["h", "s", "sdg", "t", "tdg", "x", "y", "z", "sx", "id", "cx", "cz", "swap"]
SHOTS = 2000


def pytest_generate_tests(metafunc):
    parametrize_seeds(metafunc, quick=6, slow=120)


class Draw:
    """The random parts of one case."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.width = int(self.random.integers(1, 5))
        vector = ParameterVector("θ", 11)
        symbols = [Parameter("b"), Parameter("a"), vector[10], vector[2]]
        self.symbols = symbols[: self.random.integers(5)]
        self.names = self.one_of([CLIFFORD_T, list(STANDARD), list(STANDARD)])

    def one_of(self, choices):
        return choices[self.random.integers(len(choices))]

    def number(self):
        return float(
            self.one_of([0, self.random.integers(-8, 9) * np.pi / 4, 2 * np.pi, self.random.normal()])
        )

    def angle(self):
        if not self.symbols or self.random.random() < 0.5:
            return self.number()
        x, y = self.one_of(self.symbols), self.one_of(self.symbols)
        return self.one_of([x, -x, 2 * x + np.pi / 2, x * y, (x + 1).sin() - y / 2])

    def words(self, width):
        labels = ["".join(self.random.choice(list("IXYZ"), width)) for _ in range(self.random.integers(1, 4))]
        return SparsePauliOp(labels, self.random.normal(size=len(labels)))

    def standard(self, width):
        gate = self.one_of([STANDARD[name] for name in self.names if STANDARD[name].num_qubits <= width])
        gate = gate.base_class(*[self.angle() for _ in gate.params])
        if hasattr(gate, "ctrl_state") and self.random.random() < 0.3:
            gate = gate.to_mutable()
            gate.ctrl_state = int(self.random.integers(1 << gate.num_ctrl_qubits))
        return gate

    def custom(self, width):
        body = QuantumCircuit(min(width, 2), global_phase=self.angle())
        for _ in range(self.random.integers(4)):
            self.place(body, self.standard(body.num_qubits))
        return body.to_gate(label=self.one_of([None, "h"]))

    def controlled(self, width):
        if width == 1:
            return self.standard(width)
        base = self.one_of([self.standard, self.custom, self.unitary])(min(width - 1, 2))
        count = int(self.random.integers(1, width - base.num_qubits + 1))
        state, annotated = int(self.random.integers(1 << count)), self.random.random() < 0.3
        gate = base.control(count, ctrl_state=state, annotated=annotated)
        if isinstance(gate, Gate) and self.random.random() < 0.5:
            return gate.reverse_ops()
        return gate

    def unitary(self, width):
        return library.UnitaryGate(random_unitary(2 ** min(width, 2), seed=self.random))

    def evolution(self, width):
        return library.PauliEvolutionGate(self.words(width), self.angle())

    def power(self, width):
        return self.custom(width).power(int(self.random.integers(-2, 3)), annotated=True)

    def gate(self, width):
        kinds = [self.standard] * 6
        if self.names is not CLIFFORD_T:
            kinds += [self.custom, self.controlled, self.controlled, self.unitary, self.evolution, self.power]
        return self.one_of(kinds)(width)

    def place(self, circuit, operation):
        circuit.append(
            operation, self.random.permutation(circuit.num_qubits)[: operation.num_qubits].tolist()
        )

    def static_circuit(self):
        circuit = QuantumCircuit(self.width, global_phase=self.number())
        gates = [self.gate(self.width) for _ in range(self.random.integers(8))]
        for gate in gates:
            self.place(circuit, gate)
        if self.random.random() < 0.25:
            circuit.compose(circuit.inverse(annotated=True), inplace=True)
        return circuit

    def dynamic_circuit(self):
        circuit = QuantumCircuit(
            QuantumRegister(self.width), ClassicalRegister(2, "c"), ClassicalRegister(1, "d")
        )
        for qubit in range(self.width):
            circuit.ry(self.number(), qubit)
        self.add_steps(circuit, self.random.integers(1, 9), writable=[0, 1, 2], depth=0)
        return circuit

    def add_steps(self, circuit, count, writable, depth):
        for _ in range(count):
            qubit = int(self.random.integers(self.width))
            kinds = ["gate"] * 3 + ["measure"] * 3 + ["reset", "initialize", "kraus", "delay"]
            kind = self.one_of([*kinds, "if", "if", "switch", "for"] if depth < 2 else kinds)
            if kind == "gate":
                self.place(circuit, self.gate(self.width))
            elif kind == "measure" and writable:
                circuit.measure(qubit, self.one_of(writable))
            elif kind == "reset":
                circuit.reset(qubit)
            elif kind == "initialize":
                circuit.initialize(self.one_of([random_statevector(2, seed=self.random), "l", 1]), qubit)
            elif kind == "kraus":
                circuit.append(Kraus(random_quantum_channel(2, seed=self.random)), [qubit])
            elif kind == "delay":
                circuit.delay(5, qubit)
            elif kind == "for":
                with circuit.for_loop(range(self.random.integers(3))):
                    self.add_steps(circuit, 2, writable, depth + 1)
            elif kind in ("if", "switch"):
                self.add_branches(circuit, kind, writable, depth + 1)

    def add_branches(self, circuit, kind, writable, depth):
        """A branch does not measure into the bits that it tests."""
        subject, tested = self.one_of(
            [(circuit.cregs[0], [0, 1]), *((circuit.clbits[k], [k]) for k in range(3))]
        )
        value = int(self.random.integers(1 << len(tested)))
        rest = [bit for bit in writable if bit not in tested]
        if kind == "if":
            with circuit.if_test((subject, value)) as otherwise:
                self.add_steps(circuit, 2, rest, depth)
            with otherwise:
                self.add_steps(circuit, self.random.integers(2), rest, depth)
            return
        with circuit.switch(subject) as case:
            for label in (value, case.DEFAULT):
                with case(label):
                    self.add_steps(circuit, 1, rest, depth)

    def values(self, circuit):
        return np.array([self.number() for _ in circuit.parameters])


def by_name(source, values, shapes):
    named = {name: np.zeros(shape) for name, shape in shapes.items()}
    for parameter, value in zip(source.parameters, values, strict=True):
        name, index = place_of(parameter)
        named[name][index] = value
    return named


def place_of(parameter):
    return (parameter.vector.name, parameter.index) if hasattr(parameter, "vector") else (parameter.name, ())


def branches_after(block, branches, qubits, clbits):
    """For each value of the clbits, the density matrix times its chance. Qiskit applies each operation."""
    wire_of, bit_of = (
        dict(zip(block.qubits, qubits, strict=True)),
        dict(zip(block.clbits, clbits, strict=True)),
    )
    for item in block.data:
        wires, bits = [wire_of[x] for x in item.qubits], [bit_of[x] for x in item.clbits]
        after = defaultdict(int)
        for record, state in branches.items():
            if item.name == "measure":
                found = {
                    (*record[: bits[0]], level, *record[bits[0] + 1 :]): state.evolve(
                        Operator.from_label(str(level)), wires
                    )
                    for level in (0, 1)
                }
            elif item.is_control_flow():
                found = {record: state}
                for body in bodies_to_run(item.operation, {bit: record[k] for bit, k in bit_of.items()}):
                    found = branches_after(body, found, wires, bits)
            else:
                alone = QuantumCircuit(len(wires))
                alone.append(item.operation, alone.qubits)
                found = {record: state.evolve(alone, wires)}
            for key, each in found.items():
                after[key] += each.data
        branches = {record: DensityMatrix(matrix) for record, matrix in after.items()}
    return branches


def bodies_to_run(operation, levels):
    def value_of(subject):
        listed = [subject] if isinstance(subject, Clbit) else subject
        return sum(levels[bit] << place for place, bit in enumerate(listed))

    if operation.name == "for_loop":
        return [operation.blocks[0]] * len(operation.params[0])
    if operation.name == "if_else":
        subject, value = operation.condition
        return operation.blocks[:1] if value_of(subject) == value else operation.blocks[1:]
    cases = operation.cases()
    return [cases.get(value_of(operation.target), cases[CASE_DEFAULT])]


def exact_branches(source, values):
    start = {(0,) * source.num_clbits: DensityMatrix.from_int(0, 2**source.num_qubits)}
    bound = source.assign_parameters(values)
    return branches_after(bound, start, range(source.num_qubits), range(source.num_clbits))


def check_state_and_gradient(draw):
    source, operator = draw.static_circuit(), draw.words(draw.width)
    circuit, values = qx.from_qiskit(source), draw.values(source)
    named = by_name(source, values, circuit.parameters)

    def state_at(point):
        return Statevector(source.assign_parameters(point))

    np.testing.assert_allclose(qx.compile(circuit)(named), state_at(values).reverse_qargs().data, atol=1e-9)
    if not len(values):
        return
    _, gradient = qx.compile(circuit, qx.expval(qx.from_qiskit(operator))).value_and_grad(named)
    step = 1e-6 * draw.random.normal(size=len(values))
    above, below = (state_at(values + sign * step).expectation_value(operator).real for sign in (1, -1))
    slopes = [np.asarray(gradient[name])[index] for name, index in map(place_of, source.parameters)]
    assert np.dot(slopes, step) == pytest.approx((above - below) / 2, rel=1e-6, abs=1e-12)


def check_static_estimator(draw):
    source = draw.static_circuit()
    pub = (
        source,
        [[draw.words(draw.width)] for _ in range(2)],
        np.array([draw.values(source) for _ in range(2)]),
    )
    ours, expected = (kind().run([pub]).result()[0].data.evs for kind in (Estimator, StatevectorEstimator))
    np.testing.assert_allclose(ours, expected, atol=1e-9, strict=True)


def check_dynamic_estimator(draw):
    source, operators = draw.dynamic_circuit(), [draw.words(draw.width) for _ in range(4)]
    values = draw.values(source)
    branches = exact_branches(source, values).values()
    expected = [sum(state.expectation_value(each).real for state in branches) for each in operators]
    found = Estimator().run([(source, operators, values)]).result()[0].data.evs
    np.testing.assert_allclose(found, expected, atol=1e-9)


def check_dynamic_conversion(draw):
    source = draw.dynamic_circuit()
    source.delay(1)  # so that no measurement is terminal
    circuit, values = qx.from_qiskit(source), draw.values(source)
    expected = sum(state.reverse_qargs().data for state in exact_branches(source, values).values())
    found = qx.compile(circuit, qx.density_matrix())(by_name(source, values, circuit.parameters))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def check_shots(draw, source):
    values = draw.values(source)
    result = Sampler(seed=draw.random).run([(source, values)], shots=SHOTS).result()[0]
    rows = np.hstack([result.data[each.name].to_bool_array(order="little") for each in source.cregs])
    branches = exact_branches(source, values)
    for record in np.ndindex((2,) * source.num_clbits):
        chance = np.clip(branches[record].trace().real if record in branches else 0, 0, 1)
        count = np.all(rows == record, axis=1).sum()
        # At most 32 tails a case, so that right samples fail one of 5,000 cases with a chance below 1e-4.
        assert min(binom.cdf(count, SHOTS, chance), binom.sf(count - 1, SHOTS, chance)) > 5e-10, record


def check_static_sampler(draw):
    source = draw.static_circuit()
    source.add_register(ClassicalRegister(draw.width))
    source.measure(range(draw.width), draw.random.permutation(draw.width).tolist())
    check_shots(draw, source)


def check_dynamic_sampler(draw):
    check_shots(draw, draw.dynamic_circuit())


CHECKS = [
    check_state_and_gradient,
    check_static_estimator,
    check_dynamic_estimator,
    check_dynamic_conversion,
    check_static_sampler,
    check_dynamic_sampler,
]


def test_a_random_circuit(seed):
    CHECKS[seed % len(CHECKS)](Draw(seed))
