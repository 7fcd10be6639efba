"""Run a program at once on ready kernels, and generate its own when that pays.

The *general* tier runs few passes, and each operation by one of a small set of kernels that all circuits
share. The *fused* tier takes far longer to compile, and runs several times as fast. A program moves to it
before the call by which the general tier would have lost as much time as compiling takes. So it never takes
much more than twice the time of the better choice. Both times are estimated from the circuit and the calls
alone, never from a clock or from what is cached, so that a script repeats its results exactly.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qcompile.ir.module import Module
from qcompile.ir.transform import cause_of_mixture, count_operations, given_counts, operations
from qcompile.methods.arguments import Arguments
from qcompile.methods.choice import Variant
from qcompile.methods.context import Context, compiled_property
from qcompile.methods.costs import CALL_SECONDS
from qcompile.methods.method import Cost

_FUSING_PASSES = frozenset({"fuse_dense", "merge_diagonals", "drop_imaginary_parts", "taper_wires"})
_REWRITING_PASSES = frozenset({"recognize_rotations", "relabel_swaps", "cancel_and_merge", "unroll_loops"})

_OPERATIONS_IN_A_KERNEL, _MOST_KERNELS = 8, 128
_LONGEST_COMPILE_IN_ADVANCE = 300.0
"""A compile of more seconds than this waits until it has been paid for, even if many calls are to come."""

_is_hot: ContextVar[bool] = ContextVar("is_hot", default=False)


@contextmanager
def many_calls() -> Iterator[None]:
    """The programs that are called in this block move to the fused tier at once, unless a tier was forced."""
    token = _is_hot.set(True)
    try:
        yield
    finally:
        _is_hot.reset(token)


class Tiers:
    """The variants of a program for one request, and the choice between them."""

    def __init__(self, module: Module, context: Context) -> None:
        self.context, options = context, context.options
        self.fused = Variant(module, context)
        self.general: Variant | None = None
        """None once the program has moved on, or if it starts in the fused tier."""
        self.lost_seconds = 0.0
        if options.tier == "general" or (not options.tier and options.ranks == 1):  # a shared state is large
            skipped = _skipped_passes(module, context)
            pipeline = replace(context.pipeline, disabled={*context.pipeline.disabled, *skipped}, log=None)
            self.general = Variant(module, replace(context, pipeline=pipeline, tier="general"))

    def for_call(self, arguments: Arguments) -> Variant:
        """Count a call, and give the variant that is to run it."""
        general = self.general
        if general is None:
            return self.fused
        if self.context.options.tier is None:
            estimate = self.estimate
            self.lost_seconds += estimate.lost_seconds * _runs(arguments, estimate.counts)
            is_hot = _is_hot.get() and estimate.compile_seconds < _LONGEST_COMPILE_IN_ADVANCE
            if is_hot or self.lost_seconds >= estimate.compile_seconds:
                self.general = None
                return self.fused
        return general

    @compiled_property
    def estimate(self) -> "Estimate":
        general = self.general or self.fused
        method, answers = general.choice
        cost = answers[method]
        assert isinstance(cost, Cost)
        if cost.compiled_operations == 0:  # it has one set of kernels, so there is nothing to put off
            return Estimate(CALL_SECONDS, 0.0, [])
        module = general.simplified
        size = sum(1 for _ in operations(module.body))
        size += sum(1 for readout in module.readouts for _ in operations(readout.body))
        size = cost.compiled_operations or size
        most_kernels = min(self.context.limits(module).kernel_count, _MOST_KERNELS)
        kernels = min(math.ceil(size / _OPERATIONS_IN_A_KERNEL) + 1, most_kernels)
        directions = 2 if self.context.request.has_gradient else 1
        costs = self.context.options.backend.tier_costs
        compile_seconds = directions * (size * costs.pass_seconds + kernels * costs.kernel_seconds)
        calls = directions * (count_operations(module) + 1)
        lost_seconds = costs.lost_share * (cost.seconds - CALL_SECONDS) + costs.lost_seconds * calls
        return Estimate(lost_seconds, compile_seconds, given_counts(module))


class Estimate(NamedTuple):
    lost_seconds: float
    """In each row of a call."""
    compile_seconds: float
    counts: list[str]
    """The parameters that give the counts of loops. The estimate is for one iteration."""


def _runs(arguments: Arguments, counts: list[str]) -> float:
    if not counts:
        return arguments.rows
    iterations = [np.broadcast_to(arguments.arrays[name], arguments.rows) for name in counts]
    return float(np.max(iterations, axis=0, initial=1).sum())


def _skipped_passes(module: Module, context: Context) -> frozenset[str]:
    if not context.options.backend.tier_costs.skips_passes:
        return frozenset()
    needs_rewriting = context.options.method in ("sector", "mps") or _draws_depend_on_gates(module, context)
    return _FUSING_PASSES if needs_rewriting else _FUSING_PASSES | _REWRITING_PASSES


def _draws_depend_on_gates(module: Module, context: Context) -> bool:
    """Whether the passes that rewrite gates could change what a seed draws. Both tiers then run them.

    They decide the light cone, and so which other wires and channels take part in the draw.
    """
    sampled = [readout for readout in module.readouts if readout.kind == "samples"]
    if context.options.method == "trajectories" or (sampled and cause_of_mixture(module)):
        return True
    return any(len(readout.wires) < len(module.dims) for readout in sampled)
