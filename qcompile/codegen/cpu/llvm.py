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


def parse(text: str) -> Any:
    module = binding.parse_assembly(text, context=binding.create_context())  # a shared context only grows
    module.triple, module.data_layout = target_machine().triple, str(target_machine().target_data)
    return module


def isolate(module: Any, function_name: str, name: str) -> None:
    """Export one function alone, under a new name, and drop all that it cannot reach."""
    for function in module.functions:
        if function.name == function_name:
            function.name = name
        elif not function.is_declaration:
            function.linkage = "internal"
    for variable in module.global_variables:
        if not variable.is_declaration:
            variable.linkage = "internal"
    passes = binding.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(
        module, binding.create_pass_builder(target_machine(), binding.create_pipeline_tuning_options())
    )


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
