"""Evaluate a sweep's angle expressions, and carry their cotangents back to the parameters."""

import math

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import (
    Pointer,
    add_to,
    advance,
    atomic_add,
    double_array,
    doubles,
    expanded,
    inlined,
    integer_array,
    integers,
    native,
)
from qcompile.backends.common.native.records import ARRAY, FRAME, NODE, NODE_SIZE, NONE, SETTING, SWEEP
from qcompile.ir import functions

_is_undefined = native(functions.is_undefined)
_slope_by_first, _slope_by_second = expanded(functions.slope_by_first), expanded(functions.slope_by_second)


@inlined
def _position(frame: Pointer, node: Pointer, results: Pointer) -> int:
    """Where an entry lies in `values` and in `gradient`."""
    parameter = integer_array(frame, ARRAY.parameters, 2 * node[NODE.second])
    shift = 0 if node[NODE.first] == NONE else int(results[node[NODE.first]])
    return int(parameter[0] + frame[FRAME.row] * parameter[1] + node[NODE.offset] + shift)


def evaluate(frame: Pointer, sweep: Pointer, _: int) -> None:
    """Fill `nodes`, or signal the first value that is not finite and cannot be absorbed."""
    results = double_array(frame, ARRAY.nodes, 0)
    node = nodes = integers(frame[SETTING.code], sweep[SWEEP.nodes])
    has_overflowed = False
    for number in range(sweep[SWEEP.node_count]):
        operator, first = node[NODE.operator], node[NODE.first]
        if operator == functions.ENTRY:
            value = double_array(frame, ARRAY.values, _position(frame, node, results))[0]
        elif operator == functions.CONSTANT:
            value = doubles(frame[SETTING.reals], first)[0]
        elif operator == functions.COUNTER:
            value = float(integer_array(frame, ARRAY.counters, first)[0])
        elif operator == functions.LOOKUP:
            value = doubles(frame[SETTING.reals], node[NODE.second])[int(results[first])]
        elif operator == functions.ADD:
            value = results[first] + results[node[NODE.second]]
        elif operator == functions.MULTIPLY:
            value = results[first] * results[node[NODE.second]]
        else:
            value = _function(operator, results[first], results[node[NODE.second]])
        results[number] = value
        has_overflowed |= not math.isfinite(value)
        # The operators before ADD read values and constants, which are finite.
        if has_overflowed and operator >= functions.ADD and _is_fault(node, results, value):
            # Threads that fail together must not mix their reports.
            if not atomic_add(integer_array(frame, ARRAY.signals, records.FAULT_CLAIMS), 1):
                cause = _first_overflow(nodes, node, results)
                fault = double_array(frame, ARRAY.signals, records.FAULT)
                fault[0], fault[1] = frame[FRAME.row], cause[NODE.operator]
                fault[2], fault[3] = results[cause[NODE.first]], results[cause[NODE.second]]
            integer_array(frame, ARRAY.signals, records.STATUS)[0] = records.NOT_FINITE
            return
        node = advance(node, NODE_SIZE)


@expanded
def _is_fault(node: Pointer, results: Pointer, value: float) -> bool:
    if math.isinf(value) and node[NODE.is_weight]:
        return True
    return _is_undefined(node[NODE.operator], results[node[NODE.first]], results[node[NODE.second]], value)


@native
def _first_overflow(nodes: Pointer, node: Pointer, results: Pointer) -> Pointer:
    """The node with finite operands from which a fault stems."""
    while True:
        operand = node[NODE.first] if math.isinf(results[node[NODE.first]]) else node[NODE.second]
        if math.isfinite(results[operand]):
            return node
        node = advance(nodes, operand * NODE_SIZE)


@native
def _function(operator: int, x: float, y: float) -> float:
    if operator == functions.SUBTRACT:
        return x - y
    if operator == functions.DIVIDE:
        return x / y
    if operator == functions.POWER:
        return math.pow(x, y)
    if operator == functions.SIN:
        return math.sin(x)
    if operator == functions.COS:
        return math.cos(x)
    if operator == functions.TAN:
        return math.tan(x)
    if operator == functions.ARCSIN:
        return math.asin(x)
    if operator == functions.ARCCOS:
        return math.acos(x)
    if operator == functions.ARCTAN:
        return math.atan(x)
    if operator == functions.EXP:
        return math.exp(x)
    if operator == functions.LOG:
        return math.log(x)
    if operator == functions.TANH:
        return math.tanh(x)
    return math.sqrt(x)


def backpropagate(frame: Pointer, sweep: Pointer, leaves_entries: int) -> None:
    """Add the effect of `node_cotangents` to `gradient`, or leave it in the nodes of the entries."""
    results = double_array(frame, ARRAY.nodes, 0)
    cotangents = double_array(frame, ARRAY.node_cotangents, 0)
    for number in range(sweep[SWEEP.node_count] - 1, -1, -1):
        node = integers(frame[SETTING.code], sweep[SWEEP.nodes] + number * NODE_SIZE)
        if not node[NODE.trained] or math.isinf(results[number]):  # what absorbs an overflow is flat there
            continue
        operator, first, second = node[NODE.operator], node[NODE.first], node[NODE.second]
        cotangent = cotangents[number]
        if operator == functions.ENTRY:
            if not leaves_entries:
                add_to(double_array(frame, ARRAY.gradient, _position(frame, node, results)), cotangent)
            continue
        cotangents[first] += cotangent * _slope_by_first(operator, results[first], results[second])
        if operator <= functions.POWER:  # the binary operators come first
            cotangents[second] += cotangent * _slope_by_second(operator, results[first], results[second])
