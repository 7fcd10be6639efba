"""Emit the general kernel, which interprets a sweep's phases, around the arithmetic of the CPU's kernels."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from qcompile.codegen.arithmetic import Arithmetic, Complex, Registers, Value
from qcompile.codegen.cuda.calling import HEADER, LAUNCH, PHASE, SELECTOR, STEP, THREADS, Section, SweepShape
from qcompile.codegen.cuda.machine import LONG, WORD, Machine, add_atomically
from qcompile.codegen.shapes import OBSERVING_MODES, MatrixStep, PauliStep, Step, state_count


class ThreadPosition(NamedTuple):
    """A launch's arguments and a thread's position in it, as 64-bit values."""

    header: Value
    record: Value
    scratch: Value
    checkpoint: Value
    low: Value
    high: Value
    """The two halves of the tile's number."""
    row: Value
    block: Value
    thread: Value


def emit_sweep(shape: SweepShape, machine: Machine, place: ThreadPosition) -> None:
    """Every phase in turn, with its barrier."""
    thread, builder = Thread(shape, machine, place), machine.builder

    def run(number: Value, _: Sequence[Value]) -> list[Value]:
        with builder.if_then(thread.phase(number)):  # the same for the whole block
            machine.barrier()
        return []

    thread.loop(WORD(0), thread.word(thread.launch, LAUNCH.phase_count), 1, [], run)


