"""Defer mid-circuit measurements to the end of the tape."""

from typing import Any

import numpy as np
import pennylane as qml


class OutcomeWires(qml.operation.Operation):  # type: ignore[misc]
    """A marker at the end of a tape with shots, which tells the sampler where the deferred outcomes are."""

    num_params = 0


def defer_measurements(tape: Any) -> tuple[Any, list[OutcomeWires]]:
    """Return the tape without mid-circuit measurements, and a marker to append once it is decomposed."""
    if not any(isinstance(each, qml.ops.MidMeasure) for each in tape.operations):
        return tape, []
    # PennyLane numbers the wires that it adds from the largest label of type int.
    integers = {label: int(label) for label in tape.wires if isinstance(label, np.integer)}
    if integers:
        (tape,), _ = qml.map_wires(tape, integers)
    (result,), _ = qml.defer_measurements(tape, allow_postselect=False)
    if not tape.shots:
        return result, []
    # An outcome is copied to an added wire, unless its own wire is never used again.
    added = [label for label in result.wires if label not in tape.wires]
    last_use = {label: each for each in tape.circuit for label in each.wires}
    kept = [label for label, each in last_use.items() if isinstance(each, qml.ops.MidMeasure)]
    return result, [OutcomeWires(wires=added + kept)]
