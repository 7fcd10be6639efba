"""Parse the simplest statements with regular expressions, which is far faster than the reference parser.

A plain statement stands on one line. It is a gate call without modifiers, as in `rz(-3*pi/4 + t) q[2];`, or a
measurement, as in `c[0] = measure q[2];`. It gets the tree that the reference parser would give it, except
that its names, operands and angles have no spans, so equal ones can be shared. All other text, and so every
syntax error, is left to that parser.
"""

import re
from functools import lru_cache
from typing import Any

from antlr4 import InputStream  # type: ignore
from openqasm3 import ast
from openqasm3 import parser as reference

_NAME = r"[^\W\d]\w*+"
_INTEGER = r"[0-9]{1,18}+"
_FLOAT = r"[0-9]++(?:\.[0-9]*+(?:[eE][+-]?[0-9]++)?|[eE][+-]?[0-9]++)"
_ATOM = rf"(?:{_FLOAT}|{_INTEGER}|{_NAME})"
# The bound on the operators keeps an angle far from the limits on length and depth.
_ANGLE = rf" *+-?{_ATOM}(?: *+[-+*/] *+-?{_ATOM}){{0,20}}+ *+"
_PLACE = rf"{_NAME}(?:\[{_INTEGER}\])?"
_OPERAND = rf"(?:{_PLACE}|\${_INTEGER})"
_STATEMENT = re.compile(
    rf"(?:[ \n]++|//.*+)*+(?P<statement>"
    rf"(?P<target>{_PLACE}) *+= *+measure ++(?P<measured>{_OPERAND}) *+;"
    rf"|(?P<gate>{_NAME})(?: *+\((?P<angles>{_ANGLE}(?:,{_ANGLE})*+)\))? *+"
    rf"(?P<operands>{_OPERAND}(?: *+, *+{_OPERAND})*+) *+;)"
)
_FACTOR = re.compile(rf" *+([-+*/]) *+(-?)(?:({_FLOAT})|({_INTEGER})|({_NAME}))")
_CACHED_PARTS = 4096


class PlainGate(ast.QuantumGate):  # type: ignore[misc]
    """A gate call that has no other call inside it."""


class _NotAName(Exception):
    """A word is a keyword, or has a letter that the language does not allow."""


class PlainStatements:
    """Reads plain statements from a place in a text, for as long as they follow each other."""

    def __init__(self, text: str, offset: int, line: int, column: int) -> None:
        self._text = text
        self.offset, self.line, self.column = offset, line, column

    def next(self) -> Any:
        """The next statement, or None if it is not plain. The place moves only past a plain statement."""
        found = _STATEMENT.match(self._text, self.offset)
        if found is None:
            return None
        try:
            node = _statement(found)
        except _NotAName:
            return None
        start, end = found.span("statement")
        skipped = self._text[self.offset : start]
        if "\n" in skipped:
            self.line += skipped.count("\n")
            first_column = len(skipped) - skipped.rfind("\n") - 1
        else:
            first_column = self.column + len(skipped)
        self.offset, self.column = end, first_column + end - start
        node.span = ast.Span(self.line, first_column, self.line, self.column - 1)
        if found["target"]:
            node.measure.span = node.span
        return node


def _statement(found: re.Match[str]) -> Any:
    _, target, measured, gate, angles, operands = found.groups()
    if target:
        return ast.QuantumMeasurementStatement(ast.QuantumMeasurement(_operand(measured)), _operand(target))
    arguments = [_angle(text) for text in angles.split(",")] if angles else []
    return PlainGate([], _name(gate), arguments, [_operand(text) for text in operands.split(",")])


@lru_cache(_CACHED_PARTS)
def _name(word: str) -> Any:
    lexer = reference.qasm3Lexer(InputStream(word))
    lexer.removeErrorListeners()
    token = lexer.nextToken()
    if token.type != lexer.Identifier or token.text != word:
        raise _NotAName
    return ast.Identifier(word)


@lru_cache(_CACHED_PARTS)
def _operand(text: str) -> Any:
    name, _, index = text.strip(" ]").partition("[")
    if name.startswith("$"):
        return ast.Identifier(name)
    return ast.IndexedIdentifier(_name(name), [[ast.IntegerLiteral(int(index))]]) if index else _name(name)


@lru_cache(_CACHED_PARTS)
def _angle(text: str) -> Any:
    """A sum of products. Both group from the left, and a sign belongs to the one factor that follows it."""
    terms: list[tuple[str, Any]] = []
    for operator, sign, real, integer, word in _FACTOR.findall("+" + text):
        factor: Any
        if real:
            factor = ast.FloatLiteral(float(real))
        else:
            factor = ast.IntegerLiteral(int(integer)) if integer else _name(word)
        if sign:
            factor = ast.UnaryExpression(ast.UnaryOperator[sign], factor)
        if operator in "+-":
            terms.append((operator, factor))
        else:
            before, product = terms.pop()
            terms.append((before, ast.BinaryExpression(ast.BinaryOperator[operator], product, factor)))
    total = terms[0][1]
    for operator, term in terms[1:]:
        total = ast.BinaryExpression(ast.BinaryOperator[operator], total, term)
    return total
