"""Values that depend on measurements, as decision trees whose leaves are ordinary values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_CASES
from qcompile.formats.qasm3.budget import Budget


@dataclass(eq=False, slots=True)
class Outcome:
    """The result of one measurement, or a bit that the circuit computes from such results."""

    order: int
    slot: int
    """Where the result is kept. A conditional measurement shares the slot of the outcome it may replace."""
    condition: Truth
    """The outcome is 0 unless this holds."""
    budget: Budget
    """The budget of the file, which `combine` charges for each branch on this outcome."""


@dataclass(frozen=True, slots=True)
class Branch:
    """The value if an outcome is 0, and if it is 1. Earlier outcomes are nearer to the root."""

    outcome: Outcome
    options: tuple[Any, Any]
    size: int = 2
    """The number of leaves."""


Truth: TypeAlias = bool | Branch
"""A truth value that may depend on measurements."""
Path: TypeAlias = tuple[tuple[Outcome, int], ...]
"""The outcomes and their levels that lead from the root of a tree to a leaf."""


def bit_of(outcome: Outcome) -> Branch:
    return Branch(outcome, (False, True))


def outcome_of(value: object) -> Outcome | None:
    """The outcome that a value is a plain copy of."""
    return value.outcome if isinstance(value, Branch) and value.options == (False, True) else None


def combine(function: Callable[..., Any], *operands: Any) -> Any:
    """A function of ordinary values, applied in each case that the operands tell apart."""
    if Branch not in map(type, operands):
        return function(*operands)
    visited = count(1)

    def split(values: Sequence[Any]) -> Any:
        outcomes = [value.outcome for value in values if isinstance(value, Branch)]
        if not outcomes:
            if next(visited) > MAX_CASES:
                raise InvalidValueError(
                    f"this depends on more than {MAX_CASES:,} combinations of measured bits, the limit"
                )
            return function(*values)
        first = min(outcomes, key=lambda outcome: outcome.order)
        first.budget.count_steps(1)
        zero = split([_given(value, first, 0) for value in values])
        one = split([_given(value, first, 1) for value in values])
        return zero if zero == one else Branch(first, (zero, one), size_of(zero) + size_of(one))

    return split(operands)


def both(left: Truth, right: Truth) -> Any:
    if left is True or right is True:
        return right if left is True else left
    return combine(lambda a, b: a and b, left, right)


def negation(truth: Truth) -> Any:
    return combine(lambda a: not a, truth)


def cases(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf, with the outcomes that lead to it. Exactly one of the paths holds in any run."""
    if isinstance(value, Branch):
        for level, option in enumerate(value.options):
            yield from cases(option, (*path, (value.outcome, level)))
    else:
        yield path, value


def leaves(value: Any, condition: Truth = True) -> list[Any]:
    """The different values that a value can have in the runs where a condition holds."""
    tree = combine(lambda holds, leaf: leaf if holds else None, condition, value)
    return list(dict.fromkeys(leaf for leaf in _each_leaf(tree) if leaf is not None))


def _each_leaf(value: Any) -> Iterator[Any]:
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, Branch):
            pending += reversed(part.options)
        else:
            yield part


def restricted(value: Any, condition: Truth) -> Any:
    """The one value that a value has wherever a condition holds. If there are several, the value itself."""
    if isinstance(value, Branch) and isinstance(condition, Branch):
        possible = leaves(value, condition)
        if len(possible) == 1:
            return possible[0]
    return value


def is_truth(value: Any) -> bool:
    return isinstance(next(_each_leaf(value)), bool)


def size_of(value: object) -> int:
    return value.size if isinstance(value, Branch) else 1


def _given(value: Any, outcome: Outcome, level: int) -> Any:
    return value.options[level] if isinstance(value, Branch) and value.outcome is outcome else value
