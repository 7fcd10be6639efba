"""JSON text to values that know their place in it, and values to text."""

from __future__ import annotations

import json
import math
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from typing import Any

from qcompile._support.errors import InvalidValueError, ParseError
from qcompile._support.validation import show
from qcompile.formats.limits import MAX_CONTAINERS, MAX_FILE_BYTES, MAX_NESTING
from qcompile.formats.source import Source, locating_errors, quote, shorten

# A string is matched too, so that the brackets inside it are passed over.
_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*+"?|(?P<opener>[\[{])|(?P<closer>[\]}])')
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _ObjectWithRepeatedKey(dict[str, Any]):
    """An object that has a key twice. It is refused when it is read, since its place is known only then."""

    key: str


_CONTAINER_NAMES: dict[type, str] = {list: "a list", dict: "an object", _ObjectWithRepeatedKey: "an object"}


class Field:
    """A value of a document. Its methods check its type, and their errors give its line, column and path."""

    __slots__ = ("_key", "_offsets", "_parent", "_source", "value")

    def __init__(self, source: Source, value: Any, parent: Field | None = None, key: str | int = "") -> None:
        self.value = value
        self._source = source
        self._parent = parent
        self._key = key
        self._offsets: dict[str | int, int] | None = None

    def child(self, key: str | int) -> Field:
        return Field(self._source, self.value[key], self, key)

    def with_value(self, value: Any) -> Field:
        """Another value, such as a member's key, whose errors point here."""
        return Field(self._source, value, self._parent, self._key)

    def members(self) -> dict[str, Field]:
        if not isinstance(self.value, dict):
            raise self.unexpected("an object")
        if isinstance(self.value, _ObjectWithRepeatedKey):
            raise self.child(self.value.key).error(f"the key {quote(self.value.key)} appears twice")
        return {key: self.child(key) for key in self.value}

    def member(self, key: str) -> Field:
        """One member of an object, for use before it is known which other keys the object must have."""
        if not isinstance(self.value, dict):
            raise self.unexpected("an object")
        if key not in self.value:
            raise self.error(f"the key {quote(key)} is missing")
        return self.child(key)

    def record(self, required: Collection[str], optional: Collection[str] = ()) -> dict[str, Field]:
        """The members of an object that has these keys and no others."""
        members = self.members()
        for key, member in members.items():
            if key not in required and key not in optional:
                known = textwrap.shorten(", ".join([*required, *optional]), 200, placeholder=" ...")
                raise member.error(f"unknown key; the keys here are {known}")
        for key in required:
            if key not in members:
                raise self.error(f"the key {quote(key)} is missing")
        return members

    def items(self, *, exactly: int | None = None, most: int | None = None) -> Iterator[Field]:
        if not isinstance(self.value, list):
            raise self.unexpected("a list")
        length = len(self.value)
        if exactly is not None and length != exactly:
            raise self.error(f"expected a list of length {exactly}, found one of length {length}")
        if most is not None and length > most:
            raise self.error(f"the list has {length:,} items, and the limit is {most:,}")
        return map(self.child, range(length))

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.unexpected("a string")
        return self.value

    def integer(self) -> int:
        value = self.value
        if type(value) is int:
            return value
        if type(value) is float and value.is_integer() and abs(value) < 2**53:
            return int(value)  # JSON does not tell 7 from 7.0
        raise self.unexpected("a whole number")

    def integers(self, *, exactly: int | None = None, most: int | None = None) -> tuple[int, ...]:
        return tuple([item.integer() for item in self.items(exactly=exactly, most=most)])

    def index(self, count: int, noun: str) -> int:
        """A position among `count` things, which `noun` names."""
        number = self.integer()
        if not 0 <= number < count:
            raise self.error(f"{show(number)} is out of range; the number of {noun} is {count}")
        return number

    def number(self) -> float:
        if type(self.value) not in (int, float) or not abs(self.value) <= sys.float_info.max:
            raise self.unexpected("a finite number")
        return float(self.value)

    def numbers(self) -> list[float]:
        values = self.value
        if type(values) is list and set(map(type, values)) <= {float} and all(map(math.isfinite, values)):
            return values  # A large matrix is read without a Field for each entry.
        return [item.number() for item in self.items()]

    def unexpected(self, wanted: str) -> ParseError:
        found = _CONTAINER_NAMES.get(type(self.value)) or shorten(json.dumps(self.value))
        return self.error(f"expected {wanted}, found {found}")

    def error(self, reason: str) -> ParseError:
        path = self._path().removeprefix(".")
        return self._source.error(f"{path}: {reason}" if path else reason, self.offset())

    def locating_errors(self) -> AbstractContextManager[None]:
        """Give this place to the errors that have none, such as those of `Circuit`."""
        return locating_errors(self.error)

    def offset(self) -> int:
        """Where the value starts. The standard parser keeps no positions, so the text is read again."""
        text, parent = self._source.text, self._parent
        if parent is None:
            return _next_value(text, 0)
        if parent._offsets is None:
            parent._offsets = dict(_children(text, parent.offset()))
        return parent._offsets[self._key]

    def _path(self) -> str:
        if self._parent is None:
            return ""
        key = self._key
        if isinstance(key, int):
            return f"{self._parent._path()}[{key}]"
        if key.isidentifier() and len(key) < 40:
            return f"{self._parent._path()}.{key}"
        return f"{self._parent._path()}[{quote(key)}]"


