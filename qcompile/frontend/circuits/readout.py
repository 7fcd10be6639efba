"""Readout errors. Each is a matrix that has, at [j, k], the chance of reading level j as k."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from qcompile._support.arrays import Array, finite_array
from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MATRIX_TOLERANCE, show
from qcompile.ir.operations import Constant

Confusion: TypeAlias = Constant | tuple[tuple[int, Constant], ...] | None
"""A circuit's readout error: one matrix for all the wires of its size, or (wire, matrix) pairs in order."""
OTHERS = "others"
"""The key, among readout errors by wire, for the wires that have none of their own."""


def chances_on(confusion: Confusion, wire: int, levels: int) -> Array | None:
    """The readout error of a wire that has so many levels."""
    matrix = dict(confusion).get(wire) if isinstance(confusion, tuple) else confusion
    return matrix.array.real if matrix is not None and len(matrix.array) == levels else None


def check_readout(readout: Any) -> dict[int | str, Constant]:
    """Check the `readout` of a noise model, and return its matrices by wire."""
    if not isinstance(readout, Mapping):
        return {} if readout is None else {OTHERS: _check_matrix(readout)}
    matrices: dict[int | str, Constant] = {}
    for key, error in readout.items():
        is_wire = isinstance(key, int | np.integer) and not isinstance(key, bool) and key >= 0
        if not is_wire and key != OTHERS:
            raise InvalidValueError(f"NoiseModel: a key of readout is a wire or {OTHERS!r}, got {show(key)}")
        matrices[int(key) if is_wire else OTHERS] = _check_matrix(error)
    return matrices


def confusion_for(matrices: Mapping[int | str, Constant], dims: tuple[int, ...]) -> Confusion:
    """The readout error of a circuit. A device may have more wires than the circuit does."""
    default = matrices.get(OTHERS)
    if default is not None and len(default.array) not in dims:
        raise InvalidValueError(
            f"with_noise: the readout error is for wires of dimension {len(default.array)}, and the circuit "
            f"has none; give a matrix of size {dims[0]}"
        )
    if not any(wire in matrices for wire in range(len(dims))):
        return default
    pairs = []
    for wire, levels in enumerate(dims):
        matrix = matrices.get(wire, default)
        if matrix is not None and len(matrix.array) == levels:
            pairs.append((wire, matrix))
        elif wire in matrices:
            raise InvalidValueError(
                f"with_noise: wire {wire} has dimension {levels}, so its readout error must be a matrix of "
                f"size {levels}, not {len(matrices[wire].array)}"
            )
    return tuple(pairs)


def _check_matrix(readout: Any) -> Constant:
    matrix = finite_array("NoiseModel: readout", readout)
    if matrix.shape in ((), (2,)):
        misread_zero, misread_one = np.broadcast_to(matrix, 2)
        matrix = np.array([[1 - misread_zero, misread_zero], [misread_one, 1 - misread_one]])
    is_square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] > 1
    if not is_square or matrix.min() < 0 or np.abs(matrix.sum(axis=1) - 1).max() > MATRIX_TOLERANCE:
        raise InvalidValueError(
            "NoiseModel: readout must be a probability, a pair of them, or a square matrix of probabilities "
            f"whose rows sum to 1; got {show(readout)}"
        )
    return Constant(matrix / matrix.sum(axis=1, keepdims=True))
