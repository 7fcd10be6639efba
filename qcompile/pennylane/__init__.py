"""The PennyLane device `qcompile.qubit`."""

from qcompile._support.extras import import_extra

import_extra("pennylane", "pennylane")

from qcompile.pennylane.device import QubitDevice  # noqa: E402

__all__ = ["QubitDevice"]
