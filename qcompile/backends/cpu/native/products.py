"""A reduced density matrix and its backward pass, as matrix products.

The state is a matrix A, with a row for each level of the kept wires. The reading is A·A†, and the backward
pass adds G·A to the cotangent, where G is the reading's cotangent plus its adjoint. In forward mode the right
factor is A with each column replaced by its partner, and the reading is still Hermitian.

A sum is taken `depth` terms at a time. The factors' entries for those terms are gathered into a *panel* of
strips, which `codegen.cpu.products` multiplies a patch at a time.
"""

from qcompile.backends.common.native.primitives import (
    LINE_WORDS,
    Pointer,
    advance,
    atomic_load,
    call,
    double_array,
    expanded,
    integer_array,
    integers,
    positive,
    prefetch,
)
from qcompile.backends.common.native.records import (
    ARRAY,
    FRAME,
    OFFSETS,
    PRODUCT,
    RUNNING,
    SETTING,
    STATUS,
    TO_COTANGENT,
)
from qcompile.backends.cpu.native.driver import barrier
from qcompile.backends.cpu.native.subsystems import add_at_position, list_positions


def density(frame: Pointer, record: Pointer, _: int) -> None:
    """The team shares out the slices of the sum or, if there is only one, its strips."""
    member, team, slices = frame[FRAME.member], frame[FRAME.team], record[PRODUCT.slices]
    result, shared = double_array(frame, record[PRODUCT.result], 0), double_array(frame, ARRAY.shared, 0)
    size = 2 * record[PRODUCT.levels] * record[PRODUCT.levels]
    if slices == 1:
        first, stop, sharer, sharers = 0, 1, member, team
        panel, matrices = shared, result
    else:
        first, stop, sharer, sharers = slices * member // team, slices * (member + 1) // team, 0, 1
        panel, matrices = _own_panel(frame, record), shared
    for number in range(first, stop):
        _sum_slice(frame, record, number, sharer, sharers, panel, advance(matrices, number * size))
    if slices > 1:
        _wait(frame, team)
        for index in range(size * member // team, size * (member + 1) // team):
            total = 0.0
            for number in range(slices):
                total += shared[number * size + index]
            result[index] = total


@expanded
def _sum_slice(
    frame: Pointer, record: Pointer, number: int, member: int, team: int, panel: Pointer, matrix: Pointer
) -> None:
    code, lanes, strips = frame[SETTING.code], record[PRODUCT.left_lanes], record[PRODUCT.strips]
    rows, order = integers(code, record[PRODUCT.rows]), integers(code, record[PRODUCT.order])
    columns, positions = integers(code, record[PRODUCT.columns]), integer_array(frame, ARRAY.starts, 0)
    state, factors = double_array(frame, ARRAY.state, 0), 2 if record[PRODUCT.partner] else 1
    start = columns[OFFSETS.size] * number // record[PRODUCT.slices]
    stop = columns[OFFSETS.size] * (number + 1) // record[PRODUCT.slices]
    for first in range(start, stop, positive(record[PRODUCT.depth])):
        depth = min(record[PRODUCT.depth], stop - first)
        strip_size, right = record[PRODUCT.planes] * lanes * depth, panel
        for factor in range(factors):
            right = advance(panel, factor * strips * strip_size)
            list_positions(frame, columns, first, depth, factor * record[PRODUCT.partner], positions)
            for turn in range(strips * member // team, strips * (member + 1) // team):
                offsets, strip = advance(rows, order[turn] * lanes), advance(right, order[turn] * strip_size)
                call(record[PRODUCT.gather_state], (state, offsets, positions, depth, strip))
        _wait(frame, team)
        for band in range(0, record[PRODUCT.levels], positive(record[PRODUCT.band])):
            for row in range(band + member * lanes, record[PRODUCT.levels], positive(team * lanes)):
                if not _is_running(frame):
                    return
                _add_strip(frame, record, panel, right, depth, row, band, first == start, matrix)
        _wait(frame, team)
    for row in range(member * lanes, record[PRODUCT.levels], positive(team * lanes)):
        _mirror(matrix, record[PRODUCT.levels], row, min(row + lanes, record[PRODUCT.levels]))


@expanded
def _add_strip(
    frame: Pointer,
    record: Pointer,
    left: Pointer,
    right: Pointer,
    depth: int,
    row: int,
    band: int,
    is_first: bool,
    matrix: Pointer,
) -> None:
    """Add the product of the strip that starts at a row, and a band, up to the diagonal."""
    levels, breadth = record[PRODUCT.levels], record[PRODUCT.patch_columns]
    patch, stop = double_array(frame, ARRAY.sums, 0), min(row + record[PRODUCT.left_lanes], levels)
    lane_size = record[PRODUCT.planes] * depth
    left_strip = advance(left, lane_size * row)
    for column in range(band, min(band + record[PRODUCT.band], stop), positive(breadth)):
        for lane in range(stop - row):  # the patch's place in the matrix arrives while it is multiplied
            for index in range(0, 2 * breadth + 1, LINE_WORDS):
                prefetch(advance(matrix, 2 * ((row + lane) * levels + column) + index))
        call(record[PRODUCT.multiply], (left_strip, advance(right, lane_size * column), depth, patch))
        for lane in range(stop - row):
            source = advance(patch, 2 * breadth * lane)
            target = advance(matrix, 2 * ((row + lane) * levels + column))
            for index in range(2 * min(breadth, levels - column)):
                # To read a new page before writing it would cost a second page fault.
                target[index] = source[index] if is_first else target[index] + source[index]


@expanded
def _mirror(matrix: Pointer, levels: int, first: int, stop: int) -> None:
    """Complete a Hermitian matrix from some rows of its lower triangle."""
    for column in range(stop):
        for row in range(max(first, column), stop):
            lower, upper = 2 * (row * levels + column), 2 * (column * levels + row)
            matrix[upper] = matrix[lower]
            matrix[upper + 1] = 0.0 if row == column else 0.0 - matrix[lower + 1]


def density_backward(frame: Pointer, record: Pointer, _: int) -> None:
    """The team gathers G together, and shares out the products of its strips with bands of the state."""
    code, member, team = frame[SETTING.code], frame[FRAME.member], frame[FRAME.team]
    levels, lanes, strips = record[PRODUCT.levels], record[PRODUCT.left_lanes], record[PRODUCT.strips]
    count = integers(code, record[PRODUCT.columns])[OFFSETS.size]
    jobs = strips * ((count + record[PRODUCT.band] - 1) // record[PRODUCT.band])
    start, stop = jobs * member // team, jobs * (member + 1) // team
    for first in range(0, levels, positive(record[PRODUCT.depth])):
        depth = min(record[PRODUCT.depth], levels - first)
        _gather_seed(frame, record, first, depth)
        _wait(frame, team)
        for band in range(start // strips, (stop + strips - 1) // strips):
            if not _is_running(frame):
                return
            column = band * record[PRODUCT.band]
            breadth = min(record[PRODUCT.band], count - column)
            _gather_band(frame, record, first, depth, column, breadth)
            for strip in range(max(start - band * strips, 0), min(stop - band * strips, strips)):
                _add_to_rows(frame, record, depth, strip * lanes, breadth)
        _wait(frame, team)


@expanded
def _gather_seed(frame: Pointer, record: Pointer, first: int, depth: int) -> None:
    member, team = frame[FRAME.member], frame[FRAME.team]
    lanes, strips = record[PRODUCT.left_lanes], record[PRODUCT.strips]
    order = integers(frame[SETTING.code], record[PRODUCT.order])
    seed = double_array(frame, record[PRODUCT.result] + TO_COTANGENT, 0)
    rows, columns = integer_array(frame, ARRAY.starts, 0), integer_array(frame, ARRAY.starts, lanes)
    for index in range(depth):
        columns[index] = 2 * order[first + index]
    for strip in range(strips * member // team, strips * (member + 1) // team):
        for lane in range(lanes):
            rows[lane] = 2 * record[PRODUCT.levels] * order[strip * lanes + lane]
        target = double_array(frame, ARRAY.shared, record[PRODUCT.planes] * depth * lanes * strip)
        call(record[PRODUCT.gather_seed], (seed, rows, columns, depth, target))


@expanded
def _gather_band(frame: Pointer, record: Pointer, first: int, depth: int, column: int, breadth: int) -> None:
    """Gather the partners of some columns, and leave the positions of the columns themselves in `starts`."""
    code, state = frame[SETTING.code], double_array(frame, ARRAY.state, 0)
    rows, columns = integers(code, record[PRODUCT.rows] + first), integers(code, record[PRODUCT.columns])
    positions, panel = integer_array(frame, ARRAY.starts, 0), _own_panel(frame, record)
    list_positions(frame, columns, column, breadth, record[PRODUCT.partner], positions)
    padded = (breadth + record[PRODUCT.patch_columns] - 1) & -record[PRODUCT.patch_columns]
    for index in range(breadth, padded):
        positions[index] = 0
    for index in range(0, padded, positive(record[PRODUCT.right_lanes])):
        strip = advance(panel, record[PRODUCT.planes] * depth * index)
        call(record[PRODUCT.gather_state], (state, advance(positions, index), rows, depth, strip))
    if record[PRODUCT.partner]:
        list_positions(frame, columns, column, breadth, 0, positions)


@expanded
def _add_to_rows(frame: Pointer, record: Pointer, depth: int, row: int, breadth: int) -> None:
    """Add to the cotangent the product of the strip that starts at a row, and the band that was gathered."""
    rows = integers(frame[SETTING.code], record[PRODUCT.rows] + row)
    positions, step = integer_array(frame, ARRAY.starts, 0), record[PRODUCT.patch_columns]
    left = double_array(frame, ARRAY.shared, record[PRODUCT.planes] * depth * row)
    right, patch = _own_panel(frame, record), double_array(frame, ARRAY.sums, 0)
    for column in range(0, breadth, positive(step)):
        strips = advance(right, record[PRODUCT.planes] * depth * column)
        call(record[PRODUCT.multiply], (left, strips, depth, patch))
        for lane in range(min(record[PRODUCT.left_lanes], record[PRODUCT.levels] - row)):
            for index in range(min(step, breadth - column)):
                entry = advance(patch, 2 * (step * lane + index))
                add_at_position(frame, rows[lane] + positions[column + index], entry[0], entry[1])


@expanded
def _own_panel(frame: Pointer, record: Pointer) -> Pointer:
    """It follows the room for a patch."""
    return double_array(frame, ARRAY.sums, 2 * record[PRODUCT.left_lanes] * record[PRODUCT.patch_columns])


@expanded
def _is_running(frame: Pointer) -> bool:
    """Alone among the readouts, a product takes far longer than a pass over the state, so it heeds Ctrl-C."""
    return bool(atomic_load(integer_array(frame, ARRAY.signals, STATUS)) == RUNNING)


@expanded
def _wait(frame: Pointer, team: int) -> None:
    if team > 1:
        barrier(integer_array(frame, ARRAY.signals, 0), team, frame[SETTING.relax])
