"""Find the Pauli words that commute with a whole circuit, and of which its start is an eigenstate.

The constant gates that open a wire are its *preparation* if they leave it in an eigenstate of X, Y or Z. That
Pauli operator is the wire's *letter*. A wire without a preparation starts at level 0, so its letter is Z.

A product of the letters of some wires is a symmetry if every later operation commutes with it. Each operation
thus gives linear equations over GF(2), whose unknowns say which wires are in the product. In QAOA for MaxCut,
H prepares each wire with the letter X, and the one solution is the product of all the Xs.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from itertools import product as pairs
from typing import NamedTuple

import numpy as np

from qcompile.ir.geometry import Geometry
from qcompile.ir.interpreter import word_matrix
from qcompile.ir.masks import first_wire, mask_of, parity, union, wires_of
from qcompile.ir.module import Module, Snapshot
from qcompile.ir.operations import Constant, Dense, Diagonal, Gate, Observe, Operation, Permutation, Rotation
from qcompile.ir.transform import derived_from, map_wires, operations, weights
from qcompile.passes.growth import activation_order
from qcompile.passes.matrices import ROUNDING, product

_LONGEST_PREPARATION = 4
_WIDEST_MATRIX = 2
"""The wires of a wider matrix take no part in a symmetry."""
_CONTIGUOUS_WIRES = 4
"""Every tile takes the lowest outer wires, to read whole cache lines. They are the last choice of pivot."""


class Symmetry(NamedTuple):
    """A Pauli word, with a minus sign for each `negated` wire, that leaves the final state unchanged.

    The same holds at any earlier point, if the wires whose preparation has yet to run are left out.
    """

    flips: int
    signs: int
    negated: int
    """The wires whose letter has the eigenvalue -1."""
    prepared: int
    """The wires that have a preparation."""
    pivot: int
    """The wire to taper off. Once it is prepared only rotations touch it. No other symmetry has it."""


def keeps_pivots(module: Module) -> bool:
    """Whether the pivots must be restored at the end. Expectation values of Pauli words do without."""
    parts = (part for readout in module.readouts for part in operations(readout.body))
    are_words = all(isinstance(part, Observe) for part in parts)
    return not (module.readouts and are_words and all(each.kind == "expval" for each in module.readouts))


def find_symmetries(module: Module) -> tuple[Module, list[Symmetry]]:
    """The module with each preparation that a symmetry needs as one `Dense`, and the symmetries.

    A `Dense` both moves and reads its wire, so no later gate on that wire can be scheduled before it.
    `taper_wires` relies on that: it takes the first operation that moves a wire for its preparation.
    """
    if module.start != "zero" or module.doubled or module.packed or module.has(Snapshot):
        return module, []
    letters = _Letters(module)
    candidates = [1 << wire for wire in module.stored_wires if module.dims[wire] == 2]
    moved = no_pivots = 0
    seen: set[int] = set()
    preparing = set(chain.from_iterable(letters.preparations))
    rest = [node for position, node in enumerate(module.body) if position not in preparing]
    for operation in operations(rest):
        moved |= operation.moves
        if not isinstance(operation, Rotation):
            no_pivots |= operation.moves | operation.reads
        no_pivots |= mask_of(wire for wire, _ in operation.controls)
        for equation in letters.equations(operation):
            if equation not in seen:
                seen.add(equation)
                candidates = _solutions(candidates, equation)
                if not candidates:
                    return module, []
    symmetries = letters.with_pivots(candidates, _pivots_by_preference(module, moved & ~no_pivots))
    used = union(each.flips | each.signs for each in symmetries)
    body = dict(enumerate(module.body))
    for (first, *others), gate in letters.preparations.items():
        if gate.moves & used:
            body[first] = gate
            for position in others:
                del body[position]
    return replace(module, body=tuple(body.values())), symmetries


def _solutions(basis: list[int], equation: int) -> list[int]:
    """A basis of those sums of the masks that share an even number of wires with the equation."""
    odd = [mask for mask in basis if parity(mask & equation)]
    return [mask for mask in basis if not parity(mask & equation)] + [mask ^ odd[0] for mask in odd[1:]]


def _pivots_by_preference(module: Module, allowed: int) -> list[int]:
    """A pivot halves the work from the moment that it would have become active, so the earliest is best."""
    outer = Geometry(module).outer_wires
    low = outer[:_CONTIGUOUS_WIRES]
    earliest_first = activation_order(module, mask_of(outer))[::-1]
    return sorted((wire for wire in earliest_first if allowed >> wire & 1), key=lambda wire: wire in low)


class _Letters:
    """Each wire's letter, as the masks of a Pauli word."""

    def __init__(self, module: Module) -> None:
        self._dims = module.dims
        self.flips = self.negated = self.prepared = 0
        self.signs = (1 << len(module.dims)) - 1
        self.preparations: dict[tuple[int, ...], Dense] = {}
        """Each as one matrix, by the positions of its gates in the body."""
        for wire, gates in _first_gates(module).items():
            while gates and not self._try_as_preparation(wire, gates):
                gates.popitem()

    def _try_as_preparation(self, wire: int, gates: dict[int, Gate]) -> bool:
        matrix = product(list(gates.values()), (wire,), self._dims)
        for flips, signs, eigenvalue in pairs((0, 1), (0, 1), (1, -1)):
            image = word_matrix(flips, signs, 1) @ matrix[:, 0]
            if (flips or signs) and np.abs(image - eigenvalue * matrix[:, 0]).max() < ROUNDING:
                self.preparations[tuple(gates)] = derived_from(
                    Dense((wire,), Constant(matrix)), *gates.values()
                )
                self.prepared |= 1 << wire
                self.flips |= flips << wire
                self.signs &= ~((1 - signs) << wire)
                self.negated |= 1 << wire if eigenvalue < 0 else 0
                return True
        return False

    def equations(self, operation: Operation) -> Iterator[int]:
        """Masks of wires. A symmetry has to share an even number of wires with each."""
        for wire, _ in operation.controls:
            yield 1 << wire & self.flips
        words = _words(operation, self._dims)
        if words is None:
            yield from (1 << wire for wire in wires_of(operation.moves | operation.reads))
            return
        for flips, signs in words:  # these are the wires on which the word anticommutes with the letter
            yield (flips & self.signs) ^ (signs & self.flips)

    def with_pivots(self, basis: list[int], pivots: list[int]) -> list[Symmetry]:
        """Combine the words by Gaussian elimination, so that each has a pivot that no other has.

        A word that flips wires needs one of them as its pivot. A word that finds no pivot is dropped.
        """
        chosen: dict[int, int] = {}
        for has_flips in (True, False):
            for pivot in (wire for wire in pivots if bool(self.flips >> wire & 1) == has_flips):
                usable = (
                    mask for mask in basis if mask >> pivot & 1 and bool(mask & self.flips) == has_flips
                )
                if word := next(usable, 0):
                    basis = [mask ^ word if mask >> pivot & 1 else mask for mask in basis if mask != word]
                    chosen = {
                        wire: mask ^ word if mask >> pivot & 1 else mask for wire, mask in chosen.items()
                    }
                    chosen[pivot] = word
        return [
            Symmetry(mask & self.flips, mask & self.signs, mask & self.negated, mask & self.prepared, pivot)
            for pivot, mask in chosen.items()
        ]


