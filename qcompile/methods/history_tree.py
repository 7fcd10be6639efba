"""Run a circuit's stages along the tree of its outcomes. Runs that share a history share its simulation.

The histories that have reached a stage are the rows of a batch. Where they outgrow a budget they go on in
parts, depth first.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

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
from qcompile.methods.equal_states import EqualStates
from qcompile.methods.vector_program import VectorProgram
from qcompile.passes.stages import Choice, Condition, Repeat, Stage

_BATCH_BYTES = 32 << 20
_MOST_EXACT_HISTORIES = 1 << 20
_MOST_SINGLE_RUNS = 1 << 16
"""Up to so many runs each is a history of its own from the start, so that no history ever has to be split."""
_IMPOSSIBLE = {4: 1e-10, 8: 1e-20}
"""A chance that is only the square of rounding errors, by the bytes of a real number."""


@dataclass
class _Histories:
    """Each array has a row for each history. Several may continue one state."""

    states: Array
    """The row of its state."""
    weights: Array
    """How many of the runs took it or, where all histories are followed, its probability."""
    bits: Array
    entries: list[tuple[Array, Array]] = field(default_factory=list)
    """For each event, which entry of the stage's history parameter it sets, and to what."""

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Array) -> "_Histories":
        entries = [(positions[rows], values[rows]) for positions, values in self.entries]
        return _Histories(self.states[rows], self.weights[rows], self.bits[rows], entries)


