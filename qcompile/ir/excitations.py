"""Sums of Pauli words as excitations, which act on one pair of bit patterns each, and the way back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import combinations

from qcompile.ir.expression import Expression, Scalar, add, scale
from qcompile.ir.masks import mask_of, parity, wires_of
from qcompile.ir.operations import Excitation, Rotation, Term

MOST_FLIPS = 12
"""The most Xs and Ys in a word. Each one doubles the number of bit patterns to check."""
_ROUNDING = 1e-14
"""What is left, relative to their sizes, of coefficients that should cancel."""
_MOST_SUMMANDS = 256


def split_by_pattern(flips: int, terms: Sequence[Term], *, conserving: bool) -> Iterator[Excitation]:
    """The parts of Σ weight·word that keep the number of ones, or else the other parts.

    The words flip the same wires and commute. A part is the operator that its `Excitation` exponentiates,
    times its angle.
    """
    imaginary = bool(parity(flips & terms[0].signs))
    by_string: dict[int, list[Term]] = defaultdict(list)
    for term in terms:
        by_string[term.signs & ~flips].append(term)
    for string, group in by_string.items():
        summands = [_summands(term.weight) for term in group]
        for occupied in _patterns(flips, conserving):
            factors = [_factor(flips, term.signs, occupied) for term in group]
            if not _cancels(factors, summands):
                angle = reduce(add, map(scale, factors, (term.weight for term in group)))
                yield Excitation(occupied, flips ^ occupied, string, imaginary, angle)


def as_rotation(excitation: Excitation) -> Rotation:
    flips = excitation.moves
    subsets = [0]
    for wire in wires_of(flips):
        subsets += [subset | 1 << wire for subset in subsets]
    words = [signs for signs in subsets if parity(signs) == excitation.imaginary]
    terms = tuple(
        Term(
            scale(_factor(flips, signs, excitation.occupied) / len(words), excitation.angle),
            signs | excitation.signs,
        )
        for signs in words
    )
    return Rotation(flips, terms, excitation.controls, origins=excitation.origins)


def _factor(flips: int, signs: int, occupied: int) -> float:
    """The sign with which a word takes a pattern to its complement. Each pair of Ys gives i² = -1."""
    return -1.0 if ((flips & signs).bit_count() // 2 + (occupied & signs).bit_count()) % 2 else 1.0


@lru_cache(maxsize=256)
def _patterns(flips: int, conserving: bool) -> list[int]:
    """Of a pattern and its complement, only the one that has the first wire at 1."""
    first, *others = wires_of(flips)
    counts = [ones for ones in range(len(others) + 1) if (2 * ones + 1 == len(others)) == conserving]
    return [mask_of([first, *chosen]) for ones in counts for chosen in combinations(others, ones)]


def _summands(weight: Scalar) -> list[tuple[Scalar, float]]:
    """A weight as a sum of multiples of other expressions and of 1."""
    found: list[tuple[Scalar, float]] = []
    pending = [(weight, 1.0)]
    for _ in range(_MOST_SUMMANDS):
        if not pending:
            break
        value, factor = pending.pop()
        if not isinstance(value, Expression):
            found.append((1.0, factor * value))
        elif value.operator == "add":
            pending += [(operand, factor) for operand in value.operands]
        elif value.operator == "multiply" and isinstance(value.operands[0], float):
            pending.append((value.operands[1], factor * value.operands[0]))
        else:
            found.append((value, factor))
    return found + pending


def _cancels(factors: Sequence[float], summands: Sequence[list[tuple[Scalar, float]]]) -> bool:
    """Whether the sum of these multiples of some weights is zero for all values of the parameters."""
    totals: dict[Scalar, float] = defaultdict(float)
    sizes: dict[Scalar, float] = defaultdict(float)
    for factor, parts in zip(factors, summands, strict=True):
        for value, multiple in parts:
            totals[value] += factor * multiple
            sizes[value] += _ROUNDING * abs(multiple)
    return all(abs(total) <= sizes[value] for value, total in totals.items())
