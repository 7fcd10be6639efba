"""Encode scheduled modules as a plan that the native driver can run on the CPU."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from qcompile.backends.common import views
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY, Instruction, Setting, SubsystemRecord
from qcompile.backends.common.plan import Encoder, Plan, result_array
from qcompile.backends.common.pools import Pools
from qcompile.backends.common.sweeps import Role, SweepEncoder
from qcompile.backends.common.traces import TraceEncoder
from qcompile.backends.cpu.threads import relax_address
from qcompile.codegen.placement import Placer
from qcompile.ir.masks import Span
from qcompile.ir.module import Exchange, Kernel, Loop, Module, Readout, Sweep
from qcompile.ir.transform import walk

_COPIED_TILE = 1 << 14
_MODULES = {
    "switch": "checkpoints",
    "variance": "variance",
    "transfer": "views",
    "marginal": "views",
    "sample": "sampling",
    "density": "subsystems",
    "fidelity": "subsystems",
    "trace": "traces",
}
"""Where each routine lies in `runtime.native`."""


@dataclass(frozen=True)
class NativePlan(Plan):
    """Its lists of instructions are named by their positions in the code."""

    setting: Setting
    scratch: Mapping[int, int]
    """The bytes that each thread needs of each scratch array."""
    work: float
    """A rough count of vector operations for one row."""
    tiles: int
    driver: int
    calls_back: bool
    """Whether it enters Python. On the main thread a signal's exception would be raised there, and lost."""
    memory: object
    """Keeps alive the pools and the machine code that the addresses here point to."""


class Clock(NamedTuple):
    """Asks for a plan that calls back with `STARTING` before each sweep, and with its number after it."""

    callback: int
    sweeps: list[Sweep]
    """The encoder lists the sweeps here, by number."""


STARTING = -1
Courier = Callable[[Exchange, tuple[int, ...]], int]
"""For an exchange of some arrays, the address of a routine that carries it out."""


def encode(
    module: Module,
    adjoint: Module | None,
    placer: Placer,
    *,
    to_start: bool,
    clock: Clock | None = None,
    courier: Courier | None = None,
) -> NativePlan:
    encoder = _NativeEncoder(module, placer, clock, courier)
    plan, pools = encoder.plan(adjoint, to_start=to_start), encoder.pools
    setting = Setting(
        code=pools.code.buffer_info()[0],
        reals=pools.reals.buffer_info()[0],
        width=placer.geometry.width,
        real_bytes=placer.real_bytes,
        amplitudes=placer.geometry.amplitudes,
        evaluate=pools.routine("expressions", "evaluate"),
        bind=pools.routine("binder", "bind"),
        collect=pools.routine("binder", "collect") if encoder.sweeps.accumulates else 0,
        backpropagate=pools.routine("expressions", "backpropagate") if adjoint else 0,
        relax=relax_address(),
    )
    return NativePlan(
        **vars(plan),
        setting=setting,
        scratch=dict(encoder.sweeps.scratch),
        work=encoder.work,
        tiles=encoder.sweeps.tiles,
        driver=pools.routine("driver", "run"),
        calls_back=courier is not None,
        memory=(pools.code, pools.reals, pools.functions),
    )


class _NativeEncoder(Encoder):
    def __init__(self, module: Module, placer: Placer, clock: Clock | None, courier: Courier | None) -> None:
        super().__init__(module, placer.geometry, placer.real_bytes)
        self._clock, self._courier = clock, courier
        self.pools = Pools(self.geometry.width)
        self.sweeps = SweepEncoder(module, placer, self.pools)
        self.sweeps.need(ARRAY.frame, 8 * (records.FRAME_SIZE + result_array(len(module.readouts))))
        self.sweeps.need(ARRAY.matrices, records.MATRICES_BYTES)
        for node in walk(module.body):
            if isinstance(node, Loop):
                self.sweeps.need(ARRAY.counters, 8 * (node.counter + 1))
        self.work = 0.0

    def finish(self, instructions: list[Instruction]) -> int:
        return self.pools.records([*instructions, Instruction(records.END)])

    def returned_body(self) -> list[Instruction]:
        nodes = self.module.body
        if not (nodes and isinstance(nodes[-1], Sweep)):  # an empty kernel then changes the layout in place
            lowest = takewhile(
                lambda wire: self.geometry.strides[wire] < _COPIED_TILE, self.geometry.outer_wires
            )
            nodes += (Sweep(Span(1 << wire for wire in lowest).reduced(), (Kernel((), ()),)),)
        return self.body(nodes[:-1], Role()) + self.body(nodes[-1:], Role(interleaves=True))

    def sweep(self, sweep: Sweep, role: Role, repeats: float) -> list[Instruction]:
        record, work = self.sweeps.encode(sweep, role)
        self.work += repeats * work
        run = Instruction(records.RUN_SWEEP, record)
        if self._clock is None:
            return [run]
        callback, sweeps = self._clock
        sweeps.append(sweep)
        stamp = Instruction(
            records.CALL, self.pools.routine("clock", "stamp"), self.pools.shared((callback,))
        )
        return [stamp._replace(step=STARTING), run, stamp._replace(step=len(sweeps) - 1)]

    def exchange(self, exchange: Exchange, arrays: tuple[int, ...]) -> Instruction:
        assert self._courier is not None
        return Instruction(records.CALL, self._courier(exchange, arrays))

    def call(self, name: str, record: tuple[int, ...], request: int) -> Instruction:
        self.work += self.geometry.amplitudes
        return Instruction(
            records.CALL, self.pools.routine(_MODULES[name], name), self.pools.append(record), request
        )

    def transfer(self, state: int, array: int, request: int) -> Instruction:
        view = views.view(state, array, self.outside_wires(), self.geometry, self.pools, sums=False)
        return self.call("transfer", view, request)

    def reduce(self, readout: Readout, result: int, backward: bool) -> Iterator[Instruction]:
        if self.module.doubled:
            traces = TraceEncoder(self.module, self.geometry, self.sweeps, self.pools)
            yield from (
                self.call("trace", record, backward) for record in traces.encode(readout, result, backward)
            )
        elif readout.kind == "samples":
            yield self.call("sample", (result,), 0)
        elif readout.kind == "probabilities":
            view = views.view(
                ARRAY.state, result + backward, readout.wires, self.geometry, self.pools, sums=True
            )
            self.sweeps.need(ARRAY.sums, 8 * view.chunk_size)
            yield self.call("marginal", view, backward)
        else:
            rows, columns = views.split(readout.wires, self.geometry, self.pools)
            if readout.kind == "density":
                self.sweeps.need(ARRAY.sums, 16 * rows.size * records.COLUMNS_AT_ONCE)
                self.work += self.geometry.vectors * rows.size
            record = SubsystemRecord(result, self.pools.append(rows), self.pools.append(columns))
            yield self.call(readout.kind, record, backward)
