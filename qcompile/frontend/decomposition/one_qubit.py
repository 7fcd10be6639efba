"""Write a 2 by 2 unitary, or a rotation by a symbolic angle, in the one-qubit gates of a basis."""

import cmath
import math
from collections.abc import Callable, Collection
from math import pi

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.frontend.decomposition.rules import gate
from qcompile.frontend.gates.table import Angles, Instruction
from qcompile.frontend.observables.words import PAULI_MATRICES
from qcompile.ir.expression import Scalar

ROUNDING = 1e-13
IDENTITY = np.eye(2, dtype=complex)
_PAULIS = {axis: PAULI_MATRICES[axis] for axis in "XYZ"}


def rotation(axis: str, angle: float) -> Array:
    matrix: Array = math.cos(angle / 2) * IDENTITY - 1j * math.sin(angle / 2) * _PAULIS[axis]
    return matrix


def _root(axis: str, angle: float) -> Array:
    return cmath.exp(0.5j * angle) * rotation(axis, angle)


FIXED: dict[str, Array] = {
    **{letter.lower(): matrix for letter, matrix in _PAULIS.items()},
    "sx": _root("X", pi / 2),
    "sxdg": _root("X", -pi / 2),
    "h": (_PAULIS["X"] + _PAULIS["Z"]) / math.sqrt(2),
    "s": _root("Z", pi / 2),
    "sdg": _root("Z", -pi / 2),
    "t": _root("Z", pi / 4),
    "tdg": _root("Z", -pi / 4),
}
_ROTATIONS: list[tuple[str, str, Callable[[Scalar], Angles], float]] = [
    ("Z", "rz", lambda angle: (angle,), 0.0),
    ("Z", "p", lambda angle: (angle,), -0.5),
    ("Y", "ry", lambda angle: (angle,), 0.0),
    ("X", "rx", lambda angle: (angle,), 0.0),
    ("Y", "r", lambda angle: (angle, pi / 2), 0.0),
    ("X", "r", lambda angle: (angle, 0.0), 0.0),
    ("Z", "u", lambda angle: (0.0, 0.0, angle), -0.5),
    ("Y", "u", lambda angle: (angle, 0.0, 0.0), 0.0),
    ("X", "u", lambda angle: (angle, -pi / 2, pi / 2), 0.0),
]
"""An axis, a gate that turns about it, the gate's angles, and the global phase to add for each radian."""
_TURNS = {"ZX": "h", "XZ": "h", "YZ": "sx", "ZY": "sxdg", "XY": "s", "YX": "sdg"}
"""The gate that takes one axis to another."""
_MAX_SEARCHED = 500
"""The distinct products of fixed gates that are tried. Those with up to two T gates number 240."""
_Step = tuple[str, float]
"""An axis and an angle, or the name of a fixed gate and 0."""


