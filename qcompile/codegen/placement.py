"""Translate a kernel from wires to registers and lanes, splitting its shape from its run-time data."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

from qcompile.codegen.matrices import (
    Sparse,
    SumLayout,
    effective_matrix,
    pattern_of,
    sparse_parts,
    sum_layout,
)
from qcompile.codegen.shapes import (
    OBSERVING_MODES,
    Guard,
    KernelShape,
    MatrixStep,
    Mode,
    PauliStep,
    RescaleStep,
    Step,
)
from qcompile.ir.expression import Scalar
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import is_looped
from qcompile.ir.masks import Span, mask_of, parity_patterns, wires_of
from qcompile.ir.module import Kernel, Sweep
from qcompile.ir.operations import (
    Block,
    Constant,
    Controls,
    Dense,
    Diagonal,
    Excitation,
    LevelRotation,
    Linear,
    Matrix,
    Observation,
    Observe,
    ObserveIntegrals,
    ObserveMatrix,
    Operation,
    Permutation,
    Rotation,
    Stochastic,
    Tangent,
    Term,
)

Selector: TypeAlias = tuple[tuple[int, int], ...]
"""An integer that is linear in the index: the sum over (mask, weight) of weight times the mask's parity, or
times the digit where the mask is a qudit. Qubits take the low weights, so they combine by XOR."""

_STEPS_BETWEEN_RESCALES = {(4, "forward"): 4, (4, "backward"): 2, (8, "forward"): 14, (8, "backward"): 6}
"""By the bytes of a real number. So many omitted cosines cannot overflow, even in a product of states."""

_PAULI_SUMS = (Rotation, Observe)
_LARGEST_GENERAL_MATRIX = 4
"""In the general tier, a matrix of more rows than this is applied in a loop."""
_LARGEST_SHARED_RANK = 8
"""An observable with more independent words than this gets a table for each tile."""


@dataclass(slots=True, eq=False)
class PlacedStep:
    shape: Step
    operation: Operation | None = None
    selectors: tuple[Selector, ...] = ()
    lane_mask: int = 0
    control_value: int = 0
    rows: int = 1
    words: tuple[tuple[int, int], ...] = ()
    """For each term, the bits of the row number and of the lane number whose parity is its sign."""
    by_tile: bool = False
    """Whether the rows cover only the tile, so that the words' signs outside it go into each tile's table."""
    row_offsets: tuple[int, ...] = ()
    lane_offsets: tuple[int, ...] = ()
    """A matrix or diagonal is indexed by the sum of one of each."""
    constant: Constant | None = None
    """The matrix or diagonal to apply: inverted for the backward pass, and divided by `scale`."""
    scale: float = 1.0
    layout: SumLayout | None = None
    weights: tuple[Scalar, ...] = ()
    """For a sum of matrices, their layout and the weight of each."""
    position: int | None = None
    """For Pauli words, the position in the kernel of the operation that has their weights."""
    tangent_lanes: int = 0
    """For a `Tangent`, the bits of the lane number that are its wires."""

    @property
    def omits_cosine(self) -> bool:
        return isinstance(self.shape, PauliStep) and self.shape.omits_cosine


@dataclass(slots=True, eq=False)
class PlacedKernel:
    shape: KernelShape
    steps: list[PlacedStep]


class Placer:
    """Places the kernels of one module. Those that differ only in the weights of Pauli words are placed once.

    For the general tier it gives up what would tell shapes apart, such as the zeros of a matrix.
    """

    def __init__(self, geometry: Geometry, real_bytes: int, is_general: bool = False) -> None:
        self.geometry = geometry
        self.real_bytes = real_bytes
        self.is_general = is_general
        self._placed: dict[Hashable, PlacedKernel] = {}
        self._registers: dict[tuple[int, ...], _Registers] = {}

    def place(self, kernel: Kernel, sweep: Sweep, two_states: bool) -> PlacedKernel:
        # Only the table of an observable may depend on the tile.
        tile = sweep.tile if kernel.body and isinstance(kernel.body[0], Observe) else ()
        key = kernel.slots, two_states, tile, *map(_structure, kernel.body)
        placed = self._placed.get(key)
        if placed is None:
            placed = self._placed[key] = self._place(kernel, sweep, two_states)
        return placed

    def shape_of(self, kernel: Kernel, sweep: Sweep, two_states: bool) -> KernelShape:
        return self.place(kernel, sweep, two_states).shape

    def _place(self, kernel: Kernel, sweep: Sweep, two_states: bool) -> PlacedKernel:
        mode: Mode = "backward" if two_states else "forward"
        period = _STEPS_BETWEEN_RESCALES[self.real_bytes, mode]
        if kernel.body and isinstance(kernel.body[0], Observation):
            mode = "seed" if two_states else "measure"
        if kernel.slots not in self._registers:
            self._registers[kernel.slots] = _Registers(kernel.slots, self.geometry, self.is_general)
        registers = self._registers[kernel.slots]
        steps: list[PlacedStep] = []
        omitted, has_deferred_scale = 0, False
        for count, operation in enumerate(kernel.body, 1):
            step = registers.place(operation, mode, sweep.tile)
            if isinstance(operation, Rotation | Observe):
                step.position = count - 1
            steps.append(step)
            if step.omits_cosine:
                omitted += 1
            has_deferred_scale |= step.omits_cosine or step.scale != 1
            if omitted == period or (has_deferred_scale and count == len(kernel.body)):
                steps.append(PlacedStep(RescaleStep()))
                omitted, has_deferred_scale = 0, False
        shapes = tuple(step.shape for step in steps)
        geometry = self.geometry
        is_real = geometry.parts == 1 if mode in OBSERVING_MODES else geometry.is_real
        shape = KernelShape(
            mode, self.real_bytes, geometry.width, len(registers), geometry.mixed_radix, shapes, is_real
        )
        return PlacedKernel(shape._replace(registers=0) if shape.looped else shape, steps)


def _structure(operation: Operation) -> Hashable:
    """All that an operation's placement depends on."""
    if not isinstance(operation, _PAULI_SUMS):
        return operation
    terms = operation.terms
    signs = terms[0].signs if len(terms) == 1 else tuple([term.signs for term in terms])
    return isinstance(operation, Observe), operation.flips, signs, operation.controls, operation.trained


