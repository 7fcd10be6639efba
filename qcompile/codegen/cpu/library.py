"""The kernels loaded in this process, shared between programs."""

from functools import lru_cache
from pathlib import Path

from qcompile.codegen.cache import source_digest
from qcompile.codegen.cpu.linker import NativeFunction, assembly, parse
from qcompile.codegen.shapes import KernelShape


def _llvm(shape: KernelShape, name: str) -> str:
    from qcompile.codegen.cpu.kernel import emit_kernel  # a warm cache never needs the emitter

    return emit_kernel(shape, name)


@lru_cache(maxsize=1024)  # a plan holds its own kernels, so eviction cannot unload one in use
def load_kernel(shape: KernelShape) -> NativeFunction:
    identity = f"{source_digest(Path(__file__).parents[1])} {shape!r}"
    return NativeFunction("kernel", identity, lambda: parse(_llvm(shape, "kernel")))


def kernel_source(shape: KernelShape, name: str, kind: str) -> str:
    return assembly(_llvm(shape, name)) if kind == "asm" else _llvm(shape, name)
