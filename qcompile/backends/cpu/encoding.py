"""Encode a schedule as a plan that the native driver can run on the CPU."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from qcompile.backends.common import views
from qcompile.backends.common.encoding import Encoder
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY, TO_COTANGENT, Instruction, Setting
from qcompile.backends.common.plan import Plan, result_array
from qcompile.backends.common.pools import Pools
from qcompile.backends.common.schedule import Schedule
from qcompile.backends.common.sweeps import Role
from qcompile.backends.common.traces import TraceEncoder
from qcompile.backends.cpu.products import ProductEncoder
from qcompile.backends.cpu.routines import routine
from qcompile.backends.cpu.sweeps import CpuSweepEncoder
from qcompile.backends.cpu.threads import relax_address
from qcompile.ir.masks import Span
from qcompile.ir.module import Exchange, Kernel, Loop, Readout, Sweep
from qcompile.ir.transform import walk

_COPIED_TILE = 1 << 14
"""The amplitudes in a tile of a sweep that only changes the state's layout."""

ExchangeRoutine: TypeAlias = Callable[[Exchange, tuple[int, ...]], int]
"""For an exchange of some arrays, it gives the address of a routine that carries it out."""


@dataclass(frozen=True)
class CpuPlan(Plan):
    """Its entry points are positions in the code."""

    setting: Setting
    scratch: Mapping[int, int]
    """The bytes that each thread needs of each scratch array."""
    work: float
    """A rough count of vector operations for one row."""
    tiles: int
    """The most tiles in any sweep."""
    driver: int
    calls_back: bool
    """Whether it enters Python. On the main thread a signal's exception would be raised there, and lost."""
    memory: object
    """Keeps alive the pools and the machine code that the addresses here point to."""


class SweepTimer(NamedTuple):
    """Asks for a plan that calls back with `STARTING` before each sweep, and with its number after it."""

    callback: int
    sweeps: list[Sweep]
    """The encoder lists the sweeps here, by number."""


STARTING = -1


def encode(
    schedule: Schedule, *, timer: SweepTimer | None = None, exchange_routine: ExchangeRoutine | None = None
) -> CpuPlan:
    encoder = _CpuEncoder(schedule, timer, exchange_routine)
    plan, pools, sweeps = encoder.plan(), encoder.pools, encoder.sweeps
    # A routine that the plan never calls is not loaded, since a cold cache would have to compile it.
    setting = Setting(
        code=pools.code.buffer_info()[0],
        reals=pools.reals.buffer_info()[0],
        width=plan.geometry.width,
        real_bytes=plan.real_bytes,
        amplitudes=plan.geometry.amplitudes * plan.geometry.parts // 2,  # a real state is cleared in pairs
        evaluate=pools.routine("common.native.expressions.evaluate"),
        bind=pools.routine("cpu.native.binding.bind"),
        collect=pools.routine("cpu.native.binding.collect") if sweeps.has_sums else 0,
        backpropagate=pools.routine("common.native.expressions.backpropagate") if schedule.backward else 0,
        relax=relax_address(),
    )
    return CpuPlan(
        **vars(plan),
        setting=setting,
        scratch=dict(sweeps.scratch),
        work=encoder.work,
        tiles=sweeps.most_tiles,
        driver=pools.routine("cpu.native.driver.run"),
        calls_back=exchange_routine is not None,
        memory=(pools.code, pools.reals, pools.functions),
    )


class _CpuPools(Pools):
    def routine(self, path: str) -> int:
        return self.address(routine(path))

    def block_routine(self) -> int:
        return self.routine("common.native.blocks.block")

    def sum_routine(self) -> int:
        return self.routine("common.native.sums.combine")


