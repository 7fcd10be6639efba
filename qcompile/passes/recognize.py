"""Recognise Pauli rotations that were written out as basis changes, CX ladders and an RZ."""

import cmath
import math
from bisect import insort
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from itertools import product as pairs
from typing import NamedTuple

import numpy as np

from qcompile.ir.expression import scale
from qcompile.ir.gate_algebra import without_controls
from qcompile.ir.interpreter import word_matrix
from qcompile.ir.masks import mask_of, wires_of
from qcompile.ir.module import Module, takes_module
from qcompile.ir.operations import Dense, Diagonal, Gate, Operation, Permutation, Rotation, Term
from qcompile.ir.transform import derived_from, map_runs, map_wires
from qcompile.passes.matrices import product

_TOLERANCE = 1e-14


class _Conjugation(NamedTuple):
    """What a pair of Clifford gates, inverse to each other up to a phase, does to the words between them."""

    images: dict[tuple[int, int], tuple[int, int, int]]
    """From a word's flips and signs to its image's, and the image's factor of ±1."""
    phase: float


@takes_module
def recognize_rotations(module: Module) -> Module:
    """Peel matching Clifford gates off both sides of a rotation, from the inside out.

    It runs before cancellation, which would take one gate from each of two neighbouring patterns.
    """
    # A bit must stay a control, so it does not count as a qubit.
    dims = tuple(0 if module.is_bit(wire) else levels for wire, levels in enumerate(module.dims))
    return replace(module, body=map_runs(module.body, lambda run: _Peeler(dims).peel(run)))


class _Peeler:
    def __init__(self, dims: tuple[int, ...]) -> None:
        self._dims = dims
        self._kept: list[Operation | None] = []
        self._stacks: dict[int, list[int]] = defaultdict(list)  # wire -> the positions that touch it
        self._phases: list[Operation] = []

    def peel(self, run: list[Operation]) -> list[Operation]:
        for operation in run:
            wires = wires_of(operation.moves | operation.reads)
            if not (0 < len(wires) <= 2 and self._close(operation, wires)):
                for wire in wires:
                    self._stacks[wire].append(len(self._kept))
                self._kept.append(operation)
        return [operation for operation in self._kept if operation is not None] + self._phases

    def _close(self, closer: Operation, wires: tuple[int, ...]) -> bool:
        """If the gate undoes an earlier one, with just a rotation between them on each wire, remove both."""
        if not _may_be_clifford(closer) or any(self._dims[wire] != 2 for wire in wires):
            return False
        tops = [self._stacks[wire][-2:] for wire in wires]
        start = min(set(tops[0]).intersection(*tops), default=None)
        inner = {position for top in tops for position in top if start is not None and position > start}
        if start is None or not inner:
            return False
        opener, rotations = self._kept[start], [self._kept[position] for position in inner]
        assert opener is not None
        if opener.moves != closer.moves or opener.reads != closer.reads or not _may_be_clifford(opener):
            return False
        if not all(map(self._is_single_word, rotations)):
            return False
        names = {wire: position for position, wire in enumerate(wires)}
        conjugation = _conjugation(map_wires(opener, names), map_wires(closer, names), len(wires))
        if conjugation is None:
            return False
        self._put(start, None)
        if conjugation.phase:
            self._phases.append(derived_from(Rotation(0, (Term(-2 * conjugation.phase, 0),)), opener, closer))
        for position, rotation in zip(inner, rotations, strict=True):
            assert isinstance(rotation, Rotation)
            *phase, term = without_controls(rotation).terms  # a phase gate is an RZ and a global phase
            self._phases += [Rotation(0, (part,), origins=rotation.origins) for part in phase]
            conjugated = _conjugated(rotation.flips, term, wires, conjugation)
            self._put(position, derived_from(conjugated, opener, rotation, closer))
        return True

    def _is_single_word(self, operation: Operation | None) -> bool:
        if not isinstance(operation, Rotation) or len(operation.terms) > 1:
            return False
        if not operation.controls:
            return True
        (wire, _), *others = operation.controls
        return not (others or operation.flips or operation.terms[0].signs) and self._dims[wire] == 2

    def _put(self, position: int, operation: Operation | None) -> None:
        old = self._kept[position]
        before = old.moves | old.reads if old else 0
        after = operation.moves | operation.reads if operation else 0
        for wire in wires_of(before & ~after):
            stack = self._stacks[wire]
            del stack[-1 if stack[-1] == position else -2]
        for wire in wires_of(after & ~before):
            insort(self._stacks[wire], position)
        self._kept[position] = operation


def _may_be_clifford(operation: Operation) -> bool:
    if isinstance(operation, Rotation):
        weights = (term.weight for term in operation.terms)
        return all(isinstance(weight, float) and abs(math.sin(2 * weight)) < _TOLERANCE for weight in weights)
    return isinstance(operation, Dense | Diagonal | Permutation)


def _conjugated(flips: int, term: Term, wires: tuple[int, ...], conjugation: _Conjugation) -> Rotation:
    def local(mask: int) -> int:
        return mask_of(position for position, wire in enumerate(wires) if mask >> wire & 1)

    def replaced(mask: int, part: int) -> int:
        return mask & ~mask_of(wires) | mask_of(wires[position] for position in wires_of(part))

    new_flips, new_signs, factor = conjugation.images[local(flips), local(term.signs)]
    return Rotation(
        replaced(flips, new_flips), (Term(scale(factor, term.weight), replaced(term.signs, new_signs)),)
    )


@lru_cache(maxsize=256)
def _conjugation(opener: Gate, closer: Gate, width: int) -> _Conjugation | None:
    wires, dims = tuple(range(width)), (2,) * width
    both, matrix = product([opener, closer], wires, dims), product([closer], wires, dims)
    if np.abs(both - both[0, 0] * np.eye(len(both))).max() > _TOLERANCE:
        return None
    words = {
        (flips, signs): word_matrix(flips, signs, width)
        for flips, signs in pairs(range(1 << width), repeat=2)
    }
    images = {}
    for word, before in words.items():
        after = matrix @ before @ matrix.conj().T
        image = max(words, key=lambda other: abs(np.vdot(words[other], after)))
        factor = round(np.vdot(words[image], after).real / len(after))
        if np.abs(after - factor * words[image]).max() > _TOLERANCE:
            return None
        images[word] = (*image, factor)
    phase = cmath.phase(both[0, 0])
    return _Conjugation(images, phase if abs(phase) > _TOLERANCE else 0.0)
