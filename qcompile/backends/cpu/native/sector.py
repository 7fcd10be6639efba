"""The driver of a sector's plan. Every thread of a call enters it once."""

import math

from qcompile.backends.common.native.primitives import (
    WITHOUT_DENORMALS,
    Pointer,
    advance,
    atomic_load,
    doubles,
    integers,
    native,
    positive,
    singles,
    swap_float_mode,
)
from qcompile.backends.common.native.records import NONE, NOT_FINITE, RUNNING, STATUS
from qcompile.backends.common.native.trigonometry import sine_and_cosine, wrapped
from qcompile.backends.cpu.native.driver import barrier
from qcompile.backends.cpu.native.sector_integrals import both_spins, same_spin
from qcompile.backends.cpu.native.sector_records import (
    CALL,
    CLEAR,
    FORWARD,
    INTEGRAL_TABLES,
    PRODUCTS,
    READ,
    REVERSE,
    ROTATE,
    STAGE,
    START,
    STEP,
    STEP_SIZE,
    TILES,
    TWIST,
)
from qcompile.backends.cpu.native.sector_steps import Thread, run_product, run_strip, share
from qcompile.backends.cpu.native.vectors import empty_sum, lanes_of, reals_at, vectors_at


def run_singles(call: Pointer, _: Pointer, number: int) -> None:
    _run(call, singles(0, 0), number)


def run_doubles(call: Pointer, _: Pointer, number: int) -> None:
    _run(call, doubles(0, 0), number)


@native
def _run(call: Pointer, precision: Pointer, number: int) -> None:
    team, tasks = positive(call[CALL.team]), call[CALL.tasks]
    member, states = number % team, call[CALL.states] + number // team * call[CALL.state_bytes]
    scratch = call[CALL.scratch] + number * call[CALL.scratch_bytes]
    script, first, last = integers(call[CALL.script], 0), call[CALL.first], call[CALL.last]
    for row in range(number // team, call[CALL.rows], positive(call[CALL.threads] // team)):
        if not _is_running(call):
            return
        sums = doubles(
            call[CALL.sums], (row * team + member) * (call[CALL.weight_count] + call[CALL.output_count])
        )
        seeds = doubles(call[CALL.seeds], row * call[CALL.seed_stride])
        thread = Thread(call, reals_at(precision, states), states, scratch, member, sums, seeds)
        if tasks & START:
            _bind(call, doubles(call[CALL.weights], row * call[CALL.weight_count]), doubles(scratch, 0))
            _clear(thread, 0, call[CALL.start])
        mode = swap_float_mode(WITHOUT_DENORMALS)
        for position in range(first, last if tasks & FORWARD else first):
            stage = integers(call[CALL.code], script[position])
            if tasks & READ or not stage[STAGE.reads]:
                _run_stage(thread, stage, False)
        if tasks & CLEAR:
            _clear(thread, call[CALL.planes], NONE)
        for position in range(last - 1, first - 1 if tasks & REVERSE else last - 1, -1):
            _run_stage(thread, integers(call[CALL.code], script[position]), True)
        swap_float_mode(mode)


@native
def _is_running(call: Pointer) -> bool:
    return bool(atomic_load(integers(call[CALL.signals], STATUS)) == RUNNING)


@native
def _wait(call: Pointer) -> None:
    if call[CALL.team] > 1:
        barrier(integers(call[CALL.signals], 0), call[CALL.team], call[CALL.relax])


@native
def _bind(call: Pointer, weights: Pointer, coefficients: Pointer) -> None:
    factors = doubles(call[CALL.factors], 0)
    for number in range(call[CALL.step_count]):
        step, weight = integers(call[CALL.steps], STEP_SIZE * number), factors[number]
        if step[STEP.weight] != NONE:
            weight *= weights[step[STEP.weight]]
        if not math.isfinite(weight):
            integers(call[CALL.signals], STATUS)[0] = NOT_FINITE
            return
        if step[STEP.action] in (ROTATE, TWIST):
            coefficients[2 * number + 1], coefficients[2 * number] = sine_and_cosine(wrapped(weight))
        else:
            coefficients[2 * number + 1] = weight


@native
def _clear(thread: Thread, first_plane: int, one: int) -> None:
    """Clear the state or the cotangent, and then set one real to 1."""
    call = thread.call
    vectors = advance(vectors_at(thread.reals, thread.planes), first_plane * call[CALL.plane])
    first, last = share(thread, call[CALL.planes] * call[CALL.plane])
    for position in range(first, last):
        vectors[position] = empty_sum(vectors)
    if first * lanes_of(vectors) <= one < last * lanes_of(vectors):
        thread.reals[one] = 1
    _wait(call)


@native
def _run_stage(thread: Thread, stage: Pointer, is_backward: bool) -> None:
    call, first, steps = thread.call, stage[STAGE.first_step], stage[STAGE.steps]
    if stage[STAGE.kind] == TILES:
        begin, end = share(thread, stage[STAGE.strips])
        for strip in range(begin, end):
            if _is_running(call):
                run_strip(thread, stage, strip, is_backward)
        _wait(call)
        return
    for position in range(steps):
        if not _is_running(call):
            return
        if stage[STAGE.kind] == PRODUCTS:
            run_product(thread, first + (steps - 1 - position if is_backward else position), is_backward)
        else:
            _run_integrals(
                thread, first + position, integers(call[CALL.code], stage[STAGE.tables]), is_backward
            )
        _wait(call)


@native
def _run_integrals(thread: Thread, number: int, tables: Pointer, is_backward: bool) -> None:
    call = thread.call
    by_rows = integers(call[CALL.code], tables[INTEGRAL_TABLES.row_stage])
    begin, end = share(thread, by_rows[STAGE.strips])
    for strip in range(begin, end):
        if _is_running(call):
            same_spin(thread, number, by_rows, strip)
    _wait(call)
    by_columns = integers(call[CALL.code], tables[INTEGRAL_TABLES.column_stage])
    begin, end = share(thread, by_columns[STAGE.strips])
    for strip in range(begin, end):
        if _is_running(call):
            same_spin(thread, number, by_columns, strip)
            both_spins(thread, number, tables, strip, is_backward)
