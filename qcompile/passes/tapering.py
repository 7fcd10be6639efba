"""Use each symmetry G of the state to do without one wire, its pivot.

If G flips the pivot, the amplitudes with the pivot at 1 follow from those with it at 0, and only these are
kept. If G is made of Zs, the pivot's level follows from the others. In both cases G acts as 1 on the state,
so a word of a rotation or an observable may be multiplied by G. That is done to each word that flips the
pivot, or in the second case to each that has Z or Y on it. The pivot is then left out of the word.

This pass runs after the sweeps are scheduled. A rewritten word may span every wire. The scheduler judges by
wires alone, so it would move no gate past such a word.
"""

import cmath
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from qcompile.ir.expression import scale
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import DEFAULT_LIMITS, Limits
from qcompile.ir.masks import mask_of, parity, wires_of
from qcompile.ir.module import Loop, Module, Node, Sweep, takes_module
from qcompile.ir.operations import Dense, Observe, Operation, Permutation, Rotation, Term
from qcompile.ir.transform import derived_from, executed, moved_wires, operations
from qcompile.passes.grouping import Group
from qcompile.passes.sweeps import sweeps_of
from qcompile.passes.symmetries import Symmetry, find_symmetries, keeps_pivots

_RESTORING_WORK = 24
"""Bringing the pivots back takes a pass over the state, which costs about as much as so many operations."""


@takes_module
def taper_wires(
    module: Module, limits: Limits = DEFAULT_LIMITS, symmetries: Sequence[Symmetry] | None = None
) -> Module:
    """The pivots leave the layout. If a readout needs the whole state, they stay at level 0 until the end."""
    if symmetries is None:
        module, symmetries = find_symmetries(module)
    is_kept, pivots = keeps_pivots(module), mask_of(each.pivot for each in symmetries)
    if not symmetries or (is_kept and _saved_work(module, pivots) < _RESTORING_WORK):
        return module
    taperer = _Taperer(module, symmetries)
    body = taperer.body(module.body)
    if is_kept:
        restoring = [gate for symmetry in symmetries for gate in _restoring_gates(symmetry)]
        last = sweeps_of(restoring, 0, Geometry(module), limits, True) if module.has(Sweep) else restoring
        return replace(module, body=body + tuple(last), layout=module.stored_wires)
    readouts = tuple(replace(readout, body=taperer.body(readout.body)) for readout in module.readouts)
    layout = tuple(wire for wire in module.stored_wires if not pivots >> wire & 1)
    return replace(module, body=body, readouts=readouts, layout=layout) if layout else module


def _saved_work(module: Module, pivots: int) -> float:
    """The saving, in operations on the whole state. A pivot saves nothing until a gate has moved it."""
    inactive, saved = mask_of(Geometry(module).outer_wires), 0.0
    for node in module.body:
        inactive &= ~moved_wires([node])
        count = sum(repeats for each, repeats in executed([node]) if isinstance(each, Operation))
        saved += count * 0.5 ** inactive.bit_count() * (1 - 0.5 ** (pivots & ~inactive).bit_count())
    return saved


def _product(flips: int, signs: int, other_flips: int, other_signs: int) -> tuple[int, int, int]:
    """The masks of the product of two words, and the power of i before it. A word is i^Ys·X^flips·Z^signs."""
    new_flips, new_signs = flips ^ other_flips, signs ^ other_signs
    ys = (flips & signs).bit_count() + (other_flips & other_signs).bit_count()
    return (
        new_flips,
        new_signs,
        (ys + 2 * parity(signs & other_flips) - (new_flips & new_signs).bit_count()) % 4,
    )


def _restoring_gates(symmetry: Symmetry) -> Iterator[Operation]:
    """The gates that turn the tapered state, with its pivot at level 0, into the whole state."""
    pivot, is_negated = 1 << symmetry.pivot, parity(symmetry.negated)
    if symmetry.flips:
        # With the pivot at 0, (1 + G)/√2 is a quarter turn about i·G·Z.
        flips, signs, power = _product(symmetry.flips, symmetry.signs, 0, pivot)
        is_reversed = (power == 1) != is_negated
        yield Rotation(flips, (Term(-math.pi / 2 if is_reversed else math.pi / 2, signs),))
        return
    if is_negated:
        yield Permutation((symmetry.pivot,), (1, 0))
    for wire in wires_of(symmetry.signs & ~pivot):
        yield Permutation((symmetry.pivot,), (1, 0), ((wire, 1),))


