"""Turn a line of a script into launches, for the rows and the shots of one call."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from qcompile.backends.cuda.driver import Handle, KernelCall
from qcompile.backends.cuda.launches import GridLaunch, Launch, ShotsLaunch, StraightLaunch, TileLaunch
from qcompile.backends.cuda.scripts import ScriptLine
from qcompile.codegen.cuda.calling import THREADS
from qcompile.codegen.cuda.straight_shapes import StraightSweep

_Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Grids:
    functions: Mapping[Launch, Handle]
    header: int
    rows: int
    shots: Mapping[int, int]
    """By result, the most that any row has."""
    stack_bytes: int
    """For all the blocks of a general sweep."""

    def calls(self, line: ScriptLine) -> Iterator[KernelCall]:
        match line.launch:
            case StraightLaunch(kernel=StraightSweep() as shape, tiles=tiles):
                grid = tiles, 1, math.ceil(self.rows / shape.rows)
                yield self._call(line, grid, shape.threads * shape.rows, (line.action, 0, 0))
            case TileLaunch() as sweep:
                for first_block, grid in self._parts_of_grid(sweep):
                    yield self._call(line, grid, THREADS, first_block)
            case GridLaunch(threads=threads) if threads:
                yield self._threads_for_each_row(line, threads)
            case ShotsLaunch(result=result) if self.shots[result]:
                yield self._threads_for_each_row(line, self.shots[result])

    def _threads_for_each_row(self, line: ScriptLine, count: int) -> KernelCall:
        """A block takes several rows if each has few threads, so that a batch of small states fills it."""
        row_threads = min(1 << (count - 1).bit_length(), THREADS)
        grid = math.ceil(count / row_threads), 1, math.ceil(self.rows * row_threads / THREADS)
        return self._call(line, grid, THREADS, (line.action, count, row_threads))

    def _call(self, line: ScriptLine, grid: _Triple, threads: int, last_arguments: _Triple) -> KernelCall:
        launch = line.launch
        arguments = self.header, launch.record, line.scratch, line.checkpoint, *last_arguments
        return KernelCall(self.functions[launch], grid, threads, launch.shared_bytes, arguments)

    def _parts_of_grid(self, sweep: TileLaunch) -> Iterator[tuple[_Triple, _Triple]]:
        """Cut a sweep's grid into boxes whose blocks all have room for a stack. Give each corner and size."""
        whole = (*sweep.grid, self.rows)
        if not sweep.stack_bytes:
            yield (0, 0, 0), whole
            return
        blocks = self.stack_bytes // sweep.stack_bytes
        ranges = []  # for each axis, the start and the length of each of its pieces
        for extent in whole:
            size = min(extent, blocks)
            ranges.append([(start, min(size, extent - start)) for start in range(0, extent, size)])
            blocks //= size
        for (x, width), (y, height), (z, depth) in product(*ranges):
            yield (x, y, z), (width, height, depth)
