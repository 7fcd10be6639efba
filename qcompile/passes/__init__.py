"""The passes, as functions from IR to IR. Their names are what `compile(disable=...)` takes."""

from qcompile.passes.cancel import cancel_and_merge
from qcompile.passes.dense import fuse_dense
from qcompile.passes.growth import skip_zero_tiles
from qcompile.passes.kernels import schedule_kernels
from qcompile.passes.swaps import relabel_swaps
from qcompile.passes.sweeps import schedule_sweeps
from qcompile.passes.tables import merge_diagonals

__all__ = [
    "cancel_and_merge",
    "fuse_dense",
    "merge_diagonals",
    "relabel_swaps",
    "schedule_kernels",
    "schedule_sweeps",
    "skip_zero_tiles",
]
