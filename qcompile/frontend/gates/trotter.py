"""Trotter-Suzuki product formulas, which approximate exp(-iHt) by a Pauli rotation for each term of H."""

from collections.abc import Mapping
from itertools import groupby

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


def trotter_product(
    angles: Mapping[Word, Scalar], steps: int, order: int, controls: Controls
) -> list[Statement]:
    """Return the statements that approximate exp(-i Σ angle·word/2)."""
    phase: list[Statement] = []
    if () in angles:  # the identity commutes with every term, so it needs no steps
        phase.append(Instruction("gphase", (scale(-0.5, angles[()]),), (), controls))
    body = []
    for word, share in _one_step([word for word in angles if word], order):
        wires, letters = zip(*word, strict=True)
        angle = scale(share / steps, angles[word])
        body.append(Instruction("pauli_rotation", (angle,), wires, controls, "".join(letters)))
    if body and steps > 1:
        return [*phase, Repetition(steps, tuple(body))]
    return [*phase, *body]


def _one_step(words: list[Word], order: int) -> list[tuple[Word, float]]:
    """Return the factors of one step in order, each with its share of the step's time."""
    if order == 1:
        return [(word, 1.0) for word in words]
    shares = [1.0]
    for lower_order in range(2, order, 2):  # Suzuki: five steps of one order cancel its leading error
        outer = 1 / (4 - 4 ** (1 / (lower_order + 1)))
        shares = [part * share for part in (outer, outer, 1 - 4 * outer, outer, outer) for share in shares]
    factors = [(word, share / 2) for share in shares for word in [*words, *reversed(words)]]
    # Neighbouring rotations about the same word merge into one.
    return [(word, sum(share for _, share in run)) for word, run in groupby(factors, lambda pair: pair[0])]
