"""Turn swaps into a renaming of wires."""

from dataclasses import replace

from qcompile.ir.module import Module, Node
from qcompile.ir.operations import Permutation
from qcompile.ir.transform import map_wires


def relabel_swaps(module: Module) -> Module:
    """Move each swap to the start, renaming the wires of the gates that it passes.

    There it costs nothing: it leaves a zero start as it is, and a given state has to be copied anyway.
    The readouts keep their wires. Swaps inside loops stay, since a body must restore its layout.
    """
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
    sources = dict(zip(names, module.sources or range(len(names)), strict=True))
    order = tuple(sources[wire] for wire in range(len(names))) if module.start == "given" else ()
    return replace(module, body=tuple(reversed(body)), sources=order)


def _is_swap(gate: Permutation, dims: tuple[int, ...]) -> bool:
    if gate.controls or len(gate.wires) != 2 or dims[gate.wires[0]] != dims[gate.wires[1]]:
        return False
    levels = dims[gate.wires[0]]
    return gate.images == tuple(low * levels + high for high in range(levels) for low in range(levels))
