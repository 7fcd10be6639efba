"""Run a circuit's stages along the tree of its outcomes. Runs that share a history share its simulation.

The histories that have reached a stage are the rows of a batch. Where they outgrow a budget they go on in
parts, depth first.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array, rounded_chances
from qcompile._support.errors import InvalidValueError
from qcompile.backends.common.execution import Inputs
from qcompile.backends.common.readings import Readings, row_bytes
from qcompile.ir.expression import Scalar, evaluate
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Module
from qcompile.ir.operations import Controls
from qcompile.methods.arguments import Arguments
from qcompile.methods.averages import Average
from qcompile.methods.vector_program import VectorProgram
from qcompile.passes.stages import Choice, Condition, Stage

_BATCH_BYTES = 32 << 20
_MOST_EXACT_HISTORIES = 1 << 20
_IMPOSSIBLE = {4: 1e-10, 8: 1e-20}
"""A chance that is only the square of rounding errors, by the bytes of a real number."""


@dataclass
class _Histories:
    """Each array has a row for each history."""

    parents: Array
    """The row of the state that it continues."""
    weights: Array
    """How many of the runs took it or, where all histories are followed, its probability."""
    bits: Array
    entries: list[tuple[Array, Array]] = field(default_factory=list)
    """For each event, which entry of the stage's history parameter it sets, and to what."""

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Array) -> "_Histories":
        entries = [(positions[rows], values[rows]) for positions, values in self.entries]
        return _Histories(self.parents[rows], self.weights[rows], self.bits[rows], entries)


class _Task(NamedTuple):
    stage: int
    histories: _Histories
    states: Array | None
    """Those that the stage before has left."""
    owns_states: bool
    """Whether no later task needs those states, so that they can be worked on in place."""


