"""Hold a state vector for each *history*: each sequence of outcomes of the measurements and channels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile._support.memory import require
from qcompile.backends.common.readings import Readings, row_bytes
from qcompile.ir.module import Loop, Module, Node
from qcompile.ir.operations import Assign, Channel
from qcompile.ir.transform import count_operations, has_postselection, operations
from qcompile.methods.arguments import Arguments
from qcompile.methods.averages import Average, Statistics, stack_readings
from qcompile.methods.context import Context, compiled_property
from qcompile.methods.costs import (
    power_of_two,
    qubits_of,
    refuse_amplitudes,
    refuse_mixture,
    refuse_outcomes_in_given_loops,
    reused,
    stochastic_operations,
    vector_cost,
    with_wires_reused,
)
from qcompile.methods.history_tree import HistoryTree
from qcompile.methods.method import BuildInner, Cost, Executable, Method, Random, Refusal, Statistic
from qcompile.methods.options import MOST_TRAJECTORIES
from qcompile.methods.vector_program import VectorProgram
from qcompile.passes.stages import Stage, split_stages

DEFAULT_TRAJECTORIES = 1000
_STAGE_SECONDS = 1.5e-4
"""The time that Python takes between two stages."""
_SAFE_SECONDS = 0.1
"""Up to this time the worst case is assumed, since another method that is this quick risks little."""
_LIKELY_ITERATIONS = 30
_MOST_POSTSELECTED_RUNS = 10_000_000
_COPYING_SLOWDOWN = 2
"""A history's state is copied and probed at each outcome, and its gates are fused only within a stage."""


class Histories(Method):
    """It follows every history that can occur. For samples alone, it draws a history for each shot."""

    name = "histories"
    holds_mixture = True

    def assess(self, module: Module, context: Context) -> Cost | Refusal:
        if context.request.has_gradient:
            return Refusal("it has no backward pass")
        is_drawn = _has_only_samples(module)
        if (
            not is_drawn or context.request.start == "density"
        ):  # a shot of its own can be drawn through noise too
            if refusal := refuse_mixture(module, context):
                return refusal
            if has_postselection(module) and _most_shots(module):
                return Refusal("it takes postselected samples only by themselves")
        return (
            refuse_amplitudes(module) or refuse_outcomes_in_given_loops(module) or self._cost(module, context)
        )

    def build(self, module: Module, context: Context, build_inner: BuildInner) -> Executable:
        return _HistoriesProgram(
            context.unroll(reused(module, context)), context, self._runs(module, context)
        )

    def _runs(self, module: Module, context: Context) -> int | None:
        """How many histories to draw, or None to follow every one."""
        return _most_shots(module) if _has_only_samples(module) else None

    def _cost(self, module: Module, context: Context) -> Cost:
        module = with_wires_reused(module, context)
        if module.has(Assign):
            module = replace(module, body=_as_far_as_likely(module.body, module.bits))
        stages, outcome_bits = 2, 0.0  # one stage starts the state, and one has the readouts
        for node, repeats in stochastic_operations(module):
            if not isinstance(node, Assign):
                branches = len(node.branches) if isinstance(node, Channel) else module.dims[node.wire]
                stages += repeats
                outcome_bits += repeats * math.log2(branches)
        runs = self._runs(module, context)
        histories = power_of_two(outcome_bits)
        one = vector_cost(count_operations(module), qubits_of(module, _quantum_wires(module)), context)
        each = _COPYING_SLOWDOWN * one.seconds
        seconds = histories * each
        if runs is not None:
            # Only a run shows how many histories are drawn: one if the outcomes are certain, as those of
            # syndromes are, and else up to `most`. The guess is the geometric mean of the two.
            most = min(histories, runs)
            seconds = max(math.sqrt(most) * each, min(most * each, _SAFE_SECONDS))
            if module.has(Channel):  # noise is never certain
                seconds = most * each
        return Cost(min(stages, 1 << 100) * _STAGE_SECONDS + seconds, one.bytes)


class Trajectories(Histories):
    """It draws histories through the noise as well, and averages them."""

    name = "trajectories"
    is_exact, is_random = False, True

    def assess(self, module: Module, context: Context) -> Cost | Refusal:
        if context.request.has_gradient:
            return Refusal(
                "trajectories are drawn at random and have no backward pass; use parameter_shift or, if a "
                "density matrix fits, method='density'"
            )
        if context.request.start == "density":
            return Refusal("it cannot start from initial_density")
        return refuse_amplitudes(module) or self._cost(module, context)

    def _runs(self, module: Module, context: Context) -> int:
        """With a history for each shot, the shots are independent."""
        if context.options.trajectories:
            return context.options.trajectories
        shots = _most_shots(module)
        return shots if _has_only_samples(module) else max(shots, DEFAULT_TRAJECTORIES)


