"""`qx.from_qiskit` against Qiskit's own simulation, global phase included."""

import numpy as np
import pytest

import qcompile as qx

qiskit = pytest.importorskip("qiskit")

from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, qasm2  # noqa: E402
from qiskit.circuit import (  # noqa: E402
    AnnotatedOperation,
    BreakLoopOp,
    ControlModifier,
    Gate,
    InverseModifier,
    Parameter,
    ParameterVector,
    PowerModifier,
    Reset,
    library,
)
from qiskit.circuit.classical import expr  # noqa: E402
from qiskit.circuit.random import random_circuit, random_clifford_circuit  # noqa: E402
from qiskit.quantum_info import (  # noqa: E402
    DensityMatrix,
    Kraus,
    Operator,
    Pauli,
    SparseObservable,
    SparsePauliOp,
    Statevector,
    random_clifford,
    random_hermitian,
    random_quantum_channel,
    random_statevector,
    random_unitary,
)

from qcompile.ir.expression import evaluate  # noqa: E402

A, B = Parameter("a"), Parameter("b")


def values_for(source, seed=0):
    """Random values by Qiskit's parameters, and the same by the names of the converted circuit."""
    random = np.random.default_rng(seed)
    named = {
        name: random.uniform(0.2, 0.9, shape) for name, shape in qx.from_qiskit(source).parameters.items()
    }
    bindings = {
        each: float(named[each.vector.name][each.index] if hasattr(each, "vector") else named[each.name])
        for each in source.parameters
    }
    return bindings, named


def in_qiskit_order(amplitudes):
    return Statevector(amplitudes).reverse_qargs().data


def assert_same_state(source, tolerance=1e-12, reference=None):
    bindings, named = values_for(source)
    state = qx.compile(qx.from_qiskit(source))(named)
    expected = Statevector((reference or source).assign_parameters(bindings)).data
    np.testing.assert_allclose(in_qiskit_order(state), expected, atol=tolerance, rtol=0)


def on_a_random_state(*operations, width=None):
    """The operations on shuffled qubits of a state without symmetry."""
    width = width or max(operation.num_qubits for operation in operations)
    random, source = np.random.default_rng(width), QuantumCircuit(width)
    for qubit in range(width):
        source.u(*random.normal(size=3), qubit)
    for operation in operations:
        source.append(operation, random.permutation(width)[: operation.num_qubits].tolist())
    return source


def custom(name="custom", first=0.4, second=0.9):
    inner = QuantumCircuit(1, global_phase=first * second, name="inner")
    inner.rx(first, 0)
    outer = QuantumCircuit(2, global_phase=second, name=name)
    outer.append(inner.to_gate(), [1])
    outer.cry(2 * second, 1, 0)
    outer.t(0)
    return outer.to_gate()


def standard_gates(angles):
    for gate in library.get_standard_gate_name_mapping().values():
        if isinstance(gate, Gate):
            yield gate.base_class(*angles[: len(gate.params)])


@pytest.mark.parametrize("angles", [(0.3, -1.1, 2.3, 0.7), (A, -B, A * B, A + 1)], ids=["numbers", "symbols"])
def test_every_standard_gate(angles):
    assert_same_state(on_a_random_state(*standard_gates(angles)))


@pytest.mark.slow
def test_every_standard_gate_alone():
    for gate in standard_gates((0.3, -1.1, 2.3, 0.7)):
        assert_same_state(on_a_random_state(gate, library.IGate()))  # a global phase has no wire


@pytest.mark.parametrize("annotated", [False, True])
def test_every_standard_gate_under_an_open_and_a_closed_control(annotated):
    gates = [gate for gate in standard_gates((A, -B, 2.3, 0.7)) if 0 < gate.num_qubits < 3]
    source = on_a_random_state(*(gate.control(2, ctrl_state=1, annotated=annotated) for gate in gates))
    assert_same_state(source, 1e-11)


def test_open_controls_of_the_standard_gates():
    gates = [gate.to_mutable() for gate in standard_gates((A, -B, 2.3, 0.7)) if hasattr(gate, "ctrl_state")]
    for gate in gates:
        gate.ctrl_state = (1 << gate.num_ctrl_qubits) - 2
    assert_same_state(on_a_random_state(*gates))


