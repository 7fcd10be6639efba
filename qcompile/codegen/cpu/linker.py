"""Turn LLVM IR into functions that can be called in this process."""

import itertools
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding

from qcompile.codegen import cache as disk_cache

compiling = threading.RLock()
_library_numbers = itertools.count()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM, or a lazy import, in the middle of another thread's compilation.
    os.register_at_fork(
        before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
    )


@cache
def _processor() -> tuple[str, str]:
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


@cache
def target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name, features = _processor()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(cpu=name, features=features, opt=2, reloc="pic", codemodel="small")


@cache
def _engine() -> Any:
    target_machine()
    return binding.create_lljit_compiler()


def parse(text: str) -> Any:
    module = binding.parse_assembly(text, context=binding.create_context())  # a shared context only grows
    module.triple, module.data_layout = target_machine().triple, str(target_machine().target_data)
    return module


def assembly(text: str) -> str:
    with compiling:
        return str(target_machine().emit_assembly(parse(text)))


class NativeFunction:
    """A function's machine code, which stays loaded as long as this object lives."""

    def __init__(self, name: str, identity: str, build: Callable[[], Any]) -> None:
        """`build` makes the LLVM module. It is called only if no object of this `identity` is cached."""
        key = "\n".join([identity, llvmlite.__version__, binding.get_process_triple(), *_processor()])
        with compiling:
            code = disk_cache.load(key)
            self.was_compiled = code is None
            if code is None:
                code = target_machine().emit_object(build())
                disk_cache.store(key, code)
            builder = (
                binding.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(name)
            )
            self._library = builder.link(_engine(), f"library{next(_library_numbers)}")
        self.address: int = self._library[name]
