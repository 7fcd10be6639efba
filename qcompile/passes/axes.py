"""What an operation does to the *axes* of an observable, as that is carried back through a circuit.

On each wire an observable is absent, or is built from the identity and one operator n·σ, whose direction n
is its axis there, or is `ANY`. A gate that is diagonal along the observable's axes cannot change it. Constant
gates on one wire only turn an axis, so this holds in whichever basis the gates are written.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import product as all_pairs
from typing import Literal, TypeAlias

import numpy as np

from qcompile.ir.channels import superoperator
from qcompile.ir.expression import Scalar, add, scale
from qcompile.ir.gate_algebra import without_controls
from qcompile.ir.interpreter import word_matrix
from qcompile.ir.masks import mask_of, wires_of
from qcompile.ir.operations import (
    Branch,
    Channel,
    Constant,
    Dense,
    Gate,
    Observe,
    Operation,
    Rotation,
    Summand,
)
from qcompile.ir.transform import derived_from, map_wires
from qcompile.passes.matrices import Matrix, is_constant, product, simplest_gate
from qcompile.passes.pairs import group_pairs

Axis: TypeAlias = tuple[float, ...]
Axes: TypeAlias = dict[int, Axis]
"""By wire. A wire on which the observable is absent has no entry."""
Need: TypeAlias = Literal["none", "part", "whole"]
"""How much of a `Link` a cone needs. "part" is what `Link.part` gives, which adds no wire to the cone."""

X, Y, Z, ANY = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), ()
_LETTERS = {(1, 0): X, (1, 1): Y, (0, 1): Z}
_PAULIS = np.array([word_matrix(flips, signs, 1) for flips, signs in _LETTERS])
_ROUNDING = 1e-12
_LONGEST_ENTANGLER = 24
"""Three entangling gates make any gate on two qubits, with up to five on each qubit between them."""


def _is_along(first: Axis, second: Axis) -> bool:
    if not first or not second:
        return False
    opposite = [-each for each in second]
    return first is second or min(math.dist(first, second), math.dist(first, opposite)) < _ROUNDING


def joined(axes: Axes, more: Axes) -> Axes:
    """The axes of a sum or a product of two operators."""
    return axes | {
        wire: axis if _is_along(axes.get(wire, axis), axis) else ANY for wire, axis in more.items()
    }


def axes_of(operation: Operation, dims: Sequence[int]) -> Axes:
    """A qudit has only the axis Z, which there stands for anything diagonal."""
    axes: Axes = {wire: Z for wire, _ in operation.controls}
    if isinstance(operation, Rotation | Observe):
        for _, signs, _ in operation.terms:
            wires = wires_of(operation.flips | signs)
            axes = joined(axes, {w: _LETTERS[operation.flips >> w & 1, signs >> w & 1] for w in wires})
        return axes
    for wire in wires_of(operation.moves | operation.reads):
        is_flip = not operation.reads >> wire & 1 and dims[wire] == 2
        axes[wire] = Z if not operation.moves >> wire & 1 else X if is_flip else ANY
    return axes


class Link:
    """Operations that a cone takes or leaves together. They are diagonal along each axis but `ANY`."""

    def __init__(self, body: Sequence[Operation], axes: Axes) -> None:
        self.body, self.axes = body, axes

    def carry_back(self, axes: Axes) -> Need:
        """Change an observable's axes after the link into those before it."""
        clashes = [wire for wire, own in self.axes.items() if wire in axes and not _is_along(axes[wire], own)]
        if not clashes:
            return "none"
        for wire, own in self.axes.items():
            axes[wire] = ANY if wire in clashes else own
        return "whole"

    def part(self, wires: Container[int]) -> Sequence[Operation]:
        return self.body


class _Turn(Link):
    """A constant gate on one qubit."""

    def __init__(self, gate: Gate, wire: int) -> None:
        super().__init__([gate], {wire: ANY})
        self._wire, self._gate = wire, map_wires(gate, {wire: 0})

    def carry_back(self, axes: Axes) -> Need:
        after = axes[self._wire]
        before = axes[self._wire] = after and _turned(self._gate, after)
        return "none" if after and math.dist(before, after) < _ROUNDING else "whole"


