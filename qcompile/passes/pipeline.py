"""The order of the passes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import Limits
from qcompile.ir.masks import mask_of
from qcompile.ir.module import Loop, Module, Snapshot
from qcompile.ir.operations import Measure
from qcompile.ir.request import Request
from qcompile.passes.cancel import cancel_and_merge
from qcompile.passes.deferral import defer_measurements
from qcompile.passes.dense import fuse_dense
from qcompile.passes.distribution import distribute
from qcompile.passes.growth import skip_zero_tiles
from qcompile.passes.kernels import ShapeOf, limit_kernels, schedule_kernels, single_kernels
from qcompile.passes.layout import choose_layout
from qcompile.passes.light_cone import prune_light_cone
from qcompile.passes.loops import unroll_loops
from qcompile.passes.packing import pack_qudits
from qcompile.passes.realness import drop_imaginary_parts
from qcompile.passes.recognize import recognize_rotations
from qcompile.passes.snapshots import place_snapshots
from qcompile.passes.swaps import relabel_swaps
from qcompile.passes.sweeps import schedule_sweeps
from qcompile.passes.symmetries import Symmetry, find_symmetries
from qcompile.passes.tables import merge_diagonals, split_observables
from qcompile.passes.tangents import add_tangent_wires, add_tangents, tangent_names
from qcompile.passes.tapering import taper_wires

OPTIONAL_PASSES = (
    "defer_measurements",
    "recognize_rotations",
    "relabel_swaps",
    "cancel_and_merge",
    "prune_light_cone",
    "unroll_loops",
    "drop_imaginary_parts",
    "pack_qudits",
    "fuse_dense",
    "schedule_sweeps",
    "merge_diagonals",
    "taper_wires",
    "skip_zero_tiles",
    "schedule_kernels",
)
"""The names that `disable` takes."""

FUSING_PASSES = frozenset(OPTIONAL_PASSES) - {
    "defer_measurements",
    "prune_light_cone",
    "drop_imaginary_parts",
    "pack_qudits",
    "schedule_kernels",
}
"""What `fusion=False` leaves out. A sweep of one gate is one kernel anyway."""


class PassRun(NamedTuple):
    name: str
    before: Module
    after: Module
    seconds: float


@dataclass(frozen=True)
class Pipeline:
    disabled: Collection[str] = frozenset()
    log: list[PassRun] | None = None
    """If there is a list here, each pass that runs adds itself to it."""
    is_for_batches: bool = False
    """Whether every call is known to have many rows."""

    def simplify(self, module: Module) -> Module:
        """Run the passes that know nothing of the machine. They settle which wires the state needs."""
        if module.has(Snapshot):
            module = self.run_required(place_snapshots, module)
        module = self.run(defer_measurements, module)
        module = self.run(recognize_rotations, module)
        module = self.run(relabel_swaps, module)
        module = self.run(cancel_and_merge, module)
        pruned = self.run(prune_light_cone, module)
        # What moved a measured wire later may now be gone.
        if pruned.has(Measure) and len(pruned.body) < len(module.body):
            deferred = self.run(defer_measurements, pruned)
            return self.run(prune_light_cone, deferred) if len(deferred.body) < len(pruned.body) else pruned
        return pruned

    def unroll(self, module: Module, limits: Limits) -> Module:
        """Unroll the loops. Gates from different iterations may then cancel, so simplify again."""
        has_loops = module.has(Loop)
        module = self.run(unroll_loops, module, limits)
        return self.simplify(module) if has_loops and self.is_enabled(unroll_loops) else module

    def optimize(self, module: Module, limits: Limits, request: Request, ranks: int = 1) -> Module:
        """Group operations on a vector into sweeps. The forward and backward passes share this work."""
        if ranks == 1:  # an exchange moves complex amplitudes
            module = self.run(drop_imaginary_parts, module, limits)
        module = self.run(pack_qudits, module, limits)
        # On a state of one tile, the general tier would spend more time on ordering the gates than it saves.
        is_quick = (
            limits.is_general
            and not self.is_for_batches
            and Geometry(module).amplitudes << len(request.tangents) <= limits.tile << limits.lanes
        )
        grow = self.is_enabled(skip_zero_tiles) and not is_quick
        reorder = self.is_enabled(schedule_sweeps)
        module = self.run_required(choose_layout, module, limits, grow=grow)
        symmetries: list[Symmetry] = []
        if ranks > 1:
            module = self.run_required(distribute, module, ranks, request, reorder=reorder)
        elif self.is_enabled(taper_wires):
            module, symmetries = find_symmetries(module)
        names = tangent_names(module, request.tangents)
        if request.tangents:
            module = self.run_required(add_tangent_wires, module, limits, names)
        module = self.run(fuse_dense, module, request, mask_of(each.pivot for each in symmetries), limits)
        module = self.run_required(split_observables, module, limits)
        module = self.run_required(schedule_sweeps, module, limits, fuse=reorder, grow=grow)
        module = self.run(merge_diagonals, module, limits)
        module = self.run(taper_wires, module, limits, symmetries)
        if request.tangents:
            module = self.run_required(add_tangents, module, names)
        return self.run(skip_zero_tiles, module) if grow else module

    def schedule(self, module: Module, limits: Limits, shape_of: ShapeOf) -> Module:
        """Group the operations of each sweep into kernels, in a forward or an adjoint module."""
        if limits.is_general:
            return self.run_required(single_kernels, module)
        module = self.run_required(schedule_kernels, module, limits, fuse=self.is_enabled(schedule_kernels))
        return self.run_required(limit_kernels, module, limits, shape_of)

    def is_enabled(self, function: Callable[..., Module]) -> bool:
        return function.__name__ not in self.disabled

    def run(self, function: Callable[..., Module], module: Module, *arguments: Any) -> Module:
        """Run a pass, unless it is disabled."""
        return self.run_required(function, module, *arguments) if self.is_enabled(function) else module

    def run_required(
        self, function: Callable[..., Module], module: Module, *arguments: Any, **keywords: Any
    ) -> Module:
        """Run a pass that no program can do without."""
        start = perf_counter()
        result = function(module, *arguments, **keywords)
        if self.log is not None:
            self.log.append(PassRun(function.__name__, module, result, perf_counter() - start))
        return result
