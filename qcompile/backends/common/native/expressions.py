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
    inlined,
    integer_array,
    integers,
    native,
)
from qcompile.backends.common.native.records import ARRAY, FRAME, NODE, NODE_SIZE, SETTING, SWEEP
from qcompile.ir.expression import MODERATE


@inlined
def _position(frame: Pointer, node: Pointer, results: Pointer) -> int:
    """Where an entry lies in `values` and in `gradient`. Its fields are its shift, parameter and offset."""
    parameter = integer_array(frame, ARRAY.parameters, 2 * node[NODE.second])
    shift = 0 if node[NODE.first] < 0 else int(results[node[NODE.first]])
    return int(parameter[0] + frame[FRAME.row] * parameter[1] + node[NODE.third] + shift)


def evaluate(frame: Pointer, sweep: Pointer, _: int) -> None:
    """Fill `nodes`, or signal the first value that is not finite and cannot be absorbed."""
    results = double_array(frame, ARRAY.nodes, 0)
    node = nodes = integers(frame[SETTING.code], sweep[SWEEP.nodes])
    has_overflowed = False
    for number in range(sweep[SWEEP.node_count]):
        operator, first = node[NODE.operator], node[NODE.first]
        if operator == records.ENTRY:
            value = double_array(frame, ARRAY.values, _position(frame, node, results))[0]
        elif operator == records.CONSTANT:
            value = doubles(frame[SETTING.reals], first)[0]
        elif operator == records.COUNTER:
            value = float(integer_array(frame, ARRAY.counters, first)[0])
        elif operator == records.LOOKUP:
            value = doubles(frame[SETTING.reals], node[NODE.second])[int(results[first])]
        elif operator == records.ADD:
            value = results[first] + results[node[NODE.second]]
        elif operator == records.MULTIPLY:
            value = results[first] * results[node[NODE.second]]
        else:
            value = _function(operator, results[first], results[node[NODE.second]], -1)
        results[number] = value
        has_overflowed |= not math.isfinite(value)
        # The operators before ADD read values and constants, which are finite.
        if has_overflowed and operator >= records.ADD and _is_fault(node, results, value):
            # Threads that fail together must not mix their reports.
            if not atomic_add(integer_array(frame, ARRAY.signals, records.FAULT_CLAIMS), 1):
                cause = _first_overflow(nodes, node, results)
                fault = double_array(frame, ARRAY.signals, records.FAULT)
                fault[0], fault[1] = frame[FRAME.row], cause[NODE.operator]
                fault[2], fault[3] = results[cause[NODE.first]], results[cause[NODE.second]]
            integer_array(frame, ARRAY.signals, records.STATUS)[0] = records.NOT_FINITE
            return
        node = advance(node, NODE_SIZE)


@native
def _is_fault(node: Pointer, results: Pointer, value: float) -> bool:
    """Whether the value breaks the rule of `ir.expression.saturating`."""
    operator, x, y = node[NODE.operator], abs(results[node[NODE.first]]), abs(results[node[NODE.second]])
    if math.isnan(value) or (math.isinf(value) and node[NODE.is_weight]):
        return True
    if math.isfinite(x) and math.isfinite(y):
        return math.isinf(value) and bool(min(x, y) == 0)  # a pole
    if operator == records.ADD:
        return bool(MODERATE <= min(x, y) < math.inf)
    if operator == records.MULTIPLY:
        return bool(min(x, y) <= 1 / MODERATE)
    if operator == records.DIVIDE:
        return bool(x >= MODERATE)
    if operator == records.POWER:
        return not 1 <= y < math.inf
    return bool(operator != records.EXP and operator != records.ARCTAN and operator != records.TANH)


@native
def _first_overflow(nodes: Pointer, node: Pointer, results: Pointer) -> Pointer:
    """The node with finite operands from which a fault stems."""
    while True:
        operand = node[NODE.first] if math.isinf(results[node[NODE.first]]) else node[NODE.second]
        if math.isfinite(results[operand]):
            return node
        node = advance(nodes, operand * NODE_SIZE)


@native
def _function(operator: int, x: float, y: float, derivative: int) -> float:
    """An operator's value, or its derivative by operand 0 or 1."""
    value = derivative < 0
    if operator == records.DIVIDE:
        return x / y if value else 1 / y if derivative == 0 else -x / y / y
    if operator == records.POWER:
        if value:
            return math.pow(x, y)
        if derivative == 0:
            return 0.0 if y == 0 else y * math.pow(x, y - 1)
        return 0.0 if x == 0 and y > 0 else math.pow(x, y) * math.log(x)
    if operator == records.SIN:
        return math.sin(x) if value else math.cos(x)
    if operator == records.COS:
        return math.cos(x) if value else -math.sin(x)
    if operator == records.TAN:
        return math.tan(x) if value else 1 + math.tan(x) * math.tan(x)
    if operator == records.ARCSIN:
        return math.asin(x) if value else 1 / math.sqrt((1 - x) * (1 + x))
    if operator == records.ARCCOS:
        return math.acos(x) if value else -1 / math.sqrt((1 - x) * (1 + x))
    if operator == records.ARCTAN:
        return math.atan(x) if value else 1 / (1 + x * x)
    if operator == records.EXP:
        return math.exp(x)
    if operator == records.LOG:
        return math.log(x) if value else 1 / x
    if operator == records.TANH:
        return math.tanh(x) if value else 1 / (math.cosh(x) * math.cosh(x))
    return math.sqrt(x) if value else 0.5 / math.sqrt(x)


def backpropagate(frame: Pointer, sweep: Pointer, _: int) -> None:
    """Add the effect of `node_cotangents` to `gradient`."""
    results = double_array(frame, ARRAY.nodes, 0)
    cotangents = double_array(frame, ARRAY.node_cotangents, 0)
    for number in range(sweep[SWEEP.node_count] - 1, -1, -1):
        node = integers(frame[SETTING.code], sweep[SWEEP.nodes] + number * NODE_SIZE)
        if not node[NODE.trained] or math.isinf(results[number]):  # what absorbs an overflow is flat there
            continue
        operator, first, second = node[NODE.operator], node[NODE.first], node[NODE.second]
        cotangent = cotangents[number]
        if operator == records.ENTRY:
            add_to(double_array(frame, ARRAY.gradient, _position(frame, node, results)), cotangent)
        elif operator == records.ADD:
            cotangents[first] += cotangent
            cotangents[second] += cotangent
        elif operator == records.MULTIPLY:
            cotangents[first] += cotangent * results[second]
            cotangents[second] += cotangent * results[first]
        else:
            cotangents[first] += cotangent * _function(operator, results[first], results[second], 0)
            if operator <= records.POWER:
                cotangents[second] += cotangent * _function(operator, results[first], results[second], 1)
