"""LLVM's back end for NVIDIA's GPUs. It needs no toolkit. Only an `uninterruptible` function may use it."""

from functools import cache
from typing import Any

from llvmlite import binding

_TRIPLE = "nvptx64-nvidia-cuda"
_PROCESSOR, _VERSION = "sm_75", "+ptx78"
"""The driver compiles this PTX for any later card, from CUDA 11.8 on."""


@cache
def _target_machine() -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(_TRIPLE).create_target_machine(cpu=_PROCESSOR, features=_VERSION, opt=0)


def to_ptx(text: str) -> str:
    machine = _target_machine()
    module = binding.parse_assembly(text, context=binding.create_context())
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    return str(machine.emit_assembly(module))
