"""Constant unitaries, diagonals and prepared states as rotations and cx gates.

A unitary goes by the quantum Shannon decomposition (Shende, Bullock and Markov, 2006).
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cossin, hadamard, schur

from qcompile._support.arrays import Array
from qcompile.frontend.decomposition.one_qubit import ROUNDING
from qcompile.frontend.decomposition.rules import gate
from qcompile.frontend.gates.table import Instruction, Wires
from qcompile.ir.operations import Constant, Controls


def array_parts(name: str, array: Array, wires: Wires, controls: Controls) -> Iterator[Instruction]:
    """One step of the decomposition. Some of the parts are smaller arrays."""
    if name == "prepare":
        yield from _preparation(array, wires)
    elif name == "diagonal":
        yield from _diagonal(np.angle(array), wires, controls)
    elif np.abs(array - np.diag(array.diagonal())).max() < ROUNDING:
        yield from _diagonal(np.angle(array.diagonal()), wires, controls)
    elif controls:
        eigenvalues, basis = schur(array, output="complex")
        yield _unitary(basis.conj().T, wires)
        yield from _diagonal(np.angle(eigenvalues.diagonal()), wires, controls)
        yield _unitary(basis, wires)
    else:
        last, angles, first = cossin(array, len(array) // 2, len(array) // 2, separate=True)
        yield from _block_diagonal(first[0], first[1], wires)
        yield from _multiplexed("ry", 2 * angles, wires[0], wires[1:])
        yield from _block_diagonal(last[0], last[1], wires)


def _unitary(matrix: Array, wires: Wires) -> Instruction:
    return Instruction("unitary", (), wires, (), Constant(matrix))


def _block_diagonal(at_zero: Array, at_one: Array, wires: Wires) -> Iterator[Instruction]:
    """One of two unitaries on the other wires, by the level of the first wire."""
    squares, basis = schur(at_zero @ at_one.conj().T, output="complex")
    angles = np.angle(squares.diagonal())
    yield _unitary(np.exp(0.5j * angles)[:, None] * basis.conj().T @ at_one, wires[1:])
    yield from _multiplexed("rz", -angles, wires[0], wires[1:])
    yield _unitary(basis, wires[1:])


def _diagonal(angles: Array, wires: Wires, controls: Controls) -> Iterator[Instruction]:
    for last in reversed(range(len(wires))):
        yield from _multiplexed("rz", angles[1::2] - angles[::2], wires[last], wires[:last], controls)
        angles = (angles[::2] + angles[1::2]) / 2
    yield Instruction("gphase", (angles.item(),), (), controls)


def _preparation(state: Array, wires: Wires) -> Iterator[Instruction]:
    is_real = not state.imag.any()
    for place, wire in enumerate(wires):
        halves = state.reshape(2**place, 2, -1)
        sizes = halves[..., 0].real if is_real and place == len(wires) - 1 else np.linalg.norm(halves, axis=2)
        yield from _multiplexed("ry", 2 * np.arctan2(sizes[:, 1], sizes[:, 0]), wire, wires[:place])
    if not is_real:
        yield from _diagonal(np.angle(state), wires, ())


def _multiplexed(
    name: str, angles: Array, wire: int, selectors: Wires, controls: Controls = ()
) -> Iterator[Instruction]:
    """A rotation by `angles[k]`, where k is the number that the selectors spell.

    Each parity of the selectors gets a share of the angles. In Gray code, one cx leads to the next parity.
    """
    shares = hadamard(len(angles), np.int8) @ angles / len(angles)
    parities = [step ^ step >> 1 for step in range(len(angles))]

    def flips(changed: int) -> list[Instruction]:
        return [gate("cx", (each, wire)) for bit, each in enumerate(selectors[::-1]) if changed >> bit & 1]

    current = 0
    for parity in parities:
        if abs(shares[parity]) > ROUNDING:
            yield from flips(current ^ parity)
            yield Instruction(name, (float(shares[parity]),), (wire,), controls)
            current = parity
    yield from flips(current)
