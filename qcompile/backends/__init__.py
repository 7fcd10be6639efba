"""The back ends, which run scheduled modules on a kind of machine. Each is imported when it is first used."""

import importlib

from qcompile.backends.backend import Backend

BACKENDS = {
    "cpu": "qcompile.backends.cpu.backend.CpuBackend",
    "cuda": "qcompile.backends.cuda.backend.CudaBackend",
}
"""The class of each value of `compile(device=...)`."""

SOURCE_DEVICES = {"llvm": "cpu", "asm": "cpu", "ptx": "cuda"}
"""The device that writes each kind of `Program.source`."""


def open_backend(device: str, threads: int | None) -> Backend:
    module, _, name = BACKENDS[device].rpartition(".")
    backend: Backend = getattr(importlib.import_module(module), name)(threads)
    return backend
