"""Encode scheduled modules as a plan that the native driver can run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qcompile.codegen.placement import Placer
from qcompile.ir.geometry import Geometry
from qcompile.ir.module import Loop, Module, Node, Readout, Sweep
from qcompile.runtime import views
from qcompile.runtime.native import records
from qcompile.runtime.native.records import ARRAY, Instruction, SampleRecord, Setting, SubsystemRecord
from qcompile.runtime.pools import Pools
from qcompile.runtime.routines import routine
from qcompile.runtime.sweeps import Role, SweepEncoder
from qcompile.runtime.threads import relax_address


def result_array(readout: int) -> int:
    """The number of a readout's result. Next come its cotangent or random numbers, and its constant."""
    return len(ARRAY) + 3 * readout


@dataclass(frozen=True)
class Plan:
    module: Module
    """The forward module."""
    geometry: Geometry
    real_bytes: int
    setting: Setting
    evolve: int
    read: int
    backward: int
    """Where three lists of instructions start: they evolve the state, take the readouts from it, and seed
    and run the backward pass. The last is -1 in a plan with no gradient."""
    returns_state: bool
    """Whether the last kernel leaves the state in NumPy's layout, so that it is the result, uncopied."""
    scratch: Mapping[int, int]
    """The bytes that each thread needs of each scratch array."""
    states: tuple[int, ...]
    """The arrays of the state's size."""
    work: float
    """A rough count of vector operations for one row."""
    tiles: int
    driver: int
    memory: object
    """Keeps alive the pools and the machine code that the addresses here point to."""

    @property
    def state_bytes(self) -> int:
        return 2 * self.real_bytes * self.geometry.amplitudes


class Clock(NamedTuple):
    """Asks for a plan that calls back with `STARTING` before each sweep, and with its number after it."""

    callback: int
    sweeps: list[Sweep]
    """The encoder lists the sweeps here, by number."""


STARTING = -1


def state_arrays(module: Module, *, gradient: bool) -> tuple[int, ...]:
    has_variance = any(readout.kind == "variance" for readout in module.readouts)
    return (ARRAY.state, *[ARRAY.cotangent] * gradient, *[ARRAY.spare] * has_variance)


def encode(
    module: Module, adjoint: Module | None, placer: Placer, *, to_start: bool, clock: Clock | None = None
) -> Plan:
    """With `to_start`, the backward pass ends by adding the cotangent to `initial_gradient`."""
    encoder = _Encoder(module, placer, clock)
    returns_state = (
        adjoint is None
        and [readout.kind for readout in module.readouts] == ["state"]
        and module.layout == tuple(range(len(module.dims)))
        and isinstance(module.body[-1] if module.body else None, Sweep)
    )
    if module.start == "zero":
        start = Instruction(records.CLEAR, ARRAY.state, 1)
    else:
        start = encoder.transfer(ARRAY.state, ARRAY.initial_state, records.LOAD, module.sources)
    body = encoder.body(module.body[:-1], Role()) + encoder.body(
        module.body[-1:], Role(interleaves=returns_state)
    )
    evolve = encoder.finish([start, *body])
    read = encoder.finish([] if returns_state else encoder.readouts(module.readouts, backward=False))
    backward = -1
    if adjoint is not None:
        undo = [
            Instruction(records.CLEAR, ARRAY.cotangent),
            *encoder.readouts(adjoint.readouts, backward=True),
        ]
        undo += encoder.body(adjoint.body, Role(paired=True))
        if to_start:
            undo.append(
                encoder.transfer(ARRAY.cotangent, ARRAY.initial_gradient, records.ADD_OUT, module.sources)
            )
        backward = encoder.finish(undo)
    pools = encoder.pools
    setting = Setting(
        code=pools.code.buffer_info()[0],
        reals=pools.reals.buffer_info()[0],
        width=placer.geometry.width,
        real_bytes=placer.real_bytes,
        amplitudes=placer.geometry.amplitudes,
        evaluate=pools.address(routine("expressions", "evaluate")),
        bind=pools.address(routine("binder", "bind")),
        collect=pools.address(routine("binder", "collect")) if encoder.sweeps.accumulates else 0,
        backpropagate=pools.address(routine("expressions", "backpropagate")) if adjoint else 0,
        relax=relax_address(),
    )
    return Plan(
        module,
        placer.geometry,
        placer.real_bytes,
        setting,
        evolve,
        read,
        backward,
        returns_state,
        scratch=dict(encoder.sweeps.scratch),
        states=state_arrays(module, gradient=adjoint is not None),
        work=encoder.work,
        tiles=encoder.sweeps.tiles,
        driver=pools.address(routine("driver", "run")),
        memory=(pools.code, pools.reals, pools.functions),
    )


