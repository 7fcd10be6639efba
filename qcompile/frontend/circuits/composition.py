"""Where the wires and the parameters of an appended circuit go."""

from collections.abc import Iterable, Mapping

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_name, check_sequence, check_wires, show
from qcompile.frontend.symbolic.scopes import Declaration, Declarations


def places_of(other: tuple[int, ...], dims: tuple[int, ...], wires: Iterable[int] | None) -> tuple[int, ...]:
    """Return the wire on which each wire of the other circuit is put. `other` is that circuit's dims."""
    listed = range(min(len(other), len(dims))) if wires is None else check_sequence("append", "wires", wires)
    places = check_wires("append", listed, len(dims))
    if len(places) != len(other):
        raise InvalidValueError(
            f"append: the other circuit has {len(other)} wires, and is put on {len(places)}"
        )
    for wire, place in enumerate(places):
        if other[wire] != dims[place]:
            raise InvalidValueError(
                f"append: the other circuit's wire {wire} has dimension {other[wire]}, "
                f"but wire {place} here has dimension {dims[place]}"
            )
    return places


def check_renaming(other: Declarations, rename: object) -> dict[str, str]:
    if rename is None:
        return {}
    if not isinstance(rename, Mapping):
        raise InvalidTypeError(f"append: rename must be a dict from old names to new, got {show(rename)}")
    for old in rename:
        if old not in other:
            raise InvalidValueError(
                f"append: cannot rename {show(old)}; the other circuit has {show(list(other))}"
            )
    return {old: check_name("append", new) for old, new in rename.items()}


def joined_parameters(
    other: Declarations, declared: Declarations, names: dict[str, str], share: bool
) -> dict[str, Declaration]:
    """Return the parameters that an appended circuit declares, under their new names."""
    joined: dict[str, Declaration] = {}
    for old, declaration in other.items():
        name = names.get(old, old)
        earlier = joined.get(name, declared.get(name))
        if earlier is not None and not share:
            raise InvalidValueError(
                f"append: parameter {name!r} would be declared twice; pass share=True to make them one, "
                f"or rename={{{old!r}: new_name}} to keep them apart"
            )
        if earlier not in (None, declaration):
            raise InvalidValueError(
                f"append: parameter {name!r} cannot be shared between the shapes {earlier} and {declaration}"
            )
        joined[name] = declaration
    return joined
