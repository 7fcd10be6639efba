"""Run native code on guarded copies of its buffers, so that a stray read or write cannot pass unseen.

Each copy lies against a page that may not be touched, and has a patterned margin on its other side. Memory
that the product leaves uninitialised is filled with NaN, and a released buffer is a null pointer.
"""

import ctypes
import mmap
import weakref
from functools import cache

import numpy as np

from qcompile.backends.common import allocation, execution
from qcompile.backends.common.native.records import ARRAY_FIELDS, CONTEXT_SIZE
from qcompile.backends.cpu import workspace

PAGE, PATTERN = mmap.PAGESIZE, 0xFF


@cache
def _protect():
    function = ctypes.CDLL(None).mprotect
    function.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return function


class Guarded:
    def __init__(self, data, against_end):
        assert data.flags.c_contiguous
        self.original = data.reshape(-1).view(np.uint8)
        size = (data.nbytes // PAGE + 2) * PAGE
        pages = np.frombuffer(mmap.mmap(-1, size + 2 * PAGE), np.uint8)
        for offset in (0, PAGE + size):
            assert _protect()(pages.ctypes.data + offset, PAGE, 0) == 0
        room, start = pages[PAGE:-PAGE], (size - data.nbytes) * against_end
        room.fill(PATTERN)
        self.copy = room[start : start + data.nbytes]
        self.margin = room[:start] if against_end else room[data.nbytes :]
        self.address = room.ctypes.data + start
        self.copy[:] = self.original

    def return_contents(self):
        assert (self.margin == PATTERN).all(), "native code wrote outside a buffer"
        if not np.array_equal(self.original, self.copy):
            self.original[:] = self.copy


def install_for_sector(monkeypatch, against_end):
    """A sector's buffers are all its own, so they need no copying."""

    def guarded(count, dtype):
        poison = np.full(count * np.dtype(dtype).itemsize, PATTERN, np.uint8)
        return Guarded(poison, against_end).copy.view(dtype)

    for module in ("execution", "pools"):
        monkeypatch.setattr(f"qcompile.backends.cpu.sector.{module}.aligned", guarded)


def install(monkeypatch, against_end):
    attach, run = workspace.CpuWorkspace.attach, workspace.CpuWorkspace.run

    def poisoned(*arguments, **keywords):
        array = allocation.aligned(*arguments, **keywords)
        array.view(np.uint8).fill(PATTERN)
        return array

    def remember(self, array, data, *strides, **keywords):
        vars(self).setdefault("attached", {})[array] = weakref.ref(data)
        attach(self, array, data, *strides, **keywords)

    def run_on_copies(self, *arguments):
        attached = {
            CONTEXT_SIZE + ARRAY_FIELDS * array: reference() for array, reference in self.attached.items()
        }
        copies = {id(data): Guarded(data, against_end) for data in attached.values() if data is not None}
        for place, data in attached.items():
            self._context[place] = 0 if data is None else copies[id(data)].address
        run(self, *arguments)
        for copy in copies.values():
            copy.return_contents()
        assert self._status.value == workspace.records.RUNNING

    monkeypatch.setattr(workspace, "aligned", poisoned)
    monkeypatch.setattr(execution, "aligned", poisoned)
    monkeypatch.setattr(workspace.CpuWorkspace, "attach", remember)
    monkeypatch.setattr(workspace.CpuWorkspace, "run", run_on_copies)
