"""Run a plan on checked inputs: divide the work, lend the arrays, and gather the results."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcompile.errors import InvalidValueError
from qcompile.ir.module import Module, Readout
from qcompile.runtime.inputs import Inputs
from qcompile.runtime.memory import require
from qcompile.runtime.native.records import ARRAY
from qcompile.runtime.plan import Plan, result_array
from qcompile.runtime.workspace import Workspace, aligned, workspace_bytes

Array = NDArray[Any]

_THREADED_WORK = 1.5e5
"""Less than this is done before another thread has woken."""
_ROW_PER_THREAD_BYTES = 16 << 20
"""Larger states are shared by all threads, a row at a time."""
_KEPT_WORKSPACE_BYTES = 24 << 20


class Gradients(NamedTuple):
    values: Array
    """Laid out like `Inputs.values`."""
    initial_state: Array | None


class NotFiniteError(InvalidValueError):
    """An angle or a coefficient evaluated to infinity or NaN."""


def result_size(readout: Readout, dims: tuple[int, ...]) -> int:
    match readout.kind:
        case "state":
            return math.prod(dims)
        case "probabilities":
            return math.prod(dims[wire] for wire in readout.wires)
        case "expval" | "samples":
            return readout.size


def result_bytes(module: Module, real_bytes: int) -> int:
    """For one row. A shot takes a random number, an index and its digits."""
    return sum(
        result_size(readout, module.dims)
        * {"state": 2 * real_bytes, "samples": 8 * (3 + len(readout.wires))}.get(readout.kind, 8)
        for readout in module.readouts
    )


class Executor:
    """Runs one plan, from any number of threads at once. Each result is an array with a row for each row."""

    def __init__(self, plan: Plan, threads: int) -> None:
        self.plan, self.threads = plan, threads
        self._complex = np.complex64 if plan.real_bytes == 4 else np.complex128
        self._readouts = plan.module.readouts
        self._sizes = [result_size(readout, plan.module.dims) for readout in self._readouts]
        self._result_bytes = result_bytes(plan.module, plan.real_bytes)
        self._idle: dict[tuple[int, int], Workspace] = {}

    def peak_bytes(self, rows: int = 1) -> int:
        return workspace_bytes(self.plan, *self._division(rows)) + rows * self._result_bytes

    def _division(self, rows: int) -> tuple[int, int]:
        """How many threads to use, and how many of them share a row."""
        plan = self.plan
        if rows * plan.work < _THREADED_WORK:
            return 1, 1
        team = min(self.threads, plan.tiles)
        if rows >= 2 * team - 1 and rows > 1 and plan.state_bytes <= _ROW_PER_THREAD_BYTES:
            return min(self.threads, rows), 1
        return team, team

    def _acquire(self, inputs: Inputs, extra_bytes: int = 0) -> Workspace:
        division = self._division(inputs.rows)
        workspace = self._idle.pop(division, None)
        size = inputs.rows * self._result_bytes + extra_bytes
        size += 0 if workspace else workspace_bytes(self.plan, *division)
        require(size, "this call", "use complex64, fewer wires, or fewer rows or shots at a time")
        workspace = workspace or Workspace(self.plan, *division)
        workspace.attach(ARRAY.values, inputs.values)
        workspace.attach(ARRAY.parameters, inputs.positions)
        if inputs.initial_state is not None:
            _attach_rows(workspace, ARRAY.initial_state, inputs.initial_state)
        return workspace

    def _run(self, workspace: Workspace, rows: int, *entries: int) -> None:
        if not workspace.run(rows, *entries):
            raise NotFiniteError("an angle or a coefficient is not finite at these values")
        workspace.release()
        if workspace.size <= _KEPT_WORKSPACE_BYTES:
            self._idle = {(workspace.threads, workspace.team): workspace}

    def _attach_result(self, workspace: Workspace, number: int, rows: int) -> Array:
        kind, size, array = self._readouts[number].kind, self._sizes[number], result_array(number)
        if kind == "expval":  # each member of a team sums its own tiles
            parts = np.zeros((workspace.team, rows, size))
            workspace.attach(array, parts, 8 * size, parts.strides[0] if workspace.team > 1 else 0)
            return parts
        if kind == "state":
            result = aligned(rows * size, self._complex).reshape(rows, size)
        else:
            result = np.zeros((rows, size), np.int64 if kind == "samples" else np.float64)
        _attach_rows(workspace, array if self.plan.states else ARRAY.state, result)
        return result

    def forward(self, inputs: Inputs, random: np.random.Generator | None = None) -> list[Array]:
        """The readouts. For samples these are ascending positions in the state."""
        workspace, rows = self._acquire(inputs), inputs.rows
        results = [self._attach_result(workspace, number, rows) for number in range(len(self._readouts))]
        for number, readout in enumerate(self._readouts):
            if readout.kind == "samples":
                assert random is not None
                uniforms = random.random((rows, readout.size))
                uniforms.sort()
                _attach_rows(workspace, result_array(number) + 1, uniforms)
        self._run(workspace, rows, self.plan.forward)
        return [_summed(result) if result.ndim == 3 else result for result in results]

    def backward(self, inputs: Inputs, cotangents: Sequence[Array]) -> tuple[list[Array], Gradients]:
        """Run forward and back. The expectation values come as a by-product; other results are empty."""
        workspace, rows = self._acquire(inputs), inputs.rows
        results = []
        for number, cotangent in enumerate(cotangents):
            _attach_rows(workspace, result_array(number) + 1, cotangent)
            is_expval = self._readouts[number].kind == "expval"
            results.append(
                self._attach_result(workspace, number, rows) if is_expval else np.zeros((1, rows, 0))
            )
        gradient = np.zeros((workspace.threads, len(inputs.values)))
        workspace.attach(ARRAY.gradient, gradient, 0, 8 * len(inputs.values))
        self._run(workspace, rows, self.plan.evolve, self.plan.backward)
        return [_summed(result) for result in results], Gradients(_summed(gradient), None)


def _attach_rows(workspace: Workspace, array: int, data: Array) -> None:
    """Lend a C-contiguous array that has one row for all, or one for each."""
    workspace.attach(array, data, data.shape[1] * data.itemsize if len(data) > 1 else 0)


def _summed(parts: Array) -> Array:
    result: Array = parts[0] if len(parts) == 1 else parts.sum(axis=0)
    return result
