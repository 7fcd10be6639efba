"""What a circuit records: instructions, and loops of them. An angle names a loop's counter by its depth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from qcompile.frontend.gates.table import Instruction, inverse_of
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


def mapped(steps: Iterable[Step], rewrite: Callable[[Instruction], Iterable[Instruction]]) -> list[Step]:
    result: list[Step] = []
    for step in steps:
        result += (
            [step._replace(body=tuple(mapped(step.body, rewrite)))]
            if isinstance(step, Repetition)
            else rewrite(step)
        )
    return result


def moved(
    steps: Iterable[Step], places: Sequence[int], names: dict[str, str], depth: int, first_bit: int
) -> list[Step]:
    """Steps with wire k on `places[k]` and with parameters and bits renamed, to go in `depth` loops."""

    def deepened(node: Expression) -> Scalar:
        return counter(node.payload + depth) if node.operator == "counter" else node

    def renamed(node: Expression) -> Scalar:
        if node.operator != "entry":
            return node
        name, offset = node.payload
        return entry(names.get(name, name), offset, node.operands[0])

    # Two rewriters, because a renamed entry is final, and its shift holds counters.
    rewrites = [rewriter(replace) for replace, needed in ((deepened, depth), (renamed, names)) if needed]

    def move(instruction: Instruction) -> list[Instruction]:
        name, angles, wires, controls, data, condition, invert, location = instruction
        for rewrite in rewrites:
            angles = tuple(map(rewrite, angles))
        controls = tuple(sorted([(places[wire], level) for wire, level in controls]))
        if name == "measure" and isinstance(data, int):
            data += first_bit
        condition = tuple([(first_bit + bit, value) for bit, value in condition])
        wires = tuple([places[wire] for wire in wires])
        return [Instruction(name, angles, wires, controls, data, condition, invert, location)]

    return mapped(steps, move)


def last_iteration(loop: Repetition) -> list[Step]:
    """The body of an outermost loop as it runs last, to stand outside the loop."""

    def shifted(node: Expression) -> Scalar:
        if node.operator != "counter":
            return node
        return counter(node.payload - 1) if node.payload else loop.times - 1.0

    rewrite = rewriter(shifted)
    return mapped(loop.body, lambda each: [each._replace(angles=tuple(map(rewrite, each.angles)))])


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
