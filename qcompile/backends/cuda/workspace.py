"""The buffers of one call on a GPU, and its launches."""

import ctypes
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY
from qcompile.backends.common.plan import result_array
from qcompile.backends.cpu.workspace import Division, fault
from qcompile.backends.cuda import driver
from qcompile.backends.cuda.arrays import DeviceArray
from qcompile.backends.cuda.compiler import ARGUMENTS
from qcompile.backends.cuda.encoding import DevicePlan, Line
from qcompile.backends.cuda.records import WARP
from qcompile.codegen.cuda.calling import HEADER, THREADS, Header

_STACK_BYTES = 256 << 20
"""A sweep whose blocks need more global memory of their own is launched in parts."""
_ACCUMULATOR_COPIES = 512
"""Of each accumulator, over all the rows in flight; but at least one for each thread of a warp."""


class Arguments:
    """The values of a launch's arguments, and the array of their addresses that the driver takes."""

    def __init__(self) -> None:
        self.values = (ctypes.c_int64 * ARGUMENTS)()
        start = ctypes.addressof(self.values)
        self.pointers = (ctypes.c_void_p * ARGUMENTS)(*range(start, start + 8 * ARGUMENTS, 8))


def _spread(rows: int) -> int:
    return max(_ACCUMULATOR_COPIES >> rows.bit_length() - 1, WARP)


def row_sizes(plan: DevicePlan, division: Division) -> dict[int, int]:
    """The bytes that each row in flight needs of each array."""
    states = plan.states[division.lends_state :]
    sizes = {array: plan.state_bytes * plan.copies ** (array == ARRAY.state) for array in states}
    sizes[ARRAY.partial_sums] = 8 * plan.accumulators * _spread(division.threads)
    sizes |= dict.fromkeys(range(result_array(len(plan.module.readouts)), plan.arrays), 8)
    return sizes | {ARRAY.staging: plan.scratch_bytes, ARRAY.matrices: plan.readout_bytes}


def stack_bytes(plan: DevicePlan, rows: int) -> int:
    sizes = ((each.stack_bytes, each.grid[0] * each.grid[1] * rows) for each in plan.launches)
    return max((max(min(size * blocks, _STACK_BYTES), size) for size, blocks in sizes), default=0)


class DeviceWorkspace:
    """Its division's `threads` are the rows in flight. An attached host array gets a copy on the GPU."""

    threads = team = 1

    def __init__(
        self, plan: DevicePlan, division: Division, pools: Header, functions: Mapping[int, driver.Function]
    ) -> None:
        """`functions` has the kernel of each launch, by its identity."""
        self.division, self._plan, self._functions = division, plan, functions
        self._gpu, self._arguments, rows = driver.gpu(), Arguments(), division.threads
        self._header = np.zeros(len(HEADER) + 3 * plan.arrays, np.int64)
        self._header[: len(HEADER)] = pools._replace(spread=_spread(rows))
        self._entries, self._uploaded = self._header[len(HEADER) :].reshape(-1, 3), b""
        self._blocks: dict[int, driver.Allocation] = {}
        self._lent: dict[int, Any] = {}
        self._signals = np.zeros(records.SIGNALS_SIZE, np.int64)
        with self._gpu as gpu:
            self._device_header = gpu.allocate(self._header.nbytes)
            for array, size in row_sizes(plan, division).items():
                self._entries[array] = self._block(array, rows * size), 0, size
            self._entries[ARRAY.state_tile, 0] = self._block(ARRAY.state_tile, stack_bytes(plan, rows))
            self._entries[ARRAY.signals, 0] = self._block(ARRAY.signals, self._signals.nbytes)
            for array in (ARRAY.partial_sums, ARRAY.signals):
                self._clear(array, self._blocks[array].size)

    @property
    def size(self) -> int:
        return sum(block.size for block in self._blocks.values())

    def _block(self, array: int, size: int) -> int:
        if array not in self._blocks or self._blocks[array].size < size:
            self._blocks.pop(array, None)
            self._blocks[array] = self._gpu.allocate(size)
        return self._blocks[array].address

    def _clear(self, array: int, size: int) -> None:
        if size:
            self._gpu.call("cuMemsetD8_v2", self._blocks[array].address, 0, size)

    def _is_output(self, array: int) -> bool:
        is_result = array >= result_array(0) and (array - result_array(0)) % 3 == 0
        return is_result or array in (ARRAY.state, ARRAY.gradient, ARRAY.initial_gradient)

    def attach(self, array: int, data: Any, row_stride: int = 0, thread_stride: int = 0) -> None:
        """An output starts at zero and comes down after the run. The rows share one gradient."""
        self._lent[array] = data
        if isinstance(data, DeviceArray):
            self._entries[array] = data.address, row_stride, 0
            return
        with self._gpu as gpu:
            self._entries[array] = (address := self._block(array, data.nbytes)), row_stride, 0
            if not self._is_output(array):
                gpu.call("cuMemcpyHtoD_v2", address, data.ctypes.data, data.nbytes)
            elif array != ARRAY.state:
                self._clear(array, data.nbytes)

    def attach_input(self, array: int, data: NDArray[Any]) -> None:
        self.attach(array, data)

    def release(self) -> None:
        self._lent.clear()

    def run(self, rows: int, first_entry: int, second_entry: int = -1) -> None:
        """After a failure or an interruption the workspace must not be used again."""
        lines = [
            line for entry in (first_entry, second_entry) if entry >= 0 for line in self._plan.scripts[entry]
        ]
        with self._gpu as gpu:
            for first in range(0, rows, self.division.threads):
                self._header[HEADER.first_row] = first
                if (header := self._header.tobytes()) != self._uploaded:
                    gpu.call("cuMemcpyHtoD_v2", self._device_header.address, header, len(header))
                    self._uploaded = header
                for line in lines:
                    self._launch(line, min(self.division.threads, rows - first))
            self._download(ARRAY.signals, self._signals)
            if self._signals[records.STATUS] != records.RUNNING:
                raise fault(self._signals, rows)
            for array, data in self._lent.items():
                if self._is_output(array) and isinstance(data, np.ndarray):
                    self._download(array, data)

    def _download(self, array: int, data: NDArray[Any]) -> None:
        if data.nbytes:
            self._gpu.call("cuMemcpyDtoH_v2", data.ctypes.data, self._blocks[array].address, data.nbytes)

    def _launch(self, line: Line, rows: int) -> None:
        launch, arguments = line.launch, self._arguments
        for grid, last in self._grids(line, rows):
            arguments.values[:] = [self._device_header.address, launch.record, line.scratch, line.slot, *last]
            self._gpu.launch(self._functions[id(launch)], grid, launch.shared_bytes, arguments.pointers)

    def _grids(self, line: Line, rows: int) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        """Each grid of a line, with the last three arguments."""
        launch = line.launch
        if isinstance(launch.kernel, str):
            threads = (
                launch.threads if launch.threads >= 0 else int(np.diff(self._lent[2 - launch.threads]).max())
            )
            if threads:
                yield (-(-threads // THREADS), 1, rows), (line.request, threads, 0)
            return
        whole = (*launch.grid, rows)
        if not launch.stack_bytes:
            yield whole, (0, 0, 0)
            return
        room, part = self._blocks[ARRAY.state_tile].size // launch.stack_bytes, []
        for extent in whole:
            part.append(min(extent, room))
            room //= part[-1]
        for origin in product(*(range(0, extent, size) for extent, size in zip(whole, part, strict=True))):
            yield (
                tuple(
                    min(size, extent - start) for size, extent, start in zip(part, whole, origin, strict=True)
                ),
                origin,
            )
