"""Order a backward pass through sweeps that cannot be undone, with a fixed number of copies of the state.

This is binomial checkpointing. Each such sweep needs its own input, last first. With s spare copies, and at
most r runs of each sweep, C(s + r, s) inputs can be produced in that order: keep the present one, run ahead
in a spare copy, deal with all that lies beyond using one copy fewer, and come back.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, count, islice

from qcompile._support.errors import InvalidValueError
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import INSTRUCTION_SIZE, Instruction

_BUDGET = 256 << 20
FEWEST_COPIES = 4
_MOST_SWEEPS = 1_000_000

_StandaloneSweep = tuple[Instruction, ...]
"""A sweep, after the instructions that set the counters of the loops around it."""


def executed(instructions: Sequence[Instruction]) -> Iterator[tuple[tuple[int, ...], Instruction]]:
    """The instructions as they run, with loops written out, each with the values of the loops' counters."""
    counters: list[int] = []
    position = 0
    while position < len(instructions):
        instruction = instructions[position]
        position += 1
        depth = instruction.subject
        if instruction.opcode == records.ENTER_LOOP:
            counters[depth:] = [instruction.value]
        elif instruction.opcode != records.REPEAT_LOOP:
            yield tuple(counters), instruction
        elif counters[depth] != instruction.value:
            counters[depth:] = [counters[depth] + instruction.step]
            position += instruction.jump // INSTRUCTION_SIZE
        else:
            del counters[depth:]


def _standalone(instructions: Sequence[Instruction]) -> Iterator[_StandaloneSweep]:
    for counters, instruction in executed(instructions):
        yield (*(Instruction(records.ENTER_LOOP, *counter) for counter in enumerate(counters)), instruction)


def with_checkpoints(
    forward: Sequence[Instruction],
    backward: Sequence[tuple[Sequence[Instruction], Sequence[Instruction]]],
    lossy: Collection[Instruction],
    switch: Instruction,
    state_bytes: int,
) -> tuple[list[Instruction], int]:
    """The instructions from a start state to the end of the backward pass, and the copies that they use.

    `backward` has pairs: the instructions that seed the cotangent at the end or at a snapshot, and the sweeps
    that follow them. `lossy` are the backward sweeps that need their input. `switch` moves among the copies,
    by its `step`.
    """
    ahead = list(islice(_standalone(forward), _MOST_SWEEPS + 1))
    if len(ahead) > _MOST_SWEEPS:
        raise InvalidValueError(
            f"a gradient through noise may take at most {_MOST_SWEEPS:,} sweeps; use fewer iterations"
        )
    # Position p is the state after p sweeps, and back[p] takes the backward pass there and seeds it. That
    # pass leaves out the first sweeps, if they are untrained.
    position = len(ahead)
    back: dict[int, tuple[Instruction, ...]] = {position: ()}
    needed = [position]
    for seeds, sweeps in backward:
        back[position] += tuple(seeds)
        for sweep in _standalone(sweeps):
            position -= 1
            back[position] = sweep
            if sweep[-1] in lossy:
                needed.append(position)
    needed.reverse()
    copies = min(max(_BUDGET // state_bytes, FEWEST_COPIES), len(needed))

    order = ahead[: needed[0]]
    # Both of these index `needed`: the state that each copy in use holds, and the state that is wanted next.
    held, wanted = [0], len(needed) - 1
    while wanted >= 0:
        latest = held[-1]
        if latest < wanted:
            held.append(latest + _next_checkpoint(wanted - latest + 1, spare=copies - len(held)))
            order += [(switch._replace(step=1),), *ahead[needed[latest] : needed[held[-1]]]]
            continue
        stop = needed[wanted - 1] if wanted else min(back) - 1
        order += [back[position] for position in range(needed[wanted], stop, -1)]
        held.pop()
        wanted -= 1
        if held:
            order.append((switch._replace(step=-1),))
    return list(chain.from_iterable(order)), copies


def _next_checkpoint(states: int, spare: int) -> int:
    """How far to run ahead, so that the remaining states can be produced with one copy fewer."""
    runs = next(runs for runs in count(1) if math.comb(spare + runs, runs) >= states)
    return max(states - math.comb(spare - 1 + runs, runs), 1)