class _Task(NamedTuple):
    """A stage, to be run once for each distinct state and choice of branches among some histories."""

    stage: int
    iterations: tuple[tuple[int, int], ...]
    """For each loop that has repeated, its last stage and how often."""
    histories: _Histories
    parameter: Array
    sources: Array
    """For each run of the stage, its history parameter, and its row of the states."""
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
        self._are_single = runs is not None and runs <= _MOST_SINGLE_RUNS
        self._equal_states = EqualStates()

    def add_to(self, average: Average) -> None:
        weights = np.ones(self._runs or 1, np.int64) if self._are_single else np.array([self._runs or 1.0])
        bits = np.zeros((len(weights), len(self._bit_columns)), np.int8, order="F")
        root = _Histories(np.zeros(len(weights), np.int64), weights, bits)
        tasks, leaves = [_Task(0, (), root, np.zeros((1, 0)), np.zeros(1, np.int64), None, True)], 1
        while tasks:
            task = tasks.pop()
            if task.stage == len(self._stages) - 1:
                self._finish(task, average, is_final=not tasks)
                continue
            executor, states, histories = (
                self._programs[task.stage].executor,
                self._states(task),
                task.histories,
            )
            readings = executor.forward(self._stage_inputs(task), self._random, states)
            histories.states = self._equal_states.representatives(states, executor.plan.geometry.width)[
                histories.states
            ]
            number, iterations = self._following(task)
            children = self._children(self._stages[number], histories, readings)
            tasks += self._tasks(number, iterations, children, states)
            leaves += len(children) - len(histories)
            if self._runs is None and leaves > _MOST_EXACT_HISTORIES:
                raise InvalidValueError(
                    f"the measurements have more than {_MOST_EXACT_HISTORIES:,} sequences of outcomes, too "
                    "many to average exactly; ask for samples, or compile with trajectories=N or "
                    "method='density'"
                )

    def _finish(self, task: _Task, average: Average, *, is_final: bool) -> None:
        """The last stage runs once for each state and each value of the bits."""
        histories = _merged(task.histories)
        task = task._replace(
            parameter=task.parameter[histories.states], sources=task.sources[histories.states]
        )
        bytes_each = self._row_bytes(task.stage, task.states)
        for rows in np.array_split(
            np.arange(len(histories)), min(-(-len(histories) * bytes_each // _BATCH_BYTES), len(histories))
        ):
            is_last = rows[-1] == len(histories) - 1
            part = task._replace(
                parameter=task.parameter[rows],
                sources=task.sources[rows],
                owns_states=task.owns_states and is_last,
            )
            shots = average.share_shots(histories.weights[rows], is_final=is_final and is_last)
            executor = self._programs[task.stage].executor
            readings = executor.forward(self._stage_inputs(part), self._random, self._states(part), shots)
            average.add(readings, histories.weights[rows], histories.bits[rows], shots)

    def _following(self, task: _Task) -> tuple[int, tuple[tuple[int, int], ...]]:
        """The next stage, and the iterations of the loops around it."""
        loop, iterations = self._stages[task.stage].ends, dict(task.iterations)
        done = iterations.pop(task.stage, 0) + 1
        if loop and done < loop.times and self._is_still_running(loop, task.histories):
            return loop.first, (*iterations.items(), (task.stage, done))
        return task.stage + 1, tuple(iterations.items())

    def _is_still_running(self, loop: Repeat, histories: _Histories) -> bool:
        return any(self._meets(histories, condition).any() for condition in loop.conditions)

    def _states(self, task: _Task) -> Array:
        """A state for each run of the task's stage."""
        sources, executor = task.sources, self._programs[task.stage].executor
        states: Array
        if task.states is None:
            states = executor.new_states(len(sources))
        elif task.owns_states and (np.diff(sources) == 1).all():
            states = task.states[sources[0] : sources[-1] + 1]
        else:
            states = executor.copy_states(task.states, sources)
        return states

    def _stage_inputs(self, task: _Task) -> Inputs:
        """The call's own inputs, followed by the stage's history parameter."""
        shared, (rows, size) = self._inputs, task.parameter.shape
        positions = np.append(shared.positions, [len(shared.values), size]).astype(np.int64)
        start = shared.initial_state if self._stages[task.stage].module.start == "given" else None
        return Inputs(np.append(shared.values, task.parameter), positions, rows, start)

    def _children(self, stage: Stage, before: _Histories, readings: Readings) -> _Histories:
        """Take the histories through the events of the next stage."""
        histories = _Histories(before.states, before.weights, before.bits)
        if self._runs is None:
            histories = _merged(histories)
        for event in stage.events:
            met = self._meets(histories, event.condition)
            if isinstance(event, Condition):
                histories.entries.append((np.full(len(met), event.position), met))
            else:
                histories = self._branch(histories, event, readings[0] if event.probed else None, met)
        return histories

    def _meets(self, histories: _Histories, condition: Controls) -> Array:
        met = np.ones(len(histories), bool)
        for bit, value in condition:
            met &= histories.bits[:, self._bit_columns[bit]] == value
        return met

    def _branch(self, histories: _Histories, choice: Choice, probes: Array | None, met: Array) -> _Histories:
        """Split each history among the branches. `probes` has the squared norms that they leave, by state."""
        count = len(choice.weights)
        squared_norms = np.ones((1, count)) if probes is None else probes
        own = np.zeros(len(met), np.int64) if probes is None else histories.states
        branch_weights = [max(self._value(weight), 0) for weight in choice.weights]  # rounding may pass 0
        chances = np.where(squared_norms > self._impossible, squared_norms * branch_weights, 0)
        if choice.is_lossy:
            chances = np.column_stack([chances, np.where(1 - chances > self._impossible, 1 - chances, 0)])
        chances /= chances.sum(axis=1, keepdims=True)
        if self._are_single:
            children, branches = histories, self._draw_one_each(chances, own)
        else:
            # A history that fails the condition stays whole, in the first branch's place.
            shares = np.where(met[:, None], chances[own], np.eye(1, chances.shape[1]))
            weights = (
                histories.weights[:, None] * shares
                if self._runs is None
                else self._draw(histories.weights, shares)
            )
            rows, branches = np.nonzero(weights)
            children, own, met = histories[rows], own[rows], met[rows]
            children.weights = weights[rows, branches]
        if choice.is_lossy:
            rows = np.flatnonzero((branches < count) | ~met)
            children, branches, own, met = children[rows], np.zeros_like(rows), own[rows], met[rows]
        # The next stage multiplies each branch's matrix by its factor, which restores the state's norm.
        factors = (np.maximum(squared_norms, self._impossible) ** -0.5)[own, branches]
        children.entries.append((choice.position + np.where(met, branches, count), np.where(met, factors, 1)))
        if choice.bit is not None:
            column = children.bits[:, self._bit_columns[choice.bit]]
            np.copyto(column, np.array(choice.outcomes, np.int8)[branches], where=met)
        return children

    def _draw_one_each(self, chances: Array, rows: Array) -> Array:
        totals, drawn = np.cumsum(rounded_chances(chances), axis=1), self._random.random(len(rows))
        totals /= totals[:, -1:]
        if len(totals) == 1:
            return np.searchsorted(totals[0], drawn, side="right")
        return np.asarray(
            sum((drawn >= column[rows] for column in totals.T[:-1]), np.zeros(len(rows), np.int64))
        )

    def _draw(self, runs: Array, chances: Array) -> Array:
        """Deal each history's runs out to the branches."""
        # NumPy gives the last branch whatever rounding leaves over, so the likeliest is put last.
        chances = rounded_chances(chances)
        order = np.argsort(chances, axis=1)
        drawn = self._random.multinomial(runs, np.take_along_axis(chances, order, axis=1))
        by_branch = np.empty(chances.shape, np.int64)
        np.put_along_axis(by_branch, order, drawn, axis=1)
        return by_branch

    def _row_bytes(self, number: int, states: Any) -> int:
        stage = self._stages[number]
        return int(states.nbytes // len(states) + row_bytes(stage.module, 8) + 8 * stage.history_size)

    def _tasks(
        self, number: int, iterations: tuple[tuple[int, int], ...], histories: _Histories, states: Array
    ) -> Iterator[_Task]:
        """The last task runs first. The likeliest histories wait longest, which keeps few states waiting."""
        if not len(histories):
            return
        # A condition's entry is its truth. A choice's follows from the state and the branch.
        choices = (
            values.astype(np.int64) if values.dtype == bool else each for each, values in histories.entries
        )
        firsts, runs = _distinct([histories.states, *choices])
        size = max(_BATCH_BYTES // self._row_bytes(number, states), 1)
        order = np.argsort(-np.bincount(runs, histories.weights), kind="stable")
        for first in range(0, len(order), size):
            chosen = np.sort(order[first : first + size])
            parameter = np.zeros((len(chosen), self._stages[number].history_size))
            for positions, values in histories.entries:
                parameter[np.arange(len(chosen)), positions[firsts[chosen]]] = values[firsts[chosen]]
            own = _Histories(runs, histories.weights, histories.bits)
            if len(chosen) < len(order):
                own = own[np.flatnonzero(np.isin(runs, chosen))]
                own.states = np.searchsorted(chosen, own.states)
            yield _Task(
                number, iterations, own, parameter, histories.states[firsts[chosen]], states, first == 0
            )


def _distinct(columns: Iterable[Array]) -> tuple[Array, Array]:
    """For columns of integers: where each distinct row first stands, and which of those each row equals."""
    keys, bound = np.zeros(1, np.int64), 1
    for column in columns:
        lowest = int(column.min())
        span = int(column.max()) - lowest + 1
        if bound * span >> 62:
            keys, bound = np.unique(keys, return_inverse=True)[1], len(keys)
        if span > 1 or len(keys) < len(column):
            keys, bound = keys * span + (column - lowest), bound * span
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, numbers


def _merged(histories: _Histories) -> _Histories:
    """Histories that have the same state and the same bits are one."""
    firsts, numbers = _distinct([histories.states, *histories.bits.T])
    weights = np.bincount(numbers, histories.weights).astype(histories.weights.dtype)
    return _Histories(histories.states[firsts], weights, histories.bits[firsts])