def _has_only_samples(module: Module) -> bool:
    return all(readout.kind == "samples" or readout.is_check for readout in module.readouts)


def _as_far_as_likely(body: tuple[Node, ...], bits: int) -> tuple[Node, ...]:
    """For an estimate. A loop that is conditional throughout mostly ends long before its limit."""

    def shortened(loop: Loop) -> Loop:
        is_conditional = all(
            any(bits >> wire & 1 for wire, _ in each.controls) for each in operations(loop.body)
        )
        count = min(loop.count, _LIKELY_ITERATIONS) if is_conditional else loop.count
        return replace(loop, count=count, body=_as_far_as_likely(loop.body, bits))

    return tuple(shortened(node) if isinstance(node, Loop) else node for node in body)


def _most_shots(module: Module) -> int:
    shots = max((readout.size for readout in module.readouts if readout.kind == "samples"), default=0)
    return min(shots, MOST_TRAJECTORIES)


def _quantum_wires(module: Module) -> list[int]:
    return [wire for wire in module.stored_wires if not module.is_bit(wire)]


class _HistoriesProgram(Executable):
    def __init__(self, module: Module, context: Context, runs: int | None) -> None:
        super().__init__(module, context)
        self._runs = runs

    @compiled_property
    def stages(self) -> list[Stage]:
        return split_stages(self.module)

    @compiled_property
    def parts(self) -> list[VectorProgram]:
        """The rounds of a circuit have equal stages, which are compiled once."""
        programs: dict[Module, VectorProgram] = {}
        return [
            programs.setdefault(each.module, VectorProgram(each.module, self.context)) for each in self.stages
        ]

    def describe(self) -> str:
        which = (
            "each history that can occur" if self._runs is None else f"each of {self._runs:,} drawn histories"
        )
        return f"a state vector of {len(_quantum_wires(self.module))} wires for {which}"

    def run(self, arguments: Arguments, random: Random) -> Readings:
        return self.run_with_errors(arguments, random, ())[0]

    def run_with_errors(
        self, arguments: Arguments, random: Random, statistics: Sequence[Statistic]
    ) -> tuple[Readings, list[Array | float]]:
        self._require_memory(arguments.rows)
        generator, averages = np.random.default_rng(random), []
        for row in map(arguments.row, range(arguments.rows)):
            averages.append(
                self._average(row, generator, [partial(statistic, row) for statistic in statistics])
            )
        errors = [each.standard_errors() for each in averages]
        by_statistic: list[Array | float] = [
            np.array([row[k] for row in errors]) for k in range(len(statistics))
        ]
        return stack_readings(averages, self.module), by_statistic

    def _average(self, row: Arguments, random: np.random.Generator, statistics: Statistics) -> Average:
        """Postselection loses runs, so more are drawn until enough are left."""
        wanted = runs = self._runs
        is_lossy = wanted is not None and has_postselection(self.module)
        while True:
            average = Average(self.module, runs, wanted if is_lossy else None, statistics, random)
            HistoryTree(self.module, self.stages, self.parts, runs, row, random).add_to(average)
            if not (is_lossy and runs and wanted) or average.total_weight >= wanted:
                return average
            if runs >= max(_MOST_POSTSELECTED_RUNS, 2 * wanted):
                raise InvalidValueError(
                    f"measure: only {average.total_weight:.0f} of {runs:,} drawn histories have the "
                    "postselected outcomes; if they can occur at all, use method='density'"
                )
            runs = min(
                math.ceil(1.2 * runs * wanted / (average.total_weight + 1)) + runs // 4,
                max(_MOST_POSTSELECTED_RUNS, 2 * wanted),
            )

    def _require_memory(self, rows: int) -> None:
        """Refuse too many wires before the work of cutting the circuit into stages."""
        options, levels = (
            self.context.options,
            [self.module.dims[wire] for wire in _quantum_wires(self.module)],
        )
        size = 2 * options.real_bytes * math.prod(levels)
        options.backend.require_memory(
            size, f"a state vector of {len(levels)} wires", "each qubit less halves the size"
        )
        require(2 * rows * row_bytes(self.module, 8), "the result")
