"""Wrap the arithmetic of a kernel shape in a loop over a tile, as an LLVM function.

In memory a vector is W real parts followed by W imaginary parts. The IR is emitted in its final form,
with no optimization passes to follow: that is what makes a kernel compile in milliseconds.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir

from qcompile.codegen.arithmetic import Arithmetic, Complex, Product, Value
from qcompile.codegen.cpu.calling import ADDRESSING, SOURCE, STEP, TARGET
from qcompile.codegen.shapes import (
    OBSERVING_MODES,
    KernelShape,
    MatrixStep,
    PauliStep,
    RescaleStep,
    Step,
    selector_count,
)

_INTEGER = ir.IntType(64)
_POINTER = ir.PointerType()


def _integer(value: int | Value) -> Value:
    return ir.Constant(_INTEGER, value) if isinstance(value, int) else value


def emit_kernel(shape: KernelShape, name: str) -> str:
    module = ir.Module(name)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_POINTER] * 10), name)
    function.attributes.add("nounwind")
    _Kernel(shape, function).emit()
    return str(module)


class _Kernel:
    def __init__(self, shape: KernelShape, function: ir.Function) -> None:
        self.shape = shape
        self.builder = ir.IRBuilder(function.append_basic_block("entry"))
        self.real = ir.FloatType() if shape.real_bytes == 4 else ir.DoubleType()
        self.vector = ir.VectorType(self.real, shape.width)
        self.arithmetic = Arithmetic(self.builder, self.vector)
        self.call, self.addressing, self.levels, self.starts = function.args[:4]
        state_in, state_out, cotangent_in, cotangent_out = function.args[4:8]
        self.sources, self.targets = (state_in, cotangent_in), (state_out, cotangent_out)
        self.coefficients, self.accumulators = function.args[8:]
        self.change_size = 2 if shape.mixed_radix else 1
        self.registers = self.read(self.addressing, ADDRESSING.registers) if shape.looped else shape.registers
        self.selectors: Sequence[Value] = ()

    def emit(self) -> None:
        builder, shape = self.builder, self.shape
        operands, count = [], 2
        for number, step in enumerate(shape.steps):
            operands.append(_Operands(self, step, number, count))
            count += selector_count(step)
        by_axis = self.change(self.product(count, self.registers))

        def iterate(iteration: Value, selectors: Sequence[Value]) -> list[Value]:
            self.selectors = selectors
            if shape.looped:
                self.looped_body(operands[0])
            else:
                self.body(operands)
            if shape.mixed_radix:
                axis = self.read(self.levels, iteration)
            else:
                axis = builder.cttz(builder.add(iteration, _integer(1)), ir.Constant(ir.IntType(1), 1))
            changes = self.element(by_axis, builder.mul(axis, _integer(count * self.change_size)), _INTEGER)
            return [
                self.changed(value, self.element(changes, number * self.change_size, _INTEGER))
                for number, value in enumerate(selectors)
            ]

        starts = [self.read(self.starts, number) for number in range(count)]
        self.loop(self.read(self.addressing, ADDRESSING.iterations), starts, iterate)
        builder.ret_void()

    def body(self, operands: list["_Operands"]) -> None:
        shape = self.shape
        offsets = [self.selected(SOURCE, register) for register in range(shape.registers)]
        states = [
            [self.load(source, offset) for offset in offsets] for source in self.sources[: shape.states]
        ]
        for step, data in zip(shape.steps, operands, strict=True):
            states = self.arithmetic.step(step, shape.mode, states, data)
            if shape.is_real:  # LLVM then drops whatever computed an imaginary part
                states = [[Complex(value.real, self.arithmetic.zero) for value in state] for state in states]
        for register in range(shape.registers):
            self.store_register([state[register] for state in states], register)

    def store_register(self, values: list[Complex], register: int | Value) -> None:
        """Store one register of ψ, unless the kernel only reads it, and then of λ."""
        stores = list(zip(values, self.targets, strict=False))
        if self.shape.mode in OBSERVING_MODES and not self.shape.copies_state:
            del stores[0]
        offset = self.selected(TARGET, register)
        for value, target in stores:
            self.store(self.stored_form(value), target, offset)

    def looped_body(self, operands: "_Operands") -> None:
        """Set the inputs aside, then form each output as a sum over them."""
        builder, arithmetic, step = self.builder, self.arithmetic, self.shape.steps[0]
        assert isinstance(step, MatrixStep)
        vector_bytes = 2 * self.shape.width * self.shape.real_bytes
        inputs, observes = operands.tables[1], self.shape.mode in OBSERVING_MODES

        def set_aside(source: Value, column: Value) -> list[Value]:
            self.store(
                self.load(source, self.selected(SOURCE, column)), inputs, self.product(column, vector_bytes)
            )
            return []

        def input_of(column: Value) -> Complex:
            if observes:  # ψ stays as it is, so nothing is set aside
                return self.load(self.sources[0], self.selected(SOURCE, column))
            return self.load(inputs, self.product(column, vector_bytes))

        def add_column(row: Value, column: Value, sums: Sequence[Value]) -> list[Value]:
            # Four separate sums, so that no addition waits for the one before it.
            terms: list[list[Product]] = [[(1, None, total)] for total in sums]
            value = input_of(column)
            entry = self.product(builder.add(builder.mul(row, self.registers), column), 2 * len(step.shifts))
            for number, shift in enumerate(step.shifts):
                shifted = arithmetic.exchange_lanes(value, shift)
                for part in (0, 1):
                    weight = operands.load(0, builder.add(entry, _integer(2 * number + part)))
                    terms[2 * part].append((1, weight, shifted.real))
                    terms[2 * part + 1].append((1, weight, shifted.imag))
            return [arithmetic.total(products) for products in terms]

        def image(row: Value, columns: int | Value) -> Complex:
            sums = self.loop(
                columns, [arithmetic.zero] * 4, lambda column, sums: add_column(row, column, sums)
            )
            return Complex(builder.fsub(sums[0], sums[3]), builder.fadd(sums[1], sums[2]))

        def write_row(target: Value, row: Value) -> list[Value]:
            # Where the controls are not met the result is discarded, so one column will do.
            met = operands.controls_are_met() if step.guard.by_iteration else None
            result = image(
                row, self.registers if met is None else builder.select(met, self.registers, _integer(1))
            )
            if step.guard.by_lane:
                result = arithmetic.select(operands.lane_mask(), result, input_of(row))
            if met is not None:
                result = arithmetic.select(met, result, input_of(row))
            self.store(self.stored_form(result), target, self.selected(TARGET, row))
            return []

        def observe_row(row: Value, _: Sequence[Value]) -> list[Value]:
            offset = self.selected(SOURCE, row)
            states = [[self.load(source, offset)] for source in self.sources[: self.shape.states]]
            states = arithmetic.observe_images([image(row, self.registers)], states, operands)
            self.store_register([state[0] for state in states], row)
            return []

        def copy_row(row: Value, _: Sequence[Value]) -> list[Value]:
            self.store_register([self.load(self.sources[0], self.selected(SOURCE, row))], row)
            return []

        def transform(source: Value, target: Value) -> None:
            self.loop(self.registers, [], lambda column, _: set_aside(source, column))
            self.loop(self.registers, [], lambda row, _: write_row(target, row))

        if observes:
            self.loop(self.registers, [], observe_row)
        elif step.summed and self.shape.mode == "backward":  # a linear map is applied to λ alone
            if step.accumulates and step.guard.by_iteration:
                with builder.if_then(operands.controls_are_met()):
                    self.accumulate_entries(step, operands)
            elif step.accumulates:
                self.accumulate_entries(step, operands)
            self.loop(self.registers, [], copy_row)
            transform(self.sources[1], self.targets[1])
        else:
            for state in range(self.shape.states):
                transform(self.sources[state], self.targets[state])

    def accumulate_entries(self, step: MatrixStep, operands: "_Operands") -> None:
        """Add to the derivative by each entry of a looped linear map."""
        builder, arithmetic = self.builder, self.arithmetic
        mask = operands.lane_mask() if step.guard.by_lane else None

        def add_entry(row: Value, column: Value) -> list[Value]:
            state = self.load(self.sources[0], self.selected(SOURCE, row))
            cotangent = self.load(self.sources[1], self.selected(SOURCE, column))
            entry = self.product(builder.add(builder.mul(row, self.registers), column), 2 * len(step.shifts))
            for number, shift in enumerate(step.shifts):
                parts = arithmetic.entry_cotangent(state, arithmetic.exchange_lanes(cotangent, shift), mask)
                for part, value in enumerate(parts):
                    operands.accumulate(value, builder.add(entry, _integer(2 * number + part)))
            return []

        def add_row(row: Value, _: Sequence[Value]) -> list[Value]:
            return self.loop(self.registers, [], lambda column, _: add_entry(row, column))

        self.loop(self.registers, [], add_row)

    def loop(
        self, count: Value, initial: Sequence[Value], body: Callable[[Value, Sequence[Value]], list[Value]]
    ) -> list[Value]:
        """Run the body `count` times, at least once, threading values through it."""
        builder, before = self.builder, self.builder.block
        top = builder.append_basic_block("loop")
        builder.branch(top)
        builder.position_at_end(top)
        first = [_integer(0), *initial]
        carried = [builder.phi(value.type) for value in first]
        results = body(carried[0], carried[1:])
        following = builder.add(carried[0], _integer(1))
        for phi, start, result in zip(carried, first, [following, *results], strict=True):
            phi.add_incoming(start, before)
            phi.add_incoming(result, builder.block)
        after = builder.append_basic_block("done")
        builder.cbranch(builder.icmp_unsigned("<", following, count), top, after)
        builder.position_at_end(after)
        return results

    def product(self, left: int | Value, right: int | Value) -> int | Value:
        if isinstance(left, int) and isinstance(right, int):
            return left * right
        return self.builder.mul(_integer(left), _integer(right))

    def element(self, pointer: Value, index: int | Value, kind: ir.Type) -> Value:
        return self.builder.gep(pointer, [_integer(index)], source_etype=kind)

    def read(self, pointer: Value, index: int | Value) -> Value:
        return self.builder.load(self.element(pointer, index, _INTEGER), typ=_INTEGER)

    def change(self, number: int | Value) -> Value:
        changes = self.element(self.addressing, len(ADDRESSING), _INTEGER)
        return self.element(changes, self.product(number, self.change_size), _INTEGER)

    def changed(self, value: Value, change: Value) -> Value:
        value = self.builder.xor(value, self.read(change, 0))
        return self.builder.add(value, self.read(change, 1)) if self.shape.mixed_radix else value

    def selected(self, selector: int, register: int | Value) -> Value:
        """A selector's value at one register of this iteration."""
        if isinstance(register, int) and register == 0:
            return self.selectors[selector]
        changes = self.change(self.product(selector, self.registers))
        change = self.element(changes, self.product(register, self.change_size), _INTEGER)
        return self.changed(self.selectors[selector], change)

    def parts(self, base: Value, offset: Value) -> list[Value]:
        real = self.element(base, offset, ir.IntType(8))
        return [real, self.element(real, self.shape.width, self.real)]

    def load_vector(self, pointer: Value) -> Value:
        return self.builder.load(pointer, typ=self.vector, align=self.shape.real_bytes)

    def load(self, base: Value, offset: Value) -> Complex:
        real, imag = self.parts(base, offset)
        return Complex(
            self.load_vector(real), self.arithmetic.zero if self.shape.is_real else self.load_vector(imag)
        )

    def store(self, value: Complex, base: Value, offset: Value) -> None:
        parts = value[:1] if self.shape.is_real and not self.shape.interleaves else value
        for part, pointer in zip(parts, self.parts(base, offset), strict=False):
            self.builder.store(part, pointer, align=self.shape.real_bytes)

    def stored_form(self, value: Complex) -> Complex:
        if not self.shape.interleaves:
            return value
        if self.shape.is_real:
            value = Complex(value.real, self.arithmetic.zero)
        width = self.shape.width
        order = [lane + part * width for lane in range(width) for part in (0, 1)]
        return Complex(*(self.arithmetic.shuffle(*value, half) for half in (order[:width], order[width:])))