def test_many_controls_stay_one_gate():
    gates = [
        library.MCXGate(11, ctrl_state=5),
        library.MCPhaseGate(A, 11),
        library.RYGate(A).control(5, annotated=False),
        library.HGate().control(9, annotated=True),
        library.UnitaryGate(random_unitary(2, seed=0)).control(2),
    ]
    for gate in gates:
        source = QuantumCircuit(12)
        source.append(gate, range(gate.num_qubits))
        assert len(qx.from_qiskit(source)) == 1


class MatrixOnly(Gate):
    def __init__(self):
        super().__init__("matrix_only", 2, [])

    def __array__(self, dtype=None, copy=None):
        return random_unitary(4, seed=3).data


class OtherDefinition(library.MCPhaseGate):
    def _define(self):
        self.definition = on_a_random_state(custom(), width=4)


class OtherMatrix(library.CRXGate):
    def __array__(self, dtype=None, copy=None):
        return library.CRYGate(self.params[0]).to_matrix()


class PhaseBlind(MatrixOnly):
    """Its definition is right only up to a phase."""

    def _define(self):
        self.definition = QuantumCircuit(2, global_phase=0.4)
        self.definition.unitary(self.to_matrix(), [0, 1])


def backwards(gate):
    """`reverse_ops` leaves alone a gate whose definition has not been built."""
    assert gate.definition is not None
    return gate.reverse_ops()


def edited(gate):
    gate.definition.ry(0.3, 0)
    return gate


def named_x():
    body = QuantumCircuit(1, name="x")
    body.ry(0.4, 0)
    return body.to_gate()


