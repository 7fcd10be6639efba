"""The order in which default.qubit reports the wires, if neither it nor the measurement lists them."""

from collections.abc import Hashable, Iterator
from typing import Any

import pennylane as qml
from pennylane.devices.default_qubit import stopping_condition


def default_wire_order(tape: Any) -> list[Hashable]:
    """The order follows from the operations after default.qubit has decomposed them."""
    operations = []
    with qml.QueuingManager.stop_recording():
        for position, operation in enumerate(tape.operations):
            if position == 0 and isinstance(operation, qml.operation.StatePrepBase):
                operations.append(operation)
            else:
                operations += _as_applied(operation)
        applied = qml.tape.QuantumScript(operations, tape.measurements)
        wire_of = dict(zip(applied.wires, applied.map_to_standard_wires().wires, strict=True))
    return sorted(wire_of, key=lambda label: wire_of[label])


def _as_applied(operation: Any) -> Iterator[Any]:
    if isinstance(operation, qml.ops.Pow) and not stopping_condition(operation):
        yield from _as_applied(operation.base)  # the power's own decomposition fails for some trained bases
    elif stopping_condition(operation) or not operation.has_decomposition:
        # Only the wires matter, and some operations cannot be moved while they are being differentiated.
        yield operation if getattr(operation, "work_wires", None) else qml.Identity(operation.wires)
    else:
        for part in operation.decomposition():
            yield from _as_applied(part)