@lru_cache(maxsize=4096)
def _turned(gate: Gate, axis: Axis) -> Axis:
    matrix = product([gate], (0,), (2,))
    return _direction(matrix.conj().T @ _operator(axis) @ matrix)


def _operator(axis: Axis) -> Matrix:
    operator: Matrix = np.tensordot(axis, _PAULIS, 1)
    return operator


def _direction(operator: Matrix) -> Axis:
    return tuple((np.einsum("pij,ji->p", _PAULIS, operator).real / 2).tolist())


class _Entangler(Link):
    """Gates on two qubits that are diagonal along some axes, but for a constant turn of each qubit."""

    def __init__(self, body: Sequence[Operation], after: Axes, before: Axes) -> None:
        super().__init__(body, after)
        self._before = before

    def carry_back(self, axes: Axes) -> Need:
        need = super().carry_back(axes)
        for wire, before in self._before.items():
            if axes.get(wire):
                axes[wire] = before
        return "part" if need == "none" else need

    def part(self, wires: Container[int]) -> Sequence[Operation]:
        """The one-qubit gates that are left if the diagonal gate is dropped."""
        turns = []
        for wire in self.axes:
            after, before = (np.linalg.eigh(_operator(each[wire]))[1] for each in (self.axes, self._before))
            if wire in wires and (turn := simplest_gate(after @ before.conj().T, (wire,))):
                turns.append(derived_from(turn, *self.body))
        return turns


@lru_cache(maxsize=1024)
def _carried_axis(gates: tuple[Gate | tuple[int, int], ...], wire: int) -> tuple[Axis, Axis] | None:
    """The one axis of wire 0 or 1 that stays on that wire, after the gates and before them.

    A pair of masks stands for a rotation about that word by any angle.
    """
    basis = np.array([word_matrix(flips << wire, signs << wire, 2) for flips, signs in _LETTERS])
    images, faults = basis, []
    for gate in reversed(gates):
        if isinstance(gate, tuple):
            word = word_matrix(*gate, 2)
            faults.append(images @ word - word @ images)
        else:
            matrix = product([gate], (0, 1), (2, 2))
            images = matrix.conj().T @ images @ matrix
    local = np.einsum("pij,aji->ap", basis, images).real / 4
    faults.append(images - np.tensordot(local, basis, 1))
    vectors, sizes, _ = np.linalg.svd(np.hstack(faults).reshape(3, -1).view(np.float64), full_matrices=False)
    if not sizes[2] < _ROUNDING < sizes[1]:
        return None
    return tuple(vectors[:, 2].tolist()), tuple((vectors[:, 2] @ local).tolist())


def _as_entangler(group: list[Operation], wires: tuple[int, ...]) -> _Entangler | None:
    gates: list[Gate | tuple[int, int]] = []
    for operation in group:
        gate = map_wires(operation, {wire: position for position, wire in enumerate(wires)})
        if isinstance(gate, Gate) and is_constant(gate):
            gates.append(gate)
        elif isinstance(gate, Rotation):
            gates += [(gate.flips, term.signs) for term in without_controls(gate).terms]
        else:
            return None
    first, second = (_carried_axis(tuple(gates), position) for position in (0, 1))
    if first is None or second is None:
        return None
    after, before = (dict(zip(wires, pair, strict=True)) for pair in zip(first, second, strict=True))
    return _Entangler(group, after, before)


class _Noise(Link):
    """A channel on one qubit."""

    def __init__(self, channel: Channel) -> None:
        super().__init__([channel], {channel.wires[0]: ANY})
        self._branches = channel.branches

    def carry_back(self, axes: Axes) -> Need:
        (wire,) = self.axes
        if axes[wire] and not _keeps_axis(self._branches, axes[wire]):
            axes[wire] = ANY
        return "whole"


@lru_cache(maxsize=4096)
def _keeps_axis(branches: tuple[Branch, ...], axis: Axis) -> bool:
    for _, matrix in superoperator(Channel((0,), branches), 1):
        image = (matrix.array.conj().T @ _operator(axis).ravel()).reshape(2, 2)
        if np.abs(image @ _operator(axis) - _operator(axis) @ image).max() > _ROUNDING:
            return False
    return True


