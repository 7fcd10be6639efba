"""Show or empty the cache of compiled machine code."""

import argparse

from qcompile._support.errors import FileError
from qcompile.codegen import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", choices=("info", "clear"), help="print its place and size, or remove its own files"
    )


def execute(arguments: argparse.Namespace) -> str:
    folder = cache.directory()
    if folder is None:
        return "The cache is off. To turn it on, set QCOMPILE_CACHE_DIR to a directory."
    files = cache.files()
    entries, size = sum(file.is_finished for file in files), sum(file.size for file in files)
    if arguments.action == "info":
        return (
            f"directory  {folder.absolute()}\n"
            f"entries    {entries}\n"
            f"size       {_size_text(size)}\n"
            f"limit      {_size_text(cache.SIZE_LIMIT)}"
        )
    cache.clear()
    if left := set(files) & set(cache.files()):
        raise FileError(f"cannot remove {len(left)} of the cache's files, such as {min(left).path}")
    return f"Removed {entries} {'entry' if entries == 1 else 'entries'} ({_size_text(size)}) from {folder}"


def _size_text(size: int) -> str:
    return f"{size} bytes" if 0 < size < 1 << 14 else f"{size / (1 << 20):.2f} MiB"
