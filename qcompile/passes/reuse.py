"""Let a wire or a bit that nothing will read again serve one that is needed only later."""

from collections import defaultdict
from dataclasses import replace

from qcompile.ir.masks import mask_of, union, wires_of
from qcompile.ir.module import Module, Node, Readout, Snapshot
from qcompile.ir.operations import Assign, Measure, Reset
from qcompile.ir.transform import map_wires, operations
from qcompile.passes.light_cone import readout_footprint

_MOST_LEVELS = 10
"""A measurement of a wire with more cannot be recorded."""
_EVERY_WIRE = ~0


def reuse_bits(module: Module) -> Module:
    return _reuse(module, module.bits)


def reuse_wires(module: Module) -> Module:
    """A wire is reset before it is used again. One that is only sampled at the end is first measured.

    That makes a pure state mixed, so it is for the methods that hold mixtures.
    """
    return _reuse(module, _EVERY_WIRE)


def _reuse(module: Module, usable: int) -> Module:
    footprints = [
        wires_of(union(each.moves | each.reads for each in operations([node]))) for node in module.body
    ]
    last_uses = {wire: position for position, wires in enumerate(footprints) for wire in wires}
    renaming = _Renaming(module, usable)
    body: list[Node] = []
    for position, (node, wires) in enumerate(zip(module.body, footprints, strict=True)):
        for wire in wires:
            body += renaming.place(wire, node)
        is_renamed = not isinstance(node, Snapshot) and any(renaming.places[wire] != wire for wire in wires)
        body.append(map_wires(node, renaming.places) if is_renamed else node)
        for wire in wires:
            if last_uses[wire] == position:
                renaming.release(wire)
    return renaming.module_with(body)


def _only_samples(readout: Readout) -> bool:
    """Whether measuring its wires earlier would give the same."""
    return readout.kind in ("samples", "probabilities") and not readout.at


class _Renaming:
    """Follows a module's body, and gives each wire a *place*: its own, or that of a wire that is finished."""

    def __init__(self, module: Module, usable: int) -> None:
        self._module = module
        self._sampled = mask_of(
            wire for each in filter(_only_samples, module.readouts) for wire in each.wires
        )
        needed = union(readout_footprint(each for each in module.readouts if not _only_samples(each)))
        self._releasable = usable & ~needed & ~(self._sampled & module.bits)
        self.places = list(range(len(module.dims)))
        self._dims = list(module.dims)
        # A snapshot may read a wire before its first gate, so such a wire keeps its own place.
        in_snapshots = union(readout_footprint(each for each in module.readouts if each.at))
        self._placed = {wire for wire in self.places if in_snapshots >> wire & 1}
        self._finished: dict[tuple[int, bool], list[int]] = defaultdict(list)
        """The wires whose places are free, by their kind."""
        self._outcomes: dict[int, int] = {}
        """For a sampled wire that has given up its place, the new bit that has its outcome."""

    def _kind(self, wire: int) -> tuple[int, bool]:
        return self._dims[wire], self._module.is_bit(wire)

    def place(self, wire: int, user: Node) -> list[Node]:
        """At a wire's first use, find it a place. Return the operations that clear that place."""
        if wire in self._placed:
            return []
        self._placed.add(wire)
        finished = self._finished[self._kind(wire)]
        if not finished or not self._module.zero_wires >> wire & 1:
            return []
        old = finished.pop()
        place = self.places[wire] = self.places[old]
        if self._module.is_bit(wire):
            is_overwritten = isinstance(user, Measure) and not user.controls
            return [] if is_overwritten else [Assign(place, 0)]
        if not self._sampled >> old & 1:
            return [Reset(place)]
        self._outcomes[old] = len(self._dims)
        self._dims.append(self._dims[old])
        return [Measure(place, self._outcomes[old]), Reset(place)]

    def release(self, wire: int) -> None:
        """After a wire's last use, free its place, unless a readout needs it."""
        if self._releasable >> wire & 1 and self._dims[wire] <= _MOST_LEVELS:
            self._finished[self._kind(wire)].append(wire)

    def module_with(self, body: list[Node]) -> Module:
        module, places = self._module, self.places
        if places == list(range(len(places))):
            return module
        new_bits = self._outcomes.values()
        return replace(
            module,
            dims=tuple(self._dims),
            body=tuple(body),
            readouts=tuple(map(self._renamed, module.readouts)),
            fresh=module.fresh | mask_of(new_bits),
            bits=module.bits | mask_of(new_bits),
            layout=(*(wire for wire in module.stored_wires if places[wire] == wire), *new_bits),
        )

    def _renamed(self, readout: Readout) -> Readout:
        wires = tuple(self._outcomes.get(wire, self.places[wire]) for wire in readout.wires)
        return replace(
            readout, wires=wires, body=tuple(map_wires(each, self.places) for each in readout.body)
        )
