"""Write the blocks that depend on outcomes as counted loops and conditions, with hidden bits for flags."""

from collections.abc import Iterable, Iterator

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.recording import Mark, Recording
from qcompile.frontend.gates.statements import (
    Repetition,
    Statement,
    assignment,
    conditioned,
    instructions,
    mapped,
    written_bit,
)
from qcompile.frontend.gates.table import Instruction
from qcompile.ir.operations import Controls

MOST_ITERATIONS = 1000
"""By default, a loop on outcomes has to end within so many."""
_RUNNING, _JUMPS = 0, {"break": 1, "continue": 2}
"""The values of a loop's flag."""


def add_condition(recording: Recording, start: Mark, pairs: Controls) -> None:
    """Each instruction tests its condition anew. So a block that writes one of its bits tests a flag."""
    body: list[Statement] = recording.statements[start.statements :]
    opening: list[Statement] = []
    followed = body[:-1] if body and isinstance(body[-1], Instruction) else body
    if any(written_bit(each) in dict(pairs) for each, _ in instructions(followed)):
        flag = recording.new_bit(0, 2, is_hidden=True)._number
        opening, pairs = [assignment(flag, 0), assignment(flag, 1, pairs)], ((flag, 1),)
    recording.replace_since(start, [*opening, *conditioned(body, pairs)])


def _jumps(statements: Iterable[Statement]) -> Iterator[str]:
    """Those of the loops within have been resolved already."""
    return (each.name for each in statements if isinstance(each, Instruction) and each.name in _JUMPS)


def check_jumps(recording: Recording, most: int | None) -> None:
    """For the innermost open loop."""
    start = recording.open_loops[-1].start
    may_end_early = most or any(_jumps(recording.statements[start.statements :]))
    if may_end_early and (names := recording.snapshots[start.snapshots :]):
        raise InvalidValueError(f"the snapshot {names[0]!r} cannot be taken in a loop that may end early")


def resolve_jumps(recording: Recording, start: Mark, most: int | None) -> None:
    """For the loop that has just closed. With `most`, it is an error to come to its end without a break."""
    loops = [each for each in recording.statements[start.statements :] if isinstance(each, Repetition)]
    jumps = {name for loop in loops for name in _jumps(loop.body)}
    if not jumps and most is None:
        return
    flag = recording.new_bit(0, 3 if "continue" in jumps else 2, is_hidden=True)._number
    is_running = ((flag, _RUNNING),)

    def resolved(each: Instruction) -> list[Instruction]:
        return [assignment(flag, _JUMPS[each.name], each.condition) if each.name in _JUMPS else each]

    statements: list[Statement] = [assignment(flag, _RUNNING)]
    for loop in loops:
        body = conditioned(mapped(loop.body, resolved), is_running)
        if "continue" in jumps:
            body.append(assignment(flag, _RUNNING, ((flag, _JUMPS["continue"]),)))
        statements.append(loop._replace(body=tuple(body)))
    if most:
        statements.append(Instruction("limit", (), (), data=most, condition=is_running))
    recording.replace_since(start, statements)
