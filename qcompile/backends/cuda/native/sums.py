"""Add up what the sweeps have accumulated. Each sum has one thread, and so a fixed order."""

from qcompile.backends.common.native.primitives import Pointer, advance, doubles, integers, native, singles
from qcompile.backends.common.native.records import ARRAY, ARRAY_FIELDS, NONE
from qcompile.backends.cuda.native.access import Thread, address, header, in_code, scratch
from qcompile.backends.cuda.records import FOLD, FOLDED_SUMS, TOTAL, TOTAL_SIZE, WARP_SUMS, WITHIN_PARTS
from qcompile.codegen.cuda.calling import HEADER

_HEADER_SIZE = len(HEADER)


def fold_copies(thread: Thread, _: Pointer, __: int, index: int) -> None:
    """Add up the copies of a general sweep's accumulator, and leave them at zero for the next sweep."""
    spread, total = header(thread)[HEADER.spread], 0.0
    copies = doubles(address(thread, ARRAY.partial_sums), index * spread)
    for copy in range(spread):
        total += copies[copy]
        copies[copy] = 0.0
    doubles(scratch(thread), index)[0] = total


def fold_warps(thread: Thread, record: Pointer, action: int, index: int) -> None:
    """Add up the sums that the warps of a straight-line sweep have written."""
    sums, parts, total = record[FOLD.sums], record[FOLD.parts], 0.0
    written, folded = address(thread, WARP_SUMS), doubles(address(thread, FOLDED_SUMS), 0)
    if action == WITHIN_PARTS:
        is_single = header(thread)[HEADER.real_bytes] == 4
        for position in range(index, record[FOLD.warps] * sums, max(parts * sums, 1)):
            total += singles(written, position)[0] if is_single else doubles(written, position)[0]
        folded[index] = total
    else:
        for part in range(parts):
            total += folded[part * sums + index]
        doubles(scratch(thread), index)[0] += total


@native
def _cell(thread: Thread, record: Pointer, number: int) -> int:
    return int(scratch(thread) + in_code(thread, record[TOTAL.cells])[number])


def total(thread: Thread, table: Pointer, action: int, index: int) -> None:
    """Add the jobs' shares to one entry of a result or of the gradient.

    If all the rows have the entry in common, each row first leaves its sum in its own first cell. A second
    launch then adds up those cells.
    """
    record, fields = advance(table, TOTAL_SIZE * index), header(thread)
    position, is_shared, value = record[TOTAL.offset], False, 0.0
    if record[TOTAL.parameter] != NONE:
        parameter = integers(address(thread, ARRAY.parameters), 2 * record[TOTAL.parameter])
        position += parameter[0] + (fields[HEADER.first_row] + thread.row) * parameter[1]
        is_shared = parameter[1] == 0
    first, target = _cell(thread, record, 0), doubles(address(thread, record[TOTAL.array]), position)
    if action == WITHIN_PARTS:
        for number in range(record[TOTAL.cell_count]):
            value += doubles(_cell(thread, record, number), 0)[0]
        if is_shared:
            doubles(first, 0)[0] = value
        else:
            target[0] += value
    elif is_shared and thread.row == 0:
        row_stride = fields[_HEADER_SIZE + ARRAY_FIELDS * ARRAY.staging + 2]
        for row in range(fields[HEADER.rows]):
            value += doubles(first + row * row_stride, 0)[0]
        target[0] += value
