"""The depth of a circuit: the length of its longest chain of instructions that share a wire or a bit.

A loop may run 10¹² times, so a long one is not unrolled. Its body is summarized as a matrix whose entry
[i, j] is the length of the longest chain from resource j at the start to resource i at the end. Running one
body after another multiplies their matrices, with max in the place of a sum and + in the place of a product.
The matrix of the whole loop is therefore a power, which repeated squaring computes.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from qcompile.frontend.gates.statements import Repetition, Statement, instructions
from qcompile.frontend.gates.table import Instruction

_Resource: TypeAlias = tuple[str, object]
"""("wire", its number) or ("bit", its number)."""
_Lengths: TypeAlias = NDArray[np.int64]

_NO_CHAIN = -(2**62)
"""This stands for minus infinity. Twice its value still fits in an int64."""
_UNROLLING_COST = 200
"""Following one instruction takes about as long as this many steps of a matrix power."""


def depth_of(statements: Sequence[Statement]) -> int:
    lengths: dict[_Resource, _Lengths] = defaultdict(lambda: np.zeros(1, np.int64))
    _extend_chains(statements, lengths)
    return max((int(row[0]) for row in lengths.values()), default=0)


def _resources(instruction: Instruction) -> list[_Resource]:
    wires = [*instruction.wires, *dict(instruction.controls)]
    bits: list[object] = [bit for bit, _ in instruction.condition]
    if instruction.name == "measure":
        bits.append(instruction.data)
    return [("wire", wire) for wire in wires] + [("bit", bit) for bit in bits]


def _extend_chains(statements: Iterable[Statement], lengths: dict[_Resource, _Lengths]) -> None:
    """Update `lengths`, which has a row for each resource: the longest chain to it from each start."""
    for statement in statements:
        if isinstance(statement, Repetition):
            _extend_through_loop(statement, lengths)
        elif statement.wires or statement.controls:  # a global phase takes no layer
            resources = _resources(statement)
            longest = reduce(np.maximum, [lengths[resource] for resource in resources])
            lengths.update(dict.fromkeys(resources, longest + 1))


def _extend_through_loop(loop: Repetition, lengths: dict[_Resource, _Lengths]) -> None:
    contents = list(instructions([loop]))
    resources = list({resource for instruction, _ in contents for resource in _resources(instruction)})
    if not resources:
        return
    unrolled_size = sum(math.prod(counts) for _, counts in contents)
    if unrolled_size * _UNROLLING_COST <= len(resources) ** 3:
        for _ in range(loop.times):
            _extend_chains(loop.body, lengths)
        return

    identity = np.where(np.eye(len(resources), dtype=bool), np.int64(0), _NO_CHAIN)
    through_body = dict(zip(resources, identity, strict=True))
    _extend_chains(loop.body, through_body)
    power = np.array([through_body[resource] for resource in resources])
    rows = np.array([lengths[resource] for resource in resources])
    remaining = loop.times
    while remaining:
        if remaining % 2:
            rows = _max_plus_product(power, rows)
        remaining //= 2
        if remaining:
            power = _max_plus_product(power, power)
    lengths.update(zip(resources, rows, strict=True))


def _max_plus_product(left: _Lengths, right: _Lengths) -> _Lengths:
    return np.array([(row[:, None] + right).max(axis=0, initial=_NO_CHAIN) for row in left])
