"""A measurement that records the opposite of its qubit's level, in a form that every reader understands.

    gate invert_outcome q0 { x q0; }
    invert_outcome q[0];
    c[0] = measure q[0];
    invert_outcome q[0];

Our reader makes these one measurement again, which takes no noise for gates and can be terminal.
"""

from collections.abc import Sequence

from qcompile.frontend.gates.statements import Statement, mapped
from qcompile.frontend.gates.table import Instruction

GATE = "invert_outcome"


def marked(body: list[Statement]) -> list[Statement]:
    """If the body of a call of GATE is just an X, mark that X as `invert` until `folded` runs."""
    match body:
        case [Instruction("x", controls=()) as flip]:
            return [flip._replace(invert=True)]
    return body


def folded(statements: Sequence[Statement]) -> list[Statement]:
    """Each measurement between two marked X gates becomes an inverted one. The other marks are removed."""
    result: list[Statement] = []
    for statement in statements:
        result.append(statement)
        match result[-3:]:
            case [
                Instruction() as before,
                Instruction("measure", invert=False) as middle,
                Instruction() as after,
            ]:
                flip = Instruction("x", (), middle.wires, condition=middle.condition, invert=True)
                if before._replace(location=None) == after._replace(location=None) == flip:
                    result[-3:] = [middle._replace(invert=True)]
    return mapped(result, lambda each: [each if each.name == "measure" else each._replace(invert=False)])
