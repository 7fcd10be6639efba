"""Bind and collect on the GPU with the CPU's own binder, a thread for each kernel of each sweep and row."""

from qcompile.backends.common.native import blocks, expressions, records, sums
from qcompile.backends.common.native.binder import bind_sweep, collect_sweep
from qcompile.backends.common.native.primitives import Pointer, advance, doubles, integers, native
from qcompile.backends.common.native.records import ARRAY, FRAME, FRAME_SIZE, SETTING, SWEEP
from qcompile.backends.cuda.native.access import Thread, address, header, in_code, scratch
from qcompile.backends.cuda.records import BLOCK_ROUTINE, JOB, JOB_SIZE
from qcompile.codegen.cuda.calling import HEADER

_block, _combine = native(blocks.block), native(sums.combine)
_evaluate, _backpropagate = native(expressions.evaluate), native(expressions.backpropagate)


@native
def _call_by_number(routine: int, frame: Pointer, binding: Pointer, action: int) -> None:
    if routine == BLOCK_ROUTINE:
        _block(frame, binding, action)
    else:
        _combine(frame, binding, action)


@native
def _is_running(thread: Thread) -> bool:
    return bool(integers(address(thread, ARRAY.signals), records.STATUS)[0] == records.RUNNING)


def prepare(thread: Thread, jobs: Pointer, _: int, index: int) -> None:
    """Lay out a frame like that of a CPU's thread, and bind one job in it."""
    job, fields = advance(jobs, JOB_SIZE * index), header(thread)
    sweep, start = in_code(thread, job[JOB.sweep]), scratch(thread)
    frame = integers(start + job[JOB.private], 0)
    frame[SETTING.code], frame[SETTING.reals] = fields[HEADER.code], fields[HEADER.reals]
    frame[SETTING.width], frame[SETTING.real_bytes] = 1, fields[HEADER.real_bytes]
    frame[FRAME.row] = fields[HEADER.first_row] + thread.row
    arrays = advance(frame, FRAME_SIZE)
    for array in range(fields[HEADER.arrays]):
        arrays[array] = address(thread, array)
    arrays[ARRAY.counters] = fields[HEADER.code] + 8 * job[JOB.counters]
    arrays[ARRAY.sums], arrays[ARRAY.coefficients] = start + job[JOB.sums], start + job[JOB.coefficients]
    # The encoder's `_private_bytes` has made room for these.
    arrays[ARRAY.matrices] = start + job[JOB.private] + 8 * (FRAME_SIZE + fields[HEADER.arrays])
    arrays[ARRAY.nodes] = arrays[ARRAY.matrices] + records.MATRICES_BYTES
    arrays[ARRAY.node_cotangents] = arrays[ARRAY.nodes] + 8 * sweep[SWEEP.node_count]
    arrays[ARRAY.scales] = arrays[ARRAY.node_cotangents] + 8 * sweep[SWEEP.node_count]
    staging = arrays[ARRAY.scales] + 8 * sweep[SWEEP.binding_count]
    arrays[ARRAY.staging] = staging if fields[HEADER.real_bytes] == 4 else arrays[ARRAY.coefficients]
    for row in range(sweep[SWEEP.sum_count]):
        doubles(arrays[ARRAY.sums], row)[0] = 0.0
    _evaluate(frame, sweep, 0)
    if _is_running(thread):
        bind_sweep(_call_by_number, frame, sweep, 0)


def finish(thread: Thread, jobs: Pointer, _: int, index: int) -> None:
    """Turn one job's sums into its shares of the results and the gradient, which `sums.total` adds up."""
    job = advance(jobs, JOB_SIZE * index)
    sweep, frame = in_code(thread, job[JOB.sweep]), integers(scratch(thread) + job[JOB.private], 0)
    if sweep[SWEEP.sum_count] and _is_running(thread):
        collect_sweep(_call_by_number, frame, sweep, 0)
        if sweep[SWEEP.is_backward] or sweep[SWEEP.seed_factor]:
            _backpropagate(frame, sweep, 1)
