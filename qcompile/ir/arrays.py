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
    """Nodes that one NumPy call evaluates. The table of values has a row for each node."""

    operator: str
    source: Any
    """The parameter, the table or the loop that they all read, if they read one."""
    rows: slice
    operand_rows: list[Array | slice]
    offsets: Array
    """For entries, their positions in the parameter. They have operands only if a loop shifts them."""


class ArrayEvaluator:
    def __init__(self, roots: Sequence[Scalar], loop_counts: Sequence[int]) -> None:
        nodes = list(postorder(roots))
        scalars = [*roots, *(operand for node in nodes for operand in node.operands)]
        constants = list({each for each in scalars if not isinstance(each, Expression)})
        self._constants = np.array(constants)[:, None]
        used = {node.payload for node in nodes if node.operator == "counter"}
        self._counts = [count if loop in used else 1 for loop, count in enumerate(loop_counts)]
        self.iterations = math.prod(self._counts)
        rows: dict[Scalar, int] = {constant: row for row, constant in enumerate(constants)}
        self._groups = []
        for (_, operator, source), members in _by_height(nodes):
            own_rows = slice(len(rows), len(rows) + len(members))
            rows.update(zip(members, range(own_rows.start, own_rows.stop), strict=True))
            columns = list(zip(*(node.operands for node in members), strict=True))
            if operator == "entry" and all(shift == 0 for shift in columns[0]):
                columns = []
            operand_rows = [_index([rows[operand] for operand in column]) for column in columns]
            offsets = np.array([[node.payload[1]] for node in members if operator == "entry"])
            self._groups.append(_Group(operator, source, own_rows, operand_rows, offsets))
        self._size, self._roots = len(rows), _index([rows[root] for root in roots], broadcast=False)

    def evaluate(self, arrays: Mapping[str, Array], batched: Container[str], rows: int) -> Iterator[Array]:
        """Yield the roots' values, with a column for each *point*: each row, and each iteration within it.

        A few points come at a time. A value that is undefined is NaN or infinite.
        """
        total, step = rows * self.iterations, max(_MOST_NUMBERS // self._size, 1)
        for first in range(0, total, step):
            count = min(step, total - first)
            values = np.empty((self._size, count))
            values[: len(self._constants)] = self._constants
            row, *counters = self.locate(np.arange(first, first + count) if total > 1 else 0)
            with np.errstate(all="ignore"):
                for operator, source, own_rows, operand_rows, offsets in self._groups:
                    operands = [values[each] for each in operand_rows]
                    if operator == "counter":
                        values[own_rows] = counters[source]
                    elif operator == "lookup":
                        values[own_rows] = np.take(source, operands[0].astype(np.int64))
                    elif operator == "entry":
                        positions = offsets + operands[0].astype(np.int64) if operands else offsets
                        if source in batched:
                            positions = positions + row * (arrays[source].size // rows)
                        values[own_rows] = arrays[source].take(positions)
                    else:
                        getattr(np, operator)(*operands, out=values[own_rows])
            yield values[self._roots]

    def locate(self, point: Any) -> list[Any]:
        """The row of a point, or of each of some points, followed by its loop counters."""
        counters = []
        for count in reversed(self._counts):
            point, counter = divmod(point, count)
            counters.append(counter)
        return [point, *reversed(counters)]


def _index(rows: list[int], *, broadcast: bool = True) -> Array | slice:
    """A slice where one will do, since it copies nothing. With `broadcast`, one row may stand for all."""
    first = rows[0]
    if rows == list(range(first, first + len(rows))):
        return slice(first, first + len(rows))
    return slice(first, first + 1) if broadcast and len(set(rows)) == 1 else np.array(rows)


def _by_height(nodes: Sequence[Expression]) -> list[tuple[tuple[int, str, Any], list[Expression]]]:
    """Group the nodes by their height above the leaves, their operator and their source, lowest first."""
    heights: dict[Scalar, int] = {}
    groups: dict[tuple[int, str, Any], list[Expression]] = defaultdict(list)
    for node in nodes:
        heights[node] = 1 + max((heights.get(operand, 0) for operand in node.operands), default=0)
        source = node.payload[0] if node.operator == "entry" else node.payload
        groups[heights[node], node.operator, source].append(node)
    return sorted(groups.items(), key=lambda group: group[0][0])