class _PauliNoise(Link):
    """A channel on several qubits that only scales each Pauli word, and so never widens one."""

    def __init__(self, channel: Channel, chances: dict[tuple[int, int], Scalar]) -> None:
        super().__init__([channel], dict.fromkeys(channel.wires, ANY))
        self._chances = chances
        errors = [chance for word, chance in chances.items() if any(word)]
        self._is_uniform = len(errors) == 4 ** len(channel.wires) - 1 and len(set(errors)) == 1

    def carry_back(self, axes: Axes) -> Need:
        for wire in self.axes if not self._is_uniform else ():
            if wire in axes and not any(_is_along(axes[wire], letter) for letter in (X, Y, Z)):
                axes[wire] = ANY
        return "part"

    def part(self, wires: Container[int]) -> Sequence[Operation]:
        """What is left of the channel when the other wires are traced out."""
        kept = {position: wire for position, wire in enumerate(self.axes) if wire in wires}
        if len(kept) == len(self.axes):
            return self.body
        chances: dict[tuple[int, ...], Scalar] = defaultdict(float)
        for word, chance in self._chances.items():
            rest = tuple(mask_of(new for new, old in enumerate(kept) if mask >> old & 1) for mask in word)
            chances[rest] = add(chances[rest], chance)
        branches = tuple(
            Branch(chance, (Summand(1.0, Constant(word_matrix(flips, signs, len(kept)))),))
            for (flips, signs), chance in chances.items()
        )
        return [Channel(tuple(kept.values()), branches, origins=self.body[0].origins)]


@lru_cache(maxsize=256)
def _as_word(matrix: Constant) -> tuple[int, int, float] | None:
    """The word that a matrix is a multiple of, and the squared size of that multiple."""
    size = len(matrix.array)
    for flips, signs in all_pairs(range(size), repeat=2):
        word = word_matrix(flips, signs, size.bit_length() - 1)
        factor = np.vdot(word, matrix.array) / size
        if np.abs(matrix.array - factor * word).max() <= 1e-15 * abs(factor):
            return flips, signs, float(abs(factor) ** 2)
    return None


def _as_pauli_noise(channel: Channel) -> _PauliNoise | None:
    chances: dict[tuple[int, int], Scalar] = defaultdict(float)
    for chance, ((factor, matrix), *others), _ in channel.branches:
        word = _as_word(matrix)
        if others or word is None or not isinstance(factor, float):
            return None
        chances[word[:2]] = add(chances[word[:2]], scale(factor * factor * word[2], chance))
    return _PauliNoise(channel, chances)


def links_of(run: Sequence[Operation], dims: Sequence[int], bits: int) -> Iterator[Link]:
    def are_qubits(wires: tuple[int, ...]) -> bool:
        return all(dims[wire] == 2 and not bits >> wire & 1 for wire in wires)

    def link_of(operation: Operation) -> Link:
        wires = wires_of(operation.moves | operation.reads)
        if wires and are_qubits(wires):
            if isinstance(operation, Channel) and len(wires) == 1:
                return _Noise(operation)
            if isinstance(operation, Channel) and (noise := _as_pauli_noise(operation)):
                return noise
            if len(wires) == 1 and isinstance(operation, Gate) and is_constant(operation):
                return _Turn(operation, wires[0])
        return Link([operation], axes_of(operation, dims))

    for group in group_pairs(run):
        wires, links = wires_of(group[0].moves | group[0].reads), list[Link]()
        while group:
            last = _last_entangler(group, wires) if len(wires) == 2 and are_qubits(wires) else None
            links.append(last or link_of(group[-1]))
            del group[-len(links[-1].body) :]
        yield from reversed(links)


def _last_entangler(group: list[Operation], wires: tuple[int, ...]) -> _Entangler | None:
    """The longest tail of a pair's gates that is an `_Entangler`.

    A last gate is not tried alone unless it is `Dense`, since `axes_of` reads the axes of any other.
    """
    start = max(len(group) - _LONGEST_ENTANGLER, 0)
    on_both = [k for k in range(start, len(group)) if (group[k].moves | group[k].reads).bit_count() == 2]
    if on_both[-1:] != [len(group) - 1]:
        return None
    starts = on_both if isinstance(group[-1], Dense) else on_both[:-1]
    return next(filter(None, (_as_entangler(group[k:], wires) for k in starts)), None)
