"""Refuse noise that is not physical at the values of a call.

Every channel is checked, also those that the passes drop, so that an error does not depend on the output.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.channels import check_strength, strengths_of
from qcompile.frontend.gates.statements import instructions
from qcompile.frontend.gates.table import CHANNELS
from qcompile.frontend.symbolic.text import expression_text
from qcompile.ir.arrays import ArrayEvaluator
from qcompile.ir.expression import Expression, evaluate
from qcompile.ir.module import Loop, Module, Node
from qcompile.ir.operations import Branch, Channel
from qcompile.ir.printer import quote
from qcompile.ir.transform import weights
from qcompile.methods.arguments import Arguments

_TRACE_TOLERANCE, _WEIGHT_TOLERANCE = 1e-5, 1e-12
_MOST_ITERATIONS = 10_000_000
_NO_ARGUMENTS = Arguments({}, frozenset(), 1)

_Counts = tuple[int, ...]
"""The counts of the loops around a channel."""


class StrengthCheck:
    """The strength of a circuit's channel must be from 0 to 1."""

    def __init__(self, circuit: Circuit) -> None:
        self._declared = circuit._recording.parameters
        names: dict[_Counts, dict[Expression, tuple[str, str]]] = defaultdict(dict)
        for instruction, counts in instructions(circuit._recording.statements):
            if instruction.name in CHANNELS:
                for role, strength in strengths_of(instruction):
                    if isinstance(strength, Expression):  # a number has been checked already
                        names[counts].setdefault(strength, (instruction.name, role))
        self._groups = [
            (list(each.items()), ArrayEvaluator(list(each), counts)) for counts, each in names.items()
        ]

    def run(self, arguments: Arguments) -> None:
        for channels, evaluator in self._groups:
            checked = 0
            for strengths in evaluator.evaluate(arguments.arrays, arguments.batched, arguments.rows):
                if not (strengths.min() >= 0 and strengths.max() <= 1):
                    is_valid = (strengths >= 0) & (strengths <= 1)
                    point, number = np.argwhere(~is_valid.T)[0].tolist()
                    row, *counters = evaluator.locate(checked + point)
                    strength, (name, role) = channels[number]
                    self._refuse(strength, name, role, arguments, row, counters)
                checked += strengths.shape[1]

    def _refuse(
        self, strength: Expression, name: str, role: str, arguments: Arguments, row: int, counters: list[int]
    ) -> None:
        """Evaluate it again, slowly, to say what is wrong. That also allows for rounding."""
        user = f"{name}({expression_text(strength, self._declared)})"
        if arguments.batched:
            user += f" in row {row}"
        value = evaluate(strength, arguments.row(row).arrays, dict(enumerate(counters)))
        check_strength(user, value, "; to train one freely, write it as np.sin(x) ** 2", role=role)


class ChannelCheck:
    """A channel of a user's IR must have no negative weight, and preserve the trace.

    Channels with `trusted` branches are left out. Those with no parameters are checked at once.
    """

    def __init__(self, module: Module, trusted: Container[tuple[Branch, ...]] = ()) -> None:
        self._module = module
        self._trained: list[tuple[Channel, ArrayEvaluator]] = []
        distinct = {(channel.branches, counts): channel for channel, counts in _channels(module.body, ())}
        for (branches, counts), channel in distinct.items():
            if branches in trusted:
                continue
            evaluator = ArrayEvaluator(weights(channel), counts)
            if evaluator.iterations > _MOST_ITERATIONS:
                raise InvalidValueError(
                    f"a channel whose weights use a loop's counter is checked in each iteration, and may "
                    f"have at most {_MOST_ITERATIONS:,}, in `{quote(channel, module)}`"
                )
            if channel.trained:
                self._trained.append((channel, evaluator))
            else:
                self._check(channel, evaluator, _NO_ARGUMENTS)

    def run(self, arguments: Arguments) -> None:
        for channel, evaluator in self._trained:
            self._check(channel, evaluator, arguments)

    def _check(self, channel: Channel, evaluator: ArrayEvaluator, arguments: Arguments) -> None:
        for values in evaluator.evaluate(arguments.arrays, arguments.batched, arguments.rows):
            with np.errstate(all="ignore"):
                is_physical = _is_physical(channel, iter(values))
            if not is_physical:
                where = " at these values" if channel.trained else ""
                raise InvalidValueError(
                    f"a channel must have no negative weight and preserve the trace, but does not{where}, in "
                    f"`{quote(channel, self._module)}`"
                )


def _channels(body: Iterable[Node], counts: _Counts) -> Iterator[tuple[Channel, _Counts]]:
    for node in body:
        if isinstance(node, Loop):
            yield from _channels(node.body, (*counts, node.count))
        elif isinstance(node, Channel):
            yield node, counts


def _is_physical(channel: Channel, values: Iterator[Array]) -> bool:
    """`values` gives each of the channel's weights in turn, at a number of points."""
    total: Array = np.zeros(())  # Σ weight·A†A, which must be the identity
    for branch in channel.branches:
        weight = next(values)
        if not (weight >= -_WEIGHT_TOLERANCE).all():
            return False
        kraus = np.sum(
            [np.multiply.outer(next(values), each.matrix.array) for each in branch.summands], axis=0
        )
        total = total + weight[:, None, None] * (kraus.conj().swapaxes(1, 2) @ kraus)
    return bool(np.abs(total - np.eye(total.shape[-1])).max() <= _TRACE_TOLERANCE)
