"""Write down how the binder is to fill the coefficients of one sweep."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import Binding, MatrixRecord, NodeRecord, TermRecord
from qcompile.backends.common.pools import Pools
from qcompile.codegen.cpu.calling import StepData
from qcompile.codegen.placement import PlacedStep
from qcompile.codegen.shapes import MatrixStep, PauliStep
from qcompile.ir.expression import Expression, Scalar, postorder
from qcompile.ir.interpreter import word_matrix
from qcompile.ir.masks import parity, parity_patterns
from qcompile.ir.operations import (
    Block,
    Constant,
    Dense,
    Diagonal,
    Linear,
    Observe,
    ObserveMatrix,
    Rotation,
    Term,
)
from qcompile.ir.transform import map_wires

_OPERATOR_NUMBERS = {name: number for number, name in enumerate(records.OPERATORS)}


class SweepBindings:
    def __init__(
        self,
        pools: Pools,
        width: int,
        parameter_numbers: Mapping[str, int],
        tile_axes: Sequence[int],
        raised: int,
    ) -> None:
        self.nodes: list[NodeRecord] = []
        self.bindings: list[Binding] = []
        self.coefficient_count = 0
        self.sum_count = 0
        self.depends_on_tile = False
        self._tile_axes, self._raised = tile_axes, raised
        self._pools, self._width, self._parameter_numbers = pools, width, parameter_numbers
        self._node_numbers: dict[Scalar, int] = {}
        self._last_rescale: int | None = None

    def add(self, step: PlacedStep, *, replayed: bool = False) -> StepData:
        """A `replayed` step runs forward inside a backward sweep."""
        shape = step.shape
        binding: Binding | None
        if isinstance(shape, PauliStep):
            binding = self._table(step, shape, -1 if replayed else 1)
        elif isinstance(shape, MatrixStep) and shape.summed:
            return self._sum(step, shape)
        elif isinstance(shape, MatrixStep):
            binding = self._matrix(step, shape)
            binding = binding and binding._replace(option=replayed)
        else:
            self._last_rescale = len(self.bindings)
            binding = Binding(records.RESCALE, self._reserve(1))
        if binding is not None:
            self.bindings.append(binding)
        if step.scale != 1:
            self.bindings.append(Binding(records.FACTOR, detail=self._pools.constant((step.scale,))))
        first, second, sums = (
            (binding.first_table, binding.second_table, binding.sums) if binding else (0, 0, 0)
        )
        return StepData(first, second, sums, step.lane_mask, step.control_value)

    def settle(self) -> None:
        """Multiply in the factors that are owed, so that the state is true where it is stored to stay."""
        if self._last_rescale is not None:
            self.bindings[self._last_rescale] = self.bindings[self._last_rescale]._replace(option=1)

    def _reserve(self, count: int) -> int:
        position = self.coefficient_count
        self.coefficient_count += -(-count // self._width) * self._width  # keeps vectors aligned
        return position

    def _reserve_sums(self, accumulates: bool, vectors: int) -> int:
        if not accumulates:
            return -1
        self.sum_count += vectors * self._width
        return self.sum_count - vectors * self._width

    def _table(self, step: PlacedStep, shape: PauliStep, direction: int) -> Binding:
        operation, pools = step.operation, self._pools
        width = self._width if shape.by_lane else 1
        kind = (
            records.WEIGHTS
            if isinstance(operation, Observe)
            else records.TANGENTS
            if shape.tangent
            else records.ROTATIONS
        )
        first = self._reserve(step.rows * width)
        second = self._reserve(step.rows * width) if kind == records.ROTATIONS else 0
        if isinstance(operation, Diagonal):
            detail = pools.append(self._matrix_record(step, (0,)))
            return Binding(records.DIAGONAL, first, second, -1, step.rows, width, detail)
        assert isinstance(operation, Rotation | Observe)
        # The qubits come first among the axes, so they are the low bits of a tile's number.
        tile_bits = parity_patterns(
            (term.signs for term in operation.terms), self._tile_axes if step.by_tile else ()
        )
        self.depends_on_tile |= step.by_tile
        terms = []
        for term, (row, lanes), tiles in zip(operation.terms, step.words, tile_bits, strict=True):
            sign = direction * _sign(term, operation.flips)
            if step.by_tile and parity(term.signs & self._raised):  # no selector reads the global wires
                sign = -sign
            terms.append(
                TermRecord(self._node(term.weight), sign, row, pools.lane_signs(lanes), tiles, term.output)
            )
        sums = self._reserve_sums(shape.accumulates, step.rows)
        return Binding(
            kind, first, second, sums, step.rows, width, pools.records(terms), len(terms), 1 + shape.halved
        )

    def _matrix(self, step: PlacedStep, shape: MatrixStep) -> Binding | None:
        if shape.groups and not any("loaded" in parts for parts in shape.pattern):
            return None
        width = self._width if shape.by_lane else 1
        entries = 2 * step.rows**2 * len(shape.shifts)
        first = self._reserve(entries * width)
        second = 0 if shape.groups else self._reserve(2 * step.rows * self._width)
        record = self._matrix_record(step, shape.shifts)
        if isinstance(step.operation, Block):
            members = self._members(step.operation)
            record = record._replace(
                routine=self._pools.routine("blocks", "block"),
                members=self._pools.records(members),
                member_count=len(members),
            )
        sums = self._reserve_sums(shape.accumulates, entries)
        return Binding(records.MATRIX, first, second, sums, step.rows, width, self._pools.append(record))

    def _sum(self, step: PlacedStep, shape: MatrixStep) -> StepData:
        operation, pools = step.operation, self._pools
        assert isinstance(operation, Linear | ObserveMatrix)
        width = self._width if shape.by_lane else 1
        parts = len(step.tables[0]) // (8 * width)
        detail = [pools.routine("sums", "combine")]
        for (weight, _), table in zip(operation.summands, step.tables, strict=True):
            detail += self._node(weight if isinstance(operation, Linear) else 1.0), pools.table(table)
        first = self._reserve(parts * width)
        binding = Binding(records.SUM, first, 0, -1, parts, width, pools.append(detail), len(step.tables))
        if isinstance(operation, ObserveMatrix):
            self.bindings.append(binding)
            weights = self.add_weights(
                [Term(operation.summands[0].weight, 0, operation.output)], 0, [0], 1, width
            )
            return StepData(first, weights.first_table, weights.sums, 0, 0)
        self.bindings.append(binding := binding._replace(sums=self._reserve_sums(shape.accumulates, parts)))
        second = 0 if shape.groups else self._reserve(2 * step.rows * self._width)
        return StepData(first, second, binding.sums, step.lane_mask, step.control_value)

    def add_weights(
        self, terms: Sequence[Term], flips: int, rows: Sequence[int], count: int, width: int
    ) -> Binding:
        """An observable's table of `count` rows, whose words are the same in every lane."""
        listed = [
            TermRecord(
                self._node(term.weight), _sign(term, flips), row, self._pools.lane_signs(0), 0, term.output
            )
            for term, row in zip(terms, rows, strict=True)
        ]
        table, sums = self._reserve(count * width), self._reserve_sums(True, count)
        self.bindings.append(
            Binding(
                records.WEIGHTS, table, 0, sums, count, width, self._pools.records(listed), len(listed), 1
            )
        )
        return self.bindings[-1]

    def _matrix_record(self, step: PlacedStep, shifts: tuple[int, ...]) -> MatrixRecord:
        pools = self._pools
        return MatrixRecord(
            matrix=pools.constant(step.constant) if step.constant else 0,
            size=step.rows * len(shifts),
            row_offsets=pools.shared(step.row_offsets),
            lane_offsets=pools.shared(step.lane_offsets),
            shifts=pools.shared(shifts),
            shift_count=len(shifts),
        )

    def _members(self, block: Block) -> list[tuple[int, int]]:
        assert 1 << len(block.wires) <= records.LARGEST_BLOCK
        names = {wire: position for position, wire in enumerate(block.wires)}
        members = []
        for member in block.members:
            if isinstance(member, Dense):
                members.append((self._pools.constant(member.matrix), -1))
                continue
            local = map_wires(member, names)
            for term in local.terms:
                generator = _generator(local.flips, term.signs, len(names))
                members.append((self._pools.constant(generator), self._node(term.weight)))
        return members

    def _node(self, weight: Scalar) -> int:
        number = self._operand(weight)
        if isinstance(weight, Expression) and weight.operator != "entry":  # the others are known to be finite
            self.nodes[number] = self.nodes[number]._replace(is_weight=1)
        return number

    def _operand(self, value: Scalar) -> int:
        numbers = self._node_numbers
        if value not in numbers:
            for node in postorder([value], numbers) if isinstance(value, Expression) else [value]:
                record = self._node_record(node)
                numbers[node] = len(self.nodes)
                self.nodes.append(record)
        return numbers[value]

    def _node_record(self, node: Scalar) -> NodeRecord:
        if not isinstance(node, Expression):
            return NodeRecord(records.CONSTANT, self._pools.constant((node,)), 0, 0, 0)
        if node.operator == "counter":
            return NodeRecord(records.COUNTER, node.payload, 0, 0, 0)
        if node.operator == "entry":
            (name, offset), (shift,) = node.payload, node.operands
            first = self._operand(shift) if isinstance(shift, Expression) else -1
            return NodeRecord(records.ENTRY, first, self._parameter_numbers[name], offset, 1)
        first, second = self._operand(node.operands[0]), self._operand(node.operands[-1])
        if node.operator == "lookup":
            second = self._pools.constant(node.payload)
        return NodeRecord(_OPERATOR_NUMBERS[node.operator], first, second, 0, node.trained)


def _sign(term: Term, flips: int) -> int:
    """Each pair of Ys contributes (-i)² to its word; a last one is in the kernel."""
    return 1 - ((term.signs & flips).bit_count() & 2)


@lru_cache(maxsize=32)
def _generator(flips: int, signs: int, wires: int) -> Constant:
    return Constant(-1j * word_matrix(flips, signs, wires))
