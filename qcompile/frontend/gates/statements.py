"""What a circuit records: instructions, and loops of them. An angle names a loop's counter by its depth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from qcompile.frontend.gates.table import Instruction, inverse_of
from qcompile.ir.expression import Expression, Scalar, add, counter, entry, rewriter, scale


class Repetition(NamedTuple):
    """A loop that runs at least once, and has at least one statement."""

    times: int
    body: tuple[Statement, ...]


Statement: TypeAlias = Instruction | Repetition


def instructions(
    statements: Iterable[Statement], counts: tuple[int, ...] = ()
) -> Iterator[tuple[Instruction, tuple[int, ...]]]:
    """Each instruction once, with the counts of the loops around it."""
    for statement in statements:
        if isinstance(statement, Repetition):
            yield from instructions(statement.body, (*counts, statement.times))
        else:
            yield statement, counts


def mapped(
    statements: Iterable[Statement], rewrite: Callable[[Instruction], Iterable[Instruction]]
) -> list[Statement]:
    result: list[Statement] = []
    for statement in statements:
        result += (
            [statement._replace(body=tuple(mapped(statement.body, rewrite)))]
            if isinstance(statement, Repetition)
            else rewrite(statement)
        )
    return result


def moved(
    statements: Iterable[Statement], places: Sequence[int], names: dict[str, str], depth: int, first_bit: int
) -> list[Statement]:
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

    return mapped(statements, move)


def last_iteration(loop: Repetition) -> list[Statement]:
    """The body of an outermost loop as it runs last, to stand outside the loop."""

    def shifted(node: Expression) -> Scalar:
        if node.operator != "counter":
            return node
        return counter(node.payload - 1) if node.payload else loop.times - 1.0

    rewrite = rewriter(shifted)
    return mapped(loop.body, lambda each: [each._replace(angles=tuple(map(rewrite, each.angles)))])


def inverted(statements: Sequence[Statement]) -> list[Statement]:
    """The statements that undo these. A loop meets its rows last to first."""

    @cache
    def counting_down(counts: tuple[int, ...]) -> Callable[[Scalar], Scalar]:
        return rewriter(
            lambda node: (
                add(scale(-1.0, node), counts[node.payload] - 1.0) if node.operator == "counter" else node
            )
        )

    def invert(statement: Statement, counts: tuple[int, ...]) -> Statement:
        if isinstance(statement, Repetition):
            body = [invert(inner, (*counts, statement.times)) for inner in reversed(statement.body)]
            return Repetition(statement.times, tuple(body))
        if counts:
            statement = statement._replace(angles=tuple(map(counting_down(counts), statement.angles)))
        return inverse_of(statement)

    return [invert(statement, ()) for statement in reversed(statements)]
