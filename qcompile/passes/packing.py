"""Store a few qudits as qubits, so that a register with too few qubits can still fill a vector's lanes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from qcompile.ir.expression import scale
from qcompile.ir.interpreter import word_matrix
from qcompile.ir.limits import DEFAULT_LIMITS, Limits
from qcompile.ir.masks import mask_of, wires_of
from qcompile.ir.module import Module, takes_module
from qcompile.ir.operations import (
    Constant,
    Dense,
    Diagonal,
    LevelRotation,
    Linear,
    Matrix,
    ObserveMatrix,
    Operation,
    Permutation,
    Rotation,
    Summand,
    Term,
)
from qcompile.ir.transform import derived_from, map_operations

_OnWires: TypeAlias = Dense | Diagonal | Permutation | Linear | Matrix | ObserveMatrix

_MOST_LEVELS = 16
_MOST_GROWTH = 1.8
"""What the unused levels may multiply the state's size by: enough for two qutrits, or any one qudit."""
_FEWEST_AMPLITUDES = 256
"""A smaller state spends its time on coefficients, of which each lane needs its own."""


@takes_module
def pack_qudits(module: Module, limits: Limits = DEFAULT_LIMITS) -> Module:
    """Pack the qudits that waste least, as long as the wider vectors gain more than the padding costs."""
    dims, layout = list(module.dims), module.stored_wires
    if module.packed or math.prod(dims[wire] for wire in layout) < _FEWEST_AMPLITUDES:
        return module
    qubits, growth = sum(dims[wire] == 2 for wire in layout), 1.0
    packed: dict[int, tuple[int, ...]] = {}
    candidates = (wire for wire in reversed(layout) if 2 < dims[wire] <= _MOST_LEVELS)
    for wire in sorted(candidates, key=lambda wire: _padding(dims[wire])):
        size, padding = (dims[wire] - 1).bit_length(), _padding(dims[wire])
        if 2 ** min(size, limits.lanes - qubits) <= padding or growth * padding > _MOST_GROWTH:
            break
        packed[wire] = tuple(range(len(dims), len(dims) + size))
        dims += [2] * size
        qubits, growth = qubits + size, growth * padding
    if not packed:
        return module
    rewrite, added = _Packer(module.dims, packed).rewrite, range(len(module.dims), len(dims))
    readouts = module.readouts
    if not module.doubled:  # on a density matrix, observables are read by index and not by kernels
        readouts = tuple(replace(readout, body=map_operations(readout.body, rewrite)) for readout in readouts)
    stored = (qubit for qubits in reversed(packed.values()) for qubit in qubits)
    return replace(
        module,
        dims=tuple(dims),
        body=map_operations(module.body, rewrite),
        readouts=readouts,
        fresh=module.fresh | mask_of(added),
        packed=tuple(packed.items()),
        layout=(*(wire for wire in layout if wire not in packed), *stored),
    )


def _padding(levels: int) -> float:
    return (1 << (levels - 1).bit_length()) / levels


class _Packer:
    """The unused levels hold zeros. Each matrix is padded with the identity, which keeps it unitary."""

    def __init__(self, dims: tuple[int, ...], packed: dict[int, tuple[int, ...]]) -> None:
        self._dims, self._packed, self._mask = dims, packed, mask_of(packed)

    def rewrite(self, operation: Operation) -> list[Operation]:
        if not (operation.moves | operation.reads) & self._mask:
            return [operation]
        controls = tuple(sorted(pair for control in operation.controls for pair in self._digits(*control)))
        operation = replace(operation, controls=controls)
        if isinstance(operation, LevelRotation) and operation.wire in self._packed:
            return [derived_from(self._rotation(operation), operation)]
        if isinstance(operation, _OnWires):
            return [self._padded(operation) if mask_of(operation.wires) & self._mask else operation]
        return [operation]

    def _digits(self, wire: int, level: int) -> Iterator[tuple[int, int]]:
        if wire not in self._packed:
            yield wire, level
        for bit, qubit in enumerate(self._packed.get(wire, ())[::-1]):
            yield qubit, level >> bit & 1

    def _rotation(self, gate: LevelRotation) -> Rotation:
        """The Pauli words that sum to the generator. They all flip the qubits in which the levels differ."""
        qubits, (first, second) = self._packed[gate.wire], gate.levels
        flips = mask_of(len(qubits) - 1 - bit for bit in wires_of(first ^ second))
        terms = []
        for signs in range(1 << len(qubits)):
            entry = word_matrix(flips, signs, len(qubits))[second, first]
            if share := 2 * float(entry.imag if gate.imaginary else entry.real) / (1 << len(qubits)):
                terms.append(Term(scale(share, gate.angle), mask_of(qubits[k] for k in wires_of(signs))))
        return Rotation(mask_of(qubits[k] for k in wires_of(flips)), tuple(terms), gate.controls)

    def _padded(self, operation: _OnWires) -> Operation:
        shape = [self._dims[wire] for wire in operation.wires]
        room = [1 << len(self._packed[w]) if w in self._packed else self._dims[w] for w in operation.wires]
        used = np.arange(math.prod(room)).reshape(room)[tuple(map(slice, shape))].ravel()
        wires = tuple(each for wire in operation.wires for each in self._packed.get(wire, (wire,)))
        size = math.prod(room)

        def embedded(matrix: Constant, around: NDArray[np.complex128]) -> Constant:
            around[np.ix_(*[used] * around.ndim)] = matrix.array
            return Constant(around)

        if isinstance(operation, Dense):
            return replace(
                operation, wires=wires, matrix=embedded(operation.matrix, np.eye(size, dtype=complex))
            )
        if isinstance(operation, Diagonal):
            return replace(
                operation, wires=wires, entries=embedded(operation.entries, np.ones(size, complex))
            )
        if isinstance(operation, Permutation):
            images = np.arange(size)
            images[used] = used[list(operation.images)]
            return replace(operation, wires=wires, images=tuple(images.tolist()))
        if isinstance(operation, Matrix):
            places = used.tolist()
            entries = (
                each._replace(row=places[each.row], column=places[each.column]) for each in operation.entries
            )
            return replace(operation, wires=wires, entries=tuple(entries))
        summands = (
            Summand(weight, embedded(matrix, np.zeros((size, size), complex)))
            for weight, matrix in operation.summands
        )
        return replace(operation, wires=wires, summands=tuple(summands))
