"""Apply a molecule's Hamiltonian to one block of a sector, from its integrals.

Let E(pq) move an electron of one spin from orbital q to p. Then H = H↑ + H↓ + Σ (pq|rs) E↑(pq) E↓(rs). The
first two are sparse matrices on the rows and on the columns. The third is a gather, a matrix product and a
scatter for each row, as in Knowles and Handy's full configuration interaction.
"""

from qcompile.backends.common.native.primitives import Pointer, advance, integers, native
from qcompile.backends.cpu.native.sector_records import (
    CALL,
    CHUNK,
    CHUNK_PAIRS,
    CHUNK_SIZE,
    INTEGRAL_TABLES,
    PAIRS,
    SAME_SPIN,
    SEED,
    STAGE,
    STEP,
    VECTOR_BYTES,
)
from qcompile.backends.cpu.native.sector_steps import (
    Thread,
    copy_strip,
    lists_of,
    record_sum,
    step_at,
    tile_of,
)
from qcompile.backends.cpu.native.vectors import (
    empty_sum,
    int32s_at,
    lanes_of,
    like,
    reals_at,
    sum_lanes,
    vectors_at,
)


@native
def _image_address(thread: Thread) -> int:
    """Of the plane after the cotangent's, which takes Hψ."""
    call = thread.call
    return int(thread.planes + 2 * call[CALL.planes] * call[CALL.plane] * VECTOR_BYTES)


@native
def same_spin(thread: Thread, number: int, stage: Pointer, strip: int) -> None:
    """The part of one spin, on one strip. That of the rows starts the image, and the other adds to it."""
    call, strings = thread.call, stage[STAGE.strings]
    step, table = step_at(thread, number, False)[0], integers(call[CALL.code], stage[STAGE.tables])
    source, image = tile_of(thread), vectors_at(thread.reals, _image_address(thread))
    target = advance(source, strings)
    copy_strip(
        advance(vectors_at(thread.reals, thread.planes), step[STEP.second] * call[CALL.plane]),
        source,
        stage,
        strip,
        True,
    )
    if stage[STAGE.is_transposed]:
        copy_strip(image, target, stage, strip, True)
    indices = int32s_at(call[CALL.indices])
    starts, columns = advance(indices, table[SAME_SPIN.starts]), advance(indices, table[SAME_SPIN.columns])
    values = advance(reals_at(thread.reals, call[CALL.reals]), table[SAME_SPIN.values])
    for string in range(strings):
        a = b = c = d = empty_sum(source)
        for k in range(starts[string], starts[string + 1], 4):
            a = a + like(source, values[k]) * source[columns[k]]
            b = b + like(source, values[k + 1]) * source[columns[k + 1]]
            c = c + like(source, values[k + 2]) * source[columns[k + 2]]
            d = d + like(source, values[k + 3]) * source[columns[k + 3]]
        total = (a + b) + (c + d)
        target[string] = target[string] + total if stage[STAGE.is_transposed] else total
    copy_strip(image, target, stage, strip, False)


@native
def _multiply(
    block: Pointer, links: Pointer, count: int, integrals: Pointer, out: Pointer, stride: int
) -> None:
    """Four rows of the integrals' product with the linked rows. It may run one vector past their ends."""
    for column in range(0, stride, 2):
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = empty_sum(block)
        for k in range(count):
            row, g = advance(block, links[2 * k] + column), advance(integrals, links[2 * k + 1])
            x0, x1 = row[0], row[1]
            ga, gb, gc, gd = like(block, g[0]), like(block, g[1]), like(block, g[2]), like(block, g[3])
            a0, a1, b0, b1 = a0 + ga * x0, a1 + ga * x1, b0 + gb * x0, b1 + gb * x1
            c0, c1, d0, d1 = c0 + gc * x0, c1 + gc * x1, d0 + gd * x0, d1 + gd * x1
        at, step = advance(out, column), stride + 1
        at[0], at[1], at[step], at[step + 1] = a0, a1, b0, b1
        at[2 * step], at[2 * step + 1], at[3 * step], at[3 * step + 1] = c0, c1, d0, d1


@native
def both_spins(thread: Thread, number: int, tables: Pointer, strip: int, is_backward: bool) -> None:
    """Complete the image of a strip of rows, and take its product with the step's other plane."""
    call, reals = thread.call, thread.reals
    step, action, _, seed = step_at(thread, number, is_backward)
    stage, indices = (
        integers(call[CALL.code], tables[INTEGRAL_TABLES.row_stage]),
        int32s_at(call[CALL.indices]),
    )
    block, stride = advance(vectors_at(reals, thread.planes), stage[STAGE.start]), stage[STAGE.stride]
    source, lanes = advance(block, step[STEP.second] * call[CALL.plane]), lanes_of(block)
    products = reals_at(reals, thread.scratch + call[CALL.coefficient_bytes])
    total = 0.0
    for row in range(strip * lanes, min((strip + 1) * lanes, tables[INTEGRAL_TABLES.rows])):
        address = _image_address(thread) + (stage[STAGE.start] + row * stride) * VECTOR_BYTES
        image = reals_at(reals, address)
        starts = advance(indices, tables[INTEGRAL_TABLES.link_starts] + row * tables[INTEGRAL_TABLES.classes])
        for position in range(tables[INTEGRAL_TABLES.chunk_count]):
            chunk = integers(call[CALL.code], tables[INTEGRAL_TABLES.chunks] + position * CHUNK_SIZE)
            first, last = starts[chunk[CHUNK.class_number]], starts[chunk[CHUNK.class_number] + 1]
            if first == last:
                continue
            links = advance(indices, tables[INTEGRAL_TABLES.links] + 2 * first)
            integrals = advance(reals_at(reals, call[CALL.reals]), chunk[CHUNK.integrals])
            _multiply(source, links, last - first, integrals, tile_of(thread), stride)
            pairs = advance(chunk, CHUNK_PAIRS)
            sources, targets = lists_of(call, pairs)
            for k in range(pairs[PAIRS.positive]):
                image[targets[k]] += products[sources[k]]
            for k in range(pairs[PAIRS.positive], pairs[PAIRS.length]):
                image[targets[k]] -= products[sources[k]]
        done, left = (
            vectors_at(reals, address),
            advance(block, step[STEP.first] * call[CALL.plane] + row * stride),
        )
        cotangent, in_row = advance(left, call[CALL.planes] * call[CALL.plane]), empty_sum(block)
        for column in range(stride):
            in_row = in_row + left[column] * done[column]
            if action == SEED:  # H is symmetric, and another step has the two planes exchanged
                cotangent[column] = cotangent[column] + like(block, 2 * seed) * done[column]
        total += sum_lanes(in_row)
    record_sum(thread, number, action, total)
