"""A slow, obvious NumPy interpreter: the meaning of the IR, for checking passes and back ends.

A state is a tensor with one axis a wire, then any axes of the caller's.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcompile.ir.expression import evaluate
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Kernel, Loop, Module, Node, Sweep
from qcompile.ir.operations import Block, Dense, Diagonal, Gate, Observe, Permutation, Rotation
from qcompile.ir.transform import inverse, map_wires, operations

State = NDArray[np.complex128]

_PAULIS = {
    (1, 0): np.array([[0, 1], [1, 0]], complex),
    (1, 1): np.array([[0, -1j], [1j, 0]]),
    (0, 1): np.array([[1, 0], [0, -1]], complex),
}


def interpret(
    module: Module, values: Mapping[str, Any] | None = None, initial_state: ArrayLike | None = None
) -> State:
    """The amplitudes after the module's body, with wire 0 the most significant digit."""
    if initial_state is None:
        initial_state = np.eye(1, math.prod(module.dims))
    state = np.array(initial_state, dtype=np.complex128).reshape(module.dims)
    state = state.transpose(module.sources or range(state.ndim))
    return _run(module.body, state, values or {}, {}, module.adjoint).ravel()


def expectations(
    body: Iterable[Node], size: int, state: State, values: Mapping[str, Any] | None = None
) -> NDArray[np.float64]:
    """The expectation value of each observable in a readout's body, for a state tensor."""
    results = np.zeros(size)
    for part in operations(body):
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
    body: Iterable[Node], state: State, values: Mapping[str, Any], counters: dict[int, int], undo: bool
) -> State:
    for node in body:
        if isinstance(node, Loop):
            for iteration in range(node.count)[:: -1 if undo else 1]:
                state = _run(node.body, state, values, counters | {node.counter: iteration}, undo)
        elif isinstance(node, Sweep | Kernel):
            state = _run(node.body, state, values, counters, undo)
        else:
            assert not isinstance(node, Observe)
            state = _apply(inverse(node) if undo else node, state, values, counters)
    return state


def _apply(gate: Gate, state: State, values: Mapping[str, Any], counters: dict[int, int]) -> State:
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
