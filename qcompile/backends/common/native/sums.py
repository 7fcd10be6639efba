"""Add up the matrices of a linear map, and carry the sum's cotangent back to their weights."""

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import Pointer, advance, double_array, doubles, integers
from qcompile.backends.common.native.records import ARRAY, BINDING, SETTING, SUM_RECORD, SUM_RECORD_SIZE


def combine(frame: Pointer, binding: Pointer, action: int) -> None:
    parts, width, lanes = binding[BINDING.rows], binding[BINDING.width], frame[SETTING.width]
    total = double_array(frame, ARRAY.staging, binding[BINDING.first_table])
    sums = double_array(frame, ARRAY.sums, binding[BINDING.sums])
    record = integers(frame[SETTING.code], binding[BINDING.record])
    for number in range(record[SUM_RECORD.length]):
        summand = advance(record, SUM_RECORD_SIZE + 2 * number)
        node, table = summand[0], doubles(frame[SETTING.reals], summand[1])
        if action == records.DIFFERENTIATE:
            cotangent = 0.0
            for part in range(parts):
                for lane in range(lanes):
                    cotangent += table[part * width + (lane & (width - 1))] * sums[part * lanes + lane]
            double_array(frame, ARRAY.node_cotangents, node)[0] += cotangent
        else:
            weight = double_array(frame, ARRAY.nodes, node)[0]
            for index in range(parts * width):
                total[index] = weight * table[index] + (total[index] if number else 0.0)
