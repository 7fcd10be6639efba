"""Group the operations of each sweep into kernels, each of which loads and stores the tile once."""

import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import DEFAULT_LIMITS, UNROLLED_LEVELS, Limits
from qcompile.ir.masks import Span, first_wire, mask_of, union, wires_of
from qcompile.ir.module import Kernel, Loop, Module, Node, Sweep
from qcompile.ir.operations import Block, Dense, Observe, Operation, Permutation, Rotation
from qcompile.ir.transform import map_bodies, map_sweeps, operations
from qcompile.passes.grouping import Room, fill

_LOOKAHEAD = 48


class _Registers(Room):
    @property
    def full(self) -> bool:
        return super().full or (bool(self.taken) and self.is_looped(self.taken[0]))

    def is_looped(self, operation: Operation) -> bool:
        is_matrix = isinstance(operation, Dense | Permutation | Block)
        return is_matrix and self.geometry.size(operation.directions) > UNROLLED_LEVELS

    def allows(self, operation: Operation, span: Span) -> bool:
        if not super().allows(operation, span) or self.is_looped(operation):
            return False
        # Along a direction of several wires, which register meets a control would change as the kernel runs.
        entangled = union(direction for direction in span.basis if direction & (direction - 1))
        return not entangled or not entangled & _control_wires([*self.taken, operation])


def _control_wires(body: Iterable[Operation]) -> int:
    return mask_of(wire for operation in body for wire, _ in operation.controls)


def _group(
    body: Iterable[Node], tile: tuple[int, ...], geometry: Geometry, vectors: int, length: int
) -> list[Kernel]:
    kernels = []
    pending = deque(operations(body))
    while pending:
        room = _Registers(geometry, vectors, length)
        fill(room, pending, _LOOKAHEAD)
        if not room.is_looped(room.taken[0]):
            # A few more vectors an iteration spread the loop's overhead. Wires that the operations
            # ignore leave the kernel's code the same wherever it is used.
            noticed = _control_wires(room.taken) | union(
                operation.reads
                for operation in room.taken
                if isinstance(operation, Rotation | Observe) and len(operation.terms) == 1
            )
            idle = [
                direction for direction in tile if not (direction & noticed or direction & (direction - 1))
            ]
            idle.sort(key=lambda direction: geometry.strides[first_wire(direction)])
            room.pad(idle, vectors // 2)
        kernels.append(Kernel(tuple(room.span.basis), tuple(room.taken)))
    return kernels


def _register_vectors(module: Module, limits: Limits) -> int:
    return limits.backward_registers if module.adjoint else limits.registers


def schedule_kernels(module: Module, limits: Limits = DEFAULT_LIMITS, *, fuse: bool = True) -> Module:
    """Reorder each sweep into few kernels. Without `fuse`, each operation is a kernel."""
    geometry, vectors = Geometry(module), _register_vectors(module, limits)
    length = limits.kernel_operations if fuse else 1

    def schedule(sweep: Sweep) -> Sweep:
        return replace(sweep, body=tuple(_group(sweep.body, sweep.tile, geometry, vectors, length)))

    return map_bodies(module, lambda body: map_sweeps(body, schedule))


def limit_kernels(module: Module, limits: Limits, shape_of: Callable[[Kernel], Hashable]) -> Module:
    """Bound compile time: keep the kernel shapes that save most, and split the others into their operations.

    `shape_of` is the back end's: kernels of equal shape share their code.
    """
    geometry, vectors = Geometry(module), _register_vectors(module, limits)
    savings: Counter[Hashable] = Counter()
    shapes: dict[int, Hashable] = {}

    def tally(body: Iterable[Node], weight: int) -> None:
        for node in body:
            if isinstance(node, Loop):
                tally(node.body, weight * node.count)
            elif isinstance(node, Sweep):
                skipped = math.prod(module.dims[wire] for wire in wires_of(node.zero))
                tally(node.body, weight * (geometry.vectors // skipped))
            elif isinstance(node, Kernel) and len(node.body) > 1:
                shapes[id(node)] = shape = shape_of(node)
                savings[shape] += weight * (len(node.body) - 1)

    for body in (module.body, *(readout.body for readout in module.readouts)):
        tally(body, 1)
    if len(savings) <= limits.kernel_count:
        return module
    kept = {shape for shape, _ in savings.most_common(limits.kernel_count)}

    def split(sweep: Sweep) -> Sweep:
        kernels: list[Node] = []
        for kernel in sweep.body:
            stays = id(kernel) not in shapes or shapes[id(kernel)] in kept
            kernels += [kernel] if stays else _group([kernel], sweep.tile, geometry, vectors, 1)
        return replace(sweep, body=tuple(kernels))

    return map_bodies(module, lambda body: map_sweeps(body, split))
