"""Evaluate many expressions at once with NumPy, in every row of a batch and every iteration of a loop."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile.ir.expression import Expression, Scalar, postorder

_MOST_NUMBERS = 1 << 20
"""So many values of nodes are held at once."""


class _Group(NamedTuple):
    """Nodes that one NumPy call evaluates. A node's number is its row in the table of values."""

    operator: str
    source: Any
    """The parameter, the table or the loop that they all read, if they read one."""
    numbers: Array
    operands: list[Array]
    offsets: Array


class ArrayEvaluator:
    def __init__(self, roots: Sequence[Scalar], loop_counts: Sequence[int]) -> None:
        nodes = list(postorder(roots))
        scalars = [*roots, *(operand for node in nodes for operand in node.operands)]
        constants = list({each for each in scalars if not isinstance(each, Expression)})
        numbers = {each: number for number, each in enumerate([*constants, *nodes])}
        used = {node.payload for node in nodes if node.operator == "counter"}
        self._counts = [count if loop in used else 1 for loop, count in enumerate(loop_counts)]
        self._constants, self._size = np.array(constants)[:, None], len(numbers)
        self._roots = np.array([numbers[root] for root in roots])
        self._groups = [
            _Group(
                operator,
                source,
                np.array([numbers[node] for node in members]),
                [
                    np.array([numbers[x] for x in column])
                    for column in zip(*(n.operands for n in members), strict=True)
                ],
                np.array([[node.payload[1]] for node in members if operator == "entry"]),
            )
            for (_, operator, source), members in _by_height(nodes)
        ]

    def evaluate(
        self, arrays: Mapping[str, Array], batched: Container[str], rows: int
    ) -> Iterator[tuple[tuple[Array, ...], Array]]:
        """Yield some points at a time, as their rows and loop counters, with each root's values at them.

        A value that is undefined is NaN or infinite.
        """
        shape = (rows, *self._counts)
        total, step = math.prod(shape), max(_MOST_NUMBERS // self._size, 1)
        for first in range(0, total, step):
            points = np.unravel_index(np.arange(first, min(first + step, total)), shape)
            row, *counters = points
            values = np.empty((self._size, len(row)))
            values[: len(self._constants)] = self._constants
            with np.errstate(all="ignore"):
                for operator, source, numbers, operand_numbers, offsets in self._groups:
                    operands = [values[each] for each in operand_numbers]
                    if operator == "counter":
                        values[numbers] = counters[source]
                    elif operator == "lookup":
                        values[numbers] = np.take(source, operands[0].astype(np.int64))
                    elif operator == "entry":
                        positions = offsets + operands[0].astype(np.int64)
                        if source in batched:
                            positions += row * (arrays[source].size // rows)
                        values[numbers] = np.take(arrays[source], positions)
                    else:
                        values[numbers] = getattr(np, operator)(*operands)
            yield points, values[self._roots]


def _by_height(nodes: Sequence[Expression]) -> list[tuple[tuple[int, str, Any], list[Expression]]]:
    """Group the nodes by their height above the leaves, their operator and their source, lowest first."""
    heights: dict[Scalar, int] = {}
    groups: dict[tuple[int, str, Any], list[Expression]] = defaultdict(list)
    for node in nodes:
        heights[node] = 1 + max((heights.get(operand, 0) for operand in node.operands), default=0)
        source = node.payload[0] if node.operator == "entry" else node.payload
        groups[heights[node], node.operator, source].append(node)
    return sorted(groups.items(), key=lambda group: group[0][0])
