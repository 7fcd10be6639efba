"""The kernels loaded in this process, shared between programs."""

from functools import lru_cache

from qcompile._support.interrupts import uninterruptible
from qcompile.codegen.cache import source_digest
from qcompile.codegen.cpu.linker import NativeFunction
from qcompile.codegen.shapes import KernelShape


def _llvm(shape: KernelShape, name: str) -> str:
    from qcompile.codegen.cpu.kernel import emit_kernel  # a warm cache never needs the emitter

    return emit_kernel(shape, name)


@lru_cache(maxsize=1024)  # a plan holds its own kernels, so eviction cannot unload one in use
def load_kernel(shape: KernelShape) -> NativeFunction:
    identity = f"{source_digest('qcompile.codegen')} {shape!r}"
    return NativeFunction("kernel", identity, lambda: _llvm(shape, "kernel"))


@uninterruptible
def kernel_source(shape: KernelShape, name: str, kind: str) -> str:
    from qcompile.codegen.cpu import llvm

    text = _llvm(shape, name)
    return str(llvm.target_machine().emit_assembly(llvm.parse(text))) if kind == "asm" else text
