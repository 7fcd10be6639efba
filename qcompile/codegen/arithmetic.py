"""The arithmetic of a kernel's steps, as LLVM IR on values in registers.

It knows nothing of memory or loops: a back end supplies coefficients and accumulators through `Operands`.

A Pauli word's rotation is cos·ψ + sin·Kψ, where K is -i times the word. The cotangent λ
is defined by dL = Re⟨λ|dψ⟩, so the angle of that rotation has the cotangent Re⟨λ|Kψ⟩.
"""

from collections.abc import Callable, Iterable
from itertools import chain, product
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from llvmlite import ir

from qcompile.codegen.shapes import (
    OBSERVING_MODES,
    MatrixStep,
    Mode,
    Part,
    PauliStep,
    RescaleStep,
    Step,
)

Value: TypeAlias = Any
"""An LLVM value; llvmlite has no type annotations."""

_CONTRACT = ("contract",)  # lets LLVM fuse a multiplication into an addition, and nothing more


class Complex(NamedTuple):
    real: Value
    imag: Value


Registers: TypeAlias = list[Complex]
Product: TypeAlias = tuple[int, Value | None, Value]
"""sign · coefficient · value, where a missing coefficient is one."""
SignedParts: TypeAlias = list[tuple[int, Value]]
"""A real and an imaginary part, each with a sign. Keeping the signs apart saves the negations."""


class Operands(Protocol):
    """One step's run-time data. `register` picks the table row that the register selects."""

    def coefficient(self, table: int, index: int = 0, register: int = 0) -> Value: ...
    def accumulate(self, value: Value, index: int = 0, register: int = 0) -> None: ...
    def lane_mask(self) -> Value: ...
    def controls_are_met(self) -> Value: ...
    def needs_rescale(self) -> Value: ...


@runtime_checkable
class Hoisting(Operands, Protocol):
    """The operands of a loop that is long enough to prepare coefficients ahead of it."""

    def sum_and_difference(self, first: int, second: int) -> tuple[Value, Value]:
        """Of two coefficients in the first table."""


