"""Symbolic derivatives of expressions, for forward mode. `functions` has the same slopes as numbers."""

from collections.abc import Callable, Mapping

from qcompile.ir.expression import Expression, Scalar, apply, postorder, split_affine


def differentiator(tangents: Mapping[str, str]) -> Callable[[Scalar], Scalar]:
    """A function that gives an expression's derivative along a direction, which is 0.0 if it has none.

    `tangents` maps a parameter to the one that holds its part of the direction. The function remembers its
    work, so use one for all the angles of a circuit.
    """
    known: dict[Scalar, Scalar] = {}

    def derivative(root: Scalar) -> Scalar:
        for node in postorder([root], known):
            if node.operator == "entry" and node.payload[0] in tangents:
                name, offset = node.payload
                tangent = Expression("entry", node.operands, (tangents[name], offset))
                known[node] = Expression("stop_gradient", (tangent,))
            else:
                known[node] = _chain_rule(node, known)
        return known.get(root, 0.0)

    return derivative


def _chain_rule(node: Expression, known: Mapping[Scalar, Scalar]) -> Scalar:
    inner = [known.get(operand, 0.0) for operand in node.operands]
    if all(each == 0 for each in inner):
        return 0.0
    x, y, dx, dy = node.operands[0], node.operands[-1], inner[0], inner[-1]
    match node.operator:
        case "add":
            return dx + dy
        case "subtract":
            return dx - dy
        case "multiply":
            return dx * y + x * dy
        case "divide":
            by_numerator = 0.0 if dx == 0 else dx / y
            return by_numerator - node * _relative_change(y, known)
        case "power":
            by_base = 0.0 if dx == 0 else y * apply("power", x, y - 1) * dx
            return by_base if dy == 0 or x == 0 else by_base + node * apply("log", x) * dy
        case "log":
            return _relative_change(x, known)
    return _slope(node, x) * dx


def _relative_change(value: Scalar, known: Mapping[Scalar, Scalar]) -> Scalar:
    """The derivative of a value, divided by the value."""
    if not isinstance(value, Expression) or known[value] == 0:
        return 0.0
    factor, power, constant = split_affine(value)
    if isinstance(power, Expression) and power.operator == "exp" and constant:
        # A sigmoid's exponential may overflow, and `apply` writes this ratio in a form that survives that.
        return factor * power / value * known[power.operands[0]]
    return known[value] / value


def _slope(node: Expression, x: Scalar) -> Scalar:
    """The derivative of a function of one operand."""
    match node.operator:
        case "sin":
            return apply("cos", x)
        case "cos":
            return -apply("sin", x)
        case "tan":
            return 1 + node * node
        case "arcsin":
            return 1 / apply("sqrt", (1 - x) * (1 + x))
        case "arccos":
            return -1 / apply("sqrt", (1 - x) * (1 + x))
        case "arctan":
            return 1 / (1 + x * x)
        case "exp":
            return node
        case "sqrt":
            return 0.5 / node
    assert node.operator == "tanh"
    return (1 - node) * (1 + node)
