"""Circuits and observables from Cirq."""

from qcompile._support.extras import import_extra

import_extra("cirq", "cirq")
