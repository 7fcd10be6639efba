"""Which files an `include` may open: those in the first file's folder, within the limits."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qcompile._support.errors import QCompileError
from qcompile.formats.limits import MAX_FILE_BYTES, MAX_INCLUDES, MAX_NESTING
from qcompile.formats.source import Source, from_file, quote


class Includes:
    """The files that one circuit has included so far."""

    def __init__(self, root: Source) -> None:
        self._open = [] if root.path is None else [_real(root.path)]
        self._folder = None if root.path is None else _real(root.path.parent)
        self._count = 0
        self.total_size = len(root.text)

    @property
    def depth(self) -> int:
        """How many includes are open."""
        return max(len(self._open) - 1, 0)

    @contextmanager
    def enter(self, name: str, parent: Source, offset: int) -> Iterator[Source]:
        """Open the file that `parent` includes at `offset`. The name is relative to the parent's folder."""

        def refuse(reason: str) -> QCompileError:
            return parent.error(f"cannot include {quote(name)}: {reason}", offset)

        if self._folder is None or parent.path is None:
            raise refuse("text has no folder to look in; save it and use load()")
        if not name.isprintable():
            raise refuse("this is not a file name")
        path = parent.path.parent / name
        real = _real(path)
        if not real.is_relative_to(self._folder):
            raise refuse("it lies outside the folder of the circuit's file")
        if real in self._open:
            raise refuse("the includes form a cycle")
        if len(self._open) > MAX_NESTING:
            raise refuse(f"includes are nested deeper than the limit of {MAX_NESTING}")
        if self._count == MAX_INCLUDES:
            raise refuse(f"a circuit may have at most {MAX_INCLUDES:,} includes")
        if not os.path.isfile(path):
            raise refuse("there is no such file")
        try:
            source = from_file(path)
        except QCompileError as error:
            raise refuse(str(error)) from None
        self._count += 1
        self.total_size += len(source.text)
        if self.total_size > MAX_FILE_BYTES:
            raise refuse(f"the files together are larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        self._open.append(real)
        yield source
        self._open.pop()


def _real(path: Path) -> Path:
    # Unlike Path.resolve, this never raises on a loop of links.
    return Path(os.path.realpath(path))