MIXED = SparsePauliOp(["XYI", "IZZ", "ZIX", "III", "YYY"], [0.3, -0.8, 0.5, 0.7, 0.2])
OPERATIONS = {
    "unitary": lambda: library.UnitaryGate(random_unitary(8, seed=1)),
    "controlled unitary": lambda: library.UnitaryGate(random_unitary(4, seed=1)).control(1, ctrl_state=0),
    "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(8) ** 2)),
    "matrix only": MatrixOnly,
    "named like a standard gate": lambda: custom("cx"),
    "nested phases": lambda: custom(first=A, second=B),
    "controlled nested phases": lambda: custom().control(2, ctrl_state=2, annotated=False),
    "controlled symbolic phases": lambda: custom(first=A, second=B).control(1, ctrl_state=0, annotated=False),
    "reversed control": lambda: backwards(custom().control(1, annotated=False)),
    "reversed open controls": lambda: backwards(custom().control(2, ctrl_state=1, annotated=False)),
    "reversed controlled u": lambda: backwards(library.UGate(A, 0.5, 0.9).control(2, annotated=False)),
    "reversed controlled unitary": lambda: backwards(
        library.UnitaryGate(random_unitary(2, seed=1)).control(1)
    ),
    "reversed many targets": lambda: backwards(library.MCMTGate(custom().definition[0].operation, 2, 2)),
    "reversed gate with a matrix": lambda: backwards(library.QFTGate(3)),
    "edited control": lambda: edited(library.RYGate(0.3).control(2, annotated=False)),
    "edited mcx": lambda: edited(library.MCXGate(3)),
    "edited base": lambda: edited(library.RZXGate(0.3)).control(1, annotated=False),
    "base named like a standard gate": lambda: named_x().control(2, annotated=False),
    "subclass with a definition": lambda: OtherDefinition(0.4, 3, ctrl_state=2),
    "subclass with a matrix": lambda: OtherMatrix(0.4, ctrl_state=0),
    "subclass stored as its standard gate": lambda: OtherMatrix(0.4),
    "matrix and definition": PhaseBlind,
    "controlled global phase": lambda: library.GlobalPhaseGate(A).control(2, ctrl_state=1, annotated=True),
    "modifiers": lambda: AnnotatedOperation(
        custom(first=A, second=B),
        [PowerModifier(3), ControlModifier(1, 0), InverseModifier(), ControlModifier(1), PowerModifier(-2)],
    ),
    "fractional power": lambda: AnnotatedOperation(custom(), [PowerModifier(0.3), ControlModifier(1)]),
    "zeroth power": lambda: AnnotatedOperation(custom(), PowerModifier(0)),
    "many targets": lambda: library.MCMTGate(library.RYGate(A), 2, 2, ctrl_state=1),
    "permutation": lambda: library.PermutationGate([2, 0, 3, 1]),
    "clifford": lambda: random_clifford(3, seed=2),
    "state preparation": lambda: library.StatePreparation(random_statevector(8, seed=4)),
    "inverse preparation": lambda: library.StatePreparation("+r1").inverse(),
    "commuting evolution": lambda: library.PauliEvolutionGate(
        SparsePauliOp(["XX", "YY", "II"], [1, 2, 3]), A
    ),
    "evolution": lambda: library.PauliEvolutionGate(MIXED, 0.7),
    "symbolic evolution": lambda: library.PauliEvolutionGate([MIXED, Pauli("-IXI")], 2 * A),
    "controlled evolution": lambda: library.PauliEvolutionGate(MIXED, A).control(1, ctrl_state=0),
    "annotated evolution": lambda: AnnotatedOperation(
        library.PauliEvolutionGate(MIXED, A), [InverseModifier(), ControlModifier(1)]
    ),
    "controlled product formula": lambda: (
        on_a_random_state(library.PauliEvolutionGate(MIXED, 0.7)).to_gate().control(1, annotated=False)
    ),
    "evolution of projectors": lambda: library.PauliEvolutionGate(
        SparseObservable.from_list([("0+r", 0.4), ("0Z1", 0.9), ("0II", 0.3)]), A
    ),
    "evolution of zero": lambda: library.PauliEvolutionGate(SparsePauliOp("XZ", 0), A),
    "hamiltonian": lambda: library.HamiltonianGate(random_hermitian(4, seed=5), 0.3),
    "symbolic hamiltonian": lambda: library.HamiltonianGate(random_hermitian(4, seed=5), A),
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")  # in Qiskit's exponential
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation(name):
    assert_same_state(on_a_random_state(OPERATIONS[name](), width=4), 1e-11)


@pytest.mark.parametrize("bindings", [{A: 0.3, B: 0.8}, {A: B}, {A: 2 * A}])
def test_a_controlled_definition_follows_assigned_parameters(bindings):
    source = on_a_random_state(custom(first=A, second=B).control(1, annotated=False), width=4)
    assert_same_state(source.assign_parameters(bindings))


def test_a_wide_evolution_is_exact_or_names_the_way_to_its_product_formula():
    chain = [("ZZ", [qubit, qubit + 1], 0.5) for qubit in range(39)]
    field = [("X", [qubit], 0.3) for qubit in range(40)]
    commuting, ising = QuantumCircuit(40), QuantumCircuit(40)
    for source, terms in ((commuting, chain), (ising, chain + field)):
        source.h(range(40))
        source.append(library.PauliEvolutionGate(SparsePauliOp.from_sparse_list(terms, 40), A), range(40))
    with pytest.raises(qx.QCompileError, match=r"at most 10 qubits.*decompose"):
        qx.from_qiskit(ising)
    for source in (commuting, ising.decompose(["PauliEvolution"])):
        assert qx.compile(qx.from_qiskit(source), qx.expval(qx.X(20)))(0.6) == pytest.approx(np.cos(0.6) ** 2)


def test_initialize_on_fresh_qubits_keeps_the_state_pure():
    source = QuantumCircuit(4)
    source.h(1)
    source.barrier()
    source.initialize(random_statevector(4, seed=0), [2, 0])
    source.initialize("l", 3)
    assert_same_state(source)
    source.cx(1, 3)
    source.initialize([0.6, 0.8j], 3)
    assert_same_density(source)


@pytest.mark.parametrize("prepared", [[0.6, 0.8j], "r", 1], ids=str)
def test_initialize_resets_a_qubit_that_does_not_start_at_zero(prepared):
    source = QuantumCircuit(2)
    source.initialize(prepared, 1)
    start = random_statevector(4, seed=1)
    expected = DensityMatrix(start).evolve(source).reverse_qargs().data
    found = qx.compile(qx.from_qiskit(source), qx.density_matrix())(initial_state=start.reverse_qargs().data)
    np.testing.assert_allclose(found, expected, atol=1e-12, rtol=0)
    appended = qx.Circuit(2).x(1).append(qx.from_qiskit(source))
    expected = DensityMatrix.from_label("10").evolve(source).reverse_qargs().data
    np.testing.assert_allclose(qx.compile(appended, qx.density_matrix())(), expected, atol=1e-12, rtol=0)


def idle_on_its_first_qubit():
    body = QuantumCircuit(2)
    body.x(1)
    return body.to_gate()


def empty_branch(source):
    with source.if_test((0, 1)):
        source.delay(5, 1)


@pytest.mark.parametrize(
    ("follow", "coherence"),
    [
        (lambda source: source.barrier(), 1),
        (lambda source: source.delay(5, 1), 1),
        (lambda source: source.delay(5, 0), 0),
        (lambda source: source.id(0), 0),
        (lambda source: source.append(idle_on_its_first_qubit(), [0, 1]), 0),
        (lambda source: source.append(custom().power(0, annotated=True), [0, 1]), 0),
        (empty_branch, 0),
    ],
)
def test_a_measurement_is_terminal_only_if_it_is_in_qiskit(follow, coherence):
    source = QuantumCircuit(2, 1)
    source.h(0)
    source.measure(0, 0)
    follow(source)
    assert qx.compile(qx.from_qiskit(source), qx.expval(qx.X(0)))() == pytest.approx(coherence)


def assert_same_density(source):
    matrix = qx.compile(qx.from_qiskit(source), qx.density_matrix(range(source.num_qubits)[::-1]))()
    np.testing.assert_allclose(matrix, DensityMatrix(source).data, atol=1e-12, rtol=0)


def test_kraus_channels_resets_and_delays():
    source = on_a_random_state(Kraus(random_quantum_channel(4, seed=1)).to_instruction(), width=3)
    source.delay(10, 0)
    source.cx(0, 1)
    source.reset(0)
    assert_same_density(source)


def random_circuits(seed):
    yield random_circuit(4, 5, max_operands=4, seed=seed)
    yield random_clifford_circuit(4, 25, seed=seed)


def assert_same_state_through_qasm(source):
    """OpenQASM 2 has no global phase, so the amplitudes are those of Qiskit's reading of the same text."""
    text = qasm2.dumps(source)
    state = in_qiskit_order(qx.compile(qx.loads(text))())
    reread = qasm2.loads(text, custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS)
    expected = Statevector(source).data
    overlap = np.vdot(expected, state)
    np.testing.assert_allclose(state, expected * overlap / abs(overlap), atol=1e-9, rtol=0)
    np.testing.assert_allclose(state, Statevector(reread).data, atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))]
)
def test_random_circuits(seed):
    for source in random_circuits(seed):
        assert_same_state(source)
        assert_same_state_through_qasm(source)


