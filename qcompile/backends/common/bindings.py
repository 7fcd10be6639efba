"""Write the *bindings* of one sweep: the records that say how to compute each step's coefficients."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import (
    NONE,
    Binding,
    MatrixRecord,
    NodeRecord,
    SummandRecord,
    SumRecord,
    TermList,
    TermRecord,
)
from qcompile.backends.common.pools import Pools
from qcompile.codegen.cpu.calling import StepData
from qcompile.codegen.placement import PlacedStep
from qcompile.codegen.shapes import MatrixStep, PauliStep
from qcompile.ir import functions
from qcompile.ir.expression import Expression, Scalar, postorder
from qcompile.ir.geometry import Geometry
from qcompile.ir.interpreter import word_matrix
from qcompile.ir.masks import parity, parity_patterns
from qcompile.ir.module import Kernel
from qcompile.ir.operations import (
    Block,
    Constant,
    Dense,
    LinearMap,
    Observe,
    ObserveMatrix,
    Rotation,
    Term,
)
from qcompile.ir.transform import map_wires

_PAULI_SUMS = (Rotation, Observe)


class WordsForm(NamedTuple):
    """The binding of a step of Pauli words, without its weights and its place in the sweep's scratch."""

    kind: int
    width: int
    header: TermList
    places: list[tuple[int, int, int, int]]
    """The fields of each `TermRecord` between its node and its output."""
    first_size: int
    second_size: int
    sum_size: int


