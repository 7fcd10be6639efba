"""Trotter-Suzuki product formulas, which approximate exp(-iHt) by a Pauli rotation for each term of H."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import count, groupby

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_integer, show
from qcompile.frontend.gates.statements import Repetition, Statement
from qcompile.frontend.gates.table import Instruction
from qcompile.frontend.observables.words import Word
from qcompile.ir.expression import Scalar, scale
from qcompile.ir.operations import Controls

MAX_ORDER = 10
"""Raising the order by two makes a step five times as long."""


def check_order(user: str, value: object) -> int:
    order = check_integer(user, "order", value)
    if order != 1 and order not in range(2, MAX_ORDER + 1, 2):
        raise InvalidValueError(f"{user}: order must be 1, or even from 2 to {MAX_ORDER}, got {show(order)}")
    return order


def in_layers(angles: Mapping[Word, Scalar]) -> dict[Word, Scalar]:
    """The same terms, layer by layer. Each goes to the first layer with all of whose terms it commutes."""
    layers: dict[Word, int] = {}
    on_wire: dict[int, list[tuple[Word, str]]] = defaultdict(list)
    for word in angles:
        clashes = Counter(
            other for wire, letter in word for other, theirs in on_wire[wire] if theirs != letter
        )
        taken = {layers[other] for other, wires in clashes.items() if wires % 2}
        layers[word] = next(layer for layer in count() if layer not in taken)
        for wire, letter in word:
            on_wire[wire].append((word, letter))
    return {word: angles[word] for word in sorted(angles, key=layers.__getitem__)}


def trotter_product(
    angles: Mapping[Word, Scalar], steps: int, order: int, controls: Controls
) -> list[Statement]:
    """Return the statements that approximate exp(-i Σ angle·word/2)."""
    phase: list[Statement] = []
    if () in angles:  # the identity commutes with every term, so it needs no steps
        phase.append(Instruction("gphase", (scale(-0.5, angles[()]),), (), controls))
    terms = [
        (angle, tuple(dict(word)), "".join(dict(word).values())) for word, angle in angles.items() if word
    ]
    body = []
    for number, share in _one_step(len(terms), order):
        angle, wires, letters = terms[number]
        body.append(Instruction("pauli_rotation", (scale(share / steps, angle),), wires, controls, letters))
    if body and steps > 1:
        return [*phase, Repetition(steps, tuple(body))]
    return [*phase, *body]


def _one_step(terms: int, order: int) -> list[tuple[int, float]]:
    """Return the factors of one step in order, as (the term's number, its share of the step's time)."""
    if order == 1:
        return [(term, 1.0) for term in range(terms)]
    shares = [1.0]
    for lower_order in range(2, order, 2):  # Suzuki: five steps of one order cancel its leading error
        outer = 1 / (4 - 4 ** (1 / (lower_order + 1)))
        shares = [part * share for part in (outer, outer, 1 - 4 * outer, outer, outer) for share in shares]
    there_and_back = [*range(terms), *reversed(range(terms))]
    factors = [(term, share / 2) for share in shares for term in there_and_back]
    # Neighbouring rotations for the same term merge into one.
    return [(term, sum(share for _, share in run)) for term, run in groupby(factors, lambda pair: pair[0])]
