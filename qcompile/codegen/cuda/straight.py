"""Emit a sweep as straight-line code, around the arithmetic that the CPU's kernels use too."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from llvmlite import ir

from qcompile.codegen.arithmetic import Arithmetic, Complex, Registers, Value
from qcompile.codegen.cuda.calling import ARGUMENTS, HEADER, WARP
from qcompile.codegen.cuda.indices import Index, SelectorValues
from qcompile.codegen.cuda.machine import LONG, WORD, Machine
from qcompile.codegen.cuda.straight_shapes import (
    Affine,
    Place,
    StraightPhase,
    StraightStep,
    StraightSweep,
)
from qcompile.codegen.cuda.warp_sums import WarpSums
from qcompile.codegen.shapes import PauliStep, RescaleStep

NAME = "sweep"
_TRUE = ir.IntType(1)(1)


def emit_straight_sweep(shape: StraightSweep) -> str:
    """The text of an LLVM module, whose kernel takes the arguments that every other kernel does."""
    module = ir.Module(NAME)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [LONG] * ARGUMENTS), NAME)
    function.calling_convention = "ptx_kernel"
    builder = ir.IRBuilder(function.append_basic_block("entry"))
    _Sweep(shape, Machine(builder), function).emit()
    builder.ret_void()
    bounds = f'"nvvm.maxntid"="{shape.threads * shape.rows}" "nvvm.minctasm"="{shape.blocks}"'
    return str(module).replace(")\n{", f") {bounds}\n{{", 1)  # llvmlite has no such attributes


class _Selecting(Arithmetic):
    """Threads of one warp may differ in a control, so a step always runs, and its result is selected."""

    def controlled(
        self, condition: Value, states: list[Registers], run: Callable[[], list[Registers]]
    ) -> list[Registers]:
        return [
            [self.select(condition, new, old) for new, old in zip(after, before, strict=True)]
            for after, before in zip(run(), states, strict=True)
        ]


class _Sweep:
    def __init__(self, shape: StraightSweep, machine: Machine, function: ir.Function) -> None:
        self.shape, self.machine = shape, machine
        self.builder = builder = machine.builder
        self.real = ir.FloatType() if shape.real_bytes == 4 else ir.DoubleType()
        self.arithmetic = _Selecting(builder, self.real)
        self.header, _, scratch, self.checkpoint, first_tile = function.args[:5]
        self.block, in_block = machine.special("ctaid.x"), machine.special("tid.x")
        self.tile = Index(builder.add(self.block, builder.trunc(first_tile, WORD)), shape.tile_extents)
        self.thread = builder.and_(in_block, WORD(shape.threads - 1))
        self.row = builder.zext(machine.special("ctaid.z"), LONG)
        self.shared_start, self.is_live = WORD(0), _TRUE
        if shape.rows > 1:
            # The last block may have room for rows that do not exist. Their threads repeat another's work.
            own = builder.udiv(in_block, WORD(shape.threads))
            row = builder.add(builder.mul(self.row, LONG(shape.rows)), builder.zext(own, LONG))
            self.is_live = builder.icmp_unsigned("<", row, self.field(HEADER.rows))
            self.row = builder.select(self.is_live, row, LONG(0))
            self.shared_start = builder.mul(own, WORD(shape.shared_bytes))
        self.scratch = builder.add(self.array(shape.scratch_array), scratch)
        self.sums_start, self.first_sum = self.array(shape.sums_array), 0

    def field(self, number: int) -> Value:
        return self.machine.constant(self.builder.add(self.header, LONG(8 * number)), LONG)

    def array(self, number: int) -> Value:
        builder = self.builder
        start, by_batch_row, by_row = (self.field(len(HEADER) + 3 * number + part) for part in range(3))
        in_batch = builder.add(self.field(HEADER.first_row), self.row)
        return builder.add(
            start, builder.add(builder.mul(in_batch, by_batch_row), builder.mul(self.row, by_row))
        )

    def emit(self) -> None:
        for number, phase in enumerate(self.shape.phases):
            if number and any(self.shape.phases[number - 1].targets):
                self.machine.barrier()
            with self.rounds(math.prod(phase.thread_extents)) as (iteration, is_live, is_first_round):
                _Phase(self, phase, Index(iteration, phase.thread_extents), is_live, is_first_round).emit()
            self.first_sum += sum(step.sums for step in phase.steps)

    @contextmanager
    def rounds(self, iterations: int) -> Iterator[tuple[Value, Value, Value]]:
        """Repeat the code of the `with` block until the threads have done all of a phase's iterations.

        It gives a thread's iteration, whether that iteration exists, and whether this is the first round.
        With qubits there is nearly always one iteration for each thread. With qudits there may be fewer, or
        more. A thread without one still runs the code, because every lane must take part in a shuffle.
        """
        builder, threads, before = self.builder, self.shape.threads, self.builder.block
        if iterations == threads:
            yield self.thread, self.is_live, _TRUE
            return
        top = builder.append_basic_block("round")
        builder.branch(top)
        builder.position_at_end(top)
        start = builder.phi(WORD)
        iteration = builder.add(start, self.thread)
        exists = builder.icmp_unsigned("<", iteration, WORD(iterations))
        is_first = builder.icmp_unsigned("==", start, WORD(0)) if iterations > threads else _TRUE
        yield builder.select(exists, iteration, WORD(0)), builder.and_(exists, self.is_live), is_first
        following, after = builder.add(start, WORD(threads)), builder.append_basic_block("done")
        start.add_incoming(WORD(0), before)
        start.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_unsigned("<", following, WORD(iterations)), top, after)
        builder.position_at_end(after)


class _Phase:
    def __init__(
        self, sweep: _Sweep, phase: StraightPhase, iteration: Index, is_live: Value, is_first_round: Value
    ) -> None:
        self.sweep, self.phase, self.builder = sweep, phase, sweep.builder
        self._iteration, self._is_live, self._is_first_round = iteration, is_live, is_first_round
        self.registers = range(math.prod(phase.slot_extents))
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Make the assembler compute addresses anew, or it keeps dozens in registers and spills amplitudes.

        A shuffle by distance 0 returns the thread's own number, but the assembler cannot tell that.
        """
        number = self.sweep.machine.shuffle(self._iteration.number, 0)
        self._iteration, self.selector = self._iteration._replace(number=number), cache(self._selector)

    def _selector(self, selector: Affine, kind: ir.IntType) -> SelectorValues:
        tile, slot_extents = self.sweep.tile, self.phase.slot_extents
        return SelectorValues(self.builder, kind, selector, self._iteration, tile, slot_extents)

    def emit(self) -> None:
        sweep, phase, builder, machine = self.sweep, self.phase, self.builder, self.sweep.machine
        states = [self._load(place) for place in phase.sources]
        sums = WarpSums(machine, sweep.thread, min(sweep.shape.threads, WARP), self._write_sum)
        rescalings = [step for step in phase.steps if isinstance(step.shape, RescaleStep)]
        for step in phase.steps:
            operands = _Operands(self, step, always_rescales=any(step is last for last in rescalings[-1:]))
            states = sweep.arithmetic.step(step.shape, phase.mode, states, operands)
            for share in operands.shares():
                is_live = self._is_live
                sums.add(share if is_live is _TRUE else builder.select(is_live, share, sweep.arithmetic.zero))
        sums.flush()
        self._start_afresh()
        targets = [
            (state, self._pointers(place))
            for state, place in zip(states, phase.targets, strict=True)
            if place
        ]
        with builder.if_then(self._is_live):
            for state, pointers in targets:
                for value, pointer in zip(state, pointers, strict=True):
                    machine.store_pair(value, pointer)

    def _load(self, place: Place) -> Registers:
        """A thread that has no iteration takes zeros. Reading shared memory would race with its owner."""
        sweep, builder, pointers = self.sweep, self.builder, self._pointers(place)
        if place.memory != "shared" or math.prod(self.phase.thread_extents) % sweep.shape.threads == 0:
            return list(map(sweep.machine.load_pair, pointers))
        before = builder.block
        with builder.if_then(self._is_live):
            loaded, inside = list(map(sweep.machine.load_pair, pointers)), builder.block

        def or_zero(part: Value) -> Value:
            merged = builder.phi(sweep.real)
            merged.add_incoming(part, inside)
            merged.add_incoming(sweep.arithmetic.zero, before)
            return merged

        return [Complex(*map(or_zero, value)) for value in loaded]

    def _pointers(self, place: Place) -> list[Value]:
        sweep, builder, machine = self.sweep, self.builder, self.sweep.machine
        pair = ir.VectorType(sweep.real, 2)
        if place.memory == "shared":
            parts = map(self.selector(place.address, WORD).split, self.registers)
            return [
                machine.in_shared(builder.add(sweep.shared_start, base), pair, place.start + offset)
                for base, offset in parts
            ]
        if place.memory == "stack":
            own = builder.mul(builder.zext(sweep.block, LONG), LONG(sweep.shape.stack_bytes))
            start = builder.add(builder.add(sweep.array(sweep.shape.stack_array), own), LONG(place.start))
        else:
            start = sweep.array(place.start)
        if place.memory == "checkpoint":
            state_bytes = builder.mul(sweep.field(HEADER.amplitudes), LONG(2 * sweep.shape.real_bytes))
            start = builder.add(start, builder.mul(sweep.checkpoint, state_bytes))
        parts = map(self.selector(place.address, LONG).split, self.registers)
        return [machine.in_global(builder.add(start, base), pair, offset) for base, offset in parts]

    def _write_sum(self, is_owner: Value, number: Value, total: Value) -> None:
        """Each warp of each tile has a place of its own for each sum, so nothing is atomic."""
        sweep, shape, builder = self.sweep, self.sweep.shape, self.builder
        warp = builder.add(
            builder.mul(sweep.block, WORD(shape.warps)), builder.udiv(sweep.thread, WORD(WARP))
        )
        index = builder.add(builder.mul(warp, WORD(shape.sums)), builder.add(number, WORD(sweep.first_sum)))
        offset = builder.mul(builder.zext(index, LONG), LONG(shape.real_bytes))
        pointer = sweep.machine.in_global(builder.add(sweep.sums_start, offset), sweep.real)
        with builder.if_then(builder.and_(is_owner, sweep.is_live)):
            if self._is_first_round is not _TRUE:
                total = builder.select(
                    self._is_first_round, total, builder.fadd(builder.load(pointer), total)
                )
            builder.store(total, pointer)


