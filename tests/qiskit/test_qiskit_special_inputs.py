"""Gates that need numbers, wide operators and classical variables."""

import numpy as np
import pytest
from scipy.sparse.linalg import expm_multiply

import qcompile as qx

pytest.importorskip("qiskit")

from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Instruction, ParameterVector, library
from qiskit.circuit.classical import expr, types
from qiskit.quantum_info import SparseObservable, SparsePauliOp, Statevector

from qcompile.qiskit import Estimator, Sampler

X = ParameterVector("x", 3)


class Encoding(Instruction):
    """It has a definition only once its amplitudes are numbers."""

    def __init__(self, amplitudes):
        super().__init__("encoding", 1, 0, amplitudes)

    def _define(self):
        definition = QuantumCircuit(1)
        definition.initialize([complex(each) for each in self.params], normalize=True)
        self.definition = definition


def test_a_gate_that_needs_numbers_runs_row_by_row():
    source = QuantumCircuit(1)
    source.append(Encoding(X[:2]), [0])
    rows = [[[3, 4], [1, 0]], [[0, 2], [1, 1]]]
    np.testing.assert_allclose(
        Estimator().run([(source, "X", rows)]).result()[0].data.evs, [[0.96, 0], [0, 1]], atol=1e-12
    )
    source.measure_all()
    bits = Sampler().run([(source, [[0, 2], [1, 0]])], shots=2).result()[0].data.meas.array
    assert bits.ravel().tolist() == [1, 1, 0, 0]


def test_a_rotation_about_a_vector_of_parameters():
    source = QuantumCircuit(1)
    source.ry(1.0, 0)
    source.rv(*X, 0)
    circuit, point = qx.from_qiskit(source), [0.4, -1.1, 0.7]
    np.testing.assert_allclose(qx.compile(circuit)(point), Statevector(source.assign_parameters(point)).data)
    _, gradient = qx.compile(circuit, qx.expval(qx.Z(0) + qx.Y(0))).value_and_grad(np.zeros(3))
    np.testing.assert_allclose(gradient, [-np.cos(1), -np.sin(1), np.sin(1)])


@pytest.mark.slow
def test_a_wide_evolution_of_terms_that_do_not_commute():
    terms = [("ZY", [q, q + 1], 1.0) for q in range(10)] + [("X", [q], 0.1 * q) for q in range(11)]
    hamiltonian, source = SparsePauliOp.from_sparse_list([*terms, ("", [], 0.3)], 11), QuantumCircuit(11)
    source.append(library.PauliEvolutionGate(hamiltonian, -0.4), range(11))
    expected = expm_multiply(0.4j * hamiltonian.to_matrix(sparse=True), np.eye(1, 2**11, dtype=complex)[0])
    found = Statevector(qx.compile(qx.from_qiskit(source))()).reverse_qargs().data
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_wide_projectors():
    source, label = QuantumCircuit(14), "01+-rlX01+-rl0"
    means = []
    for qubit, letter in enumerate(reversed(label)):
        angles = 1.2 + 0.05 * qubit, 0.4 * qubit, 0
        source.u(*angles, qubit)
        factor = SparsePauliOp.from_sparse_observable(SparseObservable(letter))
        means.append(Statevector(library.UGate(*angles)).expectation_value(factor).real)
    wide = SparseObservable(label) * 1e4
    found = Estimator().run([(source, [wide, 2 * wide + SparseObservable("I" * 13 + "0")])]).result()[0]
    np.testing.assert_allclose(
        found.data.evs, 1e4 * np.prod(means) * np.array([1, 2]) + [0, means[0]], atol=1e-10
    )


def test_a_variable_counts_the_attempts_of_a_loop():
    source, attempts = QuantumCircuit(1, 1), ClassicalRegister(2, "attempts")
    source.add_register(attempts)
    count = source.add_var("count", expr.lift(0, types.Uint(2)))
    with source.while_loop(expr.logic_and(expr.less(count, 3), expr.logic_not(source.clbits[0]))):
        source.h(0)
        source.measure(0, 0)
        source.store(count, expr.add(count, 1))
    source.store(attempts, count)
    found = qx.compile(qx.from_qiskit(source), qx.probabilities(bits=[2, 1]))()
    np.testing.assert_allclose(found, [0, 0.5, 0.25, 0.25], atol=1e-12)


def test_a_loop_that_never_ends_meets_its_limit():
    source = QuantumCircuit(1, 1)
    with source.while_loop((0, 0)):
        source.measure(0, 0)
    with pytest.raises(qx.QCompileError, match=r"1,?000 iterations"):
        Sampler().run([source]).result()
