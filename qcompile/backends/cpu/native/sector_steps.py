"""The arithmetic of a sector's steps, and the loops that take it over tiles or over rows and columns."""

from typing import Any, NamedTuple

from qcompile.backends.common.native.primitives import Pointer, advance, doubles, inlined, integers, native
from qcompile.backends.common.native.records import NONE
from qcompile.backends.cpu.native.sector_records import (
    BACKWARD,
    CALL,
    INNER,
    MEASURE,
    OUTER,
    PAIRS,
    ROTATE,
    SEED,
    SHEAR,
    STAGE,
    STEP,
    STEP_SIZE,
    TWIST,
    UNROTATE,
    UNSHEAR,
)
from qcompile.backends.cpu.native.vectors import (
    empty_sum,
    int32s_at,
    lanes_of,
    like,
    sum_lanes,
    transpose,
    vectors_at,
)


class Thread(NamedTuple):
    """What one thread works with on one row of a batch."""

    call: Pointer
    reals: Pointer
    """Its team's planes. Their type also gives the precision."""
    planes: int
    scratch: int
    """The addresses of those planes, and of its own scratch."""
    member: int
    sums: Pointer
    seeds: Pointer


@inlined
def on_pairs(
    action: int, xs: Pointer, ys: Pointer, dual: int, lists: Any, first: int, last: int, c: Any, s: Any
) -> Any:
    """Act with the coefficients c and s, and give the action's sum. The cotangent lies `dual` further on."""
    firsts, seconds = lists
    ps, qs, total = advance(xs, dual), advance(ys, dual), empty_sum(xs)
    if action == ROTATE:
        for k in range(first, last):
            i, j = firsts[k], seconds[k]
            x, y = xs[i], ys[j]
            xs[i], ys[j] = c * x - s * y, c * y + s * x
    elif action == UNROTATE:
        for k in range(first, last):
            i, j = firsts[k], seconds[k]
            x, y, p, q = xs[i], ys[j], ps[i], qs[j]
            total = total + (q * x - p * y)
            xs[i], ys[j] = c * x + s * y, c * y - s * x
            ps[i], qs[j] = c * p + s * q, c * q - s * p
    elif action == SHEAR:
        for k in range(first, last):
            j = seconds[k]
            ys[j] = ys[j] + s * xs[firsts[k]]
    elif action == UNSHEAR:
        for k in range(first, last):
            i, j = firsts[k], seconds[k]
            x, q = xs[i], qs[j]
            total = total + q * x
            ys[j], ps[i] = ys[j] - s * x, ps[i] + s * q
    elif action == MEASURE:
        for k in range(first, last):
            total = total + xs[firsts[k]] * ys[seconds[k]]
    else:
        for k in range(first, last):
            i, j = firsts[k], seconds[k]
            x, y = xs[i], ys[j]
            total = total + x * y
            ps[i] = ps[i] + s * y
            qs[j] = qs[j] + s * x
    return total


@inlined
def _twist(reals: Pointer, imags: Pointer, lists: Any, first: int, last: int, c: Any, u: Any, v: Any) -> None:
    """With t = u + iv, x becomes c·x - conj(t)·y, and y becomes c·y + t·x."""
    firsts, seconds = lists
    for k in range(first, last):
        i, j = firsts[k], seconds[k]
        x_real, x_imag, y_real, y_imag = reals[i], imags[i], reals[j], imags[j]
        reals[i], imags[i] = c * x_real - u * y_real - v * y_imag, c * x_imag - u * y_imag + v * y_real
        reals[j], imags[j] = c * y_real + u * x_real - v * x_imag, c * y_imag + u * x_imag + v * x_real


@inlined
def lists_of(call: Pointer, pairs: Pointer) -> tuple[Pointer, Pointer]:
    indices = int32s_at(call[CALL.indices])
    return advance(indices, pairs[PAIRS.firsts]), advance(indices, pairs[PAIRS.seconds])


