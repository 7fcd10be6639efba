"""NVIDIA's Python packages, and its toolkit, which may come from pip, from conda or with the system."""

import importlib
import os
from importlib import metadata
from typing import Any

from qcompile._support.errors import DeviceError

_INSTALL = "install the extra, by running `pip install '.[cuda]'` in a clone of qcompile"


def _import(module: str, distribution: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DeviceError(f"CUDA needs {distribution}, which is not installed; {_INSTALL}") from None


def driver_bindings() -> Any:
    return _import("cuda.bindings.driver", "cuda-bindings")


def identity() -> str:
    """What tells one compiler of numba's kernels from another. It is found without importing numba."""
    try:
        version = metadata.version("numba-cuda")
    except metadata.PackageNotFoundError:
        raise DeviceError(f"CUDA needs numba-cuda, which is not installed; {_INSTALL}") from None
    path = _library_path("nvvm")
    _library_path("nvrtc")  # numba-cuda asks it which GPUs the toolkit supports
    return f"{version} {path} {os.path.getsize(path)}"


def _library_path(name: str) -> str:
    pathfinder = _import("cuda.pathfinder", "cuda-pathfinder")
    try:
        return str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise DeviceError(
            f"CUDA needs NVIDIA's toolkit, and its library {name} was not found; set CUDA_HOME to the "
            f"toolkit's folder, or {_INSTALL}"
        ) from None


def assemble(ptx: str, capability: tuple[int, int], driver_version: int) -> bytes:
    """The machine code of some PTX, for a driver of that major version."""
    linker = _import("cuda.bindings.nvjitlink", "cuda-bindings")
    try:
        version, _ = linker.version()
    except RuntimeError:
        raise DeviceError(
            "NVIDIA's driver is older than its toolkit, so the toolkit's library nvJitLink is needed, and it "
            "was not found; install it (libnvjitlink in conda), or update the driver"
        ) from None
    if version > driver_version:
        raise DeviceError(
            f"NVIDIA's driver is for CUDA {driver_version}, and its toolkit is for CUDA {version}; update "
            f"the driver, or run `pip install 'numba-cuda[cu{driver_version}]'` in place of the extra"
        )
    handle, text = linker.create(1, ["-arch=sm_{}{}".format(*capability)]), ptx.encode() + b"\0"
    try:
        linker.add_data(handle, linker.InputType.PTX, text, len(text), "kernel")
        linker.complete(handle)
        code = bytearray(linker.get_linked_cubin_size(handle))
        linker.get_linked_cubin(handle, code)
    except linker.nvJitLinkError as error:
        raise DeviceError(f"NVIDIA's toolkit could not assemble a kernel: {error}") from None
    finally:
        linker.destroy(handle)
    return bytes(code)
