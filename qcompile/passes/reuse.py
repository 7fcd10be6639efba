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


def reuse_bits(module: Module) -> Module:
    return _reuse(module, module.bits)


def reuse_wires(module: Module) -> Module:
    """A wire is reset before it is used again. One that is only sampled at the end is first measured.

    That makes a pure state mixed, so it is for the methods that hold mixtures.
    """
    return _reuse(module, ~0)


def _reuse(module: Module, usable: int) -> Module:
    footprints = [
        wires_of(union(each.moves | each.reads for each in operations([node]))) for node in module.body
    ]
    last_uses = {wire: position for position, wires in enumerate(footprints) for wire in wires}
    is_sampled = [each.kind in ("samples", "probabilities") and not each.at for each in module.readouts]
    sampled = mask_of(
        wire for each, yes in zip(module.readouts, is_sampled, strict=True) if yes for wire in each.wires
    )
    needed = union(
        readout_footprint(each for each, yes in zip(module.readouts, is_sampled, strict=True) if not yes)
    )
    needed |= sampled & module.bits
    dims, names, seen = list(module.dims), list(range(len(module.dims))), set[int]()
    recorded: dict[int, int] = {}
    """For a sampled wire that has been given up, the bit that has its outcome."""
    free: dict[tuple[int, bool], list[int]] = defaultdict(list)
    body: list[Node] = []
    for position, (node, wires) in enumerate(zip(module.body, footprints, strict=True)):
        for wire in wires:
            candidates = free[dims[wire], module.is_bit(wire)]
            if wire not in seen and candidates and module.zero_wires >> wire & 1:
                old = candidates.pop()
                names[wire] = names[old]
                if sampled >> old & 1:
                    recorded[old] = len(dims)
                    body.append(Measure(names[old], len(dims)))
                    dims.append(dims[old])
                if not module.is_bit(wire):
                    body.append(Reset(names[wire]))
                elif not (isinstance(node, Measure) and not node.controls):
                    body.append(Assign(names[wire], 0))
            seen.add(wire)
        is_renamed = not isinstance(node, Snapshot) and any(names[wire] != wire for wire in wires)
        body.append(map_wires(node, names) if is_renamed else node)
        for wire in wires:
            if last_uses[wire] == position and (usable & ~needed) >> wire & 1 and dims[wire] <= _MOST_LEVELS:
                free[dims[wire], module.is_bit(wire)].append(wire)
    if names == list(range(len(names))):
        return module

    def renamed(readout: Readout) -> Readout:
        wires = tuple(recorded.get(wire, names[wire]) for wire in readout.wires)
        return replace(readout, wires=wires, body=tuple(map_wires(each, names) for each in readout.body))

    added = mask_of(recorded.values())
    return replace(
        module,
        dims=tuple(dims),
        body=tuple(body),
        readouts=tuple(map(renamed, module.readouts)),
        fresh=module.fresh | added,
        bits=module.bits | added,
        layout=(*(wire for wire in module.stored_wires if names[wire] == wire), *recorded.values()),
    )