class Thread:
    def __init__(self, shape: SweepShape, machine: Machine, place: ThreadPosition) -> None:
        self.shape, self.machine, self.place = shape, machine, place
        self.builder = builder = machine.builder
        self.real = ir.FloatType() if shape.real_bytes == 4 else ir.DoubleType()
        self.pair = ir.VectorType(self.real, 2)
        self.arithmetic = Arithmetic(builder, self.real)
        self.code = self.long(place.header, HEADER.code)
        self.launch = self.at(place.record)
        self.scratch = builder.add(self.array(self.long(self.launch, LAUNCH.scratch)), place.scratch)
        own = builder.mul(place.block, self.long(self.launch, LAUNCH.stack_bytes))
        self.stack = builder.add(self.array(self.long(self.launch, LAUNCH.stack)), own)
        self.spread = self.long(place.header, HEADER.spread)
        number = builder.add(builder.mul(place.block, LONG(THREADS)), place.thread)
        copy = builder.and_(number, builder.sub(self.spread, LONG(1)))
        self.accumulators = self.offset(self.array(self.long(self.launch, LAUNCH.accumulators)), copy, 8)

    # Run-time data

    def offset(self, address: Value, index: int | Value, size: int) -> Value:
        if isinstance(index, int):
            return self.builder.add(address, LONG(index * size))
        return self.builder.add(address, self.builder.mul(self.widened(index), LONG(size)))

    def widened(self, value: Value) -> Value:
        return self.builder.sext(value, LONG) if value.type == WORD else value

    def long(self, record: Value, field: int | Value) -> Value:
        return self.machine.constant(self.offset(record, field, 8), LONG)

    def word(self, record: Value, field: int | Value) -> Value:
        """The low half of a field. Only global addresses need 64-bit arithmetic, which is slower."""
        return self.machine.constant(self.offset(record, field, 8), WORD)

    def at(self, position: Value) -> Value:
        return self.offset(self.code, position, 8)

    def array(self, number: Value) -> Value:
        builder, header = self.builder, self.place.header
        entry = self.offset(self.offset(header, len(HEADER), 8), number, 24)
        in_batch = builder.add(self.long(header, HEADER.first_row), self.place.row)
        strides = builder.mul(in_batch, self.long(entry, 1)), builder.mul(self.place.row, self.long(entry, 2))
        return reduce(builder.add, strides, self.long(entry, 0))

    def selector(self, record: Value, field: int, iteration: Value, *, wide: bool = False) -> "_Selector":
        return _Selector(self, self.at(self.word(record, field)), iteration, wide)

    # Control flow

    def loop(
        self,
        start: Value,
        stop: Value,
        stride: int,
        initial: Sequence[Value],
        body: Callable[[Value, Sequence[Value]], list[Value]],
    ) -> list[Value]:
        builder, before = self.builder, self.builder.block
        top, inside, after = (builder.append_basic_block(name) for name in ("test", "loop", "done"))
        builder.branch(top)
        builder.position_at_end(top)
        index, *carried = phis = [builder.phi(value.type) for value in (start, *initial)]
        builder.cbranch(builder.icmp_signed("<", index, stop), inside, after)
        builder.position_at_end(inside)
        results = body(index, carried)
        following = builder.add(index, WORD(stride))
        for phi, first, result in zip(phis, (start, *initial), (following, *results), strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(result, builder.block)
        builder.branch(top)
        builder.position_at_end(after)
        return carried

    def switch(self, number: Value, count: int, case: Callable[[int], list[Value]]) -> list[Value]:
        builder = self.builder
        blocks = [builder.append_basic_block("case") for _ in range(count)]
        after = builder.append_basic_block("chosen")
        choice, ends = builder.switch(number, blocks[0]), []
        for index, block in enumerate(blocks):
            if index:
                choice.add_case(WORD(index), block)
            builder.position_at_end(block)
            ends.append((case(index), builder.block))
            builder.branch(after)
        builder.position_at_end(after)
        phis = [builder.phi(value.type) for value in ends[0][0]]
        for values, block in ends:
            for phi, value in zip(phis, values, strict=True):
                phi.add_incoming(value, block)
        return phis

    # Amplitudes

    def in_buffer(self, offset: Value) -> Value:
        if self.shape.in_shared:
            return self.machine.in_shared(offset, self.pair)
        return self.machine.in_global(self.offset(self.stack, offset, 1), self.pair)

    def global_side(self, phase: Value) -> Value:
        builder, number = self.builder, self.long(phase, PHASE.array)
        in_stack = builder.icmp_signed("<", number, LONG(0))
        is_state = builder.icmp_signed("==", number, self.long(self.launch, LAUNCH.state))
        checkpoint = builder.mul(self.place.checkpoint, self.long(self.place.header, HEADER.amplitudes))
        array = self.array(builder.select(in_stack, LONG(0), number))
        array = self.offset(array, builder.select(is_state, checkpoint, LONG(0)), 2 * self.shape.real_bytes)
        return builder.select(in_stack, builder.add(self.stack, self.long(phase, PHASE.offset)), array)

    # Phases

    def phase(self, number: Value) -> Value:
        """Run this thread's part of a phase, and give whether a barrier follows."""
        builder = self.builder
        phase = self.offset(self.at(self.word(self.launch, LAUNCH.phases)), number, 8 * len(PHASE))

        runners: dict[str, Callable[[Section, Sequence[Step], Value, Value], None]] = {
            "gather": self.copy,
            "scatter": self.copy,
            "compute": self.compute,
            "looped": self.looped,
        }

        def run_section(index: int) -> list[Value]:
            section, steps = self.shape.sections[index]
            count, run = self.word(phase, PHASE.iterations), runners[section.kind]
            if section.kind == "looped":
                count = builder.mul(count, self.word(phase, PHASE.registers))

            def run_item(item: Value, _: Sequence[Value]) -> list[Value]:
                run(section, steps, phase, item)
                return []

            return self.loop(builder.trunc(self.place.thread, WORD), count, THREADS, [], run_item)

        self.switch(self.word(phase, PHASE.section), len(self.shape.sections), run_section)
        return builder.icmp_signed("!=", self.word(phase, PHASE.barrier), WORD(0))

    def copy(self, section: Section, steps: Sequence[Step], phase: Value, iteration: Value) -> None:
        gathers = section.kind == "gather"
        base, start = self.global_side(phase), self.word(phase, PHASE.first)
        outside = self.selector(phase, PHASE.source if gathers else PHASE.target, iteration, wide=True)
        inside = self.selector(phase, PHASE.target if gathers else PHASE.source, iteration)
        registers = range(section.registers)
        outer = [
            self.machine.in_global(self.builder.add(base, outside[each]), self.pair) for each in registers
        ]
        inner = [self.in_buffer(self.builder.add(start, inside[each])) for each in registers]
        # All the loads come first, so that their latencies overlap.
        values = list(map(self.machine.load_pair, outer if gathers else inner))
        for value, pointer in zip(values, inner if gathers else outer, strict=True):
            self.machine.store_pair(value, pointer)

    def tiles(self, section: Section, phase: Value) -> list[Value]:
        return [self.word(phase, field) for field in (PHASE.first, PHASE.second)[: state_count(section.mode)]]

    def compute(self, section: Section, steps: Sequence[Step], phase: Value, iteration: Value) -> None:
        builder, size = self.builder, section.registers
        address = self.selector(phase, PHASE.source, iteration)
        pointers = [
            self.in_buffer(builder.add(start, address[register]))
            for start in self.tiles(section, phase)
            for register in range(size)
        ]

        def run_step(number: Value, parts: Sequence[Value]) -> list[Value]:
            record = self.offset(self.at(self.word(phase, PHASE.steps)), number, 8 * len(STEP))
            if section.mode == "measure":  # or every case's products are hoisted from the loop, and spill
                parts = list(map(self.machine.opaque, parts))
            values = list(map(Complex, parts[::2], parts[1::2]))
            states = [values[first : first + size] for first in range(0, len(values), size)]

            def run_case(case: int) -> list[Value]:
                operands = _Operands(self, steps[case], record, iteration)
                return _parts(self.arithmetic.step(steps[case], section.mode, states, operands))

            return self.switch(self.word(record, STEP.case), len(steps), run_case)

        loaded = _parts([list(map(self.machine.load_pair, pointers))])
        parts = self.loop(WORD(0), self.word(phase, PHASE.step_count), 1, loaded, run_step)
        first_changed = size if section.mode in OBSERVING_MODES else 0
        for index in range(first_changed, len(pointers)):
            self.machine.store_pair(Complex(parts[2 * index], parts[2 * index + 1]), pointers[index])

    def looped(self, section: Section, steps: Sequence[Step], phase: Value, item: Value) -> None:
        """One output of a wide matrix. A gate's goes to the stack: other threads still need its input."""
        builder, arithmetic, (step,) = self.builder, self.arithmetic, steps
        assert isinstance(step, MatrixStep)
        iterations, size = self.word(phase, PHASE.iterations), self.word(phase, PHASE.registers)
        row, iteration = builder.udiv(item, iterations), builder.urem(item, iterations)
        address, tiles = self.selector(phase, PHASE.source, iteration), self.tiles(section, phase)
        operands = _Operands(self, step, self.at(self.word(phase, PHASE.steps)), iteration)

        def accumulate_entry(column: Value, _: Sequence[Value]) -> list[Value]:
            state = self.machine.load_pair(self.in_buffer(builder.add(tiles[0], address[row])))
            cotangent = self.machine.load_pair(self.in_buffer(builder.add(tiles[1], address[column])))
            met = operands.controls_are_met() if step.guard.by_iteration else None
            entry = builder.shl(builder.add(builder.mul(row, size), column), WORD(1))
            for part, value in enumerate(arithmetic.entry_cotangent(state, cotangent, met)):
                operands.accumulate(value, builder.add(entry, WORD(part)))
            return []

        if section.mode == "backward":  # only the derivatives by this row's entries
            self.loop(WORD(0), size, 1, [], accumulate_entry)
            return

        def add_column(column: Value, sums: Sequence[Value]) -> list[Value]:
            value = self.machine.load_pair(self.in_buffer(builder.add(tiles[0], address[column])))
            entry = builder.shl(builder.add(builder.mul(row, size), column), WORD(1))
            real, imag = (operands.load(0, builder.add(entry, WORD(part))) for part in (0, 1))
            return [
                arithmetic.total([(1, None, sums[0]), (1, real, value.real), (-1, imag, value.imag)]),
                arithmetic.total([(1, None, sums[1]), (1, real, value.imag), (1, imag, value.real)]),
            ]

        image = Complex(*self.loop(WORD(0), size, 1, [arithmetic.zero] * 2, add_column))
        pointers = [self.in_buffer(builder.add(start, address[row])) for start in tiles]
        if section.mode == "forward":
            if step.guard.by_iteration:
                image = arithmetic.select(
                    operands.controls_are_met(), image, self.machine.load_pair(pointers[0])
                )
            self.machine.store_pair(
                image,
                self.machine.in_global(self.offset(self.global_side(phase), address[row], 1), self.pair),
            )
            return
        states = arithmetic.observe_images(
            [image], [[self.machine.load_pair(pointer)] for pointer in pointers], operands
        )
        if section.mode == "seed":
            self.machine.store_pair(states[1][0], pointers[1])


def _parts(states: Sequence[Registers]) -> list[Value]:
    return [part for state in states for value in state for part in value]


class _Selector:
    """Its value at each register of one iteration."""

    def __init__(self, thread: Thread, record: Value, iteration: Value, wide: bool) -> None:
        self._thread, self._read = thread, thread.long if wide else thread.word
        self._registers = thread.at(thread.word(record, SELECTOR.registers))
        indices = {
            SELECTOR.iterations: iteration,
            SELECTOR.low: thread.place.low,
            SELECTOR.high: thread.place.high,
        }
        entries = [
            self._entry(thread.at(thread.word(record, field)), index) for field, index in indices.items()
        ]
        self._first = reduce(self._joined, entries)

    def _entry(self, table: Value, index: int | Value) -> list[Value]:
        size = 2 if self._thread.shape.mixed_radix else 1
        return [self._read(self._thread.offset(table, index, 8 * size), part) for part in range(size)]

    def _joined(self, left: list[Value], right: list[Value]) -> list[Value]:
        builder = self._thread.builder
        return [join(*pair) for join, *pair in zip((builder.xor, builder.add), left, right, strict=False)]

    def __getitem__(self, register: int | Value) -> Value:
        indices = [register]
        if isinstance(register, int) and not self._thread.shape.mixed_radix:
            # The entries of single slots are enough, and LLVM loads each only once.
            indices = [1 << slot for slot in range(register.bit_length()) if register >> slot & 1]
        entries = (self._entry(self._registers, index) for index in indices)
        return reduce(self._thread.builder.add, reduce(self._joined, entries, self._first))


class _Operands:
    def __init__(self, thread: Thread, step: Step, record: Value, iteration: Value) -> None:
        self._thread, self._record, self._iteration = thread, record, iteration
        selects = isinstance(step, PauliStep) and step.selects
        self._rows = thread.selector(record, STEP.rows, iteration) if selects else None

    def load(self, table: int, index: int | Value) -> Value:
        thread = self._thread
        start = thread.offset(thread.scratch, thread.long(self._record, STEP.first_table + table), 1)
        return thread.machine.constant(thread.offset(start, index, thread.shape.real_bytes), thread.real)

    def coefficient(self, table: int, index: int = 0, register: int = 0) -> Value:
        return self.load(table, index if self._rows is None else self._rows[register])

    def accumulate(self, value: Value, index: int | Value = 0, register: int = 0) -> None:
        thread, builder = self._thread, self._thread.builder
        row = index if self._rows is None else self._rows[register]
        row = WORD(row) if isinstance(row, int) else row
        number = thread.widened(builder.add(thread.word(self._record, STEP.accumulators), row))
        address = thread.offset(thread.accumulators, builder.mul(number, thread.spread), 8)
        double = ir.DoubleType()
        total = value if value.type == double else builder.fpext(value, double)
        add_atomically(builder, thread.machine.in_global(address, double), total)

    def lane_mask(self) -> Value:
        raise AssertionError("a thread has no lanes")

    def controls_are_met(self) -> Value:
        thread = self._thread
        found = thread.selector(self._record, STEP.controls, self._iteration, wide=True)[0]
        return thread.builder.icmp_unsigned("==", found, thread.long(self._record, STEP.control_value))

    def needs_rescale(self) -> Value:
        return self._thread.builder.fcmp_unordered("!=", self.load(0, 0), self._thread.real(1))
