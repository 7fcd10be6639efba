"""Run a plan on checked inputs: divide the work, lend the arrays, and gather the results."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcompile._support.memory import require
from qcompile.backends.common.native.records import ARRAY
from qcompile.backends.common.plan import Plan, result_array
from qcompile.backends.cpu.allocation import aligned
from qcompile.backends.cpu.encoding import NativePlan
from qcompile.backends.cpu.workspace import CpuWorkspace, Division, Workspace, workspace_bytes
from qcompile.ir.module import Module, Readout

Array = NDArray[Any]

_THREADED_WORK = 1.5e5
"""Less than this is done before another thread has woken."""
_ROW_PER_THREAD_BYTES = 16 << 20
"""Larger states are shared by all threads, a row at a time."""
_SUMMED = ("expval", "variance", "fidelity")
"""The readouts to which each member of a team contributes its own part."""
_ALONE = Division(1, 1, False), Division(1, 1, True)


class Inputs(NamedTuple):
    """What a call computes from. Native code trusts the sizes, so they are checked before this is made."""

    values: Array
    """Every parameter's entries, in one float64 array."""
    positions: Array
    """For each parameter, where it starts in `values` and how far apart its rows are."""
    rows: int
    initial_state: Array | None
    """In the plan's precision, with one row for all or one for each."""


class Gradients(NamedTuple):
    values: Array
    initial_state: Array | None
    """Each is laid out like its input."""


class Drawn(NamedTuple):
    """Shots, as keys that are equal for equal outcomes, and a function from keys to each wire's digit."""

    keys: Array
    digits: Callable[[Array], Array]


def result_format(readout: Readout, module: Module, real_bytes: int) -> tuple[int, np.dtype[Any]]:
    """The length and type of a readout's row. For variance it is the mean and then the variance."""
    levels = math.prod(module.dims[wire] for wire in readout.wires)
    match readout.kind:
        case "state":
            return module.amplitudes, np.dtype(f"c{2 * real_bytes}")
        case "density":
            return levels * levels, np.dtype(np.complex128)
        case "samples":
            return readout.size, np.dtype(np.int64)
    sizes = {"probabilities": levels, "expval": readout.size, "variance": 2, "fidelity": 1}
    return sizes[readout.kind], np.dtype(np.float64)


def result_bytes(module: Module, real_bytes: int) -> int:
    """For one row. A shot also takes a random number and a temporary."""
    total = 0
    for readout in module.readouts:
        size, dtype = result_format(readout, module, real_bytes)
        total += size * dtype.itemsize * (3 if readout.kind == "samples" else 1)
    return total


