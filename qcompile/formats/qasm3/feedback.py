"""A loop that outcomes end, as a loop of the circuit whose statements are all under one flag.

A variable that the loop writes is *carried* from one iteration to the next in a `Code`. The body is run
until the codes have all the values that the variables can take.
"""

from collections.abc import Callable
from typing import Any

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_CARRIED_VALUES
from qcompile.formats.qasm3.codes import Code
from qcompile.formats.qasm3.outcomes import Outcome, Truth, bit_of, cases, leaves
from qcompile.formats.qasm3.scope import Cell, Journal
from qcompile.formats.qasm3.tape import Tape
from qcompile.formats.qasm3.values import number
from qcompile.frontend.gates.statements import Repetition, assignment, mapped
from qcompile.frontend.gates.table import Instruction, Location


class _Carried(Code):
    def __init__(self, tape: Tape, start: Any, goes_on: Truth) -> None:
        self.start = number(start)
        super().__init__(tape, self.start)
        self.entering = leaves(self.start, goes_on)
        """The values with which an iteration can begin."""

    def learn(self, value: Any, goes_on: Truth) -> bool:
        """Note what an iteration can end with, and return whether any of it is new."""
        known = len(self.values) + len(self.entering)
        self.admit(value)
        self.entering = list(dict.fromkeys([*self.entering, *leaves(value, goes_on)]))
        if len(self.values) > MAX_CARRIED_VALUES:
            raise InvalidValueError(
                f"a variable of this loop takes more than {MAX_CARRIED_VALUES} values that depend on "
                "measurements, the limit; bound it in the loop's condition"
            )
        return len(self.values) + len(self.entering) > known


def add_loop(
    tape: Tape,
    journal: Journal,
    iterate: Callable[[], None],
    times: int,
    location: Location | None,
    *,
    must_end: bool,
) -> None:
    """Repeat `iterate` in the runs where the tape's condition holds, for as long as it leaves that true."""
    goes_on, flag = tape.condition, tape.new_outcome()
    carried: dict[Cell, _Carried] = {}
    is_growing = True
    while is_growing:
        with journal.recording() as written, tape.loop_body() as body:
            for cell, variable in carried.items():
                journal.write(cell, variable.decoded(variable.entering))
            iterate()
            is_growing = not written.keys() <= carried.keys()
            for cell, start in written.items():
                if cell not in carried:
                    carried[cell] = _Carried(tape, start, goes_on)
                if carried[cell].learn(number(cell.value), tape.condition):
                    is_growing = True
            if not is_growing:
                updates = [
                    pair
                    for cell, variable in carried.items()
                    for pair in variable.encoded(number(cell.value))
                ]
                _end_iteration(tape, updates, flag)
        for cell, start in written.items():
            cell.value = start

    for cell, variable in carried.items():
        variable.store(variable.start)
        journal.write(cell, variable.decoded(variable.values))
    tape.assign(flag, goes_on)
    running = ((flag.slot, 1),)
    body = mapped(body, lambda each: [each._replace(condition=running + each.condition)])
    if body:
        tape.statements.append(Repetition(times, tuple(body)))
    if must_end:
        tape.add([Instruction("limit", (), (), data=times)], ((flag, 1),), location)


def _end_iteration(tape: Tape, updates: list[tuple[Outcome, Truth]], flag: Outcome) -> None:
    """Write the carried bits and the flag as if all at once: what reads one of them is computed first."""
    targets = {bit for bit, _ in updates}

    def independent(truth: Truth) -> Truth:
        reads_a_target = any(outcome in targets for path, _ in cases(truth) for outcome, _ in path)
        return bit_of(tape.computed(truth)) if reads_a_target else truth

    goes_on = independent(tape.condition)
    for bit, truth in [(bit, independent(truth)) for bit, truth in updates if truth != bit_of(bit)]:
        tape.assign(bit, truth)
    for path, holds in cases(goes_on):
        if not holds:
            tape.add([assignment(flag.slot, 0)], path, None)
