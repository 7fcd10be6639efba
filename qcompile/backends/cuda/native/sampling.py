"""Draw basis states: weigh chunks of the state, sum the weights in order, and give each shot a thread."""

from qcompile.backends.common.native.primitives import Pointer, doubles, integers, native
from qcompile.backends.common.native.records import ARRAY, OFFSETS
from qcompile.backends.cuda.native.places import Place, add_together, address, header, in_code, offset, read
from qcompile.backends.cuda.records import ACCUMULATE, SAMPLING, WARP, WEIGH
from qcompile.codegen.cuda.calling import HEADER


@native
def _position(place: Place, record: Pointer, entry: int) -> int:
    return offset(place, record[SAMPLING.entries], entry) if record[SAMPLING.rest] >= 0 else entry


@native
def _chance(place: Place, record: Pointer, entry: int) -> float:
    state, position, rest = (
        address(place, ARRAY.state),
        _position(place, record, entry),
        record[SAMPLING.rest],
    )
    if rest < 0:
        value = read(place, state, position)
        return (value * value.conjugate()).real
    total = 0.0
    for other in range(in_code(place, rest)[OFFSETS.size]):
        total += read(place, state, position + offset(place, rest, other)).real
    return max(total, 0.0)


def sample(place: Place, record: Pointer, request: int, index: int) -> None:
    totals, chunks, size = (
        doubles(address(place, ARRAY.matrices), 0),
        record[SAMPLING.chunks],
        record[SAMPLING.chunk_size],
    )
    count = in_code(place, record[SAMPLING.entries])[OFFSETS.size]
    if request == WEIGH:
        chunk, total = index // WARP, 0.0
        for entry in range(chunk * size + index % WARP, min(chunk * size + size, count), WARP):
            total += _chance(place, record, entry)
        add_together(doubles(address(place, ARRAY.matrices), chunk), total)
        return
    if request == ACCUMULATE:
        for chunk in range(1, chunks):
            totals[chunk] += totals[chunk - 1]
        return
    result = record[SAMPLING.result]
    bounds = integers(address(place, result + 2), header(place)[HEADER.first_row] + place[1])
    shot = bounds[0] + index
    if shot >= bounds[1]:
        return
    wanted = doubles(address(place, result + 1), shot)[0] * totals[chunks - 1]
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
        chance = _chance(place, record, entry)
        if chance > 0:
            passed, drawn = passed + chance, entry
            if passed > wanted:
                break
    integers(address(place, result), shot)[0] = _position(place, record, drawn)
