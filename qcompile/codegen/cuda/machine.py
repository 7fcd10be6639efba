"""What is particular to a GPU in a sweep's code: address spaces, special registers, shuffles and barriers.

The IR has typed pointers, which is the dialect that NVVM reads.
"""

from typing import Any

from llvmlite import ir

from qcompile.codegen.arithmetic import Complex, Value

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

    def in_global(self, address: Value, kind: ir.Type, immediate: int = 0) -> Value:
        start = self.builder.inttoptr(address, BYTE.as_pointer(_GLOBAL))
        return self.builder.bitcast(self.builder.gep(start, [LONG(immediate)]), kind.as_pointer(_GLOBAL))

    def in_shared(self, offset: Value, kind: ir.Type, immediate: int = 0) -> Value:
        """A pointer into the block's dynamic shared memory."""
        module = self.builder.module
        tile: Any = module.globals.get("tile")
        if tile is None:
            tile = ir.GlobalVariable(module, ir.ArrayType(BYTE, 0), "tile", _SHARED)
            tile.align = 16
        start = self.builder.gep(self.builder.bitcast(tile, BYTE.as_pointer(_SHARED)), [offset])
        return self.builder.bitcast(self.builder.gep(start, [WORD(immediate)]), kind.as_pointer(_SHARED))

    def constant(self, address: Value, kind: ir.Type, immediate: int = 0) -> Value:
        """Load what no thread changes during the launch."""
        value = self.builder.load(self.in_global(address, kind, immediate))
        value.set_metadata("invariant.load", self.builder.module.add_metadata([]))
        return value

    def load_pair(self, pointer: Value) -> Complex:
        pair = self.builder.load(pointer)
        return Complex(*(self.builder.extract_element(pair, WORD(part)) for part in (0, 1)))

    def store_pair(self, value: Complex, pointer: Value) -> None:
        pair = ir.Constant(ir.VectorType(value.real.type, 2), ir.Undefined)
        for part, real in enumerate(value):
            pair = self.builder.insert_element(pair, real, WORD(part))
        self.builder.store(pair, pointer)

    def special(self, name: str) -> Value:
        """A special register, such as "tid.x"."""
        return self.builder.call(_declared(self.builder, f"llvm.nvvm.read.ptx.sreg.{name}", WORD), [])

    def shuffle(self, number: Value, distance: int) -> Value:
        """The number that the thread has whose lane differs by this XOR. The whole warp must call it."""
        builder = self.builder
        function = _declared(builder, "llvm.nvvm.shfl.sync.bfly.i32", WORD, WORD, WORD, WORD, WORD)
        words = ir.VectorType(WORD, 2 if number.type == ir.DoubleType() else 1)
        own, result = builder.bitcast(number, words), ir.Constant(words, ir.Undefined)
        for part in map(WORD, range(words.count)):
            arguments = [WORD(-1), builder.extract_element(own, part), WORD(distance), WORD(31)]
            result = builder.insert_element(result, builder.call(function, arguments), part)
        return builder.bitcast(result, number.type)

    def opaque(self, real: Value) -> Value:
        """The same number, which the optimizer can no longer tell."""
        letter = "f" if real.type == ir.FloatType() else "d"
        return self.builder.asm(ir.FunctionType(real.type, [real.type]), "", f"={letter},0", [real], True)

    def barrier(self) -> None:
        self.builder.call(_declared(self.builder, "llvm.nvvm.barrier0", ir.VoidType()), [])
