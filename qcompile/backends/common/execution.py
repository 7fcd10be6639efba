"""Run a plan on checked inputs: divide the work, attach the arrays, and gather the readings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.backends.common.allocation import aligned
from qcompile.backends.common.native.records import ARRAY, TO_BOUNDS, TO_COTANGENT, TO_TARGET, TO_UNIFORMS
from qcompile.backends.common.plan import Plan, result_array
from qcompile.backends.common.readings import SCALAR_KINDS, Readings, Shots, row_bytes, row_format
from qcompile.backends.common.workspace import Division, Workspace


class Inputs(NamedTuple):
    """What a call computes from. Native code trusts the sizes, so they are checked before this is made."""

    values: Array
    """Every parameter's entries, in one float64 array."""
    positions: Array
    """For each parameter, where it starts in `values` and how far apart its rows are."""
    rows: int
    initial_state: Array | None
    """In the plan's precision, with one row for all or one for each."""
    on_device: bool = False
    """Whether the readings and the gradients are to stay in the device's memory. Shots never do."""


class Gradients(NamedTuple):
    """Each gradient is laid out like its input."""

    values: Array
    initial_state: Array | None


class Executor(ABC):
    """Runs one plan, from any number of threads at once."""

    kept_bytes = 24 << 20
    """A workspace up to this size is kept for the next call."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.dtype = np.dtype(f"c{2 * plan.real_bytes}")
        self._readouts = plan.module.readouts
        self._formats = [row_format(readout, plan.module, plan.real_bytes) for readout in self._readouts]
        self._sampled = [number for number, readout in enumerate(self._readouts) if readout.kind == "samples"]
        self._row_bytes = row_bytes(plan.module, plan.real_bytes)
        self._scalar_bytes = sum(16 * max(x.size, 1) for x in self._readouts if x.kind in SCALAR_KINDS)
        self._idle: dict[Division, Workspace] = {}

    @abstractmethod
    def divide(self, rows: int, external_state: bool) -> Division:
        """Decide how to spread a batch of so many rows over the device."""

    @abstractmethod
    def workspace_bytes(self, division: Division) -> int: ...

    @abstractmethod
    def new_workspace(self, division: Division, other_bytes: int) -> Workspace:
        """Make a workspace, after checking that there is room for it and for so many bytes more."""

    @abstractmethod
    def new_states(self, rows: int) -> Any:
        """Room on the device for final states, which `forward` fills and `backward` overwrites."""

    @abstractmethod
    def copy_states(self, states: Any, rows: Array) -> Any:
        """New states that are copies of the listed rows."""

    def device_zeros(self, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
        return np.zeros(shape, dtype)

    def new_host_states(self, rows: int) -> Array:
        require(rows * self.plan.state_bytes)
        length = self.plan.state_bytes // self.dtype.itemsize
        return aligned(rows * length, self.dtype).reshape(rows, length)

    def peak_bytes(self) -> int:
        return self.workspace_bytes(self.divide(1, self.plan.returns_state)) + self._row_bytes

    def forward(
        self,
        inputs: Inputs,
        random: np.random.Generator | None,
        states: Array | None = None,
        shots: Mapping[int, Array] | None = None,
    ) -> Readings:
        """Evolve the state, in `states` if they are given, and take the readouts.

        `shots` gives each row its own number of shots, by readout. The keys of all rows are then one array.
        """
        plan, rows = self.plan, inputs.rows
        workspace = self._acquire(inputs, plan.returns_state or states is not None, rows * self._row_bytes)
        if plan.returns_state:
            states = self.new_states(rows) if inputs.on_device else self.new_host_states(rows)
            readings: Readings = [states]
        else:
            readings = [
                self._attach_result(workspace, number, inputs) for number in range(len(self._readouts))
            ]
        if states is not None:
            _attach_rows(workspace, ARRAY.state, states)
        for number in self._sampled:
            assert random is not None
            if shots is None:
                counts = np.full(rows, self._readouts[number].size)
                uniforms = random.random(readings[number].shape)
                uniforms.sort()
            else:
                counts = shots[number]
                uniforms = random.random(counts.sum())
                uniforms = uniforms[np.lexsort((uniforms, np.repeat(np.arange(rows), counts)))]
            readings[number] = self._attach_shots(workspace, number, uniforms, counts)
        self._run(workspace, rows, plan.evolve, plan.read)
        if workspace.team > 1:
            readings = [_sum_over_team(reading) for reading in readings]
        for number in self._sampled:
            readings[number] = Shots(readings[number], partial(self._digits, self._readouts[number].wires))
        return readings

    def backward(
        self, inputs: Inputs, seeds: Sequence[Array | None], states: Array | None = None
    ) -> tuple[Readings, Gradients]:
        """Run the backward pass from `states`, or else after a forward one.

        A *seed* is the cotangent of a reading, with one row for all or one for each. That of a variance
        leaves out the mean. The scalar readings come with the gradients; the others are None.
        """
        plan, rows = self.plan, inputs.rows
        start = inputs.initial_state if plan.request.derivative == "by start" else None
        workspace = self._acquire(inputs, states is not None, self._gradient_bytes(inputs, start))
        readings: Readings = [None] * len(seeds)
        for number, seed in enumerate(seeds):
            if seed is not None:
                _attach_rows(workspace, result_array(number) + TO_COTANGENT, seed)
            if self._readouts[number].kind in SCALAR_KINDS:
                readings[number] = self._attach_result(workspace, number, inputs)
        zeros = self.device_zeros if inputs.on_device else np.zeros
        by_values = zeros((workspace.threads, len(inputs.values)))
        workspace.attach(ARRAY.gradient, by_values, thread_stride=inputs.values.nbytes)
        by_start = None if start is None else self._attach_start_gradient(workspace, start, zeros)
        if states is not None:
            _attach_rows(workspace, ARRAY.state, states)
        if states is None and plan.copies == 1:
            self._run(workspace, rows, plan.evolve_only, plan.backward)
        else:
            self._run(workspace, rows, plan.backward)
        if workspace.team > 1:
            readings = [None if reading is None else _sum_over_team(reading) for reading in readings]
        return readings, Gradients(
            _sum_copies(by_values), None if by_start is None else _sum_copies(by_start)
        )

    def _acquire(self, inputs: Inputs, external_state: bool, other_bytes: int) -> Workspace:
        division = self.divide(inputs.rows, external_state)
        workspace = self._idle.pop(division, None)
        require(other_bytes)
        if workspace is None:
            workspace = self.new_workspace(division, other_bytes)
            for number, readout in enumerate(self._readouts):
                if readout.target is not None:  # the module keeps it alive, so it stays attached
                    workspace.attach(result_array(number) + TO_TARGET, readout.target)
        workspace.attach_input(ARRAY.values, inputs.values)
        workspace.attach_input(ARRAY.parameters, inputs.positions)
        if inputs.initial_state is not None:
            _attach_rows(workspace, ARRAY.initial_state, inputs.initial_state)
        return workspace

    def _run(self, workspace: Workspace, rows: int, *entry_points: int) -> None:
        workspace.run(rows, *entry_points)
        workspace.release()
        if workspace.size <= self.kept_bytes:
            self._idle = {workspace.division: workspace}

    def _attach_result(self, workspace: Workspace, number: int, inputs: Inputs) -> Array:
        """Each member of a team adds to its own part of a scalar reading."""
        (size, dtype), array, rows = self._formats[number], result_array(number), inputs.rows
        if self._readouts[number].kind in SCALAR_KINDS and workspace.team > 1:
            parts = np.zeros((rows, workspace.team, size))
            workspace.attach(array, parts, 8 * size * workspace.team, 8 * size)
            return parts
        result: Array = (self.device_zeros if inputs.on_device else np.zeros)((rows, size), dtype)
        workspace.attach(array, result, size * dtype.itemsize)
        return result

    def _attach_shots(self, workspace: Workspace, number: int, uniforms: Array, counts: Array) -> Array:
        """A shot's key is the position in the state of the amplitude that was drawn."""
        array, positions = result_array(number), np.zeros(uniforms.shape, np.int64)
        workspace.attach(array, positions)
        workspace.attach(array + TO_UNIFORMS, uniforms)
        workspace.attach(array + TO_BOUNDS, np.concatenate([[0], np.cumsum(counts)]))
        return positions

    def _digits(self, wires: tuple[int, ...], positions: Array) -> Array:
        geometry = self.plan.geometry
        digits = np.empty((*positions.shape, len(wires)), np.int64)
        for column, wire in enumerate(wires):
            digits[..., column] = positions // geometry.strides[wire] % geometry.span(wire)
        return digits

    def _gradient_bytes(self, inputs: Inputs, start: Array | None) -> int:
        """What a backward pass allocates beside its workspace: a gradient for each thread, and their sum."""
        threads = self.divide(inputs.rows, False).threads
        copies = threads + 1 if threads > 1 else 1
        size = copies * inputs.values.nbytes + inputs.rows * self._scalar_bytes
        if start is not None:
            is_shared = len(start) == 1 and inputs.rows > 1
            size += start.nbytes * (threads + 1 if is_shared else 1)
        return size

    def _attach_start_gradient(
        self, workspace: Workspace, start: Array, zeros: Callable[..., Array]
    ) -> Array:
        if len(start) > 1:
            gradient = zeros((1, *start.shape), start.dtype)
            workspace.attach(ARRAY.initial_gradient, gradient, row_stride=start[:1].nbytes)
            return gradient
        # Threads that run different rows from one shared start must not add to the same array.
        copies = workspace.threads // workspace.team
        gradient = zeros((copies, *start.shape), start.dtype)
        workspace.attach(ARRAY.initial_gradient, gradient, thread_stride=start.nbytes if copies > 1 else 0)
        return gradient


def _attach_rows(workspace: Workspace, array: int, data: Array) -> None:
    """Attach a C-contiguous array that has one row for all, or one for each."""
    workspace.attach(array, data, data.shape[1] * data.itemsize if len(data) > 1 else 0)


def _sum_copies(copies: Array) -> Array:
    total: Array = copies[0] if len(copies) == 1 else copies.sum(axis=0)
    return total


def _sum_over_team(reading: Array) -> Array:
    total: Array = reading.sum(axis=1) if reading.ndim == 3 else reading
    return total
