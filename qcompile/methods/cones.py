"""Hold a small state for each light cone of the readouts' terms. Cones of one shape run as a batch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qcompile._support.arrays import Array, split
from qcompile._support.errors import InvalidValueError
from qcompile._support.memory import require
from qcompile.backends.common.readings import Readings, Shots
from qcompile.ir.module import Loop, Module
from qcompile.ir.operations import Channel
from qcompile.ir.printer import quote
from qcompile.ir.transform import (
    count_operations,
    given_counts,
    has_integrals,
    is_entrywise,
    operations,
    with_counts,
)
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import Context, compiled_property
from qcompile.methods.costs import CALL_SECONDS, qubits_of, stochastic_operations, vector_cost
from qcompile.methods.method import BuildInner, Cost, Executable, Gradient, Method, Random, Refusal, Seeds
from qcompile.passes.cone_shapes import CONSTANTS, ENTRIES, Shape, share_shapes
from qcompile.passes.cones import TooWide, find_cones
from qcompile.passes.loops import MOST_INLINED, inline_loops

_MOST_WIRES = 40
_FITTING_BYTES, _QUICK_SECONDS = 2 << 30, 2e-3
_SHAPE_SECONDS = 4 * CALL_SECONDS
_LEAST_GAIN = 4
"""Cones are chosen only if they look this many times as quick as one state, since they compile slower."""


class Cones(Method):
    name = "cones"
    takes_tangents = takes_snapshots = True

    def assess(self, module: Module, context: Context) -> Cost | Refusal:
        is_forced = context.options.method == self.name
        if refusal := _refuse(module, context):
            return refusal
        if not is_forced and (refusal := _refuse_as_needless(module, context)):
            return refusal
        most_wires = _MOST_WIRES if is_forced else min(len(module.stored_wires) - 2, _MOST_WIRES)
        try:
            shapes = context.analysis(_shapes, module, most_wires)
        except TooWide as fault:
            return Refusal(f"the cone of `{quote(fault.culprit, module)}` has more than {most_wires} wires")
        costs = [_whole_cost(shape.module, context) for shape in shapes]
        seconds = sum(
            _SHAPE_SECONDS + len(shape.rows) * (cost.seconds - CALL_SECONDS)
            for shape, cost in zip(shapes, costs, strict=True)
        )
        compiled = sum(len(shape.module.body) + len(shape.module.readouts[0].body) for shape in shapes)
        return Cost(_LEAST_GAIN * seconds, max((cost.bytes for cost in costs), default=0), compiled)

    def build(self, module: Module, context: Context, build_inner: BuildInner) -> Executable:
        return ConesProgram(module, context, build_inner)


def _shapes(module: Module, most_wires: int) -> list[Shape]:
    """A loop whose count comes with the call is taken to run once."""
    fixed = with_counts(module, dict.fromkeys(given_counts(module), 1)) if module.has(Loop) else module
    written_out = replace(fixed, body=inline_loops(fixed.body))
    return share_shapes(written_out, find_cones(written_out, most_wires))


def _refuse(module: Module, context: Context) -> Refusal | None:
    if "prune_light_cone" in context.pipeline.disabled:
        return Refusal("prune_light_cone is disabled")
    if context.options.cluster or context.options.ranks > 1:
        return Refusal("it does not run on MPI ranks")
    if module.start != "zero" or module.doubled or module.packed:
        return Refusal("it needs a start of |0…0⟩")
    if has_integrals(module) or any(readout.kind == "state" for readout in module.readouts):
        return Refusal("the output needs every wire")
    if count_operations(module) > MOST_INLINED // 4:
        return Refusal(f"it writes loops out, to at most {MOST_INLINED // 4:,} operations")
    for operation in filter(is_entrywise, operations(module.body)):
        return Refusal(f"`{quote(operation, module)}` may change the norm, and so is in every cone")
    return None


def _refuse_as_needless(module: Module, context: Context) -> Refusal | None:
    """Finding the cones takes time, which these cases would not pay back."""
    wires = len(module.stored_wires)
    if any(len(readout.wires) > wires - 2 for readout in module.readouts):
        return Refusal("the output needs nearly every wire")
    cost = _whole_cost(module, context)
    is_deep = count_operations(module) > 4 * wires**2 and cost.bytes <= _FITTING_BYTES
    if cost.seconds < _QUICK_SECONDS or is_deep:
        return Refusal("the whole circuit is too small or too deep to gain")
    return None


def _whole_cost(module: Module, context: Context) -> Cost:
    """That of a state vector, or of the smaller of a purified one and a density matrix."""
    qubits, stochastic = qubits_of(module, module.stored_wires), stochastic_operations(module)
    added = qubits if module.has(Channel) else min(qubits, sum(repeats for _, repeats in stochastic))
    return vector_cost(count_operations(module), qubits + added, context)


class _Batch:
    """The cones of one shape. Each row of the call becomes `count` rows of the shape's executable."""

    def __init__(self, shape: Shape, executable: Executable) -> None:
        self.executable, self.count = executable, len(shape.rows)
        self.entries = np.array([row.entries for row in shape.rows], np.int64)
        self._constants = np.array([row.constants for row in shape.rows], np.float64)
        (self.readout,) = shape.module.readouts
        self.targets = shape.targets

    def arguments(self, values: Array, tangents: Sequence[Array]) -> Arguments:
        """Each array has the circuit's parameters, laid end to end, for each row."""
        rows, width = len(values) * self.count, self.entries.shape[1]
        require(8 * rows * ((1 + len(tangents)) * width + self._constants.shape[1]), "the cones' parameters")
        gathered, *directions = (
            each.take(self.entries, axis=1).reshape(rows, width) for each in (values, *tangents)
        )
        arrays = {ENTRIES: gathered, CONSTANTS: np.tile(self._constants, (len(values), 1))}
        along = tuple(Arguments({ENTRIES: each}, frozenset([ENTRIES]), rows) for each in directions)
        return Arguments(arrays, frozenset(arrays), rows, along)


