"""A stand-in for NVIDIA's driver library, under NVIDIA's own Python bindings and the product's host code.

Work waits in its stream until something has to wait for it. Global memory starts as NaN, lies between guard
zones, and cannot be touched by the host.
"""

import ctypes
import mmap
from collections import defaultdict
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from functools import cache

import numpy as np

from qcompile.codegen.cuda.calling import ARGUMENTS, SHARED_BYTES, THREADS, WARP
from tests.helpers.gpu_kernels import run_kernel, runtime, thread_order

GUARD, POISON, ARENA_BYTES = 4096, 0xFF, 16 << 30  # all ones is a NaN in either precision
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, UNSUPPORTED_PTX, ILLEGAL_ADDRESS = 1, 2, 100, 222, 700
MULTIPROCESSORS, MAJOR, MINOR, SHARED, BLOCK_SHARED = 16, 75, 76, 81, 97
MOST_DYNAMIC_SHARED = 8


class NodeParameters(ctypes.Structure):
    _fields_ = (("function", c_void_p), ("sizes", c_uint * 7), ("arguments", POINTER(c_void_p)))


HANDLE = POINTER(c_void_p)
PROTOTYPES = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (HANDLE, c_int),
    "cuCtxPushCurrent": (c_void_p,),
    "cuCtxPopCurrent": (HANDLE,),
    "cuCtxSynchronize": (),
    "cuStreamSynchronize": (c_void_p,),
    "cuMemGetInfo": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc": (POINTER(c_uint64), c_size_t),
    "cuMemFree": (c_uint64,),
    "cuMemsetD8Async": (c_uint64, c_ubyte, c_size_t, c_void_p),
    "cuMemcpyHtoDAsync": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoDAsync": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuPointerGetAttribute": (POINTER(c_int), c_int, c_uint64),
    "cuModuleLoadData": (HANDLE, c_char_p),
    "cuModuleGetFunction": (HANDLE, c_void_p, c_char_p),
    "cuModuleUnload": (c_void_p,),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, HANDLE, HANDLE),
    "cuGraphCreate": (HANDLE, c_uint),
    "cuGraphAddKernelNode": (HANDLE, c_void_p, HANDLE, c_size_t, POINTER(NodeParameters)),
    "cuGraphInstantiateWithFlags": (HANDLE, c_void_p, c_uint64),
    "cuGraphLaunch": (c_void_p, c_void_p),
    "cuGraphDestroy": (c_void_p,),
    "cuGraphExecDestroy": (c_void_p,),
}
NEEDS_CONTEXT = ("cuMem", "cuModule", "cuLaunch", "cuCtxSync", "cuStream", "cuGraph", "cuFunc")


@cache
def install():
    """The bindings look each function up once, so these stay, and pass each call to the current emulator."""

    def entry(name):
        def call(*arguments):
            return Emulator.current.dispatch(name, arguments) if Emulator.current else NO_DEVICE

        return ctypes.CFUNCTYPE(c_int, *PROTOTYPES[name])(call)

    entries = {name.encode(): entry(name) for name in PROTOTYPES}
    lookup = ctypes.CFUNCTYPE(c_void_p, c_char_p)(lambda name: ctypes.cast(entries.get(name), c_void_p).value)
    c_void_p.in_dll(runtime(), "emulated_lookup").value = ctypes.cast(lookup, c_void_p).value
    return entries, lookup


class Memory:
    def __init__(self):
        self._arena = mmap.mmap(-1, ARENA_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000)  # NORESERVE
        self.start = self._end = ctypes.addressof(ctypes.c_char.from_buffer(self._arena))
        self.blocks, self.is_hidden, self._depth = {}, True, 0

    @contextmanager
    def shown(self):
        self._depth += 1
        self._protect()
        try:
            yield
        finally:
            self._depth -= 1
            self._protect()

    def _protect(self):
        access = 0 if self.is_hidden and not self._depth else mmap.PROT_READ | mmap.PROT_WRITE
        ctypes.CDLL(None).mprotect(c_void_p(self.start), c_size_t(self._end - self.start), access)

    def allocate(self, size):
        address = self.start + GUARD
        for start, length in sorted(self.blocks.items()):
            if address + size + 2 * GUARD <= start:
                break
            address = (start + length + 2 * GUARD + 255) & -256
        self._end = max(self._end, address + size + GUARD)
        with self.shown():
            ctypes.memset(address - GUARD, POISON, size + 2 * GUARD)
        self.blocks[address] = size
        return address

    def check_range(self, address, size):
        blocks = list(self.blocks.items())
        assert any(start <= address and address + size <= start + length for start, length in blocks)

    def check_guards(self):
        with self.shown():
            for address, size in list(self.blocks.items()):
                zones = ctypes.string_at(address - GUARD, GUARD) + ctypes.string_at(address + size, GUARD)
                assert zones.count(POISON) == len(zones), "a write out of bounds"