LIBRARY = {
    "efficient_su2": lambda: library.efficient_su2(4, reps=1),
    "excitation_preserving": lambda: library.excitation_preserving(3, mode="fsim", reps=1),
    "pauli_two_design": lambda: library.pauli_two_design(4, reps=1, seed=0),
    "pauli_feature_map": lambda: library.pauli_feature_map(3, reps=1, paulis=["Y", "ZZ", "XYZ"]),
    "qaoa_ansatz": lambda: library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ", "III"], [1, 2, 3]), reps=2),
    "evolved_operator_ansatz": lambda: library.evolved_operator_ansatz([MIXED, SparsePauliOp("XXI")]),
    "quantum_volume": lambda: library.quantum_volume(4, seed=0),
    "random_iqp": lambda: library.random_iqp(4, seed=0),
    "fourier_checking": lambda: library.fourier_checking([1, -1, -1, -1], [1, 1, -1, -1]),
    "phase_estimation": lambda: library.phase_estimation(2, custom().definition),
    "grover_operator": lambda: library.grover_operator(library.PhaseOracleGate("a & (b | ~c)").definition),
    "BitFlipOracleGate": lambda: library.BitFlipOracleGate("(a ^ b) & c"),
    "QFTGate": lambda: library.QFTGate(4),
    "GraphStateGate": lambda: library.GraphStateGate([[0, 1, 1], [1, 0, 0], [1, 0, 0]]),
    "FullAdderGate": lambda: library.FullAdderGate(1),
    "HalfAdderGate": lambda: library.HalfAdderGate(2),
    "ModularAdderGate": lambda: library.ModularAdderGate(2),
    "MultiplierGate": lambda: library.MultiplierGate(1),
    "IntegerComparatorGate": lambda: library.IntegerComparatorGate(3, 5),
    "LinearPauliRotationsGate": lambda: library.LinearPauliRotationsGate(3, 0.4, 0.2),
    "PolynomialPauliRotationsGate": lambda: library.PolynomialPauliRotationsGate(3, [0.1, 0.2, 0.3]),
    "ExactReciprocalGate": lambda: library.ExactReciprocalGate(3, 0.125),
    "OrGate": lambda: library.OrGate(3, [1, -1, 1]),
    "LinearFunction": lambda: library.LinearFunction([[1, 1, 0], [0, 1, 1], [0, 0, 1]]),
    "UCRYGate": lambda: library.UCRYGate([0.1, 0.5, 0.9, 1.7]),
    "UCGate": lambda: library.UCGate([random_unitary(2, seed=seed).data for seed in range(4)]),
    "Isometry": lambda: library.Isometry(random_unitary(8, seed=0).data[:, :2], 0, 0),
    "UniformSuperpositionGate": lambda: library.UniformSuperpositionGate(11),
    "MCXGate": lambda: library.MCXGate(3, ctrl_state=2),
    "MSGate": lambda: library.MSGate(3, 0.4),
    "RVGate": lambda: library.RVGate(0.1, 0.5, -0.9),
    "PauliGate": lambda: library.PauliGate("XYZ"),
    "PauliProductRotationGate": lambda: library.PauliProductRotationGate(Pauli("-XIY"), 0.3),
}
NOT_FOR_QASM = (
    "GraphStateGate",
    "LinearFunction",
    "UCGate",
    "Isometry",
    "PauliGate",
    "PauliProductRotationGate",
)
"""Qiskit fails to export these, or to read its own export, unless they are decomposed."""


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * bool(i % 6)) for i, name in enumerate(LIBRARY)]
)
def test_the_circuit_library(name):
    source = on_a_random_state(LIBRARY[name]())
    assert_same_state(source, 1e-11)
    bound = source.assign_parameters(values_for(source)[0])
    assert_same_state_through_qasm(bound.decompose(reps=3) if name in NOT_FOR_QASM else bound)