class ConesProgram(Executable):
    def __init__(self, module: Module, context: Context, build_inner: BuildInner) -> None:
        super().__init__(module, context)
        self._build_inner = build_inner
        self._columns: dict[int, slice] = {}
        """Where each expval's outputs lie when they are all laid end to end."""
        self._width = 0
        for number, readout in enumerate(module.readouts):
            if readout.kind == "expval":
                self._columns[number] = slice(self._width, self._width + readout.size)
                self._width += readout.size

    def with_counts(self, counts: Mapping[str, int]) -> Executable:
        """The cones were chosen before the counts were known, and more iterations make them wider."""
        module, context = with_counts(self.module, counts), self.context
        cost, whole = Cones().assess(module, context), _whole_cost(module, context)
        if context.options.method == Cones.name:
            if isinstance(cost, Refusal):
                raise InvalidValueError(
                    f"method='cones' cannot be used at these counts, because {cost.reason}"
                )
        elif isinstance(cost, Refusal) or (whole.seconds < cost.seconds and whole.bytes <= _FITTING_BYTES):
            return self._without_cones.with_counts(counts) or self._build_inner(module)
        return ConesProgram(module, context, self._build_inner)

    @compiled_property
    def _without_cones(self) -> Executable:
        return self._build_inner(self.module)

    @compiled_property
    def _shapes(self) -> list[Shape]:
        """The largest comes first, so that a call that does not fit fails before it has done any work."""
        shapes = self.context.analysis(_shapes, self.module, _MOST_WIRES)
        return sorted(shapes, key=lambda shape: -_whole_cost(shape.module, self.context).bytes)

    @compiled_property
    def _batches(self) -> list[_Batch]:
        request = self.context.request
        inner = request._replace(tangents=((ENTRIES,),) * len(request.tangents))
        return [
            _Batch(shape, self._build_inner(shape.module, inner, rows=len(shape.rows)))
            for shape in self._shapes
        ]

    @compiled_property
    def _routes(self) -> list[tuple[Array, Array]]:
        """For each batch of expvals, where its readings lie in a row, and the columns that they add to."""
        routes = []
        for batch in self._batches:
            pairs = [
                (row * batch.readout.size + own, self._columns[number].start + output)
                for row, targets in (batch.targets if batch.readout.kind == "expval" else ())
                for own, (number, output) in enumerate(targets)
            ]
            sources, columns = np.array(pairs, np.int64).reshape(-1, 2).T
            routes.append((sources, columns))
        return routes

    @property
    def parts(self) -> Sequence[Any]:
        return [part for batch in self._batches for part in batch.executable.parts]

    def describe(self) -> str:
        shapes = self._shapes
        cones, rows = sum(len(each.targets) for each in shapes), sum(len(each.rows) for each in shapes)
        widest = max((len(each.module.dims) for each in shapes), default=0)
        return f"{cones:,} cones of up to {widest} wires, in {len(shapes):,} shapes and {rows:,} runs"

    def run(self, arguments: Arguments, random: Random) -> Readings:
        values, *tangents = map(self._end_to_end, (arguments, *arguments.tangents))
        found = (
            batch.executable.run(batch.arguments(values, tangents), random)[0] for batch in self._batches
        )
        return self._gathered(found, arguments.rows)

    def vjp(self, arguments: Arguments, seeds: Seeds) -> tuple[Readings, Gradient]:
        values, *tangents = map(self._end_to_end, (arguments, *arguments.tangents))
        rows, found, by_values = arguments.rows, list[Any](), np.zeros(values.shape)
        of_expvals = np.zeros((rows, self._width))
        for number, part in self._columns.items():
            of_expvals[:, part] = seeds[number]
        for batch, (sources, columns) in zip(self._batches, self._routes, strict=True):
            if batch.readout.kind == "expval":
                seed = _added(of_expvals[:, columns], sources, batch.count * batch.readout.size)
                seed = seed.reshape(-1, batch.readout.size)
            elif batch.readout.kind == "samples":
                found.append(None)
                continue
            else:
                seed = _seed_of_whole_readouts(batch, seeds, rows)
            (reading,), gradient = batch.executable.vjp(batch.arguments(values, tangents), [seed])
            found.append(reading)
            by_entries = gradient[ENTRIES].reshape(rows, batch.entries.size)
            by_values += _added(by_entries, batch.entries.ravel(), values.shape[1])
        by_row = split(by_values, dict(self.module.parameters))
        gradient = {
            name: each.copy() if name in arguments.batched else each.sum(axis=0)
            for name, each in by_row.items()
        }
        return self._gathered(found, rows), {name: np.asarray(each) for name, each in gradient.items()}

    def _end_to_end(self, arguments: Arguments) -> Array:
        """A tangent leaves out the parameters in which it is zero."""
        sizes = [math.prod(shape) for _, shape in self.module.parameters]
        require(16 * arguments.rows * sum(sizes), "the parameters of this batch", "use fewer rows at a time")
        values, start = np.zeros((arguments.rows, sum(sizes))), 0
        for (name, _), size in zip(self.module.parameters, sizes, strict=True):
            if name in arguments.arrays and size:
                values[:, start : start + size] = np.asarray(arguments.arrays[name]).reshape(-1, size)
            start += size
        return values

    def _gathered(self, found: Iterable[Any], rows: int) -> Readings:
        readings: Readings = [None] * len(self.module.readouts)
        totals = np.zeros((rows, self._width))
        for batch, (sources, columns), reading in zip(self._batches, self._routes, found, strict=True):
            if batch.readout.kind == "expval":
                own = reading.reshape(rows, batch.count * batch.readout.size)
                totals += _added(own[:, sources], columns, self._width)
            elif reading is not None:
                for row, ((number, _),) in batch.targets:
                    readings[number] = (
                        reading if isinstance(reading, Shots) else reading[row :: batch.count].copy()
                    )
        for number, part in self._columns.items():
            readings[number] = totals[:, part].copy()
        return readings


def _seed_of_whole_readouts(batch: _Batch, seeds: Seeds, rows: int) -> Array:
    parts: list[Any] = [seeds[number] for _, ((number, _),) in batch.targets]
    seed = np.zeros((rows * batch.count, parts[0].shape[1]), parts[0].dtype)
    for (row, _), part in zip(batch.targets, parts, strict=True):
        seed[row :: batch.count] += part
    return seed


def _added(amounts: Array, columns: Array, width: int) -> Array:
    """In each row, the sum of the amounts that go to each column."""
    positions = np.add.outer(width * np.arange(len(amounts)), columns)
    sums = np.bincount(positions.ravel(), amounts.ravel(), len(amounts) * width)
    return sums.astype(np.float64, copy=False).reshape(len(amounts), width)
