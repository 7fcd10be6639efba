"""Group the operations of each sweep into kernels, each of which loads and stores the tile once."""

import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache

from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import DEFAULT_LIMITS, Limits, is_looped
from qcompile.ir.masks import Span, first_wire, mask_of, union, wires_of
from qcompile.ir.module import Kernel, Loop, Module, Node, Sweep, takes_module
from qcompile.ir.operations import LinearMap, Observe, Operation, Permutation, Rotation
from qcompile.ir.transform import is_lossy, map_sections, map_sweeps, operations, sections
from qcompile.passes.grouping import Group, fill

ShapeOf = Callable[[Kernel, Sweep, bool], Hashable]
"""A back end's shape for a kernel in its sweep, on one state or two. Kernels of one shape share code."""

_LOOKAHEAD = 48


class _Registers(Group):
    """The operations of one kernel."""

    def weight(self, operation: Operation) -> int:
        """A looped operation fills its kernel."""
        return self.length if self.is_looped(operation) else 1

    def is_looped(self, operation: Operation) -> bool:
        return is_looped(operation, self.geometry.dims)

    def allows(self, operation: Operation, span: Span) -> bool:
        if not super().allows(operation, span) or self.is_looped(operation):
            return False
        # Along a direction of several wires, which register meets a control would change as the kernel runs.
        shared = union(direction for direction in span.basis if direction.bit_count() > 1)
        return not shared or not shared & _control_wires([*self.taken, operation])


def _control_wires(body: Iterable[Operation]) -> int:
    return mask_of(wire for operation in body for wire, _ in operation.controls)


def _folds_into_addresses(operation: Operation, geometry: Geometry) -> bool:
    """Whether it is an X, a CX or a swap of outer qubits, which is linear in the index."""
    if not isinstance(operation, Permutation):
        return False
    wires = operation.moves | operation.reads
    if wires & geometry.lane_mask or any(geometry.dims[wire] != 2 for wire in wires_of(wires)):
        return False
    if operation.images == (1, 0):
        return len(operation.controls) <= 1
    return operation.images == (0, 2, 1, 3) and not operation.controls


class _Addresses(Group):
    """Takes the permutations that can be folded into the addresses between two kernels."""

    def admit(self, operation: Operation) -> bool:
        linear = _folds_into_addresses(operation, self.geometry)
        if linear:
            self.taken.append(operation)
        return linear


class _ArithmeticRegisters(_Registers):
    """Leaves out the permutations that `_Addresses` takes."""

    def admit(self, operation: Operation) -> bool:
        return not _folds_into_addresses(operation, self.geometry) and super().admit(operation)


class _RestoringRegisters(_Registers):
    """In the backward pass, a linear map comes first in its kernel, which loads the state from before it."""

    def allows(self, operation: Operation, span: Span) -> bool:
        return not isinstance(operation, LinearMap) and super().allows(operation, span)


