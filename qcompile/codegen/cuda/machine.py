"""The few things in a sweep's code that are particular to a GPU: its address spaces, atomics and barrier.

The IR has typed pointers, which is the dialect that NVVM reads.
"""

from typing import Any

from llvmlite import ir

from qcompile.codegen.arithmetic import Value

BYTE, WORD, LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_GLOBAL, _SHARED = 1, 3


def _declared(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Type) -> Any:
    return builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, arguments), name
    )


def targets_gpu(builder: ir.IRBuilder) -> bool:
    return bool(builder.module.triple.startswith("nvptx"))


def add_atomically(builder: ir.IRBuilder, pointer: Value, amount: Value) -> None:
    if not targets_gpu(builder):
        builder.atomic_rmw("fadd", pointer, amount, "monotonic")
        return
    real = amount.type.intrinsic_name  # NVVM has no such instruction for real numbers
    name = f"llvm.nvvm.atomic.load.add.{real}.p{pointer.type.addrspace}{real}"
    builder.call(_declared(builder, name, amount.type, pointer.type, amount.type), [pointer, amount])


class Machine:
    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def in_global(self, address: Value, kind: ir.Type) -> Value:
        return self.builder.inttoptr(address, kind.as_pointer(_GLOBAL))

    def in_shared(self, offset: Value, kind: ir.Type) -> Value:
        """A pointer into the block's dynamic shared memory."""
        module = self.builder.module
        tile: Any = module.globals.get("tile")
        if tile is None:
            tile = ir.GlobalVariable(module, ir.ArrayType(BYTE, 0), "tile", _SHARED)
            tile.align = 16
        start = self.builder.bitcast(tile, BYTE.as_pointer(_SHARED))
        return self.builder.bitcast(self.builder.gep(start, [offset]), kind.as_pointer(_SHARED))

    def opaque(self, real: Value) -> Value:
        """The same number, which the optimizer can no longer tell."""
        letter = "f" if real.type == ir.FloatType() else "d"
        return self.builder.asm(ir.FunctionType(real.type, [real.type]), "", f"={letter},0", [real], True)

    def barrier(self) -> None:
        self.builder.call(_declared(self.builder, "llvm.nvvm.barrier0", ir.VoidType()), [])