class SweepBindings:
    def __init__(
        self,
        pools: Pools,
        geometry: Geometry,
        parameter_numbers: Mapping[str, int],
        tile_axes: Sequence[int],
        forms: dict[tuple[PlacedStep, bool], WordsForm],
        sums_by_term: bool = False,
    ) -> None:
        """The sweeps of a plan share `forms`. `SweepRecord` explains `sums_by_term`."""
        self.sums_by_term = sums_by_term
        self._forms = forms
        self._constant_steps: dict[PlacedStep, StepData] = {}
        self.nodes: list[NodeRecord] = []
        self.bindings: list[Binding] = []
        self.coefficient_count = 0
        self.sum_count = 0
        self.depends_on_tile = False
        self._pools, self._parameter_numbers, self._tile_axes = pools, parameter_numbers, tile_axes
        self._width, self._global_ones = geometry.width, geometry.global_ones
        self._node_numbers: dict[Scalar, int] = {}
        self._last_rescale: int | None = None

    def add(self, step: PlacedStep, kernel: Kernel, replayed: bool) -> StepData:
        """Bind a kernel's step, and return its data. A `replayed` step runs forward in a backward sweep."""
        operation = step.operation if step.position is None else kernel.body[step.position]
        if isinstance(operation, _PAULI_SUMS):
            return self._words(step, operation.terms, replayed)
        data = self._constant_steps.get(step)
        if data is None:
            data = self._other(step, replayed)
            if step.constant is not None and step.scale == 1:  # its coefficients serve its next use too
                self._constant_steps[step] = data
        return data

    def _other(self, step: PlacedStep, replayed: bool) -> StepData:
        shape = step.shape
        binding: Binding | None
        if isinstance(shape, PauliStep):
            binding = self._diagonal(step, shape)
        elif isinstance(shape, MatrixStep) and shape.summed:
            return self._sum(step, shape)
        elif isinstance(shape, MatrixStep):
            binding = self._matrix(step, shape, replayed)
        else:
            self._last_rescale = len(self.bindings)
            binding = Binding(records.RESCALE_IF_SMALL, first_table=self._reserve(1))
        if binding is not None:
            self.bindings.append(binding)
        if step.scale != 1:
            factor = self._pools.shared((self._pools.constant((step.scale,)),))
            self.bindings.append(Binding(records.FACTOR, factor))
        if binding is None:
            return StepData(0, 0, 0, step.lane_mask, step.control_value)
        return StepData(
            binding.first_table, binding.second_table, binding.sums, step.lane_mask, step.control_value
        )

    def add_weights(
        self, terms: Sequence[Term], flips: int, rows: Sequence[int], count: int, width: int
    ) -> Binding:
        """Bind an observable's table of `count` rows, whose words are the same in every lane."""
        ones = self._pools.lane_signs(0)
        listed = [
            TermRecord(self._weight(term.weight), _sign(term, flips), row, ones, 0, term.output)
            for term, row in zip(terms, rows, strict=True)
        ]
        record = self._pools.records([TermList(len(listed)), *listed])
        table, sums = self._reserve(count * width), self._reserve_sums(count)
        self.bindings.append(Binding(records.WEIGHTS, record, table, sums=sums, rows=count, width=width))
        return self.bindings[-1]

    def entries(self) -> list[tuple[Expression, int]]:
        """The entries of parameters that the sweep reads, each with the number of its node."""
        nodes = self._node_numbers.items()
        return [
            (node, number)
            for node, number in nodes
            if isinstance(node, Expression) and node.operator == "entry"
        ]

    def apply_deferred_scale(self) -> None:
        """Make the latest rescaling step unconditional, so that the state has its true scale after it."""
        if self._last_rescale is not None:
            binding = self.bindings[self._last_rescale]
            self.bindings[self._last_rescale] = binding._replace(kind=records.RESCALE)

    def _reserve(self, count: int) -> int:
        position = self.coefficient_count
        self.coefficient_count += self._rounded(count)
        return position

    def _rounded(self, count: int) -> int:
        """Whole vectors, so that each table is aligned."""
        return -(-count // self._width) * self._width

    def _reserve_sums(self, vectors: int) -> int:
        position = self.sum_count
        self.sum_count += vectors * self._width
        return position

    def _reserve_inputs(self, step: PlacedStep, shape: MatrixStep) -> int:
        """A looped kernel needs room for a copy of the vectors that it multiplies."""
        return 0 if shape.groups else self._reserve(2 * step.rows * self._width)

    def _words(self, step: PlacedStep, terms: Sequence[Term], replayed: bool) -> StepData:
        """Bind a step of Pauli words. Nearly every step is one, so all but its weights is worked out once."""
        form = self._forms.get((step, replayed))
        if form is None:
            form = self._form(step, replayed)
            if not step.by_tile:
                self._forms[step, replayed] = form
        kind, width, header, places, first_size, second_size, sum_size = form
        fields = list(header)
        for term, place in zip(terms, places, strict=True):
            fields += (self._weight(term.weight), *place, term.output)
        first = self.coefficient_count
        second, sums = first + first_size, self.sum_count if sum_size else NONE
        self.coefficient_count, self.sum_count = second + second_size, self.sum_count + sum_size
        self.bindings.append(Binding(kind, self._pools.append(fields), first, second, sums, step.rows, width))
        return StepData(first, second, sums, step.lane_mask, step.control_value)

    def _form(self, step: PlacedStep, replayed: bool) -> WordsForm:
        operation, shape = step.operation, step.shape
        assert isinstance(operation, Rotation | Observe) and isinstance(shape, PauliStep)
        if isinstance(operation, Observe):
            kind = records.WEIGHTS
        elif shape.raises:
            kind = records.TANGENT
        else:
            kind = records.ROTATION if shape.omits_cosine else records.ROTATIONS
        # The qubits come first among the axes, so they are the low bits of a tile's number.
        axes = self._tile_axes if step.by_tile else ()
        tile_bits = parity_patterns((term.signs for term in operation.terms), axes)
        self.depends_on_tile |= step.by_tile
        places = []
        for term, (row, lanes), tiles in zip(operation.terms, step.words, tile_bits, strict=True):
            sign = _sign(term, operation.flips)
            if replayed:  # the binder negates every angle of a backward sweep
                sign = -sign
            if step.by_tile and parity(term.signs & self._global_ones):  # no selector reads the global wires
                sign = -sign
            places.append((sign, row, self._pools.lane_signs(lanes), tiles))
        width = self._width if shape.by_lane else 1
        size = self._rounded(step.rows * width)
        sum_size = len(places) if self.sums_by_term else step.rows * self._width
        return WordsForm(
            kind,
            width,
            TermList(len(places), 2 if shape.halved else 1, step.tangent_lanes),
            places,
            first_size=size,
            second_size=size if kind in (records.ROTATIONS, records.TANGENT) else 0,
            sum_size=sum_size if shape.accumulates else 0,
        )

    def _diagonal(self, step: PlacedStep, shape: PauliStep) -> Binding:
        width = self._width if shape.by_lane else 1
        first, second = self._reserve(step.rows * width), self._reserve(step.rows * width)
        record = self._pools.append(self._matrix_record(step, shifts=(0,)))
        return Binding(records.DIAGONAL, record, first, second, NONE, step.rows, width)

    def _matrix(self, step: PlacedStep, shape: MatrixStep, replayed: bool) -> Binding | None:
        if shape.groups and not any("loaded" in parts for parts in shape.pattern):
            return None  # every entry is written into the kernel's code
        width = self._width if shape.by_lane else 1
        entries = 2 * step.rows**2 * len(shape.shifts)
        first, second = self._reserve(entries * width), self._reserve_inputs(step, shape)
        record = self._matrix_record(step, shape.shifts)
        if isinstance(step.operation, Block):
            members = self._members(step.operation)
            record = record._replace(
                routine=self._pools.block_routine(),
                members=self._pools.records(members),
                member_count=len(members),
                is_replayed=replayed,
            )
        sums = self._reserve_sums(entries) if shape.accumulates else NONE
        return Binding(records.MATRIX, self._pools.append(record), first, second, sums, step.rows, width)

    def _sum(self, step: PlacedStep, shape: MatrixStep) -> StepData:
        operation, layout, pools = step.operation, step.layout, self._pools
        assert layout is not None
        width, parts = self._width if shape.by_lane else 1, layout.loaded_parts
        summands = [
            SummandRecord(self._weight(weight), *pools.sparse(table))
            for weight, table in zip(step.weights, layout.tables, strict=True)
        ]
        record = pools.records([SumRecord(pools.sum_routine(), len(summands)), *summands])
        first = self._reserve(parts * width)
        sums = self._reserve_sums(parts) if shape.accumulates and isinstance(operation, LinearMap) else NONE
        self.bindings.append(Binding(records.SUM, record, first, sums=sums, rows=parts, width=width))
        if not isinstance(operation, ObserveMatrix):
            return StepData(
                first, self._reserve_inputs(step, shape), sums, step.lane_mask, step.control_value
            )
        # An observed matrix gets its weight from a table of its own, whose sums are the result.
        term = Term(operation.summands[0].weight, 0, operation.output)
        table = self.add_weights([term], flips=0, rows=[0], count=1, width=width)
        return StepData(first, table.first_table, table.sums, 0, 0)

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

    def _members(self, block: Block) -> list[records.MemberRecord]:
        assert 1 << len(block.wires) <= records.LARGEST_BLOCK
        names = {wire: position for position, wire in enumerate(block.wires)}
        members = []
        for member in block.members:
            if isinstance(member, Dense):
                members.append(records.MemberRecord(self._pools.constant(member.matrix), NONE))
                continue
            local = map_wires(member, names)
            for term in local.terms:
                generator = self._pools.constant(_generator(local.flips, term.signs, len(names)))
                members.append(records.MemberRecord(generator, self._weight(term.weight)))
        return members

    def _weight(self, weight: Scalar) -> int:
        """The number of the node that computes a whole angle or coefficient."""
        number = self._node(weight)
        if isinstance(weight, Expression) and weight.operator != "entry":  # the others are known to be finite
            self.nodes[number] = self.nodes[number]._replace(is_weight=True)
        return number

    def _node(self, value: Scalar) -> int:
        numbers = self._node_numbers
        if value not in numbers:
            is_leaf = not isinstance(value, Expression) or value.operands == (0.0,)  # such as a plain entry
            for node in (value,) if is_leaf else postorder([value], numbers):
                record = self._node_record(node)
                numbers[node] = len(self.nodes)
                self.nodes.append(record)
        return numbers[value]

    def _node_record(self, node: Scalar) -> NodeRecord:
        if not isinstance(node, Expression):
            return NodeRecord(functions.CONSTANT, self._pools.constant((node,)))
        if node.operator == "stop_gradient":
            return self.nodes[self._node(node.operands[0])]._replace(trained=False)
        if node.operator == "counter":
            return NodeRecord(functions.COUNTER, node.payload)
        if node.operator == "entry":
            (name, offset), (shift,) = node.payload, node.operands
            first = self._node(shift) if isinstance(shift, Expression) else NONE
            return NodeRecord(functions.ENTRY, first, self._parameter_numbers[name], offset, True)
        first, second = self._node(node.operands[0]), self._node(node.operands[-1])
        if node.operator == "lookup":
            second = self._pools.constant(node.payload)
        return NodeRecord(functions.NUMBERS[node.operator], first, second, trained=node.trained)


def _sign(term: Term, flips: int) -> int:
    """Each pair of Ys contributes (-i)² to its word. The kernel has the factor of an odd one."""
    pairs = (term.signs & flips).bit_count() // 2
    return -1 if pairs % 2 else 1


@lru_cache(maxsize=32)
def _generator(flips: int, signs: int, wires: int) -> Constant:
    return Constant(-1j * word_matrix(flips, signs, wires))
