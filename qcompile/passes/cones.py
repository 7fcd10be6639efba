"""Split a module into a small one for each light cone of its readouts' terms."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from qcompile.ir.module import Module, Readout, Snapshot
from qcompile.ir.operations import Observe, Operation
from qcompile.ir.transform import operations, segments
from qcompile.passes.axes import ANY, Axes, Link, Z, axes_of, joined, links_of


class TooWide(Exception):
    def __init__(self, culprit: Operation | Readout) -> None:
        self.culprit = culprit


@dataclass
class Cone:
    """Its operations keep their wires' numbers. `wires` has those in the order in which they joined it."""

    wires: list[int]
    readout: int | None
    """Its number, if the cone serves one whole readout. Otherwise it serves terms of expectation values."""
    at: int
    """How many links come before it is read."""
    whole: set[int]
    parts: set[int]
    """The numbers of the links that it needs."""
    terms: list[tuple[int, Operation]] = field(default_factory=list)
    """Each observation has one term, and comes with the number of its readout."""
    body: list[Operation] = field(default_factory=list)


def find_cones(module: Module, most_wires: int) -> list[Cone]:
    """For a zero start and no loops. It raises `TooWide` as soon as a cone has more wires."""
    circuit = _Circuit(module, most_wires)
    cones: list[Cone] = []
    of_terms: dict[object, Cone] = {}
    for number, readout in enumerate(module.readouts):
        at = circuit.snapshots[readout.at[0]] if readout.at else len(circuit.links)
        if readout.kind != "expval":
            cones.append(
                replace(circuit.cone(_axes_of_readout(readout, module), at, readout), readout=number)
            )
            continue
        for term in _single_terms(readout):
            axes = axes_of(term, module.dims)
            key = at, *axes.items()
            if key not in of_terms:
                of_terms[key] = circuit.cone(axes, at, term)
            of_terms[key].terms.append((number, term))
    cones += _nested(list(of_terms.values()))
    for cone in cones:
        wires = set(cone.wires)
        for number in sorted(cone.whole | cone.parts):
            link = circuit.links[number]
            cone.body += link.body if number in cone.whole else link.part(wires)
    return cones


def _axes_of_readout(readout: Readout, module: Module) -> Axes:
    axes: Axes = dict.fromkeys(readout.wires, Z if readout.kind in ("probabilities", "samples") else ANY)
    for part in operations(readout.body):
        axes = joined(axes, axes_of(part, module.dims))
    return axes


def _single_terms(readout: Readout) -> Iterator[Operation]:
    for part in operations(readout.body):
        yield from (
            (Observe(part.flips, (term,)) for term in part.terms) if isinstance(part, Observe) else [part]
        )


class _Circuit:
    def __init__(self, module: Module, most_wires: int) -> None:
        self._most_wires = most_wires
        self.links: list[Link] = []
        self.snapshots: dict[int, int] = {}
        for segment in segments(module.body):
            if isinstance(segment, Snapshot):
                self.snapshots[segment.number] = len(self.links)
            else:
                assert isinstance(segment, list)
                self.links += links_of(segment, module.dims, module.bits)
        self._on_wire: dict[int, list[int]] = defaultdict(list)
        for number, link in enumerate(self.links):
            for wire in link.axes:
                self._on_wire[wire].append(number)

    def cone(self, axes: Axes, at: int, culprit: Operation | Readout) -> Cone:
        """Walk back along the wires that the observable is on, so that the time is that of the cone alone."""
        waiting: list[int] = []
        needs: dict[str, set[int]] = {"none": set(), "part": set(), "whole": set()}
        number, wires = at, list(axes)
        while len(axes) <= self._most_wires:
            for wire in wires:
                if wire in axes and (position := bisect_left(self._on_wire[wire], number)):
                    heapq.heappush(waiting, -self._on_wire[wire][position - 1])
            while waiting and -waiting[0] == number:  # a link is found from each of its wires
                heapq.heappop(waiting)
            if not waiting:
                return Cone(list(axes), None, at, needs["whole"], needs["part"])
            number = -heapq.heappop(waiting)
            link = self.links[number]
            needs[link.carry_back(axes)].add(number)
            wires = list(link.axes)
        raise TooWide(culprit)


def _nested(cones: list[Cone]) -> list[Cone]:
    """Let each cone join a wider one that has all its wires. A link that a term does not need is harmless."""
    kept: list[Cone] = []
    hosts: dict[tuple[int, int | None], list[tuple[set[int], Cone]]] = defaultdict(list)
    for cone in sorted(cones, key=lambda cone: -len(cone.wires)):
        candidates = hosts[cone.at, cone.wires[0] if cone.wires else None]
        host = next((each for wires, each in candidates if wires.issuperset(cone.wires)), None)
        if host is None:
            kept.append(cone)
            own_wires = set(cone.wires)
            for wire in cone.wires:
                hosts[cone.at, wire].append((own_wires, cone))
        else:
            host.whole |= cone.whole
            host.parts |= cone.parts
            host.terms += cone.terms
    return kept
