"""The order of the passes."""

from collections.abc import Callable, Collection, Hashable

from qcompile.ir.limits import Limits
from qcompile.ir.module import Kernel, Module
from qcompile.passes.cancel import cancel_and_merge
from qcompile.passes.dense import fuse_dense
from qcompile.passes.growth import skip_zero_tiles
from qcompile.passes.kernels import limit_kernels, schedule_kernels
from qcompile.passes.layout import choose_layout
from qcompile.passes.swaps import relabel_swaps
from qcompile.passes.sweeps import schedule_sweeps
from qcompile.passes.tables import merge_diagonals, split_observables

OPTIONAL_PASSES = (
    "relabel_swaps",
    "cancel_and_merge",
    "fuse_dense",
    "schedule_sweeps",
    "merge_diagonals",
    "skip_zero_tiles",
    "schedule_kernels",
)
"""The names that `disable` takes."""

FUSING_PASSES = frozenset(OPTIONAL_PASSES) - {"schedule_kernels"}
"""What `fusion=False` leaves out. A sweep of one gate is one kernel anyway."""


def optimize(module: Module, limits: Limits, disabled: Collection[str], *, gradient: bool) -> Module:
    """From lowered IR to sweeps of operations: all that the forward and backward programs share."""
    if "relabel_swaps" not in disabled:
        module = relabel_swaps(module)
    if "cancel_and_merge" not in disabled:
        module = cancel_and_merge(module)
    grow = "skip_zero_tiles" not in disabled
    module = choose_layout(module, limits, grow=grow)
    if "fuse_dense" not in disabled:
        module = fuse_dense(module, gradient=gradient)
    module = split_observables(module)
    module = schedule_sweeps(module, limits, fuse="schedule_sweeps" not in disabled, grow=grow)
    if "merge_diagonals" not in disabled:
        module = merge_diagonals(module)
    if grow:
        module = skip_zero_tiles(module)
    return module


def schedule(
    module: Module, limits: Limits, disabled: Collection[str], shape_of: Callable[[Kernel], Hashable]
) -> Module:
    """From sweeps of operations, forward or adjoint, to sweeps of kernels."""
    module = schedule_kernels(module, limits, fuse="schedule_kernels" not in disabled)
    return limit_kernels(module, limits, shape_of)