class _Registers:
    """The vectors that a kernel holds, numbered with the first slot as the lowest digit.

    The kernel's loop keeps each slot's pivot at level 0, so a register's level on a pivot never changes.
    """

    def __init__(self, slots: tuple[int, ...], geometry: Geometry, is_general: bool) -> None:
        self.geometry, self.is_general = geometry, is_general
        self.pivots = Span(slots).pivots
        self.positions = [0]
        for slot in slots:
            offset, extent = self._offset(slot), geometry.extent(slot)
            self.positions = [
                position ^ digit * offset if extent == 2 else position + digit * offset
                for digit in range(extent)
                for position in self.positions
            ]
        self.numbers = {position: number for number, position in enumerate(self.positions)}

    def __len__(self) -> int:
        return len(self.positions)

    def _offset(self, mask: int) -> int:
        return sum(self.geometry.strides[wire] for wire in wires_of(mask & ~self.geometry.lane_mask))

    def _level(self, position: int, wire: int) -> int:
        return position // self.geometry.strides[wire] % self.geometry.dims[wire]

    def _digits(self, wires: list[int]) -> Selector:
        """The selector that numbers the joint levels of some outer wires."""
        ascending = sorted(wires, key=self.geometry.strides.__getitem__)
        return tuple(
            zip((1 << wire for wire in ascending), self.geometry.place_values(ascending), strict=True)
        )

    def place(self, operation: Operation, mode: Mode, tile: tuple[int, ...]) -> PlacedStep:
        assert not isinstance(operation, Stochastic | Excitation | ObserveIntegrals)
        guard, lane_mask, selectors, control_value = self._guard(operation.controls)
        if isinstance(operation, Rotation | Observe):
            step = self._pauli(operation, guard, mode, tile)
        elif isinstance(operation, LevelRotation):
            step = self._level_rotation(operation, guard, mode)
        elif isinstance(operation, Tangent):
            step = self._tangent(operation, guard, mode, tile)
        elif isinstance(operation, Diagonal):
            step = self._diagonal(operation, guard, mode)
        else:
            step = self._matrix(operation, guard, mode)
        step.selectors += selectors
        step.lane_mask, step.control_value = lane_mask, control_value
        return step

    def _guard(self, controls: Controls) -> tuple[Guard, int, tuple[Selector, ...], int]:
        """The guard, the mask of the lanes that meet the controls, and a selector with its wanted value."""
        if not controls:
            return Guard((True,) * len(self), False, False), 0, (), 0
        geometry = self.geometry
        in_slots = [(wire, level) for wire, level in controls if self.pivots >> wire & 1]
        in_lanes = [(wire, level) for wire, level in controls if geometry.lane_mask >> wire & 1]
        outside = dict(set(controls).difference(in_slots, in_lanes))
        active = tuple(
            all(self._level(position, wire) == level for wire, level in in_slots)
            for position in self.positions
        )
        tested = sum(geometry.strides[wire] for wire, _ in in_lanes)
        wanted = sum(geometry.strides[wire] * level for wire, level in in_lanes)
        lane_mask = sum(1 << lane for lane in range(geometry.width) if lane & tested == wanted)
        selector = self._digits(list(outside))
        value = sum(weight * outside[mask.bit_length() - 1] for mask, weight in selector)
        by_lane = bool(in_lanes) or (self.is_general and geometry.width > 1)
        by_iteration = bool(outside) or self.is_general
        return Guard(active, by_lane, by_iteration), lane_mask, (selector,) if by_iteration else (), value

    def _pauli(
        self, operation: Rotation | Observe, guard: Guard, mode: Mode, tile: tuple[int, ...]
    ) -> PlacedStep:
        geometry = self.geometry
        outer, flip = ~geometry.lane_mask, self._offset(operation.flips)
        signs, by_tile = None, False
        if len(operation.terms) == 1 and not operation.controls and not self.is_general:
            word = operation.terms[0].signs
            in_slots = self._offset(word)
            signs = tuple(bool((position & in_slots).bit_count() & 1) for position in self.positions)
            parities = [word & outer] if word & outer & ~self.pivots else []
            rows = [len(parities)]
        else:
            span = Span(term.signs & outer for term in operation.terms)
            by_tile = isinstance(operation, Observe) and len(span) > _LARGEST_SHARED_RANK
            if by_tile:
                directions = [vector for vector in Span(tile).reduced() if geometry.extent(vector) == 2]
                parities = [vector & -vector for vector in directions]
                rows = parity_patterns([term.signs for term in operation.terms], directions)
            else:
                parities = span.basis
                rows = [span.coordinates(term.signs & outer) for term in operation.terms]
        lanes = [geometry.lane_bits(term.signs) for term in operation.terms]
        selects = bool(parities) or self.is_general
        shape = PauliStep(
            partners=tuple(self.numbers[position ^ flip] for position in self.positions),
            lane_flips=geometry.lane_bits(operation.flips),
            imaginary=operation.imaginary,
            signs=signs,
            selects=selects,
            by_lane=signs is not None or any(lanes) or self.is_general,
            accumulates=mode in OBSERVING_MODES or (mode == "backward" and operation.trained),
            guard=guard,
            omits_cosine=signs is not None and isinstance(operation, Rotation),
        )
        selectors = (tuple((mask, 1 << bit) for bit, mask in enumerate(parities)),) if selects else ()
        words = tuple(zip(rows, lanes, strict=True))
        return PlacedStep(shape, operation, selectors, rows=1 << len(parities), words=words, by_tile=by_tile)

    def _level_rotation(self, gate: LevelRotation, guard: Guard, mode: Mode) -> PlacedStep:
        (first, second), stride = gate.levels, self.geometry.strides[gate.wire]
        levels = [self._level(position, gate.wire) for position in self.positions]
        moves = {first: (second - first) * stride, second: (first - second) * stride}
        active = tuple(met and level in moves for met, level in zip(guard.active, levels, strict=True))
        shape = PauliStep(
            partners=tuple(
                self.numbers[at + moves.get(level, 0)]
                for at, level in zip(self.positions, levels, strict=True)
            ),
            lane_flips=0,
            imaginary=gate.imaginary,
            signs=tuple(gate.imaginary and level == second for level in levels),
            selects=False,
            by_lane=False,
            accumulates=mode == "backward" and gate.trained,
            guard=guard._replace(active=active),
        )
        # The shape holds all that is particular to the levels, and what is left to bind is a bare angle.
        return PlacedStep(shape, Rotation(0, (Term(gate.angle, 0),), gate.controls), words=((0, 0),))

    def _tangent(self, tangent: Tangent, guard: Guard, mode: Mode, tile: tuple[int, ...]) -> PlacedStep:
        """The step of its gate, with partners that differ on the tangent wires too."""
        if isinstance(tangent.gate, Rotation):
            step = self._pauli(tangent.gate, guard, mode, tile)
        else:
            step = self._level_rotation(tangent.gate, guard, mode)
        shape, wires = step.shape, mask_of(tangent.wires)
        assert isinstance(shape, PauliStep)
        outer, step.tangent_lanes = self._offset(wires), self.geometry.lane_bits(wires)
        step.shape = shape._replace(
            partners=tuple(self.numbers[self.positions[partner] ^ outer] for partner in shape.partners),
            lane_flips=shape.lane_flips | step.tangent_lanes,
            by_lane=shape.by_lane or bool(step.tangent_lanes),
            omits_cosine=False,
            raises=tuple(position & outer == outer for position in self.positions),
        )
        return step

    def _index_offsets(
        self, wires: tuple[int, ...], outer: list[int]
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Split an index over `wires` into a part for each joint level of `outer` and one for each lane."""
        geometry = self.geometry
        weights = dict(zip(wires[::-1], geometry.place_values(wires[::-1]), strict=True))

        def offsets(ascending: list[int] | tuple[int, ...]) -> tuple[int, ...]:
            result = [0]
            for wire in ascending:
                result = [
                    offset + level * weights.get(wire, 0)
                    for level in range(geometry.dims[wire])
                    for offset in result
                ]
            return tuple(result)

        return offsets(outer), offsets(geometry.lane_wires if len(outer) < len(wires) else ())

    def _diagonal(self, gate: Diagonal, guard: Guard, mode: Mode) -> PlacedStep:
        selector = self._digits([wire for wire in gate.wires if not self.geometry.lane_mask >> wire & 1])
        rows, lanes = self._index_offsets(gate.wires, [mask.bit_length() - 1 for mask, _ in selector])
        selects = bool(selector) or self.is_general
        if self.is_general and len(lanes) == 1:
            lanes *= self.geometry.width
        shape = PauliStep(
            partners=tuple(range(len(self))),
            lane_flips=0,
            imaginary=False,
            signs=None,
            selects=selects,
            by_lane=len(lanes) > 1 or self.is_general,
            accumulates=False,
            guard=guard,
        )
        entries = Constant(gate.entries.array.conj()) if mode == "backward" else gate.entries
        selectors = (selector,) if selects else ()
        return PlacedStep(
            shape, gate, selectors, rows=len(rows), row_offsets=rows, lane_offsets=lanes, constant=entries
        )

    def _matrix(
        self, gate: Dense | Permutation | Block | Linear | Matrix | ObserveMatrix, guard: Guard, mode: Mode
    ) -> PlacedStep:
        geometry = self.geometry
        outer = [wire for wire in gate.wires if not geometry.lane_mask >> wire & 1]
        rows, lanes = self._index_offsets(gate.wires, outer)
        lane_bits = geometry.lane_bits(gate.moves)
        shifts = tuple(shift for shift in range(geometry.width) if shift & lane_bits == shift)
        step = PlacedStep(RescaleStep(), gate, rows=len(rows), row_offsets=rows, lane_offsets=lanes)
        size, is_backward = len(rows) * len(shifts), mode == "backward"
        looped = size > _LARGEST_GENERAL_MATRIX if self.is_general else is_looped(gate, geometry.dims)
        # A small permutation has few patterns, and needs no arithmetic.
        loads_all = looped or (self.is_general and not isinstance(gate, Permutation))
        summed = isinstance(gate, Linear | Matrix | ObserveMatrix)
        pattern = () if looped else pattern_of(None, rows, lanes, shifts)
        if isinstance(gate, Linear | Matrix | ObserveMatrix):
            summands = _summands(gate, size)
            matrices = tuple(
                (each, weight if isinstance(weight, float) else None) for weight, each in summands
            )
            step.weights = tuple(weight for weight, _ in summands)
            step.layout = sum_layout(matrices, rows, lanes, shifts, is_backward, loads_all)
            pattern = pattern if loads_all else step.layout.pattern
        elif not isinstance(gate, Block):
            matrix = gate.images if isinstance(gate, Permutation) else gate.matrix
            step.constant, step.scale = effective_matrix(
                matrix, is_backward, not (gate.controls or loads_all)
            )
            pattern = pattern if loads_all else pattern_of(step.constant, rows, lanes, shifts)
        accumulates = mode in OBSERVING_MODES or (mode == "backward" and gate.trained)
        if looped:
            step.shape = MatrixStep((), shifts, (), accumulates, guard._replace(active=()), summed)
            return step
        members = [
            sum(level * geometry.strides[wire] for level, wire in zip(levels, outer[::-1], strict=True))
            for levels in product(*(range(geometry.dims[wire]) for wire in outer[::-1]))
        ]
        groups = tuple(
            tuple(self.numbers[position + member] for member in members)
            for position in self.positions
            if not any(self._level(position, wire) for wire in outer)
        )
        step.shape = MatrixStep(groups, shifts, pattern, accumulates, guard, summed)
        return step


def _summands(operation: Linear | Matrix | ObserveMatrix, size: int) -> list[tuple[Scalar, Sparse]]:
    """The operation as a weighted sum of constant matrices, of so many rows."""
    if isinstance(operation, Linear):
        return [(weight, sparse_parts(matrix)) for weight, matrix in operation.summands]
    if isinstance(operation, ObserveMatrix):  # an observable's weight has a table of its own
        return [(1.0, sparse_parts(operation.summands[0].matrix))]
    return [
        (weight, Sparse.of([2 * (entry.row * size + entry.column) + part], [1.0]))
        for entry in operation.entries
        for part, weight in enumerate((entry.real, entry.imag))
        if weight != 0
    ]