def listed(record: dict[str, Field], key: str, **length: int) -> Iterator[Field]:
    """The items of a list that may be left out when it is empty."""
    return record[key].items(**length) if key in record else iter(())


def unless_empty(**members: Any) -> dict[str, Any]:
    return {key: value for key, value in members.items() if value}


def _next_value(text: str, offset: int) -> int:
    gap = _BETWEEN_VALUES.match(text, offset)
    assert gap is not None  # The pattern matches empty text too.
    return gap.end()


def _children(text: str, start: int) -> Iterator[tuple[str | int, int]]:
    """The key or index, and the offset, of each value in the valid object or list that opens at `start`."""
    offset = _next_value(text, start + 1)
    count = 0
    while text[offset] not in "]}":
        key: str | int = count
        if text[start] == "{":
            key, end = _DECODER.raw_decode(text, offset)
            offset = _next_value(text, end)
        yield key, offset
        _, end = _DECODER.raw_decode(text, offset)
        offset = _next_value(text, end)
        count += 1


def parse(source: Source) -> Field:
    _check_structure(source)
    try:
        return Field(source, json.loads(source.text, object_pairs_hook=_object))
    except json.JSONDecodeError as error:
        raise _syntax_error(source, error) from None
    except ValueError:  # Python limits the digits of an integer.
        longest = max(re.finditer("[0-9]+", source.text), key=lambda digits: len(digits[0]))
        raise source.error(f"a number has {len(longest[0]):,} digits", longest.start()) from None


def _syntax_error(source: Source, error: json.JSONDecodeError) -> ParseError:
    text, offset = source.text, error.pos
    if text.startswith(("//", "/*", "#"), offset):
        reason = "JSON has no comments; remove this one"
    elif text.startswith(("]", "}"), offset) and text[:offset].rstrip().endswith(","):
        reason = f"remove the comma before this {text[offset]!r}"
    else:
        reason = error.msg.removesuffix(" at")
        if offset >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
            reason += "; is the file cut short?"
    return source.error(f"this is not valid JSON: {reason}", offset)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        result = _ObjectWithRepeatedKey(result)
        [(result.key, _)] = Counter(key for key, _ in pairs).most_common(1)
    return result


def _check_structure(source: Source) -> None:
    """Refuse what would exhaust the parser's memory or its stack."""
    if _count_containers(source.text) > MAX_CONTAINERS:
        raise source.error(f"the file has more than {MAX_CONTAINERS:,} lists and objects, the limit", 0)
    depth = 0
    for bracket in _BRACKET.finditer(source.text):
        if bracket["opener"]:
            depth += 1
            if depth > MAX_NESTING:
                raise source.error(f"lists and objects nest more than {MAX_NESTING} deep", bracket.start())
        elif bracket["closer"]:
            depth -= 1
            if depth <= 0:  # The parser reads no further.
                return


def _count_containers(text: str) -> int:
    return text.count("[") + text.count("{")


def render(members: dict[str, Any]) -> str:
    """A document with a line for each step, term or expression. Floats have the digits that restore them."""
    try:
        lines = [f'  "{key}": {_rendered(value, "  ")}' for key, value in members.items()]
    except ValueError as error:
        raise InvalidValueError(f"save: a number cannot be written: {error}") from None
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if len(text) > MAX_FILE_BYTES or _count_containers(text) > MAX_CONTAINERS:
        raise InvalidValueError(
            f"save: the file could not be loaded again: the limits are {MAX_FILE_BYTES // 2**20} MiB "
            f"and {MAX_CONTAINERS:,} lists and objects; write repeated gates as loops"
        )
    return text


_encode = json.JSONEncoder(allow_nan=False).encode


def _rendered(value: Any, indent: str) -> str:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        inner = indent + "  "
        return "[\n" + ",\n".join(inner + _rendered(item, inner) for item in value) + f"\n{indent}]"
    if isinstance(value, dict) and "repeat" in value:
        return f'{{"repeat": {_encode(value["repeat"])}, "steps": {_rendered(value["steps"], indent)}}}'
    return _encode(value)
