"""A vector of one cache line for numba, so that one function can serve both vectors and single numbers.

LLVM splits it where the processor's vectors are shorter.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from qcompile.backends.common.native.primitives import OPTIONS
from qcompile.backends.cpu.native.sector_records import VECTOR_BYTES

_WORD = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, real: Any) -> None:
        self.real, self.lanes = real, 8 * VECTOR_BYTES // real.bitwidth
        super().__init__(f"Vector({real})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.real).get_value_type(), kind.lanes))


def _overload_operator(operation: Callable[..., Any], instruction: str) -> None:
    def define(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return left(left, right), generate

    apply = intrinsic(define)

    def on_vectors(left: Any, right: Any) -> Any:
        return apply(left, right)

    def choose(left: Any, right: Any) -> Any:
        return on_vectors if isinstance(left, Vector) and left == right else None

    overload(operation, jit_options={**OPTIONS, "forceinline": True})(choose)


for _operation, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _overload_operator(_operation, _instruction)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_WORD, len(lanes)), lanes))


def _cast(target: Callable[[Any], Any]) -> Any:
    """An intrinsic `(pointer, address)` for a pointer to an address, whose type follows from the other's."""

    def define(typing_context: Any, pointer: Any, address: Any) -> Any:
        kind = types.CPointer(target(pointer.dtype))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[1], context.get_value_type(kind))

        return kind(pointer, types.int64), generate

    return intrinsic(define)


def _like(typing_context: Any, pointer: Any, number: Any) -> Any:
    kind = pointer.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(kind, Vector):
            return context.cast(builder, arguments[1], number, kind)
        empty = ir.Constant(context.get_value_type(kind), ir.Undefined)
        first = builder.insert_element(
            empty, context.cast(builder, arguments[1], number, kind.real), _WORD(0)
        )
        return _shuffle(builder, first, empty, [0] * kind.lanes)

    return kind(pointer, number), generate


def _empty_sum(typing_context: Any, pointer: Any) -> Any:
    kind = pointer.dtype if isinstance(pointer.dtype, Vector) else types.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant_null(kind)

    return kind(pointer), generate


def _sum_lanes(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, width = arguments[0], vector.lanes
        while width := width // 2:
            low, high = (_shuffle(builder, value, value, [*range(at, at + width)]) for at in (0, width))
            value = builder.fadd(low, high)
        return context.cast(builder, builder.extract_element(value, _WORD(0)), vector.real, types.float64)

    return types.float64(vector), generate


def _transpose(typing_context: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> Any:
    lanes = source.dtype.lanes

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def element(pointer: Any, step: Any, number: int) -> Any:
            return builder.gep(pointer, [builder.mul(step, step.type(number))])

        half = lanes // 2
        low, high = ([start + lane // 2 + lanes * (lane % 2) for lane in range(lanes)] for start in (0, half))
        rows = [builder.load(element(arguments[0], arguments[1], number)) for number in range(lanes)]
        for _ in range(half.bit_length()):  # so many perfect shuffles exchange the two indices
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [_shuffle(builder, *pair, part) for pair in pairs for part in (low, high)]
        for number, row in enumerate(rows):
            builder.store(row, element(arguments[2], arguments[3], number))
        return context.get_dummy_value()

    return types.void(source, types.int64, target, types.int64), generate


def _lanes_of(typing_context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.int64, pointer.dtype.lanes)

    return types.int64(pointer), generate


def _int32s_at(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], _WORD.as_pointer())

    return types.CPointer(types.int32)(types.int64), generate


reals_at: Any = _cast(lambda real: real)
vectors_at: Any = _cast(Vector)
"""Both take any pointer to reals of the precision that is wanted."""
int32s_at: Any = intrinsic(_int32s_at)
like: Any = intrinsic(_like)
"""A number as an element of what a pointer points to. In a vector, every lane has it."""
empty_sum: Any = intrinsic(_empty_sum)
"""Zero, to which such elements can be added. Single numbers are summed in double precision."""
sum_lanes: Any = intrinsic(_sum_lanes)
lanes_of: Any = intrinsic(_lanes_of)
transpose: Any = intrinsic(_transpose)
"""Copy a square of vectors, transposed. Each pointer comes with the step between its vectors."""
