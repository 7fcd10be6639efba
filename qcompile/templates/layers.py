"""Layered ansätze. The first axis of the weights counts the layers, which run as one `scan`."""

from collections.abc import Iterable
from itertools import pairwise

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_integer, check_sequence, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.table import Wires
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.templates.arguments import Angles, adding, check_angles
from qcompile.templates.graphs import Graph, nodes_as_wires, place_graph


def hardware_efficient(circuit: Circuit, weights: Angles, *, wires: Iterable[int] | None = None) -> Circuit:
    """For weights of shape (layers, wires, 2): RY and RZ on each wire, then CX from each wire to the next."""
    user = "hardware_efficient"
    with adding(user, circuit, wires) as qubits:
        layers = check_angles(user, "weights", weights, "layers", "wires", 2, wires=len(qubits))
        with circuit.scan(layers) as layer:
            for wire, (theta, phi) in zip(qubits, layer, strict=True):
                circuit.ry(theta, wire).rz(phi, wire)
            for control, target in pairwise(qubits):
                circuit.cx(control, target)
    return circuit


def strongly_entangling(
    circuit: Circuit,
    weights: Angles,
    *,
    ranges: Iterable[int] | None = None,
    wires: Iterable[int] | None = None,
) -> Circuit:
    """For weights of shape (layers, wires, 3): RZ, RY and RZ on each wire, then a ring of CX gates.

    In layer l, wire k controls wire k + `ranges[l]`, modulo the n wires. The ranges repeat if there are
    more layers, and are 1 to n - 1 by default. This is PennyLane's `StronglyEntanglingLayers`.
    """
    user = "strongly_entangling"
    with adding(user, circuit, wires) as qubits:
        layers = check_angles(user, "weights", weights, "layers", "wires", 3, wires=len(qubits))
        cycle = _check_ranges(user, ranges, len(qubits))
        # A loop's body has fixed wires, so it holds one whole cycle of the ranges.
        cycles = len(layers) // len(cycle)
        looped = cycles * len(cycle)
        if cycles:
            with circuit.scan(layers[:looped].reshape(cycles, len(cycle), len(qubits), 3)) as block:
                _entangle(circuit, block, cycle, qubits)
        _entangle(circuit, layers[looped:], cycle, qubits)
    return circuit


def qaoa(circuit: Circuit, weights: Angles, graph: Graph, *, wires: Iterable[int] | None = None) -> Circuit:
    """H on each wire; then exp(-iγ maxcut(graph)) and exp(-iβ Σ X) for each row (γ, β) of the weights."""
    with adding("qaoa", circuit, nodes_as_wires(graph) if wires is None else wires) as qubits:
        layers = check_angles("qaoa", "weights", weights, "layers", 2)
        _, edges = place_graph("qaoa", graph, qubits)
        for wire in qubits:
            circuit.h(wire)
        with circuit.scan(layers) as (gamma, beta):
            for a, b, weight in edges:
                circuit.rzz(-gamma * weight, a, b)
            circuit.gphase(-gamma * sum(weight for _, _, weight in edges) / 2)
            for wire in qubits:
                circuit.rx(2 * beta, wire)
    return circuit


def _check_ranges(user: str, ranges: Iterable[int] | None, count: int) -> list[int]:
    if ranges is None:
        return list(range(1, count)) or [0]  # one wire has no ring, but its layers still need a range
    cycle = [check_integer(user, "a range", item) for item in check_sequence(user, "ranges", ranges)]
    if not cycle or not all(reach % count for reach in cycle):
        raise InvalidValueError(
            f"{user}: ranges must be one or more integers that are not multiples of the {count} wires, "
            f"got {show(cycle)}"
        )
    return cycle


def _entangle(circuit: Circuit, layers: Symbolic, ranges: list[int], qubits: Wires) -> None:
    for layer, reach in zip(layers, ranges, strict=False):
        for wire, (phi, theta, omega) in zip(qubits, layer, strict=True):
            circuit.rz(phi, wire).ry(theta, wire).rz(omega, wire)
        if len(qubits) > 1:
            for place, wire in enumerate(qubits):
                circuit.cx(wire, qubits[(place + reach) % len(qubits)])
