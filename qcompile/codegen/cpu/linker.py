"""Turn LLVM IR into functions that can be called in this process."""

from collections.abc import Callable
from typing import Any

from qcompile._support.interrupts import uninterruptible
from qcompile.codegen import cache


class NativeFunction:
    """A function's machine code, which stays loaded as long as this object lives."""

    def __init__(self, name: str, identity: str, build: Callable[[], Any]) -> None:
        """`build` makes an LLVM module or its text. It is called only if this `identity` is not cached."""
        self._library = _load(name, identity, build)
        self.address: int = self._library[name]


@uninterruptible
def _load(name: str, identity: str, build: Callable[[], Any]) -> Any:
    from qcompile.codegen.cpu import llvm

    key = f"{identity}\n{llvm.identity()}"
    if (code := cache.load(key)) is None:
        module = build()
        code = llvm.target_machine().emit_object(llvm.parse(module) if isinstance(module, str) else module)
        cache.store(key, code)
    return llvm.link(code, name)
