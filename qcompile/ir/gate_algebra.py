"""Gates made from gates: their controlled forms, inverses and conjugates."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from qcompile.ir.expression import scale
from qcompile.ir.operations import (
    Block,
    Constant,
    Controls,
    Dense,
    Diagonal,
    Gate,
    LevelRotation,
    Matrix,
    Permutation,
    Rotation,
    Term,
)
from qcompile.ir.transform import AnyOperation, map_weights

AnyGate = TypeVar("AnyGate", bound=Gate)
AnyGateOrMatrix = TypeVar("AnyGateOrMatrix", bound=Gate | Matrix)


def controlled(gate: AnyOperation, controls: Controls) -> AnyOperation:
    return replace(gate, controls=tuple(sorted(gate.controls + controls))) if controls else gate


def inverse(gate: AnyGate) -> AnyGate:
    if isinstance(gate, Rotation | LevelRotation):
        return map_weights(gate, lambda angle: scale(-1.0, angle))
    if isinstance(gate, Diagonal):
        return replace(gate, entries=Constant(gate.entries.array.conj()))
    if isinstance(gate, Permutation):
        return replace(gate, images=tuple(np.argsort(gate.images).tolist()))
    if isinstance(gate, Dense):
        return replace(gate, matrix=Constant(gate.matrix.array.conj().T))
    return replace(gate, members=tuple(inverse(member) for member in reversed(gate.members)))


def conjugate(gate: AnyGateOrMatrix) -> AnyGateOrMatrix:
    """The gate whose matrix is the complex conjugate of this one's."""
    if isinstance(gate, Matrix):
        return replace(
            gate, entries=tuple(each._replace(imag=scale(-1.0, each.imag)) for each in gate.entries)
        )
    if isinstance(gate, Rotation | LevelRotation):
        return gate if gate.imaginary else inverse(gate)
    if isinstance(gate, Dense):
        return replace(gate, matrix=Constant(gate.matrix.array.conj()))
    if isinstance(gate, Block):
        return replace(gate, members=tuple(conjugate(member) for member in gate.members))
    return inverse(gate) if isinstance(gate, Diagonal) else gate


def without_controls(rotation: Rotation) -> Rotation:
    """The same rotation with its qubit controls written as Z words. Each control doubles the terms."""
    terms = rotation.terms
    for wire, level in rotation.controls:  # the projector on a level is (1 ± Z) / 2
        terms = tuple(
            Term(scale(factor, term.weight), term.signs | signs)
            for term in terms
            for factor, signs in ((0.5, 0), (-0.5 if level else 0.5, 1 << wire))
        )
    return replace(rotation, terms=terms, controls=()) if rotation.controls else rotation
