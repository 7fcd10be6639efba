"""Run a module in its sector, each step of the compilation when it is first needed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.backends.common.readings import SCALAR_KINDS, Readings, Shots, row_bytes, row_format
from qcompile.backends.cpu.native.sector_records import CLEAR, FORWARD, READ, REVERSE, START
from qcompile.backends.cpu.routines import routine_source
from qcompile.backends.cpu.sector.encoding import SectorPlan, encode
from qcompile.backends.cpu.sector.execution import SectorExecutor, SectorWorkspace, driver_path
from qcompile.codegen.cpu.host import host
from qcompile.ir.module import Module
from qcompile.ir.sector import SectorGeometry
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import Context, compiled_property
from qcompile.methods.method import Executable, Gradient, Random, Seeds
from qcompile.methods.sector_readings import Reader, sparse_zeros
from qcompile.methods.weights import Directions, Weights
from qcompile.passes.sector import schedule_sector

_NO_SEEDS = np.zeros((1, 1))


class SectorProgram(Executable):
    """Expectation values and their gradients take one native call. NumPy takes the other readouts, by row."""

    def __init__(self, module: Module, context: Context) -> None:
        super().__init__(module, context)
        self._directions = Directions(module, context.request)
        self._is_native = all(readout.kind == "expval" for readout in module.readouts)

    def describe(self) -> str:
        module = self.module
        groups = " and ".join(f"{ones} of {mask.bit_count()}" for mask, ones in module.sector) or "all"
        kind = "real amplitudes" if module.real else "amplitudes"
        return f"the {SectorGeometry(module).amplitudes:,} {kind} in which {groups} moving wires are 1"

    @compiled_property
    def scheduled(self) -> Module:
        pipeline = self.context.pipeline
        fuse = "schedule_sweeps" not in pipeline.disabled
        return pipeline.run_required(schedule_sector, self.module, fuse=fuse)

    def source(self, kind: str) -> str:
        return routine_source(driver_path(self.context.options.real_bytes), kind)

    @compiled_property
    def _plan(self) -> SectorPlan:
        module, real_bytes = self.module, self.context.options.real_bytes
        size = SectorGeometry(module).amplitudes * real_bytes * (1 if module.real else 2)
        require(size << len(self._directions.along), self.describe(), "use fewer wires or fewer ones")
        has_gradient = self.context.request.has_gradient
        return encode(self.scheduled, real_bytes, self._directions.along, has_gradient=has_gradient)

    @compiled_property
    def _weights(self) -> Weights:
        return Weights(self._plan.weights, self._directions, self.context)

    @compiled_property
    def _executor(self) -> SectorExecutor:
        threads = self.context.options.threads or host().cores
        return SectorExecutor(self._plan, self.context.request.has_gradient, threads)

    @compiled_property
    def _readers(self) -> dict[int, Reader]:
        require(64 * SectorGeometry(self.module).amplitudes, "the list of the sector's basis states")
        states = self._plan.plane.basis[0]
        return {number: Reader(each, self.module, states) for number, each in enumerate(self.module.readouts)}

    def run(self, arguments: Arguments, random: Random) -> Readings:
        if not self._is_native:
            return self._by_row(arguments, random, None)[0]
        return self._native(arguments, _NO_SEEDS, START | FORWARD | READ)[0]

    def vjp(self, arguments: Arguments, seeds: Seeds) -> tuple[Readings, Gradient]:
        if self._is_native:
            readings, sums = self._native(arguments, self._joined(seeds), START | FORWARD | CLEAR | REVERSE)
        else:
            readings, sums = self._by_row(arguments, None, seeds)
        return readings, self._weights.pull_back(arguments, sums)

    def _native(self, arguments: Arguments, seeds: Array, tasks: int) -> tuple[Readings, Array]:
        plan, executor = self._plan, self._executor
        workspace = executor.acquire(arguments.rows)
        sums = workspace.run(self._weights.evaluate(arguments), seeds, tasks, 0, plan.stops[None])
        executor.release(workspace)
        outputs = sums[:, len(plan.weights) :]
        return [outputs[:, columns].copy() for columns in plan.outputs.values()], sums

    def _joined(self, seeds: Seeds) -> Array:
        """The seeds of the native outputs, side by side."""
        parts: list[Any] = [seeds[number] for number in self._plan.outputs]
        if len(parts) == 1:
            return np.ascontiguousarray(parts[0], np.float64)
        rows = np.broadcast_shapes(*(part.shape[:1] for part in parts), (1,))
        return np.hstack(
            [np.zeros((*rows, 0)), *(np.broadcast_to(part, (*rows, part.shape[1])) for part in parts)]
        )

    # Readouts that NumPy takes

    def _by_row(self, arguments: Arguments, random: Random, seeds: Seeds | None) -> tuple[Readings, Array]:
        """With seeds, only the scalar readings are taken, and the backward pass follows."""
        plan, readouts = self._plan, self.module.readouts
        readings = self._empty_readings(arguments.rows, only_scalars=seeds is not None)
        weights, workspace = self._weights.evaluate(arguments), self._executor.acquire(1)
        sums = np.zeros((arguments.rows, workspace.columns))
        native_seeds = _NO_SEEDS if seeds is None else self._joined(seeds)
        for row in range(arguments.rows):
            own = weights[row : row + 1]
            tasks = START | FORWARD | (READ if seeds is None else CLEAR)
            for first, last, numbers in self._segments():
                sums[row] += workspace.run(own, _NO_SEEDS, tasks, first, last)[0]
                tasks &= ~(START | CLEAR)
                wanted = [number for number in numbers if readings[number] is not None]
                jet = self._amplitudes(workspace.state) if wanted else _NO_SEEDS
                for number in wanted:
                    if readouts[number].kind == "variance":
                        mean, centred = self._centred_image(number, own, jet[0], None)
                        readings[number][row] = mean, np.vdot(centred, centred).real
                    else:
                        self._readers[number].read(jet, readings[number][row], random)
            if seeds is not None:
                for first, last, numbers in reversed(list(self._segments())):
                    self._seed(workspace, own, {each: _row_of(seeds[each], row) for each in numbers})
                    sums[row] += workspace.run(own, _row_of(native_seeds, row)[None], REVERSE, first, last)[0]
        self._executor.release(workspace)
        for number, readout in enumerate(readouts):
            if readout.kind == "expval":
                readings[number] = sums[:, len(plan.weights) :][:, plan.outputs[number]].copy()
            elif readout.kind == "samples" and seeds is None:
                readings[number] = Shots(readings[number], self._readers[number].digits)
        return readings, sums

    def _empty_readings(self, rows: int, *, only_scalars: bool) -> Readings:
        module, real_bytes = self.module, self.context.options.real_bytes
        order = len(self._directions.along)
        if not only_scalars:
            require(
                rows * row_bytes(module, real_bytes) << order, "the result", "ask for fewer wires or shots"
            )
        readings: Readings = []
        for readout in module.readouts:
            size, dtype = row_format(readout, module, real_bytes)
            is_wanted = readout.kind in SCALAR_KINDS or not only_scalars
            shape = rows, size << order if readout.kind == "state" else size
            readings.append(sparse_zeros(shape, dtype) if is_wanted else None)
        return readings

    def _segments(self) -> Iterator[tuple[int, int, list[int]]]:
        """The parts of the script, each with the numbers of the readouts that NumPy takes after it."""
        first = 0
        for snapshot, last in self._plan.stops.items():
            yield first, last, self._readouts_at.get(snapshot, [])
            first = last

    @compiled_property
    def _readouts_at(self) -> dict[int | None, list[int]]:
        numbers: dict[int | None, list[int]] = {}
        for number, readout in enumerate(self.module.readouts):
            if readout.kind != "expval":
                numbers.setdefault(readout.at[0] if readout.at else None, []).append(number)
        return numbers

    def _seed(self, workspace: SectorWorkspace, weights: Array, seeds: dict[int, Any]) -> None:
        jet = self._amplitudes(workspace.state) if seeds else _NO_SEEDS
        for number, seed in seeds.items():
            if seed is None:
                continue
            if self.module.readouts[number].kind == "variance":
                mean, centred = self._centred_image(number, weights, jet[0], None)
                cotangents = 2 * seed[0] * self._centred_image(number, weights, centred, mean)[1][None]
            else:
                cotangents = self._readers[number].pull_back(jet, seed)
            self._add_amplitudes(workspace.cotangent, cotangents)

    def _centred_image(
        self, number: int, weights: Array, vector: Array, mean: float | None
    ) -> tuple[float, Array]:
        """(H - mean)·vector for a variance's observable, by default with the vector's own mean."""
        workspace, (first, last) = self._executor.acquire(1), self._plan.variances[number]
        workspace.run(weights, _NO_SEEDS, START | CLEAR, 0, 0)
        workspace.state[:] = 0
        self._add_amplitudes(workspace.state, vector[None])
        halves = np.full((1, workspace.columns), 0.5)  # the cotangent of ⟨H⟩ is 2Hψ
        workspace.run(weights, halves, REVERSE, first, last)
        image = self._amplitudes(workspace.cotangent)[0]
        self._executor.release(workspace)
        if mean is None:
            mean = float(np.vdot(vector, image).real)
        return mean, image - mean * vector

    def _amplitudes(self, planes: Array) -> Array:
        _, positions, signs = self._plan.plane.basis
        parts: Array = planes.take(positions, axis=1) * signs
        return parts if self.module.real else parts[::2] + 1j * parts[1::2]

    def _add_amplitudes(self, planes: Array, jet: Array) -> None:
        _, positions, signs = self._plan.plane.basis
        parts: Sequence[Array] = [jet.real] if self.module.real else [jet.real, jet.imag]
        for first, part in enumerate(parts):
            planes[first :: len(parts), positions] += part * signs


def _row_of(seed: Array | None, row: int) -> Any:
    return None if seed is None else seed[row if len(seed) > 1 else 0]
