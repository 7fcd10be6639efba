"""The buffers of one call on a GPU, and its launches."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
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
from qcompile.backends.cuda.launches import GridLaunch, Launch, ShotsLaunch, TileLaunch
from qcompile.backends.cuda.records import WARP
from qcompile.backends.cuda.scripts import ScriptLine
from qcompile.codegen.cuda.calling import HEADER, THREADS, Header

_STACK_BYTES = 256 << 20
"""A sweep whose blocks need more global memory of their own is launched in parts."""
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
    return sizes | {ARRAY.staging: plan.scratch_bytes, ARRAY.matrices: plan.readout_bytes}


def stack_bytes(plan: DevicePlan, rows: int) -> int:
    """Enough for every block of any sweep, up to a limit; and always enough for one block."""
    size = 0
    for launch in plan.launches:
        if isinstance(launch, TileLaunch):
            every_block = launch.stack_bytes * math.prod(launch.grid) * rows
            size = max(size, min(every_block, _STACK_BYTES), launch.stack_bytes)
    return size


class DeviceWorkspace:
    """An attached host array gets a copy on the GPU. The rows share one gradient, as if on one thread."""

    threads = team = 1

    def __init__(
        self,
        plan: DevicePlan,
        division: Division,
        header: Header,
        functions: Mapping[Launch, driver.Function],
    ) -> None:
        self.division, self._plan, self._functions = division, plan, functions
        self._gpu, self._arguments = driver.gpu(), driver.KernelArguments()
        self._rows_at_once = rows = division.threads
        self._header = np.zeros(len(HEADER) + ARRAY_FIELDS * plan.arrays, np.int64)
        self._header[: len(HEADER)] = header._replace(spread=_copies_per_row(rows))
        self._array_table = self._header[len(HEADER) :].reshape(-1, ARRAY_FIELDS)
        self._uploaded_header = b""
        self._blocks: dict[int, driver.Allocation] = {}
        self._attached: dict[int, Any] = {}
        results = map(result_array, range(len(plan.module.readouts)))
        self._outputs = {ARRAY.state, ARRAY.gradient, ARRAY.initial_gradient, *results}
        self._signals = np.zeros(records.SIGNALS_SIZE, np.int64)
        with self._gpu as gpu:
            self._device_header = gpu.allocate(self._header.nbytes)
            for array, size in row_sizes(plan, division).items():
                self._array_table[array] = self._block(array, rows * size), 0, size
            self._array_table[ARRAY.state_tile, 0] = self._block(ARRAY.state_tile, stack_bytes(plan, rows))
            self._array_table[ARRAY.signals, 0] = self._block(ARRAY.signals, self._signals.nbytes)
            for array in (ARRAY.partial_sums, ARRAY.signals):
                self._clear(array, self._blocks[array].size)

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
                gpu.call("cuMemcpyHtoD_v2", address, data.ctypes.data, data.nbytes)
            elif array != ARRAY.state:
                self._clear(array, data.nbytes)

    def attach_input(self, array: int, data: NDArray[Any]) -> None:
        self.attach(array, data)

    def release(self) -> None:
        self._attached.clear()

    def run(self, rows: int, first_entry: int, second_entry: int = NONE) -> None:
        scripts = [self._plan.scripts[entry] for entry in (first_entry, second_entry) if entry != NONE]
        with self._gpu:
            for first_row in range(0, rows, self._rows_at_once):
                self._upload_header(first_row)
                for script in scripts:
                    for line in script:
                        self._run_line(line, min(self._rows_at_once, rows - first_row))
            self._download(ARRAY.signals, self._signals)
            if self._signals[records.STATUS] != records.RUNNING:
                raise not_finite_error(self._signals, rows)
            for array, data in self._attached.items():
                if array in self._outputs and isinstance(data, np.ndarray):
                    self._download(array, data)

    def _block(self, array: int, size: int) -> int:
        """The address of at least so many bytes for an array."""
        if array not in self._blocks or self._blocks[array].size < size:
            self._blocks.pop(array, None)  # free the smaller block first
            self._blocks[array] = self._gpu.allocate(size)
        return self._blocks[array].address

    def _clear(self, array: int, size: int) -> None:
        if size:
            self._gpu.call("cuMemsetD8_v2", self._blocks[array].address, 0, size)

    def _upload_header(self, first_row: int) -> None:
        self._header[HEADER.first_row] = first_row
        header = self._header.tobytes()
        if header != self._uploaded_header:
            self._gpu.call("cuMemcpyHtoD_v2", self._device_header.address, header, len(header))
            self._uploaded_header = header

    def _download(self, array: int, data: NDArray[Any]) -> None:
        if data.nbytes:
            self._gpu.call("cuMemcpyDtoH_v2", data.ctypes.data, self._blocks[array].address, data.nbytes)

    def _run_line(self, line: ScriptLine, rows: int) -> None:
        match line.launch:
            case TileLaunch() as sweep:
                for first_block, grid in self._parts_of_grid(sweep, rows):
                    self._launch(line, grid, first_block)
            case GridLaunch(threads=threads):
                self._launch_threads(line, threads, rows)
            case ShotsLaunch(result=result):
                shots_by_row = np.diff(self._attached[result + TO_BOUNDS])
                self._launch_threads(line, int(shots_by_row.max()), rows)

    def _launch_threads(self, line: ScriptLine, threads: int, rows: int) -> None:
        if threads:
            self._launch(line, (math.ceil(threads / THREADS), 1, rows), (line.action, threads, 0))

    def _launch(self, line: ScriptLine, grid: tuple[int, ...], last_arguments: tuple[int, ...]) -> None:
        launch, header = line.launch, self._device_header.address
        self._arguments.values[:] = [header, launch.record, line.scratch, line.checkpoint, *last_arguments]
        self._gpu.launch(self._functions[launch], grid, launch.shared_bytes, self._arguments)

    def _parts_of_grid(
        self, sweep: TileLaunch, rows: int
    ) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        """Cut a sweep's grid into boxes whose blocks all have room for a stack. Give each corner and size."""
        whole = (*sweep.grid, rows)
        if not sweep.stack_bytes:
            yield (0, 0, 0), whole
            return
        blocks = self._blocks[ARRAY.state_tile].size // sweep.stack_bytes
        ranges = []  # for each axis, the start and the length of each of its pieces
        for extent in whole:
            size = min(extent, blocks)
            ranges.append([(start, min(size, extent - start)) for start in range(0, extent, size)])
            blocks //= size
        for box in product(*ranges):
            yield tuple(start for start, _ in box), tuple(length for _, length in box)
