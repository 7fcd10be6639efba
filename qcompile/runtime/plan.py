"""Encode scheduled modules as a plan that the native driver can run."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qcompile.codegen.cpu.library import load_kernel
from qcompile.codegen.cpu.linker import NativeFunction
from qcompile.codegen.placement import Placer
from qcompile.codegen.shapes import KernelShape
from qcompile.ir.geometry import Geometry
from qcompile.ir.module import Loop, Module, Node, Readout, Sweep
from qcompile.runtime.addressing import Tiling
from qcompile.runtime.bindings import SweepBindings
from qcompile.runtime.native import records
from qcompile.runtime.native.records import (
    ARRAY,
    CallRecord,
    Instruction,
    SampleRecord,
    SweepRecord,
    ViewRecord,
)
from qcompile.runtime.pools import Pools
from qcompile.runtime.routines import routine

_CHUNK = 1024
"""Amplitudes in a chunk of a view: enough to hide the loop over chunks, and few enough for the cache."""


_PLACES = {False: (ARRAY.state, ARRAY.cotangent), True: (ARRAY.state_tile, ARRAY.cotangent_tile)}


def result_array(readout: int) -> int:
    """The number of a readout's result array. The next is its input: a cotangent, or random numbers."""
    return len(ARRAY) + 2 * readout


@dataclass(frozen=True)
class Plan:
    module: Module
    """The forward module."""
    geometry: Geometry
    real_bytes: int
    code: NDArray[np.int64]
    reals: NDArray[np.float64]
    forward: int
    """Where the instructions start that evolve the state and take the readouts."""
    evolve: int
    backward: int
    """The same without the readouts; and those that seed and run the backward pass. -1 without a gradient."""
    scratch: Mapping[int, int]
    """The bytes that each thread needs of each scratch array."""
    states: tuple[int, ...]
    """The state-sized arrays, apart from one that doubles as the result."""
    work: float
    """A rough count of vector operations for one row."""
    tiles: int
    driver: NativeFunction
    functions: frozenset[NativeFunction]

    @property
    def state_bytes(self) -> int:
        return 2 * self.real_bytes * self.geometry.amplitudes


def returns_its_state(module: Module) -> bool:
    """Whether the last kernel can leave the state in NumPy's layout, so that it is the result, uncopied."""
    return (
        [readout.kind for readout in module.readouts] == ["state"]
        and module.layout == tuple(range(len(module.dims)))
        and isinstance(module.body[-1] if module.body else None, Sweep)
    )


def encode(forward: tuple[Module, Placer], backward: tuple[Module, Placer] | None, *, to_start: bool) -> Plan:
    module, placer = forward
    encoder = _Encoder(module, placer.real_bytes)
    in_place = backward is None and returns_its_state(module)
    evolve = encoder.start() + encoder.body(module.body, placer, interleave=in_place)
    read = [] if in_place else encoder.readouts(module.readouts, placer)
    entries = [encoder.finish(evolve + read), -1, -1]
    states = () if in_place else (ARRAY.state,)
    if backward is not None:
        adjoint, placer = backward
        undo = [Instruction(records.CLEAR, ARRAY.cotangent), *encoder.readouts(adjoint.readouts, placer)]
        undo += encoder.body(adjoint.body, placer)
        if to_start:
            undo.append(
                encoder.transfer(ARRAY.cotangent, ARRAY.initial_gradient, records.STORE, module.sources)
            )
        entries[1:] = encoder.finish(evolve), encoder.finish(undo)
        states = (ARRAY.state, ARRAY.cotangent)
    pools = encoder.pools
    return Plan(
        module,
        encoder.geometry,
        placer.real_bytes,
        np.frombuffer(pools.code, np.int64),
        np.frombuffer(pools.reals, np.float64),
        *entries,
        scratch=encoder.scratch,
        states=states,
        work=encoder.work,
        tiles=encoder.tiles,
        driver=routine("driver", "run"),
        functions=frozenset(pools.functions),
    )


