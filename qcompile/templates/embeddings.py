"""Put data into a state."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcompile._support.errors import InvalidTypeError, InvalidValueError, MemoryLimitError
from qcompile._support.validation import MAX_WIRES, check_integer, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.templates.arguments import Angles, adding, check_angles

_HINT = "for data that varies, call the program with initial_state=amplitudes(data, num_wires)"


def angle_embedding(
    circuit: Circuit,
    features: Angles,
    *,
    rotation: Literal["rx", "ry", "rz"] = "rx",
    wires: Iterable[int] | None = None,
) -> Circuit:
    """Rotate each wire by its own feature."""
    user = "angle_embedding"
    with adding(user, circuit, wires) as qubits:
        if not isinstance(rotation, str) or rotation not in ("rx", "ry", "rz"):
            raise InvalidValueError(f"{user}: rotation must be 'rx', 'ry' or 'rz', got {show(rotation)}")
        angles = check_angles(user, "features", features, "wires", wires=len(qubits))
        for wire, angle in zip(qubits, angles, strict=True):
            getattr(circuit, rotation)(angle, wire)
    return circuit


def amplitudes(features: ArrayLike, num_wires: int) -> NDArray[np.complex128]:
    """A vector, or each row of a batch, padded with zeros and normalised, to pass as `initial_state`."""
    user = "amplitudes"
    count = check_integer(user, "num_wires", num_wires)
    if not 1 <= count <= MAX_WIRES:
        raise InvalidValueError(f"{user}: num_wires must be 1 to {MAX_WIRES}, got {show(count)}")
    return _padded(user, _normalized(user, features, count), count)


def amplitude_embedding(
    circuit: Circuit, features: ArrayLike, *, wires: Iterable[int] | None = None
) -> Circuit:
    """Gates that take |0…0⟩ to `amplitudes(features, len(wires))`, for one constant vector."""
    user = "amplitude_embedding"
    with adding(user, circuit, wires) as qubits:
        vector = _normalized(user, features, len(qubits))
        if vector.ndim > 1:
            raise InvalidValueError(
                f"{user}: features must be one vector, got the shape {vector.shape}; {_HINT}"
            )
        needed = max((len(vector) - 1).bit_length(), 1)
        qubits = qubits[-needed:]  # the vector is padded with zeros, so the leading qubits stay at 0
        vector = _padded(user, vector, len(qubits))
        # A branch is one value of the earlier wires. In each branch, a rotation of the next wire divides
        # the branch's norm between its two halves.
        for depth, wire in enumerate(qubits):
            halves = np.linalg.norm(vector.reshape(1 << depth, 2, -1), axis=2)
            for branch in np.flatnonzero(halves[:, 1]).tolist():
                levels = {other: branch >> bit & 1 for bit, other in enumerate(reversed(qubits[:depth]))}
                circuit.ry(2 * np.arctan2(halves[branch, 1], halves[branch, 0]), wire, controls=levels)
        phases = np.angle(vector)
        if phases.any():
            circuit.diagonal(np.exp(1j * phases), *qubits)
    return circuit


def _normalized(user: str, features: Any, count: int) -> NDArray[np.complex128]:
    if isinstance(features, Symbolic):
        raise InvalidTypeError(f"{user}: features must be constant, got {features!r}; {_HINT}")
    try:
        rows = np.asarray(features).astype(np.complex128, casting="same_kind")
    except (TypeError, ValueError):
        raise InvalidTypeError(
            f"{user}: features must be an array of numbers, got {show(features)}"
        ) from None
    if rows.ndim not in (1, 2) or not 1 <= rows.shape[-1] <= 1 << count:
        raise InvalidValueError(
            f"{user}: {count} wires take a vector of 1 to 2**{count} features, got the shape {rows.shape}"
        )
    largest = np.maximum(np.abs(rows.real), np.abs(rows.imag)).max(axis=-1, keepdims=True)
    faulty = np.flatnonzero(~np.isfinite(largest) | (largest == 0))
    if faulty.size:
        where = f"row {faulty[0]} of the features" if rows.ndim > 1 else "the features"
        raise InvalidValueError(f"{user}: {where} must be finite and not all zero, to be normalised")
    for part in (rows.real, rows.imag):
        part /= largest  # so that the squares neither overflow nor vanish
    rows /= np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows


def _padded(user: str, rows: NDArray[np.complex128], count: int) -> NDArray[np.complex128]:
    try:
        result = np.zeros((*rows.shape[:-1], 1 << count), np.complex128)
    except (MemoryError, ValueError):
        raise MemoryLimitError(f"{user}: the amplitudes of {count} wires do not fit in memory") from None
    result[..., : rows.shape[-1]] = rows
    return result