class Arithmetic:
    def __init__(self, builder: ir.IRBuilder, vector: ir.Type) -> None:
        """With no lanes, `vector` may be a scalar type."""
        self.builder = builder
        self.vector = vector
        self.zero = ir.Constant(vector, None)
        """It is the imaginary part of a real state. Sums leave out the products that have it."""

    def step(self, step: Step, mode: Mode, states: list[Registers], operands: Operands) -> list[Registers]:
        """The registers of ψ, and of λ where the mode has one, after a step."""
        if isinstance(step, RescaleStep):
            return self._when(operands.needs_rescale(), states, lambda: self._rescale(states, operands))
        if mode in OBSERVING_MODES:
            if isinstance(step, PauliStep):
                return self._observe(step, states, operands)
            images = self._multiply(step, states[0], operands)
            return self.observe_images(images, states, operands)

        def run() -> list[Registers]:
            if isinstance(step, PauliStep):
                if step.accumulates:
                    self._accumulate_angle(step, states, operands)
                if step.raises:
                    results = self._add_tangent(step, step.raises, states, operands)
                else:
                    results = [self._rotate(step, state, operands) for state in states]
            elif step.summed:
                if step.accumulates:
                    self._accumulate_parts(step, states, operands)
                results = [*states[:-1], self._multiply(step, states[-1], operands)]
            else:
                if step.accumulates:
                    self._accumulate_matrix(step, states, operands)
                results = [self._multiply(step, state, operands) for state in states]
            if not step.guard.by_lane:
                return results
            return [
                [self.select(operands.lane_mask(), new, old) for new, old in zip(after, before, strict=True)]
                for after, before in zip(results, states, strict=True)
            ]

        return self.controlled(operands.controls_are_met(), states, run) if step.guard.by_iteration else run()

    def controlled(
        self, condition: Value, states: list[Registers], run: Callable[[], list[Registers]]
    ) -> list[Registers]:
        """The registers after a step that runs only if its controls are met."""
        return self._when(condition, states, run)

    def total(self, products: Iterable[Product]) -> Value:
        """A sum of products, started from one that needs neither a multiplication nor a negation."""
        builder, result = self.builder, None
        for sign, coefficient, value in sorted(products, key=lambda term: (term[1] is not None, -term[0])):
            if value is self.zero or coefficient is self.zero:
                continue
            if coefficient is not None:
                value = builder.fmul(coefficient, value, flags=_CONTRACT)
            if result is None:
                # This folds to `fneg`, which is newer than the IR that NVIDIA's compiler reads.
                result = value if sign > 0 else builder.fsub(self.zero, value, flags=(*_CONTRACT, "nsz"))
            else:
                result = (builder.fadd if sign > 0 else builder.fsub)(result, value, flags=_CONTRACT)
        return self.zero if result is None else result

    def exchange_lanes(self, value: Complex, flips: int) -> Complex:
        if not flips:
            return value
        lanes = [lane ^ flips for lane in range(self.vector.count)]
        return Complex(*(part if part is self.zero else self.shuffle(part, part, lanes) for part in value))

    def shuffle(self, first: Value, second: Value, lanes: list[int]) -> Value:
        return self.builder.shuffle_vector(
            first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
        )

    def select(self, condition: Value, new: Complex, old: Complex) -> Complex:
        if new is old:
            return old
        return Complex(
            *(a if a is b else self.builder.select(condition, a, b) for a, b in zip(new, old, strict=True))
        )

    def _when(
        self, condition: Value, states: list[Registers], run: Callable[[], list[Registers]]
    ) -> list[Registers]:
        """The registers after `run` if the condition holds, and otherwise as they were."""
        builder = self.builder
        before = builder.block
        with builder.if_then(condition):
            results = run()
            inside = builder.block

        def merge(new: Value, old: Value) -> Value:
            if new is old:
                return old
            merged = builder.phi(self.vector)
            merged.add_incoming(new, inside)
            merged.add_incoming(old, before)
            return merged

        return [
            [Complex(*map(merge, new, old)) for new, old in zip(after, state, strict=True)]
            for after, state in zip(results, states, strict=True)
        ]

    def _rescale(self, states: list[Registers], operands: Operands) -> list[Registers]:
        factor = operands.coefficient(0)
        return [
            [Complex(*(self.builder.fmul(factor, part) for part in value)) for value in state]
            for state in states
        ]

    def _word_times(self, step: PauliStep, state: Registers, register: int) -> SignedParts:
        """One register of Pψ, where P is the step's Pauli word."""
        real, imag = self.exchange_lanes(state[step.partners[register]], step.lane_flips)
        sign = -1 if step.signs and step.signs[register] else 1
        parts = [(sign, real), (sign, imag)]
        return _times_minus_i(parts) if step.imaginary else parts

    def _rotate(self, step: PauliStep, state: Registers, operands: Operands) -> Registers:
        result = state.copy()
        for register, value in enumerate(state):
            if not step.guard.active[register]:
                continue
            if step.omits_cosine:
                cosine, sine = None, operands.coefficient(0)
            else:
                cosine, sine = (operands.coefficient(table, register=register) for table in (0, 1))
            turned = _times_minus_i(self._word_times(step, state, register))
            result[register] = Complex(
                *(
                    self.total([(1, cosine, own), (sign, sine, other)])
                    for own, (sign, other) in zip(value, turned, strict=True)
                )
            )
        return result

    def _add_tangent(
        self, step: PauliStep, raises: tuple[bool, ...], states: list[Registers], operands: Operands
    ) -> list[Registers]:
        """Add a multiple of Kψ to the derivative. The tables have zeros in the lanes of other levels."""
        results = [state.copy() for state in states]
        for raised, partner in enumerate(step.partners):
            if not (raises[raised] and step.guard.active[raised]):
                continue
            for table, (state, register) in enumerate(zip(states, (raised, partner), strict=False)):
                factor = operands.coefficient(table, register=0 if step.signs else register)
                turned = _times_minus_i(self._word_times(step, state, register))
                parts = zip(state[register], turned, strict=True)
                results[table][register] = Complex(
                    *(self.total([(1, None, own), (sign, factor, other)]) for own, (sign, other) in parts)
                )
        return results

    def _accumulate_rows(
        self, step: PauliStep, products: dict[int, list[Product]], operands: Operands
    ) -> None:
        if step.signs or not step.selects:  # the registers share a row
            products = {0: [term for terms in products.values() for term in terms]}
        for register, terms in products.items():
            value = self.total(terms)
            if step.guard.by_lane:
                value = self.builder.select(operands.lane_mask(), value, self.zero)
            operands.accumulate(value, register=register)

    def _accumulate_angle(self, step: PauliStep, states: list[Registers], operands: Operands) -> None:
        state, cotangent = states
        products = {
            register: _inner(cotangent[register], _times_minus_i(self._word_times(step, state, register)))
            for register, active in enumerate(step.guard.active)
            if active and (step.raises is None or step.raises[register])
        }
        self._accumulate_rows(step, products, operands)

    def _observe(self, step: PauliStep, states: list[Registers], operands: Operands) -> list[Registers]:
        state = states[0]
        images = [self._word_times(step, state, register) for register in range(len(state))]
        products = {
            register: _inner(state[register], images[register])
            for register, partner in enumerate(step.partners)
            if register <= partner
        }
        self._accumulate_rows(step, products, operands)
        if len(states) == 1:
            return states
        cotangent = []
        for register, value in enumerate(states[1]):
            weight = operands.coefficient(0, register=0 if step.signs else register)
            parts = zip(value, images[register], strict=True)
            cotangent.append(
                Complex(
                    *(self.total([(1, None, own), (sign, weight, other)]) for own, (sign, other) in parts)
                )
            )
        return [state, cotangent]

    def observe_images(
        self, images: Registers, states: list[Registers], operands: Operands
    ) -> list[Registers]:
        """Given Mψ, accumulate ⟨ψ|M|ψ⟩ and, where there is a λ, add the weighted image to it."""
        pairs = zip(states[0], images, strict=True)
        operands.accumulate(
            self.total(term for own, image in pairs for term in _inner(own, [(1, part) for part in image]))
        )
        if len(states) == 1:
            return states
        weight = operands.coefficient(1)
        cotangent = [
            Complex(
                *(self.total([(1, None, own), (1, weight, part)]) for own, part in zip(*pair, strict=True))
            )
            for pair in zip(states[1], images, strict=True)
        ]
        return [states[0], cotangent]

    def _multiply(self, step: MatrixStep, state: Registers, operands: Operands) -> Registers:
        if isinstance(operands, Hoisting) and _is_full(step):
            return self._multiply_in_three(step, state, operands)
        places = _places(step)

        def factor(index: int, part: Part, sign: int, value: Value) -> list[Product]:
            if part == "loaded":
                return [(sign, operands.coefficient(0, places[index]), value)]
            return [(sign * part, None, value)] if part else []

        result = state.copy()
        for group in step.groups:
            if not step.guard.active[group[0]]:
                continue
            inputs = [
                self.exchange_lanes(state[register], shift) for register, shift in product(group, step.shifts)
            ]
            for row, register in enumerate(group):
                real: list[Product] = []
                imag: list[Product] = []
                for entry, value in enumerate(inputs, row * len(inputs)):
                    real_part, imag_part = step.pattern[entry]
                    real += factor(2 * entry, real_part, 1, value.real)
                    real += factor(2 * entry + 1, imag_part, -1, value.imag)
                    imag += factor(2 * entry, real_part, 1, value.imag)
                    imag += factor(2 * entry + 1, imag_part, 1, value.real)
                result[register] = Complex(self.total(real), self.total(imag))
        return result

    def _multiply_in_three(self, step: MatrixStep, state: Registers, operands: Hoisting) -> Registers:
        """Gauss's product: (a + ib)(x + iy) is k - (a + b)y + i(k + (b - a)x), where k = a(x + y)."""
        builder, result = self.builder, state.copy()
        for group in step.groups:
            if not step.guard.active[group[0]]:
                continue
            inputs = [
                self.exchange_lanes(state[register], shift) for register, shift in product(group, step.shifts)
            ]
            sums = [builder.fadd(*value) for value in inputs]
            for row, register in enumerate(group):
                entries = [2 * entry for entry in range(row * len(inputs), (row + 1) * len(inputs))]
                shared = self.total(
                    (1, operands.coefficient(0, entry), value)
                    for entry, value in zip(entries, sums, strict=True)
                )
                real: list[Product] = [(1, None, shared)]
                imag: list[Product] = [(1, None, shared)]
                for entry, value in zip(entries, inputs, strict=True):
                    total, difference = operands.sum_and_difference(entry + 1, entry)
                    real.append((-1, total, value.imag))
                    imag.append((1, difference, value.real))
                result[register] = Complex(self.total(real), self.total(imag))
        return result

    def _accumulate_matrix(self, step: MatrixStep, states: list[Registers], operands: Operands) -> None:
        """The outer product conj(λ[row])·ψ[column], in the order of the coefficients."""
        state, cotangent = states
        size = range(len(step.groups[0]))
        for entry, (row, column, shift) in enumerate(product(size, size, step.shifts)):
            pairs = [
                (cotangent[group[row]], self.exchange_lanes(state[group[column]], shift))
                for group in step.groups
            ]
            real = [
                term for left, right in pairs for term in _inner(left, [(1, right.real), (1, right.imag)])
            ]
            imag = [
                term for left, right in pairs for term in _inner(left, [(1, right.imag), (-1, right.real)])
            ]
            operands.accumulate(self.total(real), 2 * entry)
            operands.accumulate(self.total(imag), 2 * entry + 1)

    def entry_cotangent(self, state: Complex, cotangent: Complex, is_active: Value | None) -> Complex:
        """What `_accumulate_parts` adds for one entry of a looped matrix, from its row's ψ and column's λ."""
        real = self.total(_inner(state, [(1, cotangent.real), (1, cotangent.imag)]))
        imag = self.total(_inner(state, [(-1, cotangent.imag), (1, cotangent.real)]))
        value = Complex(real, imag)
        return value if is_active is None else self.select(is_active, value, Complex(self.zero, self.zero))

    def _accumulate_parts(self, step: MatrixStep, states: list[Registers], operands: Operands) -> None:
        """The derivative of Re⟨ψ|B|λ⟩ by each loaded part of B, the adjoint of a linear map."""
        state, cotangent = states
        size = range(len(step.groups[0]))
        entries = list(product(size, size, step.shifts))
        for index, place in _places(step).items():
            (row, column, shift), products = entries[index // 2], []
            for group in step.groups:
                if step.guard.active[group[0]]:
                    real, imag = self.exchange_lanes(cotangent[group[column]], shift)
                    parts = [(-1, imag), (1, real)] if index % 2 else [(1, real), (1, imag)]
                    products += _inner(state[group[row]], parts)
            value = self.total(products)
            if step.guard.by_lane:
                value = self.builder.select(operands.lane_mask(), value, self.zero)
            operands.accumulate(value, place)


def _is_full(step: MatrixStep) -> bool:
    """Whether it has four rows or more, and no part of any entry is known."""
    return len(step.pattern) >= 4 * len(step.groups[0]) and set(step.pattern) == {("loaded", "loaded")}


def _places(step: MatrixStep) -> dict[int, int]:
    """Where each loaded part of a matrix lies among the coefficients."""
    loaded = [index for index, part in enumerate(chain.from_iterable(step.pattern)) if part == "loaded"]
    return {index: place if step.summed else index for place, index in enumerate(loaded)}


def _times_minus_i(parts: SignedParts) -> SignedParts:
    (real_sign, real), imag = parts
    return [imag, (-real_sign, real)]


def _inner(left: Complex, right: SignedParts) -> list[Product]:
    """The products that sum to Re(conj(left)·right)."""
    return [(sign, own, other) for own, (sign, other) in zip(left, right, strict=True)]
