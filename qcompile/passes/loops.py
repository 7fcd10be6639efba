"""Unroll loops by a few iterations, so that a sweep can run several of them on one tile."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from qcompile._support.errors import InvalidValueError
from qcompile.ir.expression import Expression, Scalar, add, counter, postorder, rewriter, scale
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import DEFAULT_LIMITS, Limits
from qcompile.ir.module import Loop, Module, Node, Snapshot, takes_module
from qcompile.ir.operations import Operation
from qcompile.ir.transform import map_weights, operations, walk, weights

_MOST_ITERATIONS, _MOST_OPERATIONS = 16, 1024
"""A tile runs out of wires after about so many layers, and the body is what compile time grows with."""
MOST_INLINED = 4_000_000
_FEWEST_OPERATIONS = 16
"""A shorter body would leave its kernels half empty, even where the state is one tile."""


@takes_module
def unroll_loops(module: Module, limits: Limits = DEFAULT_LIMITS) -> Module:
    """Unroll as far as saves sweeps. A state of one tile saves none, and keeps its loops."""
    if not module.has(Loop):
        return module
    geometry = Geometry(module)
    one_tile = geometry.amplitudes <= limits.shared_tile << limits.lanes

    def factor(loop: Loop) -> int:
        size = max(sum(1 for _ in operations(loop.body)), 1)
        useful = 1 if one_tile else min(_MOST_ITERATIONS, _MOST_OPERATIONS // size)
        return max(useful, math.ceil(_FEWEST_OPERATIONS / size))

    return replace(module, body=_unroll(module.body, factor))


def inline_loops(
    body: tuple[Node, ...], wanted: Callable[[Operation | Snapshot], bool] = lambda _: True
) -> tuple[Node, ...]:
    """The body with every iteration written out, of each loop that holds a wanted operation or snapshot."""

    def factor(loop: Loop) -> int:
        inner = [node for node in walk(loop.body) if isinstance(node, Operation | Snapshot)]
        if not any(map(wanted, inner)):
            return 1
        if loop.count * len(inner) > MOST_INLINED:
            raise InvalidValueError(
                f"this needs a loop written out, which would make more than {MOST_INLINED:,} operations; "
                "use fewer iterations or, for noise and measurements, method='density'"
            )
        return loop.count

    return _unroll(body, factor)


def body_alone(loop: Loop) -> list[Node] | None:
    """The body of an outermost loop as it would stand outside it, or None if it uses the loop's counter."""
    leaves = postorder(weight for each in operations(loop.body) for weight in weights(each))
    return None if counter(loop.counter) in set(leaves) else _instantiate(loop.body, {}, loop.counter)


def _unroll(body: tuple[Node, ...], factor: Callable[[Loop], int]) -> tuple[Node, ...]:
    result: list[Node] = []
    for node in body:
        if not isinstance(node, Loop):
            result.append(node)
            continue
        loop, depth = replace(node, body=_unroll(node.body, factor)), node.counter
        if loop.given is not None:
            result.append(loop)
            continue
        copies = max(factor(loop), 1)
        rounds, peeled = divmod(loop.count, copies)
        if rounds == 1:
            rounds, peeled = 0, loop.count
        # The odd iterations go first, where a zero start can still grow through them.
        for iteration in range(peeled):
            result += _instantiate(loop.body, {depth: float(iteration)}, depth)
        if rounds:
            starts = (add(scale(copies, counter(depth)), float(peeled + copy)) for copy in range(copies))
            inner = [node for start in starts for node in _instantiate(loop.body, {depth: start}, depth + 1)]
            result.append(Loop(depth, rounds, tuple(inner)))
    return tuple(result)


def _instantiate(body: tuple[Node, ...], counters: Mapping[int, Scalar], depth: int) -> list[Node]:
    """A copy of a body with counters replaced, and its own loops numbered from `depth`."""

    def substitute(node: Expression) -> Scalar:
        return counters.get(node.payload, node) if node.operator == "counter" else node

    rewrite = rewriter(substitute)
    nodes: list[Node] = []
    for node in body:
        if isinstance(node, Loop):
            inner = _instantiate(node.body, {**counters, node.counter: counter(depth)}, depth + 1)
            nodes.append(replace(node, counter=depth, body=tuple(inner)))
        else:
            nodes.append(map_weights(node, rewrite))
    return nodes