class _Encoder:
    def __init__(self, module: Module, placer: Placer, clock: Clock | None) -> None:
        self.geometry, self._clock = placer.geometry, clock
        self.pools = Pools(self.geometry.width)
        self.sweeps = SweepEncoder(module, placer, self.pools)
        self.sweeps.need(ARRAY.frame, 8 * (records.FRAME_SIZE + result_array(len(module.readouts))))
        self.sweeps.need(ARRAY.matrices, 4 * 16 * records.LARGEST_BLOCK**2)
        self.work = 0.0

    def finish(self, instructions: list[Instruction]) -> int:
        return self.pools.records([*instructions, Instruction(records.END)])

    def body(self, body: Iterable[Node], role: Role, repeats: float = 1) -> list[Instruction]:
        instructions = []
        for node in body:
            if isinstance(node, Sweep):
                record, work = self.sweeps.encode(node, role)
                self.work += repeats * work
                instructions += self._timed(node, Instruction(records.RUN_SWEEP, record))
                continue
            assert isinstance(node, Loop)
            if node.count:
                self.sweeps.need(ARRAY.counters, 8 * (node.counter + 1))
                inner = self.body(node.body, role, repeats * float(node.count))
                first, last, step = (node.count - 1, 0, -1) if role.paired else (0, node.count - 1, 1)
                jump = -(len(inner) + 1) * records.INSTRUCTION_SIZE
                instructions += [
                    Instruction(records.ENTER_LOOP, node.counter, first),
                    *inner,
                    Instruction(records.REPEAT_LOOP, node.counter, last, step, jump),
                ]
        return instructions

    def _timed(self, sweep: Sweep, run: Instruction) -> list[Instruction]:
        if self._clock is None:
            return [run]
        callback, sweeps = self._clock
        sweeps.append(sweep)
        stamp = Instruction(
            records.CALL, self.pools.address(routine("clock", "stamp")), self.pools.shared((callback,))
        )
        return [stamp._replace(step=STARTING), run, stamp._replace(step=len(sweeps) - 1)]

    def readouts(self, readouts: Iterable[Readout], *, backward: bool) -> list[Instruction]:
        """Take the readouts or, for the backward pass, add their shares to the cotangent."""
        instructions = []
        for number, readout in enumerate(readouts):
            result = result_array(number)
            match readout.kind:
                case "expval":
                    instructions += self.body(readout.body, Role(backward, result=result, share=2 * backward))
                case "variance":
                    instructions += self._variance(readout.body, result, backward)
                case "state" if backward:
                    instructions.append(self.transfer(ARRAY.cotangent, result + 1, records.ADD_IN))
                case "state":
                    instructions.append(self.transfer(ARRAY.state, result, records.STORE))
                case "probabilities":
                    view = views.view(
                        ARRAY.state, result + backward, readout.wires, self.geometry, self.pools
                    )
                    self.sweeps.need(ARRAY.sums, 8 * view.chunk_size)
                    instructions.append(self._call("views", "marginal", view, backward))
                case "density" | "fidelity":
                    instructions.append(self._subsystem(readout, result, backward))
                case "samples" if not backward:
                    instructions.append(
                        self._call("sampling", "sample", SampleRecord(result, readout.size), 0)
                    )
        return instructions

    def _call(self, module: str, name: str, record: tuple[int, ...], request: int) -> Instruction:
        self.work += self.geometry.amplitudes
        address = self.pools.address(routine(module, name))
        return Instruction(records.CALL, address, self.pools.append(record), request)

    def transfer(self, state: int, array: int, request: int, sources: tuple[int, ...] = ()) -> Instruction:
        wires = np.argsort(sources).tolist() if sources else range(len(self.geometry.dims))
        return self._call(
            "views", "transfer", views.view(state, array, wires, self.geometry, self.pools), request
        )

    def _subsystem(self, readout: Readout, result: int, backward: bool) -> Instruction:
        rest = [wire for wire in self.geometry.layout if wire not in readout.wires]
        rows, columns = (views.offsets(wires, self.geometry, self.pools) for wires in (readout.wires, rest))
        if readout.kind == "density":
            self.sweeps.need(ARRAY.sums, 16 * rows.size * records.COLUMNS_AT_ONCE)
            self.work += self.geometry.vectors * rows.size
        record = SubsystemRecord(result, self.pools.append(rows), self.pools.append(columns))
        return self._call("subsystems", readout.kind, record, backward)

    def _variance(self, body: tuple[Node, ...], result: int, backward: bool) -> list[Instruction]:
        """See `native.variance` for the algebra."""
        instructions = [
            Instruction(records.CLEAR, ARRAY.spare),
            *self.body(body, Role(True, (ARRAY.state, ARRAY.spare), result)),
            self._call("variance", "variance", (result,), records.CENTRE),
        ]
        for request, share in (
            ((records.SUM_WITH_STATE, 1), (records.DIFFERENCE_FROM_STATE, -1)) if backward else ()
        ):
            instructions.append(self._call("variance", "variance", (result,), request))
            instructions += self.body(body, Role(True, (ARRAY.spare, ARRAY.cotangent), result, share))
        return instructions
