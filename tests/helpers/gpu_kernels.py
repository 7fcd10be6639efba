"""Run a GPU's kernels on the CPU, in a chosen order of threads.

A straight-line sweep is the very LLVM module that becomes PTX. Only its special registers, barriers and
shuffles are replaced, by the functions of `gpu_runtime.c`. A general sweep comes from the product's emitter
in the same way, and numba compiles the other kernels from the functions that it compiles for a GPU.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from llvmlite import binding, ir

from qcompile.backends.common.toolchain import toolchain
from qcompile.backends.cpu.routines import Routine, compile_routine
from qcompile.backends.cuda import compiler
from qcompile.codegen import cache as disk
from qcompile.codegen.cpu import linker, llvm
from qcompile.codegen.cuda.calling import ARGUMENTS, THREADS, WARP
from qcompile.codegen.cuda.kernel import ThreadPosition, emit_sweep
from qcompile.codegen.cuda.machine import LONG, Machine
from qcompile.codegen.cuda.straight import emit_straight_sweep
from qcompile.codegen.cuda.straight_shapes import StraightSweep

FAULTS = {1: "a write outside shared memory", 2: "a divergent shuffle", 3: "a divergent barrier"}
OWN_DIGEST = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


@cache
def runtime():
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "libcuda.so.1")
        options = ["-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["cc", *options, Path(__file__).with_name("gpu_runtime.c"), "-o", library], check=True)
        loaded = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    loaded.emulated_launch.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_int, ctypes.c_int64, ctypes.c_int]
    return loaded


def for_the_cpu(text):
    text = re.sub(r"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.(\w)", r"emulated_\1_\2", text)
    for old, new in [
        ("llvm.nvvm.barrier0", "emulated_barrier"),
        ("llvm.nvvm.shfl.sync.bfly.i32", "emulated_shuffle"),
        ('@"tile"', '@"emulated_tile"'),
        ("ptx_kernel ", ""),
    ]:
        text = text.replace(old, new)
    return text


class PortableMachine(Machine):
    def opaque(self, real):
        return real  # it names a register of the GPU


def general_module(shape):
    """In place of the three lines with which numba-cuda calls the emitter."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [LONG] * ARGUMENTS), "sweep")
    builder = ir.IRBuilder(function.append_basic_block())
    machine = PortableMachine(builder)
    names = "ctaid.x", "ctaid.y", "ctaid.z", "nctaid.x", "nctaid.y", "tid.x"
    x, y, z, width, height, thread = (builder.zext(machine.special(name), LONG) for name in names)
    block = builder.add(builder.mul(builder.add(builder.mul(z, height), y), width), x)
    corner = map(builder.add, function.args[4:], (x, y, z))
    emit_sweep(shape, machine, ThreadPosition(*function.args[:4], *corner, block, thread))
    builder.ret_void()
    return str(module)


@cache
def quick_target():
    llvm.target_machine()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        opt=0, reloc="pic", codemodel="small"
    )


@lru_cache(maxsize=512)
def sweep_library(shape, rewrite):
    """`rewrite` plants a fault in the module's text."""
    key = f"emulated {OWN_DIGEST} {disk.source_digest('qcompile.codegen')} {shape!r}"
    code = None if rewrite else disk.load(key)
    if code is None:
        text = emit_straight_sweep(shape) if isinstance(shape, StraightSweep) else general_module(shape)
        code = quick_target().emit_object(llvm.parse(for_the_cpu(rewrite(text) if rewrite else text)))
        if not rewrite:
            disk.store(key, code)
    return llvm.link(code, "sweep")


def grid_runner(name):
    thread = compiler.grid_thread(name)

    def run(launch, order, backwards):
        arguments = launch[0], launch[1], launch[2], launch[3], launch[4], launch[5], launch[6]
        width, blocks = launch[7], launch[7] * launch[9]
        for turn in range(blocks):
            block = blocks - 1 - turn if backwards else turn
            for position in range(THREADS):
                thread(arguments, block % width, block // width, order[position])

    return run


@cache
def grid_function(name):
    identity = f"{toolchain()} {name} {OWN_DIGEST}"
    return linker.NativeFunction("run", identity, lambda: compile_routine(grid_runner(name), "run"))


def thread_order(kind, threads, random):
    """The threads of a block, warp by warp."""
    warps = np.arange(threads).reshape(-1, WARP)
    if kind == "random":
        return random.permuted(random.permutation(warps), axis=1).ravel()
    return warps.ravel()[::-1].copy() if kind == "reversed" else warps.ravel()


def run_kernel(kernel, arguments, grid, order, shared_bytes, rewrite=None):
    launch, backwards = np.array([*arguments, *grid], np.int64), int(order[0] >= len(order) // 2)
    if isinstance(kernel, str):
        assert (len(order), grid[1], shared_bytes) == (THREADS, 1, 0)
        Routine(grid_function(kernel).address)(launch.ctypes.data, order.ctypes.data, backwards)
        return
    library, start = sweep_library(kernel, rewrite), launch.ctypes.data
    fault = runtime().emulated_launch(
        library["sweep"], start, start + 8 * ARGUMENTS, order.ctypes.data, len(order), shared_bytes, backwards
    )
    assert not fault, FAULTS[fault]
