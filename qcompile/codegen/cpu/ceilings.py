"""Two loops that run as fast as the processor and its memory allow, to measure sweeps against."""

from llvmlite import ir

from qcompile.codegen.cpu.linker import NativeFunction

_INTEGER = ir.IntType(64)

CHAINS = 12
"""Independent multiply-adds an iteration: enough to hide their latency, and few enough for 16 registers."""


def multiply_add_loop(real_bytes: int, width: int) -> NativeFunction:
    """`loop(vectors, _, count)` runs `count` multiply-adds on each of `CHAINS` vectors, in registers."""
    return _load(_emit(real_bytes, width, streams=False))


def streaming_loop(real_bytes: int, width: int) -> NativeFunction:
    """`loop(vectors, _, count)` reads and rewrites `count` times `CHAINS` consecutive vectors."""
    return _load(_emit(real_bytes, width, streams=True))


def _load(text: str) -> NativeFunction:
    return NativeFunction("loop", text, lambda: text)


def _emit(real_bytes: int, width: int, *, streams: bool) -> str:
    vector = ir.VectorType(ir.FloatType() if real_bytes == 4 else ir.DoubleType(), width)
    half = ir.Constant(vector, [0.5] * width)
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [ir.PointerType(), ir.PointerType(), _INTEGER])
    function = ir.Function(module, signature, "loop")
    data, _, count = function.args
    entry, top, done = map(function.append_basic_block, ("entry", "loop", "done"))
    builder = ir.IRBuilder(entry)

    def pointers(group: ir.Value) -> list[ir.Value]:
        first = builder.mul(group, _INTEGER(CHAINS))
        return [
            builder.gep(data, [builder.add(first, _INTEGER(k))], source_etype=vector) for k in range(CHAINS)
        ]

    def load(group: ir.Value) -> list[ir.Value]:
        return [builder.load(pointer, typ=vector, align=real_bytes) for pointer in pointers(group)]

    def store(values: list[ir.Value], group: ir.Value) -> None:
        for value, pointer in zip(values, pointers(group), strict=True):
            builder.store(value, pointer, align=real_bytes)

    first = [_INTEGER(0), *([] if streams else load(_INTEGER(0)))]
    builder.branch(top)
    builder.position_at_end(top)
    iteration, *carried = phis = [builder.phi(value.type) for value in first]
    results = [
        builder.fadd(builder.fmul(value, half, flags=["contract"]), half, flags=["contract"])
        for value in (load(iteration) if streams else carried)
    ]
    if streams:
        store(results, iteration)
    following = builder.add(iteration, _INTEGER(1))
    for phi, start, result in zip(phis, first, [following, *results], strict=False):
        phi.add_incoming(start, entry)
        phi.add_incoming(result, top)
    builder.cbranch(builder.icmp_signed("<", following, count), top, done)
    builder.position_at_end(done)
    if not streams:
        store(results, _INTEGER(0))
    builder.ret_void()
    return str(module)
