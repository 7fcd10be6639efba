"""Run a circuit's stages along the tree of its outcomes. Runs that share a history share its simulation.

The histories that have reached a stage are the rows of a batch. Where they outgrow a budget they go on in
parts, depth first.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.backends.common.execution import Inputs, result_bytes
from qcompile.ir.expression import Scalar, evaluate
from qcompile.ir.masks import wires_of
from qcompile.ir.operations import Controls
from qcompile.methods.averages import Observer, Tally
from qcompile.methods.choice import only_samples
from qcompile.methods.compilation import Variant
from qcompile.methods.options import MOST_TRAJECTORIES
from qcompile.passes.stages import Choice, Stage, Test
from qcompile.programs.results.shots import steady

DEFAULT_TRAJECTORIES = 1000
_BATCH_BYTES = 32 << 20
_MOST_EXACT_HISTORIES = 1 << 20
_IMPOSSIBLE = {4: 1e-10, 8: 1e-20}
"""A chance that is only the square of rounding errors, by the bytes of a real number."""


def run_count(variant: Variant) -> int | None:
    """How many histories to draw; None to follow every one that can occur."""
    module, options = variant.unrolled, variant.options
    if options.trajectories:
        return options.trajectories
    # With a history for each shot, the shots are independent.
    shots = max((readout.size for readout in module.readouts if readout.kind == "samples"), default=0)
    if only_samples(module):
        return min(shots, MOST_TRAJECTORIES)
    if options.method == "trajectories":
        return min(max(shots, DEFAULT_TRAJECTORIES), MOST_TRAJECTORIES)
    return None


@dataclass
class _Histories:
    parents: Array
    """For each, the row of the state that it continues."""
    shares: Array
    """How many of the runs took it or, where all are followed, its probability."""
    bits: Array
    entries: list[tuple[Array, Array]] = field(default_factory=list)
    """For each event, which entry of the stage's history parameter it sets, and to what."""

    def __getitem__(self, rows: Array) -> "_Histories":
        entries = [(positions[rows], values[rows]) for positions, values in self.entries]
        return _Histories(self.parents[rows], self.shares[rows], self.bits[rows], entries)


class _Task(NamedTuple):
    stage: int
    histories: _Histories
    states: Array | None
    owns_states: bool
    """Whether no later task needs them, so that they can be worked on in place."""


