"""Move among the copies of the state that a backward pass through channels keeps."""

from qcompile.backends.common.native.primitives import Pointer, integer_array
from qcompile.backends.common.native.records import ARRAY, FRAME, FRAME_SIZE


def switch(frame: Pointer, record: Pointer, step: int) -> None:
    """Copy the state and work on the copy, or go back to the one before. The record has a copy's bytes."""
    source = integer_array(frame, ARRAY.state, 0)
    frame[FRAME_SIZE + ARRAY.state] += step * record[0]
    if step > 0:
        target, words = integer_array(frame, ARRAY.state, 0), record[0] // 8
        member, team = frame[FRAME.member], frame[FRAME.team]
        for index in range(words * member // team, words * (member + 1) // team):
            target[index] = source[index]
