"""Expressions. Constants are folded and nothing else is simplified, so nodes come back as printed."""

import json
import math

from qcompile._support.errors import InvalidValueError
from qcompile.ir.expression import FUNCTIONS, Expression, Scalar, apply, counter
from qcompile.ir.parser.tokens import REAL, Tokens
from qcompile.ir.printer import parameter_text


class ExpressionParser(Tokens):
    def __init__(self, text: str, source: str) -> None:
        super().__init__(text, source)
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.named: dict[str, Scalar | tuple[float, ...]] = {}

    def let(self) -> None:
        """Name a table, as in `let %0 = [1, 2]`, or an expression, as in `let %0 = [1, 2][i0] * 3`."""
        if self.token == "%" or not self.token.startswith("%"):
            self.fail_expecting("a name such as %0")
        name = self.take()
        if name in self.named:
            self.fail_at_last_token(f"{name} is defined twice")
        self.expect("=")
        start = self.place
        if self.token == "[":
            table = self.table()
            if self.token != "[":
                self.named[name] = table
                return
            self.place = start  # the table only begins an expression
        self.named[name] = self.expression()

    def expression(self) -> Scalar:
        value = self.product()
        while self.token in ("+", "-"):
            place = self.place
            self.accept("+")  # a minus stays, to negate what follows: the IR writes a - b as a + -b
            value = self.combine(place, "add", value, self.product())
        return value

    def product(self) -> Scalar:
        value = self.factor()
        while self.token in ("*", "/"):
            place = self.place
            value = self.combine(place, "multiply" if self.take() == "*" else "divide", value, self.factor())
        return value

    def factor(self) -> Scalar:
        self.descend()
        if self.accept("-"):
            value = self.factor()
            value = Expression("multiply", (-1.0, value)) if isinstance(value, Expression) else -value
        else:
            value = self.atom()
            if self.accept("**"):
                value = self.combine(self.place - 1, "power", value, self.factor())
        self.depth -= 1
        return value

    def combine(self, place: int, operator: str, *operands: Scalar) -> Scalar:
        if any(isinstance(operand, Expression) for operand in operands):
            return Expression(operator, operands)
        try:
            return apply(operator, *operands)
        except InvalidValueError as error:
            self.fail(str(error), place)

    def atom(self) -> Scalar:
        place, token = self.place, self.token
        if token.startswith("$"):
            return self.entry()
        if token.startswith("%"):
            if token not in self.named:
                self.fail(f"{token} is not defined", place)
            value = self.named[self.take()]
            return self.lookup(value) if isinstance(value, tuple) else value
        if token == "[":
            return self.lookup(self.table())
        if self.accept("pi"):
            return math.pi
        if self.at_integer(("i",)):  # a loop's counter, such as i0
            return counter(self.integer("i"))
        if token == "(":
            return self.weight()
        if token in FUNCTIONS:
            return self.combine(place, self.take(), self.weight())
        if token == "stop_gradient":
            return Expression(self.take(), (self.weight(),))
        if self.accept("subtract"):
            self.expect("(")
            left = self.expression()
            self.expect(",")
            right = self.expression()
            self.expect(")")
            return self.combine(place, "subtract", left, right)
        return self.real() if REAL.match(token) else self.fail_expecting("an expression")

    def weight(self) -> Scalar:
        """An expression in parentheses."""
        self.expect("(")
        value = self.expression()
        self.expect(")")
        return value

    def parameter_name(self) -> str:
        if self.token[:1] != "$" or self.token == "$":
            self.fail_expecting("a parameter such as $theta")
        name = self.take()[1:]
        try:
            return str(json.loads(name)) if name[0] == '"' else name
        except json.JSONDecodeError:
            self.fail_at_last_token("the quoted name is not a JSON string")

    def entry(self) -> Expression:
        """`$theta[0, 3; 4 * i0]` is the entry [0, 3], shifted by 4 * i0 places in the flat array."""
        place, name = self.place, self.parameter_name()
        if name not in self.shapes:
            self.fail_at_last_token(f"parameter {parameter_text(name)} is not declared")
        shape = self.shapes[name]
        indices = [0]  # a scalar counts as an array of one entry
        shift: Scalar = 0.0
        if shape or self.token == "[":
            self.expect("[")
            indices = self.commas(lambda: -self.integer() if self.accept("-") else self.integer())
            shift = self.expression() if self.accept(";") else 0.0
            self.expect("]")
        # Only the later indices are checked here. The verifier checks the first, together with the shift.
        offset, inner = indices[0], list(zip(indices[1:], shape[1:], strict=False))
        if len(indices) != max(len(shape), 1) or not all(0 <= index < length for index, length in inner):
            self.fail(f"index {indices} does not fit {parameter_text(name)} of shape {shape}", place)
        for index, length in inner:
            offset = offset * length + index
        return Expression("entry", (shift,), (name, offset))

    def table(self) -> tuple[float, ...]:
        self.descend()
        values = tuple(self.bracketed(self.table_entry))
        self.depth -= 1
        return values

    def table_entry(self) -> float:
        place, value = self.place, self.expression()
        return self.fail("a table holds only constants", place) if isinstance(value, Expression) else value

    def lookup(self, table: tuple[float, ...]) -> Expression:
        self.expect("[")
        index = self.expression()
        self.expect("]")
        return Expression("lookup", (index,), table)
