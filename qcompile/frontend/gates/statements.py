"""What a circuit records, which is instructions and loops of them, and the ways to rewrite such statements.

Inside a loop an angle may hold the loop's counter. Counters are numbered by depth, from 0 for the outermost.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from qcompile.frontend.gates.table import Instruction, Location, inverse_of
from qcompile.ir.expression import Expression, Scalar, add, counter, entry, rewriter, scale
from qcompile.ir.operations import Controls


class Repetition(NamedTuple):
    """A loop that has at least one statement. It runs at least once, unless its count is `given`."""

    times: int
    body: tuple[Statement, ...]
    given: str | None = None
    """The integer parameter that gives the count in each call. `times` is then 1."""


Statement: TypeAlias = Instruction | Repetition


def instructions(
    statements: Iterable[Statement], counts: tuple[int, ...] = ()
) -> Iterator[tuple[Instruction, tuple[int, ...]]]:
    """Yield each instruction once, in program order, with the counts of the loops around it."""
    for statement in statements:
        if isinstance(statement, Repetition):
            yield from instructions(statement.body, (*counts, statement.times))
        else:
            yield statement, counts


def unrolled_size(statements: Iterable[Statement]) -> int:
    """The number of instructions if all loops were written out."""
    return sum(math.prod(counts) for _, counts in instructions(statements))


def given_loops(statements: Iterable[Statement]) -> Iterator[Repetition]:
    """Yield the outermost of the loops whose count is a parameter."""
    for statement in statements:
        if isinstance(statement, Repetition):
            yield from [statement] if statement.given else given_loops(statement.body)


def mapped(
    statements: Iterable[Statement], rewrite: Callable[[Instruction], Iterable[Instruction]]
) -> list[Statement]:
    """Replace each instruction by the instructions that `rewrite` returns for it. Loops stay loops."""
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Repetition):
            if body := tuple(mapped(statement.body, rewrite)):
                result.append(statement._replace(body=body))
        else:
            result += rewrite(statement)
    return result


def written_bit(instruction: Instruction) -> int | None:
    data = instruction.data
    if instruction.name == "assign" and isinstance(data, tuple):
        return data[0]
    return data if instruction.name == "measure" and isinstance(data, int) else None


def target_bit(instruction: Instruction) -> int:
    """The bit of a measurement or an assignment."""
    bit = written_bit(instruction)
    assert bit is not None
    return bit


def assignment(bit: int, value: int, condition: Controls = ()) -> Instruction:
    return Instruction("assign", (), (), data=(bit, value), condition=condition)


def conditioned(statements: Iterable[Statement], pairs: Controls) -> list[Statement]:
    """Require these (bit, value) pairs of each instruction too. One that could then never run is left out."""

    def require(instruction: Instruction) -> list[Instruction]:
        condition = tuple(sorted({*instruction.condition, *pairs})) if instruction.condition else pairs
        return [instruction._replace(condition=condition)] if len(dict(condition)) == len(condition) else []

    return mapped(statements, require)


def located(statements: Iterable[Statement], location: Location) -> list[Statement]:
    """Mark each instruction with its place in a file."""
    return mapped(statements, lambda instruction: [instruction.at(location)])


def controlled(gates: Iterable[Statement], controls: Controls) -> list[Statement]:
    """Add controls to each gate. A global phase is a gate too, so it becomes a relative phase."""
    return mapped(gates, lambda gate: [gate._replace(controls=tuple(sorted(gate.controls + controls)))])


def moved(
    statements: Iterable[Statement], places: Sequence[int], names: dict[str, str], depth: int, first_bit: int
) -> list[Statement]:
    """Adapt statements to another circuit, in which they will stand inside `depth` loops.

    Wire k moves to `places[k]`, parameters are renamed by `names`, and bit k becomes bit `first_bit + k`.
    """

    def deepen(node: Expression) -> Scalar:
        return counter(node.payload + depth) if node.operator == "counter" else node

    # One rewriter cannot do both. It does not look inside a replacement, and an entry's shift holds counters.
    deepened, renamed = rewriter(deepen), renamer(names)

    def move(instruction: Instruction) -> list[Instruction]:
        name, angles, wires, controls, data, condition, invert, location, _ = instruction
        if depth:
            angles = tuple(map(deepened, angles))
        if names:
            angles = tuple(map(renamed, angles))
        wires = tuple([places[wire] for wire in wires])
        controls = tuple(sorted([(places[wire], level) for wire, level in controls]))
        if name == "measure" and isinstance(data, int):
            data += first_bit
        elif name == "assign" and isinstance(data, tuple):
            data = data[0] + first_bit, data[1]
        condition = tuple([(first_bit + bit, value) for bit, value in condition])
        return [Instruction(name, angles, wires, controls, data, condition, invert, location)]

    result = mapped(statements, move)
    return _with_counts_renamed(result, names) if names else result


def renamer(names: dict[str, str]) -> Callable[[Scalar], Scalar]:
    """A function that renames the parameters in an expression."""

    def rename(node: Expression) -> Scalar:
        if node.operator != "entry":
            return node
        name, offset = node.payload
        return entry(names.get(name, name), offset, node.operands[0])

    return rewriter(rename)


def _with_counts_renamed(statements: Iterable[Statement], names: dict[str, str]) -> list[Statement]:
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Repetition):
            given = statement.given and names.get(statement.given, statement.given)
            result.append(
                Repetition(statement.times, tuple(_with_counts_renamed(statement.body, names)), given)
            )
        else:
            result.append(statement)
    return result


def last_iteration(loop: Repetition) -> list[Statement]:
    """Return the last iteration of an outermost loop, as statements that can stand outside the loop."""

    def substitute(node: Expression) -> Scalar:
        if node.operator != "counter":
            return node
        return loop.times - 1.0 if node.payload == 0 else counter(node.payload - 1)

    rewrite = rewriter(substitute)
    return mapped(loop.body, lambda each: [each._replace(angles=tuple(map(rewrite, each.angles)))])


def inverted(statements: Sequence[Statement]) -> list[Statement]:
    """Return the statements that undo these gates. A loop then visits its rows from last to first."""

    @cache
    def counting_down(counts: tuple[int, ...]) -> Callable[[Scalar], Scalar]:
        def reverse(node: Expression) -> Scalar:
            return add(scale(-1.0, node), counts[node.payload] - 1.0) if node.operator == "counter" else node

        return rewriter(reverse)

    def invert(statement: Statement, counts: tuple[int, ...]) -> Statement:
        if isinstance(statement, Repetition):
            body = [invert(inner, (*counts, statement.times)) for inner in reversed(statement.body)]
            return statement._replace(body=tuple(body))
        if counts:
            statement = statement._replace(angles=tuple(map(counting_down(counts), statement.angles)))
        return inverse_of(statement)

    return [invert(statement, ()) for statement in reversed(statements)]