class _CpuEncoder(Encoder):
    def __init__(
        self, schedule: Schedule, timer: SweepTimer | None, exchange_routine: ExchangeRoutine | None
    ) -> None:
        super().__init__(schedule)
        self._timer, self._exchange_routine = timer, exchange_routine
        self.work = 0.0
        self.pools = _CpuPools(self.geometry.width)
        self.sweeps = CpuSweepEncoder(self.module, schedule.placer, self.pools)
        self.sweeps.need(ARRAY.frame, 8 * (records.FRAME_SIZE + result_array(len(self.module.readouts))))
        self.sweeps.need(ARRAY.matrices, records.MATRICES_BYTES)
        for node in walk(self.module.body):
            if isinstance(node, Loop):
                self.sweeps.need(ARRAY.counters, 8 * (node.counter + 1))

    def finish(self, instructions: list[Instruction]) -> int:
        return self.pools.records([*instructions, Instruction(records.END)])

    def returned_body(self) -> list[Instruction]:
        nodes = self.module.body
        if not (nodes and isinstance(nodes[-1], Sweep)):  # an empty kernel then changes the layout in place
            strides = self.geometry.strides
            lowest = takewhile(lambda wire: strides[wire] < _COPIED_TILE, self.geometry.outer_wires)
            nodes += (Sweep(Span(1 << wire for wire in lowest).reduced(), (Kernel((), ()),)),)
        return self.body(nodes[:-1], Role()) + self.body(nodes[-1:], Role(interleaves=True))

    def sweep(self, sweep: Sweep, role: Role, repeats: float) -> list[Instruction]:
        record, work = self.sweeps.encode(sweep, role)
        self.work += repeats * work
        run = Instruction(records.RUN_SWEEP, record)
        if self._timer is None:
            return [run]
        callback, sweeps = self._timer
        sweeps.append(sweep)
        stamp = self.pools.routine("cpu.native.clock.stamp"), self.pools.shared((callback,))
        return [
            Instruction(records.CALL, *stamp, STARTING),
            run,
            Instruction(records.CALL, *stamp, len(sweeps) - 1),
        ]

    def exchange(self, exchange: Exchange, arrays: tuple[int, ...]) -> Instruction:
        assert self._exchange_routine is not None
        return Instruction(records.CALL, self._exchange_routine(exchange, arrays))

    def switch_copy(self) -> Instruction:
        return self._call("checkpoints.switch", (self.state_bytes,))

    def variance_step(self, result: int, action: int) -> Instruction:
        return self._call("variance.variance", (result,), action)

    def transfer(self, state: int, array: int, action: int) -> Instruction:
        view = views.view(state, array, self.outside_wires(), self.geometry, self.pools, sums=False)
        return self._call("views.transfer", view, action)

    def reduce(self, readout: Readout, result: int, backward: bool) -> Iterator[Instruction]:
        if self.module.doubled:
            traces = TraceEncoder(self.module, self.geometry, self.sweeps, self.pools)
            for trace in traces.encode(readout, result, backward):
                yield self._call("traces.trace", trace, backward)
        elif readout.kind == "samples":
            yield self._call("sampling.sample", (result,))
        elif readout.kind == "probabilities":
            array = result + TO_COTANGENT if backward else result
            view = views.view(ARRAY.state, array, readout.wires, self.geometry, self.pools, sums=True)
            self.sweeps.need(ARRAY.sums, 8 * view.chunk_size)
            yield self._call("views.marginal", view, backward)
        elif readout.kind == "density":
            products = ProductEncoder(self.geometry, self.real_bytes, self.sweeps, self.pools)
            encode_product = products.backward if backward else products.forward
            product = encode_product(readout.wires, result)
            self.work += self.geometry.vectors * product.levels
            yield self._call("products.density_backward" if backward else "products.density", product)
        else:
            record = views.fidelity(result, readout.wires, self.geometry, self.pools)
            yield self._call("subsystems.fidelity", record, backward)

    def _call(self, name: str, record: tuple[int, ...], action: int = 0) -> Instruction:
        """Call a routine of `cpu.native` that makes about one pass over the state."""
        self.work += self.geometry.amplitudes
        address = self.pools.routine(f"cpu.native.{name}")
        return Instruction(records.CALL, address, self.pools.append(record), action)
