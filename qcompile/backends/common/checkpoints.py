"""Order a backward pass through sweeps that cannot be undone, with a fixed number of copies of the state.

Each such sweep needs its own input, last first. With s spare copies, and at most r runs of each sweep,
C(s + r, s) inputs can be produced in that order: keep the present one, run ahead in a spare copy, deal with
all that lies beyond using one copy fewer, and come back.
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

_Step = tuple[Instruction, ...]
"""A sweep, after the instructions that set the counters of the loops around it."""


def executed(instructions: Sequence[Instruction]) -> Iterator[tuple[tuple[int, ...], Instruction]]:
    """The instructions as they run, with loops written out, each with the values of the loops' counters."""
    counters: list[int] = []
    position = 0
    while position < len(instructions):
        instruction = instructions[position]
        position += 1
        if instruction.opcode == records.ENTER_LOOP:
            counters[instruction.subject :] = [instruction.value]
        elif instruction.opcode != records.REPEAT_LOOP:
            yield tuple(counters), instruction
        elif (value := counters[instruction.subject]) != instruction.value:
            counters[instruction.subject :] = [value + instruction.step]
            position += instruction.jump // INSTRUCTION_SIZE
        else:
            del counters[instruction.subject :]


def _steps(instructions: Sequence[Instruction]) -> Iterator[_Step]:
    for counters, instruction in executed(instructions):
        yield (*(Instruction(records.ENTER_LOOP, *counter) for counter in enumerate(counters)), instruction)


def rewinding(
    forward: Sequence[Instruction],
    seed: Sequence[Instruction],
    backward: Sequence[Instruction],
    lossy: Collection[Instruction],
    switch: Instruction,
    state_bytes: int,
) -> tuple[list[Instruction], int]:
    """The instructions from a start state to the end of the backward pass, and the copies that they use.

    `lossy` are the backward sweeps that need their input. `switch` moves among the copies, by its `step`.
    """
    ahead = list(islice(_steps(forward), _MOST_SWEEPS + 1))
    if len(ahead) > _MOST_SWEEPS:
        raise InvalidValueError(
            f"a gradient through noise may take at most {_MOST_SWEEPS:,} sweeps; use fewer iterations"
        )
    # Position p is the state after p sweeps. The backward pass leaves out the first sweeps, if untrained.
    back = dict(zip(range(len(ahead) - 1, -1, -1), _steps(backward), strict=False))
    needed = [*sorted(position for position, step in back.items() if step[-1] in lossy), len(ahead)]
    back[len(ahead)] = tuple(seed)
    copies = min(max(_BUDGET // state_bytes, FEWEST_COPIES), len(needed))

    steps: list[_Step] = ahead[: needed[0]]
    held, last = [0], len(needed) - 1  # by index into `needed`: what each copy holds, and what is due
    while last >= 0:
        first, spare = held[-1], copies - len(held)
        if first < last:
            size = last - first + 1
            repeats = next(r for r in count(1) if math.comb(spare + r, r) >= size)
            held.append(first + max(size - math.comb(spare - 1 + repeats, repeats), 1))
            steps += [(switch._replace(step=1),), *ahead[needed[first] : needed[held[-1]]]]
            continue
        stop = needed[last - 1] if last else min(back) - 1
        steps += [back[position] for position in range(needed[last], stop, -1)]
        held.pop()
        last -= 1
        if held:
            steps.append((switch._replace(step=-1),))
    return list(chain.from_iterable(steps)), copies
