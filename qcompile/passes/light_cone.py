"""Drop the gates and wires that cannot affect the readouts."""

from dataclasses import replace

from qcompile.ir.masks import mask_of, wires_of
from qcompile.ir.module import Loop, Module, Node
from qcompile.ir.transform import operations


def prune_light_cone(module: Module) -> Module:
    """Walk back from the readouts, dropping each gate that commutes with them and with all that was kept.

    With a zero start, the layout then leaves out the wires that nothing touches.
    """
    cone = _Cone()
    for readout in module.readouts:
        if readout.kind == "state":
            return module
        cone.read |= mask_of(readout.wires)
        if readout.kind in ("density", "fidelity"):
            cone.moved |= mask_of(readout.wires)
        for part in operations(readout.body):
            cone.moved |= part.moves
            cone.read |= part.reads
    if not module.readouts:
        return module
    body = cone.prune(module.body)
    layout = wires_of(cone.moved | cone.read or 1) if module.start == "zero" else module.layout
    return replace(module, body=body, layout=layout)


class _Cone:
    def __init__(self) -> None:
        self.moved = self.read = 0

    def prune(self, body: tuple[Node, ...]) -> tuple[Node, ...]:
        kept: list[Node] = []
        for node in reversed(body):
            if isinstance(node, Loop):
                if inner := self._prune_loop(node):
                    kept.append(replace(node, body=inner))
                continue
            (operation,) = operations([node])
            if operation.moves & self.read or operation.reads & self.moved:
                self.moved |= operation.moves
                self.read |= operation.reads
                kept.append(operation)
        return tuple(reversed(kept))

    def _prune_loop(self, loop: Loop) -> tuple[Node, ...]:
        """What the first iteration needs, which includes what any later one does."""
        body: tuple[Node, ...] = ()
        for _ in range(loop.count):
            before = self.moved, self.read
            body = self.prune(loop.body)
            if (self.moved, self.read) == before:
                break
        return body
