"""The one place where bytes become text, and where an offset in text becomes a line and a column."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from qcompile._support.errors import FileError, InvalidTypeError, InvalidValueError, ParseError, QCompileError
from qcompile._support.files import check_path
from qcompile.formats.limits import MAX_FILE_BYTES

_BINARY_DATA = (
    "this is binary data, not text; if the file is compressed, unpack it first. Save a spreadsheet as CSV, "
    "and an OpenFermion operator with plain_text=True"
)
_MARKDOWN_FENCE = re.compile(r"\s*(```)")
_JSON_START = re.compile(
    r"""  \s* \{
        | (?: \s+ | //.* | \#.* | /\*(?s:.*?)\*/ )*+   # After comments, a bracket alone is not enough:
          (?: \{\s*" | \[\s*[\[{"] )                   # OpenQASM 3 and OpenFermion text can start with one.
    """,
    re.VERBOSE,
)


@dataclass(frozen=True, eq=False)
class Source:
    """Text whose lines end in a line feed, with the name that errors call it by."""

    text: str
    name: str
    path: Path | None = None

    @property
    def is_json(self) -> bool:
        """Whether the text is meant as JSON, even if it starts with a comment, which JSON does not allow."""
        return _JSON_START.match(self.text) is not None

    def line_of(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def error(self, reason: str, offset: int) -> ParseError:
        column = offset - self.text.rfind("\n", 0, offset)
        return ParseError(reason, self.name, self.line_of(offset), column)

    def check_not_binary(self) -> None:
        if "\0" in self.text:
            raise self.error(_BINARY_DATA, 0)

    def without_comments(self, pattern: re.Pattern[str]) -> Source:
        """Replace each match of the pattern's group `comment` by blanks, which keeps every offset."""
        text = pattern.sub(lambda found: " " * len(found[0]) if found["comment"] else found[0], self.text)
        return Source(text, self.name)


class LineCounter:
    """Finds the lines of offsets that come in increasing order, in one pass over the text."""

    def __init__(self, source: Source) -> None:
        self._text = source.text
        self._offset = 0
        self._line = 1

    def line_of(self, offset: int) -> int:
        self._line += self._text.count("\n", self._offset, offset)
        self._offset = offset
        return self._line


class FileAngle(NamedTuple):
    """An angle of a top-level gate, and where it is written."""

    value: float
    gate: str
    line: int


def from_text(text: str, name: str = "<text>", path: Path | None = None) -> Source:
    if not isinstance(text, str):
        raise InvalidTypeError(f"the text must be a str, not {type(text).__name__}; load() reads a file")
    _check_size(len(text), name)
    source = Source(text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), name, path)
    if fence := _MARKDOWN_FENCE.match(source.text):
        raise source.error("this is a Markdown fence; remove its line, and the closing one", fence.start(1))
    return source


def from_file(path: str | os.PathLike[str]) -> Source:
    name = check_path(path)
    if "\n" in name and ";" in name:
        raise FileError(f"{quote(name)} looks like a circuit's text, not a path; loads() reads text")
    try:
        with open(name, "rb") as file:
            # A regular file is refused unread. Pipes and devices have no size, so the read is bounded too.
            size = os.fstat(file.fileno()).st_size
            data = file.read(MAX_FILE_BYTES + 1) if size <= MAX_FILE_BYTES else b""
    except (OSError, ValueError) as error:
        raise FileError(f"{name}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    _check_size(max(size, len(data)), name)
    return from_text(_decode(data), name, Path(name))


def _decode(data: bytes) -> str:
    """Every format starts with ASCII, as JSON does, so JSON's rule tells UTF-8, UTF-16 and UTF-32 apart."""
    return data.decode(json.detect_encoding(data), errors="qcompile.latin-1")


def _as_latin_1(error: UnicodeError) -> tuple[str, int]:
    """Read bytes that are not valid UTF-8 as Latin-1. A comment in another code page stays harmless."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("qcompile.latin-1", _as_latin_1)


def _check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise InvalidValueError(f"{name}: is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")


def shorten(text: str) -> str:
    return text if len(text) <= 40 else text[:37] + "..."


def quote(text: str) -> str:
    """A piece of the user's text, short and printable enough for a message."""
    return repr(shorten(text))


@contextmanager
def locating_errors(locate: Callable[[str], ParseError]) -> Iterator[None]:
    """Give a place in the file to each error that has none yet. `locate` takes the error's message."""
    try:
        yield
    except ParseError:
        raise
    except QCompileError as error:
        raise locate(str(error)) from None
