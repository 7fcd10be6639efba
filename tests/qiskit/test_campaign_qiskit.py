"""Random Qiskit circuits through `from_qiskit` and the primitives, against Qiskit's own simulation.

Each seed is a whole case. `pytest tests/qiskit/test_campaign_qiskit.py --campaign 0:5000` runs that range.
"""

from collections import defaultdict

import numpy as np
import pytest
from scipy.stats import binom

import qcompile as qx
from tests.formats.support import as_json
from tests.formats.test_json_form import assert_same_circuit
from tests.helpers.round_trips import parametrize_seeds

qiskit = pytest.importorskip("qiskit")

from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister  # noqa: E402
from qiskit.circuit import CASE_DEFAULT, Clbit, Gate, Parameter, ParameterVector, library  # noqa: E402
from qiskit.circuit.classical import expr, types  # noqa: E402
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

    def add_steps(self, circuit, count, writable, depth, in_loop=False):
        for _ in range(count):
            qubit = int(self.random.integers(self.width))
            kinds = ["gate"] * 3 + ["measure"] * 3 + ["reset", "initialize", "kraus", "delay"]
            kinds += ["store", *["jump"] * 3 * in_loop, *["while"] * (depth == 0)]
            kind = self.one_of([*kinds, "if", "if", "switch", "for", "for"] if depth < 2 else kinds)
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
            elif kind == "store" and writable:
                a, b = self.one_of(circuit.clbits), self.one_of(circuit.clbits)
                value = self.one_of([expr.lift(True), expr.logic_not(a), expr.bit_xor(a, b)])
                circuit.store(circuit.clbits[self.one_of(writable)], value)
            elif kind == "jump":
                with circuit.if_test((self.one_of(circuit.clbits), int(self.random.integers(2)))):
                    self.one_of([circuit.break_loop, circuit.continue_loop])()
            elif kind == "for":
                counter = self.one_of([None, expr.Var.new(f"i{depth}", types.Uint(2))])
                with circuit.for_loop(range(self.random.integers(4)), counter):
                    if counter is not None:
                        with circuit.if_test(expr.equal(counter, 1)):
                            circuit.ry(0.7, qubit)
                    self.add_steps(circuit, 3, writable, depth + 1, in_loop=True)
            elif kind == "while":  # each iteration is the last with a chance of 0.98
                bit, value = self.one_of(writable), int(self.random.integers(2))
                with circuit.while_loop((circuit.clbits[bit], value)):
                    circuit.reset(qubit)
                    circuit.ry(0.3 if value else np.pi - 0.3, qubit)
                    circuit.measure(qubit, bit)
                    self.add_steps(circuit, 2, [each for each in writable if each != bit], 1, in_loop=True)
            elif kind in ("if", "switch"):
                self.add_branches(circuit, kind, writable, depth + 1, in_loop)

    def add_branches(self, circuit, kind, writable, depth, in_loop):
        subject = self.one_of([circuit.cregs[0], *circuit.clbits])
        value = int(self.random.integers(2 if isinstance(subject, Clbit) else 4))
        if kind == "if":
            with circuit.if_test((subject, value)) as otherwise:
                self.add_steps(circuit, 2, writable, depth, in_loop)
            with otherwise:
                self.add_steps(circuit, self.random.integers(2), writable, depth, in_loop)
            return
        with circuit.switch(subject) as case:
            for label in (value, case.DEFAULT):
                with case(label):
                    self.add_steps(circuit, 1, writable, depth, in_loop)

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


def merged(*parts):
    sums = defaultdict(int)
    for part in parts:
        for record, state in part.items():
            sums[record] += state.data
    return {key: DensityMatrix(matrix) for key, matrix in sums.items() if np.trace(matrix).real > 1e-14}


def written(record, place, value):
    return (*record[:place], value, *record[place + 1 :])


def branches_after(block, branches, qubits, clbits, counters):
    """For each record, the density matrix times its chance. Qiskit applies each operation.

    A record has the values of the clbits, and then the name of the jump that is under way, or None.
    """
    wire_of = dict(zip(block.qubits, qubits, strict=True))
    bit_of = dict(zip(block.clbits, clbits, strict=True))

    def value_of(node, record):
        match node:
            case Clbit():
                return record[bit_of[node]]
            case ClassicalRegister():
                return sum(value_of(bit, record) << place for place, bit in enumerate(node))
            case (subject, value):
                return value_of(subject, record) == value
            case expr.Value():
                return int(node.value)
            case expr.Var():
                return counters[node] if node.standalone else value_of(node.var, record)
            case expr.Unary():
                return 1 - value_of(node.operand, record)
        left, right = value_of(node.left, record), value_of(node.right, record)
        return {"EQUAL": left == right, "BIT_XOR": left ^ right}[node.op.name]

    def after(item, record, state):
        operation = item.operation
        wires, bits = [wire_of[x] for x in item.qubits], [bit_of[x] for x in item.clbits]
        if record[-1]:
            return {record: state}
        if item.name == "measure":
            return {
                written(record, bits[0], k): state.evolve(Operator.from_label(str(k)), wires) for k in (0, 1)
            }
        if item.name == "store":
            return {written(record, bit_of[operation.lvalue.var], value_of(operation.rvalue, record)): state}
        if item.name in ("break_loop", "continue_loop"):
            return {(*record[:-1], item.name): state}
        if item.name in ("for_loop", "while_loop"):
            return after_loop(operation, {record: state}, wires, bits)
        if item.name == "if_else":
            bodies = operation.blocks[:1] if value_of(operation.condition, record) else operation.blocks[1:]
        elif item.name == "switch_case":
            cases = operation.cases()
            bodies = [cases.get(value_of(operation.target, record), cases[CASE_DEFAULT])]
        else:
            alone = QuantumCircuit(len(wires))
            alone.append(operation, alone.qubits)
            return {record: state.evolve(alone, wires)}
        return (
            branches_after(bodies[0], {record: state}, wires, bits, counters) if bodies else {record: state}
        )

    def after_loop(loop, running, wires, bits):
        is_while, finished = loop.name == "while_loop", []
        for index in range(20) if is_while else loop.params[0]:
            if is_while:
                finished += [
                    {key: running.pop(key)} for key in list(running) if not value_of(loop.condition, key)
                ]
            inner = counters if is_while else counters | {loop.params[1]: index}
            ends, kept = branches_after(loop.blocks[0], running, wires, bits, inner), []
            for record, state in ends.items():
                (finished if record[-1] == "break_loop" else kept).append({(*record[:-1], None): state})
            running = merged(*kept)
        return merged(running, *finished)

    for item in block.data:
        branches = merged(*(after(item, record, state) for record, state in branches.items()))
    return branches


def exact_branches(source, values):
    start = {(*[0] * source.num_clbits, None): DensityMatrix.from_int(0, 2**source.num_qubits)}
    bound = source.assign_parameters(values)
    ends = branches_after(bound, start, range(source.num_qubits), range(source.num_clbits), {})
    return {record[:-1]: state for record, state in ends.items()}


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
    assert_same_circuit(qx.loads(as_json(circuit)), circuit)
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
