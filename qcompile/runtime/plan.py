"""Encode scheduled modules as a plan that the native driver can run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from qcompile.codegen.placement import Placer
from qcompile.ir.geometry import Geometry
from qcompile.ir.masks import Span
from qcompile.ir.module import Kernel, Loop, Module, Node, Readout, Sweep
from qcompile.ir.transform import is_lossy
from qcompile.runtime import views
from qcompile.runtime.checkpoints import rewinding
from qcompile.runtime.native import records
from qcompile.runtime.native.records import ARRAY, Instruction, Setting, SubsystemRecord
from qcompile.runtime.pools import Pools
from qcompile.runtime.routines import routine
from qcompile.runtime.sweeps import Role, SweepEncoder
from qcompile.runtime.threads import relax_address
from qcompile.runtime.traces import TraceEncoder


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
    copies: int
    """Of the state. With more than one, the backward pass runs forward itself, from the start."""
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


def _copying_sweep(geometry: Geometry) -> Sweep:
    """A sweep with no operations, for a last kernel to change the layout in place."""
    lowest = takewhile(lambda wire: geometry.strides[wire] < 1 << 14, geometry.outer_wires)
    return Sweep(Span(1 << wire for wire in lowest).reduced(), (Kernel((), ()),))


def encode(
    module: Module, adjoint: Module | None, placer: Placer, *, to_start: bool, clock: Clock | None = None
) -> Plan:
    """With `to_start`, the backward pass ends by adding the cotangent to `initial_gradient`."""
    encoder = _Encoder(module, placer, clock)
    returns_state = (
        adjoint is None
        and [readout.kind for readout in module.readouts] == ["state"]
        and module.layout == tuple(range(len(module.dims)))
    )
    nodes = module.body
    if returns_state and not (nodes and isinstance(nodes[-1], Sweep)):
        nodes += (_copying_sweep(placer.geometry),)
    start = encoder.start()
    body = encoder.body(nodes[:-1], Role()) + encoder.body(nodes[-1:], Role(interleaves=returns_state))
    evolve = encoder.finish([*start, *body])
    read = encoder.finish([] if returns_state else encoder.readouts(module.readouts, backward=False))
    backward, copies = -1, 1
    if adjoint is not None:
        seed = [
            Instruction(records.CLEAR, ARRAY.cotangent),
            *encoder.readouts(adjoint.readouts, backward=True),
        ]
        undo = encoder.body(adjoint.body, Role(paired=True))
        if encoder.lossy:
            state_bytes = 2 * placer.real_bytes * placer.geometry.amplitudes
            switch = encoder.call("checkpoints", "switch", (state_bytes,), 0)
            undo, copies = rewinding(body, seed, undo, encoder.lossy, switch, state_bytes)
        if to_start:
            undo.append(encoder.transfer(ARRAY.cotangent, ARRAY.initial_gradient, records.ADD_OUT))
        backward = encoder.finish([*(start if encoder.lossy else seed), *undo])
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
        copies,
        scratch=dict(encoder.sweeps.scratch),
        states=state_arrays(module, gradient=adjoint is not None),
        work=encoder.work,
        tiles=encoder.sweeps.tiles,
        driver=pools.address(routine("driver", "run")),
        memory=(pools.code, pools.reals, pools.functions),
    )


class _Encoder:
    def __init__(self, module: Module, placer: Placer, clock: Clock | None) -> None:
        self.geometry, self._module, self._clock = placer.geometry, module, clock
        self.pools = Pools(self.geometry.width)
        self.sweeps = SweepEncoder(module, placer, self.pools)
        self.sweeps.need(ARRAY.frame, 8 * (records.FRAME_SIZE + result_array(len(module.readouts))))
        self.sweeps.need(ARRAY.matrices, 4 * 16 * records.LARGEST_BLOCK**2)
        self.work = 0.0
        self.lossy: set[Instruction] = set()
        """The backward sweeps that need their input."""

    def start(self) -> list[Instruction]:
        module = self._module
        if module.start != "given":
            return [Instruction(records.CLEAR, ARRAY.state, 1)] if module.start == "zero" else []
        load = self.transfer(ARRAY.state, ARRAY.initial_state, records.LOAD)
        return [Instruction(records.CLEAR, ARRAY.state), load] if module.fresh else [load]

    def finish(self, instructions: list[Instruction]) -> int:
        return self.pools.records([*instructions, Instruction(records.END)])

    def body(self, body: Iterable[Node], role: Role, repeats: float = 1) -> list[Instruction]:
        instructions = []
        for node in body:
            if isinstance(node, Sweep):
                record, work = self.sweeps.encode(node, role)
                self.work += repeats * work
                instructions += self._timed(node, run := Instruction(records.RUN_SWEEP, record))
                if role.paired and is_lossy(node):
                    self.lossy.add(run)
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
                case _ if self._module.doubled:
                    traces = TraceEncoder(self._module, self.geometry, self.sweeps, self.pools)
                    for record in traces.encode(readout, result, backward):
                        instructions.append(self.call("traces", "trace", record, backward))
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
                        ARRAY.state, result + backward, readout.wires, self.geometry, self.pools, sums=True
                    )
                    self.sweeps.need(ARRAY.sums, 8 * view.chunk_size)
                    instructions.append(self.call("views", "marginal", view, backward))
                case "density" | "fidelity":
                    instructions.append(self._subsystem(readout, result, backward))
                case "samples" if not backward:
                    instructions.append(self.call("sampling", "sample", (result,), 0))
        return instructions

    def call(self, module: str, name: str, record: tuple[int, ...], request: int) -> Instruction:
        self.work += self.geometry.amplitudes
        address = self.pools.address(routine(module, name))
        return Instruction(records.CALL, address, self.pools.append(record), request)

    def transfer(self, state: int, array: int, request: int) -> Instruction:
        module = self._module
        wires = [wire for wire in range(len(module.dims)) if not module.fresh >> wire & 1]
        view = views.view(state, array, wires, self.geometry, self.pools, sums=False)
        return self.call("views", "transfer", view, request)

    def _subsystem(self, readout: Readout, result: int, backward: bool) -> Instruction:
        rest = [wire for wire in self.geometry.stored if wire not in readout.wires]
        rows, columns = (
            views.offsets([views.multiples(wire, self.geometry) for wire in wires], self.pools)
            for wires in (readout.wires, rest)
        )
        if readout.kind == "density":
            self.sweeps.need(ARRAY.sums, 16 * rows.size * records.COLUMNS_AT_ONCE)
            self.work += self.geometry.vectors * rows.size
        record = SubsystemRecord(result, self.pools.append(rows), self.pools.append(columns))
        return self.call("subsystems", readout.kind, record, backward)

    def _variance(self, body: tuple[Node, ...], result: int, backward: bool) -> list[Instruction]:
        """See `native.variance` for the algebra."""
        instructions = [
            Instruction(records.CLEAR, ARRAY.spare),
            *self.body(body, Role(True, (ARRAY.state, ARRAY.spare), result)),
            self.call("variance", "variance", (result,), records.CENTRE),
        ]
        for request, share in (
            ((records.SUM_WITH_STATE, 1), (records.DIFFERENCE_FROM_STATE, -1)) if backward else ()
        ):
            instructions.append(self.call("variance", "variance", (result,), request))
            instructions += self.body(body, Role(True, (ARRAY.spare, ARRAY.cotangent), result, share))
        return instructions