class _Operands:
    """One step's coefficients. It keeps what the step accumulates, to add it up afterwards."""

    def __init__(self, phase: _Phase, step: StraightStep, always_rescales: bool) -> None:
        """A phase's last rescaling applies whatever scale is left, and so needs no branch."""
        self._always_rescales = always_rescales
        self._phase, self._step, self._sweep, self._builder = phase, step, phase.sweep, phase.builder
        self._rows = phase.selector(step.rows, WORD)
        self._loaded: dict[tuple[Value, int], Value] = {}
        self._accumulated: dict[int, Value] = {}
        """By register for a Pauli step, and by the number of the sum for a matrix."""
        self._condition: Value | None = None

    def coefficient(self, table: int, index: int = 0, register: int = 0) -> Value:
        sweep, builder, size = self._sweep, self._builder, self._sweep.shape.real_bytes
        base, row = self._rows.split(register)
        key = base, self._step.tables[table] + size * (row + index)
        if key not in self._loaded:
            start = builder.add(sweep.scratch, builder.mul(builder.zext(base, LONG), LONG(size)))
            # Marked as constant, these would be loaded so early that amplitudes had to spill.
            self._loaded[key] = builder.load(sweep.machine.in_global(start, sweep.real, key[1]))
        return self._loaded[key]

    def accumulate(self, value: Value, index: int = 0, register: int = 0) -> None:
        self._accumulated[register if isinstance(self._step.shape, PauliStep) else index] = value

    def lane_mask(self) -> Value:
        raise AssertionError("a thread has no lanes")

    def controls_are_met(self) -> Value:
        found = self._phase.selector(self._step.controls, LONG).at(0)
        self._condition = self._builder.icmp_unsigned("==", found, LONG(self._step.control_value))
        return self._condition

    def needs_rescale(self) -> Value:
        if self._always_rescales:
            return _TRUE
        return self._builder.fcmp_unordered("!=", self.coefficient(0), self._sweep.real(1))

    def shares(self) -> list[Value]:
        """This thread's share of each of the step's sums."""
        zero = self._sweep.arithmetic.zero
        if isinstance(self._step.shape, PauliStep):
            shares = self._shares_of_terms() if self._step.sums else []
        else:
            shares = [self._accumulated.get(index, zero) for index in range(self._step.sums)]
        if self._condition is None:
            return shares
        return [self._builder.select(self._condition, share, zero) for share in shares]

    def _shares_of_terms(self) -> list[Value]:
        """A term's sign in a register is a constant, times a sign that the thread's registers share."""
        arithmetic, rows, values = self._sweep.arithmetic, self._rows, list(self._accumulated.values())

        @cache
        def signed_sum(first: int, signs: tuple[int, ...]) -> Value:
            """It starts with a plus. Terms whose signs agree on a half of the registers share that half."""
            if len(signs) == 1:
                return values[first]
            half = len(signs) // 2
            low = signed_sum(first, signs[:half])
            high = signed_sum(first + half, tuple(sign ^ signs[half] for sign in signs[half:]))
            return arithmetic.total([(1, None, low), (-1 if signs[half] else 1, None, high)])

        shares = []
        for word in self._step.words:
            signs = [rows.constant_parity(word, register) for register in self._accumulated]
            total = signed_sum(0, tuple(sign ^ signs[0] for sign in signs))
            negated = self._builder.fneg(total)
            plus, minus = (negated, total) if signs[0] else (total, negated)
            is_odd = rows.parity(word)
            shares.append(plus if is_odd is None else self._builder.select(is_odd, minus, plus))
        return shares