class OneQubitBasis:
    """Its gates are on wire 0, and come with the global phase that has to be added to them."""

    def __init__(self, names: Collection[str]) -> None:
        self._has_u = "u" in names
        self._fixed = {name: matrix for name, matrix in FIXED.items() if name in names}
        self._axes: dict[str, tuple[str, Callable[[Scalar], Angles], float]] = {}
        for axis, name, angles, phase in _ROTATIONS:
            if name in names:
                self._axes.setdefault(axis, (name, angles, phase))
        self._known: dict[bytes, tuple[list[Instruction], float]] = {}

    def symbolic(self, axis: str, angle: Scalar) -> tuple[Array, Instruction, Scalar]:
        """A matrix to apply before the gate and to undo after it, the gate, and the phase."""
        if not self._axes:
            raise InvalidValueError("the basis has no rotation of one qubit; add one, such as rz")
        own = axis if axis in self._axes else next(iter(self._axes))
        return IDENTITY if own == axis else FIXED[_TURNS[axis + own]], *self._rotation(own, angle)

    def constant(self, matrix: Array) -> tuple[list[Instruction], float]:
        key = matrix.tobytes()
        if key not in self._known:
            self._known[key] = self._gates(matrix)
        return self._known[key]

    def _rotation(self, axis: str, angle: Scalar) -> tuple[Instruction, Scalar]:
        name, angles, phase = self._axes[axis]
        return gate(name, 0, *angles(angle)), phase * angle

    def _gates(self, matrix: Array) -> tuple[list[Instruction], float]:
        for name, fixed in {"": IDENTITY, **self._fixed}.items():
            if (phase := _phase_between(fixed, matrix)) is not None:
                return [gate(name, 0)] if name else [], phase
        ways = [
            [(name, math.remainder(angle, math.tau)) for name, angle in way if not _is_idle(name, angle)]
            for axis in self._axes
            for way in self._ways(matrix, axis)
        ]
        if not ways:
            return self._fixed_gates(matrix)
        steps = min(ways, key=len)
        gates, phase, product = [], 0.0, IDENTITY
        for name, angle in steps:
            part, extra = (gate(name, 0), 0.0) if name in FIXED else self._rotation(name, angle)
            gates.append(part)
            phase += extra  # type: ignore[assignment]
            product = (FIXED[name] if name in FIXED else rotation(name, angle)) @ product
        if self._has_u and len(gates) > 1:
            lam, theta, phi = _euler_angles(matrix)
            gates, phase = [gate("u", 0, theta, phi, lam)], -(phi + lam) / 2
            product = rotation("Z", phi) @ rotation("Y", theta) @ rotation("Z", lam)
        return gates, phase + cmath.phase(np.vdot(product, matrix))

    def _fixed_gates(self, matrix: Array) -> tuple[list[Instruction], float]:
        """The shortest run of gates without angles that makes the matrix, as in a Clifford+T basis."""
        runs: list[tuple[tuple[str, ...], Array]] = [((), IDENTITY)]
        seen: set[tuple[complex, ...]] = set()
        for names, product in runs:  # the list grows, so this is a breadth-first search
            if (phase := _phase_between(product, matrix)) is not None:
                return [gate(name, 0) for name in names], phase
            without_phase = tuple(np.kron(product, product.conj()).round(9).ravel().tolist())
            if without_phase not in seen and len(seen) < _MAX_SEARCHED:
                seen.add(without_phase)
                runs += [((*names, name), fixed @ product) for name, fixed in self._fixed.items()]
        raise InvalidValueError(
            "the basis cannot make every gate of one qubit; add a set that can, such as rz and sx, "
            "rz and ry, or u"
        )

    def _ways(self, matrix: Array, axis: str) -> list[list[_Step]]:
        """Ways to make the matrix, up to a phase, that begin and end with rotations about the axis."""
        ways = []
        for other in sorted(_PAULIS.keys() - {axis}):
            first, tilt, last = _euler_angles(_in_frame(matrix, axis, other))
            if tilt < ROUNDING:
                return [[(axis, first + last)]]
            if other in self._axes:
                ways.append([(axis, first), (other, tilt), (axis, last)])
                ways.append([(axis, first + pi), (other, -tilt), (axis, last + pi)])
        for name, fixed in self._fixed.items():
            before, own_tilt, after = _euler_angles(_in_frame(fixed, axis, other))
            if abs(own_tilt - tilt) < ROUNDING:
                ways.append([(axis, first - before), (name, 0.0), (axis, last - after)])
            elif abs(own_tilt - pi / 2) < ROUNDING:  # any tilt is a rotation between two quarter turns
                start, middle, end = (
                    first + pi / 2 - before,
                    tilt - pi - before - after,
                    last + pi / 2 - after,
                )
                ways.append([(axis, start), (name, 0.0), (axis, middle), (name, 0.0), (axis, end)])
        return ways


def _phase_between(made: Array, wanted: Array) -> float | None:
    """The phase that `made` lacks, or None if the matrices differ by more than a phase."""
    ratio = np.vdot(made, wanted) / 2
    return cmath.phase(ratio) if np.abs(ratio * made - wanted).max() < ROUNDING else None


def _is_idle(name: str, angle: float) -> bool:
    return name not in FIXED and abs(math.remainder(angle, math.tau)) < ROUNDING


def _in_frame(matrix: Array, z_axis: str, y_axis: str) -> Array:
    """The matrix in the frame whose Z and Y are these axes."""
    up = (IDENTITY + _PAULIS[z_axis])[:, 0]
    frame = np.column_stack([up, -1j * _PAULIS[y_axis] @ up]) / np.linalg.norm(up)
    result: Array = frame.conj().T @ matrix @ frame
    return result


def _euler_angles(matrix: Array) -> tuple[float, float, float]:
    """The angles of the rz, the ry and the second rz that make the matrix, up to a phase."""
    (a, b), (c, d) = matrix.tolist()
    root = cmath.sqrt(a * d - b * c)
    half_sum, half_difference = cmath.phase(d / root), cmath.phase(c / root)
    if abs(d) < ROUNDING:  # the sum is then free
        half_sum = half_difference
    return half_sum - half_difference, 2 * math.atan2(abs(c), abs(d)), half_sum + half_difference
