"""What numba lacks for this code: pointer casts, indirect calls, atomics and floating-point modes."""

import platform
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from qcompile.backends.common.native.records import FRAME_SIZE
from qcompile.codegen.cuda.machine import add_atomically, targets_gpu

Pointer: TypeAlias = Any
_Function = TypeVar("_Function", bound=Callable[..., Any])

OPTIONS = {"_nrt": False, "error_model": "numpy", "boundscheck": False, "fastmath": {"contract"}}


def native(function: _Function, **options: Any) -> _Function:
    """Make a function callable from native code."""
    return cast(_Function, register_jitable(**OPTIONS | options)(function))


def inlined(function: _Function) -> _Function:
    return native(function, forceinline=True)


def expanded(function: _Function) -> _Function:
    """For a function with one caller. numba pastes it in there, and never compiles it on its own."""
    return cast(_Function, njit(inline="always")(function))


def summing(function: _Function) -> _Function:
    """For a function whose sums may be regrouped into vector lanes. Every call groups them alike."""
    return native(function, fastmath={"contract", "reassoc", "nsz"})


def _pointer_to(kind: Any) -> Any:
    """An intrinsic `(address, index=0)` for the pointer to an element of the array at an address."""
    pointer = types.CPointer(kind)

    def define(typing_context: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.gep(
                builder.inttoptr(arguments[0], context.get_value_type(pointer)), [arguments[1]]
            )

        return pointer(types.int64, types.int64), generate

    return intrinsic(define)


def _array_of(kind: Any) -> Any:
    """An intrinsic `(frame, array, index)` for the pointer to an element of one of the call's arrays."""
    pointer = types.CPointer(kind)

    def define(typing_context: Any, frame: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            position = builder.add(arguments[1], ir.Constant(ir.IntType(64), FRAME_SIZE))
            address = builder.load(builder.gep(arguments[0], [position]))
            return builder.gep(builder.inttoptr(address, context.get_value_type(pointer)), [arguments[2]])

        return pointer(frame, types.int64, types.int64), generate

    return intrinsic(define)


_KINDS = (types.int64, types.float32, types.float64, types.complex128)
integers, singles, doubles, complexes = map(_pointer_to, _KINDS)
integer_array, single_array, double_array, complex_array = map(_array_of, _KINDS)


def _advance(typing_context: Any, pointer: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.int64), generate


def _call(typing_context: Any, address: Any, operands: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [builder.extract_value(arguments[1], index) for index in range(len(operands))]
        function = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(types.int64, operands), generate


def _add_to(typing_context: Any, pointer: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, value = arguments
        if targets_gpu(builder):
            add_atomically(builder, target, value)
        else:
            builder.store(builder.fadd(builder.load(target), value), target)
        return context.get_dummy_value()

    return types.void(pointer, pointer.dtype), generate


def _count_ones(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


def _positive(typing_context: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        one = arguments[0].type(1)
        return builder.select(builder.icmp_signed(">", arguments[0], one), arguments[0], one)

    return types.int64(types.int64), generate


def _atomic_add(typing_context: Any, pointer: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", arguments[0], arguments[1], "seq_cst")

    return types.int64(pointer, types.int64), generate


def _atomic_load(typing_context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", 8)

    return types.int64(pointer), generate


def _stream_zeros(typing_context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(ir.IntType(64), LINE_WORDS)
        target = builder.bitcast(arguments[0], line.as_pointer())
        store = builder.store(ir.Constant(line, None), target, align=8 * LINE_WORDS)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return context.get_dummy_value()

    return types.void(pointer), generate


def _prefetch(typing_context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, address = ir.IntType(32), builder.bitcast(arguments[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])  # to read; into level 2; data
        return context.get_dummy_value()

    return types.void(pointer), generate


def _swap_float_mode(typing_context: Any, mode: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if platform.machine().lower() not in ("x86_64", "amd64"):  # the others are not slowed by denormals
            return arguments[0]
        word = ir.IntType(32)
        slot = cgutils.alloca_once(builder, word)
        kind = ir.FunctionType(ir.VoidType(), [slot.type])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.stmxcsr"), [slot])
        before = builder.load(slot)
        builder.store(builder.trunc(arguments[0], word), slot)
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.ldmxcsr"), [slot])
        return builder.zext(before, arguments[0].type)

    return types.int64(types.int64), generate


LINE_WORDS = 8
stream_zeros: Any = intrinsic(_stream_zeros)
"""Clear an aligned cache line without reading it into the cache first."""
prefetch: Any = intrinsic(_prefetch)
"""Start to bring a line into the cache. Any address is harmless."""
swap_float_mode: Any = intrinsic(_swap_float_mode)
"""Set this thread's floating-point mode, and return the one from before."""
WITHOUT_DENORMALS = 0x9FC0
"""The mode that rounds to nearest, traps nothing, and reads and writes denormal numbers as zero."""
advance: Any = intrinsic(_advance)
"""The pointer `count` elements further on."""
call: Any = intrinsic(_call)
"""Call the C function at an address with a tuple of operands, and ignore its result."""
add_to: Any = intrinsic(_add_to)
"""Add to a real number. On a GPU other threads add to it as well, so there the addition is atomic."""
count_ones: Any = intrinsic(_count_ones)
positive: Any = intrinsic(_positive)
"""The number, but at least 1. A step of `range` that might be 0 would need numba's error reporting."""
atomic_add: Any = intrinsic(_atomic_add)
"""Add, and return the value from before."""
atomic_load: Any = intrinsic(_atomic_load)
