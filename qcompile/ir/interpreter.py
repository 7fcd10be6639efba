"""A slow, obvious NumPy interpreter: the meaning of the IR, for checking passes and back ends.

A state is a tensor with one axis a wire, then any axes of the caller's.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcompile._support.errors import InvalidValueError
from qcompile.ir.excitations import as_rotation
from qcompile.ir.expression import evaluate
from qcompile.ir.gate_algebra import controlled, inverse
from qcompile.ir.integrals import as_words
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Exchange, Kernel, Loop, Module, Node, Snapshot, Sweep, takes_module
from qcompile.ir.operations import (
    Block,
    Dense,
    Diagonal,
    Excitation,
    Gate,
    LevelRotation,
    Linear,
    LinearMap,
    Matrix,
    Observation,
    Observe,
    ObserveIntegrals,
    ObserveMatrix,
    Permutation,
    Rotation,
    Stochastic,
    Tangent,
)
from qcompile.ir.transform import gates_of, map_weights, map_wires, walk, weights

State = NDArray[np.complex128]

_PAULIS = {
    (1, 0): np.array([[0, 1], [1, 0]], complex),
    (1, 1): np.array([[0, -1j], [1j, 0]]),
    (0, 1): np.array([[1, 0], [0, -1]], complex),
}


@takes_module
def interpret(
    module: Module, values: Mapping[str, Any] | None = None, initial_state: ArrayLike | None = None
) -> State:
    """The amplitudes after the module's body, with wire 0 the most significant digit.

    Like a given state, they leave out the fresh wires that only store others: the qubits of packed qudits,
    and the columns of bits.
    """
    for name, shape in module.parameters:
        if not isinstance(values, Mapping) or name not in values or np.shape(values[name]) != shape:
            raise InvalidValueError(f"interpret: values must be a dict that has {name!r}, of shape {shape}")
    if initial_state is not None and np.size(initial_state) != module.amplitudes * module.ranks:
        raise InvalidValueError(
            f"interpret: initial_state must have {module.amplitudes * module.ranks} amplitudes"
        )
    dims, packed = list(module.dims), dict(module.packed)
    state = np.zeros(dims, np.complex128)
    if initial_state is None:
        state.flat[0] = 1
    else:
        given = state[tuple(0 if module.fresh >> wire & 1 else slice(None) for wire in range(len(dims)))]
        given[...] = np.reshape(initial_state, given.shape)
    for wire, qubits in packed.items():
        state = _repack(state, wire, qubits)
    state = _run(module.body, state, values or {}, {}, module.adjoint)
    for wire, qubits in packed.items():
        state = _repack(state, wire, qubits)
    hidden = {qubit for qubits in packed.values() for qubit in qubits}
    hidden.update(wires_of(module.bits << module.doubled) if module.doubled else ())
    return state[tuple(0 if wire in hidden else slice(None) for wire in range(len(dims)))].ravel()


def _repack(state: State, wire: int, qubits: tuple[int, ...]) -> State:
    """Swap a qudit's level with the number that its qubits hold. One of the two is zero."""
    front = np.moveaxis(state, (wire, *qubits), range(1 + len(qubits)))
    pairs = front.reshape(len(front), 1 << len(qubits), -1).copy()
    pairs[:, : len(front)] = pairs[:, : len(front)].swapaxes(0, 1).copy()
    return np.moveaxis(pairs.reshape(front.shape), range(1 + len(qubits)), (wire, *qubits))


def expectations(
    body: Iterable[Node], size: int, state: State, values: Mapping[str, Any] | None = None
) -> NDArray[np.float64]:
    """The expectation value of each observable in a readout's body, for a state tensor."""
    results = np.zeros(size)
    for part in walk(body):
        if isinstance(part, Sweep | Kernel):
            continue
        if isinstance(part, Exchange):
            state = _run([part], state, {}, {}, False)
            continue
        if isinstance(part, ObserveIntegrals):
            results += expectations(as_words(part), size, state)
            continue
        if isinstance(part, ObserveMatrix):
            image = _apply_matrix(state, _sum(part, values or {}, {}), part.wires)
            results[part.output] += np.vdot(state, image).real
            continue
        assert isinstance(part, Observe)
        for term in part.terms:
            overlap = np.vdot(state, _apply_word(state, part.flips, term.signs))
            results[term.output] += evaluate(term.weight, values or {}, {}) * overlap.real
    return results


def matrix_of(gates: Iterable[Gate], wires: Sequence[int], dims: Sequence[int]) -> State:
    """The product of constant gates, first gate first, as a matrix on `wires`."""
    shape = [dims[wire] for wire in wires]
    size = math.prod(shape)
    names = {wire: axis for axis, wire in enumerate(wires)}
    columns = np.eye(size, dtype=np.complex128).reshape(*shape, size)
    return _run([map_wires(gate, names) for gate in gates], columns, {}, {}, False).reshape(size, size)


def word_matrix(flips: int, signs: int, qubits: int) -> State:
    size = 1 << qubits
    columns = np.eye(size, dtype=np.complex128).reshape(*[2] * qubits, size)
    return _apply_word(columns, flips, signs).reshape(size, size)