class HistoryTree:
    """One call, for one row of values. It draws `runs` histories or, if that is None, follows all."""

    def __init__(
        self,
        module: Module,
        stages: Sequence[Stage],
        programs: Sequence[VectorProgram],
        runs: int | None,
        row: Arguments,
        random: np.random.Generator,
    ) -> None:
        self._module, self._stages, self._programs = module, stages, programs
        self._runs, self._random = runs, random
        self._inputs = row.packed()
        self._value: Callable[[Scalar], float] = cache(lambda weight: evaluate(weight, row.arrays, {}))
        self._bit_columns = {bit: column for column, bit in enumerate(wires_of(module.bits))}
        self._impossible = _IMPOSSIBLE[programs[0].context.options.real_bytes]

    def average(self, statistics: Sequence[Callable[[Readings], Array]]) -> Average:
        average = Average(self._module, self._bit_columns, self._runs, statistics, self._random)
        bits = np.zeros((1, len(self._bit_columns)), np.int16)
        root = _Histories(parents=np.zeros(1, np.int64), weights=np.array([self._runs or 1.0]), bits=bits)
        tasks, leaves = [_Task(0, root, None, True)], 1
        while tasks:
            task = tasks.pop()
            histories, executor = task.histories, self._programs[task.stage].executor
            inputs, states = self._stage_inputs(self._stages[task.stage], histories), self._states(task)
            if task.stage == len(self._stages) - 1:
                shots = average.share_shots(histories.weights, is_final=not tasks)
                readings = executor.forward(inputs, self._random, states, shots)
                average.add(readings, histories.weights, histories.bits, shots)
                continue
            readings = executor.forward(inputs, self._random, states)
            children = self._children(self._stages[task.stage + 1], histories, readings)
            tasks += self._tasks(task.stage + 1, children, states)
            leaves += len(children) - len(histories)
            if self._runs is None and leaves > _MOST_EXACT_HISTORIES:
                raise InvalidValueError(
                    f"the measurements have more than {_MOST_EXACT_HISTORIES:,} sequences of outcomes, too "
                    "many to average exactly; ask for samples, or compile with trajectories=N or "
                    "method='density'"
                )
        return average

    def _states(self, task: _Task) -> Array:
        """A state for each of the task's histories, to run its stage on."""
        parents, executor = task.histories.parents, self._programs[task.stage].executor
        states: Array
        if task.states is None:
            states = executor.new_states(len(parents))
        elif task.owns_states and (np.diff(parents) == 1).all():
            states = task.states[parents[0] : parents[-1] + 1]
        else:
            states = executor.copy_states(task.states, parents)
        return states

    def _stage_inputs(self, stage: Stage, histories: _Histories) -> Inputs:
        """The call's own inputs, followed by the stage's history parameter with a row for each history."""
        shared, rows = self._inputs, len(histories)
        history = np.zeros((rows, stage.history_size))
        for positions, values in histories.entries:
            history[np.arange(rows), positions] = values
        positions = np.append(shared.positions, [len(shared.values), stage.history_size]).astype(np.int64)
        start = shared.initial_state if stage.module.start == "given" else None
        return Inputs(np.append(shared.values, history), positions, rows, start)

    def _children(self, stage: Stage, before: _Histories, readings: Readings) -> _Histories:
        """Take the histories through the events of the next stage."""
        histories = _Histories(np.arange(len(before)), before.weights, before.bits)
        for event in stage.events:
            met = self._meets(histories, event.condition)
            if isinstance(event, Condition):
                histories.entries.append((np.full(len(met), event.position), met))
            elif event.probed:
                histories = self._branch(histories, event, readings[0][histories.parents], met)
            else:
                histories = self._branch(histories, event, np.ones((len(met), len(event.weights))), met)
        return histories

    def _meets(self, histories: _Histories, condition: Controls) -> Array:
        met = np.ones(len(histories), bool)
        for bit, value in condition:
            met &= histories.bits[:, self._bit_columns[bit]] == value
        return met

    def _branch(self, histories: _Histories, choice: Choice, squared_norms: Array, met: Array) -> _Histories:
        """Split each history among the branches. One more branch is for those that fail the condition."""
        is_possible = (squared_norms > self._impossible) & met[:, None]
        branch_weights = [max(self._value(weight), 0) for weight in choice.weights]  # rounding may pass 0
        chances = np.column_stack([np.where(is_possible, squared_norms * branch_weights, 0), ~met])
        chances /= chances.sum(axis=1, keepdims=True)
        if self._runs is None:
            weights = histories.weights[:, None] * chances
        else:
            weights = self._draw(histories.weights, chances)
        rows, branches = np.nonzero(weights)
        children = histories[rows]
        children.weights = weights[rows, branches]
        # The next stage multiplies each branch's matrix by its factor, which restores the state's norm.
        factors = np.column_stack([squared_norms, np.ones(len(met))])[rows, branches] ** -0.5
        children.entries.append((choice.position + branches, factors))
        if choice.bit is not None:
            taken = met[rows]
            children.bits[taken, self._bit_columns[choice.bit]] = np.take(choice.outcomes, branches[taken])
        return children

    def _draw(self, runs: Array, chances: Array) -> Array:
        """Deal each history's runs out to the branches."""
        # NumPy gives the last branch whatever rounding leaves over, so the likeliest is put last.
        chances = rounded_chances(chances)
        order = np.argsort(chances, axis=1)
        drawn = self._random.multinomial(runs, np.take_along_axis(chances, order, axis=1))
        by_branch = np.empty(chances.shape, np.int64)
        np.put_along_axis(by_branch, order, drawn, axis=1)
        return by_branch

    def _tasks(self, number: int, histories: _Histories, states: Array) -> Iterator[_Task]:
        """The last task runs first. The likeliest histories wait longest, which keeps few states waiting."""
        stage = self._stages[number]
        bytes_each = states.nbytes // len(states) + row_bytes(stage.module, 8) + 8 * stage.history_size
        size = max(_BATCH_BYTES // bytes_each, 1)
        order = np.argsort(-histories.weights, kind="stable")
        for first in range(0, len(order), size):
            yield _Task(
                number, histories[np.sort(order[first : first + size])], states, owns_states=first == 0
            )
