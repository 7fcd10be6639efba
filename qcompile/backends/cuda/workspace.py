"""The buffers of one call on a GPU, and the graphs of its launches."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY, ARRAY_FIELDS, NONE, TO_BOUNDS
from qcompile.backends.common.plan import result_array
from qcompile.backends.common.workspace import Division, not_finite_error, state_sizes
from qcompile.backends.cuda import driver
from qcompile.backends.cuda.arrays import DeviceArray
from qcompile.backends.cuda.encoding import DevicePlan
from qcompile.backends.cuda.grids import Grids
from qcompile.backends.cuda.launches import Launch, ShotsLaunch, TileLaunch
from qcompile.codegen.cuda.calling import HEADER, WARP, Header

_STACK_BYTES = 256 << 20
"""A sweep whose blocks need more global memory of their own is launched in parts."""
_LARGEST_GRAPH, _KEPT_GRAPHS = 20_000, 8
"""A graph takes memory for each launch, so a longer script is launched line by line."""
_ACCUMULATOR_COPIES = 512
"""The copies of each accumulator, over all the rows that run at once."""


def _copies_per_row(rows: int) -> int:
    """A power of two, and at least one copy for each thread of a warp."""
    return max(_ACCUMULATOR_COPIES >> (rows.bit_length() - 1), WARP)


def row_sizes(plan: DevicePlan, division: Division) -> dict[int, int]:
    """The bytes that each of the rows that run at once needs of each array."""
    sizes = state_sizes(plan, division)
    sizes[ARRAY.partial_sums] = 8 * plan.accumulators * _copies_per_row(division.threads)
    sizes |= dict.fromkeys(range(result_array(len(plan.module.readouts)), plan.arrays), 8)
    return sizes | plan.sizes | {ARRAY.staging: plan.scratch_bytes, ARRAY.matrices: plan.readout_bytes}


def stack_bytes(plan: DevicePlan, rows: int) -> int:
    """Enough for every block of any sweep, up to a limit; and always enough for one block."""
    size = 0
    for launch in plan.launches:
        if isinstance(launch, TileLaunch):
            every_block = launch.stack_bytes * math.prod(launch.grid) * rows
            size = max(size, min(every_block, _STACK_BYTES), launch.stack_bytes)
    return size


class DeviceWorkspace:
    """An attached host array gets a copy on the GPU. The rows share one gradient, as if on one thread.

    Kernels find every array through the header, so one graph of launches serves all the calls of a size.
    """

    threads = team = 1

    def __init__(
        self,
        plan: DevicePlan,
        division: Division,
        header: Header,
        functions: Mapping[Launch, driver.Handle],
    ) -> None:
        self.division, self._plan, self._functions = division, plan, functions
        self._gpu = driver.gpu()
        self._rows_at_once = rows = division.threads
        self._header = np.zeros(len(HEADER) + ARRAY_FIELDS * plan.arrays, np.int64)
        self._header[: len(HEADER)] = header._replace(spread=_copies_per_row(rows))
        self._array_table = self._header[len(HEADER) :].reshape(-1, ARRAY_FIELDS)
        self._uploaded_header = b""
        self._blocks: dict[int, driver.Allocation] = {}
        self._attached: dict[int, Any] = {}
        self._graphs: dict[Hashable, driver.Handle] = {}
        results = map(result_array, range(len(plan.module.readouts)))
        self._outputs = {ARRAY.state, ARRAY.gradient, ARRAY.initial_gradient, *results}
        self._sampled = sorted({each.result for each in plan.launches if isinstance(each, ShotsLaunch)})
        self._signals = np.zeros(records.SIGNALS_SIZE, np.int64)
        with self._gpu as gpu:
            self._device_header = gpu.allocate(self._header.nbytes)
            for array, size in row_sizes(plan, division).items():
                self._array_table[array] = self._block(array, rows * size), 0, size
            self._array_table[ARRAY.state_tile, 0] = self._block(ARRAY.state_tile, stack_bytes(plan, rows))
            self._array_table[ARRAY.signals, 0] = self._block(ARRAY.signals, self._signals.nbytes)
            for array in (ARRAY.partial_sums, ARRAY.signals):
                gpu.clear(self._blocks[array].value, self._blocks[array].size)

    @property
    def size(self) -> int:
        return sum(block.size for block in self._blocks.values())

    def attach(self, array: int, data: Any, row_stride: int = 0, thread_stride: int = 0) -> None:
        """An input is uploaded now. An output starts at zero, and is downloaded after the run."""
        self._attached[array] = data
        if isinstance(data, DeviceArray):
            self._array_table[array] = data.address, row_stride, 0
            return
        with self._gpu as gpu:
            address = self._block(array, data.nbytes)
            self._array_table[array] = address, row_stride, 0
            if array not in self._outputs:
                gpu.upload(address, data.ctypes.data, data.nbytes)
            elif array != ARRAY.state:
                gpu.clear(address, data.nbytes)

    def attach_input(self, array: int, data: NDArray[Any]) -> None:
        self.attach(array, data)

    def release(self) -> None:
        self._attached.clear()

    def run(self, rows: int, first_entry: int, second_entry: int = NONE) -> None:
        entries = tuple(entry for entry in (first_entry, second_entry) if entry != NONE)
        with self._gpu as gpu:
            for first_row in range(0, rows, self._rows_at_once):
                in_flight = min(self._rows_at_once, rows - first_row)
                self._upload_header(first_row, in_flight)
                self._launch(entries, in_flight)
            gpu.download(self._signals.ctypes.data, self._blocks[ARRAY.signals].value, self._signals.nbytes)
            if self._signals[records.STATUS] != records.RUNNING:
                raise not_finite_error(self._signals, rows)
            for array, data in self._attached.items():
                if array in self._outputs and isinstance(data, np.ndarray):
                    gpu.download(data.ctypes.data, self._blocks[array].value, data.nbytes)

    def _block(self, array: int, size: int) -> int:
        """The address of at least so many bytes for an array."""
        if array not in self._blocks or self._blocks[array].size < size:
            self._blocks.pop(array, None)  # free the smaller block first
            self._blocks[array] = self._gpu.allocate(size)
        return self._blocks[array].value

    def _upload_header(self, first_row: int, rows: int) -> None:
        self._header[[HEADER.first_row, HEADER.rows]] = first_row, rows
        header = self._header.tobytes()
        if header != self._uploaded_header:
            self._gpu.upload(self._device_header.value, self._header.ctypes.data, len(header))
            self._uploaded_header = header

    def _launch(self, entries: tuple[int, ...], rows: int) -> None:
        scripts = [self._plan.scripts[entry] for entry in entries]
        bounds = {result: self._attached.get(result + TO_BOUNDS) for result in self._sampled}
        shots = {result: int(np.diff(each).max()) for result, each in bounds.items() if each is not None}
        grids = Grids(
            self._functions, self._device_header.value, rows, shots, self._blocks[ARRAY.state_tile].size
        )
        calls = (call for script in scripts for line in script for call in grids.calls(line))
        if sum(map(len, scripts)) > _LARGEST_GRAPH:
            for call in calls:
                self._gpu.launch(call)
            return
        key = entries, rows, tuple(shots.items())
        if key not in self._graphs:
            if len(self._graphs) == _KEPT_GRAPHS:
                self._gpu.wait()
                self._graphs.clear()
            self._graphs[key] = self._gpu.graph(calls)
        self._gpu.launch_graph(self._graphs[key])
