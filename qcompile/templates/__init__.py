"""Ansätze, embeddings and model Hamiltonians.

A circuit template takes the circuit, then its angles as a symbolic or constant array, then `wires`, which
are all the circuit's by default. It adds gates and returns the circuit. If it is refused, it adds none.

A graph is a networkx graph, or a number n for the open chain of n nodes. By default, nodes that are whole
numbers from 0 up are their own wires, and other nodes are numbered in the order of `graph.nodes`. `wires`
lists a wire for each node: by number if the nodes are exactly 0 to n - 1, and otherwise as in `graph.nodes`.
"""

from qcompile.templates.chemistry import excitations, uccsd
from qcompile.templates.embeddings import amplitude_embedding, amplitudes, angle_embedding
from qcompile.templates.fourier import qft
from qcompile.templates.hamiltonians import heisenberg, ising, maxcut
from qcompile.templates.layers import hardware_efficient, qaoa, strongly_entangling
from qcompile.templates.states import dicke

__all__ = [
    "amplitude_embedding",
    "amplitudes",
    "angle_embedding",
    "dicke",
    "excitations",
    "hardware_efficient",
    "heisenberg",
    "ising",
    "maxcut",
    "qaoa",
    "qft",
    "strongly_entangling",
    "uccsd",
]
