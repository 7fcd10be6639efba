"""A change of orbital basis as Givens rotations and phases.

The unitary matrix U takes a†(p) to Σ U[q, p] a†(q), for both spins. Orbital p lies on `wires[2p]` and
`wires[2p + 1]`. The *Givens step* (p, θ, φ) turns orbital p by θ towards orbital p + 1, and then gives
orbital p + 1 the phase φ.

U is brought to diagonal form by undoing one step for each entry below its diagonal. The angles of a step
have no derivative where the entries that they come from are 0, as they are in the identity and in
permutations. So a symbolic U is split as (U·R†)·R, for a fixed R that has no structure of any kind.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcompile.frontend.gates.excitations import excitation_gates
from qcompile.frontend.gates.table import Instruction
from qcompile.frontend.symbolic.arrays import Symbolic, scalar_of
from qcompile.ir.expression import Scalar

_NEGLIGIBLE = 1e-15
"""An entry or an angle of a constant matrix that is this small is rounding, and gets no gate."""


class GivensStep(NamedTuple):
    orbital: int
    theta: Scalar
    phi: Scalar


def givens_order(orbitals: int) -> list[tuple[int, int]]:
    """(column, p) for each step in the order in which it is undone. It clears the entry [p + 1, column]."""
    return [(column, p) for column in range(orbitals - 1) for p in reversed(range(column, orbitals - 1))]


def givens_gates(step: GivensStep, wires: Sequence[int]) -> list[Instruction]:
    gates = []
    if step.theta != 0:
        for source in (2 * step.orbital, 2 * step.orbital + 1):
            gates += excitation_gates(step.theta, [source], [source + 2], wires)
    return gates + _phase_gates(step.orbital + 1, step.phi, wires)


def constant_rotation_gates(matrix: NDArray[Any], wires: Sequence[int]) -> list[Instruction]:
    """A real matrix gets real rotations, and no phase other than π."""
    is_real = not matrix.imag.any()
    return _decomposed((matrix.real if is_real else matrix).tolist(), wires, is_real=is_real)


def symbolic_rotation_gates(matrix: Symbolic, wires: Sequence[int]) -> list[Instruction]:
    is_real = not np.iscomplexobj(matrix)  # type: ignore[arg-type]
    real, imag = np.random.default_rng(0).normal(size=(2, *matrix.shape))
    generic, _ = np.linalg.qr(real if is_real else real + 1j * imag)
    rest = [list(row) for row in matrix @ generic.conj().T]
    return constant_rotation_gates(generic, wires) + _decomposed(rest, wires, is_real=is_real)


def _decomposed(rows: list[list[Any]], wires: Sequence[int], *, is_real: bool) -> list[Instruction]:
    """The entries are all numbers, or all symbolic scalars. The rows are overwritten."""
    steps = []
    for column, p in givens_order(len(rows)):
        upper, lower = rows[p][column:], rows[p + 1][column:]
        x, y = upper[0], lower[0]
        if not isinstance(y, Symbolic) and abs(y) <= _NEGLIGIBLE:
            continue
        if is_real:
            theta, phi = _polar_angle(x, y), 0.0
        else:
            relative = y * x.conjugate()
            theta, phi = _polar_angle(abs(x), abs(y)), _polar_angle(relative.real, relative.imag)
            phase = np.exp(-1j * phi)
            lower = [entry * phase for entry in lower]
        cos, sin = np.cos(theta), np.sin(theta)
        rows[p][column:] = [a * cos + b * sin for a, b in zip(upper, lower, strict=True)]
        rows[p + 1][column:] = [b * cos - a * sin for a, b in zip(upper, lower, strict=True)]
        steps.append(GivensStep(p, _scalar(theta), _scalar(phi)))

    gates = []
    for p, row in enumerate(rows):
        # Real steps leave a positive entry in each column that they clear, which is all but the last.
        if not (is_real and isinstance(row[p], Symbolic) and p < len(rows) - 1):
            gates += _phase_gates(p, _scalar(_polar_angle(row[p].real, row[p].imag)), wires)
    for step in reversed(steps):
        gates += givens_gates(step, wires)
    return gates


def _polar_angle(x: Any, y: Any) -> Any:
    """The angle of the point (x, y), modulo 2π."""
    if isinstance(x, Symbolic):
        return np.arctan(y / x) + (1 - x / abs(x)) * (math.pi / 2)
    angle = math.atan2(y, x)
    return angle if abs(angle) > _NEGLIGIBLE else 0.0


def _scalar(angle: Any) -> Scalar:
    return scalar_of("orbital_rotation", "an angle", angle)[0]


def _phase_gates(orbital: int, angle: Scalar, wires: Sequence[int]) -> list[Instruction]:
    if angle == 0:
        return []
    return [Instruction("p", (angle,), (wires[2 * orbital + spin],)) for spin in (0, 1)]