@inlined
def share(thread: Thread, count: int) -> tuple[int, int]:
    """This thread's part of so many items."""
    team, member = thread.call[CALL.team], thread.member
    return (0, count) if team == 1 else (count * member // team, count * (member + 1) // team)


@inlined
def step_at(thread: Thread, number: int, is_backward: bool) -> tuple[Pointer, int, float, float]:
    """A step's record, its action in this direction, and its two coefficients."""
    step, coefficients = (
        integers(thread.call[CALL.steps], STEP_SIZE * number),
        doubles(thread.scratch, 2 * number),
    )
    action = step[STEP.action] + BACKWARD if is_backward else step[STEP.action]
    sine = coefficients[1] * thread.seeds[step[STEP.output]] if action == SEED else coefficients[1]
    return step, action, coefficients[0], sine


@inlined
def record_sum(thread: Thread, number: int, action: int, total: float) -> None:
    call, sums = thread.call, thread.sums
    step = integers(call[CALL.steps], STEP_SIZE * number)
    if action % BACKWARD == MEASURE:
        sums[call[CALL.weight_count] + step[STEP.output]] += total * doubles(thread.scratch, 2 * number)[1]
    if action >= BACKWARD and step[STEP.weight] != NONE:
        seed = thread.seeds[step[STEP.output]] if action == SEED else 1.0
        sums[step[STEP.weight]] += total * seed * doubles(call[CALL.factors], number)[0]


@native
def run_product(thread: Thread, number: int, is_backward: bool) -> None:
    """One step, on every pair of rows with every pair of columns."""
    call, reals = thread.call, thread.reals
    step, action, cosine, sine = step_at(thread, number, is_backward)
    inner, outer = advance(step, INNER), advance(step, OUTER)
    columns, (first_rows, second_rows) = lists_of(call, inner), lists_of(call, outer)
    dual = call[CALL.planes] * call[CALL.plane] * lanes_of(vectors_at(reals, 0))
    first_row, last_row = share(thread, outer[PAIRS.length])
    first, last = 0, inner[PAIRS.length]
    if outer[PAIRS.length] == 1:
        first_row, last_row = 0, 1
        first, last = share(thread, last)
    middle, total = min(max(inner[PAIRS.positive], first), last), 0.0
    for row in range(first_row, last_row):
        xs = advance(reals, step[STEP.first] + first_rows[row] * step[STEP.first_stride])
        ys = advance(reals, step[STEP.second] + second_rows[row] * step[STEP.second_stride])
        sign = 1.0 if row < outer[PAIRS.positive] else -1.0
        for begin, end in ((first, middle), (middle, last)):
            c, s = like(reals, cosine), like(reals, sign * sine)
            total += sign * on_pairs(action, xs, ys, dual, columns, begin, end, c, s)
            sign = -sign
    record_sum(thread, number, action, total)


@inlined
def tile_of(thread: Thread) -> Pointer:
    return vectors_at(thread.reals, thread.scratch + thread.call[CALL.coefficient_bytes])


@native
def copy_strip(plane: Pointer, tile: Pointer, stage: Pointer, strip: int, is_load: bool) -> None:
    block, stride, lanes = advance(plane, stage[STAGE.start]), stage[STAGE.stride], lanes_of(tile)
    if stage[STAGE.is_transposed]:
        for square in range(stage[STAGE.strings] // lanes):
            in_plane, in_tile = advance(block, strip * lanes * stride + square), advance(tile, square * lanes)
            if is_load:
                transpose(in_plane, stride, in_tile, 1)
            else:
                transpose(in_tile, 1, in_plane, stride)
    elif is_load:
        for string in range(stage[STAGE.strings]):
            tile[string] = block[string * stride + strip]
    else:
        for string in range(stage[STAGE.strings]):
            block[string * stride + strip] = tile[string]


@native
def run_strip(thread: Thread, stage: Pointer, strip: int, is_backward: bool) -> None:
    """All the steps of a stage, on one tile."""
    call, tile, planes = thread.call, tile_of(thread), vectors_at(thread.reals, thread.planes)
    strings, own = stage[STAGE.strings], call[CALL.planes]
    loaded = 2 * own if is_backward else own
    for plane in range(loaded):
        copy_strip(
            advance(planes, plane * call[CALL.plane]), advance(tile, plane * strings), stage, strip, True
        )
    for position in range(stage[STAGE.steps]):
        number = stage[STAGE.first_step] + (stage[STAGE.steps] - 1 - position if is_backward else position)
        step, action, cosine, sine = step_at(thread, number, is_backward)
        pairs, factors = advance(step, INNER), like(tile, 1.0)
        c, s = like(tile, cosine), like(tile, sine)
        if step[STEP.lane_factors] != NONE:
            factors = vectors_at(thread.reals, call[CALL.reals])[step[STEP.lane_factors] + strip]
            squares = factors * factors
            c, s = c * squares + (like(tile, 1.0) - squares), s * factors
        xs, ys = advance(tile, step[STEP.first] * strings), advance(tile, step[STEP.second] * strings)
        total, middle, lists = empty_sum(tile), pairs[PAIRS.positive], lists_of(call, pairs)
        for begin, end in ((0, middle), (middle, pairs[PAIRS.length])):
            if action == TWIST:
                axis = doubles(thread.scratch, 2 * number + 2)
                _twist(xs, ys, lists, begin, end, c, s * like(tile, axis[0]), s * like(tile, axis[1]))
            else:
                total = total + factors * on_pairs(action, xs, ys, own * strings, lists, begin, end, c, s)
            s, factors = empty_sum(tile) - s, empty_sum(tile) - factors
        if MEASURE <= action <= SEED:
            record_sum(thread, number, action, sum_lanes(total))
    for plane in range(own if stage[STAGE.reads] else 0, loaded):
        copy_strip(
            advance(planes, plane * call[CALL.plane]), advance(tile, plane * strings), stage, strip, False
        )
