"""The PennyLane device `qcompile.qubit`. The converter behind `from_pennylane` is in this package too.

The device runs a tape in three steps. `preprocessing` rewrites the tape with supported operations and
measurements. `structure` separates what has to be compiled from the numbers that change between calls.
`tape_program` compiles a structure once, and runs it with each call's numbers. If those are arrays of
Autograd, PyTorch or JAX, the program runs as a function of that framework, which then differentiates it.

PennyLane names a wire by any hashable value. In this package that is a *label*, and a *wire* is a number.
"""

from qcompile._support.extras import import_extra

import_extra("pennylane", "pennylane")

from qcompile.pennylane.device import QubitDevice  # noqa: E402

__all__ = ["QubitDevice"]
