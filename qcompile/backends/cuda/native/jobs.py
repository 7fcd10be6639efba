"""Bind and collect on the GPU with the CPU's own binder, a thread for each kernel of each sweep and row."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from qcompile.backends.common.native import binder, blocks, expressions, records, sums
from qcompile.backends.common.native.primitives import Pointer, advance, doubles, integers, native
from qcompile.backends.common.native.records import ARRAY, FRAME, FRAME_SIZE, SETTING, SWEEP
from qcompile.backends.cuda.native.places import Place, add_together, address, header, in_code, scratch
from qcompile.backends.cuda.records import BLOCK_ROUTINE, JOB, JOB_SIZE
from qcompile.codegen.cuda.calling import HEADER

_block, _combine = native(blocks.block), native(sums.combine)


@native
def _call(routine: int, operands: tuple[Pointer, Pointer, int]) -> None:
    if routine == BLOCK_ROUTINE:
        _block(operands[0], operands[1], operands[2])
    else:
        _combine(operands[0], operands[1], operands[2])


def _on_gpu(routine: Callable[..., None]) -> Any:
    """The same code, calling routines by number and adding to results atomically."""
    return native(
        FunctionType(routine.__code__, routine.__globals__ | {"call": _call, "add_to": add_together})
    )


_evaluate, _backpropagate = _on_gpu(expressions.evaluate), _on_gpu(expressions.backpropagate)
_bind, _collect = _on_gpu(binder.bind), _on_gpu(binder.collect)


@native
def _is_running(place: Place) -> bool:
    return bool(integers(address(place, ARRAY.signals), records.STATUS)[0] == records.RUNNING)


def prepare(place: Place, jobs: Pointer, _: int, index: int) -> None:
    job, fields = advance(jobs, JOB_SIZE * index), header(place)
    sweep, start = in_code(place, job[JOB.sweep]), scratch(place)
    frame = integers(start + job[JOB.private], 0)
    frame[SETTING.code], frame[SETTING.reals] = fields[HEADER.code], fields[HEADER.reals]
    frame[SETTING.width], frame[SETTING.real_bytes] = 1, fields[HEADER.real_bytes]
    frame[FRAME.row] = fields[HEADER.first_row] + place[1]
    arrays = advance(frame, FRAME_SIZE)
    for array in range(fields[HEADER.arrays]):
        arrays[array] = address(place, array)
    arrays[ARRAY.counters] = fields[HEADER.code] + 8 * job[JOB.counters]
    arrays[ARRAY.sums], arrays[ARRAY.coefficients] = start + job[JOB.sums], start + job[JOB.coefficients]
    # `private_bytes` in the encoder counts these.
    arrays[ARRAY.matrices] = start + job[JOB.private] + 8 * (FRAME_SIZE + fields[HEADER.arrays])
    arrays[ARRAY.nodes] = arrays[ARRAY.matrices] + records.MATRICES_BYTES
    arrays[ARRAY.node_cotangents] = arrays[ARRAY.nodes] + 8 * sweep[SWEEP.node_count]
    arrays[ARRAY.scales] = arrays[ARRAY.node_cotangents] + 8 * sweep[SWEEP.node_count]
    staging = arrays[ARRAY.scales] + 8 * sweep[SWEEP.binding_count]
    arrays[ARRAY.staging] = staging if fields[HEADER.real_bytes] == 4 else arrays[ARRAY.coefficients]
    for row in range(sweep[SWEEP.sum_count]):
        doubles(arrays[ARRAY.sums], row)[0] = 0.0
    _evaluate(frame, sweep, 0)
    if _is_running(place):
        _bind(frame, sweep, 0)


def fold(place: Place, _: Pointer, __: int, index: int) -> None:
    """Add up an accumulator's copies, and leave them at zero for the next sweep."""
    spread, total = header(place)[HEADER.spread], 0.0
    copies = doubles(address(place, ARRAY.partial_sums), index * spread)
    for copy in range(spread):
        total += copies[copy]
        copies[copy] = 0.0
    doubles(scratch(place), index)[0] = total


def finish(place: Place, jobs: Pointer, _: int, index: int) -> None:
    job = advance(jobs, JOB_SIZE * index)
    sweep, frame = in_code(place, job[JOB.sweep]), integers(scratch(place) + job[JOB.private], 0)
    if sweep[SWEEP.sum_count] and _is_running(place):
        _collect(frame, sweep, 0)
        if sweep[SWEEP.undo] or sweep[SWEEP.share]:
            _backpropagate(frame, sweep, 0)
