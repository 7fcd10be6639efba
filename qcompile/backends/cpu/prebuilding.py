"""Write the routines' bitcode ahead of time. `hatch_build.py` does so when the package is built."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from qcompile.backends.common.native.primitives import Pointer
from qcompile.backends.cpu.routines import prebuilt_file, routine_key
from qcompile.backends.cpu.translation import translate_path
from qcompile.codegen.cache import make_entry


def routine_paths() -> Iterator[str]:
    """Of every public function in the native packages that has the signature of a routine."""
    for package in ("common.native", "cpu.native"):
        for found in pkgutil.iter_modules(importlib.import_module(f"qcompile.backends.{package}").__path__):
            module = importlib.import_module(f"qcompile.backends.{package}.{found.name}")
            for name, function in inspect.getmembers(module, inspect.isfunction):
                is_public = function.__module__ == module.__name__ and not name.startswith("_")
                if is_public and list(function.__annotations__.values()) == [Pointer, Pointer, int, None]:
                    yield f"{package}.{found.name}.{name}"


def prebuild(folder: Path, paths: Iterable[str]) -> None:
    folder.mkdir(exist_ok=True)
    for path in paths:
        entry = make_entry(routine_key(path), translate_path(path).as_bitcode())
        prebuilt_file(folder, path).write_bytes(entry)
