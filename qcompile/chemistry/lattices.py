"""Fermions on a lattice."""

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MAX_WIRES
from qcompile.frontend.observables.operators import I, Z
from qcompile.frontend.observables.pauli_sum import PauliSum, sum_of
from qcompile.frontend.symbolic.arrays import Angle
from qcompile.templates.graphs import Graph, place_graph, real_scalar


def hubbard(
    graph: Graph, *, tunneling: Angle = 1.0, interaction: Angle = 0.0, chemical_potential: Angle = 0.0
) -> PauliSum:
    """The Fermi-Hubbard model: -t Σ w (a†a + h.c.) over edges and spins + U Σ n↑ n↓ - μ Σ n over sites.

    t, U and μ are the three keywords, and w is an edge's "weight" attribute, or 1. The graph's nodes are
    numbered as in `templates`, and site p is wires 2p and 2p + 1.
    """
    user = "hubbard"
    sites, edges = place_graph(user, graph, None)
    if 2 * max(sites) >= MAX_WIRES:
        raise InvalidValueError(f"{user}: sites must be numbered below {MAX_WIRES // 2}, got {max(sites)}")
    hopping = real_scalar(user, "tunneling", tunneling)
    repulsion = real_scalar(user, "interaction", interaction)
    potential = real_scalar(user, "chemical_potential", chemical_potential)
    terms = [
        _hop(2 * a + spin, 2 * b + spin) * (-hopping * weight) for a, b, weight in edges for spin in (0, 1)
    ]
    for site in sites:
        up, down = (1 - Z(2 * site)) / 2, (1 - Z(2 * site + 1)) / 2
        terms += [up @ down * repulsion, (up + down) * -potential]
    return sum(terms, I(2 * max(sites) + 1) * 0)


def _hop(a: int, b: int) -> PauliSum:
    """a†(a) a(b) + a†(b) a(a), which is (X Z…Z X + Y Z…Z Y)/2."""
    ends = 1 << a | 1 << b
    between = (1 << max(a, b)) - (2 << min(a, b))
    return sum_of({(ends, between, ()): 0.5 + 0j, (ends, between | ends, ()): 0.5 + 0j}, between | ends)
