"""Turn measurements into quantum controls, so that a pure state can hold a dynamic circuit."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from qcompile.ir.masks import mask_of
from qcompile.ir.module import Loop, Module, Node, takes_module
from qcompile.ir.operations import Channel, Measure, Operation, Permutation, Reset, Stochastic
from qcompile.ir.transform import map_operations, moved_wires, operations, swap
from qcompile.passes.light_cone import readout_footprint
from qcompile.passes.loops import inline_loops


@takes_module
def defer_measurements(module: Module) -> Module:
    """Drop each measurement whose wire keeps its level to the end, and read the wire in place of its bit.

    Resets of wires that are still at level 0 go too.
    """
    if not any(isinstance(operation, Measure | Reset) for operation in operations(module.body)):
        return module
    body: list[Node | None] = list(without_idle_resets(module.body, module.asleep))
    readouts = module.readouts
    moved, _ = readout_footprint(readouts)
    users: dict[int, list[int]] = {}  # bit -> the later positions that it controls
    for position in reversed(range(len(body))):
        node = body[position]
        assert node is not None
        if isinstance(node, Measure) and not node.controls and not moved & (node.moves | 1 << node.wire):
            wire, bit = node.wire, -1 if node.bit is None else node.bit
            later = [body[user] for user in users.get(bit, ())]
            if all(
                _accepts(operation, wire, bit) for operation in operations(filter(None, later))
            ) and not any({wire, bit} <= set(readout.wires) for readout in readouts):
                for user, old in zip(users.pop(bit, ()), later, strict=True):
                    body[user] = next(iter(_recontrolled(filter(None, [old]), bit, wire)), None)
                readouts = tuple(
                    replace(readout, wires=tuple(wire if each == bit else each for each in readout.wires))
                    for readout in readouts
                )
                body[position] = None
                continue
        moved |= moved_wires([node])
        for control in {wire for operation in operations([node]) for wire, _ in operation.controls}:
            if module.bits >> control & 1:
                users.setdefault(control, []).append(position)
    return replace(module, body=tuple(filter(None, body)), readouts=readouts)


def without_idle_resets(body: Iterable[Node], sleeping: int) -> Iterable[Node]:
    """Drop the resets of wires that start at level 0, and that nothing has moved since."""
    for node in body:
        if not (isinstance(node, Reset) and node.moves & sleeping):
            sleeping &= ~moved_wires([node])
            yield node


def _accepts(operation: Operation, wire: int, bit: int) -> bool:
    """Whether the wire can stand for the bit among the operation's controls."""
    if bit not in dict(operation.controls):
        return True
    return not isinstance(operation, Stochastic) and not replace(operation, controls=()).reads >> wire & 1


def _recontrolled(body: Iterable[Node], bit: int, wire: int) -> tuple[Node, ...]:
    def rewrite(operation: Operation) -> list[Operation]:
        controls = {(wire if control == bit else control, level) for control, level in operation.controls}
        contradictory = len(dict(controls)) < len(controls)
        return [] if contradictory else [replace(operation, controls=tuple(sorted(controls)))]

    return map_operations(body, rewrite)


def ancilla_qubits(module: Module) -> float:
    """What `purify` would add to the state, as a number of qubits; infinite where it cannot be used."""
    written = 0

    def count(body: Iterable[Node], repeats: int) -> float:
        nonlocal written
        total = 0.0
        for node in body:
            if isinstance(node, Loop):
                total += count(node.body, repeats * node.count)
            elif isinstance(node, Channel):
                return math.inf
            elif isinstance(node, Measure | Reset):
                # A bit that may keep an older outcome would have to be copied first.
                if node.controls and node.moves & module.bits and (node.moves & written or repeats > 1):
                    return math.inf
                written |= node.moves
                total += repeats * math.log2(module.dims[node.wire])
        return total

    return count(module.body, 1)


def purify(module: Module) -> Module:
    """Give each measurement and reset a fresh wire, which takes a copy of the level, or the level itself."""
    dims, body = list(module.dims), list[Node]()
    holders: dict[int, int] = {}  # bit -> the wire with its latest outcome
    for node in inline_loops(module.body, partial(involves_outcomes, bits=module.bits)):
        if isinstance(node, Loop):
            body.append(node)
            continue
        (operation,) = operations([node])
        if any(
            level and module.bits >> wire & 1 and wire not in holders for wire, level in operation.controls
        ):
            continue  # nothing has written that bit yet
        controls = sorted(
            (holders.get(wire, wire), level)
            for wire, level in operation.controls
            if wire in holders or not module.bits >> wire & 1
        )
        if not isinstance(operation, Measure | Reset):
            body.append(replace(operation, controls=tuple(controls)))
            continue
        wire, ancilla, levels = operation.wire, len(dims), dims[operation.wire]
        dims.append(levels)
        if isinstance(operation, Reset):
            body.append(swap(levels, (wire, ancilla), tuple(controls)))
            continue
        for level in range(1, levels):
            images = tuple((start + level) % levels for start in range(levels))
            body.append(Permutation((ancilla,), images, tuple(sorted([*controls, (wire, level)]))))
        if operation.bit is not None:
            holders[operation.bit] = ancilla
    readouts = tuple(
        replace(readout, wires=tuple(holders.get(wire, wire) for wire in readout.wires))
        for readout in module.readouts
    )
    ancillas = range(len(module.dims), len(dims))
    layout = (*ancillas, *(wire for wire in module.layout or range(len(module.dims)) if wire not in holders))
    return replace(
        module,
        dims=tuple(dims),
        body=tuple(body),
        readouts=readouts,
        fresh=module.fresh | mask_of(ancillas),
        bits=0,
        layout=layout,
    )


def involves_outcomes(operation: Operation, bits: int) -> bool:
    return isinstance(operation, Stochastic) or bool(operation.reads & bits)
