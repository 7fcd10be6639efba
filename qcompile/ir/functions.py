"""The rules of the operators in expressions: their derivatives, and which overflows they may absorb.

This is the only copy of those rules. Python calls these functions as they are, and the back ends compile
them with numba, so they use nothing but numbers and `math`.
"""

import math

OPERATORS = (
    *("entry", "constant", "counter", "lookup", "add", "subtract", "multiply", "divide", "power"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "sqrt", "tanh"),
)
NUMBERS = {name: number for number, name in enumerate(OPERATORS)}
ENTRY, CONSTANT, COUNTER, LOOKUP, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER = range(9)
SIN, COS, TAN, ARCSIN, ARCCOS, ARCTAN, EXP, LOG, SQRT, TANH = range(9, len(OPERATORS))

MODERATE = 1e100
"""A magnitude within this factor of 1 is too small to make up for an overflow."""


def slope_by_first(operator: int, x: float, y: float) -> float:
    """The derivative of an operator by its first operand, x. A function of one operand ignores y."""
    if operator in (ADD, SUBTRACT):
        return 1.0
    if operator == MULTIPLY:
        return y
    if operator == DIVIDE:
        return 1 / y
    if operator == POWER:
        return 0.0 if y == 0 else y * math.pow(x, y - 1)
    if operator == SIN:
        return math.cos(x)
    if operator == COS:
        return -math.sin(x)
    if operator == TAN:
        return 1 + math.tan(x) * math.tan(x)
    if operator == ARCSIN:
        return 1 / math.sqrt((1 - x) * (1 + x))
    if operator == ARCCOS:
        return -1 / math.sqrt((1 - x) * (1 + x))
    if operator == ARCTAN:
        return 1 / (1 + x * x)
    if operator == EXP:
        return math.exp(x)
    if operator == LOG:
        return 1 / x
    if operator == SQRT:
        return 0.5 / math.sqrt(x)
    decay = math.exp(-2 * abs(x))  # the slope of tanh is 1/cosh², written so that it cannot overflow
    return 4 * decay / ((1 + decay) * (1 + decay))


def slope_by_second(operator: int, x: float, y: float) -> float:
    """The derivative of a binary operator by its second operand, y."""
    if operator == ADD:
        return 1.0
    if operator == SUBTRACT:
        return -1.0
    if operator == MULTIPLY:
        return x
    if operator == DIVIDE:
        return -x / y / y
    return 0.0 if x == 0 and y > 0 else math.pow(x, y) * math.log(x)


def is_undefined(operator: int, first: float, second: float, value: float) -> bool:
    """Whether the value that an operator gave for these operands has to be refused.

    Infinity stands for an overflow, which a later operator may absorb: 1/(1 + exp(800)) is 0. A value is
    refused at a pole, outside the operator's domain, and where the true size of an overflow would matter.
    A function of one operand has that operand as both `first` and `second`.
    """
    x, y = abs(first), abs(second)
    if math.isnan(value):
        return True
    if math.isfinite(x) and math.isfinite(y):
        return math.isinf(value) and min(x, y) == 0  # a pole
    if operator in (ADD, SUBTRACT):
        return MODERATE <= min(x, y) < math.inf
    if operator == MULTIPLY:
        return min(x, y) <= 1 / MODERATE
    if operator == DIVIDE:
        return x >= MODERATE
    if operator == POWER:
        return not 1 <= y < math.inf
    return operator not in (EXP, ARCTAN, TANH)