class Explorer:
    """One call, for one row of values."""

    def __init__(
        self, variant: Variant, inputs: Inputs, values: dict[str, Array], random: np.random.Generator
    ) -> None:
        self._variant, self._inputs, self._random = variant, inputs, random
        self._runs = run_count(variant)
        self._value: Callable[[Scalar], float] = cache(lambda weight: evaluate(weight, values, {}))
        self._columns = {bit: column for column, bit in enumerate(wires_of(variant.unrolled.bits))}

    def run(self, observers: Sequence[Observer] = ()) -> Tally:
        module, stages = self._variant.unrolled, self._variant.stages
        tally = Tally(module, self._columns, self._runs, observers, self._random)
        bits = np.zeros((1, len(self._columns)), np.int16)
        start = _Histories(np.zeros(1, np.int64), np.array([self._runs or 1.0]), bits)
        tasks, found = [_Task(0, start, None, True)], 1
        while tasks:
            task = tasks.pop()
            histories, is_last = task.histories, task.stage == len(stages) - 1
            executor, states = self._variant.parts[task.stage].executor, self._states(task)
            shots = tally.share_shots(histories.shares, is_final=not tasks) if is_last else None
            raws = executor.forward(
                self._stage_inputs(stages[task.stage], histories), self._random, states, shots
            )
            if shots is not None:
                tally.add(raws, histories.shares, histories.bits, shots)
                continue
            children = self._settle(stages[task.stage + 1], histories, raws)
            tasks += self._tasks(task.stage + 1, children, states)
            found += len(children.shares) - len(states)
            if self._runs is None and found > _MOST_EXACT_HISTORIES:
                raise InvalidValueError(
                    f"the measurements have more than {_MOST_EXACT_HISTORIES:,} sequences of outcomes, too "
                    "many "
                    "to average exactly; ask for samples, or compile with trajectories=N or method='density'"
                )
        return tally

    def _states(self, task: _Task) -> Array:
        parents = task.histories.parents
        if task.states is not None and task.owns_states and (np.diff(parents) == 1).all():
            return task.states[parents[0] : parents[-1] + 1]
        executor = self._variant.parts[task.stage].executor
        states: Array = executor.new_states(
            len(parents), task.states, None if task.states is None else parents
        )
        return states

    def _stage_inputs(self, stage: Stage, histories: _Histories) -> Inputs:
        shared, rows, (_, (size,)) = self._inputs, len(histories.shares), stage.module.parameters[-1]
        history = np.zeros((rows, size))
        for positions, values in histories.entries:
            history[np.arange(rows), positions] = values
        positions = np.append(shared.positions, [len(shared.values), size]).astype(np.int64)
        start = shared.initial_state if stage.module.start == "given" else None
        return Inputs(np.append(shared.values, history), positions, rows, start)

    def _settle(self, stage: Stage, before: _Histories, raws: list[Any]) -> _Histories:
        """Take the histories through the events of the next stage."""
        histories = _Histories(np.arange(len(before.shares)), before.shares, before.bits)
        for event in stage.events:
            met = self._meets(histories, event.condition)
            if isinstance(event, Test):
                histories.entries.append((np.full(len(met), event.position), met))
            else:
                norms = (
                    raws[0][histories.parents] if event.probed else np.ones((len(met), len(event.weights)))
                )
                histories = self._branch(histories, event, norms, met)
        return histories

    def _meets(self, histories: _Histories, condition: Controls) -> Array:
        met = np.ones(len(histories.shares), bool)
        for bit, value in condition:
            met &= histories.bits[:, self._columns[bit]] == value
        return met

    def _branch(self, histories: _Histories, choice: Choice, norms: Array, met: Array) -> _Histories:
        """A last branch, which changes nothing, is for the histories that fail the condition."""
        possible = norms > _IMPOSSIBLE[self._variant.options.real_bytes]
        weights = [self._value(weight) for weight in choice.weights]
        chances = np.column_stack([np.where(possible & met[:, None], norms * weights, 0), ~met])
        chances /= chances.sum(axis=1, keepdims=True)
        if self._runs is None:
            shares = histories.shares[:, None] * chances
        else:
            # The last branch gets whatever rounding leaves over, so it has to be one that can occur.
            chances = steady(chances)
            order = np.argsort(chances, axis=1)
            shares = np.empty(chances.shape, np.int64)
            drawn = self._random.multinomial(histories.shares, np.take_along_axis(chances, order, axis=1))
            np.put_along_axis(shares, order, drawn, axis=1)
        rows, picks = np.nonzero(shares)
        children = histories[rows]
        children.shares = shares[rows, picks]
        factors = np.column_stack([norms, np.ones(len(norms))])[rows, picks] ** -0.5
        children.entries.append((choice.position + picks, factors))
        if choice.bit is not None:
            taken = met[rows]
            children.bits[taken, self._columns[choice.bit]] = np.take(choice.outcomes, picks[taken])
        return children

    def _tasks(self, stage: int, histories: _Histories, states: Array) -> Iterator[_Task]:
        """The last is run first. The likeliest waits longest, which keeps few states waiting at once."""
        module = self._variant.stages[stage].module
        row_bytes = states.nbytes // len(states) + result_bytes(module, 8) + 8 * module.parameters[-1][1][0]
        size = max(_BATCH_BYTES // row_bytes, 1)
        order = np.argsort(-histories.shares, kind="stable")
        for first in range(0, len(order), size):
            yield _Task(stage, histories[np.sort(order[first : first + size])], states, not first)
