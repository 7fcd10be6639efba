"""What the tests of several formats share."""

import qcompile as qx
from qcompile.formats.json_form import circuits, observables
from qcompile.frontend.gates.statements import mapped


def as_json(value):
    return circuits.write(value) if isinstance(value, qx.Circuit) else observables.write(value)


def statements_of(circuit):
    """The statements without their locations, so that a loaded circuit compares with a built one."""
    return mapped(circuit._recording.statements, lambda each: [each._replace(location=None)])