class Executor(ABC):
    """Runs one plan, from any number of threads at once. Results and cotangents have an axis for the rows."""

    kept_bytes = 24 << 20
    """A workspace up to this size is kept for the next call."""

    def __init__(self, plan: Plan, constants: Mapping[int, Array]) -> None:
        """`constants` has the complex128 target of each fidelity, by readout number."""
        self.plan, self._constants = plan, constants
        self._readouts = plan.module.readouts
        self._formats = [result_format(readout, plan.module, plan.real_bytes) for readout in self._readouts]
        self._sampled = [number for number, readout in enumerate(self._readouts) if readout.kind == "samples"]
        self._result_bytes = result_bytes(plan.module, plan.real_bytes)
        self._scalar_bytes = sum(16 * max(each.size, 1) for each in self._readouts if each.kind in _SUMMED)
        self.dtype = np.dtype(f"c{2 * plan.real_bytes}")
        self._idle: dict[Division, Workspace] = {}

    @abstractmethod
    def divide(self, rows: int, lends_state: bool) -> Division: ...

    @abstractmethod
    def workspace_bytes(self, division: Division) -> int: ...

    @abstractmethod
    def new_workspace(self, division: Division, other_bytes: int) -> Workspace:
        """It checks that there is room for it, and for so many more bytes of results."""

    @abstractmethod
    def new_states(self, rows: int, source: Any = None, parents: Array | None = None) -> Any:
        """Room for final states, for `forward` to fill and `backward` to use up; or copies of some rows."""

    def new_result_states(self, rows: int) -> Array:
        require(rows * self.plan.state_bytes)
        amplitudes = self.plan.geometry.amplitudes
        return aligned(rows * amplitudes, self.dtype).reshape(rows, amplitudes)

    def peak_bytes(self) -> int:
        return self.workspace_bytes(self.divide(1, self.plan.returns_state)) + self._result_bytes

    def _acquire(self, inputs: Inputs, lends_state: bool, other_bytes: int) -> Workspace:
        division = self.divide(inputs.rows, lends_state)
        workspace = self._idle.pop(division, None)
        require(other_bytes)
        if workspace is None:
            workspace = self.new_workspace(division, other_bytes)
            for number, constant in self._constants.items():
                workspace.attach(result_array(number) + 2, constant)
        workspace.attach_input(ARRAY.values, inputs.values)
        workspace.attach_input(ARRAY.parameters, inputs.positions)
        if inputs.initial_state is not None:
            _attach_rows(workspace, ARRAY.initial_state, inputs.initial_state)
        return workspace

    def _run(self, workspace: Workspace, rows: int, *entries: int) -> None:
        workspace.run(rows, *entries)
        workspace.release()
        if workspace.size <= self.kept_bytes:
            self._idle = {workspace.division: workspace}

    def _attach_result(self, workspace: Workspace, number: int, rows: int) -> Array:
        (size, dtype), array = self._formats[number], result_array(number)
        if self._readouts[number].kind in _SUMMED and workspace.team > 1:
            parts = np.zeros((rows, workspace.team, size))
            workspace.attach(array, parts, 8 * size * workspace.team, 8 * size)
            return parts
        result = np.zeros((rows, size), dtype)
        workspace.attach(array, result, size * dtype.itemsize)
        return result

    def forward(
        self,
        inputs: Inputs,
        random: np.random.Generator | None,
        states: Array | None = None,
        shots: Mapping[int, Array] | None = None,
    ) -> list[Any]:
        """The readouts. `shots` gives each row its own number, by readout; their keys then have one axis."""
        plan, rows = self.plan, inputs.rows
        workspace = self._acquire(inputs, plan.returns_state or states is not None, rows * self._result_bytes)
        if plan.returns_state:
            results: list[Any] = [states := self.new_result_states(rows)]
        else:
            results = [self._attach_result(workspace, number, rows) for number in range(len(self._readouts))]
        if states is not None:
            _attach_rows(workspace, ARRAY.state, states)
        for number in self._sampled:
            assert random is not None
            if shots is None:
                counts = np.full(rows, self._readouts[number].size)
                uniforms = random.random(results[number].shape)
                uniforms.sort()
            else:
                counts, uniforms = shots[number], random.random(shots[number].sum())
                uniforms = uniforms[np.lexsort((uniforms, np.repeat(np.arange(rows), counts)))]
            results[number] = self._attach_shots(workspace, number, uniforms, counts)
        self._run(workspace, rows, plan.evolve, plan.read)
        if workspace.team > 1:
            results = [_joined(result) for result in results]
        for number in self._sampled:
            results[number] = Drawn(results[number], partial(self._digits, self._readouts[number].wires))
        return results

    def _attach_shots(self, workspace: Workspace, number: int, uniforms: Array, counts: Array) -> Array:
        array, positions = result_array(number), np.zeros(uniforms.shape, np.int64)
        for offset, data in enumerate((positions, uniforms, np.concatenate([[0], np.cumsum(counts)]))):
            workspace.attach(array + offset, data)
        return positions

    def _digits(self, wires: tuple[int, ...], positions: Array) -> Array:
        geometry = self.plan.geometry
        digits = np.empty((*positions.shape, len(wires)), np.int64)
        for column, wire in enumerate(wires):
            digits[..., column] = positions // geometry.strides[wire] % geometry.span(wire)
        return digits

    def backward(
        self,
        inputs: Inputs,
        cotangents: Sequence[Array | None],
        states: Array | None = None,
        *,
        to_start: bool = False,
    ) -> tuple[list[Array], Gradients]:
        """Run the backward pass from `states`, or else after a forward one.

        Expectation values, variances and fidelities come as a by-product. A cotangent has its result's
        format, with one row for all or one for each. That of a variance leaves out the mean.
        """
        plan, rows, start = self.plan, inputs.rows, inputs.initial_state
        threads = self.divide(rows, False).threads
        other_bytes = (threads + (threads > 1)) * inputs.values.nbytes + rows * self._scalar_bytes
        if to_start and start is not None:
            other_bytes += start.nbytes * (threads + 1 if len(start) == 1 < rows else 1)
        workspace = self._acquire(inputs, states is not None, other_bytes)
        results = []
        for number, cotangent in enumerate(cotangents):
            if cotangent is not None:
                _attach_rows(workspace, result_array(number) + 1, cotangent)
            if self._readouts[number].kind in _SUMMED:
                results.append(self._attach_result(workspace, number, rows))
        gradient = np.zeros((workspace.threads, len(inputs.values)))
        workspace.attach(ARRAY.gradient, gradient, 0, inputs.values.nbytes)
        start_gradient = None
        if to_start:
            assert start is not None
            # Threads that run different rows from one shared start must not add to the same array.
            copies = workspace.threads // workspace.team if len(start) == 1 else 1
            start_gradient = np.zeros((copies, *start.shape), start.dtype)
            strides = start[:1].nbytes * (len(start) > 1), start.nbytes * (copies > 1)
            workspace.attach(ARRAY.initial_gradient, start_gradient, *strides)
        if plan.copies > 1:
            self._run(workspace, rows, plan.backward)
        elif states is None:
            self._run(workspace, rows, plan.evolve, plan.backward)
        else:
            _attach_rows(workspace, ARRAY.state, states)
            self._run(workspace, rows, plan.backward)
        gradients = Gradients(_summed(gradient), None if start_gradient is None else _summed(start_gradient))
        return [_joined(result) for result in results], gradients


