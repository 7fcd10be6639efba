"""Find the smallest sector that holds a circuit of excitations, and group its operations into sweeps."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from qcompile.ir.excitations import split_by_pattern
from qcompile.ir.integrals import as_words
from qcompile.ir.masks import mask_of, union, wires_of
from qcompile.ir.module import Module, Node, Readout, Sweep
from qcompile.ir.operations import Excitation, Observe, ObserveIntegrals, Operation, Permutation, Rotation
from qcompile.ir.sector import Groups, Move, SectorGeometry, count_states, keeps_counts
from qcompile.ir.transform import map_operations, map_runs, operations

_LOOKAHEAD = 512


def expand_integrals(module: Module) -> Module:
    """Write a molecule's Hamiltonian as Pauli words, for a method that cannot apply its integrals."""

    def expanded(readout: Readout) -> Readout:
        parts = (as_words(part) if isinstance(part, ObserveIntegrals) else [part] for part in readout.body)
        return replace(readout, body=tuple(word for words in parts for word in words))

    return replace(module, readouts=tuple(map(expanded, module.readouts)))


def find_sector(module: Module) -> Module:
    """Set the module's `sector` and `real`. The module must be a result of `find_excitations`."""
    if all(readout.kind != "state" for readout in module.readouts):
        module = replace(module, body=map_operations(module.body, _unless_global_phase))
    moves = _moves(module)
    moved = union(occupied | empty for occupied, empty in moves)
    parts = (part for readout in module.readouts for part in readout.body)
    molecules = {part.wires for part in parts if isinstance(part, ObserveIntegrals)}
    if molecules:  # a Hamiltonian moves electrons among all the orbitals of a spin
        wires, *others = molecules
        if others or moved & ~mask_of(wires) or wires != tuple(sorted(wires)):
            return find_sector(expand_integrals(module))
        candidates = [[mask_of(wires[::2]), mask_of(wires[1::2])], [mask_of(wires)]]
    else:  # double excitations alone do not show which wires have one spin, so try the two usual orders
        count = len(module.dims)
        spins = mask_of(range(0, count, 2)), mask_of(range(count // 2))
        candidates = [_connected(moves), *([moved & spin, moved & ~spin] for spin in spins)]
    ones = union(each.moves for each in module.body if isinstance(each, Permutation))
    sectors: list[Groups] = [
        tuple((mask, (mask & ones).bit_count()) for mask in masks if mask)
        for masks in candidates
        if all(keeps_counts(move, masks) for move in moves)
    ]
    is_real = all(map(_is_real, [*operations(module.body), *_variance_parts(module)]))
    return replace(module, sector=min(sectors, key=count_states), real=is_real, layout=())


def _unless_global_phase(operation: Operation) -> list[Operation]:
    return [operation] if operation.moves | operation.reads else []


def _variance_parts(module: Module) -> Iterator[Excitation]:
    """A variance needs Hψ, which has to lie in the sector too."""
    for readout in module.readouts:
        for part in readout.body if readout.kind == "variance" else ():
            if isinstance(part, Observe) and part.flips:
                yield from split_by_pattern(part.flips, part.terms, conserving=True)


def _moves(module: Module) -> set[Move]:
    gates = (each for each in operations(module.body) if isinstance(each, Excitation))
    return {(each.occupied, each.empty) for each in (*gates, *_variance_parts(module))}


def _connected(moves: Iterable[Move]) -> list[int]:
    """Join the wires of each move that the groups so far would not allow, shortest move first."""
    masks: list[int] = []
    for move in sorted(moves, key=lambda move: (move[0].bit_count(), move)):
        wires = union(move)
        if wires & ~union(masks) or not keeps_counts(move, masks):
            joined = wires | union(mask for mask in masks if mask & wires)
            masks = [*(mask for mask in masks if not mask & wires), joined]
    return sorted(masks)


def _is_real(operation: Operation) -> bool:
    if isinstance(operation, Excitation):
        return operation.imaginary
    if isinstance(operation, Rotation):
        ((weight, _, _),) = operation.terms
        return isinstance(weight, float) and abs(math.sin(weight / 2)) < 1e-14
    return True


def schedule_sector(module: Module, *, fuse: bool) -> Module:
    """Give each sweep the operations that move only one side. The others get a sweep of both sides."""
    geometry = SectorGeometry(module)
    tiles = [tuple(1 << wire for wire in wires_of(side)) for side in geometry.sides]

    def schedule(run: list[Operation]) -> Iterator[Node]:
        pending = deque(run)
        while pending:
            if isinstance(pending[0], Permutation):
                yield pending.popleft()
            elif sides := geometry.sides_for(pending[0]):
                body = _take_side(pending, sides[0], geometry) if fuse else [pending.popleft()]
                yield Sweep(tiles[sides[0]], tuple(body))
            else:
                body = [pending.popleft()]
                while fuse and pending and not geometry.sides_for(pending[0]):
                    body.append(pending.popleft())
                yield Sweep(tuple(sorted(tiles[0] + tiles[1])), tuple(body))

    return replace(module, body=map_runs(module.body, schedule))


def _take_side(pending: deque[Operation], side: int, geometry: SectorGeometry) -> list[Operation]:
    """Remove and return the operations of one side that commute with the other side's before them.

    The search stops at the first operation that moves both sides.
    """
    taken: list[Operation] = []
    skipped: list[Operation] = []
    moved = read = 0
    while pending and len(skipped) < _LOOKAHEAD and (sides := geometry.sides_for(pending[0])):
        operation = pending.popleft()
        reads = geometry.stored_reads(operation)
        if side in sides and not (operation.moves & read or reads & moved):
            taken.append(operation)
        else:
            skipped.append(operation)
            moved |= operation.moves
            read |= reads
    pending.extendleft(reversed(skipped))
    return taken
