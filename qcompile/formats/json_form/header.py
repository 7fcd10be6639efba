"""The two keys that say what a file holds."""

from typing import Any

from qcompile.formats.json_form.document import Field

VERSION = 2
"""The newest version. A file that does not need it is written as version 1, which older releases read."""
CIRCUIT = "qcompile.circuit"
OBSERVABLE = "qcompile.observable"
KEYS = ("format", "version")

_WRONG_KIND = {
    CIRCUIT: "this file holds a circuit, not an observable; load() reads it",
    OBSERVABLE: "this file holds an observable, not a circuit; load_observable() reads it",
}


def write(kind: str, *, fits_version_1: bool) -> dict[str, Any]:
    return {"format": kind, "version": 1 if fits_version_1 else VERSION}


def is_present(root: Field) -> bool:
    return isinstance(root.value, dict) and str(root.value.get("format")).startswith("qcompile")


def check(root: Field, kind: str) -> None:
    """This comes before any other check, because a later version may have other keys."""
    if not isinstance(root.value, dict) or "format" not in root.value:
        raise root.error(
            f'expected an object with "format": "{kind}", as save() writes; '
            "load_observable() reads a table of Pauli labels"
        )
    members = root.members()
    found = members["format"].text()
    if found != kind:
        if found in _WRONG_KIND:
            raise root.error(_WRONG_KIND[found])
        raise members["format"].unexpected(f'"{kind}"')
    version = root.member("version").integer()
    if version > VERSION:
        raise members["version"].error(
            f"the file is of a newer version than {VERSION}, which this release reads; upgrade qcompile"
        )
    if version < 1:
        raise members["version"].unexpected(f"1 to {VERSION}")
