"""Constant matrices as controlled rotations and phases. The product is the matrix, up to rounding."""

import cmath
import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cossin

from qcompile.formats.qasm3.export.definitions import call

_Controls: TypeAlias = tuple[tuple[str, int], ...]


def decompose(array: NDArray[np.complex128], wires: list[str], controls: _Controls = ()) -> Iterator[str]:
    """The statements for a unitary matrix, or for the diagonal of one. The first wire is most significant."""
    if len(wires) == 1:
        yield from _one_qubit(np.diag(array) if array.ndim == 1 else array, wires[0], controls)
        return
    half = len(array) // 2
    first, *rest = wires

    def blocks(zero: NDArray[np.complex128], one: NDArray[np.complex128]) -> Iterator[str]:
        yield from decompose(zero, rest, (*controls, (first, 0)))
        yield from decompose(one, rest, (*controls, (first, 1)))

    if array.ndim == 1:
        yield from blocks(array[:half], array[half:])
    elif not array[half:, :half].any():
        yield from blocks(array[:half, :half], array[half:, half:])
    else:
        # Cosine-sine decomposition: between blocks, the first wire turns by an angle that the rest pick.
        after, angles, before = cossin(array, p=half, q=half, separate=True)
        yield from blocks(*before)
        for angle, levels in zip(angles, np.ndindex((2,) * len(rest)), strict=True):
            yield from _rotation("ry", 2 * angle, [first], (*controls, *zip(rest, levels, strict=True)))
        yield from blocks(*after)


def _one_qubit(matrix: NDArray[np.complex128], wire: str, controls: _Controls) -> Iterator[str]:
    """Write exp(iγ) rz(φ) ry(θ) rz(λ). The angles follow from the first column, once γ is divided out."""
    phase = cmath.phase(np.linalg.det(matrix)) / 2
    top, bottom = matrix[:, 0] * cmath.exp(-1j * phase)
    total, difference = -cmath.phase(top), cmath.phase(bottom)
    if bottom:
        yield from _rotation("rz", total - difference, [wire], controls)
        yield from _rotation("ry", 2 * math.atan2(abs(bottom), abs(top)), [wire], controls)
        yield from _rotation("rz", total + difference, [wire], controls)
    else:
        yield from _rotation("rz", 2 * total, [wire], controls)
    yield from _rotation("gphase", phase, [], controls)


def _rotation(name: str, angle: float, wires: list[str], controls: _Controls) -> Iterator[str]:
    if angle:
        yield call(name, [repr(float(angle))], wires, controls)
