"""Text to IR, by recursive descent. docs/ir.md describes the text.

Every statement starts with a keyword, so line ends mean no more than spaces.
"""

from qcompile._support.errors import InvalidTypeError
from qcompile.ir.module import Module
from qcompile.ir.parser.statements import Parser
from qcompile.ir.verifier import InvalidModuleError, verify

__all__ = ["parse"]


def parse(text: str, *, name: str = "IR text") -> Module:
    """The verified module that the text describes. An error gives the text's `name`, a line and a column."""
    if not isinstance(text, str):
        raise InvalidTypeError(f"parse takes a str, not {type(text).__name__}")
    parser = Parser(text, name)
    module = parser.module()
    try:
        verify(module)
    except InvalidModuleError as error:
        culprit = error.culprit
        parser.fail(str(error), parser.places.get(culprit if isinstance(culprit, str) else id(culprit), 0))
    return module
