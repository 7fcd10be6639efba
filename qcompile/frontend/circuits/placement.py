"""Where in a circuit a prepared state or a snapshot may stand."""

from collections.abc import Sequence

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.recording import Recording


def check_prepared_wires(user: str, recording: Recording, wires: Sequence[int]) -> None:
    """A state can be prepared only on wires that are known to be at level 0."""
    if recording.open_loops or recording.conditions:
        raise InvalidValueError(
            f"{user}: a state cannot be prepared in a loop or under `when`; prepare it before the block"
        )
    if used := recording.used_wires().intersection(wires):
        raise InvalidValueError(
            f"{user}: a state can be prepared only on wires that nothing has used, and wire {min(used)} has "
            "been used; prepare it first"
        )


def check_snapshot_place(user: str, recording: Recording, name: str) -> None:
    """The shape of a snapshot's result has to be known when the circuit is compiled."""
    if name in recording.snapshots:
        raise InvalidValueError(
            f"{user}: the circuit has a snapshot named {name!r} already; choose another name, or take it in "
            "a `repeat` loop"
        )
    if recording.conditions:
        raise InvalidValueError(f"{user}: the snapshot {name!r} cannot be taken under `when`")
    if any(loop.given for loop in recording.open_loops):
        raise InvalidValueError(
            f"{user}: the snapshot {name!r} cannot be taken in a loop whose count is a parameter; repeat "
            "the largest count, and slice the result"
        )
