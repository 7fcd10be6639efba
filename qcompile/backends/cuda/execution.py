"""Run a plan on a GPU, and take initial states that are on it already."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qcompile._support.errors import InvalidTypeError, InvalidValueError, MemoryLimitError
from qcompile._support.memory import ADVICE
from qcompile.backends.common.execution import Array, Executor, Inputs
from qcompile.backends.common.native.records import ARRAY
from qcompile.backends.cpu.workspace import Division, Workspace
from qcompile.backends.cuda import driver
from qcompile.backends.cuda.arrays import DeviceArray
from qcompile.backends.cuda.encoding import STRANDS, DevicePlan
from qcompile.backends.cuda.workspace import Arguments, DeviceWorkspace, row_sizes, stack_bytes
from qcompile.codegen.cuda.calling import HEADER, THREADS, Header

_FLIGHT_BYTES, _MOST_ROWS = 1 << 30, 65535
"""What the rows in flight may take together, and the most that a grid can hold."""


def _uploaded(data: Any) -> DeviceArray:
    array = np.asarray(data)
    result = DeviceArray.empty(array.shape, array.dtype)
    with driver.gpu() as gpu:
        gpu.call("cuMemcpyHtoD_v2", result.address, array.ctypes.data, array.nbytes)
    return result


class DeviceExecutor(Executor):
    plan: DevicePlan
    kept_bytes = 2 << 30

    def __init__(self, plan: DevicePlan, constants: Mapping[int, Array]) -> None:
        super().__init__(plan, constants)
        self._most_rows = _MOST_ROWS
        with driver.gpu() as gpu:
            gpu.hoarders.add(self)
            self._functions = {id(launch): gpu.function(launch.kernel) for launch in plan.launches}
        self._pools = code, reals = _uploaded(plan.pools.code), _uploaded(plan.pools.reals)
        self._header = Header(
            code.address, reals.address, plan.real_bytes, plan.geometry.amplitudes, plan.arrays, 0, 0
        )

    def divide(self, rows: int, lends_state: bool) -> Division:
        row_bytes = sum(row_sizes(self.plan, Division(max(rows, 1), 1, lends_state)).values())
        return Division(max(min(rows, _FLIGHT_BYTES // row_bytes, self._most_rows), 1), 1, lends_state)

    def _acquire(self, inputs: Inputs, lends_state: bool, other_bytes: int) -> Workspace:
        """Where memory is short, fewer rows fly together."""
        while True:
            try:
                return super()._acquire(inputs, lends_state, other_bytes)
            except MemoryLimitError:
                if (rows := self.divide(inputs.rows, lends_state).threads) == 1:
                    self._most_rows = _MOST_ROWS
                    raise
                self._most_rows = rows // 2

    def release_idle(self) -> None:
        self._idle = {}

    def workspace_bytes(self, division: Division) -> int:
        rows = division.threads
        return rows * sum(row_sizes(self.plan, division).values()) + stack_bytes(self.plan, rows)

    def new_workspace(self, division: Division, other_bytes: int) -> Workspace:
        self.release_idle()  # one of another size would only hold memory
        with driver.gpu() as gpu:
            gpu.require(other_bytes + self.workspace_bytes(division), "this call", ADVICE)
        return DeviceWorkspace(self.plan, division, self._header, self._functions)

    def new_states(self, rows: int, source: Any = None, parents: Array | None = None) -> DeviceArray:
        states = DeviceArray.empty((rows, self.plan.geometry.amplitudes), self.dtype)
        for row, parent in enumerate([] if parents is None else parents.tolist()):
            states[row].fill_from(source[parent])
        return states


def borrow(value: Any, dtype: np.dtype[Any]) -> DeviceArray:
    """A caller's array, where it lies. Whatever was writing to it has finished when this returns."""
    if hasattr(
        value, "resolve_conj"
    ):  # torch only flags a conjugate or a negation, and the interface omits it
        value = value.resolve_conj().resolve_neg()
    interface = value.__cuda_array_interface__
    array = DeviceArray(
        interface["data"][0], tuple(interface["shape"]), np.dtype(interface["typestr"]), value
    )
    packed = [array.itemsize * int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]
    strides = zip(interface.get("strides") or packed, packed, array.shape, strict=True)
    if array.dtype != dtype or interface.get("mask") or any(a != b and size > 1 for a, b, size in strides):
        raise InvalidTypeError(
            f"initial_state: an array on the GPU must be C-contiguous and of the program's dtype {dtype}, "
            f"got {array.dtype} with the strides {interface.get('strides')}; convert it first"
        )
    with driver.gpu() as gpu:
        if array.size and (owner := gpu.owner_of(array.address)):
            raise InvalidValueError(
                f"initial_state is on GPU {owner}, and programs run on GPU 0; copy it there"
            )
        gpu.call("cuCtxSynchronize")
    return array


def norms(states: DeviceArray) -> Array:
    """Of each row."""
    amplitudes, rows = states.shape[-1], len(states) if states.ndim > 1 else 1
    totals, arguments, strands = _uploaded(np.zeros(max(rows, 1))), Arguments(), min(amplitudes, STRANDS)
    header = np.zeros(len(HEADER) + 3 * len(ARRAY), np.int64)
    entries = header[len(HEADER) :].reshape(-1, 3)
    entries[ARRAY.initial_state] = states.address, amplitudes * states.itemsize, 0
    entries[ARRAY.sums] = totals.address, 8, 0
    with driver.gpu() as gpu:
        function = gpu.function("vectors.norm")
        for first in range(0, rows, _MOST_ROWS):
            header[: len(HEADER)] = Header(0, 0, states.itemsize // 2, amplitudes, len(ARRAY), first, 0)
            uploaded = _uploaded(header)
            arguments.values[:] = [uploaded.address, 0, 0, 0, strands, strands, 0]
            gpu.launch(
                function, (-(-strands // THREADS), 1, min(rows - first, _MOST_ROWS)), 0, arguments.pointers
            )
            gpu.call("cuCtxSynchronize")
    result: Array = np.sqrt(np.asarray(totals)[:rows])
    return result
