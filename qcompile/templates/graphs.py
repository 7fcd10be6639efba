"""Read a graph as weighted pairs of wires."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import (
    MAX_WIRES,
    check_integer,
    check_sequence,
    check_wires,
    show,
    unwrapped,
)
from qcompile.frontend.gates.table import Wires
from qcompile.frontend.symbolic.arrays import Symbolic, scalar_of

if TYPE_CHECKING:
    import networkx

Graph: TypeAlias = "int | networkx.Graph[Any]"
Edges: TypeAlias = list[tuple[int, int, Symbolic]]


def nodes_as_wires(graph: object) -> list[int] | None:
    """Return a graph's nodes in its own order, if they are wire numbers but not exactly 0 to n - 1."""
    nodes = list(getattr(graph, "nodes", ()))
    are_wires = all(isinstance(node, Real) and float(node).is_integer() and not node < 0 for node in nodes)
    return [int(node) for node in nodes] if are_wires and set(nodes) != set(range(len(nodes))) else None


def place_graph(user: str, graph: Graph, wires: Iterable[int] | None) -> tuple[Wires, Edges]:
    """Return the wire of each node, and the two wires and the weight of each edge."""
    read = _chain_edges if isinstance(unwrapped(graph), Integral) else _numbered_edges
    count, edges = read(user, graph)
    listed = (
        (nodes_as_wires(graph) or range(count)) if wires is None else check_sequence(user, "wires", wires)
    )
    places = check_wires(user, listed, MAX_WIRES)
    if len(places) != count:
        raise InvalidValueError(
            f"{user}: the graph has {count} nodes, and is put on {len(places)} wires; "
            "pass wires=[...] with one for each node"
        )
    return places, [(places[a], places[b], weight) for a, b, weight in edges]


def real_scalar(user: str, role: str, value: object) -> Symbolic:
    return Symbolic(*scalar_of(user, role, value))


def _chain_edges(user: str, length: object) -> tuple[int, Edges]:
    count = _check_count(user, check_integer(user, "the length of a chain", length))
    return count, [(a, b, real_scalar(user, "a weight", 1.0)) for a, b in pairwise(range(count))]


def _numbered_edges(user: str, graph: object) -> tuple[int, Edges]:
    import networkx

    if not isinstance(graph, networkx.Graph):
        raise InvalidTypeError(
            f"{user}: expected a networkx graph or the length of a chain, got {show(graph)}; "
            "networkx.Graph(edges) makes a graph"
        )
    if graph.is_directed():
        raise InvalidTypeError(f"{user}: the graph must be undirected; pass graph.to_undirected()")
    count = _check_count(user, len(graph))
    order = range(count) if all(number in graph for number in range(count)) else graph.nodes
    numbers = {node: number for number, node in enumerate(order)}
    edges = []
    for a, b, weight in graph.edges(data="weight", default=1.0):
        if numbers[a] == numbers[b]:
            raise InvalidValueError(f"{user}: an edge must join two nodes, got a loop at {show(a)}")
        edges.append((numbers[a], numbers[b], real_scalar(user, f"the weight of {show((a, b))}", weight)))
    return count, edges


def _check_count(user: str, count: int) -> int:
    if not 1 <= count <= MAX_WIRES:
        raise InvalidValueError(f"{user}: the number of nodes must be 1 to {MAX_WIRES}, got {show(count)}")
    return count
