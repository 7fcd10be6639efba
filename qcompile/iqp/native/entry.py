"""Give a function with ordinary arguments the signature that the routine cache expects."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from qcompile.backends.common.native.primitives import Pointer
from qcompile.backends.cpu.routines import compile_routine

_KINDS = {
    "int": types.int64,
    **{name: types.CPointer(getattr(types, name)) for name in ("int64", "float64", "complex128")},
}


def compile_entry(function: Callable[..., None], name: str, kinds: tuple[str, ...]) -> Any:
    """Compile a routine that calls `function` on a span of items, with arguments that it reads from a frame.

    The frame is an array of 64-bit slots. Each holds an integer or an address, as `kinds` says.
    """
    unpacked = types.Tuple([_KINDS[kind] for kind in kinds])

    def define(typing_context: Any, frame: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = []
            for index, kind in enumerate(unpacked):
                slot = builder.gep(arguments[0], [context.get_constant(types.int64, index)])
                values.append(builder.load(builder.bitcast(slot, context.get_value_type(kind).as_pointer())))
            return context.make_tuple(builder, unpacked, values)

        return unpacked(frame), generate

    unpack = intrinsic(define)

    def routine(frame: Pointer, span: Pointer, request: int) -> None:
        function(span[0], span[1], *unpack(frame))

    return compile_routine(routine, name)
