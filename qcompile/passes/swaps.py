"""Turn swaps into a renaming of wires."""

from dataclasses import replace

from qcompile.ir.module import Module, Node, Snapshot, takes_module
from qcompile.ir.operations import Permutation
from qcompile.ir.transform import map_wires, swap


@takes_module
def relabel_swaps(module: Module) -> Module:
    """Move each swap to the start, renaming the wires of the gates that it passes.

    There it leaves a zero start as it is. A given state keeps its swaps, which are quicker than a copy in
    another order. So do loops, since a body must restore its layout, and circuits with snapshots.
    """
    if module.start != "zero" or module.has(Snapshot):
        return module
    names = list(range(len(module.dims)))
    body: list[Node] = []
    renaming = False
    for node in reversed(module.body):
        if isinstance(node, Permutation) and _is_swap(node, module.dims):
            first, second = node.wires
            names[first], names[second] = names[second], names[first]
            renaming = True
        else:
            body.append(map_wires(node, names) if renaming else node)
    if not renaming:
        return module
    # A layout marks the module as one that relies on its zero start.
    return replace(module, body=tuple(reversed(body)), layout=module.stored_wires)


def _is_swap(gate: Permutation, dims: tuple[int, ...]) -> bool:
    if gate.controls or len(gate.wires) != 2 or dims[gate.wires[0]] != dims[gate.wires[1]]:
        return False
    return gate == swap(dims[gate.wires[0]], gate.wires)