class _Encoder:
    def __init__(self, module: Module, real_bytes: int) -> None:
        self.module, self.real_bytes = module, real_bytes
        self.geometry = Geometry(module)
        self.pools = Pools(self.geometry.width)
        self.vector_bytes = 2 * self.geometry.width * real_bytes
        self.scratch = {ARRAY.frame: 8 * (records.FRAME_SIZE + result_array(len(module.readouts)))}
        self.scratch[ARRAY.matrices] = 4 * 16 * records.LARGEST_BLOCK**2
        self.work, self.tiles = 0.0, 1
        self._parameter_numbers = {name: number for number, (name, _) in enumerate(module.parameters)}
        self._tilings: dict[tuple[tuple[int, ...], int], Tiling] = {}

    def _need(self, array: int, size: int) -> None:
        self.scratch[array] = max(self.scratch.get(array, 0), size)

    def finish(self, instructions: list[Instruction]) -> int:
        return self.pools.records([*instructions, Instruction(records.END)])

    def start(self) -> list[Instruction]:
        if self.module.start == "zero":
            return [Instruction(records.CLEAR, ARRAY.state, 1)]
        return [self.transfer(ARRAY.state, ARRAY.initial_state, records.LOAD, self.module.sources)]

    def body(
        self,
        body: tuple[Node, ...],
        placer: Placer,
        *,
        repeats: int = 1,
        result: int = 0,
        interleave: bool = False,
    ) -> list[Instruction]:
        instructions = []
        for number, node in enumerate(body, 1):
            if isinstance(node, Sweep):
                record = self._sweep(node, placer, repeats, result, interleave and number == len(body))
                instructions.append(Instruction(records.RUN_SWEEP, record))
                continue
            assert isinstance(node, Loop)
            if node.count:
                self._need(ARRAY.counters, 8 * (node.counter + 1))
                inner = self.body(node.body, placer, repeats=repeats * node.count)
                first, last, step = (node.count - 1, 0, -1) if placer.backward else (0, node.count - 1, 1)
                jump = -(len(inner) + 1) * records.INSTRUCTION_SIZE
                instructions += [
                    Instruction(records.ENTER_LOOP, node.counter, first),
                    *inner,
                    Instruction(records.REPEAT_LOOP, node.counter, last, step, jump),
                ]
        return instructions

    def _sweep(self, sweep: Sweep, placer: Placer, repeats: int, result: int, interleave: bool) -> int:
        pools = self.pools
        if (sweep.tile, sweep.zero) not in self._tilings:
            self._tilings[sweep.tile, sweep.zero] = Tiling(
                sweep.tile, sweep.zero, self.geometry, self.vector_bytes, pools
            )
        tiling = self._tilings[sweep.tile, sweep.zero]
        stops = tiling.route(sweep)
        buffered = stops[0].buffered_target
        bindings = SweepBindings(pools, self.geometry.width, self._parameter_numbers)
        calls = []
        for stop in stops:
            kernel, source, target = stop.kernel, stop.source, stop.target
            placed = placer.place(kernel)
            shape: KernelShape = placed.shape._replace(
                copies_state=bool(result) and buffered and stop is stops[0],
                interleaves=interleave and stop is stops[-1],
            )
            state_source, cotangent_source = _PLACES[stop.buffered_source]
            state_target, cotangent_target = _PLACES[stop.buffered_target]
            selectors = (source, target, *(selector for step in placed.steps for selector in step.selectors))
            calls.append(
                CallRecord(
                    pools.address(load_kernel(shape)),
                    pools.records([bindings.add(step) for step in placed.steps]),
                    *tiling.encode(kernel.slots, selectors),
                    len(selectors),
                    state_source,
                    state_target,
                    cotangent_source,
                    cotangent_target,
                )
            )
            self._need(ARRAY.starts, 8 * len(selectors))
            # Binding an operation takes about as long as running it on fifty vectors.
            cost = sum(step.rows if shape.looped else 1 for step in placed.steps)
            self.work += repeats * shape.states * cost * (tiling.count * tiling.vectors + 50)
        bindings.finish()
        self._reserve_scratch(bindings)
        for array in (ARRAY.state_tile, ARRAY.cotangent_tile)[: buffered * (1 + placer.backward)]:
            self._need(array, tiling.vectors * self.vector_bytes)
        self.tiles = max(self.tiles, tiling.count)
        return pools.append(
            SweepRecord(
                nodes=pools.records(bindings.nodes),
                node_count=len(bindings.nodes),
                bindings=pools.records(bindings.bindings),
                binding_count=len(bindings.bindings),
                calls=pools.records(calls),
                call_count=len(calls),
                tiles=tiling.count,
                extents=pools.shared(tiling.extents),
                coefficient_count=bindings.coefficient_count,
                sum_count=bindings.sum_count,
                undo=placer.backward and not result,
                seeds=placer.backward and bool(result),
                result=result,
            )
        )

    def _reserve_scratch(self, bindings: SweepBindings) -> None:
        self._need(ARRAY.nodes, 8 * len(bindings.nodes))
        self._need(ARRAY.node_cotangents, 8 * len(bindings.nodes))
        self._need(ARRAY.scales, 8 * len(bindings.bindings))
        self._need(ARRAY.staging, 8 * bindings.coefficient_count)
        self._need(ARRAY.sums, 8 * bindings.sum_count)
        if self.real_bytes == 4:
            self._need(ARRAY.coefficients, 4 * bindings.coefficient_count)
            self._need(ARRAY.partial_sums, 4 * bindings.sum_count)

    def readouts(self, readouts: Iterable[Readout], placer: Placer) -> list[Instruction]:
        """Instructions that take the readouts or, for the backward pass, add their shares to the cotangent."""
        instructions = []
        backward = placer.backward
        for number, readout in enumerate(readouts):
            result = result_array(number)
            match readout.kind:
                case "expval":
                    instructions += self.body(readout.body, placer, result=result)
                case "state" if backward:
                    instructions.append(self.transfer(ARRAY.cotangent, result + 1, records.ACCUMULATE))
                case "state":
                    instructions.append(self.transfer(ARRAY.state, result, records.STORE))
                case "probabilities":
                    view = self._view(ARRAY.state, result + backward, readout.wires)
                    instructions.append(self._call("views", "marginal", view, backward))
                case "samples":
                    record = SampleRecord(ARRAY.state, result, readout.size)
                    instructions.append(self._call("sampling", "sample", record, 0))
        return instructions

    def _call(self, module: str, name: str, record: tuple[int, ...], request: int) -> Instruction:
        self.work += self.geometry.amplitudes
        return Instruction(
            records.CALL, self.pools.address(routine(module, name)), self.pools.append(record), request
        )

    def transfer(self, state: int, array: int, request: int, sources: tuple[int, ...] = ()) -> Instruction:
        wires = np.argsort(sources).tolist() if sources else range(len(self.module.dims))
        return self._call("views", "transfer", self._view(state, array, tuple(wires)), request)

    def _view(self, state: int, array: int, wires: tuple[int, ...]) -> ViewRecord:
        """A view onto an outside array that is indexed by `wires`, the first most significant."""
        geometry, pools = self.geometry, self.pools
        weights = dict(zip(wires[::-1], geometry.place_values(wires[::-1]), strict=True))

        def entries(chosen: list[int]) -> NDArray[np.int64]:
            table = np.zeros(1, np.int64)
            for wire in chosen:
                table = np.add.outer(table, np.arange(geometry.dims[wire]) * weights.get(wire, 0)).ravel()
            return table

        offsets = entries([wire for wire in self.module.layout if geometry.strides[wire] < _CHUNK])
        keys = entries([wire for wire in self.module.layout if geometry.strides[wire] >= _CHUNK])
        key_count = math.prod(geometry.dims[wire] for wire in wires if geometry.strides[wire] >= _CHUNK)
        chunks = np.argsort(keys, kind="stable")
        self._need(ARRAY.sums, 8 * len(offsets))
        return ViewRecord(
            state=state,
            array=array,
            chunk_size=len(offsets),
            offsets=pools.append(offsets.tolist()),
            keys=pools.append(keys[chunks[:: len(keys) // key_count]].tolist()),
            key_count=key_count,
            chunks=pools.append(chunks.tolist()),
            chunks_per_key=len(keys) // key_count,
        )
