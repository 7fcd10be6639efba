"""Plans, and the part of their encoding that every back end shares: the order of what has to run."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from qcompile.backends.common.checkpoints import rewinding
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY, Instruction
from qcompile.backends.common.sweeps import Role
from qcompile.ir.geometry import Geometry
from qcompile.ir.module import Exchange, Loop, Module, Node, Readout, Sweep
from qcompile.ir.transform import is_lossy


def result_array(readout: int) -> int:
    """The number of a readout's result. Next come its cotangent or random numbers, and its constant."""
    return len(ARRAY) + 3 * readout


@dataclass(frozen=True)
class Plan:
    module: Module
    """The forward module."""
    geometry: Geometry
    real_bytes: int
    evolve: int
    read: int
    backward: int
    """Name three lists of instructions: they evolve the state, take the readouts from it, and seed and run
    the backward pass. The last is -1 in a plan with no gradient."""
    returns_state: bool
    """Whether the last kernel leaves the state in NumPy's layout, so that it is the result, uncopied."""
    copies: int
    """Of the state. With more than one, the backward pass runs forward itself, from the start."""

    @property
    def state_bytes(self) -> int:
        return 2 * self.real_bytes * self.geometry.amplitudes

    @property
    def states(self) -> tuple[int, ...]:
        """The arrays of the state's size."""
        return state_arrays(self.module, gradient=self.backward >= 0)


def state_arrays(module: Module, *, gradient: bool) -> tuple[int, ...]:
    has_variance = any(readout.kind == "variance" for readout in module.readouts)
    return (ARRAY.state, *[ARRAY.cotangent] * gradient, *[ARRAY.spare] * has_variance)


def returns_state(module: Module, *, gradient: bool) -> bool:
    """Whether the state's own array can be the result."""
    kinds = [readout.kind for readout in module.readouts]
    in_order = module.layout == tuple(range(len(module.dims)))
    return not gradient and kinds == ["state"] and in_order and not module.fresh


class Encoder(ABC):
    def __init__(self, module: Module, geometry: Geometry, real_bytes: int) -> None:
        self.module, self.geometry, self.real_bytes = module, geometry, real_bytes
        self._lossy: set[Instruction] = set()  # the backward sweeps that need their input

    @abstractmethod
    def sweep(self, sweep: Sweep, role: Role, repeats: float) -> list[Instruction]: ...

    @abstractmethod
    def call(self, name: str, record: tuple[int, ...], request: int) -> Instruction:
        """Run "switch" or "variance"."""

    @abstractmethod
    def transfer(self, state: int, array: int, request: int) -> Instruction: ...

    @abstractmethod
    def reduce(self, readout: Readout, result: int, backward: bool) -> Iterable[Instruction]:
        """A readout that takes no sweeps."""

    def exchange(self, exchange: Exchange, arrays: tuple[int, ...]) -> Instruction:
        raise AssertionError("only the CPU's states are spread over ranks")

    @abstractmethod
    def finish(self, instructions: list[Instruction]) -> int: ...

    def returned_body(self) -> list[Instruction]:
        """The forward body, if the state that it leaves is the result."""
        return self.body(self.module.body, Role())

    def variance_role(self, result: int, share: int) -> Role:
        return Role(True, (ARRAY.spare, ARRAY.cotangent), result, share)

    def plan(self, adjoint: Module | None, *, to_start: bool) -> Plan:
        """With `to_start`, the backward pass ends by adding the cotangent to `initial_gradient`."""
        module = self.module
        returns = returns_state(module, gradient=adjoint is not None)
        start = self._start()
        body = self.returned_body() if returns else self.body(module.body, Role())
        evolve = self.finish([*start, *body])
        read = self.finish([] if returns else [*self._readouts(module.readouts, backward=False)])
        backward, copies = -1, 1
        if adjoint is not None:
            seed = [
                Instruction(records.CLEAR, ARRAY.cotangent),
                *self._readouts(adjoint.readouts, backward=True),
            ]
            undo = self.body(adjoint.body, Role(paired=True))
            if self._lossy:
                state_bytes = 2 * self.real_bytes * self.geometry.amplitudes
                switch = self.call("switch", (state_bytes,), 0)
                undo, copies = rewinding(body, seed, undo, self._lossy, switch, state_bytes)
            if to_start:
                undo.append(self.transfer(ARRAY.cotangent, ARRAY.initial_gradient, records.ADD_OUT))
            backward = self.finish([*(start if self._lossy else seed), *undo])
        return Plan(module, self.geometry, self.real_bytes, evolve, read, backward, returns, copies)

    def outside_wires(self) -> list[int]:
        """The wires that index a given or a returned state, or a rank's slice of it."""
        wires = range(len(self.module.global_wires), len(self.module.dims))
        return [wire for wire in wires if not self.module.fresh >> wire & 1]

    def _start(self) -> list[Instruction]:
        if self.module.start != "given":
            first = int(not self.geometry.rank)
            return [Instruction(records.CLEAR, ARRAY.state, first)] if self.module.start == "zero" else []
        load = self.transfer(ARRAY.state, ARRAY.initial_state, records.LOAD)
        return [Instruction(records.CLEAR, ARRAY.state), load] if self.module.fresh else [load]

    def body(self, body: Iterable[Node], role: Role, repeats: float = 1) -> list[Instruction]:
        instructions = []
        for node in body:
            if isinstance(node, Sweep):
                instructions += self.sweep(node, role, repeats)
                if role.paired and is_lossy(node):
                    self._lossy.add(instructions[-1])
                continue
            if isinstance(node, Exchange):
                instructions.append(self.exchange(node, role.states[: 1 + role.paired]))
                continue
            assert isinstance(node, Loop)
            if node.count:
                inner = self.body(node.body, role, repeats * float(node.count))
                first, last, step = (node.count - 1, 0, -1) if role.paired else (0, node.count - 1, 1)
                jump = -(len(inner) + 1) * records.INSTRUCTION_SIZE
                instructions += [
                    Instruction(records.ENTER_LOOP, node.counter, first),
                    *inner,
                    Instruction(records.REPEAT_LOOP, node.counter, last, step, jump),
                ]
        return instructions

    def _readouts(self, readouts: Iterable[Readout], *, backward: bool) -> Iterator[Instruction]:
        """Take the readouts or, for the backward pass, add their shares to the cotangent."""
        for number, readout in enumerate(readouts):
            result = result_array(number)
            match readout.kind:
                case "expval" if not self.module.doubled:
                    yield from self.body(readout.body, Role(backward, result=result, share=2 * backward))
                case "variance":
                    yield from self._variance(readout.body, result, backward)
                case "state" if backward:
                    yield self.transfer(ARRAY.cotangent, result + 1, records.ADD_IN)
                case "state":
                    yield self.transfer(ARRAY.state, result, records.STORE)
                case kind if not (backward and kind == "samples"):
                    yield from self.reduce(readout, result, backward)

    def _variance(self, body: tuple[Node, ...], result: int, backward: bool) -> Iterator[Instruction]:
        """See `native.variance` for the algebra."""
        yield Instruction(records.CLEAR, ARRAY.spare)
        yield from self.body(body, Role(True, (ARRAY.state, ARRAY.spare), result))
        yield self.call("variance", (result,), records.CENTRE)
        if backward:
            for request, share in ((records.SUM_WITH_STATE, 1), (records.DIFFERENCE_FROM_STATE, -1)):
                yield self.call("variance", (result,), request)
                yield from self.body(body, self.variance_role(result, share))
