"""Parities of bit planes, and arithmetic with a word of parities as 64 signs."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qcompile.backends.common.native.primitives import Pointer, advance, count_ones, inlined, native

_WORDS, _DOUBLES = ir.VectorType(ir.IntType(64), 64), ir.VectorType(ir.DoubleType(), 64)


def _broadcast(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, 64), ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), 64), None))


def _signed(builder: Any, values: Any, bits: Any) -> Any:
    """Negate value k if bit k is set, by moving that bit onto the value's sign."""
    raised = builder.shl(_broadcast(builder, bits), _WORDS(list(range(63, -1, -1))))
    signs = builder.and_(raised, _WORDS([1 << 63] * 64))
    return builder.bitcast(builder.xor(builder.bitcast(values, _WORDS), signs), _DOUBLES)


def _add_signed(typing_context: Any, row: Any, bits: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target = builder.bitcast(arguments[0], _DOUBLES.as_pointer())
        terms = _signed(builder, _broadcast(builder, arguments[2]), arguments[1])
        builder.store(builder.fadd(builder.load(target, align=8), terms), target, align=8)
        return context.get_dummy_value()

    return types.void(row, types.int64, types.float64), generate


def _sum_signed(typing_context: Any, row: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(builder.bitcast(arguments[0], _DOUBLES.as_pointer()), align=8)
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _DOUBLES])
        total = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.fadd.v64f64")
        terms = _signed(builder, values, arguments[1])
        return builder.call(total, [ir.DoubleType()(-0.0), terms], fastmath=("reassoc",))

    return types.float64(row, types.int64), generate


add_signed: Any = intrinsic(_add_signed)
"""Add (-1)^bit · amount to each of 64 doubles."""
sum_signed: Any = intrinsic(_sum_signed)
"""The sum of (-1)^bit · value over 64 doubles."""


@inlined
def pop_lowest(bits: int) -> tuple[int, int]:
    """Return the position of the lowest set bit, and the word without it."""
    return count_ones(~bits & (bits - 1)), bits & (bits - 1)


@inlined
def parity(gate: int, starts: Pointer, wires: Pointer, planes: Pointer, words: int, word: int) -> int:
    """Return one word of the XOR of the planes of a gate's wires."""
    bits = 0
    for position in range(starts[gate], starts[gate + 1]):
        bits ^= planes[wires[position] * words + word]
    return bits


@native
def parities(
    first: int,
    last: int,
    subsets: Pointer,
    groups: int,
    wires: int,
    planes: Pointer,
    words: int,
    result: Pointer,
) -> None:
    """XOR into each subset's result the planes of its wires. An item is a group of 64 subsets."""
    for group in range(first, last):
        for wire in range(wires):
            members = subsets[wire * groups + group]
            plane = advance(planes, wire * words)
            while members:
                member, members = pop_lowest(members)
                target = advance(result, (64 * group + member) * words)
                for word in range(words):
                    target[word] ^= plane[word]