def test_a_vector_is_one_parameter_with_its_gradient():
    vector, source = ParameterVector("θ", 12), QuantumCircuit(1)
    source.ry(vector[10] + 2 * vector[2], 0)
    program = qx.compile(qx.from_qiskit(source), qx.expval(qx.from_qiskit(Pauli("Z"))))
    assert program.parameters == {"θ": (12,)}
    value, gradient = program.value_and_grad(np.arange(12) / 10)
    assert value == pytest.approx(np.cos(1.4))
    np.testing.assert_allclose(gradient, -np.sin(1.4) * (np.eye(12)[10] + 2 * np.eye(12)[2]), atol=1e-14)


def test_odd_names_are_kept_unless_they_clash():
    names = ["x[0]", "$\\alpha$", "a b", "1+1", "initial_state", "initial_state_", "v"]
    source = QuantumCircuit(1)
    for weight, parameter in enumerate([*map(Parameter, names), ParameterVector("v", 1)[0]], 1):
        source.ry(weight * parameter, 0)
    program = qx.compile(qx.from_qiskit(source), qx.expval(qx.X(0)))
    names[4], names[6] = "initial_state__", "v_"
    _, gradient = program.value_and_grad(dict.fromkeys(names, 0) | {"v": [0]})
    assert [gradient[name].item() for name in [*names, "v"]] == pytest.approx(range(1, 9))


