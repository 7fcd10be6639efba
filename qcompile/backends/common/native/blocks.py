"""Build the matrix of a `Block` from its members, and carry its cotangent back to their angles."""

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import (
    Pointer,
    advance,
    complex_array,
    complexes,
    double_array,
    integers,
    native,
)
from qcompile.backends.common.native.records import (
    ARRAY,
    BINDING,
    MATRIX_RECORD,
    MEMBER,
    MEMBER_SIZE,
    NONE,
    SETTING,
)
from qcompile.backends.common.native.trigonometry import sine_and_cosine, wrapped


@native
def _constant(frame: Pointer, member: Pointer) -> Pointer:
    return complexes(frame[SETTING.reals] + 8 * member[MEMBER.matrix], 0)


@native
def _member_matrix(frame: Pointer, member: Pointer, size: int, result: Pointer) -> None:
    sine, cosine = 1.0, 0.0
    if member[MEMBER.angle] != NONE:
        sine, cosine = sine_and_cosine(
            wrapped(0.5 * double_array(frame, ARRAY.nodes, member[MEMBER.angle])[0])
        )
    constant = _constant(frame, member)
    for index in range(size * size):
        result[index] = sine * constant[index]
    for index in range(size):
        result[index * (size + 1)] += cosine


@native
def _multiply(left: Pointer, right: Pointer, size: int, result: Pointer) -> None:
    for row in range(size):
        for column in range(size):
            total = 0j
            for inner in range(size):
                total += left[row * size + inner] * right[inner * size + column]
            result[row * size + column] = total


@native
def _copy(source: Pointer, size: int, result: Pointer, adjoint: bool) -> None:
    for row in range(size):
        for column in range(size):
            result[row * size + column] = (
                source[column * size + row].conjugate() if adjoint else source[row * size + column]
            )


def block(frame: Pointer, binding: Pointer, action: int) -> None:
    """Leave the block's matrix, or its inverse, at the start of `matrices`; or differentiate it."""
    record = integers(frame[SETTING.code], binding[BINDING.record])
    size, count = record[MATRIX_RECORD.size], record[MATRIX_RECORD.member_count]
    members = integers(frame[SETTING.code], record[MATRIX_RECORD.members])
    total = complex_array(frame, ARRAY.matrices, 0)
    factor = advance(total, size * size)
    partial = advance(factor, size * size)
    inverse = advance(partial, size * size)
    if action != records.DIFFERENTIATE:
        _member_matrix(frame, members, size, partial)
        for number in range(1, count):
            _copy(partial, size, total, False)
            _member_matrix(frame, advance(members, MEMBER_SIZE * number), size, factor)
            _multiply(factor, total, size, partial)
        _copy(partial, size, total, action == records.BUILD_INVERSE)
        return

    # `total` becomes Σ ψλ† at the block's output, and then moves back through the members.
    weight = total[0].real  # the binder has left the square of the deferred scale there
    _outer_product(frame, binding, total)
    for number in range(count - 1, -1, -1):
        member = advance(members, MEMBER_SIZE * number)
        if member[MEMBER.angle] != NONE:
            _multiply(_constant(frame, member), total, size, partial)
            for index in range(size):
                double_array(frame, ARRAY.node_cotangents, member[MEMBER.angle])[0] += (
                    0.5 * weight * partial[index * (size + 1)].real
                )
        _member_matrix(frame, member, size, factor)
        _copy(factor, size, inverse, True)
        _multiply(inverse, total, size, partial)
        _multiply(partial, factor, size, total)


@native
def _outer_product(frame: Pointer, binding: Pointer, result: Pointer) -> None:
    """Sum the kernel's accumulators, which are laid out like its coefficients, into one matrix."""
    record = integers(frame[SETTING.code], binding[BINDING.record])
    size, width = record[MATRIX_RECORD.size], frame[SETTING.width]
    offsets = integers(frame[SETTING.code], record[MATRIX_RECORD.row_offsets])
    lanes = integers(frame[SETTING.code], record[MATRIX_RECORD.lane_offsets])
    shifts = integers(frame[SETTING.code], record[MATRIX_RECORD.shifts])
    sums = double_array(frame, ARRAY.sums, binding[BINDING.sums])
    in_use = binding[BINDING.width] - 1  # with no wire in the lanes there is one lane offset
    for index in range(size * size):
        result[index] = 0j
    for row in range(binding[BINDING.rows]):
        for column in range(binding[BINDING.rows]):
            for shift in range(record[MATRIX_RECORD.shift_count]):
                for lane in range(width):
                    index = (offsets[column] + lanes[(lane ^ shifts[shift]) & in_use]) * size
                    result[index + offsets[row] + lanes[lane & in_use]] += complex(
                        sums[lane], sums[width + lane]
                    )
                sums = advance(sums, 2 * width)
