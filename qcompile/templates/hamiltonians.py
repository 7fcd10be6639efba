"""Spin models on graphs. In the formulas, w is an edge's "weight" attribute, or 1 if it has none."""

from collections.abc import Iterable

import numpy as np

from qcompile.frontend.gates.table import Wires
from qcompile.frontend.observables.operators import I, X, Y, Z
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.frontend.symbolic.arrays import Angle, Symbolic
from qcompile.templates.arguments import Angles, check_angles
from qcompile.templates.graphs import Graph, place_graph, real_scalar


def ising(
    graph: Graph, *, coupling: Angle = 1.0, field: Angle = 1.0, wires: Iterable[int] | None = None
) -> PauliSum:
    """The transverse-field Ising model: -coupling Σ w ZZ over edges - field Σ X over nodes."""
    places, edges = place_graph("ising", graph, wires)
    strength, bias = real_scalar("ising", "coupling", coupling), real_scalar("ising", "field", field)
    bonds = [Z(a) @ Z(b) * (-strength * weight) for a, b, weight in edges]
    return _total(places, bonds + [X(wire) * -bias for wire in places])


def heisenberg(
    graph: Graph, *, coupling: Angle | Angles = 1.0, field: Angle = 0.0, wires: Iterable[int] | None = None
) -> PauliSum:
    """Σ w (Jx XX + Jy YY + Jz ZZ) over edges + field Σ Z over nodes. `coupling` is J, or (Jx, Jy, Jz)."""
    user = "heisenberg"
    places, edges = place_graph(user, graph, wires)
    if isinstance(coupling, list | tuple) or (isinstance(coupling, np.ndarray | Symbolic) and coupling.ndim):
        strengths = list(check_angles(user, "coupling", coupling, 3))
    else:
        strengths = [real_scalar(user, "coupling", coupling)] * 3
    bias = real_scalar(user, "field", field)
    bonds = [
        pauli(a) @ pauli(b) * (strength * weight)
        for a, b, weight in edges
        for pauli, strength in zip((X, Y, Z), strengths, strict=True)
    ]
    return _total(places, bonds + [Z(wire) * bias for wire in places])


def maxcut(graph: Graph, *, wires: Iterable[int] | None = None) -> PauliSum:
    """The weight of the cut that a basis state makes: Σ w (1 - ZZ)/2 over edges. It is to be maximised."""
    places, edges = place_graph("maxcut", graph, wires)
    return _total(places, [(1 - Z(a) @ Z(b)) * (weight / 2) for a, b, weight in edges])


def _total(places: Wires, terms: list[PauliSum]) -> PauliSum:
    """The sum names the highest wire, so that its `matrix` covers every node, even one with no term."""
    return sum(terms, I(max(places)) * 0)
