"""The outcomes of mid-circuit measurements. Each has a label, so that an output lists it like a wire."""

from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias

import pennylane as qml

from qcompile._support.errors import InvalidValueError
from qcompile.interop.measurements import decision_tree


@dataclass(frozen=True)
class Outcome:
    """The label of a bit."""

    number: int


Outcomes: TypeAlias = dict[Any, Outcome]
"""The label of each `MidMeasure` so far. A label that a repetition has replaced is its own key."""
Case: TypeAlias = tuple[tuple[Outcome, int], ...]
"""The values that some outcomes must have."""

_MAX_CONDITION_BITS = 16


def add_outcome(measurement: Any, outcomes: Outcomes) -> Outcome:
    """A tape may hold one measurement several times. Each time has a label, and the latest one is read."""
    outcome = Outcome(len(outcomes))
    if measurement in outcomes:
        outcomes[outcomes[measurement]] = outcomes[measurement]
    outcomes[measurement] = outcome
    return outcome


def cases_of(condition: Any, outcomes: Outcomes) -> tuple[Case, ...]:
    """Disjoint cases that cover the outcomes for which a `MeasurementValue` is true."""
    labels = _labels(condition, outcomes)
    if len(labels) > _MAX_CONDITION_BITS:
        raise InvalidValueError(
            f"a condition reads {len(labels)} measurements, and the limit is {_MAX_CONDITION_BITS}"
        )
    table = {tuple(values): bool(holds) for values, holds in condition.items()}
    tree = decision_tree([(label.number, 2) for label in labels], table, False)
    return tuple(tuple((Outcome(bit), value) for bit, value in case.items()) for case, holds in tree if holds)


def on_outcomes(measurement: Any, outcomes: Outcomes) -> Any:
    """A final measurement of mid-circuit outcomes gets their labels as its wires. Others stay as they are."""
    if measurement.mv is None:
        return measurement

    def relabelled(value: Any) -> Any:
        parts = [qml.ops.MidMeasure(qml.wires.Wires([label])) for label in _labels(value, outcomes)]
        return qml.ops.MeasurementValue(parts, value.processing_fn if value.has_processing else None)

    result = copy(measurement)
    is_single = isinstance(measurement.mv, qml.ops.MeasurementValue)
    result.mv = relabelled(measurement.mv) if is_single else list(map(relabelled, measurement.mv))
    return result


def _labels(value: Any, outcomes: Outcomes) -> list[Outcome]:
    for measurement in value.measurements:
        if measurement not in outcomes:
            raise InvalidValueError(f"the outcome of {measurement} is used, but is not measured before that")
    return [outcomes[measurement] for measurement in value.measurements]
