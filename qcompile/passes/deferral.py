"""Turn measurements into quantum controls, so that a pure state can hold a dynamic circuit."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from qcompile.ir.masks import mask_of
from qcompile.ir.module import Loop, Module, Node, Readout, Snapshot, takes_module
from qcompile.ir.operations import Controls, Measure, Operation, Permutation, Reset, Stochastic
from qcompile.ir.transform import derived_from, map_operations, moved_wires, operations, swap
from qcompile.passes.light_cone import readout_footprint
from qcompile.passes.loops import inline_loops


@takes_module
def defer_measurements(module: Module) -> Module:
    """Drop each measurement whose wire keeps its level to the end, and read the wire in place of its bit.

    Resets of wires that are still at level 0 go too.
    """
    if not module.has(Measure, Reset):
        return module
    body: list[tuple[Node, ...]] = [(node,) for node in without_idle_resets(module.body, module.zero_wires)]
    readouts = module.readouts
    moved_later, _ = readout_footprint(readouts)
    # For each bit, the later positions that it controls.
    users: dict[int | None, list[int]] = defaultdict(list)

    def can_defer(measurement: Measure) -> bool:
        wire, bit = measurement.wire, measurement.bit
        if measurement.controls or moved_later & (measurement.moves | 1 << wire):
            return False
        if any(wire in readout.wires and bit in readout.wires for readout in readouts):
            return False
        return all(_accepts(each, wire, bit) for user in users[bit] for each in operations(body[user]))

    for position in reversed(range(len(body))):
        (node,) = body[position]
        if isinstance(node, Measure) and can_defer(node):
            for user in users.pop(node.bit, ()):
                body[user] = _recontrolled(body[user], node.bit, node.wire)
            readouts = _renamed(readouts, {node.bit: node.wire})
            body[position] = ()
            continue
        moved_later |= moved_wires([node])
        controls = {wire for operation in operations([node]) for wire, _ in operation.controls}
        for bit in filter(module.is_bit, controls):
            users[bit].append(position)
    return replace(module, body=tuple(chain.from_iterable(body)), readouts=readouts)


def _renamed(readouts: Iterable[Readout], names: Mapping[Any, int]) -> tuple[Readout, ...]:
    return tuple(
        replace(each, wires=tuple(names.get(wire, wire) for wire in each.wires)) for each in readouts
    )


def without_idle_resets(body: Iterable[Node], inactive: int) -> Iterable[Node]:
    """Drop the resets of wires that start at level 0, and that nothing has moved since."""
    for node in body:
        if not (isinstance(node, Reset) and node.moves & inactive):
            inactive &= ~moved_wires([node])
            yield node


def _accepts(operation: Operation, wire: int, bit: int | None) -> bool:
    """Whether the wire can stand for the bit among the operation's controls."""
    if bit not in dict(operation.controls):
        return True
    return not isinstance(operation, Stochastic) and not replace(operation, controls=()).reads >> wire & 1


def _recontrolled(body: Iterable[Node], bit: int | None, wire: int) -> tuple[Node, ...]:
    def rewrite(operation: Operation) -> list[Operation]:
        controls = {(wire if control == bit else control, level) for control, level in operation.controls}
        contradictory = len(dict(controls)) < len(controls)
        return [] if contradictory else [replace(operation, controls=tuple(sorted(controls)))]

    return map_operations(body, rewrite)


def purify(module: Module) -> Module:
    """Give each measurement and reset a fresh wire, which takes a copy of the level, or the level itself."""
    dims = list(module.dims)
    body: list[Node] = []
    holders: dict[int, int] = {}  # for each bit, the wire that holds its latest outcome
    for node in inline_loops(module.body, partial(involves_outcomes, bits=module.bits)):
        if isinstance(node, Loop | Snapshot):
            body.append(node)
            continue
        (operation,) = operations([node])
        levels = dict(operation.controls)
        unwritten = [wire for wire in levels if module.is_bit(wire) and wire not in holders]
        if any(levels[bit] != 0 for bit in unwritten):  # a bit is 0 until it is written
            continue
        controls = tuple(sorted((holders.get(w, w), levels[w]) for w in levels if w not in unwritten))
        if not isinstance(operation, Measure | Reset):
            body.append(replace(operation, controls=controls))
            continue
        wire, ancilla = operation.wire, len(dims)
        dims.append(dims[wire])
        if isinstance(operation, Reset):
            gates = [swap(dims[wire], (wire, ancilla), controls)]
        else:
            gates = _copy(wire, ancilla, dims[wire], controls)
            if operation.bit is not None:
                holders[operation.bit] = ancilla
        body += [derived_from(gate, operation) for gate in gates]
    ancillas = range(len(module.dims), len(dims))
    layout = (*ancillas, *(wire for wire in module.stored_wires if wire not in holders))
    return replace(
        module,
        dims=tuple(dims),
        body=tuple(body),
        readouts=_renamed(module.readouts, holders),
        fresh=module.fresh | mask_of(ancillas),
        bits=0,
        layout=layout,
    )


def _copy(wire: int, ancilla: int, levels: int, controls: Controls) -> list[Permutation]:
    """Gates that add a wire's level to that of the ancilla."""
    gates = []
    for level in range(1, levels):
        images = tuple((start + level) % levels for start in range(levels))
        gates.append(Permutation((ancilla,), images, tuple(sorted([*controls, (wire, level)]))))
    return gates


def involves_outcomes(node: Node, bits: int) -> bool:
    return isinstance(node, Stochastic) or (isinstance(node, Operation) and bool(node.reads & bits))