def random_expression(random, depth):
    """Its value is positive, so that every function is defined."""
    if not depth:
        return [A, B, float(random.uniform(0.5, 2)), 2][random.integers(4)]
    x, y = (random_expression(random, random.integers(depth)) for _ in range(2))
    s = x * A if isinstance(x, int | float) else x
    choices = [
        lambda: x + y,
        lambda: x * y,
        lambda: x / y,
        lambda: y ** s.sin(),
        lambda: s**0.3,
        lambda: 2 - (y - s).sin(),
        lambda: (s - y).cos().exp(),
        lambda: abs(y - s) + 0.1,
        lambda: (1 + s).log(),
        lambda: (s.arctan() / 2).tan().conjugate(),
        lambda: (s / (1 + s)).arcsin() + (y / (s + y)).arccos(),
    ]
    return choices[random.integers(len(choices))]()


def test_random_expressions_have_qiskits_values():
    random, values = np.random.default_rng(0), {"a": 0.6, "b": 1.3}
    for _ in range(300):
        expression, source = A * random_expression(random, 4), QuantumCircuit(1)
        source.rx(expression, 0)
        [step] = qx.from_qiskit(source)._recording.statements
        expected = float(expression.bind({each: values[each.name] for each in expression.parameters}))
        assert evaluate(step.angles[0], values, {}) == pytest.approx(expected, rel=1e-12), str(expression)


def test_loops_stay_loops():
    source, unrolled = on_a_random_state(width=2), on_a_random_state(width=2)

    def body(target, index):
        target.append(custom(first=A * index).power(-2, annotated=True), [1, 0])
        target.global_phase += B

    with source.for_loop([1, 4, 2]) as index:
        body(source, index)
        with source.for_loop(range(3)), source.box():
            source.rx(A, 0)
            source.cx(0, 1)
    for index in [1, 4, 2]:
        body(unrolled, index)
        for _ in range(3):
            unrolled.rx(A, 0)
            unrolled.cx(0, 1)
    assert list(qx.from_qiskit(source).parameters) == ["a", "b"]
    assert_same_state(source, reference=unrolled)
    long = QuantumCircuit(1)
    with long.for_loop(range(10**9)):
        long.x(0)
    assert len(qx.from_qiskit(long)) == 10**9


def test_bits_are_the_measured_clbits_in_order():
    source, inner = QuantumCircuit(3, 4), QuantumCircuit(1, 1)
    inner.measure(0, 0)
    source.x(0)
    source.measure(0, 3)
    source.append(inner.to_instruction(), [2], [0])
    assert qx.compile(qx.from_qiskit(source), qx.counts(5))() == {"01": 5}


def with_uniform_register():
    """Three uniformly random bits, and a fourth that is not measured."""
    register = ClassicalRegister(4, "c")
    source = QuantumCircuit(QuantumRegister(5), register, ClassicalRegister(2, "out"))
    source.h(range(3))
    source.measure(range(3), range(3))
    return source, register


def assert_branches(source, choose):
    """`choose` gives, for each value of the register, the number left in qubits 3 and 4."""
    source.measure([3, 4], [4, 5])
    chances = qx.compile(qx.from_qiskit(source), qx.probabilities(bits=[2, 1, 0, 4, 3]))()
    np.testing.assert_allclose(
        8 * chances.reshape(8, 4), np.eye(4)[[choose(c) for c in range(8)]], atol=1e-12
    )


CONDITIONS = [
    (lambda c: (c, 6), lambda c: c == 6),
    (lambda c: (c, 9), lambda c: False),
    (lambda c: (c, 17), lambda c: False),
    (lambda c: (c[1], False), lambda c: not c & 2),
    (lambda c: (c[3], 0), lambda c: True),
    (lambda c: expr.bit_xor(c[0], expr.bit_xor(c[1], c[2])), lambda c: c.bit_count() % 2),
    (lambda c: expr.logic_or(expr.logic_not(c), expr.greater(c, 5)), lambda c: c == 0 or c > 5),
    (lambda c: expr.equal(expr.shift_left(expr.bit_not(c), 2), 8), lambda c: c % 4 == 1),
    (lambda c: expr.logic_and(expr.index(c, 2), expr.bit_not(c[0])), lambda c: c in (4, 6)),
]


@pytest.mark.parametrize(("condition", "holds"), CONDITIONS)
def test_if_and_else(condition, holds):
    source, register = with_uniform_register()
    with source.if_test(condition(register)) as otherwise:
        source.x(3)
    with otherwise:
        source.x(4)
    assert_branches(source, lambda c: 1 if holds(c) else 2)