def _group(
    body: Iterable[Node],
    tile: tuple[int, ...],
    geometry: Geometry,
    vectors: int,
    length: int,
    registers: type[_Registers] = _Registers,
) -> list[Node]:
    nodes: list[Node] = []
    pending = deque(operations(body))
    singles = [direction for direction in tile if direction.bit_count() == 1]
    singles.sort(key=lambda direction: geometry.strides[first_wire(direction)])
    while pending:
        if registers is _ArithmeticRegisters:
            addresses = _Addresses(geometry, 0, len(pending))
            fill(addresses, pending, _LOOKAHEAD)
            nodes += addresses.taken
        group = registers(geometry, vectors, length)
        fill(group, pending, _LOOKAHEAD)
        if not group.taken:
            continue
        if not group.is_looped(group.taken[0]):
            # A few more vectors an iteration spread the loop's overhead. Wires that the operations
            # ignore leave the kernel's code the same wherever it is used.
            noticed = _control_wires(group.taken) | union(
                operation.reads
                for operation in group.taken
                if isinstance(operation, Rotation | Observe) and len(operation.terms) == 1
            )
            group.pad((direction for direction in singles if not direction & noticed), vectors // 2)
        nodes.append(Kernel(tuple(group.span.basis), tuple(group.taken)))
    return nodes


def _filled(kernel: Kernel, tile: tuple[int, ...], geometry: Geometry, vectors: int) -> Kernel:
    """The kernel with all its registers in use, so that it takes as many threads as the others.

    A control in a slot costs nothing. The lowest wires come last, since they suit neighbouring threads.
    """
    controls = _control_wires(kernel.body)
    singles = [direction for direction in tile if direction.bit_count() == 1]
    singles.sort(key=lambda each: (not each & controls, -geometry.strides[first_wire(each)]))
    wide = [direction for direction in tile if direction.bit_count() > 1 and not direction & controls]
    span = Span(kernel.slots)
    for direction in singles + wide:
        if geometry.size(span.basis) * geometry.extent(direction) <= vectors:
            span.add(direction)
    return Kernel(tuple(span.basis), kernel.body)


def _cost(nodes: list[Node]) -> float:
    """Loading and storing a tile takes as long as about four light operations."""
    kernels = [node for node in nodes if isinstance(node, Kernel)]
    if len(kernels) < 2 and len(kernels) < len(nodes):
        return math.inf  # folding needs one kernel to fill the tile buffer and another to empty it
    return sum(4 + len(kernel.body) for kernel in kernels)


def _map_sweeps(module: Module, limits: Limits, rewrite: Callable[[Sweep, int], Iterable[Node]]) -> Module:
    """Give each sweep a new body. `rewrite` also learns how many vectors of each state fit in registers."""

    def rewrite_section(body: tuple[Node, ...], two_states: bool) -> tuple[Node, ...]:
        vectors = limits.backward_registers if two_states else limits.registers
        if module.real and (body is module.body or Geometry(module).parts == 1):
            vectors *= 2  # a real vector takes one register in place of two
        return map_sweeps(body, lambda sweep: replace(sweep, body=tuple(rewrite(sweep, vectors))))

    return map_sections(module, rewrite_section)


@takes_module
def schedule_kernels(module: Module, limits: Limits = DEFAULT_LIMITS, *, fuse: bool = True) -> Module:
    """Reorder each sweep into few kernels. Without `fuse`, each operation is a kernel."""
    geometry = Geometry(module)
    length = limits.kernel_operations if fuse else 1
    if fuse and module.tangents:  # each rotation brings a tangent, which needs no further register
        length *= 2

    def schedule(sweep: Sweep, vectors: int) -> list[Node]:
        if module.adjoint and is_lossy(sweep):
            return _group(sweep.body, sweep.tile, geometry, vectors, length, _RestoringRegisters)
        plain = _group(sweep.body, sweep.tile, geometry, vectors, length)
        if fuse and any(_folds_into_addresses(operation, geometry) for operation in operations(sweep.body)):
            folded = _group(sweep.body, sweep.tile, geometry, vectors, length, _ArithmeticRegisters)
            return min(plain, folded, key=_cost)
        return plain

    def schedule_and_fill(sweep: Sweep, vectors: int) -> Iterator[Node]:
        for node in schedule(sweep, vectors):
            if isinstance(node, Kernel) and not is_looped(node.body[0], geometry.dims):
                node = _filled(node, sweep.tile, geometry, vectors)
            yield node

    return _map_sweeps(module, limits, schedule_and_fill if limits.is_straight else schedule)


def single_kernels(module: Module) -> Module:
    """Give each operation a kernel of its own. Such a kernel waits for the cache, so it needs no padding."""
    outer = ~Geometry(module).lane_mask

    @cache
    def slots(directions: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(Span(direction & outer for direction in directions).basis)

    def split(sweep: Sweep) -> Sweep:
        kernels = [Kernel(slots(each.directions), (each,)) for each in operations(sweep.body)]
        return replace(sweep, body=tuple(kernels))

    return map_sections(module, lambda body, _: map_sweeps(body, split))


def limit_kernels(module: Module, limits: Limits, shape_of: ShapeOf) -> Module:
    """Bound compile time: keep the kernel shapes that save most, and split the others up."""
    geometry = Geometry(module)
    savings: Counter[Hashable] = Counter()
    shapes: dict[int, Hashable] = {}

    def count_savings(body: Iterable[Node], two_states: bool, repeats: int) -> None:
        for node in body:
            if isinstance(node, Loop):
                count_savings(node.body, two_states, repeats * node.count)
            elif isinstance(node, Sweep):
                vectors = geometry.vectors // math.prod(module.dims[wire] for wire in wires_of(node.zero))
                for kernel in node.body:
                    if isinstance(kernel, Kernel) and len(kernel.body) > 1:
                        shapes[id(kernel)] = shape = shape_of(kernel, node, two_states)
                        savings[shape] += repeats * vectors * (len(kernel.body) - 1)

    for body, two_states in sections(module):
        count_savings(body, two_states, 1)
    if len(savings) <= limits.kernel_count:
        return module
    kept = {shape for shape, _ in savings.most_common(limits.kernel_count)}

    def split(sweep: Sweep, vectors: int) -> Iterator[Node]:
        for kernel in sweep.body:
            stays = id(kernel) not in shapes or shapes[id(kernel)] in kept
            yield from [kernel] if stays else _group([kernel], sweep.tile, geometry, vectors, 1)

    return _map_sweeps(module, limits, split)