class _Operands:
    """One step's view of the run-time data. What does not change is read once, ahead of the loop."""

    def __init__(self, kernel: _Kernel, step: Step, number: int, first_selector: int) -> None:
        self.kernel, self.builder = kernel, kernel.builder
        self.by_lane = not isinstance(step, RescaleStep) and step.by_lane
        self.row_selector = first_selector if isinstance(step, PauliStep) and step.selects else None
        self._hoisted: dict[tuple[int, int], tuple[Value, Value]] = {}
        self.control_selector = first_selector + selector_count(step) - 1
        self.data = kernel.element(kernel.call, number * len(STEP), _INTEGER)
        self.tables = [
            kernel.element(kernel.coefficients, kernel.read(self.data, field), kernel.real)
            for field in (STEP.first_table, STEP.second_table)
        ]
        self.accumulators = kernel.element(
            kernel.accumulators, kernel.read(self.data, STEP.accumulators), kernel.real
        )
        if not isinstance(step, RescaleStep) and step.guard.by_lane:
            width = kernel.shape.width
            bits = self.builder.trunc(kernel.read(self.data, STEP.lane_mask), ir.IntType(width))
            self.mask = self.builder.bitcast(bits, ir.VectorType(ir.IntType(1), width))

    def _index(self, index: int | Value, register: int) -> int | Value:
        return index if self.row_selector is None else self.kernel.selected(self.row_selector, register)

    def load(self, table: int, index: int | Value) -> Value:
        kernel = self.kernel
        if self.by_lane:
            return kernel.load_vector(kernel.element(self.tables[table], index, kernel.vector))
        scalar = self.builder.load(kernel.element(self.tables[table], index, kernel.real), typ=kernel.real)
        first = self.builder.insert_element(ir.Constant(kernel.vector, ir.Undefined), scalar, _integer(0))
        return kernel.arithmetic.shuffle(first, first, [0] * kernel.shape.width)

    def coefficient(self, table: int, index: int = 0, register: int = 0) -> Value:
        return self.load(table, self._index(index, register))

    def sum_and_difference(self, first: int, second: int) -> tuple[Value, Value]:
        """They wait on the stack. As plain values they would push the amplitudes out of the registers."""
        builder, vector = self.builder, self.kernel.vector
        if (first, second) not in self._hoisted:
            with builder.goto_entry_block():
                left, right = self.load(0, first), self.load(0, second)
                self._hoisted[first, second] = places = builder.alloca(vector), builder.alloca(vector)
                builder.store(builder.fadd(left, right), places[0])
                builder.store(builder.fsub(left, right), places[1])
        total, difference = self._hoisted[first, second]
        return builder.load(total), builder.load(difference)

    def accumulate(self, value: Value, index: int | Value = 0, register: int = 0) -> None:
        kernel = self.kernel
        if value is kernel.arithmetic.zero:
            return
        pointer = kernel.element(self.accumulators, self._index(index, register), kernel.vector)
        self.builder.store(
            self.builder.fadd(kernel.load_vector(pointer), value), pointer, align=kernel.shape.real_bytes
        )

    def lane_mask(self) -> Value:
        return self.mask

    def controls_are_met(self) -> Value:
        wanted = self.kernel.read(self.data, STEP.control_value)
        return self.builder.icmp_unsigned("==", self.kernel.selectors[self.control_selector], wanted)

    def needs_rescale(self) -> Value:
        # The binder writes an exact one when there is nothing to do. Comparing bits spares the vector units.
        real_bytes = self.kernel.shape.real_bytes
        bits = ir.IntType(8 * real_bytes)
        one = 0x3F800000 if real_bytes == 4 else 0x3FF0000000000000
        return self.builder.icmp_unsigned(
            "!=", self.builder.load(self.tables[0], typ=bits), ir.Constant(bits, one)
        )
