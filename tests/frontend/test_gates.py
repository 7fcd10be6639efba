"""Every entry of the gate table against Qiskit or a formula."""

import inspect

import numpy as np
import pytest
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Operator

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.table import GATES
from qcompile.frontend.lowering import lower_circuit
from qcompile.frontend.symbolic.arrays import Angle
from qcompile.ir.interpreter import interpret
from qcompile.ir.operations import Dense, Permutation, Rotation, Term

WIDTH = 6


def givens(size, first, second, theta):
    matrix = np.eye(size, dtype=complex)
    cos, sin = np.cos(theta / 2), np.sin(theta / 2)
    matrix[np.ix_([first, second], [first, second])] = [[cos, -sin], [sin, cos]]
    return matrix


def fsim(theta, phi):
    cos, sin = np.cos(theta), -1j * np.sin(theta)
    return np.array([[1, 0, 0, 0], [0, cos, sin, 0], [0, sin, cos, 0], [0, 0, 0, np.exp(-1j * phi)]])


FORMULAS = {
    "gphase": lambda theta: np.array([[np.exp(1j * theta)]]),
    "fsim": fsim,
    "single_excitation": lambda theta: givens(4, 0b01, 0b10, theta),
    "double_excitation": lambda theta: givens(16, 0b0011, 0b1100, theta),
}


def reference(name, angles):
    if name in FORMULAS:
        return FORMULAS[name](*angles)
    return Operator(get_standard_gate_name_mapping()[name].base_class(*angles)).reverse_qargs().data


def applied(matrix, wires, controls, state):
    front = [*controls, *wires]
    tensor = np.moveaxis(state.reshape((2,) * WIDTH), front, range(len(front))).copy()
    part = tensor[tuple(controls.values())]
    tensor[tuple(controls.values())] = (matrix @ part.reshape(len(matrix), -1)).reshape(part.shape)
    return np.moveaxis(tensor, range(len(front)), front).ravel()


def body_of(name, *arguments, **options):
    return lower_circuit(getattr(Circuit(WIDTH), name)(*arguments, **options)).module.body


@pytest.mark.parametrize("name", GATES)
def test_gate_and_its_inverse_match_the_reference(name):
    gate, rng = GATES[name], np.random.default_rng(list(name.encode()))
    for trial in range(24):
        order = rng.permutation(WIDTH).tolist()
        wires, spare = order[: gate.wires], order[gate.wires :]
        controls = {wire: int(rng.integers(2)) for wire in spare[: trial % 3]}
        values = rng.uniform(-7, 7, gate.angles) * (rng.random(gate.angles) < 0.8)  # zeros take short cuts
        circuit = Circuit(WIDTH)
        theta = circuit.parameter("theta", gate.angles)
        angles = [theta[k] if rng.random() < trial // 8 / 2 else values[k] for k in range(gate.angles)]
        given = list(controls) if all(controls.values()) else controls
        assert getattr(circuit, name)(*angles, *wires, controls=given) is circuit

        state = rng.normal(size=2**WIDTH) + 1j * rng.normal(size=2**WIDTH)
        matrix = reference(name, values.tolist())
        for built, expected in ((circuit, matrix), (circuit.inverse(), matrix.conj().T)):
            result = interpret(lower_circuit(built).module, {"theta": values}, state)
            np.testing.assert_allclose(result, applied(expected, wires, controls, state), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", GATES)
def test_method_agrees_with_its_table_entry(name):
    gate, method = GATES[name], getattr(Circuit, name)
    *positional, controls = list(inspect.signature(method, eval_str=True).parameters.values())[1:]
    annotations = [x.annotation for x in positional if x.name != "levels"]
    assert annotations == [Angle] * gate.angles + [int] * gate.wires
    assert (controls.name, controls.kind) == ("controls", inspect.Parameter.KEYWORD_ONLY)
    assert method.__doc__.startswith(gate.help)
    angles, wires = (0.3, 0.5, 0.7, 0.9)[: gate.angles], (3, 0, 2, 1)[: gate.wires]
    assert gate.lower(angles, wires) == body_of(name, *angles, *wires)


@pytest.mark.parametrize("name", GATES)
def test_ir_holds_plain_python_numbers_and_sorted_controls(name):
    gate = GATES[name]
    angles, wires = np.arange(1, gate.angles + 1, dtype=np.float32), np.array([4, 1, 3, 2])[: gate.wires]
    for operation in body_of(name, *angles, *wires, controls={np.int8(5): np.int64(0), np.int64(0): 1}):
        integers = [number for control in operation.controls for number in control]
        if isinstance(operation, Rotation):
            assert all(type(term.weight) is float for term in operation.terms)
            integers += [operation.flips, *(term.signs for term in operation.terms)]
        else:
            integers += operation.wires
        assert {type(number) for number in integers} == {int}
        assert list(operation.controls) == sorted(operation.controls)


def test_gates_lower_to_the_cheapest_operations():
    assert body_of("id", 0) == ()
    assert body_of("rzx", 0.5, 2, 0) == (Rotation(0b001, (Term(0.5, 0b100),)),)
    assert body_of("cry", 0.5, 2, 0) == (Rotation(1, (Term(0.5, 1),), ((2, 1),)),)
    assert body_of("gphase", 0.5) == (Rotation(0, (Term(-1.0, 0),)),)
    assert body_of("cp", 0.5, 2, 0) == (Rotation(0, (Term(-1.0, 0),), ((0, 1), (2, 1))),)
    assert body_of("ccx", 2, 0, 1) == (Permutation((1,), (1, 0), ((0, 1), (2, 1))),)
    assert body_of("cswap", 2, 0, 1) == (Permutation((0, 1), (0, 2, 1, 3), ((2, 1),)),)
    [dense] = body_of("cu", 0.1, 0.2, 0.3, 0.4, 1, 0)
    assert isinstance(dense, Dense) and (dense.wires, dense.controls) == ((0,), ((1, 1),))
    assert [len(x.terms) for x in body_of("double_excitation", 0.5, 0, 1, 2, 3)] == [8]
    assert [len(x.terms) for x in body_of("xx_plus_yy", 0.5, 0, 0, 1)] == [2]
    assert np.count_nonzero(body_of("ecr", 0, 1)[0].matrix.array) == 8


def test_equal_fixed_gates_share_their_matrix():
    first, *others = lower_circuit(Circuit(3).h(0).h(1).ch(0, 2).inverse()).module.body
    assert len(others) == 2 and all(other.matrix is first.matrix for other in others)
