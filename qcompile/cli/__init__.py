"""The `qcompile` command.

A subcommand is a module in `_COMMANDS`. Its docstring is its help, `add_arguments(parser)` declares its
options, and `execute(arguments)` returns the text to print.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from qcompile._support.errors import InvalidValueError, QCompileError
from qcompile.cli import bench, cache, compare, devices, dump, run

__all__ = ["main"]

_COMMANDS = {"run": run, "dump": dump, "bench": bench, "compare": compare, "cache": cache, "devices": devices}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidValueError(f"{message} (see '{self.prog} --help')")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status: 0 for success, 1 for a failed check, 2 for bad input."""
    try:
        arguments = _parser().parse_args(argv)
        return _write(_COMMANDS[arguments.command].execute(arguments) + "\n")
    except SystemExit as leaving:  # argparse has printed the help, or another rank does the printing
        return _write("") or int(leaving.code or 0)
    except compare.ComparisonFailed as failed:
        status = _write(failed.summary + "\n")
        for failure in failed.failures:
            print(f"qcompile: {failure}", file=sys.stderr)
        return status or 1
    except QCompileError as error:
        print(f"qcompile: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parser() -> _Parser:
    # Abbreviations are off, or each new option could break a script that abbreviates an old one.
    parser = _Parser(prog="qcompile", description="Compile and run quantum circuits.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        module.add_arguments(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    return parser


def _write(text: str) -> int:
    # A parameter's name may have letters that the terminal's encoding lacks.
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
    except OSError as error:
        # Python flushes again on exit, so give what is left somewhere to go.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has all it wants
            return 141
        print(f"qcompile: error: cannot write the output: {error.strerror}", file=sys.stderr)
        return 1
    return 0
