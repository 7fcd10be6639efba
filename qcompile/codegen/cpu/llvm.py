"""LLVM, set up for this processor. Only an `uninterruptible` function may import or use it."""

import itertools
import sys
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding

_library_numbers = itertools.count()


@cache
def features() -> Any:
    """By name, whether the processor has each. Where LLVM cannot tell, it takes them from the name."""
    try:
        return binding.get_host_cpu_features()
    except RuntimeError:
        return binding.FeatureMap()


@cache
def identity() -> str:
    """All that machine code depends on, beside its source."""
    parts = llvmlite.__version__, binding.get_process_triple(), binding.get_host_cpu_name()
    return "\n".join([*parts, features().flatten()])


@cache
def target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(), features=features().flatten(), opt=2, reloc="pic", codemodel="small"
    )


def parse(code: str | bytes) -> Any:
    """The module of some IR text or bitcode."""
    read = binding.parse_assembly if isinstance(code, str) else binding.parse_bitcode
    module = read(code, context=binding.create_context())  # a shared context only grows
    module.triple, module.data_layout = target_machine().triple, str(target_machine().target_data)
    return module


def isolate(module: Any, function_name: str, name: str) -> None:
    """Export one function alone, under a new name."""
    for function in module.functions:
        if function.name == function_name:
            function.name = name
        elif not function.is_declaration:
            function.linkage = "internal"
    for variable in module.global_variables:
        if not variable.is_declaration:
            variable.linkage = "internal"


def simplify(module: Any) -> None:
    """Optimize as far as suits every processor of this architecture, and drop what cannot be reached."""
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    machine = binding.Target.from_triple(target_machine().triple).create_target_machine()
    builder = binding.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)


def optimize(module: Any) -> None:
    """Unroll and vectorize for this processor."""
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = True, False
    builder = binding.create_pass_builder(target_machine(), options)
    builder.getModulePassManager().run(module, builder)


@cache
def _engine() -> Any:
    target_machine()
    # JITLink keeps an object in one piece. The older linker may put its constants over 2 GiB from its code,
    # and then aborts. It is kept for Windows, where JITLink is the less tried.
    return binding.create_lljit_compiler(use_jit_link=sys.platform != "win32")


def link(code: bytes, name: str) -> Any:
    """A library that maps the name to its address, and keeps the object code loaded while it lives."""
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(name)
    return builder.link(_engine(), f"library{next(_library_numbers)}")
