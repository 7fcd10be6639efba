"""Cancel inverses and merge like gates, across the gates that they commute with."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from qcompile.ir.expression import Scalar, add
from qcompile.ir.limits import UNROLLED_LEVELS
from qcompile.ir.masks import Span, wires_of
from qcompile.ir.module import Module, takes_module
from qcompile.ir.operations import Dense, Diagonal, Operation, Permutation, Rotation, Term
from qcompile.ir.transform import derived_from, map_runs
from qcompile.passes.matrices import product, simplest_gate

MOST_WORDS = 5
"""The most independent words in a merged rotation: its angle table doubles with each."""


@takes_module
def cancel_and_merge(module: Module) -> Module:
    """Merge rotations that flip the same wires, and constant gates on the same wires; drop identities."""
    return replace(module, body=map_runs(module.body, lambda run: _merge_run(run, module.dims)))


def sum_terms(terms: Iterable[Term]) -> tuple[Term, ...]:
    """A rotation's terms with each word once, and without those whose constant angle does nothing."""
    angles: dict[int, Scalar] = {}
    for term in terms:
        earlier = angles.get(term.signs)
        angles[term.signs] = term.weight if earlier is None else add(_wrapped(earlier), _wrapped(term.weight))
    return tuple(Term(angle, signs) for signs, angle in angles.items() if not _is_whole_period(angle))


def _wrapped(angle: Scalar) -> Scalar:
    """A huge constant would swallow the digits of what is added to it."""
    if isinstance(angle, float) and abs(angle) > 128:
        return 2 * math.atan2(math.sin(angle / 2), math.cos(angle / 2))
    return angle


def _is_whole_period(angle: Scalar) -> bool:
    # The sine is exact for huge angles too, where a remainder by a rounded 4π is not.
    return isinstance(angle, float) and abs(math.sin(angle / 4)) < 1e-15


class _Kept:
    """The operations kept so far, and for each wire the positions of those that move it and read it."""

    def __init__(self) -> None:
        self.operations: list[Operation | None] = []
        self._movers: dict[int, list[int]] = defaultdict(list)
        self._readers: dict[int, list[int]] = defaultdict(list)

    def put(self, position: int, operation: Operation | None) -> None:
        self.operations[position : position + 1] = [operation]
        if operation is not None:
            for wire in wires_of(operation.moves):
                insort(self._movers[wire], position)
            for wire in wires_of(operation.reads):
                insort(self._readers[wire], position)

    def reaches(self, operation: Operation, position: int) -> bool:
        """Whether the operation commutes with everything after a position."""
        for mask, others in ((operation.moves, self._readers), (operation.reads, self._movers)):
            for wire in wires_of(mask):
                positions = others[wire]
                while positions and self.operations[positions[-1]] is None:
                    positions.pop()
                if positions and positions[-1] > position:
                    return False
        return True


def _merge_run(run: list[Operation], dims: tuple[int, ...]) -> list[Operation]:
    kept = _Kept()
    families: dict[Hashable, list[int]] = defaultdict(list)
    for operation in run:
        if isinstance(operation, Rotation) and all(_is_whole_period(t.weight) for t in operation.terms):
            continue
        family = _family(operation, dims)
        relatives = families[family] if family else []
        if relatives and kept.reaches(operation, relatives[-1]):
            earlier = kept.operations[relatives[-1]]
            assert earlier is not None
            merged = _merge(earlier, operation, dims)
            if not merged:
                kept.put(relatives.pop(), None)
                continue
            if len(merged) == 1:
                kept.put(relatives[-1], derived_from(merged[0], earlier, operation))
                continue
        relatives.append(len(kept.operations))
        kept.put(len(kept.operations), operation)
    return [operation for operation in kept.operations if operation is not None]


def _family(operation: Operation, dims: tuple[int, ...]) -> Hashable:
    """What two operations must share to be merged."""
    if isinstance(operation, Rotation):
        # Different phase words stay apart until the sweeps are known: a table would tie their wires together.
        words = operation.imaginary if operation.flips else tuple(term.signs for term in operation.terms)
        return operation.flips, words, operation.controls
    if isinstance(operation, Permutation | Dense | Diagonal):
        small = math.prod(dims[wire] for wire in operation.wires) <= UNROLLED_LEVELS
        return (frozenset(operation.wires), operation.controls) if small else None
    return None


def _merge(earlier: Operation, later: Operation, dims: tuple[int, ...]) -> list[Operation]:
    """What replaces two operations of one family: nothing, one operation, or the two as they are."""
    if isinstance(earlier, Rotation) and isinstance(later, Rotation):
        terms = sum_terms(earlier.terms + later.terms)
        if len(Span(term.signs for term in terms)) > MOST_WORDS:
            return [earlier, later]
        return [replace(earlier, terms=terms)] if terms else []
    assert isinstance(earlier, Permutation | Dense | Diagonal)
    assert isinstance(later, Permutation | Dense | Diagonal)
    matrix = product([replace(earlier, controls=()), replace(later, controls=())], earlier.wires, dims)
    gate = simplest_gate(matrix, earlier.wires, earlier.controls)
    return [gate] if gate else []
