"""Draw basis states: weigh chunks of the state, sum the weights in order, and give each shot a thread."""

from qcompile.backends.common.native.primitives import Pointer, add_to, doubles, integers, native
from qcompile.backends.common.native.records import ARRAY, NONE, OFFSETS, TO_BOUNDS, TO_UNIFORMS
from qcompile.backends.cuda.native.access import Thread, address, header, in_code, offset, read
from qcompile.backends.cuda.records import ACCUMULATE, SAMPLING, WEIGH
from qcompile.codegen.cuda.calling import HEADER, WARP


@native
def _position(thread: Thread, record: Pointer, entry: int) -> int:
    return offset(thread, record[SAMPLING.entries], entry) if record[SAMPLING.rest] != NONE else entry


@native
def _chance(thread: Thread, record: Pointer, entry: int) -> float:
    state, rest = address(thread, ARRAY.state), record[SAMPLING.rest]
    position = _position(thread, record, entry)
    if rest == NONE:
        value = read(thread, state, position)
        return (value * value.conjugate()).real
    total = 0.0
    for other in range(in_code(thread, rest)[OFFSETS.size]):
        total += read(thread, state, position + offset(thread, rest, other)).real
    return max(total, 0.0)


def sample(thread: Thread, record: Pointer, action: int, index: int) -> None:
    totals = doubles(address(thread, ARRAY.matrices), 0)
    chunks, size = record[SAMPLING.chunks], record[SAMPLING.chunk_size]
    count = in_code(thread, record[SAMPLING.entries])[OFFSETS.size]
    if action == WEIGH:
        chunk, total = index // WARP, 0.0
        for entry in range(chunk * size + index % WARP, min(chunk * size + size, count), WARP):
            total += _chance(thread, record, entry)
        add_to(doubles(address(thread, ARRAY.matrices), chunk), total)
        return
    if action == ACCUMULATE:
        for chunk in range(1, chunks):
            totals[chunk] += totals[chunk - 1]
        return
    result = record[SAMPLING.result]
    bounds = integers(address(thread, result + TO_BOUNDS), header(thread)[HEADER.first_row] + thread.row)
    shot = bounds[0] + index
    if shot >= bounds[1]:
        return
    wanted = doubles(address(thread, result + TO_UNIFORMS), shot)[0] * totals[chunks - 1]
    first, last = 0, chunks - 1
    # The first chunk that passes the number or, by rounding, the last one with any weight.
    while first < last:
        middle = (first + last) // 2
        if totals[middle] > wanted or totals[middle] == totals[chunks - 1]:
            last = middle
        else:
            first = middle + 1
    passed, drawn = totals[first - 1] if first else 0.0, first * size
    for entry in range(first * size, min(first * size + size, count)):
        chance = _chance(thread, record, entry)
        if chance > 0:
            passed, drawn = passed + chance, entry
            if passed > wanted:
                break
    integers(address(thread, result), shot)[0] = _position(thread, record, drawn)
