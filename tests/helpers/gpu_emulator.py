"""A stand-in for NVIDIA's driver library that runs the kernels on the CPU.

The product's host code calls it through ctypes, as it would the real one. A sweep is built by the same
emitter as for a GPU, and run phase by phase: every thread of a block up to the next barrier, in a chosen
order. Shared memory starts as NaN and each access to it is checked. Global memory starts as NaN too, between
guard zones.
"""

import ctypes
import itertools
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from llvmlite import binding, ir

from qcompile.backends.common.toolchain import toolchain
from qcompile.backends.cpu.routines import Routine, compile_routine
from qcompile.backends.cuda import compiler, driver
from qcompile.codegen.cpu import linker, llvm
from qcompile.codegen.cuda.calling import LAUNCH, THREADS
from qcompile.codegen.cuda.kernel import Thread, ThreadPosition
from qcompile.codegen.cuda.machine import LONG, WORD, Machine

GUARD, POISON = 4096, 0xFF  # all ones is a NaN in either precision
INVALID_VALUE, OUT_OF_MEMORY, ILLEGAL_ADDRESS = 1, 2, 700

# A launch reaches native code as these integers, after the kernel's own arguments.
GRID_X, GRID_Y, GRID_Z, SHARED, SHARED_BYTES, FAULTS, FUNCTION, BLOCK_ORDER = range(7, 15)
LOW, HIGH, ROW, BLOCK, THREAD, PHASE_NUMBER, BARRIER, LAUNCH_SIZE = range(15, 23)


class CheckedMachine(Machine):
    def __init__(self, builder, field):
        super().__init__(builder)
        self.field = field

    def in_global(self, address, kind):
        return self.builder.inttoptr(address, kind.as_pointer())

    def opaque(self, real):
        return real

    def in_shared(self, offset, kind):
        builder, size = self.builder, 16 if kind.element == ir.DoubleType() else 8
        offset = builder.sext(offset, LONG)
        inside = builder.icmp_unsigned("<", offset, builder.load(self.field(SHARED_BYTES)))
        valid = builder.and_(inside, builder.icmp_unsigned("==", builder.urem(offset, LONG(size)), LONG(0)))
        faults = builder.add(builder.load(self.field(FAULTS)), builder.zext(builder.not_(valid), LONG))
        builder.store(faults, self.field(FAULTS))
        return self.in_global(
            builder.add(builder.load(self.field(SHARED)), builder.select(valid, offset, LONG(0))), kind
        )


@cache
def quick_target():
    llvm.target_machine()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        opt=0, reloc="pic", codemodel="small"
    )


