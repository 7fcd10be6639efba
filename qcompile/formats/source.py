"""The one place where bytes become text, and where a position in text becomes a line and a column."""

import codecs
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from qcompile._support.errors import FileError, InvalidTypeError, InvalidValueError, ParseError
from qcompile._support.files import check_path
from qcompile.formats.limits import MAX_FILE_BYTES

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_FENCE = re.compile(r"\s*(```)")
# OpenFermion's text may start with a bracket too, and OpenQASM 3 with a brace.
_JSON = re.compile(r'\s*\{|(?:\s+|//.*|#.*|/\*(?s:.*?)\*/)*+(?:\{\s*"|\[\s*[\[{"])')


@dataclass(frozen=True, eq=False)
class Source:
    """Text whose lines end in a line feed, with the name that errors call it by."""

    text: str
    name: str
    path: Path | None = None

    @property
    def is_json(self) -> bool:
        """Whether it is meant as JSON, even under a comment, which JSON does not allow."""
        return _JSON.match(self.text) is not None

    def error(self, reason: str, offset: int) -> ParseError:
        line = self.text.count("\n", 0, offset) + 1
        return ParseError(reason, self.name, line, offset - self.text.rfind("\n", 0, offset))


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
    if fence := _FENCE.match(source.text):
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


def quote(text: str) -> str:
    """A piece of the user's text, short and printable enough for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def _check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise InvalidValueError(f"{name}: is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return data.decode(encoding, errors="replace")
    # Every format here starts with ASCII, which in UTF-16 makes every other byte zero.
    if len(data) > 1 and not any(data[1:8:2]):
        return data.decode("utf-16-le", errors="replace")
    if len(data) > 1 and not any(data[0:8:2]):
        return data.decode("utf-16-be", errors="replace")
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        # Only comments hold anything but ASCII, so the exact code page does not matter.
        return data.decode("latin-1")