class CpuExecutor(Executor):
    plan: NativePlan

    def __init__(self, plan: NativePlan, threads: int, constants: Mapping[int, Array]) -> None:
        super().__init__(plan, constants)
        self._threads = threads

    def divide(self, rows: int, lends_state: bool) -> Division:
        plan = self.plan
        if rows * plan.work < _THREADED_WORK or not rows:
            return _ALONE[lends_state]
        team = min(self._threads, plan.tiles)
        if rows >= max(team, 2) and plan.state_bytes * plan.copies <= _ROW_PER_THREAD_BYTES:
            return Division(min(self._threads, rows), 1, lends_state)
        return Division(team, team, lends_state)

    def workspace_bytes(self, division: Division) -> int:
        return workspace_bytes(self.plan, division)

    def new_workspace(self, division: Division, other_bytes: int) -> Workspace:
        require(other_bytes + self.workspace_bytes(division))
        return CpuWorkspace(self.plan, division)

    def new_states(self, rows: int, source: Any = None, parents: Array | None = None) -> Array:
        states = self.new_result_states(rows)
        return states if parents is None else np.take(source, parents, axis=0, out=states, mode="clip")


def _attach_rows(workspace: Workspace, array: int, data: Array) -> None:
    """Lend a C-contiguous array that has one row for all, or one for each."""
    workspace.attach(array, data, data.shape[1] * data.itemsize if len(data) > 1 else 0)


def _summed(parts: Array) -> Array:
    result: Array = parts[0] if len(parts) == 1 else parts.sum(axis=0)
    return result


def _joined(result: Array) -> Array:
    joined: Array = result.sum(axis=1) if result.ndim == 3 else result
    return joined
