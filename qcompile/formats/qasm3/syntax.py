"""Run the reference parser one statement at a time, so that a bad file fails at its first fault.

`openqasm3.parse` prints some errors, loses the place of others, and predicts in a mode that is eight times
slower, so its lexer, parser and visitor are driven from here. The plainest statements go round all three.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from antlr4 import CommonTokenStream, InputStream, PredictionMode, Token  # type: ignore
from antlr4.error.ErrorListener import ErrorListener  # type: ignore
from antlr4.error.Errors import InputMismatchException, ParseCancellationException  # type: ignore
from antlr4.error.ErrorStrategy import BailErrorStrategy  # type: ignore
from openqasm3 import ast
from openqasm3 import parser as reference

from qcompile._support.errors import ParseError
from qcompile.formats.limits import MAX_INTEGER_BITS, MAX_NESTING, MAX_QASM3_CHARACTERS, MAX_QUBITS
from qcompile.formats.qasm3.plain import PlainStatements
from qcompile.formats.source import Source, quote

TOO_DEEP = "this statement is nested too deeply, or has too long an expression; split it"

_Lexer, _Parser = reference.qasm3Lexer, reference.qasm3Parser
_OPENERS = {_Lexer.LPAREN, _Lexer.LBRACKET, _Lexer.LBRACE}
_CLOSERS = {_Lexer.RPAREN, _Lexer.RBRACKET, _Lexer.RBRACE}
_PREFIXES = {_Lexer.MINUS, _Lexer.TILDE, _Lexer.EXCLAMATION_POINT}
_SEPARATORS = {_Lexer.SEMICOLON, _Lexer.COMMA, _Lexer.LBRACE, _Lexer.RBRACE}
_SPELLINGS = {kind: text for kind, text in enumerate(_Parser.literalNames) if text.startswith("'")}
_MAX_EXPRESSION_TOKENS = 5_000
_MAX_RETRIED_ELSES = 8
# The lexer takes a microsecond for each character. This is room for a bit string as wide as any register.
_OVERLONG_WORD = re.compile(rf"(?<![\w.])[\w.]{{{2 * MAX_QUBITS + 1}}}")
_UNUSUAL_SPACE = re.compile(r"[^\S \n]")


def parse(source: Source) -> Iterator[Any]:
    """The top-level statements, as nodes of `openqasm3.ast`."""
    if len(source.text) > MAX_QASM3_CHARACTERS:
        raise source.error(f"OpenQASM 3 text is limited to {MAX_QASM3_CHARACTERS // 2**20} MiB", 0)
    if word := _OVERLONG_WORD.search(source.text):
        raise source.error(f"a name or a number is limited to {2 * MAX_QUBITS:,} characters", word.start())
    lexer = _CheckedLexer(source)
    stream = CommonTokenStream(lexer)
    parser = _Parser(stream)
    parser.removeErrorListeners()
    parser._errHandler = BailErrorStrategy()  # The Python runtime has no setter.
    if stream.LA(1) == _Lexer.OPENQASM:
        version = _parse_rule(parser, parser.version, source).VersionSpecifier().symbol
        if version.text not in ("3", "3.0", "3.1"):
            raise source.error(f"expected the version 3.0 or 3.1, found {quote(version.text)}", version.start)
    released = 0
    while (first := stream.LT(1)).type != Token.EOF:
        if first.type == _Lexer.OPENQASM:
            raise source.error("the version line must be the first statement of a file", first.start)
        if first.type == _Lexer.SEMICOLON:  # as in `gate g a { ... };`
            stream.consume()
            continue
        if first.type == _Lexer.Identifier and first is stream.tokens[-1]:  # the lexer has not gone further
            plain = PlainStatements(lexer.whole_text, first.start, first.line, first.column)
            if statement := plain.next():
                while following := plain.next():
                    yield statement
                    statement = following
                # As after any statement, a fault in the next token is reported before the statement runs.
                lexer.resume_after(plain)
                stream.consume()
                yield statement
                continue
        try:
            statement = _as_node(parser, _parse_rule(parser, parser.statementOrScope, source))
        except reference.QASM3ParsingError as error:
            line, column = getattr(error, "line", None), getattr(error, "column", None)
            reason = re.sub(r"^L\d+:C\d+: |, but received \[.*", "", str(error))
            raise ParseError(reason, source.name, line or first.line, (column or 0) + 1) from None
        except RecursionError:
            raise source.error(TOO_DEEP, first.start) from None
        yield statement
        # The stream would keep every token, at a hundred times the size of the text.
        stream.tokens[released : first.tokenIndex] = [None] * (first.tokenIndex - released)
        released = first.tokenIndex


def walk(nodes: Sequence[Any]) -> Iterator[Any]:
    """The nodes and every node below them, in the order of the text."""
    pending: list[Any] = [nodes]
    while pending:
        part = pending.pop()
        if isinstance(part, ast.QASMNode):
            yield part
            pending += reversed(vars(part).values())
        elif isinstance(part, list | tuple):
            pending += reversed(part)


def error_at(node: Any, source: Source, reason: str) -> ParseError:
    return ParseError(reason, source.name, node.span.start_line, node.span.start_column + 1)


def _parse_rule(parser: Any, rule: Any, source: Source) -> Any:
    """Try the fast mode, which gives the right tree or fails. If it fails, try the full mode."""
    stream = parser.getTokenStream()
    start = stream.index
    for mode in (PredictionMode.SLL, PredictionMode.LL):
        parser._interp.predictionMode = mode
        stream.seek(start)
        try:
            return rule()
        except ParseCancellationException as error:
            cause = error.args[0]
        # Each `else` is ambiguous, and the full mode would take minutes over a deep nest of them.
        if sum(token.type == _Lexer.ELSE for token in stream.tokens[start:]) > _MAX_RETRIED_ELSES:
            break
    raise _syntax_error(cause, stream.tokens[start:], source)


def _as_node(parser: Any, tree: Any) -> Any:
    """The visitor takes only whole programs, so the statement is wrapped in one."""
    program = _Parser.ProgramContext(parser)
    program.addChild(tree)
    program.start, program.stop = tree.start, tree.stop
    return reference.QASMNodeVisitor().visitProgram(program).statements[0]


def _syntax_error(cause: Any, tokens: list[Any], source: Source) -> ParseError:
    found = cause.offendingToken
    before = [each for each in tokens if each.tokenIndex < found.tokenIndex and not each.channel]
    shown = "the end of the file" if found.type == Token.EOF else quote(found.text)
    texts = [each.text for each in before]
    balanced = texts.count("(") + texts.count("[") == texts.count(")") + texts.count("]")
    ends_a_line = before and (found.type == Token.EOF or before[-1].line < found.line)
    if ends_a_line and balanced and before[-1].type not in _SEPARATORS:
        # A missing semicolon belongs to the statement that lacks it, not to the line after.
        return source.error(f"expected ';', found {shown}", before[-1].stop + 1)
    expected = list(cause.getExpectedTokens()) if isinstance(cause, InputMismatchException) else []
    if expected == [_Lexer.Identifier]:
        return source.error(f"expected a name, found {shown}", found.start)
    if len(expected) == 1 and expected[0] in _SPELLINGS:
        return source.error(f"expected {_SPELLINGS[expected[0]]}, found {shown}", found.start)
    if before and before[-1].type == _Lexer.FOR:
        return source.error(f"expected the type of the loop variable, found {shown}", found.start)
    return source.error(f"syntax error at {shown}", found.start)


class _CheckedLexer(_Lexer, ErrorListener):  # type: ignore[misc, valid-type]
    """Refuses what the parser would take too long over, or would misread."""

    def __init__(self, source: Source) -> None:
        self.whole_text = _UNUSUAL_SPACE.sub(" ", source.text)
        super().__init__(InputStream(self.whole_text))
        self.removeErrorListeners()
        self.addErrorListener(self)
        self._source = source
        self._previous_kind = 0
        # The parser recurses for each open bracket, each prefix operator in a row, and each `**`.
        self._depth = self._prefixes = self._powers = 0
        self._expression_length = 0

    def resume_after(self, plain: PlainStatements) -> None:
        self.inputStream.seek(plain.offset)
        self.line, self.column = plain.line, plain.column
        self._count(_Lexer.SEMICOLON)
        self._previous_kind = _Lexer.SEMICOLON

    def syntaxError(self, *_: object) -> None:
        offset = self._tokenStartCharIndex
        text = self._source.text[offset : offset + 40].partition("\n")[0]
        raise self._source.error(f"syntax error at {quote(text)}", offset)

    def nextToken(self) -> Any:
        token = super().nextToken()
        if not token.channel:
            self._count(token.type)
            if reason := self._refusal(token):
                raise self._source.error(reason, token.start)
            self._previous_kind = token.type
        return token

    def _count(self, kind: int) -> None:
        if kind in _OPENERS:
            self._depth += 1
        elif kind in _CLOSERS:
            self._depth -= 1
        elif kind == _Lexer.DOUBLE_ASTERISK:
            self._powers += 1
        self._prefixes = self._prefixes + 1 if kind in _PREFIXES else 0
        self._expression_length += 1
        if kind in _SEPARATORS:
            self._powers = self._expression_length = 0

    def _refusal(self, token: Any) -> str | None:
        kind = token.type
        if max(self._depth, self._prefixes, self._powers) > MAX_NESTING:
            return f"this is nested deeper than the limit of {MAX_NESTING}"
        if self._expression_length > _MAX_EXPRESSION_TOKENS:
            return TOO_DEEP
        if kind == _Lexer.DecimalIntegerLiteral and len(token.text) > MAX_INTEGER_BITS // 3:
            return f"the number {quote(token.text)} is too large"
        if kind == _Lexer.SLASH and self._source.text.startswith("/*", token.start):
            return "this comment is never closed by '*/'"
        if kind in (_Lexer.CAL, _Lexer.DEFCAL, _Lexer.DEFCALGRAMMAR):
            return f"{token.text!r} is not supported: pulse calibrations cannot be simulated"
        if kind == _Lexer.MEASURE and self._previous_kind == _Lexer.CompoundAssignmentOperator:
            return "a measurement can only be assigned with '='"  # The visitor would drop the operator.
        return None
