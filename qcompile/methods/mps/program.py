"""Run a module as a matrix product state, one row of a batch at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.backends.common.readings import Readings, Shots, row_format
from qcompile.ir.module import Readout
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import compiled_property
from qcompile.methods.method import Executable, Gradient, Pullback, Random, Seeds
from qcompile.methods.mps.chain import Chain
from qcompile.methods.mps.run import Run


class MpsProgram(Executable):
    def describe(self) -> str:
        return f"a matrix product state of {len(self.module.stored_wires)} wires"

    def source(self, kind: str) -> str:
        raise InvalidValueError(f"source: {self.describe()} runs on NumPy, and has no generated kernels")

    @compiled_property
    def _compiled(self) -> Chain:
        return Chain(self.module, self.context)

    def run(self, arguments: Arguments, random: Random) -> Readings:
        return self._stacked(
            [
                Run(self._compiled, row, random, is_kept=False).readings
                for row in self._compiled.scalars(arguments)
            ]
        )

    def vjp(self, arguments: Arguments, seeds: Seeds) -> tuple[Readings, Gradient]:
        runs = (Run(self._compiled, row, None, is_kept=True) for row in self._compiled.scalars(arguments))
        return self._pull_back(arguments, runs, seeds)

    def linearize(self, arguments: Arguments, random: Random) -> tuple[Readings, Pullback]:
        if arguments.rows != 1:
            return super().linearize(arguments, random)
        run = Run(self._compiled, self._compiled.scalars(arguments)[0], random, is_kept=True)
        return self._stacked([run.readings]), lambda seeds: self._pull_back(arguments, iter([run]), seeds)

    def _pull_back(
        self, arguments: Arguments, runs: Iterator[Run], seeds: Seeds
    ) -> tuple[Readings, Gradient]:
        compiled, readings = self._compiled, []
        by_weights = np.zeros((arguments.rows, compiled.weights.count + 1))
        for row, run in enumerate(runs):
            own = [None if seed is None else seed[row if len(seed) > 1 else 0] for seed in seeds]
            np.add.at(by_weights[row], compiled.columns, run.slopes(own) * compiled.factors)
            readings.append(run.readings)
        return self._stacked(readings), compiled.weights.pull_back(arguments, by_weights)

    def _stacked(self, rows: Sequence[Readings]) -> Readings:
        readings: Readings = []
        for number, readout in enumerate(self.module.readouts):
            own = [row[number] for row in rows]
            if readout.kind == "samples":
                readings.append(None if own and own[0] is None else _as_shots(own, readout))
                continue
            size = 1
            dtype: DTypeLike = np.float64
            if readout.kind == "schmidt":  # the rows' bonds differ, and zeros add nothing to a spectrum
                bond = max(map(len, own), default=1)
                own = [np.pad(matrix, (0, bond - len(matrix))) for matrix in own]
                size, dtype = bond * bond, np.complex128
            elif readout.kind != "discarded":
                size, dtype = row_format(readout, self.module, self.context.options.real_bytes)
            readings.append(np.array(own, dtype).reshape(len(rows), size))
        return readings


def _as_shots(rows: Sequence[tuple[Array, Array]], readout: Readout) -> Shots:
    """There may be too many wires for an outcome to be one integer, so a key is a row of a table."""
    if not rows:
        return Shots(
            np.zeros((0, readout.size), np.int64), lambda keys: keys[..., None].repeat(len(readout.wires), -1)
        )
    digits, counts = map(np.concatenate, zip(*rows, strict=True))
    as_bytes = (
        np.ascontiguousarray(digits).view(f"V{digits[0].nbytes}").ravel()
    )  # far quicker to sort than rows
    _, firsts, keys = np.unique(as_bytes, return_index=True, return_inverse=True)
    table = digits[firsts]
    return Shots(keys.repeat(counts).reshape(len(rows), -1), lambda chosen: table[chosen].astype(np.int64))
