"""Derivatives by shift rules: exact differences between forward runs, with no backward pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from qcompile.engine import Engine
from qcompile.ir.expression import Expression, Scalar, entry
from qcompile.ir.module import Node
from qcompile.ir.operations import Observe, Rotation
from qcompile.ir.partials import differentiate
from qcompile.ir.transform import map_weights, operations
from qcompile.passes.loops import inline_loops
from qcompile.results import Estimates, Random, Result, Variances
from qcompile.values import INITIAL_STATE, Arguments, Array

Rule = tuple[tuple[float, float], ...]
"""(shift, factor) pairs: the derivative is the sum of factor times the output at the shifted angle."""
_AnyNode = TypeVar("_AnyNode", bound=Node)

_ANGLES = "angles"
CHUNK_NUMBERS = 1 << 22
"""About how many numbers a batch of shifted runs, or of cotangents, may hold."""


def _differences(*pairs: tuple[float, float]) -> Rule:
    return tuple(term for shift, factor in pairs for term in ((shift, factor), (-shift, -factor)))


def _rule(operation: Rotation | Observe, result: Result) -> Rule:
    if isinstance(operation, Observe):  # an output is at most quadratic in a coefficient
        return _differences((1, 1 / 2))
    if result.name == "state":  # the state is linear in each gate
        return _differences((math.pi, 1 / 4)) if operation.controls else ((math.pi, 1 / 2),)
    if operation.controls:  # the generator has the eigenvalue 0 too, which adds the frequency 1/2
        return _differences((math.pi / 2, 1 / 2), (math.pi, (1 - math.sqrt(2)) / 4))
    return _differences((math.pi / 2, 1 / 2)) if operation.moves | operation.reads else ()


class Shifter:
    """One output of a circuit in which each trained angle, in each iteration, is a value of its own."""

    def __init__(self, engine: Engine, result: Result) -> None:
        self._expressions: list[Expression] = []
        self._rules: list[Rule] = []
        self._result = replace(result, with_error=False) if isinstance(result, Estimates) else result
        body = tuple(map(self._separate, inline_loops(engine.module.body)))
        readouts = tuple(
            replace(readout, body=tuple(map(self._separate, readout.body))) for readout in result.readouts
        )
        module = replace(engine.module, parameters=((_ANGLES, (len(self._rules),)),), body=body)
        self._engine = Engine(module, (replace(self._result, readouts=readouts),), engine.options)

    def _separate(self, node: _AnyNode) -> _AnyNode:
        (operation,) = operations([node])
        if not operation.trained:
            return node
        assert isinstance(operation, Rotation | Observe)

        def separate(weight: Scalar) -> Scalar:
            if not isinstance(weight, Expression):
                return weight
            self._expressions.append(weight)
            self._rules.append(_rule(operation, self._result))
            return entry(_ANGLES, len(self._rules) - 1)

        return map_weights(node, separate)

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
        centres, _ = self._engine.raw(Arguments({_ANGLES: angles} | start, frozenset(), 1), random)
        for group in groups:
            total = np.zeros((len(group), *result.shape), np.complex128 if result.is_complex else np.float64)
            runs = [
                (number, shift, factor, uses)
                for number, (_, partials) in enumerate(evaluated)
                if (uses := [(group[key], slope) for key, slope in partials.items() if key in group])
                for shift, factor in self._rules[number]
            ]
            for first in range(0, len(runs), chunk):
                batch = runs[first : first + chunk]
                shifted = np.repeat(angles[None], len(batch), axis=0)
                shifted[range(len(batch)), [run[0] for run in batch]] += [run[1] for run in batch]
                arguments = Arguments({_ANGLES: shifted} | start, frozenset([_ANGLES]), len(batch))
                raws, geometry = self._engine.raw(arguments, random)
                if isinstance(result, Variances):
                    # Shift rules hold for expectation values. That of (H - mean)², with the mean held fixed,
                    # has the variance's derivative.
                    for raw, centre in zip(raws, centres, strict=True):
                        raw[:, 1] += (raw[:, 0] - centre[0, 0]) ** 2
                with np.errstate(all="ignore"):  # the caller reports an infinite slope
                    for output, (_, _, factor, uses) in zip(
                        result.finish(raws, geometry, random), batch, strict=True
                    ):
                        for position, slope in uses:
                            total[position] += factor * slope * output
            yield total


def shifter(engine: Engine, number: int) -> Shifter:
    return engine.derived(("shifter", number), lambda: Shifter(engine, engine.results[number]))
