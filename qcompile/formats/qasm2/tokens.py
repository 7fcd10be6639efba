"""A cursor over the tokens of OpenQASM 2 text. It scans on demand, so a bad file fails at its first fault."""

import re
from collections.abc import Callable
from typing import TypeVar

from qcompile._support.errors import ParseError
from qcompile.formats.source import LineCounter, Source, quote

Item = TypeVar("Item")

END = ""

# The group holds a token, and is empty for a comment. Any stray character is a token too, and so is a `/*`
# that is never closed, which leaves every complaint to the parser.
_TOKEN = re.compile(
    r"""\s* (?: //[^\n]* | /\*.*?\*/ | (
          [A-Za-z_][A-Za-z0-9_]*
        | (?:[0-9]+\.?[0-9]*|\.[0-9]+) (?:[eE][-+]?[0-9]+)?
        | "[^"\n]*" | '[^'\n]*' | -> | == | /\* | \S | \Z
    ))""",
    re.VERBOSE | re.DOTALL,
)
_PLAIN_INDEX = re.compile(r"\[([0-9]{1,18})\]")


class Tokens:
    """`current` is the text of the next token to be taken, or `END`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.lines = LineCounter(source)
        self._matches = _TOKEN.finditer(source.text)
        self._match = self._previous = next(self._matches)
        self.current: str = self._match[1]
        if self.current is None:
            self.take()

    @property
    def offset(self) -> int:
        return self._match.start(1)

    def take(self) -> str:
        taken = self.current
        self._previous = self._match
        for match in self._matches:
            text = match[1]
            if text is not None:
                self._match = match
                self.current = text
                break
        return taken

    def accept(self, text: str) -> bool:
        if self.current != text:
            return False
        self.take()
        return True

    def expect(self, text: str) -> None:
        if self.current != text:
            # A missing semicolon belongs to the statement that lacks it, not to the line after.
            raise self.unexpected(repr(text), self._previous.end() if text == ";" else None)
        self.take()

    def name(self, role: str) -> str:
        if not (self.current.isidentifier() and self.current.isascii()):
            raise self.unexpected(role)
        return self.take()

    def integer(self, role: str) -> int:
        if not (self.current.isdigit() and self.current.isascii()):
            raise self.unexpected(role)
        if len(self.current) > 18:
            raise self.error(f"{quote(self.current)} is too large for {role}")
        return int(self.take())

    def index(self) -> tuple[int, int]:
        """Take an integer in square brackets, and give it with its offset."""
        # Indices are most of a file's tokens, so the usual spelling is taken in one step.
        match = _PLAIN_INDEX.match(self.source.text, self._match.start(1))
        if match:
            self._match = match
            self._matches = _TOKEN.finditer(self.source.text, match.end())
            self.take()
            return int(match[1]), match.start(1)
        self.expect("[")
        offset = self.offset
        index = self.integer("an index")
        self.expect("]")
        return index, offset

    def separated(self, parse_item: Callable[[], Item], closer: str) -> list[Item]:
        """Parse the comma-separated items before `closer`, and take `closer` too."""
        items = []
        while self.current != closer:
            items.append(parse_item())
            if self.current != ",":
                break
            self.take()
        self.expect(closer)
        return items

    def error(self, reason: str, offset: int | None = None) -> ParseError:
        return self.source.error(reason, self.offset if offset is None else offset)

    def unexpected(self, wanted: str, offset: int | None = None) -> ParseError:
        if self.current == "/*":
            return self.error("this comment is never closed by '*/'")
        found = "the end of the file" if self.current == END else quote(self.current)
        return self.error(f"expected {wanted}, found {found}", offset)
