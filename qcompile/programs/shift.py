"""Derivatives by shift rules: exact differences between forward runs, with no backward pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import INITIAL_STATE
from qcompile.ir.expression import Expression, Scalar, entry
from qcompile.ir.module import Node
from qcompile.ir.operations import Channel, LevelRotation, LinearMap, Observation, Operation
from qcompile.ir.partials import Partials, differentiate
from qcompile.ir.transform import given_counts, map_weights, operations, with_counts
from qcompile.methods.arguments import Arguments
from qcompile.methods.method import Random
from qcompile.passes.loops import inline_loops
from qcompile.programs.engine import Engine
from qcompile.programs.results.exact import Result

Rule = tuple[tuple[float, float], ...]
"""(shift, factor) pairs: the derivative is the sum of factor times the output at the shifted angle."""
_AnyNode = TypeVar("_AnyNode", bound=Node)

_ANGLES = "angles"
CHUNK_NUMBERS = 1 << 22
"""About how many numbers a batch of shifted runs, or of cotangents, may hold."""


class _Run(NamedTuple):
    """One term of a shift rule."""

    angle: int
    shift: float
    factor: float
    uses: list[tuple[int, float]]
    """The rows of the derivative that it adds to, each with the angle's slope by that row's entry."""


def _differences(*pairs: tuple[float, float]) -> Rule:
    return tuple(term for shift, factor in pairs for term in ((shift, factor), (-shift, -factor)))


def _rule(operation: Operation, result: Result) -> Rule | None:
    if isinstance(operation, Channel | LinearMap):
        return None
    has_idle_states = bool(operation.controls) or isinstance(operation, LevelRotation)
    if isinstance(operation, Observation):  # an output is at most quadratic in a coefficient
        return _differences((1, 1 / 2))
    if result.readouts[0].kind == "state":  # the state is linear in each gate
        if has_idle_states or result.readouts[0].at:  # a snapshot may come before the gate
            return _differences((math.pi, 1 / 4))
        return ((math.pi, 1 / 2),)
    if has_idle_states:  # the generator has the eigenvalue 0 too, which adds the frequency 1/2
        return _differences((math.pi / 2, 1 / 2), (math.pi, (1 - math.sqrt(2)) / 4))
    return _differences((math.pi / 2, 1 / 2)) if operation.moves | operation.reads else ()


class Shifter:
    """One output of a circuit in which each trained angle, in each iteration, is a value of its own."""

    def __init__(self, engine: Engine, number: int, counts: Mapping[str, int]) -> None:
        if engine.module.doubled:
            raise InvalidValueError(
                "parameter_shift: in a module on doubled wires a gate is two rotations, which have no shift "
                "rule; compile the lowered module, or use value_and_grad"
            )
        self._expressions: list[Expression] = []
        self._rules: list[Rule | None] = []
        self._result = replace(engine.results[number], with_error=False)
        inlined = inline_loops(
            with_counts(engine.module, counts).body, lambda node: isinstance(node, Operation) and node.trained
        )
        body = tuple(map(self._separate, inlined))
        self._first_coefficient = len(self._rules)
        readouts = tuple(
            replace(readout, body=tuple(map(self._separate, readout.body)))
            for readout in engine.readouts_of(number)
        )
        module = replace(engine.module, parameters=((_ANGLES, (len(self._rules),)),), body=body)
        options = replace(engine.options, passes=())  # the user's passes have run already
        self._engine = type(engine)(module, [replace(self._result, readouts=readouts)], options, engine.start)

    def _separate(self, node: _AnyNode) -> _AnyNode:
        if not any(operation.trained for operation in operations([node])):
            return node
        (operation,) = operations([node])

        def separate(weight: Scalar) -> Scalar:
            if not isinstance(weight, Expression):
                return weight
            self._expressions.append(weight)
            self._rules.append(_rule(operation, self._result))
            return entry(_ANGLES, len(self._rules) - 1)

        return map_weights(node, separate)

    def _rule(self, number: int, group: Mapping[tuple[str, int], int], partials: Partials) -> Rule:
        if (rule := self._rules[number]) is None:
            name = next(name for name, offset in partials if (name, offset) in group)
            raise InvalidValueError(
                f"parameter_shift: {name!r} sets the strength of a channel or an entry of a matrix, which "
                "has no shift rule; leave it out of wrt, or use value_and_grad"
            )
        return rule

    def derivatives(
        self, row: Arguments, groups: Sequence[Mapping[tuple[str, int], int]], random: Random = None
    ) -> Iterator[Array]:
        """For each group, an array with a row for each of its entries: the output's derivative by that entry.

        A group maps parameter entries, by name and flat position, to row numbers.
        """
        evaluated = differentiate(self._expressions, row.arrays)
        angles = np.array([value for value, _ in evaluated])
        start = {name: array for name, array in row.arrays.items() if name == INITIAL_STATE}
        result = self._result
        chunk = max(CHUNK_NUMBERS // max(len(angles), math.prod(result.shape)), 1)
        centres = self._engine.read(Arguments({_ANGLES: angles} | start, frozenset(), 1), random)
        # A coefficient is shifted by about its own size, or the difference would be lost in rounding.
        sizes = np.ones(len(angles))
        sizes[self._first_coefficient :] = np.abs(angles[self._first_coefficient :]).max(initial=0) or 1
        for group in groups:
            total = np.zeros((len(group), *result.shape), np.complex128 if result.is_complex else np.float64)
            runs = []
            for number, (_, partials) in enumerate(evaluated):
                uses = [(group[key], slope) for key, slope in partials.items() if key in group]
                for shift, factor in self._rule(number, group, partials) if uses else ():
                    runs.append(_Run(number, shift * sizes[number], factor / sizes[number], uses))
            for first in range(0, len(runs), chunk):
                batch = runs[first : first + chunk]
                shifted = np.repeat(angles[None], len(batch), axis=0)
                shifted[range(len(batch)), [run.angle for run in batch]] += [run.shift for run in batch]
                arguments = Arguments({_ANGLES: shifted} | start, frozenset([_ANGLES]), len(batch))
                readings = self._engine.read(arguments, random)
                with np.errstate(all="ignore"):  # the caller reports an infinite slope
                    if result.exact:
                        outputs = result.linearized(readings, centres)
                    else:
                        (outputs,) = self._engine.finish(readings, arguments, random)
                    for output, run in zip(outputs, batch, strict=True):
                        for position, slope in run.uses:
                            total[position] += run.factor * slope * output
            yield total


def shifter(engine: Engine, number: int, row: Arguments) -> Shifter:
    counts = counts_in(engine, row)
    return engine.derived(("shifter", number, *counts.values()), lambda: Shifter(engine, number, counts))


def counts_in(engine: Engine, row: Arguments) -> dict[str, int]:
    """The counts that a row gives to loops."""
    return {name: int(row.arrays[name]) for name in given_counts(engine.module)}
