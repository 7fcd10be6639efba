"""Give each slot of the tape a bit of the circuit, as a compiler assigns registers."""

import heapq
import math
from collections.abc import Sequence

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import Repetition, Statement, instructions, mapped, target_bit
from qcompile.frontend.gates.table import Instruction


def without_unread(statements: Sequence[Statement], results: Sequence[int]) -> list[Statement]:
    """Leave out each `assign` to a slot that has no effect on a result or on another kind of statement."""
    sources: dict[int, set[int]] = {}
    pending = set(results)
    for instruction, _ in instructions(statements):
        readers = (
            sources.setdefault(target_bit(instruction), set()) if instruction.name == "assign" else pending
        )
        readers.update(slot for slot, _ in instruction.condition)
    while pending:
        pending.update(sources.pop(pending.pop(), ()))

    def kept(statements: Sequence[Statement]) -> list[Statement]:
        result: list[Statement] = []
        for statement in statements:
            if not isinstance(statement, Repetition):
                if statement.name != "assign" or target_bit(statement) not in sources:
                    result.append(statement)
            elif body := kept(statement.body):
                result.append(statement._replace(body=tuple(body)))
        return result

    return kept(statements)


def record(circuit: Circuit, statements: Sequence[Statement], results: Sequence[int]) -> None:
    """Add the statements to a circuit whose first bits end up as the slots in `results`."""
    bits, internal = _bits_of_slots(statements, results)
    count = len({bit for numbers in bits.values() for bit in numbers})
    bits.update((slot, [count + position]) for position, slot in enumerate(internal))
    # Where the circuit computes bits, the number of further bits says nothing about the file.
    computes = any(each.name in ("assign", "limit") for each, _ in instructions(statements))
    shown = len(results) if computes else count
    wire_of_bit: dict[int, int] = {}

    def with_bits(instruction: Instruction) -> list[Instruction]:
        if instruction.condition:
            condition = sorted((bits[slot][0], level) for slot, level in instruction.condition)
            instruction = instruction._replace(condition=tuple(condition))
        if instruction.name not in ("measure", "assign"):
            return [instruction]
        # Measuring again copies an outcome. Conditions read the first bit, so that bit is written last.
        numbers = bits[target_bit(instruction)][::-1]
        if isinstance(instruction.data, tuple):
            return [instruction._replace(data=(number, instruction.data[1])) for number in numbers]
        wire_of_bit.update(dict.fromkeys(numbers, instruction.wires[0]))
        return [instruction._replace(data=number) for number in numbers]

    circuit._recording.extend("load", mapped(statements, with_bits))
    for number in range(count + len(internal)):
        circuit._new_bit(wire_of_bit.get(number, 0), hidden=number >= shown)


def _bits_of_slots(
    statements: Sequence[Statement], results: Sequence[int]
) -> tuple[dict[int, list[int]], list[int]]:
    """The bits of each slot, and the slots that need a bit to themselves.

    A measured slot that is not a result reuses a bit that is first needed after its life.
    """
    first_use: dict[int, float] = {}
    last_use: dict[int, int] = {}
    internal: set[int] = set()
    for time, (instruction, counts) in enumerate(instructions(statements)):
        last_use.update((slot, time) for slot, _ in instruction.condition)
        if instruction.name == "assign" or (instruction.name == "measure" and counts):
            internal.add(target_bit(instruction))
        elif instruction.name == "measure":
            # A measurement that may be skipped needs a bit that has been 0 from the start.
            first_use.setdefault(target_bit(instruction), -math.inf if instruction.condition else time)
            last_use[target_bit(instruction)] = time
    first_use.update(dict.fromkeys(internal, -math.inf))
    bits: dict[int, list[int]] = {}
    for bit, slot in enumerate(results):
        bits.setdefault(slot, []).append(bit)
    # A heap of all bits. The times are negated, which puts the bit that stays free the longest on top.
    heap = sorted((-first_use[slot], bit) for bit, slot in enumerate(results))
    for slot in sorted(last_use.keys() - bits.keys() - internal, key=lambda slot: (-last_use[slot], slot)):
        free_until = -heap[0][0] if heap else -math.inf
        bit = heapq.heappop(heap)[1] if last_use[slot] < free_until else len(heap)
        bits[slot] = [bit]
        heapq.heappush(heap, (-first_use[slot], bit))
    return bits, sorted(internal - bits.keys())
