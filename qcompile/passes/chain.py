"""Prepare a module for a matrix product state: put its wires in a line, and fuse its gates into blocks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from qcompile._support.arrays import Array
from qcompile.ir.gate_algebra import without_controls
from qcompile.ir.masks import union, wires_of
from qcompile.ir.module import Module
from qcompile.ir.operations import Block, Constant, Dense, Gate, Operation, Rotation
from qcompile.ir.transform import derived_from, map_runs, operations
from qcompile.passes.matrices import is_constant, product
from qcompile.passes.pairs import group_pairs


def order_wires(module: Module) -> Module:
    """Take the reverse Cuthill-McKee order of the gates' graph, if far fewer gates then cross each bond."""
    from scipy import sparse

    wires = module.stored_wires
    if any(readout.kind == "schmidt" for readout in module.readouts):  # it has to be read at one bond
        return replace(module, layout=wires)
    numbers = {wire: number for number, wire in enumerate(wires)}
    footprints = (
        [numbers[wire] for wire in wires_of(each.moves | each.reads)] for each in operations(module.body)
    )
    edges = np.array([pair for each in footprints for pair in pairwise(each)], np.int32).reshape(-1, 2)
    graph = sparse.csr_array((np.ones(len(edges)), edges.T), (len(wires),) * 2)
    order = sparse.csgraph.reverse_cuthill_mckee(graph + graph.T, symmetric_mode=True)
    is_better = _crossings(np.argsort(order)[edges], len(wires)) < 0.8 * _crossings(edges, len(wires))
    return replace(module, layout=tuple(wires[number] for number in order) if is_better else wires)


def _crossings(edges: Array, count: int) -> float:
    """A bond grows with the gates that cross it, so the busiest bonds count for most."""
    starts, ends = (np.bincount(each, minlength=count) for each in np.sort(edges).T)
    return float((np.cumsum(starts - ends).astype(float) ** 2).sum())


def fuse_pairs(module: Module) -> Module:
    """A block on two wires multiplies their bond by at most four, however many gates it has."""

    def fuse(run: list[Operation]) -> Iterator[Operation]:
        waiting: dict[int, list[Operation]] = {}
        for group in group_pairs(run):
            wires = wires_of(group[0].moves | group[0].reads)
            if len(wires) == 1:
                waiting.setdefault(wires[0], []).extend(group)
                continue
            for wire in wires:
                yield from _as_block(waiting.pop(wire, []), module.dims)
            yield from _as_block(group, module.dims)
        for group in waiting.values():
            yield from _as_block(group, module.dims)

    return replace(module, body=map_runs(module.body, fuse))


def _as_block(group: list[Operation], dims: tuple[int, ...]) -> list[Operation]:
    if len(group) < 2:
        return group
    wires = wires_of(union(each.moves | each.reads for each in group))
    members: list[Rotation | Dense] = []
    for gate in group:
        if isinstance(gate, Gate) and is_constant(gate):
            earlier = [members.pop()] if members and isinstance(members[-1], Dense) else []
            members.append(Dense(wires, Constant(product([*earlier, gate], wires, dims))))
        elif isinstance(gate, Rotation) and all(dims[wire] == 2 for wire in wires):
            members.append(without_controls(gate))
        else:
            return group
    return [derived_from(members[0] if len(members) == 1 else Block(wires, tuple(members)), *group)]
