"""The loops over rows, instructions, tiles and kernels. Each thread of a call enters `run` once.

It calls the other routines through their addresses. numba would compile a direct callee again in each caller,
which lengthens the wait on first use.
"""

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import (
    LINE_WORDS,
    WITHOUT_DENORMALS,
    Pointer,
    advance,
    atomic_add,
    atomic_load,
    call,
    double_array,
    integer_array,
    integers,
    native,
    single_array,
    stream_zeros,
    swap_float_mode,
)
from qcompile.backends.common.native.records import (
    ARRAY,
    ARRAY_FIELDS,
    CALL_RECORD,
    CALL_SIZE,
    CONTEXT,
    CONTEXT_SIZE,
    FRAME,
    FRAME_SIZE,
    INSTRUCTION,
    INSTRUCTION_SIZE,
    SETTING,
    SWEEP,
)

_SPINS_BEFORE_YIELDING = 4096
_STREAMED_WORDS = (32 << 20) // 8
"""A state larger than this would not stay in the cache, so it is cleared without being read."""


def run(context: Pointer, _: Pointer, thread: int) -> None:
    arrays = advance(context, CONTEXT_SIZE)
    frame = integers(arrays[0] + thread * arrays[2], 0)  # the frames are the first array
    for field in range(records.SETTING_SIZE):
        frame[field] = context[field]
    team, rows = context[CONTEXT.team], context[CONTEXT.rows]
    frame[FRAME.team], frame[FRAME.member] = team, thread % team
    # Work is divided in advance, so that sums are taken in the same order on every call.
    group, groups = thread // team, context[CONTEXT.threads] // team
    for row in range(rows * group // groups, rows * (group + 1) // groups):
        frame[FRAME.row] = row
        for number in range(context[CONTEXT.arrays]):
            array = advance(arrays, ARRAY_FIELDS * number)
            address, row_stride, thread_stride = array[0], array[1], array[2]
            frame[FRAME_SIZE + number] = address + row * row_stride + thread * thread_stride
        for field in range(CONTEXT.first_entry, CONTEXT.second_entry + 1):
            if context[field] != records.NONE and not _execute(frame, context[field]):
                return


@native
def _execute(frame: Pointer, position: int) -> bool:
    """Run a list of instructions, and tell whether it reached its end."""
    signals = integer_array(frame, ARRAY.signals, 0)
    while atomic_load(signals) == records.RUNNING:
        instruction = integers(frame[SETTING.code], position)
        position += INSTRUCTION_SIZE
        opcode = instruction[INSTRUCTION.opcode]
        subject, value = instruction[INSTRUCTION.subject], instruction[INSTRUCTION.value]
        if opcode == records.END:
            return True
        if opcode == records.ENTER_LOOP:
            integer_array(frame, ARRAY.counters, subject)[0] = value
        elif opcode == records.REPEAT_LOOP:
            counter = integer_array(frame, ARRAY.counters, subject)
            if counter[0] != value:
                counter[0] += instruction[INSTRUCTION.step]
                position += instruction[INSTRUCTION.jump]
        else:
            if opcode == records.RUN_SWEEP:
                _sweep(frame, integers(frame[SETTING.code], subject))
            elif opcode == records.CLEAR:
                _clear(frame, subject, value)
            else:
                call(subject, (frame, integers(frame[SETTING.code], value), instruction[INSTRUCTION.step]))
            if frame[FRAME.team] > 1:
                barrier(signals, frame[FRAME.team], frame[SETTING.relax])
    return False


@native
def barrier(signals: Pointer, team: int, relax: int) -> None:
    arrivals, generation = advance(signals, records.ARRIVALS), advance(signals, records.GENERATION)
    current = atomic_load(generation)
    if atomic_add(arrivals, 1) == team - 1:
        atomic_add(arrivals, -team)
        atomic_add(generation, 1)
    spins = 0
    while atomic_load(generation) == current and atomic_load(signals) == records.RUNNING:
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            call(relax, ())


@native
def _clear(frame: Pointer, array: int, first_amplitude: int) -> None:
    size = frame[SETTING.amplitudes] * frame[SETTING.real_bytes] // 4
    member, team = frame[FRAME.member], frame[FRAME.team]
    words = integer_array(frame, array, 0)
    streamed = 0
    if size > _STREAMED_WORDS and not frame[FRAME_SIZE + array] % (8 * LINE_WORDS):
        lines = size // LINE_WORDS
        streamed = lines * LINE_WORDS
        for line in range(lines * member // team, lines * (member + 1) // team):
            stream_zeros(advance(words, line * LINE_WORDS))
    rest = size - streamed
    for index in range(rest * member // team, rest * (member + 1) // team):
        words[streamed + index] = 0
    if member == 0:
        if frame[SETTING.real_bytes] == 4:
            single_array(frame, array, 0)[0] = first_amplitude
        else:
            double_array(frame, array, 0)[0] = first_amplitude


@native
def _sweep(frame: Pointer, sweep: Pointer) -> None:
    tiles, member, team = sweep[SWEEP.tiles], frame[FRAME.member], frame[FRAME.team]
    first, stop = (tiles * member + team - 1) // team, (tiles * (member + 1) + team - 1) // team
    if first == stop:
        return
    signals = integer_array(frame, ARRAY.signals, 0)
    call(frame[SETTING.evaluate], (frame, sweep, 0))
    if atomic_load(signals) != records.RUNNING:
        return
    sums, each_tile = double_array(frame, ARRAY.sums, 0), sweep[SWEEP.binds_each_tile]
    for tile in range(first, stop):
        if tile == first or each_tile:
            call(frame[SETTING.bind], (frame, sweep, tile))
            for index in range(sweep[SWEEP.sum_count]):
                sums[index] = 0.0
        # Products of small sines soon give denormal amplitudes, which can take a hundred times as long.
        mode = swap_float_mode(WITHOUT_DENORMALS)
        _run_tile(frame, sweep, tile)
        swap_float_mode(mode)
        if frame[SETTING.real_bytes] == 4:  # in double precision, `partial_sums` is `sums`
            partial = single_array(frame, ARRAY.partial_sums, 0)
            for index in range(sweep[SWEEP.sum_count]):
                sums[index] += partial[index]
                partial[index] = 0.0
        if sweep[SWEEP.sum_count] and (tile == stop - 1 or each_tile):
            call(frame[SETTING.collect], (frame, sweep, tile))
            if sweep[SWEEP.is_backward] or sweep[SWEEP.seed_factor]:
                call(frame[SETTING.backpropagate], (frame, sweep, 0))
        if atomic_load(signals) != records.RUNNING:
            return


@native
def _run_tile(frame: Pointer, sweep: Pointer, tile: int) -> None:
    code, addresses = frame[SETTING.code], advance(frame, FRAME_SIZE)
    starts, extents = integer_array(frame, ARRAY.starts, 0), integers(code, sweep[SWEEP.extents])
    for number in range(sweep[SWEEP.call_count]):
        record = integers(code, sweep[SWEEP.calls] + number * CALL_SIZE)
        selectors, columns = record[CALL_RECORD.selectors], integers(code, record[CALL_RECORD.columns])
        for selector in range(selectors):
            starts[selector] = columns[selector]
        # Each digit of the tile's number moves the selectors along that axis.
        rest, axis = tile, 0
        while rest:
            columns = advance(columns, selectors)
            if extents[axis] == 2:
                if rest & 1:
                    for selector in range(selectors):
                        starts[selector] ^= columns[selector]
                rest >>= 1
            else:
                for selector in range(selectors):
                    starts[selector] += rest % extents[axis] * columns[selector]
                rest //= extents[axis]
            axis += 1
        operands = (
            integers(code, record[CALL_RECORD.steps]),
            integers(code, record[CALL_RECORD.addressing]),
            integers(code, record[CALL_RECORD.levels]),
            starts,
            addresses[record[CALL_RECORD.state_source]] + record[CALL_RECORD.source_offset],
            addresses[record[CALL_RECORD.state_target]] + record[CALL_RECORD.target_offset],
            addresses[record[CALL_RECORD.cotangent_source]],
            addresses[record[CALL_RECORD.cotangent_target]],
            addresses[ARRAY.coefficients],
            addresses[ARRAY.partial_sums],
        )
        call(record[CALL_RECORD.function], operands)
