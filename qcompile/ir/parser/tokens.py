"""A cursor over the tokens of IR text, and the numbers and lists that they make."""

import math
import re
from collections.abc import Callable, Container
from typing import Any, NoReturn, TypeVar

from qcompile._support.errors import ParseError

Item = TypeVar("Item")

_MAX_NESTING = 128  # well within Python's stack
_MAX_DIGITS = 18
_LONGEST_REASON = 600

_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf'#.*|qcompile-ir|{_NUMBER}j?|\$"(?:[^"\\\n]|\\.)*"?|[$%]?\w+|->|\*\*|\S')
REAL = re.compile(_NUMBER)
_INDEXED = re.compile(r"([XYZqi]?)([0-9]+)")


class Tokens:
    """The last token is the empty string. A *place* is the number of a token."""

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.tokens: list[str] = []
        self.positions: list[tuple[int, int]] = []
        """The line and column of each token."""
        lines = re.split("\r\n|\r|\n", text.removeprefix("\ufeff").rstrip())
        for number, line in enumerate(lines, 1):
            for match in _TOKEN.finditer(line):
                if not match[0].startswith("#"):
                    self.tokens.append(match[0])
                    self.positions.append((number, match.start() + 1))
        self.tokens.append("")
        self.positions.append((len(lines), len(lines[-1]) + 1))
        self.place = 0
        self.depth = 0

    @property
    def token(self) -> str:
        return self.tokens[self.place]

    def fail(self, reason: str, place: int) -> NoReturn:
        if len(reason) > _LONGEST_REASON:  # it quotes a very long name
            reason = f"{reason[: _LONGEST_REASON // 2]} ... {reason[-_LONGEST_REASON // 2 :]}"
        raise ParseError(reason, self.source, *self.positions[place]) from None

    def fail_at_last_token(self, reason: str) -> NoReturn:
        self.fail(reason, self.place - 1)

    def fail_expecting(self, what: str) -> NoReturn:
        self.fail(f"expected {what}, found {repr(self.token[:40]) if self.token else 'the end'}", self.place)

    def take(self) -> str:
        self.place += 1
        return self.tokens[self.place - 1]

    def accept(self, token: str) -> bool:
        found = self.tokens[self.place] == token
        if found:
            self.place += 1
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail_expecting(repr(token))

    def choice(self, options: tuple[str, ...]) -> Any:
        return self.take() if self.token in options else self.fail_expecting("one of " + ", ".join(options))

    def at_integer(self, prefixes: Container[str] = ("",)) -> bool:
        match = _INDEXED.fullmatch(self.token)
        return match is not None and match[1] in prefixes

    def integer(self, prefix: str = "", what: str = "a whole number") -> int:
        if not self.at_integer((prefix,)):
            self.fail_expecting(what)
        digits = self.take().removeprefix(prefix)
        if len(digits) > _MAX_DIGITS:
            self.fail_at_last_token(f"a whole number has at most {_MAX_DIGITS} digits")
        return int(digits)

    def integers(self, prefix: str = "") -> tuple[int, ...]:
        values = []
        while self.at_integer((prefix,)):
            values.append(self.integer(prefix))
        return tuple(values)

    def real(self, suffix: str = "") -> float:
        if not REAL.fullmatch(self.token.removesuffix(suffix)):
            self.fail_expecting("a number")
        value = float(self.take().removesuffix(suffix))
        return (
            value if math.isfinite(value) else self.fail_at_last_token("the number is too large for a float")
        )

    def commas(self, read: Callable[[], Item]) -> list[Item]:
        items = [read()]
        while self.accept(","):
            items.append(read())
        return items

    def bracketed(self, read: Callable[[], Item]) -> list[Item]:
        self.expect("[")
        items = self.commas(read)
        self.expect("]")
        return items

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _MAX_NESTING:
            self.fail(f"the text nests more than {_MAX_NESTING} deep", self.place)
