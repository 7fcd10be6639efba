"""The inner loops of a product of complex matrices, in double precision.

Both factors are first copied into *strips*. A strip has a few rows of a factor side by side, one in each
lane, for `depth` values of the index that the product sums over. It has three *planes* of `depth` vectors:
the real parts, the imaginary parts, and the sums of the two. With those sums a complex product takes three
real ones, and not four.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from llvmlite import ir

from qcompile.codegen.cache import source_digest
from qcompile.codegen.cpu.linker import NativeFunction

PLANES = 3
_REAL, _IMAGINARY, _SUM = range(PLANES)
_MOST_SUMS = 12
"""So many vectors stay in registers on any machine."""

_INTEGER, _LANE, _DOUBLE, _POINTER = ir.IntType(64), ir.IntType(32), ir.DoubleType(), ir.PointerType()
_CONTRACT = ("contract",)


class Patch(NamedTuple):
    """The part of a product that is summed in registers: one left strip, times some adjacent right strips."""

    left_lanes: int
    right_lanes: int
    right_strips: int
    conjugates_right: bool

    @property
    def columns(self) -> int:
        return self.right_lanes * self.right_strips


@cache
def strip_gatherer(real_bytes: int, to_imaginary: int, lanes: int) -> NativeFunction:
    """`gather(source, lane_offsets, depth_offsets, depth, strip)` fills a strip.

    An entry's real part lies at the sum of its two offsets, and its imaginary part `to_imaginary` further on.
    """
    identity = f"{source_digest('qcompile.codegen')} gather {real_bytes} {to_imaginary} {lanes}"
    return NativeFunction("gather", identity, lambda: _emit_gather(real_bytes, to_imaginary, lanes))


@cache
def patch_multiplier(patch: Patch) -> NativeFunction:
    """`multiply(left, right, depth, entries)` writes a patch as complex numbers, a row for each left lane."""
    identity = f"{source_digest('qcompile.codegen')} {patch!r}"
    return NativeFunction("multiply", identity, lambda: _emit_multiply(patch))


class _Builder(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, name: str, arguments: Sequence[ir.Type]) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), arguments), name)
        super().__init__(function.append_basic_block("entry"))

    def at(self, pointer: ir.Value, kind: ir.Type, index: ir.Value | int) -> ir.Value:
        return self.gep(pointer, [_INTEGER(index) if isinstance(index, int) else index], source_etype=kind)

    def read(self, pointer: ir.Value, kind: ir.Type, index: ir.Value | int) -> ir.Value:
        return self.load(self.at(pointer, kind, index), typ=kind, align=4)

    def write(self, value: ir.Value, pointer: ir.Value, index: ir.Value | int) -> None:
        self.store(value, self.at(pointer, value.type, index), align=8)

    def plane(self, strips: ir.Value, lanes: int, depth: ir.Value, number: int) -> ir.Value:
        return self.at(strips, _DOUBLE, self.mul(depth, _INTEGER(number * lanes)))

    def shuffle(self, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
        return self.shuffle_vector(first, second, ir.Constant(ir.VectorType(_LANE, len(lanes)), list(lanes)))

    def broadcast(self, value: ir.Value, vector: ir.VectorType) -> ir.Value:
        single = self.insert_element(vector(None), value, _LANE(0))
        return self.shuffle(single, single, [0] * vector.count)

    def repeat(
        self,
        count: ir.Value,
        start: Sequence[ir.Value],
        body: Callable[[ir.Value, list[ir.Value]], list[ir.Value]],
    ) -> list[ir.Value]:
        """Loop at least once. `body` maps the index and the carried values to the next values."""
        before, top, after = self.block, self.append_basic_block("loop"), self.append_basic_block("after")
        self.branch(top)
        self.position_at_end(top)
        firsts = [_INTEGER(0), *start]
        index, *carried = phis = [self.phi(value.type) for value in firsts]
        results = body(index, carried)
        following = self.add(index, _INTEGER(1))
        for phi, first, result in zip(phis, firsts, [following, *results], strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(result, top)
        self.cbranch(self.icmp_signed("<", following, count), top, after)
        self.position_at_end(after)
        return results

    def finish(self) -> str:
        self.ret_void()
        return str(self.module)


def _emit_gather(real_bytes: int, to_imaginary: int, lanes: int) -> str:
    builder = _Builder("gather", [_POINTER, _POINTER, _POINTER, _INTEGER, _POINTER])
    source, lane_offsets, depth_offsets, depth, strip = builder.function.args
    real = ir.FloatType() if real_bytes == 4 else _DOUBLE
    rows = [builder.at(source, real, builder.read(lane_offsets, _INTEGER, lane)) for lane in range(lanes)]
    planes = [builder.plane(strip, lanes, depth, number) for number in range(PLANES)]

    def across_rows(offset: ir.Value) -> ir.Value:
        vector = ir.VectorType(real, lanes)(None)
        for lane, row in enumerate(rows):
            vector = builder.insert_element(vector, builder.read(row, real, offset), _LANE(lane))
        return builder.fpext(vector, ir.VectorType(_DOUBLE, lanes))

    def copy(index: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        offset = builder.read(depth_offsets, _INTEGER, index)
        x, y = across_rows(offset), across_rows(builder.add(offset, _INTEGER(to_imaginary)))
        for plane, vector in zip(planes, (x, y, builder.fadd(x, y)), strict=True):
            builder.write(vector, plane, index)
        return []

    builder.repeat(depth, [], copy)
    return builder.finish()


def _emit_multiply(patch: Patch) -> str:
    """With s = (a + b)(c + d), a + ib times c + id is (ac - bd) + i(s - ac - bd).

    With the conjugate c - id, it is (s - bc - ad) + i(bc - ad).
    """
    builder = _Builder("multiply", [_POINTER, _POINTER, _INTEGER, _POINTER])
    if patch.conjugates_right:
        pairs = [(_IMAGINARY, _REAL), (_REAL, _IMAGINARY), (_SUM, _SUM)]
    else:
        pairs = [(_REAL, _REAL), (_IMAGINARY, _IMAGINARY), (_SUM, _SUM)]
    vectors = patch.left_lanes * patch.right_strips
    if PLANES * vectors <= _MOST_SUMS:  # one product alone has too few sums to hide the latency of each
        sums = _real_products(builder, patch, pairs)
    else:
        sums = [vector for pair in pairs for vector in _real_products(builder, patch, [pair])]
    lanes = patch.right_lanes
    alternating = [lane + part for lane in range(lanes) for part in (0, lanes)]
    for number in range(vectors):
        first, second, total = sums[number::vectors]
        difference, rest = builder.fsub(first, second), builder.fsub(total, builder.fadd(first, second))
        real, imaginary = (rest, difference) if patch.conjugates_right else (difference, rest)
        builder.write(builder.shuffle(real, imaginary, alternating), builder.function.args[-1], number)
    return builder.finish()


def _real_products(builder: _Builder, patch: Patch, pairs: Sequence[tuple[int, int]]) -> list[ir.Value]:
    """One loop that multiplies pairs of planes. The sums are listed by pair, left lane and right strip."""
    left, right, depth, _ = builder.function.args
    vector, strips = ir.VectorType(_DOUBLE, patch.right_lanes), range(patch.right_strips)
    left_planes = [builder.plane(left, patch.left_lanes, depth, plane) for plane, _ in pairs]
    right_planes = [
        [builder.plane(right, patch.right_lanes, depth, PLANES * strip + plane) for strip in strips]
        for _, plane in pairs
    ]

    def add_products(index: ir.Value, sums: list[ir.Value]) -> list[ir.Value]:
        results: list[ir.Value] = []
        for left_plane, planes in zip(left_planes, right_planes, strict=True):
            factors = [builder.read(plane, vector, index) for plane in planes]
            numbers = builder.at(left_plane, _DOUBLE, builder.mul(index, _INTEGER(patch.left_lanes)))
            for lane in range(patch.left_lanes):
                number = builder.broadcast(builder.read(numbers, _DOUBLE, lane), vector)
                for factor in factors:
                    product = builder.fmul(number, factor, flags=_CONTRACT)
                    results.append(builder.fadd(sums[len(results)], product, flags=_CONTRACT))
        return results

    zeros = [vector(None)] * (len(pairs) * patch.left_lanes * patch.right_strips)
    return builder.repeat(depth, zeros, add_products)
