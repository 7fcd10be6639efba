"""The order of the passes."""

from collections.abc import Collection

from qcompile.ir.limits import Limits
from qcompile.ir.module import Loop, Module
from qcompile.passes.cancel import cancel_and_merge
from qcompile.passes.deferral import defer_measurements
from qcompile.passes.dense import fuse_dense
from qcompile.passes.distribution import distribute
from qcompile.passes.growth import skip_zero_tiles
from qcompile.passes.kernels import ShapeOf, limit_kernels, schedule_kernels
from qcompile.passes.layout import choose_layout
from qcompile.passes.light_cone import prune_light_cone
from qcompile.passes.loops import unroll_loops
from qcompile.passes.packing import pack_qudits
from qcompile.passes.recognize import recognize_rotations
from qcompile.passes.swaps import relabel_swaps
from qcompile.passes.sweeps import schedule_sweeps
from qcompile.passes.tables import merge_diagonals, split_observables

OPTIONAL_PASSES = (
    "defer_measurements",
    "recognize_rotations",
    "relabel_swaps",
    "cancel_and_merge",
    "prune_light_cone",
    "unroll_loops",
    "pack_qudits",
    "fuse_dense",
    "schedule_sweeps",
    "merge_diagonals",
    "skip_zero_tiles",
    "schedule_kernels",
)
"""The names that `disable` takes."""

FUSING_PASSES = frozenset(OPTIONAL_PASSES) - {
    "defer_measurements",
    "prune_light_cone",
    "pack_qudits",
    "schedule_kernels",
}
"""What `fusion=False` leaves out. A sweep of one gate is one kernel anyway."""


def simplify(module: Module, disabled: Collection[str]) -> Module:
    """The passes that know nothing of the machine. They settle which wires the state needs."""
    for rewrite in (
        defer_measurements,
        recognize_rotations,
        relabel_swaps,
        cancel_and_merge,
        prune_light_cone,
    ):
        if rewrite.__name__ not in disabled:
            module = rewrite(module)
    return module


def unroll(module: Module, limits: Limits, disabled: Collection[str]) -> Module:
    if "unroll_loops" in disabled or not any(isinstance(node, Loop) for node in module.body):
        return module
    return simplify(unroll_loops(module, limits), disabled)


def optimize(
    module: Module, limits: Limits, disabled: Collection[str], *, gradient: bool, ranks: int = 1
) -> Module:
    """From operations on a vector to sweeps of them: all that the forward and backward programs share."""
    if "pack_qudits" not in disabled:
        module = pack_qudits(module, limits)
    grow = "skip_zero_tiles" not in disabled
    module = choose_layout(module, limits, grow=grow)
    if ranks > 1:
        module = distribute(module, ranks, reorder="schedule_sweeps" not in disabled, gradient=gradient)
    if "fuse_dense" not in disabled:
        module = fuse_dense(module, gradient=gradient)
    module = module if module.doubled else split_observables(module, limits)
    module = schedule_sweeps(module, limits, fuse="schedule_sweeps" not in disabled, grow=grow)
    if "merge_diagonals" not in disabled:
        module = merge_diagonals(module)
    if grow:
        module = skip_zero_tiles(module)
    return module


def schedule(module: Module, limits: Limits, disabled: Collection[str], shape_of: ShapeOf) -> Module:
    """From sweeps of operations, forward or adjoint, to sweeps of kernels."""
    module = schedule_kernels(module, limits, fuse="schedule_kernels" not in disabled)
    return limit_kernels(module, limits, shape_of)
