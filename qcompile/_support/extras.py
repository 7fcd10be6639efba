"""Import what only an extra installs."""

import importlib
from typing import Any

from qcompile._support.errors import MissingExtraError


def import_extra(module: str, extra: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != package:  # it is there, and broken
            raise
        raise MissingExtraError(
            f"this needs {package}, which is not installed; install it, or run `pip install '.[{extra}]'` in "
            "a clone of qcompile",
            name=package,
        ) from None