def test_switch_with_conditions_inside():
    source, register = with_uniform_register()
    with source.switch(register) as case:
        with case(1, 2):
            source.x(3)
        with case(7):
            pass
        with case(case.DEFAULT), source.if_test((register[0], 0)):
            source.x(4)
    assert_branches(source, lambda c: {1: 1, 2: 1, 0: 2, 4: 2, 6: 2}.get(c, 0))


def test_a_branch_may_end_by_measuring_the_bit_that_it_tested():
    source = QuantumCircuit(1, 1)
    source.h(0)
    source.measure(0, 0)
    with source.for_loop(range(3)), source.if_test((0, 0)):
        source.h(0)
        source.measure(0, 0)
    np.testing.assert_allclose(qx.compile(qx.from_qiskit(source), qx.probabilities())(), [1 / 16, 15 / 16])


def variable(source):
    with source.if_test(source.add_input("flag", expr.lift(True).type)):
        source.x(0)


REFUSED = {
    "'break_loop'.*outside any loop": lambda source: source.append(BreakLoopOp(2, 1), [0, 1], [0]),
    "classical variable": variable,
    r"instruction 0, 'secret' on qubits \[1\]": lambda source: source.append(Gate("secret", 1, []), [1]),
    "differs from its definition": lambda source: source.append(OtherMatrix(A, ctrl_state=0), [0, 1]),
    "sign is not supported": lambda source: source.rx(A.sign(), 0),
    "expected a real value": lambda source: source.rx(1j * A, 0),
    "'rx'.*finite": lambda source: source.rx(np.nan, 0),
    "reset is not unitary": lambda source: source.append(AnnotatedOperation(Reset(), InverseModifier()), [0]),
    "fractional power": lambda source: source.append(custom(first=A).power(0.5, annotated=True), [0, 1]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_converted_is_named(message):
    source = QuantumCircuit(2, 1)
    REFUSED[message](source)
    with pytest.raises(qx.QCompileError, match=message):
        qx.from_qiskit(source)


@pytest.mark.parametrize(
    "operator",
    [
        MIXED,
        SparsePauliOp(["XY", "XY", "ZI"], [1, 2j, 0]),
        Pauli("-iXYI"),
        SparseObservable.from_list([("0+r", 0.5), ("l-1", 2), ("III", 1), ("XYZ", -1)]),
        SparseObservable.zero(2),
        random_hermitian(8, seed=0),
        random_hermitian((2, 3), seed=0),
    ],
    ids=lambda operator: type(operator).__name__,
)
def test_operators(operator):
    if isinstance(operator, SparseObservable):
        expected = Operator(SparsePauliOp.from_sparse_observable(operator))
    else:
        expected = Operator(operator)
    matrix = qx.from_qiskit(operator).matrix(dims=expected.input_dims())
    np.testing.assert_allclose(matrix, expected.reverse_qargs().data, atol=1e-14)


def test_coefficients_share_parameters_with_the_circuit():
    vector = ParameterVector("w", 2)
    half = SparsePauliOp(["XI", "YZ", "IZ"], np.array([vector[0], (1 + 2j) * vector[1], A * B]))
    ratio = (A + 1j) / B.exp()
    operator = half.adjoint() @ half + SparsePauliOp("XX", np.array([ratio + ratio.conjugate()]))
    source = on_a_random_state(custom(first=A * vector[0], second=B + vector[1]))
    bindings, named = values_for(source)
    value = qx.compile(qx.from_qiskit(source), qx.expval(qx.from_qiskit(operator)))(named)
    bound = SparsePauliOp(operator.paulis, [complex(each.bind_all(bindings)) for each in operator.coeffs])
    assert value == pytest.approx(Statevector(source.assign_parameters(bindings)).expectation_value(bound))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("ZZ", "expected a QuantumCircuit"),
        (Operator([[0, 1], [0, 0]]), "not Hermitian"),
        (Operator(np.ones((2, 4))), "must be square"),
        (SparseObservable("0" * 40), "up to 40 in a term"),
    ],
)
def test_other_objects_are_refused(value, message):
    with pytest.raises(qx.QCompileError, match=message):
        qx.from_qiskit(value)