class _Taperer:
    """It rewrites the operations in the order in which they run, and notes which wires have been prepared."""

    def __init__(self, module: Module, symmetries: Sequence[Symmetry]) -> None:
        self._symmetries, self._geometry = symmetries, Geometry(module)
        self._pivots = mask_of(each.pivot for each in symmetries)
        self._moved = 0

    def body(self, body: Iterable[Node]) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for node in body:
            if isinstance(node, Operation):
                nodes += self._operation(node)
                self._moved |= node.moves
            elif isinstance(node, Loop | Sweep) and (inner := self.body(node.body)):
                nodes.append(
                    self._sweep(node, inner) if isinstance(node, Sweep) else replace(node, body=inner)
                )
        return tuple(nodes)

    def _sweep(self, sweep: Sweep, body: tuple[Node, ...]) -> Sweep:
        """Give the sweep a tile for its new words, padded to the old size with old and then active wires."""
        geometry = self._geometry
        needed = [
            direction & ~geometry.lane_mask for each in operations(body) for direction in each.directions
        ]
        tile = Group(geometry, 0, 1, start=needed)
        old = [direction for direction in sweep.tile if direction.bit_count() == 1]
        old.sort(key=lambda direction: geometry.strides[direction.bit_length() - 1])
        active = [1 << wire for wire in geometry.outer_wires if (self._moved | geometry.tangents) >> wire & 1]
        tangents = [direction for direction in old if direction & geometry.tangents]
        tile.span = tile.span.extended(tangents)
        tile.pad((each for each in old + active if not each & self._pivots), geometry.size(sweep.tile))
        return replace(sweep, tile=tile.span.reduced(), body=body)

    def _operation(self, operation: Operation) -> list[Operation]:
        if isinstance(operation, Dense) and operation.moves & self._pivots:  # a pivot's preparation
            # Only its phase remains: that of the amplitude at level 0, unless it prepares level 1.
            first, second = operation.matrix.array[:, 0]
            phase = cmath.phase(first if abs(first) > 0.5 else second)
            return [derived_from(Rotation(0, (Term(-2 * phase, 0),)), operation)] if phase else []
        if not isinstance(operation, Rotation | Observe):
            return [operation]
        for symmetry in self._symmetries:
            tapered = self._without_pivot(operation, symmetry)
            if tapered is None:
                return []
            operation = tapered
        return [operation]

    def _without_pivot(self, operation: Rotation | Observe, symmetry: Symmetry) -> Rotation | Observe | None:
        pivot = 1 << symmetry.pivot
        present = self._moved | ~symmetry.prepared  # the wires that are not waiting for their preparation
        if isinstance(operation, Rotation) and not (operation.moves | operation.reads) & pivot:
            return operation
        own_flips, own_signs = symmetry.flips & present, symmetry.signs & present
        # Where a controlled operation acts, a Z on one of its controls is just a sign.
        controls = mask_of(wire for wire, _ in operation.controls)
        at_one = mask_of(wire for wire, level in operation.controls if level)
        negated = (symmetry.negated & present) ^ (at_one & own_signs)
        flips, terms = operation.flips, []
        for weight, signs, output in operation.terms:
            if isinstance(operation, Observe) and parity((operation.flips & own_signs) ^ (signs & own_flips)):
                continue  # it anticommutes with the symmetry, so its expectation value is 0
            if (operation.flips if symmetry.flips else signs) & pivot:
                flips, signs, power = _product(operation.flips, signs, own_flips, own_signs)
                is_negated = (power == 2) != parity(negated)
                weight = scale(-1.0, weight) if is_negated else weight
            terms.append(Term(weight, signs & ~pivot & ~controls, output))
        return replace(operation, flips=flips & ~pivot, terms=tuple(terms)) if terms else None
