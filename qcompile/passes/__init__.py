"""The passes, as functions from IR to IR. Their names are what `compile(disable=...)` takes."""

from qcompile.passes.cancel import cancel_and_merge
from qcompile.passes.deferral import defer_measurements
from qcompile.passes.dense import fuse_dense
from qcompile.passes.growth import skip_zero_tiles
from qcompile.passes.kernels import schedule_kernels
from qcompile.passes.light_cone import prune_light_cone
from qcompile.passes.loops import unroll_loops
from qcompile.passes.packing import pack_qudits
from qcompile.passes.realness import drop_imaginary_parts
from qcompile.passes.recognize import recognize_rotations
from qcompile.passes.swaps import relabel_swaps
from qcompile.passes.sweeps import schedule_sweeps
from qcompile.passes.tables import merge_diagonals
from qcompile.passes.tapering import taper_wires

__all__ = [
    "cancel_and_merge",
    "defer_measurements",
    "drop_imaginary_parts",
    "fuse_dense",
    "merge_diagonals",
    "pack_qudits",
    "prune_light_cone",
    "recognize_rotations",
    "relabel_swaps",
    "schedule_kernels",
    "schedule_sweeps",
    "skip_zero_tiles",
    "taper_wires",
    "unroll_loops",
]
