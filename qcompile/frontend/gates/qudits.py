"""Lower the gates for qudits to the IR."""

import numpy as np
from numpy.typing import NDArray

from qcompile.frontend.gates.table import GATES, Instruction
from qcompile.ir.expression import scale
from qcompile.ir.operations import (
    Constant,
    Controls,
    Dense,
    Diagonal,
    Gate,
    LevelRotation,
    Permutation,
    Rotation,
    Term,
)


def roots_of_unity(powers: NDArray[np.int64], dimension: int) -> NDArray[np.complex128]:
    """Return ω to each power. The values ±1 and ±i are exact, so that kernels can skip their zero parts."""
    powers = powers % dimension
    roots = np.exp(2j * np.pi * powers / dimension)
    exact: NDArray[np.complex128] = np.where(4 * powers % dimension == 0, np.rint(roots), roots)
    return exact


def _shift(wire: int, steps: int, dimension: int, controls: Controls) -> list[Gate]:
    images = tuple((level + steps) % dimension for level in range(dimension))
    return [Permutation((wire,), images, controls)] if steps % dimension else []


def _with_level(controls: Controls, wire: int, level: int) -> Controls:
    return tuple(sorted([*controls, (wire, level)]))


def lower_qudit_gate(instruction: Instruction, dims: tuple[int, ...]) -> list[Gate]:
    name, wires, controls, power = instruction.name, instruction.wires, instruction.controls, instruction.data
    assert isinstance(power, int)
    dimension = dims[wires[-1]]
    levels = np.arange(dimension)
    if name == "shift":
        return _shift(wires[0], power, dimension, controls)
    if name == "clock":
        return [Diagonal(wires, Constant(roots_of_unity(power * levels, dimension)), controls)]
    if name == "fourier":
        matrix = roots_of_unity(power * np.outer(levels, levels), dimension) / np.sqrt(dimension)
        return [Dense(wires, Constant(matrix), controls)]
    # csum becomes one controlled shift for each level of its first wire. That wire is then only a control,
    # and a control needs no place in a tile.
    source, target = wires
    return [
        gate
        for level in range(1, dims[source])
        for gate in _shift(target, power * level, dimension, _with_level(controls, source, level))
    ]


def lower_level_rotation(instruction: Instruction, dims: tuple[int, ...]) -> list[Gate]:
    (angle,), (wire,), controls = instruction.angles, instruction.wires, instruction.controls
    name, levels = instruction.name, instruction.data
    assert isinstance(levels, tuple)
    if dims[wire] == 2:
        if levels == (1, 0) and name != "rx":  # exchanging a qubit's levels negates Y and Z
            angle = scale(-1.0, angle)
        return list(GATES[name].lower((angle,), (wire,), controls))
    if name != "rz":
        return [LevelRotation(wire, levels, name == "ry", angle, controls)]
    return [
        Rotation(0, (Term(scale(sign, angle), 0),), _with_level(controls, wire, level))
        for sign, level in zip((1.0, -1.0), levels, strict=True)
    ]