class Emulator:
    """Each `cu` method takes what the driver's function does. It returns a status, or None for success."""

    current = None
    _handles = 0
    """No handle is used twice, since a finalizer may release one of an earlier emulator."""

    def __init__(self):
        self.order, self.capacity, self.version, self.has_gpu = "random", 8 << 30, 13000, True
        self.attributes = {MULTIPROCESSORS: 4, MAJOR: 8, MINOR: 0, SHARED: 164 << 10, BLOCK_SHARED: 163 << 10}
        self.rewrite, self.elsewhere = None, set()
        self.memory, self.objects, self.most_shared, self.depth = Memory(), {}, {}, 0
        self.streams, self.random = defaultdict(list), np.random.default_rng(0)
        self.launches, self.calls, self.bytes_up, self.bytes_down, self.failures = [], [], 0, 0, []

    def dispatch(self, name, arguments):
        self.calls.append(name)
        try:
            assert self.depth or not name.startswith(NEEDS_CONTEXT), "no context"
            return getattr(self, name, lambda *_: None)(*arguments) or 0
        except Exception as error:  # ctypes would print it and carry on
            self.failures.append(f"{name}: {error!r}")
            return ILLEGAL_ADDRESS

    def handle(self, value):
        Emulator._handles += 1
        self.objects[Emulator._handles] = value
        return Emulator._handles

    def ptx(self, kernel, capability=None):
        """A token in place of the text, which only a GPU could run."""
        return f".entry {self.handle(kernel)}("

    def used(self):
        return sum(self.memory.blocks.values())

    def cuInit(self, flags):
        return None if self.has_gpu else NO_DEVICE

    def cuDriverGetVersion(self, version):
        version[0] = self.version

    def cuGetErrorString(self, status, text):
        text[0] = b"out of memory" if status == OUT_OF_MEMORY else b"an illegal memory access was encountered"

    def cuDeviceGet(self, device, number):
        device[0] = number

    def cuDeviceGetName(self, text, size, device):
        ctypes.memmove(text, b"Emulator\0", 9)

    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = self.attributes[attribute]

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = 1

    def cuCtxPushCurrent(self, context):
        self.depth += context

    def cuCtxPopCurrent(self, context):
        self.depth -= 1

    def cuStreamSynchronize(self, stream):
        waiting, self.streams[stream] = self.streams[stream], []
        if waiting:
            with self.memory.shown():
                for work in waiting:
                    work()
                self.memory.check_guards()

    def cuCtxSynchronize(self):
        for stream in list(self.streams):
            self.cuStreamSynchronize(stream)

    def cuMemGetInfo(self, free, total):
        free[0], total[0] = self.capacity - self.used(), self.capacity

    def cuMemAlloc(self, address, size):
        if not size or self.used() + size > self.capacity:
            return OUT_OF_MEMORY if size else INVALID_VALUE
        address[0] = self.memory.allocate(size)

    def cuMemFree(self, address):
        if address in self.memory.blocks:
            self.cuCtxSynchronize()
            del self.memory.blocks[address]

    def cuMemsetD8Async(self, address, value, size, stream):
        self.memory.check_range(address, size)
        self.streams[stream].append(lambda: ctypes.memset(address, value, size))

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self.memory.check_range(target, size)
        self.bytes_up += size
        staged = ctypes.string_at(source, size)
        self.streams[stream].append(lambda: ctypes.memmove(target, staged, size))

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        if self.memory.is_hidden:  # or else a test passes the host's arrays off as the GPU's
            self.memory.check_range(source, size)
        self.bytes_down += size
        self.streams[stream].append(lambda: ctypes.memmove(target, source, size))

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self.streams[stream].append(lambda: ctypes.memmove(target, source, size))

    def cuPointerGetAttribute(self, device, attribute, address):
        device[0] = address in self.elsewhere

    def cuModuleLoadData(self, module, text):
        module[0] = int(text.split()[1][:-1])

    def cuModuleGetFunction(self, function, module, name):
        assert int(name) == module
        function[0] = module

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == MOST_DYNAMIC_SHARED and value <= self.attributes[BLOCK_SHARED]
        self.most_shared[function] = value

    def launch_of(self, function, sizes, pointers):
        *grid, threads, height, depth, shared_bytes = sizes
        assert (height, depth, threads % WARP) == (1, 1, 0) and threads <= THREADS
        assert all(0 < extent <= most for extent, most in zip(grid, (2**31 - 1, 65535, 65535), strict=True))
        assert shared_bytes <= self.most_shared.get(function, SHARED_BYTES)
        kernel = self.objects[function]
        arguments = [ctypes.c_int64.from_address(pointers[number]).value for number in range(ARGUMENTS)]

        def run():
            self.launches.append(kernel)
            order = thread_order(self.order, threads, self.random)
            run_kernel(kernel, arguments, grid, order, shared_bytes, self.rewrite)

        return run

    def cuLaunchKernel(self, function, *arguments):
        *sizes, stream, pointers, extra = arguments
        assert not extra
        self.streams[stream].append(self.launch_of(function, sizes, pointers))

    def cuGraphCreate(self, graph, flags):
        graph[0] = self.handle([])

    def cuGraphAddKernelNode(self, node, graph, dependencies, count, parameters):
        nodes, given = self.objects[graph], parameters[0]
        assert dependencies[:count] == nodes[-1:], "a node must follow the one before it"
        node[0] = self.handle(self.launch_of(given.function, given.sizes, given.arguments))
        nodes.append(node[0])

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        executable[0] = self.handle([self.objects[node] for node in self.objects[graph]])

    def cuGraphLaunch(self, executable, stream):
        self.streams[stream] += self.objects[executable]