@cache
def phase_function(shape):
    """One thread's part of one phase."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [LONG.as_pointer()]), "phase")
    builder = ir.IRBuilder(function.append_basic_block())

    def field(number):
        return builder.gep(function.args[0], [LONG(number)])

    place = ThreadPosition(
        *(builder.load(field(number)) for number in (0, 1, 2, 3, LOW, HIGH, ROW, BLOCK, THREAD))
    )
    barrier = Thread(shape, CheckedMachine(builder, field), place).phase(
        builder.trunc(builder.load(field(PHASE_NUMBER)), WORD)
    )
    builder.store(builder.zext(barrier, LONG), field(BARRIER))
    builder.ret_void()
    return llvm.link(quick_target().emit_object(llvm.parse(str(module))), "phase")


def block_runner():
    from qcompile.backends.common.native.primitives import call, integers

    def run(launch, order, _):
        count = integers(integers(launch[0], 0)[0], launch[1])[LAUNCH.phase_count]
        blocks = launch[GRID_X] * launch[GRID_Y] * launch[GRID_Z]
        for turn in range(blocks):
            launch[BLOCK] = block = turn if launch[BLOCK_ORDER] > 0 else blocks - 1 - turn
            launch[LOW] = launch[4] + block % launch[GRID_X]
            launch[HIGH] = launch[5] + block // launch[GRID_X] % launch[GRID_Y]
            launch[ROW] = launch[6] + block // (launch[GRID_X] * launch[GRID_Y])
            for word in range(launch[SHARED_BYTES] // 8):
                integers(launch[SHARED], word)[0] = -1
            first = 0
            while first < count:
                for position in range(THREADS):
                    launch[THREAD], launch[PHASE_NUMBER], launch[BARRIER] = order[position], first, 0
                    while not launch[BARRIER] and launch[PHASE_NUMBER] < count:
                        call(launch[FUNCTION], (launch,))
                        launch[PHASE_NUMBER] += 1
                first = launch[PHASE_NUMBER]

    return run


def grid_runner(name):
    from qcompile.backends.cuda.native.access import Thread as GridThread
    from qcompile.backends.cuda.native.access import in_code

    function = compiler.thread_function(name)

    def run(launch, order, _):
        blocks = launch[GRID_X] * launch[GRID_Z]
        for turn in range(blocks):
            block = turn if launch[BLOCK_ORDER] > 0 else blocks - 1 - turn
            place = GridThread(launch[0], block // launch[GRID_X], launch[3], launch[2])
            for position in range(THREADS):
                index = block % launch[GRID_X] * THREADS + order[position]
                if index < launch[5]:
                    function(place, in_code(place, launch[1]), launch[4], index)

    return run


@cache
def runner(name):
    identity = f"{toolchain()} {name} {Path(__file__).read_text(encoding='utf-8')}"
    return linker.NativeFunction(
        "run", identity, lambda: compile_routine(grid_runner(name) if name else block_runner(), "run")
    )


class Emulator:
    """Each `cu` method takes what the driver's function does. It returns a status, or None for success."""

    def __init__(self):
        self.order, self.capacity, self.version, self.has_gpu = "random", 8 << 30, 13000, True
        self.blocks, self.kernels, self.depth = {}, [], 0
        self.launches, self.bytes_up, self.bytes_down, self.failures = [], 0, 0, []
        self.random, self.elsewhere = np.random.default_rng(0), set()
        self.library = SimpleNamespace(
            **{
                name: ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(self.checked(name))
                for name, kinds in driver.PROTOTYPES.items()
            }
        )

    def checked(self, name):
        def call(*arguments):
            try:
                assert self.depth or not name.startswith(("cuMem", "cuModule", "cuLaunch", "cuCtxSync")), (
                    "no context"
                )
                return getattr(self, name.removesuffix("_v2"), lambda *_: None)(*arguments) or 0
            except Exception as error:  # ctypes would print it and carry on
                self.failures.append(f"{name}: {error!r}")
                return ILLEGAL_ADDRESS

        return call

    def ptx(self, kernel, capability=None):
        """A token in place of the text, which only a GPU could run."""
        self.kernels.append(kernel)
        return f".entry {len(self.kernels)}("

    def used(self):
        return sum(size for size, _ in self.blocks.values())

    def check_range(self, address, size):
        assert any(
            start <= address and address + size <= start + length
            for start, (length, _) in list(self.blocks.items())
        )

    def check_guards(self):
        for address, (size, block) in list(self.blocks.items()):
            start = address - block.ctypes.data
            assert (block[:start] == POISON).all() and (block[start + size :] == POISON).all(), (
                "a write out of bounds"
            )

    def cuInit(self, flags):
        return None if self.has_gpu else 100

    def cuDriverGetVersion(self, version):
        version[0] = self.version

    def cuGetErrorString(self, status, text):
        text[0] = b"out of memory" if status == OUT_OF_MEMORY else b"an illegal memory access was encountered"

    def cuDeviceGetName(self, text, size, device):
        ctypes.memmove(text, b"Emulator\0", 9)

    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = {75: 8, 76: 0}[attribute]

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = 1

    def cuCtxPushCurrent(self, context):
        self.depth += context

    def cuCtxPopCurrent(self, context):
        self.depth -= 1

    def cuMemGetInfo(self, free, total):
        free[0], total[0] = self.capacity - self.used(), self.capacity

    def cuMemAlloc(self, address, size):
        if not size or self.used() + size > self.capacity:
            return OUT_OF_MEMORY if size else INVALID_VALUE
        block = np.full(size + 2 * GUARD + 256, POISON, np.uint8)
        address[0] = (block.ctypes.data + GUARD + 255) & -256
        self.blocks[address[0]] = size, block

    def cuMemFree(self, address):
        del self.blocks[address]

    def cuMemsetD8(self, address, value, size):
        self.check_range(address, size)
        ctypes.memset(address, value, size)

    def cuMemcpyHtoD(self, target, source, size):
        self.check_range(target, size)
        self.bytes_up += size
        ctypes.memmove(target, source, size)

    def cuMemcpyDtoH(self, target, source, size):
        self.check_range(source, size)
        self.check_guards()
        self.bytes_down += size
        ctypes.memmove(target, source, size)

    def cuMemcpyDtoD(self, target, source, size):
        self.check_range(source, size)
        self.check_range(target, size)
        ctypes.memmove(target, source, size)

    def cuPointerGetAttribute(self, device, attribute, address):
        device[0] = address in self.elsewhere

    def cuModuleLoadData(self, module, text):
        module[0] = int(text.split()[1][:-1])

    def cuModuleGetFunction(self, function, module, name):
        assert int(name) == module
        function[0] = module

    def cuLaunchKernel(self, function, *arguments):
        *grid, x, y, z, shared_bytes, stream, pointers, extra = arguments
        assert (x, y, z, stream, bool(extra)) == (THREADS, 1, 1, None, False)
        assert all(0 < extent <= most for extent, most in zip(grid, (2**31 - 1, 65535, 65535), strict=True))
        assert shared_bytes <= 48 << 10
        kernel, shared = self.kernels[function - 1], np.empty(shared_bytes + 16, np.uint8)
        self.launches.append(kernel)
        order = {"forward": np.arange(THREADS), "reversed": np.arange(THREADS)[::-1].copy()}.get(self.order)
        order = self.random.permutation(THREADS) if order is None else order
        launch = np.zeros(LAUNCH_SIZE, np.int64)
        launch[:GRID_X] = [
            ctypes.c_int64.from_address(pointer).value for pointer in itertools.islice(pointers, GRID_X)
        ]
        launch[GRID_X:FAULTS] = *grid, shared.ctypes.data, shared_bytes
        launch[BLOCK_ORDER] = 1 if order[0] < THREADS // 2 else -1
        if not isinstance(kernel, str):
            launch[FUNCTION] = phase_function(kernel)["phase"]
        Routine(runner(kernel if isinstance(kernel, str) else None).address)(
            launch.ctypes.data, order.ctypes.data, 0
        )
        assert not launch[FAULTS], "an access outside shared memory"
