"""Constant matrices, as the passes that multiply gates need them."""

from functools import lru_cache, reduce

import numpy as np
from numpy.typing import NDArray

from qcompile.ir.interpreter import matrix_of
from qcompile.ir.operations import Constant, Controls, Dense, Diagonal, Gate, Permutation, Rotation, Term
from qcompile.ir.transform import map_wires, weights

Matrix = NDArray[np.complex128]

ROUNDING = 1e-15
"""What multiplying a few unitary matrices leaves where the exact product has a zero."""


def is_constant(gate: Gate) -> bool:
    return all(isinstance(weight, float) for weight in weights(gate))


def product(gates: list[Gate], wires: tuple[int, ...], dims: tuple[int, ...]) -> Matrix:
    """The matrix on `wires` of constant gates, first gate first."""
    names = {wire: position for position, wire in enumerate(wires)}
    shape = tuple(dims[wire] for wire in wires)
    matrices = (_local_matrix(map_wires(gate, names), shape) for gate in gates)
    return reduce(lambda earlier, later: later @ earlier, matrices)


@lru_cache(maxsize=1024)
def _local_matrix(gate: Gate, dims: tuple[int, ...]) -> Matrix:
    return matrix_of([gate], range(len(dims)), dims)


def simplest_gate(matrix: Matrix, wires: tuple[int, ...], controls: Controls = ()) -> Gate | None:
    """The cheapest operation with this matrix; None for the identity."""
    parts = np.ascontiguousarray(matrix).view(np.float64)
    whole = np.rint(parts)
    matrix = np.where(np.abs(parts - whole) < ROUNDING, whole, parts).view(np.complex128)
    size = len(matrix)
    if np.count_nonzero(matrix) == size:
        images = np.abs(matrix).argmax(axis=0)
        in_place = bool((images == np.arange(size)).all())
        if (matrix[images, np.arange(size)] == 1).all():
            return None if in_place else Permutation(wires, tuple(images.tolist()), controls)
        if in_place:
            return Diagonal(wires, Constant(matrix.diagonal()), controls)
    return Dense(wires, Constant(matrix), controls)


def as_rotation(gate: Diagonal) -> Rotation:
    """A diagonal on qubits as rotations about Z words, whose angles are the Walsh transform of its phases."""
    angles, words = -2 / len(gate.entries.array) * np.angle(gate.entries.array), [0]
    for bit, wire in enumerate(reversed(gate.wires)):
        pairs = angles.reshape(-1, 2, 1 << bit)
        pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
        words += [word | 1 << wire for word in words]
    return Rotation(0, tuple(map(Term, angles.tolist(), words)), gate.controls, origins=gate.origins)