def _run(
    body: Iterable[Node], state: State, values: Mapping[str, Any], counters: dict[int, int], backward: bool
) -> State:
    for node in body:
        if isinstance(node, Loop):
            iterations = range(node.count if node.given is None else int(values[node.given]))
            for iteration in reversed(iterations) if backward else iterations:
                state = _run(node.body, state, values, counters | {node.counter: iteration}, backward)
        elif isinstance(node, Sweep | Kernel):
            state = _run(node.body, state, values, counters, backward)
        elif isinstance(node, Exchange):
            state = _run(gates_of(node), state, values, counters, backward)
        elif isinstance(node, Excitation):
            state = _run([as_rotation(node)], state, values, counters, backward)
        elif isinstance(node, Tangent):
            gate = controlled(inverse(node.gate) if backward else node.gate, node.controls)
            state = _apply_tangent(gate, node.wires, state, values, counters)
        elif not isinstance(node, Snapshot):
            assert not isinstance(node, Observation)
            if isinstance(node, Stochastic) or (backward and isinstance(node, LinearMap)):
                raise InvalidValueError(
                    "interpret: a channel, a measurement or a reset has no amplitudes, and cannot be undone; "
                    "interpret the forward program on doubled wires"
                )
            operation = inverse(node) if backward and not isinstance(node, LinearMap) else node
            state = _apply(operation, state, values, counters)
    return state


def _apply_tangent(
    gate: Rotation | LevelRotation,
    wires: tuple[int, ...],
    state: State,
    values: Mapping[str, Any],
    counters: dict[int, int],
) -> State:
    """A term's generator is a quarter of the difference between its rotations by π and by -π."""
    parts = [replace(gate, terms=(term,)) for term in gate.terms] if isinstance(gate, Rotation) else [gate]
    image = np.zeros_like(state)
    for part in parts:
        half_turn = map_weights(part, lambda _: math.pi)
        difference = _apply(half_turn, state, {}, {}) - _apply(inverse(half_turn), state, {}, {})
        image += evaluate(weights(part)[0], values, counters) / 4 * difference
    for wire in wires:
        image = _apply_matrix(image, np.array([[0, 0], [1, 0]], complex), (wire,))
    return state + image


def _sum(operation: Linear | ObserveMatrix, values: Mapping[str, Any], counters: dict[int, int]) -> State:
    total: State = np.sum(
        [evaluate(weight, values, counters) * each.array for weight, each in operation.summands], 0
    )
    return total


def _apply(
    gate: Gate | LinearMap, state: State, values: Mapping[str, Any], counters: dict[int, int]
) -> State:
    if gate.controls:
        where = [slice(None)] * state.ndim
        for wire, level in gate.controls:
            where[wire] = slice(level, level + 1)
        state = state.copy()
        state[tuple(where)] = _apply(replace(gate, controls=()), state[tuple(where)], values, counters)
        return state
    match gate:
        case Rotation():
            for term in gate.terms:
                half = evaluate(term.weight, values, counters) / 2
                state = math.cos(half) * state - 1j * math.sin(half) * _apply_word(
                    state, gate.flips, term.signs
                )
            return state
        case LevelRotation():
            half = evaluate(gate.angle, values, counters) / 2
            matrix = np.eye(state.shape[gate.wire], dtype=complex)
            pauli = _PAULIS[1, int(gate.imaginary)]
            matrix[np.ix_(gate.levels, gate.levels)] = (
                math.cos(half) * np.eye(2) - 1j * math.sin(half) * pauli
            )
            return _apply_matrix(state, matrix, (gate.wire,))
        case Linear():
            return _apply_matrix(state, _sum(gate, values, counters), gate.wires)
        case Matrix():
            matrix = np.zeros((math.prod(state.shape[wire] for wire in gate.wires),) * 2, complex)
            for row, column, real, imag in gate.entries:
                matrix[row, column] = complex(*(evaluate(part, values, counters) for part in (real, imag)))
            return _apply_matrix(state, matrix, gate.wires)
        case Diagonal():
            axes = range(len(gate.wires))
            front = np.moveaxis(state, gate.wires, axes)
            product = gate.entries.array[:, None] * front.reshape(gate.entries.array.size, -1)
            return np.moveaxis(product.reshape(front.shape), axes, gate.wires)
        case Permutation():
            return _apply_matrix(state, np.eye(len(gate.images), dtype=complex)[:, gate.images], gate.wires)
        case Dense():
            return _apply_matrix(state, gate.matrix.array, gate.wires)
        case Block():
            return _run(gate.members, state, values, counters, False)


def _apply_word(state: State, flips: int, signs: int) -> State:
    for wire in wires_of(flips | signs):
        state = _apply_matrix(state, _PAULIS[flips >> wire & 1, signs >> wire & 1], (wire,))
    return state


def _apply_matrix(state: State, matrix: State, wires: tuple[int, ...]) -> State:
    axes = range(len(wires))
    front = np.moveaxis(state, wires, axes)
    return np.moveaxis((matrix @ front.reshape(len(matrix), -1)).reshape(front.shape), axes, wires)
