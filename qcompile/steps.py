"""What a circuit records: instructions, and loops of them. An angle names a loop's counter by its depth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from qcompile.gates import Instruction, inverse_of
from qcompile.ir.expression import Expression, Scalar, add, counter, entry, rewriter, scale


class Repetition(NamedTuple):
    """A loop that runs at least once, and has at least one step."""

    times: int
    body: tuple[Step, ...]


Step: TypeAlias = Instruction | Repetition


def instructions(
    steps: Iterable[Step], counts: tuple[int, ...] = ()
) -> Iterator[tuple[Instruction, tuple[int, ...]]]:
    """Each instruction once, with the counts of the loops around it."""
    for step in steps:
        if isinstance(step, Repetition):
            yield from instructions(step.body, (*counts, step.times))
        else:
            yield step, counts


def moved(steps: Iterable[Step], places: Sequence[int], names: dict[str, str], depth: int) -> list[Step]:
    """Steps with wire k on `places[k]` and their parameters renamed, for use inside `depth` loops."""

    def deepened(node: Expression) -> Scalar:
        return counter(node.payload + depth) if node.operator == "counter" else node

    def renamed(node: Expression) -> Scalar:
        if node.operator != "entry":
            return node
        name, offset = node.payload
        return entry(names.get(name, name), offset, node.operands[0])

    # Two rewriters, because a renamed entry is final, and its shift holds counters.
    rewrites = [rewriter(replace) for replace, needed in ((deepened, depth), (renamed, names)) if needed]

    def move(step: Step) -> Step:
        if isinstance(step, Repetition):
            return Repetition(step.times, tuple(map(move, step.body)))
        name, angles, wires, controls, data = step
        for rewrite in rewrites:
            angles = tuple(map(rewrite, angles))
        controls = tuple(sorted([(places[wire], level) for wire, level in controls]))
        return Instruction(name, angles, tuple([places[wire] for wire in wires]), controls, data)

    return list(map(move, steps))


def inverted(steps: Sequence[Step]) -> list[Step]:
    """The steps that undo these. A loop meets its rows last to first."""

    @cache
    def counting_down(counts: tuple[int, ...]) -> Callable[[Scalar], Scalar]:
        return rewriter(
            lambda node: (
                add(scale(-1.0, node), counts[node.payload] - 1.0) if node.operator == "counter" else node
            )
        )

    def invert(step: Step, counts: tuple[int, ...]) -> Step:
        if isinstance(step, Repetition):
            body = [invert(inner, (*counts, step.times)) for inner in reversed(step.body)]
            return Repetition(step.times, tuple(body))
        if counts:
            step = step._replace(angles=tuple(map(counting_down(counts), step.angles)))
        return inverse_of(step)

    return [invert(step, ()) for step in reversed(steps)]
