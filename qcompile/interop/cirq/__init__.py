"""Circuits and observables from Cirq."""

from qcompile.extras import import_extra

import_extra("cirq", "cirq")