def _first_gates(module: Module) -> dict[int, dict[int, Gate]]:
    """For each qubit, the constant gates that move it alone before anything else touches it, by position."""
    gates: dict[int, dict[int, Gate]] = {}
    touched = mask_of(wire for wire, levels in enumerate(module.dims) if levels != 2)
    for position, node in enumerate(module.body):
        if isinstance(node, Gate) and (node.moves | node.reads).bit_count() == 1:
            wire = first_wire(node.moves | node.reads)
            is_constant = all(isinstance(weight, float) for weight in weights(node))
            earlier = gates.get(wire, {})
            is_next = not touched >> wire & 1 and len(earlier) < _LONGEST_PREPARATION
            if is_constant and is_next and (node.moves or earlier):
                gates[wire] = earlier | {position: node}
                continue
        touched |= union(operation.moves | operation.reads for operation in operations([node]))
    return gates


def _words(operation: Operation, dims: tuple[int, ...]) -> list[tuple[int, int]] | None:
    """The flips and signs of the Pauli words of which an operation is made, apart from its controls."""
    if isinstance(operation, Rotation):
        return [(operation.flips, term.signs) for term in operation.terms]
    if not isinstance(operation, Dense | Diagonal | Permutation):
        return None
    wires = operation.wires
    if len(wires) > _WIDEST_MATRIX or any(dims[wire] != 2 for wire in wires):
        return None
    local = map_wires(replace(operation, controls=()), {wire: k for k, wire in enumerate(wires)})
    return [
        (mask_of(wires[k] for k in wires_of(flips)), mask_of(wires[k] for k in wires_of(signs)))
        for flips, signs in _components(local, len(wires))
    ]


@lru_cache(maxsize=256)
def _components(gate: Gate, width: int) -> list[tuple[int, int]]:
    matrix = product([gate], tuple(range(width)), (2,) * width)
    words = pairs(range(1 << width), repeat=2)
    return [(x, z) for x, z in words if abs(np.vdot(word_matrix(x, z, width), matrix)) > ROUNDING]
