"""Drop the gates and wires that cannot affect the readouts."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from qcompile._support.errors import InvalidValueError
from qcompile.ir.masks import mask_of, wires_of
from qcompile.ir.module import Exchange, Kernel, Loop, Module, Node, Readout, Snapshot, Sweep, takes_module
from qcompile.ir.operations import Channel, Measure, Operation
from qcompile.ir.transform import is_entrywise, map_operations, operations

_EVERY_WIRE = ~0
_BARRIERS = (Snapshot, Sweep, Kernel, Exchange)


@takes_module
def prune_light_cone(module: Module) -> Module:
    """Walk back from the readouts, dropping each gate that commutes with them and with all that was kept.

    The layout then leaves out the wires that start at level 0 and that nothing touches.
    """
    is_aimless = all(
        each.kind == "discarded" for each in module.readouts
    )  # that is then of the whole circuit
    if is_aimless or any(each.kind in ("state", "schmidt") for each in module.readouts):
        return module
    if module.has(Sweep, Exchange):
        raise InvalidValueError("prune_light_cone: the module is scheduled already; give it an earlier stage")
    if module.doubled or module.packed:  # the readouts do not name the wires that the gates act on
        return module
    cone = _Cone(*readout_footprint(module.readouts))
    body = cone.prune(module.body)
    used = cone.moved | cone.read
    if module.bits:
        unread = module.bits & ~readout_footprint(module.readouts)[1]
        unread &= ~mask_of(wire for operation in operations(body) for wire, _ in operation.controls)
        body = map_operations(body, lambda operation: _without_bit(operation, unread))
        used &= ~unread
    used |= ((1 << len(module.dims)) - 1) & ~module.zero_wires
    whole = module.start != "zero" and used.bit_count() == len(module.dims)
    return replace(module, body=body, layout=module.layout if whole else wires_of(used) or (0,))


def _without_bit(operation: Operation, unread: int) -> list[Operation]:
    if not operation.moves & unread:
        return [operation]
    return [replace(operation, bit=None)] if isinstance(operation, Measure | Channel) else []


def readout_footprint(readouts: Iterable[Readout]) -> tuple[int, int]:
    """The wires that the readouts move and read, as if they were gates."""
    moved = read = 0
    for readout in readouts:
        if readout.kind == "state":
            return _EVERY_WIRE, _EVERY_WIRE
        read |= mask_of(readout.wires)
        if readout.kind in ("density", "fidelity", "schmidt"):
            moved |= mask_of(readout.wires)
        for part in operations(readout.body):
            moved |= part.moves
            read |= part.reads
    return moved, read


class _Cone:
    def __init__(self, moved: int, read: int) -> None:
        self.moved, self.read = moved, read

    def prune(self, body: tuple[Node, ...]) -> tuple[Node, ...]:
        kept: list[Node] = []
        for node in reversed(body):
            if isinstance(node, Loop):
                if inner := self._prune_loop(node):
                    kept.append(replace(node, body=inner))
            elif isinstance(node, _BARRIERS):  # a snapshot's readouts are in the cone from the end on
                kept.append(node)
            elif node.moves & self.read or node.reads & self.moved or is_entrywise(node):
                self.moved |= node.moves
                self.read |= node.reads
                kept.append(node)
        return tuple(reversed(kept))

    def _prune_loop(self, loop: Loop) -> tuple[Node, ...]:
        """What the first iteration needs, which includes what any later one does."""
        body: tuple[Node, ...] = ()
        for _ in range(loop.count) if loop.given is None else count():
            before = self.moved, self.read
            body = self.prune(loop.body)
            if (self.moved, self.read) == before:
                break
        return body
