"""Put the instructions of a plan in order. Each back end encodes the single instructions in its own way."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from qcompile.backends.common.checkpoints import with_checkpoints
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY, NONE, TO_COTANGENT, Instruction
from qcompile.backends.common.plan import Plan, result_array, returns_state
from qcompile.backends.common.schedule import Schedule
from qcompile.backends.common.sweeps import Role, expval_role
from qcompile.ir.module import Exchange, Loop, Module, Node, Readout, Snapshot, Sweep
from qcompile.ir.transform import is_lossy


class _Stretch(NamedTuple):
    """The instructions from one snapshot to the next. No snapshot comes before the first stretch."""

    snapshot: int | None
    instructions: list[Instruction]


class Encoder(ABC):
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.module = schedule, schedule.forward
        self.geometry, self.real_bytes = schedule.placer.geometry, schedule.placer.real_bytes
        self.state_bytes = self.geometry.parts * self.real_bytes * self.geometry.amplitudes
        self._lossy: set[Instruction] = set()  # the backward sweeps that need a checkpoint of their input
        self._readouts_at: dict[int | None, list[int]] = defaultdict(list)
        for number, readout in enumerate(self.module.readouts):
            self._readouts_at[readout.at[0] if readout.at else None].append(number)

    @abstractmethod
    def sweep(self, sweep: Sweep, role: Role, repeats: float) -> list[Instruction]:
        """Run a sweep. `repeats` is how often the loops around it will run it."""

    @abstractmethod
    def switch_copy(self) -> Instruction:
        """Copy the state and work on the copy if the instruction's step is 1, or go back if it is -1."""

    @abstractmethod
    def variance_step(self, result: int, action: int) -> Instruction:
        """Do one of the steps around the sweeps of a variance."""

    @abstractmethod
    def transfer(self, state: int, array: int, action: int) -> Instruction:
        """Copy or add between a state and an array in NumPy's layout."""

    @abstractmethod
    def reduce(self, readout: Readout, result: int, backward: bool) -> Iterable[Instruction]:
        """Take a readout that needs no sweeps or, for the backward pass, seed the cotangent with it."""

    @abstractmethod
    def finish(self, instructions: list[Instruction]) -> int:
        """Store a list of instructions, and return its entry point."""

    def exchange(self, exchange: Exchange, arrays: tuple[int, ...]) -> Instruction:
        raise AssertionError("only the CPU's states are spread over ranks")

    def returned_body(self) -> list[Instruction]:
        """The forward body, for a state that is itself the result."""
        return self.body(self.module.body, Role())

    def variance_role(self, result: int, seed_factor: int) -> Role:
        return Role(True, (ARRAY.spare, ARRAY.cotangent), result, seed_factor)

    def plan(self) -> Plan:
        module, adjoint, request = self.module, self.schedule.backward, self.schedule.request
        returns = returns_state(module, request)
        start = self._start()
        stretches = [_Stretch(None, self.returned_body())] if returns else self._stretches(module, Role())
        body = [instruction for stretch in stretches for instruction in stretch.instructions]
        evolve = evolve_only = self.finish([*start, *body])
        if len(stretches) > 1:
            evolve = self.finish([*start, *self._with_snapshots(stretches, module)])
        read = self.finish([] if returns else [*self._readouts(module, at=None)])
        backward, copies = self._backward(adjoint, start, body) if adjoint else (NONE, 1)
        entry_points = evolve, evolve_only, read, backward
        return Plan(module, request, self.geometry, self.real_bytes, *entry_points, returns, copies)

    def outside_wires(self) -> list[int]:
        """The wires that index a given or a returned state, or a rank's slice of it."""
        wires = range(len(self.module.global_wires), len(self.module.dims))
        return [wire for wire in wires if not self.module.fresh >> wire & 1]

    def body(self, body: Iterable[Node], role: Role, repeats: float = 1) -> list[Instruction]:
        instructions = []
        for node in body:
            if isinstance(node, Sweep):
                instructions += self.sweep(node, role, repeats)
                if role.two_states and is_lossy(node):
                    self._lossy.add(instructions[-1])
            elif isinstance(node, Exchange):
                instructions.append(self.exchange(node, role.states_in_use))
            else:
                assert isinstance(node, Loop)
                instructions += self._loop(node, role, repeats)
        return instructions

    def _stretches(self, module: Module, role: Role) -> list[_Stretch]:
        stretches = [_Stretch(None, [])]
        for node in module.body:
            if isinstance(node, Snapshot):
                stretches.append(_Stretch(node.number, []))
            else:
                stretches[-1].instructions.extend(self.body([node], role))
        return stretches

    def _with_snapshots(self, stretches: list[_Stretch], module: Module) -> Iterator[Instruction]:
        for snapshot, instructions in stretches:
            if snapshot is not None:
                yield from self._readouts(module, snapshot)
            yield from instructions

    def _loop(self, loop: Loop, role: Role, repeats: float) -> list[Instruction]:
        if not loop.count:
            return []
        inner = self.body(loop.body, role, repeats * float(loop.count))
        first, last, step = (loop.count - 1, 0, -1) if role.is_backward else (0, loop.count - 1, 1)
        jump = -(len(inner) + 1) * records.INSTRUCTION_SIZE
        return [
            Instruction(records.ENTER_LOOP, loop.counter, first),
            *inner,
            Instruction(records.REPEAT_LOOP, loop.counter, last, step, jump),
        ]

    def _start(self) -> list[Instruction]:
        if self.module.start == "resumed":
            return []
        if self.module.start == "zero":
            first_amplitude = 1 if self.geometry.rank == 0 else 0
            return [Instruction(records.CLEAR, ARRAY.state, first_amplitude)]
        load = self.transfer(ARRAY.state, ARRAY.initial_state, records.LOAD)
        return [Instruction(records.CLEAR, ARRAY.state), load] if self.module.fresh else [load]

    def _backward(
        self, adjoint: Module, start: list[Instruction], body: list[Instruction]
    ) -> tuple[int, int]:
        """The entry point of the backward pass, and how many copies of the state it holds."""
        stretches = self._stretches(adjoint, Role(two_states=True))
        backward = [([*self._readouts(adjoint, snapshot)], sweeps) for snapshot, sweeps in stretches]
        instructions, copies = [Instruction(records.CLEAR, ARRAY.cotangent)], 1
        if self._lossy:
            ordered, copies = with_checkpoints(
                body, backward, self._lossy, self.switch_copy(), self.state_bytes
            )
            instructions += [*start, *ordered]
        else:
            instructions += [each for seeds, sweeps in backward for each in (*seeds, *sweeps)]
        if self.schedule.request.derivative == "by start":
            instructions.append(self.transfer(ARRAY.cotangent, ARRAY.initial_gradient, records.ADD_OUT))
        return self.finish(instructions), copies

    def _readouts(self, module: Module, at: int | None) -> Iterator[Instruction]:
        """Take the readouts at a snapshot, or at the end. In an adjoint module they seed the cotangent."""
        backward = module.adjoint
        for number in self._readouts_at[at]:
            readout, result = module.readouts[number], result_array(number)
            match readout.kind:
                case "expval" if not self.module.doubled:
                    yield from self.body(readout.body, expval_role(result, backward))
                case "variance":
                    yield from self._variance(readout.body, result, backward)
                case "state" if backward:
                    yield self.transfer(ARRAY.cotangent, result + TO_COTANGENT, records.ADD_IN)
                case "state":
                    yield self.transfer(ARRAY.state, result, records.STORE)
                case "samples" if backward:
                    pass  # shots have no gradient
                case _:
                    yield from self.reduce(readout, result, backward)

    def _variance(self, body: tuple[Node, ...], result: int, backward: bool) -> Iterator[Instruction]:
        """See `backends.cpu.native.variance` for the algebra."""
        yield Instruction(records.CLEAR, ARRAY.spare)
        yield from self.body(body, Role(True, (ARRAY.state, ARRAY.spare), result))
        yield self.variance_step(result, records.CENTRE)
        if backward:
            for action, seed_factor in ((records.SUM_WITH_STATE, 1), (records.DIFFERENCE_FROM_STATE, -1)):
                yield self.variance_step(result, action)
                yield from self.body(body, self.variance_role(result, seed_factor))
