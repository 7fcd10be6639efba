"""Add up the matrices of a linear map, and carry the sum's cotangent back to their weights."""

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import Pointer, advance, double_array, doubles, integers
from qcompile.backends.common.native.records import (
    ARRAY,
    BINDING,
    SETTING,
    SUM_RECORD,
    SUM_RECORD_SIZE,
    SUMMAND,
    SUMMAND_SIZE,
)


def combine(frame: Pointer, binding: Pointer, action: int) -> None:
    parts, width, lanes = binding[BINDING.rows], binding[BINDING.width], frame[SETTING.width]
    total = double_array(frame, ARRAY.staging, binding[BINDING.first_table])
    sums = double_array(frame, ARRAY.sums, binding[BINDING.sums])
    if action != records.DIFFERENTIATE:
        for index in range(parts * width):
            total[index] = 0.0
    elif width < lanes:  # the lanes share each coefficient, so their sums are added up first
        for part in range(parts):
            over_lanes = 0.0
            for lane in range(lanes):
                over_lanes += sums[part * lanes + lane]
            sums[part] = over_lanes
    record = integers(frame[SETTING.code], binding[BINDING.record])
    for number in range(record[SUM_RECORD.length]):
        summand = advance(record, SUM_RECORD_SIZE + number * SUMMAND_SIZE)
        positions = integers(frame[SETTING.code], summand[SUMMAND.positions])
        values = doubles(frame[SETTING.reals], summand[SUMMAND.values])
        if action == records.DIFFERENTIATE:
            cotangent = 0.0
            for index in range(summand[SUMMAND.length]):
                cotangent += values[index] * sums[positions[index]]
            double_array(frame, ARRAY.node_cotangents, summand[SUMMAND.node])[0] += cotangent
        else:
            weight = double_array(frame, ARRAY.nodes, summand[SUMMAND.node])[0]
            for index in range(summand[SUMMAND.length]):
                total[positions[index]] += weight * values[index]
